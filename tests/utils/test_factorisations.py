import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import polar

from skradar._utils.factorisations import rough_polar_factor


@pytest.mark.parametrize("decades", [1, 4, 6, 9, 14])
@pytest.mark.parametrize("size", [12, 60])
def test_the_rough_polar_factor_is_orthonormal_at_any_condition(size, decades):
    rng = np.random.default_rng(size)
    left, right = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    matrix = left * np.logspace(0, -decades, size) @ right
    found = rough_polar_factor(matrix[None])[0]
    assert_allclose(found @ found.T, np.eye(size), atol=1e-6)
    # The factor itself moves by the rounding of the matrix, times its condition number.
    assert_allclose(found, polar(matrix)[0], atol=1e-5 + 10.0 ** (decades - 15))
