"""Whether a dwell is a plain mixture, whose bulk is no radar background and needs no guard."""

from functools import lru_cache

import numpy as np
from scipy.special import chdtri, ndtri

from skradar._utils.row_blocks import centre
from skradar._utils.validation import Array
from skradar.separation._contrasts import inner
from skradar.separation._guard import FEW_DIMENSIONS, dwell_risk
from skradar.separation._leverage import leverages

_MIN_ROWS_TESTED, _ROWS_TESTED_PER_DIMENSION = 512, 12


def is_mixture(batch: Array, mean: Array, matrix: Array, order: int, rate: float) -> Array:
    """Return which dwells are skewed in the bulk, or for kurtosis, flat.

    Noise and clutter are neither, whatever their level and texture, and targets have little say.
    """
    n_rows, rank, is_complex = batch.shape[1], matrix.shape[1], matrix.dtype.kind == "c"
    if is_complex and order == 3:
        return np.zeros(len(batch), bool)
    stride = max(1, n_rows // max(_MIN_ROWS_TESTED, _ROWS_TESTED_PER_DIMENSION * rank))
    Z = matrix @ centre(batch[:, ::stride].mT, mean)
    risk = dwell_risk(Z.shape[2], rank * (1 + is_complex), rate)
    alike = np.add.reduce(np.vecdot(Z[..., 1:], Z[..., :-1]).real, 1) / Z[0].size
    # The share of the rows that count as independent.
    share = 2 / (1 + np.minimum(np.maximum(alike, 0) ** 3, 0.8)) - 1
    if order == 3:
        return _is_skewed(Z, share, risk)
    return _is_flat(Z, share, risk) | (not is_complex and _is_skewed(Z, share, risk))


def _is_flat(Z: Array, share: Array, risk: float) -> Array:
    rank, n_independent = Z.shape[1], share * Z.shape[2]
    leverage, extra = leverages(Z), 1 if Z.dtype.kind == "c" else 2
    flatness = 1 - np.mean(leverage**2, axis=1) / leverage.mean(axis=1) ** 2 / (1 + extra / rank)
    error = extra * np.sqrt(2 / (n_independent * rank * (rank + extra)))
    return flatness - 2 / n_independent > -ndtri(risk) * error


def _is_skewed(Z: Array, share: Array, risk: float) -> Array:
    _, rank, n_rows = Z.shape
    narrowing, most, limit = _skew_constants(rank, risk)
    # An odd, bounded function of each row, less the part that a shift of the mean would move.
    powers = Z * Z
    exponents = narrowing @ powers
    weights = np.exp(exponents)
    weights -= inner(weights, exponents + rank / 2) * (2 / rank / n_rows)
    squares = np.matvec(Z, weights) ** 2
    scores = squares / (np.matvec(powers, weights * weights) - squares / n_rows + 1e-12)
    return np.add.reduce(np.minimum(scores * share[:, None], most), 1) > limit


@lru_cache(maxsize=256)
def _skew_constants(rank: int, risk: float) -> tuple[Array, float, float]:
    """Return the powers' factors in the exponent, the most that one axis counts, and the limit."""
    limit = float(chdtri(rank, risk))
    most = 0.7 * (limit - rank) if rank > FEW_DIMENSIONS else np.inf
    return np.full(rank, -0.5 / max(1, rank / 3)), most, limit
