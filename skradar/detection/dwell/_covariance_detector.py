"""What the detectors share that judge a cell by the covariance of the rest of its dwell."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import power_of, spread_evenly
from skradar._utils.correlation import Correlation, measure_correlation
from skradar._utils.covariance import check_size, decompose
from skradar._utils.dwells import live_cells, map_dwells
from skradar._utils.hump_map import TRIAL_PFA, HumpFilter, fit_hump_filter, save_alarms
from skradar._utils.labels import Labels
from skradar._utils.leave_out import MAX_GUARD, count_training
from skradar._utils.sample_kind import as_real, check_amplitudes, is_real_valued
from skradar._utils.scales import SCORE_LIMIT_DB
from skradar._utils.spikiness import calibrate_blind
from skradar._utils.thresholds import Calibration, calibrate
from skradar._utils.validation import DWELLS, Array, check_integer, check_option
from skradar.detection.calibration import BaseDetector
from skradar.detection.dwell._cfar_suspects import beside_sure_targets, in_moving_targets
from skradar.detection.dwell._homogeneous import Homogeneous, make_homogeneous, noise_of
from skradar.detection.dwell._whiteness import is_white

# Up to this redundancy, correlated reference cells act like fewer independent ones.
_MAX_RESIDUAL = 2.0
# A fit without labels reads this many cells, which is all that a tail's model can be trusted on.
_MAX_CELLS = 2**16


class Reference(NamedTuple):
    """How a dwell's cells serve as each other's reference."""

    step: int  # cells this far apart form a set, which is judged as a dwell of its own
    n_guard: int  # in steps
    redundancy: float  # of adjacent cells
    residual: float  # the redundancy that is left within a set

    def sets(self) -> Iterator[tuple[slice, slice]]:
        """Yield each set's index into a stack."""
        return ((slice(None), slice(first, None, self.step)) for first in range(self.step))

    def freedom(self, kept: Array, rank: Array) -> tuple[Array, Array]:
        """Return by how many independent cells each cell's reference outnumbers ``rank``.

        Also return how many of its cells there are for each independent one.
        """
        count = count_training(kept, self.n_guard)
        freedom = (count - rank) / self.residual
        return freedom, count / np.maximum(rank + freedom, 1)


def _reference_at(
    correlation: Correlation, step: int, n_guard: int, shape: tuple[int, ...]
) -> Reference:
    """Count a set's cells as the independent ones that give the same mean distance.

    That mean follows from the set's spectrum along range (the Marchenko-Pastur equation).
    """
    within = correlation.coefficients[::step]
    spectrum = np.maximum(2 * np.fft.fft(within, 64).real - 1, 0)
    fill = min(shape[-1] / max(shape[-2] / step - 2 * n_guard - 1, 1), 0.9)
    distance = 0.0
    for _ in range(200):
        distance = fill / np.mean(spectrum / (spectrum.mean() + spectrum * distance))
    residual = (1 - fill) * (distance / fill - 1) / fill
    return Reference(step, n_guard, correlation.redundancy, max(round(float(residual), 3), 1.0))


def _choose_reference(X: Array, n_guard: int, step: int | None) -> Reference:
    """Space the cells so that they are independent or, where they are then scarce, nearly so."""
    correlation = measure_correlation(X)
    if step is not None:
        return _reference_at(correlation, step, n_guard, X.shape)
    options = []
    for step in range(1, correlation.step + 1):
        apart = Correlation(correlation.coefficients[::step]).step
        # The cell under test stays independent of its reference in any case.
        guard = max(-(-n_guard // step), apart - 1)
        options.append(_reference_at(correlation, step, guard, X.shape))
        if apart == 1:
            break
    is_scarce = X.shape[-2] < 3.5 * X.shape[-1] * options[-1].step
    return next((one for one in options if is_scarce and one.residual < _MAX_RESIDUAL), options[-1])


def whitening_of(rows: Array, kept: Array) -> tuple[Array, Array]:
    """Return the matrices that whiten the kept rows, and their ranks (n_dwells, 1)."""
    covariance = decompose(rows, kept)
    is_real = covariance.energies > 1e-14
    return covariance.whitening(0) * is_real, is_real.sum(axis=2)


class CovarianceDetector(BaseDetector):
    """A detector whose law is known for independent Gaussian cells of one covariance.

    It makes the cells so, as far as it can, and checks the law on the dwells of the fit. A subclass
    defines ``_excess``, ``_gaussian_law`` for a typical cell, and their forms for white noise.
    """

    _layouts = DWELLS
    # The fewest axes that the statistic needs.
    _min_rank = 1
    n_guard: int
    reference_step: int | str
    protect_targets: bool

    def _excess(self, dwells: Homogeneous) -> Array:
        """Return each cell's statistic over its Gaussian threshold, as a ratio of powers."""
        raise NotImplementedError

    def _gaussian_law(self, rates: Array, freedom: float, rank: int) -> Array:
        """Return the statistic that Gaussian cells exceed at these rates."""
        raise NotImplementedError

    def _white_statistic(self, rows: Array) -> Array:
        """Return the statistic of rows of unit power, with the identity as their covariance."""
        raise NotImplementedError

    def _white_law(self, rates: Array | float, n_samples: float, rank: int) -> Array:
        """Return what it exceeds at these rates, where ``n_samples`` measured that power."""
        raise NotImplementedError

    def _prepare_statistic(self, X: Array) -> None:
        """Check the statistic's own parameters, and set what it needs."""

    def _allow_for(self, noise: Array) -> float:
        """Return the dB that the threshold needs because these samples are not Gaussian."""
        return 0.0

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        data = super()._validate(X, reset)
        return as_real(data) if is_real_valued(data) else data

    def _prepare(self, X: Array, labels: Labels | None) -> None:
        check_integer("n_guard", self.n_guard, 0, MAX_GUARD)
        check_option("protect_targets", self.protect_targets, (False, True))
        if labels is None:
            check_amplitudes(X, f"Without labels, {type(self).__name__}")
        step = None
        if not (isinstance(self.reference_step, str) and self.reference_step == "auto"):
            step = check_integer("reference_step, unless it is 'auto',", self.reference_step)
        stack = X.reshape(-1, *X.shape[-2:])
        some = stack[spread_evenly(len(stack), 2**17 // stack[0].size + 3), :_MAX_CELLS]
        noise = noise_of(some)
        self._reference = _choose_reference(noise, self.n_guard, step)
        self.reference_step_ = self._reference.step
        self._check_cells(X)
        self._prepare_statistic(X)
        self._humps: HumpFilter | None = None
        self._measure_typical(some)
        if self.protect_targets:
            self._try_humps(stack, labels, some)
        self._allowance = self._allow_for(noise) if self.protect_targets else 0.0
        if labels is None:
            stack = stack[:: -(-stack[..., 0].size // _MAX_CELLS), :_MAX_CELLS]
            scores = self._statistic(stack)
            if (is_live := scores > -SCORE_LIMIT_DB).any():
                step = self._reference.step
                is_out = in_moving_targets(scores, step, self._law_db(np.array([0.01]))[0])
                is_out |= beside_sure_targets(np.where(is_live, scores, -np.inf), step)
                scores = scores[~is_out]
            self._blind = self._check_law(scores)._replace(n_negatives=0)

    def _measure_typical(self, some: Array) -> None:
        """Set the freedom and rank of a typical cell, and whether the background is white."""
        first = self._homogeneous(some[:4], False)
        basis, kept = first.basis, first.kept
        rank = max(int(np.median(basis.any(axis=1).sum(axis=1))), self._min_rank)
        freedom = self._reference.freedom(kept[:, :: self.reference_step_], np.array(rank))[0]
        self._typical = max(float(np.median(freedom)), 1.0), rank
        self._is_white = False
        redundancy = self._reference.redundancy
        if self.protect_targets and redundancy > 1.3 and self._typical[0] < 3 * rank:
            # So few independent cells make a poor covariance, which white noise does not need.
            dwells = self._homogeneous(some, True)
            kept = dwells.kept
            self._is_white = is_white(dwells.levelled, kept, redundancy)
            if self._is_white:
                self._typical = np.median(kept.sum(axis=1)) / redundancy * rank, rank

    def _try_humps(self, stack: Array, labels: Labels | None, some: Array) -> None:
        """Filter out the humps of clutter that keep their place, if they raise alarms otherwise."""
        is_background = None if labels is None else labels.is_background.reshape(stack.shape[:2])
        if (humps := fit_hump_filter(stack, is_background)) is None:
            return
        tried = stack[spread_evenly(len(stack), max(2**14 // stack.shape[1], 4))]
        level, alone = self._law_db(np.array([TRIAL_PFA])), (None, self._typical, self._is_white)
        before = self._statistic(tried) > level
        self._humps = humps
        self._measure_typical(some)
        if not save_alarms(before, self._statistic(tried) > level, humps.heights, humps.step):
            self._humps, self._typical, self._is_white = alone

    def _check_cells(self, X: Array) -> None:
        (n_cells, n_columns), (step, n_guard, *_) = X.shape[-2:], self._reference
        needed = (n_columns + 2 * n_guard + 2) * step
        if n_cells < needed:
            spacing = f", from cells that are independent {step} apart," * (step > 1)
            raise ValueError(
                f"A covariance of {n_columns} columns with n_guard={self.n_guard}{spacing} needs "
                f"{needed} cells or more, but X has n_samples = {n_cells}. Rows must be range "
                "cells. Cut the dwell with split_dwells, or use SMI, whose loading needs fewer."
            )
        check_size(X)

    def _analytic_threshold(self) -> float:
        return self._allowance

    def _homogeneous(self, stack: Array, try_white: bool) -> Homogeneous:
        return make_homogeneous(
            self._humps.apply(stack) if self._humps else stack,
            self.pfa,
            self._reference.redundancy,
            protect_targets=self.protect_targets,
            min_rank=self._min_rank,
            try_white=try_white,
        )

    def _white_excess(self, dwells: Homogeneous) -> Array:
        """Return `_excess` with the identity for the covariance, where a dwell agrees to that."""
        rows, kept, redundancy = dwells.levelled, dwells.kept, self._reference.redundancy
        white = dwells.is_white
        excess = np.empty(kept.shape)
        if not white.all():
            excess[~white] = self._excess(Homogeneous(*(field[~white] for field in dwells)))
        for dwell in np.flatnonzero(white):
            unit = rows[dwell] / np.abs(rows[dwell, kept[dwell]]).max()
            power = power_of(unit).mean(axis=1)
            # Weak targets train, and must not raise the level.
            most = (1 + 6 / np.sqrt(rows.shape[2])) * np.median(power[kept[dwell]])
            used = kept[dwell] & (power < most)
            law = round(used.sum() / redundancy + 0.5) * rows.shape[2], rows.shape[2]
            statistic = self._white_statistic(unit / np.sqrt(power[used].mean()))
            excess[dwell] = statistic / self._white_law(self.pfa, *law)
        return excess

    def _margin(self, dwells: Homogeneous) -> Array | float:
        """Return the factor on the threshold for the error of the level."""
        return dwells.margin

    def _scores(self, stack: Array) -> Array:
        dwells = self._homogeneous(stack, self._is_white)
        excess = self._white_excess(dwells) if self._is_white else self._excess(dwells)
        excess /= self._margin(dwells) * dwells.leak
        excess = np.maximum(excess, dwells.peaks * (dwells.peaks > 1))
        with np.errstate(divide="ignore"):
            scores = 10 * np.log10(excess * live_cells(stack))
        return np.clip(scores, -SCORE_LIMIT_DB, SCORE_LIMIT_DB)

    def _statistic(self, X: Array) -> Array:
        self._check_cells(X)
        return map_dwells(self._scores, X, self)

    def _calibration_scores(self, X: Array, *_: Any) -> Array:
        scores = self._statistic(X)
        return np.where(live_cells(X), scores, np.nan)

    def _calibrate(
        self, negatives: Array, pfa: float, analytic: float | None, blocks: list[Array]
    ) -> Calibration:
        if not len(negatives):
            return self._blind
        labelled = calibrate(negatives, pfa, analytic=analytic, blocks=blocks)
        if labelled.source != "analytic" or len(negatives) * pfa >= 20:
            return labelled
        # Too few alarms are due to verify the law, but the bulk of the scores can show spikes.
        return self._check_law(negatives)._replace(n_negatives=len(negatives))

    def _law_db(self, rates: Array) -> Array:
        """Return the scores that a typical Gaussian cell exceeds at these rates."""
        limits_at = self._white_law if self._is_white else self._gaussian_law
        limits = limits_at(np.append(rates, self.pfa), *self._typical)
        return 10 * np.log10(limits[:-1] / limits[-1])

    def _check_law(self, scores: Array) -> Calibration:
        """Keep the Gaussian threshold, or raise it if the scores are spikier than its law."""
        scores = scores[scores > -SCORE_LIMIT_DB]
        if not len(scores):
            return Calibration(0.0, "analytic", (0.0, 1.0), 0)
        found = calibrate_blind(
            scores, self.pfa, self._law_db, redundancy=self._reference.redundancy
        )
        return found._replace(threshold=max(found.threshold, self._allowance))
