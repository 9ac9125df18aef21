"""Detectors that threshold a fixed statistic of each slow-time row."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skradar._utils.channels import is_blank, map_series, validate_series
from skradar._utils.folds import Folds
from skradar._utils.labels import Labels
from skradar._utils.parallel import TASK_VALUES, rows_per_block
from skradar._utils.row_means import centred_channels, learn_offset
from skradar._utils.thresholds import calibrate
from skradar._utils.validation import Array, check_finite, check_pfa
from skradar.detection.calibration import BaseDetector

# Scores (n_rows,) of channels (n_rows, n_channels, n_pulses).
Statistic = Callable[[Array], Array]


def _score_block(series: Array, statistic: Statistic, n_channels: int, offset: Any) -> Array:
    return statistic(centred_channels(series, n_channels, offset))


class SeriesDetector(BaseDetector):
    """A detector whose statistic depends on one row alone, and on nothing learnt."""

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.n_channels = n_channels
        self.remove_offset = remove_offset
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _make_statistic(self, n_pulses: int) -> Statistic:
        """Check the parameters against the rows' length, and return the function of a block."""
        raise NotImplementedError

    def _block_rows(self, n_pulses: int) -> int:
        return rows_per_block(2 * n_pulses, TASK_VALUES)

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        return validate_series(self, X, reset=reset)

    def _prepare(self, X: Array, labels: Labels | None) -> None:
        self.offset_ = learn_offset(self.remove_offset, X, labels, self.n_channels)

    def _statistic(self, X: Array) -> Array:
        n_pulses = X.shape[1] // self.n_channels
        score = partial(
            _score_block,
            statistic=self._make_statistic(n_pulses),
            n_channels=self.n_channels,
            offset=self.offset_,
        )
        return map_series(self, score, X, self._block_rows(n_pulses) // self.n_channels)

    def _calibration_scores(
        self, X: Array, labels: Labels | None, folds: Folds, groups: ArrayLike | None
    ) -> Array:
        return np.where(is_blank(X, self.n_channels), np.nan, self._statistic(X))

    def set_threshold(self, scores: ArrayLike) -> Self:
        """Set a fitted detector's threshold for its ``pfa`` anew, from scores that you have kept.

        Parameters
        ----------
        scores : array-like of shape (n_negatives,)
            The output of ``score_samples`` for target-free rows.

        Returns
        -------
        self
            The detector.
        """
        check_is_fitted(self, "threshold_")
        negatives = np.asarray(scores, dtype=float).ravel()
        check_finite(negatives, name="scores")
        self.threshold_, self.calibration_, self.pfa_interval_, self.n_negatives_ = calibrate(
            negatives, check_pfa(self.pfa)
        )
        return self
