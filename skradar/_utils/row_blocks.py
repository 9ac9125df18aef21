"""Passes over the rows of dwells, in blocks that stay in the processor's cache.

A batch is ``(n_dwells, n_rows, n_columns)``. Blocks are turned to
``(n_dwells, n_columns, n_block)``, so that NumPy's inner loops run along the long axis.
"""

from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from math import ceil
from operator import add
from typing import Any

import numpy as np

from skradar._utils.parallel import block_slices, rows_per_block, run_step, run_tasks
from skradar._utils.validation import Array

BlockFunction = Callable[[Array], Array]
Combine = Callable[[Array, Array], Array]

# Fewer rows make products too thin, however many columns there are.
_MIN_BLOCK_ROWS = 4112
_HELD_BYTES = 2**27
# So few dot products take less time than BLAS needs to pack the factors of a matrix product.
_MAX_DOTS = 49
# About half a millisecond of work, and a tenth of a second.
MIN_SHARED_PRODUCTS, _MAX_STEP_PRODUCTS = 2**23, 2**31
READING_COST = 8  # To read a number takes as long as so many products with it.


def rows_in_block(n_columns: int) -> int:
    """Return the most rows that make one block."""
    return max(rows_per_block(2 * n_columns), _MIN_BLOCK_ROWS, 2 * n_columns)


def row_blocks(batch: Array) -> list[Array]:
    """Return views ``(n_dwells, n_columns, n_block)`` that cover a batch."""
    _, n_rows, n_columns = batch.shape
    if n_rows <= (size := rows_in_block(n_columns)):
        return [batch.mT]
    # An even number of equal blocks keeps two workers busy. They hold an odd multiple of 16 rows:
    # at a power of two, the columns would compete for the same cache lines.
    size = ceil(n_rows / (2 * ceil(n_rows / (2 * size))) / 16) | 1
    return [batch[:, rows].mT for rows in block_slices(n_rows, 16 * size)]


def centre(block: Array, mean: Array) -> Array:
    """Return a block less its ``(n_dwells, n_columns, 1)`` mean, laid out for speed."""
    # Loops along a few columns are slow, and so is the transposition of many.
    return np.subtract(block, mean, order="C" if block.shape[-2] < 16 else "K")


def sum_of_products(first: Array, second: Array) -> Array:
    """Return ``first @ second.mT``: the products of two blocks' columns, summed over the rows."""
    if len(first) > 1:
        return first @ second.mT
    is_thin = first.shape[1] * second.shape[1] <= _MAX_DOTS and first.dtype.kind == "f"
    if is_thin and first.strides[2] == second.strides[2] == first.itemsize:
        return np.vecdot(first[:, :, None], second)
    # matmul keeps Python's lock while it works if its result is small, and dot does not.
    return first[0].dot(second[0].T)[None]


def fold_blocks(
    function: Callable[[Array], Any],
    blocks: list[Array],
    n_jobs: int | None,
    combine: Combine = add,
    width: int | None = None,
) -> Any:
    """Combine ``function(block)`` over blocks, in an order that does not depend on ``n_jobs``.

    ``width`` is about how many products each number enters: by default, one for each column.
    """
    if len(blocks) == 1:
        return function(blocks[0])
    n_products = len(blocks) * blocks[0].size * (READING_COST + (width or blocks[0].shape[1]))
    if n_products < MIN_SHARED_PRODUCTS:
        return reduce(combine, map(function, blocks))
    if n_products < _MAX_STEP_PRODUCTS:
        return reduce(combine, run_step(function, list(zip(blocks)), n_jobs))
    return reduce(combine, run_tasks(function, zip(blocks), len(blocks), n_jobs=n_jobs))


def _whiten(mean: Array, matrix: Array | None, dtype: Any, block: Array) -> Array:
    if matrix is None or matrix.dtype.char == "f":
        rounded = np.subtract(block, mean, out=np.empty_like(block, np.float32))
        return rounded if matrix is None else matrix @ rounded
    Z = matrix @ block
    Z -= matrix @ mean
    return Z.astype(dtype, copy=False)


class WhitenedRows:
    """The whitened rows of a batch, which are made again on each pass unless they are few.

    Parameters
    ----------
    batch : ndarray of shape (n_dwells, n_rows, n_columns)
    mean : ndarray of shape (n_dwells, n_columns, 1)
    matrix : ndarray of shape (n_dwells, rank, n_columns), or None
        In single precision, it has real rows rounded as soon as they are centred. None does
        only that, and leaves whitening to the caller.
    single : bool
        Round to single precision, which is safe once the rows are white.
    reused : bool
        Whether many passes will follow, so that holding the rows pays.
    n_jobs : int or None
    """

    def __init__(
        self,
        batch: Array,
        mean: Array,
        matrix: Array | None,
        *,
        single: bool,
        reused: bool,
        n_jobs: int | None,
    ) -> None:
        self.n_dwells, self.n_rows, n_columns = batch.shape
        self.rank = n_columns if matrix is None else matrix.shape[1]
        self.is_complex = matrix is not None and matrix.dtype.kind == "c"
        narrow = np.complex64 if self.is_complex else np.float32
        self.dtype = np.dtype(narrow) if single or matrix is None else matrix.dtype
        self.n_jobs = n_jobs
        # Blanked rows are zero, and count in no mean.
        self.n_live: Array = np.full((self.n_dwells, 1, 1), float(self.n_rows))
        self._whiten: BlockFunction = partial(_whiten, mean, matrix, self.dtype)
        self._blocks, self._is_held = row_blocks(batch), False
        fits = self.n_dwells * self.n_rows * self.rank * self.dtype.itemsize <= _HELD_BYTES
        if len(self._blocks) == 1 or (reused and fits):
            self._blocks, self._is_held = self.fold(lambda Z: [Z]), True
            self._whiten = np.asarray

    def at(self, dwells: Array, rows: Array) -> Array:
        """Return the rows ``(n_chosen, n_rows)`` of some dwells, as a block."""
        if len(self._blocks) == 1:
            return self._blocks[0][dwells[:, None], :, rows].mT
        places = zip(*np.divmod(rows[0], self._blocks[0].shape[2]), strict=True)
        return self._whiten(np.stack([self._blocks[block][..., row] for block, row in places], 2))

    def first_block(self) -> Array:
        """Return the first few thousand rows, as ``(n_dwells, rank, n_block)``."""
        return self._whiten(self._blocks[0])

    def sample(self, count: int) -> Array:
        """Return about so many rows, evenly spaced over the first block."""
        first = self._blocks[0]
        return self._whiten(first[..., :: ceil(first.shape[2] / count)])

    def fold(
        self, function: Callable[[Array], Any], combine: Combine = add, width: int | None = None
    ) -> Any:
        """Combine ``function(Z)`` over whitened blocks ``(n_dwells, rank, n_block)``."""
        if self._is_held:
            return fold_blocks(function, self._blocks, self.n_jobs, combine, width)
        whiten = self._whiten  # It may go to a process, so it must not hold the blocks.
        return fold_blocks(lambda raw: function(whiten(raw)), self._blocks, self.n_jobs, combine)

    def along(self, function: BlockFunction) -> Array:
        """Join ``function(Z)``, whose last axis is the rows, over the blocks."""
        parts = self.fold(lambda Z: [function(Z)])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def mean(self, function: BlockFunction, width: int | None = None) -> Array:
        """Return the mean over rows, in double precision, given each block's sum."""
        return self.fold(function, add, width) / self.n_live

    def subset(self, dwells: Array) -> "WhitenedRows":
        """Return the dwells that a mask selects. A batch of several dwells is one held block."""
        if dwells.all():
            return self
        chosen = copy(self)
        chosen._blocks = [block[dwells] for block in self._blocks]
        chosen.n_dwells, chosen.n_live = len(chosen._blocks[0]), self.n_live[dwells]
        return chosen
