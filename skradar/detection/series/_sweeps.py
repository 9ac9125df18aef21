"""Short frames, filtered at every Doppler and at a few sweeps, from one FFT each.

A slow sweep only spreads a line over the next few bins, so it is undone by a short filter along
Doppler. For all sweeps that is one matrix product, which costs far less than an FFT for each.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import fft

from skradar._utils.arrays import frames_of, sine_taper, wrap_ends
from skradar._utils.validation import Array

# A frame's sweep, in steps of two bins. Its Doppler is counted in half bins.
SWEEPS = np.arange(-4, 5)
# Filters that reach seven bins each way are right to within 1% in amplitude.
N_TAPS = 8
# Rows lie end to end, each with this many half bins more at both ends, so that a shift along
# Doppler is a shift of the whole array.
MARGIN = 2 * (N_TAPS - 1)


@lru_cache(maxsize=8)
def _filters(length: int) -> tuple[Array, Array, Array]:
    """Return the taper, the phases that put time zero mid-frame, and the sweeps' real filters."""
    time = (np.arange(length) + 0.5) / length - 0.5
    taper = sine_taper(length) / np.float32(np.sqrt(length / 2))
    # A dechirp is even in time: a sum of cosines, each of which adds two bins.
    cosines = 2 * np.cos(2 * np.pi * np.outer(time, np.arange(N_TAPS)))
    dechirps = np.exp(-2j * np.pi * np.outer(time**2, SWEEPS))
    taps = np.linalg.lstsq(cosines * taper[:, None], dechirps * taper[:, None], rcond=1e-6)[0].T
    phases = np.exp(-1j * np.pi * time[0] * np.arange(-MARGIN, 2 * length + MARGIN))
    filters = np.block([[taps.real, -taps.imag], [taps.imag, taps.real]])
    return taper, phases.astype(np.complex64), filters.astype(np.float32)


def mix_by_row(matrix: Array, values: Array, out: Array) -> None:
    """Mix the first axis of (n, n_rows, n_bins), so that no row's rounding depends on its place."""
    if values.shape[1] == 1:  # One row's sweeps may overlap in memory, which BLAS cannot take.
        values = np.ascontiguousarray(values)
    np.matmul(matrix, values.swapaxes(0, 1), out=out.swapaxes(0, 1))


def count_frames(n_pulses: int, length: int) -> int:
    """Return how many frames `swept_powers` yields."""
    return -(-n_pulses // (length // 2)) - length % 2


def swept_powers(channels: Array, length: int, gain: float) -> Iterator[Array]:
    """Yield the power in each half-overlapped frame, summed over channels, ``gain`` for noise.

    Each is (n_sweeps, n_rows, 2 * (length + MARGIN)), with nothing of use in the margins, and is
    overwritten by the next.
    """
    taper, phases, filters = _filters(length)
    filters = filters * np.float32(np.sqrt(gain))
    spare = length // 2 + -channels.shape[2] % (length // 2)
    padded = np.pad(channels, ((0, 0), (0, 0), (spare // 2, spare - spare // 2)))
    shape = len(channels), len(phases)
    size = len(channels) * len(phases)
    planes = np.zeros((2, size + 2 * MARGIN), np.float32)
    centre = planes[:, MARGIN:-MARGIN].reshape(2, *shape)
    shifted = [planes[:, start : start + size] for start in range(0, 2 * MARGIN + 1, 2)]
    pairs = np.empty((2, N_TAPS, size), np.float32)
    outputs = np.empty((2, len(SWEEPS), *shape), np.float32)
    power = np.empty(outputs.shape[1:], np.float32)
    for frames in frames_of(padded, length, length // 2).transpose(2, 1, 0, 3):
        extended = wrap_ends(fft.fft(frames * taper, 2 * length), MARGIN) * phases
        for k, spectra in enumerate(extended):
            centre[0], centre[1] = spectra.real, spectra.imag
            for tap in range(N_TAPS):
                np.add(shifted[N_TAPS - 1 - tap], shifted[N_TAPS - 1 + tap], out=pairs[:, tap])
            mix_by_row(filters, pairs.reshape(-1, *shape), outputs.reshape(-1, *shape))
            real, imag = np.square(outputs, out=outputs)
            np.add(power + real if k else real, imag, out=power)
        yield power
