"""Scores of samples that the scoring model has not seen, for any estimator."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import clone, is_outlier_detector
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # _safe_indexing is public
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skradar._utils.folds import Folds, GapSplitter, distances
from skradar._utils.groups import look_like_pulses
from skradar._utils.inspection import (
    final_step,
    label_parameters,
    learns,
    refitted_detector,
    rows_are_cells,
    run_row_wise,
    target_scores,
)
from skradar._utils.labels import Labels
from skradar._utils.parallel import run_tasks
from skradar._utils.validation import Array, check_finite


def _fit_parameter(estimator: Any, name: str) -> str | None:
    """Return the keyword under which the estimator's ``fit`` takes ``name``, if it does."""
    if get_config()["enable_metadata_routing"]:
        # Weights go to a router in any case, so that it says which step has not asked for them.
        consumes = get_routing_for_object(estimator).consumes("fit", [name])
        return name if consumes or name == "sample_weight" else None
    if isinstance(estimator, Pipeline):
        step_name, last = estimator.steps[-1]
        inner = _fit_parameter(last, name)
        return inner and f"{step_name}__{inner}"
    if has_fit_parameter(estimator, name):
        return name
    if not hasattr(estimator, "refit"):
        return None
    # A search hands groups to its splitter, and other keywords to its estimator.
    if name != "groups":
        return _fit_parameter(estimator.estimator, name)
    return name if get_routing_for_object(estimator.cv).consumes("split", [name]) else None


def _inherit_labels(model: Any, labels: Labels) -> None:
    """Give the caller's reading of the labels to each step that leaves its own at None."""
    for name, value in {"pos_label": labels.target, "ignore_label": labels.ignore_label}.items():
        parameters = label_parameters(model, name)
        owners = [key.removesuffix(name) for key in parameters]
        for key, own in parameters.items():
            # A step that has the parameter hands it on to its own parts.
            if sum(key.startswith(owner) for owner in owners) > 1:
                continue
            if own is None:
                model.set_params(**{key: value})
            elif value is not None and own != value:
                raise ValueError(
                    f"The inner estimator has {key}={own!r}, but the labels are read with "
                    f"{name}={value!r}: make the two agree, or leave the inner one at None."
                )


def inherit_gap(model: Any, groups: Array | None, folds: Folds) -> None:
    """Keep an inner detector's numbered folds as far apart as ``folds`` are.

    It may be given features, which do not show the length of a window.
    """
    detector = refitted_detector(model)
    cv = getattr(detector, "cv", None)
    if isinstance(cv, Integral) and groups is not None and look_like_pulses(groups):
        gaps = [distances(groups[train], groups[test]).min() for train, test in folds]
        detector.set_params(cv=GapSplitter(int(cv), float(min(gaps))))


def fit_on_rows(
    estimator: Any,
    X: Any,
    labels: Labels | None,
    groups: Array | None,
    rows: Array | None = None,
    sample_weight: Array | None = None,
) -> Any:
    """Fit a clone on ``rows`` (by default all), less any samples whose label is ignored."""
    model = clone(estimator)
    detector = refitted_detector(model)
    y = None if labels is None else labels.values
    if labels is not None:
        _inherit_labels(model, labels)
    if labels is not None and detector is None and labels.values.ndim == 1:
        # An outlier detector reads no labels, and would take the targets for normal.
        keep = labels.is_background if is_outlier_detector(final_step(model)) else labels.counts
        if not keep.all():
            rows = np.flatnonzero(keep) if rows is None else rows[keep[rows]]
    if rows is not None:
        X, y, groups, sample_weight = (
            None if part is None else _safe_indexing(part, rows)
            for part in (X, y, groups, sample_weight)
        )
    keywords = {}
    if groups is not None and (name := _fit_parameter(model, "groups")):
        keywords[name] = groups
    if sample_weight is not None:
        if not (name := _fit_parameter(model, "sample_weight")):
            raise ValueError(f"{type(final_step(model)).__name__}.fit takes no sample_weight.")
        keywords[name] = sample_weight
    return model.fit(X, y, **keywords)


def _score_fold(
    estimator: Any,
    X: Any,
    labels: Labels | None,
    groups: Array | None,
    sample_weight: Array | None,
    train: Array | None,
    test: Array | None,
) -> Any:
    """Return the scores of ``test``; without it, the model itself."""
    model = fit_on_rows(estimator, X, labels, groups, train, sample_weight)
    return model if test is None else target_scores(model, _safe_indexing(X, test), _target(labels))


def _target(labels: Labels | None) -> Any:
    return 1 if labels is None else labels.target


def check_folds(estimator: Any, X: Any, folds: Folds) -> None:
    step = final_step(estimator)
    if rows_are_cells(step) and np.ndim(X) == 2:
        raise ValueError(
            f"Folds of one dwell's rows would tear the windows of {type(step).__name__} apart: "
            "pass a stack of dwells, which split_dwells cuts from a recording."
        )
    if not folds or any(len(train) == 0 for train, _ in folds):
        raise ValueError(
            f"A fold of these {np.shape(X)[0]} sample(s) has nothing to train on: give more "
            "samples or groups, or a smaller gap."
        )


def fit_out_of_fold(
    estimator: Any,
    X: Any,
    labels: Labels | None,
    folds: Folds,
    groups: ArrayLike | None = None,
    *,
    pfa: float,
    sample_weight: Array | None = None,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> tuple[Any, Array]:
    """Return a clone fitted on all of X, and out-of-fold scores in the shape of the labels.

    The scores are those of `target_scores`: larger means target. A sample that no fold tests gets
    NaN, and one that several test gets its last score. Leading row-wise steps run once,
    and an estimator that learns nothing (a frozen one, or a fixed statistic) needs no folds.
    """
    groups = None if groups is None else np.asarray(groups)
    head, features, rest = run_row_wise(estimator, X, None if labels is None else labels.values)
    if (detector := refitted_detector(rest)) is not None:
        # Its own threshold goes unused, so it must not ask for more negatives than the caller's.
        detector.set_params(pfa=pfa)
    if learns(rest):
        check_folds(rest, features, folds)
        inherit_gap(rest, groups, folds)
        # The fit on all rows is the longest task, so it starts first.
        splits = [(None, None), *folds]
        tasks = ((rest, features, labels, groups, sample_weight, *split) for split in splits)
        model, *parts = run_tasks(
            _score_fold, tasks, len(splits), n_jobs=n_jobs, progress=progress, is_heavy=True
        )
        scores = np.full((np.shape(X)[0], *parts[0].shape[1:]), np.nan)
        for (_, test), part in zip(folds, parts, strict=True):
            scores[test] = part
    else:
        model = fit_on_rows(rest, features, labels, groups, sample_weight=sample_weight)
        scores = target_scores(model, features, _target(labels))
        parts = [scores]
    for part in parts:
        check_finite(part, name="The estimator's score")
    if labels is not None and scores.shape != labels.values.shape:
        raise ValueError(
            f"The estimator gives scores of shape {scores.shape}, but y has shape "
            f"{labels.values.shape}: give one label for each score."
        )
    if head:
        model.steps = head + model.steps
    return model, scores
