"""Targets whose echo lies in a row's mean, where the receiver's offset does too."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar.datasets import make_sea_clutter

OFFSET = 137 + 137j
Y = np.arange(300) % 3 == 0
FRESH = make_sea_clutter(1000, 128, shape=None, random_state=9)
DETECTORS = {
    "doppler": sr.DopplerDetector(0.05),
    "chirp": make_pipeline(sr.ClutterWhitener(window_length=32), sr.ChirpDetector(0.05)),
    "profile": sr.FalseAlarmControl(sr.DopplerProfileClassifier(), pfa=0.05, cv=2),
    "fusion": sr.FusionDetector(pfa=0.05, cv=2),
}
each = pytest.mark.parametrize("detector", DETECTORS.values(), ids=DETECTORS)


def echoes(n_rows, snr_db, max_bins, seed=0):
    """Tones of any phase, within so many bins of zero Doppler."""
    phase, bins = np.random.default_rng(seed).uniform(-1, 1, (2, n_rows, 1))
    return 10 ** (snr_db / 20) * np.exp(
        2j * np.pi * (phase + max_bins * bins * np.arange(128) / 128)
    )


def training(snr_db, max_bins):
    X = make_sea_clutter(len(Y), 128, shape=None, random_state=0)
    return X + Y[:, None] * echoes(len(Y), snr_db, max_bins)


@each
@pytest.mark.parametrize(("offset", "gain"), [(0, 1e-3), (OFFSET, 1)])
def test_labelled_targets_without_doppler_are_found(detector, offset, gain):
    model = clone(detector).fit(training(-5, 0) + offset, Y)
    assert model.predict(gain * (FRESH[:50] + echoes(50, -5, 0, 1)) + offset).mean() > 0.95
    # 200 negatives put the rate under 0.11, but for one time in a thousand.
    assert model.predict(gain * FRESH[:400] + offset).mean() < 0.11
    assert not model.predict(np.zeros(128, complex) + np.array([[0], [offset]])).any()


def test_the_steady_offset_is_measured_in_rows_that_span_60_db():
    gains = np.random.default_rng(0).permutation(np.logspace(-3, 0, len(Y)))[:, None]
    detector = sr.DopplerDetector(0.05).fit(gains * training(-5, 0) + OFFSET, Y)
    assert detector.offset_ == pytest.approx(OFFSET, abs=1e-3 / np.sqrt(128))


def test_each_channel_has_its_own_offset():
    X = np.stack([training(-5, 0) + 3, FRESH[:300] - 5j], axis=2)
    fusion = sr.FusionDetector(pfa=0.05, n_channels=2, cv=2).fit(X.reshape(300, -1), Y)
    np.testing.assert_allclose(fusion.offset_, [3, -5j], atol=0.03)
    assert fusion.predict(X[Y].reshape(100, -1)).mean() > 0.95


@pytest.mark.parametrize(
    "offset",
    [np.linspace(0, 1, len(Y))[:, None], np.where(Y, 1, 0)[:, None]],
    ids=["drift", "step"],
)
def test_an_offset_that_wanders_or_differs_by_class_is_no_evidence(offset):
    X = make_sea_clutter(len(Y), 128, shape=None, random_state=0)
    detector = sr.DopplerDetector(0.05).fit(X + offset, Y)
    assert detector.offset_ is None
    np.testing.assert_allclose(*map(detector.score_samples, (FRESH, FRESH + 1)), rtol=1e-3)


@each
def test_slow_targets_keep_their_means_while_offset_and_gain_move(detector):
    model = clone(detector).fit(training(-9, 1.5) + OFFSET, Y)
    score = getattr(model, "score_samples", model.decision_function)
    threshold = np.quantile(score(FRESH + OFFSET), 0.95)
    moved = [FRESH + OFFSET + drift for drift in (0.2, 0.4j, 30)] + [1.12 * (FRESH + OFFSET)]
    assert max(np.mean(score(X) > threshold) for X in moved) < 0.1


def test_the_mean_of_a_slow_target_adds_to_its_detections():
    targets = FRESH + echoes(1000, -11, 1, 1)
    pds = []
    for remove_offset in ("auto", True):
        model = sr.DopplerDetector(0.05, n_reference=None, remove_offset=remove_offset)
        score = model.fit(training(-9, 1) + OFFSET, Y).score_samples
        pds.append(np.mean(score(targets + OFFSET) > np.quantile(score(FRESH + OFFSET), 0.95)))
    # On the same rows, the difference has a deviation of 0.01.
    assert pds[0] > pds[1] + 0.04


def test_a_known_offset_needs_no_labels():
    fusion = sr.FusionDetector(pfa=0.05, remove_offset=OFFSET).fit(FRESH[:100] + OFFSET)
    assert fusion.predict(FRESH[100:120] + echoes(20, -5, 0) + OFFSET).all()


@pytest.mark.parametrize("remove_offset", ["yes", None, np.nan, [1, 2]])
def test_an_offset_that_cannot_be_read_is_refused(remove_offset):
    with pytest.raises(ValueError, match="remove_offset must be 'auto'"):
        sr.DopplerDetector(0.5, remove_offset=remove_offset).fit(FRESH[:9])


@each
def test_nan_is_named_by_its_place_in_the_whole_input(detector):
    X = np.tile(FRESH, (3, 1))
    X[2900, 5] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(2900, 5\)"):
        clone(detector).fit(training(0, 9), Y).predict(X)
