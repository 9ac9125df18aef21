"""CFAR along range, as the last step of a pipeline."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import spread_evenly
from skradar._utils.cfar_law import check_cfar_pfa
from skradar._utils.correlation import INDEPENDENT
from skradar._utils.folds import Folds
from skradar._utils.labels import Labels
from skradar._utils.offset import find_fixed_echoes, find_offsets, without_offsets
from skradar._utils.parallel import block_slices, map_rows, rows_per_block
from skradar._utils.reference_window import Axis, Window
from skradar._utils.sample_kind import is_real_valued
from skradar._utils.scales import SCORE_LIMIT_DB, blank_value
from skradar._utils.spikiness import TRUST
from skradar._utils.thresholds import Calibration, calibrate, negatives_needed
from skradar._utils.validation import DWELLS, Array, as_numeric, check_option, validate_input
from skradar.detection.calibration import BaseDetector
from skradar.detection.dwell._cfar_auto import CONTEXT_STEPS
from skradar.detection.dwell._cfar_history import quiet_cells
from skradar.detection.dwell._cfar_humps import measure_humps
from skradar.detection.dwell._cfar_input import read_input
from skradar.detection.dwell._cfar_plan import (
    AUTO_VALUES,
    Plan,
    check_fits,
    is_auto,
    make_axis,
    make_plan,
    slide,
    spaced_for,
)
from skradar.detection.dwell._cfar_result import CFARResult
from skradar.detection.dwell._cfar_survey import Survey, survey


def _peak_ratios(stack: Array, plan: Plan, gains: Array, whole: Array) -> Array:
    """Return the greatest ratio of power to threshold over the channels, in dB."""
    ratios = np.zeros(stack.shape[:2])
    with np.errstate(all="ignore"):
        for part in slide(stack, plan, whole):
            ratio = np.divide(part.power, part.threshold, out=part.threshold)
            if np.any(gains != 1):
                ratio /= gains[part.tile[2]]
            # numpy reduces a short last axis slowly; and fmax skips the 0 / 0 of blanked cells.
            peak = np.fmax.reduce(np.ascontiguousarray(ratio.swapaxes(1, 2)), axis=1)
            best = ratios[part.tile[:2]]
            np.fmax(best, peak, out=best)
        return np.clip(10 * np.log10(ratios), -SCORE_LIMIT_DB, SCORE_LIMIT_DB)


def _centred_peak_ratios(
    plan: Plan, gains: Array, has_offset: Array, whole: Array | None, stack: Array
) -> Array:
    centred = without_offsets(stack, has_offset, plan.piece)
    return _peak_ratios(centred, plan, gains, stack if whole is None else whole)


def _read_background(
    stack: Array, keep: Array | None, scale: str, n_values: int
) -> Iterator[Array]:
    """Yield ``n_values`` values from all over a stack in blocks, blanked where not ``keep``."""
    n_dwells, n_cells, n_channels = stack.shape
    n_runs = max(n_cells // max(rows_per_block(n_channels), 2048), 1)
    length = n_cells // n_runs
    chosen = spread_evenly(n_dwells * n_runs, rows_per_block(length * n_channels, n_values))
    for block in block_slices(len(chosen), rows_per_block(length * n_channels)):
        runs = chosen[block, None]
        index = runs // n_runs, runs % n_runs * length + np.arange(length)
        values = stack[index]
        if keep is not None:
            values = as_numeric(values)
            values[~keep[index][..., 0]] = blank_value(scale)
        yield values


def _as_clutter_map(
    found: Survey,
    measure: Callable[[Array | None, float], Survey],
    keep: Array | None,
    stack: Array,
    pfa: float,
    whole: Array,
    has_offset: Array,
) -> Survey:
    """Let quiet dwells overrule a cell's risen level, unless the data show that to be clutter."""
    plan = found.plan
    looks = plan.looks * pfa / plan.pfa
    if found.is_spiky.any():
        # What seems spiky may be movers, in a scene that is steady without them.
        quiet = quiet_cells(stack, plan.scale, plan.window.rows.step, looks, whole, has_offset)
        if quiet is None:
            return found
        # Their fringes reach into the quiet spells too, so it takes more to show a tail there.
        found = measure(quiet[..., None] & (True if keep is None else keep), 0.999)
        is_steady = found.gains.max() < 10
    else:
        # A Gaussian rise over a good part of the scene is no mover.
        sample = np.concatenate(list(_read_background(stack, keep, plan.scale, 2**18)))
        sample = without_offsets(sample, has_offset)
        usual, overruled = (
            np.mean(_peak_ratios(sample, plan._replace(history_looks=k), found.gains, sample) > 0)
            for k in (0, looks)
        )
        is_steady = overruled < 0.03 + 2 * pfa or usual > 5e-4 + 3 * pfa
    return found._replace(plan=found.plan._replace(history_looks=looks)) if is_steady else found


class CFARDetector(BaseDetector):
    """Detect range cells that stand out from their neighbours, at a constant false alarm rate.

    A window slides along the rows of echoes, or of each dwell of a stack. Columns are channels
    (pulses, Doppler bins, separated components): each has its own noise estimate and threshold, and
    a cell is a target when any of them exceeds its own.

    ``fit`` needs no labels. It measures how far cells and channels are correlated, and checks the
    Gaussian formula against the data. If that fails, the spiky channels get their threshold from a
    fit to their tail, which allows for a few targets. Levels, slopes and edges are measured anew in
    every dwell. So is a DC offset of amplitudes, in the channels where ``fit`` saw one; it is taken
    off. From 16 dwells or more, ``fit`` also maps the narrow humps of clutter that keep their
    place. With labels, the target-free cells also check the result.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per range cell, over all its channels.
    method : {"auto", "ca", "go", "so", "os"}, default="auto"
        ``"auto"`` averages the reference cells after it has dropped targets of up to 12 cells
        (24 independent ones, if they are strong and share one Doppler), divided out a slope, and
        cut the window at clutter edges. The others are the textbook cell averaging, greatest-of,
        smallest-of and ordered statistic, with the formula for independent Gaussian channels,
        which only labels replace.
    n_guard : int, default=2
        Cells on each side of the tested one that are no reference.
    n_reference : int, optional
        Reference cells on each side. The default is 16 for ``"auto"``, and 10 for the others.
    rank : int, optional
        For ``"os"``, counted from 1 at the smallest. By default three quarters of the cells.
    scale : {"auto", "amplitude", "magnitude", "power", "db"}, default="auto"
        ``"auto"`` reads complex and signed input as amplitude, recognises decibels, and tells an
        integrator's one column of powers from magnitudes. Several non-negative columns are refused
        unless labels settle the threshold.
    n_integrated : "auto" or float, default="auto"
        Complex samples whose powers were summed in each value. A real sample counts one half.
        ``"auto"`` is 1, unless powers, magnitudes or decibels vary too little for that.
    reference_step : "auto" or int, default="auto"
        Take only every so-many-th cell as a reference. ``"auto"`` is the distance at which cells
        are independent, as measured in ``fit``.
    along : {"range", "time"}, default="range"
        ``"time"`` makes a clutter map: the window slides over the dwells of a stack, earlier and
        later, so each cell is judged by its own history. Counts of cells are then counts of dwells.
        ``"auto"`` takes off each cell's constant amplitude, such as a still echo.
    cv : int or splitter, default=5
        Folds of the labelled dwells. Where alarms bunch in some, ``pfa_interval_`` is widened.
    pos_label : int, bool or str, optional
        The target's label. By default it is 1 where that occurs, or else the larger number.
    ignore_label : int or str, optional
        The label of cells to leave out, such as those that a target spills into.
    n_jobs : int, default=None
        Workers, as in joblib, for the dwells of a stack. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    scale_ : str
        The scale in which input is read.
    n_integrated_ : float
        The number of complex samples that each value is worth.
    reference_step_ : int
        The distance between reference cells.
    spiky_ : ndarray of bool, of shape (n_channels,)
        The channels whose background is not Gaussian.
    channel_gains_db_ : ndarray of shape (n_channels,)
        How far each channel's threshold was raised for that.
    dwell_reach_ : int
        A block of a stack gives the result of the whole if it starts at a multiple of this many
        dwells, and has that many more on either side. It is 0 along range.
    threshold_ : float
        The dB by which labels moved all thresholds; 0 without them.
    calibration_ : {"analytic", "empirical", "tail"}
        Whether the thresholds come from a formula, from labelled cells, or from a fitted tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved. It is wide when ``fit`` saw few cells.
    n_negatives_ : int
        The number of cells labelled target-free that calibration saw.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    n_features_in_ : int
        The number of channels.

    See Also
    --------
    cfar : The textbook methods as a function, on profiles and on maps.
    list_detections : A table of the targets that a detector finds.

    References
    ----------
    .. [1] H. Rohling, "Radar CFAR thresholding in clutter and multiple target situations", IEEE
       Transactions on Aerospace and Electronic Systems 19(4), 608-621, 1983.
    .. [2] P. P. Gandhi and S. A. Kassam, "Analysis of CFAR processors in nonhomogeneous
       background", IEEE Transactions on Aerospace and Electronic Systems 24(4), 427-445, 1988.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> echoes = rng.normal(size=(200, 8)) + 1j * rng.normal(size=(200, 8))
    >>> echoes[100:] *= 10  # a clutter edge
    >>> echoes[60, 3] += 15
    >>> np.flatnonzero(CFARDetector(pfa=1e-4).fit(echoes).predict(echoes)).tolist()
    [60]
    """

    _layouts = DWELLS

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        method: str = "auto",
        n_guard: int = 2,
        n_reference: int | None = None,
        rank: int | None = None,
        scale: str = "auto",
        n_integrated: float | str = "auto",
        reference_step: int | str = "auto",
        along: str = "range",
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.method = method
        self.n_guard = n_guard
        self.n_reference = n_reference
        self.rank = rank
        self.scale = scale
        self.n_integrated = n_integrated
        self.reference_step = reference_step
        self.along = along
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        # After the fit, the pass that computes powers notices NaN.
        return validate_input(self, X, DWELLS, reset=reset, finite=reset, keep_integers=True)

    def _lines(self, X: Array) -> Array:
        """View echoes or a stack as a stack whose rows the window slides over."""
        if self.along == "range":
            return X.reshape(-1, *X.shape[-2:])
        if X.ndim != 3:
            raise ValueError(
                f"along='time' slides over dwells, but X has shape {X.shape}: give a stack "
                "(n_dwells, n_cells, n_pulses), such as split_dwells makes."
            )
        return X.swapaxes(0, 1)

    def _prepare(self, X: Array, labels: Labels | None) -> None:
        check_option("along", self.along, ("range", "time"))
        pfa, stack = check_cfar_pfa(self.pfa), self._lines(X)
        usual = 16 if is_auto(self.method) else 10
        n_reference = usual if self.n_reference is None else self.n_reference
        axis = make_axis(self.n_guard, n_reference, self.reference_step, "shrink")
        n_negatives = 0 if labels is None else int(labels.is_background.sum())
        reading = read_input(stack, self.scale, self.n_integrated, X)
        self._has_offset = np.zeros(stack.shape[2], bool)
        if is_auto(self.method) and reading.scale == "amplitude":
            sample = np.concatenate(list(_read_background(stack, None, reading.scale, 2**15)))
            is_map = self.along == "time"
            self._has_offset = find_fixed_echoes(stack) if is_map else find_offsets(sample)
            if self._has_offset.any():
                sample = without_offsets(sample, self._has_offset)
                reading = read_input(sample, reading.scale, self.n_integrated, X)
        self.scale_, self.n_integrated_ = reading.scale, reading.looks
        correlation = INDEPENDENT
        if is_auto(self.reference_step):
            correlation = reading.correlation
            axis = spaced_for(axis, correlation, stack.shape[1])
        elif is_auto(self.method):
            correlation = reading.correlation
        plan = make_plan(Window(axis, Axis()), self.method, self.rank, *reading[:2], pfa)
        plan = plan._replace(redundancy=correlation.every(axis.step).redundancy)
        check_fits(plan.window, stack.shape)
        if self.along == "time" and is_auto(self.method):
            # Fixed pieces let a long recording be read in blocks, with the same result.
            plan = plan._replace(piece=4 * (axis.reach + CONTEXT_STEPS * axis.step))
        if reading.is_ambiguous and n_negatives < (needed := negatives_needed(pfa)):
            raise ValueError(
                "X is never negative, so it could be magnitude, power or dB, and a wrong guess "
                "ruins detection. Declare scale='magnitude', 'power' or 'db', with n_integrated if "
                f"powers were summed; or fit with labels on at least {needed} target-free cells. "
                "Unsigned samples of a converter have scale='amplitude'."
            )
        keep = None if labels is None else self._lines(labels.is_background[..., None])
        if self.along == "range" and is_auto(self.method):
            is_background = None if keep is None else keep[..., 0]
            plan = plan._replace(humps=measure_humps(stack, is_background, self._has_offset, plan))

        def measure(keep: Array | None, trust: float) -> Survey:
            def read(n_values: int) -> Iterator[Array]:
                for block in _read_background(stack, keep, self.scale_, n_values):
                    yield without_offsets(block, self._has_offset)

            return survey(read, plan, pfa, reading, labels is None, trust)

        found = measure(keep, TRUST)
        if self.along == "time" and is_auto(self.method):
            found = _as_clutter_map(found, measure, keep, stack, pfa, X, self._has_offset)
        self._plan, self._interval = found.plan, found.pfa_interval
        self._is_real = is_real_valued(X)
        self.spiky_, self.channel_gains_db_ = found.is_spiky, 10 * np.log10(found.gains)
        self.reference_step_ = axis.step
        self.dwell_reach_ = (plan.piece or axis.reach) if self.along == "time" else 0
        is_fitted_tail = self.channel_gains_db_.any() and n_negatives * pfa >= 20
        self._trusts_labels = reading.is_ambiguous or is_fitted_tail

    def _analytic_threshold(self) -> float | None:
        return None if self._trusts_labels else 0.0

    def _calibrate(
        self, negatives: Array, pfa: float, analytic: float | None, blocks: list[Array]
    ) -> Calibration:
        result = calibrate(negatives, pfa, analytic=analytic, blocks=blocks)
        if result.source != "analytic":
            return result
        if len(negatives) * pfa < 20:
            result = result._replace(pfa_interval=self._interval)
        return result._replace(source="tail") if self.channel_gains_db_.any() else result

    def _validate_new(self, X: ArrayLike) -> Array:
        data = super()._validate_new(X)
        if not self._is_real and is_real_valued(data) and data.size > 2**7:
            raise ValueError(
                "CFARDetector was fitted on I/Q, whose threshold does not hold for this X of real "
                "samples stored as complex: fit it again."
            )
        return data

    def _scorer(self, whole: Array | None) -> Callable[[Array], Array]:
        gains = 10 ** (self.channel_gains_db_ / 10)
        return partial(_centred_peak_ratios, self._plan, gains, self._has_offset, whole)

    def _statistic(self, X: Array) -> Array:
        stack = self._lines(X)
        size = rows_per_block(stack[0].size, AUTO_VALUES)
        # A clutter map needs all cells at once, to see what the whole scene does.
        size = len(stack) if self._plan.history_looks else size
        progress = type(self).__name__ if self.verbose else None
        try:
            scores = map_rows(
                self._scorer(None), stack, size, n_jobs=self.n_jobs, progress=progress
            )
        except ValueError:
            # A block knows only its own index of a bad value.
            map_rows(self._scorer(X), stack, size)
            raise
        return scores.reshape(X.shape[:-1]) if self.along == "range" else scores.T

    def _calibration_scores(
        self, X: Array, labels: Labels | None, folds: Folds, groups: ArrayLike | None
    ) -> Array:
        """Score with the targets blanked: they would hide the false alarms around them."""
        assert labels is not None
        stack, keep = self._lines(X), self._lines(labels.is_background[..., None])
        scores = np.empty(stack.shape[:2])
        blank = blank_value(self.scale_)
        for block in block_slices(len(stack), rows_per_block(stack[0].size)):
            scores[block] = self._scorer(X)(np.where(keep[block], as_numeric(stack[block]), blank))
        scores[np.abs(scores) >= SCORE_LIMIT_DB] = np.nan
        return scores.reshape(X.shape[:-1]) if self.along == "range" else scores.T

    def detect(self, X: ArrayLike) -> CFARResult:
        """Return the hits, thresholds and noise estimates of every channel.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_channels) or (n_dwells, n_cells, n_channels)
            Echoes or a stack.

        Returns
        -------
        CFARResult
            Its arrays have the shape of X. Where neighbouring channels are Doppler bins, its
            ``targets()`` parts two Dopplers in one cell. Thresholds apply to X less its DC offset.
        """
        fitted = self._as_fitted()
        data = fitted._validate_new(X)
        lines = fitted._lines(data)
        if fitted._has_offset.any():
            data = fitted._lines(
                without_offsets(lines, fitted._has_offset, fitted._plan.piece)
            ).reshape(data.shape)
        gains = 10 ** ((self.threshold_ + self.channel_gains_db_) / 10)
        return CFARResult(data, self._plan, fitted.along, gains)
