"""Tells a convoy or a long target from a patch of clutter that is as long.

The cells of a convoy differ only by a factor and by noise, as their range sidelobes do. In a patch
the channels fade apart. Powers and echoes are ``(n_dwells, n_channels, n_cells)``, in which zeros
are blanked, and other arrays ``(n_dwells, n_cells)``. Lengths are in steps, the distance between
independent cells. Run this under ``np.errstate(all="ignore")``.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d, minimum_filter1d, uniform_filter1d

from skradar._utils.arrays import power_of
from skradar._utils.level import widest_level
from skradar._utils.level_targets import compare_spectra, mean_of_known
from skradar._utils.validation import Array

# The longest convoy or target that is told from a patch of clutter.
_LONG_STEPS = 24
# A few strong cells of clutter are alike by chance.
_LEAST_STEPS = 2.5
# How far over the floor a cell must be for its phases, and its magnitudes alone, to have a vote.
_PHASES_FROM, _MAGNITUDES_FROM = 4, 8
# A convoy may leave unexplained so many times the noise, and this share of its own power.
_MOST_NOISE, _TOLERANCE = 1.6, 5e-4
# The share, over the square of the pulses, that clutter's own width is expected to leave. It sets
# the least SNR of a convoy: in 16 pulses about 13 dB, 20 if it is still, and 30 amid still clutter.
_MOVING_WIDTH, _STILL_WIDTH, _LEAST_WIDTH = 8e-4, 2e-4, 1e-5
# The same where the channels show no Doppler, and for magnitudes alone.
_UNKNOWN_WIDTH, _MAGNITUDE_WIDTH = 3e-5, 1.7e-4


class LongTargets(NamedTuple):
    """The cells of convoys, and of strong targets with their sidelobes."""

    is_long: Array
    is_mover: Array  # those whose phases show it, and that are not still: no fall of clutter


class _Levels(NamedTuple):
    """The power of all channels together."""

    totals: Array
    floor: Array  # their median around each cell
    noise: Array
    is_quiet: Array  # the live cells of stretches that are near the noise


def _sums(values: Array, length: int) -> Array:
    return convolve1d(values, np.ones(length), mode="constant")


def _mean_where(values: Array, chosen: Array) -> Array:
    return mean_of_known(np.where(chosen, values, np.nan), 1)


def _overlap(vectors: Array, lag: int) -> Array:
    """Return the squared inner product of each cell with the one ``lag`` cells before."""
    return power_of(np.sum(vectors * np.roll(vectors, lag, axis=2).conj(), axis=1))


def _measure_levels(totals: Array, floor: Array, step: int) -> _Levels:
    # Among many patches a median is clutter, so the noise is read between them.
    short = convolve1d(np.where(totals > 0, totals, floor), np.full(8 * step, 1 / (8 * step)))
    lowest = minimum_filter1d(short, 2 * _LONG_STEPS * step)
    is_quiet = (short < 2.5 * lowest) & (totals > 0)
    return _Levels(totals, floor, np.minimum(floor, 1.5 * lowest), is_quiet)


def _run_to_an_end(levels: _Levels, step: int) -> Array:
    """Say from which cells the power stays high to the first or last one."""
    totals = levels.totals
    means = np.where(totals > 0, uniform_filter1d(totals.astype(float), 3 * step + 4), np.inf)
    onwards = np.minimum.accumulate(means, axis=1)
    backwards = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return np.maximum(onwards, backwards) > np.maximum(2 * levels.noise, 0.06 * means)


def _win_the_vote(is_strong: Array, margins: Array, step: int) -> Array:
    """Say around which cells there are enough strong pairs, with ``margins`` of positive sum."""
    is_pair = is_strong & np.roll(is_strong, step, axis=1)
    n_pairs, votes = _sums(np.where(is_pair, [is_pair, margins], 0), _LONG_STEPS * step + 1)
    return (votes > 0) & (n_pairs > _LEAST_STEPS * step)


def _beside_the_signature(
    units: Array, levels: _Levels, is_strong: Array, step: int
) -> tuple[Array, Array]:
    """Return the noise that the strongest cell's signature leaves, and each dwell's dimensions.

    Taking the signature off takes a convoy's sidelobes with it. A taper over the pulses leaves
    fewer dimensions, and hides clutter's width as fewer pulses would.
    """
    strongest = np.argmax(levels.totals * is_strong, axis=1)[:, None, None]
    signature, is_quiet = np.take_along_axis(units, strongest, axis=2), levels.is_quiet
    rest = units - signature * np.sum(units * signature.conj(), axis=1, keepdims=True)
    left, lag = power_of(rest).sum(axis=1), 2 * step
    alike = _overlap(rest, lag) / (left * np.roll(left, lag, axis=1))
    n_dimensions = 1 + 1 / _mean_where(alike, is_quiet & np.roll(is_quiet, lag, axis=1))
    parts = np.array([np.where(is_quiet, left * levels.totals, 0), is_quiet])
    total, count = _sums(parts, 2 * _LONG_STEPS * step)
    return np.fmin(total / count, levels.noise), n_dimensions


def _find_still(power: Array, phases: Array, is_lit: Array, is_quiet: Array) -> tuple[Array, Array]:
    """Say which cells have no Doppler, and which dwells (n_dwells, 1) have still clutter around.

    The channels may be pulses, or the bins of a plain or a shifted FFT. Bins that are not lit,
    however strong, hold only their usual clutter.
    """
    shares, n_channels = power / power.sum(axis=1, keepdims=True), power.shape[1]
    constant = power_of(np.sum(np.sqrt(shares) * phases, axis=1)) / n_channels
    zero_bins = [0, n_channels // 2]
    around = [_mean_where(part, is_quiet) for part in (constant, *shares.swapaxes(0, 1)[zero_bins])]
    shares *= is_lit
    least = np.maximum(shares.max(axis=1), max(1.6 / n_channels, 1 / 6) * shares.sum(axis=1))
    is_peak = (shares[:, zero_bins].max(axis=1) >= least) & (least > 0)
    return (constant > 0.7) | is_peak, np.max(around, axis=0) > 0.05 + 1.5 / n_channels


def _have_one_spectrum(
    relative: Array,
    levels: _Levels,
    spectra: list[Array],
    is_strong: Array,
    samples: tuple[Array, Array] | None,
    step: int,
    looks: float,
) -> LongTargets:
    """Say which cells are of a strong, short run with a single spectrum.

    ``relative`` is in units of each channel's floor, and ``spectra`` is its `compare_spectra`.
    ``samples`` are the true powers and phases.
    """
    floor, n_channels = levels.floor, relative.shape[1]
    shares, unlike, weights = spectra
    # A convoy has two ends. Nearly still clutter beyond an edge has one spectrum too.
    is_strong = is_strong & ~_run_to_an_end(levels, step)
    is_long = is_still = np.zeros_like(is_strong)
    # Channels that are lit alike are pulses, and others may be Doppler bins, two for each pulse.
    are_pulses = shares.sum(axis=1) ** 2 > 0.85 * n_channels
    n_pulses = np.where(are_pulses, n_channels, n_channels / 2)
    is_lit = relative > (4 / n_channels) * floor[:, None]
    if samples is not None:
        # With phases, clutter's width shows at a far lower SNR.
        units = shares * samples[1]
        noise, n_dimensions = _beside_the_signature(units, levels, is_strong, step)
        n_pulses = np.where(are_pulses, n_pulses, np.fmin(n_pulses, n_dimensions))
        is_still, in_clutter = _find_still(*samples, is_lit | are_pulses[:, None], levels.is_quiet)
        width = np.where(is_still, np.where(in_clutter, _LEAST_WIDTH, _STILL_WIDTH), _MOVING_WIDTH)
        # After PPSA, the channels are neither pulses nor bins, and do not show what moves.
        lobes = convolve1d(samples[0], np.ones(3), axis=1, mode="wrap").max(axis=1)
        in_a_lobe = lobes > 0.6 * samples[0].sum(axis=1)
        width = np.where(are_pulses | in_a_lobe, width, width.clip(0, _UNKNOWN_WIDTH)) * n_pulses**2
        allowed = _MOST_NOISE * noise + _TOLERANCE * weights
        allowed = np.minimum(allowed, 0.45 * noise + width * weights)
        is_long = _win_the_vote(is_strong, allowed - weights * (1 - _overlap(units, step)), step)
        # Magnitudes are left to find movers whose Dopplers differ.
        is_strong &= ~is_still
    # Noise leaves half its power unexplained in a channel that is lit, and a fifth in the others.
    allowed = 1.8 * levels.noise * (0.22 + 0.28 * is_lit.mean(axis=1)) / looks
    allowed += _TOLERANCE * weights
    allowed = np.minimum(allowed, np.minimum(_MAGNITUDE_WIDTH * n_pulses**2, 0.04) * weights)
    is_strong &= levels.totals > _MAGNITUDES_FROM * floor
    is_alike = _win_the_vote(is_strong, allowed - weights * unlike, step)
    is_raised = levels.totals > 2.5 * floor
    return LongTargets((is_long | is_alike) & is_raised, is_long & ~is_still & is_raised)


def in_long_targets(
    power: Array, means: Array, step: int, looks: float, echoes: Array | None = None
) -> LongTargets:
    """Say which cells are of convoys, given the power's `stretch_means`.

    ``echoes`` are the complex samples that the powers came from, if known. Only phases are read.
    """
    found = LongTargets(*np.zeros((2, *power.shape[::2]), bool))
    if power.shape[1] <= 2:
        return found
    lowest = np.where(means > 0, means, np.inf)
    dwells = np.flatnonzero((means > 16 * lowest.min(axis=2, keepdims=True)).any(axis=(1, 2)))
    if not len(dwells):
        return found
    # Clutter in other channels hides such a run until each channel is in units of its floor: that
    # beside the stretch which stands out most.
    floors = minimum_filter1d(lowest[dwells], 5, mode="nearest")
    best = (means[dwells] / floors).max(axis=1).argmax(axis=1)
    floors, peaks = (part[np.arange(len(dwells)), :, best] for part in (floors, means[dwells]))
    if echoes is not None:
        # A run's own sidelobes raise the floors of its channels, and would hide how strong it is.
        usual = 2 * np.median(floors, axis=1, keepdims=True)
        floors = np.where(peaks > 30 * floors, np.minimum(floors, usual), floors)
    relative = power[dwells] / floors[..., None]
    # A few point targets are left to the medians.
    is_many = np.count_nonzero(relative.max(axis=1) > 20, axis=1) > 3 * step + 3
    if echoes is not None:
        # But not one whose sidelobes are long enough to pass for a fall.
        is_many |= np.count_nonzero(relative.mean(axis=1) > _PHASES_FROM, axis=1) > 3 * step
    if not is_many.any():
        return found
    dwells, relative = dwells[is_many], relative[is_many]
    totals, (shares, unlike, weights) = relative.sum(axis=1), compare_spectra(relative, step)
    floor = widest_level(totals, min(2 * _LONG_STEPS, -(-power.shape[2] // step)), step)
    is_strong = totals > (_MAGNITUDES_FROM if echoes is None else _PHASES_FROM) * floor
    # Over the first cells, still clutter can fall by as much.
    is_strong &= np.cumsum(totals > 0, axis=1) > min(12 * step, 32)
    # Most clutter differs even in magnitudes by more than any convoy may, which saves the rest.
    margins = _MOST_NOISE * floor + (_TOLERANCE - unlike) * weights
    if (has_run := _win_the_vote(is_strong, margins, step).any(axis=1)).any():
        dwells, relative = dwells[has_run], relative[has_run]
        levels = _measure_levels(totals[has_run], floor[has_run], step)
        spectra = [part[has_run] for part in (shares, unlike, weights)]
        samples = None if echoes is None else (power[dwells], np.sign(echoes[dwells]))
        found.is_long[dwells], found.is_mover[dwells] = _have_one_spectrum(
            relative, levels, spectra, is_strong[has_run], samples, step, max(looks, 1)
        )
    return found
