"""Detection of an echo whose amplitude holds steady."""

import numpy as np

from skradar._utils.arrays import to_unit_power
from skradar._utils.channels import summed_power
from skradar._utils.validation import Array
from skradar.detection.series._base import SeriesDetector, Statistic

# Over the mean power. Without a floor, one sample that rounds to zero would decide the score.
NULL_DEPTH = np.float32(0.01)


def steadiness(channels: Array) -> Array:
    """Return each row's geometric mean power over its mean power, in dB."""
    power = summed_power(to_unit_power(channels))
    power += NULL_DEPTH * channels.shape[1]
    return 10 * (np.log10(power, out=power).mean(axis=1) - np.log10(channels.shape[1]))


class SteadinessDetector(SeriesDetector):
    """Detect a target of steady amplitude, however it moves and whatever the receiver's gain.

    Clutter fades in and out, and a target fills its nulls. The score is the geometric mean of a
    row's power over its mean, in dB: 0 for a constant amplitude, about -2.3 for Gaussian clutter,
    and lower for spiky clutter.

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
    EnergyDetector : A strong target of any kind, at a known gain.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] K. D. Ward, R. J. A. Tough and S. Watts, "Sea Clutter: Scattering, the K Distribution
       and Radar Performance", 2nd edition, IET, 2013.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = SteadinessDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="micro", snr_db=0, random_state=1))
    array([1, 1, 1])
    """

    def _make_statistic(self, n_pulses: int) -> Statistic:
        return steadiness
