"""Learn what a target's line looks like, from segments that say only whether they hold one."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import expit

from skradar._utils.arrays import (
    POWER_FLOOR,
    frames_of,
    log_sum_exp,
    sine_taper,
    wrapped_max,
    wrapped_mean,
)
from skradar._utils.channels import summed_power
from skradar._utils.validation import Array

N_CANDIDATES = 24
# A line is compared with the mean of these bins around it, and with the means a step to each side.
BACKGROUND_BINS, BACKGROUND_STEP = 9, 8
# The bins on each side that show a line's shape.
SHAPE_BINS = 3
N_BANDS = 128
N_HIDDEN = 12
WEIGHT_DECAY, BAND_SMOOTHNESS = 2e-3, 3e-3
# Adam: segments of each class in a batch, steps, their first size, and the two moments' rates.
BATCH_SEGMENTS, N_STEPS, STEP_SIZE, MOMENT_RATES = 64, 192, 0.03, (0.15, 0.03)


class Candidates(NamedTuple):
    """The likeliest Dopplers of each segment: their features and bands, (n, ..., n_candidates)."""

    features: Array
    bands: Array


def _log_spectra(segments: Array, length: int, n_bins: int) -> tuple[Array, Array]:
    """Return the mean of the log, and the log of the mean, of the spectra of shorter frames."""
    frames = frames_of(segments, length, length // 2) * (sine_taper(length) * (2 / length) ** 0.5)
    power = summed_power(fft.fft(frames, n_bins))
    power += POWER_FLOOR
    log_of_mean = np.log(power.mean(axis=1))
    return np.log(power).mean(axis=1) if power.shape[1] > 1 else log_of_mean, log_of_mean


def find_candidates(segments: Array) -> Candidates:
    """Describe the bins that stand out most in segments (n, n_channels, n_pulses) of unit power.

    A target's line grows with the frame's length, and keeps its power from frame to frame.
    Clutter does neither. All features are ratios, so the receiver's gain drops out.
    """
    n_bins = segments.shape[-1]
    whole = _log_spectra(segments, n_bins, n_bins)[0]
    halves = _log_spectra(segments, n_bins // 2, n_bins)
    quarters = _log_spectra(segments, n_bins // 4, n_bins // 2)
    around = wrapped_mean(halves[0], BACKGROUND_BINS)
    n_kept = min(N_CANDIDATES, n_bins // 2)
    bins = np.argpartition(around - halves[0] - halves[1], n_kept)[:, :n_kept].copy()
    starts = np.arange(len(bins))[:, None]

    def pick(spectrum: Array, step: int = 0) -> Array:
        width = spectrum.shape[1]
        nearest = np.rint((np.arange(n_bins) + step) * (width / n_bins) + 0.01).astype(int) % width
        return spectrum.take(nearest.take(bins) + width * starts)

    level, floor = pick(around), quarters[0].mean(axis=1, keepdims=True)
    features = [pick(whole, step) for step in range(-SHAPE_BINS, SHAPE_BINS + 1)]
    features += [pick(spectrum) for spectrum in (*halves, *quarters)]
    below, above = (pick(around, step) for step in (-BACKGROUND_STEP, BACKGROUND_STEP))
    wide = level + pick(around, -BACKGROUND_BINS) + pick(around, BACKGROUND_BINS)
    features += [below, above, np.maximum(below, above), wide / 3, pick(wrapped_max(halves[0], 7))]
    features = [feature - level for feature in features]
    features += [level, level - floor, np.minimum(pick(halves[1]) - floor, 2)]
    features += [np.broadcast_to(around.max(axis=1, keepdims=True) - floor, bins.shape)]
    return Candidates(np.stack(features, axis=1), bins * N_BANDS // n_bins)


class LineModel(NamedTuple):
    """A small network scores each candidate, and its band adds a bias.

    A segment holds a target if any candidate does, so their odds add up.
    """

    whitening: Array
    parameters: Array

    def inputs(self, features: Array) -> Array:
        """Return uncorrelated features and a row of ones, (n, n_inputs, n_candidates)."""
        return self.whitening[:, :-1] @ features + self.whitening[:, -1:]

    def log_odds(self, candidates: Candidates) -> Array:
        """Return each segment's log odds of a target."""
        # With a product for each segment, its score does not depend on its place in the block.
        scores, _ = _forward(self.parameters, self.inputs(candidates.features), candidates.bands)
        return log_sum_exp(scores)


def _layers(parameters: Array) -> tuple[Array, Array, Array]:
    """Split into the first layer, whose last unit is linear, the second, and the bands' biases."""
    first, second = parameters[: -N_BANDS - N_HIDDEN], parameters[-N_BANDS - N_HIDDEN : -N_BANDS]
    return first.reshape(N_HIDDEN + 1, -1), second, parameters[-N_BANDS:]


def _forward(parameters: Array, inputs: Array, bands: Array) -> tuple[Array, Array]:
    first, second, biases = _layers(parameters)
    units = first @ inputs
    # NumPy compares with an array several times faster than with a number.
    hidden = np.maximum(units[..., :-1, :], np.zeros(units.shape[-1], units.dtype))
    return (second @ hidden + units[..., -1, :]).reshape(bands.shape) + biases.take(bands), hidden


def line_gradient(parameters: Array, inputs: Array, bands: Array, y: Array) -> Array:
    """Return the gradient of the penalised mean log loss.

    ``bands`` are (n_candidates, n), and ``inputs`` (n_inputs, n_candidates * n).
    """
    scores, hidden = _forward(parameters, inputs, bands)
    top = scores.max(axis=0)
    odds = np.exp(np.maximum(scores - top, -40))
    total = odds.sum(axis=0)
    slopes = (odds * ((expit(top + np.log(total)) - y) / (total * len(y)))).ravel()
    gradient = WEIGHT_DECAY * parameters
    (first, second, biases), (_, weights, levels) = _layers(gradient), _layers(parameters)
    first[:-1] += weights[:, None] * (((hidden > 0) * slopes) @ inputs.T)
    first[-1] += inputs @ slopes
    second += hidden @ slopes
    ring = np.concatenate([levels[-1:], levels, levels[:1]])
    biases[:] = BAND_SMOOTHNESS * (2 * levels - ring[2:] - ring[:-2])
    biases += np.bincount(bands.ravel(), slopes, N_BANDS)
    return gradient


def _whitening(sample: Array) -> Array:
    """Return the affine map of features (n, n_features) to uncorrelated ones and a one."""
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    mixing = (axes / np.sqrt(variances + 0.02)) @ axes.T
    shift = -mixing @ sample.mean(axis=0)
    return np.block([[mixing, shift[:, None]], [np.zeros(len(shift)), 1]]).astype(np.float32)


def fit_line_model(targets: Candidates, negatives: Candidates) -> LineModel:
    """Fit the model by Adam, from a fixed start, on batches in which both classes weigh alike."""
    rng = np.random.default_rng(0)
    sizes = len(targets.bands), len(negatives.bands)
    shape = -(-max(sizes) // BATCH_SEGMENTS), BATCH_SEGMENTS
    order = np.hstack([np.resize(rng.permutation(size), shape) for size in sizes])
    order[:, BATCH_SEGMENTS:] += sizes[0]
    features, bands = map(np.concatenate, zip(targets, negatives, strict=True))
    # A share of the candidates is enough to scale the features.
    whitening = _whitening(np.concatenate(features[order[:4].ravel()].mT))
    first = np.pad(rng.normal(0, 0.2, (N_HIDDEN, features.shape[1])), (0, 1))
    biases = np.full(N_BANDS, -np.log(bands.shape[1]))
    parameters = np.r_[first.ravel(), rng.normal(0, 0.1, N_HIDDEN), biases].astype(np.float32)
    model = LineModel(whitening, parameters)
    batches = [
        (
            model.inputs(features[rows]).transpose(1, 2, 0).reshape(len(whitening), -1),
            bands[rows].T.copy(),
        )
        for rows in order
    ]
    y = np.repeat([1, 0], BATCH_SEGMENTS).astype(np.float32)
    mean, square = np.zeros((2, len(parameters)), np.float32)
    for step in range(N_STEPS):
        gradient = line_gradient(parameters, *batches[step % len(batches)], y)
        mean += MOMENT_RATES[0] * (gradient - mean)
        square += MOMENT_RATES[1] * (gradient * gradient - square)
        seen = [1 - (1 - rate) ** (step + 1) for rate in MOMENT_RATES]
        # Steps that shrink to nothing leave no noise of the last batch in the model.
        size = STEP_SIZE * min(1, 2 * (1 - step / N_STEPS)) / seen[0]
        parameters -= size * mean / (np.sqrt(square / seen[1]) + 1e-4)
    return model
