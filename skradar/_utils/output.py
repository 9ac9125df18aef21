"""``set_output`` for steps that take both echoes and stacks.

scikit-learn puts every output of a step into the table that was asked for, or none, but no
table can hold a stack. It wraps only methods that its own subclasses define, so the public
methods live in a plain class, and pass 2-D outputs through one that it has wrapped.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from skradar._utils.validation import Array


class _Wrapped(TransformerMixin):
    def transform(self: Any, X: ArrayLike, outputs: Array) -> Array:
        return outputs


class TablesForEchoes(ABC):
    """List this before ``TransformerMixin``, and define ``_transform``."""

    @abstractmethod
    def _transform(self, X: ArrayLike, *, refit: bool) -> Array:
        """Return the outputs as an array, after fitting on X if ``refit``."""

    def transform(self, X: ArrayLike) -> Array:
        """Return the new columns of echoes, or of each dwell of a stack.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_pulses) or (n_dwells, n_cells, n_pulses)
            Echoes or a stack.

        Returns
        -------
        outputs : ndarray of shape (n_cells, n_outputs) or (n_dwells, n_cells, n_outputs)
            A stack stays an array whatever ``set_output`` asks for.
        """
        return self._package(X, self._transform(X, refit=False))

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Array:
        """Fit, and return what `transform` would, doing the work only once.

        Parameters
        ----------
        X : array-like of shape (n_cells, n_pulses) or (n_dwells, n_cells, n_pulses)
            Echoes or a stack.
        y : array-like, optional
            Labels, from which nothing is learnt.

        Returns
        -------
        outputs : ndarray of shape (n_cells, n_outputs) or (n_dwells, n_cells, n_outputs)
            A stack stays an array whatever ``set_output`` asks for.
        """
        return self._package(X, self._fit_transform(X, y))

    def _fit_transform(self, X: ArrayLike, y: Any) -> Array:
        return self._transform(X, refit=True)

    def _package(self, X: ArrayLike, outputs: Array) -> Array:
        if outputs.ndim == 3:
            return outputs
        # A table takes its index from X, which fits only if the rows are the same.
        has_index = hasattr(X, "index") and np.shape(X)[0] == len(outputs)
        return _Wrapped.transform(self, X if has_index else outputs, outputs)


class ArrayOutputMixin:
    """For a step whose output has three axes, which no table can hold."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Keep arrays as the output, so that a pipeline can ask tables of its other steps."""
        return self
