"""Targets as recordings hold them: strong, between two cells, moving, and in the fit."""

import numpy as np
import pytest
from scipy.ndimage import maximum_filter1d
from scipy.stats import poisson
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar import CFARDetector
from skradar.datasets import make_background

CHAINS = {
    "alone": make_pipeline(CFARDetector()),
    "integrator": make_pipeline(sr.NoncoherentIntegrator(), CFARDetector()),
    "bank": make_pipeline(sr.DopplerFilterBank(), CFARDetector()),
    "smi": make_pipeline(sr.SMI(), CFARDetector()),
    "subspace": make_pipeline(sr.SubspaceClutterFilter(), sr.DopplerFilterBank(), CFARDetector()),
    "ppsa": make_pipeline(sr.PPSA(), CFARDetector()),
    "mahalanobis": make_pipeline(sr.MahalanobisDetector()),
}
RANGES = {
    "plain": {},
    "oversampled": {"oversample": 4},
    "hamming": {"taper": "hamming", "oversample": 2},
    "wide": {"taper": "blackmanharris", "oversample": 4},
}
MOVER = {"cells": [150], "range_rate": 0.37, "doppler": 0.23}


def dwells(n_dwells, seed=0, **options):
    return make_background(n_dwells, dtype=np.complex64, random_state=seed, **options)


def fitted(chain, X):
    return clone(CHAINS[chain]).fit(X)


def share_found(detector, X, y):
    return maximum_filter1d(detector.predict(X), 3)[y == 1].mean()


def assert_few_alarms(alarms, times, bunch):
    """Allow for the counting error of alarms that come in bunches."""
    assert alarms.sum() / bunch <= poisson.isf(1e-3, times * 1e-3 * alarms.size / bunch)


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("chain", ["alone", "integrator"])
def test_sidelobes_do_not_falsify_the_correlation_or_the_looks(chain, name):
    clean = fitted(chain, dwells(30, **RANGES[name])[0])[-1]
    X, _ = dwells(30, n_targets=1, cell_offset=0.4, snr_db=30, **RANGES[name])
    detector = fitted(chain, X)[-1]
    assert detector.reference_step_ == pytest.approx(clean.reference_step_, rel=0.3)
    assert detector.n_integrated_ == pytest.approx(clean.n_integrated_, rel=0.3)


@pytest.mark.parametrize("n_pulses", [1, 16])
def test_sidelobes_that_cover_the_range_leave_the_step_to_the_main_lobe(n_pulses):
    for oversample, steps in [(1, [1]), (4, [4, 5, 6])]:
        X, _ = dwells(10, n_pulses=n_pulses, oversample=oversample, snr_db=50, **MOVER)
        assert CFARDetector().fit(X).reference_step_ in steps


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("chain", ["alone", "integrator", "bank", "ppsa"])
def test_a_fit_on_a_strong_mover_finds_it_and_keeps_its_threshold(chain, name):
    X, y = dwells(64, snr_db=35, **MOVER, **RANGES[name])
    detector = fitted(chain, X)
    assert share_found(detector, X, y) > 0.95
    assert detector[-1].channel_gains_db_.max() < 3
    assert_few_alarms(detector.predict(dwells(50, 1, **RANGES[name])[0]), 3, 4)


@pytest.mark.parametrize("chain", ["alone", "integrator"])
def test_a_track_is_no_tail_however_its_target_fades(chain):
    options = {"taper": "hann", "oversample": 2}
    noise, _ = dwells(100, **options)
    echo = dwells(100, snr_db=10, **MOVER, **options)[0] - noise
    fading = np.random.default_rng(0).rayleigh(0.5**0.5, (100, 1, 1))
    assert fitted(chain, noise + fading * echo)[-1].channel_gains_db_.max() < 1


def test_spikes_that_last_many_dwells_in_one_cell_are_no_tracks():
    def sea(seed):
        texture = np.random.default_rng(seed).gamma(1, size=(10, 256)).repeat(20, axis=0)
        return dwells(200, seed, n_pulses=4, texture=texture)[0]

    # Only ten textures are drawn for each cell, so alarms come in long runs.
    assert_few_alarms(CFARDetector().fit(sea(0)).predict(sea(1)), 2, 10)


def test_a_target_beyond_an_edge_does_not_set_its_own_level():
    options = {"taper": "hamming", "oversample": 4, "edge_db": 20}
    detector = fitted("bank", dwells(4, **options)[0])
    assert share_found(detector, *dwells(30, 1, snr_db=40, **MOVER, **options)) == 1


@pytest.mark.parametrize("snr_db", [30, 35, 40])
def test_the_sidelobes_of_an_integrated_target_are_no_fall_of_clutter(snr_db):
    detector = fitted("integrator", dwells(4)[0])
    assert share_found(detector, *dwells(100, 1, snr_db=snr_db, **MOVER)) == 1


@pytest.mark.parametrize("chain", ["smi", "subspace", "mahalanobis"])
@pytest.mark.parametrize(
    "options",
    [
        {"clutter_db": 20, "clutter_width": 0.03, "cells": [90], "snr_db": 50, "doppler": 0.23},
        {"edge_db": 20, "cells": [47, 192], "snr_db": 35, "doppler": [0.2, 0.6]},
        {"oversample": 4, "cells": [72, 215], "snr_db": 45, "doppler": [0.2, 0.6]},
    ],
    ids=["one in clutter", "two at an edge", "two oversampled"],
)
def test_movers_do_not_null_themselves_by_their_sidelobes(chain, options):
    X, y = dwells(20, range_rate=0.13, **options)
    assert share_found(fitted(chain, X), X, y) == 1


def test_looks_that_sidelobes_hide_are_not_overstated():
    clutter = {"clutter_db": 15, "clutter_width": 0.03}
    X, y = dwells(24, cells=[21, 47, 94, 141], snr_db=60, range_rate=0.3, doppler=0.3, **clutter)
    detector = fitted("integrator", X)
    assert share_found(detector, X, y) > 0.9
    assert_few_alarms(detector.predict(dwells(50, 1, **clutter)[0]), 3, 2)


def test_four_integrated_pulses_at_an_edge_are_not_read_as_magnitudes():
    X, _ = dwells(60, n_pulses=4, taper="hamming", oversample=2, edge_db=20)
    detector = fitted("integrator", X)[-1]
    assert (detector.scale_, round(detector.n_integrated_)) == ("power", 4)


def test_interference_in_some_dwells_is_no_crowd_of_targets():
    def jammed(seed):
        options = {"taper": "hamming", "oversample": 2}
        is_hit = np.random.default_rng(seed).random((100, 1, 16)) < 0.03
        return dwells(100, seed, **options)[0] * np.where(is_hit, 10, 1)

    assert_few_alarms(fitted("integrator", jammed(0)).predict(jammed(1)), 2, 4)
