"""What the guard takes for a background, for a mixture, and for echoes that lost their phase."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_sample_image
from sklearn.pipeline import make_pipeline

from skradar import PKA, PPSA, CFARDetector
from skradar.datasets import get_backgrounds, make_background
from skradar.metrics import matched_correlation
from skradar.separation._background import find_floor

DETECTED = [np.abs, lambda X: np.abs(X) ** 2, lambda X: 20 * np.log10(np.abs(X))]


@pytest.mark.parametrize("n_rows", [40, 64, 1000])
@pytest.mark.parametrize("n_loud", [0, 1, 5])
def test_the_floor_is_the_axes_of_the_noise(rng, n_rows, n_loud):
    rows = rng.normal(size=(50, n_rows, 32)).view(complex) / np.sqrt(2)
    rows[..., :n_loud] *= 10
    variances = np.linalg.svd(rows, compute_uv=False) ** 2 / n_rows
    is_floor, floor = find_floor(variances, np.full((50, 1), n_rows))
    assert_array_equal(is_floor.sum(axis=1), 16 - n_loud)
    assert_allclose(floor.mean(), 1 - n_loud / n_rows, rtol=0.03)


def test_a_few_weak_axes_are_not_drowned_in_the_floor():
    variances = np.array([[100.0] * 13 + [1.0] * 3])
    assert find_floor(variances, np.array([[256]]))[0].sum() == 3


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("complex", (100, 3)), ("complex", (200, 6)), ("complex", (300, 12)), ("laplace", (500, 6))],
)
def test_the_guard_costs_a_small_heavy_tailed_mixture_no_source(mix, rng, kind, shape):
    if kind == "complex":
        parts = [mix(*shape, seed, is_complex=True) for seed in range(20)]
        estimator, (sources, _, stack) = PPSA(), map(np.stack, zip(*parts, strict=True))
    else:
        estimator, sources = PKA(random_state=0), rng.laplace(size=(20, *shape))
        stack = sources @ rng.normal(size=(20, shape[1], shape[1]))
    guarded, free = (
        np.less(list(map(matched_correlation, sources, each.fit_transform(stack))), 0.9).mean()
        for each in (estimator, clone(estimator).set_params(ghost_rate=None))
    )
    assert guarded <= free + 0.03


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("n_sources", "crosstalk"), [(1, 1), (3, 1), (10, 0.1)])
def test_sources_over_noise_or_hardly_mixed_are_found(mix, rng, n_sources, crosstalk, is_complex):
    sources = mix(4000, n_sources + 1, is_complex=is_complex)[0][:, int(not is_complex) :]
    mixing = np.eye(n_sources, 10) + crosstalk * rng.random((n_sources, 10))
    noise = rng.normal(size=(4000, 20)).view(complex) if is_complex else rng.normal(size=(4000, 10))
    sources, ppsa = sources[:, :n_sources], PPSA()
    outputs = ppsa.fit_transform(sources @ mixing + 0.05 * noise)
    assert ppsa.significant_.sum() == n_sources
    assert matched_correlation(sources, outputs).min() > 0.95


@pytest.mark.parametrize("texture", [None, "k"])
@pytest.mark.parametrize("n_pulses", [3, 6])
def test_coloured_clutter_is_seldom_taken_for_a_mixture(n_pulses, texture):
    options = {"clutter_db": 40, "clutter_width": 0.1, "texture": texture}
    stack, _ = make_background(100, n_pulses=n_pulses, random_state=0, **options)
    assert PPSA().fit(stack).significant_.all(axis=1).mean() <= 0.02


@pytest.mark.parametrize("texture", [None, "k"])
@pytest.mark.parametrize(("n_cells", "n_pulses"), [(300, 12), (300, 4), (1200, 8)])
def test_few_independent_cells_are_not_taken_for_a_mixture(n_cells, n_pulses, texture):
    options = {"taper": "blackmanharris", "oversample": 4, "slope_db": 6, "texture": texture}
    stack, _ = make_background(60, n_cells=n_cells, n_pulses=n_pulses, random_state=0, **options)
    assert not PPSA().fit(stack).significant_.all(axis=1).any()


@pytest.mark.parametrize("detected", DETECTED)
@pytest.mark.parametrize("name", ["even", "hann", "k 1"])
def test_a_stack_of_powers_or_decibels_is_refused(name, detected):
    stack, _ = make_background(5, random_state=0, **get_backgrounds()[name])
    with pytest.raises(ValueError, match="needs amplitudes"):
        PPSA().fit(detected(stack))


@pytest.mark.parametrize("detected", DETECTED)
@pytest.mark.parametrize("name", ["even", "steep slope", "hann", "narrow", "k 1"])
def test_the_chain_refuses_one_dwell_of_powers_or_decibels(name, detected):
    echoes, _ = make_background(n_targets=1, random_state=0, **get_backgrounds()[name])
    with pytest.raises(ValueError, match=r"needs amplitudes|lopsided"):
        make_pipeline(PPSA(), CFARDetector()).fit(detected(echoes))


@pytest.mark.parametrize("n_sources", [3, 8, 12])
@pytest.mark.parametrize("crosstalk", [0, 0.3, 10])
def test_a_positive_mixture_is_separated(rng, n_sources, crosstalk):
    sources = rng.exponential(size=(3000, n_sources))
    mixing = np.eye(n_sources) + crosstalk * rng.random((n_sources, n_sources))
    outputs = PPSA().fit_transform(sources @ (mixing / mixing.sum(axis=0)))
    assert matched_correlation(sources, outputs).min() > 0.95


@pytest.mark.parametrize("shape", [(64, 8), (256, 4)])
def test_a_small_dwell_of_magnitudes_is_refused(shape):
    stack, _ = make_background(10, n_cells=shape[0], n_pulses=shape[1], random_state=0)
    for echoes in stack:
        with pytest.raises(ValueError, match="needs amplitudes"):
            PPSA().fit(np.abs(echoes))


@pytest.mark.parametrize("shape", [(2000, 8), (500, 12), (4, 500, 8)])
def test_a_sparse_positive_mixture_is_separated(rng, shape):
    for _ in range(10):
        sources, size = rng.gamma(0.3, size=shape), shape[-1]
        outputs = PPSA().fit_transform(sources @ (np.eye(size) + 0.3 * rng.random((size, size))))
        first = (0,) * (len(shape) - 2)
        assert matched_correlation(sources[first], outputs[first]).min() > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_mixed_images_are_not_taken_for_magnitudes(seed):
    grey = np.vstack([load_sample_image(name)[:400, :, 1] for name in ("china.jpg", "flower.jpg")])
    tiles = grey.reshape(4, 200, 2, 320)[:, ::4, :, ::4].transpose(1, 3, 0, 2).reshape(-1, 8)
    X = tiles @ np.random.default_rng(seed).dirichlet(np.ones(8), 8).T
    assert PPSA().fit_transform(X).shape == X.shape
