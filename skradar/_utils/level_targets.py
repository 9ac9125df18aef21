"""Which cells of each channel hold strong targets, and which dwells are even without them.

These tests are cheap, so even dwells never pay for a fit of their level. Arrays are
``(n_dwells, n_channels, n_cells)`` powers, in which zeros are blanked. Lengths are in steps, the
distance between independent cells. Run them under ``np.errstate(all="ignore")``.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d, label, maximum_filter1d, minimum_filter1d, uniform_filter1d
from scipy.special import chdtri, gammaincinv, ndtri

from skradar._utils.cfar_law import solve_factor
from skradar._utils.level import widest_level
from skradar._utils.validation import Array

# The longest convoy or target that is told from a patch of clutter.
_LONG_STEPS = 24


class Peaks(NamedTuple):
    """The values that are far above every median around them."""

    dwells: Array
    channels: Array
    cells: Array
    around: Array  # the mean power that the highest of those medians implies


def mean_of_known(values: Array, axis: int) -> Array:
    """Return the mean of the finite values, or NaN."""
    if np.isfinite(mean := values.mean(axis, keepdims=True)).all():
        return mean
    is_known = np.isfinite(values)
    total = np.where(is_known, values, 0).sum(axis, keepdims=True)
    return total / is_known.sum(axis, keepdims=True, dtype=values.dtype)


def stretch_means(power: Array, step: int) -> Array:
    """Return the means of stretches of 6 to 16 steps or so, with blanked cells as zeros."""
    n_cells = power.shape[-1]
    n_stretches = max(n_cells // (16 * step), min(n_cells // (6 * step), 6), 2)
    bounds = np.arange(n_stretches + 1) * n_cells // n_stretches
    sizes = (bounds[1:] - bounds[:-1]).astype(power.dtype)
    return np.add.reduceat(power, bounds[:-1], axis=-1) / sizes


def live_means(power: Array, step: int) -> Array:
    """Return `stretch_means` without the blanked cells: NaN where there is no other."""
    means = stretch_means(power, step)
    if not (is_live := power > 0).all():
        means /= stretch_means(is_live.astype(np.float32), step)
    return means


def lowest_live(means: Array) -> Array:
    """Return each row's least `stretch_means`, with that axis kept: infinite if all are blank."""
    return np.where(means > 0, means, np.inf).min(axis=2, keepdims=True)


def compare_spectra(power: Array, step: int) -> tuple[Array, Array, Array]:
    """Compare each cell's channels with those of the cell a step before.

    Returns each cell's magnitudes at unit length, the share (n_dwells, n_cells) of its power that
    the other's spectrum does not explain, and the power to which that share applies.
    """
    totals = power.sum(axis=1)
    shares = np.sqrt(power / totals[:, None])
    unlike = 1 - np.sum(shares * np.roll(shares, step, axis=2), axis=1) ** 2
    return shares, unlike, 1 / (1 / totals + 1 / np.roll(totals, step, axis=1))


def _run_to_an_end(totals: Array, noise: Array, step: int) -> Array:
    """Say from which cells (n_dwells, n_cells) the power stays high to the first or last one."""
    means = np.where(totals > 0, uniform_filter1d(totals.astype(float), 3 * step + 4), np.inf)
    onwards = np.minimum.accumulate(means, axis=1)
    backwards = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return np.maximum(onwards, backwards) > np.maximum(2 * noise, 0.06 * means)


def _have_one_spectrum(power: Array, step: int, looks: float) -> Array:
    """Say which cells (n_dwells, n_cells) are of a strong, short run with a single spectrum.

    The cells of a convoy or a long target differ only by a factor and by noise, as their range
    sidelobes do. In a patch of clutter the channels fade apart.
    """
    totals, n_channels = power.sum(axis=1), power.shape[1]
    floor = widest_level(totals, min(2 * _LONG_STEPS, -(-power.shape[2] // step)), step)
    # Over the first cells, still clutter can fall by as much.
    is_strong = (totals > 8 * floor) & (np.cumsum(totals > 0, axis=1) > min(12 * step, 32))
    if not is_strong.any():
        return is_strong
    shares, unlike, weights = compare_spectra(power, step)
    # Noise leaves half its power unexplained in a channel that is lit, and a fifth in the others.
    lit = np.mean(power > (4 / n_channels) * floor[:, None], axis=1)
    # Among many patches a median is clutter, so the noise is read between them.
    short = convolve1d(np.where(totals > 0, totals, floor), np.full(8 * step, 1 / (8 * step)))
    noise = np.minimum(floor, 1.5 * minimum_filter1d(short, 2 * _LONG_STEPS * step))
    allowed = 1.8 * noise * (0.22 + 0.28 * lit) / looks + 5e-4 * weights
    # Weak clutter would hide in that noise, and in few pulses so would the narrowest. Channels
    # that are lit alike are pulses, and others may be Doppler bins, two for each pulse.
    n_pulses = np.where(shares.sum(axis=1) ** 2 > 0.85 * n_channels, n_channels, n_channels / 2)
    allowed = np.minimum(allowed, np.minimum(1.7e-4 * n_pulses**2, 0.04) * weights)
    # A convoy has two ends. Nearly still clutter beyond an edge has one spectrum too.
    is_strong &= ~_run_to_an_end(totals, noise, step)
    is_pair = is_strong & np.roll(is_strong, step, axis=1)
    votes, n_pairs = convolve1d(
        np.array([np.where(is_pair, allowed - weights * unlike, 0), is_pair]),
        np.ones(_LONG_STEPS * step + 1),
        mode="constant",
    )
    # A few strong cells of clutter are alike by chance.
    return (totals > 2.5 * floor) & (votes > 0) & (n_pairs > 2.5 * step)


def patch_heights(relative: Array, level: Array, step: int) -> Array:
    """Return each cell's mean (n_dwells, n_cells) within short patches of white clutter, else 0.

    ``relative`` is power over its channel's floor, and ``level`` the least that was fitted to that
    in any channel. Such a patch is as short as a long target, but lights all channels as noise
    does, and anew at each step.
    """
    means = relative.mean(axis=1)
    runs, n_runs = label(means > np.maximum(2.5 * level, 3), [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    shares, unlike, _ = compare_spectra(relative, step)
    # Rayleigh channels give these 0.79 and 0.62. A tone gives 1 or far less, and one spectrum 1.
    evenness = shares.sum(axis=1) ** 2 / relative.shape[1]
    weights = np.sqrt(np.minimum(means, np.roll(means, step, axis=1)))
    totals, evenness, likeness = (
        np.bincount(runs.ravel(), np.nan_to_num(weights * part).ravel(), n_runs + 1)
        for part in (1, evenness, 1 - unlike)
    )
    is_patch = (np.abs(evenness / totals - 0.79) < 0.08) & (likeness / totals < 0.77)
    # A target's main lobe and skirts can be as long, but not within 10 dB of its peak.
    is_top = 10 * means > maximum_filter1d(means, 12 * step + 1)
    is_patch &= np.bincount(runs.ravel(), is_top.ravel()) >= 6 + 2 * step
    return np.where(is_patch[runs] & (runs > 0), means, 0)


def in_long_targets(power: Array, means: Array, step: int, looks: float) -> Array:
    """Say which cells (n_dwells, n_cells) are of convoys, given the power's `stretch_means`."""
    is_long = np.zeros(power.shape[::2], bool)
    if power.shape[1] <= 2:
        return is_long
    lowest = np.where(means > 0, means, np.inf)
    dwells = np.flatnonzero((means > 16 * lowest.min(axis=2, keepdims=True)).any(axis=(1, 2)))
    if not len(dwells):
        return is_long
    # Clutter in other channels hides such a run until each channel is in units of its floor: that
    # beside the stretch which stands out most.
    floors = minimum_filter1d(lowest[dwells], 5, mode="nearest")
    best = (means[dwells] / floors).max(axis=1).argmax(axis=1)
    relative = power[dwells] / floors[np.arange(len(dwells)), :, best, None]
    # A few point targets are left to the medians.
    if (is_many := np.count_nonzero(relative.max(axis=1) > 20, axis=1) > 3 * step + 3).any():
        is_long[dwells[is_many]] = _have_one_spectrum(relative[is_many], step, max(looks, 1))
    return is_long


@lru_cache(maxsize=64)
def _target_limits(length: int, shapes: tuple[float, ...], n_channels: int) -> tuple[Array, Array]:
    """Return how far above a median of ``length`` cells, and a mean, noise seldom gets."""
    limits = np.array([solve_factor("os", 0, length, -(-length // 2), k, 1e-3) for k in shapes])
    over_mean = limits * gammaincinv(shapes, 0.5) / shapes
    return np.resize(limits, n_channels), np.resize(over_mean, n_channels)


def blank_targets(power: Array, means: Array, step: int, shapes: tuple[float, ...]) -> Peaks:
    """Blank in place the values that noise seldom reaches, and return the strong ones among them.

    ``means`` are `stretch_means`, and ``shapes`` the looks of each channel, or of all.
    """
    length = min(24 if step == 1 else 16 if step < 4 else 12, -(-power.shape[2] // step))
    # In a short dwell, what fills a third of the range is clutter.
    length = min(length, max(power.shape[2] * 2 // (3 * step), 12))
    over_median, over_mean = _target_limits(length, shapes, power.shape[1])
    # Medians are dear, and most rows have no cell that stands out even from their lowest stretch.
    lowest = lowest_live(means)[..., 0]
    dwells, channels = np.nonzero(power.max(axis=2) > 1.5 * over_mean * lowest)
    if not len(dwells):
        return Peaks(dwells, dwells, dwells, np.empty(0))
    rows = power[dwells, channels]
    limits = over_median[channels, None].astype(power.dtype) * widest_level(rows, length, step)
    found, cells = np.divmod(np.flatnonzero(rows > limits), power.shape[2])
    dwells, channels, limits = dwells[found], channels[found], limits[found, cells]
    is_strong = rows[found, cells] > 2 * limits
    power[dwells, channels, cells] = 0
    peaks = dwells, channels, cells, limits / over_mean[channels]
    return Peaks(*(part[is_strong] for part in peaks))


def is_uneven(power: Array, step: int, looks: float) -> Array:
    """Say which dwells have stretches that differ more than by chance, in one channel or in all."""
    means = live_means(power, step)
    n_channels, n_stretches = means.shape[1:]
    # The cube root of a gamma variable is nearly normal.
    roots = np.cbrt((means / mean_of_known(means, 2)).astype(np.float32)) - 1
    roots *= 3 * (looks * power.shape[2] / (step * n_stretches)) ** 0.5
    shared = mean_of_known(roots, 1)[:, 0] * (0.6 * n_channels + 0.4) ** 0.5
    highest = np.fmax.reduce(np.abs(roots).reshape(len(roots), -1), axis=1)
    differs = highest > -ndtri(0.01 / (n_channels * n_stretches))
    differs |= np.fmax.reduce(np.abs(shared), axis=1) > -ndtri(0.01 / n_stretches)
    return differs | (np.nansum(shared**2, axis=1) > chdtri(n_stretches - 1, 0.02))
