import numpy as np
import pytest
from scipy import ndimage
from scipy.signal import welch

from skradar import ClutterWhitener
from skradar.datasets import inject_target, make_labelled_series, make_sea_clutter
from skradar.processing._clutter_model import _median_over_doppler as running_median


def tone_snr_db(transform, background, doppler):
    """Measure the SNR of a matched filter, from the same rows with and without a weak tone."""
    tone = np.exp(2j * np.pi * doppler * np.arange(background.shape[1]))
    without = transform(background) @ tone.conj()
    response = transform(background + 0.02 * tone) @ tone.conj() - without
    return 10 * np.log10(np.abs(response.mean()) ** 2 / without.var())


@pytest.mark.parametrize(
    ("scene", "doppler", "low", "high"),
    [
        ({"shape": None}, 0.2, -0.5, 0.2),
        ({"shape": 1.0}, 0.2, 3.0, np.inf),
        ({"clutter": "correlated"}, 0.05, 2.0, np.inf),
    ],
)
def test_gain_over_the_matched_filter(scene, doppler, low, high):
    whitener = ClutterWhitener().fit(make_sea_clutter(50, 1024, **scene, random_state=0))
    fresh = make_sea_clutter(400, 1024, **scene, random_state=1)
    gain = tone_snr_db(whitener.transform, fresh, doppler) - tone_snr_db(np.copy, fresh, doppler)
    assert low < gain < high


def test_correlated_clutter_comes_out_flat_with_unit_power():
    X = make_sea_clutter(100, 1000, clutter="correlated", random_state=0)
    whitened = ClutterWhitener().fit_transform(X)
    np.testing.assert_allclose(np.mean(np.abs(whitened) ** 2, axis=1), 1, rtol=1e-4)
    spectra = [
        welch(rows, nperseg=32, detrend=False, return_onesided=False)[1] for rows in (X, whitened)
    ]
    before, after = (np.ptp(10 * np.log10(spectrum.mean(axis=0))) for spectrum in spectra)
    assert before > 18
    assert after < 1.5


@pytest.mark.parametrize("factor", [1e-150, 1e-12, 1j, 1e9, 1e150])
def test_units_phase_and_offset_do_not_matter(factor):
    X = make_sea_clutter(10, 300, clutter="correlated", random_state=0)
    expected = ClutterWhitener().fit_transform(X) * (factor / abs(factor))
    actual = ClutterWhitener().fit_transform((X + 137 + 137j) * factor)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_a_target_at_zero_doppler_survives_on_request():
    X = make_sea_clutter(40, 512, random_state=0)
    targets = inject_target(X[:10], -10, doppler=0.0, random_state=0)
    spectra = np.fft.fft(ClutterWhitener(remove_offset=False).fit(X[10:]).transform(targets))
    np.testing.assert_array_equal(np.abs(spectra).argmax(axis=1), 0)


def test_only_negatives_are_learnt_from():
    X, y = make_labelled_series(20, 20, 256, target="fixed", snr_db=20, random_state=0)
    expected = ClutterWhitener().fit(X[y == 0])
    np.testing.assert_array_equal(ClutterWhitener().fit(X, y).spectrum_, expected.spectrum_)


@pytest.mark.parametrize("n_pulses", [64, 65, 95, 200])
@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex128])
def test_degenerate_rows_stay_finite(n_pulses, dtype):
    X = np.zeros((5, n_pulses), dtype)
    X[1], X[2, 0], X[3, -1], X[4, ::2] = 7, 1000, 1, -3
    X = X * 1j if np.iscomplexobj(X) else X
    for train in (X, X[:1]):
        whitened = ClutterWhitener().fit(train).transform(X)
        assert whitened.shape == X.shape
        assert np.iscomplexobj(whitened) == np.iscomplexobj(X)
        assert np.isfinite(whitened).all()


def test_bad_input_is_refused():
    X = make_sea_clutter(4, 40, random_state=0)
    with pytest.raises(ValueError, match="fewer than window_length"):
        ClutterWhitener().fit(X)
    with pytest.raises(ValueError, match="even"):
        ClutterWhitener(window_length=9).fit(X)
    with pytest.raises(ValueError, match="add target-free rows"):
        ClutterWhitener(window_length=8).fit(X, np.ones(4))


@pytest.mark.parametrize(("n_bins", "width"), [(8, 9), (10, 11), (64, 11)])
def test_the_running_median_equals_scipys(n_bins, width):
    values = np.random.default_rng(0).normal(size=(3, 2, n_bins))
    expected = ndimage.median_filter(values, (1, 1, width), mode="wrap")
    np.testing.assert_array_equal(running_median(values), expected)
