"""Detection of a steady tone."""

from functools import partial
from typing import Any

import numpy as np
from scipy import fft

from skradar._utils.arrays import POWER_FLOOR, power_of
from skradar._utils.channels import decorrelate, summed_power
from skradar._utils.reference_window import Axis, Window, half_sums
from skradar._utils.validation import Array, check_integer
from skradar.detection.series._base import SeriesDetector, Statistic


def doppler_peak(
    channels: Array, oversampling: int, n_guard: int, n_reference: int | None
) -> Array:
    """Return each row's highest FFT power over the mean of nearby bins, or of all for None."""
    n_pulses = channels.shape[2]
    spectra = fft.fft(decorrelate(channels), oversampling * n_pulses, norm="forward")
    if n_reference is None:
        return summed_power(spectra).max(axis=1) * n_pulses
    power = power_of(spectra)
    window = Window(Axis(), Axis(n_guard, n_reference, oversampling))
    reach = window.columns.reach
    padded = np.concatenate([power[..., -reach:], power, power[..., :reach]], axis=2)
    before, after = half_sums(padded, window)
    level = window.unflatten(before + after, padded) / window.n_cells
    return np.sum(power / (level + POWER_FLOOR / n_pulses), axis=1).max(axis=1)


class DopplerDetector(SeriesDetector):
    """Detect a steady tone: the highest FFT bin, over the mean power of the bins around it.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    oversampling : int, default=4
        Zero padding. Without it, a tone between two bins loses up to 3.9 dB.
    n_guard : int, default=2
        Bins left out on each side of the one under test, of 1 / n_pulses each.
    n_reference : int or None, default=64
        Bins averaged on each side, at most an eighth of the band. None takes the row's mean
        power, which is best in white clutter and after `ClutterWhitener`.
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
    ChirpDetector : A tone whose Doppler changes at a steady rate.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] M. A. Richards, "Fundamentals of Radar Signal Processing", 2nd edition, McGraw-Hill,
       2014.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = DopplerDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="unknown", snr_db=-5, random_state=1))
    array([1, 1, 1])
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        oversampling: int = 4,
        n_guard: int = 2,
        n_reference: int | None = 64,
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
        self.oversampling = oversampling
        self.n_guard = n_guard
        self.n_reference = n_reference

    def _make_statistic(self, n_pulses: int) -> Statistic:
        n_reference = self.n_reference
        oversampling = check_integer("oversampling", self.oversampling, 1, 64)
        n_guard = check_integer("n_guard", self.n_guard, 0)
        if n_reference is not None:
            n_reference = min(check_integer("n_reference", n_reference), max(1, n_pulses // 8))
            if 2 * (n_guard + n_reference) >= n_pulses:
                raise ValueError(
                    f"X has {n_pulses} feature(s) (pulses), which leaves no reference bins "
                    f"outside n_guard={n_guard}: lower it, or pass n_reference=None."
                )
        return partial(
            doppler_peak, oversampling=oversampling, n_guard=n_guard, n_reference=n_reference
        )
