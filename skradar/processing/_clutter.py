"""Clutter as the strongest singular components of a dwell."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from skradar._validation import DWELLS, Array, check_data, check_integer, check_option, check_real
from skradar.processing._dwell_step import (
    DwellStep,
    Kernel,
    as_double,
    cell_blocks,
    in_precision_of,
    map_dwells,
)
from skradar.processing._leave_out import (
    ROUNDING,
    check_size,
    leave_out_distances,
    loaded_energies,
    principal_axes,
    split_spectrum,
)

# A cell with this many times the median cell's distance may hold a target.
_OUTLIER_RATIO = 3.0


def _leading_axes(energies: Array, axes: Array, rank: Array) -> Array:
    """Return each dwell's first ``rank`` axes, with zeros in place of the others."""
    leading = (np.arange(energies.shape[1]) < rank) & (energies > ROUNDING)
    return (axes * leading[:, None, :])[..., : int(rank.max())]


def _clutter_basis(stack: Array, rank: int | None, kept: Array | None) -> tuple[Array, Array]:
    """Return the clutter's axes (n_dwells, n_columns, rank), and their singular values."""
    energies, axes, scale = principal_axes(stack, kept)
    n_rows = stack.shape[1] if kept is None else kept.sum(axis=1)
    ranks = split_spectrum(energies, n_rows, stack.shape[2])[0] if rank is None else np.array(rank)
    basis = _leading_axes(energies, axes, ranks)
    return basis, np.sqrt(np.maximum(energies[:, None, : basis.shape[2]], ROUNDING)) * scale


def _is_ordinary(distances: Array, live: Array) -> Array:
    """Mark the cells whose distance is near that of their dwell's median ``live`` cell."""
    ordered = np.sort(np.where(live, distances, np.inf), axis=1)
    median = np.take_along_axis(ordered, live.sum(axis=1, keepdims=True) // 2, axis=1)
    return distances <= _OUTLIER_RATIO * median


def _basis_without_targets(stack: Array, rank: int | None) -> Array:
    """Return the clutter's axes, learnt from the cells that are not unlike all the others."""
    energies, axes, scale = principal_axes(stack)
    energies, _ = loaded_energies(energies, stack.shape, 1.0)
    live = stack.any(axis=2)
    whitener = axes / np.sqrt(energies[:, None, :]) / scale
    kept = _is_ordinary(leave_out_distances(stack, whitener, 0), live)
    basis, values = _clutter_basis(stack, rank, kept)
    # A cell that is merely strong in clutter must train too, or the basis' error leaks from it.
    misfit = np.empty(kept.shape)
    for block in cell_blocks(stack):
        rows = as_double(stack[:, block])
        weights = rows @ basis
        residual, weights = (rows - weights @ basis.conj().mT) / scale, weights / values
        misfit[:, block] = np.vecdot(residual, residual).real / (
            1 + np.vecdot(weights, weights).real
        )
    explained = _is_ordinary(misfit, live) & ~kept
    if not explained.any():
        return basis
    return _clutter_basis(stack, rank, kept | explained)[0]


def remove_subspace(stack: Array, rank: int | None, protect_targets: bool) -> Array:
    """Project each dwell off its ``rank`` strongest axes, or off all that stand over the noise."""
    if protect_targets:
        basis = _basis_without_targets(stack, rank)
    else:
        basis, _ = _clutter_basis(stack, rank, None)
    output = np.empty(stack.shape, in_precision_of(basis[:0], stack).dtype)
    for block in cell_blocks(stack):
        rows = as_double(stack[:, block])
        np.subtract(rows, rows @ basis @ basis.conj().mT, out=output[:, block])
    return output


class SubspaceClutterFilter(DwellStep):
    """The SVD clutter filter: remove the slow-time patterns that many cells of a dwell share.

    It needs no geometry. Columns keep their meaning, so `DopplerFilterBank` can follow.

    Parameters
    ----------
    rank : int, optional
        Components to remove. The default is, in each dwell, all that stand over white noise.
    protect_targets : bool, default=True
        Learn the clutter without the cells that are unlike all others. False gives the plain
        truncated SVD, which takes a strong target for clutter and removes it.
    verbose : bool, default=False
        Count blocks of dwells on standard error.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, y = make_dwells(scene="ground", random_state=0)
    >>> power = np.sum(np.abs(SubspaceClutterFilter().transform(X)) ** 2, axis=1)
    >>> sorted(np.argsort(power)[-2:].tolist()) == np.flatnonzero(y).tolist()
    True
    """

    def __init__(
        self, rank: int | None = None, *, protect_targets: bool = True, verbose: bool = False
    ):
        self.rank = rank
        self.protect_targets = protect_targets
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        check_size(X)
        check_option("protect_targets", self.protect_targets, (False, True))
        if self.rank is not None and check_integer("rank", self.rank, 0) >= min(X.shape[-2:]):
            raise ValueError(
                f"rank={self.rank} would leave nothing of a dwell with n_samples = {X.shape[-2]} "
                f"cells and n_features = {X.shape[-1]} columns: keep it below both."
            )
        return partial(remove_subspace, rank=self.rank, protect_targets=self.protect_targets)


def _boundaries(stack: Array, energy: float) -> Array:
    energies, axes, scale = principal_axes(stack)
    held = np.cumsum(energies, axis=1)
    rank = 1 + (held < energy * held[:, -1:]).sum(axis=1, keepdims=True)
    basis = _leading_axes(energies, axes, rank) / scale
    parts = (as_double(stack[:, block]) @ basis for block in cell_blocks(stack))
    power = np.concatenate([np.vecdot(part, part).real for part in parts], axis=1)
    # Blanked cells have no level, and count for neither side.
    live = power > 0
    level = 10 * np.log10(np.where(live, power, 1.0))
    n_near = np.cumsum(live, axis=1)
    n_live = np.maximum(n_near[:, -1:], 1)
    level = live * (level - level.sum(axis=1, keepdims=True) / n_live)
    near_sum = np.cumsum(level, axis=1)
    step = near_sum * n_live / np.maximum(n_near * (n_live - n_near), 1)
    explained = np.where(step > 3.0, step * near_sum, 0.0)
    best = explained.max(axis=1)
    # A step that is five standard errors high is no accident of a flat background.
    is_real = best * (n_live[:, 0] - 2) > 25 * (np.vecdot(level, level) - best)
    return np.where(is_real & (best > 0), explained.argmax(axis=1) + 1, 0)


def find_clutter_boundary(X: ArrayLike, *, energy: float = 0.9) -> int | Array:
    """Split a dwell by SVD into a near clutter region and a far target region.

    The strongest singular components are taken for clutter. The boundary is the step down that
    best fits their power, in decibels, along range.

    Parameters
    ----------
    X : array-like of shape ([n_dwells,] n_cells, n_pulses)
    energy : float, default=0.9
        The share of the dwell's energy that the clutter components hold.

    Returns
    -------
    boundary : int, or ndarray of shape (n_dwells,)
        ``X[boundary:]`` is the target region. It is 0 where no clear step of 3 dB exists.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 20))
    >>> X[:80] *= 30
    >>> find_clutter_boundary(X)
    80
    """
    X = check_data(X, DWELLS, caller="find_clutter_boundary", keep_integers=True)
    check_size(X)
    energy = check_real("energy", energy, 0.0, 1.0, strict=True)
    boundaries = map_dwells(partial(_boundaries, energy=energy), X)
    return boundaries if X.ndim == 3 else int(boundaries)
