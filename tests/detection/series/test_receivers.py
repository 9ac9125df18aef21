"""What receivers do to series: offsets, gains, blanking, real samples and several channels."""

import numpy as np
import pytest
from scipy import stats
from scipy.io import loadmat
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar.datasets import inject_target, make_sea_clutter, sliding_windows

DETECTORS = [
    sr.EnergyDetector(0.1),
    sr.SteadinessDetector(0.1),
    sr.DopplerDetector(0.1),
    sr.ChirpDetector(0.1),
    sr.TrackDetector(0.1, window_length=16, max_cycles=2),
    sr.RadonDetector(0.1),
    sr.SobelDetector(0.1),
    sr.FusionDetector(pfa=0.1),
]
STEPS = [
    sr.DopplerPriorClassifier(),
    sr.DopplerProfileClassifier(),
    sr.ClutterWhitener(),
    sr.Spectrogram(scale="magnitude"),
    sr.DenseSIFTCovariance(),
]


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda e: type(e).__name__)


def output(model, X):
    methods = ("score_samples", "decision_function", "transform")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.std(expected))


def pd_of(score, negatives, targets, pfa):
    return np.mean(score(targets) > np.quantile(score(negatives), 1 - pfa))


@each(DETECTORS + STEPS)
@pytest.mark.filterwarnings("ignore:Many of the labelled targets")
def test_raw_counts_with_a_drifting_offset_give_the_result_of_centred_ones(estimator):
    X, y = make_sea_clutter(30, 128, clutter="correlated", random_state=0), np.arange(30) < 4
    raw = X + (12 + 9j) * np.linspace(1, 2, 30)[:, None]
    expected = output(clone(estimator).fit(X, y), X)
    assert_close(output(clone(estimator).fit(raw, y), raw[::-1])[::-1], expected)


@each(DETECTORS + STEPS)
def test_lost_pulses_filled_with_zeros_are_no_step_in_raw_counts(estimator):
    X, y = make_sea_clutter(30, 128, shape=None, random_state=0), np.arange(30) < 4
    is_live = np.abs(np.arange(128) - 4 * np.arange(30)[:, None]) > 10
    model = clone(estimator).fit(X, y)
    centred = (X - np.mean(X, axis=1, where=is_live, keepdims=True)) * is_live
    assert_close(output(model, (X + 137 + 137j) * is_live), output(model, centred))


def test_the_zeros_of_a_coarse_converter_are_samples():
    X = np.round(make_sea_clutter(30, 128, shape=None, random_state=0) + 0.7)
    powers = sr.EnergyDetector(0.1).fit(X).score_samples(X)
    np.testing.assert_allclose(powers, 10 * np.log10(X.var(axis=1)), atol=1e-9)


@each(DETECTORS[1:])
def test_rows_that_span_60_db_score_as_level_ones(estimator):
    X = make_sea_clutter(30, 128, clutter="correlated", random_state=0) + 5
    uneven = X * np.logspace(0, 3, 30)[:, None]
    assert_close(output(clone(estimator).fit(uneven), X * 1.12), output(clone(estimator).fit(X), X))


@each(DETECTORS)
@pytest.mark.parametrize("level", [0, 137 + 137j])
def test_blank_rows_raise_no_alarm_and_set_no_threshold(estimator, level):
    X = make_sea_clutter(60, 128, random_state=0) + level
    X[::3] = level
    detector = clone(estimator).fit(X)
    assert detector.n_negatives_ == 40
    assert not detector.predict(X[::3]).any()


@each(DETECTORS)
def test_real_samples_stored_as_complex_are_real(estimator):
    X = make_sea_clutter(30, 128, random_state=0)
    stored = X.real.astype(complex)
    expected = clone(estimator).fit(X.real).decision_function(X.real)
    assert_close(clone(estimator).fit(stored).decision_function(stored), expected)
    with pytest.raises(ValueError, match="fitted on complex input"):
        clone(estimator).fit(X).predict(stored)


def test_the_offset_of_a_spike_leaves_no_tone_in_the_lulls():
    X = make_sea_clutter(300, 512, shape=None, random_state=0)
    X[:, :128] *= 30
    power = np.abs(np.fft.fft(sr.ClutterWhitener().fit_transform(X))) ** 2 / 512
    # With the plain mean taken off, the bins beside zero hold several times the rest.
    assert power.mean(axis=0)[[-2, -1, 0, 1, 2]].max() < 1.5


def test_a_target_without_doppler_is_found_on_request():
    X = make_sea_clutter(120, 128, random_state=0)
    targets = inject_target(X[100:], -3, doppler=0.0, random_state=0)
    assert sr.FusionDetector(pfa=0.05, remove_offset=False).fit(X[:100]).predict(targets).all()


@each([*DETECTORS[:2], DETECTORS[-1]])
def test_shapes_that_cannot_be_read_are_named(estimator):
    with pytest.raises(ValueError, match="remove_offset=False"):
        clone(estimator).fit(np.arange(30.0)[:, None])
    with pytest.raises(ValueError, match="n_channels=4 needs a multiple"):
        clone(estimator).set_params(n_channels=4).fit(make_sea_clutter(30, 130, random_state=0))


def test_the_peak_over_white_channels_follows_the_gamma_law():
    X = make_sea_clutter(2000, 3 * 512, shape=None, random_state=0)
    mixing = np.array([[1, 0.9, 0], [0, 0.1j, 30], [0, 0, 2]])
    mixed = (X.reshape(-1, 3) @ mixing).reshape(X.shape)
    detector = sr.DopplerDetector(0.5, oversampling=1, n_reference=None, n_channels=3).fit(
        mixed[:2]
    )
    threshold = stats.gamma(3).ppf(0.5 ** (1 / 511))
    # Whitening by a row's own covariance trims the tail by about 6% at this length.
    assert 0.42 < np.mean(detector.score_samples(mixed) > threshold) < 0.53


@each(DETECTORS)
def test_channels_may_be_dead_or_repeated(estimator):
    X = make_sea_clutter(30, 128, random_state=0)
    targets = make_sea_clutter(5, 128, target="fixed", snr_db=20, random_state=1)
    train, test = (np.stack([x, 0 * x, x], axis=2).reshape(len(x), -1) for x in (X, targets))
    assert clone(estimator).set_params(n_channels=3).fit(train).predict(test).all()


def test_clutter_of_one_polarisation_leaves_the_other_free():
    sea = make_sea_clutter(400, 256, clutter="correlated", random_state=0)
    noise = make_sea_clutter(400, 512, shape=None, random_state=1)
    X = (10 * sea[..., None] * [1, 0.8j]).reshape(400, -1) + noise
    targets = inject_target(
        X[200:], -4, doppler=0.05, background_power=1, n_channels=2, random_state=0
    )
    joint = make_pipeline(sr.ClutterWhitener(n_channels=2), sr.ChirpDetector(0.5, n_channels=2))
    alone = make_pipeline(sr.ClutterWhitener(), sr.ChirpDetector(0.5)).fit(X[:, ::2])
    assert pd_of(joint.fit(X).score_samples, X[:200], targets, 0.02) > 0.8
    assert pd_of(alone.score_samples, X[:200, ::2], targets[:, ::2], 0.02) < 0.15


def test_four_measured_polarisations_halve_the_misses_of_the_best_one(data_dir):
    cell = loadmat(data_dir / "ipix_grimsby_19980226_214317_cell28.mat")
    pulses = np.hstack([cell[f"I{p}"] + 1j * cell[f"Q{p}"] for p in ("hh", "hv", "vh", "vv")])
    train, test = np.split(sliding_windows(pulses.reshape(1, -1), 128, n_channels=4).data, 2)
    targets = inject_target(test, -11, n_channels=4, random_state=0)
    four = sr.FusionDetector(pfa=0.05, n_channels=4).fit(train).score_samples
    vv = sr.FusionDetector(pfa=0.05).fit(train[:, 3::4]).score_samples
    misses_of_one = 1 - pd_of(vv, test[:, 3::4], targets[:, 3::4], 0.05)
    assert 1 - pd_of(four, test, targets, 0.05) < misses_of_one / 2


def test_a_threshold_from_kept_scores_equals_that_of_a_fit():
    X = make_sea_clutter(200, 64, random_state=0)
    detector = sr.DopplerDetector(0.5).fit(X[:2])
    detector.set_params(pfa=0.05).set_threshold(detector.score_samples(X))
    assert detector.threshold_ == pytest.approx(sr.DopplerDetector(0.05).fit(X).threshold_)
