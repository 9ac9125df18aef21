"""The range sidelobes of strong targets, which would pass for the background that they cover.

They are smooth or a comb, so they falsify its correlation, its looks and its texture. And they fill
every strength from the noise up to the target's, as the tail of spiky clutter does. Range is
taken to be circular, as a range FFT is.
"""

import numpy as np
from scipy import fft
from scipy.ndimage import grey_closing, maximum_filter1d

from skradar._utils.arrays import frames_of
from skradar._utils.level import median_of, running_median
from skradar._utils.validation import Array

# The level is a median within this many cells: twice the widest usual main lobe.
_REACH = 32
# A peak stands so many times as far over the level as the top tenth of the cells does, in dB. And
# its log power is this far over it, as a median lags behind at the end of a slope.
_PEAK, _LEAST_PEAK = 3.5, 1.8
# The sidelobes of a Hamming taper stay at this share of the peak.
_FLAT = 2e-5
# Noise hardly bends a main lobe whose log power is this far over it.
_STRONG = 4.6
# Cells beyond most main lobes, where the sidelobes of untapered range are still high.
_RING = np.r_[-20:-8, 9:21]


@np.errstate(all="ignore")
def may_have_sidelobes(power: Array) -> bool:
    """Say quickly whether some dwell's highest cell may have sidelobes that cover many others."""
    if not len(live := np.sort(power[power > 0])) or live[-1] < 500 * (low := live[len(live) // 4]):
        return False
    ring = np.take_along_axis(power, (power.argmax(axis=1)[:, None] + _RING) % power.shape[1], 1)
    around, top = np.sort(ring)[:, len(_RING) // 2], power.max(axis=1)
    return bool(np.any((top > 30 * around) & ((around > 2 * low) | (top > 1e4 * low))))


def _skirts(is_lit: Array, dwells: Array, cells: Array) -> Array:
    """Return how far the lit cells reach from each peak, on its shorter side."""
    is_lit = grey_closing(is_lit, 3, axes=1)  # This bridges the nulls between sidelobes.
    sides = []
    for side in (-1, 1):
        beside = (cells[:, None] + side * np.arange(1, _REACH + 1)) % is_lit.shape[1]
        sides.append(np.logical_and.accumulate(is_lit[dwells[:, None], beside], axis=1).sum(axis=1))
    return np.minimum(*sides)


@np.errstate(all="ignore")
def sidelobe_shares(power: Array, is_peak: Array | None = None) -> tuple[Array, Array]:
    """Return the most that sidelobes may add to each cell, in units of the level's usual swing.

    ``power`` is (n_dwells, n_cells), with zeros blanked. Peaks are sought in it unless they are
    given. The first result carries each one's visible skirts on as a sinc would. A spike in one
    cell has none, nor has the head of a fall on one side. The second is for flat sidelobes.
    """
    live = power > 0
    logs = np.log(power, dtype=float)
    level = running_median(logs, live, _REACH)
    rest = np.where(live, logs - level, -np.inf)
    # The upper quartile is out of the skirts' reach, as the top tenth may not be.
    swing = 1.8 * max(np.quantile(rest[live], 0.75), 1e-3) if live.any() else np.inf
    is_peak = rest > max(_PEAK * swing, _LEAST_PEAK) if is_peak is None else is_peak & live
    dwells, cells = np.nonzero(is_peak & (logs == maximum_filter1d(logs, 9)))
    if not len(dwells):
        return np.zeros(power.shape), np.zeros(power.shape)
    level = np.exp(level - np.median(level[live]), dtype=float)
    sizes, peaks = np.zeros((2, *power.shape))
    skirts, around = _skirts(rest > swing, dwells, cells), level[dwells, cells]
    # The cells beside a lone spike may be lit by chance, but far less than by its sidelobes.
    skirts *= np.roll(logs, 1, axis=1)[dwells, cells] > logs[dwells, cells] - 11
    sizes[dwells, cells] = skirts**2 * around
    peaks[dwells, cells] = (skirts > 0) * np.exp(rest[dwells, cells]) * around / np.expm1(swing)
    n_cells = power.shape[1]
    kernel = np.maximum(np.abs(fft.fftfreq(n_cells, 1 / n_cells)), 1) ** -2.0
    falling = fft.irfft(fft.rfft(sizes) * fft.rfft(kernel), n_cells)
    # Where far cells are much lower than that, a taper has kept the sidelobes out of them.
    is_tapered = np.mean(live & (falling > 5 * level), axis=1, keepdims=True) > 0.2
    level = np.maximum(level, is_tapered * np.max(level * (sizes > 0), axis=1, keepdims=True))
    flat = _FLAT * maximum_filter1d(peaks, 16 * _REACH + 1)
    return np.where(live, falling / level, 0), np.where(live, flat / level, 0)


def in_lobes(shares: Array, live: Array, limit: float, most: float) -> Array:
    """Say which cells have `sidelobe_shares` over ``limit``: at ``most`` that part of the live."""
    is_over = shares > limit
    if np.count_nonzero(is_over) > most * np.count_nonzero(live):
        return shares > np.quantile(shares[live], 1 - most)
    return is_over


def away_from_targets(values: Array, power: Array) -> Array:
    """Return a stack without the dwells and cells that sidelobes spoil, given its total power.

    Where they spoil most, the best part stays. The cells are blanked.
    """
    falling, flat = sidelobe_shares(power)
    if not flat.any():
        return values
    flat = flat.sum(axis=1) / np.maximum(np.count_nonzero(power, axis=1), 1)
    dwells = flat <= max(0.1, 2 * np.quantile(flat, 0.2))
    return values[dwells] * ~in_lobes(falling[dwells], power[dwells] > 0, 0.1, 0.6)[..., None]


@np.errstate(all="ignore")
def main_lobe_bend(power: Array) -> float:
    """Return the second difference of the log power at the round tops of strong point targets.

    It is infinite if their tops are pointed and have sidelobes, as where cells are independent, and
    NaN if they show neither. A peak needs skirts on both sides: it may else be the head of a fall,
    or have been added after the range filter.
    """
    logs = np.log(power)
    logs = np.pad(logs - median_of(logs, power > 0), ((0, 0), (7, 7)), mode="wrap")
    lobes = frames_of(logs, 15, 1)
    lobes = lobes[(lobes[..., 7] > _STRONG) & (lobes[..., 7] > lobes[..., 6])]
    before, after = lobes[:, 4:6].max(axis=1), lobes[:, 9:11].max(axis=1)
    is_even = (np.minimum(before, after) > 1) & (np.abs(before - after) < 2.5)
    if not len(lobes := lobes[is_even & (lobes.argmax(axis=1) == 7)]):
        return np.nan
    # The weaker ones are sidelobes, or bent by noise.
    lobes = lobes[lobes[:, 7] > np.sort(lobes[:, 7])[-1 - min(len(lobes), len(logs)) // 4] - 2]
    near, far, wide = (2 * lobes[:, 7] - lobes[:, 7 - k] - lobes[:, 7 + k] for k in (1, 2, 5))
    # A parabola bends four times as much over two cells, unless a null is that near.
    is_round = (far > 3.6 * near) & ((far < 6 * near) | (near > 1)) & (near < 3)
    # The top of a hump of clutter may be round by chance, but is wider or fades on the way down.
    is_round &= (near > 0.08) & ((wide > 23 * near) | (near > 0.3))
    has_sidelobes = np.minimum(lobes[:, :3], lobes[:, 12:]).min(axis=1) > 1
    if is_round.mean() > 0.4:
        return float(np.median(near[is_round]))
    return np.inf if np.mean(has_sidelobes & (near > 1.5)) > 0.7 else np.nan


def cover_the_range(power: Array) -> bool:
    """Say whether the sidelobes of strong targets may reach all but a fifth of the cells."""
    # Wide main lobes may crowd the range too, but leave the cells between them as they are.
    if not may_have_sidelobes(power) or (bend := main_lobe_bend(power)) < 0.3:
        return False
    falling, flat = (np.quantile(part[power > 0], 0.2) for part in sidelobe_shares(power))
    # Smooth sidelobes raise the level and so hide their skirts, more than a comb does.
    return bool(falling > (0.1 if np.isfinite(bend) else 0.05) and flat > 0.002)
