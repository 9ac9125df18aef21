"""The published features of small targets in sea clutter."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import convolve1d
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from skradar._utils.arrays import as_double, energy_of, spread_evenly, to_unit_power
from skradar._utils.labels import read_labels
from skradar._utils.output import TablesForEchoes
from skradar._utils.parallel import (
    TASK_VALUES,
    block_slices,
    gather,
    map_rows,
    rows_per_block,
    run_tasks,
)
from skradar._utils.row_means import less_own_mean
from skradar._utils.validation import Array, check_integer, check_option, validate_input
from skradar.processing._sea_features_math import (
    doppler_measures,
    hurst_exponent,
    ridge_and_regions,
    smoothed_wigner_ville,
)

TRI = ("relative_amplitude", "relative_peak_height", "relative_entropy")
TIME_FREQUENCY = ("ridge_sum", "n_regions", "largest_region")
SETS = {"tri": TRI, "time-frequency": TIME_FREQUENCY}
NAMES = (*TRI, *TIME_FREQUENCY, "hurst")
LOWERED_BY_TARGETS = ("relative_entropy", "n_regions")
MIN_PULSES = 16
MAX_WINDOW = 1023
# The reference is a mean, which a sample of the training rows gives well enough.
LEARNING_PULSES = 2**17

Reference = dict[str, Array]


class _Recipe(NamedTuple):
    """Checked parameters, and the features that they give of a block of rows."""

    names: tuple[str, ...]
    window_length: int
    lags: tuple[int, int]
    remove_offset: bool

    def wants(self, names: tuple[str, ...]) -> bool:
        return not set(names).isdisjoint(self.names)

    def block_rows(self, n_pulses: int) -> int:
        width = self.window_length // 4 if self.wants(TIME_FREQUENCY) else 2
        return rows_per_block(n_pulses * width, TASK_VALUES)

    def prepare(self, rows: Array) -> tuple[Array, Array]:
        """Return rows of unit power, and the powers that they had."""
        rows = less_own_mean(rows) if self.remove_offset else rows
        return to_unit_power(rows), energy_of(as_double(rows)) / rows.shape[1]

    def tri(self, unit: Array, power: Array) -> Array:
        amplitude = np.sqrt(power) * np.abs(unit).mean(axis=1)
        return np.column_stack([amplitude, doppler_measures(unit)])

    def summarise(self, rows: Array) -> Reference:
        """Return what each row adds to a reference. A blanked row adds nothing."""
        unit, power = self.prepare(rows)
        power = power[:, None]
        sums = {"count": 1.0 * (power > 0)}
        if self.wants(TRI):
            sums["tri"] = self.tri(unit, power[:, 0]) * sums["count"]
        if self.wants(TIME_FREQUENCY):
            images = smoothed_wigner_ville(unit, self.window_length)
            sums["mean"] = power * images.mean(axis=1)
            sums["square"] = power**2 * np.mean(images * images, axis=1)
        return sums

    def measure(self, rows: Array, reference: Reference) -> Array:
        """Return the features of rows, given sums over their references. NaN marks a blank."""
        unit, power = self.prepare(rows)
        is_blank = (power == 0) | (reference["count"][:, 0] == 0)
        count = np.maximum(reference["count"], 1)
        columns: dict[str, Array] = {}
        if self.wants(TRI):
            means = np.where(reference["tri"] > 0, reference["tri"] / count, 1)
            columns.update(zip(TRI, (self.tri(unit, power) / means).T, strict=True))
        if self.wants(TIME_FREQUENCY):
            mean, square = reference["mean"] / count, reference["square"] / count
            floor = 1e-12 * square.max(axis=1, keepdims=True)
            spread = np.sqrt(np.where(floor > 0, np.maximum(square - mean**2, floor), np.inf))
            images = smoothed_wigner_ville(unit, self.window_length)
            images *= (power[:, None] / spread)[:, None].astype(np.float32)
            images -= (mean / spread)[:, None].astype(np.float32)
            columns.update(zip(TIME_FREQUENCY, ridge_and_regions(images).T, strict=True))
        if "hurst" in self.names:
            amplitudes = np.abs(unit) if np.iscomplexobj(rows) else unit.real
            columns["hurst"] = hurst_exponent(amplitudes, *self.lags)
        features = np.stack([columns[name] for name in self.names], axis=1)
        return np.where(is_blank[:, None], np.nan, features)

    def measure_dwell(self, dwell: Array, window: Array) -> Array:
        """Return the features (1, n_cells, n_features) of cells, relative to their neighbours."""
        size = self.block_rows(dwell.shape[1])
        own = map_rows(self.summarise, dwell, size)
        sums = {key: convolve1d(part, window, 0, mode="constant") for key, part in own.items()}
        parts = (
            self.measure(dwell[block], {key: part[block] for key, part in sums.items()})
            for block in block_slices(len(dwell), size)
        )
        return gather(parts, len(dwell))[None]


def _read_features(features: Any) -> tuple[str, ...]:
    """Return the names of the features, from the names of sets or of single ones."""
    given = list(features) if isinstance(features, list | tuple) and features else [features]
    for name in given:
        check_option("features", name, (*SETS, *NAMES))
    return tuple(dict.fromkeys(one for name in given for one in SETS.get(name, (name,))))


class _TablesForSeries(TablesForEchoes):
    """Public methods kept from scikit-learn's wrapping, which would put a stack in a table."""

    def transform(self, X: ArrayLike) -> Array:
        """Return the features of each row or cell.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses) or (n_dwells, n_cells, n_pulses)
            Series, or a stack.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out) or (n_dwells, n_cells, ...)
            A stack stays an array whatever ``set_output`` asks for.
        """
        return super().transform(X)

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Array:
        """Call `fit` on X and y, and return the features of X."""
        return self.fit(X, y).transform(X)  # type: ignore[attr-defined]


class SeaClutterFeatures(_TablesForSeries, TransformerMixin, BaseEstimator):
    """Describe each series by the published features of small targets in sea clutter.

    Most features are relative to a reference of clutter. For series, that is the target-free
    rows given to ``fit``. For a stack, it is the neighbouring cells of the same dwell, as in the
    papers, so that the features do not move with the receiver's gain.

    The features feed `ConvexHullDetector`, or any classifier. A blanked (constant) row gets the
    clutter's median features.

    Parameters
    ----------
    features : str or list of str, default="tri"
        Sets, or single features by name.

        - ``"tri"``: ``"relative_amplitude"``, the mean amplitude; ``"relative_peak_height"``, the
          highest Doppler amplitude over the mean of those 0.005 to 0.05 cycles per pulse from
          it; and ``"relative_entropy"``, that of the Doppler amplitudes. Each is divided by its
          mean over the reference [1]_.
        - ``"time-frequency"``: the smoothed pseudo Wigner-Ville distribution, standardised in
          each Doppler bin by the reference, gives ``"ridge_sum"``, the sum of each time slice's
          maximum; and ``"n_regions"`` and ``"largest_region"``, the number and the greatest size
          of the connected regions that each slice's five brightest bins form [2]_.
        - ``"hurst"``: the log-log slope of the amplitude's RMS increment against lag [3]_. Real
          rows are taken to be the amplitudes.
    window_length : int, default=127
        Pulses over which the Wigner-Ville distribution is smoothed in time, and its longest lag.
        It is odd, and shrinks to fit shorter rows.
    lags : (int, int), optional
        The shortest and the longest lag of the Hurst exponent, in pulses. By default 16 (less in
        rows under 256 pulses) and a quarter of the row.
    n_guard : int, default=1
        For a stack, cells on each side that are left out of the reference.
    n_reference : int, default=12
        For a stack, reference cells on each side.
    remove_offset : bool, default=True
        Subtract each row's mean, so that raw counts give the features of centred ones.
    pos_label : int, str or bool, optional
        The target's label, by default 1.
    ignore_label : int or str, optional
        The label of rows to leave out of the reference.
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    directions_ : ndarray of shape (n_features_out,)
        1 where a target raises the feature, and -1 where it lowers it: the ``directions`` of
        `ConvexHullDetector`.
    medians_ : ndarray of shape (n_features_out,)
        The median features of the training clutter.
    n_features_in_ : int
        Pulses in a row.

    See Also
    --------
    ConvexHullDetector : The one-class detector that the papers put after these features.
    FalseAlarmControl : A false alarm rate for any classifier of them.

    References
    ----------
    .. [1] P.-L. Shui, D.-C. Li and S.-W. Xu, "Tri-feature-based detection of floating small
       targets in sea clutter", IEEE Trans. Aerosp. Electron. Syst. 50(2), 1416-1430, 2014.
    .. [2] S.-N. Shi and P.-L. Shui, "Sea-surface floating small target detection by one-class
       classifier in time-frequency feature space", IEEE Trans. Geosci. Remote Sens. 56(11),
       6395-6411, 2018.
    .. [3] J. Hu, J. Gao, F. L. Posner, Y. Zheng and W.-W. Tung, "Target detection within sea
       clutter: a comparative study by fractal scaling analyses", Fractals 14(3), 187-204, 2006.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> step = SeaClutterFeatures(["tri", "hurst"]).fit(make_sea_clutter(50, 256, random_state=0))
    >>> step.get_feature_names_out().tolist()
    ['relative_amplitude', 'relative_peak_height', 'relative_entropy', 'hurst']
    >>> step.transform(make_sea_clutter(3, 256, random_state=1)).shape
    (3, 4)
    """

    def __init__(
        self,
        features: str | list[str] = "tri",
        *,
        window_length: int = 127,
        lags: tuple[int, int] | None = None,
        n_guard: int = 1,
        n_reference: int = 12,
        remove_offset: bool = True,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.window_length = window_length
        self.lags = lags
        self.n_guard = n_guard
        self.n_reference = n_reference
        self.remove_offset = remove_offset
        self.pos_label = pos_label
        self.ignore_label = ignore_label
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the reference.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses) or (n_dwells, n_cells, n_pulses)
            Series, or a stack. After a fit on a stack, 2-D input is one dwell.
        y : array-like of shape (n_samples,) or (n_dwells, n_cells), optional
            Labels. Without them, every row counts as clutter.

        Returns
        -------
        self : SeaClutterFeatures
            The fitted step.
        """
        data = self._validate(X, reset=True)
        recipe = self._recipe = self._make_recipe(data.shape[-1])
        is_clutter = np.ones(data.shape[:-1], dtype=bool)
        if y is not None:
            options = {"pos_label": self.pos_label, "ignore_label": self.ignore_label}
            is_clutter = read_labels(y, is_clutter.shape, **options).is_background
        rows = np.flatnonzero(is_clutter.reshape(len(data), -1).any(axis=1))
        if not len(rows):
            raise ValueError("y holds one class, the target: add target-free rows.")
        rows = rows[spread_evenly(len(rows), LEARNING_PULSES // data[0].size)]
        self._reference: Reference | None = None
        if data.ndim == 2:
            each = map_rows(recipe.summarise, data[rows], recipe.block_rows(data.shape[1]))
            self._reference = {key: part.sum(axis=0, keepdims=True) for key, part in each.items()}
        few = rows[spread_evenly(len(rows), len(rows) // 4 + 8)]
        typical = self._measure(data[few])[is_clutter[few]]
        typical = typical[~np.isnan(typical[:, 0])]
        if not len(typical):
            raise ValueError("The clutter rows of X are constant, so they give no reference.")
        self.medians_ = np.median(typical, axis=0)
        self.directions_ = np.where(np.isin(recipe.names, LOWERED_BY_TARGETS), -1, 1)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the features. Those of the input, the pulses, play no part."""
        check_is_fitted(self)
        return np.array(self._recipe.names, dtype=object)

    def _transform(self, X: ArrayLike, *, refit: bool) -> Array:
        check_is_fitted(self)
        progress = "SeaClutterFeatures" if self.verbose else None
        features = self._measure(self._validate(X, reset=False), progress)
        return np.where(np.isnan(features), self.medians_, features)

    def _measure(self, X: Array, progress: str | None = None) -> Array:
        recipe, reference = self._recipe, self._reference
        options: dict[str, Any] = {"n_jobs": self.n_jobs, "progress": progress}
        if reference is not None:
            if X.ndim == 3:
                raise ValueError(f"The fit was on series, but X is a stack of shape {X.shape}.")
            size = recipe.block_rows(X.shape[1])
            return map_rows(lambda rows: recipe.measure(rows, reference), X, size, **options)
        n_guard = check_integer("n_guard", self.n_guard, 0)
        if X.shape[-2] < 2 * n_guard + 2:
            raise ValueError(
                f"X has {X.shape[-2]} cell(s), which leaves no reference outside n_guard={n_guard}:"
                " lower it, or pass series, X.reshape(-1, X.shape[-1])."
            )
        n_reference = min(check_integer("n_reference", self.n_reference), X.shape[-2])
        window = np.pad(np.zeros(2 * n_guard + 1), n_reference, constant_values=1)
        stack = X if X.ndim == 3 else X[None]
        tasks = ((dwell, window) for dwell in stack)
        parts = run_tasks(recipe.measure_dwell, tasks, len(stack), is_portable=True, **options)
        features = gather(parts, len(stack))
        return features if X.ndim == 3 else features[0]

    def _validate(self, X: ArrayLike, *, reset: bool) -> Array:
        return validate_input(self, X, ["series", "stack"], reset=reset, keep_integers=True)

    def _make_recipe(self, n_pulses: int) -> _Recipe:
        if n_pulses < MIN_PULSES:
            raise ValueError(
                f"X has {n_pulses} feature(s) (pulses), but these features need {MIN_PULSES}: cut "
                "longer windows, or transpose X if its rows are pulses."
            )
        if check_integer("window_length", self.window_length, 3, MAX_WINDOW) % 2 == 0:
            raise ValueError(f"window_length must be odd, but is {self.window_length}.")
        lags = (min(16, n_pulses // 16), n_pulses // 4) if self.lags is None else self.lags
        if np.shape(lags) != (2,):
            raise ValueError(f"lags must be a pair (shortest, longest), but is {self.lags!r}.")
        shortest = check_integer("The shortest of lags", lags[0], 1, n_pulses - 2)
        longest = check_integer("The longest of lags", lags[1], shortest + 1, n_pulses - 1)
        window_length = min(self.window_length, n_pulses // 2 * 2 - 1)
        names = _read_features(self.features)
        return _Recipe(names, window_length, (shortest, longest), bool(self.remove_offset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags
