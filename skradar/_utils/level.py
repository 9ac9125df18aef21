"""Medians along range: rough levels that targets, edges and blanked cells do not move.

They say which cells stand out. `level_profile` fits the level itself to the other cells.
"""

import numpy as np
from scipy.ndimage import median_filter

from skradar._utils.arrays import frames_of
from skradar._utils.validation import Array


def _median_of_live(ordered: Array, blank: float = 0.0) -> Array:
    """Return the median of sorted rows without their least values, ``blank``, if any is left."""
    size = ordered.shape[-1]
    median = (ordered[..., size // 2] + ordered[..., (size - 1) // 2]) / 2
    has_blanks = ordered[..., 0] == blank
    rows = ordered[has_blanks]
    first = np.minimum(np.count_nonzero(rows == blank, axis=1), size - 1)
    index = np.arange(len(rows))
    lower, upper = rows[index, (first + size - 1) // 2], rows[index, (first + size) // 2]
    median[has_blanks] = (lower + upper) / 2
    return median


def median_of(values: Array, counted: Array, axis: int = 1) -> Array:
    """Return the median of the ``counted`` values along ``axis``, which is kept; 0 for none."""
    ordered = np.sort(np.where(counted, values, -np.inf).swapaxes(axis, -1))
    median = _median_of_live(ordered[..., None, :], -np.inf)
    return np.where(median == -np.inf, 0, median).swapaxes(axis, -1)


def running_median(values: Array, live: Array, reach: int) -> Array:
    """Return the median of each row's live cells within ``reach``, which keeps edges and slopes."""
    n_rows, n_cells = values.shape
    # Infinities of both signs in turn stand for missing cells, and hardly move a median.
    padded = np.empty((n_rows, (n_cells + reach + 1) // 2 * 2), np.float32)
    padded[:, ::2], padded[:, 1::2] = np.inf, -np.inf
    np.copyto(padded[:, -n_cells:], values, where=live)
    line = np.append(padded, np.resize(np.array([np.inf, -np.inf], np.float32), reach))
    medians = median_filter(line, 2 * reach + 1)[: padded.size].reshape(n_rows, -1)[:, -n_cells:]
    return np.where(np.isfinite(medians), medians, values)


def cells_around(rows: Array, cells: Array, offsets: Array, n_cells: int) -> tuple[Array, Array]:
    """Return the flat indices of the cells at ``offsets`` from some, and which of them exist."""
    wanted = cells[:, None] + offsets
    inside = np.minimum(np.maximum(wanted, 0), n_cells - 1)
    return rows[:, None] * n_cells + inside, inside == wanted


def local_level(
    power: Array, *, step: int = 1, n_reference: int = 8, n_guard: int = 1, contrast: float = 2.5
) -> Array:
    """Return the median of each cell's neighbours along the last axis of non-negative ``power``.

    There are ``n_reference`` of them a side, ``step`` apart, beyond ``n_guard`` such steps. Where
    the sides' own medians differ by more than ``contrast``, as at a clutter edge, the greater one
    is returned. Zeros are blanked cells, and are left out. A cell with no neighbour at all gets
    its own power. The median of exponential powers is 0.69 of their mean.
    """
    n_cells = power.shape[-1]
    offsets = step * np.arange(n_guard + 1, n_guard + n_reference + 1)
    neighbours = np.arange(n_cells)[:, None] + np.concatenate([-offsets, offsets])
    neighbours[(neighbours < 0) | (neighbours >= n_cells)] = n_cells
    padded = np.concatenate([power, np.zeros_like(power[..., :1])], axis=-1)
    references = padded.take(neighbours, axis=-1)
    sides = references.reshape(*power.shape, 2, n_reference)
    sides.sort()
    medians = _median_of_live(sides)
    # One or two cells at the end of the range say too little to overrule the other side.
    medians[sides[..., -min(3, n_reference)] == 0] = 0
    before, after = medians[..., 0], medians[..., 1]
    greater, smaller = np.maximum(before, after), np.minimum(before, after)
    references.sort()
    is_edge = (greater > contrast * smaller) & (smaller > 0)
    level = np.where(is_edge, greater, _median_of_live(references))
    return np.where(level > 0, level, power)


def widest_level(power: Array, length: int, step: int = 1) -> Array:
    """Return the greatest median among the runs of cells that hold each cell.

    A run has ``length`` cells, ``step`` apart along the last axis. So clutter keeps its level right
    up to its edge, while a target of up to half a run has none of its own. Zeros are left out, and
    where they are most of every run the level is infinite.
    """
    cells = power[..., ::step]
    stride = max(1, length // 4)
    last = cells.shape[-1] - length
    starts = np.minimum(np.arange(0, last + stride, stride), last)
    runs = frames_of(cells, length, 1)[..., starts, :]
    runs.sort()
    medians = runs[..., (length - 1) // 2].copy()
    if (has_blanks := runs[..., 0] == 0).any():
        medians[has_blanks] = _median_of_live(runs[has_blanks]) * (medians[has_blanks] > 0)
    index = np.arange(-(-cells.shape[-1] // stride))
    level = medians.take(index, axis=-1, mode="clip")
    for back in range(1, length // stride):
        np.maximum(level, medians.take(index - back, axis=-1, mode="clip"), out=level)
    level[level == 0] = np.inf
    return np.repeat(level, stride * step, axis=-1)[..., : power.shape[-1]]
