import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.decomposition import PCA, FastICA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skradar import CFARDetector, IQToReal, PerDwell
from skradar.datasets import make_dwells


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_per_dwell_equals_a_loop(rng, n_jobs, output):
    stack = rng.normal(size=(20, 700, 5))
    expected = [PCA(2).fit_transform(dwell) for dwell in stack]
    with config_context(transform_output=output):
        step = PerDwell(PCA(2), n_jobs=n_jobs).fit(stack[:1])
        assert_allclose(step.transform(stack), expected)
        assert_allclose(step.transform(stack[3]), expected[3])


def test_per_dwell_protects_its_input(rng):
    stack = rng.normal(size=(2, 40, 5))
    original = stack.copy()
    PerDwell(StandardScaler(copy=False)).fit_transform(stack)
    assert_array_equal(stack, original)


def test_per_dwell_refuses_outputs_of_varying_width(rng):
    stack = rng.normal(size=(2, 40, 5))
    stack[-1, :, 0] *= 1000
    with pytest.raises(ValueError, match="different shapes"):
        PerDwell(PCA(0.9)).fit_transform(stack)


def test_per_dwell_refuses_what_is_no_transformer():
    with pytest.raises(ValueError, match="fit_transform"):
        PerDwell("pca").fit(np.eye(3))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fastica_stands_in_the_chain():
    stack, labels = make_dwells(3, n_targets=1, snr_db=17, random_state=0)
    chain = make_pipeline(IQToReal(), PerDwell(FastICA(4, random_state=0)), CFARDetector())
    chain.set_output(transform="pandas")
    assert chain.fit(stack).predict(stack)[labels == 1].all()


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_iq_to_real(output):
    stack = np.array([[[3 + 4j, -2j]]], np.complex64)
    with config_context(transform_output=output):
        stacked, magnitudes = IQToReal().transform(stack), IQToReal("magnitude").transform(stack)
    assert_array_equal(stacked, [[[3, 0, 4, -2]]])
    assert_array_equal(magnitudes, [[[5, 2]]])
    assert stacked.dtype == magnitudes.dtype == np.float32


def test_iq_to_real_names_its_columns():
    step = IQToReal().fit(pd.DataFrame({"a": [1j], "b": [2j]}))
    assert list(step.get_feature_names_out()) == ["a_i", "b_i", "a_q", "b_q"]
    with pytest.raises(ValueError, match="method must be one of"):
        IQToReal("phase").fit([[1j]])
