"""Detection by mean power."""

import numpy as np

from skradar._utils.arrays import as_double, energy_of
from skradar._utils.validation import Array
from skradar.detection.series._base import SeriesDetector, Statistic


def _mean_power_db(channels: Array) -> Array:
    samples, scale_db = as_double(channels), 0.0
    with np.errstate(all="ignore"):
        energy = energy_of(samples)
    if not np.all((energy > 1e-200) & (energy < 1e200)):
        # About the peak, no unit overflows. A blank row gets the least power there is.
        peak = np.maximum(np.abs(samples).max(axis=2), np.finfo(float).tiny)
        energy, scale_db = np.maximum(energy_of(samples / peak[..., None]), 1), 20 * np.log10(peak)
    return np.mean(10 * np.log10(energy / channels.shape[2]) + scale_db, axis=1)


class EnergyDetector(SeriesDetector):
    """Detect by a row's mean power, in dB. It needs no Doppler structure, and uses none.

    Its threshold holds only at the receiver's gain during ``fit``. Channels are averaged in dB.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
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
    SteadinessDetector : A strong target of any motion, at any gain.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] H. Urkowitz, "Energy detection of unknown deterministic signals", Proceedings of the
       IEEE 55(4), 523-531, 1967.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = EnergyDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="unknown", snr_db=0, random_state=1))
    array([1, 1, 1])
    """

    def _make_statistic(self, n_pulses: int) -> Statistic:
        return _mean_power_db
