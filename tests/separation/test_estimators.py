"""The estimators' contract: attributes, adaptation, invariances and awkward input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone

from skradar import MPSA, NPSA, PKA, PPSA, PSA
from skradar._utils import row_blocks
from skradar.datasets import make_dwells
from skradar.separation import _mixtures

ESTIMATORS = [PPSA(), *(kind(random_state=0) for kind in (PSA, NPSA, MPSA, PKA))]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
real_and_complex = pytest.mark.parametrize("is_complex", [False, True])


def covariance(rows):
    return np.cov(rows, rowvar=False, bias=True)


@each_estimator
@real_and_complex
def test_attributes_describe_the_outputs(mix, estimator, is_complex):
    X = mix(3000, 4, is_complex=is_complex)[2]
    X.flags.writeable = False
    fitted = clone(estimator)
    outputs = fitted.fit_transform(X)
    assert_allclose(outputs, (X - fitted.mean_) @ fitted.components_.T, atol=1e-10)
    assert_allclose(outputs.var(axis=0), 1)
    assert_allclose(covariance(X @ fitted.whitening_.T), np.eye(4), atol=1e-10)
    assert_allclose(fitted.inverse_transform(outputs), X, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(fitted)).transform(X), outputs, atol=1e-10)


@real_and_complex
@pytest.mark.parametrize("defect", ["duplicate", "constant", "wide", "single precision"])
def test_rank_deficient_input(mix, defect, is_complex):
    X = mix(2000, 4, is_complex=is_complex)[2]
    X, tolerance = {
        "duplicate": (np.c_[X, X[:, 1]], 1e-9),
        "constant": (np.c_[np.full(len(X), 0.1), X], 1e-9),
        "wide": (X[:2000].reshape(5, -1), 1e-9),
        "single precision": (np.c_[X, X[:, 0] - X[:, 1]].astype("F" if is_complex else "f"), 1e-4),
    }[defect]
    ppsa = PPSA(adapt=False)
    outputs = ppsa.fit_transform(X)
    assert outputs.shape == (len(X), 4)
    assert outputs.dtype == X.dtype
    assert_allclose(outputs.var(axis=0), 1, rtol=tolerance)
    assert_allclose(ppsa.inverse_transform(outputs), X, atol=tolerance)


@pytest.mark.parametrize("n_rows", [200, 20_000])
@pytest.mark.parametrize("clutter_db", [60, 95, 140, 200])
def test_whitening_survives_strong_clutter(rng, clutter_db, n_rows):
    X = rng.normal(size=(n_rows, 8)) + 10 ** (clutter_db / 20) * rng.normal(size=(n_rows, 1))
    ppsa = PPSA().fit(X)
    assert_allclose(covariance((X - ppsa.mean_) @ ppsa.whitening_.T), np.eye(8), atol=1e-5)


def test_single_precision_keeps_a_target_under_95_db_of_clutter():
    echoes, labels = make_dwells(scene="ground", random_state=0)
    outputs = PPSA().fit_transform(echoes.astype(np.complex64))
    assert outputs.shape == echoes.shape
    assert set(np.abs(outputs[:, :2]).argmax(axis=0)) == set(np.flatnonzero(labels))


@pytest.mark.parametrize(
    "change",
    [
        lambda X: 1e-12 * X,
        lambda X: 1e9 * X,
        lambda X: 1e-250 * X,
        lambda X: 1e250 * X,
        lambda X: X + 1e9,
        lambda X: X * [1e-12, 1, 1e9, 1],
        lambda X: np.rint(1000 * X).astype(np.int16),
        lambda X: X.astype(np.float32),
        np.asfortranarray,
        lambda X: X @ np.random.default_rng(1).normal(size=(4, 4)),
    ],
)
@pytest.mark.parametrize("n_rows", [3000, 20_000])
def test_the_sources_do_not_depend_on_units_type_or_mixing(mix, change, n_rows):
    X = mix(n_rows, 4)[2]
    assert_allclose(PPSA().fit_transform(change(X)), PPSA().fit_transform(X), atol=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("factor", [1e-12, 1e9, np.exp(2j)])
def test_echo_magnitudes_do_not_depend_on_scale_or_phase(factor, seed):
    echoes, _ = make_dwells(scene="airborne", random_state=seed)
    changed, plain = PPSA().fit_transform(factor * echoes), PPSA().fit_transform(echoes)
    assert_allclose(np.abs(changed), np.abs(plain), atol=1e-4)


@each_estimator
@pytest.mark.parametrize("kind", ["short", "long real", "long complex"])
def test_a_stack_equals_its_dwells_one_by_one(mix, estimator, kind):
    if kind == "short":
        dwells = [make_dwells(n_targets=n % 3, snr_db=2 + n, random_state=n)[0] for n in range(8)]
    else:
        dwells = [mix(400, 4, seed, is_complex=kind == "long complex")[2] for seed in range(4)]
    whole = clone(estimator)
    outputs = whole.fit_transform(np.stack(dwells))
    for index, dwell in enumerate(dwells):
        alone = clone(estimator)
        assert_allclose(outputs[index], alone.fit_transform(dwell), atol=1e-7)
        assert_allclose(whole.mixing_[index], alone.mixing_, atol=1e-7)
        assert whole.n_iter_[index] == alone.n_iter_
    assert_allclose(whole.inverse_transform(outputs), dwells, atol=1e-8)


def test_a_dwell_of_lower_rank_gets_silent_outputs():
    stack, _ = make_dwells(3, random_state=0)
    stack[0], stack[1, :, 5] = 0, 0
    outputs = PPSA().fit_transform(stack)
    assert_allclose(outputs.var(axis=1), [[0] * 30, [1] * 29 + [0], [1] * 30], atol=1e-10)


def test_results_do_not_depend_on_n_jobs(mix):
    for X in [
        mix(600_000, 4)[2],
        mix(10_000, 70)[2],
        mix(30_000, 48)[2],
        make_dwells(180, random_state=0)[0],
    ]:
        assert_array_equal(PPSA(n_jobs=2).fit_transform(X), PPSA().fit_transform(X))


@real_and_complex
@pytest.mark.parametrize("max_tensor_rank", [0, 5])
def test_results_do_not_depend_on_blocks(mix, monkeypatch, is_complex, max_tensor_rank):
    X = mix(5000, 5, is_complex=is_complex)[2]
    monkeypatch.setattr(_mixtures, "_MAX_TENSOR_RANK", max_tensor_rank)
    expected = PPSA().fit_transform(X)
    for name, value in {"rows_in_block": lambda _: 150, "_HELD_BYTES": 0}.items():
        monkeypatch.setattr(row_blocks, name, value)
    assert_allclose(PPSA().fit_transform(X), expected, atol=1e-8)


def test_the_rows_and_the_tensor_lead_to_the_same_eigenvectors(mix, monkeypatch):
    X = mix(5000, 5)[2]
    expected = PPSA(tol=1e-10).fit_transform(X)
    monkeypatch.setattr(_mixtures, "_MAX_TENSOR_RANK", 0)
    assert_allclose(PPSA(tol=1e-10).fit_transform(X), expected, atol=1e-8)


def test_a_memory_map_is_read_in_blocks(mix, tmp_path):
    np.save(tmp_path / "X.npy", np.rint(1000 * mix(1_000_000, 4)[2]).astype(np.int16))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    PPSA().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize(
    ("adapt", "fit_on", "apply_to", "adapts"),
    [
        ("auto", "real", "real", False),
        ("auto", "complex", "complex", True),
        ("auto", "real", "stack", True),
        ("auto", "stack", "real", True),
        (True, "real", "real", True),
        (False, "complex", "complex", False),
        (False, "real", "stack", False),
        (False, "stack", "stack", False),
    ],
)
def test_when_transform_adapts(adapt, fit_on, apply_to, adapts):
    def make(kind, seed):
        stack, _ = make_dwells(50, n_targets=1, snr_db=15, random_state=seed)
        return {"real": stack[0].real, "complex": stack[0], "stack": stack.real}[kind]

    ppsa, new = PPSA(3, adapt=adapt).fit(make(fit_on, 0)), make(apply_to, 1)
    filters = ppsa.components_.copy()
    fixed = None if adapts else (new - ppsa.mean_[..., None, :]) @ filters.mT
    assert_allclose(ppsa.transform(new), PPSA(3).fit_transform(new) if adapts else fixed, atol=1e-9)
    assert_array_equal(ppsa.components_, filters)


def test_too_few_cells_are_refused_unless_the_rank_is_cut():
    echoes, _ = make_dwells(n_targets=0, random_state=0)
    for attempt in [PPSA().fit, PPSA().fit(echoes).transform]:
        with pytest.raises(ValueError, match=r"every cell looks alike.*whitening_rank"):
            attempt(echoes[:31])
    assert PPSA(whitening_rank=8).fit_transform(echoes[:20]).shape == (20, 8)


@pytest.mark.parametrize("n_rows", [6, 500])
def test_whitening_rank_keeps_the_principal_subspace(rng, n_rows):
    X = rng.exponential(size=(n_rows, 8)) * np.arange(1, 9)
    axes = np.linalg.svd(X - X.mean(axis=0))[2]
    assert_allclose(PPSA(whitening_rank=3).fit(X).components_ @ axes[3:].T, 0, atol=1e-10)


def test_names_pandas_output_and_refit(mix):
    X = mix(1000, 3)[2]
    with config_context(transform_output="pandas"):
        ppsa = PPSA(2)
        table = ppsa.fit_transform(pd.DataFrame(X, columns=list("abc")))
        assert list(table.columns) == ["ppsa0", "ppsa1"]
        assert list(ppsa.feature_names_in_) == list("abc")
        stack, _ = make_dwells(2, random_state=0)
        outputs = ppsa.fit(stack).transform(stack)
    assert_array_equal(outputs, PPSA(2).fit_transform(stack))


def test_verbose_counts_on_standard_error(capsys):
    stack, _ = make_dwells(2, random_state=0)
    PPSA().fit(stack)
    assert capsys.readouterr().err == ""
    PPSA(verbose=True).fit(stack)
    assert "PPSA: 1/1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (PPSA(), [[1, 2], [3, np.nan]], r"NaN at index \(1, 1\)"),
        (PPSA(), np.arange(5), "Reshape"),
        (PPSA(), np.ones((9, 2)), "constant"),
        (PPSA(), np.broadcast_to(np.int8(0), (20_000, 10_000)), "too large"),
        (PPSA(), 1e308 * np.eye(9, 2), "rescale"),
        (PPSA(3), np.eye(9, 2), "lower n_components"),
        (PPSA(2), np.outer(np.arange(9), [1, 2]), "rank 1"),
        (PPSA(0), np.eye(9, 2), "n_components"),
        (PPSA(tol=-1), np.eye(9, 2), "tol"),
        (PPSA(tol="fine"), np.eye(9, 2), "tol"),
        (PSA(tol="auto"), np.eye(9, 2), "tol"),
        (PPSA(max_iter=0), np.eye(9, 2), "max_iter"),
        (PPSA(algorithm="fast"), np.eye(9, 2), "algorithm"),
        (PPSA(adapt="yes"), np.eye(9, 2), "adapt"),
        (PPSA(ghost_rate=0), np.eye(9, 2), "ghost_rate"),
        (PPSA(whitening_rank=0), np.eye(9, 2), "whitening_rank"),
        (MPSA(momentum=1), np.eye(9, 2), "momentum"),
    ],
)
def test_bad_input_is_refused(estimator, X, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)


def test_sizes_that_differ_from_the_fit_are_refused():
    stack, _ = make_dwells(3, random_state=0)
    ppsa = PPSA(2, adapt=False).fit(stack)
    with pytest.raises(ValueError, match="stack of 3 dwells"):
        ppsa.transform(stack[:2])
    with pytest.raises(ValueError, match="expecting 30 features"):
        ppsa.transform(stack[..., :20])
    with pytest.raises(ValueError, match="2 components were fitted"):
        ppsa.inverse_transform(stack)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    arrays(
        st.sampled_from([np.float32, np.float64, np.complex128, np.int16]),
        st.tuples(st.integers(1, 70), st.integers(1, 4)) | array_shapes(min_dims=3, max_dims=3),
        elements=None,
    ).map(lambda X: np.nan_to_num(X, posinf=1, neginf=-1)),
    st.sampled_from(ESTIMATORS),
)
def test_finite_input_gives_finite_output_or_a_clear_error(X, estimator):
    remedies = ("1 sample", "constant", "looks alike", "rescale")
    try:
        outputs = clone(estimator).set_params(max_iter=30).fit_transform(X)
    except ValueError as error:
        message = str(error)
    else:
        assert np.isfinite(outputs).all()
        return
    assert any(remedy in message for remedy in remedies)
