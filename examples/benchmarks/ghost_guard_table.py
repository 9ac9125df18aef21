"""Measure the tables of docs/results/separation.md: false alarms, detections and lost sources."""

import argparse
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from skradar import MPSA, NPSA, PKA, PPSA, PSA, CFARDetector
from skradar.datasets import get_backgrounds, make_background, make_dwells
from skradar.metrics import matched_correlation

SIZES = {"tiny": 4, "default": 400, "full": 4000}  # The dwells behind a rate at 1e-3.
PFA = 1e-3
BACKGROUNDS = get_backgrounds()
UNEVEN = {"slope_db": 20, "edge_db": 20, "blanked": 32}
BACKGROUNDS |= {
    "oversampled, edge": {"oversample": 4, "edge_db": 20},
    "oversampled, slope, edge, blanked": {"oversample": 4} | UNEVEN,
    "the same with hann": {"oversample": 4, "taper": "hann"} | UNEVEN,
}


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def fitted(stack, separator=None, **options):
    return make_pipeline(separator or PPSA(), CFARDetector(PFA, **options)).fit(stack[:100])


def ratio(chain, stack, labels):
    """Return the false alarm rate over the one asked for, in cells that are not blanked."""
    return f"{chain.predict(stack)[(labels == 0) & stack.any(axis=2)].mean() / PFA:.2f}"


def pd(chain, stack, labels):
    return f"{chain.predict(stack)[labels == 1].mean():.2f}"


def simulate(n, seed, **options):
    doppler = 0.4 if "clutter_db" in options else None  # Clear of the clutter.
    return make_background(n, random_state=seed, doppler=doppler, **{"n_targets": 0} | options)


def gaussian(n):
    def rows():
        for name, options in BACKGROUNDS.items():
            if "texture" not in options:
                train, test = simulate(min(n, 100), 0, **options)[0], simulate(n, 1, **options)
                chain, real = fitted(train), fitted(train.real)
                yield (
                    name,
                    ratio(chain, *test),
                    ratio(real, test[0].real, test[1]),
                    pd(chain, *simulate(n, 2, n_targets=1, **options)),
                )

    print_table(["Background", "Pfa ratio", "Real part only", "Pd at 6 dB"], rows())


def spiky(n):
    def rows():
        for name, options in BACKGROUNDS.items():
            if "texture" in options:
                test = simulate(n, 1, **options)
                clean = fitted(simulate(min(n, 100), 0, **options)[0])
                mixed = fitted(simulate(min(n, 100), 0, n_targets=1, snr_db=20, **options)[0])
                snr_db = 6 if "clutter_db" in options else 20
                targets = simulate(n // 2, 2, n_targets=1, snr_db=snr_db, **options)
                found = pd(clean, *targets), pd(mixed, *targets)
                yield name, ratio(clean, *test), ratio(mixed, *test), f"{snr_db}", *found

    header = ["Clutter", "Pfa ratio", "Targets in the fit", "SNR, dB", "Pd", "Targets in the fit"]
    print_table(header, rows())


def relatives(n):
    names = ["even", "steep slope", "edge", "oversampled", "combined", "k 1"]
    data = [simulate(n, 3, **BACKGROUNDS[name]) for name in names]
    rows = (
        (kind.__name__, *(ratio(fitted(X, kind(random_state=0)), X, y) for X, y in data))
        for kind in (PSA, NPSA, MPSA, PKA)
    )
    print_table(["Pfa ratio", *names], rows)


def every_pfa(n):
    pfas = 10.0 ** -np.arange(2, 7)

    def rows():
        for name, n_parts in [("even", n // 4), ("steep slope", n // 40), ("hann", n // 4)]:
            counts, n_cells, detectors = np.zeros(len(pfas), int), 0, []
            for seed in range(max(n_parts, 1)):
                outputs = PPSA().fit_transform(simulate(n, 10 + seed, **BACKGROUNDS[name])[0])
                detectors = detectors or [CFARDetector(pfa).fit(outputs) for pfa in pfas]
                counts += [detector.predict(outputs).sum() for detector in detectors]
                n_cells += outputs[..., 0].size
            ratios = (f"{k / n_cells / pfa:.2f} ({k})" for k, pfa in zip(counts, pfas, strict=True))
            yield name, *ratios

    print_table(["Pfa ratio (alarms)", *(f"{pfa:.0e}" for pfa in pfas)], rows())


def scenes(n):
    def rows():
        for scene, changes in [
            ("noise", {}),
            ("ground", {}),
            ("airborne", {}),
            ("airborne", {"gamma_db": -20}),
        ]:

            def dwells(count, seed, scene=scene, changes=changes, **options):
                return make_dwells(count, scene=scene, random_state=seed, **changes, **options)

            empty = dwells(n, 0, n_targets=0)
            chain, few = fitted(empty[0]), [part[: 1 + n // 50] for part in empty]
            printed = fitted(few[0], PPSA(algorithm="paper", ghost_rate=None), method="ca")
            yield (
                scene + "".join(f", `{key}={value}`" for key, value in changes.items()),
                ratio(printed, *few),
                ratio(chain, *empty),
                ratio(chain, *dwells(n, 4, n_targets=8, snr_db=4)),
                pd(chain, *dwells(n, 1, n_targets=1, snr_db=2)),
                pd(chain, *dwells(n // 4, 2)),
            )

    header = ["Scene", "Pfa ratio as printed", "Pfa ratio", "Beside 8 targets", "Pd at 2 dB"]
    print_table([*header, "Pd of the paper's targets"], rows())


def draw_sources(kind, shape, rng):
    """Return gamma sources of skewness 0.5 to 2, Laplace ones, or complex ones with heavy tails."""
    if kind == "Gamma":
        return rng.gamma(4 / np.linspace(0.5, 2, shape[2]) ** 2, size=shape)
    if kind == "Laplace":
        return rng.laplace(size=shape)
    powers = rng.gamma(np.linspace(0.3, 1.5, shape[2]), size=shape)
    return np.sqrt(powers) * (rng.normal(size=shape) + 1j * rng.normal(size=shape))


def mixtures(n):
    sizes = {
        "Gamma": [(50, 3), (100, 3), (200, 6), (300, 12), (1000, 3), (2000, 30)],
        "Complex": [(40, 3), (100, 3), (200, 6), (300, 12)],
        "Laplace": [(100, 3), (300, 3), (500, 8)],
    }

    def lost(method, sources, mixed):
        correlations = list(map(matched_correlation, sources, map(method.fit_transform, mixed)))
        return f"{np.mean(np.less(correlations, 0.9)):.0%}"

    def rows():
        rng, count = np.random.default_rng(0), max(n // 8, 1)
        for kind, shapes in sizes.items():
            make = partial(PKA, random_state=0) if kind == "Laplace" else PPSA
            for n_rows, size in shapes:
                sources = draw_sources(kind, (count, n_rows, size), rng)
                data = sources, sources @ rng.normal(size=(count, size, size))
                paper = PPSA(algorithm="paper", ghost_rate=None)
                others = make(ghost_rate=None), make(), make(adapt=True)
                shares = [lost(paper, *data) if kind == "Gamma" else ""]
                yield kind, f"{n_rows} x {size}", *shares, *(lost(each, *data) for each in others)

    header = ["Sources", "Rows x sources", "Algorithm 1", "No guard", "Default", "In a stack"]
    print_table(header, rows())


TABLES = {
    table.__name__: table for table in (gaussian, spiky, relatives, every_pfa, scenes, mixtures)
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=SIZES, default="default")
parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
args = parser.parse_args()
# Algorithm 1 cycles on some inputs, and that is part of what is measured.
warnings.simplefilter("ignore", ConvergenceWarning)
for table in args.only:
    TABLES[table](SIZES[args.size])
