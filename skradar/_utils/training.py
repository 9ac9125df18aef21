"""What a dwell's covariance is learnt from: its cells at one level, less those with targets."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter1d, label, maximum_filter1d, uniform_filter1d
from scipy.special import gammainccinv, polygamma

from skradar._utils.arrays import energy_of, power_of, spread_evenly
from skradar._utils.correlation import measure_correlation
from skradar._utils.covariance import (
    Covariance,
    decompose,
    noise_amplitude,
    power_off_axes,
    scaled,
)
from skradar._utils.dwells import cell_blocks, live_cells
from skradar._utils.level import median_of
from skradar._utils.level_profile import fit_profile
from skradar._utils.validation import Array

# A cell with this many times the median cell's distance may hold a target. One that its
# neighbours share raises the units of that distance, and shows less.
_OUTLIER_RATIO, _SHARED_OUTLIER_RATIO = 3.0, 2.3
# From this redundancy, a cell's neighbours hold much of its echo.
_SHARED = 2.2
# Clutter seldom stands this far over a dwell's upper level and its neighbours.
_OVER_CLUTTER = 30.0
# A cell's neighbours on one side. They lie beyond a spread target, and beyond its main lobe.
_NEIGHBOURS = np.arange(6, 30, 2)
# No echo falls faster than this power of range.
_STEEPEST = 4
# The level and the axes are refined in turn, at most this often.
_ROUNDS = 3
# The most independent cells that a target of several signatures fills.
_TARGET_CELLS = 12
# Enough cells to measure a quantile.
_MAX_CELLS = 2048


class Training(NamedTuple):
    """A stack as its covariance sees it."""

    levelled: Array  # the stack times ``gain``
    gain: Array  # (n_dwells, n_cells, 1)
    kept: Array  # (n_dwells, n_cells): the cells that train, none of them blanked
    covariance: Covariance  # of the kept, levelled cells
    noise: Array  # (n_dwells, 1, 1): the amplitude of levelled noise
    redundancy: Array  # (n_dwells, 1): adjacent cells that are worth one independent cell

    def of(self, dwells: Array) -> "Training":
        """Return that of some dwells."""
        levelled, gain, kept, covariance, noise, redundancy = self
        per_cell = levelled[dwells], gain[dwells], kept[dwells]
        return Training(*per_cell, covariance.of(dwells), noise[dwells], redundancy[dwells])


def looks_of(stack: Array, n_axes: Array | int) -> Array:
    """Return how many complex powers the energy of ``n_axes`` is worth, shape (n_dwells, 1)."""
    return np.full((len(stack), 1), 1.0 if np.iscomplexobj(stack) else 0.5) * np.maximum(n_axes, 1)


def upper_level(power: Array, live: Array) -> Array:
    """Return the power (n_dwells, 1, k) that an eighth of the cells exceed, and at least ten.

    Targets, even a convoy, fill fewer cells. Clutter that fills more is seen.
    """
    n_live = live.sum(axis=1)[:, None, None]
    n_above = np.maximum(n_live // 8, np.minimum(10, n_live // 3))
    ordered = np.multiply(power.mT, live[:, None], order="C")
    ordered.sort()
    return np.take_along_axis(ordered, -1 - n_above, axis=2).mT


def _neighbours(live: Array, dwells: Array, cells: Array, side: int) -> tuple[Array, Array]:
    """Return these cells' neighbours on one side, (len(cells), k), and which of them are live."""
    wanted = cells[:, None] + side * _NEIGHBOURS
    neighbours = np.clip(wanted, 0, live.shape[1] - 1)
    return neighbours, live[dwells[:, None], neighbours] & (neighbours == wanted)


def _fall(cells: Array, farther: Array) -> Array:
    """Return the most by which clutter falls from each cell to ``farther`` ones."""
    return ((farther + 1) / (cells[:, None] + 1)) ** _STEEPEST


def _near_clutter(stack: Array, live: Array, is_odd: Array, scale: Array) -> Array:
    """Say which odd cells at short range are the head of clutter that falls as a power of range.

    It may fill too few cells to count as clutter, but the cells behind it echo its signature.
    """
    is_clutter, anywhere = np.zeros_like(is_odd), spread_evenly(stack.shape[1], 64)
    for dwell in np.flatnonzero(is_odd[:, : _NEIGHBOURS[-1]].any(axis=1)):
        cells = np.flatnonzero(is_odd[dwell, : _NEIGHBOURS[-1]])
        far, is_far = _neighbours(live, np.full_like(cells, dwell), cells, 1)
        own, behind, others = (stack[dwell, rows] / scale[dwell] for rows in (cells, far, anywhere))
        power = energy_of(own)[:, None]
        shared = power_of(np.vecdot(own[:, None], behind)) / power
        usual = median_of(power_of(own.conj() @ others.T) / power, live[dwell, anywhere])
        is_echoed = median_of(shared, is_far & (_NEIGHBOURS < 16)) > 7 * usual
        is_falling = power > 3 * median_of(shared, is_far)
        is_falling &= power < _OVER_CLUTTER * median_of(shared * _fall(cells, far), is_far)
        is_clutter[dwell, cells] = (is_echoed & is_falling)[:, 0]
    return is_clutter


def _patches(
    stack: Array, whitening: Array, is_odd: Array, is_raised: Array, redundancy: Array
) -> Array:
    """Say which odd cells are of a patch of clutter: a run of raised cells longer than a target.

    Its cells are less alike than a convoy's. Among spikes, chance makes runs too, but their cells
    are no more alike than white noise.
    """
    is_clutter = np.zeros_like(is_odd)
    lengths = np.round(_TARGET_CELLS * redundancy[:, 0]).astype(int)
    for dwell in np.flatnonzero(is_odd.any(axis=1) & (is_raised.sum(axis=1) > lengths)):
        window, odd = 2 * lengths[dwell] + 1, is_odd[dwell]
        is_dense = uniform_filter1d(1.0 * is_raised[dwell], window, mode="constant") > 0.5
        in_run = maximum_filter1d(is_dense, window)
        least = 2.5 / stack.shape[2] if np.mean(odd & ~in_run) > 0.03 else 0.0
        for (run,) in find_objects(label(in_run)[0]):
            rows = stack[dwell, run][odd[run]]
            if len(rows) > 2:
                rows = rows[spread_evenly(len(rows), 32)] @ whitening[dwell]
                rows /= np.sqrt(energy_of(rows))[:, None] + 1e-300
                is_clutter[dwell, run] = least < np.median(power_of(rows @ rows.conj().T)) < 0.9
    return is_clutter & is_odd


def peak_ratios(
    stack: Array, basis: Array, live: Array, *, moving: bool = True
) -> tuple[Array, Array]:
    """Return each cell's weights on ``basis``, and their power over what clutter reaches there.

    A strong target's range sidelobes lend its signature to many cells, as clutter would. But it
    stands far over those cells and its neighbours, and on few axes. ``moving`` leaves out what is
    constant over the columns. Both results are (n_dwells, n_cells, n_axes); ratios under 1 are 0.
    """

    def along(axes: Array) -> tuple[Array, Array]:
        weights = np.concatenate([stack[:, block] @ axes for block in cell_blocks(stack)], axis=1)
        power = power_of(weights)
        return weights, power / np.maximum(upper_level(power, live), 1e-250)

    weights, relative = along(basis - moving * basis.mean(axis=1, keepdims=True))
    if not np.any(relative > _OVER_CLUTTER):
        return weights, np.zeros_like(relative)
    # A cell that is strong in clutter is so on most axes. A Gaussian one's median is a third.
    n_axes = basis.any(axis=1).sum(axis=1)[:, None, None]
    ordered = np.sort(along(basis)[1] if moving else relative)
    own = 3 * np.take_along_axis(ordered, basis.shape[2] - 1 - n_axes // 2, axis=2) * (n_axes > 2)
    ratios = relative / (_OVER_CLUTTER * np.maximum(own, 1.0) ** 1.5)
    dwells, cells, axes = found = np.nonzero(ratios > 1)
    (near, is_near), (far, is_far) = (_neighbours(live, dwells, cells, side) for side in (-1, 1))
    before, behind = (relative[dwells[:, None], side, axes[:, None]] for side in (near, far))
    # Wherever it starts, it may fall as fast as it does from short range.
    nearer = np.minimum(cells, _NEIGHBOURS[0])
    onset = 5 * median_of(behind * _fall(nearer, nearer[:, None] + _NEIGHBOURS), is_far)
    before, behind = median_of(before, is_near), median_of(behind, is_far)
    # Sidelobes fall away on both sides. Where they do not, steep clutter may start.
    is_hump = (_OVER_CLUTTER * before > behind) & (is_near.sum(axis=1, keepdims=True) > 3)
    level = np.maximum(before, np.where(is_hump, behind, onset))[:, 0] + 1e-100
    ratios[found] = np.minimum(ratios[found], relative[found] / (_OVER_CLUTTER * level))
    return weights, ratios * (ratios > 1)


def residual_share(leverage: Array, kept: Array, redundancy: Array) -> Array:
    """Return the share of its noise that a cell of this leverage shows off the leading axes.

    A cell that trains draws the axes towards itself, and any other suffers their error.
    """
    error = leverage * redundancy
    share = 1 - error
    for dwell in np.flatnonzero((redundancy[:, 0] > _SHARED) & error.any(axis=1)):
        # Its neighbours draw them too, but at an edge of the clutter only those on one side.
        size = np.sqrt(error[dwell])
        around = gaussian_filter1d(size * kept[dwell], redundancy[dwell, 0] / 2.5, mode="constant")
        share[dwell] = 1 + size * (size - 2 * around)
    return np.where(kept, np.maximum(share, 0.1), 1 + error)


def noise_power(
    stack: Array, gain: Array, covariance: Covariance, rank: Array, kept: Array, redundancy: Array
) -> tuple[Array, Array]:
    """Return the kept cells' power off the first ``rank`` axes, and its number of looks.

    The covariance is that of the cells times ``gain`` (n_dwells, n_cells).
    """
    power, leverage = power_off_axes(stack, covariance, rank)
    leverage *= gain**2
    # Cells that do not train count too if they are too many for targets. So do the first ones,
    # which may stand out only because the level falls steeply there.
    order = np.cumsum(power > 0, axis=1)
    is_background = (order <= 6) | (kept.sum(axis=1, keepdims=True) < 5 / 6 * order[:, -1:])
    # A cell that has an axis of its own shows no noise.
    counted = np.where(kept, leverage < 0.9, is_background)
    power *= counted / residual_share(leverage, kept, redundancy)
    return power, looks_of(stack, stack.shape[2] - rank[..., 0])


def _index(chosen: Array) -> Array | slice:
    """Return an index of the ``chosen`` dwells, which copies nothing if they are all."""
    return slice(None) if chosen.all() else chosen


def _refit(covariance: Covariance, changed: Any, stack: Array, kept: Array, *floor: Array) -> None:
    """Decompose the ``changed`` dwells again, in place."""
    if changed.any():
        dwells = _index(changed)
        again = decompose(stack[dwells], kept[dwells], *(values[dwells] for values in floor))
        for field, values in zip(covariance, again, strict=True):
            field[dwells] = values


def _log_volume(covariance: Covariance) -> Array:
    """Return the log-determinant of each scatter, loaded by its median energy."""
    _, n_columns, n_axes = covariance.axes.shape
    energies = np.pad(covariance.energies[:, 0], ((0, 0), (0, n_columns - n_axes)))
    loaded = energies + energies[:, n_axes // 2, None] + 1e-30
    return np.log(loaded).sum(axis=1) + 2 * n_columns * np.log(covariance.scale[:, 0, 0])


def _level(stack: Array, live: Array, redundancy: Array) -> tuple[Array, Covariance]:
    """Return the gain that brings the noise to one level, and the covariance after it."""
    covariance, gain, n_columns = decompose(stack), np.ones(live.shape), stack.shape[2]
    n_live = live.sum(axis=1, keepdims=True)
    # Clutter may fill most axes, but few cells that fix many axes leave no noise to see.
    n_free = n_live / redundancy
    strong = np.clip(n_free / 14, np.minimum(n_columns // 2, n_free / 4), 3 * n_columns // 4)
    strong = strong.astype(int)[..., None]

    def fitted_gain(chosen: Array, rank: Array) -> Array:
        """Measure the gain of some dwells off their first ``rank`` axes."""
        some = _index(chosen)
        inputs = stack[some], gain[some], covariance.of(some), rank[some], live[some]
        power, looks = noise_power(*inputs, redundancy[some])
        return np.exp(-fit_profile(power, looks, redundancy[some]).log_level / 2)

    first = fitted_gain(np.ones(len(stack), bool), strong)
    if not (is_open := np.any(first != 1, axis=1)).any():
        return gain, covariance
    # The strongest cells set the first axes, and so hide a part of their level. Whole powers show
    # it all, but follow the clutter: start from the level that makes the dwell likelier.
    dwells = _index(is_open)
    gains = np.array([first[dwells], fitted_gain(is_open, 0 * strong)])
    tried = [decompose(stack[dwells], one) for one in gains]
    costs = -2 * n_columns * (np.log(gains) * live[dwells]).sum(axis=2) / n_live[dwells, 0]
    best = np.argmin(costs + [_log_volume(one) for one in tried], axis=0), np.arange(is_open.sum())
    for field, choices in zip((gain, *covariance), (gains, *zip(*tried, strict=True)), strict=True):
        field[dwells] = np.array(choices)[best]
    # The nearer the level is to the noise's, the better the weak axes show that.
    for _ in range(_ROUNDS):
        again = fitted_gain(is_open, strong)
        is_moved = np.ptp(np.log(again / gain[is_open]), axis=1) > 0.5
        is_open[is_open.copy()] = is_moved
        if not is_open.any():
            break
        gain[is_open] = again[is_moved]
        _refit(covariance, is_open, stack, gain)
    return gain, covariance


def _distances(stack: Array, covariance: Covariance, live: Array) -> Array:
    """Return each cell's power, summed over the axes in units of what many cells have there.

    Targets that share a signature would hide each other in the covariance's own units.
    """
    basis = covariance.axes / covariance.scale
    cells = spread_evenly(stack.shape[1], _MAX_CELLS)
    power = power_of(stack[:, cells] @ basis)
    floor = covariance.added(1.0) / np.maximum(live.sum(axis=1), 1)[:, None, None]
    units = 1 / np.maximum(upper_level(power, live[:, cells]) / 2, floor)
    if len(cells) == stack.shape[1]:
        return (power @ units.mT)[..., 0]
    basis = basis * np.sqrt(units)
    return np.concatenate([energy_of(stack[:, block] @ basis) for block in cell_blocks(stack)], 1)


def train(stack: Array, protect_targets: bool, redundancy: float | None = None) -> Training:
    """Learn each dwell's covariance. Without ``protect_targets`` it is the plain scatter.

    ``redundancy`` is that of `Correlation`, and by default is measured in each dwell.
    """
    live = live_cells(stack)
    if redundancy is None and protect_targets:
        repeats = np.array([[measure_correlation(dwell).redundancy] for dwell in stack])
    else:
        repeats = np.full((len(stack), 1), redundancy or 1.0)
    if protect_targets:
        gain, covariance = _level(stack, live, repeats)
        gain = gain[..., None]
        stack = stack if np.all(gain == 1) else scaled(stack, gain)
    else:
        gain, covariance = np.ones((*live.shape, 1)), decompose(stack)
    noise = noise_amplitude(stack, live)
    floor = noise, repeats[..., None]
    covariance = covariance.over_noise(live.sum(axis=1)[:, None, None], *floor)
    if not protect_targets:
        return Training(stack, gain, live, covariance, noise, repeats)

    # With few columns, Gaussian cells often reach the usual ratio, and must stay.
    looks = looks_of(stack, stack.shape[2])[0, 0]
    chance = gammainccinv(looks, 1e-4) / gammainccinv(looks, 0.5)
    ratio = max(_OUTLIER_RATIO, chance)
    distances = _distances(stack, covariance, live)
    usual = median_of(distances, live)
    limit = np.where(repeats > _SHARED, max(_SHARED_OUTLIER_RATIO, chance), ratio)
    kept = live & (distances <= limit * usual)
    kept |= _near_clutter(stack, live, live & ~kept, covariance.scale)
    changed = np.any(kept != live, axis=1)
    _refit(covariance, changed, stack, kept, *floor)
    patches = _patches(
        stack, covariance.whitening(1.0), live & ~kept, distances > ratio**0.5 * usual, repeats
    )
    kept |= patches
    _refit(covariance, patches.any(axis=1), stack, kept, *floor)
    if np.any(changed & (covariance.rank[:, 0, 0] > 0)):
        # A cell that is merely strong in clutter must train too, or its clutter would leak. Its
        # power off the clutter's axes is no more than their error, or weaker clutter, explains.
        power, leverage = power_off_axes(stack, covariance, covariance.rank)
        excess = leverage / np.maximum(upper_level(leverage[..., None], live)[..., 0], 1e-30)
        power /= np.maximum(1 + leverage, excess)
        basis = covariance.leading_axes(covariance.rank) / covariance.scale
        is_peak = peak_ratios(stack, basis, live)[1].any(axis=2)
        explained = live & ~kept & ~is_peak & (power <= ratio * median_of(power, live))
        explained &= covariance.rank[..., 0] > 0
        kept |= explained
        _refit(covariance, explained.any(axis=1), stack, kept, *floor)
    # The rest of a target's main lobe would give it an axis, and null it.
    changed = np.any(kept != live, axis=1) & (repeats[:, 0] > _SHARED)
    for dwell in np.flatnonzero(changed):
        reach = int(0.6 * repeats[dwell, 0])
        kept[dwell] &= ~maximum_filter1d(live[dwell] & ~kept[dwell], 2 * reach + 1)
    _refit(covariance, changed, stack, kept, *floor)
    return Training(stack, gain, kept, covariance, noise, repeats)


def uneven_rank(training: Training) -> Array:
    """Return the clutter's rank, and one more if its strongest cells show the next axis too.

    Where clutter falls steeply with range, that axis is lost in the whole dwell's noise.
    """
    levelled, _, kept, covariance, _, redundancy = training
    rank, last = covariance.rank, covariance.axes.shape[2] - 1
    if not rank.any():
        return rank
    leverage = power_off_axes(levelled, covariance, rank)[1] * kept
    axis = np.take_along_axis(covariance.axes, np.minimum(rank, last), axis=2) / covariance.scale
    power = power_of(levelled @ axis)[..., 0] * kept
    weights = leverage * residual_share(leverage, kept, redundancy)
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    error = np.sqrt(
        redundancy / looks_of(levelled, 1) * power_of(weights / total).sum(axis=1, keepdims=True)
    )
    shown = np.vecdot(weights, power)[:, None] / total * kept.sum(axis=1, keepdims=True)
    follows = shown > (1 + 2 * error) * power.sum(axis=1, keepdims=True)
    return rank + (follows[..., None] & (rank < last))


def clutter_level(training: Training) -> tuple[Array, Array, Array]:
    """Return the clutter's level, as the leverage along its axes that each cell should have.

    Also say of each dwell whether that level changes with range, and whether it is spiky.
    """
    levelled, _, kept, covariance, _, redundancy = training
    has_clutter = covariance.rank[:, 0, 0] > 0
    if not has_clutter.any():
        return np.ones(kept.shape), has_clutter, has_clutter
    power, leverage = power_off_axes(levelled, covariance, covariance.rank)
    counted = kept & (power > 0) & (leverage > 0)
    ratio = np.divide(leverage, power, out=np.zeros_like(power), where=counted)
    rank = covariance.rank[..., 0]
    looks = looks_of(levelled, rank), looks_of(levelled, levelled.shape[2] - rank)
    n_counted = np.maximum(counted.sum(axis=1, keepdims=True), 1)
    logs = np.log(ratio + ~counted)
    logs = (logs - logs.sum(axis=1, keepdims=True) / n_counted) * counted
    spread = np.vecdot(logs, logs)[:, None] / n_counted / polygamma(1, looks).sum(axis=0)
    is_spiky = spread[:, 0] > 1.1 + 5 * np.sqrt(redundancy / n_counted)[:, 0]
    log_level = fit_profile(ratio, looks[0], redundancy).log_level
    is_changing = has_clutter & (np.ptp(log_level, axis=1) > 0.7)
    level = np.exp(log_level)
    return level * median_of(leverage / level, counted), is_changing, has_clutter & is_spiky
