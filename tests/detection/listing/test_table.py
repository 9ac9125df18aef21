import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skradar import (
    ADPCA,
    PPSA,
    SMI,
    AdaptiveMatchedDetector,
    CFARDetector,
    DopplerDetector,
    DopplerFilterBank,
    EnergyDetector,
    FalseAlarmControl,
    FusionDetector,
    MahalanobisDetector,
    MatrixCFARDetector,
    NoncoherentIntegrator,
    PulseCanceller,
    PulseCompressor,
    RangeFFT,
    SubspaceClutterFilter,
    list_detections,
)
from skradar.datasets import (
    get_backgrounds,
    get_scene,
    make_background,
    make_dwells,
    make_sea_clutter,
    split_dwells,
)


def noise(*shape, seed=0):
    parts = np.random.default_rng(seed).normal(scale=0.5**0.5, size=(*shape, 2))
    return parts.view(complex)[..., 0]


def tone(doppler, n, snr_db=0.0):
    return 10 ** (snr_db / 20) * np.exp(2j * np.pi * doppler * np.arange(n))


def chain_of(*steps):
    return make_pipeline(*steps, CFARDetector(1e-6))


DWELL_CHAINS = {
    "cfar": lambda: CFARDetector(1e-6),
    "bank": lambda: chain_of(DopplerFilterBank()),
    "tapered bank": lambda: chain_of(DopplerFilterBank(window="hann", oversample=1)),
    "canceller": lambda: chain_of(PulseCanceller(2), DopplerFilterBank()),
    "subspace": lambda: chain_of(SubspaceClutterFilter(), DopplerFilterBank()),
    "smi": lambda: chain_of(SMI()),
    "ppsa": lambda: chain_of(PPSA()),
    "integrator": lambda: make_pipeline(
        NoncoherentIntegrator(), CFARDetector(1e-6, scale="power", n_integrated=32)
    ),
    "mahalanobis": lambda: MahalanobisDetector(1e-6),
    "matched": lambda: AdaptiveMatchedDetector(1e-6, statistic="amf"),
    "matrix": lambda: MatrixCFARDetector(1e-6),
}


@pytest.mark.parametrize("name", DWELL_CHAINS)
def test_every_dwell_chain_lists_the_same_targets(name):
    stack = noise(3, 200, 32)
    stack[0, 60] += tone(0.2, 32, 20) + tone(-0.3, 32, 20)
    stack[2, 140] += tone(0.33, 32, 15)
    detector = DWELL_CHAINS[name]().fit(stack)
    ranges = 500 + 15 * np.arange(200)
    table = list_detections(detector, stack, prf=2000, ranges=ranges, wavelength=0.03)
    assert table["dwell"].tolist() == [0, 0, 2]
    assert_allclose(table["cell"], [60, 60, 140], atol=0.1)
    assert_allclose(table["doppler"], [-0.3, 0.2, 0.33], atol=0.1 / 32)
    assert_allclose(table["snr_db"], np.array([20, 20, 15]) + 10 * np.log10(32), atol=5)
    assert_allclose(table["range"], 500 + 15 * table["cell"])
    assert_allclose(table["velocity"], table["doppler"] * 30)
    assert_allclose(table["time"], (32 * table["dwell"] + 15.5) / 2000)
    assert_allclose(list_detections(detector, stack[0])["doppler"], table["doppler"][:2], atol=1e-6)


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("window", [None, "hann"])
@pytest.mark.parametrize("snr_db", [-10, 10, 30])
@pytest.mark.parametrize("seed", range(3))
def test_an_fmcw_cube_gives_two_targets_at_one_range_and_nothing_else(
    seed, snr_db, window, is_real
):
    cell, first, second = np.random.default_rng(seed).uniform([20, -25, 5], [50, -5, 25])
    chirps = tone(first / 64, 64, snr_db) + tone(second / 64, 64, snr_db - 3)
    cube = noise(128, 64, seed=seed) + np.outer(tone(cell / 128, 128), chirps)
    cube = 2 * cube.real if is_real else cube
    chain = chain_of(RangeFFT(window), DopplerFilterBank(window=window)).fit(cube)
    ranges = 0.05 * np.arange(64 if is_real else 128)
    table = list_detections(chain, cube, prf=1e4, wavelength=4e-3, ranges=ranges, doppler_sign=-1)
    assert_allclose(table["cell"], [cell, cell], atol=0.25)
    assert_allclose(table["doppler"] * 64, [first, second], atol=0.25)
    assert_allclose(table["velocity"], -20 * table["doppler"])


@pytest.mark.parametrize("after", [(), (DopplerFilterBank(),), (PPSA(),)])
@pytest.mark.parametrize(
    "waveform",
    [
        [1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1],
        np.exp(0.5j * np.pi * np.arange(-16, 16) ** 2 / 32),
    ],
)
def test_a_compressed_pulses_sidelobes_are_no_targets(waveform, after):
    echoes = noise(400, 16)
    for cell, doppler, snr_db in [(100, 0.21, 25), (300, -0.1, 5)]:
        echoes[cell : cell + len(waveform)] += np.outer(waveform, tone(doppler, 16, snr_db))
    table = list_detections(chain_of(PulseCompressor(waveform), *after).fit(echoes), echoes)
    assert_allclose(table["cell"], [100, 300], atol=0.25)
    assert_allclose(table["doppler"], [0.21, -0.1], atol=0.01)


@pytest.mark.parametrize("step", [PPSA, SMI, ADPCA])
@pytest.mark.parametrize("name", ["ground", "airborne"])
def test_clutter_and_jamming_do_not_steal_the_doppler(name, step):
    scene, velocity = get_scene(name), {"ground": 120.0, "airborne": -45.0}[name]
    stack, _ = make_dwells(4, scene=name, cells=[150], snr_db=10, velocity=velocity, random_state=0)
    geometry = {"pulse_times": scene.pulse_times, "n_elements": scene.n_elements}
    chain = chain_of(step() if step is PPSA else step(**geometry)).fit(stack)
    options = {"n_channels": scene.n_elements} if step is PPSA else {}
    table = list_detections(chain, stack, prf=scene.prf, wavelength=scene.wavelength, **options)
    assert table["dwell"].tolist() == [0, 1, 2, 3]
    assert_allclose(table["velocity"], velocity, atol=0.2 * scene.blind_speed / scene.n_pulses)


def spectrum_peak(rows):
    return np.log(
        np.abs(np.fft.fft(rows))[:, 64:-64].max(axis=1, keepdims=True) / rows.std(1)[:, None]
    )


@pytest.mark.parametrize("kind", ["doppler", "fusion", "classifier", "control", "sorts first"])
def test_series_detectors_list_a_weak_line_beside_the_sea(kind):
    sea = make_sea_clutter(14, 512 * 6, clutter="correlated", random_state=0)
    sea[6, 1024:2048] += tone(-0.3, 1024, -5)
    train = make_sea_clutter(1200, 512, clutter="correlated", random_state=1)
    labels = np.arange(1200) % 10 == 0
    train[labels] += tone(-0.3, 512, -5)
    classifier = make_pipeline(FunctionTransformer(spectrum_peak), LogisticRegression(C=100))
    detector = {
        "doppler": DopplerDetector(0.01),
        "fusion": FusionDetector(pfa=0.01),
        "classifier": classifier,
        "control": FalseAlarmControl(classifier, 0.01),
        "sorts first": DopplerDetector(0.01, pos_label="boat"),
    }[kind].fit(train, np.where(labels, "boat", "sea") if kind == "sorts first" else labels)
    offset = 0 if kind in ("classifier", "control") else np.arange(14)[:, None] * (3 + 2j)
    table = pd.DataFrame(list_detections(detector, sea + offset, prf=1000))
    found = table[(table.cell.round() == 6) & table.dwell.isin([2, 3])]
    assert_allclose(found.doppler, [-0.3, -0.3], atol=0.25 / 512)
    assert len(table) <= 2 + 4  # Of 82 windows at 0.01, over four alarm once in 700 runs.


@pytest.mark.parametrize("n_cells", [128, 64])
def test_a_range_fft_of_the_users_own_is_followed(n_cells):
    cube = noise(128, 16) + 2 * np.outer(tone(30.3 / 128, 128), tone(-0.2, 16))
    own = FunctionTransformer(
        lambda X: np.fft.fft(X.real * np.hanning(128)[:, None], axis=-2)[..., :n_cells, :]
    )
    for X in (cube, cube.real[None]):
        chain = make_pipeline(own, MahalanobisDetector(1e-6, n_guard=4)).fit(X)
        table = list_detections(chain, X, ranges=np.arange(n_cells), prf=1, wavelength=2)
        assert_allclose([table["range"][0], table["velocity"][0] * 16], [30.3, -3.2], atol=0.25)


def test_an_echo_that_is_no_tone_is_one_target():
    stack = noise(4, 200, 32)
    stack[0, 50:54] += 20 * noise(4, 32, seed=1) * [[0.5], [1], [0.7], [0.3]]
    stack[1, 50] += 10 * np.exp(1j * np.pi * 0.2 / 32 * np.arange(32) ** 2)
    table = list_detections(MahalanobisDetector(1e-6, n_guard=4).fit(stack), stack)
    assert (table["dwell"].tolist(), table["cell"].round().tolist()) == ([0, 1], [51, 50])
    assert 0 < table["doppler"][1] < 0.2


def test_an_empty_table_has_the_same_columns():
    echoes = noise(100, 16)
    options = {"prf": 1000, "ranges": np.arange(100), "wavelength": 0.03}
    for detector in (chain_of(DopplerFilterBank()), MahalanobisDetector(1e-6)):
        table = list_detections(FrozenEstimator(detector.fit(echoes)), echoes, **options)
        assert list(table) == ["dwell", "cell", "doppler", "snr_db", "time", "range", "velocity"]
        assert (len(pd.DataFrame(table)), table["dwell"].dtype.kind) == (0, "i")
        assert list(list_detections(detector, echoes)) == ["dwell", "cell", "doppler", "snr_db"]


def test_input_without_phase_or_sign():
    echoes = noise(100, 32)
    echoes[40] += tone(-0.25, 32, 20)
    real = np.sqrt(2) * echoes.real
    for detector in (CFARDetector(1e-6), chain_of(DopplerFilterBank())):
        table = list_detections(detector.fit(real), real, prf=100, wavelength=2)
        assert "velocity" not in table
        assert_allclose([table["cell"], table["speed"]], [[40], [25]], atol=0.2)
    power_db = 20 * np.log10(np.abs(np.fft.fftshift(np.fft.fft(echoes), axes=1)))
    detector = CFARDetector(1e-6, scale="db").fit(power_db)
    table = list_detections(detector, power_db)
    assert (table["cell"].round().tolist(), np.isnan(table["doppler"]).all()) == ([40], True)
    table = list_detections(detector, power_db, dopplers=np.arange(-16, 16) / 32)
    assert_allclose([table["doppler"], table["snr_db"] / 100], [[-0.25], [0.35]], atol=0.03)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_units_do_not_matter(factor):
    stack = noise(2, 20, 64)
    stack[1, 7] += tone(0.1, 64, 10)
    detector = EnergyDetector(0.01).fit(1.3 * factor * noise(2000, 64, seed=1))
    table = list_detections(detector, (stack * factor).astype(np.complex64))
    assert_allclose([table["cell"], table["doppler"] * 64], [[7], [6.4]], atol=0.15)


def test_a_recording_is_cut_into_dwells_of_several_channels():
    echoes = noise(100, 160, 2)
    echoes[30, 64:80] += tone(0.15, 16, 15)[:, None] * [1, 1j]
    echoes = echoes.reshape(100, -1)
    detector = MahalanobisDetector(1e-6).fit(echoes[:, :32])
    table = list_detections(detector, echoes, n_channels=2, prf=100, dwell_interval=2.0)
    assert_allclose(
        [table["dwell"], table["doppler"], table["time"]], [[4], [0.15], [8.075]], atol=0.005
    )
    cut = list_detections(detector, echoes, n_channels=2, step=8, prf=100)
    stack = split_dwells(echoes, 16, step=8, n_channels=2)
    for name, column in list_detections(detector, stack, n_channels=2, step=8, prf=100).items():
        assert_array_equal(cut[name], column)


def test_bad_input_names_its_cause():
    echoes = noise(50, 16)
    detector = CFARDetector().fit(echoes)
    for options, message in [
        ({"ranges": np.arange(49)}, "each of the 50 range cells"),
        ({"wavelength": 0.03}, "pass prf"),
        ({"prf": 0}, "prf"),
        ({"n_channels": 3}, "whole number of pulses"),
        ({"dopplers": np.zeros(16)}, "must rise"),
    ]:
        with pytest.raises(ValueError, match=message):
            list_detections(detector, echoes, **options)
    with pytest.raises(NotFittedError):
        list_detections(CFARDetector(), echoes)
    with pytest.raises(ValueError, match="ends in DopplerFilterBank"):
        list_detections(DopplerFilterBank().fit(echoes), echoes)
    with pytest.raises(ValueError, match="16 features"):
        list_detections(detector, echoes[:, :8])
    echoes[3, 4] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        list_detections(detector, echoes)


@pytest.mark.parametrize(
    "name", ["steep slope", "edge", "combined", "narrow, combined", "narrow k 1"]
)
def test_a_detected_target_keeps_its_row_on_uneven_backgrounds(name):
    options = {"cells": [160], "snr_db": 15, "doppler": 0.3} | get_backgrounds()[name]
    stack, _ = make_background(20, random_state=0, **options)
    chain = chain_of(DopplerFilterBank(window="hann")).fit(stack)
    table = list_detections(chain, stack)
    is_found = (np.abs(table["cell"] - 160) < 2) & (np.abs(table["doppler"] - 0.3) < 0.03)
    assert is_found.sum() >= 0.9 * chain.predict(stack)[:, 160].sum() > 10


def test_a_still_target_is_listed_beside_a_steady_offset():
    offset, rng = 5 + 3j, np.random.default_rng(0)
    X = rng.normal(size=(400, 128, 2)).view(complex)[..., 0] + offset
    detector = DopplerDetector(0.01, remove_offset=offset).fit(X)
    rows = X[:2] + np.array([np.full(128, 2), 2 * np.exp(0.5j * np.pi * np.arange(128))])
    table = list_detections(detector, np.concatenate([rows[:1], X[2:9], rows[1:]]))
    assert table["cell"].round().tolist() == [0, 8]
    assert np.abs(table["doppler"] - [0, 0.25]).max() < 0.5 / 128
