"""
The PPSA paper's procedure on a recording
=========================================

Section 4.5: take the first 100 pulses, cut off the near clutter region by SVD, keep 12 principal
components, separate them, and run CA-CFAR at 1e-6 with 5 guard and 15 reference cells.

The paper used a staring file of the Yantai sea radar (``--radar yantai``). The default is an
ultra-wideband recording from a TU Delft course project, in which a carried ball moves through
cells 305 to 380 in the first 100 scans (model-labelled from a plot).
"""

import argparse
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import hilbert
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from skradar import (
    MPSA,
    PPSA,
    PSA,
    CFARDetector,
    DopplerFilterBank,
    IQToReal,
    NoncoherentIntegrator,
    SubspaceClutterFilter,
)
from skradar.datasets import load_echoes, load_yantai
from skradar.metrics import output_snr_db
from skradar.processing import find_clutter_boundary

N_PULSES = {"tiny": 30, "default": 100, "full": 100}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="uwb_node101.mat, or a Yantai file")
parser.add_argument("--radar", choices=["uwb", "yantai"], default="uwb")
parser.add_argument("--target", type=int, nargs=2, help="the target's first and last cell")
parser.add_argument("--step", type=int, help="cells between CFAR's references (8 or, Yantai, 3)")
parser.add_argument("--size", choices=N_PULSES, default="default")
parser.add_argument("--output", default="plot_ppsa_recording.png")
args = parser.parse_args()
pulses = slice(N_PULSES[args.size])

# %%
# Where range is sampled more finely than it is resolved, the reference cells must be spaced.
if args.radar == "yantai":
    echoes, target, step = load_yantai(args.path, pulses=pulses).data, args.target, args.step or 3
else:
    scans = load_echoes(args.path, "scn.scn", pulse_axis=0, pulses=pulses).data
    # The scans are real samples of the carrier; their analytic signal is I/Q.
    echoes, target, step = hilbert(scans, axis=0), args.target or (305, 380), args.step or 8

boundary = find_clutter_boundary(echoes)
region, cells = echoes[boundary:], np.arange(boundary, len(echoes))
print(f"The clutter region ends at cell {boundary} of {len(echoes)}.")
is_target = (cells >= target[0]) & (cells <= target[1]) if target else np.zeros(len(cells), bool)

# %%
warnings.filterwarnings("ignore", category=ConvergenceWarning)
# The paper has no guard against ghosts. Ours takes a target this long for a patch of clutter in
# part, and fits the filters less to it.
unguarded = {"whitening_rank": 12, "ghost_rate": None}
methods = {
    "Noncoherent": [NoncoherentIntegrator()],
    "Coherent": [DopplerFilterBank()],
    "Subspace filter and bank": [SubspaceClutterFilter(rank=1), DopplerFilterBank()],
    "FastICA": [IQToReal(), PCA(12), FastICA(random_state=0)],
    "PSA": [PSA(**unguarded, random_state=0)],
    "MPSA": [MPSA(**unguarded, random_state=0)],
    "PPSA": [PPSA(**unguarded)],
    "PPSA with its guard": [PPSA(whitening_rank=12)],
}
figure, axes = plt.subplots(3, 3, figsize=(13, 8), sharex=True, layout="constrained")
first, *others = axes.ravel()
first.plot(10 * np.log10(np.mean(np.abs(echoes) ** 2, axis=1)), color="black", linewidth=1)
first.axvspan(0, boundary, color="gray", alpha=0.4)
first.set(title="Echoes; the clutter region is grey", ylabel="Power (dB)")

# %%
# One dwell cannot measure a false alarm rate. A method singles the target out if its margin over
# the threshold is higher there than anywhere else.
print(f"{'':26}{'SNR':>6}{'margin':>8}{'elsewhere':>11}{'alarms elsewhere':>18}{'ms':>8}")
for ax, (name, steps) in zip(others, methods.items(), strict=True):
    start = time.perf_counter()
    output = make_pipeline(*steps).fit_transform(region)
    milliseconds = 1e3 * (time.perf_counter() - start)
    detector = CFARDetector(1e-6, method="ca", n_guard=5, n_reference=15, reference_step=step)
    if name == "Noncoherent":
        # Static clutter does not average over pulses, so the sum counts as one sample.
        output = np.sqrt(output)
        detector.set_params(scale="magnitude", n_integrated=1)
    margin = detector.fit(output).decision_function(output)
    snr_db, best = np.nan, np.nan
    if is_target.any():
        snr_db, best = output_snr_db(is_target, output).max(), margin[is_target].max()
        ax.axvspan(*target, color="tab:green", alpha=0.2)
    rest = margin[~is_target]
    print(
        f"{name:26}{snr_db:6.1f}{best:8.1f}{rest.max():11.1f}{np.sum(rest > 0):18d}"
        f"{milliseconds:8.1f}"
    )
    ax.plot(cells, margin, linewidth=1)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set(title=name, ylabel="CFAR margin (dB)")
    if ax is not others[0]:
        ax.sharey(others[0])
others[0].autoscale(axis="y")
figure.supxlabel("Range cell; the target's cells are green", fontsize="medium")
figure.savefig(args.output, dpi=110)
