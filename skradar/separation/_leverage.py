"""The law of a cell's *leverage*, its squared norm in axes where the background is white."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, gammaincinv, ndtri

from skradar._utils import level_targets
from skradar._utils.level_profile import fit_profile
from skradar._utils.validation import Array
from skradar.separation._groups import groups

# The variance of a spiky texture's logarithm.
_SPIKY = 0.05
# Below the targets, and above the cells that an edge leaves too weak.
_BULK = np.array([0.25, 0.5, 0.9])
_BULK_SIGMAS = ndtri(_BULK[2]) - ndtri(_BULK[0])
# How far out, in standard deviations, the cells lie that may be pointed at.
_POINTED_SIGMAS = 4


class Law(NamedTuple):
    """``scale * leverage`` is a gamma variable over another, whose shape is ``certainty``."""

    leverage: Array  # (n_dwells, n_cells)
    level: Array  # (n_dwells, n_cells), the median leverage around each cell
    scale: Array  # (n_dwells, n_cells)
    background: Array  # (n_dwells, n_cells), the mean power of one look around each cell
    certainty: Array  # (n_dwells, 1)
    is_uneven: Array  # (n_dwells,)
    is_spiky: Array  # (n_dwells,)


def chance_of(scaled: Array, looks: Array, certainty: Array) -> Array:
    """Return the probability that a background cell exceeds a scaled leverage."""
    return betainc(certainty, looks, 1 / (1 + scaled))


def scaled_at(chance: float, looks: Array, certainty: Array) -> Array:
    """Return the scaled leverage that a background cell exceeds with this probability."""
    return 1 / betaincinv(certainty, looks, chance) - 1


def leverages(Z: Array) -> Array:
    """Return the squared norms ``(n_dwells, n_rows)`` of whitened rows ``(n_dwells, rank, n)``."""
    if Z.dtype.kind != "c":
        return np.einsum("bln,bln->bn", Z, Z)
    parts = leverages(np.ascontiguousarray(Z).view(Z.real.dtype))
    return parts[:, ::2] + parts[:, 1::2]


def bulk(values: Array) -> tuple[Array, Array]:
    """Return the median of each dwell's positive values, and their logarithm's variance."""
    count = np.maximum((values > 0).sum(axis=1, keepdims=True), 1)
    places = values.shape[1] - count + (_BULK * count).astype(int)
    found = np.sort(values)[np.arange(len(values))[:, None], places] + 1e-300
    return found[:, 1:2], ((np.log(found[:, 2:]) - np.log(found[:, :1])) / _BULK_SIGMAS) ** 2


def gaussian_spread(looks: Array) -> Array:
    """Return the variance that `bulk` gives for a sum of so many complex Gaussian powers."""
    return (np.log(gammaincinv(looks, _BULK[2]) / gammaincinv(looks, _BULK[0])) / _BULK_SIGMAS) ** 2


def measure_law(
    leverage: Array, looks: Array, steps: Array, redundancy: Array, n_live: Array, error: Array
) -> Law:
    """Measure the law of ``leverage`` (n_dwells, n_cells), in which zeros are blanked cells.

    Whatever spreads it more than Gaussian cells would, spikes or errors in the level, makes its
    tail as heavy as an inverse gamma texture of that spread, which is the cautious model.

    Parameters
    ----------
    leverage : ndarray of shape (n_dwells, n_cells)
    looks : ndarray of shape (n_dwells, 1)
        The complex powers that are summed in it.
    steps : ndarray of shape (n_dwells,)
    redundancy, n_live : ndarray of shape (n_dwells, 1)
        The distance between independent cells, the cells that are worth one, and all that count.
    error : ndarray of shape (n_dwells, 1)
        What the fitted axes add to the variance of its logarithm.
    """
    median, seen = bulk(leverage)
    level, margin = median.repeat(leverage.shape[1], 1), np.ones(leverage.shape)
    is_uneven = np.zeros(len(leverage), bool)
    for _, dwells in groups(steps + 1000 * (2 * looks[:, 0]).astype(int)):
        step, alike = int(steps[dwells][0]), float(looks[dwells][0, 0])
        # A quick test spares even dwells the fit. Targets have little say in it.
        ratios = np.minimum(leverage[dwells] / median[dwells], 1 + 4 / alike**0.5)
        with np.errstate(all="ignore"):
            dwells[dwells] = level_targets.is_uneven(ratios[:, None], step, alike)
        if dwells.any():
            profile = fit_profile(leverage[dwells], looks[dwells], redundancy[dwells])
            shape, doubt = np.exp(profile.log_level), profile.doubt
            middle, seen[dwells] = bulk(leverage[dwells] / shape)
            level[dwells], margin[dwells] = middle * shape, np.exp(_POINTED_SIGMAS * doubt)
            is_uneven[dwells] = np.ptp(shape, axis=1) > 0
    gaussian, n_independent = gaussian_spread(looks), np.maximum(n_live / redundancy, 1)
    least, scatter = 1.6 * gaussian / n_independent + error, 2 / np.sqrt(n_independent)
    spread = np.maximum(seen / (1 + 1.4 * scatter) - gaussian, least)
    certainty = (1 + np.sqrt(1 + 2 * spread)) / (2 * spread)
    is_spiky = seen > np.maximum((gaussian + least) * np.exp(3.5 * scatter), _SPIKY)
    per_look = level / gammaincinv(looks, 0.5)
    scale = 1 / (gammaincinv(certainty, 0.5) * per_look * margin)
    return Law(leverage, level, scale, per_look, certainty, is_uneven, is_spiky[:, 0])
