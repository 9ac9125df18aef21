"""The matrix of backgrounds by chains, and what else `CFARDetector` must withstand by default."""

from functools import lru_cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.stats import poisson
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar import CFARDetector, DopplerFilterBank
from skradar.datasets import get_backgrounds, make_background, make_dwells, split_dwells

BACKGROUNDS = get_backgrounds()
STEPS = {
    "alone": [],
    "bank": [sr.DopplerFilterBank(window="hann")],
    "canceller": [sr.PulseCanceller()],
    "integrator": [sr.NoncoherentIntegrator()],
    "ppsa": [sr.PPSA()],
}


def dwells(n_dwells, seed=0, **options):
    return make_background(n_dwells, dtype=np.complex64, random_state=seed, **options)


@lru_cache(maxsize=1)
def background(name):
    return dwells(120, n_pulses=8, **BACKGROUNDS[name])[0]


def assert_rate(alarms, pfa, low=0.5, high=1.5):
    """Allow for the counting error of alarms, which may come in twos."""
    expected = alarms.size * pfa / 2
    assert poisson.ppf(1e-3, low * expected) <= alarms.sum() / 2, alarms.mean() / pfa
    assert alarms.sum() / 2 <= poisson.isf(1e-3, high * expected), alarms.mean() / pfa


@pytest.mark.parametrize("chain", STEPS)
@pytest.mark.parametrize("name", BACKGROUNDS)
def test_every_chain_holds_its_pfa_on_every_background(name, chain):
    X = background(name)
    detector = make_pipeline(*STEPS[chain], CFARDetector(5e-3)).fit(X[:50])
    assert_rate(detector.predict(X[50:])[:, X[0].any(axis=1)], 5e-3, 0.7, 1.4)


@pytest.mark.parametrize("pfa", [1e-2, 1e-6])
@pytest.mark.parametrize("name", ["even", "steep slope", "edge", "blanked", "hann", "oversampled"])
def test_any_pfa_holds_on_a_background_that_changed_since_the_fit(name, pfa):
    # Given a threshold, the chance of an alarm is known, which measures even 1e-6.
    options = BACKGROUNDS[name]
    fitted_on = {key: options[key] for key in ("taper", "oversample") if key in options}
    detector = CFARDetector(pfa).fit(1e4 * dwells(2, **fitted_on)[0])
    level = np.ones(256) * np.logspace(options.get("slope_db", 0) / 10, 0, 256)
    level[128:] *= 10 ** (options.get("edge_db", 0) / 10)
    X = dwells(200, 2, **options)[0]
    chances = np.exp(-(detector.detect(X).threshold ** 2) / level[:, None]).sum(axis=2)
    assert 0.6 < chances[X.any(axis=2)].mean() / pfa < 1.5


@pytest.mark.parametrize("name", ["steep slope", "edge", "hann", "combined"])
def test_a_weak_target_keeps_its_pd(name):
    X, y = dwells(150, n_targets=1, snr_db=6, **BACKGROUNDS[name])
    chain = make_pipeline(sr.DopplerFilterBank(), CFARDetector()).fit(X[:20])
    assert chain.predict(X)[y == 1].mean() > 0.9


def test_even_noise_costs_nothing_over_cell_averaging():
    X = dwells(40)[0]
    auto, textbook = CFARDetector().fit(X), CFARDetector(method="ca", n_reference=16).fit(X)
    assert not auto.spiky_.any()
    assert abs(np.mean(auto.score_samples(X) - textbook.score_samples(X))) < 0.02


def test_clutter_that_starts_abruptly_and_falls_steeply_is_no_target():
    X, _ = make_dwells(30, scene="airborne", n_targets=0, gamma_db=-20, random_state=0)
    assert_rate(CFARDetector(1e-2).fit(X[0]).predict(X), 1e-2)


@pytest.mark.parametrize("name", ["even", "slope", "hann", "hamming, oversampled"])
@pytest.mark.parametrize(
    "targets",
    [
        {"cells": [100], "target_length": 8, "snr_db": 40},
        {"cells": [0], "target_length": 8, "snr_db": 40},
        {"cells": [100, 104, 108], "snr_db": 30},
    ],
)
def test_extended_targets_and_convoys_are_found(name, targets):
    X, y = dwells(10, **BACKGROUNDS[name], **targets)
    found = np.array([CFARDetector(1e-6).fit_predict(dwell) for dwell in X])
    # Cells of one resolution cell add up, and may cancel.
    assert found[y == 1].mean() > (0.75 if "oversampled" in name else 0.95)
    assert (found & y).any(axis=1).all()


@pytest.mark.parametrize(("n_dwells", "n_targets"), [(1, 3), (1, 8), (60, 1), (60, 8)])
@pytest.mark.parametrize("snr_db", [9, 15, 40])
def test_targets_in_gaussian_noise_are_no_tail(n_dwells, n_targets, snr_db):
    X, _ = dwells(n_dwells, n_targets=n_targets, snr_db=snr_db)
    assert not CFARDetector().fit(X).channel_gains_db_.any()


@pytest.mark.parametrize("name", ["k 0.3", "pareto", "lognormal"])
def test_unlabelled_targets_hardly_move_a_spiky_threshold(name):
    options = BACKGROUNDS[name] | {"n_pulses": 4}
    detector = CFARDetector().fit(dwells(100, n_targets=1, snr_db=35, **options)[0])
    margins = detector.decision_function(dwells(400, 1, **options)[0])
    assert detector.calibration_ == "tail"
    assert abs(np.quantile(margins, 1 - 1e-3)) < 2
    assert detector.pfa_interval_[0] < np.mean(margins > 0) < min(detector.pfa_interval_[1], 3e-3)


@pytest.mark.parametrize("has_labels", [False, True])
def test_clear_doppler_bins_keep_their_sensitivity(has_labels):
    options = BACKGROUNDS["narrow k 1"] | {"n_targets": 1, "snr_db": 5, "doppler": 0.4}
    X, y = dwells(200, **options)
    chain = make_pipeline(sr.DopplerFilterBank(window="hann"), CFARDetector())
    alarms = chain.fit(X[:100], y[:100] if has_labels else None).predict(X[100:])
    gains = chain[-1].channel_gains_db_[np.abs(chain[0].dopplers_).argsort()]
    assert gains[0] > 4
    assert gains[-8:].max() < 0.5
    assert alarms[y[100:] == 1].mean() > 0.95
    assert_rate(alarms[y[100:] == 0], 1e-3)


@pytest.mark.parametrize("options", [{}, {"texture": "k"}, {"texture": "k", "texture_shape": 8}])
def test_the_interval_of_one_dwell_is_honest(options):
    X = dwells(230, n_pulses=4, **options)[0]
    detectors = [CFARDetector(2e-3).fit(dwell) for dwell in X[:30]]
    rates = np.array([detector.predict(X[30:]).mean() for detector in detectors])
    low, high = np.transpose([detector.pfa_interval_ for detector in detectors])
    assert np.mean((low <= rates) & (rates <= high)) >= 0.85
    assert np.median(rates) < (5 if "texture_shape" in options else 2) * 2e-3


def test_real_samples_powers_and_decibels_are_handled_or_refused():
    X = dwells(60, n_pulses=4)[0]
    decibels = 20 * np.log10(np.abs(X))
    for values in (X.real + 0j, 1j * X.real, decibels, decibels + 90, np.abs(X[..., :1])):
        assert_rate(CFARDetector(1e-2).fit(values[:8]).predict(values), 1e-2, 0.85, 1.15)
    for values, scale in [
        (np.abs(X) ** 2 + 0j, "auto"),
        (decibels, "amplitude"),
        (np.abs(X) ** 2 - 1, "auto"),
    ]:
        with pytest.raises(ValueError, match="lopsided"):
            CFARDetector(scale=scale).fit(values)
    with pytest.raises(ValueError, match="stored as complex"):
        CFARDetector().fit(X).predict(X.real + 0j)


@pytest.mark.parametrize("n_pulses", [8, 32])
def test_measured_receiver_noise(data_dir, n_pulses):
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    stack = split_dwells(echoes, n_pulses)
    assert_rate(CFARDetector().fit(stack[::2]).predict(stack[1::2]), 1e-3, 0.8, 1.2)


def sea_texture(data_dir, recording):
    series = np.load(data_dir / f"ipix_{recording}_hh.npy")[-1]
    return np.mean(np.abs(series - series.mean()).reshape(-1, 64) ** 2, axis=1)


@pytest.mark.parametrize("recording", ["17", "30", "40"])
def test_the_textures_of_real_seas(data_dir, recording):
    X = dwells(400, n_pulses=4, texture=sea_texture(data_dir, recording))[0]
    assert_rate(CFARDetector().fit(X[:100]).predict(X[100:]), 1e-3, 0.7, 1.3)


@pytest.mark.parametrize("name", ["even", "steep slope", "edge", "blanked", "hann", "k 1"])
def test_a_clutter_map_holds_its_pfa_over_uneven_cells(name):
    levels = 10 ** np.random.default_rng(0).uniform(0, 3, (150, 1))
    X = dwells(150, n_pulses=2, **BACKGROUNDS[name])[0].swapaxes(0, 1) * levels
    alarms = CFARDetector(3e-3, along="time").fit(X[:, :75]).predict(X[:, 75:])
    assert_rate(alarms[X[:, 0].any(axis=1)], 3e-3, 0.8, 1.2)


def test_a_clutter_map_keeps_a_lingering_target_and_can_be_read_in_blocks():
    X = dwells(700, n_cells=20, n_pulses=4)[0]
    X[250:290, 7] *= 30
    detector = CFARDetector(1e-6, along="time").fit(X)
    alarms, reach = detector.predict(X), detector.dwell_reach_
    assert alarms[250:290, 7].all()
    assert alarms.sum() == 40
    assert_allclose(
        detector.score_samples(X[reach:])[reach:], detector.score_samples(X)[2 * reach :]
    )
    assert_array_equal(detector.detect(X).detections.any(axis=2), alarms)
    with pytest.raises(ValueError, match="give a stack"):
        detector.predict(X[0])


@pytest.mark.parametrize("n_scans", [8, 16, 25, 32])
def test_a_clutter_map_follows_a_ball_carried_indoors(data_dir, n_scans):
    scans = loadmat(data_dir / "uwb_node101.mat")["scn"]["scn"].ravel()
    stack = split_dwells(np.array([scan.ravel() for scan in scans], float).T, n_scans)
    chain = make_pipeline(sr.PulseCanceller(), CFARDetector(1e-6, along="time"))
    alarms = chain.fit_predict(stack)
    assert alarms[50 // n_scans : 750 // n_scans].any(axis=1).mean() >= 0.9
    assert alarms[800 // n_scans :].sum() <= 1


def test_a_texture_that_spans_cells_is_spiky_too():
    chirp = np.exp(0.5j * np.pi * (np.arange(16) - 7.5) ** 2 / 16)
    X = dwells(160, **BACKGROUNDS["k 0.3"])[0]
    chain = make_pipeline(sr.PulseCompressor(chirp, window="hamming"), CFARDetector(3e-3))
    assert_rate(chain.fit(X[:60]).predict(X[60:]), 3e-3)


def test_a_wide_target_that_keeps_its_place_is_no_texture():
    X = dwells(80, n_cells=20, n_pulses=8)[0]
    X[:, 3:8] *= 10 ** np.random.default_rng(0).uniform(0.7, 1.6, (80, 5, 1))
    assert CFARDetector(1e-4).fit_predict(X)[:, 3:8].any(axis=1).mean() > 0.95


def test_unequal_gains_of_i_and_q():
    X = dwells(200)[0]
    X = 1.4 * X.real + 1j * (X.imag + 0.14 * X.real)
    assert_rate(CFARDetector().fit(X[0]).predict(X), 1e-3, 0.7, 1.2)


def test_a_texture_that_the_measured_looks_hide_is_not_taken_for_targets():
    # In this draw the shoulder, which is the only sign left after integration, is unusually low.
    X, _ = make_background(500, texture="lognormal", dtype=np.complex64, random_state=1015)
    chain = make_pipeline(sr.NoncoherentIntegrator(), CFARDetector(1e-3)).fit(X[:100])
    # Counting and the fitted tail give a standard error of 0.22.
    assert 0.35 < chain.predict(X[100:]).mean() / 1e-3 < 1.65


def test_the_coarse_steps_of_real_noise_are_not_taken_for_unequal_gains(data_dir):
    # Its Q has nine levels, though I and Q have the same power and are uncorrelated.
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    assert abs(np.mean(echoes**2)) < 0.03 * np.mean(np.abs(echoes) ** 2)
    stack = split_dwells(echoes, 8)
    detector = CFARDetector().fit(stack[:1000])
    assert detector.n_integrated_ > 0.95
    assert_rate(detector.predict(stack[1000:]), 1e-3, 0.8, 1.2)


@pytest.mark.parametrize("step", [sr.PulseCanceller(), sr.DopplerFilterBank(window="hann")])
def test_what_a_filter_leaves_of_narrow_pareto_clutter_is_no_target(step):
    options = BACKGROUNDS["narrow"] | {"texture": "pareto", "texture_shape": 2}
    X = step.fit_transform(dwells(400, 3, **options)[0])
    rates = [CFARDetector().fit(part).predict(X).mean() for part in np.split(X, 4)]
    # Four fits and the count have a standard error of 0.14 between them.
    assert 0.6e-3 < np.mean(rates) < 1.4e-3


@pytest.mark.parametrize("snr_db", [16, 22, 26])
@pytest.mark.parametrize("recording", ["30", "40"])
def test_targets_near_a_real_seas_threshold_are_told_by_their_doppler(data_dir, recording, snr_db):
    texture = sea_texture(data_dir, recording)
    detector = CFARDetector().fit(dwells(100, n_targets=1, snr_db=snr_db, texture=texture)[0])
    margins = detector.decision_function(dwells(200, 1, texture=texture)[0])
    assert abs(np.quantile(margins, 1 - 1e-3)) < 2


@pytest.mark.parametrize("step", [sr.PulseCanceller(), sr.DopplerFilterBank()])
def test_the_bump_in_a_narrow_real_seas_tail_is_no_target(data_dir, step):
    X = dwells(300, texture=sea_texture(data_dir, "30"), **BACKGROUNDS["narrow"])[0]
    X = step.fit_transform(X)
    assert_rate(CFARDetector().fit(X[:100]).predict(X[100:]), 1e-3, 0.7, 1.3)


def test_a_converters_level_at_the_mean_of_q_is_no_imbalance():
    X = dwells(60)[0]
    coarse = np.round(X.imag / 0.8)
    assert CFARDetector().fit(X.real + 1j * coarse * X.real.std() / coarse.std()).n_integrated_ == 1


@pytest.mark.parametrize("level_db", [8 * (np.arange(256) // 32 % 3), 6 * np.sin(np.r_[:256] / 12)])
def test_the_level_of_summed_powers_is_no_correlation(level_db):
    powers = np.sum(np.abs(dwells(300)[0]) ** 2, axis=2) * 10 ** (level_db / 10)
    detector = CFARDetector().fit(powers[:100, :, None])
    assert detector.reference_step_ == 1
    assert_rate(detector.predict(powers[100:, :, None]), 1e-3)


def test_a_stretch_of_few_independent_cells_is_no_target():
    X, _ = make_background(300, taper="hamming", oversample=2, random_state=0)
    powers = np.sum(np.abs(X) ** 2, axis=2, keepdims=True)
    powers *= 10 ** (0.8 * (np.arange(256) // 32 % 3))[:, None]
    assert_rate(CFARDetector().fit(powers[:100]).predict(powers[100:]), 1e-3)


def test_a_short_patch_that_fades_as_noise_is_no_target():
    X, _ = dwells(300, taper="hamming", oversample=2, edge_db=[25, -25], edge_cells=[100, 122])
    assert_rate(CFARDetector().fit(X[:100]).predict(X[100:]), 1e-3)


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()]], ids=["pulses", "bank"])
def test_spikes_that_keep_to_a_stretch_of_range_are_clutter(steps):
    land = {"clutter_db": 30, "clutter_width": 0.005, "texture": "k", "texture_shape": 0.5}
    X = np.concatenate([dwells(400, n_cells=70, **land)[0], dwells(400, 1, n_cells=130)[0]], axis=1)
    assert_rate(make_pipeline(*steps, CFARDetector()).fit(X[:100]).predict(X[100:]), 1e-3)


def test_a_ripple_of_summed_powers_is_told_from_their_taper():
    X, _ = make_background(400, taper="hann", ripple_db=6, random_state=0)
    powers = np.sum(np.abs(X) ** 2, axis=2, keepdims=True)
    detector = CFARDetector().fit(powers[:100])
    assert detector.reference_step_ == 2
    assert detector.n_integrated_ == pytest.approx(16, rel=0.1)
    assert_rate(detector.predict(powers[100:]), 1e-3)
