"""The adaptive steps and detectors, with defaults and no labels, on what radars really give."""

import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

from skradar import (
    ADPCA,
    SMI,
    AdaptiveMatchedDetector,
    CFARDetector,
    DopplerFilterBank,
    MahalanobisDetector,
    SubspaceClutterFilter,
)
from skradar._utils.level_profile import fit_profile
from skradar._utils.movers import find_movers
from skradar._utils.training import train
from skradar.datasets import get_backgrounds, make_background, make_dwells, split_dwells

BACKGROUNDS = get_backgrounds()
DETECTORS = {
    "mahalanobis": MahalanobisDetector,
    "anmf": AdaptiveMatchedDetector,
    "kelly": lambda pfa: AdaptiveMatchedDetector(pfa, statistic="kelly"),
    "smi": lambda pfa: make_pipeline(SMI(), CFARDetector(pfa)),
    "adpca": lambda pfa: make_pipeline(ADPCA(), CFARDetector(pfa)),
    "subspace": lambda pfa: make_pipeline(
        SubspaceClutterFilter(), DopplerFilterBank(), CFARDetector(pfa)
    ),
}
each_detector = pytest.mark.parametrize("make", DETECTORS.values(), ids=DETECTORS)


def rate_of(detector, X):
    return detector.predict(X)[X.any(axis=-1)].mean()


@each_detector
@pytest.mark.parametrize("name", ["combined", "narrow, combined", "k 1", "narrow k 1"])
def test_the_rate_holds(make, name):
    known, fresh = (make_background(60, random_state=s, **BACKGROUNDS[name])[0] for s in (0, 1))
    # About 150 alarms are due, which come in twos and threes where range is tapered.
    assert 0.5 < rate_of(make(0.01).fit(known), fresh) / 0.01 < 1.5


@pytest.mark.parametrize("name", ["mahalanobis", "anmf", "kelly"])
def test_the_rate_holds_on_real_receiver_noise(name, data_dir):
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    X = split_dwells(echoes[:, :12000], 8)
    assert 0.5 < rate_of(DETECTORS[name](0.01).fit(X[::2]), X[1::2]) / 0.01 < 1.5


@pytest.mark.parametrize("name", ["mahalanobis", "smi"])
def test_the_rate_holds_where_ground_clutter_starts_abruptly(name):
    X, _ = make_dwells(60, scene="airborne", gamma_db=-20, n_targets=0, random_state=0)
    detector = DETECTORS[name](0.01)
    if name == "smi":
        detector.set_params(smi__n_elements=6, smi__spatial_frequencies=0)
    assert 0.5 < rate_of(detector.fit(X[0]), X) / 0.01 < 1.5


@pytest.mark.parametrize("name", ["smi", "adpca"])
@pytest.mark.parametrize("shape", [(20, 8), (28, 16)])
def test_the_rate_holds_with_few_cells(name, shape):
    X, _ = make_background(2500, n_cells=shape[0], n_pulses=shape[1], random_state=0)
    # 100 alarms or more are due. With each cell's own scale, as in the textbook, there are 170.
    assert 0.6 < rate_of(DETECTORS[name](2e-3).fit(X[0]), X) / 2e-3 < 1.35


def test_a_heavy_tail_of_single_samples_raises_the_threshold(data_dir):
    echoes = loadmat(data_dir / "ipix_grimsby_19980205_185421.mat")["sig"].T
    X = split_dwells(echoes[:, :40000], 8)
    # 137 alarms are due, and the Gaussian threshold gives 230.
    assert 0.5 < rate_of(MahalanobisDetector(1e-3).fit(X[:100]), X[100:]) / 1e-3 < 1.5


def with_clutter(power, n_dwells=60, **spectrum):
    """Return noise plus clutter that has this power over it in each cell."""
    noise, _ = make_background(n_dwells, random_state=0)
    clutter, _ = make_background(n_dwells, clutter_db=200, random_state=1, **spectrum)
    return noise + 1e-10 * np.sqrt(power)[:, None] * clutter


CELLS = np.arange(256)
UNEVEN_CLUTTER = {
    "still, from the first cell": (1e6 / (CELLS + 1.0) ** 4, {"clutter_width": 1e-5}),
    "moving, from the first cell": (1e6 / (CELLS + 1.0) ** 4, {"clutter_width": 0.02}),
    "from cell 4": ((CELLS >= 4) * 1e12 / (CELLS + 1.0) ** 3, {"clutter_width": 1e-5}),
    "shower": (300.0 * (np.abs(CELLS - 120) < 20), {"clutter_width": 0.03, "clutter_doppler": 0.2}),
}


@pytest.mark.parametrize("name", ["mahalanobis", "smi", "adpca", "subspace"])
@pytest.mark.parametrize("case", UNEVEN_CLUTTER)
def test_clutter_in_few_cells_is_not_taken_for_targets(name, case):
    power, spectrum = UNEVEN_CLUTTER[case]
    X = with_clutter(power, **spectrum)
    hits = DETECTORS[name](0.01).fit(X[:20]).predict(X)
    # 154 alarms are due.
    assert 0.5 < hits.mean() / 0.01 < 1.5
    # Taken for targets, the strongest cells would alarm in most dwells.
    assert hits[:, np.argsort(-power, kind="stable")[:4]].mean() < 0.1


@pytest.mark.parametrize("step", [SMI(), ADPCA()], ids=repr)
def test_spikes_do_not_leak_through_the_filters_beside_the_notch(step):
    clutter = {"clutter_db": 25, "clutter_width": 0.03, "texture": "pareto", "texture_shape": 2}
    X, _ = make_background(100, random_state=0, **clutter)
    power = np.abs(step.fit_transform(X)[..., np.abs(step.dopplers_) > 0.2]) ** 2
    # Gaussian outputs pass 12 times their mean in 3 of these half a million values.
    assert np.sum(power > 12 * np.median(power, axis=1, keepdims=True) / np.log(2)) < 12


@pytest.mark.parametrize("name", ["smi", "adpca"])
def test_a_target_at_a_showers_doppler_is_found_outside_it(name):
    power, spectrum = UNEVEN_CLUTTER["shower"]
    X = with_clutter(power, 20, **spectrum)
    detector = DETECTORS[name](1e-3).fit(X)
    X[:, 200] += 3 * np.exp(0.4j * np.pi * np.arange(16))
    assert detector.predict(X)[:, 200].all()


@each_detector
@pytest.mark.parametrize("taper", [None, "hann"])
@pytest.mark.parametrize("gap", [3, 5, 8])
def test_a_close_convoy_in_oversampled_range_is_found(make, taper, gap):
    options = {"taper": taper, "oversample": 4}
    known, _ = make_background(4, random_state=1, **options)
    cells = 60 + gap * np.arange(8)
    X, _ = make_background(4, cells=cells, doppler=0.23, snr_db=30, random_state=0, **options)
    # Neighbours can cancel each other in a cell.
    assert make(1e-4).fit(known).predict(X)[:, cells].mean() > 0.8


def test_the_first_cells_of_a_convex_fall_have_no_more_alarms_than_others():
    X, _ = make_background(300, random_state=0)
    X *= np.sqrt(1 + 1e4 * (10 / (np.arange(256) + 10)) ** 4)[:, None]
    hits = MahalanobisDetector(0.01).fit(X[:20]).predict(X)
    # 6 are due, and 14 is three standard deviations more.
    assert hits[:, :2].sum() < 14
    assert 0.7 < hits.mean() / 0.01 < 1.3


def test_the_rate_holds_on_a_rippled_level():
    X, _ = make_background(200, random_state=0)
    X *= 10 ** (0.3 * np.sin(np.arange(256) / 12))[:, None]
    assert 0.5 < rate_of(MahalanobisDetector(2e-3).fit(X[:20]), X) / 2e-3 < 1.5


def test_the_rate_holds_in_a_texture_that_spans_four_cells():
    texture = np.repeat(np.random.default_rng(0).gamma(0.5, 2, (250, 64)), 4, axis=1)
    X, _ = make_background(250, texture=texture, random_state=0)
    # The threshold rests on 13 independent spikes, and the count on 19.
    assert 0.4 < rate_of(MahalanobisDetector(2e-3).fit(X[:100]), X[100:]) / 2e-3 < 2


def test_the_first_cells_of_steep_ground_clutter_are_not_taken_for_targets():
    scene = {"scene": "ground", "gamma_db": -20, "clutter_spread": 3}
    X, _ = make_dwells(100, n_targets=0, random_state=0, **scene)
    assert MahalanobisDetector(1e-4).fit(X[:20]).predict(X)[:, :8].sum() <= 2


@each_detector
def test_a_6_db_target_is_found_in_an_uneven_dwell(make):
    X, y = make_background(40, n_targets=2, random_state=0, **BACKGROUNDS["combined"])
    assert make(1e-3).fit(X).predict(X)[y == 1].mean() > 0.9


@each_detector
@pytest.mark.parametrize("taper", [None, "hann"])
@pytest.mark.parametrize(
    "targets",
    [
        {"cells": [100], "target_length": 8, "snr_db": 40},
        {"cells": [100, 104, 108], "doppler": 0.2, "snr_db": 30},
    ],
    ids=["spread", "convoy"],
)
def test_strong_targets_do_not_mask_each_other(make, taper, targets):
    X, y = make_background(3, taper=taper, random_state=0, **targets)
    hits = make(1e-6).fit(X).predict(X)
    assert hits[y == 1].mean() > 0.8
    assert not np.delete(hits, np.s_[96:113], axis=1).any()


@each_detector
@pytest.mark.parametrize("cell", [6, 100])
def test_a_target_is_not_taken_for_clutter_because_of_its_sidelobes(make, cell):
    X, _ = make_background(10, oversample=4, cells=[cell], snr_db=60, random_state=0, doppler=0.3)
    assert make(1e-4).fit(X).predict(X)[:, cell].all()


@each_detector
@pytest.mark.parametrize("taper", [None, "hann"])
@pytest.mark.parametrize("doppler", [0.23, np.linspace(0.15, 0.85, 8)], ids=["convoy", "crowd"])
def test_eight_targets_in_oversampled_range_are_not_taken_for_clutter(make, taper, doppler):
    options, cells = {"taper": taper, "oversample": 4}, 50 + 20 * np.arange(8)
    known, _ = make_background(4, random_state=1, **options)
    X, _ = make_background(3, cells=cells, doppler=doppler, snr_db=30, random_state=0, **options)
    hits = make(1e-5).fit(known).predict(X)
    # The neighbours' sidelobes may move a peak by a quarter of the resolution.
    assert hits[:, cells[:, None] + [-1, 0, 1]].any(axis=2).all()
    assert not hits[:, np.r_[:35, 205:256]].any()


@pytest.mark.parametrize(
    "clutter",
    [
        {"texture": "k", "texture_shape": 0.3, "clutter_db": 25},
        {"edge_db": [40, -40], "edge_cells": [100, 150], "clutter_db": -15},
    ],
    ids=["spiky", "patch"],
)
def test_moving_clutter_is_not_taken_for_a_convoy(clutter):
    moving = {"clutter_width": 0.02, "clutter_doppler": 0.2, "taper": "hann", "oversample": 2}
    X, _ = make_background(40, random_state=0, **moving, **clutter)
    assert not list(find_movers(X, train(X, True)))


SCARCE = {"taper": "hann", "oversample": 4, "slope_db": 20, "edge_db": 20, "blanked": 64}


@pytest.mark.parametrize("name", ["mahalanobis", "anmf", "kelly"])
def test_white_noise_with_few_independent_cells_keeps_its_rate_and_a_6_db_target(name):
    known, fresh = (make_background(80, random_state=s, **SCARCE)[0] for s in (0, 1))
    # About 150 alarms are due, in runs of three or four.
    assert 0.5 < rate_of(DETECTORS[name](0.01).fit(known), fresh) / 0.01 < 1.5
    X, y = make_background(60, n_targets=1, random_state=2, **SCARCE)
    assert DETECTORS[name](1e-3).fit(known).predict(X)[y == 1].mean() >= 0.9


@pytest.mark.parametrize("clutter_db", [-10, 0])
def test_clutter_in_few_independent_cells_is_not_taken_for_white_noise(clutter_db):
    options = {"taper": "hann", "oversample": 4, "clutter_width": 0.03, "clutter_db": clutter_db}
    known, fresh = (make_background(80, random_state=s, **options)[0] for s in (0, 1))
    assert 0.5 < rate_of(DETECTORS["kelly"](0.01).fit(known), fresh) / 0.01 < 1.5


def test_the_subspace_filter_keeps_a_real_mover_and_removes_static_returns(data_dir):
    X = np.load(data_dir / "mmwave_frame.npy")
    gain = np.abs(np.fft.fft(SubspaceClutterFilter().transform(X)) / np.fft.fft(X))
    assert gain[41, -8] > 0.9
    assert gain[[1, 107], 0].max() < 0.01


@pytest.mark.parametrize("name", ["mahalanobis", "kelly"])
def test_even_noise_gets_the_textbook_detector(name):
    X, _ = make_background(40, random_state=0)
    ours, textbook = (
        DETECTORS[name](1e-3).set_params(protect_targets=flag).fit(X).decision_function(X)
        for flag in (True, False)
    )
    assert np.mean(np.abs(ours - textbook).max(axis=1) < 1e-6) > 0.8
    assert np.abs(ours - textbook).mean() < 0.03


@pytest.mark.parametrize("name", ["mahalanobis", "kelly", "smi"])
def test_other_kinds_of_samples_are_handled_or_refused(name):
    X, _ = make_background(40, random_state=0)
    for usable in (X.real + 0j, X + 30 - 5j):
        assert 0.6 < rate_of(DETECTORS[name](0.01).fit(usable[:5]), usable) / 0.01 < 1.4
    for unusable in (np.abs(X) ** 2, 20 * np.log10(np.abs(X))):
        with pytest.raises(ValueError, match="needs amplitudes"):
            DETECTORS[name](0.01).fit(unusable)


def test_the_level_follows_slopes_and_edges_but_not_targets_or_dead_cells():
    options = {"slope_db": 30, "edge_db": [20, -15], "edge_cells": [90, 700], "n_cells": 1000}
    X, _ = make_background(10, cells=[300], target_length=8, snr_db=30, random_state=0, **options)
    X[:, 500:502] *= 1e-4
    power = np.mean(np.abs(X) ** 2, axis=2)
    fitted = 10 * np.log10(np.e) * fit_profile(power, np.full((10, 1), 16), np.ones((10, 1)))[0]
    cell = np.arange(1000)
    error = fitted - (np.linspace(30, 0, 1000) + 20 * (cell >= 90) - 15 * (cell >= 700))
    error -= np.median(error, axis=1, keepdims=True)
    assert np.quantile(np.abs(error), 0.99) < 0.5
    assert error.min() > -1.5


def test_the_subspace_filter_never_removes_every_column():
    X = np.random.default_rng(0).uniform(size=(200, 20, 3)) * [1e4, 1e2, 1]
    assert np.abs(SubspaceClutterFilter().transform(X)).max(axis=(1, 2)).min() > 1e-3


@pytest.mark.parametrize("seed", [0, 2])
def test_a_bump_in_a_real_seas_tail_is_not_taken_for_targets(seed, data_dir):
    sea = np.load(data_dir / "ipix_40_hh.npy")[1]
    texture = np.mean(np.abs(sea - sea.mean()).reshape(-1, 64) ** 2, axis=1)
    known, fresh = (make_background(100, texture=texture, random_state=s)[0] for s in (seed, 9))
    # Both the threshold and the count rest on 26 alarms.
    assert 0.3 < rate_of(MahalanobisDetector(1e-3).fit(known), fresh) / 1e-3 < 2


@pytest.mark.parametrize("name", ["mahalanobis", "kelly"])
@pytest.mark.parametrize(
    ("options", "least"), [({}, 0.9), ({"taper": "hann", "slope_db": 20, "blanked": 32}, 0.7)]
)
def test_a_weak_target_is_found_beside_narrow_clutter_in_oversampled_range(name, options, least):
    options = options | {"clutter_db": 25, "clutter_width": 0.03, "oversample": 4, "edge_db": 20}
    detector = DETECTORS[name](1e-3).fit(make_background(60, random_state=0, **options)[0])
    X, y = make_background(80, n_targets=1, doppler=0.4, random_state=1, **options)
    assert detector.predict(X)[y == 1].mean() >= least
