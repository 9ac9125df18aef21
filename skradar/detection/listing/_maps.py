"""Range-Doppler maps of dwells with detections, in which clutter is no stronger than noise.

Most detectors say only which cells hold a target. These maps say at which Dopplers.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_propagation, maximum_filter1d, median_filter
from scipy.special import gammainccinv

from skradar._utils.arrays import power_of
from skradar._utils.level import local_level, median_of
from skradar._utils.peaks import interpolate_peaks
from skradar._utils.steering import doppler_grid
from skradar._utils.validation import Array
from skradar.processing import DopplerFilterBank

# Lines closer than this share of the PRF belong to one target, whose Doppler wanders.
_MAX_BINS = 128
_MAX_TONES = 4
_ADAPTIVE_OVERSAMPLE = 4
# On real sea clutter, a line this far above its cell's own spectrum is seldom a wave.
_CLEAR_LINE = 30.0
_TINY = 1e-30


class DopplerMap(NamedTuple):
    """Magnitudes of shape (n_dwells, n_cells, n_bins), and where they hold targets.

    ``dopplers`` labels the columns of ``fine``, of which each bin pools as many as fit.
    """

    amplitude: Array
    hits: Array
    threshold: Array
    noise: Array
    dopplers: Array
    wraps: bool
    fine: Array


def _clear_cells(pulses: Array, margins: Array) -> Array:
    """Return the cells that are neither blanked nor near a target."""
    return ~maximum_filter1d(margins > 0, 5, axis=1) & pulses.any(axis=2)


def _leads_its_run(margins: Array) -> Array:
    """Return the detected cells that no neighbour exceeds: the others may hold only spill."""
    return (margins > 0) & (margins >= maximum_filter1d(margins, 3, axis=1, mode="nearest"))


def _spread(hits: Array, allowed: Array) -> Array:
    """Grow the hits of each row (n_rows, n_bins) through the bins that are allowed."""
    middle = np.s_[:, hits.shape[1] : 2 * hits.shape[1]]
    # Three copies side by side let the growth wrap around.
    return binary_propagation(np.tile(hits, 3), [[0] * 3, [1] * 3, [0] * 3], np.tile(allowed, 3))[
        middle
    ]


def _signatures(whitening: Array, dopplers: Array, times: Array) -> Array:
    """Return orthonormal bases (n_dwells, n_dopplers, n_channels, n) of whitened tones."""
    n_dwells, n, _ = whitening.shape
    tones = np.exp(2j * np.pi * dopplers[..., None] * times)
    bases = tones @ whitening.reshape(n_dwells, len(times), -1)
    bases = bases.reshape(*bases.shape[:2], -1, n)
    for channel in range(bases.shape[2]):
        vector, later = bases[:, :, channel, None], bases[:, :, channel + 1 :]
        vector /= np.linalg.norm(vector, axis=-1, keepdims=True)
        later -= np.vecdot(vector, later)[..., None] * vector
    return bases


def _whitening(pulses: Array, is_clear: Array) -> Array:
    """Return matrices (n_dwells, n, n) that take rows to where their clutter is white."""
    training = pulses * is_clear[..., None]
    energies, axes = np.linalg.eigh(training.conj().mT @ training)
    n, counts = pulses.shape[2], np.maximum(is_clear.sum(axis=1, keepdims=True), 1)
    # What sampling alone would spread the noise's eigenvalues over is taken as flat.
    middle = np.take_along_axis(energies, n - (np.minimum(counts, n) + 1) // 2, axis=1)
    floor = np.maximum(middle * (1 + np.sqrt(n / counts)) ** 2, 1e-13 * energies[:, -1:] + _TINY)
    return axes / np.sqrt(np.maximum(energies, floor) / floor)[:, None]


def adaptive_map(pulses: Array, margins: Array, times: Array, pfa: float) -> DopplerMap:
    """Match tones to each cell in the metric of the clear cells' covariance.

    Near clutter and on uneven ``times`` such a match has high and lopsided sidelobes. So the
    tones of a detected cell are taken out one by one, while what is left holds another.
    """
    n_channels = pulses.shape[2] // len(times)
    dopplers = doppler_grid(times, _ADAPTIVE_OVERSAMPLE)
    whitening = _whitening(pulses, _clear_cells(pulses, margins))
    white = pulses @ whitening
    filters = _signatures(whitening, dopplers, times).conj().reshape(len(white), -1, white.shape[2])

    def match(rows: Array) -> Array:
        return power_of(rows @ filters.mT).reshape(*rows.shape[:2], -1, n_channels).sum(axis=3)

    power = match(white)
    noise = local_level(power.mean(axis=2))[..., None] / n_channels + _TINY
    limit = gammainccinv(n_channels, pfa * _ADAPTIVE_OVERSAMPLE / len(dopplers))
    dwells = np.arange(len(white))[:, None]
    cells = np.argsort(-margins, axis=1)[:, : np.count_nonzero(margins > 0, axis=1).max()]
    rows, left = white[dwells, cells], power[dwells, cells]
    is_open, is_due = margins[dwells, cells] > 0, _leads_its_run(margins)[dwells, cells]
    beside = np.clip(
        cells[..., None, None] + np.outer([-1, 1], range(2, 11)), 0, power.shape[1] - 1
    )
    hits = np.zeros(power.shape, bool)
    for _ in range(_MAX_TONES):
        best = left.argmax(axis=2)
        index = np.c_[np.indices(best.shape).reshape(2, -1).T, best.ravel()]
        offset = interpolate_peaks(np.sqrt(left), index, 2, True).reshape(best.shape)
        tone = _signatures(whitening, dopplers[best] + offset * np.diff(dopplers[:2]), times)
        rows = rows - (np.vecdot(tone, rows[:, :, None])[..., None] * tone).sum(axis=2)
        peak, left = left.max(axis=2), match(rows)
        # An echo that is no tone raises every Doppler, and is one target all the same.
        level = np.maximum(noise[dwells, cells, 0], np.median(left, axis=2) / (n_channels - 0.3))
        # Clutter that is stronger here than in most cells shows in the neighbours' same filter.
        sides = power[dwells[..., None, None], beside, best[..., None, None]]
        level = np.maximum(level, np.median(sides, axis=3).max(axis=2) / n_channels)
        is_open &= (peak > limit * level) | is_due
        hits[dwells, cells, best] |= is_open
        is_due = np.zeros_like(is_due)
        if not is_open.any():
            break
    # Each further channel adds one unit of noise to the match.
    amplitude = np.sqrt(np.maximum(power - (n_channels - 1) * noise, power / n_channels))
    threshold = np.sqrt(noise * (limit - n_channels + 1))
    hits = maximum_filter1d(hits, 2 * _ADAPTIVE_OVERSAMPLE - 1, axis=2, mode="wrap")
    # A Doppler that sweeps is a plateau, which joins the tones that were found on it.
    some = hits.any(axis=2)
    plateau = amplitude[some] > amplitude[some].max(axis=1, keepdims=True) / 2
    hits[some] |= _spread(hits[some], plateau)
    return DopplerMap(amplitude, hits, threshold, np.sqrt(noise), dopplers, True, amplitude)


def spectra(pulses: Array, times: Array) -> tuple[Array, Array]:
    """Return tapered power spectra (..., n_cells, n_bins), averaged over channels, and Dopplers."""
    bank = DopplerFilterBank(pulse_times=times, window="hann" if len(times) >= 8 else None)
    n_channels = pulses.shape[-1] // len(times)
    rows = pulses.reshape(-1, len(times), n_channels).mT.reshape(-1, len(times))
    power = power_of(bank.fit_transform(rows)).reshape(*pulses.shape[:-1], n_channels, -1)
    if len(bank.dopplers_) == 1:
        # So few real samples have a power, but no Doppler.
        return power_of(pulses).mean(axis=-1, keepdims=True), bank.dopplers_
    return power.mean(axis=-2), bank.dopplers_


def _own_background(mean: Array, peak: Array, reference: Array, width: int, is_due: Array) -> Array:
    """Raise a reference spectrum to each cell's own, since a sea spike is broad and a target not.

    That would hide a target whose Doppler sweeps. So a cell that is due a target, and has no clear
    line, gets a background half-way between the two.
    """
    background = np.maximum(reference, median_filter(mean, (1, 1, width), mode="wrap"))
    has_no_line = is_due & ((peak / background).max(axis=2) < _CLEAR_LINE)
    wide = median_filter(mean[has_no_line], (1, 2 * width - 1), mode="wrap")
    background[has_no_line] = np.sqrt(reference[has_no_line]) * np.sqrt(wide)
    return background


def _lines_among(hits: Array, power: Array, spacing: float, wraps: bool) -> Array:
    """Keep the hits where the spectrum itself peaks, above what its strongest hit leaks.

    Over an uneven background, a line's skirt or sidelobe can stand higher than the line.
    ``spacing`` is that of the bins, in resolution cells.
    """
    level = power * hits
    is_peak = level >= maximum_filter1d(level, 3, axis=2, mode="wrap" if wraps else "nearest")
    n_bins = hits.shape[2]
    apart = np.abs(np.arange(n_bins) - level.argmax(axis=2, keepdims=True))
    cells = spacing * (np.minimum(apart, n_bins - apart) if wraps else apart)
    cells = np.maximum(cells - spacing / 2, 2)
    hann_sidelobe = 1 / (np.pi * cells * (cells**2 - 1))
    return hits & is_peak & (level >= (3 * hann_sidelobe) ** 2 * level.max(axis=2, keepdims=True))


def spectral_map(
    pulses: Array, margins: Array, times: Array, pfa: float, history: Array | None
) -> DopplerMap:
    """Divide each cell's spectrum by that of the clear cells, or by that of its own ``history``.

    ``history`` holds other dwells for each dwell, in shape (n_dwells, n_others, n_cells, n).
    """
    fine, dopplers = spectra(pulses, times)
    starts = np.arange(0, len(dopplers), -(-len(dopplers) // _MAX_BINS))
    sizes = np.diff(starts, append=len(dopplers))
    mean = np.add.reduceat(fine, starts, axis=2) / sizes
    # A taper and twofold oversampling leave one independent value in three bins.
    looks = max(sizes[0] / 3, 1) * (pulses.shape[2] // len(times))
    median_share = gammainccinv(looks, 0.5) / looks
    if history is None:
        is_clear = _clear_cells(pulses, margins)
        n_references = is_clear.sum(axis=1)[:, None, None]
        flat = np.median(mean, axis=(1, 2), keepdims=True)
        reference = np.where(n_references > 1, median_of(mean, is_clear[..., None]), flat)
        n_references = np.where(n_references > 1, n_references, len(starts))
    else:
        others = np.add.reduceat(spectra(history, times)[0], starts, axis=3) / sizes
        reference, n_references = np.median(others, axis=1), np.array(history.shape[1])
    # The floor keeps rounding errors from counting as lines where there is no noise.
    floor = 1e-13 * mean.max(axis=(1, 2), keepdims=True) + _TINY
    reference = reference / median_share + floor
    ratio = mean / reference
    own_level = np.median(ratio, axis=2, keepdims=True) / median_share
    peak, is_due = np.maximum.reduceat(fine, starts, axis=2), _leads_its_run(margins)
    noise = (
        np.ones_like(own_level)
        if history is not None
        else local_level(ratio.mean(axis=2))[..., None] + _TINY
    )
    background = reference * noise
    if history is None and len(starts) > _MAX_BINS // 2:
        # So many bins measure each cell's level by themselves.
        lowered, width = reference * np.minimum(own_level, 1), 17 if sizes[0] > 1 else 33
        background = _own_background(mean / median_share, peak, lowered, width, is_due) + floor
        noise, own_level = own_level, np.ones_like(own_level)
    else:
        own_level = own_level / noise
    power = peak / background
    # The reference is itself noisy. A median of n values is worth about a mean of n / 2.
    n_effective = np.maximum(n_references * looks / 2, 2)
    limit = n_effective * np.expm1(np.log(len(times) / pfa) / n_effective)
    hits = (power > limit * np.maximum(own_level, 1)) & (margins > 0)[..., None]
    # A cell that is due a target has one where it stands out most, or up the slope from there.
    ratios, bins = power[is_due], np.arange(len(starts))
    stands_out = ratios > np.maximum(ratios.max(axis=1, keepdims=True) / 10, 3)
    slope = _spread(bins == ratios.argmax(axis=1)[:, None], stands_out)
    hits[is_due] |= bins == (peak[is_due] * slope).argmax(axis=1)[:, None]
    wraps = bool(dopplers[0] < 0)
    hits = _lines_among(hits, peak, len(times) * sizes[0] / len(dopplers) / (2 - wraps), wraps)
    # Widened, the lines of neighbouring cells touch. Each must stay the summit of its own.
    beside = maximum_filter1d(power * hits, 3, axis=2, mode="wrap" if wraps else "nearest")
    highest = (power * hits).max(axis=2, keepdims=True)
    ceiling = np.where(beside > 0, beside, np.where(highest > 0, highest, np.inf))
    power = np.where(hits, power, np.minimum(power, 0.9 * ceiling))
    noise = np.sqrt(reference * noise / background)
    return DopplerMap(
        np.sqrt(power), beside > 0, np.sqrt(limit), noise, dopplers, wraps, np.sqrt(fine)
    )
