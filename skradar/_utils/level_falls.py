"""Clutter that starts abruptly and falls as a power of range, whose first cells look like targets.

It starts at the first live cell, or in mid-range as an altitude return does. Arrays hold a row of
log powers for each dwell, and lengths are in steps, the distance between independent cells.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from skradar._utils.level import cells_around, median_of
from skradar._utils.validation import Array

# A fall is followed this far. Beyond, it is smooth enough for a polynomial.
_STEPS = 24
# The variance of the log power of one complex sample.
_FADING = np.pi**2 / 6
# The chi-squares that earn a fall where clutter is known to start, and elsewhere.
_AT_START, _ELSEWHERE = 2.0, 15.0


class _Runs(NamedTuple):
    """Each run of high cells and what follows it, a row each."""

    cells: Array  # as flat indices
    exists: Array
    values: Array
    is_head: Array  # the high cells of the run
    is_tail: Array  # the other live cells, but for later targets
    in_run: Array
    ahead: Array  # the level before the run, or minus infinity


@cache
def _falls(step: int) -> Array:
    """Return log levels, a row each, of clutter that falls as r**-4 to a floor of 1."""
    nearest = np.geomspace(0.5, 16 * step, 11)[:, None, None]
    tops = 10.0 ** np.array([2, 3, 4, 5, 6, 8, 12])[:, None]
    return np.log1p(tops * (1 + np.arange(_STEPS * step) / nearest) ** -4).reshape(
        -1, _STEPS * step
    )


def _mean(values: Array, counted: Array) -> Array:
    return np.vecdot(values, counted) / np.maximum(counted.sum(axis=1), 1)


def _are_lobes(values: Array, live: Array, peaks: Array, step: int) -> Array:
    """Say which ``peaks``, as flat indices, have skirts ahead that are as high as those behind."""
    n_cells, sides = values.shape[1], []
    for first, last in [(2, 6), (-6, -2), (-24, -12)]:
        offsets = np.arange(first * step, last * step + 1)
        index, exists = cells_around(*np.divmod(peaks, n_cells), offsets, n_cells)
        is_live = exists & live.take(index)
        sides.append(np.where(is_live.any(axis=1), _mean(values.take(index), is_live), np.nan))
    behind, ahead, far_ahead = sides
    return (values.take(peaks) > behind + 2) & (ahead > np.maximum(behind - 1, far_ahead + 1))


def _falling_runs(values: Array, live: Array, is_high: Array, step: int) -> _Runs:
    """Return the runs that fall, and leave the level higher than it was. Sidelobes do not."""
    n_cells, steps = values.shape[1], np.arange(_STEPS * step) / step
    is_run = maximum_filter1d(is_high, 2 * step + 1, origin=step, mode="constant")
    rows, cells = np.nonzero(is_high & np.diff(is_run, prepend=False))
    # The first cells may have faded, so clutter starts at the greatest rise before the run.
    index, exists = cells_around(rows, cells, np.arange(-3 * step - 1, 1), n_cells)
    rises = np.diff(np.where(exists & live.take(index), values.take(index), -1e3))
    n_faded = 3 * step - rises.argmax(axis=1)
    index, exists = cells_around(rows, cells - n_faded, np.arange(-7 * step, -step), n_cells)
    is_live = exists & live.take(index)
    ahead = np.where(is_live.any(axis=1), median_of(values.take(index), is_live)[:, 0], -np.inf)
    index, exists = cells_around(rows, cells - n_faded, np.arange(len(steps)), n_cells)
    is_live, seen, stands_out = exists & live.take(index), values.take(index), is_high.take(index)
    in_run = np.logical_and.accumulate(is_run.take(index) | (steps * step < n_faded[:, None]), 1)
    is_head = is_live & stands_out & in_run & (steps < _STEPS - 4)
    is_tail = is_live & ~is_head & (in_run | ~stands_out)
    top, later = (_mean(seen, is_live & (steps // 4 == k)) for k in (0, 2))
    is_behind = is_tail | (is_head & (steps >= (10 if step > 2 else 4)))
    behind = _mean(seen, is_behind & (is_behind.cumsum(axis=1) <= 6 * step))
    kept = (top > later + 0.5) & (behind > ahead + 1.2) & (is_tail.sum(axis=1) >= 3 * step)
    kept &= is_live.sum(axis=1) >= 12 * step
    peaks = index[np.arange(len(index)), np.where(is_head, seen, -np.inf).argmax(axis=1)]
    kept[kept] = ~_are_lobes(values, live, peaks[kept], step)
    return _Runs(*(part[kept] for part in (index, exists, seen, is_head, is_tail, in_run, ahead)))


def _line_axes(roots: Array) -> Array:
    """Return two orthonormal axes that span the lines, in values times roots of their weights."""
    offsets = np.arange(roots.shape[1])
    flat = roots / np.sqrt(np.vecdot(roots, roots) + 1e-9)[:, None]
    tilt = roots * offsets - flat * (flat * roots @ offsets)[:, None]
    return np.array([flat, tilt / np.sqrt(np.vecdot(tilt, tilt) + 1e-9)[:, None]])


def _off(values: Array, axes: Array) -> Array:
    return values - np.sum(axes * np.vecdot(axes, values)[..., None], axis=0)


def _best_fall(values: Array, roots: Array, step: int) -> tuple[Array, Array]:
    """Return the fall, as r**-1.8 to r**-5.2, that fits best on a line; and what it leaves."""
    falls, axes = _falls(step), _line_axes(roots)
    match = _off(values * roots, axes) * roots @ falls.T
    norm = roots**2 @ falls.T**2 - np.sum((axes * roots @ falls.T) ** 2, axis=0) + 1e-6
    scale = np.clip(match / norm, 0.45, 1.3)
    best = np.argmax(scale * (2 * match - scale * norm), axis=1)
    fall = falls[best] * scale[np.arange(len(best)), best, None]
    return fall, _off((values - fall) * roots, axes)


def _fades(residuals: Array, is_lit: Array, variance: Array, step: int) -> Array:
    """Tell clutter from the sidelobes of a target in the first cells, which repeat at each step."""
    near, far = (
        median_of(np.abs(residuals[:, lag:] - residuals[:, :-lag]), is_lit[:, lag:])[:, 0]
        for lag in (step // 2, step)
    )
    return far > np.maximum(0.3 * np.sqrt(np.minimum(variance, 0.3)), 0.5 * near * (step > 2))


def _judge(runs: _Runs, variance: Array, redundancy: Array, step: int) -> tuple[Array, ...]:
    """Weigh a fall against a target on a line. Return the verdicts, the falls and the misfits."""
    _, _, values, is_head, is_tail, in_run, ahead = runs
    # Strong clutter may fade in all channels together, so it varies as a single one would.
    roots = np.where(in_run, np.sqrt(np.minimum(variance / _FADING, 1))[:, None], 1)
    roots *= is_head | is_tail
    fall, rest = _best_fall(values, roots, step)
    tail = _off(values * roots * is_tail, _line_axes(roots * is_tail))
    with_fall, without = np.vecdot(rest, rest), np.vecdot(tail, tail)
    unit = np.maximum(variance, np.minimum(with_fall, without) / is_tail.sum(axis=1))
    # A target explains its cells, at a price for each beyond a main lobe: less if they are alike.
    usual = _mean(values, is_tail)
    n_more = np.maximum(np.sum(is_head & (values > usual[:, None]), axis=1) - (2 * step - 1), 0)
    spread = (values - _mean(values, is_head)[:, None]) * roots * is_head
    price = np.minimum(6 * n_more, 3 * n_more + np.vecdot(spread, spread) / unit)
    evidence = ((without - with_fall) / unit + price) / redundancy
    # On a background that itself falls steeply, a target just at its start is the less likely.
    steps = np.arange(values.shape[1]) / step
    near, far = (_mean(values, is_tail & part) for part in (steps < 12, steps >= 16))
    evidence += 10 * (near > far + 1.2)
    is_start = usual > ahead + 1.5 * np.sqrt(unit)
    found = evidence > np.where(is_start, _AT_START, _ELSEWHERE)
    if step > 1:
        found &= _fades(values - fall, (roots > 0) & (fall > 1), variance, step)
    return found, fall, np.where(roots > 0, rest / np.sqrt(unit)[:, None], np.inf)


def find_falls(
    values: Array, live: Array, is_high: Array, variance: Array, redundancy: Array, step: int
) -> tuple[Array, Array]:
    """Find the runs of ``is_high`` cells that are the head of a fall, either way along range.

    ``variance`` and ``redundancy`` are (n_rows, 1). Return each fall's height over its floor,
    which is zero elsewhere, and the mask of the cells that it explains.
    """
    fall, is_clutter = np.zeros((2, *values.shape)), np.zeros((2, *values.shape), bool)
    both_ways = (np.concatenate([part, part[:, ::-1]]) for part in (values, live, is_high))
    runs = _falling_runs(next(both_ways), next(both_ways), next(both_ways), step)
    if len(runs.cells):
        rows = runs.cells[:, 0] // values.shape[1] % len(values)
        found, heights, misfit = _judge(runs, variance[rows, 0], redundancy[rows, 0], step)
        inside = runs.exists & found[:, None]
        fall.flat[runs.cells[inside]] = heights[inside] + 1e-9
        is_clutter.flat[runs.cells[inside]] = misfit[inside] < 3.5
    return np.maximum(fall[0], fall[1, :, ::-1]), is_clutter[0] | is_clutter[1, :, ::-1]
