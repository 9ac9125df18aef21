"""Arrays that stay on disk."""

import mmap
from collections.abc import Iterable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import Array


def is_mapped(array: Any) -> bool:
    """Say whether an array, or the one that it is a view of, is a memory-mapped file."""
    while array is not None and not isinstance(array, mmap.mmap):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array is not None


def gather_on_disk(blocks: Iterable[Array]) -> Array:
    """Join blocks along their first axis, in a mapped file that lasts as long as the result."""
    with TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return np.frombuffer(mapping, block.dtype).reshape(-1, *block.shape[1:])


def rows_of(stack: Array, keep: Array | None = None) -> Array:
    """Return the cells of a stack as rows, or those that ``keep`` (n_dwells, n_cells) marks.

    They are a view if one stride steps through them, and else a copy: on disk, if the stack is.
    """
    keep = np.ones(stack.shape[:2], bool) if keep is None else keep
    if keep.all():
        with suppress(ValueError):
            return np.reshape(stack, (-1, stack.shape[2]), copy=False)
    if not is_mapped(stack):
        return stack[keep]
    dwells, cells = np.nonzero(keep)
    blocks = block_slices(len(cells), rows_per_block(stack.shape[2]))
    return gather_on_disk(stack[dwells[block], cells[block]] for block in blocks)
