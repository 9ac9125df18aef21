"""The matrix CFAR's statistic along range, and its law in Gaussian clutter."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import iqr

from skradar._utils.arrays import spread_evenly
from skradar._utils.level import local_level
from skradar._utils.parallel import LARGE_BLOCK_VALUES, map_rows, rows_per_block
from skradar._utils.validation import Array
from skradar.detection.dwell._matrix_cfar_geometry import (
    burg,
    distances,
    find_centres,
    toeplitz_shapes,
)

# The score of a blanked cell, and the most that a cell's power counts over its neighbours'.
FLOOR_DB = -60.0
MAX_GAIN = 100.0
# A simulation draws its reference windows from one block of at least so many cells.
SIMULATED_WINDOWS, SIMULATED_MEMBERS = 1024, 2048


class Plan(NamedTuple):
    """How cells are compared. Guard and reference cells are counted in ``step``s."""

    metric: str
    median: bool
    order: int
    n_reference: int
    n_guard: int
    step: int
    use_power: bool = True


def _decibels(values: Array) -> Array:
    return 10 * np.log10(np.maximum(values, 10 ** (FLOOR_DB / 10)))


def _gains(scales: Array, is_live: Array, plan: Plan) -> Array:
    """Return the log of each live cell's scale over that of its neighbours."""
    grid: Array = np.zeros(is_live.shape)
    grid[is_live] = scales
    # At an end or an edge one side sets the level, so the dwell's slope is taken out first.
    lag = max(1, min(plan.n_reference * plan.step, grid.shape[1] // 4))
    rises = np.ma.array(
        grid[:, lag:] - grid[:, :-lag], mask=~(is_live[:, lag:] & is_live[:, :-lag])
    )
    slopes = np.ma.median(rises, axis=1).filled(0) / lag
    grid = np.where(is_live, grid - np.outer(slopes, np.arange(grid.shape[1])), -np.inf)
    power = np.exp(np.maximum(grid - grid.max(axis=1, keepdims=True, initial=-1e4), -600)) * is_live
    level = local_level(power, step=plan.step, n_reference=plan.n_reference, n_guard=plan.n_guard)
    return np.log(power[is_live] / level[is_live])


def _excess(gains: Array, plan: Plan) -> Array:
    """Return the gains that count: a cell is no target for being weaker than its neighbours."""
    return gains.clip(0, MAX_GAIN if plan.use_power else 0)


def reference_windows(is_live: Array, plan: Plan) -> tuple[Array, Array]:
    """Return windows of live cells, (n_windows, n_reference), and each one's two, (2, n_live).

    A window lies on either side of a cell. Near an end of the range, the outer one makes up its
    number from just past the inner guard cells. At the very end it lies beyond the inner one.
    """
    counts = is_live.sum(axis=1)
    ends = np.repeat(counts.cumsum(), counts)
    cells, firsts = np.arange(len(ends)), ends - np.repeat(counts, counts)
    gap, span = (plan.n_guard + 1) * plan.step, (plan.n_reference - 1) * plan.step
    before, after = cells - gap - span, cells + gap
    # The reference cells that each side has no room for.
    lacking = np.maximum(-(np.array([before - firsts, ends - 1 - span - after]) // plan.step), 0)
    is_at_end = 3 * lacking > 2 * plan.n_reference
    beyond = [after + span + plan.step, before - span - plan.step]
    starts = np.where(is_at_end, beyond, [before, after])
    starts = np.maximum(np.minimum(starts, ends - span - 1), firsts)
    is_split = (lacking > 0) & ~is_at_end
    used, chosen = np.unique(starts, return_inverse=True)
    ranks = np.arange(plan.n_reference)
    whole = np.minimum(used[:, None] + plan.step * ranks, ends[used, None] - 1)
    sides, centres = np.nonzero(is_split)
    outer = plan.n_reference - lacking[is_split, None]
    offsets = np.where(ranks < outer, gap + plan.step * ranks, -gap - plan.step * (ranks - outer))
    split = centres[:, None] + (2 * sides[:, None] - 1) * offsets
    chosen[is_split] = len(whole) + np.arange(len(split))
    return np.vstack([whole, split.clip(firsts[centres, None], ends[centres, None] - 1)]), chosen


def measure_gains(stack: Array, plan: Plan) -> Array:
    """Return `_gains` for a stack, with NaN in blanked cells."""
    gains, is_live = np.full(stack.shape[:2], np.nan), np.asarray(stack.any(axis=2))
    if is_live.any():
        gains[is_live] = _gains(toeplitz_shapes(stack[is_live], plan.order)[1], is_live, plan)
    return gains


def relative_spread(gains: Array, gaussian: Array) -> float:
    """Return how many times as widely the gains vary as Gaussian ones, edges and targets aside."""
    usual = iqr(gaussian)
    near = gains[np.abs(gains) < 3 * usual]
    is_wild = len(near) < 0.75 * len(gains) or np.mean(gains > 2 * usual) > 0.012
    return np.inf if is_wild else float(iqr(near) / usual)


def _logs(shapes: Array) -> Array:
    from pyriemann.geometry.base import logm

    return logm(shapes)


def _centres(shapes: Array, logs: Array, windows: Array, plan: Plan) -> Array:
    return map_rows(
        lambda some: find_centres(shapes, logs, some, plan.metric, plan.median),
        windows,
        4 * rows_per_block(plan.n_reference * plan.order**2),
    )


def _nearer(shapes: Array, logs: Array, gains: Array, sides: Array, plan: Plan) -> Array:
    """Return each cell's distance in dB from the nearer of its two centres, (2, n, d, d)."""
    gains = _excess(gains, plan)
    return _decibels(
        np.minimum(*(distances(shapes, logs, gains, side, plan.metric) for side in sides))
    )


def matrix_scores(stack: Array, plan: Plan) -> Array:
    """Return the statistic in dB, (n_dwells, n_cells), of a stack."""
    scores, is_live = np.full(stack.shape[:2], FLOOR_DB), np.asarray(stack.any(axis=2))
    if is_live.any():
        shapes, scales = toeplitz_shapes(stack[is_live], plan.order)
        gains = _gains(scales, is_live, plan)
        logs, (windows, chosen) = _logs(shapes), reference_windows(is_live, plan)
        centres = _centres(shapes, logs, windows, plan)
        scores[is_live] = _nearer(shapes, logs, gains, centres[chosen], plan)
    return scores


def fit_colour(stack: Array, plan: Plan) -> tuple[complex, ...]:
    """Return the predictor of the clutter in a stack's live cells, or () if it is white."""
    rows = stack[stack.any(axis=2)]
    rows = rows[spread_evenly(len(rows), min(4096, 16 * rows_per_block(rows.shape[1])))]
    shapes, scales = toeplitz_shapes(rows, plan.order)
    # Where clutter varies over the noise, the most peaked spectra give the most alarms, and so
    # must set the law. The very highest may be targets'.
    ranked = np.argsort(shapes.trace(axis1=1, axis2=2))
    kept = ranked[int(0.6 * len(rows)) : int(0.9 * len(rows)) + 1]
    rows = rows[kept] * np.exp(-scales[kept] / 2)[:, None]
    order = min(rows.shape[1], 16)
    _, predictor, reflections = burg(rows[None], order)
    n_products = len(rows) * (rows.shape[1] - np.arange(1, order))
    # A colour that is too slight to move the law is left out, as is one that chance explains.
    is_coloured = np.abs(reflections[0]) ** 2 > np.maximum(12 / n_products, 0.01)
    return tuple(predictor[0].tolist()) if is_coloured.any() else ()


def _draw_rows(
    rng: np.random.Generator, shape: tuple[int, int], is_real: bool, colour: tuple[complex, ...]
) -> Array:
    n_warm = 256 if colour else 0
    noise = rng.standard_normal((shape[0] + n_warm, (2 - is_real) * shape[1]))
    rows = noise if is_real else noise.view(complex)
    if not colour:
        return rows
    # Shuffled pieces of one long series are as good as independent, once the filter is warm.
    rows = lfilter([1], np.append(1, -np.array(colour)), rows.ravel()).reshape(rows.shape)
    return rng.permutation(rows[n_warm:])


@lru_cache(maxsize=8)
def simulate(
    plan: Plan, shape: tuple[int, int], is_real: bool, colour: tuple[complex, ...], n_wanted: int
) -> tuple[Array, Array]:
    """Return the sorted scores, and the gains, of independent Gaussian cells of this colour."""
    n_cells, n_pulses = shape
    n_rows = min(n_wanted, max(LARGE_BLOCK_VALUES // n_pulses, 2048))
    n_block = max(SIMULATED_MEMBERS, rows_per_block(max(n_pulses, plan.order**2)))
    is_live = np.ones((-(-n_block // n_cells), n_cells), bool)
    # The seed is fixed, so that a fit is repeatable.
    rng = np.random.default_rng(0)
    centres, scores, gains = None, [], []
    for _ in range(-(-n_rows // is_live.size)):
        rows = _draw_rows(rng, (is_live.size, n_pulses), is_real, colour)
        described = map_rows(
            lambda some: dict(enumerate(toeplitz_shapes(some, plan.order))),
            rows,
            rows_per_block(n_pulses),
        )
        shapes = described[0]
        gains.append(_gains(described[1], is_live, plan._replace(step=1)))
        if centres is None or plan.metric == "logeuclid":
            logs = _logs(shapes)
        # Centres cost far more than distances, so each serves many cells.
        if centres is None:
            windows = rng.integers(len(rows), size=(SIMULATED_WINDOWS, plan.n_reference))
            centres = _centres(shapes, logs, windows, plan)
        chosen = rng.integers(SIMULATED_WINDOWS, size=(2, len(rows)))
        scores.append(_nearer(shapes, logs, gains[-1], centres[chosen], plan))
    return np.sort(np.concatenate(scores)), np.concatenate(gains)


def gaussian_law(simulated: Array, rates: Array) -> Array:
    """Return the scores that sorted ``simulated`` ones exceed at these rates, or would."""
    n = len(simulated)
    surprises = -np.log(np.arange(n, 0, -1) / (n + 1))
    # A fit to the tail is steadier than a count. The distance grows a little faster than the
    # surprise, which this logarithm straightens.
    tail = slice(-n // 20, -5)
    distance = 10 ** (simulated[tail] / 10)
    unit = 5 * distance[0]
    weights = np.exp(-surprises[tail] / 8)
    slope, start = np.polyfit(surprises[tail], np.log1p(distance / unit), 1, w=weights)
    wanted = -np.log(rates)
    fitted = _decibels(unit * np.expm1(start + slope * wanted))
    return np.where(rates < 0.02, fitted, np.interp(wanted, surprises, simulated))


def overstates(law: Callable[[Array], Array], scores: Array, n_free: float) -> bool:
    """Say whether far fewer scores pass a law's middle, or its top tenth, than chance allows."""
    rates = np.array([0.5, 0.1])
    slack = np.maximum([0.12, 0.05], 3.5 * np.sqrt(rates * (1 - rates) / n_free))
    return bool(np.any(np.mean(scores[:, None] > law(rates), axis=0) < rates - slack))
