"""Tell echoes that have lost their phase, which are refused, from mixtures of positive sources."""

import numpy as np

from skradar._utils.sample_kind import as_real, guess_scale, is_real_valued
from skradar._utils.validation import Array

_ROWS_READ = 256
# Fewer columns may look like pulses by the chance of their mixing.
_MIN_PULSES = 8
# How far the 5th percentile of Rayleigh magnitudes lies under their median, and the 95th over it.
_FADE, _PEAK = np.log(np.log(0.5) / np.log(0.95)) / 2, np.log(np.log(0.05) / np.log(0.5)) / 2


def check_coherent(data: Array, adapting: bool, caller: str) -> None:
    """Refuse echoes or a stack of powers, magnitudes or decibels.

    Input for fitted filters is more likely a mixture, so it takes more signs to refuse that.
    """
    if not (adapting or data.shape[-1] >= _MIN_PULSES) or not is_real_valued(data):
        return
    rows = data if data.ndim == 2 else np.concatenate(data[: 1 + 100 // data.shape[1]])
    rows = as_real(rows[:: -(-len(rows) // _ROWS_READ)]).astype(float)
    with np.errstate(all="ignore"):
        if is_positive := bool(rows.min() >= 0 and rows.any()):
            rows = rows[rows.any(axis=1)]
            rows = np.log(rows + 1e-9 * rows.mean())
        is_alike = _changes_as_echoes(rows)
        if not (adapting or is_alike) or not _has_one_law(rows):
            return
        scale = "power" if is_positive and is_alike and _fades(rows) else guess_scale(data)
        if scale == "amplitude" or (scale == "power" and not (adapting or _fades(rows))):
            return
    raise ValueError(
        f"{caller} needs amplitudes (I/Q or signed real samples), but X looks like "
        f"{'decibels' if scale == 'db' else 'powers or magnitudes'}. Give the samples from before "
        "the detector, or use CFARDetector with its scale. If X is a mixture, and no detector "
        "follows, set ghost_rate=None."
    )


def _has_one_law(rows: Array) -> bool:
    """Say whether the columns are as alike as pulses, which those of a skewed mixture are not."""
    spreads = rows.std(axis=0)
    return bool(max(np.ptp(rows.mean(axis=0)), np.ptp(spreads)) < 0.7 * spreads.min())


def _changes_as_echoes(logs: Array) -> bool:
    """Say whether each column differs as much from the next, and now and then by far more.

    Those of a positive mixture keep within a fixed ratio of each other.
    """
    changes = np.abs(logs[:, 1:] - logs[:, :-1])
    totals = (np.ones(len(logs)) @ changes).tolist()
    if not totals or not max(totals) < (1.1 + 6 / len(logs) ** 0.5) * min(totals):
        return False
    usual, rare = np.quantile(changes, [0.8, 0.998])
    return bool(rare > 2.5 * usual)


def _fades(logs: Array) -> bool:
    """Say whether positive values fade as deeply as echoes do, which sums of sources do not."""
    low, median, high = np.quantile(logs, [0.05, 0.5, 0.95])
    error, centred = 1 / np.sqrt(logs.size), logs - logs.mean()
    if np.mean(centred[:, 1:] * centred[:, :-1]) > (0.02 + 4 * error) * centred.var():
        return bool(median - low > 0.85 * _FADE)
    # Independent columns may be sources that were never mixed, unless their law is Rayleigh's.
    return bool(max(abs(median - low - _FADE) / 3, abs(high - median - _PEAK)) < 0.01 + 2.5 * error)
