"""A threshold that follows the scene, around any detector."""

from collections.abc import Iterator
from copy import copy
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin

from skradar._utils.arrays import spread_evenly
from skradar._utils.groups import check_groups
from skradar._utils.inspection import label_options, learns
from skradar._utils.labels import Labels, read_labels
from skradar._utils.parallel import BLOCK_VALUES, block_slices, gather, rows_per_block, run_tasks
from skradar._utils.rates import binomial_interval
from skradar._utils.thresholds import CONFIDENCE, calibrate, negatives_needed
from skradar._utils.validation import (
    DWELLS,
    Array,
    check_integer,
    check_option,
    check_pfa,
    validate_input,
)
from skradar.detection.calibration import BaseDetector
from skradar.detection.fusion import FusionDetector
from skradar.detection.scene._level import centred_ranks, hot_cells
from skradar.detection.scene._reference import Reference, can_rank
from skradar.detection.scene._scene import Rule, Scene
from skradar.detection.scene._scorer import Scorer, blank_cells, fit_scorer
from skradar.detection.scene._stream import DetectionStream

# The default memory holds this many false alarms. More would follow a change in the tail later.
MEMORY_ALARMS = 4
# Without labels, the fit takes this share of the dwells, within these numbers of samples.
FIT_SHARE = 0.05
FIT_VALUES = (2**17, 2**21)
MIN_FIT_CELLS, MIN_FIT_DWELLS = 256, 8


def _as_stack(X: Array) -> Array:
    return X if X.ndim == 3 else X[None]


def _sample_dwells(stack: Array, rule: Rule) -> Array:
    """Return dwells from all through a stack: enough to fit on, and to stand in for a reference."""
    n_wanted = 3 * negatives_needed(rule.pfa)
    n_reference = stack.shape[1] * min(len(stack), rule.n_dwells)
    if not can_rank(n_reference // 2, rule.pfa):
        # The interval of a fitted tail is taken from a reference of full size.
        n_wanted = max(n_wanted, n_reference)
    n_live = (
        np.mean(~blank_cells(stack[spread_evenly(len(stack), MIN_FIT_DWELLS)])) * stack.shape[1]
    )
    n_dwells = max(
        MIN_FIT_DWELLS,
        MIN_FIT_CELLS / max(n_live, 1),
        # A target takes its guard cells with it.
        n_wanted / max(n_live - 2 * rule.n_guard - 1, 1),
        np.clip(FIT_SHARE * stack.size, *FIT_VALUES) / stack[0].size,
    )
    return spread_evenly(len(stack), ceil(n_dwells))


def _score_blocks(
    scorer: Scorer, stack: Array, n_jobs: int | None, progress: str | None
) -> Iterator[Array]:
    blocks = block_slices(len(stack), rows_per_block(stack[0].size, 2 * BLOCK_VALUES))
    tasks = ((stack[block],) for block in blocks)
    return run_tasks(
        scorer.scores, tasks, len(blocks), n_jobs=n_jobs, progress=progress, is_portable=True
    )


class AdaptiveThreshold(MetaEstimatorMixin, BaseDetector):
    """Hold a false alarm rate in a changing scene, by judging each cell against the others.

    It takes a stack in time order, such as ``split_dwells(echoes, 512)``. Any estimator scores
    each cell of each dwell, and the threshold on that score comes from the other cells' scores at
    nearby times. It needs no labels and no target-free training: cells that look like targets
    stay out of the fit and out of the reference.

    Where the sea changes abruptly, the reference stops at the change. With fewer than ``1 / pfa``
    reference cells, their tail is fitted. Where there are too few even for that, as at the start
    of a causal recording, the clutter that ``fit`` saw stands in, at the present level. Blanked
    (constant) cells are never targets and never a reference.

    Parameters
    ----------
    estimator : estimator, optional
        A series detector, a dwell chain, a classifier, an outlier detector, or a pipeline that
        ends in one. By default `FusionDetector`. Its own threshold goes unused. One that is
        wrapped in ``sklearn.frozen.FrozenEstimator`` is not fitted again.
    pfa : float, default=1e-3
        False alarm probability per cell and dwell.
    n_guard : int, default=1
        Cells on each side of the one under test that are no reference, since a target spills
        into them.
    memory : int, optional
        The reference reaches this many dwells into the past, and as many into the future unless
        ``causal``. By default it holds about ``4 / pfa`` cells.
    causal : bool, default=False
        Use only a dwell itself and those before it. `stream` then takes a recording in pieces.
    pos_label : int, bool or str, optional
        The target's label, by default 1.
    ignore_label : int or str, optional
        A label whose cells are left out of the fit and of scoring.
    n_jobs : int, optional
        Workers that score blocks of dwells, as in joblib. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator.
    memory_ : int
        The memory in use, in dwells.
    threshold_ : float
        Zero: `score_samples` is the distance from each cell's own threshold, in units of the
        spread of the clutter's scores.
    calibration_ : {"empirical", "tail"}
        Whether a full reference shows the threshold, or its tail is fitted.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa of any one local threshold from a full reference. It is widened
        where high scores bunch in time. The rate over a long recording is closer to ``pfa``.
    n_negatives_ : int
        The number of cells in a full reference, in a recording like the one fitted.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    n_features_in_ : int
        Pulses in a dwell.

    See Also
    --------
    FalseAlarmControl : One fixed threshold, from target-free data.
    CFARDetector : With ``along="time"``, a clutter map for scenes that are fixed and uneven.
    list_detections : A table of the targets in a recording.

    References
    ----------
    .. [1] H. Rohling, "Radar CFAR thresholding in clutter and multiple target situations", IEEE
       Trans. Aerosp. Electron. Syst. 19(4), 608-621, 1983.
    .. [2] Y. Lepage, "A combination of Wilcoxon's and Ansari-Bradley's statistics", Biometrika
       58(1), 213-217, 1971.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter, split_dwells
    >>> echoes = make_sea_clutter(12, 4096, random_state=0)
    >>> echoes[5] += np.exp(2j * np.pi * 0.3 * np.arange(4096))
    >>> alarms = AdaptiveThreshold(pfa=0.01).fit_predict(split_dwells(echoes, 128))
    >>> alarms.shape, np.flatnonzero(alarms.mean(axis=0) > 0.9).tolist()
    ((32, 12), [5])
    """

    _layouts: ClassVar = DWELLS
    _learns = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        pfa: float = 1e-3,
        n_guard: int = 1,
        memory: int | None = None,
        causal: bool = False,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.pfa = pfa
        self.n_guard = n_guard
        self.memory = memory
        self.causal = causal
        self.pos_label = pos_label
        self.ignore_label = ignore_label
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Fit the estimator. The thresholds are set later, from the dwells that are judged.

        Parameters
        ----------
        X : array-like of shape (n_dwells, n_cells, n_pulses) or (n_cells, n_pulses)
            A stack in time order, or one dwell.
        y : array-like of shape (n_dwells, n_cells) or (n_cells,), optional
            Labels, for an estimator that learns from them. Without them, it is fitted on dwells
            from all through X, less the cells that look like targets.
        groups : array-like of shape (n_dwells,), optional
            Each dwell's group, for the estimator's own folds.

        Returns
        -------
        self : AdaptiveThreshold
            The fitted detector.
        """
        data = self._validate(X, reset=True)
        stack = _as_stack(data)
        estimator = FusionDetector() if self.estimator is None else self.estimator
        options = label_options(estimator, self.pos_label, self.ignore_label)
        labels = None if y is None else read_labels(y, data.shape[:-1], **options)
        if labels is not None:
            labels = read_labels(labels.values.reshape(stack.shape[:2]), **options)
            if not labels.is_background.any():
                raise ValueError("y holds one class, the target: add target-free cells.")
        dwell_groups = None if groups is None else check_groups(groups, len(data))
        rule = self._make_rule(*stack.shape[:2])
        self._is_complex = np.iscomplexobj(data)
        self._record_fit(labels)
        self._scorer, self._rule = self._fit_scorer(
            estimator, stack, labels, dwell_groups if data.ndim == 3 else None, rule
        )
        self.estimator_, self.memory_, self.threshold_ = self._scorer.model, rule.memory, 0.0
        self._describe_reference(len(stack))
        return self

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        return validate_input(self, X, DWELLS, reset=reset, keep_integers=True)

    def _make_rule(self, n_dwells: int, n_cells: int) -> Rule:
        pfa, n_guard = check_pfa(self.pfa), check_integer("n_guard", self.n_guard, 0)
        check_option("causal", self.causal, (False, True))
        n_others, n_sides = n_cells - 1 - 2 * n_guard, 1 if self.causal else 2
        if n_others < 1:
            raise ValueError(
                f"X has {n_cells} sample(s) (range cells) in a dwell, which leaves no reference "
                f"outside n_guard={n_guard}: give {2 * n_guard + 2} cells or more, or lower it."
            )
        memory = ceil(MEMORY_ALARMS / pfa / n_others / n_sides)
        if self.memory is not None:
            memory = check_integer("memory", self.memory, 0)
        rule, needed = Rule(pfa, n_guard, memory, bool(self.causal)), negatives_needed(pfa)
        if n_others * min(n_dwells, rule.n_dwells) < needed:
            n_needed = ceil(needed / n_others)
            remedies = [f"Give {n_needed} dwells or more (split_dwells cuts them from echoes)"]
            remedies = remedies * (n_dwells < n_needed)
            if rule.n_dwells < n_needed:
                remedies.append(f"Set memory={ceil((n_needed - 1) / n_sides)} or more")
            raise ValueError(
                f"pfa={pfa:g} needs at least {needed} reference cells, and {ceil(1 / pfa)} to "
                f"need no fitted tail, but there are {n_others} in each of "
                f"{min(n_dwells, rule.n_dwells)} dwell(s). {'. '.join(remedies)}, or raise pfa."
            )
        return rule

    def _fit_scorer(
        self, estimator: Any, stack: Array, labels: Labels | None, groups: Array | None, rule: Rule
    ) -> tuple[Scorer, Rule]:
        """Return the fitted estimator, and the rule with the clutter scores of some dwells."""
        dwells = _sample_dwells(stack, rule)
        sample = stack[dwells]
        is_live = ~blank_cells(sample)
        self._check_clutter(int(is_live.sum()), rule)
        if labels is not None and learns(estimator):
            scorer = fit_scorer(estimator, stack, labels, groups, ~blank_cells(stack), rule.pfa)
            return scorer, self._survey(scorer, sample, labels.is_background[dwells], rule)[0]
        if labels is not None:
            is_live &= labels.is_background[dwells]
        groups = None if groups is None else groups[dwells]
        scorer = fit_scorer(estimator, sample, None, groups, is_live, rule.pfa)
        surveyed, is_clutter = self._survey(scorer, sample, is_live, rule)
        if learns(estimator) and is_live.sum() > is_clutter.sum() > is_live.sum() / 4:
            scorer = fit_scorer(estimator, sample, None, groups, is_clutter, rule.pfa)
            surveyed = self._survey(scorer, sample, is_live, rule)[0]
        return scorer, surveyed

    def _survey(self, scorer: Scorer, sample: Array, keep: Array, rule: Rule) -> tuple[Rule, Array]:
        """Return the rule with the clutter that it falls back on, and the cells fit to train on."""
        progress = "AdaptiveThreshold fit" if self.verbose else None
        scores = gather(_score_blocks(scorer, sample, self.n_jobs, progress), len(sample))
        scores = np.where(keep, scores, np.nan)
        scene = Scene(rule, sample.shape[1])
        scene.observe(scores)
        spare = scene.reference(0, len(sample))
        # A target that was in the fit has dulled its own score, so any doubt keeps a cell out.
        is_clutter = np.isfinite(spare.scores) & ~hot_cells(centred_ranks(scores))
        return rule._replace(level=scene.level, spare=spare), is_clutter

    @staticmethod
    def _check_clutter(n_cells: int, rule: Rule) -> None:
        if n_cells < (needed := negatives_needed(rule.pfa)):
            raise ValueError(
                f"pfa={rule.pfa:g} needs at least {needed} reference cells, but blanked cells and "
                f"targets leave {n_cells} of those sampled. Give more dwells, cut off the blanked "
                "cells, or raise pfa."
            )

    def _describe_reference(self, n_dwells: int) -> None:
        rule = self._rule
        spare: Reference = rule.spare  # type: ignore[assignment]
        clutter = spare.scores[np.isfinite(spare.scores)]
        self._check_clutter(len(clutter), rule)
        per_dwell = np.median(spare.sizes(rule.n_guard)) / len(spare.scores)
        size = max(int(per_dwell * min(n_dwells, rule.n_dwells)), negatives_needed(rule.pfa))
        self.n_negatives_ = size
        if not can_rank(size, rule.pfa):
            found = calibrate(clutter[:size], rule.pfa)
            self.calibration_, self.pfa_interval_ = found.source, found.pfa_interval
            return
        n_trials = size / spare.bunch_size(rule.pfa * len(clutter))
        low, high = binomial_interval(rule.pfa * n_trials, n_trials, CONFIDENCE)
        self.calibration_, self.pfa_interval_ = "empirical", (float(low), float(high))

    def _blocks(self, stack: Array, progress: str | None) -> Iterator[Array]:
        scene = Scene(self._rule, stack.shape[1])
        for scores in _score_blocks(self._scorer, stack, self.n_jobs, progress):
            if len(margins := scene.push(scores)):
                yield margins
        if len(margins := scene.finish()):
            yield margins

    def _statistic(self, X: Array) -> Array:
        stack, progress = _as_stack(X), "AdaptiveThreshold" if self.verbose else None
        return gather(self._blocks(stack, progress), len(stack)).reshape(X.shape[:-1])

    def decision_blocks(self, X: ArrayLike) -> Iterator[tuple[slice, Array]]:
        """Judge a stack of any length, such as a memory-mapped one, in constant memory.

        Parameters
        ----------
        X : array-like of shape (n_dwells, n_cells, n_pulses)
            A stack in time order.

        Yields
        ------
        dwells : slice
            The next dwells of X.
        margins : ndarray of shape (n_dwells_in_slice, n_cells)
            Their `score_samples`: positive where a target is declared, whatever the labels.
        """
        start = 0
        for margins in self._blocks(_as_stack(self._validate_new(X)), None):
            yield slice(start, start + len(margins)), margins
            start += len(margins)

    def stream(self) -> DetectionStream:
        """Start a recording that arrives in pieces. The detector must be ``causal``.

        Returns
        -------
        DetectionStream
            It remembers the pieces that it is given. The detector itself keeps no state.
        """
        fitted = self._as_fitted()
        if not fitted.causal:
            raise ValueError("A stream cannot wait for future dwells: fit with causal=True.")
        # The copy keeps the stream as it is if the detector is fitted again.
        return DetectionStream(
            copy(fitted)._score_piece, self._rule, self.classes_, self.pos_label_
        )

    def _score_piece(self, X: ArrayLike) -> Array:
        data = self._validate_new(X)
        stack = _as_stack(data)
        scores = gather(_score_blocks(self._scorer, stack, self.n_jobs, None), len(stack))
        return scores.reshape(data.shape[:-1])
