"""The test for a mixture of heavy-tailed sources, each too faint to pass the guard by itself."""

import numpy as np
from scipy.special import ndtri, poch

from skradar._utils.arrays import power_of
from skradar._utils.validation import Array

# What fitting adds to the score of Gaussian rows, over the root of the number of angles fitted.
_OVERFIT = {False: 0.6, True: 1.25}


def are_heavy_sources(outputs: Array, is_live: Array, n_independent: Array, risk: float) -> Array:
    """Say in which dwells fitted outputs ``(n_dwells, rank, n_rows)`` are loud one at a time.

    Each row is scaled to unit length. A background then points anywhere, whatever its level and
    texture, and such sources gather along the axes. Targets have little say.
    """
    rank, is_complex = outputs.shape[1], outputs.dtype.kind == "c"
    share, is_live = 1.0 if is_complex else 0.5, is_live[:, None, : outputs.shape[2]]
    n_live = is_live.sum(axis=2, keepdims=True) + 1e-9
    root_count = np.sqrt(np.minimum(n_independent[:, 0], n_live[:, 0, 0]))

    def mean(values: Array) -> Array:
        return np.vecdot(values, is_live)[..., None] / n_live

    if not is_complex:  # A skewed source rests near its median, and not at its mean.
        outputs = outputs - np.median(outputs, axis=2, keepdims=True)
    power = shares = power_of(outputs).astype(float) + 1e-20
    for _ in range(3):  # A strong target leaves its output weak in all other rows.
        power = power / (mean(shares / shares.sum(axis=1, keepdims=True)) + 1e-20)
        shares = power / power.sum(axis=1, keepdims=True)
    sizes = np.sqrt(shares).sum(axis=1, keepdims=True)
    usual = rank * poch(share, 0.5) / poch(rank * share, 0.5)
    variance = 1 + (rank - 1) * poch(share, 0.5) ** 2 / share - usual**2
    score = (usual - mean(sizes)[:, 0, 0]) * root_count / np.sqrt(variance)
    # Clutter over noise gathers along axes too, but several of them are loud in the same rows.
    logs = np.log(power)
    logs = np.tanh((logs - mean(logs)) / 2)
    logs -= mean(logs)
    logs /= np.sqrt(mean(logs**2)) + 1e-20
    together = mean(logs.sum(axis=1, keepdims=True) ** 2)[:, 0, 0] - rank
    together *= root_count / np.sqrt(2 * rank * (rank - 1))
    overfit = _OVERFIT[is_complex] * (1 + 2 * rank / root_count**2)
    limit = overfit * np.sqrt(share * rank * (rank - 1)) - 0.9 * is_complex - ndtri(risk)
    return (score > limit) & (together < np.maximum(3, score / 2))
