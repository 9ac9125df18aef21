"""A false alarm rate for any classifier."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags

from skradar._utils.folds import Folds
from skradar._utils.inspection import final_step, label_options, learns, takes_pulses, target_scores
from skradar._utils.labels import RECODING, Labels, read_labels, read_sample_labels
from skradar._utils.out_of_fold import fit_out_of_fold
from skradar._utils.validation import Array, as_numeric, as_samples, check_finite
from skradar.detection.calibration._base import BaseDetector


def _check_weights(sample_weight: ArrayLike, n_samples: int) -> Array:
    weights = as_numeric(sample_weight, name="sample_weight")
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but one weight per sample, shape "
            f"({n_samples},), is needed."
        )
    check_finite(weights, name="sample_weight")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must hold no negative weight, and not all may be zero.")
    return weights


class FalseAlarmControl(MetaEstimatorMixin, BaseDetector):
    """Set the threshold of any scoring estimator or pipeline for a false alarm rate.

    A model scores its own training data too well, so the threshold comes from out-of-fold scores
    of the negatives. The estimator is then fitted on all the data. Leading pipeline steps that
    learn nothing and treat each sample by itself run once, not once per fold. If the model
    overfits, that last fit can move the rate by a quarter either way; more folds lessen this, and
    a frozen estimator with fresh negatives is free of it.

    With fewer than ``1 / pfa`` negatives, their tail is fitted, with an `ExtrapolationWarning`.
    With fewer than a tenth of that, the fit is refused. Tied scores lower the Pfa, never raise it.

    Parameters
    ----------
    estimator : estimator
        A classifier with ``decision_function`` or ``predict_proba``, an outlier detector, or a
        pipeline or search that ends in one; on series, features or stacks. One that is wrapped in
        ``sklearn.frozen.FrozenEstimator`` is not fitted again: give it negatives it has not seen.
    pfa : float, default=1e-3
        False alarm probability per row or range cell.
    cv : int, splitter or iterable of splits, default=5
        A number gives contiguous, unshuffled folds, which keep each of ``groups`` whole, and keep
        windows apart if the groups are their first pulses. Features and matrices do not show how
        long a window is, so they need ``BlockedKFold(gap=window_length)``.
    pos_label : int, bool or str, optional
        The target's label. By default it is the estimator's own, or else 1. Steps of the estimator
        whose ``pos_label`` is None inherit it, and one that disagrees is an error.
    ignore_label : int or str, optional
        A label whose rows or cells are left out. It is inherited in the same way.
    n_jobs : int, optional
        Folds to fit at once.
    verbose : bool, default=False
        Count the folds on standard error.

    Attributes
    ----------
    estimator_ : estimator
        The estimator, fitted on all the data.
    threshold_ : float
        The score that a target must exceed.
    calibration_ : {"empirical", "tail"}
        Whether the threshold was read from the negatives or from a fit to their tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved, widened where alarms bunch in some folds.
    n_negatives_ : int
        The number of negatives that were scored.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.

    See Also
    --------
    skradar.model_selection.compare_detectors : Cross-validate detectors at one measured Pfa.
    sklearn.model_selection.TunedThresholdClassifierCV : A threshold that maximises a metric.

    References
    ----------
    .. [1] X. Tong, Y. Feng and J. J. Li, "Neyman-Pearson classification algorithms and NP receiver
       operating characteristics", Science Advances 4(2), eaao1659, 2018.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng = np.random.default_rng(0)
    >>> y = np.repeat([0, 1], [5000, 500])
    >>> X = rng.normal(size=(5500, 3)) + 2 * y[:, None]
    >>> detector = FalseAlarmControl(LogisticRegression(), pfa=0.01).fit(X, y)
    >>> round(float(detector.predict(rng.normal(size=(100_000, 3))).mean()), 2)
    0.01
    """

    def __init__(
        self,
        estimator: Any,
        pfa: float = 1e-3,
        *,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.estimator = estimator
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the estimator, and set the threshold on its out-of-fold scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Whatever the estimator takes.
        y : array-like of shape (n_samples,) or (n_dwells, n_cells), optional
            Labels. Without them, every sample is taken for a negative.
        groups : array-like of shape (n_samples,), optional
            Groups for ``cv``, such as each window's first pulse.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for the estimator's ``fit``. ``pfa`` is a rate per row, so towards the
            threshold each negative counts once, unless its weight is zero.

        Returns
        -------
        self
            The fitted detector.
        """
        return self._fit(X, y, groups, sample_weight=sample_weight)

    def _validate(self, X: Any, reset: bool) -> Any:
        return as_samples(X)

    def _frozen_labels(self) -> Labels | None:
        """Negatives alone do not say what a frozen classifier calls a target; its classes do."""
        if not isinstance(self.estimator, FrozenEstimator):
            return None
        known = getattr(final_step(self.estimator), "classes_", None)
        options = label_options(self.estimator, self.pos_label, self.ignore_label)
        return None if known is None else read_labels(known, **options)

    def _read_labels(self, X: Any, y: ArrayLike) -> Labels:
        options = label_options(clone(self.estimator), self.pos_label, self.ignore_label)
        if (known := self._frozen_labels()) is not None:
            options["pos_label"] = known.target
        labels = read_sample_labels(y, X.shape, **options)
        if labels.may_be_recoded and labels.is_target.sum() > 1.25 * labels.is_background.sum() > 0:
            # A classifier learns either class equally well, so its scores cannot reveal a swap.
            warnings.warn(
                f"{labels.is_target.mean():.0%} of y is 1, the target. If the classes are swapped, "
                "set pos_label=0; if not, labels of True and False avoid this warning." + RECODING,
                stacklevel=4,
            )
        return labels

    def _record_fit(self, labels: Labels | None) -> None:
        super()._record_fit(self._frozen_labels() if labels is None else labels)

    def _calibration_scores(
        self,
        X: Any,
        labels: Labels | None,
        folds: Folds,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        weights = None if sample_weight is None else _check_weights(sample_weight, X.shape[0])
        if isinstance(self.estimator, FrozenEstimator):
            self.estimator_ = self.estimator
            scores = self._statistic(X)
            check_finite(scores, name="The estimator's score")
        else:
            self.estimator_, scores = fit_out_of_fold(
                self.estimator,
                X,
                labels,
                folds,
                groups,
                pfa=self.pfa,
                sample_weight=weights,
                n_jobs=self.n_jobs,
                progress="FalseAlarmControl fits" if self.verbose else None,
            )
        return scores if weights is None else np.where(weights > 0, scores.T, np.nan).T

    def _statistic(self, X: Any) -> Array:
        return target_scores(self.estimator_, X, self.pos_label_)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the estimator was fitted on."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if X had any."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.learns_statistic = learns(self.estimator)
        tags.takes_pulses = takes_pulses(self.estimator)
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        tags.target_tags.required = inner.target_tags.required and not is_frozen
        return tags
