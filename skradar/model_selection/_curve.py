"""Pd against SNR at a fixed false alarm rate, on data that the detector has not seen."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skradar._utils.folds import make_folds
from skradar._utils.groups import check_groups, spans_of
from skradar._utils.inspection import final_step, refitted_detector
from skradar._utils.labels import read_labels
from skradar._utils.out_of_fold import fit_on_rows, inherit_gap
from skradar._utils.parallel import block_slices
from skradar._utils.rates import N_BLOCKS, binomial_interval, design_effect, rate_from_counts
from skradar._utils.thresholds import ExtrapolationWarning
from skradar._utils.validation import (
    Array,
    Seed,
    check_data,
    check_integer,
    check_pfa,
    check_real,
    make_generator,
)
from skradar.detection import BaseDetector, FalseAlarmControl
from skradar.model_selection._curve_result import DetectionCurve
from skradar.model_selection._trials import (
    Draw,
    Runner,
    Trial,
    add_targets,
    block_size,
    draw_background,
)

# Fifty false alarms measure a Pfa to about 14%.
EXPECTED_FALSE_ALARMS = 50
MAX_DEFAULT_NEGATIVES = 10_000_000


def _check_levels(name: str, snr_db: ArrayLike) -> Array:
    levels = np.atleast_1d(snr_db)
    if levels.dtype.kind not in "iuf" or not levels.size or not np.isfinite(levels).all():
        raise ValueError(f"{name} must hold one or more finite numbers, but is {snr_db!r}.")
    return np.unique(levels.astype(float))


def _with_pfa(estimator: Any, pfa: float | None, needs_threshold: bool) -> tuple[Any, float]:
    """Return a clone that aims at ``pfa``, by default its own, and that Pfa."""
    model = clone(estimator)
    step = final_step(model)
    own = step.pfa if isinstance(step, BaseDetector) else None
    if pfa is None and own is None:
        raise ValueError(f"{type(step).__name__} has no false alarm rate of its own: give pfa.")
    pfa = check_pfa(own if pfa is None else pfa)
    if refitted_detector(model) is not None:
        step.set_params(pfa=pfa)
    elif needs_threshold and own != pfa:
        model = FalseAlarmControl(model, pfa)
    return model, pfa


@dataclass(frozen=True)
class _Experiment:
    """Both protocols return counts of shape (n_blocks, 2, 1 + n_snr), for each block of time.

    Column 0 holds the false alarms and the negatives, and the others the hits and the targets.
    """

    estimator: Any
    pfa: float
    target: Callable[..., Any]
    levels: Array
    train_levels: Array
    runner: Runner

    def train(self, negatives: Array, hosts: Array, groups: Array | None, seeds: list[int]) -> Any:
        """Fit on ``negatives``, and on ``hosts`` with targets added."""
        if isinstance(self.estimator, FrozenEstimator):
            return self.estimator
        if isinstance(getattr(self.estimator, "estimator", None), FrozenEstimator):
            return clone(self.estimator).fit(negatives)
        # SNRs take turns, so that contiguous folds see them all.
        n_turns = min(len(self.train_levels), len(hosts))
        drawn = [
            add_targets(self.target, hosts[turn::n_turns], float(level), seeds[turn])
            for turn, level in enumerate(self.train_levels[:n_turns])
        ]
        X = np.concatenate([negatives, hosts], dtype=np.result_type(negatives, drawn[0][0]))
        y = np.zeros(X.shape[:-1], dtype=int)
        for turn, (echoes, is_target) in enumerate(drawn):
            rows = slice(len(negatives) + turn, None, n_turns)
            X[rows], y[rows] = echoes, is_target
        return fit_on_rows(self.estimator, X, read_labels(y).trusted(), groups)

    def simulate(
        self,
        background: Callable[..., Any],
        n_trials: int | None,
        n_negatives: int | None,
        n_train: int | None,
        recalibrate: bool,
    ) -> Array:
        runner, shape = self.runner, draw_background(background, 2, 0).shape[1:]
        cells_each = math.prod(shape[:-1])
        default = min(round(EXPECTED_FALSE_ALARMS / self.pfa), MAX_DEFAULT_NEGATIVES)
        clear = Draw(-(-(n_negatives or default) // cells_each), shape)
        if recalibrate and clear.n_samples * cells_each * self.pfa < 1 - 1e-9:
            needed = np.ceil(1 / self.pfa)
            raise ValueError(f"pfa={self.pfa:g} needs n_negatives of at least {needed:.0f}.")
        n_each = n_train or (1000 if len(shape) == 1 else 50)
        # The stages draw their seeds first, so that every estimator meets the same trials.
        seeds = [runner.seed() for _ in range(5)]
        with warnings.catch_warnings():
            if recalibrate:
                warnings.simplefilter("ignore", ExtrapolationWarning)
            negatives, hosts = (draw_background(background, n_each, seed) for seed in seeds[:2])
            model = self.train(negatives, hosts, None, [runner.seed() for _ in self.train_levels])
        trial = Trial(model, background, self.target)
        if recalibrate:
            threshold = runner.calibrate(trial, clear, seeds[2], self.pfa)
        else:
            threshold = final_step(model).threshold_
        alarms = runner.count("Pfa", trial.false_alarms, clear, seeds[3], threshold)
        trials = Draw(n_trials or 1000, shape)
        hits = runner.count("Pd", trial.detections, trials, seeds[4], threshold, self.levels)
        return np.c_[alarms, hits][None]

    def _train_fold(self, recording: Array, twins: Array, rows: Array, seeds: list[int]) -> Trial:
        seen = recording[rows]
        return Trial(self.train(seen, seen, np.tile(twins[rows], 2), seeds), None, self.target)

    def cross_validate(
        self, recording: Array, cv: Any, groups: Array | None, n_passes: int
    ) -> Array:
        runner, folds = self.runner, make_folds(cv, recording, None, groups, holds_pulses=True)
        if not folds or any(len(train) == 0 for train, _ in folds):
            raise ValueError("A fold of background has nothing to train on: give more samples.")
        inherit_gap(self.estimator, groups, folds)
        # A sample trains both with and without a target. Groups keep the two in one inner fold.
        times = np.arange(len(recording)) / len(recording) if groups is None else groups
        blocks = spans_of(times, 1 if groups is None else N_BLOCKS)
        size = block_size(recording.shape[1:])
        pieces = [
            (fold, rows[part], [runner.seed() for _ in range(n_passes)])
            for fold, (_, test) in enumerate(folds)
            for rows in (test[blocks[test] == block] for block in np.unique(blocks[test]))
            for part in block_slices(len(rows), size)
        ]
        fits = [
            (recording, times, train, [runner.seed() for _ in self.train_levels])
            for train, _ in folds
        ]
        trials = list(runner.run("Fits", self._train_fold, fits, len(fits)))
        tasks = ((trials[k], recording[rows], seeds, self.levels) for k, rows, seeds in pieces)
        parts = runner.run("Trials", Trial.recorded, tasks, len(pieces))
        counts = np.zeros((blocks.max() + 1, 2, 1 + len(self.levels)), dtype=int)
        for part, (_, rows, _) in zip(parts, pieces, strict=True):
            counts[blocks[rows[0]]] += part
        return counts[counts[:, 1, 0] > 0]


def detection_curve(
    estimator: Any,
    background: Callable[..., Any] | ArrayLike,
    target: Callable[..., Any],
    snr_db: ArrayLike,
    *,
    pfa: float | None = None,
    n_trials: int | None = None,
    n_negatives: int | None = None,
    n_train: int | None = None,
    train_snr_db: ArrayLike | None = None,
    recalibrate: bool = True,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> DetectionCurve:
    """Measure Pd against SNR at a fixed Pfa, on trials that played no part in fitting.

    With a simulator for a background, the training set, the negatives that set the threshold, the
    negatives that measure the Pfa, and the trials are all separate draws. All but the first are
    streamed in blocks, so memory does not grow with their number. With a recording, each fold of
    ``cv`` is tested in turn, by a detector that was fitted and calibrated on the others.

    Parameters
    ----------
    estimator : estimator
        A detector, a scoring classifier, or a pipeline that ends in one. It is cloned and fitted,
        unless it is wrapped in ``sklearn.frozen.FrozenEstimator``.
    background : callable or array
        ``background(n, random_state=seed)`` returns n target-free series or dwells, as
        ``make_sea_clutter`` does. Or an array of them, cut from a recording.
    target : callable
        ``target(X, snr_db, random_state=seed)`` returns X with a target in every row, as
        ``inject_target`` does. For a stack, the cells that it changes are the targets, unless it
        returns ``(X, y)``.
    snr_db : array of shape (n_snr,)
        The SNRs to try.
    pfa : float, optional
        False alarm probability per row or range cell. By default, the detector's own.
    n_trials : int, optional
        Series or dwells tried at each SNR: by default 1000, or each recorded sample once. A
        recording is used in whole passes, which do not narrow the intervals.
    n_negatives : int, optional
        Simulated rows or range cells that measure the Pfa; as many again set the threshold. By
        default ``50 / pfa``, up to ten million.
    n_train : int, optional
        Simulated samples of each class to fit on: by default 1000 series or 50 dwells.
    train_snr_db : float or array, optional
        The SNRs of the training targets, in equal shares. By default ``snr_db``.
    recalibrate : bool, default=True
        Set the threshold anew on simulated negatives, so that detectors meet at an equal Pfa.
        False keeps the threshold that ``fit`` chose, in order to test it.
    cv : int or splitter, default=5
        The folds of a recording. A number gives contiguous ones.
    groups : array of shape (n_samples,), optional
        Groups for ``cv``. Overlapping windows need them: each window's first pulse.
    confidence : float, default=0.95
        Level of the intervals. With ``groups`` they come from 20 blocks of time, and hold where
        windows overlap. Otherwise they take the samples as independent.
    n_jobs : int, optional
        Blocks of trials, or fits of folds, to run at once. The result does not depend on it, nor
        on the back end.
    random_state : int, Generator or RandomState, optional
        The same seed gives every estimator the same trials.
    verbose : bool, default=False
        Count the blocks on standard error.

    Returns
    -------
    DetectionCurve
        Has ``snr_db``, ``pd``, ``pd_low``, ``pd_high``, ``measured_pfa`` and ``snr_at(pd)``.

    See Also
    --------
    compare_detectors : Several detectors on labelled data, at one measured Pfa.
    skradar.metrics.theoretical_pd : The same curve from theory.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> def noise(n, random_state):
    ...     return np.random.default_rng(random_state).normal(size=(n, 4))
    >>> def offset(X, snr_db, random_state):
    ...     return X + 10 ** (snr_db / 20)
    >>> curve = detection_curve(
    ...     LogisticRegression(), noise, offset, [-3, 0, 3, 6, 9], pfa=0.01, random_state=0
    ... )
    >>> round(curve.snr_at(0.9))
    5
    """
    levels = _check_levels("snr_db", snr_db)
    train_levels = levels if train_snr_db is None else _check_levels("train_snr_db", train_snr_db)
    check_real("confidence", confidence, 0, 1, strict=True)
    if not callable(target):
        raise ValueError("target must be a function target(X, snr_db, random_state=seed).")
    n_trials, n_negatives, n_train = (
        None if size is None else check_integer(name, size)
        for name, size in [
            ("n_trials", n_trials),
            ("n_negatives", n_negatives),
            ("n_train", n_train),
        ]
    )
    model, pfa = _with_pfa(estimator, pfa, not (callable(background) and recalibrate))
    runner = Runner(make_generator(random_state), n_jobs, verbose)
    experiment = _Experiment(model, pfa, target, levels, train_levels, runner)
    if callable(background):
        n_passes, groups = 1, None
        counts = experiment.simulate(background, n_trials, n_negatives, n_train, recalibrate)
    else:
        recording = check_data(background, ("series", "stack"), name="background")
        groups = None if groups is None else check_groups(groups, len(recording))
        n_passes = -(-(n_trials or 1) // len(recording))
        counts = experiment.cross_validate(recording, cv, groups, n_passes)
    hits, sizes = counts.sum(axis=0)
    if not sizes.all():
        raise ValueError("target added no target: return (X, y), with 1 in the target's cells.")
    effects = np.r_[1.0, np.full(len(levels), n_passes)]
    if groups is not None:
        effects = np.maximum(
            effects, [design_effect(k[0], k[1], confidence, True) for k in counts.T]
        )
    low, high = binomial_interval(hits / effects, sizes / effects, confidence)
    measured = rate_from_counts(hits[0], sizes[0], confidence, effects[0])
    return DetectionCurve(levels, (hits / sizes)[1:], low[1:], high[1:], sizes[1:], pfa, measured)
