"""Fixed filters across the pulses of each cell: cancellers and integrators."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import fft
from scipy.linalg import cholesky_banded, solve_banded
from sklearn.utils import Tags

from skradar._validation import Array, check_integer, check_option
from skradar.processing._compression import make_taper
from skradar.processing._dwell_step import DwellStep, Kernel, as_double, in_precision_of
from skradar.processing._steering import SteeredStep, check_geometry, steering_vectors

# Up to this many pulses, one matrix product does a filter's work in fewer passes.
_MAX_DENSE_PULSES = 64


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


def _multiply(rows: Array, matrix: Array) -> Array:
    return rows @ in_precision_of(matrix, rows)


def _spectrum(rows: Array, taper: Array, n_filters: int, bins: Array) -> Array:
    return fft.fft(rows * in_precision_of(taper, rows), n_filters, overwrite_x=True)[:, bins]


def _mean_power(rows: Array) -> Array:
    # The square of a single-precision sample may not fit single precision.
    rows = as_double(rows)
    power = np.vecdot(rows, rows).real / rows.shape[1]
    if np.any(rows[power < np.finfo(float).tiny]):
        raise ValueError("The power of values this small underflows: scale X nearer to 1.")
    return power[:, None]


class PulseCanceller(DwellStep):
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
        and keeps the nulls. Use it before `NoncoherentIntegrator`, so that CFAR's
        ``n_integrated`` is exactly the number of outputs.

    Examples
    --------
    >>> drift = np.array([[5.0, 6.0, 7.0, 8.0]])
    >>> bool(np.allclose(PulseCanceller(n_taps=3).transform(drift), [[0, 0]]))
    True
    """

    _treats_cells_alone = True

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
        if X.shape[-1] > _MAX_DENSE_PULSES:
            return cancel
        return partial(_multiply, matrix=cancel(np.eye(X.shape[-1])))


class DopplerFilterBank(SteeredStep):
    """Coherent integration: one output for each Doppler and beam, at unit gain on white noise.

    Parameters
    ----------
    dopplers : array-like, optional
        In cycles per pulse, or per unit of ``pulse_times`` (Hz for seconds). The default is a
        rising grid about zero that covers every distinct Doppler: one PRF, or up to eight on
        uneven times. Real input gets the positive side, less one resolution cell at each end.
    pulse_times : array-like of shape (n_pulses,), optional
        The default is even spacing.
    n_elements : int, default=1
        Elements of a uniform linear array. Columns are pulse x element, element fastest.
    spatial_frequencies : array-like, optional
        The beams, in cycles per element. The default covers every direction. Outputs are
        Doppler x beam, beam fastest.
    oversample : int, default=2
        Filters for each resolution cell of a default grid. At 1, which is the shifted FFT, a
        target between two filters loses up to 3.9 dB; at 2, up to 0.9 dB.
    window : str or tuple, optional
        A taper over the pulses, named as in `scipy.signal.get_window`.

    Attributes
    ----------
    dopplers_, spatial_frequencies_ : ndarray
        Those of each output column.

    Examples
    --------
    >>> tone = np.exp(2j * np.pi * 0.25 * np.arange(16))[None]
    >>> bank = DopplerFilterBank().fit(tone)
    >>> float(bank.dopplers_[np.abs(bank.transform(tone)).argmax()])
    0.25
    """

    _treats_cells_alone = True

    def __init__(
        self,
        dopplers: ArrayLike | None = None,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        spatial_frequencies: ArrayLike | None = None,
        oversample: int = 2,
        window: Any = None,
    ):
        self.dopplers = dopplers
        self.pulse_times = pulse_times
        self.n_elements = n_elements
        self.spatial_frequencies = spatial_frequencies
        self.oversample = oversample
        self.window = window

    def _kernel(self, X: Array) -> Kernel:
        times, dopplers, spatial = self._grid(X)
        taper = make_taper(self.window, len(times))
        taper = taper / np.sqrt(self.n_elements * (taper @ taper))
        is_fft = self.dopplers is None and self.n_elements == 1
        if is_fft and len(times) > _MAX_DENSE_PULSES:
            interval = times[-1] / (len(times) - 1)
            if np.abs(times / interval - np.arange(len(times))).max() < 1e-9:
                n_filters = self.oversample * len(times)
                bins = np.rint(dopplers * interval * n_filters).astype(int)
                return partial(_spectrum, taper=taper, n_filters=n_filters, bins=bins)
        steering = steering_vectors(times, self.n_elements, dopplers, spatial)
        return partial(_multiply, matrix=(steering.conj() * np.repeat(taper, self.n_elements)).T)


class NoncoherentIntegrator(DwellStep):
    """Square-law integration: one column that holds each cell's mean power, in float64.

    Follow it with ``CFARDetector(scale="power", n_integrated=n_columns)``, which needs the
    columns to hold independent complex noise.

    Examples
    --------
    >>> NoncoherentIntegrator().transform([[3 + 4j, 5j], [1, -1]]).tolist()
    [[25.0], [1.0]]
    """

    _treats_cells_alone = True

    def _kernel(self, X: Array) -> Kernel:
        return _mean_power

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
