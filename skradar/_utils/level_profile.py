"""The background's level along range, its edges and its doubt, for every detector.

A sliding estimate is noisy, smears edges, and is biased on a curve and at the ends of a slope. So
the log level is fitted in pieces, which pool as many cells as agree: even noise gets one constant
and costs nothing. A piece is a polynomial of the degree that its cells ask for, or the fall of
clutter with a power of range; slow waves may lie upon them. Cells that may hold targets have no
say. Lengths are in steps, the distance between independent cells.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import uniform_filter1d
from scipy.special import polygamma

from skradar._utils.level import median_of, running_median
from skradar._utils.level_breaks import (
    SLOPE,
    cells_at_edges,
    cells_wrapped_to,
    find_breaks,
    in_short_bumps,
    on_ramps,
)
from skradar._utils.level_falls import find_falls
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import Array

# Longer dwells are cut into stretches, in which a short patch of clutter still stands out.
_MAX_STRETCH = 512
# A cell this many standard deviations over its neighbours, or under them, is no background.
_ABOVE, _BELOW = 3.5, 6.0
N_TERMS = 4
# A fit holds some forty numbers for each cell.
_CELLS_AT_ONCE = 2**14


class Profile(NamedTuple):
    """Each cell's level, in the natural logarithm of power. Fields are (n_dwells, n_cells)."""

    log_level: Array  # exactly zero in an even dwell, and of median zero in the others
    doubt: Array  # what the level's own error adds to a cell's standard deviation about it


class Pieces(NamedTuple):
    """The pieces of all rows, end to end: n cells in all."""

    firsts: Array
    sizes: Array
    is_steep: Array  # the pieces in which clutter falls as a power of range
    nearest: Array  # (n,): each cell, or the nearest that has a say if it lies beyond them all
    weights: Array  # (n,): one over each value's variance, or zero if it has no say
    terms: Array  # (N_TERMS, n): orthonormal under the weights, within each piece

    def totals(self, values: Array) -> Array:
        """Return the weighted sums over each piece."""
        return np.add.reduceat(values * self.weights, self.firsts, axis=-1)

    def spread(self, values: Array) -> Array:
        """Give each cell its piece's value."""
        return values.repeat(self.sizes, axis=-1)


class Fit(NamedTuple):
    """The level of rows of log powers. The first four fields have their shape."""

    level: Array
    error: Array  # the level's variance
    variance: Array  # that of one value
    is_clutter: Array  # the cells that are no targets, however far they stand out
    doubtful: Array  # (2, n): flat indices of cells, and of others whose level they may have
    pieces: Pieces

    def cautious(self, level: Array) -> Array:
        """Return levels (n_rows, n_cells, ...) with the higher one where a cell's is in doubt."""
        flat = level.reshape(self.level.size, -1)
        raised = flat.copy()
        np.maximum.at(raised, self.doubtful[0], flat[self.doubtful[1]])
        return raised.reshape(level.shape)


def longest_target(step: int) -> int:
    """Return the most cells that a target fills, with its main lobe. A longer run is clutter."""
    return 8 + 4 * step


def _jumps(values: Array, used: Array, lag: int) -> tuple[Array, Array]:
    """Return half the squared differences of cells ``lag`` apart, and which of them count."""
    jumps, paired = np.zeros(values.shape, np.float32), np.zeros(values.shape, bool)
    jumps[:, lag:] = (values[:, lag:] - values[:, :-lag]) ** 2 / 2
    paired[:, lag:] = used[:, lag:] & used[:, :-lag]
    return jumps, paired


def _scatter(values: Array, live: Array, lag: int) -> Array:
    """Return each row's variance, as the differences of cells ``lag`` apart show it."""
    jumps, paired = _jumps(values, live, lag)
    # Differences see no level, and the few that span an edge or a target are left out.
    paired &= jumps < 25 * median_of(jumps, paired)
    return (np.vecdot(jumps, paired) / np.maximum(paired.sum(axis=1), 1))[:, None]


def _local_variance(values: Array, used: Array, usual: Array, step: int) -> Array:
    """Return each cell's variance: more than ``usual`` where clutter makes the channels alike."""
    jumps, paired = _jumps(values, used, step)
    mean = partial(uniform_filter1d, size=24 * step + 1, mode="constant")
    local = mean(np.minimum(jumps, 30 * usual) * paired) / (mean(paired * 1.0) + 0.01)
    return np.maximum(local / 1.3, usual)


def _make_pieces(starts: Array, weights: Array, fall: Array, step: int) -> Pieces:
    firsts, is_used = np.flatnonzero(starts), weights.ravel() > 0
    n_used = np.add.reduceat(is_used, firsts, dtype=int)
    # A piece with no cell of its own joins the one before it.
    is_kept = (n_used > 0) | (firsts % starts.shape[1] == 0)
    firsts, n_used, cells = firsts[is_kept], n_used[is_kept], np.arange(starts.size)
    sizes = np.append(firsts[1:], starts.size) - firsts
    # No curve is carried on beyond the cells that have measured it.
    high = np.maximum(np.maximum.reduceat(cells * is_used, firsts), firsts)
    low = np.minimum(np.minimum.reduceat(np.where(is_used, cells, starts.size), firsts), high)
    terms = np.empty((N_TERMS, starts.size))
    cells = np.minimum(np.maximum(cells, low.repeat(sizes)), high.repeat(sizes))
    pieces = Pieces(firsts, sizes, fall.take(low) > 0, cells, weights.ravel(), terms)
    place = (cells - pieces.spread(low)) / 16
    terms[0], terms[1], terms[2], terms[3] = 1, place, place**2, place**2 * place
    if pieces.is_steep.any():
        steep = np.flatnonzero(pieces.spread(pieces.is_steep))
        height = fall.take(cells[steep])
        terms[1:, steep] = height, place[steep], np.sqrt(height)
    for degree, term in enumerate(terms):
        for earlier in terms[:degree]:
            term -= earlier * pieces.spread(pieces.totals(term * earlier))
        is_measured = n_used > 4 * degree * step
        term *= pieces.spread(is_measured / np.sqrt(pieces.totals(term**2) + 1e-12))
    return pieces


def _trust(squares: Array, rows: Array, is_steep: Array) -> Array:
    """Return the share to keep of each piece's coefficients, from their chi-squares."""
    is_plain = squares > SLOPE
    trust = is_plain * 1.0
    # Where the level is known to change, less will do for a slope. One curve suggests others.
    is_broken = np.bincount(rows)[rows] > 1
    trust[1, is_broken] = np.minimum(squares[1, is_broken] / 3, 1)
    is_curved = np.bincount(rows, is_plain[2:].any(axis=0) + is_plain[1] / 2.5)[rows] >= 1
    trust[0], trust[1, is_steep], trust[2, is_curved] = 1, 1, 1
    return np.maximum.accumulate(trust[::-1])[::-1]


def _waves(residuals: Array, weights: Array, step: int) -> tuple[Array | float, Array | float]:
    """Return the waves up to the fastest that stands out in each row, and their variance."""
    n_cells = residuals.shape[1]
    mean = weights.mean(axis=1, keepdims=True) + 1e-30
    spectrum = dct(residuals * weights, norm="ortho")[:, : n_cells // (4 * step) + 1]
    bins = np.arange(spectrum.shape[1])
    # A longer row has more bins that may stand out by chance.
    limit = (1.5 + np.log(len(bins) + 25)) * mean
    is_plain = (uniform_filter1d(spectrum**2, 3) > limit) & (6 * step * bins < n_cells)
    fastest = np.max(is_plain * bins, axis=1, keepdims=True)
    if not fastest.any():
        return 0.0, 0.0
    # The ends of the range spread a wave over faster ones.
    trust = np.clip(2 - bins / (fastest + 1e-9), 0, 1) * (fastest > 0)
    waves = idct(spectrum * trust / mean, n=n_cells, norm="ortho")
    return waves, np.vecdot(trust, trust)[:, None] / (mean * n_cells)


def _fit_pieces(
    values: Array, weights: Array, starts: Array, fall: Array, step: int
) -> tuple[Pieces, Array, Array]:
    """Return the pieces, and the level and variance that they give, with any waves upon them."""
    pieces = _make_pieces(starts, weights, fall, step)
    sizes = pieces.totals(pieces.terms * values.ravel())
    trust = _trust(sizes**2, pieces.firsts // values.shape[1], pieces.is_steep)
    terms = pieces.terms * pieces.spread(trust)
    level = np.einsum("kn,kn->n", terms, pieces.spread(sizes)).reshape(values.shape)
    waves, error = _waves(values - level, weights, step)
    return pieces, level + waves, error + np.einsum("kn,kn->n", terms, terms).reshape(values.shape)


def _fit_best_pieces(
    values: Array, weights: Array, fall: Array, n_independent: Array, step: int
) -> tuple[Pieces, Array, Array]:
    """Return `_fit_pieces` for the breaks that are worth their price."""
    n_cells = values.shape[1]
    starts = np.zeros(values.shape, bool)
    starts[:, :: -(-n_cells // -(-n_cells // (_MAX_STRETCH * step)))] = True
    if fall.any():
        starts[:, 1:] |= np.diff(fall > 0) | (np.abs(np.diff(fall)) > 5)
    # Chance gives the best of so many places a break in about 1% of dwells.
    price = 3 + 2 * np.log(np.minimum(n_independent, _MAX_STRETCH) + 8)
    broken = find_breaks(values, weights, starts, price, step)
    n_breaks = np.count_nonzero(broken & ~starts, axis=1)
    if n_breaks.any():
        is_out = in_short_bumps(values, weights, broken, longest_target(step))
        if step > 1:
            is_out |= on_ramps(values, broken & ~starts, step)
        weights = weights * ~(is_out & (fall == 0))
    pieces, level, error = _fit_pieces(values, weights, broken, fall, step)
    # Breaks that follow a ripple are dearer than its waves.
    if len(rows := np.flatnonzero(n_breaks > 1)):
        smooth = _fit_pieces(values[rows], weights[rows], starts[rows], fall[rows], step)[1:]
        with_breaks, without = (
            np.vecdot((values[rows] - fitted) ** 2 + 4 * doubt, weights[rows])
            for fitted, doubt in [(level[rows], error[rows]), smooth]
        )
        # Swings of 20 dB and more are shores rather than a ripple.
        is_ripple = (without < with_breaks + 4 * n_breaks[rows]) & (smooth[0].std(axis=1) < 1.6)
        if len(rows := rows[is_ripple]):
            broken[rows] = starts[rows]
            return _fit_pieces(values, weights, broken, fall, step)
    return pieces, level, error


def fit_rows(
    values: Array,
    live: Array,
    least: Array,
    redundancy: Array,
    step: int,
    suspects: Array | None = None,
    total: Array | None = None,
) -> Fit:
    """Fit rows of log powers, whose variance is at ``least`` that of shape (n_rows, 1).

    ``suspects`` are cells known to stand out. Where ``values`` are means of logarithms, ``total``
    is the logarithm of the mean, which shows in full a fall that only some channels have.
    """
    trusted = live if suspects is None else live & ~suspects
    near, far = (_scatter(values, trusted, lag) for lag in (1, max(4, step)))
    usual = np.maximum(0.9 * far, least)
    # A texture that spans cells fakes pieces, just as a taper would.
    is_smooth = usual > 2 * np.maximum(near, least)
    redundancy = np.maximum(redundancy, is_smooth * np.minimum(far / (near + 1e-30), 4))
    deviation = np.sqrt(usual)
    pilot = running_median(
        values, trusted, min(longest_target(step), max(values.shape[1] * 3 // 10, 1))
    )
    is_high = live & (~trusted | (values > pilot + _ABOVE * deviation))
    floor = np.minimum(pilot, running_median(values, live, 3 * step))
    # The logarithm of a power has a long lower tail, which would fake pieces.
    clipped = np.maximum(values, floor - 2 * deviation)

    fall, is_clutter = np.zeros(values.shape), np.zeros(values.shape, bool)
    if len(rows := np.flatnonzero(is_high.any(axis=1))):
        shown, scatter = clipped[rows], usual[rows]
        if total is not None:
            shown = total[rows]
            scatter = np.maximum(_scatter(shown, (live & ~is_high)[rows], step), least[rows])
        found = find_falls(shown, live[rows], is_high[rows], scatter, redundancy[rows], step)
        fall[rows], is_clutter[rows] = found
    if total is not None and is_clutter.any():
        mean = np.vecdot(fall, is_clutter) / (is_clutter.sum(axis=1) + 1e-9)
        shape = (fall - mean[:, None]) * is_clutter
        share = np.vecdot(shape, clipped) / (np.vecdot(shape, shape) + 1e-9)
        fall *= np.clip(share, 0.01, 1)[:, None]

    rest, is_alive = clipped - fall, live & (values > floor - _BELOW * deviation)
    used, is_near = is_alive & (is_clutter | ~is_high), values < pilot + 2.5
    # Where clutter fades as one channel does, cells pass the usual limit that are no targets.
    variance = _local_variance(rest, used | (is_alive & trusted & is_near), usual, step)
    used |= is_alive & trusted & (values < pilot + _ABOVE * np.sqrt(variance))
    n_independent = live.sum(axis=1) / redundancy[:, 0]
    pieces, level, error = _fit_best_pieces(
        rest, used / (variance * redundancy), fall, n_independent, step
    )
    level += fall.take(pieces.nearest).reshape(fall.shape)
    doubtful = cells_at_edges(values, variance, live / redundancy, level, pieces.firsts, step)
    if step > 1:
        wrapped = cells_wrapped_to(values, variance, live, level, step)
        is_clutter.flat[wrapped[0]] |= values.take(wrapped[0]) < level.take(wrapped[1]) + 2
        doubtful = np.hstack([doubtful, wrapped])
    return Fit(level, error, variance, is_clutter, doubtful, pieces)


def _fit_block(power: Array, least: Array, redundancy: Array, step: int) -> Profile:
    live = power > 0
    values = np.log(np.where(live, power, 1.0))
    values = np.clip(values - median_of(values, live), -300, 300) * live
    level, doubt = np.empty((2, *power.shape))
    n_parts = -(-power.shape[1] // _CELLS_AT_ONCE)
    for part in block_slices(power.shape[1], -(-power.shape[1] // n_parts)):
        fit = fit_rows(values[:, part], live[:, part], least, redundancy, step)
        deviation = np.sqrt(fit.variance)
        # A cell that its own side explains well is no danger, and trains with its true weight.
        is_high = values[:, part] > fit.level + deviation
        level[:, part] = np.where(is_high, fit.cautious(fit.level), fit.level)
        doubt[:, part] = np.sqrt(fit.variance + np.minimum(fit.error, fit.variance)) - deviation
    level -= median_of(level, live)
    # Stretches that differ by chance alone leave a long dwell even.
    chance = 0.1 if power.shape[1] > _MAX_STRETCH * step else 1e-6
    is_uneven = np.any((np.abs(level) > chance) & live, axis=1, keepdims=True)
    return Profile(level * is_uneven, doubt * is_uneven)


def fit_profile(power: Array, looks: Array, redundancy: Array) -> Profile:
    """Fit the level of ``power`` (n_dwells, n_cells), in which zeros are blanked cells.

    Each value is a sum of at most ``looks`` independent complex powers, and ``redundancy``
    adjacent cells are worth one independent cell. Both have shape (n_dwells, 1).
    """
    least, n_cells = polygamma(1, looks), power.shape[1]
    log_level, doubt = np.empty((2, *power.shape))
    # Steps are powers of two, so that most dwells share one.
    steps = np.clip(2 ** np.log2(1.3 * redundancy[:, 0]).astype(int), 1, max(n_cells // 32, 1))
    for step in np.unique(steps).tolist():
        dwells = np.flatnonzero(steps == step)
        for block in block_slices(len(dwells), rows_per_block(n_cells, _CELLS_AT_ONCE)):
            some = dwells[block]
            log_level[some], doubt[some] = _fit_block(
                power[some], least[some], redundancy[some], step
            )
    return Profile(log_level, doubt)
