"""The level along range of each of many channels, with what they share pooled.

One channel measures its level poorly. So `level_profile` fits the mean of their log powers, and
each channel departs from that only as far as chance does not explain: first in how far it follows
the pooled level at all, as clear Doppler bins do not, and then in each piece's coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import zeta

from skradar._utils.level import running_median
from skradar._utils.level_profile import N_TERMS, Fit, Pieces, fit_rows, longest_target
from skradar._utils.level_targets import lowest_live, stretch_means
from skradar._utils.validation import Array


class ChannelLevels(NamedTuple):
    """Levels of power, up to a constant. The first three are (n_dwells, n_channels, n_cells)."""

    level: Array  # by which to divide reference cells
    cautious: Array  # by which to judge a cell: at an edge, that of the higher side
    error: Array  # the variance of the level's logarithm
    is_clutter: Array  # (n_dwells, n_cells): no targets, however far they stand out


def _pooling_shares(logs: Array, used: Array, variance: float, size: int) -> Array:
    """Return shares (n_dwells, n_channels), of which up to half go to channels that stand apart.

    So an edge in one channel among a hundred still shows in their mean.
    """
    bounds = np.arange(0, logs.shape[1], size)
    counts = np.add.reduceat(used, bounds, axis=1, dtype=np.float32)[..., None]
    sums = np.add.reduceat(logs * used[..., None], bounds, axis=1)
    sums -= sums.mean(axis=2, keepdims=True)
    sums -= counts * (sums.sum(axis=1, keepdims=True) / (counts.sum(axis=1, keepdims=True) + 1e-9))
    squares = np.sum(sums**2 / np.maximum(counts, 1), axis=1) / variance
    misfit = np.maximum(squares - len(bounds) - 5 * (2 * len(bounds)) ** 0.5, 0)
    shares = 1 / logs.shape[2] + misfit / (misfit.sum(axis=1, keepdims=True) + 5 * len(bounds))
    return shares / shares.sum(axis=1, keepdims=True)


def _shrink(squares: Array, spread: Array) -> Array:
    """Return the share to keep of estimates, from their chi-squares and the mean of their kind."""
    return np.maximum(np.maximum(1 - 1.2 / (spread + 1e-9), 1 - (9 / (squares + 1e-9)) ** 2), 0)


def _departures(rest: Array, pieces: Pieces, variance: float) -> tuple[Array, Array]:
    """Fit what is left (n_dwells, n_cells, n_channels) of the channels, and return its variance."""
    n_dwells, n_cells, n_channels = rest.shape
    n_pieces, n_values = len(pieces.firsts), n_dwells * n_cells
    columns = np.arange(N_TERMS * n_pieces, dtype=np.int32).reshape(N_TERMS, -1).T
    layout = (
        columns.repeat(pieces.sizes, axis=0).ravel(),
        np.arange(0, N_TERMS * n_values + 1, N_TERMS, dtype=np.int32),
    )
    terms = pieces.terms.T.astype(np.float32, order="C").ravel()
    design = csr_array((terms, *layout), shape=(n_values, columns.size))
    sizes = design.T @ (rest.reshape(n_values, -1) * pieces.weights.astype(np.float32)[:, None])
    chance = variance * pieces.totals(pieces.terms**2 * pieces.weights)[..., None]
    squares = sizes.reshape(N_TERMS, n_pieces, -1) ** 2 / (chance + 1e-30)
    # A coefficient is kept as far as both its channel and its piece show more than chance. In a
    # fall, a channel may show the clutter in its first cell alone.
    rows, firsts = pieces.firsts // n_cells, np.flatnonzero(pieces.firsts % n_cells == 0)
    of_channel = np.add.reduceat(squares[:3].sum(axis=0), firsts)
    of_channel /= np.maximum(np.add.reduceat((chance[:3] > 0).sum(axis=0), firsts) - 1, 1)
    of_channel = np.where(pieces.is_steep[:, None], np.inf, of_channel[rows])
    of_piece = squares.sum(axis=2, keepdims=True) / (n_channels - 1) + 1e-9
    trust = _shrink(squares, np.minimum(of_piece, of_channel))
    trust = np.maximum(trust, 1 - np.maximum(2 / of_piece, 3 / (squares + 1e-9)))
    level = design @ (sizes * trust.reshape(sizes.shape).astype(np.float32))
    design.data **= 2
    error = design @ (chance * trust).reshape(sizes.shape).astype(np.float32)
    return level.reshape(rest.shape), error.reshape(rest.shape)


def _of_each(logs: Array, fit: Fit, single: float, redundancy: float) -> tuple[Array, Array]:
    """Return the level and its variance. ``logs`` (n_dwells, n_cells, n_channels) are spoilt."""
    parts, variance = (fit.level, fit.error, fit.error / fit.variance), single * redundancy
    pooled, error, leverage = (part[..., None].astype(np.float32) for part in parts)
    used = (fit.pieces.weights > 0).astype(np.float32).reshape(pooled.shape).mT
    mean = used / np.maximum(used.sum(axis=2, keepdims=True), 1)
    logs -= mean @ logs
    pooled -= mean @ pooled
    energy = used @ pooled**2 + 1e-6
    excess = (used * pooled.mT) @ logs / energy - 1
    squares = excess**2 * energy / variance
    spread = squares.sum(axis=2, keepdims=True) / (logs.shape[2] - 1)
    follows = 1 + excess * _shrink(squares, spread)
    level = pooled * follows
    logs -= level
    more, own_error = _departures(logs, fit.pieces, variance)
    level += more
    # A texture adds to the error, but as much to that of any mean, and its threshold allows for it.
    error = np.minimum(error * follows**2, leverage * single)
    return level, np.maximum(error, own_error, out=error)


def _are_chance(has_peak: Array, total: Array, live: Array, step: int) -> Array:
    """Say which peaks leave their cell's log ``total`` power like that of most cells around.

    In a short patch of clutter, one channel among many is always far above its own low median.
    """
    is_chance, rows = np.zeros_like(has_peak), np.flatnonzero(has_peak.any(axis=1))
    if len(rows):
        reach, n_live = longest_target(step), live[rows].cumsum(axis=1)
        is_usual = total[rows] < running_median(total[rows], live[rows], reach) + 0.4
        # At an end, a long target is most of the cells around.
        is_inner = np.minimum(n_live, n_live[:, -1:] - n_live) > 8 * step
        is_chance[rows] = has_peak[rows] & is_usual & is_inner
    return is_chance


def fit_channels(
    power: Array, has_peak: Array, is_long: Array, looks: float, step: int
) -> ChannelLevels:
    """Fit each channel of ``power`` (n_dwells, n_channels, n_cells), where zeros are blanked.

    The masks (n_dwells, n_cells) say which cells stand out in some channel, and which are of
    convoys. Each value is a sum of ``looks`` complex powers, and cells ``step`` apart are
    independent.
    """
    n_dwells, n_channels, _ = power.shape
    live, means = np.asarray(power.max(axis=1) > 0), stretch_means(power, step)
    # A quantised sample is often zero, or rounding error, whose logarithm would outweigh all.
    lowest = lowest_live(means)
    floor = np.maximum(np.where(lowest < np.inf, 2e-3 * lowest, 1), np.finfo(power.dtype).tiny)
    logs = np.log(power := np.maximum(power, floor))
    centres = logs.mean(axis=2, keepdims=True)
    logs = np.subtract(logs, centres, out=logs).mT.astype(np.float32, order="C")
    # The trigamma function, and how many adjacent log powers are worth one behind usual tapers.
    single, redundancy = float(zeta(2, looks)), 0.35 + 0.65 * step
    repeats = np.full((n_dwells, 1), redundancy)
    if n_channels == 1:
        values = logs[..., 0].astype(float)
        fit = fit_rows(values, live, np.full((n_dwells, 1), single), repeats, step, has_peak)
        error = fit.error * single / fit.variance.min(axis=1, keepdims=True)
        # A cell has drawn the level towards itself, which matters where it varies little.
        leverage = np.minimum(fit.error / fit.variance, 0.2)
        leverage *= fit.pieces.weights.reshape(live.shape) > 0
        pull = (values - fit.level) * leverage / (1 - leverage) * (1 - 0.5 / looks)
        level, cautious = np.exp([fit.level, fit.cautious(fit.level) - pull] + centres[:, 0])
        level, cautious = (part[:, None].astype(power.dtype) for part in (level, cautious))
        return ChannelLevels(level, cautious, error[:, None], fit.is_clutter)
    total = np.log((np.exp(-centres).mT @ power)[:, 0], dtype=float)
    is_chance = _are_chance(has_peak & ~is_long, total, live, step)
    suspects = is_long | (has_peak & ~is_chance)
    shares = _pooling_shares(logs, live & ~suspects, single * redundancy, 16 * step)
    pooled = (logs @ shares[..., None])[..., 0].astype(float)
    least = single * np.vecdot(shares, shares)[:, None]
    fit = fit_rows(pooled, live, least, repeats, step, suspects, total)
    level, error = _of_each(logs, fit, single, redundancy)
    level = np.exp(level + centres.mT)
    return ChannelLevels(level.mT, fit.cautious(level).mT, error.mT, fit.is_clutter | is_chance)
