"""Cells that a detector keeps out of a tail, as more than their strength marks a target."""

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter

from skradar._utils.arrays import frames_of, spread_evenly
from skradar._utils.sidelobes import in_lobes, sidelobe_shares
from skradar._utils.validation import Array, as_numeric

# Fewer channels cannot tell a tone from a spike.
_TONE_CHANNELS = 6
# A longer code has lower sidelobes.
_CODE_CELLS = 16
# A cell that is so many times as sharp as usual holds a tone.
TONE = 2
# A track is taken to be straight for this many dwells, and to cross so many cells in them at most.
_TRACK_DWELLS, _FARTHEST_DRIFT = 64, 128


def in_fixed_targets(is_high: Array, step: int) -> Array:
    """Say which cells stand out in most dwells, or lie beside one. A texture keeps to no place."""
    if len(is_high) < 5:
        return np.zeros(is_high.shape[1], bool)
    rates = is_high.mean(axis=0)
    usual = max(float(np.median(rates)), 0.02)
    is_fixed = rates > max(0.5, usual + 5 * np.sqrt(usual / len(is_high)))
    return maximum_filter1d(is_fixed, 2 * step + 1)


def _on_straight_tracks(is_high: Array, step: int) -> Array:
    """Return the lines through (n_dwells, n_cells) that are high in most dwells, and that move."""
    n_dwells, n_cells = is_high.shape
    if is_high.any(axis=1).mean() <= 0.5:
        return np.zeros_like(is_high)
    pitch = max(step // 2, 1)
    reach = min(n_cells // 2, _FARTHEST_DRIFT) // pitch
    drifts = pitch * np.arange(-reach, reach + 1)
    shifts = np.rint(np.outer(drifts, np.linspace(-0.5, 0.5, n_dwells))).astype(np.intp)
    margin = shifts.max()
    runs = frames_of(np.pad(is_high, ((0, 0), (margin, margin))), n_cells, 1)
    votes = np.zeros((len(drifts), n_cells), np.uint8)
    for dwell, starts in enumerate(shifts.T + margin):
        votes += runs[dwell, starts]
    best, rates = votes.argmax(axis=0), votes.max(axis=0) / n_dwells
    usual = max(float(is_high.mean()), 0.02)
    is_track = rates > max(0.5, usual + 7 * np.sqrt(usual / n_dwells))
    # A sea's spike may last as long, but stays where it is.
    is_track &= rates > 1.2 * maximum_filter1d(votes[reach], 2 * step + 1) / n_dwells
    cells, on_track = np.flatnonzero(is_track), np.zeros(is_high.shape, bool)
    on_track[np.arange(n_dwells), (cells[:, None] + shifts[best[cells]]).clip(0, n_cells - 1)] = 1
    return on_track


def in_moving_targets(scores: Array, step: int, rare: float) -> Array:
    """Say which cells (n_dwells, n_cells) lie beside a track of peaks over ``rare`` dB."""
    if len(scores) < _TRACK_DWELLS // 8:
        return np.zeros(scores.shape, bool)
    # Among spikes, a target is still one of the highest cells.
    is_peak = scores > max(rare, np.quantile(scores, 0.9, method="lower"))
    is_peak &= scores == maximum_filter1d(scores, 4 * step + 1)
    is_high = maximum_filter1d(is_peak, max(step | 1, 3))
    spells = np.array_split(is_high, -(-len(scores) // _TRACK_DWELLS))
    on_track = np.concatenate([_on_straight_tracks(spell, step) for spell in spells])
    return maximum_filter1d(on_track, 4 * step + 1)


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


def in_sidelobes(peaks: Array, step: int, strong: float, power: Array | None = None) -> Array:
    """Say which cells lie beside one over ``strong`` dB, if range is tapered or oversampled.

    Given the cells' ``power``, add those that its sidelobes are seen to reach, in any range.
    """
    nearby = maximum_filter1d(peaks, 10 * step + 1) if step > 1 else peaks
    is_beside = (nearby > strong) & (nearby > peaks)
    if power is None or not len(dwells := np.flatnonzero(np.any(peaks > strong, axis=1))):
        return is_beside
    is_peak, shares = peaks[dwells] > strong, np.zeros(peaks.shape)
    shares[dwells] = sidelobe_shares(power[dwells], is_peak)[0]
    is_top = (peaks > strong) & (power == maximum_filter1d(power, 9))
    return is_beside | (in_lobes(shares, power > 0, 0.2, 0.6) & ~is_top)


def beside_sure_targets(scores: Array, step: int, power: Array | None = None) -> Array:
    """Return `in_sidelobes` of what no spike reaches: a spike's skirts are false alarms too."""
    low, median, top = np.quantile(scores[scores > -np.inf], [0.25, 0.5, 0.9])
    # The lobes of a few strong targets may fill the top tenth of the cells.
    sure = max(10, median + 5 * min(top - median, 3 * (median - low)))
    return in_sidelobes(scores, step, sure, power)


def _crests(rows: Array, band: Array) -> Array:
    """Return each row's greatest power over its mean, or over that in a band if that is more."""
    powers = np.abs(rows) ** 2
    return powers.max(axis=1) / np.maximum(powers.mean(axis=1), powers @ band / band.sum())


def _stand_out(
    rows: Array, sample: Array, n_free: float, is_moderate: Array, step: int
) -> Array | None:
    """Return how far each row's greatest column stands out, over what is usual in moderate rows.

    None means that columns do so in too many of the ``sample`` of all cells, as in impulsive noise.
    That is worth ``n_free`` independent cells.
    """
    usual, high = np.quantile(np.abs(sample), [0.5, 1 - 0.02 * np.clip(step / 2, 1, 4)], axis=0)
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
    if step > 2:
        # A few targets' skirts would be most of the moderate cells.
        is_top = is_moderate & (peaks == maximum_filter1d(peaks, 4 * step + 1)).ravel()[strong]
        is_moderate = is_top if np.count_nonzero(is_top) >= 5 else is_moderate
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
        found = _stand_out(rows[: len(strong)], rows[len(strong) :], n_free, is_moderate, step)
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
