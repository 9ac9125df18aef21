"""Coherent integration, by a bank of Doppler filters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import make_taper
from skradar._utils.dwells import Kernel
from skradar._utils.validation import Array
from skradar.processing._dwell_step import SteeredStep


class DopplerFilterBank(SteeredStep):
    """Coherent integration: one output for each Doppler and beam, at unit gain on white noise.

    Parameters
    ----------
    dopplers : array-like, optional
        In cycles per pulse, or per unit of ``pulse_times`` (Hz for seconds). The default is a
        rising grid about zero that covers every distinct Doppler: one PRF, or up to eight on
        uneven times. Real input gets the positive side, less one resolution cell at each end.
    pulse_times : array-like of shape (n_pulses,), optional
        The time of each pulse, in any unit. The default is even spacing.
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
    dopplers_ : ndarray of shape (n_filters,)
        Each filter's Doppler.
    spatial_frequencies_ : ndarray of shape (n_filters,)
        Each filter's beam, in cycles per element.
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    SMI : The same filters, adapted to the clutter.
    NoncoherentIntegrator : For a target with no steady Doppler.

    References
    ----------
    .. [1] M. A. Richards, "Fundamentals of Radar Signal Processing", 2nd edition, McGraw-Hill,
       2014.

    Examples
    --------
    >>> tone = np.exp(2j * np.pi * 0.25 * np.arange(16))[None]
    >>> bank = DopplerFilterBank().fit(tone)
    >>> float(bank.dopplers_[np.abs(bank.transform(tone)).argmax()])
    0.25
    """

    _row_wise = True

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
        bank = self._bank(X)
        taper = make_taper(self.window, len(bank.times))
        return bank.matcher(taper / np.sqrt(self.n_elements * (taper @ taper)), keep=True)
