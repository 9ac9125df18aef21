"""Clutter that keeps its place over the dwells of a fit, and targets that do so too."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import poisson
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar import CFARDetector
from skradar.datasets import get_backgrounds, make_background

CELLS = np.arange(256)
SHAPES = {
    "altitude": 1e3 * (CELLS >= 60) / np.maximum(CELLS - 59, 1) ** 2,
    "hill": 100 * np.exp(-0.5 * ((CELLS - 120) / 8) ** 2),
    "patch": 100.0 * ((CELLS >= 100) & (CELLS < 130)),
}
HAMMING, HANN = {"taper": "hamming", "oversample": 2}, {"taper": "hann", "oversample": 4}


def detector(name, pfa=3e-3):
    steps = {
        "alone": [],
        "bank": [sr.DopplerFilterBank()],
        "integrator": [sr.NoncoherentIntegrator()],
        "ppsa": [sr.PPSA()],
    }
    if name == "mahalanobis":
        return sr.MahalanobisDetector(pfa)
    return make_pipeline(*steps[name], CFARDetector(pfa))


CHAINS = ["alone", "bank", "integrator", "ppsa", "mahalanobis"]


def scene(shape, n_dwells, seed=0, **options):
    """Return clutter of this power over noise, smeared by the range response as a radar's is."""
    clutter = {"texture": np.tile(shape, (n_dwells, 1)), "clutter_db": 10 * np.log10(shape.mean())}
    return make_background(n_dwells, dtype=np.complex64, random_state=seed, **clutter, **options)


def assert_rate(alarms, pfa=3e-3, run=4):
    """Allow 0.5 to 1.5 times the rate, and the counting error of alarms that come in runs."""
    expected, count = alarms.size * pfa / run, alarms.sum() / run
    assert poisson.ppf(1e-3, 0.5 * expected) <= count <= poisson.isf(1e-3, 1.5 * expected)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("response", [HAMMING, HANN], ids=["hamming", "hann"])
@pytest.mark.parametrize("shape", SHAPES)
def test_clutter_in_a_few_independent_cells_holds_the_pfa(shape, response, chain):
    X, _ = scene(SHAPES[shape], 160, **response)
    assert_rate(detector(chain).fit(X[:64]).predict(X[64:]))


def test_an_altitude_return_that_the_compressor_smears_holds_the_pfa():
    chirp = np.exp(0.5j * np.pi * (np.arange(16) - 7.5) ** 2 / 16)
    X, _ = make_background(200, random_state=0, **get_backgrounds()["altitude return"])
    chain = make_pipeline(sr.PulseCompressor(chirp, window="hamming"), CFARDetector(3e-3))
    assert_rate(chain.fit(X[:64]).predict(X[64:]), run=2)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    "targets",
    [
        {"cells": [100], "doppler": 0.2},
        {"cells": [100], "target_length": 8, "doppler": 0.2},
        {"cells": range(100, 120, 4), "doppler": 0.2},
        {"cells": range(100, 112, 4), "doppler": [-0.3, 0.1, 0.35]},
    ],
    ids=["point", "spread", "convoy", "three speeds"],
)
@pytest.mark.parametrize("snr_db", [15, 30])
def test_targets_that_keep_their_place_are_not_learnt(targets, snr_db, chain):
    X, y = make_background(32, snr_db=snr_db, random_state=0, **HANN, **targets)
    # The scatterers of one resolution cell may cancel.
    assert detector(chain).fit(X).predict(X)[y == 1].mean() > 0.85


def test_labels_without_targets_do_not_make_clutter_of_one():
    X, y = make_background(32, cells=[100], doppler=0.25, random_state=0)
    chain = detector("bank", 0.03).fit(X, np.zeros_like(y))
    assert chain.predict(X)[y == 1].all()


@pytest.mark.parametrize("chain", ["bank", "mahalanobis"])
def test_a_target_on_a_hump_is_found_at_a_doppler_that_is_clear(chain):
    options = HANN | {"clutter_width": 0.03}
    fitted = detector(chain).fit(scene(SHAPES["hill"], 64, **options)[0])
    X, y = scene(SHAPES["hill"], 50, 1, cells=[120], doppler=0.4375, snr_db=10, **options)
    assert fitted.predict(X)[y == 1].mean() > 0.9


@pytest.mark.parametrize("chain", ["bank", "mahalanobis"])
def test_a_hump_that_has_gone_hides_no_target_and_raises_no_alarms(chain):
    fitted = detector(chain).fit(scene(SHAPES["hill"], 64, **HANN)[0])
    X, y = make_background(50, cells=[120], snr_db=6, random_state=1, **HANN)
    assert fitted.predict(X)[y == 1].mean() > 0.9
    assert_rate(fitted.predict(make_background(100, random_state=2, **HANN)[0]))


def test_humps_depend_on_neither_gain_nor_other_dwells_and_spare_other_lengths():
    X, _ = scene(SHAPES["hill"], 80, **HANN)
    fitted = detector("alone").fit(X[:64])
    alarms = fitted.predict(X[64:])
    assert_array_equal(fitted.predict(1024 * X[64:]), alarms)
    assert_array_equal(fitted.predict(X[70]), alarms[6])
    assert_rate(fitted.predict(make_background(100, n_cells=200, random_state=1, **HANN)[0]))


def test_a_coarse_converters_zeros_are_no_blanked_cells():
    X = np.round(make_background(200, random_state=0)[0].real * 4).astype(np.int16)
    assert_rate(CFARDetector(3e-3).fit(X[:64]).predict(X[64:]), run=1)


def test_blanked_cells_cost_a_weak_target_nothing_beside_a_slope_and_an_edge():
    options = get_backgrounds()["combined"] | HANN
    X, y = make_background(300, n_targets=1, snr_db=6, random_state=0, **options)
    alarms = detector("bank", 1e-3).fit(X[:64]).predict(X)
    assert alarms[y == 1].mean() > 0.93
