"""Results of dwells that are fitted in groups, each group with its own shape of work."""

from collections.abc import Callable, Iterator

import numpy as np

from skradar._utils.validation import Array

Results = dict[str, Array]


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct integer, with the mask of the dwells that have it."""
    for key in sorted(set(keys.tolist())):
        yield key, keys == key


def in_groups(keys: Array, function: Callable[[int, Array], Results], blank: Results) -> Results:
    """Fill ``blank`` with ``function(key, dwells)`` for each group, which may be narrower."""
    for key, dwells in groups(keys):
        for name, values in (function(key, dwells) if key >= 0 else {}).items():
            if name not in blank:
                blank[name] = np.zeros((len(keys), *values.shape[1:]), values.dtype)
            blank[name][(slice(None), *map(slice, values.shape[1:]))][dwells] = values
    return blank


def blank_results(n_dwells: int, n_outputs: int, **others: Array) -> Results:
    """Return the results of dwells in which nothing is found."""
    shape = (n_dwells, n_outputs)
    flags = {name: np.zeros(shape, bool) for name in ("exact", "significant")}
    counts = {"n_iter": np.ones(n_dwells, int), "converged": np.ones(n_dwells, bool)}
    return {"contrast": np.zeros(shape), **flags, **counts, **others}
