"""Noncoherent integration."""

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags

from skradar._utils.arrays import as_double
from skradar._utils.dwells import Kernel
from skradar._utils.validation import Array
from skradar.processing._dwell_step import DwellStep


def _mean_power(rows: Array) -> Array:
    # The square of a single-precision sample may not fit single precision.
    rows = as_double(rows)
    power = np.vecdot(rows, rows).real / rows.shape[1]
    if np.any(rows[power < np.finfo(float).tiny]):
        raise ValueError("The power of values this small underflows: scale X nearer to 1.")
    return power[:, None]


class NoncoherentIntegrator(ClassNamePrefixFeaturesOutMixin, DwellStep):
    """Square-law integration: one column that holds each cell's mean power, in float64.

    A `CFARDetector` that follows it measures how many independent powers were added.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    DopplerFilterBank : Coherent integration, for a target with a steady Doppler.

    References
    ----------
    .. [1] M. A. Richards, "Fundamentals of Radar Signal Processing", 2nd edition, McGraw-Hill,
       2014.

    Examples
    --------
    >>> NoncoherentIntegrator().transform([[3 + 4j, 5j], [1, -1]]).tolist()
    [[25.0], [1.0]]
    """

    _row_wise = True
    _accepted_scale = "magnitude"

    def _kernel(self, X: Array) -> Kernel:
        return _mean_power

    def _describe_output(self, X: Array) -> None:
        self._n_features_out = 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
