"""What an array that is given as amplitudes really holds."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.stats import rankdata

from skradar._utils.correlation import sample_of
from skradar._utils.validation import Array

# Fewer pairs of pulses cannot show that they have lost their phase.
_MIN_PAIRS = 48


def _lie_on_a_line(values: Array) -> bool:
    phases = np.sign(values).ravel()
    return not abs(phases @ phases) < 0.9999 * np.count_nonzero(phases)


def is_real_valued(X: Array) -> bool:
    """Say whether echoes or a stack are real, even if stored as complex or turned by one phase."""
    if X.dtype.kind != "c":
        return True
    # The first few samples settle the usual case.
    if not _lie_on_a_line(X[(0,) * (X.ndim - 2)][-8:, :2]):
        return False
    sample = sample_of(X)
    # A large offset gives I/Q nearly one phase, but not its changes from cell to cell.
    return bool(sample.any()) and _lie_on_a_line(sample) and _lie_on_a_line(np.diff(sample, axis=1))


def as_real(X: Array) -> Array:
    """Return the real samples of an array for which `is_real_valued` holds."""
    if X.dtype.kind != "c":
        return X
    phases = np.sign(sample_of(X)).ravel()
    turn = np.angle(phases @ phases) / 2
    return X.real if abs(turn) < 1e-6 else (X * complex(np.exp(-1j * turn))).real


def guess_scale(X: Array) -> str:
    """Return "amplitude", "db" or "power" (which includes magnitudes) for echoes or a stack.

    Noise amplitudes are symmetric about their offset. Powers are never negative and lean to the
    right; decibels lean to the left, over a spread that no gain changes. It takes a few hundred
    values to tell, and the answer is "amplitude" until then.
    """
    if not is_real_valued(X):
        return "amplitude"
    sample = as_real(sample_of(X, 2**12))
    lean, needed, spread = measure_lean(sample)
    if lean < -needed and 6 < spread < 40:
        return "db"
    return "power" if lean > needed and sample.min() >= 0 else "amplitude"


def measure_lean(sample: Array) -> tuple[float, float, float]:
    """Return a small real stack's skew from -1 to 1, how much chance explains, and its spread."""
    length = min(16, sample.shape[1])
    runs = sample[:, : sample.shape[1] // length * length].swapaxes(1, 2).reshape(-1, length)
    runs = np.sort(runs[np.isfinite(runs).all(axis=1) & runs.any(axis=1)])
    if runs.size < 200 or length < 8:
        return 0.0, 1.0, 0.0
    # Each short run of cells is judged about its own median, so the level may vary.
    above = runs[:, -2] - (runs[:, length // 2] / 2 + runs[:, (length - 1) // 2] / 2)
    spread = runs[:, -2] - runs[:, 1]
    lean = np.mean(2 * above[spread > 0] / spread[spread > 0] - 1) if spread.any() else 0.0
    return float(lean), 0.03 + 1.1 / len(runs) ** 0.5, float(np.median(spread))


def _agreement(heights: Array, changes: Array, is_live: Array) -> float:
    """Return a rank correlation in standard errors, less 0.1 for a scene's own pattern."""
    products, count = np.zeros(is_live.shape), np.count_nonzero(is_live)
    first, second = (rankdata(part[is_live]) / (count + 1) - 0.5 for part in (heights, changes))
    mean = 12 * np.mean(first * second)
    products[is_live] = 12 * first * second - mean
    # Clutter makes the pulses of a cell alike, and a taper its neighbours.
    totals = np.add.reduceat(products.sum(axis=2), np.arange(0, is_live.shape[1], 4), axis=1)
    error = max(np.linalg.norm(totals) / count, count**-0.5)
    return float((mean - np.clip(mean, -0.1, 0.1)) / error)


def lost_phase(X: Array) -> str | None:
    """Return "power", "magnitude" or "db" for echoes or a stack that have been through a detector.

    Amplitudes change as much from pulse to pulse above their offset as below it, whatever the
    scene's own shape. Powers and magnitudes change most where they are high, and decibels in fades.
    """
    if not is_real_valued(X):
        return None
    if X.shape[-1] == 1:
        return {"db": "db", "power": "magnitude"}.get(guess_scale(X))
    sample = as_real(sample_of(X, 2**13)).astype(float)
    half = sample.shape[2] // 2
    if not np.isfinite(sample).all():
        return None
    first, second = sample[..., :half], sample[..., half : 2 * half]
    heights, changes = (first + second) / 2, np.abs(first - second)
    # Blanked and clipped samples say nothing.
    is_live = (first != 0) & (second != 0) & (np.maximum(first, second) < sample.max())
    if np.count_nonzero(is_live) < _MIN_PAIRS:
        return None
    usual, top = np.quantile([first[is_live], second[is_live]], [0.5, 0.995])
    # A converter's unsigned counts lie about mid-scale, so they never pass twice their median.
    is_positive = sample.min() >= 0 and top > 2.2 * usual
    if is_positive and (_agreement(heights, changes, is_live) > 0.3 or guess_scale(X) == "power"):
        # The log ratio of two Rayleigh magnitudes has a median size of at most 0.55.
        ratios = np.abs(np.log(first[is_live] / second[is_live]))
        return "power" if np.median(ratios) > 0.6 + 1.5 / len(ratios) ** 0.5 else "magnitude"
    # Whatever the gain, decibels spread over several units, and differ by about 5 between pulses.
    change = np.median(changes[is_live])
    if change > 9 or not 3 < top - usual < 100:
        return None
    if change > 3 and half > 1:  # A cell's own pulses give its level, even among spikes.
        heights -= heights.mean(axis=2, keepdims=True)
    else:
        heights -= median_filter(heights, (1, 25, 1), mode="mirror")
    agreement = _agreement(heights, changes, is_live)
    return "db" if agreement < -2.5 or (agreement < -0.5 and guess_scale(X) == "db") else None


def check_amplitudes(X: Array, caller: str, accepted: str | None = None, remedy: str = "") -> None:
    """Refuse echoes or a stack for which `lost_phase` finds a scale other than ``accepted``."""
    if (scale := lost_phase(X)) not in (None, accepted):
        what = "decibels" if scale == "db" else "powers" if accepted else "powers or magnitudes"
        raise ValueError(
            f"{caller} needs amplitudes (I/Q or signed real samples), but X looks like {what}. "
            "Give the samples from before the detector, or use CFARDetector with its scale."
            + remedy
        )
