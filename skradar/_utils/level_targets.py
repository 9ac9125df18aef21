"""Which cells of each channel hold strong targets, and which dwells are even without them.

These tests are cheap, so even dwells never pay for a fit of their level. Arrays are
``(n_dwells, n_channels, n_cells)`` powers, in which zeros are blanked. Lengths are in steps, the
distance between independent cells. Run them under ``np.errstate(all="ignore")``.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_opening, label, maximum_filter1d
from scipy.special import chdtri, gammaincinv, ndtri

from skradar._utils.cfar_law import solve_factor
from skradar._utils.level import widest_level
from skradar._utils.validation import Array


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
    # A target within the patch does not set its own level.
    heights = np.minimum(means, 10 * grey_opening(means, 6 + 2 * step, axes=1))
    return np.where(is_patch[runs] & (runs > 0), heights, 0)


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
