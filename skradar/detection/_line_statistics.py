"""Evidence of a Doppler line in each row of series: steady, swept or wandering."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from skradar._parallel import block_slices
from skradar._validation import Array
from skradar.detection._cfar_window import Axis, Window, half_sums
from skradar.processing._clutter_model import POWER_FLOOR, power_of, to_unit_power

# Neighbouring chirps differ by this many bins of sweep, which loses 0.3 dB on average.
CHIRP_STEP_BINS = 4
# More sweep than this would make the cost grow with the square of a row's length.
MAX_SWEEP_BINS = 256
CACHED_CELLS = 2**15

# A track's state is its Doppler, in half bins, and its sweep over a frame, in steps of two bins.
TRACK_SWEEPS = np.arange(-4, 5)
# The SNR in a frame that the likelihood is built for. Results barely depend on it.
TRACK_FRAME_SNR = 4.0
# A line may fade and come back anywhere; this also keeps float32 clear of underflow.
TRACK_JUMP_CHANCE = 1e-6


def doppler_peak(series: Array, oversampling: int, n_guard: int, n_reference: int | None) -> Array:
    """Return each row's highest FFT power over the mean of nearby bins, or of all for None."""
    n_pulses = series.shape[1]
    power = power_of(fft.fft(to_unit_power(series), oversampling * n_pulses, norm="forward"))
    if n_reference is None:
        return power.max(axis=1) * n_pulses
    window = Window(Axis(), Axis(n_guard, n_reference, oversampling))
    reach = window.columns.reach
    padded = np.concatenate([power[:, -reach:], power, power[:, :reach]], axis=1)[:, None]
    before, after = half_sums(padded, window)
    level = window.unflatten(before + after, padded)[:, 0] / window.n_cells
    return np.max(power / (level + POWER_FLOOR / n_pulses), axis=1)


def _dechirps(n_pulses: int, sweeps: Array) -> Array:
    """Return (n_sweeps, n_pulses) factors that undo sweeps, in bins, about the centre."""
    time = (np.arange(n_pulses) + 0.5) / n_pulses - 0.5
    return np.exp(-1j * np.pi * sweeps[:, None] * time**2).astype(np.complex64)


@lru_cache(maxsize=2)
def _chirp_bank(n_pulses: int, max_sweep: float) -> Array:
    reach = round(min(max_sweep * n_pulses, MAX_SWEEP_BINS) / CHIRP_STEP_BINS)
    return _dechirps(n_pulses, CHIRP_STEP_BINS * np.arange(-reach, reach + 1))


def chirp_peak(series: Array, max_sweep: float) -> Array:
    """Return each row's highest matched-filter power over linear sweeps, over its mean power."""
    n_pulses = series.shape[1]
    bank = _chirp_bank(n_pulses, max_sweep)
    n_bins = fft.next_fast_len(3 * n_pulses // 2)
    unit = to_unit_power(series)
    peaks = np.zeros(len(unit))
    # Blocks of 16 chirps stay in the cache, and fill the FFT's vector lanes.
    for chirps in block_slices(len(bank), 16):
        for rows in block_slices(len(unit), CACHED_CELLS // (16 * n_bins)):
            spectra = fft.fft(unit[rows, None] * bank[chirps], n_bins)
            peaks[rows] = np.maximum(peaks[rows], np.abs(spectra).max(axis=(1, 2)))
    return peaks**2 / n_pulses


@lru_cache(maxsize=8)
def _track_model(window_length: int) -> tuple[Array, Array, Array]:
    """Return the frames' filters, the chances of a change of sweep, and half a hop's drift."""
    taper = np.sin(np.pi * (np.arange(window_length) + 0.5) / window_length)
    taper *= np.sqrt(4 * TRACK_FRAME_SNR) / np.linalg.norm(taper)
    filters = _dechirps(window_length, 2 * TRACK_SWEEPS) * taper.astype(np.float32)
    turns = np.exp(-0.5 * (TRACK_SWEEPS[:, None] - TRACK_SWEEPS) ** 2)
    n_bins = 2 * window_length
    source_bins = (np.arange(n_bins) - TRACK_SWEEPS[:, None]) % n_bins
    drift = source_bins + n_bins * np.arange(len(TRACK_SWEEPS))[:, None]
    return filters, (turns / turns.sum(axis=0)).astype(np.float32), drift


def _predict(belief: Array, turns: Array, drift: Array) -> Array:
    """Carry the chances of each state (n, n_sweeps, n_bins) on to the next frame."""
    belief = turns @ belief.reshape(len(belief), -1).take(drift, axis=1)
    belief = belief.reshape(len(belief), -1).take(drift, axis=1)
    wrapped = np.concatenate([belief[..., -1:], belief, belief[..., :1]], axis=-1)
    pairs = wrapped[..., 1:] + wrapped[..., :-1]
    return (pairs[..., 1:] + pairs[..., :-1]) * 0.25 + TRACK_JUMP_CHANCE / drift.size


def track_evidence(series: Array, window_length: int) -> Array:
    """Return each row's log likelihood of a wandering line, up to a constant.

    The forward algorithm sums over every smooth track through half-overlapped frames. Within a
    frame the line is a chirp, integrated coherently; its phase between frames is unknown.
    """
    filters, turns, drift = _track_model(window_length)
    hop = window_length // 2
    spare = hop + -series.shape[1] % hop
    padded = np.pad(to_unit_power(series), ((0, 0), (spare // 2, spare - spare // 2)))
    frames = sliding_window_view(padded, window_length, axis=1)[:, ::hop]
    belief = np.full((len(series), *drift.shape), 1 / drift.size, np.float32)
    evidence = np.zeros(len(series))
    for frame in frames.swapaxes(0, 1):
        # sqrt(x**2 + 4) - 2 is close to log I0(x), the likelihood of a line of unknown phase.
        fit = np.sqrt(power_of(fft.fft(frame[:, None] * filters, 2 * window_length)) + 4)
        best = fit.max(axis=(1, 2), keepdims=True)
        belief *= np.exp(np.maximum(fit - best, -40))
        total = belief.sum(axis=(1, 2), keepdims=True)
        evidence += (best + np.log(total)).ravel()
        belief = _predict(belief / total, turns, drift)
    return evidence
