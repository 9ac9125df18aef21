"""The background's level along range, as straight pieces in decibels.

A sliding estimate is noisy, smears edges, and is biased at the ends of a slope. That will not do
for a detector that adds many pulses, where half a decibel makes five times the alarms. Pieces
pool as many cells as agree, so even noise gets one constant and costs nothing.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import polygamma

from skradar._utils.level import local_level, median_of
from skradar._utils.parallel import block_slices, gather, rows_per_block
from skradar._utils.validation import Array

# Longer dwells are cut into stretches, in which a short patch of clutter still stands out.
_MAX_STRETCH = 512
_MIN_PIECE = 6
# The chi-squares that earn a break (the best of hundreds) and a slope. Chance gives 1% of each.
_BREAK, _SLOPE = 19.0, 7.0
# A cell this many standard deviations over its neighbours, or under them, is no background.
_ABOVE, _BELOW = 3.5, 6.0


class Profile(NamedTuple):
    """Each cell's level, in the natural logarithm of power. Fields are (n_dwells, n_cells)."""

    log_level: Array  # exactly zero in an even dwell, and of median zero in the others
    doubt: Array  # what the level's own error adds to a cell's standard deviation about it


def _line(sums: Array) -> tuple[Array, ...]:
    """Return the count, centre, mean, spread and slope from sums of 1, t, t t, z and t z."""
    count = np.maximum(sums[0], 1e-9)
    centre, mean = sums[1] / count, sums[3] / count
    spread = np.maximum(sums[2] - sums[1] * centre, 1e-3)
    return count, centre, mean, spread, (sums[4] - sums[3] * centre) / spread


def _explained(sums: Array) -> Array:
    count, _, mean, spread, slope = _line(sums)
    return np.where(count >= _MIN_PIECE, count * mean**2 + spread * slope**2, np.nan)


def _bounds(starts: Array) -> tuple[Array, Array]:
    """Return the first cell of each cell's piece, and the one after its last."""
    n_cells = starts.shape[1]
    cells = np.arange(n_cells)
    first = np.maximum.accumulate(np.where(starts, cells, 0), axis=1)
    ends = np.where(np.roll(starts, -1, axis=1), cells + 1, n_cells)
    return first, np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]


def _bend(residuals: Array, offset: Array, used: Array, first: Array) -> tuple[Array, Array, Array]:
    """Return the parabola that each piece's line lacks, and two figures of it.

    They are its variance in each cell, and the signed root of the squares that it explains.
    """
    pieces = (first + first.shape[1] * np.arange(len(first))[:, None]).ravel()

    def total(values: Array) -> Array:
        return np.bincount(pieces, (values * used).ravel())[pieces].reshape(used.shape)

    shape = offset**2 - total(offset**2) / np.maximum(total(used), 1)
    shape -= offset * total(shape * offset) / np.maximum(total(offset**2), 1e-3)
    shape /= np.sqrt(np.maximum(total(shape**2), 1e-3))
    size = total(shape * residuals)
    return size * shape, shape**2, size


def _fit_pieces(values: Array, used: Array, variance: Array) -> tuple[Array, Array]:
    """Return the pieces that binary segmentation finds, and their variance over ``variance``."""
    n_rows, n_cells = values.shape
    cells, rows = np.arange(n_cells), np.arange(n_rows)
    sums = np.zeros((5, n_rows, n_cells + 1))
    terms = [used, used * cells, used * cells**2, used * values, used * values * cells]
    np.cumsum(terms, axis=2, out=sums[..., 1:])
    starts = np.tile(cells == 0, (n_rows, 1))
    active = rows
    while len(active):
        before, after = (sums[:, active[:, None], end] for end in _bounds(starts[active]))
        here = sums[:, active, :-1]
        gain = _explained(here - before) + _explained(after - here) - _explained(after - before)
        gain = np.fmax(gain, 0.0)
        is_real = gain.max(axis=1) > _BREAK * variance[active, 0]
        active = active[is_real]
        starts[active, gain.argmax(axis=1)[is_real]] = True
    bounds = _bounds(starts)
    before, after = (sums[:, rows[:, None], end] for end in bounds)
    count, centre, mean, spread, slope = _line(after - before)
    is_sloped = (spread * slope**2 > _SLOPE * variance) & (count >= _MIN_PIECE)
    offset = is_sloped * (cells - centre)
    fitted, error = mean + slope * offset, 1 / count + offset**2 / spread
    if is_sloped.any():
        # A power of range is convex, so its lines fall short at their ends. Several slopes in one
        # dwell suggest a curve, and then less evidence will do.
        bend, bend_error, size = _bend(values - fitted, offset, used, bounds[0])
        is_curve = (starts & is_sloped).sum(axis=1, keepdims=True) > 2
        is_bent = np.abs(size) > np.where(is_curve, 0.5, 2.0) * np.sqrt(variance)
        fitted, error = fitted + bend * is_bent, error + bend_error * is_bent
        # The places of a curve's breaks are in doubt too.
        error *= 1 + is_curve
    error = np.minimum(error, 1.0)
    # A cell that was left out between two pieces may belong to either: it gets the higher.
    _, following = _bounds(used | (cells == 0))
    following = np.take_along_axis(fitted, np.minimum(following, n_cells - 1), axis=1)
    previous = np.take_along_axis(fitted, _bounds(used | (cells == 0))[0], axis=1)
    return np.where(used, fitted, np.maximum(fitted, np.maximum(previous, following))), error


def _scatter(values: Array, live: Array, lag: int) -> Array:
    """Return each row's variance, as the differences of cells ``lag`` apart show it."""
    jumps, paired = (values[:, lag:] - values[:, :-lag]) ** 2 / 2, live[:, lag:] & live[:, :-lag]
    # Differences see no level, and the few that span an edge or a target are left out.
    if jumps.size:
        paired &= jumps < 25 * median_of(jumps, paired)
    return ((jumps * paired).sum(axis=1) / np.maximum(paired.sum(axis=1), 1))[:, None]


def _fit_stretches(power: Array, least_variance: Array, redundancy: Array) -> dict[str, Array]:
    live = power > 0
    values = np.log(np.where(live, power, 1.0))
    centre = median_of(values, live)
    values = np.clip(values - centre, -300, 300) * live
    near, far = (_scatter(values, live, lag) for lag in (1, 4))
    variance = np.maximum(0.9 * far, least_variance)
    # A texture that spans cells fakes pieces, just as a taper would.
    is_smooth = variance > 2 * np.maximum(near, least_variance)
    redundancy = np.maximum(redundancy, is_smooth * np.minimum(far / (near + 1e-30), 4))
    deviation = np.sqrt(variance)

    def log_neighbours(logs: Array) -> Array:
        return np.log(local_level(np.exp(logs) * live, step=2) + ~live)

    is_above_floor = values > -log_neighbours(-values) - _BELOW * deviation
    used = live & is_above_floor & (values < log_neighbours(values) + _ABOVE * deviation)
    # The long lower tail of spiky clutter's logarithm fakes pieces more often than a normal one.
    variance = (2 * variance - least_variance) * redundancy
    fitted, error = _fit_pieces(values, used, variance)
    # The pieces are the better judge of which cells hold targets. Each round climbs further up a
    # steep end, whose cells all stand over their one side.
    for _ in range(4):
        again = live & is_above_floor & (values < fitted + _ABOVE * deviation)
        redo, used = np.any(again != used, axis=1) & (np.ptp(fitted, axis=1) > 0), again
        if not redo.any():
            break
        fitted[redo], error[redo] = _fit_pieces(values[redo], used[redo], variance[redo])
    return {"level": fitted + centre, "doubt": deviation * (np.sqrt(1 + error * redundancy) - 1)}


def fit_profile(power: Array, looks: Array, redundancy: Array) -> Profile:
    """Fit the level of ``power`` (n_dwells, n_cells), in which zeros are blanked cells.

    Each value is a sum of at most ``looks`` independent complex powers, and ``redundancy``
    adjacent cells are worth one independent cell. Both have shape (n_dwells, 1).
    """
    n_dwells, n_cells = power.shape
    n_stretches = -(-n_cells // _MAX_STRETCH)
    padded = np.pad(power, ((0, 0), (0, -n_cells % n_stretches)))
    repeat = partial(np.repeat, repeats=n_stretches, axis=0)
    stretches = padded.reshape(n_dwells * n_stretches, -1)
    inputs = stretches, repeat(polygamma(1, looks)), repeat(redundancy)
    blocks = block_slices(len(inputs[0]), rows_per_block(8 * inputs[0].shape[1]))
    fits = (_fit_stretches(*(values[block] for values in inputs)) for block in blocks)
    level, doubt = (
        values.reshape(n_dwells, -1)[:, :n_cells]
        for values in gather(fits, len(inputs[0])).values()
    )
    level = level - median_of(level, power > 0)
    # Stretches that differ by chance alone leave a long dwell even.
    is_uneven = np.any(np.abs(level) > 0.1 * (n_stretches > 1), axis=1, keepdims=True)
    return Profile(level * is_uneven, doubt * is_uneven)
