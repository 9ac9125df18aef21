"""CFAR on each cell's covariance matrix."""

from functools import partial
from typing import Any

import numpy as np

from skradar._utils.arrays import as_double, spread_evenly
from skradar._utils.correlation import measure_correlation
from skradar._utils.labels import Labels
from skradar._utils.offset import without_offsets
from skradar._utils.parallel import (
    LARGE_BLOCK_VALUES,
    TASK_VALUES,
    block_slices,
    map_rows,
    rows_per_block,
)
from skradar._utils.sample_kind import as_real, check_amplitudes, is_real_valued
from skradar._utils.spikiness import MIN_CELLS, calibrate_blind, fit_spiky_tail
from skradar._utils.thresholds import Calibration
from skradar._utils.validation import DWELLS, Array, check_integer, check_option
from skradar.detection.calibration import BaseDetector
from skradar.detection.dwell._matrix_cfar_geometry import METRICS
from skradar.detection.dwell._matrix_cfar_statistic import (
    FLOOR_DB,
    Plan,
    fit_colour,
    gaussian_law,
    matrix_scores,
    measure_gains,
    overstates,
    relative_spread,
    simulate,
)

MAX_ORDER = 64
MAX_REFERENCE = 256
# Cells that a fit reads; that show a tail better than a rough simulation; and that it simulates.
CELLS_READ = 2**16
CELLS_TRUSTED = 2000
CELLS_SIMULATED = 2**13, 2**18
# Fewer cells than this can hide a texture that multiplies the false alarms of a test on power.
CELLS_EVEN = 1000


class MatrixCFARDetector(BaseDetector):
    """Detect cells whose covariance matrix is far from the centre of their neighbours'.

    Burg's method gives each range cell a Toeplitz covariance of its pulses, which stands for its
    Doppler spectrum. The statistic is its distance from the geometric mean or median of the
    reference cells' matrices. No Doppler is assumed, and a few pulses are enough. The columns must
    be evenly spaced pulses of one channel.

    Three things keep the false alarm rate on uneven ground. Each side of a cell has its own
    centre, and the nearer one counts. A centre holds the spectrum's shape, and takes its power
    from the median of the neighbours. And a cell that is weaker than that is raised to it. A
    stretch of another spectrum that is shorter than about ``n_reference + 4 * n_guard`` cells
    counts as a long target.

    The threshold comes from a simulation of Gaussian clutter with the measured spectrum. Where
    the fitted cells refute that, or are many and not white, it comes from their tail. In uneven
    clutter that is not white, a few cells give the higher of the two: fit on many dwells there.
    Labels are optional.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per range cell.
    metric : {"kullback", "riemann", "logeuclid"}, default="kullback"
        The Kullback-Leibler divergence from the log-Euclidean centre, which detects the weakest
        targets; or the affine-invariant or log-Euclidean distance, each from its own centre.
        They are named as in pyRiemann. ``"riemann"`` takes ten times as long.
    centre : {"mean", "median"}, default="mean"
        The median withstands more targets among the reference cells.
    order : int, default=None
        Size of the matrices, from 2 to 64 and at most the number of pulses. None means three
        eighths of the pulses, up to 16.
    n_reference : int, default=12
        Reference cells on each side, or as many as the dwell has room for.
    n_guard : int, default=2
        Cells left out on each side, between a cell and its reference cells.
    reference_step : int or "auto", default="auto"
        Spacing of the guard and reference cells. ``"auto"`` measures the distance at which cells
        are independent.
    normalize : bool or "auto", default="auto"
        True compares the spectra's shapes alone, which no texture changes. It costs about 2 dB in
        Gaussian clutter. ``"auto"`` does so where the cells' powers vary more than Gaussian ones,
        where the fit has under 1000 independent cells to check that on, or where the reference
        cells must be spaced.
    cv : int, splitter or iterable of splits, default=5
        Folds, by which the interval is widened where alarms on labelled negatives bunch.
    pos_label : int, bool or str, default=None
        The target's label. None means 1 where that occurs, or else the larger number.
    ignore_label : int or str, default=None
        A label whose cells are left out of calibration and scoring.
    n_jobs : int, default=None
        Workers, as in joblib, for the dwells of a stack. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    threshold_ : float
        The value of ``score_samples`` that a target must exceed. Scores are the divergence, or
        the squared distance, in dB. A blanked cell scores -60.
    calibration_ : {"analytic", "empirical", "tail"}
        Whether the threshold comes from the Gaussian law, from labelled negatives, or from a fit
        to the tail of the scores.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved.
    n_negatives_ : int
        The number of cells that calibration saw.
    order_ : int
        Size of the matrices.
    reference_step_ : int
        Spacing of the reference cells.
    normalize_ : bool
        Whether a cell's power is ignored.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    n_features_in_ : int
        The number of pulses.

    See Also
    --------
    CFARDetector : CFAR on the power of each channel.
    AdaptiveMatchedDetector : More sensitive to a steady tone, given enough reference cells.

    References
    ----------
    .. [1] M. Arnaudon, F. Barbaresco and L. Yang, "Riemannian medians and means with applications
       to radar signal processing", IEEE Journal of Selected Topics in Signal Processing, 2013,
       doi:10.1109/JSTSP.2013.2261798.
    .. [2] Y. Ono and L. Peng, "The comparison of Riemannian geometric matrix-CFAR signal
       detectors", IEEE Transactions on Aerospace and Electronic Systems 60(2), 1679-1691, 2024.

    Examples
    --------
    >>> from skradar import MatrixCFARDetector
    >>> from skradar.datasets import make_background
    >>> echoes, _ = make_background(edge_db=20, cells=[40, 200], snr_db=6.0, random_state=0)
    >>> MatrixCFARDetector(1e-4).fit_predict(echoes).nonzero()[0]
    array([ 40, 200])
    """

    _layouts = DWELLS

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        metric: str = "kullback",
        centre: str = "mean",
        order: int | None = None,
        n_reference: int = 12,
        n_guard: int = 2,
        reference_step: int | str = "auto",
        normalize: bool | str = "auto",
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.metric = metric
        self.centre = centre
        self.order = order
        self.n_reference = n_reference
        self.n_guard = n_guard
        self.reference_step = reference_step
        self.normalize = normalize
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _make_plan(self, stack: Array, step: int) -> Plan:
        check_option("metric", self.metric, METRICS)
        check_option("centre", self.centre, ("mean", "median"))
        check_option("normalize", self.normalize, ("auto", True, False))
        n_guard = check_integer("n_guard", self.n_guard, 0)
        n_reference = check_integer("n_reference", self.n_reference, 1, MAX_REFERENCE)
        n_cells, n_pulses = int(stack.any(axis=2).sum(axis=1).max()), stack.shape[2]
        if n_pulses < 2:
            raise ValueError("X has 1 feature(s) (pulse), but a covariance needs two pulses.")
        order = min(max(2, round(3 * n_pulses / 8)), 16) if self.order is None else self.order
        order = check_integer("order", order, 2, min(n_pulses, MAX_ORDER))
        if self.reference_step == "auto":
            step = max(1, min(step, n_cells // (2 * n_guard + 8)))
        else:
            step = check_integer("reference_step", self.reference_step)
        room = n_cells // (2 * step) - n_guard
        if room < 1:
            raise ValueError(
                f"n_guard={n_guard} and reference_step={step} need {2 * step * (n_guard + 1)} "
                f"cells that are not blank, but X has n_samples = {n_cells}. Rows must be range "
                "cells."
            )
        is_median = self.centre == "median"
        return Plan(self.metric, is_median, order, min(n_reference, room), n_guard, step)

    def _prepare(self, X: Array, labels: Labels | None) -> None:
        check_amplitudes(X, type(self).__name__)
        self._is_real = is_real_valued(X)
        whole = X.reshape(-1, *X.shape[-2:])
        size = whole[0].size
        dwells = spread_evenly(
            len(whole), min(CELLS_READ // whole.shape[1], rows_per_block(size, LARGE_BLOCK_VALUES))
        )

        def read(some: Array) -> Array:
            return as_double(as_real(whole[some]) if self._is_real else whole[some])

        # Only a smaller sample is held at once, so a mapped stack stays on disk.
        stack = read(dwells[spread_evenly(len(dwells), rows_per_block(size, 2 * TASK_VALUES))])
        correlation = measure_correlation(without_offsets(stack))
        plan = self._make_plan(stack, correlation.step)
        gains = map_rows(lambda some: measure_gains(read(some), plan), dwells, rows_per_block(size))
        is_clutter = ~np.isnan(gains)
        n_wanted = 2 ** int(np.ceil(np.log2(np.clip(100 / self.pfa, *CELLS_SIMULATED))))
        shape = min(stack.shape[1] // plan.step, 4096), stack.shape[2]
        colour, n_free = fit_colour(stack, plan), is_clutter.sum() / correlation.redundancy
        simulated = partial(
            simulate, shape=shape, is_real=self._is_real, colour=colour, n_wanted=n_wanted
        )
        spread = relative_spread(gains[is_clutter], simulated(plan)[1])
        is_textured = bool(spread > 1.02 + 1.8 / np.sqrt(n_free))
        # Spaced reference cells lie too far away to give the level on uneven ground.
        is_unsafe = is_textured or plan.step > 1
        is_even = not is_unsafe and bool(n_free >= CELLS_EVEN)
        self.normalize_ = not is_even if self.normalize == "auto" else bool(self.normalize)
        self._plan = plan._replace(use_power=not self.normalize_)
        self.order_, self.reference_step_ = plan.order, plan.step
        law = partial(gaussian_law, simulated(self._plan)[0])
        blocks = block_slices(len(dwells), rows_per_block(size, 2 * TASK_VALUES))
        scores = np.vstack([self._statistic(whole[dwells[block]]) for block in blocks])[is_clutter]
        given, redundancy = (scores, self.pfa, law), correlation.redundancy
        self._blind: Calibration = calibrate_blind(*given, redundancy=redundancy)
        # The simulation is exact only in white clutter, so elsewhere enough cells overrule it.
        is_rough = colour or (is_textured and not self.normalize_)
        if overstates(law, scores, n_free) or (is_rough and n_free >= CELLS_TRUSTED):
            self._blind = fit_spiky_tail(*given, redundancy=redundancy)
        elif n_free >= MIN_CELLS and colour and is_unsafe:
            # Clutter that varies over the noise has no one spectrum, and few cells cannot check
            # the law that was simulated. So it is only a floor.
            tail = fit_spiky_tail(*given, redundancy=redundancy)
            self._blind = max(self._blind, tail, key=lambda found: found.threshold)

    def _analytic_threshold(self) -> float:
        return self._blind.threshold

    def _calibrate(
        self, negatives: Array, pfa: float, analytic: float | None, blocks: list[Array]
    ) -> Calibration:
        negatives = negatives[negatives > FLOOR_DB]
        if not len(negatives):
            return self._blind
        return super()._calibrate(negatives, pfa, analytic, blocks)

    def _statistic(self, X: Array) -> Array:
        plan, is_real = self._plan, self._is_real
        stack = X.reshape(-1, *X.shape[-2:])
        scores = map_rows(
            lambda block: matrix_scores(as_double(as_real(block) if is_real else block), plan),
            stack,
            rows_per_block(stack.shape[1] * max(stack.shape[2], plan.order**2), TASK_VALUES),
            n_jobs=self.n_jobs,
            progress=type(self).__name__ if self.verbose else None,
        )
        return scores.reshape(X.shape[:-1])
