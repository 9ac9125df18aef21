"""How the members of a fusion are fitted and scored together, with shared steps run once."""

from itertools import takewhile
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skradar._utils.arrays import sample_rows
from skradar._utils.folds import Folds
from skradar._utils.inspection import (
    final_step,
    fitted_target,
    is_row_wise,
    label_parameters,
    target_scores,
)
from skradar._utils.labels import Labels, read_labels
from skradar._utils.out_of_fold import fit_on_rows, fit_out_of_fold
from skradar._utils.parallel import BLOCK_VALUES, block_slices, rows_per_block, run_tasks
from skradar._utils.series_classifier import SeriesClassifier
from skradar._utils.validation import Array, as_numeric, check_integer

Members = dict[str, Any]
IGNORED = -1


def label_codes(labels: Labels) -> Array:
    """Return 1 for targets, 0 for negatives and ``IGNORED`` for the rest."""
    return np.where(labels.counts, labels.is_target, IGNORED)


def block_rows(X: Array) -> int:
    """Return how many samples all members score in one go."""
    return rows_per_block(X[0].size, 2 * BLOCK_VALUES)


def _steps(member: Any) -> list[tuple[str, Any]]:
    return member.steps if isinstance(member, Pipeline) else [("", member)]


def _ending_in(member: Any, front: list[tuple[str, Any]], last: Any) -> Any:
    """Build a member anew from its steps, which are not copied."""
    return Pipeline([*front, (member.steps[-1][0], last)]) if isinstance(member, Pipeline) else last


def centre_once(member: Any, offset: Any) -> None:
    """Leave the offset to the first of a member's steps that would each measure it."""

    def would_measure(step: Any) -> bool:
        return isinstance(label_parameters(step, "remove_offset").get("remove_offset"), str)

    for k, step in enumerate(takewhile(would_measure, (step for _, step in _steps(member)))):
        step.set_params(remove_offset=False if k else "auto" if offset is None else offset)


def _is_statistic(step: Any) -> bool:
    return hasattr(step, "set_threshold") and not isinstance(step, FrozenEstimator)


def _takes_blocks(member: Any) -> bool:
    """Say whether a member ends in an estimator that scores each row of series by itself."""
    last = _steps(member)[-1][1]
    return _is_statistic(last) or isinstance(last, SeriesClassifier)


def _target_of(member: Any, target: Any) -> Any:
    """A frozen member keeps the labels that it was fitted with."""
    classes = np.asarray(getattr(final_step(member), "classes_", [target])).tolist()
    return target if target in classes else fitted_target(member)


def score_members(X: Array, members: list[Any], targets: list[Any]) -> Array:
    """Return scores (..., n_members). A step object that several pipelines start with runs once."""
    outputs: dict[tuple[int, ...], Any] = {(): as_numeric(X)}
    scores = []
    for member, target in zip(members, targets, strict=True):
        path: tuple[int, ...] = ()
        if _takes_blocks(member):
            *front, (_, member) = _steps(member)
            for _, step in front:
                before, path = outputs[path], (*path, id(step))
                if path not in outputs:
                    outputs[path] = step.transform(before) if hasattr(step, "fit") else before
        scores.append(target_scores(member, outputs[path], target))
    return np.stack(scores, axis=-1)


def _with_codes(estimator: Any) -> Any:
    """Return a clone that reads the labels as `label_codes` gives them."""
    model = clone(estimator)
    for name, value in {"pos_label": 1, "ignore_label": IGNORED}.items():
        model.set_params(**dict.fromkeys(label_parameters(model, name), value))
    return model


def _fit_fold(members: Members, X: Array, codes: Array) -> Members:
    """Fit front ends, each distinct one once, and classifiers, on the rows not ``IGNORED``."""
    fronts: dict[str, Pipeline] = {}
    fitted = {}
    for name, member in members.items():
        *steps, (_, last) = _steps(member)
        if steps and (key := joblib.hash(front := _with_codes(Pipeline(steps)))) not in fronts:
            # Labels alone keep rows from a step that reads them, so X need not be copied.
            if len(front) == 1 and (hasattr(front[0], "ignore_label") or is_row_wise(front, 2)):
                fronts[key] = front.fit(X, codes)
            else:
                labels = read_labels(codes, ignore_label=IGNORED)
                fronts[key] = fit_on_rows(front, as_numeric(X), labels, None)
        if isinstance(last, SeriesClassifier) and not steps:
            last = _with_codes(last).fit(X, codes)
        elif isinstance(last, SeriesClassifier):
            # It would sample as many rows itself.
            n_pulses = X.shape[1] // check_integer("n_channels", last.n_channels)
            rows = np.concatenate([sample_rows(codes == code, n_pulses) for code in (0, 1)])
            last = _with_codes(last).fit(fronts[key].transform(as_numeric(X[rows])), codes[rows])
        fitted[name] = _ending_in(member, fronts[key].steps if steps else [], last)
    return fitted


def _fit_in_blocks(
    members: Members,
    X: Array,
    codes: Array,
    folds: Folds,
    *,
    pfa: float,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[Members, Array]:
    """Fit members on series that are read block by block, and return out-of-fold scores."""
    first = as_numeric(X[np.flatnonzero(codes == 0)[:1]])
    masks = [np.where(np.isin(np.arange(len(X)), train), codes, IGNORED) for train, _ in folds]
    final, *by_fold = run_tasks(
        _fit_fold,
        ((members, X, mask) for mask in [codes, *masks]),
        len(masks) + 1,
        n_jobs=n_jobs,
        progress="FusionDetector folds" if verbose else None,
        is_heavy=True,
    )
    for name, member in final.items():
        *steps, (_, last) = _steps(member)
        if _is_statistic(last):
            # A statistic learns nothing, so one row does for its fit: see `set_thresholds`.
            last.set_params(pfa=0.5, cv=2, pos_label=None)
            last.fit(member[:-1].transform(first) if steps else first).set_params(pfa=pfa)
            for fitted in by_fold:
                fitted[name] = _ending_in(fitted[name], _steps(fitted[name])[:-1], last)
    blocks = [
        (list(fitted.values()), test[block])
        for fitted, (_, test) in zip(by_fold, folds, strict=True)
        for block in block_slices(len(test), block_rows(X))
    ]
    parts = run_tasks(
        score_members,
        ((X[test], fold_members, [1] * len(members)) for fold_members, test in blocks),
        len(blocks),
        n_jobs=n_jobs,
        progress="FusionDetector blocks" if verbose else None,
    )
    scores = np.full((len(X), len(members)), np.nan)
    for part, (_, test) in zip(parts, blocks, strict=True):
        scores[test] = part
    return final, scores


def fit_members(
    members: Members,
    X: Array,
    labels: Labels,
    folds: Folds,
    groups: ArrayLike | None,
    **options: Any,
) -> tuple[Members, list[Any], Array]:
    """Return the members fitted on all of X, each one's label for targets, and out-of-fold scores.

    The scores are (..., n_members), and NaN for a sample that no fold tests. ``options`` are
    ``pfa``, ``n_jobs`` and ``verbose``.
    """
    in_blocks = {name: member for name, member in members.items() if _takes_blocks(member)}
    fitted: Members = {}
    scores, targets = {}, dict.fromkeys(members, 1)
    if in_blocks:
        fitted, columns = _fit_in_blocks(in_blocks, X, label_codes(labels), folds, **options)
        scores = dict(zip(in_blocks, columns.T, strict=True))
    verbose = options.pop("verbose")
    for name, member in members.items():
        if name in in_blocks:
            continue
        X = as_numeric(X)  # Raw counts could overflow in a member's own arithmetic.
        if isinstance(member, FrozenEstimator):
            fitted[name], targets[name] = member, _target_of(member, labels.target)
            scores[name] = target_scores(member, X, targets[name])
        else:
            progress = f"FusionDetector fits of {name}" if verbose else None
            targets[name] = labels.target
            fitted[name], scores[name] = fit_out_of_fold(
                member, X, labels, folds, groups, progress=progress, **options
            )
    in_order = {name: fitted[name] for name in members}
    return in_order, list(targets.values()), np.stack([scores[name] for name in members], axis=-1)


def set_thresholds(members: Members, negatives: Array) -> None:
    """Give each fixed statistic a threshold of its own, from scores (n_negatives, n_members)."""
    for member, scores in zip(members.values(), negatives.T, strict=True):
        if _is_statistic(last := _steps(member)[-1][1]):
            # The fusion's own threshold warns of too few negatives, once. A member whose top
            # scores tie cannot extrapolate, but is still of use to the fusion.
            last.set_params(pfa=max(last.pfa, 1 / (len(scores) + 1))).set_threshold(scores)
