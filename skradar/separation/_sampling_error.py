"""How far the rows of a real mixture determine an eigenvector, and so how closely to seek it."""

import numpy as np

from skradar._utils.row_blocks import WhitenedRows
from skradar._utils.validation import Array
from skradar.separation._contrasts import inner

_SAMPLED_ROWS = 256
# Stopping at this share of the standard error adds at most 1% to its variance.
_SHARE_OF_ERROR, _MAX_TOL = 0.1, 0.005
# Past this standard error a climb is slow, and mostly fits noise that the anchors average out.
_VAGUE_ERROR = 0.1
# Slopes average 0.7 of the variances on independent sources. From about here, the sources are so
# far from orthogonal that even vague eigenvectors are nearer to them than the anchors.
_DEPENDENT = 0.95


def sampling_tolerances(
    rows: WhitenedRows, n_rows: int, floor: float, anchors: Array, skewness: Array, slopes: Array
) -> tuple[Array, Array]:
    """Return the square of the angle at which each climb may stop, and which are worth making.

    ``rows`` may be a subsample of the ``n_rows``, and ``slopes`` are the squares of the angles from
    the anchors to their images. The variance of an eigenvector with output y is about
    ``(rank - 1) * var(y^2 - skewness * y) / (n_rows * skewness^2)``. The *scatter* is half of that
    ``var``: 1 for a Gaussian y, and 0 for a source that is either on or off.
    """
    sample = rows.sample(_SAMPLED_ROWS)
    outputs = anchors.astype(sample.dtype, copy=False) @ sample
    residuals = outputs * (outputs - skewness.astype(sample.dtype, copy=False)) - 1.0
    scatter = inner(residuals, residuals) / np.float64(2 * sample.shape[2]) + 1e-30
    # The inverse of the variance, were the scatter 1.
    precision = skewness * skewness * (n_rows / max(2 * rows.rank - 2, 1e-30)) + 1e-90
    excess = slopes * precision
    are_dependent = np.add.reduce(excess / scatter, 1, keepdims=True) > _DEPENDENT * (rows.rank + 1)
    # Few rows measure one heavy tail badly, so they can only lower its estimate.
    scatter = np.minimum(scatter, 1.0)
    is_worth = are_dependent | (np.maximum(_VAGUE_ERROR**2 * precision, excess / 4) > scatter)
    # A small scatter is mostly what the anchor lets in of other sources, which the climb removes.
    limits = np.minimum(np.square(_SHARE_OF_ERROR * scatter**2) / precision, _MAX_TOL**2)
    return np.maximum(limits, floor**2), is_worth
