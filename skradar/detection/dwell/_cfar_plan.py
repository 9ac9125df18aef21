"""A checked CFAR set-up, and the loop that runs it tile by tile."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from skradar._utils.cfar_law import MAX_REFERENCE_CELLS, averaging_factor, check_rank, solve_factor
from skradar._utils.correlation import Correlation
from skradar._utils.hump_map import Humps
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.reference_window import (
    TILE_CELLS,
    Axis,
    Margins,
    Tile,
    Window,
    half_sums,
    order_statistics,
    pad,
    read_tile,
    tiles,
)
from skradar._utils.scales import SCALES, to_power
from skradar._utils.validation import Array, check_integer, check_option
from skradar.detection.dwell._cfar_auto import (
    CONTEXT_STEPS,
    have_gone,
    reference_sums,
    with_true_zeros,
)
from skradar.detection.dwell._cfar_history import quiet_noise, scene_rise

EDGES = ("shrink", "wrap")
# Values in a block of method="auto", whose thousand NumPy calls cost more than a missed cache.
AUTO_VALUES = 2**19


class Plan(NamedTuple):
    """Everything that decides the thresholds. ``looks`` is the gamma shape of a cell's power."""

    window: Window
    method: str
    rank: int
    scale: str
    looks: float
    pfa: float
    redundancy: float = 1.0  # how many reference cells are worth one independent cell
    shapes: tuple[float, ...] = ()  # for "auto": the looks that spiky channels seem to have
    piece: int = 0  # for "auto" along time: how many dwells are judged together
    history_looks: float = 0.0  # for "auto" along time: the looks of all channels together
    humps: Humps | None = None  # for "auto" along range: the clutter that keeps its place


class Weights(NamedTuple):
    """What each cell's own count of reference cells implies. The arrays broadcast to a tile."""

    factor: Array  # threshold over noise estimate
    before: Array  # turns the sum before the cell into a threshold; for "os", the rank to take
    after: Array


def is_auto(value: Any) -> bool:
    """Say whether a parameter is left to be measured."""
    return isinstance(value, str) and value == "auto"


def spaced_for(axis: Axis, correlation: Correlation, size: int) -> Axis:
    """Space a window of step 1 as far as its cells are correlated, and as ``size`` cells allow."""
    for step in range(correlation.step, 1, -1):
        wider = axis._replace(n_guard=axis.n_guard // step, step=step)
        if size > 2 * (wider.reach if axis.wraps else (wider.n_guard + 2) * step):
            return wider
    return axis


def make_axis(n_guard: Any, n_reference: Any, step: Any, edge: Any) -> Axis:
    """Check the window along one axis. Its reference cells are whole steps from the tested one."""
    check_option("edge", edge, EDGES)
    step = 1 if is_auto(step) else check_integer("reference_step", step)
    n_guard = check_integer("n_guard", n_guard, 0)
    return Axis(n_guard // step, check_integer("n_reference", n_reference, 0), step, edge == "wrap")


def make_plan(window: Window, method: str, rank: Any, scale: str, looks: float, pfa: float) -> Plan:
    """Check the parameters that do not depend on the data's shape."""
    check_option("method", method, MAX_REFERENCE_CELLS)
    check_option("scale", scale, SCALES)
    if not 1 <= window.n_cells <= MAX_REFERENCE_CELLS[method]:
        raise ValueError(
            f"The window has {window.n_cells} reference cells: set n_reference so that it has "
            f"from 1 to {MAX_REFERENCE_CELLS[method]}, the limit for method={method!r}."
        )
    return Plan(window, method, check_rank(rank, window.n_cells), scale, looks, pfa)


def check_fits(window: Window, shape: tuple[int, ...]) -> None:
    """Refuse a window that leaves a cell with no reference, or that wraps on to itself."""
    has_reference = False
    for axis, size in zip(window, shape[-2:], strict=True):
        if axis.wraps and size <= 2 * axis.reach:
            raise ValueError(
                f"A window of {2 * axis.reach + 1} cells wraps on to itself on an axis of {size}: "
                "lower n_guard or n_reference, or use edge='shrink'."
            )
        if axis.reach > max(1000, 10 * size):
            raise ValueError(
                f"The window reaches {axis.reach} cells along an axis of only {size}: lower "
                "n_guard, n_reference or reference_step."
            )
        has_reference |= axis.n_reference > 0 and size >= 2 * (axis.n_guard + 1) * axis.step
    if not has_reference:
        axis, size = max(zip(window, shape[-2:], strict=True), key=lambda a: a[0].n_reference)
        raise ValueError(
            f"Among {size} sample(s) along the window, some cells have no reference cells beyond "
            f"their guard cells. Give at least {2 * (axis.n_guard + 1) * axis.step} cells, or "
            "lower n_guard or reference_step."
        )


def _weights(plan: Plan, is_live: Array) -> Weights:
    """Count the reference cells of a padded mask, and solve once for each distinct count."""
    window, method, n_full = plan.window, plan.method, plan.window.n_cells
    before, after = half_sums(is_live.astype(np.int64), window)
    # Only greatest-of and smallest-of care on which side the cells are.
    key = before * (n_full + 1) + after if method in ("go", "so") else before + after
    key = window.unflatten(key, is_live)
    distinct = np.unique(key)
    table = np.zeros((3, len(distinct)))
    for column, value in zip(table.T, distinct.tolist(), strict=True):
        n_before, n_after = divmod(value, n_full + 1)
        n_cells = n_before + n_after
        if n_cells == 0:
            column[:] = 1
            continue
        rank = -(-plan.rank * n_cells // n_full)
        factor = solve_factor(method, *sorted((n_before, n_after)), rank, plan.looks, plan.pfa)
        if plan.redundancy > 1:
            counts = np.array([max(n_cells / plan.redundancy, 1), n_cells])
            factor *= np.divide(*averaging_factor(counts, plan.looks, plan.pfa))
        if method == "os":
            column[:] = factor, rank + n_full - n_cells, 0
        elif method == "ca":
            column[:] = factor, factor / n_cells, 0
        else:
            column[:] = factor, factor / max(n_before, 1), factor / max(n_after, 1)
    index = np.searchsorted(distinct, key) if len(distinct) > 1 else np.zeros((1, 1, 1), int)
    return Weights(*(row[index] for row in table))


def _cast(weights: Weights, method: str, dtype: np.dtype) -> Weights:
    factor, before, after = (np.minimum(part, np.finfo(dtype).max) for part in weights)
    return Weights(
        factor.astype(dtype), before.astype(int if method == "os" else dtype), after.astype(dtype)
    )


@lru_cache(maxsize=32)
def _edge_weights(plan: Plan, shape: tuple[int, ...], margins: Margins, dtype: np.dtype) -> Weights:
    """Return the weights of a tile with no blanked cell, which depend on its geometry alone."""
    is_live = pad(np.ones((1, *shape), dtype=bool), margins)
    return _cast(_weights(plan, is_live), plan.method, dtype)


def _thresholds(padded: Array, plan: Plan, weights: Weights, out: Array | None) -> Array:
    window = plan.window
    if plan.method == "os":
        noise = order_statistics(padded, window, plan.rank, weights.before)
        return np.multiply(noise, weights.factor, out=out)
    before, after = half_sums(padded, window)
    if plan.method == "ca":
        return np.multiply(window.unflatten(before + after, padded), weights.before, out=out)
    before = window.unflatten(before, padded) * weights.before
    after = window.unflatten(after, padded) * weights.after
    if plan.method == "go":
        return np.maximum(before, after, out=out)
    # A side with no cells sums to zero, and must not win.
    out = np.minimum(before, after, out=out)
    return np.add(before, after, out=out, where=out == 0)


class TileResult(NamedTuple):
    """One tile's power and threshold, both relative to ``level``."""

    tile: Tile
    power: Array
    threshold: Array
    factor: Callable[[], Array]  # threshold over noise estimate
    level: float | None


@lru_cache(maxsize=32)
def _sum_factors(plan: Plan, dtype: np.dtype, n_dwells: float = np.inf) -> tuple[Array, Array]:
    """Return, for each count of cells, the threshold over their mean and over their sum.

    ``n_dwells`` measured the level of the tested cell, where that is not known exactly.
    """
    counts = np.maximum(np.arange(plan.window.n_cells + 1), 1)
    worth = np.maximum(1 / (plan.redundancy / counts + 1 / n_dwells), 1)
    factors = np.minimum(averaging_factor(worth, plan.looks, plan.pfa), np.finfo(dtype).max)
    return factors.astype(dtype), (factors / counts).astype(dtype)


def auto_thresholds(
    power: Array, plan: Plan, rise: Array | None = None, echoes: Array | None = None
) -> tuple[Array, Array]:
    """Return the thresholds of (n_lines, n_channels, n_cells) powers, and their counts of cells."""
    axis = plan.window.rows
    sums, counts = reference_sums(power, axis, plan.looks, plan.shapes, echoes)
    if rise is not None:
        quiet = quiet_noise(power, sums / counts, rise, axis.step, plan.history_looks)
        sums = np.where(quiet > 0, quiet * plan.window.n_cells, sums)
        counts[quiet > 0] = plan.window.n_cells
    return sums * _sum_factors(plan, power.dtype)[1].take(counts), counts


def thresholds_on_humps(
    power: Array,
    plan: Plan,
    humps: Humps,
    threshold: Array,
    counts: Array,
    echoes: Array | None = None,
) -> tuple[Array, Array]:
    """Mend `auto_thresholds` around the humps, wherever a line still shows them."""
    axis, shape = plan.window.rows, np.exp(humps.heights, dtype=power.dtype)
    sums, n_summed = reference_sums(power / shape, axis, plan.looks, plan.shapes, echoes)
    sums *= shape
    (over_mean, exact), (_, measured) = (
        _sum_factors(plan, power.dtype, n_dwells) for n_dwells in (np.inf, humps.n_dwells)
    )
    own = sums * np.where(humps.heights != 0, measured.take(n_summed), exact.take(n_summed))
    ratios = power * n_summed / sums, power * over_mean.take(counts) / threshold
    is_gone, is_hump = have_gone(*ratios, axis.step, plan.looks), humps.heights > 0
    # A hump that has gone leaves a hole in the reference of all cells around it.
    near = partial(maximum_filter1d, size=2 * axis.reach + 1, mode="wrap")
    is_own = (near(is_hump) & ~near(is_gone)) | (is_hump & ~is_gone & (own > threshold))
    return np.where(is_own, own, threshold), np.where(is_own, n_summed, counts)


def _slide_auto(stack: Array, plan: Plan, whole: Array) -> Iterator[TileResult]:
    """Yield the thresholds of ``method="auto"``, whose window lies along the rows."""
    axis, (n_lines, n_cells, n_channels) = plan.window.rows, stack.shape
    context = axis.reach + CONTEXT_STEPS * axis.step
    humps, plan = plan.humps, plan._replace(humps=None)
    has_phases = np.iscomplexobj(stack) and plan.looks > 0.5  # Real samples have half a look.
    # All channels share the search for slopes and edges, so only very long lines are cut.
    length = plan.piece or max(rows_per_block(n_channels, 4 * TILE_CELLS), 8 * context)
    for cells in block_slices(n_cells, length):
        first = max(cells.start - context, 0)
        piece = stack[:, first : cells.stop + context]
        own = np.s_[..., cells.start - first : cells.stop - first]
        rise = scene_rise(piece, plan.scale, axis.step, whole) if plan.history_looks else None
        here = humps and humps.within(slice(first, cells.stop + context), n_cells)
        for lines in block_slices(n_lines, rows_per_block(piece[0].size, AUTO_VALUES)):
            power, level, has_zeros = to_power(piece[lines], plan.scale, whole)
            power = np.ascontiguousarray(power.swapaxes(1, 2))
            power = with_true_zeros(power) if has_zeros else power
            echoes = piece[lines].swapaxes(1, 2) if has_phases else None
            found = auto_thresholds(power, plan, rise, echoes)
            if here:
                found = thresholds_on_humps(power, plan, here, *found, echoes)
            power, threshold, counts = (part[own].swapaxes(1, 2) for part in (power, *found))
            factor = partial(_sum_factors(plan, power.dtype)[0].take, counts)
            yield TileResult((lines, cells, slice(None)), power, threshold, factor, level)


def slide(data: Array, plan: Plan, whole: Array, out: Array | None = None) -> Iterator[TileResult]:
    """Yield the thresholds of ``(batch, rows, columns)`` data.

    The textbook methods write those of tiles with no ``level`` to ``out``, if it is given.
    ``whole`` is the same data in the caller's shape, for messages. Run this under
    ``np.errstate(all="ignore")``: overflow is noticed and mended tile by tile.
    """
    window = plan.window
    check_fits(window, data.shape)
    if plan.method == "auto":
        yield from _slide_auto(data, plan, whole)
        return
    for tile in tiles(data.shape, window, is_sorted=plan.method == "os"):
        values, margins = read_tile(data, tile, window)
        power, level, has_blanks = to_power(values, plan.scale, whole)
        padded = pad(power, margins)
        if has_blanks:
            weights = _cast(_weights(plan, padded > 0), plan.method, power.dtype)
        else:
            weights = _edge_weights(plan, power.shape[1:], margins, power.dtype)
        target = None if out is None or level is not None else out[tile]
        threshold = _thresholds(padded, plan, weights, target)
        yield TileResult(tile, window.core(padded), threshold, weights.factor.view, level)
