"""Each statistic beside an independent, slow version of itself."""

import numpy as np
import pytest
from scipy import ndimage, special
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.metrics import log_loss

from skradar import (
    DopplerDetector,
    DopplerPriorClassifier,
    DopplerProfileClassifier,
    SteadinessDetector,
    TrackDetector,
)
from skradar._utils.series_classifier import fit_to_subsets
from skradar.datasets import make_labelled_series, make_sea_clutter
from skradar.detection.series._chirp import chirp_peak
from skradar.detection.series._line_model import (
    BAND_SMOOTHNESS,
    N_BANDS,
    N_HIDDEN,
    WEIGHT_DECAY,
    line_gradient,
)
from skradar.detection.series._sinusoids import ARC_FRAMES, best_sinusoid, sinusoid_bank
from skradar.detection.series._sobel import sobel_peak
from skradar.detection.series._sweeps import MARGIN, count_frames, swept_powers
from skradar.detection.series._track import track_evidence
from skradar.metrics import pd_at_pfa


def pd_of(score, negatives, targets):
    scores = score(np.concatenate([negatives, targets]))
    return pd_at_pfa(np.arange(len(scores)) >= len(negatives), scores, 0.02)


@pytest.mark.parametrize("snr_db", [-10, 0, 30])
def test_track_evidence_is_the_likelihood_of_a_dense_hidden_markov_model(snr_db):
    length, hop = 16, 8
    X = make_sea_clutter(3, 64, shape=None, target="chirp", snr_db=snr_db, random_state=0)
    sweep, doppler = (grid.ravel() for grid in np.mgrid[-4:5, : 2 * length])
    time = (np.arange(length) + 0.5) / length
    taper = np.sin(np.pi * time) * 4 / np.sqrt(length / 2)
    lines = np.exp(1j * np.pi * (doppler[:, None] * time + 2 * sweep[:, None] * (time - 0.5) ** 2))
    # From the centre of one frame to that of the next, each frame's sweep acts half of the way.
    follows = (doppler[:, None] - doppler - sweep[:, None] - sweep) % (2 * length) == 0
    moves = follows * np.exp(-0.5 * (sweep[:, None] - sweep) ** 2)
    moves /= moves.sum(axis=0)
    expected = np.zeros(len(X))
    for k, row in enumerate(X):
        padded = np.pad(row / np.sqrt(np.mean(np.abs(row) ** 2)), hop // 2)
        belief = np.full(len(sweep), 1 / len(sweep))
        for start in range(0, len(row), hop):
            outputs = lines.conj() @ (taper * padded[start : start + length])
            belief = belief * np.exp(np.hypot(np.abs(outputs), 2))
            expected[k] += np.log(belief.sum())
            belief = moves @ (belief / belief.sum())
    np.testing.assert_allclose(track_evidence(X[:, None], length), expected, atol=0.01)


def test_best_sinusoid_equals_a_loop_over_the_bank():
    arcs, sinusoids = sinusoid_bank(18, 2.0, 4.0, 4)
    values = np.random.default_rng(0).integers(100, size=(40, 18, 9, 32), dtype=np.int16)
    sums = [
        sum(
            np.roll(
                values[:, ARC_FRAMES * k + j, arcs.states[arc, j]], -shift - arcs.shifts[arc, j], 1
            )
            for k, (arc, shift) in enumerate(zip(*path, strict=True))
            for j in range(ARC_FRAMES)
        )
        for path in zip(*sinusoids, strict=True)
    ]
    np.testing.assert_array_equal(best_sinusoid(values, arcs, sinusoids), np.max(sums, axis=(0, 2)))


def test_the_search_of_sinusoids_finds_weaker_micro_doppler():
    negatives = make_sea_clutter(200, shape=None, random_state=0)
    targets = make_sea_clutter(200, shape=None, target="micro", snr_db=-16, random_state=1)
    plain, periodic = (
        pd_of(TrackDetector(0.5, max_cycles=n).fit(negatives[:2]).score_samples, negatives, targets)
        for n in (0, 5)
    )
    # On the same 200 rows, the difference has a deviation of about 0.035.
    assert periodic > plain + 0.07


def test_sobel_peak_equals_scipys_edges_summed_by_hand():
    images = np.random.default_rng(0).normal(size=(3, 30, 20))
    expected = []
    for image in images:
        edges = ndimage.sobel(image, axis=0, mode=("wrap", "reflect"))
        edges -= np.mean([np.roll(edges, k, axis=0) for k in range(-6, 7)], axis=0)
        expected.append(max(np.abs(edges[:, k : k + 7].mean(axis=1)).max() for k in range(14)))
    np.testing.assert_allclose(sobel_peak(images, 7), expected)


def test_steadiness_of_gaussian_clutter_and_of_a_pure_target():
    X = make_sea_clutter(2, 2**16, shape=None, target="micro", snr_db=[-99, 99], random_state=0)
    gaussian = 10 / np.log(10) * (np.log(0.01) + np.exp(0.01) * special.exp1(0.01))
    scores = SteadinessDetector(0.5).fit(X).score_samples(X)
    np.testing.assert_allclose(scores, [gaussian, 10 * np.log10(1.01)], atol=0.05)


def test_the_line_models_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    inputs, bands = rng.normal(size=(4, 60)), rng.integers(N_BANDS, size=(5, 12))
    y = np.arange(12) % 2

    def loss(parameters):
        first, second, biases = np.split(parameters, [4 * (N_HIDDEN + 1), -N_BANDS])
        *hidden, linear = first.reshape(-1, 4) @ inputs
        scores = (second @ np.maximum(hidden, 0) + linear).reshape(5, 12) + biases[bands]
        penalty = WEIGHT_DECAY * (first @ first + second @ second)
        penalty += BAND_SMOOTHNESS * np.sum((biases - np.roll(biases, 1)) ** 2)
        return log_loss(y, special.expit(special.logsumexp(scores, axis=0))) + penalty / 2

    parameters = rng.normal(0, 0.5, 4 * (N_HIDDEN + 1) + N_HIDDEN + N_BANDS)
    expected = approx_fprime(parameters, loss)
    np.testing.assert_allclose(line_gradient(parameters, inputs, bands, y), expected, atol=1e-5)


@pytest.mark.parametrize(("target", "low", "high"), [("fixed", 0.25, 1), ("unknown", -0.07, 0.07)])
def test_a_doppler_prior_helps_at_a_known_speed_and_costs_nothing_elsewhere(target, low, high):
    scene = {"shape": None, "target": target}
    X, y = make_labelled_series(200, 200, 256, **scene, snr_db=-10, random_state=0)
    negatives = make_sea_clutter(2000, 256, shape=None, random_state=1)
    targets = make_sea_clutter(1000, 256, **scene, snr_db=-15, random_state=2)
    learnt = DopplerPriorClassifier().fit(X, y).decision_function
    search = DopplerDetector(0.5, n_reference=None).fit(X).score_samples
    assert low < pd_of(learnt, negatives, targets) - pd_of(search, negatives, targets) < high


@pytest.mark.parametrize("length", [8, 37, 256])
def test_the_short_filters_of_sweeps_equal_an_fft_for_each(length):
    X = make_sea_clutter(6, 600, shape=None, random_state=0).reshape(3, 2, -1)
    spare = length // 2 + -600 % (length // 2)
    padded = np.pad(X, ((0, 0), (0, 0), (spare // 2, spare - spare // 2)))
    time = (np.arange(length) + 0.5) / length - 0.5
    filters = np.cos(np.pi * time) * np.exp(-2j * np.pi * np.arange(-4, 5)[:, None] * time**2)
    starts = range(0, padded.shape[2] - length + 1, length // 2)
    assert len(starts) == count_frames(600, length)
    for start, power in zip(starts, swept_powers(X.astype("F"), length, length / 2), strict=True):
        spectra = np.fft.fft(padded[..., None, start : start + length] * filters, 2 * length)
        expected = np.linalg.norm(spectra, axis=1).swapaxes(0, 1)
        error = np.sqrt(power[..., MARGIN:-MARGIN]) - expected
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("n_pulses", [31, 300, 1000])
def test_the_chirp_search_finds_the_weak_lines_that_a_dense_one_does(n_pulses):
    rng = np.random.default_rng(0)
    time, span = (np.arange(n_pulses) + 0.5) / n_pulses - 0.5, n_pulses / 8
    doppler, sweep = rng.uniform(-1, 1, (2, 40, 1))
    lines = np.exp(1j * np.pi * (n_pulses * doppler * time + span * sweep * time**2))
    X = make_sea_clutter(40, n_pulses, shape=None, random_state=1) + lines * (25 / n_pulses) ** 0.5
    bank = np.exp(-1j * np.pi * np.arange(-span, span, 1.0)[:, None] * time**2)
    dense = [np.abs(np.fft.fft(x * bank, 8 * n_pulses)).max() ** 2 / np.vdot(x, x).real for x in X]
    loss_db = 10 * np.log10(dense / chirp_peak(X[:, None], 0.125))
    # The fine grid alone loses 0.1 dB on average, and up to 0.3.
    assert -0.1 < loss_db.mean() < 0.2
    assert np.mean(np.abs(loss_db) < 0.4) >= 0.9


@pytest.mark.parametrize("model", [DopplerPriorClassifier(), DopplerProfileClassifier()])
def test_a_fit_to_a_subset_sees_no_other_row(model):
    X, y = make_labelled_series(40, 40, 256, target="fixed", snr_db=-5, random_state=0)
    subset = np.arange(80) < 50
    _, fitted = fit_to_subsets(clone(model), X, y, [~subset, subset])
    alone = clone(model).fit(X[subset], y[subset])
    np.testing.assert_allclose(fitted.decision_function(X), alone.decision_function(X), atol=1e-4)
