"""
FusionDetector and the field's baselines on a real floating target
==================================================================

Prints Pd at one measured Pfa, from the pooled out-of-fold scores of blocked folds. Pass an array of
raw echoes whose first row is the target's cell and whose other rows are clutter.
"""

import argparse
import warnings

import numpy as np
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar.datasets import load_echoes, sliding_windows
from skradar.detection import ExtrapolationWarning
from skradar.model_selection import compare_detectors

# Row lengths, false alarm rate, folds, and pulses used.
SIZES = {
    "tiny": ([512], 0.2, 2, 2**13),
    "default": ([1024], 0.01, 3, 2**16),
    "full": ([128, 256, 512, 1024], 0.01, 5, None),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recording")
parser.add_argument("--size", choices=SIZES, default="default")
parser.add_argument("--only", nargs="+", help="run some detectors, such as Fusion Radon")
parser.add_argument("--n-jobs", type=int, default=None)
args = parser.parse_args()
lengths, pfa, n_folds, n_used = SIZES[args.size]
# Only the last column depends on how a detector set its own threshold.
warnings.simplefilter("ignore", ExtrapolationWarning)


def hull(features, directions):
    return make_pipeline(
        sr.SeaClutterFeatures(features), sr.ConvexHullDetector(directions=directions)
    )


echoes = load_echoes(args.recording).data[:, :n_used]
labels = (np.arange(len(echoes)) == 0).astype(int)
print("| Pulses | Detector | Pd | Less the best | Pfa at its own threshold |\n" + "|---" * 5 + "|")
for n_pulses in lengths:
    windows = sliding_windows(echoes, n_pulses, step=max(128, n_pulses // 4), labels=labels)
    vote = sr.LogEuclideanKNN(len(windows.data) // 20 * 2 + 1)
    detectors = {
        "Fusion": sr.FusionDetector(),
        "Steady": sr.FusionDetector(remove_offset="steady"),
        "Radon": sr.RadonDetector(),
        "SPD": make_pipeline(sr.DenseSIFTCovariance(), sr.SPDGraphEmbeddingDR(), vote),
        "Doppler": sr.DopplerDetector(),
        "Tri-feature": hull("tri", [1, 1, -1]),
        "Time-frequency": hull("time-frequency", [1, -1, 1]),
        "Fractal": hull("hurst", [1]),
    }
    table = compare_detectors(
        {name: detectors[name] for name in args.only or detectors},
        windows.data,
        windows.target,
        groups=windows.groups,
        pfa=pfa,
        cv=n_folds,
        n_jobs=args.n_jobs,
    )
    for row in (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)):
        print(
            "| {n_pulses} | {name} | {pd:.2f} ({pd_low:.2f} to {pd_high:.2f}) "
            "| {difference:.2f} ({difference_low:.2f} to {difference_high:.2f}) "
            "| {measured_pfa:.3f} |".format(n_pulses=n_pulses, **row),
            flush=True,
        )
