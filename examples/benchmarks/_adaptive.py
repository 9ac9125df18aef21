"""The adaptive steps and detectors beside plain loops."""

import numpy as np
from _timing import Row, best_time

from skradar import ADPCA, SMI, AdaptiveMatchedDetector, MahalanobisDetector
from skradar.datasets import make_dwells


def adpca():
    """All runs of three pulses at once, beside one `SMI` for each run."""
    stack, _ = make_dwells(10, random_state=0)
    step = ADPCA().fit(stack)
    smi = SMI(step.dopplers_)
    turns = np.exp(-2j * np.pi * np.outer(np.arange(28), step.dopplers_))

    def loop():
        return sum(smi.transform(stack[..., k : k + 3]) * turn for k, turn in enumerate(turns))

    ours = best_time(lambda: step.transform(stack))
    yield Row("`ADPCA`, 10 x 200 x 30", "`SMI` on each run", ours, best_time(loop))


def mahalanobis():
    """One long dwell, beside a tenth of it."""
    echoes, _ = make_dwells(n_cells=50_000, random_state=0)
    detector = MahalanobisDetector().fit(echoes[:5000])
    times = (best_time(lambda n=n: detector.predict(echoes[:n])) for n in (50_000, 5000))
    yield Row("`MahalanobisDetector`, 50,000 x 30", "5000 cells", *times, is_cost=True)


def anmf():
    """One dwell, with 120 Dopplers. The loop fits Tyler's covariance anew for each cell."""
    from pyriemann.geometry.covariance import covariance_mest

    echoes, _ = make_dwells(clutter_shape=1.0, random_state=0)
    detector = AdaptiveMatchedDetector().fit(echoes)
    steering = np.exp(2j * np.pi * np.outer(np.arange(30), detector.dopplers_))

    def one_cell(cell):
        others, x = echoes[np.abs(np.arange(200) - cell) > 2], echoes[cell]
        inverse = np.linalg.inv(covariance_mest(others.T, "tyl", assume_centered=True))
        weights = inverse @ steering
        gains = np.vecdot(steering.T, weights.T).real * np.vdot(x, inverse @ x).real
        return np.max(np.abs(x @ weights.conj()) ** 2 / gains)

    ours = best_time(lambda: detector.predict(echoes))
    theirs = best_time(lambda: [one_cell(cell) for cell in range(200)])
    yield Row("ANMF, 200 x 30", "pyRiemann's Tyler estimator for each cell", ours, theirs)
