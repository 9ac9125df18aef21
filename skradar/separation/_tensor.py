"""The coskewness tensor, accumulated over its distinct entries only."""

from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.parallel import block_slices
from skradar._utils.row_blocks import fold_blocks, row_blocks, sum_of_products
from skradar._utils.validation import Array, check_data

_MAX_COLUMNS = 400
# One index at a time makes products too thin to run at the processor's speed.
_MIDDLE_INDICES = 4


@lru_cache(maxsize=8)
def _factors(size: int) -> list[tuple[slice, slice, slice]]:
    """Return index ranges (middle, fewer, more) whose products cover every i <= j <= k."""
    factors = []
    for middle in block_slices(size, _MIDDLE_INDICES if size >= 8 else 2):
        low, high = slice(0, middle.stop), slice(middle.start, size)
        is_low_fewer = middle.stop <= size - middle.start
        factors.append((middle, low, high) if is_low_fewer else (middle, high, low))
    return factors


def all_moments(block: Array) -> Array:
    """Sum every ``z_i z_j z_k`` over a block ``(n_dwells, L, n_block)``, as (n_dwells, L^2, L)."""
    return (block[:, None] * block[:, :, None]).reshape(len(block), -1, block.shape[2]) @ block.mT


def packed_moments(block: Array) -> Array:
    """Sum ``z_i z_j z_k`` for i <= j <= k over a block ``(n_dwells, L, n_block)``.

    A few middle indices j make one matrix product. Together they cost about a fifth of the full
    tensor's work.
    """
    n_dwells, size, n_block = block.shape
    parts = []
    # One buffer serves all, since fresh memory costs as much as filling it.
    most = _MIDDLE_INDICES * min(size, size // 2 + _MIDDLE_INDICES)
    buffer = np.empty((n_dwells, most, n_block), block.dtype)
    for middle, fewer, more in _factors(size):
        first, second = block[:, middle, None], block[:, None, fewer]
        pairs = buffer[:, : first.shape[1] * second.shape[2]]
        np.multiply(first, second, out=pairs.reshape(n_dwells, first.shape[1], -1, n_block))
        parts.append(sum_of_products(pairs, block[:, more]).reshape(n_dwells, -1))
    return np.concatenate(parts, axis=1, dtype=np.float64)[:, None]


@lru_cache(maxsize=8)
def _packed_positions(size: int) -> Array:
    """Return where each entry of the full tensor lies in the output of `packed_moments`."""
    grids = [np.mgrid[factors].reshape(3, -1).astype(np.int32) for factors in _factors(size)]
    indices = np.sort(np.concatenate(grids, axis=1), axis=0)
    # An entry may be computed twice. Its first place then serves all of its permutations.
    _, first = np.unique(np.ravel_multi_index(indices, (size,) * 3), return_index=True)
    positions = np.empty((size,) * 3, np.int32)
    for order in permutations(indices[:, first]):
        positions[order] = first
    return positions


def unpack(packed: Array, size: int) -> Array:
    """Expand the output of `packed_moments` to ``(n_dwells, L, L, L)``."""
    return packed[:, 0].take(_packed_positions(size), axis=1)


def coskewness(Z: ArrayLike, *, n_jobs: int | None = None) -> Array:
    """Return the tensor of third moments, ``S[i, j, k] = mean(Z[:, i] * Z[:, j] * Z[:, k])``.

    Parameters
    ----------
    Z : array-like of shape (n_samples, L)
        Real rows, with at most 400 columns. They are used as given: centre and whiten them
        first if ``S(u, u, u)`` is to be the skewness along a unit vector u.
    n_jobs : int, default=None
        Workers that share the blocks of rows. The result does not depend on it.

    Returns
    -------
    S : ndarray of shape (L, L, L)
        Symmetric in all three indices.

    See Also
    --------
    tensor_eigenpairs : The directions in which it is stationary.

    Examples
    --------
    >>> from skradar import coskewness
    >>> coskewness([[2.0], [-1.0], [-1.0]])
    array([[[2.]]])
    """
    rows = check_data(
        Z, ["samples"], name="Z", caller="coskewness", allow_complex=False, keep_integers=True
    )
    n_rows, size = rows.shape
    if size > _MAX_COLUMNS:
        raise ValueError(
            f"Z has {size} columns, but the tensor is limited to {_MAX_COLUMNS}. Transpose Z if "
            "its rows are not samples, reduce it with PCA, or use PPSA, which needs no tensor."
        )

    def moments(block: Array) -> Array:
        return packed_moments(block.astype(np.float64, order="C"))

    with np.errstate(over="ignore", invalid="ignore"):
        packed = fold_blocks(moments, row_blocks(rows[None]), n_jobs) / n_rows
    if not np.isfinite(packed).all():
        raise ValueError("The third moments of Z overflow: whiten or rescale Z.")
    return unpack(packed, size)[0]
