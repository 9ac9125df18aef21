"""What the classical steps share: validation, and the walk over blocks of dwells."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skradar._base import StatelessTransformer
from skradar._parallel import block_slices, map_rows
from skradar._validation import DWELLS, Array, as_numeric, validate_input

BLOCK_SAMPLES = 2**16
Kernel = Callable[[Array], Array]


def as_double(X: Array) -> Array:
    """Return X in float64 or complex128, without a needless copy."""
    return X.astype(np.result_type(X, np.float64), copy=False)


def in_precision_of(array: Array, X: Array) -> Array:
    """Return ``array``, real or complex as it is, in single precision if X is."""
    if X.dtype not in (np.float32, np.complex64):
        return array
    return array.astype(np.complex64 if np.iscomplexobj(array) else np.float32, copy=False)


def cell_blocks(stack: Array, width: int = 1, minimum: int = 1) -> list[slice]:
    """Cut a stack's cells into blocks that fit the cache, at ``width`` numbers for each cell."""
    size = 4 * BLOCK_SAMPLES // (len(stack) * max(width, stack.shape[-1]))
    return block_slices(stack.shape[1], max(minimum, size))


def map_dwells(kernel: Kernel, X: Array, *, progress: str | None = None) -> Array:
    """Apply a function of stacks to echoes or to a stack, a few dwells at a time."""
    stack = X if X.ndim == 3 else X[None]
    output = map_rows(kernel, stack, BLOCK_SAMPLES // stack[0].size, progress=progress)
    return output if X.ndim == 3 else output[0]


class DwellStep(StatelessTransformer):
    """A step that processes each dwell by itself, and gives each cell new columns."""

    # Such a step takes rows (n, n_columns), so that even one long dwell is cut into blocks.
    _treats_cells_alone: ClassVar[bool] = False

    def _kernel(self, X: Array) -> Kernel:
        """Check the parameters against X, and return the function that processes one block."""
        raise NotImplementedError

    def _describe_output(self, X: Array) -> None:
        """Set the attributes that say what the output's columns are."""

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters against X, which is echoes or a stack. Nothing is learnt."""
        self._fit(X)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Process echoes (n_cells, n_columns), or each dwell of a stack."""
        X = validate_input(self, X, DWELLS, reset=False, keep_integers=True)
        return self._process(X, self._kernel(X))

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> Array:
        """Do `fit` and `transform`, with one check of X."""
        return self._process(*self._fit(X))

    def _fit(self, X: ArrayLike) -> tuple[Array, Kernel]:
        X = validate_input(self, X, DWELLS, reset=True, keep_integers=True)
        kernel = self._kernel(X)
        self._describe_output(X)
        return X, kernel

    def _process(self, X: Array, kernel: Kernel) -> Array:
        name = type(self).__name__

        def checked(block: Array) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                output = np.ascontiguousarray(kernel(block))
            if not np.isfinite(output.view(output.real.dtype)).all():
                raise ValueError(f"{name} overflows on values of this size: scale X nearer to 1.")
            return output

        if not self._treats_cells_alone:
            return map_dwells(checked, X, progress=name if getattr(self, "verbose", 0) else None)

        def on_rows(stack: Array) -> Array:
            rows = stack.reshape(-1, stack.shape[-1])
            output = map_rows(
                lambda block: checked(as_numeric(block)), rows, BLOCK_SAMPLES // rows.shape[1]
            )
            return output.reshape(*stack.shape[:2], -1)

        return map_dwells(on_rows, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
