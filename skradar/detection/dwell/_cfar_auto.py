"""The noise estimate of ``method="auto"``: a mean of cells that are brought to one level.

Strong targets are dropped, and in an uneven dwell the fitted level is divided out. In even noise
that changes next to nothing, and whatever cells remain are counted, so the law of cell averaging
holds throughout. Arrays are ``(n_dwells, n_channels, n_cells)`` powers, and zeros are no reference.
"""

import numpy as np
from scipy.ndimage import grey_opening, uniform_filter1d

from skradar._utils.level import cells_around
from skradar._utils.level_channels import fit_channels
from skradar._utils.level_convoys import LongTargets, in_long_targets
from skradar._utils.level_humps import hump_width
from skradar._utils.level_targets import (
    Peaks,
    blank_targets,
    is_uneven,
    live_means,
    lowest_live,
    patch_heights,
    stretch_means,
)
from skradar._utils.reference_window import Axis, Window, half_sums, pad
from skradar._utils.validation import Array

# How far beyond the reference window, in steps, data have a say in a cell's threshold.
CONTEXT_STEPS = 48
# Fewer independent cells than this are taken as even.
_LEAST_STEPS = 16
_SIDELOBE_STEPS = 12
# So many channels show whether they fade as noise does.
_FADING_CHANNELS = 8
# Clutter is never so many times the power of all cells within these steps of it.
_SHEER, _BESIDE = 5e3, np.array([-3, -2, -1, 1, 2, 3])
# So many zeros in a row are blanked, even in one channel alone.
_BLANKED_RUN = 13


def with_true_zeros(power: Array) -> Array:
    """Give a little power to the zeros that a coarse converter makes, which are no blanked cells.

    They lie in short runs, where other channels have power.
    """
    is_zero = power == 0
    is_true = is_zero & ~is_zero.all(axis=1, keepdims=True)
    if not is_true.any():
        return power
    is_true &= ~grey_opening(is_zero, _BLANKED_RUN, axes=2)
    return np.where(is_true, 0.03 * np.min(power, (1, 2), None, True, np.inf, ~is_zero), power)


def have_gone(with_humps: Array, without: Array, step: int, looks: float) -> Array:
    """Say where (n_dwells, 1, n_cells) a level without the humps plainly fits the power better.

    The first two arguments are the power over each of the two levels.
    """
    # This is the gamma law's deviance, but for the cap that targets need.
    one, other = (np.minimum(x, 8) - np.log(np.minimum(x, 8)) for x in (with_humps, without))
    evidence = np.sum(np.nan_to_num(one - other, posinf=0, neginf=0), axis=1, keepdims=True)
    width = 2 * hump_width(step) + 1
    evidence = uniform_filter1d(evidence, width, mode="wrap") * (width * looks / step)
    return evidence > 5 * without.shape[1] ** 0.5


def _sums_and_counts(power: Array, axis: Axis) -> tuple[Array, Array]:
    window, parts = Window(Axis(), axis), []
    padded = pad(power, ((0, 0), (axis.reach, axis.reach)))
    for values in (padded, (padded > 0).astype(np.min_scalar_type(2 * axis.n_reference))):
        before, after = half_sums(values, window)
        parts.append(window.unflatten(before + after, values))
    return parts[0], parts[1]


def _sums_in_clutter(
    power: Array,
    suspects: Array,
    is_long: Array,
    axis: Axis,
    looks: float,
    shapes: tuple[float, ...],
) -> tuple[Array, Array, Array]:
    """Return `reference_sums` for uneven dwells, and which suspects turned out to be clutter."""
    fit = fit_channels(power, suspects, is_long, looks, axis.step)
    flat = np.divide(power, fit.level, order="C")
    if is_long.any():
        flat *= (fit.is_clutter | ~is_long)[:, None]
    blank_targets(flat, stretch_means(flat, axis.step), axis.step, shapes)
    sums, counts = _sums_and_counts(flat, axis)
    # The level's own error leaves the mean worth fewer cells. Where it is greatest, the cell
    # itself has much of a say in the level, which makes up for the rest.
    n_summed = counts.astype(np.float32)
    worth = np.rint(n_summed / np.sqrt(1 + np.square(np.float32(looks) * n_summed * fit.error)))
    least = np.where(fit.is_clutter, np.float32(3), np.float32(5))[:, None]
    worth = np.maximum(worth, np.minimum(n_summed, least))
    sums *= fit.cautious
    sums *= worth / np.maximum(n_summed, 1)
    return sums, worth.astype(counts.dtype), fit.is_clutter


def _lower_at_peaks(sums: Array, counts: Array, peaks: Peaks, axis: Axis) -> None:
    """Judge strong targets by the level well away from them: their sidelobes pass for clutter."""
    dwells, channels, cells, around = peaks
    offsets = _SIDELOBE_STEPS * axis.step * np.array([[0], [-1], [1]])
    apart = np.minimum(np.maximum(cells + offsets, 0), sums.shape[2] - 1)
    levels = sums[dwells, channels, apart] / counts[dwells, channels, apart]
    here, sides = levels[0], levels[1:] * (np.abs(apart[1:] - cells) > axis.step)
    # A peak may yet be clutter, and gets some room. A convoy has no median around it, and is sure.
    ceiling = np.fmax(around, np.fmax(*sides)) * np.where(around > 0, 3, 1)
    # A mean of few cells has a higher threshold over it.
    is_lower = ceiling < here * np.maximum(1, (12 / counts[dwells, channels, cells]) ** 2)
    is_lower &= ceiling > 0
    index, n_full = (dwells[is_lower], channels[is_lower], cells[is_lower]), 2 * axis.n_reference
    sums[index], counts[index] = n_full * ceiling[is_lower], n_full


def _sums_without_targets(
    power: Array,
    means: Array,
    runs: LongTargets,
    axis: Axis,
    looks: float,
    shapes: tuple[float, ...],
) -> tuple[Array, Array]:
    step, is_long = axis.step, runs.is_long
    clean = power * ~is_long[:, None] if is_long.any() else power.copy()
    peaks = blank_targets(clean, means, step, shapes)
    if power.shape[2] < _LEAST_STEPS * step:
        return _sums_and_counts(clean, axis)
    uneven, suspects = is_uneven(clean, step, looks), is_long.copy()
    suspects[peaks.dwells, peaks.cells] = True
    if suspects.any():
        # Steep clutter may be no more than a few cells at an end, which passed for a target.
        n_live = np.cumsum(power[:, 0] > 0, axis=1)
        is_at_end = np.minimum(n_live, n_live[:, -1:] + 1 - n_live) <= 2 * step
        uneven |= np.any(suspects & is_at_end, axis=1)
    if not uneven.any():
        return _sums_and_counts(clean, axis)
    if uneven.all():
        sums, counts, is_clutter = _sums_in_clutter(power, suspects, is_long, axis, looks, shapes)
    else:
        (sums, counts), is_clutter = _sums_and_counts(clean, axis), np.zeros_like(suspects)
        sums[uneven], counts[uneven], is_clutter[uneven] = _sums_in_clutter(
            power[uneven], suspects[uneven], is_long[uneven], axis, looks, shapes
        )
    # The first cell of a fall sets its own level, but no fall is as steep as a target on it.
    beside, exists = cells_around(
        peaks.dwells * power.shape[1] + peaks.channels, peaks.cells, step * _BESIDE, power.shape[2]
    )
    is_sheer = power[peaks[:3]] > _SHEER * np.max(power.take(beside) * exists, axis=1)
    is_clutter[peaks.dwells[is_sheer], peaks.cells[is_sheer]] = False
    # One side of a mover's sidelobes has the shape of a fall too.
    is_clutter &= ~runs.is_mover
    if is_long.any():
        index = np.nonzero(np.broadcast_to(is_long[:, None], power.shape))
        peaks = Peaks(*map(np.append, peaks, (*index, np.zeros(len(index[0])))))
    is_target = uneven[peaks.dwells] & ~is_clutter[peaks.dwells, peaks.cells]
    _lower_at_peaks(sums, counts, Peaks(*(part[is_target] for part in peaks)), axis)
    return sums, counts


def reference_sums(
    power: Array, axis: Axis, looks: float, shapes: tuple[float, ...], echoes: Array | None
) -> tuple[Array, Array]:
    """Return the sum of each cell's reference cells, brought to its own level, and their count.

    ``shapes`` are the looks that each channel seems to have, if any is spiky: its spikes stay in.
    ``echoes`` are the complex samples behind the powers, or None.
    Run this under ``np.errstate(all="ignore")``: NaN stands for a stretch with no live cell.
    """
    means = stretch_means(power, axis.step)
    runs = in_long_targets(power, means, axis.step, looks, echoes)
    sums, counts = _sums_without_targets(power, means, runs, axis, looks, shapes or (looks,))
    # Where few cells are independent, a patch may be too short for a level of its own.
    if axis.step > 1 and power.shape[1] >= _FADING_CHANNELS and not shapes:
        means = means if power.all() else live_means(power, axis.step)
        totals = means.sum(axis=1)
        if len(dwells := np.flatnonzero(np.fmax.reduce(totals, 1) > 3 * np.fmin.reduce(totals, 1))):
            floors = lowest_live(means[dwells])
            level = np.min(sums[dwells] / (counts[dwells] * floors), axis=1)
            heights = patch_heights(power[dwells] / floors, level, axis.step)[:, None]
            sums[dwells] = np.fmax(sums[dwells], heights * floors * counts[dwells])
    return sums, counts
