"""Class labels of a set of matrices."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from skradar._validation import Array, check_finite


def encode_labels(y: ArrayLike | None, n_samples: int, caller: str) -> tuple[Array, Array]:
    """Return the sorted classes, and each sample's position among them."""
    if y is None:
        raise ValueError(f"{caller} requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    if len(labels) != n_samples:
        raise ValueError(
            f"X has {n_samples} matrices but y has {len(labels)} labels: pass one each."
        )
    check_finite(labels, name="y")
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    return classes, codes
