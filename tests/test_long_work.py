"""Large and long work, across the package: memory maps, progress, Ctrl-C and saved models."""

import pickle
import queue
import signal
import subprocess
import sys
import threading
import tracemalloc
from copy import deepcopy
from functools import cache

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar._utils import parallel
from skradar.datasets import inject_target, make_sea_clutter, split_dwells
from skradar.model_selection import detection_curve
from skradar.plotting import RangeDopplerDisplay, RangeTimeDisplay

SMALL_IMAGES = sr.Spectrogram(shape=(32, 32))
ESTIMATORS = {
    "stack": [
        sr.PPSA(2),
        sr.PSA(1, tol=0.1, random_state=0),
        sr.NPSA(1, tol=0.1, random_state=0),
        sr.MPSA(1, tol=0.1, random_state=0),
        sr.PKA(1, tol=0.1, random_state=0),
        sr.PerDwell(sr.NoncoherentIntegrator()),
        sr.IQToReal(),
        sr.PulseCompressor([1, 1, -1]),
        sr.PulseCanceller(),
        sr.DopplerFilterBank([0.1]),
        sr.NoncoherentIntegrator(),
        sr.SubspaceClutterFilter(2),
        sr.SMI([0.1]),
        sr.ADPCA([0.1], protect_targets=False),
        sr.CFARDetector(0.05),
        sr.MahalanobisDetector(0.05),
        sr.FalseAlarmControl(sr.CFARDetector(), 0.05),
        sr.AdaptiveMatchedDetector(0.05, statistic="amf"),
        sr.MatrixCFARDetector(0.05),
        sr.RangeFFT(),
        sr.AdaptiveThreshold(sr.EnergyDetector(), pfa=0.05),
    ],
    "series": [
        sr.EnergyDetector(0.1),
        sr.DopplerDetector(0.1),
        sr.ChirpDetector(0.1, max_sweep=0.001),
        sr.TrackDetector(0.1, window_length=512),
        sr.RadonDetector(0.1, max_sweep=0.02),
        sr.SobelDetector(0.1),
        sr.SteadinessDetector(0.1),
        sr.SeaClutterFeatures(),
        sr.ClutterWhitener(),
        sr.DopplerPriorClassifier(),
        sr.DopplerProfileClassifier(),
        SMALL_IMAGES,
        sr.DenseSIFTCovariance(spectrogram=SMALL_IMAGES),
        sr.FusionDetector(pfa=0.1, cv=2),
    ],
    "matrices": [
        sr.LogEuclideanFeatures(),
        sr.LogEuclideanKNN(3),
        sr.SPDGraphEmbeddingDR(2, tol=0.1),
    ],
}
CASES = [
    pytest.param(estimator, layout, id=type(estimator).__name__)
    for layout, estimators in ESTIMATORS.items()
    for estimator in estimators
]
SAMPLE_SHAPES = {"stack": (256, 32), "series": (4096,), "matrices": (64, 64)}
N_SMALL = {"stack": 5, "series": 30, "matrices": 20}


@cache
def data(layout, n_samples):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, *SAMPLE_SHAPES[layout], 2)).view(complex)[..., 0]
    if layout == "stack":
        X[:, 100] *= 5
        return X, np.tile(np.arange(X.shape[1]) == 100, (n_samples, 1)).astype(int)
    X = (X @ X.conj().mT).real if layout == "matrices" else X
    return X, (np.arange(n_samples) % 3 == 0).astype(int)


@cache
def fitted(estimator, layout):
    return clone(estimator).fit(*data(layout, N_SMALL[layout]))


def output(estimator, X):
    is_transformer = hasattr(estimator, "transform")
    return estimator.transform(X) if is_transformer else estimator.decision_function(X)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """Return 80 MiB of read-only, memory-mapped samples, far more than blocks take, and labels."""
    folder = tmp_path_factory.mktemp("mapped")

    @cache
    def make(layout):
        X, y = data(layout, N_SMALL[layout])
        rows = np.arange(80 * 2**20 // X[0].nbytes) % len(X)
        np.save(folder / f"{layout}.npy", X[rows])
        return np.load(folder / f"{layout}.npy", mmap_mode="r"), y[rows]

    return make


def working_memory(function, *args):
    """Return the peak memory of a call, less that of what it returns or keeps."""
    tracemalloc.start()
    try:
        _result = function(*args)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - kept


@pytest.mark.parametrize(("estimator", "layout"), CASES)
def test_mapped_input_is_not_copied(mapped, estimator, layout):
    X, y = mapped(layout)
    model = fitted(estimator, layout)
    # The neighbour search holds the upper half of each query's logarithm.
    share = 0.9 if isinstance(model, sr.LogEuclideanKNN) else 0.5
    assert working_memory(output, model, X) < share * X.nbytes
    # These keep the logarithm of every matrix.
    if not isinstance(model, sr.LogEuclideanKNN | sr.SPDGraphEmbeddingDR):
        assert working_memory(clone(model).fit, X, y) < 0.5 * X.nbytes


@pytest.mark.parametrize("n_blank", [0, 2])
def test_a_learner_in_a_threshold_does_not_copy_a_mapped_recording(tmp_path, mapped, n_blank):
    recording = np.array(mapped("series")[0]).reshape(16, -1)
    recording[:n_blank] = 0
    np.save(tmp_path / "recording.npy", recording)
    stack = split_dwells(np.load(tmp_path / "recording.npy", mmap_mode="r"), 4096)
    y = np.tile(np.arange(16) == 8, (len(stack), 1)).astype(int)
    detector = sr.AdaptiveThreshold(sr.DopplerPriorClassifier(), pfa=0.05)
    assert working_memory(detector.fit, stack, y) < 0.5 * stack.nbytes
    expected = clone(detector).fit(np.array(stack), y).score_samples(stack[:8])
    assert_allclose(detector.score_samples(stack[:8]), expected)


@pytest.mark.parametrize(
    ("estimator", "layout"), [case for case in CASES if "n_jobs" in case.values[0].get_params()]
)
def test_processes_give_the_same_bits(monkeypatch, mapped, estimator, layout):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", 0)
    X, model = mapped(layout)[0][::4], deepcopy(fitted(estimator, layout))
    expected = output(model, X)
    with joblib.parallel_config("loky"):
        assert_array_equal(output(model.set_params(n_jobs=2), X), expected)


@pytest.mark.parametrize("display", [RangeDopplerDisplay, RangeTimeDisplay])
def test_maps_do_not_copy_mapped_input(mapped, display):
    from matplotlib.figure import Figure

    X, _ = mapped("series")
    assert working_memory(lambda: display.from_echoes(X, ax=Figure().subplots())) < 0.5 * X.nbytes


@pytest.mark.parametrize(("estimator", "layout"), CASES)
def test_quiet_unless_verbose(capfd, estimator, layout):
    X, y = data(layout, N_SMALL[layout])
    X = X[:, :512] if layout == "series" else X
    if isinstance(estimator, sr.FalseAlarmControl):
        chain = make_pipeline(sr.PPSA(2), sr.CFARDetector())
        estimator = clone(estimator).set_params(estimator=chain)
    quiet = output(clone(estimator).fit(X, y), X)
    assert capfd.readouterr() == ("", "")
    if "verbose" in estimator.get_params():
        assert_array_equal(output(clone(estimator).set_params(verbose=True).fit(X, y), X), quiet)
        printed = capfd.readouterr()
        assert type(estimator).__name__ in printed.err
        assert not printed.out


@pytest.mark.parametrize("verbose", [False, True])
def test_detection_curve_is_quiet_unless_verbose(capfd, verbose):
    sea = make_sea_clutter(200, 32, random_state=0)
    detection_curve(sr.EnergyDetector(0.1), sea, inject_target, [0], verbose=verbose)
    printed = capfd.readouterr()
    assert (printed.out, bool(printed.err)) == ("", verbose)


@pytest.mark.parametrize(("estimator", "layout"), CASES)
def test_fitted_estimators_survive_saving(tmp_path, estimator, layout):
    model, (X, _) = fitted(estimator, layout), data(layout, N_SMALL[layout])
    joblib.dump(model, tmp_path / "model")
    copies = pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")
    for copy in copies:
        assert_array_equal(output(copy, X[:5]), output(model, X[:5]))


# Each job has hundreds of blocks. Its samples are one sample repeated, and so take no memory.
CHILD = """
import signal, sys, warnings
from copy import deepcopy
from functools import partial
import numpy as np
import skradar as sr
from skradar.datasets import inject_target, make_dwells, make_sea_clutter
from skradar.model_selection import detection_curve

signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")
repeat = lambda sample, n: np.broadcast_to(sample, (n, *sample.shape))
sea = partial(make_sea_clutter, n_pulses=256, random_state=0)
series, stack = repeat(sea(1)[0], 100_000), repeat(make_dwells(random_state=0)[0], 10_000)
fusion = sr.FusionDetector(pfa=0.1).fit(sea(50))
jobs = {
    "PPSA": lambda: sr.PPSA(2, verbose=True).fit(stack),
    "SMI": lambda: sr.SMI([0.1], verbose=True).fit_transform(stack),
    "features": lambda: sr.DenseSIFTCovariance(verbose=True).transform(series[:3000]),
    "threads": lambda: sr.DenseSIFTCovariance(n_jobs=2, verbose=True).transform(series[:3000]),
    "fusion": lambda: fusion.set_params(verbose=True).predict(series),
    "curve": lambda: detection_curve(
        sr.EnergyDetector(0.01), sea, inject_target, [0], n_negatives=10**8, n_jobs=2, verbose=True
    ),
}
for name in sys.argv[1:]:
    try:
        print(f"\\nstarted {name}", file=sys.stderr, flush=True)
        jobs[name]()
        print(f"\\nfinished {name}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print(f"\\nstopped {name}", file=sys.stderr, flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_stops_long_work():
    names = ["PPSA", "SMI", "features", "threads", "fusion", "curve"]
    command = [sys.executable, "-c", CHILD, *names]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        lines = queue.Queue()
        threading.Thread(target=lambda: [*map(lines.put, child.stderr)], daemon=True).start()

        def next_line():
            # The limit only keeps a failure from hanging the suite.
            line = lines.get(timeout=120).strip()
            return line or next_line()

        try:
            for name in names:
                assert next_line() == f"started {name}"
                counter = next_line()
                child.send_signal(signal.SIGINT)
                while "/" in (line := next_line()):
                    counter = line
                assert line == f"stopped {name}"
                done, total = map(int, counter.split()[-1].split("/"))
                assert done < total / 2
            assert child.wait(timeout=120) == 0
        finally:
            child.kill()
