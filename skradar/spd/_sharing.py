"""Work that the candidates of one search share.

A search lends read-only arrays to several estimators in turn. What one of them derives from such
an array is kept for the next, until the loan ends. Nothing is kept for any other array, or
between calls, so no result can go stale.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

# The id of each lent array, which its loan keeps alive, and what has been derived from it.
_LOANS: ContextVar[dict[int, dict[Hashable, Any]]] = ContextVar("loans")


@contextmanager
def lend(*data: Any) -> Iterator[list[Any]]:
    """Yield read-only views of the arrays in ``data``, for which `shared` keeps results."""
    lent = [item.view() if isinstance(item, np.ndarray) else item for item in data]
    loans = dict(_LOANS.get({}))
    for item in lent:
        if isinstance(item, np.ndarray):
            item.flags.writeable = False
            loans[id(item)] = {}
    token = _LOANS.set(loans)
    try:
        yield lent
    finally:
        _LOANS.reset(token)


def is_lent(X: Any) -> bool:
    """Say whether results derived from X are kept."""
    return id(X) in _LOANS.get({})


def shared(X: Any, key: Hashable, compute: Callable[[], Result]) -> Result:
    """Return ``compute()``, which must depend on X and ``key`` alone. Never write to the result."""
    results = _LOANS.get({}).get(id(X), {})
    if key not in results:
        results[key] = compute()
    return results[key]
