"""Make a dwell's cells alike, so that the laws for one Gaussian covariance hold for them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skradar._utils.arrays import power_of
from skradar._utils.covariance import power_off_axes, scaled
from skradar._utils.dwells import live_cells
from skradar._utils.level_profile import fit_profile
from skradar._utils.movers import find_movers
from skradar._utils.offset import without_offsets
from skradar._utils.training import (
    clutter_level,
    noise_power,
    peak_ratios,
    residual_share,
    train,
)
from skradar._utils.validation import Array
from skradar.detection.dwell._whiteness import looks_white

# Axes with less than this share of the strongest one's energy hold rounding error alone.
_ROUNDING = {"single": 1e-13, "double": 1e-25}


class Homogeneous(NamedTuple):
    """A stack whose ``kept`` cells share one covariance, which is near the identity."""

    rows: Array  # ``stack * gain @ basis``, with zeros in the columns that are not used
    levelled: Array  # ``stack * gain``
    is_white: Array  # (n_dwells,): its columns were asked to be white, and could be
    gain: Array  # (n_dwells, n_cells, 1)
    basis: Array  # (n_dwells, n_columns, n_columns)
    kept: Array  # (n_dwells, n_cells): the cells that train
    margin: Array  # (n_dwells, n_cells): the factor on a threshold for the level's own error
    leak: Array  # (n_dwells, n_cells): the same for the clutter that is left in a cell
    peaks: Array  # (n_dwells, n_cells): over 1 for a target that the covariance would hide


def noise_of(stack: Array) -> Array:
    """Return the dwells without their clutter and targets, whose sidelobes reach far in range."""
    levelled, _, kept, covariance, *_ = train(without_offsets(stack), True)
    basis = covariance.leading_axes(covariance.rank)
    rest = (levelled - levelled @ basis @ basis.conj().mT) * kept[..., None] / covariance.scale
    rest *= power_of(rest) > 1e-30
    total = rest.sum(axis=1, keepdims=True)
    # What is left of an offset goes too, but a mean that chance explains would plant a correlation.
    is_offset = power_of(total).sum(axis=(1, 2)) > 8 * power_of(rest).sum(axis=(1, 2))
    share = is_offset[:, None] * kept / np.maximum(kept.sum(axis=1, keepdims=True), 1)
    return rest - share[..., None] * total


def make_homogeneous(
    stack: Array,
    pfa: float,
    redundancy: float,
    *,
    protect_targets: bool,
    min_rank: int,
    try_white: bool,
) -> Homogeneous:
    """Level the noise, and drop the axes of any clutter that does not follow that level.

    No one covariance describes such clutter. Its axes would set every Doppler's threshold, so
    they are searched for outright peaks only, and ``min_rank`` other axes are always left.
    """
    stack = without_offsets(stack) if protect_targets else stack
    training = train(stack, protect_targets, redundancy)
    levelled, gain, kept, covariance, _, repeats = training
    is_white = looks_white(stack, kept, redundancy) if try_white else np.zeros(len(stack), bool)
    movers = list(find_movers(stack, training)) if protect_targets else []
    # Few independent cells give white noise strong axes by chance.
    covariance.rank[is_white] = 0
    rounding = _ROUNDING["single" if stack.dtype.char in "fF" else "double"]
    is_used = covariance.energies > rounding
    basis = covariance.axes / np.sqrt(np.maximum(covariance.energies, rounding)) / covariance.scale
    (margin, leak), peaks = np.ones((2, *kept.shape)), np.zeros(kept.shape)
    if not is_used.all():
        # Without noise, a target may be all that an axis holds.
        peaks = power_of(levelled @ (basis * ~is_used)).max(axis=2) / 1e4
    if protect_targets:
        rank = covariance.rank
        # The next axis may be hidden in the noise on average, but not in the strongest cells.
        levels, is_changing, is_spiky = clutter_level(training)
        n_dropped = (rank + 1) * (is_changing | is_spiky)[:, None, None]
        n_dropped = np.clip(is_used.sum(axis=2, keepdims=True) - min_rank, 0, n_dropped)
        # With targets and clutter known, every other axis can measure the level.
        n_strong = np.maximum(rank, n_dropped)
        power, looks = noise_power(stack, gain[..., 0], covariance, n_strong, kept, repeats)
        profile = fit_profile(power, looks, repeats)
        gain = np.exp(-profile.log_level / 2)[..., None]
        # A cell has a say in its own level, which offsets the level's error but for rare alarms.
        margin = np.exp(1.5 * max(-ndtri(pfa) - 2.5, 0.0) * profile.doubt)
        if n_dropped.any():
            # Still weaker axes leak into the few cells where uneven clutter is strongest.
            usual = np.maximum(rank[..., 0], 1) / np.maximum(kept.sum(axis=1, keepdims=True), 1)
            leak += is_changing[:, None] * np.clip(levels / usual - 3, 0, 20) / 20
            is_used &= np.arange(stack.shape[2]) >= n_dropped
            leverage = power_off_axes(levelled, covariance, n_dropped)[1]
            gain /= np.sqrt(residual_share(leverage, kept, repeats))[..., None]
            dropped = covariance.leading_axes(n_dropped) / covariance.scale
            ratios = peak_ratios(levelled, dropped, live_cells(stack), moving=False)[1]
            peaks = np.maximum(peaks, ratios.max(axis=2, initial=0.0))
        for dwell, cells, _, excess in movers:
            peaks[dwell, cells] = np.maximum(peaks[dwell, cells], excess)
    basis = basis * is_used
    levelled = stack if np.all(gain == 1) else scaled(stack, gain)
    return Homogeneous(levelled @ basis, levelled, is_white, gain, basis, kept, margin, leak, peaks)


def tyler_weights(rows: Array, kept: Array, tolerance: float = 1e-2) -> Array:
    """Return weights (n_dwells, n_cells, 1) that make the kept rows' scatter Tyler's estimate.

    The rows must be well conditioned, but for columns of zeros.
    """
    rows = rows * kept[..., None]
    distances = np.vecdot(rows, rows).real
    unused = np.eye(rows.shape[2]) * ~rows.any(axis=1, keepdims=True)
    active = np.arange(len(rows))
    for _ in range(50):
        part, old = rows[active], distances[active]
        scatter = part.conj().mT @ (part * (1 / np.where(old > 0, old, 1.0))[..., None])
        scatter += unused[active] + 1e-12 * np.eye(rows.shape[2])
        new = np.vecdot(part, part @ np.linalg.inv(scatter)).real
        # The fixed point has no scale, so only the distances' ratios have to settle.
        change = np.divide(new, old, out=np.zeros_like(new), where=old > 0)
        scale = change.sum(axis=1, keepdims=True) / np.maximum((old > 0).sum(1, keepdims=True), 1)
        distances[active] = new / np.where(scale > 0, scale, 1.0)
        active = active[np.any((np.abs(change - scale) > tolerance * scale) & (old > 0), axis=1)]
        if not len(active):
            break
    return np.where(distances > 0, distances, 1.0)[..., None] ** -0.5
