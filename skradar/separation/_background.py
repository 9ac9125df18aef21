"""A dwell's background: a white floor at some level along range, and louder axes above it.

A whitening that is fitted to few independent cells nulls some of them and singles out others, and
a target whitens itself away. So axes that only chance tells apart keep one scale, and a louder one
is scaled by its usual cells.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import gammainccinv

from skradar._utils.arrays import power_of
from skradar._utils.correlation import measure_correlation
from skradar._utils.offset import without_offsets
from skradar._utils.row_blocks import WhitenedRows, rows_in_block
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening, fit_whitening
from skradar.separation._leverage import (
    Law,
    bulk,
    gaussian_spread,
    leverages,
    measure_law,
    scaled_at,
)

# The kinds of direction, in the order of the outputs. Sparse axes are loud in a few cells only.
# Loud ones follow the floor's level, and clutter does not: it is uneven or spiky beside it.
# A peaked axis is clutter whose peaks the rest do not share, such as a convoy with its sidelobes.
SOURCE, PEAKED, SPARSE, FLOOR, LOUD, CLUTTER = range(6)
# Up to so many axes of clutter may be as many different scatterers.
FEW_AXES = 8

_PASSES = 3
# The share of cells, and the resolution cells, that targets may fill along one axis.
_TARGET_SHARE, _TARGET_STEPS = 0.05, 3
# A power this many times another is plainly not the same, and one so far over the usual a peak.
_DISTINCT, _PEAK = 2, 4


def holds_clutter(kinds: Array) -> Array:
    """Say which directions do not follow the floor's level."""
    return (kinds == PEAKED) | (kinds == CLUTTER)


def find_floor(variances: Array, n_independent: Array) -> tuple[Array, Array]:
    """Return the most last axes that could be white, and their mean variance.

    Those of white noise lie between the edges of the Marchenko-Pastur law.
    """
    weakest, counts = variances[:, ::-1], np.arange(1, variances.shape[1] + 1)
    means = weakest.cumsum(axis=1) / counts
    scatter = np.minimum(np.sqrt(counts / np.maximum(n_independent - counts[::-1], 1)), 0.9)
    fits = np.maximum.accumulate(weakest, axis=1) < 1.15 * (1 + scatter) ** 2 * means
    fits &= np.minimum.accumulate(weakest, axis=1) > 0.7 * (1 - scatter) ** 2 * means
    n_floor = (fits * counts).max(axis=1, initial=1, keepdims=True)
    return counts[::-1] <= n_floor, means[np.arange(len(means))[:, None], n_floor - 1]


class Background:
    """The backgrounds of dwells of one rank.

    Parameters
    ----------
    batch : ndarray of shape (n_dwells, n_cells, n_pulses)
    whitening : Whitening
        That of the cells as they are. It is changed in place to that of the levelled ones.
    n_jobs : int or None

    Attributes
    ----------
    weights : ndarray of shape (n_dwells, n_cells)
        What levels the cells' powers. Blanked cells have none.
    mean : ndarray of shape (n_dwells, n_pulses, 1)
    shaper : ndarray of shape (n_dwells, rank, rank)
        From whitened coordinates to the background's own axes, in which ``rows`` holds the cells.
    is_floor : ndarray of bool, shape (n_dwells, rank)
    is_reference : ndarray of bool, shape (n_dwells, rank)
        The floor, and at least the weakest quarter of the axes. They set the level.
    """

    def __init__(self, batch: Array, whitening: Whitening, n_jobs: int | None) -> None:
        self.batch, self.whitening, self._n_jobs = batch, whitening, n_jobs
        self.rank = whitening.matrix.shape[1]
        self.share = 1.0 if whitening.matrix.dtype.kind == "c" else 0.5  # The looks of one axis.
        self.is_live = batch[..., 0] != 0
        self.is_live[~self.is_live] = batch[~self.is_live].any(axis=1)
        self.n_live = self.is_live.sum(axis=1, keepdims=True)
        self.weights, self.is_changed = self.is_live.astype(float), np.zeros(len(batch), bool)
        self.step, self.redundancy = np.ones(len(batch), int), np.ones((len(batch), 1))
        self._whiten_again(self.n_live[:, 0] < batch.shape[1])
        dwells = np.ones(len(batch), bool)
        for n_done in range(_PASSES + 1):
            self._find_axes()
            if self._count_alike(dwells):
                self._find_axes()
            if n_done == _PASSES:
                break
            # The first whitening gives the strongest cells axes of their own, outside the floor.
            law = self.law_in(self.is_reference | (n_done == 0))
            if n_done == 0 and (dwells := law.is_uneven).any():
                dwells = dwells & self.law_in(self.is_reference).is_uneven
            if not dwells.any():
                break
            level = law.level
            left = np.where(self.is_live, level * self.weights, np.nan)
            dwells &= np.fmax.reduce(left, axis=1) > _DISTINCT * np.fmin.reduce(left, axis=1)
            if not dwells.any():
                break
            self.weights[dwells] = (self.is_live * level.min(axis=1, keepdims=True) / level)[dwells]
            self._whiten_again(dwells)

    @property
    def n_independent(self) -> Array:
        """The independent cells of each dwell, shape (n_dwells, 1)."""
        return self.n_live / self.redundancy

    @property
    def n_fitted(self) -> Array:
        """The whitened power at which a cell would have an axis to itself, shape (n_dwells, 1).

        Its neighbours take a part, though less than they add to the variance of a mean.
        """
        return self.n_live / np.sqrt(self.redundancy)

    def levelled(self, dwells: Array) -> tuple[Array, Whitening]:
        """Return the levelled cells of the dwells that a mask selects, and their whitening."""
        whitening = Whitening(*(part[dwells] for part in self.whitening))
        if not self.is_changed[dwells].any():
            return self.batch if dwells.all() else self.batch[dwells], whitening
        return self._weighted(dwells, whitening.mean), whitening._replace(mean=0 * whitening.mean)

    def is_spiky(self) -> Array:
        """Say in which dwells the floor has a texture."""
        found = self.law_in(np.ones_like(self.is_floor)).is_spiky
        return found & self.law_in(self.is_reference).is_spiky if found.any() else found

    def discount_spikes(self, dwells: Array) -> None:
        """Fit some dwells again, with each cell divided by its own likely texture."""
        law = self.law_in(np.ones_like(self.is_floor))  # The largest have axes of their own.
        self.weights[dwells] /= 1 + (law.scale * law.leverage)[dwells]
        self._whiten_again(dwells)
        self._find_axes()

    def discount_targets(self, dwells: Array, kinds: Array, ghost_rate: float) -> bool:
        """Fit some dwells again without their certain targets, and say whether any had one.

        A target that shares an axis with clutter would be whitened away with it.
        """
        if not (dwells := dwells & self._is_broad.any(axis=1)).any():
            return False
        usual = self._is_broad.sum(axis=1, keepdims=True) / self.n_fitted
        is_shared = dwells[:, None] & (self._taken() > usual + 0.25)
        if not is_shared.any():
            return False
        excess = np.zeros(is_shared.shape)
        for axes in (~holds_clutter(kinds), np.ones_like(self.is_floor)):
            law, looks = self.law_in(axes), self.share * axes.sum(axis=1, keepdims=True)
            limit = scaled_at(ghost_rate**2, looks, law.certainty)
            excess = np.maximum(excess, law.scale * law.leverage / limit)
        # The head of steep clutter has axes of its own too, but much of the energy around it.
        energy = self._leverage_in(self._loudness) * self.weights
        excess *= maximum_filter1d(energy, 17) < 0.3 * energy.sum(axis=1, keepdims=True)
        if (dwells := np.any(is_shared & (excess > 1), axis=1)).any():
            self.weights[dwells] /= np.where(excess > 1, 100 * excess, 1)[dwells]
            self._whiten_again(dwells)
            self._find_axes()
        return bool(dwells.any())

    def law_in(self, axes: Array) -> Law:
        """Return the law of the leverage in the axes that a mask selects, the floor among them."""
        if (key := axes.tobytes()) not in self._laws:
            self._laws[key] = self.law_of(self._leverage_in(axes), axes, has_floor=True)
        return self._laws[key]

    def law_of(self, leverage: Array, chosen: Array, *, has_floor: bool) -> Law:
        """Measure the law of the leverage in as many orthonormal directions as are ``chosen``."""
        n_chosen = np.maximum(chosen.sum(axis=1, keepdims=True), 1)
        n_broad = self._is_broad.sum(axis=1, keepdims=True)
        error = n_broad / (2 * self.rank * self.share * self.n_independent)
        facts = self.share * n_chosen, self.step, self.redundancy, self.n_live, error
        if not (has_floor and n_broad.any()):
            return measure_law(leverage, *facts)
        # As in a regression, the axes that a cell helped to fit take a share of its noise.
        rest = 1 - np.minimum(self._taken(), 0.95 / np.sqrt(self.redundancy))
        rest **= 0.5 + 0.5 * np.minimum(self.is_floor.sum(axis=1, keepdims=True) / n_chosen, 1)
        law, cells = measure_law(leverage / rest, *facts), np.arange(rest.shape[1])
        beside = cells + np.array([[-2], [2]]) * self.step[:, None, None]
        around = (
            rest[np.arange(len(rest))[:, None, None], beside.clip(0, cells[-1])].sum(axis=1) / 2
        )
        return law._replace(
            leverage=leverage, scale=law.scale / rest, background=law.background * around
        )

    def leverage_along(self, basis: Array, chosen: Array) -> Array:
        """Return the cells' squared norms along the ``chosen`` rows of a basis."""
        some = (chosen[..., None] * basis)[:, chosen.any(axis=0)]
        return self.rows.along(lambda Z: leverages(some @ Z)) * self.is_live

    def kinds(self) -> Array:
        """Return the kind of each axis, shape (n_dwells, rank)."""
        kinds = np.where(self.is_floor, FLOOR, np.where(self._gains > 1.5, SPARSE, LOUD))
        if not (is_broad := self._is_broad & ~self.is_reference).any():
            return kinds
        n_axes = [part.sum(axis=1, keepdims=True) for part in (is_broad, self.is_reference)]
        gaussian = gaussian_spread(self.share * np.maximum(n_axes, 1)).sum(axis=0)
        ratios = self._leverage_in(is_broad) / (self._leverage_in(self.is_reference) + 1e-12)
        is_rough = bulk(ratios)[1] > gaussian * (1 + 4 / np.sqrt(self.n_independent))
        if not is_rough.any():
            return kinds
        # A sparse axis is clutter too, if it is loud where the clutter is strongest.
        power = self._power * self.weights[:, None, : self._power.shape[2]]
        strength = (self._loudness * is_broad)[:, None] @ power
        is_strong = strength > np.quantile(strength, 1 - _TARGET_SHARE, axis=2, keepdims=True)
        excess = np.maximum(power - _PEAK, 0)
        is_broad |= ~self.is_reference & (2 * np.vecdot(excess, is_strong) > excess.sum(axis=2))
        others = is_broad[:, None].astype(float) @ power - power
        others /= np.clip(is_broad.sum(axis=1) - 1, 1, FEW_AXES)[:, None, None]
        is_own = excess > _PEAK * others
        # Of many axes, the strongest cell or two of steep clutter may have one to themselves.
        is_peaked = (is_own.sum(axis=2) > 2) | (is_broad.sum(axis=1)[:, None] <= FEW_AXES)
        is_peaked |= self._gains > _PEAK**2
        is_peaked &= 2 * np.vecdot(power, is_own) > power.sum(axis=2)
        return np.where(is_broad & is_rough, np.where(is_peaked, PEAKED, CLUTTER), kinds)

    def _taken(self) -> Array:
        """Return how many of the broad axes each cell has to itself."""
        return self._leverage_in(self._is_broad / (self._gains * self.n_fitted)) * self.weights

    def _leverage_in(self, factors: Array) -> Array:
        """Return the sum of each cell's powers along the axes, times a factor for each axis."""
        factors = factors[:, None].astype(float)
        if self._power.shape[2] == self.rows.n_rows:
            return (factors @ self._power)[:, 0] * self.is_live
        return self.rows.along(lambda Z: factors @ power_of(Z))[:, 0] * self.is_live

    def _weighted(self, dwells: Array, mean: Array) -> Array:
        return (self.batch[dwells] - mean.mT) * np.sqrt(self.weights[dwells, :, None])

    def _whiten_again(self, dwells: Array) -> None:
        if not dwells.any():
            return
        weights, live = self.weights[dwells, None], self.n_live[dwells, None] / self.batch.shape[1]
        # Without an offset, blanked cells come out blank. One that is there takes an output.
        mean = (weights @ self.batch[dwells] / weights.sum(axis=2, keepdims=True)).mT * (live == 1)
        new = fit_whitening(self._weighted(dwells, mean), self.rank, self._n_jobs)
        is_whole = new.rank == self.rank
        dwells = np.flatnonzero(dwells)[is_whole]
        fields = (mean, new.matrix * np.sqrt(live), new.inverse / np.sqrt(live))
        for field, values in zip(self.whitening, fields, strict=False):
            field[dwells] = values[is_whole]
        self.is_changed[dwells] = True

    def _find_axes(self) -> None:
        """Find the floor and the scale of each axis, and project the cells on them."""
        mean, matrix, inverse, _ = self.whitening
        unit = np.abs(inverse[..., :1]).max(axis=1, keepdims=True)
        axes = inverse / unit
        variances = np.vecdot(axes.mT, axes.mT).real
        self.is_floor, floor = find_floor(variances, self.n_independent)
        self.is_reference = self.is_floor | (np.arange(self.rank) >= self.rank * 3 // 4)
        self._gains, self.mean = variances / floor, mean
        if (loud := np.asarray(~self.is_floor.all(axis=0))).any():
            over, outputs = self._gains[:, loud], self._centred_outputs(loud)
            gains = np.maximum(np.minimum(over, 1 / self._usual_power(outputs)), 1)
            self._gains[:, loud] = np.where(self.is_floor[:, loud], over, gains)
        self._loudness = variances / floor / self._gains
        self._is_broad = self._loudness > _DISTINCT
        self.shaper = np.sqrt(self._gains)[..., None] * np.eye(self.rank, dtype=matrix.dtype)
        if self.rank == inverse.shape[1] and (is_white := self.is_floor.all(axis=1)).any():
            # Pulses that are white already are their own axes, which owe nothing to the cells.
            with np.errstate(over="ignore"):  # Columns of so unlike sizes are not white.
                is_white &= power_of(matrix * unit).sum(axis=(1, 2)) * floor[:, 0] < 9 * self.rank
            self.shaper[is_white] = (axes / np.sqrt(floor[..., None]))[is_white]
        self.rows = WhitenedRows(
            self.batch,
            self.mean,
            self.shaper @ matrix,
            single=False,
            reused=True,
            n_jobs=self._n_jobs,
        )
        self._power = power_of(self.rows.first_block())
        self._laws: dict[bytes, Law] = {}

    def _centred_outputs(self, loud: Array) -> Array:
        """Return the first cells along some axes, and keep their strongest out of the mean."""
        mean, matrix, inverse, _ = self.whitening
        cells = self.batch[:, : rows_in_block(self.batch.shape[2])]
        outputs = matrix[:, loud] @ cells.mT - matrix[:, loud] @ mean
        # Their share of the mean would stand over the floor in all other cells.
        is_drawn = (4 * self._gains[:, loud] > self.n_live) & (self.n_live == self.batch.shape[1])
        if is_drawn.any():
            is_drawn &= np.abs(outputs).mean(axis=2) < 0.78  # An even Gaussian has 0.8 or 0.89.
        if is_drawn.any():
            centred = without_offsets(outputs.mT, is_drawn.any(axis=0)).mT
            offsets = (outputs - centred)[..., :1] * is_drawn[..., None]
            self.mean = mean + inverse[..., loud] @ offsets
            outputs -= offsets
        return outputs

    def _usual_power(self, outputs: Array) -> Array:
        """Return a generous mean of the outputs' levelled power, which targets do not raise."""
        cells = np.s_[:, : outputs.shape[2]]
        power = np.sort(power_of(outputs) * self.weights[cells][:, None])
        n_live = self.is_live[cells].sum(axis=1, keepdims=True)
        n_above = np.maximum(_TARGET_SHARE * n_live, _TARGET_STEPS * self.step[:, None])
        n_above = np.minimum(n_above, n_live / 2).astype(int) + 1
        expected = gammainccinv(self.share, n_above / (n_live + 2)) / self.share
        margin = 1 + 3 / np.sqrt(self.share * self.n_independent)
        return power[np.arange(len(power)), :, -n_above[:, 0]] / expected * margin + 1e-30

    def _count_alike(self, dwells: Array) -> bool:
        """Measure the correlation where neighbours look alike, and say whether that is news."""
        Z = self.rows.first_block()
        norms = self.is_live[:, None, : Z.shape[2]] / np.sqrt(
            self._power.sum(axis=1, keepdims=True) + 1e-30
        )
        some = Z[:, :: max(1, Z.shape[1] // 4)] * norms
        total = np.vecdot(some, some).real.sum(axis=1)
        limit = max(0.1, 3 / np.sqrt(some[0].size)) * total
        is_alike, is_news = self.step > 1, False
        for lag in (1,) if self.rows.is_complex else (1, 2):  # A carrier may hide the first lag.
            is_alike |= np.abs(np.vecdot(some[..., :-lag], some[..., lag:]).sum(axis=1)) > limit
        for dwell in np.flatnonzero(is_alike & dwells):
            found = measure_correlation(Z[dwell].T)
            if abs(found.redundancy / self.redundancy[dwell, 0] - 1) > 0.05:
                self.step[dwell], self.redundancy[dwell], is_news = (
                    found.step,
                    found.redundancy,
                    True,
                )
        return is_news
