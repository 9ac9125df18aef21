"""The mean of a row of series: the receiver's offset, or the echo of a still target?

In one row, a constant echo and an offset that has moved are the same. So only a row less its own
mean has a false alarm rate that no drift can change, and more is kept only on request.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from skradar._utils.arrays import (
    as_double,
    energy_of,
    in_precision_of,
    power_of,
    sample_rows,
    without_offset,
)
from skradar._utils.channels import split_channels
from skradar._utils.labels import Labels
from skradar._utils.validation import Array

MIN_NEGATIVES, SAMPLE_ROWS, SAMPLE_PULSES = 8, 32, 2**15
NEARBY_BINS = (-2, -1, 1, 2)
# Over the nearby bins, the power of clutter's mean passes this in one row of 600.
STILL_RATIO = 16.0
STILL_SHARE = 0.25
CHANCE = 1e-4
# So many exact zeros in a row are lost pulses, and no samples of a coarse converter.
DROPOUT_PULSES = 9


def _dropouts_filled(series: Array, offset: Any = None) -> Array:
    """Put the offset, or the mean of the rest, in runs of zeros: in raw counts each is a step."""
    if series.shape[-1] <= DROPOUT_PULSES or series[..., ::DROPOUT_PULSES].all():
        return series
    in_run = minimum_filter1d(series == 0, DROPOUT_PULSES, mode="constant")
    if not in_run.any():
        return series
    is_lost = maximum_filter1d(in_run, DROPOUT_PULSES)
    # One level among zeros is a drawn pulse, since a receiver has noise.
    level = np.take_along_axis(series, is_lost.argmin(axis=-1, keepdims=True), axis=-1)
    is_lost &= np.any((series != level) & ~is_lost, axis=-1, keepdims=True)
    if offset is None:
        n_live = np.maximum(np.sum(~is_lost, axis=-1, keepdims=True), 1)
        offset = as_double(series).sum(axis=-1, keepdims=True) / n_live
    return np.where(is_lost, in_precision_of(offset, series), series)


def less_own_mean(series: Array) -> Array:
    """Take the mean off the last axis. Pulses that were lost, and filled with zeros, stay zero."""
    return without_offset(_dropouts_filled(series))


class _Means(NamedTuple):
    """Of each row and channel: its mean, its power less that, and the power of the nearby bins."""

    means: Array
    powers: Array
    nearby: Array

    def common(self) -> Array:
        """Return the channels' common offsets, which a few strong rows do not move."""
        centre = np.median(self.means.real, axis=0) + 1j * np.median(self.means.imag, axis=0)
        for _ in range(3):
            weights = 1 / (self.powers + power_of(self.means - centre))
            weights /= weights.sum(axis=0)
            centre = np.sum(weights * self.means, axis=0)
        variance = np.sum(power_of(weights * (self.means - centre)), axis=0)
        # Centred data get no offset at all, whose error would be a tone once the gain had dropped.
        return centre * (power_of(centre) > -np.log(CHANCE) * variance)

    def excess(self, offset: Array) -> Array:
        """Return the power of each row's mean over what its spectrum explains."""
        return np.mean(power_of(self.means - offset) / self.nearby, axis=1)


def _survey(series: Array, in_class: Array, n_channels: int, unit: float, budget: int) -> _Means:
    """Describe a sample of a class's rows, less the blank ones."""
    n_pulses = series.shape[1] // n_channels
    rows = sample_rows(in_class, n_pulses, max(budget, SAMPLE_ROWS * n_pulses))
    channels = _dropouts_filled(split_channels(as_double(series[rows]) / unit, n_channels))
    centred = without_offset(channels)
    powers = energy_of(centred) / n_pulses
    tones = np.exp(2j * np.pi * np.outer(np.arange(n_pulses) / n_pulses, NEARBY_BINS)) / n_pulses
    parts = channels.mean(axis=2), powers + 1e-30, power_of(centred @ tones).mean(axis=2) + 1e-30
    return _Means(*(part[powers.any(axis=1)] for part in parts))


def _warn_if_still(targets: _Means, negatives: _Means) -> None:
    if len(negatives.means) < MIN_NEGATIVES or not len(targets.means):
        return
    offset = negatives.common()
    usual = max(STILL_RATIO, np.quantile(negatives.excess(offset), 0.99))
    if np.mean(targets.excess(offset) > usual) >= STILL_SHARE:
        warnings.warn(
            "Many of the labelled targets have no Doppler, and such targets will be missed: in one "
            "row they equal an offset that has moved, so they come off with the row's mean. To "
            "find them over an offset that holds still, pass remove_offset='steady'. If it is the "
            "offset that differs between the classes, pass remove_offset=True.",
            stacklevel=5,
        )


def learn_offset(remove_offset: Any, series: Array, labels: Labels | None, n_channels: int) -> Any:
    """Return what ``remove_offset`` takes off each channel, or None for each row's own mean."""
    if isinstance(remove_offset, bool | np.bool_):
        return None if remove_offset else 0.0
    if isinstance(remove_offset, str):
        unit = float(np.abs(as_double(series[:, 0])).max()) or 1.0  # No unit may overflow.
        is_negative = np.ones(len(series), bool) if labels is None else labels.is_background
        if remove_offset == "auto":
            if labels is not None and labels.is_target.any():
                classes = labels.is_target, is_negative
                _warn_if_still(
                    *(_survey(series, c, n_channels, unit, SAMPLE_PULSES) for c in classes)
                )
            return None
        # The error of the offset must stay far below the mean of one row.
        budget = max(4 * SAMPLE_PULSES, 4 * SAMPLE_ROWS * series.shape[1] // n_channels)
        negatives = _survey(series, is_negative, n_channels, unit, budget)
        if not len(negatives.means):
            raise ValueError(
                "The negatives are constant, so remove_offset='steady' has no clutter."
            )
        remove_offset = negatives.common() * unit
    offset = as_double(np.asarray(remove_offset))
    offset = offset if np.iscomplexobj(series) else offset.real
    return offset.item() if offset.size == 1 else offset


def centred_channels(series: Array, n_channels: int, offset: Any) -> Array:
    """Return (n_rows, n_channels, n_pulses) less the offset, or each row's own mean for None."""
    channels = split_channels(series, n_channels)
    if offset is None:
        return less_own_mean(np.ascontiguousarray(channels))
    if not np.any(offset):
        return channels
    is_live = np.any(channels != channels[..., :1], axis=2, keepdims=True)
    offset = np.reshape(offset, (-1, 1))
    return (_dropouts_filled(channels, offset) - offset) * is_live
