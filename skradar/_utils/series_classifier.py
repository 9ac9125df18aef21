"""Classifiers that learn from labelled series, and score each row by itself."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skradar._utils.arrays import sample_rows
from skradar._utils.channels import decorrelate, map_series, validate_series
from skradar._utils.labels import read_labels, toward_last_class
from skradar._utils.parallel import TASK_VALUES, map_rows, rows_per_block
from skradar._utils.row_means import learn_centring
from skradar._utils.validation import Array


class SeriesClassifier(ClassifierMixin, BaseEstimator):
    """Labels, validation and blocks. A subclass learns from channels, and scores them."""

    def __init__(
        self,
        *,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_channels = n_channels
        self.remove_offset = remove_offset
        self.pos_label = pos_label
        self.ignore_label = ignore_label
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _learn(self, targets: Array, negatives: Array) -> None:
        """Learn from each class's decorrelated channels, (n_rows, n_channels, n_pulses)."""
        raise NotImplementedError

    def _log_odds(self, channels: Array) -> Array:
        raise NotImplementedError

    def _channels(self, series: Array) -> Array:
        return decorrelate(self._centring.split(series, self.n_channels)[0])

    def _sample(self, series: Array, in_class: Array) -> Array:
        rows = sample_rows(in_class, series.shape[1] // self.n_channels)
        return map_rows(lambda k: self._channels(series[k]), rows, rows_per_block(series.shape[1]))

    def _score_block(self, series: Array) -> Array:
        return self._log_odds(self._channels(series)).astype(float)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from up to 2**18 pulses of each class, in rows spread evenly over it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses * n_channels)
            Real or complex series.
        y : array-like of shape (n_samples,)
            Labels, with both classes among them.

        Returns
        -------
        self
            The fitted classifier.
        """
        series = validate_series(self, X, reset=True)
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        options = {"pos_label": self.pos_label, "ignore_label": self.ignore_label}
        labels = read_labels(y, series.shape[:1], **options)
        classes = (labels.is_target, labels.is_background)
        if not all(in_class.any() for in_class in classes):
            raise ValueError("y holds one class: give rows with and without a target.")
        self._centring = learn_centring(self.remove_offset, series, labels, self.n_channels)
        self.offset_ = self._centring.exact_offset
        self._learn(*(self._sample(series, in_class) for in_class in classes))
        self.classes_, self.pos_label_ = labels.classes, labels.target
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return each row's log odds of ``classes_[1]``, for equal priors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses * n_channels)
            Real or complex series.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive exactly where `predict` gives ``classes_[1]``.
        """
        check_is_fitted(self, "classes_")
        series = validate_series(self, X, reset=False)
        block_rows = rows_per_block(2 * series.shape[1], TASK_VALUES)
        odds = map_series(self, self._score_block, series, block_rows)
        return toward_last_class(odds, self.classes_, self.pos_label_)

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's likelier label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses * n_channels)
            Real or complex series.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of ``classes_`` for each row.
        """
        is_last = self.decision_function(X) > 0
        return self.classes_[is_last.astype(np.intp)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True
        return tags
