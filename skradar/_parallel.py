"""The one way that work is cut into blocks and spread through joblib."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, Literal, TypeVar

import numpy as np
from joblib import cpu_count, effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from skradar._validation import Array

Result = TypeVar("Result")

# joblib polls its workers every 10 ms, so less work than this is done sooner without them.
MIN_PARALLEL_SECONDS = 0.08
TASK_SECONDS = 0.02


def block_slices(n_rows: int, block_size: int) -> list[slice]:
    """Cut rows into blocks. They never depend on ``n_jobs``, so neither do results."""
    block_size = max(1, block_size)
    return [slice(start, min(start + block_size, n_rows)) for start in range(0, n_rows, block_size)]


def spread_evenly(n_rows: int, n_wanted: int) -> Array:
    """Return the indices of up to ``n_wanted`` rows, and at least one, from first to last."""
    return np.linspace(0, n_rows - 1, min(n_rows, max(1, n_wanted))).round().astype(np.intp)


@cache
def _blas() -> ThreadpoolController:
    # Finding the loaded libraries takes milliseconds, so it is done once.
    return ThreadpoolController().select(user_api="blas")


def run_tasks(
    function: Callable[..., Result],
    tasks: Iterable[tuple[Any, ...]],
    n_tasks: int,
    *,
    n_jobs: int | None = None,
    prefer: Literal["threads", "processes"] = "threads",
    progress: str | None = None,
) -> Iterator[Result]:
    """Yield ``function(*task)`` for each task, in order, holding few results at a time.

    ``function`` must return its result and write to no shared array, because the user's joblib
    back end may run it on another machine. ``progress`` labels a counter on standard error.
    """
    n_workers = min(effective_n_jobs(n_jobs), n_tasks) if n_tasks > 1 else 1
    results: Iterable[Result]
    if n_workers == 1:
        results = (function(*task) for task in tasks)
        limit: Any = nullcontext()
    else:
        parallel = Parallel(n_workers, prefer=prefer, return_as="generator")
        # Threads share one BLAS, which would start a full set of its own threads for each.
        in_force = min((library["num_threads"] for library in _blas().info()), default=1)
        limit = _blas().limit(limits=max(1, min(in_force, cpu_count() // n_workers)))
        results = parallel(delayed(function)(*task) for task in tasks)
    with limit:
        for done, result in enumerate(results, start=1):
            if progress:
                end = "\n" if done == n_tasks else ""
                print(f"\r{progress}: {done}/{n_tasks}", end=end, file=sys.stderr, flush=True)
            yield result


def map_rows(
    function: Callable[[Array], Array],
    X: Array,
    block_size: int,
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> Array:
    """Apply ``function`` to blocks of X's first axis, and gather the results along it.

    Memory beyond the output is a few blocks, and a memory-mapped X is read block by block.
    """
    blocks = block_slices(len(X), block_size)
    tasks = ((X[block],) for block in blocks)
    results = run_tasks(function, tasks, len(blocks), n_jobs=n_jobs, progress=progress)
    output = np.empty(0)
    for result, block in zip(results, blocks, strict=True):
        if len(blocks) == 1:
            output = result
            continue
        if block.start == 0:
            output = np.empty((len(X), *result.shape[1:]), result.dtype)
        output[block] = result
    return output


def map_light_rows(
    function: Callable[[Array], Array],
    X: Array,
    block_size: int,
    *,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> Array:
    """Do as `map_rows`, for blocks that may be too quick to be worth a worker each.

    The first block is timed. Workers then take runs of the same blocks, or are not started.
    """
    block_size = max(1, block_size)
    if len(X) <= block_size or effective_n_jobs(n_jobs) == 1:
        return map_rows(function, X, block_size, progress=progress)
    start = time.perf_counter()
    first = function(X[:block_size])
    seconds = max(time.perf_counter() - start, 1e-6)
    if seconds * (len(X) / block_size - 1) < MIN_PARALLEL_SECONDS:
        n_jobs = 1
    run = partial(map_rows, function, block_size=block_size)
    run_size = block_size * int(np.ceil(TASK_SECONDS / seconds))
    rest = map_rows(run, X[block_size:], run_size, n_jobs=n_jobs, progress=progress)
    return np.concatenate([first, rest])
