"""The fusion beside that of version 0.1.0.

Set ``SKRADAR_RELEASED`` to a checkout of commit 567fb37.
"""

import json
import os
import subprocess
import sys

from _timing import Row, best_time

import skradar as sr
from skradar.datasets import make_labelled_series


def time_fusion(n_pulses, n_total):
    """Return the seconds of a labelled fit on ``n_total`` pulses, and of predicting 2**17."""
    n_rows = n_total // n_pulses
    scene = {"clutter": "correlated", "target": ["unknown", "micro"], "random_state": 0}
    X, y = make_labelled_series(n_rows * 5 // 8, n_rows * 3 // 8, n_pulses, **scene)
    detector = sr.FusionDetector(pfa=0.05)
    fit = best_time(lambda: detector.fit(X, y))
    return fit, best_time(lambda: detector.predict(X[: 2**17 // n_pulses]))


def fusion(sizes=((128, 2**17), (512, 2**19), (2048, 2**21))):
    """Fit and predict, each version in a process of its own."""
    if not (released := os.environ.get("SKRADAR_RELEASED")):
        return
    for n_pulses, n_total in sizes:
        command = [sys.executable, __file__, str(n_pulses), str(n_total)]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        ours, theirs = (
            json.loads(subprocess.check_output(command, env=one_thread | path))
            for path in ({}, {"PYTHONPATH": released})
        )
        work = f"`FusionDetector.fit`, {n_total // n_pulses} rows of {n_pulses} pulses"
        yield Row(work, "version 0.1.0", ours[0], theirs[0])
        work = f"`FusionDetector.predict`, {2**17 // n_pulses} rows of {n_pulses} pulses"
        yield Row(work, "version 0.1.0", ours[1], theirs[1])


if __name__ == "__main__":
    print(json.dumps(time_fusion(*map(int, sys.argv[1:]))))
