"""How `CFARDetector` reads its input: the scale, the looks, and the correlation of the cells."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import grey_opening, uniform_filter1d

from skradar._utils.correlation import (
    Correlation,
    measure_correlation,
    measure_looks,
    measure_power_correlation,
    sample_of,
    within_main_lobes,
)
from skradar._utils.level import median_of
from skradar._utils.level_targets import mean_of_known
from skradar._utils.sample_kind import as_real, guess_scale, is_real_valued, measure_lean
from skradar._utils.scales import SCALES, to_power
from skradar._utils.sidelobes import away_from_targets, cover_the_range
from skradar._utils.validation import Array, check_option
from skradar.detection.dwell._cfar import cell_looks
from skradar.detection.dwell._cfar_plan import is_auto


class Reading(NamedTuple):
    """What the values are. ``looks_error`` is relative, and zero unless the looks were measured."""

    scale: str
    looks: float
    correlation: Correlation
    looks_error: float = 0.0
    is_ambiguous: bool = False


def _leans_as_rayleigh(values: Array, lag: int) -> bool:
    """Tell Rayleigh magnitudes from the sum of a few powers, which vary as much.

    Their logarithms have an L-skewness of -0.17 and of -0.09, which triples of cells measure.
    """
    triples = np.sort([values[:, : -2 * lag], values[:, lag:-lag], values[:, 2 * lag :]], axis=0)
    below, above = np.diff(np.log(triples[:, triples[0] > 0]), axis=0)
    is_usual = (above < 2) & (below + above < 3.3)  # The others hold a target or an edge.
    return bool(
        np.sum(below - above, where=is_usual) > 0.125 * np.sum(below + above, where=is_usual)
    )


def _infer_scale(stack: Array, guess: str) -> tuple[str, bool]:
    """Return the scale of undeclared input, and whether that is only a stand-in."""
    if stack.dtype.kind == "c":
        return "amplitude", False
    if guess == "db":
        return "db", False
    if stack.min() < 0:
        if stack.max() <= 0:
            raise ValueError("X is never positive, so it is no amplitude: declare scale='db'.")
        return "amplitude", False
    sample = sample_of(stack).astype(float)
    if stack.shape[2] > 1 or sample.shape[1] < 24 or np.count_nonzero(sample) < 100:
        return "power", True
    if cover_the_range(sample[..., 0]):
        return "power", False  # Its law is hidden, and this reading gives the fewer alarms.
    sample = away_from_targets(sample, sample[..., 0])
    lag = measure_power_correlation(sample, measure_looks(sample, 8)[0]).step
    lag = min(lag, sample.shape[1] // 4)
    is_magnitude = 2.2 < measure_looks(sample, lag)[0] < 4.6 and _leans_as_rayleigh(sample, lag)
    return "magnitude" if is_magnitude else "power", False


def _check_symmetric(stack: Array, guess: str) -> None:
    lean, needed, _ = measure_lean(as_real(sample_of(stack, 2**12)))
    if guess != "amplitude" or abs(lean) > needed + 0.1:
        raise ValueError(
            "X is read as amplitudes, but its noise is lopsided, as that of powers, magnitudes or "
            "decibels is. Give the first step I/Q or signed real samples; or give CFARDetector the "
            "real values themselves, with scale='power', 'magnitude' or 'db'."
        )


def _looks_of_unequal_parts(stack: Array) -> float:
    """Return the looks of I/Q: under 1 where I and Q differ in gain or are not at right angles."""
    sample = sample_of(stack)
    length = min(sample.shape[1], 16)
    runs = sample[:, : sample.shape[1] // length * length].reshape(-1, length, sample.shape[2])
    # Each run of cells is in units of its own power, so levels and targets have little say. Phases
    # alone would not do: a converter's coarse steps put many of them on the axes.
    runs = runs / np.maximum(np.abs(runs).max(axis=1, keepdims=True), 1e-30)
    powers = np.sum(np.abs(runs) ** 2, axis=1, keepdims=True)
    squares = (np.square(runs) / np.maximum(powers, 1e-30)).sum(axis=2).ravel()
    total = abs(squares.sum())
    if not total > 6 * np.linalg.norm(squares):
        return 1.0
    imbalance = float(total) / np.count_nonzero(powers) * (length + 1) / length
    # The tail, rather than the variance, is matched.
    return max(1 / (1 + 1.7 * imbalance**2), 0.5)


def _looks_apart(power: Array) -> float:
    """Return the looks between cells that are too far apart to be correlated.

    A taper makes cells differ more with distance only up to its width. If they go on to differ more
    after a pause, that is their level, which would pass for a long correlation.
    """
    looks = cache(lambda lag: measure_looks(power, lag)[0])
    near, far = 1, min(12, power.shape[1] // 4)
    while 2 * near < far and looks(near) > 1.3 * looks(2 * near):
        near *= 2
    return looks(near) if 2 * near < far and looks(far) < 0.93 * looks(2 * near) else looks(far)


def _without_fixed_levels(power: Array) -> Array:
    """Divide out the level that many dwells share, unless it is as rough as still clutter is."""
    if len(power) < 16:
        return power
    is_live, logs = power > 0, np.log(power)
    logs -= mean_of_known(logs, 1)
    fixed = median_of(logs, is_live, axis=0)
    scatter = median_of(np.abs(logs - fixed), is_live).mean()
    is_plain = np.ptp(fixed, axis=1).max() > 20 * scatter / np.sqrt(len(power))
    is_smooth = np.median(np.abs(np.diff(fixed, 2, axis=1))) < 1.5 * scatter
    if not (is_plain and is_smooth):
        return power
    # A few peaks may be targets, which do not fade as the background does.
    is_peak = fixed - grey_opening(fixed, (1, 64, 1)) > scatter
    return power * np.exp(-fixed) * ~(is_peak & (is_peak.mean() < 0.3))


def _are_noise(waves: Array, n_slow: int) -> bool:
    """Say whether slow waves are noise behind a wide taper: even, Gaussian, and on no shelf."""
    slower, faster = map(np.median, np.array_split(waves[:, n_slow : 2 * n_slow] ** 2, 2, axis=1))
    spectrum = uniform_filter1d(np.mean(waves[:, 1:n_slow] ** 2, axis=(0, 2)), 3)
    is_even = spectrum.max() < 8 * np.median(spectrum[: n_slow // 2])
    is_gaussian = np.mean(idct(waves, axis=1, norm="ortho") ** 4) < 5 * np.mean(waves**2) ** 2
    return bool(slower > 2 * faster and is_even and is_gaussian)


def _bridged(values: Array, is_live: Array) -> Array:
    """Draw a line through each gap in the rows of a stack."""
    if is_live.all():
        return values
    flat, known = values.swapaxes(1, 2).ravel(), np.flatnonzero(is_live.swapaxes(1, 2))
    lines = np.interp(np.arange(flat.size), known, flat[known])
    return lines.reshape(values.swapaxes(1, 2).shape).swapaxes(1, 2)


def _without_waves(power: Array) -> Array:
    """Divide out the changes of level that are slower than any taper's, and far stronger.

    They would pass for a long correlation, and for few looks. A taper leaves the slowest waves of
    the log power all equally strong, so those that stand out from the next ones are the level's.
    """
    n_slow = power.shape[1] // 8
    if n_slow < 6 or not power.any():
        return power
    is_live = power > 0
    logs = np.log(np.where(is_live, power, 1))
    waves = dct(_bridged(logs - median_of(logs, is_live), is_live), axis=1, norm="ortho")
    n_live = is_live.sum(axis=(1, 2))
    full = waves[n_live >= 0.7 * np.quantile(n_live, 0.9)]
    # Behind a wide taper, the noise itself has only slow waves.
    bands = n_slow // 2, n_slow
    usual = max(np.median(full[:, first : 2 * first] ** 2) for first in bands)
    is_level = uniform_filter1d(np.mean(full**2, axis=(0, 2)), 3) > 8 * usual
    is_level[2 * n_slow :] = False
    if not is_level.any() or _are_noise(full, n_slow):
        return power
    levelled = power / np.exp(idct(waves * is_level[:, None], axis=1, norm="ortho"))
    # Waves ring around edges, which do little harm as they are.
    return levelled if _looks_apart(levelled) > 1.2 * _looks_apart(power) else power


def read_input(stack: Array, scale: str, n_integrated: Any, whole: Array) -> Reading:
    """Settle whatever is "auto" for a stack, and measure the correlation along its rows."""
    check_option("scale", scale, ("auto", *SCALES))
    guess, is_ambiguous = guess_scale(stack), False
    if is_auto(scale):
        scale, is_ambiguous = _infer_scale(stack, guess)
    looks = cell_looks(stack, scale, 1 if is_auto(n_integrated) else n_integrated)
    if scale == "amplitude":
        if is_real_valued(stack):
            _check_symmetric(stack, guess)
        elif is_auto(n_integrated):
            looks = _looks_of_unequal_parts(stack)
        return Reading(scale, looks, measure_correlation(stack))
    with np.errstate(all="ignore"):
        power = to_power(sample_of(stack, 2**16), scale, whole)[0]
        total = power.sum(axis=2)
        plain = away_from_targets(power, total)
        power = _without_waves(_without_fixed_levels(plain))
    error = 0.0
    if is_auto(n_integrated) and power.shape[1] >= 16:
        found = measure_power_correlation(power, max(_looks_apart(power), 0.5))
        correlation = within_main_lobes(found, total)
        if correlation.step > found.step:
            power = plain  # What passed for its level was noise, or sidelobes that hardly fade.
        measured, error = measure_looks(power, correlation.step)
        measured *= 1 - np.sum(np.abs(correlation.every(correlation.step).coefficients[1:2]) ** 2)
        error *= np.sqrt(correlation.redundancy)
        if cover_the_range(total):
            # Sidelobes fade less than the background under them, whose looks are unknown.
            measured = min(measured, 2)
        if not 0.1 + 3 * error < np.log(measured) < np.log(1e4):
            return Reading(scale, looks, correlation, 0.0, is_ambiguous)
        # Too many looks cost more false alarms than too few save.
        return Reading(scale, measured * np.exp(-error / 2), correlation, error, is_ambiguous)
    correlation = within_main_lobes(measure_power_correlation(power, looks), total)
    return Reading(scale, looks, correlation, error, is_ambiguous)
