import numpy as np
import pytest
from numpy.testing import assert_allclose

from skradar._utils.level import running_median
from skradar._utils.level_profile import fit_profile

CELLS = np.arange(256)
LEVELS = {
    "r**-4": 1 + 1e6 / (CELLS + 1.0) ** 4,
    "altitude return": 1 + 1e4 * (CELLS >= 100) / np.maximum((CELLS - 97) / 3, 1) ** 3,
    "ripple": 10 ** (0.6 * np.sin(CELLS / 12)),
    "stairs": 10 ** (0.8 * (CELLS // 32 % 3)),
}


def fitted(power):
    ones = np.ones((len(power), 1))
    return fit_profile(power, 16 * ones, ones)


@pytest.mark.parametrize("name", LEVELS)
def test_the_level_is_followed_and_its_doubt_is_of_the_size_of_its_error(name):
    profile = fitted(np.random.default_rng(0).gamma(16, size=(60, 256)) * LEVELS[name])
    error = profile.log_level - np.log(LEVELS[name])
    error -= np.median(error, axis=1, keepdims=True)
    # A cell that may lie beyond an edge gets the higher side, and is counted apart.
    assert np.mean(np.abs(error) > 1) < 0.005
    error = error[np.abs(error) <= 1]
    # One cell alone errs by 0.25, and the doubt adds to that in quadrature.
    assert np.sqrt(np.mean(error**2)) < 0.125
    claimed = (0.254 + profile.doubt) ** 2 - 0.254**2
    assert 0.3 < np.mean(error**2) / claimed.mean() < 3


def test_even_noise_gets_one_constant_whatever_its_targets():
    power = np.random.default_rng(0).gamma(16, size=(200, 256))
    power[:, [0, 50, 54, 58]] *= 1000
    power[:, 150:158] *= 1e4
    assert np.mean(fitted(power).log_level.any(axis=1)) < 0.1


def test_a_very_long_row_is_one_profile():
    level = np.linspace(0, 5, 40000)
    power = np.random.default_rng(0).gamma(16, size=(1, 40000)) * np.exp(level)
    assert np.quantile(np.abs(fitted(power).log_level - (level - 2.5)), 0.99) < 0.15


def test_the_running_median_is_that_of_the_live_cells_in_reach():
    values = np.random.default_rng(0).normal(size=(3, 41))
    live = np.ones(values.shape, bool)
    live[:, 20:24] = False
    medians = running_median(values, live, 4)
    for cell in (0, 2, 10, 19, 24, 40):
        near = live[1] & (np.abs(np.arange(41) - cell) <= 4)
        assert_allclose(medians[1, cell], np.median(values[1, near]), rtol=1e-6)
