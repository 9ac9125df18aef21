"""What `CFARDetector` tells apart without labels: targets, spikes and heavy samples."""

import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar import CFARDetector
from skradar.datasets import make_background, split_dwells

NARROW = {"clutter_db": 25, "clutter_width": 0.03}
STEPS = {
    "bank": sr.DopplerFilterBank(),
    "hann": sr.DopplerFilterBank(window="hann"),
    "canceller": sr.PulseCanceller(),
}


def dwells(step, n_dwells, seed, **options):
    X = make_background(n_dwells, dtype=np.complex64, random_state=seed, **options)[0]
    return STEPS[step].fit_transform(X) if step else X


def sea(data_dir, recording):
    series = np.load(data_dir / f"ipix_{recording}_hh.npy")[-1]
    return np.mean(np.abs(series - series.mean()).reshape(-1, 64) ** 2, axis=1)


@pytest.mark.parametrize("doppler", [None, 0.3])
@pytest.mark.parametrize(
    ("step", "recording", "snr_db"), [("hann", 40, 8), ("bank", 40, 35), ("canceller", 17, 12)]
)
def test_targets_are_told_from_the_spikes_of_a_narrow_sea(
    data_dir, step, recording, snr_db, doppler
):
    options = NARROW | {"texture": sea(data_dir, recording)}
    fitted = dwells(step, 100, 51, n_targets=1, snr_db=snr_db, doppler=doppler, **options)
    margins = CFARDetector().fit(fitted).decision_function(dwells(step, 200, 1, **options))
    assert abs(np.quantile(margins, 0.999)) < 2
    assert np.mean(margins > 0) < 2e-3


def test_a_seas_own_bump_is_clutter_where_no_tone_is_found(data_dir):
    options = NARROW | {"texture": sea(data_dir, 30)}
    detector = CFARDetector().fit(dwells("hann", 100, 51, **options))
    assert 0.4e-3 < detector.predict(dwells("hann", 300, 1, **options)).mean() < 1.6e-3


@pytest.mark.parametrize("doppler", [None, 0.3])
@pytest.mark.parametrize(("step", "snr_db"), [("bank", -2), ("hann", 0), ("canceller", 4)])
def test_targets_at_the_threshold_of_even_noise_cost_no_sensitivity(step, snr_db, doppler):
    X = dwells(step, 100, 22, n_targets=1, snr_db=snr_db, doppler=doppler)
    assert CFARDetector().fit(X).channel_gains_db_.max() <= 0.3


@pytest.mark.parametrize("step", [None, "bank"])
def test_heavy_samples_are_no_tones(step):
    X = dwells(None, 300, 0)
    X /= np.sqrt(np.random.default_rng(0).gamma(2, size=X.shape))
    X = STEPS[step].fit_transform(X) if step else X
    assert 0.4e-3 < CFARDetector().fit(X[:100]).predict(X[100:]).mean() < 1.7e-3


def test_rare_white_spikes_are_no_weak_targets():
    X = dwells("bank", 300, 3, texture="pareto", texture_shape=2, clutter_db=-10)
    assert 0.4e-3 < CFARDetector().fit(X[:100]).predict(X[100:]).mean() < 1.7e-3


def test_one_dwell_raises_the_skirts_of_narrow_spikes_but_not_the_clear_bins(data_dir):
    X = dwells("hann", 60, 7, texture=sea(data_dir, 30), **NARROW)
    detectors = [CFARDetector().fit(dwell) for dwell in X[:15]]
    assert np.median([detector.predict(X[15:]).mean() for detector in detectors]) < 1.5e-3
    is_clear = np.abs(STEPS["hann"].dopplers_) > 0.35
    assert np.median([detector.channel_gains_db_[is_clear] for detector in detectors]) < 1


def test_a_hundred_short_dwells_show_the_tail_of_a_coarse_converter(data_dir):
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    stack = split_dwells(echoes, 8)[:3000]
    rates = [CFARDetector().fit(part).predict(stack).mean() for part in np.split(stack[:1000], 10)]
    assert 0.65e-3 < np.median(rates) < 1.3e-3
    assert max(rates) < 1.6e-3


def test_a_dead_pulse_and_blanked_cells_do_not_upset_the_search_for_tones():
    X = dwells(None, 200, 4, texture="k", blanked=40, **NARROW)
    X[..., 3] = 0
    assert 0.4e-3 < CFARDetector().fit(X[:100]).predict(X[100:])[:, 40:].mean() < 1.7e-3


@pytest.mark.parametrize(("n_dwells", "seed"), [(1, 0), (1, 1), (1, 2), (4, 3), (30, 4)])
def test_a_codes_sidelobes_near_the_threshold_are_no_texture(n_dwells, seed):
    barker = [1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1]
    X = dwells(None, n_dwells, seed, n_cells=400)
    for dwell, cell in zip(X, np.random.default_rng(seed).integers(30, 300, n_dwells), strict=True):
        dwell[cell : cell + 13] += np.outer(barker, 18 * np.exp(1.3j * np.arange(16)))
    detector = CFARDetector(pfa=1e-6).fit(sr.PulseCompressor(barker).fit_transform(X))
    assert detector.channel_gains_db_.max() < 3


@pytest.mark.parametrize("first", [200, 400])
def test_rare_spikes_of_one_doppler_are_no_targets(first):
    X = dwells("hann", 1100, 100, texture="pareto", texture_shape=2, **NARROW | {"clutter_db": -10})
    detector = CFARDetector().fit(X[first : first + 100])
    assert 0.5e-3 < detector.predict(X[800:]).mean() < 1.6e-3


@pytest.mark.parametrize("seed", [2, 5, 6])
@pytest.mark.parametrize("taper", ["hann", "blackmanharris"])
def test_the_lobes_of_weak_targets_in_oversampled_noise_are_no_tail(taper, seed):
    X, y = make_background(64, n_targets=1, taper=taper, oversample=4, random_state=seed)
    chain = make_pipeline(sr.DopplerFilterBank(), CFARDetector()).fit(X)
    assert chain[-1].channel_gains_db_.max() < 0.5
    assert chain.predict(X)[y == 1].mean() > 0.9


@pytest.mark.parametrize("steps", [[], [sr.DopplerFilterBank()]], ids=["pulses", "bank"])
def test_strong_targets_do_not_raise_a_slight_tail(steps):
    sea = {"texture": "k", "texture_shape": 5, "taper": "hann", "snr_db": 25, "random_state": 1}
    clean, with_targets = (
        make_pipeline(*steps, CFARDetector()).fit(make_background(100, n_targets=n, **sea)[0])[-1]
        for n in (0, 1)
    )
    assert np.abs(with_targets.channel_gains_db_ - clean.channel_gains_db_).max() < 1


@pytest.mark.parametrize(("n_targets", "snr_db"), [(1, 25), (3, 40)])
def test_the_lobes_of_strong_targets_do_not_raise_a_mahalanobis_threshold(n_targets, snr_db):
    options = {"n_targets": n_targets, "snr_db": snr_db, "taper": "hann", "oversample": 4}
    X, _ = make_background(30, random_state=135521, **options)
    assert sr.MahalanobisDetector().fit(X).threshold_ < 1


@pytest.mark.parametrize(("shape", "options"), [(3, {"oversample": 4}), (8, {"n_cells": 64})])
def test_a_slight_texture_in_few_cells_is_not_read_as_heavy_samples(shape, options):
    X, _ = make_background(1500, texture="k", texture_shape=shape, random_state=8, **options)
    rates = [CFARDetector().fit(part).predict(X[500:]).mean() for part in np.split(X[:500], 5)]
    # Five fits of about 7 alarms each, and 65 independent alarms to count, err by 0.15 together.
    assert np.mean(rates) == pytest.approx(1e-3, rel=0.3)
