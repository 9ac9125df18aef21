"""Steered filters that learn the interference from a dwell's other cells."""

from functools import partial

from numpy.typing import ArrayLike

from skradar._utils.dwells import Kernel
from skradar._utils.validation import Array
from skradar.processing._adaptive_filters import checked_options, smi
from skradar.processing._dwell_step import SteeredStep


class SMI(SteeredStep):
    """Sample matrix inversion: a bank of filters that null clutter and jamming.

    Each cell is filtered with the covariance of all the other cells of its dwell, less its
    guards. Interference has a power near 1 in every output, where the noise is at its median level.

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
        The beams, in cycles per element. The default covers every direction. Filters are
        Doppler x beam, beam fastest.
    oversample : int, default=2
        Filters for each resolution cell of a default grid.
    steering : array-like of shape (n_filters, n_columns), optional
        The targets' signatures, in place of those filters: for a measured or non-uniform array.
    loading : float, default=4.0
        Added to the covariance's diagonal, as a multiple of the noise power, which is estimated
        in each dwell. It cuts the loss from few training cells, even fewer than the weights.
    n_guard : int, default=2
        Cells on each side that are left out, so that a spread target does not null itself.
    protect_targets : bool, default=True
        Bring the cells to one level before they train, and leave out those that are unlike all
        others, so that a strong target does not null a weak one with its signature. Also divide
        each output by what its cell's clutter leaks, so that a CFAR can follow. False is the
        textbook filter.
    n_jobs : int, optional
        Workers that share the dwells of a stack. None means one, and -1 all cores.
    verbose : bool, default=False
        Count blocks of dwells on standard error.

    Attributes
    ----------
    dopplers_ : ndarray of shape (n_filters,)
        Each filter's Doppler, unless ``steering`` is given.
    spatial_frequencies_ : ndarray of shape (n_filters,)
        Each filter's beam, in cycles per element, unless ``steering`` is given.
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    ADPCA : Fewer weights at a time, for fewer training cells.
    AdaptiveMatchedDetector : The unloaded filters with their own threshold.

    References
    ----------
    .. [1] I. S. Reed, J. D. Mallett and L. E. Brennan, "Rapid convergence rate in adaptive arrays",
       IEEE Transactions on Aerospace and Electronic Systems, AES-10(6), 853-863, 1974.
    .. [2] F. C. Robey, D. R. Fuhrmann, E. J. Kelly and R. Nitzberg, "A CFAR adaptive matched filter
       detector", IEEE Transactions on Aerospace and Electronic Systems, 28(1), 208-216, 1992.

    Examples
    --------
    >>> import numpy as np
    >>> from skradar.datasets import make_dwells
    >>> X, y = make_dwells(scene="airborne", random_state=0)
    >>> power = np.abs(SMI(n_elements=6, spatial_frequencies=0).transform(X)).max(axis=1)
    >>> sorted(np.argsort(power)[-2:].tolist()) == np.flatnonzero(y).tolist()
    True
    """

    def __init__(
        self,
        dopplers: ArrayLike | None = None,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        spatial_frequencies: ArrayLike | None = None,
        oversample: int = 2,
        steering: ArrayLike | None = None,
        loading: float = 4.0,
        n_guard: int = 2,
        protect_targets: bool = True,
        n_jobs: int | None = None,
        verbose: bool = False,
    ):
        self.dopplers = dopplers
        self.pulse_times = pulse_times
        self.n_elements = n_elements
        self.spatial_frequencies = spatial_frequencies
        self.oversample = oversample
        self.steering = steering
        self.loading = loading
        self.n_guard = n_guard
        self.protect_targets = protect_targets
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        options, bank = checked_options(self, X, X.shape[-1]), self._bank(X)
        return partial(smi, match=bank.matcher(), energies=bank.energies, **options)
