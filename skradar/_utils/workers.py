"""The default workers: threads, which give way to processes if they wait for Python's lock.

``joblib.Parallel`` cannot change over during a call, and its 10 ms polls outlast a step of an
iteration, so both kinds are driven from here, and are kept between calls.
"""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import islice
from multiprocessing import parent_process
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from joblib.parallel import ThreadingBackend, get_active_backend

from skradar._utils.processes import SLOT_BYTES, Processes, bytes_in

Task = tuple[Any, ...]
# A function of a run of tasks, which returns their results and the seconds that each took.
Work = Callable[[list[Task]], tuple[list[Any], float]]

# Quick tasks go to a process in runs of about this length.
RUN_SECONDS = 0.05
# A first task that is still running after this long is heavy.
_TRIAL_SECONDS = 0.0003
# Less work than this is done sooner without threads.
MIN_THREAD_SECONDS = 0.004
# Threads are judged after this long, if ten times as much is still to do.
WATCH_SECONDS = 0.02
# What processes cost: their start, a share of all work, and the copying of each task.
START_SECONDS, PROCESS_SHARE, _BYTES_A_SECOND = 1.0, 0.03, 5e9

n_cores = cache(cpu_count)


class _Kept:
    """Idle workers. A call takes its own from here, or one that is nested in it would hang."""

    def __init__(self) -> None:
        self.threads: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
        self.processes: Processes | None = None
        # What threads have lost to the lock, in calls that processes would have served.
        self.lost_seconds = 0.0


_kept = _Kept()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_kept).update(vars(_Kept())))


def _take_threads(n_threads: int) -> ThreadPoolExecutor:
    try:
        return _kept.threads[n_threads].pop()
    except IndexError:
        return ThreadPoolExecutor(n_threads, "skradar")


def side_by_side(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """Apply a function to the first item here, while threads wake up for the others."""
    threads = _take_threads(len(items) - 1)
    others = [threads.submit(function, item) for item in items[1:]]
    results = [function(items[0]), *(other.result() for other in others)]
    _kept.threads[len(others)].append(threads)
    return results


class _Job(NamedTuple):
    run: list[Task]
    result: Callable[[], tuple[list[Any], float]]
    on_thread: Future[Any] | None = None


def run_length(seconds: float, n_left: int, n_workers: int) -> int:
    """Return how many tasks to hand over at once: fewer at the end, so that no worker waits."""
    return max(1, int(min(RUN_SECONDS / (seconds + 1e-6), n_left / (2 * n_workers))))


class Workers:
    """The workers of one call. In processes, BLAS gets ``n_threads``."""

    def __init__(self, work: Work, n_tasks: int, n_jobs: int, n_threads: int) -> None:
        self._work, self._n_tasks, self._n_jobs, self._n_threads = work, n_tasks, n_jobs, n_threads
        self._n_workers, self._window = min(n_jobs, n_tasks), 2 * n_jobs + 2
        self._threads = _take_threads(n_jobs)
        self._processes: Processes | None = None
        self._jobs: deque[_Job] = deque()
        self._longest_run, self._n_done, self._lost_seconds = n_tasks, 0, 0.0
        # Workers start no processes of their own, and joblib's settings can rule them out.
        is_main = threading.current_thread() is threading.main_thread() and not parent_process()
        self._may_move = is_main and type(get_active_backend()[0]) is not ThreadingBackend
        self._start, self._cpu = time.perf_counter(), time.process_time()

    def results(self, tasks: Iterator[Task], is_heavy: bool, holds_lock: bool) -> Iterator[Any]:
        """Yield the results in order: only the first, if the rest are not worth a worker."""
        jobs, seconds, n_left = self._jobs, np.inf, self._n_tasks - 1
        self._is_alone = holds_lock and self._may_move
        try:
            jobs.append(self._submit([next(tasks)]))
            if not (is_heavy or self._is_alone) and self._waited_for_first(_TRIAL_SECONDS):
                seconds = jobs[0].result()[1]
            if seconds * n_left < MIN_THREAD_SECONDS:
                tasks = iter(())
            while jobs:
                while len(jobs) < self._window:
                    # Threads are cheap to hand work to, so their runs are a tenth as long.
                    each = seconds if self._processes else 10 * seconds
                    length = min(run_length(each, n_left, self._n_workers), self._longest_run)
                    if not (run := list(islice(tasks, length))):
                        break
                    jobs.append(self._submit(run))
                    n_left -= length
                while self._may_move:
                    is_done = self._waited_for_first(WATCH_SECONDS)
                    self._watch()
                    if is_done:
                        break
                results, seconds = jobs[0].result()
                self._n_done += len(jobs.popleft().run)
                yield from results
        finally:
            self._release()

    def _submit(self, run: list[Task]) -> _Job:
        if self._processes and not self._processes.has_failed:
            return _Job(run, self._processes.submit(run))
        if self._is_alone:
            return _Job(run, partial(self._work, run))
        future = self._threads.submit(self._work, run)
        return _Job(run, future.result, future)

    def _waited_for_first(self, seconds: float) -> bool:
        future = self._jobs[0].on_thread
        return future is None or bool(wait([future], seconds).done)

    def _watch(self) -> None:
        """Leave the threads if the cores have been idle for more than processes would cost."""
        if (elapsed := time.perf_counter() - self._start) < WATCH_SECONDS:
            return
        busy, most = (time.process_time() - self._cpu) / elapsed, min(self._n_workers, n_cores())
        # Until the first tasks are done, these are the least that they can take.
        per_task = elapsed / max(self._n_done, self._n_workers)
        left, idle = per_task * self._n_tasks - elapsed, 1 - busy / most
        # What processes could save of each task, in seconds of one core.
        saving = (idle - PROCESS_SHARE) * per_task * most
        if left > 10 * WATCH_SECONDS and saving > self._task_bytes / _BYTES_A_SECOND:
            kept, self._lost_seconds = _kept.processes, idle * elapsed
            if kept and kept.are_running and kept.n_workers == self._n_jobs:
                self._move(kept)
            # To start them once as much has been lost costs at most twice the best choice.
            elif min(left, _kept.lost_seconds + idle * (elapsed + left)) > START_SECONDS:
                self._move(None)
        was_alone = self._is_alone
        self._is_alone &= not self._processes and per_task < WATCH_SECONDS / 2
        if self._processes or was_alone != self._is_alone:
            for index, job in enumerate(list(self._jobs)):
                if was_alone or (job.on_thread and job.on_thread.cancel()):
                    self._jobs[index] = self._submit(job.run)

    @cached_property
    def _task_bytes(self) -> float:
        """What a process must be sent for a task: infinite, if it cannot be."""
        run = self._jobs[0].run
        size = bytes_in(run) / len(run)
        return size if max(size, bytes_in(self._work)) < 0.75 * SLOT_BYTES else np.inf

    def _move(self, processes: Processes | None) -> None:
        self._may_move, self._lost_seconds = False, 0.0
        _kept.processes, _kept.lost_seconds = None, 0.0
        with suppress(Exception):  # A system may have no processes, or too little shared memory.
            processes = processes or Processes(self._n_jobs, self._window)
            processes.load(self._work, self._n_threads)
            self._processes = processes
            self._longest_run = max(1, int(processes.slot_bytes / (4 * self._task_bytes)))

    def _release(self) -> None:
        if self._processes and (self._jobs or self._processes.has_failed):
            self._processes.close()
        elif self._processes:
            _kept.processes = self._processes
        _kept.lost_seconds += self._lost_seconds
        wait([job.on_thread for job in self._jobs if job.on_thread and not job.on_thread.cancel()])
        _kept.threads[self._n_jobs].append(self._threads)
