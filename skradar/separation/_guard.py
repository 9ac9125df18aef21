"""The guard against ghosts: which fitted directions are sources, and not made out of noise.

A filter can point at any one whitened row, and an optimiser will. A dwell whose bulk is plainly no
radar background is a mixture, and keeps all its directions. In any other, a direction is a source
only if its contrast exceeds what chance gives, comes from several cells, and is its own.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv, ndtri

from skradar._utils.arrays import power_of
from skradar._utils.row_blocks import WhitenedRows
from skradar._utils.validation import Array
from skradar._utils.whitening import settle_phases
from skradar.separation._background import Background
from skradar.separation._contrasts import Contrast, choose_contrast, inner
from skradar.separation._leverage import leverages

_PROBES = 3
_PROBE_SIGMAS = 4.0
_CANDIDATES_PER_DIRECTION = 4
# In more dimensions than this, one skewed axis is a long target, and the others may be noise.
FEW_DIMENSIONS = 6
# In fewer rows of so few dimensions, a mixture shows faintly and a ghost can hardly be made.
_FEW_ROWS = 200


class Guard(NamedTuple):
    """Limits for the dimensions that remain once 0, 1, 2, ... directions have been accepted."""

    contrast: Contrast
    leverage_limits: Array  # (rank,)
    contrast_limits: Array  # (rank, 1)
    flatness_limits: Array  # (rank, 1), for negative kurtosis, to which no single row leads

    def exceeds_chance(self, values: Array, position: int | slice) -> Array:
        """Return which contrasts are significant at a position in the order of acceptance."""
        return (values > self.contrast_limits[position]) | (values < self.flatness_limits[position])

    def keeps(self, values: Array) -> Array:
        """Accept contrasts ``(n_dwells, n_directions, 1)`` from the strongest, until one fails."""
        clear = self.exceeds_chance(values, 0)
        if clear.all():
            return clear
        margins = np.maximum(values / self.contrast_limits[0], values / self.flatness_limits[0])
        order = np.argsort(-margins[..., 0], axis=1)
        dwells = np.arange(len(values))[:, None]
        passed = self.exceeds_chance(values[dwells, order], slice(values.shape[1]))
        clear[dwells, order] = np.logical_and.accumulate(passed, axis=1)
        return clear


def dwell_risk(n_rows: int, n_dimensions: int, rate: float) -> float:
    """Return the share of dwells that may be mistaken. Few dimensions make only faint ghosts."""
    decades = (n_dimensions + 1) / (
        4 if n_dimensions <= FEW_DIMENSIONS and n_rows < _FEW_ROWS else 2
    )
    return min(max(10**-decades, n_rows * rate), 0.5)


@lru_cache(maxsize=256)
def make_guard(n_rows: int, rank: int, order: int, is_complex: bool, rate: float) -> Guard:
    """Return the limits that Gaussian rows of any covariance pass at about ``rate`` per row."""
    contrast = choose_contrast(order, is_complex)
    rate = dwell_risk(n_rows, rank * (1 + is_complex), rate) / n_rows
    left = np.arange(rank, 0, -1.0)
    share = 1.0 if is_complex else 0.5
    # Leverage over n_rows - 1 follows a beta law, exactly.
    leverage = (n_rows - 1) * betainccinv(share * left, share * (n_rows - 1 - left), rate)
    one_row = leverage ** (order / 2) / n_rows
    # With many rows the contrast is a Gaussian field on the sphere, whose maximum grows as the
    # root of the dimension. The constants and the blend are fitted to simulation.
    sigmas = -ndtri(min(n_rows * rate, 0.03) / 2)
    reach = np.hypot(1.65 * np.sqrt(2 * share * (left - 1)), sigmas) + 0.5 * (left > 1)
    chance = contrast.gaussian_spread / np.sqrt(n_rows) * reach
    blend = 3 if order == 3 else 2
    upper = contrast.gaussian_mean + (one_row**blend + chance**blend) ** (1 / blend)
    flat = -chance / (1 + chance / (2 if is_complex else 3))  # Kurtosis is bounded below.
    lower = {"skewness": -upper, "kurtosis": flat, "magnitude": np.full(rank, -np.inf)}
    return Guard(contrast, leverage, upper[:, None], lower[contrast.name][:, None])


def lone_cells(
    dwells: Background,
    chosen: Array,
    rows: WhitenedRows,
    directions: Array,
    values: Array,
    order: int,
) -> tuple[Array, Array]:
    """Return which directions owe their contrast mostly to one cell, and which have company."""
    directions = directions.astype(rows.dtype)
    peaks = rows.fold(lambda Z: np.abs(directions @ Z).max(axis=2), np.maximum)
    excess = values - choose_contrast(order, rows.is_complex).gaussian_mean
    powers = np.abs(directions @ rows.first_block()) ** 2
    reach = dwells.step[chosen].max()
    has_company = _has_company(powers, powers.argmax(axis=2), reach, rows.is_complex)
    return peaks**order / dwells.n_independent[chosen] > np.abs(excess) / 2, has_company


def is_texture(dwells: Background, chosen: Array, rows: WhitenedRows, directions: Array) -> Array:
    """Return which directions of the chosen dwells are loud in the same cells as the others.

    Spikes and patches of clutter are, and independent sources are not. The others are taken all
    together, and then only the strongest axes, to which clutter that is narrow in Doppler keeps.
    """
    Z = rows.first_block()
    directions, is_live = directions.astype(Z.dtype), dwells.is_live[chosen, None, : Z.shape[2]]
    n_live = is_live.sum(axis=2, keepdims=True) + 1e-9
    limit = np.maximum(0.15, 3 * np.sqrt(dwells.redundancy[chosen] / n_live[..., 0]))

    def scores(power: Array) -> Array:
        logs = np.log(np.maximum(power, 1e-3)) * is_live
        logs -= logs.sum(axis=2, keepdims=True) / n_live * is_live
        # Bounded, so that the few cells to which a direction was fitted have little say.
        logs = np.tanh(logs * n_live / (np.abs(logs).sum(axis=2, keepdims=True) + 1e-6))
        logs -= logs.sum(axis=2, keepdims=True) / n_live * is_live
        return logs / np.sqrt(inner(logs, logs) + 1e-9)

    outputs = directions @ Z
    own, found = np.abs(outputs) ** 2, np.zeros(directions.shape[:2])
    for axes in (np.s_[:], np.s_[: max(2, Z.shape[1] // 4)]):
        part = directions[..., axes]
        overlap = (outputs.conj() * (part @ Z[:, axes])).real
        others = leverages(Z[:, axes])[:, None] - 2 * overlap + own * inner(part, part)
        found = np.maximum(found, np.vecdot(scores(own), scores(others)) / limit)
    # Where most directions share a texture, it takes less to believe it of the rest.
    is_usual = 2 * np.sum(found > 1, axis=1) > directions.any(axis=2).sum(axis=1)
    return found > np.where(is_usual, 0.2, 1)[:, None]


def highest_rows(rows: WhitenedRows) -> Array:
    """Return the whitened rows of highest leverage, a few for each dimension."""
    count = _CANDIDATES_PER_DIRECTION * rows.rank

    def highest(Z: Array) -> Array:
        if Z.shape[2] <= count:
            return Z
        chosen = np.argpartition(leverages(Z), -count, axis=1)[:, -count:]
        return np.take_along_axis(Z, chosen[:, None], axis=2)

    chosen = rows.fold(highest, lambda *pair: highest(np.concatenate(pair, axis=2)))
    return chosen.astype(np.result_type(chosen, np.float64), copy=False)


def seeds_at_rows(Z: Array, limits: Array, reach: int | None = None) -> tuple[Array, Array, Array]:
    """Aim orthonormal directions at the rows of highest leverage, one after another.

    Parameters
    ----------
    Z : ndarray of shape (n_dwells, rank, n_rows)
    limits : ndarray of shape (rank,)
        The leverage that a row needs, outside the directions before it, at each position.
    reach : int, optional
        Also accept a row below the limit if rows at least this far from it share its direction.

    Returns
    -------
    directions : ndarray of shape (n_dwells, rank, rank)
        Zero from position ``n_taken``.
    n_taken : ndarray of shape (n_dwells,)
    has_company : ndarray of bool, shape (n_dwells,)
        Where other rows share any of the directions.
    """
    n_dwells, rank, _ = Z.shape
    directions = np.zeros((n_dwells, rank, rank), Z.dtype)
    n_taken, has_company = np.zeros(n_dwells, int), np.zeros(n_dwells, bool)
    remaining, dwells = leverages(Z), np.arange(n_dwells)
    for position in range(rank):
        tops = np.argsort(-remaining, axis=1)[:, : _PROBES if reach else 1]
        aims = Z[np.arange(len(Z))[:, None], :, tops].conj()
        taken = directions[dwells, :position]
        aims -= (aims @ taken.conj().mT) @ taken
        powers = np.vecdot(aims, aims).real
        aims /= np.sqrt(powers + 1e-30)[..., None]
        outputs = power_of(aims @ Z)
        accepted = powers > limits[position]
        if reach:
            company = _has_company(outputs, tops, reach, Z.dtype.kind == "c")
            has_company[dwells] |= company.any(axis=1)
            accepted |= company
        found = np.flatnonzero(accepted.any(axis=1))
        if not len(found):
            break
        choice, dwells = accepted.argmax(axis=1)[found], dwells[found]
        directions[dwells, position] = aims[found, choice]
        n_taken[dwells] += 1
        Z, remaining = (
            Z if len(found) == len(Z) else Z[found],
            remaining[found] - outputs[found, choice],
        )
    return directions, n_taken, has_company


def _has_company(powers: Array, seeds: Array, reach: int, is_complex: bool) -> Array:
    """Return where the rows apart from the seed are heavy-tailed along the seed's direction.

    On Gaussian rows they are Gaussian there, since the direction was not fitted to them.
    """
    others, near = powers.copy(), seeds[..., None] + np.arange(1 - reach, reach)
    np.put_along_axis(others, near.clip(0, powers.shape[2] - 1), 0, axis=2)
    n_others = (others > 0).sum(axis=2) + 1
    spread = choose_contrast(4, is_complex).gaussian_spread * np.sqrt(reach / n_others)
    limit = (2 if is_complex else 3) + _PROBE_SIGMAS * spread
    return n_others * np.vecdot(others, others) > limit * others.sum(axis=2) ** 2 + 1e-12


def complete_basis(directions: Array, n_taken: Array) -> Array:
    """Fill each dwell's free positions with an orthonormal basis of what the taken ones leave.

    The basis stays near the principal axes, the weakest first.
    """
    # It would otherwise depend on the phase of the echoes.
    taken = settle_phases(directions[:, : max(n_taken.max(), 1), ::-1].mT)
    basis = np.linalg.qr(taken, mode="complete")[0].mT
    basis[:, : taken.shape[2]] += (np.arange(taken.shape[2]) < n_taken[:, None])[..., None] * (
        taken.mT - basis[:, : taken.shape[2]]
    )
    return basis[..., ::-1].copy()
