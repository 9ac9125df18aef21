"""Filters that point at single cells, each only as far as the evidence goes.

A filter can give any cell its whole leverage, which makes a ghost of a noise peak. Here a cell
whose leverage has the chance p gets the power that an ordinary output reaches with a chance in
proportion to p, and the rest is spread over the other outputs. So the pointed output has the tail
of a few more Gaussian ones, and a threshold that is right for those is right at every rate. A
correlated neighbour gets its usual share of that power, just as it would in a Gaussian output.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gammainccinv

from skradar._utils.arrays import power_of
from skradar._utils.validation import Array
from skradar.separation._background import (
    CLUTTER,
    FEW_AXES,
    FLOOR,
    SOURCE,
    Background,
    holds_clutter,
)
from skradar.separation._leverage import Law, chance_of, leverages, scaled_at

# What pointing adds to the false alarms of the outputs, at most.
_ADDED_SHARE = 0.2
# A likelier cell would be given less power than any detector notices.
MAX_CHANCE = 5e-4
_CANDIDATES_PER_DIRECTION = 4


def point_at_cells(
    dwells: Background, basis: Array, kinds: Array, n_wanted: int, ghost_rate: float
) -> tuple[Array, Array, Array]:
    """Turn the directions that follow the sources towards the cells that stand out.

    Parameters
    ----------
    dwells : Background
    basis : ndarray of shape (n_dwells, rank, rank)
        Directions in rows: the sources, and then an orthonormal basis of what they leave.
    kinds : ndarray of shape (n_dwells, rank)
        The kind of each direction.
    n_wanted : int
        The outputs that a detector will see.
    ghost_rate : float
        The chance below which a cell gets a filter wholly its own.

    Returns
    -------
    directions : ndarray of shape (n_dwells, rank, rank)
        In the order of their kinds. The pointed ones take the first places after the sources.
    significant : ndarray of bool, shape (n_dwells, rank)
        The sources, and the directions that point wholly.
    is_clutter : ndarray of bool, shape (n_dwells, rank)
    """
    if (kinds != FLOOR).any():
        order = np.arange(len(basis))[:, None], kinds.argsort(axis=1, kind="stable")
        basis, kinds = basis[order], kinds[order]
    is_source, is_clutter = kinds == SOURCE, holds_clutter(kinds)
    is_free, fitted = ~is_source & ~is_clutter, basis
    if is_source.any():
        law = dwells.law_of(dwells.leverage_along(basis, is_free), is_free, has_floor=True)
    else:  # The basis holds the axes themselves, in another order.
        law = dwells.law_in((is_free[:, None] @ (basis != 0))[:, 0])
    # Of many axes, the weaker ones are each loud in the few strongest cells. A few stay apart,
    # and each gets its own threshold.
    is_mixed = (kinds == FLOOR) | (kinds == CLUTTER) & (is_clutter.sum(axis=1)[:, None] > FEW_AXES)
    basis = _blend(basis, kinds, is_mixed)
    rates = ghost_rate, max(ghost_rate, MAX_CHANCE)
    is_pointed, peaks = _point(dwells, basis, is_free, law, n_wanted, *rates)
    significant, is_plain = is_source | (peaks > 0), is_free & ~is_pointed
    if peaks.any():
        basis += _leaks(basis * ((peaks > 0) / np.sqrt(peaks + 1))[..., None], is_plain)
    if not is_free.all():
        variances = power_of(fitted @ dwells.shaper).sum(axis=2)
        taken = fitted * (~is_free / np.sqrt(variances * dwells.n_fitted))[..., None]
        basis += _leaks(taken, is_free)
    if is_clutter.any():
        # A strong target that is long in range may have passed for clutter.
        law = dwells.law_of(dwells.leverage_along(basis, is_clutter), is_clutter, has_floor=False)
        rate = ghost_rate**1.5  # Its axes differ in level, so their law is only roughly known.
        significant |= _point(dwells, basis, is_clutter, law, n_wanted, rate, rate)[0]
    return basis, significant, is_clutter & ~significant


def hartley(places: Array, counts: Array | int) -> Array:
    """Return the orthogonal matrix that spreads each of ``counts`` axes evenly over them all."""
    angles = 2 * np.pi * places[..., None] * places[..., None, :] / counts - np.pi / 4
    return np.cos(angles) * np.sqrt(2 / counts)


def _blend(basis: Array, kinds: Array, is_mixed: Array) -> Array:
    """Mix some axes with the others of their kind.

    They are fitted too: where cells are correlated or unlike, the weakest single some out.
    """
    labels = np.where(is_mixed, kinds, -1 - np.arange(kinds.shape[1]))
    if (labels == labels[0]).all():
        labels = labels[:1]
    is_alike = labels[:, None] == labels[..., None]
    places = is_alike.cumsum(axis=2).diagonal(axis1=1, axis2=2) - 1
    return (is_alike * hartley(places, is_alike.sum(axis=2, keepdims=True))) @ basis


@lru_cache(maxsize=64)
def _signs(size: int) -> Array:
    rows, columns = np.indices((size, size)) + 1
    return np.sign(np.sin(np.sqrt(2) * rows * columns**2))


def _leaks(filters: Array, receives: Array) -> Array:
    """Return what gives plain outputs the background's power in cells that other filters took.

    They would be weak or zero there, which lowers their thresholds for the cells around.
    """
    return (receives[..., None] * _signs(receives.shape[1])) @ filters


def _point(
    dwells: Background,
    basis: Array,
    is_free: Array,
    law: Law,
    n_wanted: int,
    ghost_rate: float,
    max_chance: float,
) -> tuple[Array, Array]:
    """Point one free direction of ``basis`` after another, in place, at the least likely cell.

    Return those that point, and the peak over the background of those that do so wholly.
    """
    is_pointed, peaks = np.zeros(is_free.shape, bool), np.zeros(is_free.shape)
    scaled, looks = law.scale * law.leverage, dwells.share * is_free.sum(axis=1, keepdims=True)
    chances = chance_of(scaled.max(axis=1, keepdims=True), looks, law.certainty)
    chosen = np.flatnonzero((chances < max_chance) & (looks > 0))
    if not len(chosen):
        return is_pointed, peaks
    # Taking one direction out moves the other cells' chances only a little.
    certainty, is_free = law.certainty[chosen], is_free[chosen]
    limit = scaled_at(min(20 * max_chance, 1), looks[chosen], certainty)
    count = min(
        (scaled[chosen] >= limit).sum(axis=1).max(), _CANDIDATES_PER_DIRECTION * dwells.rank
    )
    picked = chosen[:, None], scaled[chosen].argpartition(-count, axis=1)[:, -count:]
    scale, background = law.scale[picked] * (scaled[picked] >= limit), law.background[picked]
    # A reflection acts alike on the directions and on the outputs of the candidates.
    outputs = basis[chosen] @ dwells.rows.at(chosen, picked[1])
    both, rows = np.concatenate([outputs, basis[chosen]], axis=2), np.arange(len(chosen))
    for _ in range(min(n_wanted, dwells.rank)):
        outputs = both[..., :count] * is_free[..., None]
        leverage = leverages(outputs)
        cell = rows, (scale * leverage).argmax(axis=1)
        power, n_free = leverage[cell][:, None] + 1e-300, is_free.sum(axis=1, keepdims=True)
        chance = chance_of(
            scale[cell][:, None] * power, dwells.share * np.maximum(n_free, 1), certainty
        )
        is_free &= chance < max_chance
        if not is_free.any():
            break
        is_next, is_whole = is_free & (is_free.cumsum(axis=1) == 1), chance < ghost_rate
        aim, peak = (
            outputs[rows, :, cell[1]] * is_free / np.sqrt(power),
            power / background[cell][:, None],
        )
        share = gammainccinv(dwells.share, np.minimum(chance / (_ADDED_SHARE * n_wanted), 1)) / peak
        # What the cell already shows in an output is not taken from it.
        share = np.maximum(share, np.abs(aim[:, :n_wanted]).max(axis=1, keepdims=True) ** 2)
        share = np.where(is_whole | (n_free == 1), 1, np.minimum(share, 1))
        shares = np.where(is_next, share, (1 - share) / np.maximum(n_free - 1, 1)) * is_free
        # One reflection takes the aim to those shares. With its own phases, it moves little else.
        normal = aim - np.sqrt(shares) * np.where(aim == 0, 1, np.sign(aim))
        normal = (normal / np.sqrt(np.vecdot(normal, normal).real[:, None] / 2 + 1e-30))[..., None]
        both -= normal @ (normal.conj().mT @ both)
        is_pointed[chosen] |= is_next
        peaks[chosen] += is_next * is_whole * peak / dwells.share
        is_free &= ~is_next
        scale[cell] = 0
    basis[chosen] = both[..., count:]
    return is_pointed, peaks
