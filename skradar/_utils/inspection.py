"""Read any estimator from outside: what decides, what it learns, and how it scores."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from skradar._utils.labels import read_labels
from skradar._utils.tags import DetectorTags, StepTags
from skradar._utils.validation import Array


def final_step(estimator: Any) -> Any:
    """Return the estimator that decides, from inside pipelines, searches and frozen wrappers."""
    if isinstance(estimator, Pipeline):
        return final_step(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return final_step(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return final_step(estimator.best_estimator_)
    return estimator


def label_parameters(estimator: Any, name: str) -> dict[str, Any]:
    """Return every parameter of this name, such as ``pos_label``, at any depth of an estimator."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return {key: value for key, value in parameters.items() if key.rpartition("__")[2] == name}


def label_options(estimator: Any, pos_label: Any, ignore_label: Any) -> dict[str, Any]:
    """Return ``pos_label`` and ``ignore_label``, taking the estimator's own in place of None."""
    step = final_step(estimator)
    if pos_label is None:
        pos_label = getattr(step, "pos_label_", None)
    options = {"pos_label": pos_label, "ignore_label": ignore_label}
    for name, value in options.items():
        if value is None:
            own = [v for part in (step, estimator) for v in label_parameters(part, name).values()]
            options[name] = next((value for value in own if value is not None), None)
    return options


def fitted_target(estimator: Any) -> Any:
    """Return the label that means target among a fitted estimator's classes."""
    classes = getattr(final_step(estimator), "classes_", [0, 1])
    return read_labels(classes, **label_options(estimator, None, None)).target


def target_margins(estimator: Any, X: Any, target: Any) -> Array:
    """Score each sample or cell so that it is positive where the estimator declares ``target``."""
    step = final_step(estimator)
    if is_outlier_detector(step):
        return -np.asarray(estimator.decision_function(X), dtype=float)
    if is_detector(step):
        decisions = np.asarray(estimator.decision_function(X), dtype=float)
        return decisions if step.pos_label_ == step.classes_[1] else -decisions
    is_probability = not hasattr(estimator, "decision_function")
    return target_scores(estimator, X, target) - (0.5 if is_probability else 0.0)


def target_alarms(estimator: Any, X: Any, target: Any) -> Array:
    """Return a mask of the samples or cells in which a fitted estimator declares ``target``."""
    return estimator.predict(X) == (-1 if is_outlier_detector(final_step(estimator)) else target)


def target_scores(estimator: Any, X: Any, target: Any = 1) -> Array:
    """Score each sample or cell with a fitted estimator, so that larger means ``target``."""
    step = final_step(estimator)
    if is_outlier_detector(step):
        return -np.asarray(estimator.score_samples(X), dtype=float)
    # A detector's bare statistic does not move with the threshold that each fold happens to set.
    preferred = ["score_samples"] if is_detector(step) else []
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
    favoured = step.pos_label_ if method == "score_samples" else classes[-1]
    return scores if favoured == target else -scores


def _is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _learns_nothing(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return all(_learns_nothing(inner) for _, inner in step.steps)
    if _is_skipped(step) or isinstance(step, FrozenEstimator):
        return True
    return hasattr(step, "__sklearn_tags__") and not get_tags(step).requires_fit


def is_row_wise(step: Any, ndim: int) -> bool:
    """Say whether a step learns nothing, and gives each sample of ``ndim``-D input by itself.

    Only such a step may run once before the folds. scikit-learn's tags cannot promise this: a
    ``FunctionTransformer`` needs no fit, yet may subtract the mean of the rows that it is given.
    """
    if isinstance(step, Pipeline):
        # What the later steps will be given is unknown, so they must pass on rows.
        return all(is_row_wise(s, 2 if i else ndim) for i, (_, s) in enumerate(step.steps))
    if _is_skipped(step):
        return True
    tags = get_tags(step) if hasattr(step, "__sklearn_tags__") else None
    return isinstance(tags, StepTags) and not tags.requires_fit and (tags.row_wise or ndim > 2)


def run_row_wise(estimator: Any, X: Any, y: Any) -> tuple[list[tuple[str, Any]], Any, Any]:
    """Run a pipeline's leading row-wise steps on X. Some accept more kinds of X if there is a y.

    Return those steps, named and fitted; their output; and an unfitted clone of the rest.
    """
    rest, head = clone(estimator), []
    while isinstance(rest, Pipeline) and len(rest) > 1 and is_row_wise(rest[0], np.ndim(X)):
        # A slice keeps the pipeline's class and its cache.
        first, rest = rest[:1], rest[1:]
        X = first.fit_transform(X, y)
        head += first.steps
    return head, X, rest


def learns(estimator: Any) -> bool:
    """Say whether fitting can change an estimator's scores."""
    if isinstance(estimator, Pipeline):
        return not _learns_nothing(estimator[:-1]) or learns(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return False
    return not is_detector(estimator) or get_tags(estimator).learns_statistic


def is_detector(estimator: Any) -> bool:
    """Say whether an estimator, frozen or not, holds a false alarm rate of its own."""
    return hasattr(estimator, "__sklearn_tags__") and isinstance(get_tags(estimator), DetectorTags)


def rows_are_cells(estimator: Any) -> bool:
    """Say whether an estimator ends in a detector that reads 2-D input as one dwell."""
    step = final_step(estimator)
    return is_detector(step) and get_tags(step).rows_are_cells


def takes_pulses(estimator: Any) -> bool:
    """Say whether an estimator is known to read the columns of 2-D input as pulses."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if not _is_skipped(step)]
        return takes_pulses(steps[0]) or takes_pulses(steps[-1])
    tags = get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    if isinstance(tags, DetectorTags):
        return tags.takes_pulses
    return isinstance(tags, StepTags)


def refitted_detector(estimator: Any) -> Any:
    """Return the detector that an estimator ends in, unless it is frozen and must stay so."""
    if isinstance(estimator, Pipeline):
        return refitted_detector(estimator[-1])
    return (
        estimator if is_detector(estimator) and not isinstance(estimator, FrozenEstimator) else None
    )
