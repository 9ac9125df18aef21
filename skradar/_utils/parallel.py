"""The one way that work is cut into blocks, spread through joblib, and gathered."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice, starmap
from operator import call
from typing import Any, TypeAlias, TypeVar

import numpy as np
from joblib import effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skradar._utils import workers
from skradar._utils.validation import Array

Result = TypeVar("Result")
Task: TypeAlias = workers.Task

# Numbers in one block: with a few temporaries of its size, it stays in a core's own cache.
BLOCK_VALUES = 2**16
# Numbers in a block that is bound by memory instead, as for a matrix product or a batch of trials.
LARGE_BLOCK_VALUES = 2**22
# Numbers in a block that goes to a worker. A thread pays tens of microseconds whenever it waits
# for Python's lock, so each NumPy call should last far longer than that.
TASK_VALUES = 2**18
# joblib polls its workers every 10 ms, so less work than this is done sooner without them.
MIN_PARALLEL_SECONDS = 0.08

# glibc gives freed memory back to the system, to be faulted in again for the next block, until it
# has seen a larger array freed. This is about the largest that it takes note of.
np.empty(2**25 - 2**16, np.uint8)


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


def _blas_share(n_workers: int) -> int:
    in_force = min((library["num_threads"] for library in _blas().info()), default=1)
    return int(max(1, min(in_force, workers.n_cores() // n_workers)))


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
                self._limit = _blas().limit(limits=_blas_share(n_workers))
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
    start = time.perf_counter()
    with config_context(**config):
        return [function(*task) for task in run], (time.perf_counter() - start) / len(run)


def _on_back_end(
    work: workers.Work, tasks: Iterator[Task], n_tasks: int, n_workers: int, is_heavy: bool
) -> Iterator[Any]:
    """Use the back end that is configured in joblib, if the first task shows that it pays."""
    seconds = np.inf
    if not is_heavy:
        results, seconds = work([next(tasks)])
        yield from results
        if seconds * n_tasks < MIN_PARALLEL_SECONDS:
            return
    length = workers.run_length(seconds, n_tasks // 4, n_workers)
    runs = iter(lambda: list(islice(tasks, length)), [])
    if get_active_backend()[0].supports_return_generator:
        for results, _ in Parallel(n_workers, return_as="generator")(map(delayed(work), runs)):
            yield from results
        return
    # Such a back end returns all results at once, and may pickle no closure by itself.
    with Parallel(n_workers) as parallel:
        while wave := list(islice(runs, 8 * n_workers)):
            jobs = (wrap_non_picklable_objects(partial(work, run)) for run in wave)
            for results, _ in parallel(delayed(call)(job) for job in jobs):
                yield from results


def _count_workers(n_jobs: int | None, n_tasks: int) -> int:
    return effective_n_jobs(n_jobs) if n_tasks > 1 and n_jobs != 1 else 1


def _has_back_end() -> bool:
    """Say whether joblib is configured with workers other than threads."""
    return type(get_active_backend(prefer="threads")[0]) is not ThreadingBackend


def _results(
    function: Callable[..., Result],
    tasks: Iterator[Task],
    n_tasks: int,
    n_jobs: int | None,
    is_heavy: bool,
    holds_lock: bool,
) -> Iterator[Result]:
    n_allowed = _count_workers(n_jobs, n_tasks)
    if n_allowed > 1:
        work, n_workers = partial(_run, function, get_config()), min(n_allowed, n_tasks)
        with share_blas(n_workers):
            if _has_back_end():
                yield from _on_back_end(work, tasks, n_tasks, n_workers, is_heavy)
            else:
                own = workers.Workers(work, n_tasks, n_allowed, _blas_share(n_workers))
                yield from own.results(tasks, is_heavy, holds_lock)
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
    holds_lock: bool = False,
) -> Iterator[Result]:
    """Yield ``function(*task)`` for each task, in order, holding few results at a time.

    The first task is timed, and workers start only if the rest is worth them. ``is_heavy`` skips
    that trial, for a few long tasks such as the fits of folds. Unless joblib is configured
    otherwise, workers are threads, or processes where threads are seen to wait for Python's lock.
    Those get ``function`` once and each task anew, so bind what the tasks share to the function.
    ``holds_lock`` marks tasks that are nearly all Python, which two threads would slow down: brief
    ones stay with the caller until processes pay. ``progress`` labels a counter on standard error.

    ``function`` must return its result and write to no shared array, because it may run in
    another process, or on another machine.
    """
    results = _results(function, iter(tasks), n_tasks, n_jobs, is_heavy, holds_lock)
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
    n_workers = min(_count_workers(n_jobs, len(tasks)), len(tasks))
    if n_workers < 2 or _has_back_end():
        return list(run_tasks(function, tasks, len(tasks), n_jobs=n_jobs))
    shares = [tasks[share] for share in block_slices(len(tasks), -(-len(tasks) // n_workers))]
    with share_blas(n_workers):
        parts = workers.side_by_side(lambda share: list(starmap(function, share)), shares)
    return [result for part in parts for result in part]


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
    """
    blocks = block_slices(len(X), block_size)
    tasks = ((X[block],) for block in blocks)
    parts = run_tasks(function, tasks, len(blocks), n_jobs=n_jobs, progress=progress)
    return gather(parts, len(X))
