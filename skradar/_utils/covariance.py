"""The covariance of each dwell's rows: its axes, its clutter rank and its noise floor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skradar._utils.arrays import as_double, energy_of
from skradar._utils.dwells import cell_blocks
from skradar._utils.level import median_of
from skradar._utils.validation import Array

_MAX_DIMENSION = 8192
# Eigenvalues below this share of the largest are rounding.
_ROUNDING = 1e-26
# Up to this spread of its eigenvalues, a scatter matrix keeps ten digits of the least.
_MAX_SPREAD = 1e6


class Covariance(NamedTuple):
    """The scatter matrices of a stack, as axes and energies.

    Energies and ``noise`` are in units of ``scale ** 2``, so that no square overflows.
    """

    energies: Array  # (n_dwells, 1, n_axes), falling
    axes: Array  # (n_dwells, n_columns, n_axes); ``stack @ axes`` has orthogonal columns
    scale: Array  # (n_dwells, 1, 1)
    rank: Array  # (n_dwells, 1, 1): how many axes stand over the noise
    noise: Array  # (n_dwells, 1, 1): the energy of an axis that holds noise alone

    def of(self, dwells: Array | slice) -> "Covariance":
        """Return those of some dwells."""
        return Covariance(*(field[dwells] for field in self))

    def added(self, loading: float) -> Array:
        """Return what ``loading`` times the noise adds to every energy, which is never zero."""
        return np.maximum(loading * self.noise, 100 * _ROUNDING)

    def whitening(self, loading: float) -> Array:
        """Return the matrices that whiten rows by the loaded scatter."""
        return self.axes / np.sqrt(self.energies + self.added(loading)) / self.scale

    def over_noise(self, n_rows: Array, noise: Array, redundancy: Array) -> "Covariance":
        """Return this scatter of ``n_rows`` with its rank over noise of this amplitude."""
        power, (_, n_columns, n_axes) = (noise / self.scale) ** 2, self.axes.shape
        rank = _count_over_noise(self.energies, power, n_rows, n_columns * redundancy)
        # Were every axis clutter, nothing would tell it from noise.
        return self._replace(rank=np.minimum(rank, n_axes - 1), noise=n_rows * power)

    def leading_axes(self, rank: Array | int) -> Array:
        """Return each dwell's first ``rank`` axes, with zeros in place of the others."""
        leading = (np.arange(self.axes.shape[2]) < rank) & (self.energies > _ROUNDING)
        return (self.axes * leading)[..., : leading.sum(axis=2).max()]


def check_size(X: Array) -> None:
    """Refuse a dwell whose covariance would take too long to decompose."""
    if min(X.shape[-2:]) > _MAX_DIMENSION:
        raise ValueError(
            f"A dwell of shape {X.shape[-2:]} is too large to adapt to: cut it to at most "
            f"{_MAX_DIMENSION} columns with split_dwells."
        )


def _count_over_noise(
    energies: Array, power: Array, n_rows: Array, n_columns: Array | int
) -> Array:
    """Count the energies that white noise of this power cannot explain."""
    # Noise reaches the Marchenko-Pastur edge. The margin is for chance.
    edge = 1.5 * power * (np.sqrt(n_rows) + np.sqrt(n_columns)) ** 2
    return (energies > np.maximum(edge, _ROUNDING)).sum(axis=2, keepdims=True)


def parts_of(rows: Array) -> Array:
    """Return rows in double precision as real numbers, with those of a sample side by side.

    NumPy scales these several times as fast as it does complex ones.
    """
    rows = as_double(rows)
    return (rows if rows.strides[-1] == rows.itemsize else rows.copy()).view(float)


def scaled(rows: Array, factor: Array) -> Array:
    """Return each row times a real ``factor``, in double precision."""
    return (parts_of(rows) * factor).view(complex) if np.iscomplexobj(rows) else rows * factor


def _rows_of(stack: Array, kept: Array | None) -> Iterator[Array]:
    """Yield blocks of cells in double precision, each times its value in ``kept``."""
    for block in cell_blocks(stack, minimum=4 * stack.shape[2]):
        if kept is None or np.all(kept[:, block] == 1):
            yield as_double(stack[:, block])
        else:
            yield scaled(stack[:, block], 1.0 * kept[:, block, None])


def _scatter_of(stack: Array, kept: Array | None) -> Array:
    """Return the scatter matrices. BLAS halves its work on a real matrix times its transpose."""
    products: Any = sum(parts.mT @ parts for parts in map(parts_of, _rows_of(stack, kept)))
    if not np.iscomplexobj(stack):
        return products
    return products[:, ::2].view(complex) - 1j * products[:, 1::2].view(complex)


def _by_rows(stack: Array, kept: Array | None) -> tuple[Array, Array]:
    """Return singular values and axes without squaring the data's dynamic range."""
    factor: Array = np.empty((len(stack), 0, stack.shape[2]))
    for rows in _rows_of(stack, kept):
        factor = np.concatenate([factor, rows], axis=1)
        if factor.shape[1] > stack.shape[2]:
            factor = np.asarray(np.linalg.qr(factor, mode="r"))
    if not np.isfinite(factor).all():
        raise ValueError("The covariance overflows on values of this size: scale X nearer to 1.")
    _, values, directions = np.linalg.svd(factor, full_matrices=False)
    return values, directions.conj().mT


def _by_scatter(stack: Array, kept: Array | None) -> tuple[Array, Array]:
    """Return the same from the scatter matrix, which is quicker, where that is accurate."""
    with np.errstate(all="ignore"):
        scatter = _scatter_of(stack, kept)
        size = np.abs(scatter).max(axis=(1, 2))
    is_tame = (size > 1e-200) & (size < 1e200)
    values, axes = np.zeros(scatter.shape[:2]), np.empty_like(scatter)
    # A corner shows most hopeless matrices for a small part of the cost.
    corner = slice(stack.shape[2] // 4 + 1)
    inner = np.linalg.eigvalsh(scatter[:, corner, corner][is_tame])
    is_tame[is_tame] = inner[:, 0] > inner[:, -1] / _MAX_SPREAD
    energies, vectors = np.linalg.eigh(scatter[is_tame])
    values[is_tame], axes[is_tame] = np.sqrt(np.abs(energies[:, ::-1])), vectors[..., ::-1]
    again = values[:, -1] <= values[:, 0] / np.sqrt(_MAX_SPREAD)
    if again.any():
        dwells = slice(None) if again.all() else again
        values[again], axes[again] = _by_rows(stack[dwells], None if kept is None else kept[dwells])
    return values, axes


def decompose(stack: Array, kept: Array | None = None, *floor: Array) -> Covariance:
    """Decompose the rows of each dwell, or those that ``kept`` (n_dwells, n_cells) marks.

    Without ``floor``, ``kept`` may hold a gain for each cell. ``floor`` is the noise's amplitude
    and redundancy, as `Covariance.over_noise` takes them.
    """
    values, axes = (_by_scatter if stack.shape[1] > stack.shape[2] else _by_rows)(stack, kept)
    scale = np.where(values[:, None, :1] > 0, values[:, None, :1], 1.0)
    energies = (values[:, None] / scale) ** 2
    rank = (energies > _ROUNDING).sum(axis=2, keepdims=True)
    covariance = Covariance(energies, axes, scale, rank, np.zeros_like(scale))
    if not floor:
        return covariance
    assert kept is not None
    return covariance.over_noise(kept.sum(axis=1)[:, None, None], *floor)


def power_off_axes(stack: Array, covariance: Covariance, rank: Array) -> tuple[Array, Array]:
    """Return each cell's power off the first ``rank`` axes, and its leverage along them."""
    axes, (_, n_columns, n_axes) = covariance.axes / covariance.scale, covariance.axes.shape
    is_leading = (np.arange(n_axes) < rank) & (covariance.energies > _ROUNDING)
    inverse = is_leading / (covariance.energies + covariance.added(0))
    # One product adds up the squares of the real and imaginary parts, for both results.
    sums = np.concatenate([~is_leading, inverse], axis=1).repeat(axes.itemsize // 8, axis=2).mT
    result = np.zeros((*stack.shape[:2], 2))
    for block in cell_blocks(stack):
        if not is_leading.any():
            result[:, block, 0] = energy_of(scaled(stack[:, block], 1 / covariance.scale))
            continue
        weights = stack[:, block] @ axes
        result[:, block] = np.square(parts_of(weights)) @ sums
        if n_axes < n_columns:
            unseen = stack[:, block] / covariance.scale - weights @ covariance.axes.conj().mT
            result[:, block, 0] += energy_of(unseen)
    return result[..., 0].copy(), result[..., 1].copy()


def noise_amplitude(stack: Array, live: Array) -> Array:
    """Estimate each dwell's noise amplitude from its ``live`` cells, shape (n_dwells, 1, 1).

    Half of the cells find the weakest axes, and the others measure the power along them. The
    smallest eigenvalues would not do: where range is oversampled, they fall far below the noise.
    """
    n_columns = stack.shape[2]
    position = (np.cumsum(live, axis=1) - 1) / np.maximum(live.sum(axis=1, keepdims=True), 1)
    finders = live & ((8 * position).astype(int) % 2 == 0)
    half, n_finders = decompose(stack, finders), finders.sum(axis=1)[:, None, None]
    # Dead or duplicated columns are no noise floor, but data that are mostly so have no noise.
    has_dead = (2 * half.rank > n_columns) & (half.rank < n_finders)
    n_axes = np.where(has_dead, half.rank, n_columns)
    n_strong = np.minimum(half.rank, n_axes - np.maximum(n_axes // 8, 1))
    power = median_of(power_off_axes(stack, half, n_strong)[0], live & ~finders)[..., None]
    # The median of a chi-square law lies this far below its mean (Wilson and Hilferty).
    freedom = (n_axes - n_strong) * (2 if np.iscomplexobj(stack) else 1)
    power /= (n_axes - n_strong) * (1 - 2 / (9 * freedom)) ** 3
    # Clutter leaks past axes that are estimated from few cells.
    leak = _count_over_noise(half.energies, power, n_finders, n_columns) / np.maximum(n_finders, 1)
    return half.scale * np.sqrt(power * np.maximum(1 - leak, 0.5))
