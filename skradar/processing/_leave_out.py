"""A dwell's own covariance, and how to take a cell and its guards out of it.

The dwell is whitened once. Leaving out a few rows is then a low-rank change, which costs the
inverse of a matrix as small as the guard window (the Woodbury identity).
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skradar._validation import Array
from skradar.processing._dwell_step import as_double, cell_blocks

MAX_GUARD = 64
_MAX_DIMENSION = 8192
# Eigenvalues below this share of the largest are rounding.
ROUNDING = 1e-26


def check_size(X: Array) -> None:
    """Refuse a dwell whose covariance would take too long to decompose."""
    if min(X.shape[-2:]) > _MAX_DIMENSION:
        raise ValueError(
            f"A dwell of shape {X.shape[-2:]} is too large to adapt to: cut it to at most "
            f"{_MAX_DIMENSION} columns with split_dwells."
        )


def principal_axes(stack: Array, kept: Array | None = None) -> tuple[Array, Array, Array]:
    """Decompose the rows of each dwell, or those that ``kept`` (n_dwells, n_cells) marks.

    The covariance is never formed, because that would square the data's dynamic range.

    Returns
    -------
    energies : ndarray of shape (n_dwells, rank)
        Squared singular values over the largest, falling.
    axes : ndarray of shape (n_dwells, n_columns, rank)
        ``stack @ axes`` has orthogonal columns.
    scale : ndarray of shape (n_dwells, 1, 1)
        The largest singular value, or 1 for a dwell of zeros.
    """
    factor = None
    for block in cell_blocks(stack, minimum=4 * stack.shape[-1]):
        rows = as_double(stack[:, block])
        rows = rows if kept is None else rows * kept[:, block, None]
        rows = rows if factor is None else np.concatenate([factor, rows], axis=1)
        factor = np.linalg.qr(rows, mode="r") if rows.shape[1] > rows.shape[2] else rows
    if factor is None or not np.isfinite(factor).all():
        raise ValueError("The covariance overflows on values of this size: scale X nearer to 1.")
    _, values, rows = np.linalg.svd(factor, full_matrices=False)
    scale = np.where(values[:, :1] > 0, values[:, :1], 1.0)
    return (values / scale) ** 2, rows.conj().mT, scale[..., None]


def split_spectrum(energies: Array, n_rows: Array | int, n_columns: int) -> tuple[Array, Array]:
    """Return how many components stand over the noise, and the noise's power in one sample.

    A component stands out if it has twice the largest energy that the weaker ones would reach as
    white noise (the Marchenko-Pastur edge). Both results have shape (n_dwells, 1).
    """
    n_rows = np.reshape(n_rows, (-1, 1))
    # Dead or duplicated columns are no noise floor, but data that are mostly so have no noise.
    n_live = (energies > ROUNDING).sum(axis=1, keepdims=True)
    n_most = np.minimum(n_rows, n_columns)
    shorter = np.where(2 * n_live > n_most, n_live, n_most)
    index = np.arange(energies.shape[1] + 1)
    height, width = np.maximum(n_rows, n_columns) - index, np.maximum(shorter - index, 0)
    tails = np.cumsum(np.pad(energies, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
    freedom = height * width
    noise = tails / np.maximum(freedom, 1)
    edge = (np.sqrt(np.maximum(height, 0)) + np.sqrt(width)) ** 2
    # The weakest few energies are too erratic to judge others by.
    reliable = freedom[:, 1:] >= np.clip(freedom[:, :1] // 4, 1, 64)
    stands_out = reliable & (energies > np.maximum(2 * edge[:, :-1] * noise[:, 1:], ROUNDING))
    rank = (stands_out * index[1:]).max(axis=1, keepdims=True)
    return rank, np.take_along_axis(noise, rank, axis=1)


def loaded_energies(energies: Array, shape: tuple[int, ...], loading: float) -> tuple[Array, Array]:
    """Return the energies with ``loading`` times the noise's added, and what was added."""
    added = loading * shape[-2] * split_spectrum(energies, shape[-2], shape[-1])[1]
    added = np.maximum(added, 100 * ROUNDING)
    return energies + added, added


def training_counts(n_cells: int, n_guard: int) -> Array:
    """Return how many cells remain beside each cell and its guards, shape (n_cells,)."""
    cells = np.arange(n_cells)
    return n_cells - 1 - np.minimum(cells, n_guard) - np.minimum(cells[::-1], n_guard)


def leave_out_blocks(
    stack: Array,
    whitener: Array,
    n_guard: int,
    *,
    width: int = 1,
    mean: Array | None = None,
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield what is needed to leave each cell and its guards out, for blocks of cells.

    With ``mean``, rows are centred, and leaving them out takes them out of the mean too.

    Yields
    ------
    block : slice
    white : ndarray of shape (n_dwells, n_block + 2 * n_guard, rank)
        The whitened rows with their guards, which are zero beyond the dwell's ends.
    complement : ndarray of shape (n_dwells, n_block, 2 * n_guard + 1, 2 * n_guard + 1)
        The identity less the Gram matrix of each cell's window of ``white``.
    """
    n_cells, span = stack.shape[1], 2 * n_guard + 1
    offsets = np.arange(span)
    for block in cell_blocks(stack, span * max(span, width), minimum=span):
        start, stop = block.start - n_guard, block.stop + n_guard
        rows = as_double(stack[:, max(start, 0) : stop])
        if mean is None:
            white = rows @ whitener
        else:
            constant = np.full((*rows.shape[:2], 1), n_cells**-0.5)
            white = np.concatenate([(rows - mean) @ whitener, constant], axis=2)
        white = np.pad(white, ((0, 0), (max(-start, 0), max(stop - n_cells, 0)), (0, 0)))
        n_rows = white.shape[1]
        # bands[:, i, span - 1 + lag] is minus the inner product of rows i and i + lag.
        bands = np.zeros((len(stack), n_rows, 2 * span - 1), white.dtype)
        for lag in offsets:
            product = -np.vecdot(white[:, lag:], white[:, : n_rows - lag])
            bands[:, : n_rows - lag, span - 1 + lag] = product
            bands[:, lag:, span - 1 - lag] = product.conj()
        # The excess over 1 keeps a row that is alone in its direction from dividing by zero.
        bands[..., span - 1] += 1 + 1e-13
        windows = sliding_window_view(bands, span, axis=1)
        yield block, white, windows[..., span - 1 + offsets - offsets[:, None], offsets[:, None]]


def leave_out_distances(
    stack: Array, whitener: Array, n_guard: int, mean: Array | None = None
) -> Array:
    """Return x' A^-1 x for each row x, where A is the scatter without x and its guards.

    With ``mean``, x and A are centred on the mean of the remaining rows.
    """
    distances = np.empty(stack.shape[:2])
    centre = np.eye(2 * n_guard + 1)[:, n_guard, None]
    for block, _, complement in leave_out_blocks(stack, whitener, n_guard, mean=mean):
        distances[:, block] = np.abs(np.linalg.solve(complement, centre)[..., n_guard, 0]) - 1
    if mean is not None:
        distances -= 1 / training_counts(stack.shape[1], n_guard)
    return np.maximum(distances, 0.0)
