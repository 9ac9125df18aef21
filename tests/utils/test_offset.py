import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skradar._utils.level import median_of
from skradar._utils.offset import find_offsets, without_offsets
from skradar.datasets import make_background


@pytest.mark.parametrize("n_cells", [28, 256, 3000])
def test_each_dwell_loses_its_own_offset_and_no_other_is_touched(n_cells):
    X = make_background(6, n_cells=n_cells, blanked=3, cells=[9], snr_db=50, random_state=0)[0]
    offsets = np.array([0, 5 + 3j, 0, 2048, -40j, 0])[:, None, None]
    centred = without_offsets(np.where(X != 0, X + offsets, 0))
    assert_array_equal(centred[[0, 2, 5]], X[[0, 2, 5]])
    assert not centred[:, :3].any()
    assert np.abs(centred - X).max() < 4 / np.sqrt(n_cells)


@pytest.mark.parametrize("options", [{}, {"taper": "hann", "oversample": 4}])
def test_noise_has_no_offset(options):
    X = make_background(50, random_state=0, **options)[0]
    assert without_offsets(X) is X
    X[..., 2] += 0.5
    assert np.flatnonzero(find_offsets(X)).tolist() == [2]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_masked_median_is_that_of_masked_arrays(axis):
    rng = np.random.default_rng(0)
    values, counted = rng.normal(size=(5, 6, 7)), rng.random((5, 6, 7)) < 0.3
    expected = np.ma.median(np.ma.array(values, mask=~counted), axis, keepdims=True).filled(0)
    assert_allclose(median_of(values, counted, axis), expected)
