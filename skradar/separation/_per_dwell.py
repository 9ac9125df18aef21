"""The step that lets anyone's transformer stand where PPSA does."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags

from skradar._utils.output import ArrayOutputMixin
from skradar._utils.parallel import gather, run_tasks
from skradar._utils.steps import StatelessTransformer
from skradar._utils.validation import DWELLS, Array, validate_input


class PerDwell(ArrayOutputMixin, MetaEstimatorMixin, StatelessTransformer):
    """Fit a fresh copy of a 2-D transformer on each dwell, and return what it makes of that dwell.

    Nothing guards the transformer's outputs against ghosts. After one that seeks outliers, such
    as ``FastICA`` in [1]_, set the threshold from target-free dwells with `FalseAlarmControl`.

    Parameters
    ----------
    transformer : estimator
        Maps ``(n_cells, n_pulses)`` to ``(n_cells, n_outputs)`` through ``fit_transform``.
    n_jobs : int, default=None
        Workers that share the dwells: processes where the work takes seconds, else threads.
    verbose : bool, default=False
        Count finished dwells on standard error.

    Attributes
    ----------
    n_features_in_ : int
        The number of pulses.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when X has column names.

    See Also
    --------
    PPSA : Separates each dwell by itself, with a guard against ghosts.
    IQToReal : Makes echoes real for a transformer that refuses complex input.

    References
    ----------
    .. [1] "A Parallel Principal Skewness Analysis and Its Application in Radar Target Detection",
       Remote Sensing 15(1), 288, 2023. https://doi.org/10.3390/rs15010288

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
            n_jobs=self.n_jobs,
            progress="PerDwell" if self.verbose else None,
            holds_lock=True,
        )
        outputs = gather(_of_one_shape(results), len(stack))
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


def _of_one_shape(results: Iterator[Array]) -> Iterator[Array]:
    shape = None
    for result in results:
        if result.shape != (shape := shape or result.shape):
            raise ValueError(
                f"The transformer gave dwells different shapes, {shape} and {result.shape}: fix "
                "its number of outputs, as with an integer n_components."
            )
        yield result[None]
