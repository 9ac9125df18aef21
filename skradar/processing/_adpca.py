"""The adaptive displaced phase centre antenna."""

from functools import partial

from numpy.typing import ArrayLike

from skradar._utils.dwells import Kernel
from skradar._utils.validation import Array, check_integer
from skradar.processing._adaptive_filters import adpca, checked_options
from skradar.processing._dwell_step import SteeredStep


class ADPCA(SteeredStep):
    """Adaptive displaced phase centre antenna: adapt over a few pulses, then filter in Doppler.

    Each run of ``n_taps`` successive pulses is filtered as `SMI` would, steered to each Doppler
    and beam, and the runs are added coherently. It fits only ``n_taps * n_elements`` weights at
    a time, so it needs fewer training cells than `SMI`, but its clutter notch is wider.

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
    n_taps : int, default=3
        Pulses in a run. 2 is the classic form, which has few weights to spare for a jammer.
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
        Each filter's Doppler.
    spatial_frequencies_ : ndarray of shape (n_filters,)
        Each filter's beam, in cycles per element.
    n_features_in_ : int
        The number of columns of X.

    See Also
    --------
    SMI : Adapt over all pulses at once.
    PulseCanceller : Fixed weights over a few pulses.

    References
    ----------
    .. [1] J. Ward, "Space-time adaptive processing for airborne radar", MIT Lincoln Laboratory,
       Technical Report 1015, 1994.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, _ = make_dwells(scene="airborne", random_state=0)
    >>> ADPCA(n_elements=6, spatial_frequencies=0).transform(X).shape
    (200, 20)
    """

    def __init__(
        self,
        dopplers: ArrayLike | None = None,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        spatial_frequencies: ArrayLike | None = None,
        oversample: int = 2,
        n_taps: int = 3,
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
        self.n_taps = n_taps
        self.loading = loading
        self.n_guard = n_guard
        self.protect_targets = protect_targets
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        n_taps = check_integer("n_taps", self.n_taps)
        bank = self._bank(X, n_taps)
        options = checked_options(self, X, n_taps * self.n_elements)
        return partial(adpca, bank=bank, n_taps=n_taps, **options)
