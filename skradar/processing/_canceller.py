"""Fixed filters across the pulses of each cell: cancellers and integrators."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.linalg import cholesky_banded, solve_banded
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from skradar._utils.arrays import in_precision_of
from skradar._utils.dwells import Kernel
from skradar._utils.steering import MAX_DENSE_PULSES, check_geometry, multiply
from skradar._utils.validation import Array, check_integer, check_option
from skradar.processing._dwell_step import DwellStep


def canceller_weights(times: Array, n_taps: int) -> Array:
    """Return unit-norm taps (n_outputs, n_taps) that null polynomials of degree ``n_taps - 2``.

    They are divided differences, which on even times are the binomial weights.
    """
    spans = sliding_window_view(times / np.diff(times).mean(), n_taps)
    gaps = spans[:, :, None] - spans[:, None, :] + np.eye(n_taps)
    weights = 1 / gaps.prod(axis=-1)
    return weights / np.linalg.norm(weights, axis=-1, keepdims=True)


def _noise_factor(weights: Array) -> Array:
    """Return the banded Cholesky factor of the covariance that the taps give white noise."""
    n_outputs, n_taps = weights.shape
    bands = np.zeros((min(n_taps, n_outputs), n_outputs))
    for lag, band in enumerate(bands):
        later, earlier = weights[lag:, : n_taps - lag], weights[: n_outputs - lag, lag:]
        band[: n_outputs - lag] = np.vecdot(later, earlier)
    try:
        return cholesky_banded(bands, lower=True)
    except np.linalg.LinAlgError as error:
        raise ValueError(
            f"{n_taps} taps cannot be decorrelated over {n_outputs} outputs: "
            "lower n_taps, or cut the dwell with split_dwells."
        ) from error


def cancel_pulses(rows: Array, weights: Array, n_elements: int, factor: Array | None) -> Array:
    """Run time-varying taps along each row's pulses, then undo the noise ``factor``."""
    n_outputs = len(weights)
    taps = in_precision_of(np.repeat(weights.T, n_elements, axis=1), rows)
    output = rows[:, : taps.shape[1]] * taps[0]
    for delay, tap in enumerate(taps[1:], start=1):
        output += rows[:, delay * n_elements : (delay + n_outputs) * n_elements] * tap
    if factor is None:
        return output
    by_pulse = output.reshape(-1, n_outputs, n_elements).swapaxes(0, 1).reshape(n_outputs, -1)
    white = solve_banded((len(factor) - 1, 0), factor, by_pulse, check_finite=False)
    white = white.reshape(n_outputs, -1, n_elements).swapaxes(0, 1)
    return in_precision_of(white.reshape(output.shape), rows)


class PulseCanceller(ClassNamePrefixFeaturesOutMixin, DwellStep):
    """Moving target indicator: the two-pulse, three-pulse or staggered canceller.

    Each output combines ``n_taps`` successive pulses of one element, at unit gain on white noise,
    so a dwell loses ``n_taps - 1`` pulses. On uneven pulse times the taps vary from pulse to
    pulse, which keeps the notch at zero Doppler as deep, and removes the blind speeds.

    Parameters
    ----------
    n_taps : int, default=3
        2 cancels a constant, 3 a linear drift too, and so on.
    pulse_times : array-like of shape (n_pulses,), optional
        In any unit. The default is even spacing.
    n_elements : int, default=1
        Columns are pulse x element, element fastest.
    decorrelate : bool, default=False
        Successive outputs share pulses, so their noise is correlated. True makes it white again,
        and keeps the nulls. `NoncoherentIntegrator` then adds as many independent looks as
        there are outputs.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    SubspaceClutterFilter : A notch that is learnt from each dwell.

    References
    ----------
    .. [1] M. A. Richards, "Fundamentals of Radar Signal Processing", 2nd edition, McGraw-Hill,
       2014.

    Examples
    --------
    >>> drift = np.array([[5.0, 6.0, 7.0, 8.0]])
    >>> bool(np.allclose(PulseCanceller(n_taps=3).transform(drift), [[0, 0]]))
    True
    """

    _row_wise = True
    _accepted_scale = "magnitude"

    def __init__(
        self,
        n_taps: int = 3,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        decorrelate: bool = False,
    ):
        self.n_taps = n_taps
        self.pulse_times = pulse_times
        self.n_elements = n_elements
        self.decorrelate = decorrelate

    def _kernel(self, X: Array) -> Kernel:
        n_taps = check_integer("n_taps", self.n_taps, 2, 16)
        check_option("decorrelate", self.decorrelate, (False, True))
        times = check_geometry(X.shape[-1], self.pulse_times, self.n_elements, n_taps)
        weights = canceller_weights(times, n_taps)
        factor = _noise_factor(weights) if self.decorrelate else None
        cancel = partial(cancel_pulses, weights=weights, n_elements=self.n_elements, factor=factor)
        if X.shape[-1] > MAX_DENSE_PULSES:
            return cancel
        return multiply(cancel(np.eye(X.shape[-1])))

    def _describe_output(self, X: Array) -> None:
        self._n_features_out = X.shape[-1] - (self.n_taps - 1) * self.n_elements
