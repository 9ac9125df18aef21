"""Separation followed by CFAR: the false alarm rate, and what is found."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skradar import MPSA, NPSA, PKA, PPSA, PSA, CFARDetector
from skradar.datasets import get_backgrounds, make_background, make_dwells, split_dwells
from skradar.metrics import make_pd_scorer, output_scnr_db

PFA = 1e-3
BACKGROUNDS = get_backgrounds()
SCENES = ["noise", "ground", "airborne"]
RELATIVES = [kind(random_state=0) for kind in (PSA, NPSA, MPSA, PKA)]


def detect(separator, stack, pfa=PFA, **options):
    outputs = separator.fit_transform(stack)
    return CFARDetector(pfa, **options).fit(outputs[:100]).predict(outputs)


def assert_nominal(alarms):
    # With 60,000 cells or more, half of the nominal rate is about four standard errors.
    assert alarms.size >= 60_000
    assert 0.5 * PFA < alarms.mean() < 1.5 * PFA


@pytest.mark.parametrize("scene", SCENES)
def test_the_false_alarm_rate_holds(scene):
    assert_nominal(detect(PPSA(), make_dwells(300, scene=scene, n_targets=0, random_state=0)[0]))


@pytest.mark.parametrize("scene", SCENES)
def test_a_2_db_target_is_found_half_the_time(scene):
    stack, labels = make_dwells(200, scene=scene, n_targets=1, snr_db=2, random_state=1)
    assert detect(PPSA(), stack)[labels == 1].mean() >= 0.5


@pytest.mark.parametrize("scene", SCENES)
def test_both_of_the_papers_targets_are_found(scene):
    stack, labels = make_dwells(100, scene=scene, random_state=2)
    assert (detect(PPSA(), stack) >= labels).all(axis=1).mean() >= 0.99


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("separator", [PPSA(), PPSA(1), PPSA(4), *RELATIVES], ids=repr)
def test_the_guard_serves_every_method_any_n_components_and_real_input(separator, is_complex):
    stack, labels = make_dwells(320, n_targets=1, snr_db=10, random_state=3)
    if not is_complex:
        stack = stack.real
    hits = detect(separator, stack)
    assert_nominal(hits[labels == 0])
    assert hits[labels == 1].mean() > 0.95


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("shape", [(320, 200, 4), (64, 1000, 12), (2, 32_000, 8)])
def test_long_dwells_hold_the_rate_and_keep_a_single_cell(shape, is_complex, rng):
    stack = rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)
    assert_nominal(detect(PPSA(2), stack))
    stack[:, 77] += 14 / np.sqrt(shape[2])
    assert detect(PPSA(2), stack[:40])[:, 77].all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_without_the_guard_noise_is_full_of_ghosts():
    stack, _ = make_dwells(3, n_targets=0, random_state=0)
    unguarded = PPSA(algorithm="paper", ghost_rate=None)
    assert detect(unguarded, stack, method="ca").mean() > 50 * PFA


def test_rows_pass_the_guard_at_the_ghost_rate():
    stack, _ = make_dwells(600, scene="ground", n_targets=0, random_state=4)
    passed = PPSA(ghost_rate=1e-3).fit(stack).significant_.sum()
    assert abs(passed - 120) < 4 * np.sqrt(120)


@pytest.mark.parametrize(
    "name", ["steep slope", "edge", "oversampled", "combined", "narrow, combined"]
)
def test_uneven_and_correlated_backgrounds_keep_the_rate_and_a_6_db_target(name):
    options = BACKGROUNDS[name] | {"doppler": 0.4, "spill_label": -1}
    stack, labels = make_background(330, n_targets=1, random_state=0, **options)
    hits = detect(PPSA(), stack)
    assert_nominal(hits[(labels == 0) & stack.any(axis=2)])
    assert hits[labels == 1].mean() > 0.9 - 3 * np.sqrt(0.09 / 330)


@pytest.mark.parametrize(
    "options",
    [
        {"oversample": 4, "edge_db": 20},
        {"oversample": 4, "edge_db": 20, "slope_db": 20, "blanked": 32},
        {"oversample": 4, "edge_db": 20, "taper": "hann"},
        {"oversample": 2, "edge_db": 15, "slope_db": 13, "blanked": 31, "taper": "blackmanharris"},
    ],
    ids=str,
)
def test_few_independent_cells_and_an_edge_keep_the_rate_and_a_6_db_target(options):
    empty, _ = make_background(300, n_targets=0, random_state=10, **options)
    outputs = PPSA().fit_transform(empty)
    detector = CFARDetector(PFA).fit(outputs[:100])
    expected = PFA * empty.any(axis=2).sum()
    error = np.sqrt(options["oversample"] * expected)  # Neighbours alarm together.
    assert 0.5 * expected - error < detector.predict(outputs).sum() < 1.5 * expected + error
    stack, labels = make_background(120, n_targets=1, random_state=11, **options)
    assert detector.predict(PPSA().fit_transform(stack))[labels == 1].mean() > 0.9


def test_the_rate_holds_where_clutter_of_many_axes_starts_abruptly_and_falls():
    stack, _ = make_dwells(300, scene="airborne", gamma_db=-20, n_targets=0, random_state=12)
    assert_nominal(detect(PPSA(), stack))


def test_four_weak_targets_at_the_blind_speed_do_not_whiten_each_other_away():
    options = {"cells": [25, 75, 125, 175], "snr_db": 1.5, "velocity": "blind"}
    stack, labels = make_dwells(100, scene="ground", random_state=13, **options)
    chain = make_pipeline(PPSA(), CFARDetector(PFA))
    chain.fit(make_dwells(30, scene="ground", n_targets=0, random_state=14)[0])
    assert chain.predict(stack)[labels == 1].mean() > 0.6


def test_no_spike_passes_for_a_source():
    options = {"texture": "pareto", "texture_shape": 6, "slope_db": 13, "n_cells": 200}
    assert not PPSA().fit(make_background(60, random_state=15, **options)[0]).exact_.any()


@pytest.mark.parametrize("name", ["k 1", "narrow k 1"])
def test_spiky_clutter_holds_the_rate_and_leaves_clear_doppler_sensitive(name):
    empty, _ = make_background(400, n_targets=0, random_state=1, **BACKGROUNDS[name])
    chain = make_pipeline(PPSA(), CFARDetector(PFA)).fit(empty[:100])
    assert_nominal(chain.predict(empty[100:]))
    options = BACKGROUNDS[name] | {"snr_db": 6 if "narrow" in name else 22, "doppler": 0.4}
    stack, labels = make_background(50, n_targets=1, random_state=2, **options)
    assert chain.predict(stack)[labels == 1].mean() > 0.9


@pytest.mark.parametrize("taper", [None, "hann"])
def test_the_rate_holds_from_1e_2_to_1e_5_with_nothing_else_set(taper):
    outputs = np.concatenate([
        PPSA().fit_transform(make_background(1000, n_pulses=8, taper=taper, random_state=seed)[0])
        for seed in range(3)
    ])  # fmt: skip
    for pfa in [1e-2, 1e-3, 1e-4, 1e-5]:
        count = CFARDetector(pfa).fit(outputs[:100]).predict(outputs).sum()
        expected = pfa * outputs[..., 0].size
        assert 0.8 * expected - 3 * expected**0.5 < count < 1.3 * expected + 3 * expected**0.5


@pytest.mark.parametrize("snr_db", [4, 20])
def test_the_rate_holds_beside_eight_targets(snr_db):
    stack, labels = make_dwells(400, scene="ground", n_targets=8, snr_db=snr_db, random_state=5)
    chain = make_pipeline(PPSA(), CFARDetector(PFA))
    chain.fit(make_dwells(50, scene="ground", n_targets=0, random_state=6)[0])
    assert_nominal(chain.predict(stack)[labels == 0])


@pytest.mark.parametrize("separator", [PPSA(), PPSA(3), PKA(random_state=0)], ids=repr)
@pytest.mark.parametrize("name", ["even", "steep slope", "narrow"])
@pytest.mark.parametrize(
    "targets",
    [
        {"cells": [100], "target_length": 8, "snr_db": 40},
        {"cells": [100, 104, 108], "snr_db": 30},
        {"cells": [100, 104, 108, 112, 116], "snr_db": 15, "doppler": 0.3},
    ],
    ids=["long", "convoy", "convoy at one speed"],
)
def test_strong_targets_are_never_lost(separator, name, targets):
    options = BACKGROUNDS[name] | ({"doppler": 0.3} if name == "narrow" else {}) | targets
    stack, labels = make_background(8, random_state=7, **options)
    assert detect(separator, stack)[labels == 1].all()


@pytest.mark.parametrize(("taper", "oversample"), [("hamming", 2), ("hann", 4)])
def test_a_long_convoy_leaves_no_constant_in_its_output(taper, oversample):
    options = {"taper": taper, "oversample": oversample, "random_state": 7}
    convoy = {"cells": 60 + 6 * np.arange(8), "snr_db": 30, "doppler": 0.23}
    chain = make_pipeline(PPSA(), CFARDetector(PFA)).fit(make_background(20, **options)[0])
    stack, labels = make_background(20, **options, **convoy)
    assert chain.predict(stack)[labels == 1].mean() > 0.9


@pytest.mark.parametrize("name", ["oversampled", "narrow k 1"])
@pytest.mark.parametrize(
    "targets",
    [{"cells": [90], "snr_db": 60}, {"cells": [160, 164, 168], "snr_db": 30, "doppler": 0.35}],
    ids=["one", "convoy"],
)
def test_strong_targets_come_first_beside_their_sidelobes_or_spikes(name, targets):
    chain = make_pipeline(PPSA(2), CFARDetector(PFA))
    chain.fit(make_background(60, random_state=0, **BACKGROUNDS[name])[0])
    stack, labels = make_background(12, random_state=1, **BACKGROUNDS[name], **targets)
    assert chain.predict(stack)[labels == 1].all()


@pytest.mark.parametrize("name", ["combined", "k 1", "narrow k 1"])
def test_outputs_are_linear_filters_on_any_background(name):
    stack, _ = make_background(6, n_targets=2, snr_db=15, random_state=8, **BACKGROUNDS[name])
    ppsa = PPSA()
    outputs = ppsa.fit_transform(stack)
    assert_allclose(outputs, (stack - ppsa.mean_[:, None]) @ ppsa.components_.mT, atol=1e-9)
    assert_allclose(outputs.var(axis=1), 1)
    assert_allclose(ppsa.inverse_transform(outputs), stack, atol=1e-7 * np.abs(stack).max())
    assert_array_equal(outputs.any(axis=2), stack.any(axis=2))
    assert_allclose(np.abs(PPSA().fit_transform(stack[3])), np.abs(outputs[3]), atol=1e-6)


def test_one_long_uneven_dwell_is_levelled_block_by_block():
    options = {"n_cells": 70_000, "n_pulses": 8, "slope_db": 30, "edge_db": 20, "snr_db": 12}
    stack, labels = make_background(1, cells=[500, 60_000], random_state=9, **options)
    hits = detect(PPSA(), stack)
    assert_nominal(hits[labels == 0])
    assert hits[labels == 1].all()


def test_real_samples_stored_as_complex_are_taken_as_real(rng):
    stack = rng.normal(size=(5, 256, 16))
    assert_allclose(PPSA().fit_transform(stack + 0j), PPSA().fit_transform(stack), atol=1e-9)


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_quiet_and_busy_dwells_of_one_stack_have_the_same_contract(n_components, dtype):
    stack, _ = make_background(12, dtype=dtype, random_state=16)
    stack[::3, 100] += 5
    ppsa = PPSA(n_components)
    outputs = ppsa.fit_transform(stack)
    assert outputs.dtype == dtype
    assert_array_equal(ppsa.significant_[:, 0], np.arange(12) % 3 == 0)
    assert_allclose(outputs, (stack - ppsa.mean_[:, None]) @ ppsa.components_.mT, atol=1e-5)
    assert_allclose(ppsa.transform(stack), outputs, atol=1e-5)
    sizes = np.abs(outputs)
    assert_allclose(ppsa.contrast_, np.mean(sizes**3 - 1.2 * sizes, axis=1), atol=1e-4)
    assert_allclose(np.mean(sizes**2, axis=1), 1, atol=1e-5)
    assert_allclose(ppsa.components_ @ ppsa.mixing_ - np.eye(outputs.shape[2]), 0, atol=1e-9)


def test_the_rate_holds_on_the_noise_of_the_grimsby_recording(data_dir):
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    assert_nominal(detect(PPSA(), split_dwells(echoes, 16)))


def test_cells_that_share_a_signature_are_found_together(rng):
    # No single one of these cells stands out, but their common direction does.
    echoes = rng.normal(size=(2000, 60)).view(complex) / np.sqrt(2)
    signature = np.exp(1j * np.arange(30) ** 2)
    echoes[::40] += 0.7 * np.exp(2j * np.pi * rng.random((50, 1))) * signature
    found = PPSA(1).fit(echoes).mixing_[:, 0]
    assert abs(np.vdot(found, signature)) > 0.95 * np.linalg.norm(found) * np.sqrt(30)


def test_a_search_over_n_components():
    stack, labels = make_dwells(30, random_state=0)
    chain = make_pipeline(PPSA(n_jobs=2), CFARDetector(pfa=PFA))
    grid = {"ppsa__n_components": [1, 2, 4]}
    search = GridSearchCV(chain, grid, scoring=make_pd_scorer(PFA)).fit(stack, labels)
    one, two, four = search.cv_results_["mean_test_score"]
    assert one < 0.7
    assert min(two, four) > 0.95


def test_the_mover_in_the_mmwave_frame(data_dir):
    stack = split_dwells(np.load(data_dir / "mmwave_frame.npy"), 16)
    hits = detect(PPSA(), stack)
    assert hits[:, 41].all()
    assert hits[:, 5:25].sum() == 0
    ppsa = PPSA()
    strongest = np.abs(ppsa.fit_transform(stack)[:, 41]).argmax(axis=1)
    signatures = ppsa.mixing_[np.arange(len(stack)), :, strongest]
    bins = 128 * np.angle(np.vecdot(signatures[:, :-1], signatures[:, 1:])) / (2 * np.pi)
    assert abs(np.median(bins) + 8) < 1


@pytest.mark.parametrize("changes", [{}, {"gamma_db": -20}])
def test_a_strong_target_is_not_whitened_away_with_the_clutter(changes):
    X, y = make_dwells(8, scene="airborne", random_state=0, **changes)
    guarded, free = (
        np.median(output_scnr_db(y, PPSA(ghost_rate=rate).fit_transform(X)))
        for rate in (1e-7, None)
    )
    assert guarded > free - 2
