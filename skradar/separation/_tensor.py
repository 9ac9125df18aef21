"""The coskewness tensor, accumulated over its distinct entries only."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from skradar._validation import Array, check_data
from skradar.separation._blocks import fold_blocks, row_blocks

_MAX_COLUMNS = 400


def packed_moments(block: Array) -> Array:
    """Sum ``z_i z_j z_k`` for i <= j <= k over a block ``(n_dwells, L, n_block)``.

    Each middle index j is one matrix product, which costs a sixth of the full tensor's work.
    """
    n_dwells, size, _ = block.shape
    parts = []
    for j in range(size):
        low, middle, high = block[:, : j + 1], block[:, j : j + 1], block[:, j:]
        product = (low * middle) @ high.mT if 2 * j < size else low @ (high * middle).mT
        parts.append(product.reshape(n_dwells, -1))
    return np.concatenate(parts, axis=1, dtype=np.float64)


@lru_cache(maxsize=8)
def _packed_positions(size: int) -> Array:
    index = np.arange(size, dtype=np.int32)
    a, b, c = index[:, None, None], index[:, None], index
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    middle = a + b + c - low - high
    counts = (index + 1) * (size - index)
    starts = (np.cumsum(counts) - counts).astype(np.int32)
    return starts[middle] + low * (size - middle) + high - middle


def unpack(packed: Array, size: int) -> Array:
    """Expand the output of `packed_moments` to ``(n_dwells, L, L, L)``."""
    return packed.take(_packed_positions(size), axis=1)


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
