"""Any estimator, fitted on a stack and made to score each cell of each dwell."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skradar._utils.inspection import (
    final_step,
    fitted_target,
    refitted_detector,
    rows_are_cells,
    target_scores,
)
from skradar._utils.labels import Labels, read_labels
from skradar._utils.mapped import gather_on_disk, is_mapped, rows_of
from skradar._utils.out_of_fold import fit_on_rows
from skradar._utils.output import TablesForEchoes
from skradar._utils.validation import Array, check_finite

# Rows with fewer columns may well be constant by chance, and are blank only if they are zero.
MIN_CONSTANT_COLUMNS = 8


def blank_cells(stack: Array) -> Array:
    """Mark the cells (n_dwells, n_cells) that hold one value throughout."""
    fill = stack[..., 0] * (stack.shape[2] >= MIN_CONSTANT_COLUMNS)
    is_blank = stack[..., -1] == fill
    is_blank[is_blank] = np.all(stack[is_blank] == fill[is_blank, None], axis=1)
    return is_blank


def _takes_dwells(estimator: Any) -> bool:
    """Say whether an estimator, or a member of it, ends in a detector along range."""
    parts = [estimator, *final_step(estimator).get_params().values()]
    return any(rows_are_cells(part) for part in parts if hasattr(part, "fit"))


def _count_dwell_steps(estimator: Any) -> int:
    """Return how many of a pipeline's leading steps must see a dwell's cells together."""
    steps = estimator.steps[:-1] if isinstance(estimator, Pipeline) else []
    return [*(isinstance(step, TablesForEchoes) for _, step in steps), False].index(False)


class Scorer(NamedTuple):
    """A fitted estimator, and the label that it gives to targets."""

    model: Any
    target: Any
    takes_dwells: bool  # To find that out again for each block would take a twentieth of its time.

    def scores(self, stack: Array) -> Array:
        """Return scores (n_dwells, n_cells), larger for a target, and NaN in blanked cells."""
        model, X = self.model, stack
        if not self.takes_dwells:
            model = model.estimator if isinstance(model, FrozenEstimator) else model
            if n_steps := _count_dwell_steps(model):
                X, model = model[:n_steps].transform(X), model[n_steps:]
            X = X.reshape(-1, X.shape[2])
        scores = target_scores(model, X, self.target)
        if scores.size != stack[..., 0].size:
            raise ValueError(
                f"The estimator gives scores of shape {scores.shape} for a stack of shape "
                f"{stack.shape}, but one for each cell is needed. Put steps that change the "
                "number of cells in a pipeline before AdaptiveThreshold."
            )
        is_blank = blank_cells(stack)
        scores = np.where(is_blank, 0, scores.reshape(is_blank.shape))
        check_finite(scores, name="The estimator's score")
        return np.where(is_blank, np.nan, scores)


def fit_scorer(
    estimator: Any,
    stack: Array,
    labels: Labels | None,
    groups: Array | None,
    keep: Array,
    pfa: float,
) -> Scorer:
    """Fit a clone on the cells that ``keep`` (n_dwells, n_cells) marks."""
    model = clone(estimator)
    if (detector := refitted_detector(model)) is not None:
        # Its own threshold goes unused, so it must not ask for more negatives than there are.
        n_negatives = np.sum(keep if labels is None else keep & labels.is_background)
        detector.set_params(pfa=min(0.5, max(pfa, 2 / max(int(n_negatives), 1))))
    if isinstance(model, FrozenEstimator):
        pass
    elif _takes_dwells(model):
        model = fit_on_rows(model, _cleared(stack, keep), labels, groups)
    else:
        model = _fit_on_series(model, stack, labels, groups, keep)
    if getattr(final_step(model), "dwell_reach_", 0):
        raise ValueError(
            "The estimator is a clutter map, which judges each cell against its own past: use it "
            "alone, or give AdaptiveThreshold one that scores each dwell by itself."
        )
    return Scorer(model, fitted_target(model), _takes_dwells(model))


def _cleared(stack: Array, keep: Array) -> Array:
    """Return a stack with zeros in the cells that are not kept, on disk if it is."""
    if keep.all():
        return stack
    if not is_mapped(stack):
        return np.where(keep[..., None], stack, 0)
    return gather_on_disk(np.where(keep[k, :, None], stack[k], 0)[None] for k in range(len(keep)))


def _fit_on_series(
    model: Any, stack: Array, labels: Labels | None, groups: Array | None, keep: Array
) -> Any:
    head = []
    if n_steps := _count_dwell_steps(model):
        front, model = model[:n_steps], model[n_steps:]
        y = None if labels is None else labels.values
        stack, head = front.fit_transform(stack, y), front.steps
        if stack.shape[:2] != keep.shape:
            raise ValueError(
                "A step of the estimator changes the number of cells: put it in a pipeline before "
                "AdaptiveThreshold."
            )
    if labels is not None:
        options = {"pos_label": labels.target, "ignore_label": labels.ignore_label}
        labels = read_labels(labels.values[keep], **options)
    groups = None if groups is None else groups[np.nonzero(keep)[0]]
    model = fit_on_rows(model, rows_of(stack, keep), labels, groups)
    if head:
        model.steps = head + model.steps
    return model
