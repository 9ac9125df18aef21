"""Steps that let anyone's transformer stand where PPSA does."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, OneToOneFeatureMixin, clone
from sklearn.utils import Tags

from skradar._base import StatelessTransformer
from skradar._parallel import map_rows
from skradar._validation import DWELLS, Array, check_option, validate_input

_DWELLS_PER_TASK = 8


class PerDwell(MetaEstimatorMixin, StatelessTransformer):
    """Fit a fresh copy of a 2-D transformer on each dwell, and return what it makes of that dwell.

    Nothing guards the transformer's outputs against ghosts. After one that seeks outliers, such
    as ``FastICA``, set the threshold from target-free dwells with `FalseAlarmControl`.

    Parameters
    ----------
    transformer : estimator
        Maps ``(n_cells, n_pulses)`` to ``(n_cells, n_outputs)`` through ``fit_transform``.
    n_jobs : int, default=None
        Worker processes that share the dwells.
    verbose : bool, default=False
        Count finished batches of dwells on standard error.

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
        if data.ndim == 2:
            return _transform_dwells(self.transformer, data[None])[0]
        return map_rows(
            partial(_transform_dwells, self.transformer),
            data,
            _DWELLS_PER_TASK,
            n_jobs=self.n_jobs,
            progress="PerDwell" if self.verbose else None,
        )

    def _check(self, X: ArrayLike, *, reset: bool) -> Array:
        if not hasattr(self.transformer, "fit_transform"):
            raise ValueError(
                f"transformer must have fit_transform, as FastICA does, but is {self.transformer!r}."
            )
        return validate_input(self, X, DWELLS, reset=reset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _transform_dwells(transformer: BaseEstimator, stack: Array) -> Array:
    with config_context(transform_output="default"):
        # The copy protects the input from a transformer that works in place.
        outputs = [np.asarray(clone(transformer).fit_transform(dwell.copy())) for dwell in stack]
    shapes = {output.shape for output in outputs}
    if len(shapes) > 1:
        raise ValueError(
            f"The transformer gave dwells different shapes, {sorted(shapes)}: "
            "fix its number of outputs, for example with an integer n_components."
        )
    return np.stack(outputs)


class IQToReal(StatelessTransformer):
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

    def transform(self, X: ArrayLike) -> Array:
        """Return real echoes or a real stack, in the precision of X."""
        data = self._check(X, reset=False)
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
