from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import root
from sklearn.exceptions import ConvergenceWarning

from skradar import coskewness, tensor_eigenpairs

PAPER = np.array([[[2, -1], [-1, 0.8]], [[-1, 0.8], [0.8, 0.3]]])
NEAR_FIRST, NEAR_SECOND = [[0.9, 0.4], [-0.4, 0.9]], [[0.3, 0.9], [0.9, -0.3]]


def random_tensor(size, seed):
    draws = np.random.default_rng(seed).normal(size=(size,) * 3)
    return sum(draws.transpose(order) for order in permutations(range(3)))


def images(tensor, vectors):
    return np.einsum("ijk,jn,kn->in", tensor, vectors, vectors)


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ({}, [[0.8812, -0.4727], [0.3756, 0.9268]]),
        ({"algorithm": "paper"}, [[0.8812, -0.4727], [0.3756, 0.9268]]),
        ({"method": "psa", "starts": NEAR_FIRST}, [[0.8812, -0.4727], [0.4727, 0.8812]]),
        ({"method": "psa", "starts": NEAR_SECOND}, [[0.9268, -0.3756], [0.3756, 0.9268]]),
        ({"method": "mpsa", "starts": NEAR_FIRST}, [[0.8812, -0.4727], [0.4727, 0.8812]]),
        ({"method": "npsa", "starts": NEAR_FIRST}, [[0.8812, -0.4727], [0.3351, 0.9422]]),
        ({"method": "npsa", "starts": NEAR_SECOND}, [[0.8799, -0.4752], [0.3756, 0.9268]]),
    ],
)
def test_the_papers_example_to_its_printed_digits(options, printed):
    assert_allclose(tensor_eigenpairs(PAPER, **options)[1].T, printed, atol=1e-4, rtol=0)


def test_all_finds_the_examples_saddle_too():
    values, vectors = tensor_eigenpairs(PAPER, "all")
    assert_allclose(values, [2.910754, 0.726817, 0.599499], atol=1e-6)
    assert_allclose(vectors[:, 2], [0.726979, 0.686660], atol=1e-6)


def test_all_matches_the_closed_form_of_a_rotated_diagonal_tensor(rng):
    # Every non-empty subset of the axes gives one real eigenpair: all 2^L - 1 are real.
    weights = np.array([1.0, 1.3, 1.9, 2.2, 3.1, 4.0])
    axes = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    values, _ = tensor_eigenpairs(np.einsum("n,in,jn,kn->ijk", weights, axes, axes, axes), "all")
    subsets = (np.arange(1, 64)[:, None] >> np.arange(6)) & 1
    assert_allclose(values, np.sort((subsets @ weights**-2) ** -0.5)[::-1], rtol=1e-10)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 7])
def test_all_holds_whatever_random_root_finding_finds(size, rng):
    tensor = random_tensor(size, seed=size)
    values, vectors = tensor_eigenpairs(tensor, "all")
    assert_allclose(images(tensor, vectors), values * vectors, atol=1e-10)
    assert np.triu(np.abs(vectors.T @ vectors), 1).max() < 1 - 1e-6
    attempts = [root(lambda x: tensor @ x @ x - x, x) for x in rng.normal(size=(100, size))]
    roots = np.array([a.x for a in attempts if a.success and np.linalg.norm(a.x) > 1e-4])
    cosines = np.abs(roots @ vectors) / np.linalg.norm(roots, axis=1, keepdims=True)
    assert cosines.max(axis=1).min() > 1 - 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_ppsa_gives_distinct_vectors_at_any_scale(seed):
    tensor = random_tensor(5, seed)
    values, vectors = tensor_eigenpairs(tensor)
    assert np.triu(np.abs(vectors.T @ vectors), 1).max() < 0.96
    assert_allclose(values, np.sum(images(tensor, vectors) * vectors, axis=0))
    assert_allclose(tensor_eigenpairs(1e-200 * tensor)[0], 1e-200 * values, rtol=1e-6)


@pytest.mark.parametrize("method", ["ppsa", "psa", "npsa", "mpsa"])
def test_solvers_warn_when_cut_short_and_survive_a_zero_tensor(method):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        tensor_eigenpairs(random_tensor(4, 0), method, max_iter=2, random_state=0)
    values, vectors = tensor_eigenpairs(np.zeros((3, 3, 3)), method, random_state=0)
    assert_array_equal(values, 0)
    assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (np.ones((3, 3, 3)), {"method": "all"}, "degenerate"),
        (np.ones((13, 13, 13)), {"method": "all"}, "limited to L = 12"),
        (np.ones((2, 2)), {}, "shape"),
        (1j * PAPER, {}, "real tensor"),
        (np.arange(8).reshape(2, 2, 2), {}, "not symmetric"),
        (np.nan * PAPER, {}, "NaN"),
        (PAPER, {"method": "msdp"}, "method must be one of"),
        (PAPER, {"starts": np.zeros((2, 1))}, "non-zero columns"),
    ],
)
def test_bad_tensors_are_refused(tensor, options, message):
    with pytest.raises(ValueError, match=message):
        tensor_eigenpairs(tensor, **options)


@pytest.mark.parametrize("shape", [(1, 1), (50, 2), (30_000, 3), (3000, 17)])
def test_coskewness_equals_its_definition(shape, rng):
    Z = rng.exponential(size=shape)
    assert_allclose(coskewness(Z), np.einsum("ni,nj,nk->ijk", Z, Z, Z) / len(Z), rtol=1e-12)


def test_coskewness_is_the_same_for_any_n_jobs_and_does_not_wrap_integers(rng):
    Z = rng.integers(-30_000, 30_000, size=(600_000, 4), dtype=np.int16)
    assert_array_equal(coskewness(Z, n_jobs=2), coskewness(Z.astype(float)))


@pytest.mark.parametrize(
    ("Z", "message"),
    [(np.ones((3, 10_000)), "Transpose"), ([[1j]], "Complex"), ([[1e200]], "overflow")],
)
def test_coskewness_refuses_what_it_cannot_hold(Z, message):
    with pytest.raises(ValueError, match=message):
        coskewness(Z)


@pytest.mark.parametrize(("method", "size"), [("ppsa", 70), ("all", 10)])
def test_results_do_not_depend_on_n_jobs(method, size, rng):
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    S = coskewness((rng.exponential(size=(3000, size)) - 1) @ rotation)
    (values, vectors), other = (tensor_eigenpairs(S, method, n_jobs=n) for n in (2, 1))
    np.testing.assert_array_equal(vectors, other[1])
    images = np.einsum("ijk,jn,kn->in", S, vectors, vectors, optimize=True)
    assert np.median(np.abs(images - values * vectors).max(axis=0)) < 1e-7
