"""Tells the humps of clutter that keep their place, such as an altitude return, from targets.

In one dwell, clutter that fills few independent cells has the shape of a spread target. The mean of
many dwells shows what one cannot: whether it fades as clutter does, and is broad or has the long
tail of a fall. Powers are ``(n_dwells, n_channels, n_cells)``, and their zeros are blanked. Heights
are natural logarithms over the level around. Run this under ``np.errstate(all="ignore")``.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_opening, label, maximum_filter1d, minimum_filter1d, uniform_filter1d
from scipy.special import gammainccinv, polygamma

from skradar._utils.level import median_of, running_median
from skradar._utils.level_convoys import in_long_targets
from skradar._utils.level_targets import (
    compare_spectra,
    mean_of_known,
    stretch_means,
)
from skradar._utils.sidelobes import in_lobes, sidelobe_shares
from skradar._utils.validation import Array

# Fewer dwells measure a cell's level too poorly.
MIN_DWELLS = 16
_N_SPELLS = 7
# No power of range up to the fourth falls by more in an octave.
_OCTAVE = 3.2

# A range FFT is circular, so a hump at one end goes on at the other.
_mean, _most, _least = (
    partial(kind, mode="wrap") for kind in (uniform_filter1d, maximum_filter1d, minimum_filter1d)
)


class _Mean(NamedTuple):
    """Each cell's log mean power as a base and a height, and its error: (n_channels, n_cells)."""

    base: Array
    heights: Array
    errors: Array


def hump_width(step: int) -> int:
    """Return a width in cells that holds any target with its main lobe."""
    return 12 + 5 * step // 2


def opened(values: Array, width: int) -> Array:
    """Cut off whatever is narrower than ``width`` cells."""
    return grey_opening(values, width, mode="wrap", axes=-1)


def _rough_means(power: Array) -> Array:
    """Return the median of the means of a few spells, which passing targets do not move."""
    spells = np.array_split(power, _N_SPELLS)
    means = np.array([spell.sum(axis=0) / np.count_nonzero(spell, axis=0) for spell in spells])
    return median_of(means, means > 0, axis=0)[0]


def _means(power: Array, rough: Array, step: int, looks: float) -> _Mean:
    ratios, shape = power / rough, min(looks, 2)
    ratios[~(ratios < 1.5 * gammainccinv(shape, 1e-3) / shape)] = 0
    counts = np.count_nonzero(ratios, axis=0)
    means, is_known = ratios.sum(axis=0) / counts, counts >= MIN_DWELLS // 2
    spread = np.square(ratios).sum(axis=0) / (counts * means**2) - 1
    # A cell that seems to vary less than most has only been lucky, or holds a steady target.
    spread = np.fmax(spread, median_of(spread, is_known))
    logs = np.where(is_known, np.log(means * rough), -np.inf)
    smooth = running_median(logs, is_known, 2 * step + 2)
    lowest = np.nan_to_num(smooth.min(1, keepdims=True, initial=np.inf, where=is_known), posinf=0)
    # Each dwell shows by itself whatever is wider than this.
    widest = min(4 * hump_width(step), power.shape[2] // 2)
    base = opened(np.where(is_known, smooth, lowest), widest)
    return _Mean(base, np.where(is_known, logs - base, 0), np.sqrt(spread / (counts + 1e-9)))


def _weights(heights: Array) -> Array:
    """Return the square of the share of each cell's power that is the hump's."""
    return np.expm1(-np.maximum(heights, 0)) ** 2


def _fading(power: Array, each: _Mean, step: int, looks: float) -> Array:
    """Return how much the cells around each differ, as a share of what those of noise would.

    A steady target does not fade, and the sidelobes of any other fade together.
    """
    relative, found = power * np.exp(-each.base - each.heights), []
    relative[~(relative < 20)] = 0
    for lag in (step, step + 1):
        one, other = np.roll(relative, lag // 2, axis=2), np.roll(relative, lag // 2 - lag, axis=2)
        sums = (one + other) * ((one > 0) & (other > 0))
        shares = np.sum(np.square(one - other) / sums, axis=0, where=sums > 0) / sums.sum(axis=0)
        shares = np.nan_to_num(shares * (2 * looks + 1), nan=1)
        found.append(np.average(shares, axis=0, weights=_weights(each.heights) + 1e-6))
    return np.minimum(*found)


def _fade_as_one(relative: Array, fading: Array, step: int, looks: float) -> Array:
    """Say around which cells no channels or integrated pulses fade apart, as clutter's would."""
    width = hump_width(step)
    if relative.shape[1] == 1 and looks >= 2:
        return _mean((fading > 2.5) * 1.0, width) > 0.25
    _, unlike, weights = compare_spectra(relative, step)
    of_noise = relative.shape[1] / looks  # The most that it leaves, as at a convoy's ends.
    is_apart = mean_of_known(weights * (unlike - 0.04), 0)[0] > of_noise
    return _mean(is_apart * 1.0, width) < 0.2


def _are_erratic(power: Array, heights: Array, step: int, looks: float) -> Array:
    """Say around which cells the channels go on and off, as targets that change channel do."""
    logs = np.log(power)
    scatter = mean_of_known(np.square(logs - mean_of_known(logs, 0)), 0)[0] / polygamma(1, looks)
    weights = _weights(heights) + 1e-6
    excess = np.average(np.nan_to_num(scatter - 1), axis=0, weights=weights)
    error = np.sqrt(4.4 / (len(power) * weights.sum(axis=0)))  # That of a Gumbel law's variance.
    return _most(_mean(excess - 1.5 * error, step + 4) > 0.2, 2 * hump_width(step) + 1)


def _in_falls(heights: Array, errors: Array, width: int) -> Array:
    """Say which cells are near a pointed peak with a long tail on one side only."""
    excess, short = np.expm1(np.maximum(heights, 0), dtype=float), width // 3 | 1
    near = _mean(excess, short)
    smooth = _mean(near, short)
    # Another target is no tail.
    tails, is_fall = _mean(opened(excess, width * 3 // 4), short), np.zeros(len(excess), bool)
    for shift in (-(2 * width // 3), 2 * width // 3):
        tail, other, beyond = np.roll(tails, shift), np.roll(near, -shift), np.roll(near, 2 * shift)
        is_long = np.log1p(tail) > 2 * (np.log1p(other) + np.roll(errors, shift))
        is_fall |= is_long & (smooth > 3 * tail) & (tail > 2.5 * beyond)
    is_fall &= smooth >= np.maximum(_most(smooth, 2 * width + 1), 1.3 * opened(excess, width // 2))
    return _most(is_fall, 2 * width + 1)


def _without_targets(
    seen: Array, errors: Array, is_alike: Array, fading: Array, step: int
) -> Array:
    """Return a row of heights, from wide to narrow, as far as it has the shape of clutter.

    That is broad at the top, or the head of a fall, and no halving of the width makes it jump.
    """
    width = 13 + 3 * step // 2  # No target's top is as wide.
    wide, level, finer = (opened(seen, size) for size in (2 * width, width, width // 2))
    # Under a pointed top, flanks that do not fade are sidelobes.
    fades = _mean(np.minimum(fading, 1.1), 2 * width + 1) > 0.85
    rise = level - wide
    is_broad = finer - level < np.clip(np.where(fades, rise, 0.3 * rise), 1.2, _OCTAVE)
    # A convoy has sheer sides, over sidelobes that may be only 15 dB down.
    is_sheer = opened(seen, 7 * width // 4) < np.maximum(0.3 * level, level - 3.5)
    is_convoy = is_alike & (is_sheer | ~is_broad)
    is_flat = _most(finer - level, 2 * width) < 1
    is_fall = _in_falls(seen, errors, hump_width(step)) & ~(is_convoy & is_flat)
    is_smooth = is_fall | (is_broad & ~is_convoy & (level > 3 * errors))
    level = np.where(is_convoy & ~is_fall, wide, level)
    # A round top rises less with each halving, and the head of a fall more.
    round_top = np.maximum(1.4 * rise, 1.2)
    while width > 1:
        width //= 2
        finer, sure = opened(seen, width), np.maximum(rise - 2 * errors, 0)
        head = np.where(is_fall, np.maximum(np.minimum(8 * sure, _OCTAVE), 2.8 * sure), 0)
        rise = finer - level
        is_smooth &= rise < np.maximum(head, round_top) + 4 * errors
        level, round_top = np.where(is_smooth, finer, level), 0.7 * rise
    return level


def _near_range(seen: Array) -> Array:
    """Return what falls away from a peak in the first two cells, and wraps round to the last."""
    tops = _most(seen, 5)  # This bridges the nulls between sidelobes.
    if seen[:2].max() < max(tops[0], np.median(tops) + 1):
        return np.zeros_like(seen)
    onwards, backwards = np.minimum.accumulate(tops), np.minimum.accumulate(tops[::-1])[::-1]
    return np.minimum(seen, np.maximum(onwards, np.minimum(backwards, tops[0])))


def _plain_humps(heights: Array, errors: Array, fading: Array | float = 1.0) -> Array:
    """Keep the runs of a row of heights that are beyond chance, and that fade."""
    humps, n_humps = label(heights > 3 * errors)
    if humps[0] and humps[-1]:
        humps[humps == n_humps] = 1
    is_plain = np.bincount(humps, heights > 0.2 + 5 * errors) > 0
    # Sidelobes do not fade by themselves, and may outvote a top that does.
    votes = _weights(heights) * (np.minimum(fading, 1.3) - 0.67)
    fades = (np.bincount(humps, votes) > 0) | (np.bincount(humps, votes * heights**2) > 0)
    return np.where((is_plain & fades)[humps] & (humps > 0), heights, 0)


def _clutter_among_targets(
    power: Array, each: _Mean, seen: Array, errors: Array, step: int, looks: float
) -> Array:
    """Return the part of the channels' common heights, ``seen``, that cannot be a target."""
    few, fading = power[:: -(-len(power) // MIN_DWELLS)], _fading(power, each, step, looks)
    is_long = in_long_targets(few, stretch_means(few, step), step, looks).is_long
    is_convoy = is_long.mean(axis=0) > 0.3
    is_alike = _fade_as_one(few * np.exp(-each.base), fading, step, looks)
    is_alike |= _are_erratic(power, each.heights, step, looks)
    heights = _without_targets(seen * ~is_convoy, errors, is_alike, fading, step)
    # Where all cells fade more than the looks allow, those were measured on a target's sidelobes.
    heights = _plain_humps(heights, errors, fading) * (np.median(fading) <= 1.5)
    # Only a range response that is wider than a cell can wrap round, or has sidelobes.
    if step == 1 and seen[-1] <= 1 + seen[0] / 2:
        return heights
    heights = np.maximum(heights, _plain_humps(_near_range(seen), errors))
    # A long comb that is 25 dB or more under a hump is its sidelobes.
    comb = opened(_most(seen, step + 1 | 1), hump_width(step) // 2) + 3 * errors
    is_lobe = (0.8 * seen < comb) & (seen < _most(heights, 4 * hump_width(step)) - 5.7)
    return np.where(is_lobe, np.maximum(seen, 0), heights)


def _in_each_channel(each: _Mean, shape: Array, step: int) -> Array:
    """Return the part of each channel's heights that is a multiple of the common ``shape``."""
    excess, margin = np.expm1(shape, dtype=float), 3 * each.errors
    sizes = np.expm1(np.maximum(each.heights, 0) + margin, dtype=float) / excess
    sizes = _least(np.where(excess > 0, sizes, np.inf), hump_width(step) | 1)
    most = np.log1p(np.where(excess > 0, np.minimum(sizes, 1.3 * len(sizes)) * excess, 0))
    heights = np.where(each.heights < most + margin, each.heights, most)
    is_near = _most(np.minimum(heights, most) > 0.2 + margin, 4 * step + 5)
    return np.where(is_near, np.maximum(heights, -0.7), 0)


def _beside_passing_targets(power: Array, rough: Array, floors: Array, step: int) -> Array:
    """Say which cells (n_dwells, n_cells) hold the sidelobes that a mover smears into a hump."""
    weights = np.divide(1, floors, out=np.zeros_like(floors), where=floors > 0)
    total = weights @ power
    is_peak = (total > 30 * (weights @ rough)) & (total == _most(total, 8 * step + 1))
    # What comes and goes in one place does not pass.
    counts = is_peak.sum(axis=0)
    is_peak &= (2 * step + 3) * _mean(counts * 1.0, 2 * step + 3) < 0.7 * counts.sum()
    if not is_peak.any():
        return is_peak
    return in_lobes(sidelobe_shares(total, is_peak)[0], total > 0, 0.2, 0.8)


def find_humps(power: Array, step: int, looks: float, has_targets: bool) -> Array:
    """Return the heights (n_channels, n_cells) of the clutter in at least `MIN_DWELLS` dwells.

    ``has_targets`` says that some may keep their place too. The powers are spoilt.
    """
    some = power.reshape(len(power), -1)[:, :: max(power[0].size // 257, 1)]
    gains = np.exp(mean_of_known(np.log(some), 1))
    power /= np.where(gains > 0, gains, 1)[..., None]
    rough, by_chance = _rough_means(power), (1 + 5 / np.sqrt(len(power))) / np.sqrt(looks)
    lowest = np.quantile(np.where(rough > 0, rough, rough.max()), 0.2, axis=1)
    if not np.any(rough.max(axis=1) > np.exp(by_chance) * lowest):
        return np.zeros_like(rough)
    if (is_beside := _beside_passing_targets(power, rough, lowest, step)).any():
        power *= ~is_beside[:, None]
        rough = _rough_means(power)
    each = _means(power, rough, step, looks)
    # The channels together show the foot of a hump better than each does, and chance less.
    total = np.einsum("dcr,cr->dr", power, np.exp(-each.base))[:, None]
    _, (seen,), (errors,) = _means(total, _rough_means(total), step, looks)
    shape = _plain_humps(seen, errors)
    if has_targets and shape.any():
        shape = _clutter_among_targets(power, each, seen, errors, step, looks)
    return _in_each_channel(each, shape, step)
