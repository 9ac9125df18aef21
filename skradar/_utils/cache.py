"""Results kept in memory under a digest of all that they depend on."""

import pickle
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from hashlib import sha256
from types import FunctionType
from typing import Any, Self, TypeVar
from uuid import uuid4

import numpy as np
from sklearn.utils import _safe_indexing  # Public, despite its name.

from skradar._utils.validation import as_numeric, check_integer

Result = TypeVar("Result")

# The default limit: room for the features, their logarithms, and each fold's later outputs.
LEAST_BYTES = 2**30
LARGEST_RESULTS = 8
# The parts in which a worker computes the rows that it misses.
TURNS = 8


class Digest(pickle.Pickler):
    """Read a value's pickle, as a ``key`` that only equal values share, and its ``nbytes``.

    A value that cannot be pickled gets a key of its own, and an infinite size.
    """

    def __init__(self, value: Any, *, size_only: bool = False) -> None:
        self._hash, self._size_only = sha256(), size_only
        self._code: list[Any] = []
        self.nbytes: float = 0
        super().__init__(self, protocol=5)
        try:
            self.dump(value)
            self.key: Hashable = self._hash.digest(), *self._code
        except (pickle.PicklingError, TypeError):
            self.key, self.nbytes = object(), np.inf
        self.clear_memo()

    def write(self, data: Any) -> None:
        data = pickle.PickleBuffer(data).raw()
        self.nbytes += data.nbytes
        if not self._size_only:
            self._hash.update(data)

    def persistent_id(self, value: Any) -> int | None:
        # Code counts by identity: a lambda has no name, and a notebook gives one name to several.
        if not isinstance(value, FunctionType | type):
            return None
        self._code.append(value)
        return len(self._code)


class WholeKey(tuple[Hashable, ...]):
    """The keys of rows, as the key of the array that they make."""


class WorkCache:
    """Memory for the work that the fits of a search or cross-validation have in common.

    A result is kept under a SHA-256 digest of its input and settings, so changed data is never
    taken for old. Clones of an estimator share its cache, as do threads. Each worker process
    fills one of its own, and a pickle holds no results. `share_work` gives one to a pipeline.

    Parameters
    ----------
    max_bytes : int, default=None
        Past this size, the results that have gone unused for longest are dropped. None means
        eight times the largest result, and at least 1 GiB.

    Attributes
    ----------
    nbytes : int
        The size of the results held.

    See Also
    --------
    share_work : Give a cache to an estimator and its steps.

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import LogEuclideanFeatures, WorkCache
    >>> cache = WorkCache()
    >>> vectors = LogEuclideanFeatures(cache=cache).transform([np.eye(4), 2 * np.eye(4)])
    >>> cache.nbytes == vectors.nbytes
    True
    """

    def __init__(self, max_bytes: int | None = None) -> None:
        self.max_bytes = max_bytes if max_bytes is None else check_integer("max_bytes", max_bytes)
        self._name, self._lock = uuid4().hex, threading.Lock()
        self._names: dict[int, list[Hashable]] = {}
        self._claimed: set[Hashable] = set()
        self.clear()

    def clear(self) -> None:
        """Drop every result, and free its memory."""
        with self._lock:
            self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
            self.nbytes, self._limit = 0, self.max_bytes or LEAST_BYTES
            self._has_room = True

    def result(self, key: Hashable, compute: Callable[[], Result], *, copy: bool = True) -> Result:
        """Return ``compute()``, or a copy of what it gave before.

        Parameters
        ----------
        key : hashable
            Stands for all that the result depends on.
        compute : callable
            Takes no arguments.
        copy : bool, default=True
            False saves the copies, if nothing will ever write to the result.

        Returns
        -------
        result : object
            What ``compute`` returns.
        """
        if found := self._find([key]):
            return deepcopy(found[key]) if copy else found[key]
        result = compute()
        if np.isfinite(nbytes := Digest(result, size_only=True).nbytes):
            self._keep({key: deepcopy(result) if copy else result}, int(nbytes))
        return result

    def row_keys(self, X: Any) -> list[Hashable]:
        """Return a key for each row, which only equal rows share.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Numbers. A read-only output of `rows` keeps the keys that it was found under, and is
            not read again.

        Returns
        -------
        keys : list of hashable
            One for each row.
        """
        if id(X) in self._names:
            return self._names[id(X)]
        array = as_numeric(X, keep_integers=True)
        kind = array.dtype.str, array.shape[1:]
        return [(kind, sha256(np.ascontiguousarray(row).data).digest()) for row in array]

    def rows(
        self,
        key: Hashable,
        function: Callable[[Any], Any],
        X: Any,
        *,
        row_keys: list[Hashable] | None = None,
        copy: bool = True,
    ) -> Any:
        """Return ``function(X)``, calling it only on the rows that it has not seen.

        Parameters
        ----------
        key : hashable
            Stands for the function and its settings.
        function : callable
            Maps each row by itself to a row of its output.
        X : array-like of shape (n_samples, ...)
            Numbers.
        row_keys : list of hashable, default=None
            What the method of this name gave for X, if it has been called.
        copy : bool, default=True
            True gives the caller an array of its own. False gives a read-only one, which is kept
            whole while the cache has room.

        Returns
        -------
        output : ndarray of shape (n_samples, ...)
            A row for each of X's.
        """
        keys: list[Hashable] = [(key, row) for row in row_keys or self.row_keys(X)]
        found = self._find(keys)
        if copy:
            return self._join(function, X, keys, found)
        whole = WholeKey(keys)
        if kept := self._find([whole]):
            return kept[whole]
        output = self._join(function, X, keys, found)
        # A view could still be changed through the array that it looks at.
        if isinstance(output, np.ndarray) and output is not X and output.base is None:
            output.flags.writeable = False
            self._names[id(output)] = keys
            weakref.finalize(output, self._names.pop, id(output), None)
            if self._has_room:
                self._keep({whole: output}, output.nbytes)
        return output

    def _join(self, function: Callable[[Any], Any], X: Any, keys: list[Any], found: Any) -> Any:
        missing = [number for number, row in enumerate(keys) if row not in found]
        # The folds of a search start together and want the same rows, so workers take turns.
        is_worker = threading.current_thread() is not threading.main_thread()
        n_at_once = -(-len(missing) // TURNS) if is_worker else len(missing)
        while missing:
            with self._claim(keys, missing, n_at_once) as own:
                is_whole = len(own) == len(keys)
                try:
                    output = function(X if is_whole else _safe_indexing(X, own))
                except ValueError:
                    if is_whole:
                        raise
                    return function(X)  # An error must count the rows as the caller does.
                if not isinstance(output, np.ndarray):
                    return output if is_whole else function(X)
                new = {keys[number]: row.copy() for number, row in zip(own, output, strict=True)}
                self._keep(new, output[0].nbytes, len(X))
            if is_whole:
                return output
            found |= new | self._find([keys[number] for number in missing])
            missing = [number for number in missing if keys[number] not in found]
        return np.array([found[row] for row in keys])

    @contextmanager
    def _claim(self, keys: list[Any], missing: list[int], count: int) -> Iterator[list[int]]:
        """Choose rows that no other thread is at, or if there are none, those that one is."""
        with self._lock:
            own = ([n for n in missing if keys[n] not in self._claimed] or missing)[:count]
            self._claimed.update(keys[number] for number in own)
        try:
            yield own
        finally:
            with self._lock:
                self._claimed.difference_update(keys[number] for number in own)

    def _find(self, keys: list[Any]) -> dict[Any, Any]:
        with self._lock:
            found = {key: self._entries[key][0] for key in keys if key in self._entries}
            for key in found:
                self._entries.move_to_end(key)
        return found

    def _keep(self, results: dict[Any, Any], size: int, n_rows: int = 1) -> None:
        with self._lock:
            self._limit = self.max_bytes or max(self._limit, LARGEST_RESULTS * size * n_rows)
            for key, result in results.items():
                if key not in self._entries:
                    self._entries[key] = result, size
                    self.nbytes += size
            while self.nbytes > self._limit:
                key, (_, dropped) = self._entries.popitem(last=False)
                self.nbytes -= dropped
                # Joined rows save only a copy, so they must not go on pushing dearer results out.
                self._has_room &= not isinstance(key, WholeKey)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._name, self.max_bytes)

    def __repr__(self) -> str:
        return f"WorkCache({self.max_bytes or ''})"


@lru_cache(maxsize=1)
def _unpickled(name: str, max_bytes: int | None) -> WorkCache:
    """Return one cache for all the tasks of a search that reach this process."""
    return WorkCache(max_bytes)


class TakesCache:
    """Marks an estimator whose ``cache`` parameter is a `WorkCache`, or None.

    It must never write to its input.
    """

    cache: WorkCache | None


def check_cache(cache: Any) -> None:
    """Refuse a ``cache`` parameter that is neither a `WorkCache` nor None."""
    if cache is not None and not isinstance(cache, WorkCache):
        raise ValueError(f"cache must be a WorkCache or None, but is {cache!r}.")
