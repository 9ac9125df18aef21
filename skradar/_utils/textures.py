"""A sample of the laws that spiky clutter may follow, as scores in decibels.

Compound clutter is Gaussian speckle times a random power, the texture, over thermal noise. So its
score is the Gaussian score plus the decibels of ``1 - share + share * texture``. The texture is
generalised gamma (Prentice, 1974), which holds the K, log-normal and Pareto laws.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, ndtr, ndtri

from skradar._utils.parallel import map_rows, rows_per_block
from skradar._utils.validation import Array

# Turns rates into the scores, in dB, that Gaussian noise exceeds at those rates.
Law = Callable[[Array], Array]

# The first few laws have no texture.
MAX_LAWS, N_GAUSSIAN = 2048, 48
# Decibels from the median, closest where the narrowest laws lie.
_UNIT, _PITCH, _FIRST = 1.5, 0.06, -65
_GRID = _UNIT * np.sinh(_PITCH * np.arange(_FIRST, 84))


def even_draws(n_laws: int) -> Array:
    """Return five numbers from 0 to 1 for each law. The first so many fill their cube evenly."""
    return (0.5 + np.arange(n_laws)[:, None] / 1.1347241384 ** np.arange(1, 6)) % 1


def _masses(draws: Array) -> Array:
    """Return the chance of each value of the grid, for the texture of each row of draws."""
    spread, lean, share = draws.T[:3, :, None]
    share = np.minimum(0.003 ** (2.2 * share - 1.2), 1)
    # Under the noise a slight texture does not matter, and a very wide one is like targets.
    # A power law reaches out of the noise most easily.
    spread = np.where(share < 1, 0.5 * 6 ** (spread**1.5), 0.1 * 35**spread)
    lean = np.where(share < 1, lean**2, lean)
    # A lean of one spread is the K law, and minus one is Pareto's, of a shape over 1. A far
    # greater one bounds the texture, as do a converter's steps and the errors of a level.
    most = np.where(share < 1, 1.3 * spread, 2.5)
    lean = (2 * lean - 1) * np.where(lean < 0.5, np.minimum(1.5 * spread, 1 / spread), most)
    lean = np.copysign(np.maximum(np.abs(lean), 0.05), lean)
    shape, exponent = lean**-2, spread / lean
    # The texture's median is 1, and so is that of its sum with the noise.
    powers = 10 ** ((_GRID[1:] + _GRID[:-1]) / 20)
    textures = np.maximum((powers - 1) / share + 1, 1e-30)
    gammas = gammaincinv(shape, 0.5) * textures ** (1 / exponent)
    rises = lean[:, 0] > 0
    above = np.empty_like(gammas)
    above[rises] = gammaincc(shape[rises], gammas[rises])
    above[~rises] = gammainc(shape[~rises], gammas[~rises])
    masses = -np.diff(above, prepend=1, append=0)
    return np.where(masses > 1e-100, masses, 0)


@cache
def _all_masses() -> Array:
    masses = map_rows(_masses, even_draws(MAX_LAWS), rows_per_block(8 * len(_GRID)))
    masses[:N_GAUSSIAN] = _GRID == 0
    return masses


class Laws(NamedTuple):
    """Laws of a score: rows of surprises, ``-log(rate)``, each with its own shift and stretch."""

    surprises: Array
    shift: Array
    stretch: Array

    def rates(self, levels: Array | float) -> Array:
        """Return the chance that each law exceeds each level, (n_laws, n_levels)."""
        place = np.arcsinh((levels - self.shift) / (self.stretch * _UNIT)) / _PITCH - _FIRST
        left = np.clip(place, 0, len(_GRID) - 2).astype(np.intp)
        low, high = (np.take_along_axis(self.surprises, left + k, 1) for k in (0, 1))
        return np.exp(-low - np.maximum(place - left, 0) * (high - low))

    def levels(self, rates: Array) -> Array:
        """Return the level that each law exceeds at each rate, (n_laws, n_rates)."""
        wanted = -np.log(rates)
        right = np.stack([np.argmax(self.surprises > value, axis=1) for value in wanted], axis=1)
        right[self.surprises[:, -1:] <= wanted] = len(_GRID) - 1
        low, high = (np.take_along_axis(self.surprises, right + k, 1) for k in (-1, 0))
        place = right - 1 + np.minimum((wanted - low) / np.maximum(high - low, 1e-9), 1)
        return self.shift + self.stretch * _UNIT * np.sinh(_PITCH * (place + _FIRST))


def textured_laws(gaussian: Law, pfa: float, n_laws: int) -> Laws:
    """Add textures to a Gaussian law that is moved to a median of 0 dB."""
    normal = np.linspace(-2.5, 1.5 - ndtri(min(pfa, 1e-4)), 32)
    levels = np.maximum.accumulate(gaussian(ndtr(-normal)))
    levels = levels - np.interp(0, normal, levels)
    slopes = (normal[3] - normal[0]) / np.maximum(levels[[3, -1]] - levels[[0, -4]], 1e-6)
    # Both ends go on straight, far enough for the rate to be 1 and 0.
    levels = np.r_[levels[0] - 8 / slopes[0], levels, levels[-1] + 8 / slopes[1]]
    normal = np.r_[normal[0] - 8, normal, normal[-1] + 8]
    speckle = ndtr(-np.interp(_GRID - _GRID[:, None], levels, normal))
    surprises = -np.log(_all_masses()[:n_laws] @ speckle).astype(np.float32)
    return Laws(surprises, np.zeros((n_laws, 1)), np.ones((n_laws, 1)))
