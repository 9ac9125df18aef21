"""Blocks of detection trials, each drawn from its own seed and reduced to counts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skradar._utils.inspection import final_step, fitted_target, target_scores
from skradar._utils.labels import read_labels
from skradar._utils.parallel import BLOCK_VALUES, Task, rows_per_block, run_tasks
from skradar._utils.thresholds import order_statistic
from skradar._utils.validation import Array

MAX_BLOCK_SAMPLES = 2**13


def block_size(sample_shape: Sequence[int]) -> int:
    """Return how many samples of this shape make one block of trials."""
    return min(rows_per_block(math.prod(sample_shape), 8 * BLOCK_VALUES), MAX_BLOCK_SAMPLES)


def draw_background(background: Callable[..., Any], n_samples: int, seed: int) -> Array:
    """Call a simulator, and drop the labels of one that returns them."""
    drawn = background(n_samples, random_state=seed)
    if isinstance(drawn, tuple):
        if np.any(np.asarray(drawn[1]) == 1):
            raise ValueError("background returned targets: for make_dwells, set n_targets=0.")
        drawn = drawn[0]
    X = np.asarray(drawn)
    if X.ndim < 2 or len(X) != n_samples:
        raise ValueError(
            f"background({n_samples}, random_state=...) must return series or a stack of "
            f"{n_samples} samples, but returned shape {X.shape}."
        )
    return X


def add_targets(
    target: Callable[..., Any], X: Array, snr_db: float, seed: int
) -> tuple[Array, Array]:
    """Return X with targets, and a mask of the rows or cells that hold one."""
    # The caller's function may work in place, and X serves every SNR.
    drawn = target(np.array(X), snr_db, random_state=seed)
    echoes = np.asarray(drawn[0] if isinstance(drawn, tuple) else drawn)
    if echoes.shape != X.shape:
        raise ValueError(f"target must keep the shape {X.shape}, but returned {echoes.shape}.")
    if isinstance(drawn, tuple):
        return echoes, read_labels(drawn[1], X.shape[:-1]).is_target
    return echoes, np.ones(len(X), bool) if X.ndim == 2 else np.any(echoes != X, axis=-1)


@dataclass(frozen=True)
class Trial:
    """What a worker needs in order to run one block."""

    model: Any
    background: Any
    target: Callable[..., Any]

    def scores(self, X: Array) -> Array:
        scores = target_scores(self.model, X, fitted_target(self.model))
        if scores.shape != X.shape[:-1] or np.isnan(scores).any():
            raise ValueError(
                f"For samples of shape {X.shape}, the estimator must give a number for each row or "
                f"range cell, but gave NaN or shape {scores.shape}."
            )
        return scores

    def top_scores(self, n_samples: int, seeds: list[int], n_top: int) -> Array:
        X = draw_background(self.background, n_samples, seeds[0])
        return _top(self.scores(X).ravel(), n_top)

    def false_alarms(self, n_samples: int, seeds: list[int], threshold: float) -> Array:
        return self._alarms(draw_background(self.background, n_samples, seeds[0]), threshold)

    def detections(
        self, n_samples: int, seeds: list[int], threshold: float, snr_db: Array
    ) -> Array:
        X = draw_background(self.background, n_samples, seeds[0])
        return self._hits(X, seeds[1], threshold, snr_db)

    def recorded(self, X: Array, seeds: list[int], snr_db: Array) -> Array:
        """Count (alarms, negatives) in column 0, and (hits, targets) over all seeds in the rest."""
        threshold = final_step(self.model).threshold_
        hits = sum(self._hits(X, seed, threshold, snr_db) for seed in seeds)
        return np.c_[self._alarms(X, threshold), hits]

    def _alarms(self, X: Array, threshold: float) -> Array:
        alarms = self.scores(X) > threshold
        return np.array([alarms.sum(), alarms.size])

    def _hits(self, X: Array, seed: int, threshold: float, snr_db: Array) -> Array:
        """Count hits and targets. Every SNR gets the same draws, which keeps the curve smooth."""
        counts = np.empty((2, len(snr_db)), dtype=np.int64)
        for column, level in zip(counts.T, snr_db, strict=True):
            echoes, is_target = add_targets(self.target, X, float(level), seed)
            column[:] = np.sum(self.scores(echoes)[is_target] > threshold), is_target.sum()
        return counts


def _top(scores: Array, n_top: int) -> Array:
    return np.partition(scores, -n_top)[-n_top:].copy() if len(scores) > n_top else scores


class Draw(NamedTuple):
    """A number of samples that are yet to be simulated, and the shape of each."""

    n_samples: int
    sample_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_samples, *self.sample_shape


@dataclass(frozen=True)
class Runner:
    """Runs blocks whose sizes and seeds depend on neither ``n_jobs`` nor the back end."""

    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool

    def seed(self) -> int:
        return int(self.rng.integers(2**32))

    def run(
        self,
        stage: str,
        function: Callable[..., Any],
        tasks: Iterable[Task],
        n_tasks: int,
        is_heavy: bool = True,
    ) -> Iterator[Any]:
        """Yield the result of each task."""
        progress = stage if self.verbose else None
        return run_tasks(
            function, tasks, n_tasks, n_jobs=self.n_jobs, progress=progress, is_heavy=is_heavy
        )

    def _draw(
        self, stage: str, function: Callable[..., Array], draw: Draw, seed: int, *rest: Any
    ) -> Iterator[Array]:
        size = block_size(draw.sample_shape)
        starts = range(0, draw.n_samples, size)

        def task(start: int) -> Task:
            seeds = np.random.SeedSequence([seed, start]).generate_state(2).tolist()
            return min(size, draw.n_samples - start), seeds, *rest

        # A block that is full of values is worth a worker, with no trial.
        return self.run(stage, function, map(task, starts), len(starts), size < MAX_BLOCK_SAMPLES)

    def count(
        self, stage: str, function: Callable[..., Array], draw: Draw, seed: int, *rest: Any
    ) -> Array:
        """Add up the counts that a method of `Trial` returns for each block of ``draw``."""
        return np.asarray(sum(self._draw(stage, function, draw, seed, *rest)))

    def calibrate(self, trial: Trial, negatives: Draw, seed: int, pfa: float) -> float:
        """Set a threshold on fresh negatives, holding only the scores that can decide it."""
        n_cells = math.prod(negatives.shape[:-1])
        n_top, top = int(pfa * (n_cells + 1)) + 2, np.empty(0)
        for scores in self._draw("Threshold", trial.top_scores, negatives, seed, n_top):
            top = _top(np.concatenate([top, scores]), n_top)
        return order_statistic(top, n_cells, pfa)
