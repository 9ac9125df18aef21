"""A detector of cells that are unlike the rest of their dwell."""

from typing import Any

import numpy as np
from scipy.special import betaincinv

from skradar._utils.arrays import power_of
from skradar._utils.leave_out import count_training, leave_out
from skradar._utils.validation import Array
from skradar.detection.dwell._covariance_detector import CovarianceDetector, whitening_of
from skradar.detection.dwell._homogeneous import Homogeneous


def _hotelling_limit(rate: Any, freedom: Any, rank: Any, is_complex: bool) -> Array:
    """Return what a chi-square ratio, of ``rank`` and ``freedom`` samples, exceeds at a rate."""
    half = 1.0 if is_complex else 0.5
    with np.errstate(all="ignore"):
        limit = 1 / betaincinv(half * freedom, half * rank, rate) - 1
    return np.where((freedom > 0) & (rank > 0), limit, np.inf)


def _distances(rows: Array, offset: Array, kept: Array, n_guard: int) -> tuple[Array, Array]:
    """Return each row's distance from the mean of the others, and the rank of their covariance.

    A mean adds to every row in proportion to ``offset``. With that as one more column, leaving
    cells out of the scatter takes them out of the mean too.
    """
    weights = kept * offset[..., 0] ** 2
    size = np.sqrt(np.maximum(weights.sum(axis=1), 1e-300))[:, None, None]
    rows = np.concatenate([rows, offset / size], axis=2)
    whitening, rank = whitening_of(rows, kept)
    blocks = leave_out(rows, whitening, kept, n_guard, whitening[:, :0])
    distances = np.concatenate([forms.distance for _, forms in blocks], axis=1)
    of_mean = offset[..., 0] ** 2 / np.maximum(count_training(weights, n_guard), 1e-300)
    return np.maximum(distances - of_mean, 0.0) / (1 + of_mean), rank - 1


def _power_variance(noise: Array, redundancy: float) -> float:
    """Return the variance of one sample's power over a Gaussian one's, or 1 if chance explains it.

    Interference or a coarse converter raises it. Its samples show that long before a dwell's
    scores do, since there are many more of them. ``noise`` has zeros in the cells to leave out.
    """
    power, is_used = power_of(noise), noise.any(axis=2)
    if is_used.sum() < 2:
        return 1.0
    levels = power.sum(axis=(1, 2)) / np.maximum(is_used.sum(axis=1), 1)
    power = power[is_used] / levels[np.nonzero(is_used)[0], None]
    power = power[:, power.any(axis=0)]
    power /= power.mean(axis=0)
    gaussian = 1.0 if np.iscomplexobj(noise) else 2.0
    # What each cell adds to the excess, given that it also moves the mean.
    excess = np.mean((power - 1) ** 2 / gaussian - 2 * power + 1, axis=1)
    is_real = excess.mean() > 3.5 * excess.std() * np.sqrt(redundancy / len(excess))
    return 1 + float(excess.mean() * is_real)


class MahalanobisDetector(CovarianceDetector):
    """Detect range cells that lie far from the others, in the metric of their covariance.

    Each cell is measured against the mean and covariance of the other cells of its own dwell, less
    its guards. It needs no signature and no geometry, and it nulls clutter and jamming.

    The threshold is Hotelling's, for Gaussian cells of any one covariance, real or complex. Slopes
    and edges along range are measured in each dwell, and levelled. Clutter that is spiky, or
    changes with range, while the noise does not, is projected out. The fit measures the
    correlation along range, and raises the threshold if what is left is spiky, or its samples have
    a heavy tail. Magnitudes, powers and decibels need labels.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per range cell.
    n_guard : int, default=2
        Cells on each side that are left out of a cell's covariance. Where ``reference_step`` is a
        number, they are that many cells apart.
    reference_step : int or "auto", default="auto"
        Judge a cell against only every so-many-th cell, where range is tapered or oversampled.
        ``"auto"`` measures the correlation along range in the fit.
    protect_targets : bool, default=True
        Bring the cells to one level, and leave those that are unlike all others out of the
        covariance. False is the textbook detector, which needs an even background, and in which
        targets can mask each other.
    cv : int or splitter, default=5
        Folds of the labelled dwells. Where alarms bunch in some, ``pfa_interval_`` is widened.
    pos_label : int, bool or str, optional
        The target's label. By default it is 1 where that occurs, or else the larger number.
    ignore_label : int or str, optional
        A label for cells to leave out of calibration and scoring, such as a target's spill.
    n_jobs : int, optional
        Workers that share the dwells of a stack. None means one, and -1 all cores.
    verbose : bool, default=False
        Count blocks of dwells on standard error.

    Attributes
    ----------
    reference_step_ : int
        The distance between a cell's reference cells.
    threshold_ : float
        The threshold in dB above the one for a Gaussian background.
    calibration_ : {"analytic", "empirical", "tail"}
        Whether the threshold comes from theory, from labelled cells, or from a fitted tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved.
    n_negatives_ : int
        The number of cells labelled target-free that calibration saw.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    AdaptiveMatchedDetector : More sensitive, where the target has a steady Doppler.
    SMI : Adaptive filters for dwells with fewer cells than columns.

    References
    ----------
    .. [1] H. Hotelling, "The generalization of Student's ratio", The Annals of Mathematical
       Statistics, 2(3), 360-378, 1931.
    .. [2] I. S. Reed and X. Yu, "Adaptive multiple-band CFAR detection of an optical pattern with
       unknown spectral distribution", IEEE Transactions on Acoustics, Speech, and Signal
       Processing, 38(10), 1760-1770, 1990.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, y = make_dwells(scene="airborne", random_state=0)
    >>> np.flatnonzero(MahalanobisDetector(pfa=1e-5).fit_predict(X)).tolist()
    [96, 152]
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        n_guard: int = 2,
        reference_step: int | str = "auto",
        protect_targets: bool = True,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.n_guard = n_guard
        self.reference_step = reference_step
        self.protect_targets = protect_targets
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _excess(self, dwells: Homogeneous) -> Array:
        excess, reference = np.empty(dwells.kept.shape), self._reference
        for cells in reference.sets():
            kept = dwells.kept[cells]
            distances, rank = _distances(
                dwells.rows[cells], dwells.gain[cells], kept, reference.n_guard
            )
            freedom, surplus = reference.freedom(kept, rank)
            # Few pairs of counts occur, and the quantile is slow.
            pairs, inverse = np.unique(freedom + 1j * rank, return_inverse=True)
            limits = _hotelling_limit(self.pfa, pairs.real, pairs.imag, self._is_complex)
            excess[cells] = surplus * distances / limits[inverse]
        return excess

    def _allow_for(self, noise: Array) -> float:
        freedom, rank = self._typical
        if rank < noise.shape[2]:
            return (
                0.0  # Projecting uneven clutter out makes the samples uneven, but not the scores.
            )
        ranks = np.array([rank / _power_variance(noise, self._reference.redundancy), rank])
        heavy, plain = _hotelling_limit(self.pfa, freedom, ranks, self._is_complex) / ranks
        return float(10 * np.log10(heavy / plain))

    def _white_statistic(self, rows: Array) -> Array:
        return np.vecdot(rows, rows).real

    def _white_law(self, rates: Array | float, n_samples: float, rank: int) -> Array:
        # A cell is one of the samples, so its share of their energy has a beta law.
        limit = _hotelling_limit(rates, n_samples, rank, self._is_complex)
        return (n_samples + rank) / (1 + 1 / limit)

    def _gaussian_law(self, rates: Array, freedom: float, rank: int) -> Array:
        return _hotelling_limit(rates, freedom, rank, self._is_complex)
