"""Series of several polarisations or receivers, whose columns are pulse x channel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skradar._utils.arrays import power_of, to_unit_power
from skradar._utils.parallel import map_rows
from skradar._utils.validation import (
    Array,
    check_finite,
    check_integer,
    check_pulses,
    validate_input,
)

# A combination of channels this far below the strongest is rounding noise, as from a duplicate.
RANK_TOLERANCE = 1e-5


def check_channels(estimator: Any) -> int:
    """Check an estimator's ``remove_offset``, and return its ``n_channels``."""
    n_channels = check_integer("n_channels", estimator.n_channels)
    offset = np.asarray(estimator.remove_offset)
    is_number = offset.dtype.kind in "iufc" and offset.shape in ((), (n_channels,))
    is_flag = offset.ndim == 0 and (offset.dtype == bool or offset.item() in ("auto", "steady"))
    if not (is_flag or (is_number and np.isfinite(offset).all())):
        raise ValueError(
            "remove_offset must be 'auto', 'steady', True, False, a number, or one number for each "
            f"channel, but is {estimator.remove_offset!r}."
        )
    return n_channels


def validate_series(estimator: Any, X: Any, *, reset: bool) -> Array:
    """Validate series for a fit or, but for NaN and infinity, for `map_series`."""
    n_channels = check_channels(estimator)
    series = validate_input(estimator, X, ["series"], reset=reset, finite=reset, keep_integers=True)
    n_pulses, spare = divmod(series.shape[1], n_channels)
    if spare or (n_channels > 1 and n_pulses < 2 * n_channels):
        raise ValueError(
            f"X has {series.shape[1]} feature(s), but n_channels={n_channels} needs a multiple of "
            f"{n_channels}, and at least {2 * n_channels} pulses. Columns are pulse x channel, "
            "channel fastest."
        )
    if n_pulses == 1 and (
        estimator.remove_offset is True or isinstance(estimator.remove_offset, str)
    ):
        raise ValueError(
            "X has 1 feature(s) (pulses), so nothing is left once a row's offset is off: give "
            "longer rows, or centre X yourself and set remove_offset=False."
        )
    return real_if_so(series)


def _on_finite(block: Array, function: Callable[[Array], Array]) -> Array:
    check_finite(block)
    return function(block)


def map_series(
    estimator: Any, function: Callable[[Array], Array], series: Array, block_rows: int
) -> Array:
    """Apply ``function`` to blocks of rows on the estimator's workers, which look for NaN too."""
    progress = type(estimator).__name__ if estimator.verbose else None
    checked = partial(_on_finite, function=function)
    try:
        return map_rows(checked, series, block_rows, n_jobs=estimator.n_jobs, progress=progress)
    except ValueError:
        check_finite(series)  # It names the position in X, not in a block.
        raise


def check_length(n_pulses: int, window_length: int, n_windows: int = 1) -> None:
    """Refuse channels that are shorter than ``n_windows`` windows."""
    check_pulses(np.empty((0, n_pulses)), window_length, n_windows)


def split_channels(series: Array, n_channels: int) -> Array:
    """Return rows as (n_rows, n_channels, n_pulses)."""
    return series.reshape(len(series), -1, n_channels).mT


def join_channels(channels: Array) -> Array:
    """Undo `split_channels`."""
    return channels.mT.reshape(len(channels), -1)


def decorrelate(channels: Array) -> Array:
    """Mix each row's channels into uncorrelated ones of unit power, as complex64.

    The sum of their powers is then the matched statistic for a target of unknown signature.
    """
    unit = to_unit_power(channels)
    if unit.shape[1] == 1:
        return unit
    powers, axes = np.linalg.eigh(np.vecdot(unit[:, None], unit[:, :, None]) / unit.shape[2])
    powers[powers <= RANK_TOLERANCE * powers[:, -1:]] = np.inf
    return (axes / np.sqrt(powers)[:, None]) @ axes.conj().mT @ unit


def summed_power(channels: Array) -> Array:
    """Return the power of (n_rows, n_channels, ...), summed over the channels."""
    power = power_of(channels)
    return power[:, 0] if power.shape[1] == 1 else power.sum(axis=1)


def real_if_so(X: Array) -> Array:
    """Return real samples that are stored as complex as a real view, and other X as it is."""
    if X.dtype.kind != "c" or X[0].imag.any() or X.imag.any():
        return X
    # Blank rows are as much complex as real.
    return X.real if any(np.ptp(sample.real) for sample in X) else X


def is_blank(series: Array, n_channels: int) -> Array:
    """Mark the rows that never change, and so say nothing of the background, unless all do."""
    blank = np.zeros(len(series), dtype=bool)
    if series.shape[1] > n_channels:
        for row in np.flatnonzero(series[:, 0] == series[:, n_channels]):
            blank[row] = np.array_equal(series[row, n_channels:], series[row, :-n_channels])
    return blank & ~blank.all()
