"""Detection of a linear sweep."""

from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from skradar._utils.arrays import spread_evenly, wrapped_max
from skradar._utils.channels import decorrelate, summed_power
from skradar._utils.parallel import TASK_VALUES, block_slices, rows_per_block
from skradar._utils.validation import Array, check_real
from skradar.detection.series._base import SeriesDetector, Statistic

# Neighbouring chirps of the coarse grid differ by up to this many bins of sweep, of which half a
# row sees a quarter.
CHIRP_STEP_BINS = 20
# More sweep than this would make the cost grow with the square of a row's length.
MAX_SWEEP_BINS = 256
# The fine search works on sums of pulses, with steps of sweep and Doppler in bins.
N_SUMS, FINE_SWEEP, FINE_BINS = 64, 1.5, np.arange(-9, 10) * 0.2


class _Search(NamedTuple):
    """Coarse dechirps (n_chirps, n_padded), and fine filters (n_sums, n_filters) to follow each.

    Between two chirps, a line moves by up to ``reach`` bins from one half of a row to the other.
    """

    coarse: Array
    fine: Array
    reach: int


def _phasors(cycles: Array) -> Array:
    """Return exp(-2j pi cycles) as complex64, by the quick sines of single precision."""
    angles = (-2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).view(np.complex64)[..., 0]


@lru_cache(maxsize=2)
def _plan(n_pulses: int, max_sweep: float) -> _Search:
    span = 2 * min(max_sweep * n_pulses, MAX_SWEEP_BINS)
    n_chirps = max(1, int(np.ceil(span / CHIRP_STEP_BINS)))
    step = span / n_chirps
    n_summed = -(-n_pulses // N_SUMS)
    n_padded = n_pulses + -n_pulses % (2 * n_summed)
    time = (np.arange(n_padded) - (n_padded - 1) / 2) / n_pulses
    coarse = _phasors(np.outer(step * (np.arange(n_chirps) - (n_chirps - 1) / 2), time**2 / 2))
    n_sweeps = int(np.ceil(step / 2 / FINE_SWEEP))
    sweeps = FINE_SWEEP * np.arange(-n_sweeps, n_sweeps + 1)
    # Each keeps its Doppler in the middle of the first half, where the coarse search measures it.
    time = time.reshape(-1, n_summed).mean(axis=1)[:, None, None]
    fine = _phasors(sweeps[:, None] * (time + 0.25) ** 2 / 2 + FINE_BINS * time)
    return _Search(coarse, fine.reshape(len(fine), -1), round(step / 8))


def _bound(dechirped: Array, n_bins: int, reach: int) -> Array:
    """Add the amplitudes of the two halves of (n, n_channels, n_chirps, n_padded), for each bin.

    That bounds the coherent sum of every line that starts in the bin, or half a bin above it.
    """
    spectra = fft.fft(dechirped.reshape(*dechirped.shape[:3], 2, -1), n_bins, overwrite_x=True)
    # The difference of two bins is a tapered filter halfway between them, which finds as much as
    # zero padding does, for less work.
    between = np.empty_like(spectra)
    np.subtract(spectra.ravel()[1:], spectra.ravel()[:-1], out=between.ravel()[:-1])
    between[..., -1] = spectra[..., 0] - spectra[..., -1]
    on, off = (
        np.abs(z[:, 0]) if z.shape[1] == 1 else np.sqrt(summed_power(z)) for z in (spectra, between)
    )
    off *= np.float32(np.sqrt(0.5))
    first, second = np.moveaxis(np.maximum(on, off, out=on), 2, 0)
    return first + (wrapped_max(second, 2 * reach + 1) if reach else second)


def _candidates(unit: Array, search: _Search) -> tuple[Array, Array]:
    """Return the chirps (n, n_candidates) worth a fine search, and their Dopplers in cycles."""
    n_chirps, n_bins = len(search.coarse), fft.next_fast_len(unit.shape[2] // 2)
    n_wanted = 4 + n_chirps // 3
    # Each chirp offers its best bin in each of a few bands.
    starts = spread_evenly(n_bins + 1, 1 + -(-3 * n_wanted // n_chirps))
    heights = np.empty((len(unit), n_chirps, len(starts) - 1), np.float32)
    bins = np.empty(heights.shape, np.intp)
    for chirps in block_slices(n_chirps, max(2, rows_per_block(unit[0].size, TASK_VALUES))):
        bank = search.coarse[chirps]
        for rows in block_slices(len(unit), rows_per_block(len(bank) * unit[0].size, TASK_VALUES)):
            bound = _bound(unit[rows, :, None] * bank, n_bins, search.reach)
            for band, (low, high) in enumerate(pairwise(starts)):
                heights[rows, chirps, band] = bound[..., low:high].max(axis=2)
                bins[rows, chirps, band] = low + bound[..., low:high].argmax(axis=2)
    best = np.argsort(heights.reshape(len(unit), -1))[:, -n_wanted:]
    best_bins = np.take_along_axis(bins.reshape(len(unit), -1), best, axis=1)
    return best // heights.shape[2], (best_bins + 0.25) / n_bins


def chirp_peak(channels: Array, max_sweep: float) -> Array:
    """Return each row's highest matched-filter power over linear sweeps, over its mean power.

    Half a row needs a quarter as many chirps. So the halves are searched apart, and the whole row
    only around the lines that are strongest in both.
    """
    n_pulses = channels.shape[2]
    search = _plan(n_pulses, max_sweep)
    spare = search.coarse.shape[1] - n_pulses
    unit = np.pad(decorrelate(channels), ((0, 0), (0, 0), (spare // 2, spare - spare // 2)))
    chirps, dopplers = _candidates(unit, search)
    n_sums = len(search.fine)
    n_summed = unit.shape[2] // n_sums
    peaks = np.empty(len(unit), np.float32)
    values_per_row = chirps.shape[1] * unit.shape[1] * max(unit.shape[2], search.fine.shape[1])
    for rows in block_slices(len(unit), rows_per_block(values_per_row, TASK_VALUES)):
        steady = unit[rows, :, None] * search.coarse[chirps[rows, None]]
        cycles = dopplers[rows, None, :, None]
        within = _phasors(cycles * np.arange(n_summed))[..., None]
        sums = (steady.reshape(*steady.shape[:3], n_sums, -1) @ within)[..., 0]
        sums *= _phasors(cycles * n_summed * np.arange(n_sums))
        peaks[rows] = summed_power(sums @ search.fine).max(axis=(1, 2))
    return peaks / n_pulses


class ChirpDetector(SeriesDetector):
    """Detect a target of constant acceleration, with a bank of matched filters.

    It expects a white background: in coloured or spiky clutter, put `ClutterWhitener` before it.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    max_sweep : float, default=0.125
        The greatest change of Doppler over a row, either way, in cycles per pulse. The search
        stops at 256 bins, or 256 / n_pulses; `TrackDetector` follows a line that moves farther.
    n_channels : int, default=1
        Polarisations or receivers in each row. Columns are then pulse x channel, channel fastest.
    remove_offset : {"auto", "steady"}, bool, complex or array-like, default="auto"
        True takes off each row's own mean: the receiver's offset however it drifts, and with it a
        target that has no Doppler. "auto" also warns if labels show such targets. To keep them,
        pass "steady" for the negatives' offset, a known one by channel, or False for centred data.
    cv : int, splitter or iterable of splits, default=5
        Folds, which show whether alarms bunch in time and so widen ``pfa_interval_``.
    pos_label : int, bool or str, optional
        The target's label, by default 1.
    ignore_label : int or str, optional
        A label whose rows are left out.
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    threshold_ : float
        The value of ``score_samples`` that a target must exceed.
    calibration_ : {"empirical", "tail"}
        Whether the threshold is a quantile of the negatives, or comes from a fit to their tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved.
    n_negatives_ : int
        The number of target-free rows behind the threshold.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    offset_ : complex, ndarray of shape (n_channels,) or None
        The steady offset that is subtracted, or None if each row's own mean is.
    n_features_in_ : int
        The number of columns, ``n_pulses * n_channels``.

    See Also
    --------
    TrackDetector : A line whose Doppler wanders.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] T. J. Abatzoglou, "Fast maximum likelihood joint estimation of frequency and frequency
       rate", IEEE Transactions on Aerospace and Electronic Systems 22(6), 708-715, 1986.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = ChirpDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="chirp", snr_db=-5, random_state=1))
    array([1, 1, 1])
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        max_sweep: float = 0.125,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            n_channels=n_channels,
            remove_offset=remove_offset,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.max_sweep = max_sweep

    def _make_statistic(self, n_pulses: int) -> Statistic:
        return partial(chirp_peak, max_sweep=check_real("max_sweep", self.max_sweep, 0.0, 1.0))
