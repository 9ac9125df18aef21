"""The hardest known cases for the dwell detectors: wrong rates, and missed strong targets."""

import argparse

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar.datasets import make_background

# Each detector, and the pulses that it is given.
CHAINS = {
    "One pulse": (sr.CFARDetector(), 1),
    "Integrator": (make_pipeline(sr.NoncoherentIntegrator(), sr.CFARDetector()), 16),
    "CFAR": (sr.CFARDetector(), 16),
    "Bank": (make_pipeline(sr.DopplerFilterBank(), sr.CFARDetector()), 16),
    "Hann bank": (make_pipeline(sr.DopplerFilterBank(window="hann"), sr.CFARDetector()), 16),
    "SMI": (make_pipeline(sr.SMI(), sr.CFARDetector()), 16),
    "PPSA": (make_pipeline(sr.PPSA(), sr.CFARDetector()), 16),
    "Mahalanobis": (sr.MahalanobisDetector(), 16),
}
HANN, PLAIN_4 = {"taper": "hann"}, {"oversample": 4}
HANN_4 = HANN | PLAIN_4
ALTITUDE = {"fall_db": 50, "fall_cell": 40, "fall_exponent": 3}
NARROW = {"clutter_db": 10, "clutter_width": 0.03}
STILL = {"clutter_db": 0, "clutter_width": 0.002}


def patch(n_cells):
    """Return the options of make_background for a sheer patch of clutter."""
    return {"edge_db": [25, -25], "edge_cells": [100, 100 + n_cells]}


def island(n_cells, height_db, width, doppler=0.0):
    """Return the options for a patch of narrow clutter, with next to none around it."""
    clutter = {"clutter_db": -30, "clutter_width": width, "clutter_doppler": doppler}
    return patch(n_cells) | clutter | {"edge_db": [height_db + 30, -height_db - 30]}


# The options of the dwells to count on, and how those of the fit differ.
RATES = {
    "Altitude return, Hann x 4": (ALTITUDE | HANN_4, {}),
    "The same, fitted on 8 dwells": (ALTITUDE | HANN_4, {"n_dwells": 8}),
    "The same, fitted 20 cells away": (ALTITUDE | HANN_4, {"fall_cell": 60}),
    "Altitude return, untapered x 4": (ALTITUDE | PLAIN_4, {}),
    "Near range of 60 dB, Hann x 4": ({"fall_db": 60} | HANN_4, {}),
    "Patch of 12 cells": (patch(12), {}),
    "Patch of 16 cells": (patch(16), {}),
    "Patch of 24 cells, Hann x 4": (patch(24) | HANN_4, {}),
    "Patch of 32 cells, Hann x 4": (patch(32) | HANN_4, {}),
    "The same, narrow in Doppler": (patch(32) | HANN_4 | NARROW, {}),
    "Patch of 45 cells, untapered x 4": (patch(45) | PLAIN_4, {}),
    "Patch of 36 cells, nearly still, Hann": (patch(36) | HANN | STILL, {}),
    "The same, as an island in white noise": (island(36, 25, 0.001) | HANN, {}),
    "Still island of 100 cells and 11 dB, Hann x 4": (island(100, 11, 0.001) | HANN_4, {}),
    "The same, moving and very narrow": (island(100, 11, 0.006, 0.25) | HANN_4, {}),
    "Edge, nearly still, Hann x 4": ({"edge_db": 30} | HANN_4 | STILL, {}),
}
TARGETS = {
    "Spread over 8 cells, Hann x 4": (HANN_4, {"n_targets": 1, "target_length": 8}),
    "Spread over 8 cells, untapered x 4": (PLAIN_4, {"n_targets": 1, "target_length": 8}),
    "Eight, 3 cells apart, Hann": (HANN, {"cells": 60 + 3 * np.arange(8)}),
    "The same, of 15 dB": (HANN, {"cells": 60 + 3 * np.arange(8), "snr_db": 15}),
    "The same, of 12 dB": (HANN, {"cells": 60 + 3 * np.arange(8), "snr_db": 12}),
    "The same, of 20 dB and still": (
        HANN,
        {"cells": 60 + 3 * np.arange(8), "snr_db": 20, "doppler": 0},
    ),
    "Eight, 6 cells apart, Hann x 4": (HANN_4, {"cells": 60 + 6 * np.arange(8)}),
    "Eight, 16 cells apart, Hann x 4": (HANN_4, {"cells": 60 + 16 * np.arange(8)}),
    "Eight, 6 cells apart, untapered x 4": (PLAIN_4, {"cells": 60 + 6 * np.arange(8)}),
    "One in cell 2, untapered x 4": (PLAIN_4, {"cells": [2]}),
    "Five up to cell 250, untapered x 4": (PLAIN_4, {"cells": 250 - 3 * np.arange(5)}),
}
# Dwells to fit on, dwells to count on, and rows of each table.
SIZES = {"tiny": (2, 2, 1), "default": (100, 400, None)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="default")
n_fitted, n_counted, n_rows = SIZES[parser.parse_args().size]


def alarms(fitted, counted):
    """Yield each chain's alarms and the labels, given the options of two sets of dwells."""
    for chain, n_pulses in CHAINS.values():
        known, _ = make_background(
            **{"n_dwells": n_fitted} | fitted, n_pulses=n_pulses, random_state=0
        )
        X, y = make_background(n_counted, n_pulses=n_pulses, random_state=1, **counted)
        yield clone(chain).fit(known).predict(X), y


def header(first):
    """Print the head of a Markdown table."""
    print(f"\n| {first} | {' | '.join(CHAINS)} |\n" + "|---" * (len(CHAINS) + 1) + "|")


header("Background")
for name, (options, changes) in list(RATES.items())[:n_rows]:
    ratios = [1e3 * hits.mean() for hits, _ in alarms(options | changes, options)]
    print(f"| {name} | {' | '.join(f'{r:.{int(r < 10)}f}' for r in ratios)} |", flush=True)

header("Targets")
for name, (options, targets) in list(TARGETS.items())[:n_rows]:
    found = alarms(options, options | {"snr_db": 30, "doppler": 0.23} | targets)
    print(f"| {name} | {' | '.join(f'{hits[y == 1].mean():.2f}' for hits, y in found)} |")
