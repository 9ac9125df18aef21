import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skradar.datasets import get_backgrounds, make_background


def test_power_follows_the_slope_the_edges_and_the_blanking():
    options = {"slope_db": 30, "edge_db": [20, -10], "edge_cells": [20, 40], "blanked": [3, 9]}
    X, y = make_background(200, n_cells=61, taper="hann", random_state=0, **options)
    cell = np.arange(61)
    expected = 10 ** ((30 - cell / 2 + 20 * (cell >= 20) - 10 * (cell >= 40)) / 10)
    expected[[3, 9]] = 0
    assert_allclose(np.mean(np.abs(X) ** 2, axis=(0, 2)), expected, rtol=4.5 / np.sqrt(3200))
    assert not y.any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"taper": "hann"}, [2 / 3, 1 / 6, 0]), ({"oversample": 4}, np.sinc([0.25, 0.5, 0.75]))],
)
def test_range_correlation_is_the_closed_form(options, expected):
    X, _ = make_background(50, random_state=0, **options)
    measured = [abs(np.mean(X[:, lag:] * X[:, :-lag].conj())) for lag in (1, 2, 3)]
    assert_allclose(measured, expected, atol=0.02)


@pytest.mark.parametrize(
    ("texture", "shape", "law"),
    [
        ("k", 0.3, stats.gamma(0.3, scale=1 / 0.3)),
        ("pareto", 3, stats.invgamma(3, scale=2)),
        ("lognormal", 1, stats.lognorm(1, scale=np.exp(-0.5))),
    ],
)
def test_textures_have_their_laws(texture, shape, law):
    X, _ = make_background(8, n_pulses=256, texture=texture, texture_shape=shape, random_state=0)
    assert stats.kstest(np.mean(np.abs(X) ** 2, axis=2).ravel(), law.cdf).pvalue > 1e-3


def test_a_measured_texture_is_drawn_from_or_used_in_place():
    X, _ = make_background(20, texture=[0.0, 7.0], random_state=0)
    assert X.any(axis=2).mean() == pytest.approx(0.5, abs=0.03)
    assert np.var(X) == pytest.approx(1, abs=0.06)
    X, _ = make_background(3, n_cells=3, texture=np.eye(3), random_state=0)
    assert_array_equal(X.any(axis=2), np.eye(3))


def test_narrow_clutter_stands_over_noise():
    X, _ = make_background(
        50, clutter_db=10, clutter_width=0.05, clutter_doppler=0.2, random_state=0
    )
    lags = np.arange(16)
    expected = 10 * np.exp(-2 * (np.pi * 0.05 * lags) ** 2 + 0.4j * np.pi * lags) + (lags == 0)
    assert_allclose(np.mean(X * X[..., :1].conj(), axis=(0, 1)), expected, atol=0.4)


def test_targets_stand_over_the_local_level_and_share_the_range_response():
    options = {"edge_db": 20, "taper": "hann", "random_state": 0}
    X, y = make_background(cells=[50, 200], snr_db=10, doppler=0.25, spill_label=-1, **options)
    echo = X - make_background(**options)[0]
    assert_allclose(np.abs(echo[[50, 200], 0]) ** 2, [10, 1000], rtol=1e-3)
    assert_allclose(np.abs(echo[[49, 51], 0] / echo[50, 0]), 0.5, atol=0.01)
    assert_allclose(echo[50, 1] / echo[50, 0], 1j)
    assert y[48:53].tolist() == [0, -1, 1, -1, 0]


@pytest.mark.parametrize("options", get_backgrounds().values(), ids=get_backgrounds())
def test_targets_avoid_blanked_cells(options):
    X, y = make_background(
        9, n_targets=1, target_length=8, dtype="complex64", random_state=0, **options
    )
    assert X.dtype == np.complex64
    assert_array_equal(y.sum(axis=1), 8)
    assert X[y == 1].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clutter_width": 0.1}, "set clutter_db"),
        ({"texture": "pareto", "texture_shape": 1}, "texture_shape"),
        ({"texture_shape": 1}, "needs texture"),
        ({"texture": [-1.0, 2.0]}, "not negative"),
        ({"blanked": [256]}, "blanked names"),
        ({"edge_db": [1, 2]}, "edge_cells"),
        ({"cells": 250, "target_length": 8}, "cells 0 to 248"),
        ({"oversample": 0.5}, "oversample"),
        ({"dtype": float}, "dtype"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        make_background(**options)


def test_a_fall_and_a_ripple_have_the_level_asked_for():
    options = {"fall_db": 40, "fall_cell": 10, "fall_exponent": 3, "ripple_db": 3}
    X, _ = make_background(100, n_cells=64, ripple_cells=32, random_state=0, **options)
    cells = np.arange(64)
    expected = 1 + 1e4 * (cells >= 10) / np.maximum(cells - 9, 1) ** 3
    expected *= 10 ** (0.3 * np.sin(np.pi * cells / 16))
    # A mean of 1600 powers has a standard error of 2.5%.
    assert np.abs(np.mean(np.abs(X) ** 2, axis=(0, 2)) / expected - 1).max() < 0.1
    with pytest.raises(ValueError, match="fall_cell"):
        make_background(fall_db=40, fall_cell=256)


def test_a_target_between_two_cells_has_the_sidelobes_of_a_sinc():
    noise, _ = make_background(random_state=0)
    X, y = make_background(cells=[100], cell_offset=0.3, snr_db=20, random_state=0)
    distances = np.arange(256) - 100.3
    expected = 10 * np.abs(np.sinc(distances) / np.sinc(distances / 256))
    np.testing.assert_allclose(np.abs(X - noise), np.tile(expected[:, None], 16), atol=1e-9)
    assert np.flatnonzero(y).tolist() == [100]
    with pytest.raises(ValueError, match="cell_offset must be from"):
        make_background(cells=[100], cell_offset=0.6)


def test_a_moving_target_is_labelled_in_its_strongest_cell():
    X, y = make_background(
        6, cells=[10, 253], range_rate=[-0.72, 1.12], snr_db=40, taper="hann", random_state=0
    )
    assert np.nonzero(y[:, 5:20])[1].tolist() == [5, 4, 4, 3, 2, 1]
    power = np.abs(X).sum(axis=2)
    power[:, 5:20] = 0
    assert power.argmax(axis=1).tolist() == [253, 254, 255, 0, 1, 3]
    assert y[np.arange(6), power.argmax(axis=1)].all()
