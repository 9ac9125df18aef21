import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import comb
from scipy.stats import f

from skradar.detection import cfar
from skradar.metrics import cfar_factor, cfar_loss, required_snr, theoretical_pd


@pytest.mark.parametrize("pfa", [0.5, 1e-2, 1e-6, 1e-12])
@pytest.mark.parametrize("n", [1, 3, 10, 60])
def test_factors_satisfy_the_closed_forms_for_exponential_noise(pfa, n):
    def smallest_of(factor):
        k = np.arange(n)
        return 2 * np.sum(comb(n - 1 + k, k) * (2 + factor / n) ** -(n + k))

    def greatest_of(factor):
        # The terms that the smallest-of sum leaves out: this form has no cancellation.
        k = np.arange(n, n + 300)
        return 2 * np.sum(comb(n - 1 + k, k) * (2 + factor / n) ** -(n + k))

    factors = {m: cfar_factor(pfa, method=m, n_reference=n) for m in ("ca", "go", "so")}
    assert_allclose((1 + factors["ca"] / (2 * n)) ** (-2 * n), pfa, rtol=1e-8)
    assert_allclose(smallest_of(factors["so"]), pfa, rtol=1e-7)
    assert_allclose(greatest_of(factors["go"]), pfa, rtol=1e-7)
    for rank in {1, n, 2 * n}:
        factor = cfar_factor(pfa, method="os", n_reference=n, rank=rank)
        left = 2 * n - np.arange(rank)
        assert_allclose(np.prod(left / (left + factor)), pfa, rtol=1e-7)


@pytest.mark.parametrize("looks", [0.5, 4, 1000])
def test_averaging_factor_is_an_f_quantile(looks):
    assert_allclose(cfar_factor(1e-4, n_integrated=looks), f.isf(1e-4, 2 * looks, 40 * looks))


@pytest.mark.parametrize("looks", [0.5, 1, 1e4])
@pytest.mark.parametrize("pfa", [1e-30, 1e-4, 0.999])
def test_one_cell_a_side_makes_greatest_and_smallest_ordered_statistics(looks, pfa):
    options = {"n_reference": 1, "n_integrated": looks}
    for method, rank in [("so", 1), ("go", 2)]:
        expected = cfar_factor(pfa, method="os", rank=rank, **options)
        assert_allclose(cfar_factor(pfa, method=method, **options), expected, rtol=1e-5)


@pytest.mark.parametrize("n", [1, 10, 100])
def test_steady_target_agrees_with_sdr(n):
    sdr = pytest.importorskip("sdr")
    snr_db = required_snr([0.1, 0.5, 0.9], 1e-5, n_integrated=n)
    expected = sdr.p_d(snr_db, 1e-5, detector="square-law", n_nc=n)
    assert_allclose(expected, [0.1, 0.5, 0.9], rtol=1e-6)
    assert_allclose(theoretical_pd(snr_db, 1e-5, n_integrated=n), expected, rtol=1e-6)


def test_one_fluctuating_pulse_has_closed_forms():
    snr_db = np.array([-300, 0, 10, 30, 300])
    snr = 10.0 ** (snr_db / 10)
    assert_allclose(theoretical_pd(snr_db, 1e-6, swerling=1), 1e-6 ** (1 / (1 + snr)))
    factor = 1e-6 ** (-1 / 16) - 1
    expected = (1 + factor / (1 + snr)) ** -16
    assert_allclose(theoretical_pd(snr_db, 1e-6, swerling=2, n_reference=8), expected)
    loss = (factor / (0.9 ** (-1 / 16) - 1) - 1) / (np.log(1e-6) / np.log(0.9) - 1)
    assert_allclose(cfar_loss(0.9, 1e-6, swerling=1, n_reference=8), 10 * np.log10(loss))


@pytest.mark.parametrize("swerling", range(5))
@pytest.mark.parametrize("method", ["ca", "go", "so", "os"])
def test_pd_agrees_with_simulation(swerling, method):
    rng, n_trials, n, snr_db = np.random.default_rng(swerling), 30_000, 4, 7.0
    shape, draws = [(1e12, 1), (1, 1), (1, n), (2, 1), (2, n)][swerling]
    amplitude = np.sqrt(10 ** (snr_db / 10) * rng.gamma(shape, 1 / shape, (n_trials, draws)))
    noise = rng.normal(size=(n_trials, n, 2)) @ [1, 1j] / np.sqrt(2)
    power = rng.gamma(n, size=(n_trials, 7))
    power[:, 3] = np.sum(np.abs(amplitude + noise) ** 2, axis=1)
    options = {"pfa": 1e-3, "method": method, "n_reference": 3, "n_integrated": n}
    measured = cfar(power, n_guard=0, **options).detections[:, 3].mean()
    expected = theoretical_pd(snr_db, swerling=swerling, **options)
    assert abs(measured - expected) < 4 * np.sqrt(expected * (1 - expected) / n_trials)


@pytest.mark.parametrize(
    ("function", "first", "options", "message"),
    [
        (theoretical_pd, np.nan, {}, "snr_db"),
        (theoretical_pd, 10, {"swerling": 5}, "swerling"),
        (theoretical_pd, 10, {"method": "os"}, "n_reference"),
        (theoretical_pd, 10, {"method": "so", "n_reference": 1}, "too short"),
        (required_snr, 1.0, {}, "pd"),
        (required_snr, 1e-9, {}, "pd"),
    ],
)
def test_bad_input_is_refused(function, first, options, message):
    with pytest.raises(ValueError, match=message):
        function(first, 1e-8, **options)
