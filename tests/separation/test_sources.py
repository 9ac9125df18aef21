"""What the estimators recover from known mixtures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kurtosis, skew
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from skradar import MPSA, NPSA, PKA, PPSA, PSA
from skradar.metrics import amari_index, matched_correlation

DEFLATIONS = [PSA(random_state=0), NPSA(random_state=0), MPSA(random_state=0)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(4000, 6), (4000, 12), (65536, 30)])
def test_ppsa_loses_no_gamma_source(mix, shape, seed):
    sources, _, X = mix(*shape, seed)
    assert matched_correlation(sources, PPSA().fit_transform(X)).min() > 0.9


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("estimator", [PPSA(), PPSA(algorithm="orthogonal"), *DEFLATIONS], ids=repr)
def test_every_method_separates_and_the_guard_leaves_true_sources_alone(mix, estimator, is_complex):
    sources, _, X = mix(4000, 6, is_complex=is_complex)
    assert matched_correlation(sources, estimator.fit_transform(X)).min() > 0.97
    assert estimator.significant_.all()


def test_the_guard_changes_nothing_on_skewed_sources(mix):
    X = mix(4000, 12)[2]
    assert_allclose(PPSA().fit_transform(X), PPSA(ghost_rate=None).fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("shape", [(60, 2), (100, 3), (200, 6), (300, 12)])
def test_the_guard_costs_a_small_mixture_no_source(mix, shape):
    lost = np.zeros(2)
    for sources, _, X in (mix(*shape, seed) for seed in range(30)):
        for index, ppsa in enumerate([PPSA(), PPSA(ghost_rate=None)]):
            lost[index] += np.sum(matched_correlation(sources, ppsa.fit_transform(X)) < 0.9)
    assert lost[0] <= lost[1] + 1


def test_pka_separates_smooth_signals_whose_rows_are_all_alike(rng):
    t = np.linspace(0, 8, 2000)
    sources = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), t % 1 * 2] + 0.2 * rng.normal(
        size=(2000, 3)
    )
    outputs = PKA(random_state=0).fit_transform((sources @ rng.normal(size=(3, 3)))[None])[0]
    assert matched_correlation(sources, outputs).min() > 0.97


@pytest.mark.parametrize("n_sources", [2, 3, 6, 12])
def test_ppsa_unmixes_abundances_that_no_orthogonal_method_can(n_sources, rng):
    # The shares that the sources leave go to a background, which is not observed.
    shares = rng.dirichlet([0.5] * n_sources + [1.0], size=20_000)[:, :-1]
    mixing = rng.normal(size=(n_sources, n_sources))
    X = shares / shares.std(axis=0) @ mixing.T
    assert amari_index(PPSA().fit(X).components_, mixing) < 0.01
    assert amari_index(PPSA(algorithm="orthogonal").fit(X).components_, mixing) > 0.03


def test_algorithm_1_as_printed_loses_sources(mix):
    sources, _, X = mix(4000, 30)
    outputs = PPSA(algorithm="paper", ghost_rate=None).fit_transform(X)
    assert (matched_correlation(sources, outputs) < 0.9).sum() >= 3


def test_the_orthogonal_stage_agrees_with_fastica_on_skewness(mix):
    X = mix(20_000, 5)[2]
    peer = FastICA(fun=lambda y: (y**2, 2 * y.mean(axis=-1)), random_state=0).fit_transform(X)
    outputs = PPSA(algorithm="orthogonal").fit_transform(X)
    assert matched_correlation(peer, outputs).min() > 0.999
    assert_allclose(outputs.T @ outputs / len(X), np.eye(5), atol=1e-10)


# The shapes take the tensor and the rows, each in double and in single precision.
# The last starts from a subsample.
SHAPES = [(3000, 5), (9000, 16), (380, 20), (1500, 40), (16_000, 44)]


def brute_force(ppsa, X):
    """Fit, and return the outputs, their whitened directions, and the sines to their images."""
    outputs = ppsa.fit_transform(X)
    Z = (X - ppsa.mean_) @ ppsa.whitening_.T
    vectors, images = Z.T @ outputs / len(X), Z.T @ outputs**2 / len(X)
    sines = np.linalg.norm(images - skew(outputs) * vectors, axis=0) / np.linalg.norm(
        images, axis=0
    )
    return outputs, vectors, sines


@pytest.mark.parametrize("shape", SHAPES)
def test_exact_marks_the_eigenvectors_of_the_brute_force_tensor(mix, shape):
    ppsa = PPSA(tol=1e-4)
    outputs, vectors, sines = brute_force(ppsa, mix(*shape)[2])
    assert_array_equal(ppsa.exact_, sines < 1.1 * ppsa.tol)
    assert ppsa.exact_.any()
    assert_allclose(ppsa.contrast_, skew(outputs), atol=1e-5)
    assert (np.diff(ppsa.contrast_) <= 0).all()
    assert np.triu(np.abs(vectors.T @ vectors), 1).max() < 0.96


@pytest.mark.parametrize("shape", SHAPES)
def test_the_automatic_tolerance_follows_the_standard_error(mix, shape):
    ppsa = PPSA()
    outputs, _, sines = brute_force(ppsa, mix(*shape)[2])
    errors = np.sqrt(2 * (shape[1] - 1) / shape[0]) / skew(outputs)
    assert (sines < 1.1 * np.minimum(errors / 10, 0.005))[ppsa.exact_].all()
    assert ppsa.exact_[errors < 0.09].all()
    assert_allclose(ppsa.contrast_, skew(outputs), atol=1e-5)


@pytest.mark.parametrize("shape", [(400, 4), (1000, 20), (16_000, 44)])
@pytest.mark.parametrize("kind", ["independent", "shares", "small shares", "on and off"])
def test_the_automatic_tolerance_separates_as_well_as_a_fine_one(rng, kind, shape):
    errors = np.zeros(2)
    for _ in range(1 + 20_000 // shape[0]):
        sources = {
            "independent": lambda: rng.gamma(4 / np.linspace(0.5, 2, shape[1]) ** 2, size=shape),
            "shares": lambda: rng.dirichlet([0.5] * shape[1] + [2.0], shape[0])[:, :-1],
            "small shares": lambda: rng.dirichlet([2] * shape[1] + [shape[1]], shape[0])[:, :-1],
            "on and off": lambda: (rng.random(shape) < 0.2) + 1e-3 * rng.normal(size=shape),
        }[kind]()
        X = sources @ rng.normal(size=(shape[1],) * 2)
        for index, tol in enumerate(["auto", 1e-5]):
            outputs = PPSA(tol=tol, ghost_rate=None).fit_transform(X)
            errors[index] += np.sum(1 - matched_correlation(sources, outputs) ** 2)
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize("change", [1e-30, 1e30, np.geomspace(1, 1e5, 44), "cancelling"])
def test_a_wide_mixture_is_rounded_only_where_that_is_harmless(mix, change):
    X = mix(16_000, 44)[2]
    changed = X + 1e3 * X[:, :1] + 1e6 if isinstance(change, str) else X * change
    assert_allclose(PPSA().fit_transform(changed), PPSA().fit_transform(X), atol=0.002)


def test_a_wide_mixture_with_gaussian_directions_gives_up_its_sources(rng):
    sources = rng.exponential(size=(16_000, 20))
    X = np.c_[sources, rng.normal(size=(16_000, 24))] @ rng.normal(size=(44, 44))
    assert matched_correlation(sources, PPSA(20).fit_transform(X)).min() > 0.99


def test_sources_that_the_subsample_misses_are_found(rng):
    sources = rng.exponential(size=(16_000, 44))
    sources[::4, :6] = 0
    sources[:, :3] *= rng.random((16_000, 3)) < 0.002
    outputs = PPSA().fit_transform(sources @ rng.normal(size=(44, 44)))
    assert matched_correlation(sources, outputs).min() > 0.98


def test_fewer_components_are_the_strongest_of_all(mix):
    X = mix(4000, 6)[2]
    assert_allclose(PPSA(2).fit_transform(X), PPSA().fit_transform(X)[:, :2], atol=1e-10)


def test_momentum_converges_where_psa_oscillates(rng):
    X = rng.dirichlet([0.5] * 3, size=5000)
    with pytest.warns(ConvergenceWarning):
        PSA(random_state=0, max_iter=200).fit(X)
    assert MPSA(random_state=0).fit(X).n_iter_ < 50


def test_pka_separates_symmetric_sources_of_either_sign(rng):
    sources = np.c_[rng.laplace(size=(5000, 2)), rng.uniform(size=5000), np.sin(np.arange(5000))]
    pka = PKA(random_state=0)
    outputs = pka.fit_transform(sources @ rng.normal(size=(4, 4)))
    assert matched_correlation(sources, outputs).min() > 0.99
    assert_allclose(pka.contrast_, kurtosis(outputs), atol=1e-10)


def test_pka_separates_complex_sources_circular_or_not(rng):
    sources = np.c_[
        1j ** rng.integers(4, size=5000), rng.choice([-1, 1], 5000), rng.laplace(size=5000)
    ]
    outputs = PKA(random_state=0).fit_transform(sources @ rng.normal(size=(3, 6)).view(complex))
    assert matched_correlation(sources, outputs).min() > 0.99


@pytest.mark.parametrize(
    "estimator",
    [PPSA(algorithm=name) for name in ("anchored", "orthogonal", "paper")]
    + [kind(random_state=0) for kind in (PSA, NPSA, MPSA, PKA)],
    ids=repr,
)
@pytest.mark.parametrize("is_complex", [False, True])
def test_every_solver_warns_and_counts_truly(mix, estimator, is_complex, recwarn):
    X = mix(4000, 3, is_complex=is_complex)[2]
    needed = estimator.set_params(max_iter=1000).fit(X).n_iter_
    assert estimator.set_params(max_iter=needed).fit(X).n_iter_ == needed
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        estimator.set_params(max_iter=needed - 1).fit(X)
    assert estimator.n_iter_ == needed - 1
