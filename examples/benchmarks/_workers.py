"""Two workers beside one, in everything that takes ``n_jobs``, on large work and on small.

Run this file for chosen rows: ``python _workers.py SMI Fusion --scale 0.5``.
"""

import argparse
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from _separation import gamma_mixture
from _timing import Gain, two_workers
from sklearn.decomposition import PCA, FastICA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import skradar as sr
from skradar._utils.parallel import run_tasks
from skradar.datasets import (
    inject_target,
    make_dwells,
    make_labelled_series,
    make_sea_clutter,
    split_dwells,
)
from skradar.metrics import make_pd_scorer
from skradar.model_selection import compare_detectors, cross_val_decisions, detection_curve

FOLDER = Path(__file__).parent


def repeated(samples, n):
    """Return n samples, each in memory of its own. Drawing so many would outlast the timing."""
    return samples[np.arange(n) % len(samples)]


@cache
def drawn(kind):
    """Return 128 samples and their labels."""
    if kind == "dwells":
        return make_dwells(128, random_state=0)
    if kind == "matrices":
        X, y = drawn("rows")
        return sr.DenseSIFTCovariance().transform(X), y
    return make_labelled_series(80, 48, random_state=0)


def with_jobs(model, method, *data):
    return lambda n_jobs: getattr(model.set_params(n_jobs=n_jobs), method)(*data)


def applied(model, kind, size):
    """Fit on a few samples, and predict or transform many."""
    method = "predict" if hasattr(model, "predict") else "transform"

    def prepare(n):
        X, y = drawn(kind)
        few = 20 if kind == "dwells" else len(X)
        return with_jobs(model.fit(X[:few], y[:few]), method, repeated(X, n))

    return f"`{type(model).__name__}.{method}`, {{}} {kind}", size, prepare


def mixture(n_sources, size):
    def prepare(n):
        return with_jobs(sr.PPSA(), "fit", repeated(gamma_mixture(min(n, 10**5), n_sources), n))

    return f"`PPSA.fit`, {{}} x {n_sources}", size, prepare


def eigenpairs(method, size):
    S = sr.coskewness(PCA(whiten=True).fit_transform(gamma_mixture(10_000, size)))
    return lambda n_jobs: sr.tensor_eigenpairs(S, method, n_jobs=n_jobs)


def called(function, *args, **options):
    return lambda n_jobs: function(*args, **options, n_jobs=n_jobs)


def per_dwell(n):
    stack = np.random.default_rng(0).laplace(size=(n, 200, 8))
    return with_jobs(sr.PerDwell(FastICA(random_state=0)), "fit_transform", stack)


def sea(n):
    return split_dwells(make_sea_clutter(14, 512 * n, random_state=0), 512)


def scene(n):
    stack = sea(n)
    return with_jobs(sr.AdaptiveThreshold().fit(stack), "predict", stack)


def table(n):
    stack, _ = drawn("dwells")
    chain = make_pipeline(sr.PPSA(), sr.CFARDetector()).fit(stack[:20])
    return called(sr.list_detections, chain, repeated(stack, n))


def labelled(n, n_pulses=512):
    return make_labelled_series(n - n // 4, n // 4, n_pulses, random_state=0)


def reduction(n):
    X, y = drawn("matrices")
    # No two matrices are alike, or their neighbours would tie.
    X = repeated(X, n) * np.random.default_rng(0).uniform(0.8, 1.2, (n, 1, 1))
    return with_jobs(sr.SPDGraphEmbeddingDR(), "fit", X, repeated(y, n))


def hull(n):
    features = np.random.default_rng(0).normal(size=(n, 3))
    return with_jobs(sr.ConvexHullDetector(0.01), "fit", features)


def control(n):
    X, y = labelled(n, 64)
    return with_jobs(sr.FalseAlarmControl(SVC(), 0.01), "fit", abs(X), y)


def search(n):
    steps = sr.DenseSIFTCovariance(), sr.SPDGraphEmbeddingDR(), sr.LogEuclideanKNN()
    grid = {"spdgraphembeddingdr__n_components": [20, 40], "logeuclideanknn__n_neighbors": [5, 15]}
    options = {"scoring": make_pd_scorer(0.1), "cv": 3, "refit": False}
    model = sr.PipelineSearchCV(make_pipeline(*steps), grid, **options)
    return with_jobs(model, "fit", *labelled(n))


def curve(n):
    background = partial(make_sea_clutter, n_pulses=512)
    options = {"n_trials": n, "n_negatives": n, "n_train": 200, "random_state": 0}
    detector = sr.DopplerDetector(0.01)
    return called(detection_curve, detector, background, inject_target, [-15, -10], **options)


def comparison(n):
    models = {"chirp": sr.ChirpDetector(), "track": sr.TrackDetector(), "fft": sr.DopplerDetector()}
    return called(compare_detectors, models, *labelled(n), pfa=0.01)


# Each row has a title, a size, and the function of a size that returns `run(n_jobs)`. The sizes
# take about two seconds on one worker, or fill 2 GB.
LARGE = [
    mixture(200, 100_000),
    mixture(30, 6_000_000),
    ("`coskewness`, {} x 96", 250_000, lambda n: called(sr.coskewness, gamma_mixture(n, 96))),
    ('`tensor_eigenpairs`, "ppsa", L = {}', 170, partial(eigenpairs, "ppsa")),
    ('`tensor_eigenpairs`, "all", L = {}', 11, partial(eigenpairs, "all")),
    applied(sr.PPSA(), "dwells", 3000),
    applied(sr.PSA(2, random_state=0), "dwells", 3500),
    applied(sr.NPSA(2, random_state=0), "dwells", 3500),
    applied(sr.MPSA(2, random_state=0), "dwells", 3500),
    applied(sr.PKA(2, random_state=0), "dwells", 3500),
    ("`PerDwell(FastICA())`, {} dwells", 1000, per_dwell),
    applied(sr.SubspaceClutterFilter(), "dwells", 2000),
    applied(sr.SMI(), "dwells", 1300),
    applied(sr.ADPCA(), "dwells", 1300),
    applied(sr.CFARDetector(), "dwells", 5000),
    applied(sr.MahalanobisDetector(), "dwells", 1300),
    applied(sr.AdaptiveMatchedDetector(), "dwells", 800),
    applied(sr.MatrixCFARDetector(), "dwells", 800),
    ("`AdaptiveThreshold.predict`, {} dwells of 14 x 512", 450, scene),
    ("`list_detections` of the PPSA chain, {} dwells", 1500, table),
    applied(sr.EnergyDetector(0.1), "rows", 60_000),
    applied(sr.SteadinessDetector(0.1), "rows", 60_000),
    applied(sr.DopplerDetector(0.1), "rows", 50_000),
    applied(sr.ChirpDetector(0.1), "rows", 7000),
    applied(sr.TrackDetector(0.1), "rows", 7000),
    applied(sr.RadonDetector(0.1), "rows", 5000),
    applied(sr.SobelDetector(0.1), "rows", 3000),
    applied(sr.ClutterWhitener(), "rows", 10_000),
    applied(sr.SeaClutterFeatures(), "rows", 60_000),
    applied(sr.DopplerPriorClassifier(), "rows", 50_000),
    applied(sr.DopplerProfileClassifier(), "rows", 14_000),
    applied(sr.FusionDetector(pfa=0.1, cv=2), "rows", 1200),
    (
        "`FusionDetector.fit`, {} rows of 512 pulses",
        4000,
        lambda n: with_jobs(sr.FusionDetector(pfa=0.05), "fit", *labelled(n)),
    ),
    applied(sr.DenseSIFTCovariance(), "rows", 700),
    applied(sr.LogEuclideanFeatures(), "matrices", 1600),
    applied(sr.LogEuclideanKNN(), "matrices", 1600),
    ("`SPDGraphEmbeddingDR.fit`, {} matrices", 1000, reduction),
    ("`ConvexHullDetector.fit`, {} rows of 3 features", 20_000, hull),
    ("`FalseAlarmControl(SVC()).fit`, {} rows", 5000, control),
    ("`PipelineSearchCV`, 4 candidates, 3 folds, {} rows", 200, search),
    ("`detection_curve`, {} trials", 18_000, curve),
    ("`compare_detectors`, {} rows", 3600, comparison),
    (
        "`cross_val_decisions`, 6 folds, {} rows",
        4000,
        lambda n: called(cross_val_decisions, sr.TrackDetector(0.01), *labelled(n), cv=6),
    ),
]
SMALL = [
    mixture(64, 65_536),
    mixture(96, 12_000),
    mixture(200, 20_000),
    mixture(30, 5000),
    applied(sr.PPSA(), "dwells", 10),
    applied(sr.SMI(), "dwells", 30),
    applied(sr.EnergyDetector(0.1), "rows", 100),
    applied(sr.RadonDetector(0.1), "rows", 100),
    applied(sr.FusionDetector(pfa=0.1, cv=2), "rows", 30),
    applied(sr.DenseSIFTCovariance(), "rows", 10),
    ("`PerDwell(FastICA())`, {} dwells", 20, per_dwell),
]


def workers(words=(), scale=1.0):
    """Time the rows whose titles hold any of the words, at a multiple of their sizes."""
    # Idle cores make skradar start its processes, so they are warm for every row.
    list(run_tasks(time.sleep, [(0.04,)] * 100, 100, n_jobs=2, is_portable=True))
    for title, size, prepare in LARGE + SMALL:
        # The work on a tensor is far from proportional to its side.
        n = size if "L =" in title else round(scale * size)
        if not words or any(word in title for word in words):
            yield two_workers(title.format(n), prepare(n))


def cold_start():
    """Time a program's first call, which pays for any processes that it starts."""
    for n in (1000, 3200):
        code = "import os, warnings; warnings.simplefilter('ignore'); "
        code += "os.environ['PYTHONWARNINGS'] = 'ignore'; "
        code += f"import _workers as w, timeit; run = w.per_dwell({n}); "
        code += "w.threadpool_limits(1); print(timeit.timeit(lambda: run({}), number=1))"
        one, two = (
            float(subprocess.check_output([sys.executable, "-c", code.format(jobs)], cwd=FOLDER))
            for jobs in (1, 2)
        )
        yield Gain(f"`PerDwell(FastICA())`, {n} dwells, first call of a program", one, two)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    with threadpool_limits(1):
        for row in workers(args.words, args.scale):
            print(row, flush=True)
