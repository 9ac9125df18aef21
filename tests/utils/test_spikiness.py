import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import gammaincinv, k1

from skradar._utils.spikiness import calibrate_blind, fit_spiky_tail


def gaussian(rates):
    return 10 * np.log10(-np.log(rates))


# Each texture, and the exact chance that its product with Rayleigh power exceeds a level.
LAWS = {
    "none": (lambda rng, n: 1.0, lambda x: np.exp(-x)),
    "k": (lambda rng, n: rng.gamma(1, size=n), lambda x: 2 * np.sqrt(x) * k1(2 * np.sqrt(x))),
    "pareto": (lambda rng, n: 2.7 / rng.gamma(3, size=n), lambda x: (1 + x / 2.7) ** -3.0),
}


@pytest.mark.parametrize("n_targets", [0, 128])
@pytest.mark.parametrize("name", LAWS)
def test_a_blind_threshold_has_the_rate_of_the_closed_form(name, n_targets):
    texture, survival = LAWS[name]
    rng, rates, n_covered = np.random.default_rng(0), [], 0
    for _ in range(12):
        power = texture(rng, 25_600) * rng.exponential(size=25_600)
        power[:n_targets] = 10 ** rng.uniform(2.5, 4, n_targets)
        result = calibrate_blind(10 * np.log10(power), 1e-3, gaussian)
        assert result.source == ("analytic" if name == "none" else "tail")
        rates.append(survival(10 ** (result.threshold / 10)))
        n_covered += result.pfa_interval[0] <= rates[-1] <= result.pfa_interval[1]
    assert np.mean(rates) == pytest.approx(1e-3, rel=0.25)
    assert n_covered >= 10


def rare_spikes(x):
    """The survival of noise under Pareto clutter of shape 2 and a fifth of its power."""
    textures = 0.2 / gammaincinv(2, np.geomspace(1e-9, 1, 4000))
    middles = np.sqrt(textures[1:] * np.maximum(textures[:-1], 1e-9))
    return np.diff(np.geomspace(1e-9, 1, 4000)) @ np.exp(-x / (1 + middles))


def test_rare_spikes_over_noise_are_no_targets():
    rng, rates = np.random.default_rng(1), []
    for _ in range(12):
        power = (1 + 0.2 / rng.gamma(2, size=25_600)) * rng.exponential(size=25_600)
        result = calibrate_blind(10 * np.log10(power / 1.2), 1e-3, gaussian)
        rates.append(rare_spikes(1.2 * 10 ** (result.threshold / 10)))
    assert rare_spikes(1.2 * np.log(1e3)) > 1.8e-3
    # One fit errs by a fifth.
    assert np.mean(rates) == pytest.approx(1e-3, rel=0.25)


@pytest.mark.parametrize("margin_db", [-3, 0, 3, 6])
@pytest.mark.parametrize("name", ["k", "pareto"])
def test_targets_near_the_threshold_move_it_by_under_3_db(name, margin_db):
    texture, survival = LAWS[name]
    true_db = 10 * np.log10(brentq(lambda x: survival(x) - 1e-3, 1, 1e3))
    rng = np.random.default_rng(2)
    for _ in range(4):
        scores = 10 * np.log10(texture(rng, 25_600) * rng.exponential(size=25_600))
        scores[::200] = true_db + margin_db + rng.normal(0, 1.5, 128)
        threshold = fit_spiky_tail(scores, 1e-3, gaussian).threshold
        assert abs(threshold - true_db) < 3
        assert survival(10 ** (threshold / 10)) < 3e-3


def test_two_kinds_of_targets_in_noise_are_no_texture():
    rng = np.random.default_rng(3)
    for _ in range(6):
        scores = 10 * np.log10(rng.exponential(size=25_600))
        scores[::200], scores[100::200] = rng.normal([[11], [45]], 1.5, (2, 128))
        assert calibrate_blind(scores, 1e-3, gaussian).source == "analytic"


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_tied_scores_get_a_finite_threshold(value):
    result = fit_spiky_tail(np.full(5000, value), 1e-3, gaussian)
    assert value <= result.threshold < value + 1
