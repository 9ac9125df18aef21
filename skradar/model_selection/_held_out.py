"""Every sample's score and decision, from a model that has not seen it."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, _safe_indexing  # _safe_indexing is public

from skradar._utils.folds import Folds, make_folds
from skradar._utils.groups import check_groups
from skradar._utils.inspection import (
    final_step,
    is_detector,
    label_options,
    run_row_wise,
    takes_pulses,
    target_alarms,
    target_scores,
)
from skradar._utils.labels import Labels, read_sample_labels
from skradar._utils.out_of_fold import check_folds, fit_on_rows, inherit_gap
from skradar._utils.parallel import run_tasks
from skradar._utils.validation import Array, as_samples, check_finite


class HeldOut(NamedTuple):
    """Scores and decisions in the shape of the labels, and the seconds of an average fold."""

    scores: Array
    alarms: Array
    fit_time: float
    score_time: float


class Study(NamedTuple):
    """The data and the folds that all estimators meet."""

    X: Any
    labels: Labels
    groups: Array | None
    folds: Folds


def make_study(
    estimators: Sequence[Any],
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None,
    cv: Any,
    pos_label: Any,
    ignore_label: Any,
) -> Study:
    """Read the labels as the estimators do, and cut folds that test no sample twice."""
    options = {"pos_label": pos_label, "ignore_label": ignore_label}
    for estimator in estimators:
        options = label_options(estimator, **options)
    data = as_samples(X)
    # A detector that is worse than chance belongs in the table, and is no sign of a swap.
    labels = read_sample_labels(y, data.shape, **options).trusted()
    order = None if groups is None else check_groups(groups, data.shape[0])
    holds_pulses = any(takes_pulses(estimator) for estimator in estimators)
    folds = make_folds(cv, data, labels, order, holds_pulses=holds_pulses)
    for estimator in estimators:
        check_folds(estimator, data, folds)
    if np.bincount(np.concatenate([test for _, test in folds])).max() > 1:
        raise ValueError("cv tests some samples more than once: use a number, or BlockedKFold.")
    return Study(data, labels, order, folds)


def _test_fold(
    estimator: Any, X: Any, labels: Labels, groups: Array | None, train: Array, test: Array
) -> HeldOut:
    start = perf_counter()
    model = fit_on_rows(estimator, X, labels, groups, train)
    fitted, unseen = perf_counter(), _safe_indexing(X, test)
    scores = target_scores(model, unseen, labels.target)
    seconds = fitted - start, perf_counter() - fitted
    check_finite(scores, name="The estimator's score")
    if scores.shape != labels.values[test].shape:
        raise ValueError(
            f"{type(final_step(model)).__name__} gives scores of shape {scores.shape} for labels "
            f"of shape {labels.values[test].shape}: give one label for each score."
        )
    if is_detector(step := final_step(model)):
        return HeldOut(scores, scores > step.threshold_, *seconds)
    return HeldOut(scores, target_alarms(model, unseen, labels.target), *seconds)


def hold_out(
    estimators: Sequence[Any], study: Study, n_jobs: int | None, progress: str | None
) -> Iterator[HeldOut]:
    """Cross-validate each estimator, with one pool of workers. Untested samples score NaN."""
    X, labels, groups, folds = study
    shared_seconds = []

    def tasks() -> Iterator[tuple[Any, ...]]:
        for estimator in estimators:
            start = perf_counter()
            _, features, rest = run_row_wise(estimator, X, labels.values)
            shared_seconds.append(perf_counter() - start)
            inherit_gap(rest, groups, folds)
            yield from ((rest, features, labels, groups, *fold) for fold in folds)

    n_tasks = len(estimators) * len(folds)
    parts = run_tasks(_test_fold, tasks(), n_tasks, n_jobs=n_jobs, progress=progress, is_heavy=True)
    shares = np.mean([[len(rows) for rows in fold] for fold in folds], axis=0) / X.shape[0]
    for index in range(len(estimators)):
        scores, alarms = np.full(labels.values.shape, np.nan), np.zeros(labels.values.shape, bool)
        seconds = np.zeros(2)
        for (_, test), part in zip(folds, parts, strict=False):
            scores[test], alarms[test] = part.scores, part.alarms
            seconds += part.fit_time, part.score_time
        yield HeldOut(scores, alarms, *(seconds / len(folds) + shares * shared_seconds[index]))
    next(parts, None)  # The workers are let go once the results are exhausted.


def cross_val_decisions(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    cv: Any = 5,
    pos_label: Any = None,
    ignore_label: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Bunch:
    """Score and decide each sample with a copy of the estimator that was fitted without it.

    scikit-learn's ``cross_val_predict`` renumbers the labels when it is asked for scores. This
    function keeps them, so it serves any names of the classes, ``ignore_label`` and stacks.

    Parameters
    ----------
    estimator : estimator
        A detector, a scoring classifier, an outlier detector, or a pipeline that ends in one.
    X : array-like of shape (n_samples, ...)
        Series, a stack, or whatever else the estimator takes.
    y : array-like of shape (n_samples,) or (n_dwells, n_cells)
        Labels.
    groups : array-like of shape (n_samples,), optional
        Each window's first pulse, or the recording that it comes from. They go to ``cv``, and to
        the estimator's ``fit`` if it takes them.
    cv : int, splitter or iterable of splits, default=5
        Folds that test each sample once. A number gives contiguous ones, which keep overlapping
        windows apart if ``groups`` holds their first pulses.
    pos_label : int, bool or str, optional
        The target's label. By default it is the estimator's own, or else 1.
    ignore_label : int or str, optional
        A label whose rows or cells play no part in fitting. By default, the estimator's own.
    n_jobs : int, optional
        Folds to run at once. The result does not depend on it.
    verbose : bool, default=False
        Count the folds on standard error.

    Returns
    -------
    Bunch
        ``scores``, which grow with the evidence for a target whatever its label, and
        ``detections``, a mask of the estimator's own decisions. Both have the shape of y.

    See Also
    --------
    compare_detectors : A table of several detectors at one measured Pfa.

    Examples
    --------
    >>> from skradar import DopplerDetector
    >>> from skradar.datasets import make_labelled_series
    >>> X, y = make_labelled_series(200, 20, 128, snr_db=10, target="fixed", random_state=0)
    >>> names = np.where(y == 1, "boat", "sea")
    >>> held_out = cross_val_decisions(DopplerDetector(0.05, pos_label="boat"), X, names)
    >>> bool(held_out.detections[names == "boat"].all())
    True
    """
    study = make_study([estimator], X, y, groups, cv, pos_label, ignore_label)
    if sum(len(test) for _, test in study.folds) < study.X.shape[0]:
        raise ValueError("cv leaves some samples untested: use a number, or BlockedKFold.")
    (result,) = hold_out([estimator], study, n_jobs, "Folds" if verbose else None)
    return Bunch(scores=result.scores, detections=result.alarms)
