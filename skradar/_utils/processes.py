"""Worker processes that are kept between calls, and that get their arrays through shared memory.

They are joblib's (loky), so they take closures and need no ``__main__`` guard. ``joblib.Parallel``
would send every array through a pipe or a new file, which costs more than Python's lock does.
"""

import gc
import os
import pickle
import shutil
import signal
import sys
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.reduction import dumps
from threadpoolctl import threadpool_limits

from skradar._utils.validation import Array

# The most that a function, or one job with its result, may hold. Only pages in use take memory.
SLOT_BYTES = 2**25
# A worker that has had no job for this long ends.
IDLE_SECONDS = 300

_memories: dict[str, SharedMemory] = {}


def _pickled(value: Any, reduce_array: Callable[[Array], Any]) -> bytes:
    def reduce(array: Array) -> Any:
        is_plain = array.dtype.kind in "biufc" and array.size > 256
        return reduce_array(array) if is_plain else np.asarray(array).__reduce__()

    return bytes(dumps(value, reducers={np.ndarray: reduce, np.memmap: reduce}))


def bytes_in(value: Any) -> float:
    """Return the size of a value's pickle, without reading its arrays: infinite if it has none."""
    sizes: list[int] = []

    def note(array: Array) -> Any:
        sizes.append(array.nbytes)
        return int, ()

    try:
        return len(_pickled(value, note)) + sum(sizes)
    except Exception:
        return np.inf


def _array_at(name: str, start: int, shape: Any, dtype: Any, strides: Any) -> Array:
    if name not in _memories:
        _memories[name] = SharedMemory(name)
    return np.ndarray(shape, dtype, _memories[name].buf, start, strides)


def _copy_at(*place: Any) -> Array:
    return _array_at(*place).copy("K")


def _pack(value: Any, name: str, start: int, stop: int, read: Any = _array_at) -> tuple[bytes, int]:
    """Pickle a value, with its arrays in a span of shared memory. Also return where they end."""

    def put(array: Array) -> Any:
        nonlocal start
        if start + array.nbytes > stop:
            raise BufferError("The arrays do not fit their slot.")
        # Sums are rounded in the order of memory, so the axes keep theirs.
        place = name, start, array.shape, array.dtype, np.empty_like(array).strides
        _array_at(*place)[...] = array
        start += array.nbytes + -array.nbytes % 64
        return read, place

    return _pickled(value, put), start


# Finding the loaded libraries takes milliseconds.
_limit_threads = lru_cache(maxsize=1)(threadpool_limits)
# loky collects garbage every second, and a walk through all the libraries takes 5% of that.
_spare_libraries = lru_cache(gc.freeze)


@lru_cache(maxsize=1)
def _load(call_number: int, place: bytes, n_threads: int) -> Any:
    """Unpickle a call's function, once in each worker."""
    function = pickle.loads(pickle.loads(place))
    _limit_threads(n_threads)
    _spare_libraries()
    return function


def _work(call: tuple[Any, ...], job: bytes, *room: Any) -> bytes:
    function = _load(*call)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(pickle.loads(job))
    issued = [(each.message, each.category, each.filename, each.lineno) for each in caught]
    return _pack((result, issued), *room, read=_copy_at)[0]


@lru_cache
def _globals_of(filename: str) -> dict[str, Any]:
    spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((own for own in spaces if own.get("__file__") == filename), {"__name__": filename})


def _close(executor: ProcessPoolExecutor, name: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves them to its parent.
        executor.shutdown(kill_workers=True)
        _memories.pop(name).unlink()


class Processes:
    """Workers that run one function on jobs, of which ``n_slots`` may be unread at a time."""

    def __init__(self, n_workers: int, n_slots: int) -> None:
        self.n_workers, self._n_slots = n_workers, n_slots
        # To write past the end of /dev/shm, which is small in a container, kills the process.
        room = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else np.inf
        self.slot_bytes = int(min(SLOT_BYTES, room / 2 / (n_slots + 1))) // 64 * 64
        memory = SharedMemory(create=True, size=self.slot_bytes * (n_slots + 1))
        self._name, _memories[memory.name] = memory.name, memory
        # Ctrl-C is for the caller to answer.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._executor = ProcessPoolExecutor(n_workers, timeout=IDLE_SECONDS, **deaf)
        self._counter, self._last_use, self.has_failed = count(), -np.inf, False
        self.close = weakref.finalize(self, _close, self._executor, self._name, os.getpid())

    @property
    def are_running(self) -> bool:
        """Whether the workers need no start."""
        return time.monotonic() - self._last_use < IDLE_SECONDS

    def load(self, function: Callable[[Any], Any], n_threads: int) -> None:
        """Set the function, and the threads that BLAS may use in each worker."""
        code, end = _pack(function, self._name, 0, self.slot_bytes)
        place, _ = _pack(np.frombuffer(code, np.uint8), self._name, end, self.slot_bytes)
        self._function, self._call = function, (next(self._counter), place, n_threads)

    def submit(self, job: Any) -> Callable[[], Any]:
        """Start on a job, and return the function that waits for its result.

        A job that fails, for whatever reason, is done again in the caller's process. That gives
        the result of what could not be pickled or imported, or else the job's own error.
        """
        start = self.slot_bytes * (1 + next(self._counter) % self._n_slots)
        stop, self._last_use, future = start + self.slot_bytes, time.monotonic(), None
        with suppress(Exception):
            code, start = _pack(job, self._name, start, stop)
            future = self._executor.submit(_work, self._call, code, self._name, start, stop)
        return partial(self._result, future, job)

    def _result(self, future: Future[bytes] | None, job: Any) -> Any:
        result, issued = None, None
        with suppress(Exception):
            result, issued = pickle.loads(future.result()) if future else (None, None)
        if issued is None:
            self.has_failed = True
            return self._function(job)
        for message, category, filename, line in issued:
            # Filters name a module, and its registry shows a repeated warning once.
            home = _globals_of(filename)
            registry = home.setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, category, filename, line, home["__name__"], registry)
        return result
