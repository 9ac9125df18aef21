"""What an array that is given as amplitudes really holds."""

import numpy as np

from skradar._utils.correlation import sample_of
from skradar._utils.validation import Array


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


def check_amplitudes(X: Array, caller: str) -> None:
    """Refuse echoes or a stack that `guess_scale` takes for powers, magnitudes or decibels."""
    scale = guess_scale(X)
    if scale != "amplitude":
        what = "decibels" if scale == "db" else "powers or magnitudes"
        raise ValueError(
            f"{caller} needs amplitudes (I/Q or signed real samples), but X looks like {what}. "
            "Give the samples from before the detector, or use CFARDetector with its scale."
        )
