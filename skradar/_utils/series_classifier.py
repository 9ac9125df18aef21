"""Classifiers that learn from labelled series, and score each row by itself."""

from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skradar._utils.arrays import sample_rows
from skradar._utils.channels import decorrelate, map_series, validate_series
from skradar._utils.labels import read_labels, toward_last_class
from skradar._utils.parallel import TASK_VALUES, block_slices, gather, rows_per_block, run_tasks
from skradar._utils.row_means import centred_channels, learn_offset
from skradar._utils.validation import Array

Examples = dict[str, Array]


def shared_sample(in_class: Array, subsets: list[Array], n_pulses: int) -> Array:
    """Return one sample of a class's rows, in which each subset has half its own or more."""
    rows = sample_rows(in_class, n_pulses)
    for subset in subsets:
        if 2 * subset[rows].sum() < len(own := sample_rows(in_class & subset, n_pulses)):
            rows = np.union1d(rows, own)
    return rows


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

    def _describe(self, channels: Array) -> Examples:
        """Return what a fit needs of each row of channels (n_rows, n_channels, n_pulses)."""
        raise NotImplementedError

    def _learn(self, targets: Examples, negatives: Examples) -> None:
        raise NotImplementedError

    def _log_odds(self, channels: Array) -> Array:
        raise NotImplementedError

    def _channels(self, series: Array) -> Array:
        return decorrelate(centred_channels(series, self.n_channels, self.offset_))

    def _describe_block(self, series: Array) -> Examples:
        return self._describe(self._channels(series))

    def _examples(
        self, X: ArrayLike, y: Any, subsets: list[Array], n_jobs: int | None
    ) -> list[tuple[Array, Examples]]:
        """Begin a fit, and return each class's sampled rows with their descriptions."""
        series = validate_series(self, X, reset=True)
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        options = {"pos_label": self.pos_label, "ignore_label": self.ignore_label}
        labels = read_labels(y, series.shape[:1], **options)
        classes = (labels.is_target, labels.is_background)
        if not all(np.any(rows & subset) for rows in classes for subset in [True, *subsets]):
            raise ValueError("y holds one class: give rows with and without a target.")
        self.offset_ = learn_offset(self.remove_offset, series, labels, self.n_channels)
        examples = []
        for in_class in classes:
            rows = shared_sample(in_class, subsets, series.shape[1] // self.n_channels)
            blocks = block_slices(len(rows), rows_per_block(series.shape[1]))
            tasks = ((series[rows[block]],) for block in blocks)
            parts = run_tasks(self._describe_block, tasks, len(blocks), n_jobs=n_jobs)
            examples.append((rows, gather(parts, len(rows))))
        self.classes_, self.pos_label_ = labels.classes, labels.target
        return examples

    def _learnt_from(self, examples: list[tuple[Array, Examples]], subset: Array) -> Self:
        twin = copy(self)
        twin._learn(*({k: v[subset[rows]] for k, v in part.items()} for rows, part in examples))
        return twin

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
        self._learn(*(part for _, part in self._examples(X, y, [], self.n_jobs)))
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


def fit_to_subsets(
    model: SeriesClassifier, X: Array, y: Array, subsets: list[Array], **options: Any
) -> list[SeriesClassifier]:
    """Return a fitted copy for each mask of rows. A row that several share is described once."""
    learn = partial(model._learnt_from, model._examples(X, y, subsets, options.get("n_jobs")))
    return list(run_tasks(learn, zip(subsets), len(subsets), **options))
