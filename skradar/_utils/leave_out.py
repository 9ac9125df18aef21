"""How to keep a cell and its guards out of its dwell's covariance.

The dwell is whitened once. Leaving out a few rows is then a low-rank change, which costs the
inverse of a matrix as small as the guard window (the Woodbury identity).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skradar._utils.dwells import cell_blocks
from skradar._utils.parallel import BLOCK_VALUES, block_slices, rows_per_block
from skradar._utils.validation import Array

MAX_GUARD = 64
# This excess keeps a row that is alone in its direction from dividing by zero.
_ONE = 1 + 1e-13


class Forms(NamedTuple):
    """Quadratic forms of cells x and probes p, with the scatter A that lacks x and its guards."""

    distance: Array  # x' A^-1 x, (n_dwells, n_cells)
    filtered: Array  # p' A^-1 x, (n_dwells, n_cells, n_probes)
    gain: Array  # p' A^-1 p, (n_dwells, n_cells, n_probes)


def count_training(kept: Array, n_guard: int) -> Array:
    """Return how many kept cells lie outside each cell's guard window."""
    padded = np.pad(kept, ((0, 0), (n_guard, n_guard)))
    windows = sliding_window_view(padded, 2 * n_guard + 1, axis=1)
    return kept.sum(axis=1, keepdims=True) - windows.sum(axis=2)


def _cells_first(values: Array, n_axes: int) -> Array:
    return np.ascontiguousarray(np.moveaxis(values, (n_axes, n_axes + 1), (0, 1)))


def _invert(matrices: Array) -> Array:
    """Invert positive definite matrices (k, k, ...), in place where they are small."""
    if len(matrices) > 7:
        return np.moveaxis(np.linalg.inv(_cells_first(matrices, 2)), (2, 3), (0, 1))
    # One Gauss-Jordan sweep over all is several times quicker than LAPACK on each tiny matrix.
    for k, row in enumerate(matrices):
        pivot = 1 / np.maximum(row[k].real, 1e-15)
        row[k] = 1
        row *= pivot
        for other in (*matrices[:k], *matrices[k + 1 :]):
            factor = other[k].copy()
            other[k] = 0
            other -= factor * row
    return matrices


def _by_columns(
    white: Array, kept: Array, span: int, probes: Array, pooled: bool
) -> Iterator[Forms]:
    """Invert each cell's own scatter, which suits fewer columns than a window has cells."""
    n_cells, rank = white.shape[1] - span + 1, white.shape[2]
    columns = np.ascontiguousarray(np.moveaxis(white, 2, 0))
    outer = (columns.conj() * kept)[:, None] * columns
    scatter = _ONE * np.eye(rank)[..., None, None] - outer[..., :n_cells]
    for shift in range(1, span):
        scatter -= outer[..., shift : shift + n_cells]
    inverse = _invert(scatter)
    cells = columns[..., span // 2 :][..., :n_cells]
    solved = (cells[:, None] * inverse).sum(axis=0)
    distance = (solved * cells.conj()).real.sum(axis=0)
    pairs = probes.conj().mT[:, :, None] * probes.mT[:, None]
    # The sum of its real and imaginary parts holds all of a Hermitian matrix.
    inverse, pairs = (part.real + part.imag for part in (np.moveaxis(inverse, 2, 0), pairs))
    # Pooled dwells lie side by side, so that each product adds them up.
    n_sums, n_probes = 1 if pooled else len(white), probes.shape[1]
    solved, inverse = (
        part.reshape(n_sums, -1, n_cells).mT for part in (solved.swapaxes(0, 1), inverse)
    )
    probes = probes.conj().mT.reshape(n_sums, solved.shape[2], n_probes)
    pairs = pairs.reshape(n_sums, inverse.shape[2], n_probes)
    distance = distance.sum(axis=0, keepdims=True) if pooled else distance
    for part in block_slices(n_cells, rows_per_block(2 * n_sums * n_probes)):
        yield Forms(distance[:, part], solved[:, part] @ probes, inverse[:, part] @ pairs)


def _by_rows(white: Array, kept: Array, span: int, probes: Array, pooled: bool) -> Iterator[Forms]:
    """Invert the identity less the Gram matrix of each cell's window."""
    n_rows, centre = white.shape[1], span // 2
    n_cells = n_rows - span + 1
    complement = np.empty((span, span, len(white), n_cells), white.dtype)
    overlap = np.empty((span, len(white), n_cells), white.dtype)
    for lag in range(span):
        products = np.vecdot(white[:, lag:], white[:, : n_rows - lag])
        if lag <= centre:
            overlap[centre + lag] = products[:, centre:][:, :n_cells]
            overlap[centre - lag] = products[:, centre - lag :][:, :n_cells].conj()
        # Only rows that are in the scatter can be taken out of it.
        products = _ONE * (lag == 0) - products * (kept[:, lag:] & kept[:, : n_rows - lag])
        for row in range(span - lag):
            complement[row, row + lag] = products[:, row : row + n_cells]
            complement[row + lag, row] = products[:, row : row + n_cells].conj()
    own = overlap[centre].real.copy()
    overlap *= sliding_window_view(kept, n_cells, axis=1).swapaxes(0, 1)
    inverse = _invert(complement)
    weights = (overlap[:, None] * inverse).sum(axis=0)
    distance = own + (weights * overlap.conj()).real.sum(axis=0)
    if not probes.size:
        yield Forms(distance, *np.empty((2, *distance.shape, 0)))
        return
    weights, inverse = _cells_first(weights, 1)[:, :, None], _cells_first(inverse, 2)
    gain = np.vecdot(probes, probes).real[:, None]
    size = max(rows_per_block(len(white) * probes.shape[1] * span, 2 * BLOCK_VALUES), 4 * span)
    for part in block_slices(n_cells, size):
        rows = slice(part.start, part.stop + span - 1)
        matched = white[:, rows] @ probes.conj().mT
        windows = sliding_window_view(matched * kept[:, rows, None], span, axis=1).mT
        filtered = (weights[:, part] @ windows)[:, :, 0]
        filtered += matched[:, centre:][:, : filtered.shape[1]]
        change = np.einsum(
            "dckp,dckp->dcp", windows.view(float), (inverse[:, part] @ windows).view(float)
        )
        if np.iscomplexobj(windows):
            change = change[..., ::2] + change[..., 1::2]
        forms = Forms(distance[:, part], filtered, gain + change)
        yield Forms(*(form.sum(axis=0, keepdims=True) for form in forms)) if pooled else forms


def leave_out(
    stack: Array,
    whitening: Array,
    kept: Array,
    n_guard: int,
    probes: Array,
    *,
    pooled: bool = False,
) -> Iterator[tuple[slice, Forms]]:
    """Yield blocks of cells, each with its forms.

    The ``kept`` rows (n_dwells, n_cells) of ``stack @ whitening`` have the identity as their
    scatter, or less with loading. ``probes`` (n_dwells, n_probes, rank) are already whitened.
    If ``pooled``, the forms are summed over the dwells.
    """
    n_cells, span = stack.shape[1], 2 * n_guard + 1
    size = min(span, whitening.shape[2])
    forms = _by_columns if size < span else _by_rows
    dtype = np.result_type(stack, whitening, probes)
    for block in cell_blocks(stack, size**2 // 2, minimum=span):
        start, stop = block.start - n_guard, block.stop + n_guard
        cells = slice(max(start, 0), min(stop, n_cells))
        inside = slice(cells.start - start, cells.stop - start)
        white = np.zeros((len(stack), stop - start, whitening.shape[2]), dtype)
        trains = np.zeros(white.shape[:2], bool)
        np.matmul(stack[:, cells], whitening, out=white[:, inside])
        trains[:, inside] = kept[:, cells]
        done = block.start
        for part in forms(white, trains, span, probes, pooled):
            yield slice(done, done := done + part.distance.shape[1]), part
