"""Where ``method="auto"`` must tell targets from clutter, and clutter's edges from its slopes."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from skradar import CFARDetector, DopplerFilterBank
from skradar.datasets import make_background, make_dwells

CONVOY = 100 + 3 * np.arange(8)


def dwells(n_dwells, **options):
    return make_background(n_dwells, dtype=np.complex64, random_state=3, **options)


def assert_rate(alarms, pfa):
    expected = alarms.size * pfa
    assert 0.5 * expected - 2 * expected**0.5 < alarms.sum() < 1.5 * expected + 2 * expected**0.5


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()], [DopplerFilterBank(window="hann")]])
@pytest.mark.parametrize(
    "options",
    [
        {"taper": "hann", "cells": CONVOY, "snr_db": 30},
        {"oversample": 4, "cells": CONVOY, "snr_db": 30},
        {"oversample": 4, "cells": [100], "target_length": 8, "snr_db": 40},
        {"cells": [100], "target_length": 20, "snr_db": 30},
        {"taper": "hann", "cells": CONVOY, "snr_db": 20},
        {"taper": "hann", "cells": 60 + 5 * np.arange(8), "snr_db": 30},
        {"slope_db": 20, "edge_db": 20, "cells": [60], "target_length": 20, "snr_db": 20},
    ],
)
def test_a_long_run_of_one_doppler_is_a_target(steps, options):
    X, y = dwells(10, doppler=0.23, **options)
    found = make_pipeline(*steps, CFARDetector(1e-6)).fit_predict(X)
    assert found[y == 1].mean() > 0.85
    assert (found & (y == 1)).any(axis=1).all()


def test_a_convoy_is_found_beside_stronger_clutter_of_another_doppler():
    clutter = {"clutter_db": 30, "clutter_width": 0.01}
    X, y = dwells(10, taper="hann", cells=CONVOY, snr_db=30, doppler=0.23, **clutter)
    found = make_pipeline(DopplerFilterBank(window="hann"), CFARDetector(1e-6)).fit_predict(X)
    assert found[y == 1].mean() > 0.9


@pytest.mark.parametrize("width", [None, 0.03, 0.01])
def test_a_patch_as_short_as_a_convoy_is_clutter(width):
    edges = {"edge_db": [30, -30], "edge_cells": [100, 120]}
    X, _ = dwells(100, clutter_db=-5, clutter_width=width, clutter_doppler=0.2, **edges)
    assert_rate(
        make_pipeline(DopplerFilterBank(window="hann"), CFARDetector()).fit_predict(X), 1e-3
    )


@pytest.mark.parametrize(("n_channels", "edge_db"), [(1, 6), (1, 20), (2, 10)])
def test_few_channels_hold_a_small_pfa_at_an_edge(n_channels, edge_db):
    rng = np.random.default_rng(0)
    power = rng.standard_exponential((8000, 256, n_channels), np.float32)
    power[np.arange(256) >= rng.integers(110, 146, (8000, 1))] *= 10 ** (edge_db / 10)
    assert_rate(CFARDetector(1e-5, scale="power").fit(power[:100]).predict(power), 1e-5)


@pytest.mark.parametrize("scene", ["ground", "airborne"])
def test_the_first_cells_of_steep_clutter_are_no_targets(scene):
    X, _ = make_dwells(100, scene=scene, n_targets=0, gamma_db=-20, random_state=1)
    chain = make_pipeline(DopplerFilterBank(), CFARDetector())
    assert_rate(chain.fit_predict(X.astype(np.complex64)), 1e-3)


def test_a_slope_through_the_whole_dwell_gets_no_margin():
    X, _ = dwells(200, slope_db=30, taper="hann", oversample=2)
    assert 0.7e-2 < CFARDetector(1e-2).fit(X[:20]).predict(X).mean() < 1.3e-2


STILL = {"clutter_db": 0, "clutter_width": 0.002}


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank(window="hann")]])
@pytest.mark.parametrize(
    "options",
    [
        {"fall_db": 30},
        {"fall_db": 90, "fall_exponent": 3},
        {"fall_db": 50, "fall_cell": 20, "blanked": 20},
        {"fall_db": 60, "taper": "hann"},
        {"fall_db": 60} | STILL,
        {"fall_db": 50, "fall_cell": 100, "fall_exponent": 3} | STILL,
        {"ripple_db": 3, "ripple_cells": 38},
    ],
)
def test_curved_levels_hold_the_rate_either_way_along_range(steps, options):
    X, _ = dwells(100, **options)
    for stack in (X, X[:, ::-1]):
        chain = make_pipeline(*steps, CFARDetector(3e-3)).fit(stack[:30])
        assert_rate(chain.predict(stack)[stack.any(axis=2)], 3e-3)


@pytest.mark.parametrize("n_pulses", [1, 2, 4])
@pytest.mark.parametrize("options", [{"slope_db": 30}, {"edge_db": 10}])
def test_few_channels_do_not_run_low_in_uneven_dwells(n_pulses, options):
    X, _ = dwells(400, n_pulses=n_pulses, **options)
    # About 300 alarms are due.
    assert 0.8 < CFARDetector(3e-3).fit(X[:50]).predict(X).mean() / 3e-3 < 1.2


@pytest.mark.parametrize("cell", [0, 3, 12])
def test_a_target_is_found_where_steep_clutter_would_be_or_is(cell):
    for options in ({"snr_db": 10}, {"snr_db": 10 + 30 * (cell < 12), "fall_db": 60}):
        X, _ = dwells(20, cells=[cell], doppler=0.3, **options)
        assert (
            make_pipeline(DopplerFilterBank(), CFARDetector()).fit_predict(X)[:, cell].mean() > 0.9
        )


def test_near_range_that_a_range_fft_wraps_to_the_last_cells_is_no_target():
    taper = np.fft.ifftshift(np.hanning(257)[:-1])[:, None]
    X = np.fft.ifft(np.fft.fft(dwells(100, slope_db=30)[0], axis=1) * taper, axis=1)
    assert CFARDetector().fit(X).predict(X)[:, -2:].mean() < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {"taper": "hann", "oversample": 4, "clutter_db": 0, "edge_db": 30},
        {"taper": "hamming", "oversample": 2, "clutter_db": 30, "edge_db": -30, "edge_cells": 90},
        {"oversample": 4, "clutter_db": 30, "edge_db": -30, "edge_cells": 90},
    ],
)
def test_still_clutter_that_runs_to_an_end_of_the_range_is_no_convoy(options):
    X, _ = dwells(200, clutter_width=0.002, **options)
    chain = make_pipeline(DopplerFilterBank(), CFARDetector(5e-3))
    assert_rate(chain.fit(X[:50]).predict(X), 5e-3)


def test_islands_of_still_clutter_are_no_convoys():
    edges = {"edge_db": [50, -50] * 3, "edge_cells": 45 * np.arange(1, 7), "n_cells": 300}
    response = {"taper": ("tukey", 0.5), "oversample": 2, "n_pulses": 12}
    X, _ = dwells(200, clutter_db=-20, clutter_width=0.01, **edges, **response)
    assert_rate(CFARDetector().fit(X[:50]).predict(X), 1e-3)


def test_an_edge_in_one_channel_among_many_is_followed_and_spares_the_others():
    X, _ = dwells(30, n_pulses=128)
    X[:, 100:, 7] *= 10
    detector = CFARDetector().fit(X)
    noise = np.sqrt(np.mean(detector.detect(X).noise ** 2, axis=0))
    assert np.abs(np.log(noise[100:, 7] / 10)).max() < 0.2
    assert np.abs(np.log(np.delete(noise, 7, axis=1))).max() < 0.2


def test_rounding_residue_among_quantised_samples_moves_no_level():
    X, _ = dwells(600, n_cells=28)
    X[np.abs(X) < 0.12] *= 1e-7
    assert_rate(CFARDetector(3e-3).fit(X).predict(X), 3e-3)


def test_a_dwell_scores_alike_alone_and_in_a_stack():
    kinds = [{}, {"fall_db": 60}, {"ripple_db": 6}, {"edge_db": 20, "n_targets": 2, "snr_db": 30}]
    X = np.concatenate([dwells(3, **options)[0] for options in kinds])
    detector = CFARDetector().fit(X[:3])
    alone = [detector.score_samples(dwell) for dwell in X]
    assert np.abs(detector.score_samples(X) - alone).max() < 0.01


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()]])
@pytest.mark.parametrize(
    "options",
    [
        {"taper": "hann", "cells": CONVOY},
        {"taper": "hann", "cells": CONVOY, "blanked": 10, "doppler": -0.37},
        {"oversample": 4, "cells": 60 + 6 * np.arange(8)},
    ],
)
def test_phases_show_a_convoy_that_is_too_weak_for_its_magnitudes(steps, options):
    X, y = dwells(40, **{"snr_db": 15, "doppler": 0.23} | options)
    assert make_pipeline(*steps, CFARDetector()).fit_predict(X)[y == 1].mean() > 0.9


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()]])
@pytest.mark.parametrize(
    "options", [{"taper": "hann", "snr_db": 20}, {"oversample": 4, "snr_db": 40}]
)
def test_a_strong_convoy_with_no_doppler_is_found_in_white_noise(steps, options):
    X, y = dwells(40, cells=CONVOY, doppler=0, **options)
    assert make_pipeline(*steps, CFARDetector()).fit_predict(X)[y == 1].mean() > 0.9


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()], [DopplerFilterBank(window="hann")]])
@pytest.mark.parametrize(("clutter_db", "rise", "width"), [(0, 25, 0.003), (-30, 44, 0.01)])
def test_an_island_of_still_clutter_as_short_as_a_convoy_is_clutter(steps, clutter_db, rise, width):
    edges = {"edge_db": [rise, -rise], "edge_cells": [100, 136], "taper": "hann"}
    X, _ = dwells(200, clutter_db=clutter_db, clutter_width=width, **edges)
    assert_rate(make_pipeline(*steps, CFARDetector(5e-3)).fit(X[:8]).predict(X), 5e-3)


@pytest.mark.parametrize("steps", [[], [DopplerFilterBank()]])
def test_the_sidelobes_of_a_mover_between_two_cells_are_no_fall_of_clutter(steps):
    noise, _ = dwells(100, n_cells=128, n_pulses=64)
    cells = np.random.default_rng(0).uniform(20, 50, 100)
    beats = np.exp(2j * np.pi * np.outer(cells / 128, np.arange(128)))
    echoes = np.fft.fft(3 * beats, norm="ortho")[..., None] * np.exp(1.3j * np.arange(64))
    found = make_pipeline(*steps, CFARDetector(1e-6)).fit(noise).predict(noise + echoes)
    assert found[np.arange(100), np.rint(cells).astype(int)].all()
