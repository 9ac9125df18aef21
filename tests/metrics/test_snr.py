import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gamma

from skradar.datasets import make_dwells
from skradar.metrics import output_scnr_db, output_snr_db


def test_the_papers_table_rows():
    y = np.isin(np.arange(20), [4, 14])
    profile = np.full(20, 0.1238)
    profile[y] = 1, 0.3040
    assert_allclose(output_snr_db(y, profile), [18.1456, 7.8031], atol=1e-3)
    profile[:] = 0.01
    profile[[4, 14, 9]] = 1, 0.2022, 0.1176
    assert_allclose(output_scnr_db(y, profile), [18.5919, 4.7075], atol=1e-3)


def test_one_pulse_shows_its_snr_over_the_rayleigh_mean():
    X, y = make_dwells(20, n_targets=1, snr_db=40, random_state=0)
    ratios = output_snr_db(y, X[..., 0])
    assert ratios.shape == (20,)
    assert ratios.mean() == pytest.approx(40 - 20 * np.log10(gamma(1.5)), abs=0.25)


def test_windows_and_channels():
    y = np.arange(9) == 4
    output = np.array([[50, 1, 1, 99, 10, 99, 1, 1, 50], [1, 4, 4, 0, 20, 0, 4, 4, 1]]).T
    assert_allclose(output_scnr_db(y, output, n_guard=1, n_reference=2), 20)
    assert_allclose(output_scnr_db(y, output, n_guard=1), 20 * np.log10(5))
    assert output_snr_db(y, 1.0 * y).tolist() == [np.inf]
    assert output_snr_db(y, np.zeros(9)).tolist() == [-np.inf]


@pytest.mark.parametrize(
    ("y", "output", "message"),
    [
        ([0, 1], [1, 2, 3], "one label for each cell"),
        ([0, 0], [1, 2], "at least one"),
        ([0, 2], [1, 2], "at least one"),
        ([0, 1], [np.nan, 2], "NaN"),
        ([0, 1], [1, 2], "lower n_guard"),
    ],
)
def test_bad_input_is_named(y, output, message):
    with pytest.raises(ValueError, match=message):
        output_snr_db(y, output)
