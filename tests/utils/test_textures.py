import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import k1

from skradar._utils.textures import MAX_LAWS, textured_laws

RATES = np.array([0.5, 0.1, 1e-2, 1e-3, 1e-4])


def gaussian(rates):
    return 10 * np.log10(np.log(rates) / np.log(0.5))


def test_the_first_law_is_the_gaussian_one_and_rates_undo_levels():
    laws = textured_laws(gaussian, 1e-4, MAX_LAWS)
    levels = laws.levels(RATES)
    assert_allclose(levels[0], gaussian(RATES), atol=0.03)
    assert_allclose(laws.rates(levels), np.broadcast_to(RATES, levels.shape), rtol=1e-3)


@pytest.mark.parametrize(
    "survival",
    [lambda x: 2 * np.sqrt(x) * k1(2 * np.sqrt(x)), lambda x: (1 + x) ** -2.0],
    ids=["k", "pareto"],
)
def test_the_closed_forms_are_among_the_laws(survival):
    true = 10 * np.log10([brentq(lambda x, r=r: survival(x) - r, 1e-3, 1e3) for r in RATES])
    levels = textured_laws(gaussian, 1e-4, MAX_LAWS).levels(RATES)
    assert np.abs((levels - levels[:, :1]) - (true - true[0])).max(axis=1).min() < 0.25
