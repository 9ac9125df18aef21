import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skradar.metrics import (
    amari_index,
    intersymbol_interference,
    match_sources,
    matched_correlation,
    matched_mse,
    matched_psnr,
)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200, 1j])
def test_indices_against_a_worked_example(scale):
    gains, identity = scale * np.array([[1, -0.5], [0.2, 2]]), scale * np.eye(2)
    # Beside the peaks lie 0.5 and 0.1 in the rows, and 0.2 and 0.25 in the columns.
    assert intersymbol_interference(gains, identity) == pytest.approx(0.25 + 0.01 + 0.04 + 0.0625)
    assert amari_index(gains, identity) == pytest.approx((0.5 + 0.1 + 0.2 + 0.25) / 4)


def test_the_amari_index_runs_from_0_to_1():
    mixing = np.random.default_rng(0).normal(size=(5, 3))
    assert amari_index([[-2], [3], [0.1]] * np.linalg.pinv(mixing)[::-1], mixing) < 1e-12
    assert amari_index(np.ones((3, 3)), np.eye(3)) == 1
    assert amari_index([[2]], [[3]]) == 0


@pytest.mark.parametrize("is_complex", [False, True])
def test_matched_measures_against_least_squares(is_complex):
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(500, 6)).view(complex) if is_complex else rng.normal(size=(500, 3))
    estimates = sources[:, [2, 0, 1]] * [-3, 0.5, 1j if is_complex else 1] + 7
    estimates = np.c_[estimates + 0.1 * rng.normal(size=(500, 3)), rng.normal(size=500)]
    columns, correlations = match_sources(sources, estimates)
    assert_array_equal(columns, [1, 2, 0])
    errors = []
    for source, estimate, correlation in zip(
        sources.T, estimates.T[columns], correlations, strict=True
    ):
        assert_allclose(correlation, np.corrcoef(source, estimate)[0, 1])
        errors.append(np.linalg.lstsq(np.c_[estimate, np.ones(500)], source)[1][0] / 500)
    assert_allclose(matched_correlation(1e200 * sources, 1e-200 * estimates), np.abs(correlations))
    assert_allclose(matched_mse(sources, estimates), errors)
    assert_allclose(
        matched_psnr(sources, estimates, peak=255), 10 * np.log10(255**2 / np.r_[errors])
    )
    peaks = np.abs(sources).max(axis=0) if is_complex else np.ptp(sources, axis=0)
    assert_allclose(matched_psnr(sources, estimates), 10 * np.log10(peaks**2 / errors))


def test_one_estimate_cannot_serve_two_sources():
    sources = np.random.default_rng(0).normal(size=(1000, 2))
    sources[:, 1] += 3 * sources[:, 0]
    assert_allclose(matched_correlation(sources, np.c_[sources[:, 0], np.ones(1000)]), [1, 0])
    assert np.isfinite(matched_psnr(sources, sources)).all()


@pytest.mark.parametrize(
    ("measure", "first", "second", "message"),
    [
        (amari_index, np.eye(2, 3), np.eye(3), "one filter per source"),
        (amari_index, np.zeros((2, 2)), np.eye(2), "zeros"),
        (intersymbol_interference, [[np.nan]], [[1]], "NaN"),
        (matched_correlation, np.eye(3), np.eye(3, 2), "one estimate per source"),
        (matched_psnr, np.ones((3, 1)), np.eye(3), "constant"),
        (matched_mse, 1e200 * np.eye(3), np.eye(3), "overflows"),
    ],
)
def test_bad_input_is_refused(measure, first, second, message):
    with pytest.raises(ValueError, match=message):
        measure(first, second)
