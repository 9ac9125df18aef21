import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat

from skradar import ADPCA, SMI, PulseCompressor, SubspaceClutterFilter
from skradar._utils.covariance import noise_amplitude
from skradar.datasets import get_scene, make_dwells
from skradar.processing import find_clutter_boundary


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def noise_power(X):
    return noise_amplitude(X[None], X.any(axis=1)[None]).item() ** 2


def one_inverse_per_cell(X, steering, n_guard, added=0.0, never=(), studentised=False):
    output = []
    for cell, x in enumerate(X):
        training = X[[i for i in range(len(X)) if abs(i - cell) > n_guard and i not in never]]
        scatter = training.T @ training.conj() + added * np.eye(X.shape[1])
        weights = np.linalg.solve(scatter / len(training), steering.T).T
        filtered, gain = weights.conj() @ x, np.vecdot(steering, weights).real
        if studentised:
            matched = np.abs(filtered) ** 2 / gain / len(training)
            clutter = np.linalg.svd(np.delete(X, never, axis=0))[2][0]
            rest = (np.vdot(x, x).real - abs(np.vdot(clutter, x)) ** 2) / (1.25 * added)
            outside = np.vdot(x, np.linalg.solve(scatter, x)).real - matched
            outside = np.maximum(outside - 0.8 * np.maximum(rest - matched, 0), 0)
            gain = gain**2 * (1 + outside * (cell not in never))
        output.append(filtered / np.sqrt(gain))
    return np.array(output)


@pytest.mark.parametrize("n_guard", [0, 1, 4])
@pytest.mark.parametrize("part", [np.asarray, np.real])
def test_unloaded_smi_is_the_adaptive_matched_filter(n_guard, part):
    X, steering = part(noise(40, 6) @ noise(6, 6)), part(noise(3, 6))
    step = SMI(steering=steering, loading=0, n_guard=n_guard, protect_targets=False)
    assert_allclose(step.transform(X), one_inverse_per_cell(X, steering, n_guard), atol=1e-8)


@pytest.mark.parametrize("n_cells", [16, 80])
def test_loaded_smi_equals_brute_force_without_the_strong_target(n_cells):
    X, _ = make_dwells(
        n_cells=n_cells, n_pulses=24, clutter_db=40, cells=[7], snr_db=30, random_state=0
    )
    steering = noise(3, 24)
    added = 4 * (n_cells - 1) * noise_power(X)
    expected = one_inverse_per_cell(X, steering, 2, added, [7], studentised=True)
    ratio = SMI(steering=steering).transform(X) / expected
    # They differ by one factor for each filter, which sets its output power to 1.
    assert_allclose(ratio / np.abs(ratio[0]), 1, atol=1e-7)


def test_adpca_adds_runs_of_smi():
    X = noise(50, 15)
    steering = np.kron(np.exp(0.6j * np.pi * np.arange(5)), np.exp(0.2j * np.pi * np.arange(3)))
    runs = [slice(start, start + 6) for start in (0, 3, 6, 9)]
    expected = sum(one_inverse_per_cell(X[:, run], steering[None, run], 2) for run in runs)
    step = ADPCA(
        0.3, n_elements=3, spatial_frequencies=0.1, n_taps=2, loading=0, protect_targets=False
    )
    assert_allclose(step.transform(X), expected / np.sqrt((1 + 4 + 4 + 4 + 1) / 2), atol=1e-9)


@pytest.mark.parametrize("scene", ["noise", "ground", "airborne"])
def test_every_smi_output_has_about_unit_power(scene):
    radar = get_scene(scene)
    X, _ = make_dwells(10, scene=radar, random_state=0)
    output = SMI(pulse_times=radar.pulse_times, n_elements=radar.n_elements).transform(X)
    assert np.abs(10 * np.log10(np.mean(np.abs(output) ** 2, axis=(0, 1)))).max() < 2


def test_the_noise_floor_is_found_in_hard_dwells():
    X, _ = make_dwells(scene="airborne", n_cells=400, random_state=0)
    dead, blanked = X.copy(), X.copy()
    dead[:, ::6] = 0
    blanked[:200] = 0
    oversampled = PulseCompressor(np.hanning(6)).transform(X)
    for dwell in (X, dead, blanked, oversampled, X[:70], X.real * np.sqrt(2)):
        assert 0.6 < noise_power(dwell) < 2


@pytest.mark.parametrize("clutter_db", [95, 140, 200])
@pytest.mark.parametrize("step", [SMI(), SubspaceClutterFilter()])
def test_very_strong_clutter_costs_nothing(step, clutter_db):
    X, y = make_dwells(clutter_db=clutter_db, cells=[50], snr_db=20, velocity=100, random_state=0)
    power = np.abs(step.transform(X)) ** 2
    assert power[y == 0].mean() == pytest.approx(1, abs=0.2)
    assert power[50].sum() > 0.9 * 3000


def test_a_strong_target_does_not_null_a_weak_one_with_its_signature():
    X, _ = make_dwells(clutter_db=60, cells=[50, 120], snr_db=[50, 5], velocity=90, random_state=0)
    protected, plain = (
        np.abs(SMI(0.2, protect_targets=flag).transform(X)[:, 0]) ** 2 for flag in (True, False)
    )
    assert protected[120] > 60
    assert plain[120] < 5


def test_smi_finds_the_mountaintop_target(data_dir):
    cube = loadmat(data_dir / "mountaintop_t38pre01v1_cpi6.mat")["cpi1"].reshape(16, 403, 14)
    chirp = np.exp(1j * np.pi * 5e9 * ((np.arange(100) - 49.5) * 1e-6) ** 2)
    X = PulseCompressor(chirp, window="hamming").transform(cube.swapaxes(0, 1).reshape(403, -1))
    power = np.abs(SMI(0.25, n_elements=14, spatial_frequencies=0.121).transform(X)[:, 0]) ** 2
    margin = 10 * np.log10(power.max() / np.median(power[120:180]))
    print(f"cell {power.argmax()}, {margin:.1f} dB over the median of cells 120 to 179")
    assert power.argmax() in (146, 147)
    assert margin > 20


@pytest.mark.parametrize("shape", [(60, 8), (8, 60)])
@pytest.mark.parametrize("rank", [0, 3])
def test_the_plain_subspace_filter_is_a_truncated_svd(shape, rank):
    X = noise(*shape)
    left, values, right = np.linalg.svd(X, full_matrices=False)
    output = SubspaceClutterFilter(rank, protect_targets=False).transform(X)
    assert_allclose(output, left[:, rank:] * values[rank:] @ right[rank:], atol=1e-12)


@pytest.mark.parametrize(
    "background",
    [{"scene": "noise"}, {"scene": "ground"}, {"scene": "ground", "gamma_db": -20}],
)
def test_the_subspace_filter_leaves_noise_and_keeps_strong_targets(background):
    X, y = make_dwells(
        20, cells=[60, 130], snr_db=[40, 15], velocity=[150, -200], random_state=0, **background
    )
    power = np.mean(np.abs(SubspaceClutterFilter().transform(X)) ** 2, axis=(0, 2))
    assert_allclose(power[y[0] == 0], 0.9, atol=0.3)
    assert_allclose(power[[60, 130]], [1e4, 32.6], rtol=0.1)


def test_the_subspace_filter_removes_noise_free_clutter():
    X = noise(50, 2) @ noise(2, 12)
    assert_allclose(SubspaceClutterFilter().transform(X), 0, atol=1e-12)


def test_the_clutter_boundary_is_found_and_never_invented():
    stack = noise(30, 300, 16)
    assert not find_clutter_boundary(stack).any()
    clutter, _ = make_dwells(
        30, n_targets=0, n_cells=90, n_pulses=16, clutter_db=25, clutter_spread=5, random_state=1
    )
    stack[:, :90] = clutter
    stack[:, 200] *= 30
    stack[:, :10] = 0
    assert np.abs(find_clutter_boundary(stack) - 90).max() <= 2
    assert find_clutter_boundary(stack[0, ::-1]) == 0
    assert find_clutter_boundary(np.zeros((5, 3))) == find_clutter_boundary(np.ones((50, 3))) == 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (SMI(n_elements=7), "not a whole number of pulses"),
        (SMI(n_elements=6, pulse_times=np.arange(60)), "60 entries, but X has 10 pulses"),
        (SMI(steering=np.ones(59)), r"\(n_filters, 60\)"),
        (SMI(steering=np.zeros(60)), "no row of zeros"),
        (SMI(0.1, steering=np.ones(60)), "takes the place"),
        (SMI(loading=0), "set loading above 0"),
        (SMI(loading=-1), "loading"),
        (SMI(n_guard=20), "lower n_guard"),
        (ADPCA(n_elements=30), "spans 3 pulses, but X has 2"),
        (SubspaceClutterFilter(40), "leave nothing"),
    ],
)
def test_a_geometry_that_does_not_match_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        step.fit(noise(40, 60))


@pytest.mark.parametrize(
    "step", [SMI(), SMI(n_elements=4), ADPCA([0.1, 0.2]), SubspaceClutterFilter()], ids=repr
)
def test_memory_on_a_long_dwell_is_in_proportion_to_the_input(step):
    X = noise(14, 4096)
    tracemalloc.start()
    output = step.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * (X.nbytes + output.nbytes)
