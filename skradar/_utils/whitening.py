"""Whitening of a batch of dwells in double precision, with a relative rank cut."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skradar._utils.factorisations import eigh
from skradar._utils.row_blocks import centre, fold_blocks, row_blocks, sum_of_products
from skradar._utils.validation import Array

# A covariance squares the condition number. Past this spread of its eigenvalues it would cost
# more than half of the digits, so the rows are factorised instead.
_MAX_SPREAD = 1e8
_TINY, _HUGE = 1e-290, 1e290
# A direction weaker than this share of its columns' size holds rounding error alone.
_ROUNDING = {"single": 1e-6, "double": 1e-13}


class Whitening(NamedTuple):
    """``matrix @ (row - mean)`` is white, and ``inverse`` undoes ``matrix``.

    Only the first ``rank`` directions of each dwell are meaningful.
    """

    mean: Array  # (n_dwells, n_columns, 1)
    matrix: Array  # (n_dwells, max_rank, n_columns)
    inverse: Array  # (n_dwells, n_columns, max_rank)
    rank: Array  # (n_dwells,)


def fit_whitening(batch: Array, max_rank: int, n_jobs: int | None) -> Whitening:
    """Whiten each dwell of ``(n_dwells, n_rows, n_columns)`` along its principal axes.

    The strongest comes first. Where chance alone tells them apart, any axes serve.
    """
    n_dwells, n_rows, n_columns = batch.shape
    rounding = _ROUNDING["single" if batch.dtype.char in "fF" else "double"]
    if n_rows <= n_columns:
        return _from_rows(batch, max_rank, rounding, n_jobs)
    with np.errstate(all="ignore"):  # Dwells that overflow are done again below.
        mean, covariance = _mean_and_covariance(batch, n_jobs)
        variances, matrix, inverse = _factorise(covariance, max_rank, n_rows)
        offsets = np.vecdot(mean.mT, mean.mT).real.tolist()
    whitening = Whitening(mean, matrix, inverse, np.array([max_rank] * n_dwells))
    are_accurate = [
        min(own) > max(own) / _MAX_SPREAD + rounding**2 * offset + _TINY
        for own, (offset,) in zip(variances.tolist(), offsets, strict=True)
    ]
    if all(are_accurate):
        return whitening
    accurate = np.array(are_accurate)
    redone = _from_rows(batch[~accurate] if accurate.any() else batch, max_rank, rounding, n_jobs)
    for field, values in zip(whitening, redone, strict=True):
        field[~accurate] = values
    return whitening


def _factorise(covariance: Array, max_rank: int, n_rows: int) -> tuple[Array, Array, Array]:
    """Return the variances that whitening divides by, its matrix and the inverse."""
    size = covariance.shape[1]
    total = covariance.trace(axis1=1, axis2=2).real[:, None, None]
    if not sum(total.ravel().tolist()) < _HUGE:
        np.copyto(covariance, 0, where=~(total < _HUGE))
    shares = (covariance / total).reshape(len(covariance), -1)
    is_flat = np.vecdot(shares, shares).real < 1.02 / size + 1.5 / n_rows
    if max_rank < size or not np.count_nonzero(is_flat):
        return _principal(covariance, max_rank)
    # A triangular factor costs a third as much. The ridge lets a singular matrix through.
    root = np.linalg.cholesky((covariance + 1e-14 * total * np.eye(size))[is_flat])
    flat = root.diagonal(axis1=1, axis2=2).real ** 2, np.linalg.inv(root), root
    if is_flat.all():
        return flat
    found = np.empty(covariance.shape[:2]), np.empty_like(covariance), np.empty_like(covariance)
    for whole, one, other in zip(found, flat, _principal(covariance[~is_flat], size), strict=True):
        whole[is_flat], whole[~is_flat] = one, other
    return found


def _principal(covariance: Array, max_rank: int) -> tuple[Array, Array, Array]:
    variances, axes = eigh(covariance)
    variances, axes = variances[:, : -max_rank - 1 : -1], axes[..., : -max_rank - 1 : -1]
    return variances, *_matrix_and_inverse(axes, np.sqrt(variances))


def _mean_and_covariance(batch: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """Return both from one pass, taking moments about the mean of the first block."""
    n_rows = batch.shape[1]
    blocks = row_blocks(batch)
    size = blocks[0].shape[2]
    guess = blocks[0] @ np.full((size, 1), 1 / size)
    if len(blocks) == 1:
        rows = centre(blocks[0], guess)
        return guess, sum_of_products(rows, rows.conj()) / n_rows
    ones = np.ones((1, 1, size))

    def moments(block: Array) -> Array:
        with np.errstate(all="ignore"):  # Worker threads do not inherit the caller's state.
            rows = centre(block, guess)
            total = sum_of_products(rows, ones[..., : rows.shape[2]])
            return np.concatenate([total, sum_of_products(rows, rows.conj())], axis=2)

    total = fold_blocks(moments, blocks, n_jobs) / n_rows
    offset = total[..., :1]
    return guess + offset, total[..., 1:] - offset * offset.conj().mT


def _from_rows(batch: Array, max_rank: int, rounding: float, n_jobs: int | None) -> Whitening:
    """Whiten by a blocked QR factorisation and an SVD, at any scale and condition."""
    _, n_rows, n_columns = batch.shape
    blocks = row_blocks(batch)
    double = np.result_type(batch, np.float64)

    def peaks(block: Array) -> Array:
        return np.abs(block.astype(double, order="C")).max(axis=2, keepdims=True)

    unit = fold_blocks(peaks, blocks, n_jobs, np.maximum)
    unit[unit == 0] = 1
    if not _TINY <= unit.min() <= unit.max() <= _HUGE:
        raise ValueError(
            f"X has a column whose size is outside {_TINY:g} to {_HUGE:g}, "
            "where its filters would overflow: rescale X."
        )

    def scaled(block: Array) -> Array:
        return np.multiply(block, 1 / unit, order="C")

    def triangle(block: Array) -> Array:
        return _triangular_factor((scaled(block) - mean).mT)

    def merge(upper: Array, lower: Array) -> Array:
        return _triangular_factor(np.concatenate([upper, lower], axis=1))

    mean = fold_blocks(lambda block: scaled(block).sum(2, keepdims=True), blocks, n_jobs) / n_rows
    root = fold_blocks(triangle, blocks, n_jobs, merge).mT / np.sqrt(n_rows)
    size = unit * np.hypot(np.linalg.norm(root, axis=2, keepdims=True), np.abs(mean))
    if max_rank < min(n_columns, n_rows - 1):
        # The strongest directions are wanted, so the columns must keep their relative sizes.
        size = size.max(axis=1, keepdims=True)
    size[size == 0] = 1
    axes, spreads, _ = np.linalg.svd(root * (unit / size), full_matrices=False)
    axes, spreads = axes[..., :max_rank], spreads[:, :max_rank]
    real = spreads > rounding
    matrix, inverse = _matrix_and_inverse(axes * real[:, None], np.where(real, spreads, 1))
    return Whitening(mean * unit, matrix / size.mT, inverse * size, real.sum(axis=1))


def _triangular_factor(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def settle_phases(columns: Array) -> Array:
    """Give each column the sign or phase that is positive along one arbitrary, fixed vector."""
    reference = _arbitrary_vector(columns.shape[1]) @ columns
    return columns * np.sign(reference + _TINY).conj()[:, None]


@lru_cache(maxsize=8)
def _arbitrary_vector(size: int) -> Array:
    return np.sqrt(np.arange(2.0, size + 2))


def _matrix_and_inverse(axes: Array, spreads: Array) -> tuple[Array, Array]:
    axes = settle_phases(axes)  # LAPACK leaves them to rounding.
    return (axes / spreads[:, None]).conj().mT, axes * spreads[:, None]
