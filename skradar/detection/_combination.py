"""Combine the scores of several detectors, by how rare each is among the negatives."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from skradar._validation import Array

# Surprise this far past the threshold's says no more about which member is needed.
SURPRISE_MARGIN = 4.0
# Each member keeps about this share, for kinds of target that the training set lacks.
PRIOR_SHARE = 0.02
N_EM_STEPS = 50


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


class Combination(NamedTuple):
    """A weighted harmonic mean of the members' p-values, as minus its logarithm.

    It follows the most surprised member, less a penalty of log(1 / weight).
    """

    scales: list[SurpriseScale]
    weights: Array

    def surprises(self, scores: Array) -> Array:
        """Convert scores (..., n_members) to the common scale."""
        return np.stack([scale(scores[..., k]) for k, scale in enumerate(self.scales)], axis=-1)

    def __call__(self, scores: Array) -> Array:
        return logsumexp(self.surprises(scores) + np.log(self.weights), axis=-1)


def fit_combination(negatives: Array, targets: Array, pfa: float) -> Combination:
    """Learn from out-of-fold scores (n, n_members); without targets, the weights are equal.

    The targets are seen as a mixture of kinds, one for each member, whose likelihood ratio is
    that member's 1 / p. EM finds the shares.
    """
    n_members = negatives.shape[1]
    weights = np.full(n_members, 1 / n_members)
    scales = [fit_surprise(column) for column in negatives.T]
    surprises = Combination(scales, weights).surprises(targets)
    surprises = np.minimum(surprises, SURPRISE_MARGIN - np.log(pfa))
    prior_count = max(1.0, PRIOR_SHARE * len(targets))
    for _ in range(N_EM_STEPS if len(targets) else 0):
        counts = softmax(surprises + np.log(weights), axis=1).sum(axis=0) + prior_count
        weights = counts / counts.sum()
    return Combination(scales, weights)
