import tracemalloc
from functools import partial

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skradar import CFARDetector, EnergyDetector
from skradar.datasets import inject_target, make_dwells, make_sea_clutter
from skradar.metrics import required_snr, theoretical_pd
from skradar.model_selection import detection_curve


def noise(n, random_state, shape=(4,)):
    return np.random.default_rng(random_state).normal(size=(n, *shape, 2)) @ [1, 1j] / np.sqrt(2)


def real_noise(n, random_state):
    return np.random.default_rng(random_state).normal(size=(n, 1))


def offset(X, snr_db, random_state):
    X += 10 ** (snr_db / 20)
    return X


def middle_cell(X, snr_db, random_state):
    X[:, 15] += 10 ** (snr_db / 20)
    return X


def test_series_follow_theory():
    options = {"n_trials": 20_000, "n_negatives": 400_000, "confidence": 0.999, "random_state": 0}
    curve = detection_curve(
        EnergyDetector(0.01, remove_offset=False), noise, offset, [6, -3, 0, 3], **options
    )
    assert curve.snr_db.tolist() == [-3, 0, 3, 6]
    assert_allclose(curve.pd, theoretical_pd(curve.snr_db, 0.01, n_integrated=4), atol=0.015)
    assert np.all((curve.pd_low < curve.pd) & (curve.pd < curve.pd_high))
    assert curve.measured_pfa.value == pytest.approx(0.01, rel=0.08)
    assert curve.measured_pfa.n_trials == 400_000
    assert curve.snr_at(0.9) == pytest.approx(required_snr(0.9, 0.01, n_integrated=4), abs=0.2)
    assert curve.snr_interval(0.9)[0] < curve.snr_at(0.9) < curve.snr_interval(0.9)[1]
    assert np.isnan([curve.snr_at(0.01), curve.snr_at(0.9999)]).all()


@pytest.mark.parametrize("recalibrate", [True, False])
def test_stacks_follow_theory(recalibrate):
    options = {"n_trials": 5000, "n_negatives": 300_000, "recalibrate": recalibrate}
    background = partial(noise, shape=(31, 1))
    curve = detection_curve(
        CFARDetector(method="ca"),
        background,
        middle_cell,
        [4, 8],
        pfa=0.01,
        random_state=0,
        **options,
    )
    assert_allclose(curve.pd, theoretical_pd([4, 8], 0.01, n_reference=10), atol=0.03)
    assert curve.measured_pfa.value == pytest.approx(0.01, rel=0.1)
    assert curve.n_trials.tolist() == [5000, 5000]


def test_the_packages_simulators_fit_as_they_are():
    clutter = partial(make_sea_clutter, n_pulses=32)
    curve = detection_curve(EnergyDetector(0.05), clutter, inject_target, [-30, 20], random_state=0)
    assert curve.pd[0] < 0.1 < 0.99 < curve.pd[1]
    dwells = partial(make_dwells, n_cells=40, n_pulses=2)

    def one_target(X, snr_db, random_state):
        return dwells(len(X), n_targets=1, snr_db=snr_db, random_state=random_state)

    clear = partial(dwells, n_targets=0)
    curve = detection_curve(CFARDetector(0.05), clear, one_target, [-30, 20], random_state=0)
    assert curve.pd[0] < 0.1 < 0.99 < curve.pd[1]
    with pytest.raises(ValueError, match="n_targets=0"):
        detection_curve(CFARDetector(), partial(dwells, n_targets=1), one_target, 0)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_classifier_reaches_the_gaussian_bound(frozen, recorded):
    model = LogisticRegression().fit([[0], [1]], [3, 7])
    model = FrozenEstimator(model) if frozen else make_pipeline(model)
    background = real_noise(10_000, 1) if recorded else real_noise
    options = {"pfa": 0.05, "n_trials": 10_000, "n_negatives": 20_000, "random_state": 0}
    curve = detection_curve(model, background, offset, [0, 6], **options)
    assert_allclose(curve.pd, norm.sf(norm.isf(0.05) - 10 ** (curve.snr_db / 20)), atol=0.03)
    assert curve.measured_pfa.value == pytest.approx(0.05, rel=0.15)


def test_a_recording_is_never_tested_on_what_was_trained_on():
    recording = np.random.default_rng(0).normal(size=(600, 5))
    before = recording.copy()
    model = KNeighborsClassifier(8, weights="distance")
    once = detection_curve(model, recording, offset, -20, pfa=0.1, random_state=0)
    assert once.pd[0] < 0.25
    assert 0.05 < once.measured_pfa.value < 0.15
    thrice = detection_curve(model, recording, offset, -20, pfa=0.1, n_trials=1800, random_state=0)
    assert (once.n_trials[0], thrice.n_trials[0]) == (600, 1800)
    assert_allclose(thrice.pd_high, once.pd_high)
    assert_array_equal(recording, before)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_the_back_end_does_not_change_the_result(backend):
    clutter = partial(make_sea_clutter, n_pulses=8)
    run = partial(detection_curve, EnergyDetector(0.01), clutter, inject_target, [0, 3])
    options = {"n_trials": 20_000, "n_negatives": 20_000, "random_state": 0}
    serial = run(**options)
    with parallel_config(backend):
        parallel = run(n_jobs=2, **options)
    assert_array_equal(parallel.pd, serial.pd)
    assert parallel.measured_pfa == serial.measured_pfa


def test_a_million_trials_take_the_memory_of_a_few_blocks(capsys):
    tracemalloc.start()
    options = {"pfa": 1e-3, "n_trials": 10**6, "n_negatives": 10**6, "random_state": 0}
    curve = detection_curve(GaussianNB(), real_noise, offset, 10, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert curve.n_trials[0] == 10**6
    assert peak < 3e6
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pfa": None}, "give pfa"),
        ({"snr_db": []}, "snr_db"),
        ({"snr_db": [np.nan]}, "snr_db"),
        ({"n_trials": 0}, "n_trials"),
        ({"n_negatives": 10}, "at least 100"),
        ({"target": "chirp"}, "must be a function"),
        ({"target": lambda X, snr_db, random_state: X[:1]}, "keep the shape"),
        ({"background": lambda n, random_state: np.zeros(n)}, "series or a stack"),
        ({"background": np.zeros(10)}, "background has shape"),
    ],
)
def test_bad_input_is_refused(changes, message):
    arguments = {"background": real_noise, "target": offset, "snr_db": 0, "pfa": 0.01}
    with pytest.raises(ValueError, match=message):
        detection_curve(GaussianNB(), **arguments | changes)


def test_groups_widen_the_intervals_of_a_recording_whose_rows_repeat():
    recording, groups = np.repeat(real_noise(400, 0), 9, axis=0), np.arange(3600) // 9
    run = partial(detection_curve, GaussianNB(), recording, offset, 3, pfa=0.1, random_state=0)
    plain, grouped = run(), run(groups=groups)
    widths = [
        [curve.pd_high[0] - curve.pd_low[0], curve.measured_pfa.high - curve.measured_pfa.low]
        for curve in (plain, grouped)
    ]
    # Nine copies make them three times as wide. Twenty blocks show a width to 16%.
    assert_allclose(np.divide(*widths[::-1]), 3, rtol=0.5)
    assert_array_equal(run(groups=groups, n_jobs=2).pd_low, grouped.pd_low)
