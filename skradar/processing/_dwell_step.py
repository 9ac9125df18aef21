"""What the classical steps share: validation, and the walk over blocks of dwells."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags

from skradar._utils.correlation import sample_of
from skradar._utils.dwells import Kernel, map_dwells
from skradar._utils.output import TablesForEchoes
from skradar._utils.parallel import map_rows, rows_per_block
from skradar._utils.sample_kind import check_amplitudes, is_real_valued
from skradar._utils.steering import Bank, label_filters, make_bank
from skradar._utils.steps import StatelessTransformer
from skradar._utils.validation import DWELLS, Array, as_numeric, validate_input


class DwellStep(TablesForEchoes, StatelessTransformer):
    """A step that processes each dwell by itself, and gives each cell new columns."""

    _was_real: bool | None = None
    # The one detected scale that it takes without labels. With others, no threshold would hold.
    _accepted_scale: str | None = None

    def _kernel(self, X: Array) -> Kernel:
        """Check the parameters against X, and return the function that processes one block.

        A block is a stack, or rows for a row-wise step, so that even one long dwell is cut up.
        """
        raise NotImplementedError

    def _describe_output(self, X: Array) -> None:
        """Set the attributes that say what the output's columns are."""

    def _reads_as_real(self, X: Array) -> bool:
        """Say whether X is real, even if stored as complex. For that, a fit has the say."""
        if not np.iscomplexobj(X):
            return True
        if self._was_real is not None:
            return self._was_real
        with np.errstate(all="ignore"):
            # A noise-free static echo has one phase too, but it is I/Q.
            return is_real_valued(X) and bool(np.diff(sample_of(X), axis=2).any())

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters against X, and name the output's columns. Nothing is learnt.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_columns) or (n_dwells, n_cells, n_columns)
            Echoes or a stack.
        y : array-like, optional
            Labels, of which only their presence counts. Without them a step refuses powers and
            decibels, and all but a canceller or integrator magnitudes too.

        Returns
        -------
        self : object
            The step.
        """
        self._fit(X, y)
        return self

    def _fit_transform(self, X: ArrayLike, y: Any) -> Array:
        return self._process(*self._fit(X, y))

    def _transform(self, X: ArrayLike, *, refit: bool) -> Array:
        X = validate_input(self, X, DWELLS, reset=refit, keep_integers=True)
        return self._process(X, self._kernel(X))

    def _fit(self, X: ArrayLike, y: ArrayLike | None = None) -> tuple[Array, Kernel]:
        X = validate_input(self, X, DWELLS, reset=True, keep_integers=True)
        if y is None:
            check_amplitudes(X, f"Without labels, {type(self).__name__}", self._accepted_scale)
        self._was_real = None
        kernel = self._kernel(X)
        self._describe_output(X)
        self._was_real = np.iscomplexobj(X) and self._reads_as_real(X)
        return X, kernel

    def _process(self, X: Array, kernel: Kernel) -> Array:
        name = type(self).__name__

        def checked(block: Array) -> Array:
            with np.errstate(all="ignore"):
                output = np.ascontiguousarray(kernel(block))
            if not np.isfinite(output.view(output.real.dtype)).all():
                raise ValueError(f"{name} overflows on values of this size: scale X nearer to 1.")
            return output

        if not self._row_wise:
            return map_dwells(checked, X, self)

        def on_rows(stack: Array) -> Array:
            rows = stack.reshape(-1, stack.shape[-1])
            output = map_rows(
                lambda block: checked(as_numeric(block)), rows, rows_per_block(rows.shape[1])
            )
            return output.reshape(*stack.shape[:2], -1)

        return map_dwells(on_rows, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class SteeredStep(ClassNamePrefixFeaturesOutMixin, DwellStep):
    """A bank of filters, one for each Doppler and beam, with the beam fastest."""

    def _bank(self, X: Array, min_pulses: int = 1) -> Bank:
        return make_bank(self, X.shape[-1], is_real=self._reads_as_real(X), min_pulses=min_pulses)

    def _describe_output(self, X: Array) -> None:
        bank = self._bank(X)
        label_filters(self, bank)
        self._n_features_out = bank.n_filters

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Precision is kept, but real input gives complex output.
        tags.transformer_tags.preserves_dtype = []
        return tags
