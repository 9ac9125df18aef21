import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom
from sklearn.pipeline import make_pipeline

from skradar import PPSA, CFARDetector, DopplerFilterBank
from skradar.datasets import make_dwells
from skradar.detection import cfar


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def clear(X):
    return np.zeros(X.shape[:-1], dtype=int)


@pytest.mark.parametrize("method", ["ca", "go", "so", "os"])
@pytest.mark.parametrize("is_complex", [True, False])
def test_pfa_is_per_cell_over_all_channels(method, is_complex):
    X = noise(0, 1500, 40, 6) * np.logspace(0, 5, 6)
    X = X if is_complex else X.real
    alarms = CFARDetector(0.02, method=method).fit(X[0]).predict(X)
    for cells in (alarms, alarms[:, [0, -1]]):
        low, high = binom.interval(1 - 1e-4, cells.size, 0.02)
        assert low <= cells.sum() <= high


@pytest.mark.parametrize("method", ["ca", "go", "so", "os"])
def test_a_stack_equals_its_dwells_and_the_function(method):
    X = noise(1, 70, 60, 9)
    detector = CFARDetector(0.05, method=method).fit(X)
    scores = detector.decision_function(X)
    assert_array_equal(scores, [detector.decision_function(dwell) for dwell in X])
    assert_allclose(scores, detector.decision_function(np.asfortranarray(X) * 1e-200j), atol=1e-9)
    assert_array_equal(detector.predict(X), scores > 0)
    expected = cfar(X.swapaxes(1, 2), pfa=1 - 0.95 ** (1 / 9), method=method, scale="amplitude")
    result = detector.detect(X)
    assert_allclose(result.threshold, expected.threshold.swapaxes(1, 2))
    assert_allclose(result.noise, expected.noise.swapaxes(1, 2))
    assert_array_equal(result.detections.any(axis=2), scores > 0)


def test_targets_are_grouped_over_channels():
    X = np.ones((60, 4), dtype=complex)
    X[20, 0], X[21, 3], X[45, 1] = 30, 100, 10
    targets = CFARDetector().fit(X).detect(X).targets()
    assert targets.position.tolist() == [[21, 3], [45, 1]]
    assert_allclose(targets.snr_db, [40, 20])


def test_non_negative_input_needs_a_declared_scale():
    power = np.abs(noise(2, 200, 3)) ** 2
    for y in (None, clear(power)):
        with pytest.raises(ValueError, match=r"scale=.*n_integrated"):
            CFARDetector(1e-4).fit(power, y)
    expected = CFARDetector().fit(noise(2, 200, 3)).decision_function(noise(2, 200, 3))
    for scale, X in [("power", power), ("magnitude", power**0.5), ("db", 10 * np.log10(power))]:
        assert_allclose(CFARDetector(scale=scale).fit(X).decision_function(X), expected)


@pytest.mark.parametrize(("exponent", "n_summed"), [(1, 1), (2, 1), (2, 16)])
def test_labels_settle_an_undeclared_scale_at_the_edges_too(exponent, n_summed):
    rng = np.random.default_rng(3)
    X, fresh = rng.gamma(n_summed, size=(2, 6000, 30, 1)) ** (exponent / 2)
    detector = CFARDetector(0.01).fit(X, clear(X))
    alarms = detector.predict(fresh)
    assert 0.008 < alarms.mean() < 0.012
    assert 0.006 < alarms[:, [0, -1]].mean() < 0.014


def test_labels_keep_a_threshold_that_holds_even_among_strong_targets():
    X = noise(4, 400, 100, 1)
    y = clear(X)
    y[:, 10::20] = 1
    X[y == 1] *= 100
    detector = CFARDetector(0.01).fit(X, y)
    assert (detector.calibration_, detector.threshold_) == ("analytic", 0)
    assert detector.pfa_interval_[0] < 0.01 < detector.pfa_interval_[1]
    assert detector.n_negatives_ == 400 * 95


@pytest.mark.parametrize("fault", ["spiky", "correlated cells", "correlated channels"])
def test_labels_replace_a_threshold_that_fails(fault):
    X = noise(5, 1000, 100, 4)
    if fault == "spiky":
        X *= np.sqrt(np.random.default_rng(6).gamma(0.5, size=(1000, 100, 1)))
    elif fault == "correlated cells":
        X = np.repeat(X[:, :25], 4, axis=1)
    else:
        X = X[..., :1] + 0.1 * X
    train, fresh = X[:500], X[500:]
    detector = CFARDetector(0.01, method="ca", reference_step=1)
    assert not 0.005 < detector.fit(train).predict(fresh).mean() < 0.015
    detector.fit(train, clear(train))
    assert detector.calibration_ == "empirical"
    assert 0.007 < detector.predict(fresh).mean() < 0.013
    assert_array_equal(detector.detect(fresh).detections.any(axis=2), detector.predict(fresh))


def test_the_ppsa_chain_holds_its_pfa_in_spiky_clutter():
    scene = {"scene": "noise", "n_pulses": 6, "clutter_shape": 0.5}
    X, y = make_dwells(200, n_targets=1, snr_db=20, random_state=0, **scene)
    fresh, _ = make_dwells(300, n_targets=0, random_state=1, **scene)
    chain = make_pipeline(PPSA(), CFARDetector(pfa=2e-3)).fit(X, y)
    assert 0.5 < chain.predict(fresh).mean() / 2e-3 < 1.5


def test_text_labels_and_ignored_cells():
    X = noise(7, 50, 60, 2)
    y = np.full((50, 60), "sea", dtype=object)
    X[:, 30:32] += 30
    y[:, 30], y[:, 31] = "boat", "spill"
    detector = CFARDetector(0.01, pos_label="boat", ignore_label="spill").fit(X, y)
    detector = pickle.loads(pickle.dumps(detector))
    predicted = detector.predict(X)
    assert detector.calibration_ == "analytic"
    assert set(predicted[:, 30]) == {"boat"}
    assert detector.score(X, y) == np.mean((predicted == y)[y != "spill"])
    assert detector.score(X, y, np.arange(50) < 10) == detector.score(X[:10], y[:10])
    with pytest.raises(ValueError, match="pos_label"):
        CFARDetector(ignore_label="spill").fit(X, y)


def test_blanked_cells_score_finitely_and_do_not_lower_the_threshold():
    X = noise(8, 300, 100, 2)
    X[:, :50] = 0
    detector = CFARDetector(0.01).fit(X, clear(X))
    assert detector.calibration_ == "analytic"
    assert np.isfinite(detector.decision_function(X)).all()
    assert not detector.predict(X)[:, :50].any()


def test_a_memory_mapped_stack_is_read_in_blocks(tmp_path):
    np.save(
        tmp_path / "x.npy", np.random.default_rng(9).integers(-99, 99, (3000, 200, 30), np.int16)
    )
    X = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    CFARDetector().fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 3


def test_bad_input_is_refused():
    X = noise(10, 3, 40, 2)
    detector = CFARDetector().fit(X)
    spoilt = X.copy()
    spoilt[2, 7, 1] = np.nan
    for call, message in [
        (lambda: detector.predict(spoilt), r"NaN at index \(2, 7, 1\)"),
        (lambda: detector.predict(X[:, :4]), "no reference cells"),
        (lambda: detector.predict(X[..., :1]), "expecting 2 features"),
        (lambda: detector.predict(np.abs(X)), "fitted on complex"),
        (lambda: CFARDetector().fit(X, [0, 1, 0]), r"shape \(3, 40\)"),
        (lambda: CFARDetector().fit(X, clear(X) + 1), "one class"),
        (lambda: CFARDetector().fit(X.real - 90), "scale='db'"),
        (lambda: CFARDetector(pfa=1).fit(X), "pfa"),
        (lambda: CFARDetector(scale="power").fit(X), "Complex"),
        (lambda: CFARDetector(n_guard=(1, 1)).fit(X), "n_guard"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("dopplers", [[-0.3, 0.2], [0.1, 0.1 + 3 / 32], [0.23]])
@pytest.mark.parametrize("window", [None, "hann"])
def test_each_doppler_of_a_cell_is_one_target(dopplers, window):
    X = noise(11, 100, 32)
    X[40] += 10 * np.exp(2j * np.pi * np.outer(dopplers, np.arange(32))).sum(axis=0)
    bank = DopplerFilterBank(window=window).fit(X)
    outputs = bank.transform(X)
    position = CFARDetector(1e-6).fit(outputs).detect(outputs).targets().position
    assert set(position[:, 0]) == {40}
    assert_allclose(bank.dopplers_[position[:, 1]], dopplers, atol=1 / 64)
    if len(dopplers) == 1:
        assert CFARDetector(1e-6).fit(X).detect(X).targets().position[:, 0].tolist() == [40]


def test_a_measured_reflector_is_placed_on_its_peak(data_dir):
    outputs = DopplerFilterBank().fit_transform(np.load(data_dir / "mmwave_frame.npy"))
    position = CFARDetector(1e-6).fit(outputs).detect(outputs).targets().position.tolist()
    for cell in (41, 107):
        assert [place for place in position if place[0] == cell] == [
            [cell, abs(outputs[cell]).argmax()]
        ]


def test_workers_and_progress_change_nothing(capsys):
    X = noise(12, 300, 128, 16) + 2
    expected = CFARDetector().fit(X).decision_function(X)
    detector = CFARDetector(n_jobs=2, verbose=True).fit(X)
    assert_array_equal(detector.decision_function(X), expected)
    assert "CFARDetector" in capsys.readouterr().err
    X[290, 7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(290, 7, 1\)"):
        detector.predict(X)
