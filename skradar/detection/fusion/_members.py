"""How the members of a fusion are fitted and scored together, with shared steps run once."""

from functools import partial
from itertools import takewhile
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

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
from skradar._utils.parallel import BLOCK_VALUES, block_slices, gather, rows_per_block, run_tasks
from skradar._utils.series_classifier import SeriesClassifier, fit_to_subsets, shared_sample
from skradar._utils.validation import Array, as_numeric, check_integer
from skradar.processing import ClutterWhitener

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
        if k or step.remove_offset == "auto":
            step.set_params(remove_offset=False if k else True if offset is None else offset)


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


def _fit_front(front: Pipeline, X: Array, codes: Array, masks: list[Array]) -> list[Pipeline]:
    """Return a front end for each mask of rows, of which the first is all of them."""
    if hasattr(front[-1], "set_output"):  # The detector takes arrays, whatever is configured.
        front[-1].set_output(transform="default")
    # A whitener learns only a knee, and where each row's own fit starts: it favours no row.
    if len(front) == 1 and (isinstance(front[0], ClutterWhitener) or is_row_wise(front, 2)):
        return [front.fit(X, codes)] * len(masks)
    subsets = (read_labels(np.where(mask, codes, IGNORED), ignore_label=IGNORED) for mask in masks)
    return [fit_on_rows(front, as_numeric(X), labels, None) for labels in subsets]


def _fit_classifier(
    model: SeriesClassifier,
    fronts: list[Any],
    X: Array,
    codes: Array,
    masks: list[Array],
    **options: Any,
) -> list[SeriesClassifier]:
    """Return a classifier for each mask of rows, behind that mask's front end if there is one."""
    if fronts[0] is None:
        return fit_to_subsets(model, X, codes, masks, **options)
    if fronts[0] is not fronts[-1]:
        return [
            _fit_classifier(clone(model), [front], X, np.where(mask, codes, IGNORED), [mask])[0]
            for front, mask in zip(fronts, masks, strict=True)
        ]
    # It would sample as many rows itself.
    n_pulses = X.shape[1] // check_integer("n_channels", model.n_channels)
    rows = np.concatenate([shared_sample(codes == code, masks, n_pulses) for code in (0, 1)])
    blocks = block_slices(len(rows), block_rows(X))
    tasks = ((as_numeric(X[rows[block]]),) for block in blocks)
    parts = run_tasks(fronts[0].transform, tasks, len(blocks), n_jobs=options.get("n_jobs"))
    seen = gather(map(np.asarray, parts), len(rows))
    return fit_to_subsets(model, seen, codes[rows], [mask[rows] for mask in masks], **options)


def _score_fold(X: Array, fold: int, by_fold: list[list[Any]]) -> Array:
    return score_members(X, by_fold[fold], [1] * len(by_fold[fold]))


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
    masks = [np.ones(len(X), bool), *(np.isin(np.arange(len(X)), train) for train, _ in folds)]
    known: dict[str, list[Any]] = {}
    versions = []
    for name, member in members.items():
        *steps, (_, last) = _steps(member)
        fronts: list[Any] = [None] * len(masks)
        if steps:
            if (key := joblib.hash(front := _with_codes(Pipeline(steps)))) not in known:
                known[key] = _fit_front(front, X, codes, masks)
            fronts = known[key]
        if _is_statistic(last):
            # A statistic learns nothing, so one row does for its fit: see `set_thresholds`.
            last.set_params(pfa=0.5, cv=2, pos_label=None)
            last.fit(fronts[0].transform(first) if steps else first).set_params(pfa=pfa)
            lasts = [last] * len(masks)
        else:
            progress = f"FusionDetector fits of {name}" if verbose else None
            lasts = _fit_classifier(
                _with_codes(last), fronts, X, codes, masks, n_jobs=n_jobs, progress=progress
            )
        pairs = zip(fronts, lasts, strict=True)
        versions.append(
            [_ending_in(member, front.steps if steps else [], end) for front, end in pairs]
        )
    final, *by_fold = map(list, zip(*versions, strict=True))
    blocks = [
        (test[block], fold)
        for fold, (_, test) in enumerate(folds)
        for block in block_slices(len(test), block_rows(X))
    ]
    parts = run_tasks(
        partial(_score_fold, by_fold=by_fold),
        ((X[test], fold) for test, fold in blocks),
        len(blocks),
        n_jobs=n_jobs,
        progress="FusionDetector blocks" if verbose else None,
        is_portable=True,
    )
    scores = np.full((len(X), len(members)), np.nan)
    for part, (test, _) in zip(parts, blocks, strict=True):
        scores[test] = part
    return dict(zip(members, final, strict=True)), scores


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
