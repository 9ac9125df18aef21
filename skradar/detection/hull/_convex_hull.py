"""The one-class detector of the feature-based papers."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import spread_evenly
from skradar._utils.folds import Folds
from skradar._utils.labels import Labels
from skradar._utils.parallel import map_rows, rows_per_block, run_tasks
from skradar._utils.thresholds import check_reach
from skradar._utils.validation import Array, validate_input
from skradar.detection.calibration import BaseDetector
from skradar.detection.hull._gauge import fit_gauge

MAX_FEATURES = 32
# More samples than these hardly change the hull's shape. All of them set the threshold.
HULL_SAMPLES, HULL_ALARMS = 5000, 20


class ConvexHullDetector(BaseDetector):
    """Detect samples whose features lie outside the convex hull of the clutter's.

    The hull of the target-free samples is shrunk, by removing the vertices that hold the most
    volume, until a share ``pfa`` of them is outside [1]_. A sample's score is the factor by which
    that hull must grow about its centre to reach the sample, so 1 is on its surface. Fresh clutter
    falls outside far more often than ``pfa``, so the threshold comes from out-of-fold scores.

    Targets play no part in the fit. The hull is exact for up to five features. For more, up to
    32, it is bounded by 4096 of its tangent planes. It is learnt from at most 5000 samples, or
    ``20 / pfa`` if that is more.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per sample or range cell.
    directions : array-like of shape (n_features,), optional
        1 for a feature that targets raise, -1 for one that they lower, and 0 for either. The hull
        is then open on the other side, where it would spend false alarms for nothing. By default
        it is closed, as published. `SeaClutterFeatures` gives them as ``directions_``.
    cv : int, splitter or iterable of splits, default=5
        A number gives contiguous, unshuffled folds. For overlapping windows, pass ``groups``.
    pos_label : int, bool or str, optional
        The target's label, by default 1.
    ignore_label : int or str, optional
        A label whose samples are left out of the hull, the calibration and scoring.
    n_jobs : int, optional
        Workers that share the folds, and blocks of rows. The result does not depend on it.
    verbose : bool, default=False
        Count finished folds and blocks on standard error.

    Attributes
    ----------
    centre_ : ndarray of shape (n_features,)
        The point about which the hull grows.
    threshold_ : float
        The value of ``score_samples`` that a target must exceed.
    calibration_ : {"empirical", "tail"}
        Whether the threshold was read from the negatives or from a fit to their tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved, widened where alarms bunch in some folds.
    n_negatives_ : int
        The number of target-free samples that were scored.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    n_features_in_ : int
        The number of features.

    See Also
    --------
    SeaClutterFeatures : The features of the fractal and the two tri-feature detectors.
    FalseAlarmControl : A false alarm rate for any other one-class estimator.

    References
    ----------
    .. [1] P.-L. Shui, D.-C. Li and S.-W. Xu, "Tri-feature-based detection of floating small
       targets in sea clutter", IEEE Trans. Aerosp. Electron. Syst. 50(2), 1416-1430, 2014.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> detector = ConvexHullDetector(0.01, directions=[1, 0]).fit(rng.normal(size=(1000, 2)))
    >>> detector.predict([[0, 0], [6, 0], [-6, 0], [0, -6]])
    array([0, 1, 0, 1])
    """

    _layouts: ClassVar = ("samples", "stack")
    _learns = True

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        directions: ArrayLike | None = None,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.directions = directions
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        if np.iscomplexobj(np.asarray(X)) or np.asarray(X).shape[1:][-1:] > (MAX_FEATURES,):
            raise ValueError(
                f"Complex data not supported, nor over {MAX_FEATURES} columns: ConvexHullDetector "
                "takes a few real features. Put SeaClutterFeatures, or PCA, before it."
            )
        return validate_input(self, X, self._layouts, reset=reset, allow_complex=False)

    def _read_directions(self, n_features: int) -> Array:
        given = np.zeros(n_features) if self.directions is None else np.ravel(self.directions)
        if len(given) != n_features or not np.isin(given, (-1, 0, 1)).all():
            raise ValueError(
                f"directions must hold 1, -1 or 0 for each of the {n_features} features, "
                f"but is {self.directions!r}."
            )
        return given.astype(float)

    def _calibration_scores(
        self, X: Array, labels: Labels | None, folds: Folds, groups: ArrayLike | None
    ) -> Array:
        directions = self._read_directions(X.shape[-1])
        is_clutter = np.ones(X.shape[:-1], dtype=bool) if labels is None else labels.is_background
        check_reach(int(is_clutter.sum()), self.pfa)
        if not folds or not all(is_clutter[train].any() for train, _ in folds):
            raise ValueError(
                f"A fold of these {len(X)} sample(s) has no negatives to train on: give more "
                "target-free samples, or a smaller gap."
            )
        spans: list[Any] = [slice(None), *(train for train, _ in folds)]
        tasks = ((self._thin(X[rows][is_clutter[rows]]), self.pfa, directions) for rows in spans)
        progress = "ConvexHullDetector folds" if self.verbose else None
        self._gauge, *gauges = run_tasks(
            fit_gauge, tasks, len(spans), n_jobs=self.n_jobs, progress=progress, is_heavy=True
        )
        self.centre_ = self._gauge.centre
        scores = np.full(X.shape[:-1], np.nan)
        for gauge, (_, test) in zip(gauges, folds, strict=True):
            scores[test] = gauge(X[test].reshape(-1, X.shape[-1])).reshape(-1, *X.shape[1:-1])
        return scores

    def _thin(self, clutter: Array) -> Array:
        return clutter[spread_evenly(len(clutter), max(HULL_SAMPLES, int(HULL_ALARMS / self.pfa)))]

    def _statistic(self, X: Array) -> Array:
        points, size = X.reshape(-1, X.shape[-1]), 16 * rows_per_block(self._gauge.planes.shape[1])
        progress = "ConvexHullDetector" if self.verbose else None
        gauge: Any = self._gauge
        scores: Array = map_rows(gauge, points, size, n_jobs=self.n_jobs, progress=progress)
        return scores.reshape(X.shape[:-1])
