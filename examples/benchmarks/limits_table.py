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
HANN, PLAIN_2, PLAIN_4 = {"taper": "hann"}, {"oversample": 2}, {"oversample": 4}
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


def smeared(first, height_db, exponent):
    """Return the options for a fall of clutter that has the range response's sidelobes."""
    ranges = np.arange(256) - first + 1.0
    shape = 10 ** (height_db / 10) * (ranges > 0) / np.maximum(ranges, 1) ** exponent
    return {"shape": shape, "clutter_db": 10 * np.log10(shape.mean())}


# The options of the dwells to count on, and how those of the fit differ.
RATES = {
    "Altitude return, Hann x 4": (ALTITUDE | HANN_4, {}),
    "The same, fitted on 8 dwells": (ALTITUDE | HANN_4, {"n_dwells": 8}),
    "The same, fitted 20 cells away": (ALTITUDE | HANN_4, {"fall_cell": 60}),
    "Altitude return, untapered x 4": (ALTITUDE | PLAIN_4, {}),
    "Near range of 60 dB, Hann x 4": ({"fall_db": 60} | HANN_4, {}),
    "Altitude return with sidelobes, untapered x 2": (smeared(40, 50, 3) | PLAIN_2, {}),
    "Near range with sidelobes, untapered x 2": (smeared(0, 60, 4) | PLAIN_2, {}),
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
ONE = {"cells": [150], "range_rate": 0.37, "doppler": 0.23, "snr_db": 35}
TWO = {"cells": [47, 192], "range_rate": [0.2, -0.1], "doppler": [0.2, 0.6], "snr_db": 40}
MOVERS = {
    "One, untapered": ({}, ONE),
    "One, Hamming x 2": ({"taper": "hamming", "oversample": 2}, ONE),
    "One, untapered x 4": (PLAIN_4, ONE),
    "The same, of 50 dB": (PLAIN_4, ONE | {"snr_db": 50}),
    "One beyond an edge, Hamming x 4": ({"taper": "hamming", "edge_db": 20} | PLAIN_4, ONE),
    "Two at an edge, untapered": ({"edge_db": 20}, TWO),
    "Two in narrow clutter, Hann x 4": (NARROW | HANN_4, TWO),
    "Two of 60 dB in narrow clutter, untapered": (NARROW, TWO | {"snr_db": 60}),
}
# Dwells to fit on, dwells to count on, and rows of each table.
SIZES = {"tiny": (2, 2, 1), "default": (100, 400, None)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="default")
n_fitted, n_counted, n_rows = SIZES[parser.parse_args().size]


def simulate(n_dwells, shape=None, **options):
    """Call make_background, with clutter of this power along range if a shape is given."""
    texture = None if shape is None else np.tile(shape, (n_dwells, 1))
    return make_background(n_dwells, texture=texture, **options)


def alarms(fitted, counted):
    """Yield each chain's alarms and the labels, given the options of two sets of dwells."""
    for chain, n_pulses in CHAINS.values():
        known, _ = simulate(**{"n_dwells": n_fitted} | fitted, n_pulses=n_pulses, random_state=0)
        X, y = simulate(n_counted, n_pulses=n_pulses, random_state=1, **counted)
        yield clone(chain).fit(known).predict(X), y


def as_ratio(hits):
    """Write the rate of alarms over the Pfa asked for."""
    ratio = 1e3 * hits.mean()
    return f"{ratio:.{int(ratio < 10)}f}"


def header(first):
    """Print the head of a Markdown table."""
    print(f"\n| {first} | {' | '.join(CHAINS)} |\n" + "|---" * (len(CHAINS) + 1) + "|")


header("Background")
for name, (options, changes) in list(RATES.items())[:n_rows]:
    ratios = [as_ratio(hits) for hits, _ in alarms(options | changes, options)]
    print(f"| {name} | {' | '.join(ratios)} |", flush=True)

header("Targets")
for name, (options, targets) in list(TARGETS.items())[:n_rows]:
    found = alarms(options, options | {"snr_db": 30, "doppler": 0.23} | targets)
    print(f"| {name} | {' | '.join(f'{hits[y == 1].mean():.2f}' for hits, y in found)} |")

header("Movers in the fit")
for name, (options, targets) in list(MOVERS.items())[:n_rows]:
    entries = []
    for chain, n_pulses in CHAINS.values():
        X, y = simulate(n_fitted, n_pulses=n_pulses, random_state=0, **options, **targets)
        clean, _ = simulate(n_counted, n_pulses=n_pulses, random_state=1, **options)
        fitted = clone(chain).fit(X)
        entries.append(f"{fitted.predict(X)[y == 1].mean():.2f}, {as_ratio(fitted.predict(clean))}")
    print(f"| {name} | {' | '.join(entries)} |", flush=True)
