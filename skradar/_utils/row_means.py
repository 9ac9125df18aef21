"""The mean of a row of series: the receiver's offset, or the echo of a slow target?

In one row, a constant echo and an offset are the same. So the mean counts as evidence only where
the negatives show one steady offset, and the labelled targets show that it is needed.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu

from skradar._utils.arrays import as_double, in_precision_of, power_of, sample_rows, without_offset
from skradar._utils.channels import split_channels
from skradar._utils.labels import Labels
from skradar._utils.validation import Array

MIN_ROWS, SAMPLE_ROWS, SAMPLE_PULSES = 8, 32, 2**17
NEARBY_BINS = (-2, -1, 1, 2)
# Over the nearby bins, the power of clutter's mean has a median of 0.76, and passes the second
# figure in one row of 600.
STEADY_RATIO, STILL_RATIO = 2.0, 16.0
STILL_SHARE = 0.25
CHANCE = 1e-4
# A mean counts in full up to this many times the next bins' power, and not at all from twice that.
# A drift of the worst size then raises the false alarms by about half, and far more beyond this.
KEPT_RATIO = 2.0
LULL_PULSES = 64


def _bins(channels: Array, bins: tuple[int, ...]) -> Array:
    """Return the amplitudes (n_rows, n_channels, n_bins) of a few Doppler bins."""
    n_pulses = channels.shape[2]
    tones = np.exp(2j * np.pi * np.outer(bins, np.arange(n_pulses) / n_pulses)) / n_pulses
    return np.vecdot(in_precision_of(tones, channels), channels[:, :, None])


class _Means(NamedTuple):
    """Of each row and channel: its mean, its power less that, and the power of the nearby bins."""

    means: Array
    powers: Array
    nearby: Array

    def _weights(self, offset: Array) -> Array:
        weights = 1 / (self.powers + power_of(self.means - offset))
        return weights / weights.sum(axis=0)

    def centre(self) -> Array:
        """Return the channels' common offsets, which a few strong rows do not move."""
        centre = np.median(self.means.real, axis=0) + 1j * np.median(self.means.imag, axis=0)
        for _ in range(3):
            centre = np.sum(self._weights(centre) * self.means, axis=0)
        return centre

    def variance(self, centre: Array) -> Array:
        return np.sum(power_of(self._weights(centre) * (self.means - centre)), axis=0)

    def excess(self, offset: Array) -> Array:
        """Return the power of each row's mean over what its spectrum explains."""
        return np.mean(power_of(self.means - offset) / self.nearby, axis=1)

    def share(self, offset: Array) -> Array:
        return np.mean(power_of(self.means - offset) / self.powers, axis=1)


def _survey(series: Array, in_class: Array, n_channels: int, unit: float) -> _Means:
    """Describe a sample of a class's rows, less the blank ones."""
    n_pulses = series.shape[1] // n_channels
    rows = sample_rows(in_class, n_pulses, max(SAMPLE_PULSES, SAMPLE_ROWS * n_pulses))
    channels = split_channels(as_double(series[rows]) / unit, n_channels)
    centred = without_offset(channels)
    powers = np.vecdot(centred, centred).real / n_pulses
    nearby = power_of(_bins(centred, NEARBY_BINS)).mean(axis=2)
    parts = channels.mean(axis=2), powers + 1e-30, nearby + 1e-30
    return _Means(*(part[powers.any(axis=1)] for part in parts))


def _lull_weighted(centred: Array) -> Array:
    """Return the means of channels whose bursts count little: theirs would be a tone in a lull."""
    n_blocks = centred.shape[2] // LULL_PULSES
    if n_blocks < 2:
        return np.zeros(centred.shape[:2], centred.dtype)
    blocks = centred[..., : centred.shape[2] // n_blocks * n_blocks]
    blocks = blocks.reshape(*centred.shape[:2], n_blocks, -1)
    sizes = np.abs(blocks).mean(axis=3)
    weights = 1 / (sizes / (sizes.mean(axis=2, keepdims=True) + np.finfo(sizes.dtype).tiny) + 0.1)
    return np.sum(blocks.mean(axis=3) * weights, axis=2) / weights.sum(axis=2)


class Centring(NamedTuple):
    """What comes off each row: its own mean, or a steady ``offset`` for each channel.

    One that ``may_move`` is believed only in rows whose spectrum explains the mean that is left.
    """

    offset: Any = None
    may_move: bool = False

    @property
    def exact_offset(self) -> Any:
        """The offset, if it comes off every row."""
        return None if self.may_move else self.offset

    def split(self, series: Array, n_channels: int) -> tuple[Array, Array]:
        """Return centred (n_rows, n_channels, n_pulses), and the share of each mean that stays."""
        channels = split_channels(series, n_channels)
        if self.exact_offset is not None:
            if np.any(self.offset):
                is_live = np.any(channels != channels[..., :1], axis=2, keepdims=True)
                channels = (channels - np.reshape(self.offset, (-1, 1))) * is_live
            return channels, np.ones(channels.shape[:2], np.float32)
        centred = without_offset(np.ascontiguousarray(channels))
        if self.offset is None:
            return centred, np.zeros(channels.shape[:2], np.float32)
        # Clutter and slow echoes put about as much in the next bins as in the mean. An offset
        # puts nothing there.
        means = channels[..., 0] - centred[..., 0] - np.ravel(self.offset)
        with np.errstate(all="ignore"):
            excess = 1 / np.mean(power_of(_bins(centred, (-1, 1)) / means[..., None]), axis=2)
        kept = np.nan_to_num(np.clip(2 - excess / KEPT_RATIO, 0, 1))
        centred += (kept * means - (1 - kept) * _lull_weighted(centred))[..., None]
        return centred, kept.astype(np.float32)


def learn_centring(
    remove_offset: Any, series: Array, labels: Labels | None, n_channels: int
) -> Centring:
    """Read ``remove_offset``. For "auto", see whether the labelled targets need their means."""

    def as_offset(values: Array) -> Any:
        values = values if np.iscomplexobj(series) else values.real
        return values.item() if values.size == 1 else values

    if isinstance(remove_offset, bool | np.bool_):
        return Centring(None if remove_offset else 0.0)
    if not isinstance(remove_offset, str):
        return Centring(as_offset(as_double(np.asarray(remove_offset))))
    if labels is None or series.shape[1] // n_channels <= len(NEARBY_BINS):
        return Centring()
    classes = labels.is_target, labels.is_background
    if min(map(np.sum, classes)) < MIN_ROWS:
        return Centring()
    unit = float(np.abs(as_double(series[:, 0])).max()) or 1.0  # No unit may overflow.
    targets, negatives = (_survey(series, in_class, n_channels, unit) for in_class in classes)
    if min(len(targets.means), len(negatives.means)) < MIN_ROWS:
        return Centring()
    offset = negatives.centre()
    if np.median(negatives.excess(offset)) > STEADY_RATIO:
        return Centring()
    # Centred data get no offset at all, whose error would be a tone once the gain had dropped.
    offset *= power_of(offset) > -np.log(CHANCE) * negatives.variance(offset)
    # A mean that all targets share is the offset of the recording that they came from.
    theirs = targets.centre()
    are_still = np.minimum(targets.excess(offset), targets.excess(theirs)) > STILL_RATIO
    if are_still.mean() - np.mean(negatives.excess(offset) > STILL_RATIO) >= STILL_SHARE:
        return Centring(as_offset(offset * unit))
    shares = np.minimum(targets.share(offset), targets.share(theirs))
    are_slow = mannwhitneyu(shares, negatives.share(offset), alternative="greater")
    return Centring(as_offset(offset * unit), True) if are_slow.pvalue < CHANCE else Centring()
