"""Cells that `CFARDetector` keeps out of a tail, as more than their strength marks a target."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter

from skradar._utils.validation import Array


def in_fixed_targets(is_high: Array, step: int) -> Array:
    """Say which cells stand out in most dwells, or lie beside one. A texture keeps to no place."""
    if len(is_high) < 5:
        return np.zeros(is_high.shape[1], bool)
    rates = is_high.mean(axis=0)
    usual = max(float(np.median(rates)), 0.02)
    is_fixed = rates > max(0.5, usual + 5 * np.sqrt(usual / len(is_high)))
    return maximum_filter1d(is_fixed, 2 * step + 1)


def in_spiky_stretches(peaks: Array, is_open: Array, step: int) -> Array:
    """Say in which cells spikes gather dwell after dwell, as over land, if they do so anywhere.

    Among all cells they would be as rare as targets, and as far from the bulk.
    """
    is_high = is_open & (peaks > np.quantile(peaks[is_open], 0.99))
    # A median leaves out the few cells that a target keeps to.
    counts = median_filter(is_high.sum(axis=0), 16 * step + 1)
    is_busy = counts > max(0.015 * len(peaks), 1)
    n_busy, n_rest = (np.count_nonzero(is_high[:, cells]) for cells in (is_busy, ~is_busy))
    return is_busy & (n_busy > 2 * n_rest)


def in_sidelobes(peaks: Array, step: int, strong: float) -> Array:
    """Say which cells lie beside one over ``strong`` dB, if range is tapered or oversampled."""
    nearby = maximum_filter1d(peaks, 10 * step + 1) if step > 1 else peaks
    return (nearby > strong) & (nearby > peaks)


def are_tones(rows: Array, heights: Array) -> tuple[Array, bool]:
    """Say which of the strongest tenth of the cells have their power at a Doppler of their own.

    ``rows`` are their amplitudes, in channels that are all spiky, be they pulses or Doppler bins. A
    texture scales the channels together, or else favours the same few in every spike.
    Also say whether the other cells are shown to hold no tone.
    """
    is_tone, is_moderate = np.zeros(len(rows), bool), heights <= np.quantile(heights, 0.7)
    is_cleared = True
    for amplitudes in (np.abs(rows), np.abs(fft.fft(rows, 2 * rows.shape[1]))):
        crests = 1 / np.mean(np.square(amplitudes / amplitudes.max(axis=1, keepdims=True)), axis=1)
        limit = 2 * np.median(crests[is_moderate])
        is_sharp = crests > limit
        dopplers = np.exp(2j * np.pi * amplitudes[is_sharp].argmax(axis=1) / amplitudes.shape[1])
        if 16 <= len(dopplers) < 0.2 * len(rows) and abs(dopplers.mean()) < 0.3:
            is_tone |= is_sharp
        # In narrow clutter no tone can pass the limit.
        if limit > 0.55 * rows.shape[1] or np.count_nonzero(is_sharp & ~is_tone) >= 16:
            is_cleared = False
    return is_tone, is_cleared
