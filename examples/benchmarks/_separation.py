"""PPSA beside FastICA."""

import numpy as np
from _timing import Row, best_time
from sklearn.decomposition import FastICA
from sklearn.pipeline import make_pipeline

from skradar import PPSA, CFARDetector
from skradar.datasets import make_dwells

SIZES = [
    (500, 4), (2000, 3), (1000, 6), (3000, 10), (500, 16), (1000, 20), (2000, 30), (2000, 64),
    (5000, 50), (4000, 100), (65536, 3), (65536, 6), (20000, 30), (60_000, 48), (100_000, 64),
    (1_000_000, 3), (1_000_000, 12),
]  # fmt: skip


def gamma_mixture(n_rows, n_sources, seed=0):
    """Mix sources whose skewness runs from 0.5 to 2."""
    rng = np.random.default_rng(seed)
    shapes = 4 / np.linspace(0.5, 2, n_sources) ** 2
    return rng.gamma(shapes, shapes**-0.5, (n_rows, n_sources)) @ rng.normal(size=(n_sources,) * 2)


def skewness(projections):
    return projections**2, 2 * projections.mean(axis=-1)


def ppsa(sizes=SIZES):
    """Fit on real mixtures."""
    peers = {
        "default FastICA": FastICA(random_state=0),
        "FastICA, skewness": FastICA(fun=skewness, whiten_solver="eigh", random_state=0),
    }
    for n_rows, n_sources in sizes:
        X = gamma_mixture(n_rows, n_sources)
        ours = best_time(lambda X=X: PPSA().fit(X))
        for name, peer in peers.items():
            theirs = best_time(lambda X=X, peer=peer: peer.fit(X))
            yield Row(f"`PPSA.fit`, {n_rows} x {n_sources}", name, ours, theirs)


def chain():
    """Detect in a stack. FastICA's time is scaled up from 10 dwells."""
    stack, _ = make_dwells(1000, random_state=0)
    detector = make_pipeline(PPSA(), CFARDetector())
    ours = best_time(lambda: detector.fit(stack).predict(stack))
    stacked = np.concatenate([stack[:10].real, stack[:10].imag], axis=2)
    theirs = best_time(lambda: [FastICA(random_state=0).fit_transform(dwell) for dwell in stacked])
    work = "PPSA chain, fit and predict, 1000 dwells of 200 x 30"
    yield Row(work, "a loop of FastICA on I and Q", ours, 100 * theirs)
