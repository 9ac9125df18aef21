"""Steps that let anyone's transformer stand where PPSA does."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, OneToOneFeatureMixin, clone
from sklearn.utils import Tags

from skradar._base import ArrayOutputMixin, StatelessTransformer
from skradar._parallel import run_tasks
from skradar._validation import DWELLS, Array, check_option, validate_input
from skradar.separation._tables import TablesForEchoes

_MIN_PARALLEL_VALUES = 2**16


class PerDwell(ArrayOutputMixin, MetaEstimatorMixin, StatelessTransformer):
    """Fit a fresh copy of a 2-D transformer on each dwell, and return what it makes of that dwell.

    Nothing guards the transformer's outputs against ghosts. After one that seeks outliers, such
    as ``FastICA``, set the threshold from target-free dwells with `FalseAlarmControl`.

    Parameters
    ----------
    transformer : estimator
        Maps ``(n_cells, n_pulses)`` to ``(n_cells, n_outputs)`` through ``fit_transform``.
    n_jobs : int, default=None
        Workers that share the dwells.
    verbose : bool, default=False
        Count finished dwells on standard error.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.pipeline import make_pipeline
    >>> from skradar import IQToReal, PerDwell
    >>> import numpy as np
    >>> stack = np.exp(1j * np.random.default_rng(0).normal(size=(5, 200, 30)))
    >>> make_pipeline(IQToReal(), PerDwell(PCA(4))).fit_transform(stack).shape
    (5, 200, 4)
    """

    def __init__(
        self, transformer: BaseEstimator, *, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self.transformer = transformer
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the input. The work is done by `transform`, anew for each dwell."""
        self._check(X, reset=True)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return ``(n_cells, n_outputs)`` for echoes, with a leading dwell axis for a stack."""
        data = self._check(X, reset=False)
        stack = data if data.ndim == 3 else data[None]
        results = run_tasks(
            _transform_dwell,
            ((self.transformer, dwell) for dwell in stack),
            len(stack),
            n_jobs=self.n_jobs if stack.size >= _MIN_PARALLEL_VALUES else 1,
            progress="PerDwell" if self.verbose else None,
        )
        outputs = np.empty(0)
        for index, result in enumerate(results):
            if index == 0:
                outputs = np.empty((len(stack), *result.shape), result.dtype)
            elif result.shape != outputs.shape[1:]:
                raise ValueError(
                    f"The transformer gave dwells different shapes, {outputs.shape[1:]} and "
                    f"{result.shape}: fix its number of outputs, as with an integer n_components."
                )
            outputs[index] = result
        return outputs if data.ndim == 3 else outputs[0]

    def _check(self, X: ArrayLike, *, reset: bool) -> Array:
        if not hasattr(self.transformer, "fit_transform"):
            raise ValueError(
                f"transformer must have fit_transform, but is {self.transformer!r}: try FastICA()."
            )
        return validate_input(self, X, DWELLS, reset=reset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _transform_dwell(transformer: BaseEstimator, dwell: Array) -> Array:
    with config_context(transform_output="default"):
        # The copy protects the input from a transformer that works in place.
        return np.asarray(clone(transformer).fit_transform(dwell.copy()))


class IQToReal(TablesForEchoes, StatelessTransformer):
    """Turn complex echoes into real ones, for transformers that refuse complex input.

    Parameters
    ----------
    method : {"stack", "magnitude"}, default="stack"
        "stack" puts the I columns before the Q columns, which loses nothing. Real input has Q
        columns of zeros. "magnitude" keeps the number of columns, and loses the Doppler.

    Examples
    --------
    >>> from skradar import IQToReal
    >>> IQToReal().fit_transform([[3 + 4j, 1j]])
    array([[3., 0., 4., 1.]])
    """

    def __init__(self, method: str = "stack") -> None:
        self.method = method

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the input, and record its number of columns."""
        self._check(X, reset=True)
        return self

    def _transform(self, X: ArrayLike, *, refit: bool) -> Array:
        data = self._check(X, reset=refit)
        if self.method == "magnitude":
            return np.abs(data)
        return np.concatenate([data.real, data.imag], axis=-1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the input's names, followed by "_i" and "_q" or by "_magnitude"."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        suffixes = ["i", "q"] if self.method == "stack" else ["magnitude"]
        return np.array([f"{name}_{end}" for end in suffixes for name in names], dtype=object)

    def _check(self, X: ArrayLike, *, reset: bool) -> Array:
        check_option("method", self.method, ("stack", "magnitude"))
        return validate_input(self, X, DWELLS, reset=reset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
