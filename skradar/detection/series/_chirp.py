"""Detection of a linear sweep."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import fft

from skradar._utils.channels import decorrelate, summed_power
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import Array, check_real
from skradar.detection.series._base import SeriesDetector, Statistic

# Neighbouring chirps of the coarse grid differ by this many bins of sweep.
CHIRP_STEP_BINS = 6
# More sweep than this would make the cost grow with the square of a row's length.
MAX_SWEEP_BINS = 256
N_REFINED = 6
FINE_BINS = (-0.4, -0.2, 0.0, 0.2, 0.4)


def dechirps(n_pulses: int, sweeps: Array) -> Array:
    """Return (n_sweeps, n_pulses) factors that undo sweeps, in bins, about the centre."""
    time = (np.arange(n_pulses) + 0.5) / n_pulses - 0.5
    return np.exp(-1j * np.pi * sweeps[:, None] * time**2).astype(np.complex64)


@lru_cache(maxsize=2)
def _chirp_banks(n_pulses: int, max_sweep: float) -> tuple[Array, Array]:
    """Return the coarse chirps as rows, and the fine steps of sweep and Doppler as columns."""
    reach = round(min(max_sweep * n_pulses, MAX_SWEEP_BINS) / CHIRP_STEP_BINS)
    tones = np.exp(2j * np.pi * np.outer(FINE_BINS, np.arange(n_pulses) / n_pulses))
    sweeps = CHIRP_STEP_BINS / 3 * np.array([-1, 0, 1] if reach else [0])
    fine = (dechirps(n_pulses, sweeps)[:, None] * tones).reshape(-1, n_pulses)
    coarse = dechirps(n_pulses, CHIRP_STEP_BINS * np.arange(-reach, reach + 1))
    return coarse, np.ascontiguousarray(fine.T, dtype=np.complex64)


def _peaks(spectra: Array) -> tuple[Array, Array]:
    """Return the highest power and its bin, of spectra (n, n_channels, n_chirps, n_bins)."""
    is_single = spectra.shape[1] == 1
    height = np.abs(spectra[:, 0]) if is_single else summed_power(spectra)
    return height.max(axis=2) ** (2 if is_single else 1), height.argmax(axis=2)


def _coarse_peaks(unit: Array, chirps: Array, n_bins: int) -> tuple[Array, Array]:
    """Return the highest power of each row and chirp, and its Doppler in half bins."""
    spectra = fft.fft(unit[:, :, None] * chirps, n_bins, overwrite_x=True)
    # The difference of two bins is a tapered filter halfway between them, which finds as much as
    # zero padding does, for less work.
    between = np.empty_like(spectra)
    np.subtract(spectra.ravel()[1:], spectra.ravel()[:-1], out=between.ravel()[1:])
    between[..., 0] = spectra[..., 0] - spectra[..., -1]
    (on, on_bin), (off, off_bin) = _peaks(spectra), _peaks(between)
    return np.maximum(on, off / 2), np.where(on >= off / 2, 2 * on_bin, 2 * off_bin - 1)


def chirp_peak(channels: Array, max_sweep: float) -> Array:
    """Return each row's highest matched-filter power over linear sweeps, over its mean power.

    A coarse grid of sweeps and Dopplers is searched whole, and a fine one around its best points.
    """
    n_pulses = channels.shape[2]
    bank, fine = _chirp_banks(n_pulses, max_sweep)
    unit = decorrelate(channels)
    n_bins = fft.next_fast_len(n_pulses)
    powers = np.empty((len(unit), len(bank)), np.float32)
    dopplers = np.empty(powers.shape, np.intp)
    # Blocks of 16 chirps stay in the cache, and fill the FFT's vector lanes.
    for chirps in block_slices(len(bank), 16):
        for rows in block_slices(len(unit), rows_per_block(len(bank[chirps]) * unit[0].size)):
            block = rows, chirps
            powers[block], dopplers[block] = _coarse_peaks(unit[rows], bank[chirps], n_bins)
    best = np.argsort(powers)[:, -N_REFINED:]
    turns = np.take_along_axis(dopplers, best, axis=1)[..., None] * np.arange(n_pulses)
    roots = np.exp(-1j * np.pi * np.arange(2 * n_bins) / n_bins).astype(np.complex64)
    steady = unit[:, :, None] * (bank[best] * roots[turns % len(roots)])[:, None]
    return summed_power(steady @ fine).max(axis=(1, 2)) / n_pulses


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
    remove_offset : "auto", bool, complex or array-like of shape (n_channels,), default="auto"
        True takes off each row's own mean: the receiver's offset however it drifts, and with it a
        target that has no Doppler. A number is a known offset to subtract instead, and False is
        for centred data. "auto" is True, unless labels show such targets and a steady offset.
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
