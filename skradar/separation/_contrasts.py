"""The measures of non-Gaussianity that the solvers maximise.

Directions are unit rows ``U`` of shape ``(n_dwells, n_directions, rank)``, and their outputs are
``Y = U @ Z``. A *field* maps U to the fixed-point images G, which is ``S(u, u)`` for skewness.
The contrast of a direction is ``<u, g>``, and an eigenvector is parallel to its image.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from skradar._utils.parallel import TASK_VALUES, run_step
from skradar._utils.row_blocks import (
    MIN_SHARED_PRODUCTS,
    READING_COST,
    WhitenedRows,
    sum_of_products,
)
from skradar._utils.validation import Array

# Newton's step would subtract 1.5 E|y| u. Less keeps the iteration climbing on Gaussian rows.
_MAGNITUDE_SHIFT = 1.2
_MEAN_RAYLEIGH = np.sqrt(np.pi) / 2


class Contrast(NamedTuple):
    """A contrast's name, its power of y, and its law along a fixed direction of Gaussian rows."""

    name: str
    order: int
    gaussian_mean: float
    gaussian_spread: float  # The standard deviation, times the root of the number of rows.


SKEWNESS = Contrast("skewness", 3, 0.0, np.sqrt(6))
# Circular data have no third moments, so complex rows use E|y|^3 - 1.2 E|y|.
MAGNITUDE = Contrast("magnitude", 3, (1.5 - _MAGNITUDE_SHIFT) * _MEAN_RAYLEIGH, 0.65)
KURTOSIS = Contrast("kurtosis", 4, 0.0, np.sqrt(24))
COMPLEX_KURTOSIS = Contrast("kurtosis", 4, 0.0, 2.0)


def choose_contrast(order: int, is_complex: bool) -> Contrast:
    """Return the contrast of order 3 or 4 for real or complex rows."""
    if order == 3:
        return MAGNITUDE if is_complex else SKEWNESS
    return COMPLEX_KURTOSIS if is_complex else KURTOSIS


def inner(first: Array, second: Array) -> Array:
    """Return the real inner products of rows, keeping the last axis."""
    return np.vecdot(first, second, keepdims=True).real  # type: ignore[call-overload]


def _contract(directions: Array, slab: Array) -> Array:
    """Return the entries of ``S(u, u)`` that a slab ``(n_dwells, L, n_entries * L)`` of S gives."""
    n_dwells, count, size = directions.shape
    return np.matvec((directions @ slab).reshape(n_dwells, count, -1, size), directions)


class TensorField:
    """The skewness field of tensors ``(n_dwells, L, L, L)``, which needs no pass over rows."""

    contrast = SKEWNESS
    many_directions = 32  # Enough to repay picking out those whose images are wanted.

    def __init__(self, tensor: Array, n_jobs: int | None = None) -> None:
        self._tensor, self._n_jobs = tensor, n_jobs
        self._unfolded = tensor.reshape(*tensor.shape[:2], -1)

    def __call__(self, directions: Array) -> Array:
        _, count, size = directions.shape
        narrow = directions.astype(self._tensor.dtype, copy=False)
        if (count + READING_COST) * size**3 < 2 * MIN_SHARED_PRODUCTS:
            return _contract(narrow, self._unfolded).astype(float, copy=False)
        # An even number of slabs is shared out, whatever n_jobs is.
        slabs = np.array_split(self._tensor, 2 * ceil(size**3 / (4 * TASK_VALUES)), axis=1)
        tasks = [(narrow, slab.reshape(len(slab), -1, size).mT) for slab in slabs if slab.size]
        return np.concatenate(run_step(_contract, tasks, self._n_jobs), axis=2, dtype=float)

    def values(self, directions: Array) -> Array:
        """Return the contrasts ``(n_dwells, n_directions, 1)``."""
        return inner(directions, self(directions))

    def source_matrix(self) -> Array:
        """Return the sum of the squares of the slices, which averages out their noise."""
        return (self._unfolded @ self._unfolded.mT).astype(np.float64, copy=False)

    def slice_along(self, vector: Array) -> Array:
        """Return the matrices ``S(v, ., .)``."""
        product = vector.astype(self._tensor.dtype, copy=False) @ self._unfolded
        return product.reshape(self._tensor.shape[:3]).astype(np.float64, copy=False)


class RowField:
    """The field of any contrast, computed from the whitened rows without a tensor."""

    many_directions = 20

    def __init__(self, rows: WhitenedRows, contrast: Contrast) -> None:
        self._rows = rows
        self.contrast = contrast
        self._pseudo_covariance = None
        if contrast is COMPLEX_KURTOSIS:
            self._pseudo_covariance = rows.mean(lambda Z: Z @ Z.mT)

    def __call__(self, directions: Array) -> Array:
        narrow = directions.astype(self._rows.dtype, copy=False)
        contrast = self.contrast

        def images(Z: Array) -> Array:
            Y = narrow @ Z if Z.strides[2] == Z.itemsize else (Z.mT @ narrow.mT).mT  # As Z lies.
            if contrast is SKEWNESS:
                return sum_of_products(np.square(Y, out=Y), Z)
            size = np.abs(Y)
            Y *= size if contrast is MAGNITUDE else np.square(size, out=size)
            total = sum_of_products(Y.conj(), Z).conj()
            if contrast is MAGNITUDE:
                total -= _MAGNITUDE_SHIFT * size.sum(axis=2, keepdims=True) * narrow
            return total

        moments = self._rows.mean(images, directions.shape[1])
        return moments if contrast.order == 3 else moments - self._gaussian_part(directions)

    def _gaussian_part(self, directions: Array) -> Array:
        """Return what turns the fourth moment's field into the fourth cumulant's."""
        if self._pseudo_covariance is None:
            return 3 * directions
        paired = directions @ self._pseudo_covariance
        return 2 * directions + (paired * directions).sum(axis=2, keepdims=True) * paired.conj()

    def values(self, directions: Array) -> Array:
        """Return the contrasts ``(n_dwells, n_directions, 1)``."""
        if self.contrast.order == 4:
            return inner(directions, self(directions))
        narrow = directions.astype(self._rows.dtype, copy=False)

        def sums(Z: Array) -> Array:  # Half the work of the field, for every output of a stack.
            Y = narrow @ Z
            if self.contrast is SKEWNESS:
                return inner(Y, Y * Y)
            size = np.abs(Y)
            return inner(size, size * size - _MAGNITUDE_SHIFT)

        return self._rows.mean(sums)

    def source_matrix(self) -> Array:
        """Return the slice along the trace ``v_i = sum_j S_ijj`` of real rows, in two passes."""
        trace = self._rows.mean(lambda Z: np.einsum("bln,bln->bn", Z, Z)[:, None] @ Z.mT, 1)
        return self.slice_along(trace)

    def slice_along(self, vector: Array) -> Array:
        """Return the matrices ``S(v, ., .)`` of real rows."""
        narrow = vector.astype(self._rows.dtype, copy=False)
        return self._rows.mean(lambda Z: (Z * (narrow @ Z)) @ Z.mT)


class CentredField(RowField):
    """The skewness field of rows that are only centred: it whitens the directions instead."""

    def __init__(self, rows: WhitenedRows, matrix: Array) -> None:
        super().__init__(rows, SKEWNESS)
        self._matrix = matrix

    def __call__(self, directions: Array) -> Array:
        return super().__call__(directions @ self._matrix) @ self._matrix.mT

    def values(self, directions: Array) -> Array:
        """Return the contrasts ``(n_dwells, n_directions, 1)``."""
        return super().values(directions @ self._matrix)


Field = TensorField | RowField
