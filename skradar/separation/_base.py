"""Validation and state that every separating estimator shares."""

import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skradar._utils.hump_map import fit_peak_filter
from skradar._utils.output import TablesForEchoes
from skradar._utils.sample_kind import as_real, is_real_valued
from skradar._utils.validation import (
    DWELLS,
    Array,
    check_data,
    check_finite,
    check_integer,
    check_option,
    check_real,
    validate_input,
)
from skradar.separation._coherence import check_coherent
from skradar.separation._filters import apply_filters, fit_filters
from skradar.separation._mixtures import Plan
from skradar.separation._solvers import Method

_MAX_RANK = 1024
_MAX_SHORT_SIDE = 4096
_FITTED = ("components", "mixing", "mean", "whitening", "contrast", "exact", "significant")


class Separator(TablesForEchoes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of PPSA and its relatives, which differ only in their solver."""

    n_components: int | None
    tol: float | str
    max_iter: int
    whitening_rank: int | None
    adapt: bool | str
    ghost_rate: float | None
    n_jobs: int | None
    verbose: bool

    components_: Array
    mixing_: Array
    mean_: Array

    @abstractmethod
    def _method(self, max_iter: int) -> Method:
        """Validate the solver's own parameters, and return it."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the filters of one dwell, or of each dwell of a stack.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_pulses) or (n_dwells, n_cells, n_pulses)
            Real or complex echoes, or any matrix of samples by features.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._fit(X, ())
        return self

    def _transform(self, X: ArrayLike, *, refit: bool) -> Array:
        if refit:
            return self._fit(X, ("outputs",))["outputs"]
        check_is_fitted(self)
        data = validate_input(self, X, DWELLS, reset=False, finite=False, keep_integers=True)
        if self._adapts(data) or (self.adapt == "auto" and self.components_.ndim == 3):
            plan = self._plan._replace(
                max_rank=self._max_rank(data), adapting=True, wanted=("outputs", "converged")
            )
            outputs = self._separate(data, plan)["outputs"]
            return outputs if data.ndim == 3 else outputs[0]
        check_finite(data)
        self._check_dwell_count(data)
        stack = data.reshape(-1, *data.shape[-2:])
        filters = self.components_.reshape(-1, *self.components_.shape[-2:])
        outputs = apply_filters(stack, np.atleast_2d(self.mean_), filters, self.n_jobs)
        check_finite(outputs, name="The output, X being far larger than at fit,")
        return outputs if data.ndim == 3 else outputs[0]

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Mix components back into echoes with ``mixing_`` and ``mean_``.

        This undoes the fitted filters, so it applies to the output of `fit_transform`, and of a
        `transform` that did not adapt. Zero a component first to remove it from the echoes.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_components) or (n_dwells, n_cells, n_components)
            The outputs.

        Returns
        -------
        echoes : ndarray of shape (n_cells, n_pulses) or (n_dwells, n_cells, n_pulses)
            What they came from.
        """
        check_is_fitted(self)
        outputs = check_data(X, DWELLS, caller=type(self).__name__)
        if outputs.shape[-1] != self._n_features_out:
            raise ValueError(
                f"X has {outputs.shape[-1]} columns, but {self._n_features_out} components were "
                "fitted: pass all of them, with the unwanted ones set to zero."
            )
        self._check_dwell_count(outputs)
        return outputs @ self.mixing_.mT + self.mean_[..., None, :]

    def _fit(self, X: ArrayLike, extra: tuple[str, ...]) -> dict[str, Array]:
        data = validate_input(self, X, DWELLS, reset=True, finite=False, keep_integers=True)
        plan = self._make_plan(data, (*_FITTED, "rank", "n_iter", "converged", *extra))
        if plan.ghost_rate is not None:
            check_coherent(data, plan.adapting, type(self).__name__)
            if data.ndim == 3 and plan.adapting and not is_real_valued(data):
                plan = plan._replace(peaks=fit_peak_filter(data))
        results = self._separate(data, plan)
        rank = max(results["rank"].tolist())
        if rank == 0:
            raise ValueError("Every column of X is constant: pass rows that differ.")
        if rank < plan.n_outputs and self.n_components is not None:
            raise ValueError(
                f"n_components={plan.n_outputs}, but X has rank {rank} once its mean is removed: "
                "lower n_components, or leave it as None."
            )
        n_outputs = min(plan.n_outputs, rank)
        dwells = slice(None) if data.ndim == 3 else 0
        self.components_ = results["components"][dwells, :n_outputs]
        self.mixing_ = results["mixing"][dwells, :, :n_outputs]
        self.mean_ = results["mean"][dwells]
        self.whitening_ = results["whitening"][dwells, :rank]
        self.contrast_ = results["contrast"][dwells, :n_outputs]
        self.exact_ = results["exact"][dwells, :n_outputs]
        self.significant_ = results["significant"][dwells, :n_outputs]
        self.n_iter_ = results["n_iter"] if data.ndim == 3 else int(results["n_iter"][0])
        self._n_features_out = n_outputs
        self._plan = plan if n_outputs == plan.n_outputs else plan._replace(n_outputs=n_outputs)
        return {name: results[name][dwells, :, :n_outputs] for name in extra}

    def _make_plan(self, data: Array, wanted: tuple[str, ...]) -> Plan:
        check_option("adapt", self.adapt, ("auto", True, False))
        method = self._method(check_integer("max_iter", self.max_iter))
        rate = self.ghost_rate
        if rate is not None:
            rate = check_real("ghost_rate", rate, 0.0, 1.0, strict=True)
        n_outputs = max_rank = self._max_rank(data)
        if self.n_components is not None:
            n_outputs = check_integer("n_components", self.n_components)
        if n_outputs > max_rank:
            raise ValueError(
                f"n_components={n_outputs}, but X of shape {data.shape} with whitening_rank="
                f"{self.whitening_rank} gives at most {max_rank}: lower n_components."
            )
        return Plan(method, n_outputs, max_rank, rate, self._adapts(data), wanted)

    def _max_rank(self, data: Array) -> int:
        n_rows, n_columns = data.shape[-2:]
        if n_rows == 1:
            raise ValueError("X has 1 sample in a dwell: separation needs many rows (range cells).")
        rank = min(n_rows - 1, n_columns)
        if self.whitening_rank is not None:
            rank = min(rank, check_integer("whitening_rank", self.whitening_rank))
        if rank > _MAX_RANK or min(n_rows, n_columns) > _MAX_SHORT_SIDE:
            raise ValueError(
                f"A dwell of {n_rows} x {n_columns} is too large: the whitening rank is limited to "
                f"{_MAX_RANK}, and the shorter side to {_MAX_SHORT_SIDE}. Set whitening_rank, cut "
                "shorter dwells with split_dwells, or reduce the columns with PCA."
            )
        return rank

    def _adapts(self, data: Array) -> bool:
        if self.adapt == "auto":
            return data.ndim == 3 or data.dtype.kind == "c"
        return bool(self.adapt)

    def _separate(self, data: Array, plan: Plan) -> dict[str, Array]:
        name = type(self).__name__
        stack = data if data.ndim == 3 else data[None]
        progress = name if self.verbose else None
        if is_real_valued(stack):  # Its law is that of real samples, however they are stored.
            stack = as_real(stack)
        try:
            results = fit_filters(stack, plan, self.n_jobs, progress)
        except ValueError:
            check_finite(data)  # Whitening notices NaN, which saves a pass, but not its place.
            raise
        if n_failed := len(stack) - np.count_nonzero(results["converged"]):
            warnings.warn(
                f"{name} did not converge in {n_failed} of {len(stack)} "
                f"dwell(s) within max_iter={self.max_iter}: raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return results

    def _check_dwell_count(self, data: Array) -> None:
        if self.mean_.ndim == 2 and data.shape[:-2] != self.mean_.shape[:1]:
            raise ValueError(
                f"The fitted filters belong to a stack of {len(self.mean_)} dwells, but X has "
                f"shape {data.shape}: pass as many dwells, or fit on a single one."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
