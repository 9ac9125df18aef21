import numpy as np
import pytest
from numpy.testing import assert_allclose

from skradar import EnergyDetector, Spectrogram
from skradar.plotting import RangeDopplerDisplay, RangeTimeDisplay, SpectrogramDisplay


def noise(*shape):
    return np.random.default_rng(0).normal(scale=0.5**0.5, size=(*shape, 2)).view(complex)[..., 0]


def brightest(display):
    """Return the centre and the value of the brightest patch, as it is drawn."""
    values, corners = display.mesh_.get_array(), display.mesh_.get_coordinates()
    row, column = np.unravel_index(values.argmax(), values.shape)
    return *corners[row : row + 2, column : column + 2].mean(axis=(0, 1)), values.max()


@pytest.mark.parametrize("n_pulses", [25, 100, 20_000])
@pytest.mark.parametrize("amplitude", [1e-200, 1.0, 1e200])
def test_a_tone_shows_at_its_range_and_doppler(n_pulses, amplitude):
    echoes = np.zeros((5, n_pulses), complex)
    echoes[3] = amplitude * np.exp(-2j * np.pi * 0.2 * np.arange(n_pulses))
    display = RangeDopplerDisplay.from_echoes(echoes, prf=1000, ranges=100 + 15 * np.arange(5))
    doppler, distance, level = brightest(display)
    assert (doppler, distance) == pytest.approx((-200, 145), abs=1)
    hann_gain = 10 * np.log10((n_pulses + 1) / 1.5)
    assert level == pytest.approx(20 * np.log10(amplitude) + hann_gain, abs=0.01)
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == ("Doppler (Hz)", "Range (m)")


def test_the_measured_mover(data_dir):
    display = RangeDopplerDisplay.from_echoes(np.load(data_dir / "mmwave_frame.npy"))
    assert display.x[0][display.power_db[41].argmax()] * 128 == -8
    assert display.ax_.get_xlabel() == "Doppler (cycles per pulse)"


def test_a_target_among_many_cells_is_not_lost():
    power = np.ones((5000, 8))
    power[3211, 6] = 100
    display = RangeDopplerDisplay.from_predictions(power, power > 1, colorbar=False, cmap="gray")
    assert display.mesh_.get_array().shape == (300, 8)
    assert brightest(display) == pytest.approx((0.25, 3211, 20), rel=0.003)
    assert display.detections_.get_xydata().tolist() == [[0.25, 3211]]
    assert (display.colorbar_, display.mesh_.cmap.name) == (None, "gray")
    with pytest.raises(ValueError, match="the map's shape"):
        RangeDopplerDisplay.from_predictions(power, power.T > 1)


def test_range_time_averages_power_and_rings_windows():
    echoes = noise(4, 2048)
    detector = EnergyDetector(0.01).fit(1.5 * noise(500, 256))
    echoes[2, 512:768] *= 10
    display = RangeTimeDisplay.from_estimator(detector, echoes, prf=100, ranges=[10, 20, 30, 40])
    expected = (np.abs(echoes) ** 2).reshape(4, 512, 4).mean(axis=2)
    assert_allclose(display.power_db, 10 * np.log10(expected))
    assert_allclose(display.detections_.get_xydata(), [[6.395, 30]])
    assert display.ax_.get_xlabel() == "Time (s)"
    with pytest.raises(ValueError, match="must be fitted"):
        RangeTimeDisplay.from_estimator(EnergyDetector(), echoes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 64), (3, 1)])
@pytest.mark.parametrize("value", [0, 30000])
@pytest.mark.parametrize("display_class", [RangeDopplerDisplay, RangeTimeDisplay])
def test_flat_and_tiny_maps_draw(display_class, shape, value):
    display = display_class.from_echoes(np.full(shape, value, np.int16))
    low, high = display.mesh_.get_clim()
    assert -np.inf < low < high < np.inf
    assert np.isfinite(display.mesh_.get_array()).all()


@pytest.mark.parametrize("scale", ["db", "power"])
def test_a_burst_shows_at_its_time_and_doppler(scale):
    pulses = np.arange(4000)
    burst = np.exp(-(((pulses - 3000) / 100) ** 2) + 2j * np.pi * 0.3 * pulses)
    display = SpectrogramDisplay.from_estimator(Spectrogram(scale=scale), burst, prf=2000)
    time, doppler, level = brightest(display)
    assert (time, doppler) == pytest.approx((1.5, 600), abs=0.006)
    assert level == pytest.approx(10 * np.log10(64 / 1.5), abs=0.2)
    with pytest.raises(ValueError, match=r"series\[0\]"):
        SpectrogramDisplay.from_series(noise(2, 256))
