"""Evidence of a line in spectrograms (n_samples, height, width), by image processing."""

from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from skradar._validation import Array

# The clutter's own spectrum is taken to be the mean over this many rows of the image.
BACKGROUND_ROWS = 13


@lru_cache(maxsize=4)
def _shears(height: int, width: int, max_sweep: float) -> Array:
    """Return, for each harmonic along Doppler, the weights (width, n_slopes) that sum lines."""
    reach = round(max_sweep * height)
    shifts = np.outer(np.linspace(-0.5, 0.5, width), np.arange(-reach, reach + 1))
    harmonics = fft.rfftfreq(height)[:, None, None]
    running_mean = np.sinc(harmonics * BACKGROUND_ROWS) / np.sinc(harmonics)
    shears = (1 - running_mean) * np.exp(2j * np.pi * harmonics * shifts) / width
    return shears.astype(np.complex64)


def radon_peak(images: Array, max_sweep: float) -> Array:
    """Return the highest mean along a straight line, less that of its parallel neighbours.

    A shift along Doppler is a phase ramp on that axis' Fourier transform, so all slopes take one
    matrix product per harmonic, and lines wrap as Doppler does.
    """
    _, height, width = images.shape
    harmonics = fft.rfft(images - images.mean(axis=(1, 2), keepdims=True), axis=1)
    sums = harmonics.swapaxes(0, 1) @ _shears(height, width, max_sweep)
    return fft.irfft(sums, height, axis=0).max(axis=(0, 2))


def sobel_peak(images: Array, line_length: int) -> Array:
    """Return the strongest Sobel edge across Doppler that persists over ``line_length`` columns.

    Each edge is less the mean of those around it, which removes the slope of a clutter spectrum.
    """
    edges = ndimage.correlate1d(images, [-1, 0, 1], axis=1, mode="wrap")
    edges = ndimage.correlate1d(edges, [1, 2, 1], axis=2)
    edges -= ndimage.uniform_filter1d(edges, BACKGROUND_ROWS, axis=1, mode="wrap")
    running = np.cumsum(np.pad(edges, ((0, 0), (0, 0), (1, 0))), axis=2)
    runs = running[..., line_length:] - running[..., :-line_length]
    return np.abs(runs).max(axis=(1, 2)) / line_length
