"""Divide out the clutter that adaptive filters pass, where its strength differs between cells."""

import numpy as np
from scipy.ndimage import median_filter, minimum_filter

from skradar._utils.arrays import energy_of, power_of
from skradar._utils.dwells import live_cells
from skradar._utils.leave_out import leave_out
from skradar._utils.level_profile import fit_profile
from skradar._utils.training import Training, clutter_level, looks_of, peak_ratios
from skradar._utils.validation import Array

# A cell this far over the clutter's level may be a target. It has no say in how much filters
# leak, and counts as no stronger.
_LONE = 30.0


def _fit_powers(power: Array, level: Array, used: Array) -> tuple[Array, Array]:
    """Fit exponential powers as a floor plus a multiple of ``level``, in each dwell and filter.

    Both are (n_dwells, n_cells, n_filters). Return the fit, and the share of the ``used`` cells'
    power that follows the level.
    """
    mean_of = used[:, None] / np.maximum(used.sum(axis=1), 1)[:, None, None]
    level = level / (mean_of @ level + 1e-100)
    floor = slope = mean_of @ power / 2 + 1e-60
    for _ in range(5):
        weights = np.square(floor / (floor + slope * level))
        tilted = weights * level
        terms = tilted, tilted * level, weights * power, tilted * power
        centre, second, mean, cross = [mean_of @ t for t in terms] / (mean_of @ weights + 1e-300)
        slope = (cross - centre * mean) / np.maximum(second - centre**2, 1e-30)
        slope = np.clip(slope, 0, 0.999 * mean / (centre + 1e-100))
        floor = mean - slope * centre + 1e-60
    return floor + slope * level, slope / (floor + slope)


def _own_leverage(training: Training, axes: Array, n_guard: int) -> Array:
    """Return each cell's leverage along the clutter's ``axes``, as the other cells measure them."""
    rows, _, kept, covariance, *_ = training
    whitening = covariance.whitening(0)[..., : axes.shape[2]] * axes.any(axis=1, keepdims=True)
    blocks = leave_out(rows, whitening, kept, n_guard, whitening[:, :0])
    return np.concatenate([forms.distance for _, forms in blocks], axis=1)


def _is_onset(own: Array, levels: Array) -> Array:
    """Say where strong clutter lies beside far weaker cells or the start. No fit follows a cusp."""
    near = median_filter(own, (1, 3), mode="nearest")
    weakest = minimum_filter(near, (1, 25), mode="nearest") * (np.arange(own.shape[1]) >= 12)
    return (30 * weakest < levels) & (levels > np.median(levels, axis=1, keepdims=True))


def divide_leaks(
    output: Array, errors: Array, training: Training, n_guard: int, spared: list[int]
) -> Array:
    """Divide each filter's output, in place, by what its cell's own clutter adds to its spread.

    The error of the weights multiplies the power by ``errors``. Where clutter is spiky or changes
    with range, a filter beside the notch also leaks in proportion to the cell's clutter, which a
    target there hardly adds to. Inside the notch it would, so there only the mean level counts.
    The ``spared`` dwells hold a convoy, whose peaks would pass for that level.
    """
    output *= errors**-0.5
    levels, is_changing, is_spiky = clutter_level(training)
    dwells = np.setdiff1d(np.flatnonzero(is_changing | is_spiky), spared)
    if not len(dwells):
        return output
    training, levels, is_changing = training.of(dwells), levels[dwells], is_changing[dwells, None]
    rows, gain, kept, covariance, _, redundancy = training
    axes = covariance.leading_axes(covariance.rank) / covariance.scale
    is_peak = peak_ratios(rows, axes, live_cells(rows), moving=False)[1].any(axis=2)
    own = _own_leverage(training, axes, n_guard)
    is_onset = _is_onset(own, levels) & is_changing & ~is_peak
    most = _LONE * np.maximum(levels, covariance.rank[..., 0] / kept.sum(axis=1, keepdims=True))
    own = np.where(is_onset, own, np.minimum(own, np.where(is_peak, levels, most)))
    used = kept & ~is_peak & (is_onset | (own < most))
    # A cell that does not train may be a target, so only the clutter's axes count in its error.
    more = 1 + (own * ~kept)[..., None]
    power, errors = power_of(output[dwells]) * gain**2, errors[dwells] * more
    fitted, share = _fit_powers(power, np.where(kept, own, levels)[..., None] / errors, used)

    strength, looks = energy_of(rows @ axes) * used, looks_of(rows, covariance.rank[..., 0])
    level = np.exp(fit_profile(strength, looks, redundancy).log_level) * is_changing
    smooth = _fit_powers(
        power, level[..., None] / errors, np.where(is_changing, used, kept) & ~is_onset
    )[0]
    np.copyto(fitted, np.maximum(smooth, fitted * is_onset[..., None]), where=share > 1 / 3)
    output[dwells] *= (fitted * more) ** -0.5
    return output
