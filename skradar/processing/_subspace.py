"""Clutter as the strongest singular components of a dwell."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from skradar._utils.arrays import as_double, in_precision_of
from skradar._utils.covariance import check_size, decompose, power_off_axes
from skradar._utils.dwells import Kernel, cell_blocks, live_cells, map_dwells
from skradar._utils.movers import find_movers
from skradar._utils.training import peak_ratios, residual_share, train, uneven_rank
from skradar._utils.validation import (
    DWELLS,
    Array,
    check_data,
    check_integer,
    check_option,
    check_real,
)
from skradar.processing._dwell_step import DwellStep


def remove_subspace(stack: Array, rank: int | None, protect_targets: bool) -> Array:
    """Project each dwell off its ``rank`` strongest axes, or off all that stand over the noise."""
    training = train(stack, protect_targets)
    covariance = training.covariance
    found = uneven_rank(training) if protect_targets and rank is None else covariance.rank
    basis = covariance.leading_axes(found if rank is None else rank)
    output = np.empty(stack.shape, in_precision_of(basis[:0], stack).dtype)
    for block in cell_blocks(stack):
        rows = as_double(stack[:, block])
        np.subtract(rows, rows @ basis @ basis.conj().mT, out=output[:, block])
    if protect_targets and rank is None and basis.size:
        # The strongest cells draw the axes to themselves and lose their noise, which would lower
        # the threshold of their neighbours.
        leverage = power_off_axes(training.levelled, covariance, found)[1]
        share = residual_share(leverage, training.kept, training.redundancy)
        output /= np.sqrt(np.minimum(share / 0.8, 1))[..., None]
    if protect_targets:
        # An axis that a mover shares with its own sidelobes, or with far weaker clutter, is its.
        live = live_cells(stack)
        weights, ratios = peak_ratios(training.levelled, basis / covariance.scale, live)
        dwells, cells = np.nonzero(ratios.any(axis=2) & ~training.kept)
        weights *= (ratios > 1) * covariance.scale / training.gain
        for dwell, cell in zip(dwells, cells, strict=True):
            output[dwell, cell] += basis[dwell].conj() @ weights[dwell, cell]
        for mover in find_movers(stack, training):
            place, echoes, axes = (mover.dwell, mover.cells), mover.echoes, basis[mover.dwell]
            output[place] += (echoes - output[place]) @ axes @ axes.conj().T
    return output


class SubspaceClutterFilter(OneToOneFeatureMixin, DwellStep):
    """The SVD clutter filter: remove the slow-time patterns that many cells of a dwell share.

    It needs no geometry. Columns keep their meaning, so `DopplerFilterBank` can follow.

    Parameters
    ----------
    rank : int, optional
        Components to remove. The default is, in each dwell, all that stand over white noise,
        which always leaves the weakest.
    protect_targets : bool, default=True
        Learn the clutter without the cells that are unlike all others, and leave a mover the
        components in which it stands far over its neighbours. False gives the plain truncated
        SVD, which takes a strong target for clutter and removes it.
    n_jobs : int, optional
        Workers that share the dwells of a stack. None means one, and -1 all cores.
    verbose : bool, default=False
        Count blocks of dwells on standard error.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    PulseCanceller : A fixed notch at zero Doppler.
    SMI : Null the clutter and filter in Doppler at once.

    References
    ----------
    .. [1] I. P. Kirsteins and D. W. Tufts, "Adaptive detection using low rank approximation to a
       data matrix", IEEE Transactions on Aerospace and Electronic Systems, 30(1), 55-67, 1994.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, y = make_dwells(scene="ground", random_state=0)
    >>> power = np.sum(np.abs(SubspaceClutterFilter().transform(X)) ** 2, axis=1)
    >>> sorted(np.argsort(power)[-2:].tolist()) == np.flatnonzero(y).tolist()
    True
    """

    def __init__(
        self,
        rank: int | None = None,
        *,
        protect_targets: bool = True,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.rank = rank
        self.protect_targets = protect_targets
        self.n_jobs = n_jobs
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
    covariance = decompose(stack)
    held = np.cumsum(covariance.energies, axis=2)
    rank = 1 + (held < energy * held[..., -1:]).sum(axis=2, keepdims=True)
    basis = covariance.leading_axes(rank) / covariance.scale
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
        Echoes or a stack.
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
