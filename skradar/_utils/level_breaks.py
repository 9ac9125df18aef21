"""Where the level along range breaks, and which cells may lie on the other side of a break.

Arrays hold a row of log powers for each dwell. A weight is one over a value's variance, so sums of
squares are chi-squares. Lengths are in steps, the distance between independent cells.
"""

import numpy as np

from skradar._utils.level import cells_around
from skradar._utils.validation import Array

# The chi-square that earns a slope. Chance gives it to 1% of pieces.
SLOPE = 7.0
# A line much steeper than this, in natural logarithms a step, is likelier to be an edge.
_USUAL_SLOPE = 0.1
_MIN_PIECE = 3
# An edge may lie this far from its break, wherever the data are at most e**3 times less likely.
_EDGE_STEPS, _EDGE_DOUBT = 16, 3.0
# The log likelihood of a value that its level does not explain, such as a target's.
_OUTLIER = -10.0


def _explained(sums: Array, step: int) -> Array:
    """Return what a constant or a line explains, from weighted sums of 1, t, t t, z and t z."""
    total = sums[0] + 1e-9
    centre = sums[1] / total
    spread = sums[2] - sums[1] * centre + (step / _USUAL_SLOPE) ** 2
    return sums[3] ** 2 / total + np.maximum((sums[4] - sums[3] * centre) ** 2 / spread - SLOPE, 0)


def find_breaks(values: Array, weights: Array, starts: Array, price: Array, step: int) -> Array:
    """Add to the mask of pieces' first cells, ``starts``, by binary segmentation.

    A break must explain a chi-square of ``price``, which has a value for each row.
    """
    n_rows, n_cells = values.shape
    cells, least = np.arange(n_cells), _MIN_PIECE * step
    sums = np.zeros((5, n_rows, n_cells + 1))
    moment = weights * cells
    terms = weights, moment, moment * cells, weights * values, moment * values
    for term, total in zip(terms, sums, strict=True):
        np.cumsum(term, axis=1, out=total[:, 1:])
    sums = sums.reshape(5, -1)
    is_bound = np.concatenate([starts, np.ones((n_rows, 1), bool)], axis=1)
    bounds = np.flatnonzero(is_bound)
    low, high = bounds[:-1], bounds[1:]
    while (is_long := high - low >= 2 * least).any():
        low, high = low[is_long], high[is_long]
        sizes = high - low - 2 * least + 1
        firsts = sizes.cumsum() - sizes
        places = np.arange(sizes.sum()) + (low + least - firsts).repeat(sizes)
        here, before, after = sums.take(places, axis=1), sums[:, low], sums[:, high]
        gain = _explained(here - before.repeat(sizes, 1), step)
        gain += _explained(after.repeat(sizes, 1) - here, step)
        best = np.maximum.reduceat(gain, firsts)
        tops = np.flatnonzero(gain >= (best - 1e-3).repeat(sizes))
        is_real = best > _explained(after - before, step) + price[low // (n_cells + 1)]
        cuts = places[tops[tops.searchsorted(firsts[is_real])]]
        is_bound.flat[cuts] = True
        low, high = np.append(low[is_real], cuts), np.append(cuts, high[is_real])
    return is_bound[:, :-1]


def in_short_bumps(values: Array, weights: Array, starts: Array, length: int) -> Array:
    """Say which cells are in a piece of up to ``length`` that is well above those on both sides."""
    firsts = np.flatnonzero(starts)
    sizes = np.append(firsts[1:], starts.size) - firsts
    totals, counts = (np.add.reduceat(part.ravel(), firsts) for part in (values * weights, weights))
    means, cells = totals / (counts + 1e-30), firsts % starts.shape[1]
    is_bump = (sizes <= length) & (cells > 0) & (cells + sizes < starts.shape[1])
    is_bump[1:-1] &= means[1:-1] > np.maximum(means[:-2], means[2:]) + 1.5
    return is_bump.repeat(sizes).reshape(starts.shape)


def on_ramps(values: Array, is_break: Array, step: int) -> Array:
    """Say which cells lie just on the high side of an edge, which a range response smears."""
    offsets = np.arange(-3 * step, 3 * step)
    rows, cells = np.nonzero(is_break)
    index, _ = cells_around(rows, cells, offsets, values.shape[1])
    rise = values.take(index) @ np.sign(offsets + 0.5) / (3 * step)
    is_ramp = np.zeros(values.shape, bool)
    is_high_side = rise[:, None] * np.sign(offsets + 0.5) > 0.7
    is_ramp.flat[index[is_high_side & (np.abs(offsets + 0.5) < 2 * (step - 1))]] = True
    return is_ramp


def cells_at_edges(
    values: Array, variance: Array, counted: Array, level: Array, firsts: Array, step: int
) -> Array:
    """Return the cells that may lie across an edge, and under each a cell of that other side.

    These and the pieces' ``firsts`` are flat indices. ``counted`` is each value's share of an
    independent one. A cell has a say in its own side, so clutter that is strong enough to alarm
    draws the edge to itself, and the rate holds at any Pfa.
    """
    n_cells, reach = values.shape[1], _EDGE_STEPS * step
    firsts = firsts[
        (firsts % n_cells > 0) & (abs(level.take(firsts) - level.take(firsts - 1)) > 0.5)
    ]
    if not len(firsts):
        return np.empty((2, 0), int)
    offsets, late_side = np.arange(-reach, reach), firsts[:, None]
    index, exists = cells_around(firsts // n_cells, firsts % n_cells, offsets, n_cells)
    looks = 1 / variance.take(index) + 0.5
    # Beyond the break, each side is taken to go on at its last level.
    either = level.take([np.minimum(index, late_side - 1), np.maximum(index, late_side)])
    seen = np.maximum(values.take(index), either.min(axis=0))
    excess = np.minimum(seen - either - 0.55 / looks, 20)
    early, late = np.maximum(looks * (excess - np.exp(excess) + 1), _OUTLIER)
    # The log likelihood of the edge lying just after each cell.
    votes = np.cumsum((early - late) * counted.take(index) * exists, axis=1)
    is_likely = votes > votes.max(axis=1, keepdims=True) - _EDGE_DOUBT
    is_doubtful = np.where(
        offsets < 0,
        np.logical_or.accumulate(is_likely, axis=1),
        np.logical_or.accumulate(is_likely[:, ::-1], axis=1)[:, ::-1],
    )
    breaks, places = np.nonzero(is_doubtful & exists)
    return np.array([index[breaks, places], firsts[breaks] - (places >= reach)])


def cells_wrapped_to(values: Array, variance: Array, live: Array, level: Array, step: int) -> Array:
    """Return the cells at one end into which the other end spills, and under each that end's cell.

    A range FFT is circular, so where a taper correlates the cells, the two ends are neighbours.
    """
    n_cells, ends = values.shape[1], [0, -1]
    slack = 2 * np.sqrt(variance[:, ends])
    least = np.maximum(level[:, ends[::-1]] - 3 - slack, level[:, ends] + np.maximum(slack / 2, 1))
    is_lit = values[:, ends] > least
    rows, is_last = np.nonzero(is_lit & live[:, ends].all(axis=1, keepdims=True) & (step > 1))
    depths = np.arange(min(3 * step // 2, n_cells))
    cells = np.where(is_last[:, None], n_cells - 1 - depths, depths) + n_cells * rows[:, None]
    return np.array(
        [cells.ravel(), (n_cells * rows + (n_cells - 1) * (1 - is_last)).repeat(len(depths))]
    )
