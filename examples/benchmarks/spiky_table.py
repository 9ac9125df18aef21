"""False alarms of the default CFARDetector along continuous families of spiky clutter."""

import argparse

import numpy as np
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

import skradar as sr
from skradar.datasets import make_background, split_dwells

STEPS = {
    "CFAR": [],
    "Bank": [sr.DopplerFilterBank()],
    "Hann bank": [sr.DopplerFilterBank(window="hann")],
    "Canceller": [sr.PulseCanceller()],
    "Integrator": [sr.NoncoherentIntegrator()],
    "Subspace": [sr.SubspaceClutterFilter()],
    "SMI": [sr.SMI()],
    "ADPCA": [sr.ADPCA()],
    "PPSA": [sr.PPSA()],
}
NARROW = {"clutter_db": 25, "clutter_width": 0.03}


def spiky(texture, shape, **options):
    """Return the options of make_background for a texture."""
    return {"texture": texture, "texture_shape": shape, **options}


FAMILIES = {
    "K shape": {shape: spiky("k", shape) for shape in (0.3, 1, 3, 8, 20, 35, 50)},
    "Log-normal sigma": {sigma: spiky("lognormal", sigma) for sigma in (0.15, 0.3, 0.6, 1, 1.5)},
    "Pareto shape": {shape: spiky("pareto", shape) for shape in (2, 3, 5, 10, 20)},
    "Narrow Pareto 2, dB over the noise": {
        db: spiky("pareto", 2, **NARROW | {"clutter_db": db}) for db in (-10, 0, 10, 20, 30)
    },
    "Narrow K 0.5, dB over the noise": {
        db: spiky("k", 0.5, **NARROW | {"clutter_db": db}) for db in (-10, 0, 10, 20, 30)
    },
    "Pareto 3, pulses": {n: spiky("pareto", 3, n_pulses=n) for n in (1, 2, 4, 8, 30)},
}
TEXTURES = {
    "K 0.3": spiky("k", 0.3),
    "K 5": spiky("k", 5),
    "Log-normal 1": spiky("lognormal", 1),
    "Pareto 2": spiky("pareto", 2),
    "Narrow Pareto 2": spiky("pareto", 2, **NARROW),
}
MARGINS_DB = (-4, -1, 2, 5, 15)
# Dwells to fit on, fits, dwells to count on, and rows of each table.
SIZES = {"tiny": (2, 1, 2, 1), "default": (100, 3, 200, None)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="default")
TABLES = ("families", "filters", "targets", "dwell", "converter")
parser.add_argument("--sea", help="a .npy file of I/Q, whose last row gives one more texture")
parser.add_argument("--noise", help="a .mat file whose sig is (n_pulses, n_cells) of real noise")
parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
args = parser.parse_args()
n_fitted, n_fits, n_counted, n_rows = SIZES[args.size]
if args.sea:
    series = np.load(args.sea)[-1]
    powers = np.mean(np.abs(series - series.mean()).reshape(-1, 64) ** 2, axis=1)
    TEXTURES |= {"Real sea": {"texture": powers}, "Narrow real sea": {"texture": powers, **NARROW}}


def outputs(step, n_dwells, seed, **options):
    """Return what a step makes of a background, and the labels."""
    X, y = make_background(n_dwells, dtype=np.complex64, random_state=seed, **options)
    return make_pipeline(*STEPS[step], "passthrough").fit(X[:n_fitted]).transform(X), y


def rates_of_fits(X, starts, size):
    """Return the mean and the range over several fits of the rate over the nominal one."""
    found = []
    for start in starts:
        fitted = np.s_[start : start + size]
        found.append(sr.CFARDetector().fit(X[fitted]).predict(np.delete(X, fitted, 0)).mean() * 1e3)
    return f"{np.mean(found):.2f} ({min(found):.1f} to {max(found):.1f})"


def rates(step, options, seed):
    """Return `rates_of_fits` for what a step makes of a simulated background."""
    X, _ = outputs(step, n_fits * n_fitted + n_counted, seed, **options)
    return rates_of_fits(X, range(0, n_fits * n_fitted, n_fitted), n_fitted)


def row(*cells, is_header=False):
    """Print a row of a Markdown table."""
    print("\n" * is_header + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if is_header:
        print("|---" * len(cells) + "|")


if "families" in args.tables:
    for name, family in list(FAMILIES.items())[:n_rows]:
        steps = ("CFAR", "Hann bank", "Canceller" if "Narrow" in name else "Integrator")
        steps = steps[::2] if "pulses" in name else steps
        row(name, *steps, is_header=True)
        for seed, (value, options) in enumerate(list(family.items())[:n_rows], 100):
            row(value, *(rates(step, options, seed) for step in steps))

if "filters" in args.tables:
    row("Step", "Narrow Pareto 2", "Narrow Pareto 2.5", is_header=True)
    for step in list(STEPS)[:n_rows]:
        row(step, *(rates(step, spiky("pareto", shape, **NARROW), 200) for shape in (2, 2.5)))

if "targets" in args.tables:
    row("Clutter", "No targets", *(f"{db:+} dB" for db in MARGINS_DB), is_header=True)
    for name, options in list(TEXTURES.items())[:n_rows]:
        fresh = outputs("Hann bank", 2 * n_counted, 300, **options)[0]
        clear = outputs("Hann bank", n_fitted, 301, **options)[0]
        strong, y = outputs("Hann bank", n_fitted, 301, n_targets=1, snr_db=20, **options)
        usual = np.median(sr.CFARDetector().fit(clear).decision_function(strong)[y == 1])
        cells = []
        for gain in (0, *10 ** ((np.array(MARGINS_DB) - usual) / 20)):
            margins = (
                sr.CFARDetector().fit(clear + gain * (strong - clear)).decision_function(fresh)
            )
            cells.append(
                f"{np.mean(margins > 0) * 1e3:.1f}, {-np.quantile(margins, 0.999):+.1f} dB"
            )
        row(name, *cells)

if "dwell" in args.tables:
    row("Clutter", "Median", "Mean", "Worst", "Within `pfa_interval_`", is_header=True)
    for name, options in list(({"Even noise": {}} | TEXTURES).items())[:n_rows]:
        X = outputs("Hann bank", 10 * n_fits + n_counted, 400, n_pulses=8, **options)[0]
        detectors = [sr.CFARDetector().fit(dwell) for dwell in X[: 10 * n_fits]]
        found = np.array([detector.predict(X[10 * n_fits :]).mean() for detector in detectors])
        low, high = np.transpose([detector.pfa_interval_ for detector in detectors])
        cells = (f"{1e3 * summary(found):.1f}" for summary in (np.median, np.mean, np.max))
        row(name, *cells, f"{np.mean((low <= found) & (found <= high)):.0%}")

if "converter" in args.tables and args.noise:
    echoes = loadmat(args.noise)["sig"].T
    row("Step", "Pulses", "1 dwell", "100 dwells", "400 dwells", "Half", is_header=True)
    for step in ("CFAR", "Bank", "Canceller"):
        for n_pulses in (8, 16):
            X = make_pipeline(*STEPS[step], "passthrough").fit_transform(
                split_dwells(echoes, n_pulses)
            )
            cells = []
            for size in (1, 100, 400, len(X) // 2):
                starts = np.linspace(0, len(X) - size, min(len(X) // size, 8)).astype(int)
                cells.append(rates_of_fits(X, starts, size))
            row(step, n_pulses, *cells)
