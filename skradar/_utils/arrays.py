"""Small operations on arrays that many steps need: precision, power, tapers and frames."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skradar._utils.validation import Array

# Powers this far below a row's mean are rounding noise in float32.
POWER_FLOOR = np.float32(1e-9)


def power_of(samples: Array) -> Array:
    """Return the squared magnitude, in the input's precision."""
    magnitude = np.abs(samples)
    return np.multiply(magnitude, magnitude, out=magnitude)


def energy_of(series: Array) -> Array:
    """Return the summed power of the last axis, of floating-point samples."""
    parts = np.ascontiguousarray(series).view(series.real.dtype)
    # np.vecdot would hold Python's lock.
    return np.einsum("...i,...i", parts, parts)


def to_unit_peak(series: Array) -> tuple[Array, Array]:
    """Return rows in any units as complex64 that peaks at one, and their divisors, (n_rows, 1)."""
    parts = np.ascontiguousarray(series, dtype=np.complex128).view(np.float64)
    peak = np.abs(parts).max(axis=-1, keepdims=True)
    peak[peak == 0] = 1.0
    return (parts / peak).astype(np.float32).view(np.complex64), peak


def to_unit_power(series: Array) -> Array:
    """Scale rows in any units to a mean power of one, as complex64. Zero rows stay zero."""
    with np.errstate(all="ignore"):
        single = np.ascontiguousarray(series, dtype=np.complex64).view(np.float32)
        energy = energy_of(single)[..., None]
    if not np.all(is_in_range := (energy > 1e-24) & (energy < 1e30)):
        single = np.where(is_in_range, single, to_unit_peak(series)[0].view(np.float32))
        energy = energy_of(single)[..., None]
    return (single * np.sqrt(series.shape[-1] / (energy + (energy == 0)))).view(np.complex64)


def without_offset(series: Array) -> Array:
    """Return each row less its own mean, in floating point. A constant row gives exact zeros.

    The mean of a row holds the receiver's offset, however that drifts from row to row.
    """
    precision = series.dtype if series.dtype.kind in "fc" else np.float64
    # Without the first sample, rounding follows the row's spread and not its offset.
    centred = np.subtract(series, series[..., :1], dtype=precision)
    centred -= centred.mean(axis=-1, keepdims=True)
    return centred


def log_sum_exp(values: Array) -> Array:
    """Reduce the last axis, several times faster than scipy's general function does."""
    top = values.max(axis=-1, keepdims=True)
    return top[..., 0] + np.log(np.exp(np.maximum(values - top, -40)).sum(axis=-1))


def as_double(X: Array) -> Array:
    """Return X in float64 or complex128, without a needless copy."""
    return X.astype(np.result_type(X, np.float64), copy=False)


def in_precision_of(array: Array, X: Array) -> Array:
    """Return ``array``, real or complex as it is, in single precision if X is."""
    if X.dtype not in (np.float32, np.complex64):
        return array
    return array.astype(np.complex64 if np.iscomplexobj(array) else np.float32, copy=False)


def make_taper(window: Any, length: int) -> Array:
    """Return the symmetric taper that scipy names ``window``, or ones for None."""
    # scipy.signal takes longer to import than all the rest.
    from scipy.signal import get_window

    taper = np.ones(length) if window is None else get_window(window, length, fftbins=False)
    if not np.abs(taper).max() > 1e-9:
        raise ValueError(f"The window {window!r} is zero over {length} samples: use window=None.")
    return taper


def sine_taper(length: int) -> Array:
    """Return a float32 taper whose square, the Hann taper, sums to one at half overlap."""
    return np.sin(np.pi * (np.arange(length) + 0.5) / length).astype(np.float32)


def frames_of(rows: Array, length: int, step: int) -> Array:
    """Return a read-only view (..., n_frames, length) of frames that start ``step`` apart."""
    return sliding_window_view(rows, length, axis=-1)[..., ::step, :]


def wrap_ends(values: Array, reach: int) -> Array:
    """Return values whose last axis goes on for ``reach`` more at each end, as Doppler does."""
    if reach > values.shape[-1]:
        return values.take(np.arange(-reach, values.shape[-1] + reach), axis=-1, mode="wrap")
    return np.concatenate([values[..., -reach:], values, values[..., :reach]], axis=-1)


def _wrapped_run(combine: np.ufunc, values: Array, width: int) -> Array:
    """Combine shifted copies of the whole array, several times faster than scipy's filters."""
    padded = wrap_ends(values, width // 2)
    flat, size = padded.ravel(), padded.size - width + 1
    total = flat.copy()
    for shift in range(1, width):
        combine(total[:size], flat[shift : size + shift], out=total[:size])
    return total.reshape(padded.shape)[..., : values.shape[-1]]


def wrapped_mean(values: Array, width: int) -> Array:
    """Return the running mean over an odd ``width`` of the last axis, which wraps."""
    return _wrapped_run(np.add, values, width) / width


def wrapped_max(values: Array, width: int) -> Array:
    """Return the running maximum over an odd ``width`` of the last axis, which wraps."""
    return _wrapped_run(np.maximum, values, width)


def spread_evenly(n_rows: int, n_wanted: int) -> Array:
    """Return the indices of up to ``n_wanted`` rows, and at least one, from first to last."""
    return np.linspace(0, n_rows - 1, min(n_rows, max(1, n_wanted))).round().astype(np.intp)


def sample_rows(is_eligible: Array, n_pulses: int, budget: int = 2**18) -> Array:
    """Return the indices of eligible rows, spread evenly, that hold about ``budget`` pulses."""
    rows = np.flatnonzero(is_eligible)
    return rows[spread_evenly(len(rows), budget // n_pulses)]
