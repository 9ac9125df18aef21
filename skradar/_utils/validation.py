"""The one validator of arrays and parameters.

scikit-learn's ``check_array`` refuses complex input and ignores a third axis, so arrays are
checked here. Some messages keep scikit-learn's phrases, which its common checks look for.
"""

from collections.abc import Collection, Sequence
from functools import cache
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

Array = NDArray[Any]
Seed = int | np.random.Generator | np.random.RandomState | None

LAYOUTS = {
    "echoes": ("n_cells", "n_pulses"),
    "stack": ("n_dwells", "n_cells", "n_pulses"),
    "series": ("n_samples", "n_pulses"),
    "samples": ("n_samples", "n_features"),
    "images": ("n_samples", "height", "width"),
    "matrices": ("n_samples", "d", "d"),
}
DWELLS = ("echoes", "stack")
# The work on this much input takes more memory than glibc keeps by itself.
_LARGE_BYTES = 2**15


@cache
def keep_freed_memory() -> None:
    """Stop glibc from giving each block's memory back to the system, to be faulted in again.

    It does so until it has seen a larger array freed. This is about the largest that it notes.
    """
    np.empty(2**25 - 2**16, np.uint8)


def as_numeric(X: ArrayLike, *, name: str = "X", keep_integers: bool = False) -> Array:
    """Return X as a float32, float64, complex64 or complex128 array, without a needless copy.

    ``keep_integers`` leaves integers as they are, for callers that convert block by block.
    """
    if issparse(X):
        raise TypeError(f"{name} is sparse, but dense data is required: call {name}.toarray().")
    if np.ma.is_masked(X):
        raise ValueError(f"{name} has masked entries: fill them or drop their rows.")
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length: cut them to one.") from error
    if array.dtype == object:
        has_complex = any(isinstance(item, complex | np.complexfloating) for item in array.flat)
        return array.astype(np.complex128 if has_complex else np.float64)
    kind = array.dtype.kind
    if kind not in "biufc":
        raise ValueError(f"{name} holds {array.dtype} values: convert them to numbers.")
    if kind in "iu" and keep_integers:
        return array
    if kind == "c":
        return array.astype(np.complex64 if array.itemsize == 8 else np.complex128, copy=False)
    is_single = kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if is_single else np.float64, copy=False)


def as_samples(X: Any) -> Any:
    """Return X so that it can be cut into folds. Only an estimator knows what it may hold."""
    if hasattr(X, "iloc"):
        return X
    data = X.tocsr() if issparse(X) else np.asanyarray(X)
    if data.ndim == 0:
        raise ValueError(f"X must hold samples along its first axis, but is {X!r}.")
    return data


def check_finite(array: Array, *, name: str = "X") -> None:
    """Refuse NaN and infinity, and name the position of the first."""
    if array.dtype.kind not in "fc" or array.size == 0:
        return
    # One sum reads the array at memory speed, and allocates nothing.
    with np.errstate(over="ignore", invalid="ignore"):
        contiguous = array.flags.c_contiguous or array.flags.f_contiguous
        if contiguous and array.size < 2**31:
            flat = array.ravel("K")
            flat = flat.view(flat.real.dtype)
            total = np.dot(flat, flat)  # Unlike the @ operator, it lets other threads run.
        else:
            total = array.sum()
    if np.isfinite(total):
        return
    bad = ~np.isfinite(array)
    if bad.any():
        position = tuple(int(i) for i in np.unravel_index(bad.argmax(), array.shape))
        what = "NaN" if np.isnan(array[position]) else "infinity"
        raise ValueError(
            f"{name} contains {what} at index {position}: replace it, or drop that row."
        )


def check_data(
    X: ArrayLike,
    layouts: Sequence[str],
    *,
    name: str = "X",
    caller: str = "This function",
    allow_complex: bool = True,
    finite: bool = True,
    keep_integers: bool = False,
) -> Array:
    """Return X as a numeric array in one of ``layouts``, which are keys of ``LAYOUTS``.

    The result may share memory with X, so never write to it. Pass ``finite=False`` only where
    the caller's first pass over the data notices NaN, and then calls `check_finite`.
    """
    array = as_numeric(X, name=name, keep_integers=keep_integers)
    if array.ndim not in [len(LAYOUTS[layout]) for layout in layouts]:
        expected = " or ".join(f"{layout} ({', '.join(LAYOUTS[layout])})" for layout in layouts)
        raise ValueError(
            f"{caller} expects {expected}, but {name} has shape {array.shape}. "
            f"Reshape your data; for a single sample, pass {name}[None]."
        )
    if array.size == 0:
        what = "feature(s)" if array.shape[-1] == 0 else "sample(s)"
        raise ValueError(
            f"{name} has 0 {what} (shape={array.shape}) while a minimum of 1 is required."
        )
    if array.dtype.kind == "c" and not allow_complex:
        raise ValueError(
            f"Complex data not supported: {caller} needs real {name}. "
            "Take magnitudes, or stack I and Q with IQToReal."
        )
    if array.nbytes >= _LARGE_BYTES:
        keep_freed_memory()
    if finite:
        check_finite(array, name=name)
    return array


def validate_input(
    estimator: BaseEstimator,
    X: ArrayLike,
    layouts: Sequence[str],
    *,
    reset: bool,
    finite: bool = True,
    **options: Any,
) -> Array:
    """Run `check_data`, then record (``reset``) or check the size of the last axis.

    ``n_features_in_`` is that size in every layout, so a dwell may follow a fit on a stack.
    """
    array = check_data(X, layouts, caller=type(estimator).__name__, finite=False, **options)
    # scikit-learn counts the second axis, and reads feature names off the original table.
    # Its search for names costs a tenth of a small fit, so a bare array that agrees skips it.
    is_bare = isinstance(X, np.ndarray) and not hasattr(estimator, "feature_names_in_")
    if is_bare and reset:
        estimator.n_features_in_ = array.shape[-1]
    elif not is_bare or getattr(estimator, "n_features_in_", None) != array.shape[-1]:
        table = X if array.ndim == 2 else array[0]
        validate_data(estimator, table, reset=reset, skip_check_array=True)
    if finite:
        check_finite(array)
    return array


def check_pulses(series: Array, window_length: int, n_windows: int = 1) -> None:
    """Refuse rows that are shorter than ``n_windows`` windows."""
    if series.shape[-1] < n_windows * window_length:
        times = f"{n_windows} times " if n_windows > 1 else ""
        raise ValueError(
            f"X has {series.shape[-1]} feature(s) (pulses), fewer than {times}window_length="
            f"{window_length}: shorten the window, or transpose X if its rows are pulses."
        )


def check_integer(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """Return a parameter that must be an integer within inclusive bounds."""
    is_integer = isinstance(value, (int, Integral)) and not isinstance(value, bool)
    if not is_integer or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be an integer {bounds}, but is {value!r}.")
    return int(value)


def check_real(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, strict: bool = False
) -> float:
    """Return a parameter that must be a finite number within bounds (exclusive if ``strict``)."""
    if isinstance(value, (float, Real)) and not isinstance(value, bool):
        number = float(value)
        if isfinite(number) and (low < number < high if strict else low <= number <= high):
            return number
    interval = f"({low:g}, {high:g})" if strict else f"[{low:g}, {high:g}]"
    raise ValueError(f"{name} must be a finite number in {interval}, but is {value!r}.")


def check_pfa(pfa: Any) -> float:
    """Return a false alarm probability, which lies strictly between 0 and 1."""
    return check_real("pfa", pfa, 0.0, 1.0, strict=True)


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse a parameter that is not one of ``options``."""
    if (not np.isscalar(value) and value is not None) or value not in list(options):
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{name} must be one of {listed}, but is {value!r}.")


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator from a seed, a ``Generator``, a ``RandomState`` or None."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)
