"""The walk over the dwells of a stack, and over the cells of a long dwell."""

from collections.abc import Callable
from typing import Any

from skradar._utils.parallel import (
    BLOCK_VALUES,
    TASK_VALUES,
    block_slices,
    map_rows,
    rows_per_block,
)
from skradar._utils.validation import Array

Kernel = Callable[[Array], Array]


def cell_blocks(stack: Array, width: int = 1, minimum: int = 1) -> list[slice]:
    """Cut a stack's cells into blocks that fit the cache, at ``width`` numbers for each cell."""
    size = rows_per_block(len(stack) * max(width, stack.shape[-1]), 4 * BLOCK_VALUES)
    return block_slices(stack.shape[1], max(minimum, size))


def live_cells(stack: Array) -> Array:
    """Say which cells are not blanked. Their first sample settles it for most."""
    live = stack[..., 0] != 0
    live[~live] = stack[~live].any(axis=-1)
    return live


def map_dwells(kernel: Kernel, X: Array, estimator: Any = None) -> Array:
    """Apply a function of stacks to echoes or to a stack, a few dwells at a time.

    The ``n_jobs`` and ``verbose`` of ``estimator`` apply, where it has them.
    """
    stack = X if X.ndim == 3 else X[None]
    output = map_rows(
        kernel,
        stack,
        rows_per_block(stack[0].size, TASK_VALUES),
        n_jobs=getattr(estimator, "n_jobs", None),
        progress=type(estimator).__name__ if getattr(estimator, "verbose", False) else None,
    )
    return output if X.ndim == 3 else output[0]
