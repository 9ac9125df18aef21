"""Scorers that count cells, on series and on stacks alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline

from skradar._labels import read_labels
from skradar._validation import Array, check_pfa
from skradar.metrics._detection import pd_at_pfa, split_scores


def final_step(estimator: Any) -> Any:
    """Return the estimator that decides, from inside pipelines, searches and frozen wrappers."""
    if isinstance(estimator, Pipeline):
        return final_step(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return final_step(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return final_step(estimator.best_estimator_)
    return estimator


def label_options(estimator: Any, pos_label: Any, ignore_label: Any) -> dict[str, Any]:
    """Return ``pos_label`` and ``ignore_label``, taking the estimator's own in place of None."""
    step = final_step(estimator)
    given = {"pos_label": pos_label, "ignore_label": ignore_label}
    return {
        name: getattr(step, name, None) if value is None else value for name, value in given.items()
    }


def fitted_target(estimator: Any) -> Any:
    """Return the label that means target among a fitted estimator's classes."""
    classes = getattr(final_step(estimator), "classes_", [0, 1])
    return read_labels(classes, **label_options(estimator, None, None)).classes.tolist()[1]


def target_scores(estimator: Any, X: Any, target: Any = 1) -> Array:
    """Score each sample or cell with a fitted estimator, so that larger means ``target``."""
    step = final_step(estimator)
    if is_outlier_detector(step):
        return -np.asarray(estimator.score_samples(X), dtype=float)
    # A detector's bare statistic does not move with the threshold that each fold happens to set.
    preferred = ["score_samples"] if is_classifier(step) else []
    methods = [*preferred, "decision_function", "predict_proba"]
    method = next((name for name in methods if hasattr(estimator, name)), None)
    if method is None:
        raise ValueError(
            f"{type(step).__name__} gives no scores: use an estimator that has decision_function "
            "or predict_proba."
        )
    scores = np.asarray(getattr(estimator, method)(X), dtype=float)
    if not hasattr(step, "classes_"):
        return scores
    classes = np.asarray(step.classes_).tolist()
    if target not in classes:
        raise ValueError(
            f"The target's label {target!r} is not among the classes {classes} that "
            f"{type(step).__name__} was fitted on: fit it on both classes, or set pos_label."
        )
    if method == "predict_proba" or len(classes) > 2:
        return scores[..., classes.index(target)]
    return scores if classes[-1] == target else -scores


def _cell_auc(y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any, ignore_label: Any) -> float:
    negatives, targets = split_scores(y_true, y_score, pos_label, ignore_label)
    is_target = np.repeat([False, True], [negatives.size, targets.size])
    return float(roc_auc_score(is_target, np.concatenate([negatives, targets])))


class CellScorer:
    """A scikit-learn scorer that hands a metric the score of every cell."""

    def __init__(self, metric: Callable[..., float], pos_label: Any, ignore_label: Any, name: str):
        self.metric = metric
        self.pos_label = pos_label
        self.ignore_label = ignore_label
        self.name = name

    def __call__(self, estimator: Any, X: Any, y: ArrayLike) -> float:
        options = label_options(estimator, self.pos_label, self.ignore_label)
        target = read_labels(y, **options).classes.tolist()[1]
        return self.metric(y, target_scores(estimator, X, target), **options)

    def __repr__(self) -> str:
        return self.name


def make_pd_scorer(pfa: float, *, pos_label: Any = None, ignore_label: Any = None) -> CellScorer:
    """Make a scorer of Pd at a measured Pfa, for ``GridSearchCV`` and ``cross_validate``.

    It applies `pd_at_pfa` to the estimator's scores, so every candidate is compared at the same
    false alarm rate, whatever its own threshold.

    Parameters
    ----------
    pfa : float
        False alarm probability. Each test fold needs at least ``1 / pfa`` negatives.
    pos_label, ignore_label : optional
        The target's label, and a label whose cells are left out. By default, the detector's own.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0], [1], [2], [3], [8], [9]], [0, 0, 0, 0, 1, 1]
    >>> make_pd_scorer(0.25)(LogisticRegression().fit(X, y), X, y)
    1.0
    """
    metric = partial(pd_at_pfa, pfa=check_pfa(pfa))
    return CellScorer(metric, pos_label, ignore_label, f"make_pd_scorer({pfa:g})")


def make_auc_scorer(*, pos_label: Any = None, ignore_label: Any = None) -> CellScorer:
    """Make a scorer of the area under the ROC curve of all cells together.

    scikit-learn's ``"roc_auc"`` reads a stack's labels as one task per range cell instead.
    The parameters are those of `make_pd_scorer`.
    """
    return CellScorer(_cell_auc, pos_label, ignore_label, "make_auc_scorer()")
