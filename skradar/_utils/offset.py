"""A constant along range, such as a converter's DC offset, which would pass for noise power."""

import numpy as np

from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import Array, as_numeric

_ROUNDS = 4
# Enough cells to show an offset as strong as the noise in one dwell.
_CELLS_TESTED = 128


def _leans(stack: Array, axis: int | tuple[()]) -> Array:
    """Say where neighbouring quarters of the range lean alike, in sums over ``axis``.

    Only phases (or signs) are used, so targets, levels and blanked cells have no say.
    """
    n_dwells, n_cells, n_channels = stack.shape
    phases = np.sign(as_numeric(stack[:, : n_cells // 4 * 4]))
    phases = phases.reshape(n_dwells, 2, 2, n_cells // 4, n_channels)
    sums, counts = phases.sum(axis=3), np.count_nonzero(phases, axis=3)
    agreement = np.sum(sums[:, :, 0].conj() * sums[:, :, 1], axis=1).real.sum(axis)
    n_pairs = counts.prod(axis=2).sum(axis=1).sum(axis)
    # Chance is allowed for as if four neighbouring cells were alike. Few cells must all agree.
    needed = np.minimum(0.05 * n_pairs + 16 * np.sqrt(n_pairs), 0.85 * n_pairs)
    leans = (agreement > needed) & (n_pairs >= 32)
    if not leans.any():
        return leans
    # A constant with no noise on it is itself the background.
    n_changes = np.count_nonzero(stack[:, 1:] != stack[:, :-1], axis=1).sum(axis)
    return leans & (n_changes > 0.25 * np.count_nonzero(stack, axis=1).sum(axis))


def find_offsets(stack: Array) -> Array:
    """Say which channels of a stack of amplitudes have an offset, from all its dwells together."""
    return _leans(stack, 0)


def find_fixed_echoes(lines: Array) -> Array:
    """Say which channels of (n_cells, n_dwells, n_channels) have a constant in time in any cell.

    That may be the converter's offset, or the echo of whatever does not move.
    """
    some, found = lines[:, :: -(-lines.shape[1] // _CELLS_TESTED)], np.zeros(lines.shape[2], bool)
    for cells in block_slices(len(some), rows_per_block(some[0].size)):
        found |= _leans(some[cells], 0) | _leans(some[cells], ()).any(axis=0)
        if found.all():
            break
    return found


def _centre(values: Array) -> Array:
    """Return a mean along range that strong cells hardly move. Blanked cells have no say."""
    weights = values.any(axis=2, keepdims=True).astype(values.real.dtype)
    n_live = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    centre = values.sum(axis=1, keepdims=True) / n_live
    for _ in range(_ROUNDS):
        residuals = values - centre
        distances = np.abs(residuals)
        usual = np.exp(np.sum(np.log(distances + (distances == 0)) * weights, 1)[:, None] / n_live)
        # Where nearly all cells are alike they count alike, so the mean takes as much off each.
        are_alike = np.sum((distances > 4 * usual) * weights, 1)[:, None] < 0.03 * n_live + 1
        reach = np.where(are_alike, 4 * usual, 1.5 * usual)
        pull = weights / np.maximum(distances / reach, 1) ** 2
        centre += np.sum(pull * residuals, 1)[:, None] / np.maximum(pull.sum(1)[:, None], 1e-30)
    return centre


def _centred(values: Array, length: int) -> Array:
    """Centre each run of ``length`` cells. The last is completed from the one before it."""
    centred, is_live = np.empty_like(values), np.asarray(values.any(axis=2, keepdims=True))
    for run in block_slices(values.shape[1], length):
        with np.errstate(all="ignore"):
            centre = _centre(values[:, max(run.stop - length, 0) : run.stop])
        # A value that is not finite is left for the pass that reports where it is.
        centre = np.nan_to_num(centre, posinf=0, neginf=0)
        centred[:, run] = values[:, run] - centre * is_live[:, run]
    return centred


def without_offsets(stack: Array, has_offset: Array | None = None, length: int = 0) -> Array:
    """Take each dwell's own offsets off a stack of amplitudes. Blanked cells stay zero.

    ``has_offset`` names the channels, as `find_offsets` does. Without it each dwell is judged by
    itself, and all its channels are centred if one shows an offset. With none, nothing is copied.
    With a ``length``, each run of that many cells has an offset of its own.
    """
    if has_offset is None:
        dwells = _leans(stack[:, :: -(-stack.shape[1] // _CELLS_TESTED)], ()).any(axis=1)
    if not (dwells if has_offset is None else has_offset).any():
        return stack
    centred = np.array(as_numeric(stack))
    chosen = dwells if has_offset is None else (..., has_offset)
    centred[chosen] = _centred(centred[chosen], length or stack.shape[1])
    return centred
