"""The amplitude, Doppler, time-frequency and fractal measures of slow-time rows."""

import numpy as np
from scipy import fft, ndimage

from skradar._utils.arrays import frames_of, make_taper
from skradar._utils.validation import Array

# The Doppler peak is compared with the bins this far from it, in cycles per pulse.
PEAK_SURROUND = (0.005, 0.05)
N_LAGS = 8
TIME_STEP = 8
BINS_PER_LAG = 4
# Of each time slice, this many bins enter the binary image.
N_BRIGHT_BINS = 5
# Pixels touch along edges and corners, within one image of a batch.
_NEIGHBOURS = np.pad(np.ones((1, 3, 3), dtype=bool), ((1, 1), (0, 0), (0, 0)))


def doppler_measures(unit: Array) -> Array:
    """Return the peak height and the entropy of each row's Doppler amplitudes, (n_rows, 2)."""
    n_pulses = unit.shape[1]
    spectrum = np.abs(fft.fft(unit, norm="ortho")).astype(float) + 1e-6
    near, far = (max(1, round(share * n_pulses)) for share in PEAK_SURROUND)
    offsets = np.arange(near, far + 1)
    around = (spectrum.argmax(axis=1)[:, None] + np.r_[-offsets, offsets]) % n_pulses
    height = spectrum.max(axis=1) / np.take_along_axis(spectrum, around, axis=1).mean(axis=1)
    total = spectrum.sum(axis=1)
    entropy = np.log(total) - np.einsum("ij,ij->i", spectrum, np.log(spectrum)) / total
    return np.stack([height, entropy], axis=1)


def hurst_exponent(paths: Array, shortest: int, longest: int) -> Array:
    """Return the log-log slope of each real row's RMS increment against lag."""
    lags = np.unique(np.geomspace(shortest, longest, N_LAGS).round().astype(int))
    increments = (paths[:, lag:] - paths[:, :-lag] for lag in lags)
    squares = np.stack([np.vecdot(steps, steps) / steps.shape[1] for steps in increments], axis=1)
    log_lags = np.log(lags) - np.log(lags).mean()
    return np.log(squares.astype(float) + 1e-12) @ log_lags / (2 * log_lags @ log_lags)


def smoothed_wigner_ville(rows: Array, window_length: int) -> Array:
    """Return the smoothed pseudo Wigner-Ville distribution of complex64 rows.

    A Hamming taper of ``window_length`` pulses (odd) smooths along time, and another spans the
    lags from ``-window_length`` to ``window_length``. Rows are zero beyond their ends. The result
    is (n_rows, n_times, n_bins), at every ``TIME_STEP``-th pulse. Bin k is Doppler
    ``k / (2 * n_bins)`` cycles per pulse, modulo one half.
    """
    n_lags, half = window_length + 1, window_length // 2
    padded = np.pad(rows, ((0, 0), (window_length + half,) * 2))
    later = frames_of(padded[:, window_length:], n_lags, 1)
    earlier = frames_of(padded[:, :-window_length].conj(), n_lags, 1)[..., ::-1]
    products = np.multiply(later, earlier, order="C").view(np.float32)[:, TIME_STEP // 2 :]
    along_time = make_taper("hamming", window_length).astype(np.float32)
    frames = frames_of(products.mT, window_length, TIME_STEP).transpose(0, 2, 3, 1)
    smoothed = np.ascontiguousarray(along_time @ frames).view(np.complex64)
    along_lag = make_taper("hamming", 2 * window_length + 1)[window_length:] / along_time.sum()
    return fft.hfft(smoothed * along_lag.astype(np.float32), BINS_PER_LAG * n_lags)


def ridge_and_regions(images: Array) -> Array:
    """Measure standardised images (n_rows, n_times, n_bins).

    Returns (n_rows, 3): the sum of the time slices' maxima, and the number and the greatest size
    of the connected regions that the slices' brightest bins form.
    """
    brightest = np.argpartition(images, -N_BRIGHT_BINS)[..., -N_BRIGHT_BINS:]
    ridge = np.take_along_axis(images, brightest, axis=2).max(axis=2).sum(axis=1, dtype=float)
    is_bright = np.zeros(images.shape, dtype=bool)
    np.put_along_axis(is_bright, brightest, True, axis=2)
    # Doppler wraps, so the image is cut at its emptiest bin and not through zero Doppler.
    for image, cut in zip(is_bright, is_bright.sum(axis=1).argmin(axis=1), strict=True):
        image[:] = np.roll(image, -cut, axis=1)
    regions = ndimage.label(is_bright, _NEIGHBOURS)[0][is_bright].reshape(len(images), -1)
    sizes = np.bincount(regions.ravel())
    # Regions are numbered in order, image after image.
    return np.stack([ridge, np.ptp(regions, axis=1) + 1, sizes[regions].max(axis=1)], axis=1)
