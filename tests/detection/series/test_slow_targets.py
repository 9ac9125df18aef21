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


def over_a_steady_offset(detector):
    keys = [key for key in detector.get_params() if key.endswith("remove_offset")]
    keys = ["remove_offset"] if "remove_offset" in keys else keys
    return clone(detector).set_params(**dict.fromkeys(keys, "steady"))


def training(snr_db, max_bins):
    X = make_sea_clutter(len(Y), 128, shape=None, random_state=0)
    return X + Y[:, None] * echoes(len(Y), snr_db, max_bins)


@each
@pytest.mark.parametrize(("offset", "gain"), [(0, 1e-3), (OFFSET, 1)])
def test_targets_without_doppler_are_found_over_a_steady_offset(detector, offset, gain):
    model = over_a_steady_offset(detector).fit(training(-5, 0) + offset, Y)
    assert model.predict(gain * (FRESH[:50] + echoes(50, -5, 0, 1)) + offset).mean() > 0.95
    # 200 negatives put the rate under 0.11, but for one time in a thousand.
    assert model.predict(gain * FRESH[:400] + offset).mean() < 0.11
    assert not model.predict(np.zeros(128, complex) + np.array([[0], [offset]])).any()


def test_the_steady_offset_is_measured_in_rows_that_span_60_db():
    gains = np.random.default_rng(0).permutation(np.logspace(-3, 0, len(Y)))[:, None]
    detector = sr.DopplerDetector(0.05, remove_offset="steady")
    detector.fit(gains * training(-5, 0) + OFFSET, Y)
    assert detector.offset_ == pytest.approx(OFFSET, abs=1e-3 / np.sqrt(128))


def test_each_channel_has_its_own_offset():
    X = np.stack([training(-5, 0) + 3, FRESH[:300] - 5j], axis=2)
    fusion = sr.FusionDetector(pfa=0.05, n_channels=2, remove_offset="steady", cv=2)
    fusion.fit(X.reshape(300, -1), Y)
    np.testing.assert_allclose(fusion.offset_, [3, -5j], atol=0.03)
    assert fusion.predict(X[Y].reshape(100, -1)).mean() > 0.95


@each
@pytest.mark.parametrize("max_bins", [0, 1.5, 9])
@pytest.mark.filterwarnings("ignore:Many of the labelled targets")
def test_no_drift_changes_a_score_whatever_the_labels(detector, max_bins):
    model = clone(detector).fit(training(-5, max_bins) + OFFSET, Y)
    raw = FRESH[:100] + OFFSET
    scores = model.decision_function(raw)
    for moved in (raw + 0.2, raw + np.linspace(0, 30j, 100)[:, None], 1.12 * raw):
        np.testing.assert_allclose(model.decision_function(moved), scores, atol=0.02 * scores.std())


@each
def test_labelled_targets_that_the_mean_takes_with_it_are_named(detector):
    with pytest.warns(UserWarning, match="remove_offset='steady'"):
        clone(detector).fit(training(-5, 0) + OFFSET, Y)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (FRESH[:300] + Y[:, None], Y),
        (training(10, 0) + np.linspace(0, 0.3, len(Y))[:, None], Y),
        (FRESH[:41] + (np.arange(41) == 7)[:, None], np.arange(41) == 7),
    ],
    ids=["one phase", "drifting offset", "one target"],
)
def test_still_targets_of_any_kind_are_named_once(X, y):
    with pytest.warns(UserWarning, match="no Doppler") as caught:
        sr.FusionDetector(pfa=0.05, cv=2).fit(X, y)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_moving_targets_a_drift_and_a_choice_draw_no_warning():
    sr.DopplerDetector(0.05).fit(training(0, 30) + OFFSET, Y)
    sr.DopplerDetector(0.05).fit(FRESH[:300] + np.linspace(0, 1, len(Y))[:, None], Y)
    sr.FusionDetector(pfa=0.05, remove_offset=True, cv=2).fit(training(0, 0), Y)


def test_the_mean_of_a_slow_target_adds_to_its_detections():
    targets = FRESH + echoes(1000, -11, 1, 1)
    pds = []
    for remove_offset in ("steady", True):
        model = sr.DopplerDetector(0.05, n_reference=None, remove_offset=remove_offset)
        score = model.fit(training(-9, 1) + OFFSET, Y).score_samples
        pds.append(np.mean(score(targets + OFFSET) > np.quantile(score(FRESH + OFFSET), 0.95)))
    # On the same rows, the difference has a deviation of 0.01.
    assert pds[0] > pds[1] + 0.04


@pytest.mark.parametrize("remove_offset", [OFFSET, "steady"])
def test_a_steady_offset_needs_no_labels(remove_offset):
    fusion = sr.FusionDetector(pfa=0.05, remove_offset=remove_offset).fit(FRESH[:100] + OFFSET)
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
