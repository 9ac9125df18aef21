"""The one way that work is cut into blocks, spread through joblib, and gathered."""

import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, partial
from itertools import chain, islice, starmap
from operator import call
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skradar._utils.validation import Array, keep_freed_memory

Result = TypeVar("Result")
Task = tuple[Any, ...]
# A function of a run of tasks, which returns their results and the seconds that each took.
Work = Callable[[list[Task]], tuple[list[Any], float]]

# Numbers in one block: with a few temporaries of its size, it stays in a core's own cache.
BLOCK_VALUES = 2**16
# Numbers in a block that is bound by memory instead, as for a matrix product or a batch of trials.
LARGE_BLOCK_VALUES = 2**22
# Numbers in a block that goes to a worker. A thread pays tens of microseconds whenever it waits
# for Python's lock, so each NumPy call should last far longer than that.
TASK_VALUES = 2**18
# joblib polls its workers every 10 ms, so less work than this is done sooner without them.
# Threads pay from a twentieth of it.
MIN_PARALLEL_SECONDS = 0.08
# A first task that is still running after this long is heavy.
_TRIAL_SECONDS = 0.0003
# Quick tasks go to a process in runs of about this length, and to a thread in a twentieth.
RUN_SECONDS = 0.1
# Processes take over from threads that leave this share of the cores idle, with this long to go.
# Most of it is their start, so a fifth will do while joblib keeps them, which is five minutes.
MIN_IDLE_SHARE, MIN_PROCESS_SECONDS, _KEPT_SECONDS = 0.12, 1.5, 300
# Work that gets through its input and output faster than this would wait for a pipe.
_PIPED_BYTES_A_SECOND = 1e8
# Larger arrays go through a file, which joblib keeps until the call ends.
_PIPED_BYTES = 2**25


def rows_per_block(values_per_row: float, budget: int = BLOCK_VALUES) -> int:
    """Return how many rows fill a block, if the work on each holds this many numbers."""
    return max(1, int(budget // max(values_per_row, 1)))


def block_slices(n_rows: int, block_size: int) -> list[slice]:
    """Cut rows into blocks. They never depend on ``n_jobs``, so neither do results."""
    block_size = max(1, block_size)
    return [slice(start, min(start + block_size, n_rows)) for start in range(0, n_rows, block_size)]


@cache
def _blas() -> ThreadpoolController:
    # Finding the loaded libraries takes milliseconds, so it is done once.
    return ThreadpoolController().select(user_api="blas")


_n_cores = cache(cpu_count)


class _BlasShare:
    """Hold BLAS to each worker's share of the cores, or each would start a full set of threads.

    The limit is the whole process's, so the first caller sets it and the last one lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_callers = 0

    @contextmanager
    def among(self, n_workers: int) -> Iterator[None]:
        with self._lock:
            if not self._n_callers:
                in_force = min((library["num_threads"] for library in _blas().info()), default=1)
                self._limit = _blas().limit(limits=max(1, min(in_force, _n_cores() // n_workers)))
            self._n_callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_callers -= 1
                if not self._n_callers:
                    self._limit.restore_original_limits()


share_blas = _BlasShare().among


def _run(
    function: Callable[..., Result], config: Any, run: list[Task]
) -> tuple[list[Result], float]:
    """Return the results of some tasks, and the seconds that each took."""
    keep_freed_memory()
    start = time.perf_counter()
    with config_context(**config):
        return [function(*task) for task in run], (time.perf_counter() - start) / len(run)


def _run_length(seconds: float, n_left: int, n_workers: int) -> int:
    """Return how many tasks to hand over at once: fewer at the end, so that no worker waits."""
    return max(1, int(min(RUN_SECONDS / (seconds + 1e-6), n_left / (2 * n_workers))))


# Threads take longer to start than a step of an iteration, so they are kept. A call has its pool
# to itself, or one that is nested in it would wait for ever. A forked process has no threads.
_IDLE_POOLS: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_IDLE_POOLS.clear)


@contextmanager
def _threads(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Stand in for joblib's threads, whose 10 ms polls would outlast a step of an iteration."""
    try:
        pool = _IDLE_POOLS[n_threads].pop()
    except IndexError:
        pool = ThreadPoolExecutor(n_threads, "skradar")
    try:
        yield pool
    finally:
        _IDLE_POOLS[n_threads].append(pool)


def detached(part: Any) -> Any:
    """Return what a process will read as it is read here, even if it lies in a mapped file.

    joblib has the process open the file again, and so misses a transposition, a reversal or a
    change made in memory. Only a large array that it cannot misread is left to that.
    """
    if not isinstance(part, np.ndarray) or part.nbytes <= _PIPED_BYTES:
        return deepcopy(part)
    file: Any = part
    while hasattr(file.base, "base"):
        file = file.base
    if not isinstance(file, np.memmap):
        return part
    is_plain = part.flags.c_contiguous and file.flags.c_contiguous and file.mode != "c"
    # joblib sees no file behind a memoryview, and writes its own.
    return part if is_plain and file.filename else np.asarray(part.data)


def _detached_tasks(tasks: Iterator[Task]) -> Iterator[Task]:
    """Detach a part once for all the tasks that share it, so that joblib writes it once."""
    known: dict[int, tuple[Any, Any]] = {}
    for task in tasks:
        known = {id(part): known.get(id(part)) or (part, detached(part)) for part in task}
        yield tuple(known[id(part)][1] for part in task)


def _on_joblib(
    work: Work, tasks: Iterator[Task], n_left: int, n_workers: int, seconds: float
) -> Iterator[Any]:
    """Start tasks of ``seconds`` each on joblib's back end, and return their results to come."""
    tasks = _detached_tasks(tasks)

    def runs(n_left: int) -> Iterator[list[Task]]:
        while run := list(islice(tasks, _run_length(seconds, n_left, n_workers))):
            n_left -= len(run)
            yield run

    def in_waves(runs: Iterator[list[Task]]) -> Iterator[Any]:
        # Such a back end returns all results at once, and may pickle no closure by itself.
        with Parallel(n_workers) as parallel:
            while wave := list(islice(runs, 8 * n_workers)):
                jobs = (wrap_non_picklable_objects(partial(work, run)) for run in wave)
                yield from parallel(delayed(call)(job) for job in jobs)

    if get_active_backend()[0].supports_return_generator:
        parallel = Parallel(n_workers, return_as="generator", max_nbytes=_PIPED_BYTES)
        done = parallel(map(delayed(work), runs(n_left)))
    else:
        done = in_waves(runs(n_left))
    return (result for results, _ in done for result in results)


_LAST_MOVES: dict[int, float] = {}


def _bytes_of(parts: Iterable[Any]) -> int:
    """Return the size of the arrays among some parts, which may be dicts of arrays."""
    return sum(
        _bytes_of(part.values()) if isinstance(part, dict) else getattr(part, "nbytes", 0)
        for part in parts
    )


def _pays_to_move(n_bytes: int, seconds: float, busy: float, n_left: int, n_workers: int) -> bool:
    """Say whether processes would beat threads that keep ``busy`` cores at work.

    A task takes ``seconds``, and its input and result together hold ``n_bytes``.
    """
    are_kept = time.monotonic() - _LAST_MOVES.get(n_workers, -np.inf) < _KEPT_SECONDS
    return (
        busy < (1 - MIN_IDLE_SHARE) * min(n_workers, _n_cores())
        and seconds * n_left / n_workers > MIN_PROCESS_SECONDS / (5 if are_kept else 1)
        and n_bytes < min(_PIPED_BYTES, _PIPED_BYTES_A_SECOND * seconds)
        # Workers start no processes of their own, and joblib's settings can rule them out.
        and threading.current_thread() is threading.main_thread()
        and type(get_active_backend()[0]) is not ThreadingBackend
    )


def _on_threads(
    work: Work,
    tasks: Iterator[Task],
    n_tasks: int,
    n_workers: int,
    trial: tuple[float, float],
    is_portable: bool,
) -> Iterator[Any]:
    """Yield results: only the first, if it takes under ``trial[0]`` and all under ``trial[1]``."""
    start, cpu = time.perf_counter(), time.process_time()
    seconds, n_left, n_done, moved, last = np.inf, n_tasks - 1, 0, iter(()), None
    with _threads(n_workers) as pool:
        jobs = deque([(run := [next(tasks)], pool.submit(work, run))])
        try:
            if trial[0] and wait([jobs[0][1]], trial[0]).done:
                seconds = jobs[0][1].result()[1]
                tasks = tasks if seconds * n_left > trial[1] else iter(())
            while jobs:
                while len(jobs) < 3 * n_workers and (
                    run := list(islice(tasks, _run_length(20 * seconds, n_left, n_workers)))
                ):
                    jobs.append((run, pool.submit(work, run)))
                    n_left -= len(run)
                run, job = jobs[0]
                results: list[Any] = []
                # Long tasks are judged before they end, so that no more of them start here.
                if not is_portable or wait([job], RUN_SECONDS / 5).done:
                    results, seconds = job.result()
                    n_done, last = n_done + len(jobs.popleft()[0]), results[0]
                if is_portable and (elapsed := time.perf_counter() - start) > RUN_SECONDS / 3:
                    each = elapsed * n_workers / max(n_done, n_workers)
                    busy = (time.process_time() - cpu) / elapsed
                    cost = _bytes_of([*run[0], last]), min(each, seconds)
                    if _pays_to_move(*cost, busy, n_tasks - n_done, n_workers):
                        while jobs and jobs[-1][1].cancel():
                            tasks = chain(run := jobs.pop()[0], tasks)
                            n_left += len(run)
                        moved = _on_joblib(work, tasks, n_left, n_workers, each)
                        tasks, is_portable = iter(()), False
                        _LAST_MOVES[n_workers] = time.monotonic()
                yield from results
        finally:
            wait([job for _, job in jobs if not job.cancel()])
    yield from moved


def _count_workers(n_jobs: int | None, n_tasks: int) -> int:
    return min(effective_n_jobs(n_jobs), n_tasks) if n_tasks > 1 and n_jobs != 1 else 1


def has_back_end() -> bool:
    """Say whether joblib is configured with workers other than threads."""
    return type(get_active_backend(prefer="threads")[0]) is not ThreadingBackend


def _results(
    function: Callable[..., Result],
    tasks: Iterator[Task],
    n_tasks: int,
    n_workers: int,
    trial: tuple[float, float],
    is_portable: bool,
) -> Iterator[Result]:
    if n_workers > 1:
        work = partial(_run, function, get_config())
        with share_blas(n_workers):
            if has_back_end():
                results, seconds = work([next(tasks)]) if trial[0] else ([], np.inf)
                yield from results
                if seconds * n_tasks >= MIN_PARALLEL_SECONDS:
                    yield from _on_joblib(work, tasks, n_tasks, n_workers, seconds)
            else:
                yield from _on_threads(work, tasks, n_tasks, n_workers, trial, is_portable)
    # What was too small for workers is left.
    yield from starmap(function, tasks)


def run_tasks(
    function: Callable[..., Result],
    tasks: Iterable[Task],
    n_tasks: int,
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
    is_heavy: bool = False,
    is_portable: bool = False,
    holds_lock: bool = False,
) -> Iterator[Result]:
    """Yield ``function(*task)`` for each task, in order, holding few results at a time.

    The first task is timed, and workers start only if the rest is worth them. ``is_heavy`` skips
    that trial, for a few long tasks such as the fits of folds. Workers are threads unless joblib
    is configured otherwise. If they are seen to wait for Python's lock in long work, joblib's
    processes take over where it ``is_portable``: its function holds no large array. Work that
    ``holds_lock`` nearly always is portable too, and gets no threads if it is brief.
    ``progress`` labels a counter on standard error.

    ``function`` must return its result and write to no shared array, because it may run in
    another process, or on another machine.
    """
    if n_tasks > 1:
        keep_freed_memory()
    trial = (0.0 if is_heavy else _TRIAL_SECONDS), MIN_PARALLEL_SECONDS / 20
    if holds_lock:
        trial = RUN_SECONDS / 5, MIN_PROCESS_SECONDS
    n_workers = _count_workers(n_jobs, n_tasks)
    results = _results(function, iter(tasks), n_tasks, n_workers, trial, is_portable or holds_lock)
    for done, result in enumerate(results, 1):
        if progress:
            end = "\n" if done == n_tasks else ""
            print(f"\r{progress}: {done}/{n_tasks}", end=end, file=sys.stderr, flush=True)
        yield result


def run_step(
    function: Callable[..., Result], tasks: list[Task], n_jobs: int | None
) -> list[Result]:
    """Return ``function(*task)`` for the equal tasks of one step of an iteration.

    They should be plain NumPy, and take milliseconds in all: each worker gets one equal share.
    """
    n_workers = _count_workers(n_jobs, len(tasks))
    if n_workers == 1 or has_back_end():
        return list(run_tasks(function, tasks, len(tasks), n_jobs=n_jobs))
    shares = block_slices(len(tasks), -(-len(tasks) // n_workers))
    own, *others = (starmap(function, tasks[share]) for share in shares)
    # The caller takes the first share, while the threads wake up.
    with share_blas(n_workers), _threads(len(others)) as pool:
        rest: Iterator[list[Result]] = pool.map(list, others)
        return [*own, *chain.from_iterable(rest)]


def gather(parts: Iterable[Any], n_rows: int) -> Any:
    """Join arrays, or dicts of arrays, along their first axis, without holding them all."""
    whole: dict[Any, Array] = {}
    start = 0
    for part in parts:
        for name, values in (part if isinstance(part, dict) else {None: part}).items():
            if len(values) == n_rows:
                whole[name] = values
                continue
            if not start:
                whole[name] = np.empty((n_rows, *values.shape[1:]), values.dtype)
            whole[name][start : start + len(values)] = values
        start += len(values)
    return whole.get(None, whole)


def map_rows(
    function: Callable[[Array], Any],
    X: Array,
    block_size: int,
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> Any:
    """Apply ``function`` to blocks of X's first axis, and `gather` the results along it.

    Memory beyond the output is a few blocks, and a memory-mapped X is read block by block.
    ``function`` must not hold X itself, since it may be sent to a process with each block.
    """
    blocks = block_slices(len(X), block_size)
    tasks = ((X[block],) for block in blocks)
    parts = run_tasks(
        function, tasks, len(blocks), n_jobs=n_jobs, progress=progress, is_portable=True
    )
    return gather(parts, len(X))
