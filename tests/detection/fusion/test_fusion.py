import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skradar import PPSA, CFARDetector, DopplerDetector, DopplerFilterBank, FusionDetector
from skradar.datasets import (
    inject_target,
    make_dwells,
    make_labelled_series,
    make_sea_clutter,
    sliding_windows,
)
from skradar.detection.fusion._combination import fit_combination, fit_surprise
from skradar.metrics import pd_at_pfa

TARGETS = ["fixed", "unknown", "chirp", "micro"]
N_PULSES = 256


def assert_pfa_holds(alarms, pfa, n_calibrated):
    rank = pfa * (n_calibrated + 1)
    low, high = stats.betabinom(alarms.size, rank, n_calibrated + 1 - rank).interval(0.999)
    assert low <= alarms.sum() <= high


def pd_of(detector, negatives, targets, pfa):
    scores = detector.decision_function(np.concatenate([negatives, targets]))
    return pd_at_pfa(np.arange(len(scores)) >= len(negatives), scores, pfa)


@pytest.fixture(scope="module")
def trained():
    X, y = make_labelled_series(
        1200, 120, N_PULSES, target=TARGETS, snr_db=(-15, -5), random_state=0
    )
    return FusionDetector(pfa=0.05).fit(X, y)


def test_default_members_hold_the_pfa_and_beat_the_fft(trained):
    negatives = make_sea_clutter(2000, N_PULSES, random_state=1)
    assert_pfa_holds(trained.predict(negatives), 0.05, 1200)
    targets = make_sea_clutter(120, N_PULSES, target=TARGETS, snr_db=-12, random_state=2)
    fft = DopplerDetector(0.05).fit(negatives)
    # With 120 targets, the difference of two rates has a deviation below 0.06.
    assert pd_of(trained, negatives, targets, 0.05) > pd_of(fft, negatives, targets, 0.05) + 0.12
    assert sum(trained.weights_.values()) == pytest.approx(1)


@pytest.mark.parametrize("snr_db", [0, 10, 20, 30])
def test_strong_targets_do_not_mask_themselves(trained, snr_db):
    targets = make_sea_clutter(16, N_PULSES, target=TARGETS, snr_db=snr_db, random_state=3)
    assert trained.predict(targets).all()
    # The coherent members need no help from the amplitude, but for FM, which in rows this short
    # can outrun every track.
    surprises = trained.member_surprises(targets[np.resize(TARGETS, 16) != "micro"])
    coherent = [surprises[name] for name in ("tone", "chirp", "quick_track")]
    assert np.max(coherent, axis=0).min() > 10


def test_workers_and_pickling_change_nothing(trained):
    X = make_sea_clutter(140, N_PULSES, random_state=4)
    copy = pickle.loads(pickle.dumps(trained)).set_params(n_jobs=2)
    np.testing.assert_array_equal(copy.decision_function(X), trained.decision_function(X))


def test_surprise_is_minus_the_log_survival():
    scale = fit_surprise(np.random.default_rng(0).exponential(3.0, 100_000))
    scores = np.array([0.5, 3.0, 12.0, 30.0])
    np.testing.assert_allclose(scale(scores), scores / 3, rtol=0.05)


def test_weights_follow_the_share_of_targets_that_each_member_finds():
    rng = np.random.default_rng(0)
    negatives, targets = rng.normal(size=(5000, 3)), rng.normal(size=(1000, 3))
    targets[:700, 0] += 6
    targets[700:, 1] += 6
    np.testing.assert_allclose(
        fit_combination(negatives, targets, 0.01).shares(targets), [0.7, 0.3, 0.0], atol=0.06
    )


def test_faint_evidence_is_added_up():
    rng = np.random.default_rng(0)
    draw = lambda shift: rng.normal(shift, size=(5000, 4))  # noqa: E731
    combination = fit_combination(draw(0), draw(1.5), 0.01)
    pd = np.mean(combination(draw(1.5)) > np.quantile(combination(draw(0)), 0.99))
    # The best rule, the plain sum, has a deflection of 3.
    assert pd > stats.norm.sf(stats.norm.isf(0.01) - 3) - 0.08


def test_any_classifiers_are_members_even_overfitting_or_tied():
    rng = np.random.default_rng(0)
    y = np.tile(["sea", "sea", "sea", "boat", "spill"], 400)
    X = rng.normal(size=(len(y), 4)) + 1.5 * (y != "sea")[:, None]
    members = [ExtraTreesClassifier(10, random_state=0), LogisticRegression()]
    fusion = FusionDetector(members, pfa=0.02, pos_label="boat", ignore_label="spill").fit(X, y)
    assert list(fusion.weights_) == ["extratreesclassifier", "logisticregression"]
    assert_pfa_holds(fusion.predict(rng.normal(size=(20_000, 4))) == "boat", 0.02, 1200)
    assert np.mean(fusion.predict(rng.normal(1.5, size=(1000, 4))) == "boat") > 0.75


def test_a_shared_front_end_runs_once_for_its_members():
    calls = []
    front_end = FunctionTransformer(np.conj)
    members = [make_pipeline(front_end, DopplerDetector(n_guard=n)) for n in (0, 1, 2)]
    X = make_sea_clutter(30, 32, random_state=0)
    fusion = FusionDetector(members, pfa=0.1).fit(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FunctionTransformer, "transform", lambda _, X: calls.append(1) or X)
        fusion.predict(X)
    assert len(calls) == 1


@pytest.mark.parametrize(("signature", "snr_db"), [("steady", -4), ("unknown", 0)])
def test_on_stacks_it_follows_the_better_chain(signature, snr_db):
    members = [make_pipeline(step, CFARDetector()) for step in (PPSA(), DopplerFilterBank())]
    scene = {"n_targets": 4, "signature": signature}
    X, y = make_dwells(100, **scene, snr_db=snr_db, random_state=0)
    fusion = FusionDetector(members, cv=2).fit(X, y)
    X, y = make_dwells(200, **scene, snr_db=snr_db, random_state=1)
    scores = fusion.decision_function(X)
    weaker, y_weaker = make_dwells(200, **scene, snr_db=snr_db - 1, random_state=1)
    for member in members:
        alone = member.fit(X[0]).decision_function(weaker)
        assert pd_at_pfa(y, scores, 1e-3) > pd_at_pfa(y_weaker, alone, 1e-3)
    assert_pfa_holds(scores[y == 0] > 0, 1e-3, fusion.n_negatives_)
    np.testing.assert_allclose(fusion.decision_function(X[3]), scores[3], atol=1e-3)


@pytest.mark.parametrize(("n_pulses", "n_members"), [(12, 3), (31, 3), (32, 7), (127, 7)])
def test_short_rows_leave_members_out(n_pulses, n_members):
    X, y = make_labelled_series(60, 20, n_pulses, target="fixed", snr_db=15, random_state=0)
    fusion = FusionDetector(pfa=0.05).fit(X, y)
    assert len(fusion.weights_) == n_members
    assert fusion.predict(X[y == 1]).all()


@pytest.mark.parametrize("labelled", [False, True])
def test_negatives_alone_are_enough_and_an_adc_offset_is_harmless(labelled):
    X = make_sea_clutter(100, 128, random_state=0) + 137
    fusion = FusionDetector(pfa=0.05).fit(X, np.zeros(100) if labelled else None)
    np.testing.assert_allclose(list(fusion.weights_.values()), 1 / 6)
    targets = make_sea_clutter(20, 128, target="unknown", snr_db=-3, random_state=1) + 137
    assert fusion.predict(targets).all()


@pytest.mark.parametrize(
    ("options", "shape", "y", "message"),
    [
        ({}, (50, 16), np.ones(50), "add target-free"),
        ({"pfa": 1e-4}, (50, 16), None, "at least 1000 negatives"),
        ({}, (50, 4, 16), None, "default members take series"),
        ({"estimators": []}, (50, 16), None, "list of estimators"),
        ({"estimators": [("a", DopplerDetector())] * 2}, (50, 16), None, "same name"),
        ({"estimators": [DopplerDetector()]}, (50, 4), None, "no reference bins"),
    ],
)
def test_bad_requests_are_refused(options, shape, y, message):
    with pytest.raises(ValueError, match=message):
        FusionDetector(**{"pfa": 0.1, **options}).fit(np.ones(shape), y)


def test_the_floating_target_of_the_hard_recording(data_dir, trained):
    halves = np.split(np.load(data_dir / "ipix_30_hh.npy"), 2, axis=1)
    train, test = (sliding_windows(half, 1024, step=512, labels=[1, 0]) for half in halves)
    fusion = clone(trained).fit(train.data, train.target, groups=train.groups)
    assert roc_auc_score(test.target, fusion.decision_function(test.data)) > 0.92


@pytest.mark.parametrize(("n_negatives", "n_targets", "n_pulses"), [(59, 25, 32), (199, 90, 256)])
def test_the_pfa_holds_on_average_with_few_examples(n_negatives, n_targets, n_pulses):
    n_fits, n_fresh, rates = 600 // n_negatives, 500, []
    scene = {"clutter": "correlated", "target": TARGETS, "snr_db": (-12, 0)}
    for seed in range(n_fits):
        X, y = make_labelled_series(n_negatives, n_targets, n_pulses, **scene, random_state=seed)
        fresh = make_sea_clutter(n_fresh, n_pulses, clutter="correlated", random_state=100 + seed)
        rates.append(FusionDetector(pfa=0.1).fit(X, y).predict(fresh).mean())
    deviation = np.sqrt(0.09 * (1 / (n_negatives + 2) + 1 / n_fresh) / n_fits)
    assert np.mean(rates) == pytest.approx(0.1, abs=3 * deviation)


@pytest.mark.parametrize("snr_db", [-5, 0, 30])
def test_a_few_targets_among_rows_without_labels_do_not_blind_it(snr_db):
    X, fresh = np.split(make_sea_clutter(2000, 128, random_state=0), 2)
    X[::100] = inject_target(X[::100], snr_db, background_power=1, random_state=0)
    fusion = FusionDetector(pfa=0.01).fit(X)
    assert set(np.flatnonzero(fusion.suspects_)) <= set(range(0, 1000, 100))
    assert_pfa_holds(fusion.predict(fresh), 0.01, 990)
    assert fusion.predict(inject_target(fresh[:100], -8, random_state=1)).mean() > 0.9


@pytest.mark.parametrize("name", ["ipix_17_hh.npy", "ipix_40_hh.npy"])
def test_the_spikes_of_a_real_sea_are_not_taken_for_targets(data_dir, name):
    clutter = np.load(data_dir / name)[-1].reshape(-1, 128)
    assert not FusionDetector(pfa=0.01).fit(clutter).suspects_.any()


@pytest.mark.filterwarnings("error:X .* feature names")
def test_pandas_output_changes_nothing(trained):
    X = make_sea_clutter(3, N_PULSES, random_state=0)
    expected = trained.decision_function(X)
    with config_context(transform_output="pandas"):
        np.testing.assert_array_equal(trained.decision_function(X), expected)


def test_a_frozen_member_is_left_as_it_is():
    X, y = make_labelled_series(200, 20, 32, snr_db=10, random_state=0)
    member = DopplerDetector(0.2).fit(make_sea_clutter(50, 32, random_state=1))
    fusion = FusionDetector([FrozenEstimator(member)], pfa=0.05).fit(X, y)
    assert member.pfa == 0.2
    assert fusion.predict(X[y == 1]).all()


@pytest.mark.parametrize("dtype", [np.complex64, np.int16])
def test_a_fit_does_not_copy_the_windows_of_a_mapped_recording(tmp_path, dtype):
    rng = np.random.default_rng(0)
    parts = rng.normal(137, 20, (2, 2**17, 2))
    samples = parts[..., 0] if dtype == np.int16 else parts @ [1, 1j]
    np.save(tmp_path / "cells.npy", samples.astype(dtype))
    recording = np.load(tmp_path / "cells.npy", mmap_mode="r")
    # As floating-point rows of their own, these would take 64 MiB.
    X = np.lib.stride_tricks.sliding_window_view(recording.ravel(), 512)[::16]
    fusion = FusionDetector(pfa=0.1, cv=[(np.arange(13_000), np.arange(14_000, 14_300))])
    tracemalloc.start()
    fusion.fit(X, np.arange(len(X)) % 3 == 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20
