"""NumPy's factorisations of stacks of matrices, without its overhead on one small, real matrix.

There the wrapper takes as long as LAPACK does. Larger matrices stay with NumPy, because SciPy's
BLAS has threads of its own, which would compete with NumPy's.
"""

from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgesdd, dgesv, dsyevd

from skradar._utils.validation import Array

_MAX_SMALL_VALUES = 24**2
_MAX_SERIAL_SOLVE = 96**2  # OpenBLAS solves up to about this size on one thread.
MIN_GRAM_ROWS, _PLAIN_GRAM_SPREAD, _MAX_GRAM_SPREAD = 12, 1e10, 1e14


def _is_small(matrices: Array, most: int = _MAX_SMALL_VALUES) -> bool:
    return len(matrices) == 1 and matrices.size <= most and matrices.dtype.char == "d"


def add_to_diagonal(matrices: Array, value: float) -> Array:
    """Return square matrices with a number added to their diagonals."""
    return matrices + _diagonal(matrices.shape[-1], value)


@lru_cache(maxsize=8)
def _diagonal(size: int, value: float) -> Array:
    return value * np.eye(size)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues of Hermitian matrices, and their eigenvectors in columns."""
    if _is_small(matrices):
        values, vectors, has_failed = dsyevd(matrices[0], lower=1)
        if not has_failed:
            return values[None], vectors[None]
    return np.linalg.eigh(matrices)


def polar_factor(matrices: Array) -> Array:
    """Return the nearest matrices with orthonormal rows."""
    if _is_small(matrices):
        left, _, right, has_failed = dgesdd(matrices[0], full_matrices=0)
        if not has_failed:
            return left.dot(right)[None]
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


def rough_polar_factor(matrices: Array) -> Array:
    """Return the same to six digits, for a quarter less: by the Gram matrix, if that is tame."""
    if len(matrices) == 1 and matrices.shape[1] >= MIN_GRAM_ROWS:
        rows = matrices[0]
        (values,), (vectors,) = eigh(rows.dot(rows.conj().T)[None])
        if values[0] > values[-1] / _MAX_GRAM_SPREAD:
            rows = (vectors / np.sqrt(values)).dot(vectors.conj().T.dot(rows))
            if values[0] < values[-1] / _PLAIN_GRAM_SPREAD:  # Newton and Schulz double the digits.
                rows = 1.5 * rows - 0.5 * rows.dot(rows.conj().T).dot(rows)
            return rows[None]
    return polar_factor(matrices)


def solve_linear(matrices: Array, right_sides: Array) -> Array:
    """Return ``inv(matrices) @ right_sides``, for two stacks of one length and type."""
    if _is_small(matrices, _MAX_SERIAL_SOLVE):
        _, _, solution, has_failed = dgesv(matrices[0], right_sides[0])
        if not has_failed:
            return solution[None]
    return np.linalg.solve(matrices, right_sides)
