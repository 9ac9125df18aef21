"""
Slow targets, and an offset that moves after the fit
====================================================

Prints the Pd of ``FusionDetector`` on raw counts, for each ``remove_offset`` and for targets of
three speeds. Beside it is how many times the false alarms grow when the offset then moves.
"""

import argparse

import numpy as np

from skradar import FusionDetector
from skradar.datasets import make_sea_clutter

OFFSET, N_PULSES, PFA = 137 + 137j, 128, 0.02
# Training rows of each class, and fresh ones.
SIZES = {"tiny": (60, 100), "default": (300, 1000), "full": (1000, 5000)}
# The targets' Dopplers lie between these many bins from zero.
SPEEDS = {"still": (0, 0), "slow": (0, 1.5), "moving": (4, 16)}
# In standard deviations of the clutter.
DRIFTS = (0.1, 0.2, 0.4, 1, 10)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="default")
n_train, n_fresh = SIZES[parser.parse_args().size]
rng = np.random.default_rng(0)


def draw(n_rows, speeds=None):
    """Return raw counts, with a target of -4 dB if its speeds are given."""
    X = make_sea_clutter(n_rows, N_PULSES, clutter="correlated", random_state=rng) + OFFSET
    if speeds is None:
        return X
    bins = rng.uniform(*speeds, (n_rows, 1)) * rng.choice([-1, 1], (n_rows, 1))
    cycles = rng.random((n_rows, 1)) + bins * np.arange(N_PULSES) / N_PULSES
    return X + 10 ** (-4 / 20) * np.exp(2j * np.pi * cycles)


print("| Targets | `remove_offset` | Pd | " + " | ".join(f"Drift of {d}" for d in DRIFTS) + " |")
print("|---" * (3 + len(DRIFTS)) + "|")
negatives = draw(n_fresh)
for name, speeds in SPEEDS.items():
    y = rng.permutation(np.repeat([0, 1], n_train))
    X = np.where(y[:, None], draw(len(y), speeds), draw(len(y)))
    targets = draw(n_fresh // 2, speeds)
    for rule in ("auto", "steady"):
        score = FusionDetector(pfa=PFA, remove_offset=rule).fit(X, y).score_samples
        threshold = np.quantile(score(negatives), 1 - PFA)
        growth = (np.mean(score(negatives + drift) > threshold) / PFA for drift in DRIFTS)
        pd = np.mean(score(targets) > threshold)
        print(
            f'| {name} | `"{rule}"` | {pd:.2f} | ' + " | ".join(f"{g:.1f}" for g in growth) + " |"
        )
