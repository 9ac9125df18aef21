"""Cells that a detector keeps out of a tail, as more than their strength marks a target."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter

from skradar._utils.arrays import spread_evenly
from skradar._utils.validation import Array, as_numeric

# Fewer channels cannot tell a tone from a spike.
_TONE_CHANNELS = 6
# A longer code has lower sidelobes.
_CODE_CELLS = 16
# A cell that is so many times as sharp as usual holds a tone.
TONE = 2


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


def beside_sure_targets(scores: Array, step: int) -> Array:
    """Return `in_sidelobes` of what no spike reaches: a spike's skirts are false alarms too."""
    low, median, top = np.quantile(scores[scores > -np.inf], [0.25, 0.5, 0.9])
    # The lobes of a few strong targets may fill the top tenth of the cells.
    return in_sidelobes(scores, step, max(10, median + 5 * min(top - median, 3 * (median - low))))


def _crests(rows: Array, band: Array) -> Array:
    """Return each row's greatest power over its mean, or over that in a band if that is more."""
    powers = np.abs(rows) ** 2
    return powers.max(axis=1) / np.maximum(powers.mean(axis=1), powers @ band / band.sum())


def _stand_out(rows: Array, sample: Array, n_free: float, is_moderate: Array) -> Array | None:
    """Return how far each row's greatest column stands out, over what is usual in moderate rows.

    None means that columns do so in too many of the ``sample`` of all cells, as in impulsive noise.
    That is worth ``n_free`` independent cells.
    """
    usual, high = np.quantile(np.abs(sample), [0.5, 0.98], axis=0)
    is_live = usual > 1e-5 * usual.max()
    rows, sample = (part[:, is_live] / high[is_live] for part in (rows, sample))
    # Targets are too few to move these quantiles. A texture parts them most in the clutter's band,
    # and a spike fills that band however narrow it is.
    spreads = 2 * np.log(high / usual)[is_live]
    least = spreads.min(initial=np.inf) * (1.03 + 6 / np.sqrt(n_free))
    band = np.clip(spreads - least, 0, 0.5) + 0.005
    if len(band) < 2:
        return None
    # A mixture of cells is Gaussian, with the same correlation of its channels.
    mixed = fft.fft(sample / np.linalg.norm(sample, axis=1, keepdims=True), axis=0)
    mixed = mixed if sample.dtype.kind == "c" else mixed.real + mixed.imag
    crests, own, gaussian = (_crests(part, band) for part in (rows, sample, mixed))
    excess = np.mean(own > np.quantile(gaussian, 0.85)) - 0.15
    if excess > 0.02 + 0.1 * band.max() + 1.2 / np.sqrt(n_free):
        return None
    return crests / np.median(crests[is_moderate])


def tone_sharpness(stack: Array, peaks: Array, step: int) -> tuple[Array, bool]:
    """Return how far each of the highest tenth of the cells has its power at a Doppler of its own.

    The channels of ``stack`` are amplitudes, be they pulses or Doppler bins. ``peaks`` are the
    cells' heights, and minus infinity where they are not to be used. The sharpness is about 1 in
    clutter, `TONE` or more for a target, and 0 elsewhere. Also say whether the search was complete.
    """
    sharpness, live = np.zeros(peaks.shape), np.flatnonzero(peaks > -np.inf)
    if len(live) < 100 or stack.shape[2] < _TONE_CHANNELS:
        return sharpness, False
    heights = peaks.ravel()[live]
    least, moderate, top = np.quantile(heights, [0.9, 0.97, 0.995])
    strong, is_moderate = live[heights >= least], heights[heights >= least] <= moderate
    # The sidelobes of a coded pulse share its Doppler, and would pass for the clutter's band.
    nearby = maximum_filter1d(peaks, 2 * _CODE_CELLS + 1).ravel()[live]
    apart = live[(nearby <= top) | (nearby == heights)]
    cells = np.append(strong, apart[spread_evenly(len(apart), 4096)])
    values = as_numeric(stack.reshape(peaks.size, -1)[cells])
    values = values / np.abs(values).mean()
    spectra = fft.fft(values, 2 * values.shape[1])
    # Noise fills every Doppler, so channels whose transform has a gap are Doppler bins already.
    sizes = np.abs(spectra[-64:, ::2]).mean(axis=0)
    is_complete, n_free = True, min(len(apart) / max(0.6 * step, 1), 4096)
    for rows in (values, spectra)[: 1 + (sizes.min() > 1e-5 * sizes.max())]:
        found = _stand_out(rows[: len(strong)], rows[len(strong) :], n_free, is_moderate)
        if found is None:
            is_complete = False
        else:
            # A tone that is high in every pulse is far sharper than one that just reaches a bin.
            is_kept = (found >= TONE) | (rows is values)
            sharpness.flat[strong[is_kept]] = found[is_kept]
    if step > 2:
        # The skirts of a weak tone are not sharp, and would pass for a tail.
        sharpness = np.maximum(sharpness, TONE * maximum_filter1d(sharpness >= TONE, 2 * step - 1))
    return sharpness, is_complete
