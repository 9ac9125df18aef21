"""Combine the scores of several detectors, by how rare each is among the negatives."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from skradar._utils.arrays import log_sum_exp, spread_evenly
from skradar._utils.validation import Array

# Surprise this far past the threshold's says no more about which member is needed.
SURPRISE_MARGIN = 4.0
# Each member keeps about this share, for kinds of target that the training set lacks.
PRIOR_SHARE = 0.01
# It evens out the weights of the sum, since overlapping windows are fewer than they seem.
RIDGE = 30.0
N_EM_STEPS = 50
MAX_REGRESSION_NEGATIVES = 10_000


class SurpriseScale(NamedTuple):
    """A map from one member's score to minus the log of the chance that a negative reaches it."""

    scores: Array
    surprises: Array
    tail_scale: float

    def __call__(self, scores: Array) -> Array:
        excess = np.maximum(scores - self.scores[-1], 0)
        return np.interp(scores, self.scores, self.surprises) + excess / self.tail_scale


def fit_surprise(negatives: Array) -> SurpriseScale:
    """Follow the negatives' quantiles while there are plenty, then an exponential tail."""
    n_negatives = len(negatives)
    ordered = np.sort(negatives)
    n_tail = np.clip(3 * np.sqrt(n_negatives), 1, max(1, n_negatives // 2))
    knots = np.unique(ordered[-np.geomspace(n_negatives, n_tail, 16).round().astype(int)])
    n_reaching = n_negatives - np.searchsorted(ordered, knots)
    excess = ordered[ordered > knots[-1]] - knots[-1]
    # Where the top negatives tie, any higher score is one that no negative has reached.
    tail_scale = excess.mean() if excess.size else 1e-3 * (np.ptp(ordered) or 1.0)
    return SurpriseScale(knots, np.log(n_negatives / n_reaching), float(tail_scale))


def _surprises(scales: list[SurpriseScale], scores: Array) -> Array:
    return np.stack([scale(scores[..., k]) for k, scale in enumerate(scales)], axis=-1)


class Combination(NamedTuple):
    """A weighted harmonic mean of p-values, as minus its logarithm.

    It follows the most surprised expert, less a penalty of log(1 / weight). The experts are the
    members, for a target that only one can see, and last a weighted sum of their surprises, for
    a target that several see faintly.
    """

    scales: list[SurpriseScale]
    sum_weights: Array
    sum_scale: SurpriseScale
    weights: Array
    cap: float

    def surprises(self, scores: Array) -> Array:
        """Convert scores (..., n_members) to the experts' surprises (..., n_members + 1)."""
        each = _surprises(self.scales, scores)
        together = self.sum_scale(np.sum(each * self.sum_weights, axis=-1, keepdims=True))
        return np.concatenate([each, together], axis=-1)

    def shares(self, targets: Array) -> Array:
        """Return each member's part in the scores of ``targets``, alone or through the sum."""
        if not len(targets):
            return np.full(len(self.scales), 1 / len(self.scales))
        surprises = self.surprises(targets)
        credit = softmax(np.minimum(surprises, self.cap) + np.log(self.weights), axis=1)
        terms = (np.minimum(surprises[:, :-1], self.cap) + 1e-9) * self.sum_weights
        through_sum = credit[:, -1:] * terms / terms.sum(axis=1, keepdims=True)
        return np.mean(credit[:, :-1] + through_sum, axis=0)

    def __call__(self, scores: Array) -> Array:
        return log_sum_exp(self.surprises(scores) + np.log(self.weights))


def _fit_sum(negatives: Array, targets: Array, cap: float) -> Array:
    """Weight surprises by logistic regression. None may count against a target."""
    equal = np.ones(negatives.shape[1])
    if not len(targets):
        return equal
    negatives = negatives[spread_evenly(len(negatives), MAX_REGRESSION_NEGATIVES)]
    surprises = np.minimum(np.concatenate([negatives, targets]), cap)
    is_target = np.arange(len(surprises)) >= len(negatives)
    # The search takes fewer steps on centred inputs.
    surprises -= surprises.mean(axis=0)

    def loss(parameters: Array) -> tuple[float, Array]:
        slopes = parameters[1:]
        odds = parameters[0] + surprises @ slopes
        errors = expit(odds) - is_target
        value = np.sum(np.log1p(np.exp(-np.abs(odds))) + odds * ((odds > 0) * 1.0 - is_target))
        value += RIDGE * slopes @ slopes / 2
        return value, np.append(errors.sum(), errors @ surprises + RIDGE * slopes)

    # scikit-learn's regression takes no bounds, and clipping its slopes spoils the others.
    bounds = [(None, None)] + [(0, None)] * len(equal)
    slopes = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x[1:]
    return slopes if slopes.max() > 0 else equal


def fit_combination(negatives: Array, targets: Array, pfa: float) -> Combination:
    """Learn from out-of-fold scores (n, n_members); without targets, the weights are equal.

    The targets are seen as a mixture of kinds, one for each expert, whose likelihood ratio is
    that expert's 1 / p. EM finds the shares.
    """
    cap = SURPRISE_MARGIN - np.log(pfa)
    scales = [fit_surprise(column) for column in negatives.T]
    background = _surprises(scales, negatives)
    sum_weights = _fit_sum(background, _surprises(scales, targets), cap)
    weights = np.full(len(scales) + 1, 1 / (len(scales) + 1))
    sum_scale = fit_surprise(background @ sum_weights)
    combination = Combination(scales, sum_weights, sum_scale, weights, cap)
    ratios = np.exp(np.minimum(combination.surprises(targets), cap))
    prior_count = max(1.0, PRIOR_SHARE * len(targets))
    for _ in range(N_EM_STEPS if len(targets) else 0):
        counts = weights * (1 / (ratios @ weights) @ ratios) + prior_count
        weights = counts / counts.sum()
    return combination._replace(weights=weights)
