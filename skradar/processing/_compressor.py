"""Matched filtering along range."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import fftconvolve
from sklearn.base import OneToOneFeatureMixin

from skradar._utils.arrays import as_double, in_precision_of, make_taper
from skradar._utils.dwells import Kernel
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.steering import check_vector
from skradar._utils.validation import Array
from skradar.processing._dwell_step import DwellStep


def correlate_range(stack: Array, replica: Array) -> Array:
    """Correlate each column with ``replica``, at unit gain on white noise in every cell."""
    n_cells, n_taps = stack.shape[1], len(replica)
    replica = replica / np.abs(replica).max()
    # The last cells see only the start of the replica.
    energy = np.cumsum(np.abs(replica) ** 2)[np.minimum(n_taps, n_cells - np.arange(n_cells)) - 1]
    gain = np.where(energy > 1e-18, np.maximum(energy, 1e-18) ** -0.5, 0.0)[:, None]
    taps = replica[None, ::-1, None].conj()
    dtype = in_precision_of(np.empty(0, np.result_type(stack, replica)), stack).dtype
    output = np.empty(stack.shape, dtype)
    cell_blocks = block_slices(n_cells, max(4 * n_taps, 1024))
    n_block_columns = rows_per_block(len(stack) * cell_blocks[0].stop)
    for cells, columns in product(cell_blocks, block_slices(stack.shape[2], n_block_columns)):
        # In single precision, the FFT would spread a strong echo's rounding over every cell.
        rows = as_double(stack[:, cells.start : cells.stop + n_taps - 1, columns])
        matched = fftconvolve(rows, taps, axes=1)[:, n_taps - 1 :][:, : cells.stop - cells.start]
        np.multiply(matched, gain[cells], out=output[:, cells, columns])
    return output


class PulseCompressor(OneToOneFeatureMixin, DwellStep):
    """Matched filter along range, which keeps the number and the alignment of the cells.

    An echo that starts in cell ``i`` peaks in cell ``i``. White noise keeps its power in every
    cell, also in the last ones, whose echoes the end of the dwell cuts short.

    Parameters
    ----------
    waveform : array-like of shape (n_samples,)
        The transmitted pulse, sampled at the rate of the range cells. Its scale does not matter.
    window : str or tuple, optional
        A taper against range sidelobes, named as in `scipy.signal.get_window`.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    RangeFFT : The same step for an FMCW radar.

    References
    ----------
    .. [1] M. A. Richards, "Fundamentals of Radar Signal Processing", 2nd edition, McGraw-Hill,
       2014.

    Examples
    --------
    >>> barker = np.array([1, 1, 1, -1, -1, 1, -1])
    >>> echoes = np.zeros((30, 1))
    >>> echoes[10:17, 0] = barker
    >>> int(PulseCompressor(barker).transform(echoes).argmax())
    10
    """

    def __init__(self, waveform: ArrayLike, *, window: Any = None):
        self.waveform = waveform
        self.window = window

    def _kernel(self, X: Array) -> Kernel:
        waveform = check_vector("waveform", self.waveform, allow_complex=True)
        replica = waveform * make_taper(self.window, len(waveform))
        if not replica.any():
            raise ValueError("waveform is all zeros: give the samples of the transmitted pulse.")
        if len(replica) > X.shape[-2]:
            raise ValueError(
                f"waveform has {len(replica)} samples, but X has only {X.shape[-2]} cells "
                f"(n_samples = {X.shape[-2]}). Rows must be range cells, and columns pulses."
            )
        return partial(correlate_range, replica=replica)
