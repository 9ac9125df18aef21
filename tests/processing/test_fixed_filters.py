import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import get_window

from skradar import (
    SMI,
    DopplerFilterBank,
    NoncoherentIntegrator,
    PulseCanceller,
    PulseCompressor,
    RangeFFT,
    SubspaceClutterFilter,
)
from skradar._utils.steering import make_bank
from skradar.datasets import get_scene, make_background, make_dwells


def noise(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def chirp(n_samples):
    return np.exp(1j * np.pi * (np.arange(n_samples) - n_samples / 2) ** 2 / n_samples)


@pytest.mark.parametrize("window", [None, "hamming"])
def test_compression_equals_a_direct_correlation(window):
    X = noise(1030, 3)
    replica = chirp(9) * (1 if window is None else np.hamming(9))
    expected = [
        replica[: 1030 - cell].conj() @ X[cell : cell + 9] / np.linalg.norm(replica[: 1030 - cell])
        for cell in range(1030)
    ]
    assert_allclose(PulseCompressor(chirp(9), window=window).transform(X), expected, atol=1e-12)


def test_compression_keeps_alignment_and_gains_the_pulse_length():
    X = np.zeros((200, 1), complex)
    X[70:102, 0] = chirp(32)
    power = np.abs(PulseCompressor(5 * chirp(32)).transform(X)) ** 2
    assert (power.argmax(), power.max()) == (70, pytest.approx(32))


def test_a_strong_single_precision_echo_stays_inside_its_window():
    X = noise(400, 2).astype(np.complex64)
    spiked = X.copy()
    spiked[300] = 1e7
    step = PulseCompressor(chirp(16))
    assert_allclose(step.transform(spiked)[:280], step.transform(X)[:280], atol=1e-5)


@pytest.mark.parametrize("n_pulses", [12, 100])
@pytest.mark.parametrize(("n_taps", "gain"), [(2, 2), (3, 6), (4, 20)])
def test_cancellers_are_binomial_differences_of_each_element(n_pulses, n_taps, gain):
    X = noise(5, n_pulses, 2)
    output = PulseCanceller(n_taps, n_elements=2).transform(X.reshape(5, -1))
    expected = np.diff(X, n_taps - 1, axis=1).reshape(5, -1) / np.sqrt(gain)
    assert_allclose(output, expected, atol=1e-12)


@pytest.mark.parametrize("n_pulses", [12, 100])
@pytest.mark.parametrize("decorrelate", [False, True])
def test_a_staggered_canceller_nulls_a_drift_at_unit_noise_gain(n_pulses, decorrelate):
    times = get_scene("ground", n_pulses=n_pulses).pulse_times
    step = PulseCanceller(pulse_times=times, n_elements=2, decorrelate=decorrelate)
    drift = np.outer(3 + 1e3 * times, [1, 2j]).reshape(1, -1)
    assert_allclose(step.transform(drift), 0, atol=1e-9)
    matrix = step.transform(np.eye(2 * n_pulses))
    covariance = matrix.T @ matrix
    assert_allclose(np.diag(covariance), 1)
    assert np.allclose(covariance, np.eye(len(covariance)), atol=1e-8) == decorrelate


def test_only_stagger_uncovers_the_blind_speed():
    def target_power(prf, velocity):
        scene = get_scene("ground", prf=prf, n_cells=1)
        X, _ = make_dwells(
            200, scene=scene, cells=[0], snr_db=30, velocity=velocity, random_state=0
        )
        return np.mean(np.abs(PulseCanceller(pulse_times=scene.pulse_times).transform(X)) ** 2)

    # The noise alone has power 1, and the target 1000.
    assert target_power(30e3, "blind") == pytest.approx(1, abs=0.1)
    assert target_power(30e3, 225) > 2000
    assert target_power((30e3, 25e3), "blind") > 150


@pytest.mark.parametrize("n_pulses", [1, 7, 30, 65, 128])
@pytest.mark.parametrize(("oversample", "window"), [(1, None), (3, "hamming")])
def test_the_bank_is_a_shifted_fft(n_pulses, oversample, window):
    X = noise(4, n_pulses)
    n_filters = oversample * n_pulses if n_pulses > 1 else 1
    taper = get_window(window or "boxcar", n_pulses, fftbins=False)
    bank = DopplerFilterBank(
        pulse_times=5 + np.arange(n_pulses) / 1e3, oversample=oversample, window=window
    )
    expected = np.fft.fftshift(np.fft.fft(X * taper, n_filters), axes=1) / np.linalg.norm(taper)
    assert_allclose(bank.fit_transform(X), expected, atol=1e-8)
    assert_allclose(bank.dopplers_, np.fft.fftshift(np.fft.fftfreq(n_filters, 1e-3)), atol=1e-6)


@pytest.mark.parametrize("n_pulses", [10, 100])
def test_real_input_gets_one_side_of_the_spectrum(n_pulses):
    X = noise(4, n_pulses).real
    expected = np.fft.rfft(X, 2 * n_pulses)[:, 2:-2] / np.sqrt(n_pulses)
    assert_allclose(DopplerFilterBank().transform(X), expected, atol=1e-12)
    static = DopplerFilterBank(0).transform(X)
    assert static.dtype == float
    assert_allclose(static[:, 0], X.sum(axis=1) / np.sqrt(n_pulses))


@pytest.mark.parametrize("doppler", [-71e3, -5e3, 30e3, 44e3])
def test_a_staggered_bank_covers_its_whole_unambiguous_span(doppler):
    times = get_scene("ground").pulse_times
    tone = np.exp(2j * np.pi * doppler * times)[None]
    bank = DopplerFilterBank(pulse_times=times)
    power = np.abs(bank.fit_transform(tone)[0]) ** 2
    assert bank.dopplers_[0] == pytest.approx(-75e3)
    assert power[np.abs(bank.dopplers_ - doppler).argmin()] > 20 * 10**-0.1


def test_jitter_keeps_one_prf_and_random_times_get_eight():
    rng = np.random.default_rng(0)
    for times, edge in [
        (np.arange(80) + rng.normal(0, 1e-3, 80), 0.5),
        (np.r_[0, np.sort(rng.uniform(0, 79, 78)), 79], 4),
    ]:
        bank = DopplerFilterBank(pulse_times=times).fit(noise(1, 80))
        assert bank.dopplers_[0] == pytest.approx(-edge, rel=1e-3)


def test_beams_follow_the_simulators_geometry():
    scene = get_scene("airborne", clutter_db=None, jammer_db=None)
    X, _ = make_dwells(scene=scene, cells=[0], snr_db=60, velocity=-40, angle=30, random_state=0)
    bank = DopplerFilterBank(pulse_times=scene.pulse_times, n_elements=6)
    best = np.abs(bank.fit_transform(X)[0]).argmax()
    assert bank.spatial_frequencies_[best] == pytest.approx(scene.spatial_frequency(30))
    assert bank.dopplers_[best] == pytest.approx(scene.doppler(-40, 30), abs=125)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.complex64])
def test_the_integrator_gives_mean_power_without_overflow(dtype):
    level = 3e4 if dtype == np.int16 else 1e30
    X = np.array([[level, -level, 0, 0]]).astype(dtype)
    assert_allclose(NoncoherentIntegrator().transform(X), [[level**2 / 2]], rtol=1e-6)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (PulseCanceller(n_elements=7), "not a whole number of pulses"),
        (PulseCanceller(n_taps=3, n_elements=15), "spans 3 pulses, but X has 2"),
        (PulseCanceller(pulse_times=np.arange(29)), "29 entries, but X has 30 pulses"),
        (PulseCanceller(pulse_times=np.ones(30)), "not the intervals"),
        (DopplerFilterBank(pulse_times=np.arange(5)), "set n_elements"),
        (DopplerFilterBank(spatial_frequencies=0.1), "set n_elements"),
        (DopplerFilterBank([[0.1]]), "1-D list"),
        (DopplerFilterBank([np.nan]), "NaN"),
        (DopplerFilterBank(window="hann", n_elements=15), "zero over 2 samples"),
        (PulseCompressor(np.ones(41)), "Rows must be range cells"),
        (PulseCompressor([0, 0]), "all zeros"),
    ],
)
def test_a_geometry_that_does_not_match_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        step.fit(noise(40, 30))


@pytest.mark.parametrize("n_elements", [1, 2])
@pytest.mark.parametrize("jitter", [0, 0.3])
def test_long_dwells_are_steered_as_the_full_vectors_would(n_elements, jitter):
    rng = np.random.default_rng(0)
    times = (np.arange(80) + jitter * rng.random(80)) * 1e-3
    X = rng.normal(size=(5, 80 * n_elements, 2)).view(complex)[..., 0]
    step = DopplerFilterBank(np.arange(-50, 50) * 10.0, pulse_times=times, n_elements=n_elements)
    bank = make_bank(step, X.shape[1], is_real=False)
    assert_allclose(bank.matcher()(X), X @ bank.vectors().conj().T, atol=1e-9)


def test_real_samples_stored_as_complex_get_the_real_bank_unless_a_fit_says_otherwise():
    real = np.random.default_rng(0).normal(size=(20, 16))
    assert_allclose(DopplerFilterBank().transform(real + 0j), DopplerFilterBank().transform(real))
    assert DopplerFilterBank().fit(real + 1j).transform(real + 0j).shape == (20, 32)
    assert DopplerFilterBank().transform(np.ones((20, 16), complex)).shape == (20, 32)


@pytest.mark.parametrize(
    "step",
    [
        DopplerFilterBank(),
        PulseCompressor([1, 1]),
        SubspaceClutterFilter(),
        SMI(),
        RangeFFT(),
    ],
    ids=repr,
)
def test_a_coherent_filter_takes_detected_samples_only_with_labels(step):
    X, y = make_background(4, n_targets=1, random_state=0)
    for detected in (np.abs(X), np.abs(X) ** 2, 20 * np.log10(np.abs(X))):
        with pytest.raises(ValueError, match="needs amplitudes"):
            step.fit_transform(detected)
        assert_allclose(step.fit_transform(detected, y), step.transform(detected))


@pytest.mark.parametrize(
    "options", [{}, {"texture": "k"}, {"clutter_db": 25, "clutter_width": 0.03}]
)
@pytest.mark.parametrize("step", [NoncoherentIntegrator(), PulseCanceller()], ids=repr)
def test_a_noncoherent_step_takes_magnitudes_but_no_powers_or_decibels(step, options):
    X, _ = make_background(random_state=0, **options)
    assert_allclose(step.fit_transform(np.abs(X)), step.transform(np.abs(X)))
    for detected, name in [(np.abs(X) ** 2, "powers"), (20 * np.log10(np.abs(X)), "decibels")]:
        with pytest.raises(ValueError, match=f"looks like {name}"):
            step.fit(detected)


@pytest.mark.parametrize("gain", [10, 30])
def test_unsigned_counts_of_a_still_scene_are_amplitudes(gain):
    rng = np.random.default_rng(0)
    for _ in range(50):
        phases = 2 * np.pi * (rng.random((3, 1)) * np.arange(128) / 4 + rng.random((3, 1)))
        beats = gain * np.cos(phases).sum(axis=0)[:, None] + rng.normal(size=(128, 32))
        counts = np.round(128 + beats).astype(np.uint8)
        for step in (RangeFFT(), PulseCanceller(), DopplerFilterBank()):
            assert_allclose(step.fit_transform(counts), step.transform(counts * 1.0), atol=1e-2)
