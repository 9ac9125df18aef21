"""Thresholds for spiky clutter, from unlabelled scores among which there may be targets.

Scores are in decibels, so that a texture adds to them. A detector describes its law in Gaussian
noise by a function that turns rates into the scores that are exceeded at those rates.

One posterior decides. Its hypotheses are the Gaussian law and a sample of textured ones, each with
or without targets. A texture is continuous with the bulk of the scores, and its tail falls at least
as fast as Pareto's. Targets are few, and may have any strengths above the bulk.
"""

from functools import partial

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtr, softmax

from skradar._utils.rates import binomial_interval
from skradar._utils.textures import MAX_LAWS, N_GAUSSIAN, Law, Laws, even_draws, textured_laws
from skradar._utils.thresholds import CONFIDENCE, Calibration
from skradar._utils.validation import Array

# Fewer independent cells than this cannot show a tail.
MIN_CELLS = 48
# The factor within which a law for Gaussian backgrounds holds on slopes, at edges and so on.
LAW_TOLERANCE = 1.3
# The prior chance of the Gaussian law, and the share of the cells that targets seldom pass.
TRUST, _TARGET_SHARE = 0.85, 0.007
# The posterior's quantile that is the threshold. Too low costs more alarms than too high saves.
_CAUTION = 0.6
# Targets hide the end of a tail, so among them this share of the rate is aimed at. It is less in a
# wide texture, whose own bump may pass for more targets.
_AMONG_TARGETS = 0.8
# The usual error in a law's width.
_STRETCH = 0.05

# Bins are in gaps above the median. A gap reaches from there to the top tenth of the scores.
_EDGES = np.r_[np.arange(-1, 3.3, 0.2), 3.2 + np.geomspace(0.25, 12, 9)]
_STARTS = np.r_[-np.inf, _EDGES]
_WIDTHS = np.diff(_STARTS, append=20)
# Targets of one strength spread over so many gaps.
_BUMP = 0.35


def _deviance(counts: Array, expected: Array) -> Array:
    """Return how far below its greatest each bin's Poisson log likelihood is."""
    return expected - counts - counts * np.log(expected / np.maximum(counts, 1e-9))


def _fit_targets(counts: Array, clutter: Array, weights: Array) -> Array:
    """Return the counts of targets beside each row of clutter's: a mixture of bumps, by EM."""
    centres = (_EDGES + _WIDTHS[1:] / 2)[_EDGES > 1.3, None]
    bumps = -np.diff(ndtr((centres - _STARTS) / _BUMP), append=0) + 1e-12
    seen, due = weights * counts, bumps @ weights
    sizes = np.maximum(counts - clutter, 0.1) @ bumps.T
    for _ in range(12):
        sizes *= (seen / (clutter + sizes @ bumps)) @ bumps.T / due
    return sizes @ bumps


def _quantiles(ordered: Array, rates: Array) -> Array:
    return ordered[np.clip(len(ordered) * (1 - rates), 0, len(ordered) - 1).astype(np.intp)]


def _aligned(
    laws: Laws, ordered: Array, n_free: float, wide: float, has_targets: bool
) -> tuple[Laws, Array, Array]:
    """Move the laws on to the scores. Also return each one's share of them, and its prior weight.

    A law meets two quantiles within their error, which lie the higher the wider the scores are.
    It leaves its own share of the top scores to targets. The Gaussian law is never widened.
    """
    jitter, aside = even_draws(len(laws.shift)).T[3:, :, None]
    aside = 0.12 * aside**5 * has_targets
    rates = np.clip(max(500 / n_free, 0.5 - 0.7 * wide), 0.12, 0.5) / np.array([1, 4])
    found, own = _quantiles(ordered, aside + (1 - aside) * rates), laws.levels(rates)
    error = np.hypot(2.5 / np.sqrt(rates[0] * n_free), 0.01 + 0.06 * wide)
    widening = np.log(np.maximum(np.diff(found), 1e-3) / np.diff(own)) + error * (2 * jitter - 1)
    stretch = np.exp(widening)
    stretch[:N_GAUSSIAN] = np.clip(stretch[:N_GAUSSIAN], 0.7, 1)
    laws = Laws(laws.surprises, found[:, :1] - stretch * own[:, :1], stretch)
    # Student's law lets a score be far from the sum that the laws assume.
    prior = 2 * error / _STRETCH * (2 + (widening[:, 0] / _STRETCH) ** 2) ** -1.5 / len(own)
    # Few seas rise by over 12 dB from their top tenth to their top thousandth. That is worth
    # knowing only where the cells are too few to show it.
    rises = np.diff(laws.levels(np.array([0.1, 1e-3])))[:, 0]
    return laws, 1 - aside, prior / (1 + (rises / 12) ** 8) ** min(1000 / n_free, 1)


def _evidence(counts: Array, clutter: Array, wide: float, usual: float) -> tuple[Array, Array]:
    """Return each law's log likelihood without targets and, if some are ``usual``, with them.

    The counts of those targets come second.
    """
    # No law is exact, so a bin's count has a relative error besides that of counting. The lower
    # half says little of the tail, and the wider the texture the less its shoulder does.
    errors = np.where(_STARTS < -0.1, 0.2, 0.035)
    errors += wide * np.interp(_STARTS, [0.8, 1.6], [wide, 0.08])
    weights = 1 / (1 + counts * errors**2)
    alone = -_deviance(counts, clutter) @ weights
    if not usual:
        return alone[None], np.zeros_like(clutter)
    # Targets may have any strengths, and pay for that in each bin that they fill.
    targets = _fit_targets(counts, clutter, weights)
    freedom = np.log1p(weights * targets**2 / np.maximum(counts, 1))
    price = freedom @ np.minimum(_WIDTHS / (2 * _BUMP), 1) / 2
    # A crowd in the tail of a texture is rather a part of it: real seas have bumps.
    crowd = (targets.sum(axis=1) / usual) ** 2
    price += np.log1p(crowd) + 2 * wide**2 * np.minimum(crowd, 0.2 * usual)
    return np.array([alone, -_deviance(counts, clutter + targets) @ weights - price]), targets


def _bunching(scores: Array) -> float:
    """Return how many neighbouring high scores are surely worth no more than one."""
    runs = scores[: len(scores) // 16 * 16].reshape(-1, 16)
    if len(runs) < 2:
        return 1.0
    counts = np.count_nonzero(runs > np.quantile(runs, 0.95), axis=1)
    return float(counts.var() / (16 * 0.05 * 0.95) / (1 + 3 / np.sqrt(len(runs))))


def fit_spiky_tail(
    scores: Array,
    pfa: float,
    gaussian: Law,
    *,
    redundancy: float = 1.0,
    has_targets: bool = True,
    targets_are_rare: bool = False,
    trust: float = 0.0,
) -> Calibration:
    """Set the threshold that the clutter among ``scores`` exceeds with probability ``pfa``.

    ``scores`` are finite, in dB, and in the order of their cells, of which ``redundancy`` are worth
    one independent cell. ``trust`` is the prior chance that the ``gaussian`` law holds. If there is
    any, that law's threshold is kept wherever it gives at most `LAW_TOLERANCE` times the rate.
    ``targets_are_rare`` says that the caller has looked for them by other means.
    """
    options = pfa, gaussian, redundancy, has_targets, targets_are_rare, trust
    found = _fit_tail(scores, *options)
    if not (has_targets and redundancy > 1.5 and found.source == "tail"):
        return found
    # A target's main lobe runs on from the bulk as a tail does, but its peak stands apart. Peaks
    # make the clutter's tail a little too high, so they count only if they lower it plainly.
    peaks = _as_peaks(scores, redundancy)
    of_peaks = _fit_tail(peaks, *options)
    # Peaks in over 1% of the cells are clutter, unless they reach as far as sidelobes do.
    is_crowd = np.mean(peaks > of_peaks.threshold) > pfa + 0.01 * round(redundancy)
    return of_peaks if of_peaks.threshold < found.threshold - (15 if is_crowd else 1) else found


def _as_peaks(scores: Array, redundancy: float) -> Array:
    """Give each high lobe its peak's score in as many cells as are worth one, and drop the rest."""
    nearby = maximum_filter1d(scores, 2 * round(1.3 * redundancy) + 1)
    is_high = nearby > np.quantile(scores, 0.93)
    is_peak = is_high & (nearby == scores)
    tops = maximum_filter1d(np.where(is_peak, scores, -np.inf), round(redundancy))
    is_skirt = scores > np.quantile(scores, 0.93)
    return np.where(tops > -np.inf, tops, scores)[(tops > -np.inf) | ~is_skirt]


def _fit_tail(
    scores: Array,
    pfa: float,
    gaussian: Law,
    redundancy: float,
    has_targets: bool,
    targets_are_rare: bool,
    trust: float,
) -> Calibration:
    ordered = np.sort(scores).astype(float)
    n_free = max(len(scores) / max(redundancy, _bunching(scores)), 8)
    median, top = _quantiles(ordered, np.array([0.5, 0.1]))
    usual_median, usual_top, analytic = gaussian(np.array([0.5, 0.1, pfa]))
    gap, usual_gap = max(top - median, 1e-3), max(usual_top - usual_median, 1e-3)
    wide = max(1 - usual_gap / gap, 0)
    laws = textured_laws(gaussian, pfa, int(np.clip(n_free, MAX_LAWS // 4, MAX_LAWS)))
    laws, shares, prior = _aligned(laws, ordered, n_free, wide, has_targets)
    # The rate that a fitted tail gives errs by a factor, so its mean is over its median.
    n_alarms = pfa * n_free
    aim = pfa * (1 - wide * (0.14 + 0.5 / (1 + n_alarms) ** 2))
    wary = min(aim, pfa * (_AMONG_TARGETS - 0.25 * wide**2))
    rates = np.minimum([aim, wary, LAW_TOLERANCE * pfa, 0.1], 0.99)
    level, cautious, lenient, tops = laws.levels(rates).T

    # Errors in a level widen the scores, but mostly downwards, so such laws share in the trust.
    holds = (lenient < analytic) & (trust > 0)
    prior *= 1 - trust + 0.6 * trust * holds
    lifts = np.maximum(tops[:N_GAUSSIAN] - usual_top, 0) / usual_gap
    prior[:N_GAUSSIAN] = trust / N_GAUSSIAN * np.exp(-0.5 * lifts**2 / (0.05**2 + 1.7 / n_free))
    holds[:N_GAUSSIAN] = trust > 0
    edges = median + gap * _EDGES
    counts = np.diff(np.searchsorted(ordered, edges), prepend=0, append=len(ordered)) / len(ordered)
    clutter = np.maximum(-np.diff(laws.rates(edges), prepend=1, append=0) * shares, 1e-12)
    # A target fills as many cells as are worth one, so this is a share of all the scores.
    n_targets = max(_TARGET_SHARE * len(scores), 3) * has_targets
    evidence, targets = _evidence(n_free * counts, n_free * clutter, wide, n_targets)
    # The more a texture is expected, the more readily a bump in its tail is its own.
    evidence[1:] -= (2.1 - 0.6 * trust + 3 * targets_are_rare) * np.log(max(n_targets, 1))
    chances = softmax(evidence + np.log(prior + 1e-300)).ravel()
    percentiles = partial(np.quantile, weights=chances, method="inverted_cdf")

    # Where the scores show the rate themselves, a law only chooses within their error, and the less
    # freely the farther it is from a trusted one. Less the targets beyond, they are an upper bound.
    shown, wanted = np.array([level, level]), np.array([level, cautious])
    if n_alarms >= 2:
        doubt = np.exp((2 - 1.3 * wide if trust else 1) / np.sqrt(n_alarms))
        beyond = np.sum(targets[:, 1:] * (edges > cautious[:, None]), axis=1) / n_free
        greatest = _quantiles(ordered, aim / doubt + np.array([0 * beyond, beyond]))
        least = np.append(_quantiles(ordered, np.array([aim * doubt])), -np.inf)[:, None]
        shown, wanted = np.clip([shown, wanted], least, greatest)
    shown, wanted = shown[: len(evidence)], wanted[: len(evidence)]
    # Weak targets can add as many alarms as a slight texture, so among them it takes more.
    is_kept = holds | np.array([holds, (laws.rates(analytic)[:, 0] < 2 * pfa) & (trust > 0)])
    wanted = np.where(is_kept[: len(wanted)], analytic, wanted)
    threshold = float(percentiles(wanted.ravel(), _CAUTION))
    is_analytic = trust > 0 and threshold <= analytic
    threshold = float(analytic) if is_analytic else threshold

    rates = laws.rates(threshold + (level - shown).T).T.ravel()
    low, high = percentiles(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    slack = LAW_TOLERANCE * max(10 / n_alarms, 1) ** 0.2
    interval = float(min(low, pfa) / slack), float(min(max(high, pfa) * slack, 1))
    return Calibration(threshold, "analytic" if is_analytic else "tail", interval, len(scores))


def bounded_by_alarms(
    interval: tuple[float, float], margins: Array, pfa: float, redundancy: float
) -> tuple[float, float]:
    """Mend an interval by the alarms that were seen: ``margins`` are dB over the threshold.

    All alarms, targets too, bound the rate from above. Those just over the threshold may well be
    false, so the interval makes room for them.
    """
    counts = np.array([np.count_nonzero(margins > level) for level in (0, 6)]) / redundancy
    (fewest, fewest_weak), (most, most_weak) = binomial_interval(
        [counts[0], counts[0] - counts[1]], len(margins) / redundancy, CONFIDENCE
    )
    low, high = interval
    if fewest_weak > pfa:
        high = max(high, min(1.5 * most_weak, most))
    if most < pfa:
        low = min(low, fewest)
    return float(low), float(min(high, max(1.2 * most, pfa)))


def check_law(
    scores: Array, pfa: float, gaussian: Law, redundancy: float, trust: float = TRUST
) -> tuple[Calibration, bool]:
    """Return the Gaussian threshold, and whether any count is high enough to shake that trust."""
    rates = np.array([0.1, 0.02, 3e-3, 7e-4])
    *levels, fade, analytic = gaussian(np.append(rates, [0.9, pfa]))
    # What is far out can only be targets, unless the bulk says otherwise.
    near = scores[scores < levels[-1] + 6]
    counts = np.array([np.count_nonzero(near > level) for level in levels]) / redundancy
    expected = rates * len(scores) / redundancy
    allowed = 1.05 * expected + (1.7 * np.sqrt(expected) + 2.5) * trust
    # In few channels, a texture shows sooner in the fades.
    is_wide = np.count_nonzero(scores < fade) / redundancy > allowed[0] and counts[1] > expected[1]
    is_doubted = is_wide or np.any(counts > allowed)
    # A texture too slight to be seen in the top tenth grows as the square of the power.
    growth = max(10 ** ((analytic - levels[0]) / 5), 3)
    deviation, error = np.log(max(counts[0], 0.5) / expected[0]), 1 / np.sqrt(expected[0])
    tolerance = np.log(1.35) * max(np.log(pfa) / np.log(1e-3), 1)
    low = min(deviation - error, 0) * np.sqrt(growth) - tolerance
    high = max(deviation + 1.7 * error, 0) * growth + tolerance
    interval = pfa * np.exp(low), np.exp(min(np.log(pfa) + high, 0))
    interval = bounded_by_alarms(interval, scores - analytic, pfa, redundancy)
    return Calibration(float(analytic), "analytic", interval, len(scores)), bool(is_doubted)


def calibrate_blind(
    scores: Array,
    pfa: float,
    gaussian: Law,
    *,
    redundancy: float = 1.0,
    has_targets: bool = True,
    trust: float = TRUST,
) -> Calibration:
    """Set a threshold without labels: the Gaussian one, unless the scores are spikier than its law.

    The arguments are those of `fit_spiky_tail`, which is spared where no count speaks against the
    law.
    """
    usual, is_doubted = check_law(scores, pfa, gaussian, redundancy, trust)
    if not is_doubted or len(scores) < MIN_CELLS * redundancy:
        return usual
    found = fit_spiky_tail(
        scores, pfa, gaussian, redundancy=redundancy, has_targets=has_targets, trust=trust
    )
    if found.source == "tail":
        return found
    (low, high), (other_low, other_high) = usual.pfa_interval, found.pfa_interval
    return usual._replace(pfa_interval=(min(low, other_low), max(high, other_high)))
