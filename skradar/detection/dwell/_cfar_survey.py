"""What `CFARDetector` measures of its channels: how alike they are, and which of them are spiky."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from skradar._utils.level import median_of
from skradar._utils.scales import to_power
from skradar._utils.spikiness import (
    bounded_by_alarms,
    calibrate_blind,
    check_law,
    fit_spiky_tail,
)
from skradar._utils.thresholds import Calibration
from skradar._utils.validation import Array
from skradar.detection.dwell._cfar_channels import count_channels, squared_links
from skradar.detection.dwell._cfar_input import Reading
from skradar.detection.dwell._cfar_noise import (
    SHOULDER,
    peak_law,
    pooled_excess,
    rise_together,
    slight_gain,
    usual_noise,
)
from skradar.detection.dwell._cfar_plan import Plan, slide
from skradar.detection.dwell._cfar_suspects import (
    TONE,
    beside_sure_targets,
    in_fixed_targets,
    in_moving_targets,
    in_sidelobes,
    in_spiky_stretches,
    tone_sharpness,
)

# How many values are read to check the formula, and to fit a tail.
_BULK_VALUES, _TAIL_VALUES = 2**19, 2**21
# Fewer alarms say nothing of their kind.
_SEVERAL = 8
_NOTHING = Calibration(0.0, "analytic", (0.0, 0.0), 0)


class Survey(NamedTuple):
    """The plan with the Pfa of one channel, a gain on each channel's threshold, and their worth."""

    plan: Plan
    gains: Array
    is_spiky: Array
    pfa_interval: tuple[float, float]


def _ratios(stack: Array, plan: Plan) -> Array:
    """Return each value's power over its threshold, or zero where it is blanked, channels first."""
    ratio = np.empty(np.roll(stack.shape, 1), np.float32)
    for part in slide(stack, plan, stack):
        ratio.transpose(1, 2, 0)[part.tile] = part.power / part.threshold
    ratio[~(ratio < np.inf)] = 0
    return ratio


def _total_power(stack: Array, scale: str) -> Array:
    """Return each cell's power, with each channel in units of its usual one."""
    power = to_power(stack, scale, stack)[0]
    some = power.reshape(-1, power.shape[2])[:: max(power[..., 0].size // 509, 1)]
    usual = median_of(some, some > 0, axis=0)[0]
    return power @ np.divide(1, usual, out=np.zeros_like(usual), where=usual > 0)


def _texture(powers: Array, looks: float, step: int) -> tuple[Array, float]:
    """Return how much more neighbours differ in each channel than in noise, and the error of that.

    In Gaussian noise the sum of two powers says nothing of their shares. So only pairs with an
    ordinary sum are used, which leaves targets out. An error in their level does not count either.
    """
    one, other = powers[..., :-step:step], powers[..., step::step]
    sums = one + other
    is_pair = (sums < 1.5) & (one > 0) & (other > 0)
    shares = np.subtract(one, other) / sums
    if step > 2:
        # Beside an edge, one cell has the higher threshold in every dwell. Among few, that counts.
        lean = shares.sum(axis=(0, 1), where=is_pair) / np.count_nonzero(is_pair, axis=(0, 1))
        is_pair &= ~(np.abs(lean) > 0.15 + 1.5 / np.sqrt(powers.shape[1]))
    squares = np.square(shares, out=sums)
    n_pairs = np.count_nonzero(is_pair, axis=(1, 2))
    excess = squares.sum(axis=(1, 2), where=is_pair) * (2 * looks + 1) / n_pairs - 1
    return np.nan_to_num(excess), 1.1 / max(float(np.median(n_pairs)), 1) ** 0.5


def _groups(powers: Array, texture: Array, error: float) -> list[Array]:
    """Return masks of channels that are about equally spiky, from the spikiest to the clear."""
    is_textured = texture > 0.02 + 3.5 * error
    if not is_textured.any():
        # Rare spikes leave the bulk alone, but may crowd the tails of a few channels. Targets of
        # one Doppler do too, but mostly farther out.
        counts = np.count_nonzero((powers > 1.6) & (powers < 2.4), axis=1)
        usual = np.quantile(counts, 0.3) + 1
        texture, error = counts / usual - 1, 1.2 / np.sqrt(usual)
        is_textured = (texture > 0.1 + 2.5 * error) & (texture.max() > 0.7)
    if not is_textured.any() or np.ptp(texture) < 5.5 * error:
        return [np.ones(len(texture), bool)]
    # The share of a channel's power that is clutter shows in its bulk. On the clutter's skirts it
    # shows sooner in the cells where the clutter is high, but not so high as to be a target.
    shares = np.where(is_textured, texture / texture.max(), 0) ** 0.6
    strength = (shares > 0.7).astype(np.float32) @ powers
    low, high = np.quantile(strength, [0.95, 0.993])
    beside = np.minimum(powers[:, (strength >= low) & (strength <= high)], 4)
    rises = beside.mean(axis=1) / np.minimum(powers, 4).mean(axis=1) - 1
    follows = ~is_textured & (rises > 3.5 / np.sqrt(beside.shape[1]))
    shares[follows] = rises[follows] / rises.max()
    ranks = np.digitize(shares, [0.6, 0.3, 1e-9])
    return [ranks == rank for rank in np.unique(ranks)]


def _shapes(texture: Array, looks: float) -> Array:
    """Return the looks that would make neighbours differ as much, rounded to a few values."""
    shapes = np.maximum(((2 * looks + 1) / np.maximum(1 + texture, 1) - 1) / 2, 0.15)
    return looks * 2 ** (np.round(4 * np.log2(shapes / looks)) / 4)


def _find_tail(
    scores: Array, sharpness: Array, room: float, fit: partial[Calibration]
) -> Calibration | None:
    """Fit peaks that the formula does not explain, unless they are shown to be targets.

    ``room`` is the most by which the samples may be in excess: the more, the likelier a texture.
    """

    def fit_cells(cells: Array, share: float) -> Calibration | None:
        alarms = sharpness[cells & (scores > 0)]
        # Rare spikes raise several channels, so few of them are even a little sharper than noise.
        share += 6 * max(room - 0.06, 0)
        if len(alarms) >= 2 * _SEVERAL and np.mean(alarms > 1.3) > share:
            return None
        return fit(scores[cells])

    found = fit_cells(np.ones(len(scores), bool), 0.55)
    n_tones = np.count_nonzero(sharpness[scores > 0] >= TONE)
    # Among tones, a few spikes pass for more targets. With wide lobes the reverse is likelier.
    is_narrow = fit.keywords["redundancy"] < 3
    if is_narrow and n_tones >= _SEVERAL and (not found or found.source == "analytic"):
        rest = fit_cells(sharpness < TONE, 0.33)
        return rest if rest and rest.source == "tail" else found
    return found


def _fit_groups(
    peaks: Array, is_open: Array, step: int, fits: list[partial[Calibration]], trust: float
) -> Iterator[Calibration]:
    """Fit each group's peaks in the cells where no earlier group alarms: a spike is one alarm."""
    for scores, fit in zip(peaks, fits, strict=True):
        is_used = is_open & (scores > -np.inf)
        values = scores[is_used]
        found = fit(values, trust=min(trust, 0.4)) if values.size else _NOTHING
        if values.size and (is_busy := is_used & in_spiky_stretches(scores, is_used, step)).any():
            # Those cells raise nearly all the alarms, so their tail is fitted by itself.
            share = np.count_nonzero(is_busy) / values.size
            own = fit(scores[is_busy], pfa=min(fit.keywords["pfa"] / share, 0.5), trust=0.1)
            if own.source == "tail" and own.threshold > max(found.threshold, 0):
                low, high = own.pfa_interval
                found = own._replace(pfa_interval=(low * share, 1.5 * high * share))
        is_open &= scores <= found.threshold
        trust = 0.4
        yield found


@np.errstate(all="ignore")
def survey(
    read: Callable[[int], Iterator[Array]],
    plan: Plan,
    pfa: float,
    reading: Reading,
    has_targets: bool,
    trust: float,
) -> Survey:
    """Measure the background that ``read(n_values)`` samples, in stacks with the window on rows.

    The formula stays if it holds for all channels together. If not, each group of channels gets a
    share of the Pfa and its own threshold. A textbook method only learns how far off it is.
    ``trust`` is the prior chance that the formula holds.
    """
    blocks, step = read(_BULK_VALUES), plan.window.rows.step
    first = next(blocks)
    _, n_cells, n_channels = first.shape
    noise, redundancy = usual_noise(plan, n_cells), reading.correlation.redundancy
    everything, gains = np.ones(n_channels, bool), np.ones(n_channels)
    plan = plan._replace(pfa=float(-np.expm1(np.log1p(-pfa) / n_channels)))
    powers = np.concatenate([_ratios(block, plan) for block in chain([first], blocks)], axis=1)
    powers *= noise.level(plan.pfa) / noise.level(SHOULDER)
    peaks = 10 * np.log10(powers.max(axis=0))
    rare = 10 * np.log10(noise.level(0.01 / n_channels) / noise.level(SHOULDER))
    is_fixed = in_fixed_targets(peaks > rare, step) & has_targets
    is_out = np.broadcast_to(is_fixed, peaks.shape)
    if peaks.max() > rare + 7:
        total = _total_power(np.concatenate(list(read(_BULK_VALUES))), plan.scale)
        is_out = is_out | in_sidelobes(peaks, step, rare + 7, total)
    powers[:, is_out] = 0
    if not powers.any():
        return Survey(plan, gains, ~everything, (0.0, 1.0))

    texture, error = _texture(powers, plan.looks, step)
    is_plain = texture > 0.05 + 3.5 * error
    clear = everything if is_plain.all() else ~is_plain
    share = count_channels(first, powers[:, : len(first)].transpose(1, 2, 0), clear, plan, pfa)
    share /= np.count_nonzero(clear)
    if plan.method == "auto":
        plan = plan._replace(pfa=float(-np.expm1(np.log1p(-pfa) / max(share * n_channels, 1))))
    peaks += 10 * np.log10(noise.level(SHOULDER) / noise.level(plan.pfa))
    is_live = peaks > -np.inf

    def asked_of(group: Array) -> dict[str, Any]:
        size, rate = int(group.sum()), pfa * float(group.mean())
        law = partial(peak_law, noise, size, max(share * size, 1), rate)
        return {"pfa": rate, "gaussian": law, "redundancy": redundancy}

    def with_formula(low: float, high: float, gain: float = 1.0) -> Survey:
        # Cells that were left out as targets may be none, so their alarms count here.
        doubt = np.exp(-reading.looks_error * np.log(plan.pfa))
        interval = low / doubt, min(high * doubt, 1)
        margins = peaks[is_live] - 10 * np.log10(gain)
        interval = bounded_by_alarms(interval, margins, pfa, redundancy)
        return Survey(plan, gain * gains, is_plain | (gain > 1), interval)

    scores = peaks[is_live & ~is_out]
    if plan.method != "auto":
        found, is_doubted = check_law(scores, **asked_of(everything))
        low, high = found.pfa_interval
        return with_formula(low * share, 1.0 if is_doubted or is_plain.any() else high)
    # Looks that were measured take up a texture in the bulk, so its silence says little. And a
    # texture too slight for any one channel may show in all of them together.
    of_levels = 0.012 if step <= 2 else 0.028  # What the errors of the thresholds add.
    sign = max(texture.mean() - of_levels, 0) / error * (share * n_channels) ** 0.5
    trust *= min(4 * np.exp(-(sign**2) / 2), 1) / (2 if reading.looks_error else 1)
    trust = max(trust, 0.1)
    seeks_tones = has_targets and plan.scale == "amplitude"
    slight, leeway, n_alarms = 1.0, 1.0, pfa * len(scores) / redundancy
    if not is_plain.any():
        found, is_doubted = check_law(scores, trust=trust, **asked_of(everything))
        # Few cells have too few peaks to show a slight tail, but their samples may.
        is_few, excess, doubt = n_alarms < 15, 0.0, 1.0
        if powers.size > 10_000 and (is_few or is_doubted):
            excess, doubt = pooled_excess(powers, noise, redundancy)
        if is_few and excess > 0.02 + 2.7 * doubt:
            slight = slight_gain(powers, noise, plan.pfa, redundancy)
            # Within its own error, a fit to few peaks gives way to that, unless both reach far
            # beyond the data, or a texture fills the cells that the samples leave out as targets.
            leeway = 1.15 if n_alarms >= 1 and not rise_together(powers) else 1.0
        if is_doubted:
            sharpness = np.zeros(peaks.shape)
            if seeks_tones and np.count_nonzero(scores > 0) >= _SEVERAL:
                sharpness = tone_sharpness(np.concatenate(list(read(_BULK_VALUES))), peaks, step)[0]
            fit = partial(
                calibrate_blind, has_targets=has_targets, trust=trust, **asked_of(everything)
            )
            room = 1.0 if sign > 2 else excess + doubt
            found = _find_tail(scores, sharpness[is_live & ~is_out], room, fit) or found
        is_local = is_doubted and in_spiky_stretches(peaks, is_live & ~is_out, step).any()
        if found.source == "analytic" and not is_local:
            low, high = found.pfa_interval
            return with_formula(low * plan.pfa ** (slight - 1), high, slight)

    groups = _groups(powers.reshape(n_channels, -1), texture, error)
    textured = plan._replace(shapes=tuple(_shapes(texture - error, plan.looks)))
    stack = np.concatenate(list(read(_TAIL_VALUES)))
    powers = _ratios(stack, textured)
    scores = 10 * np.log10([powers[group].max(axis=0) for group in groups])
    highest, is_cleared = scores.max(axis=0), False
    is_open = ~is_fixed & ~beside_sure_targets(highest, step, _total_power(stack, plan.scale))
    if has_targets:
        rare += 10 * np.log10(noise.level(SHOULDER) / noise.level(plan.pfa))
        is_open &= ~in_moving_targets(highest, step, float(rare))
    if seeks_tones:
        sharpness, is_cleared = tone_sharpness(stack, highest, step)
        is_open &= sharpness < TONE
    fit = partial(fit_spiky_tail, has_targets=has_targets, targets_are_rare=is_cleared)
    fits = [partial(fit, **asked_of(group)) for group in groups]
    bounds = np.zeros(2)
    for group, found in zip(groups, _fit_groups(scores, is_open, step, fits, trust), strict=True):
        gains[group] = 10 ** (min(found.threshold, 150) / 10) if found.source == "tail" else 1
        bounds += found.pfa_interval
    if len(groups) > 1 and n_alarms < 5 and plan.scale == "amplitude":
        # Few cells do not show how far the skirts of the clutter reach, so they get a part of its
        # gain, as far as their channels are linked.
        parts = squared_links(stack) * 0.7 / (1 + n_alarms**2)
        gains = np.maximum(gains, np.max(gains**parts, axis=1))
    if slight > 1:
        gains[gains < slight * leeway] = slight
    is_spiky = is_plain | (gains > 1)
    low, high = np.minimum(bounds, 1).tolist()
    return Survey(textured if is_spiky.any() else plan, gains, is_spiky, (low, high))
