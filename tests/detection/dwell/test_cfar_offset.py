"""A DC offset must change nothing for the default `CFARDetector`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from skradar import CFARDetector, DopplerFilterBank, cfar
from skradar.datasets import get_backgrounds, make_background


def dwells(name="even", **options):
    options |= get_backgrounds()[name]
    return make_background(60, n_pulses=8, dtype=np.complex64, random_state=0, **options)


def assert_alike(scores, expected):
    """Compare cells near the threshold. A mean of 100 cells errs by 0.3 dB of such an amplitude."""
    is_near = expected > -3
    assert abs(np.mean((scores - expected)[is_near])) < 0.2
    assert np.quantile(np.abs(scores - expected)[is_near], 0.9) < 0.9


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank(window="hann")]])
@pytest.mark.parametrize("offset", [1j, 5 + 3j, 2048 + 2048j])
@pytest.mark.parametrize("name", ["even", "edge", "blanked", "hann"])
def test_an_offset_changes_no_score(name, offset, steps):
    X, _ = dwells(name, n_targets=2, snr_db=[8, 50], doppler=0.0)
    raw = np.where(X != 0, X + offset, 0)
    chain = make_pipeline(*steps, CFARDetector())
    assert_alike(chain.fit(raw).decision_function(raw), chain.fit(X).decision_function(X))


def test_unsigned_counts_whose_offset_drifts():
    X = 5 * dwells(n_targets=1, snr_db=10)[0].real
    counts = np.round(X + np.linspace(2000, 2100, len(X))[:, None, None]).astype(np.uint16)
    with pytest.raises(ValueError, match="scale='amplitude'"):
        CFARDetector().fit(counts)
    detector = CFARDetector(scale="amplitude").fit(counts[0])
    assert_alike(detector.decision_function(counts), CFARDetector().fit(X[0]).decision_function(X))
    assert_array_equal(detector.detect(counts).detections.any(axis=2), detector.predict(counts))


def test_a_textbook_method_keeps_the_offset():
    X = dwells()[0][..., :1] + 5
    found = CFARDetector(method="ca", reference_step=1, n_integrated=1).fit(X).detect(X)
    expected = cfar(
        X[..., 0], pfa=1e-3, n_guard=2, n_reference=10, reference_step=1, scale="amplitude"
    )
    assert_allclose(found.threshold[..., 0], expected.threshold, rtol=1e-4)


def test_a_bad_value_is_still_reported():
    X = dwells()[0] + 5
    detector = CFARDetector().fit(X)
    X[3, 7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        detector.predict(X)


def test_a_large_offset_does_not_make_iq_real():
    X = dwells()[0]
    assert DopplerFilterBank().fit(X + 2048).dopplers_.min() < 0


@pytest.mark.parametrize("n_dwells", [40, 600])
@pytest.mark.parametrize("every", [None, 1, 30], ids=["converter", "still scene", "reflectors"])
def test_a_clutter_map_takes_off_what_does_not_change(n_dwells, every):
    rng, cells = np.random.default_rng(0), np.arange(40000 // n_dwells)
    X = make_background(n_dwells, n_cells=len(cells), n_pulses=4, random_state=0)[0]
    still = 30 * np.exp(2j * np.pi * rng.random(len(cells))) * (cells % (every or 1) == 0)
    X += still[:, None] if every else 2048 + 2048j
    detector = CFARDetector(5e-3, along="time").fit(X)
    assert 0.75 < detector.predict(X).mean() / 5e-3 < 1.25
    when = rng.integers(n_dwells, size=len(cells))
    X[when, cells] += 4
    alarms, reach = detector.predict(X), detector.dwell_reach_
    assert alarms[when, cells].mean() > 0.98
    assert_array_equal(detector.detect(X).detections.any(axis=2), alarms)
    if n_dwells > 2 * reach:
        assert_array_equal(detector.predict(X[reach:])[reach:], alarms[2 * reach :])
