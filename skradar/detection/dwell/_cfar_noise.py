"""The law of `CFARDetector`'s noise, and the slight tail that all its samples together may show.

Powers are ``(n_channels, n_dwells, n_cells)``, over the level of the `SHOULDER`, and 0 if unused.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincc, erf, erfinv

from skradar._utils.cfar_law import averaging_factor
from skradar._utils.validation import Array
from skradar.detection.dwell._cfar_plan import Plan

# The bulk of a channel lies below the level that noise exceeds at this rate.
SHOULDER = 0.03
# A slight tail, such as a coarse converter's, parts from the Gaussian one at this rate. It is
# sought between the next two, where samples are many and targets few.
_PIVOT, _BAND = 0.15, np.array([1e-2, 3e-4])


class Noise(NamedTuple):
    """The law of one channel's Gaussian power over its estimated level."""

    n_reference: float
    looks: float

    def level(self, rates: Array | float) -> Array:
        return averaging_factor(self.n_reference, self.looks, rates)


def usual_noise(plan: Plan, n_cells: int) -> Noise:
    """Return the law of a usual cell, whose window may be cut short by the ends of the line."""
    axis = plan.window.rows
    before = np.clip(np.arange(n_cells) // axis.step - axis.n_guard, 0, axis.n_reference)
    n_reference = 1 / np.mean(1 / np.maximum(before + before[::-1], 1))
    return Noise(max(float(n_reference) / plan.redundancy, 1), plan.looks)


def peak_law(noise: Noise, n_channels: int, n_free: float, pfa: float, rates: Array) -> Array:
    """Return the dB that the greatest of Gaussian channels exceeds at these rates: 0 at ``pfa``.

    At that threshold the channels are worth ``n_free`` independent ones, and lower down fewer.
    """
    rates, counts = np.append(rates, pfa), np.array(n_free)
    if 1 < n_free < n_channels:
        depth = np.sqrt(np.log(rates / n_free) / np.log(pfa / n_free))
        counts = 1 + (n_channels - 1) * erf(erfinv((n_free - 1) / (n_channels - 1)) * depth)
    levels = noise.level(-np.expm1(np.log1p(-rates) / counts))
    return 10 * np.log10(levels[:-1] / levels[-1])


def _usual_cells(powers: Array) -> Array:
    """Leave out targets. Each raises many channels of its cell, where a heavy sample raises one."""
    levels = np.minimum(powers, 0.7).mean(axis=0)
    live = levels[levels > 0]
    return powers[:, (levels > 0) & (levels <= live.mean() + 3 * live.std())]


def pooled_excess(powers: Array, noise: Noise, redundancy: float) -> tuple[float, float]:
    """Return the share by which all samples together overfill `_BAND`, and the error of that."""
    low, high = noise.level(_BAND) / noise.level(SHOULDER)
    powers = _usual_cells(powers)
    counts = np.count_nonzero((powers > low) & (powers < high), axis=0)
    expected = len(powers) * (_BAND[0] - _BAND[1])
    error = np.sqrt(redundancy * counts.var() / counts.mean() / (expected * len(counts)))
    # In few channels, the odd target is a good part of the count.
    return (counts.mean() - 0.002) / expected - 1, error


def rise_together(powers: Array) -> bool:
    """Say whether a cell's channels share a level, as in a texture and not among heavy samples."""
    if len(powers) < 2:
        return False
    halves = np.array_split(np.minimum(powers[:, powers.any(axis=0)], 0.7), 2)
    return bool(np.corrcoef([half.mean(axis=0) for half in halves])[0, 1] > 0.12)


def slight_gain(powers: Array, noise: Noise, pfa: float, redundancy: float) -> float:
    """Return the gain that gives a channel this ``pfa``, if all have the same slight tail."""
    # A Weibull-like tail goes through the highest level that is well measured, targets aside.
    powers = _usual_cells(powers)
    ordered = noise.level(SHOULDER) * np.sort(powers[powers > 0])[::-1]
    rank = min(int(60 * redundancy), len(ordered) // 50)
    level = ordered[rank + np.count_nonzero(ordered > 2.5 * ordered[rank])]
    seen, shape = (rank + 1) / len(ordered), noise.n_reference * noise.looks
    gaussian = betaincc(noise.looks, shape, level / (level + noise.n_reference))
    excess = np.clip(np.log(seen / gaussian) / np.log(_PIVOT / seen), 0, 0.5)
    return float(noise.level(pfa * min(pfa / _PIVOT, 1) ** excess) / noise.level(pfa))
