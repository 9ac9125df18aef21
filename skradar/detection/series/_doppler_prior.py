"""A classifier that learns at which Dopplers steady targets occur."""

import numpy as np
from scipy import fft, ndimage

from skradar._utils.arrays import log_sum_exp
from skradar._utils.channels import summed_power
from skradar._utils.series_classifier import Examples, SeriesClassifier
from skradar._utils.validation import Array

OVERSAMPLING = 4
# The mean SNR after integration that the likelihood is built for. Results barely depend on it.
TONE_SNR = 15.0
# Peaks must outnumber chance by this many standard deviations, and by this many rows more.
MIN_SIGMAS, MIN_ROWS = 4.0, 2.0
# In rows' worth, the prior that is spread evenly over all Dopplers.
EVEN_ROWS = 0.5


def _periodogram(channels: Array) -> Array:
    n_pulses = channels.shape[2]
    return summed_power(fft.fft(channels, OVERSAMPLING * n_pulses)) / n_pulses


def doppler_prior(targets: Array, negatives: Array) -> Array:
    """Return the density of the targets' peaks beyond chance, from each class's counts by bin.

    Bands of every width are tried, so one exact Doppler is found, and so is a broad range.
    """
    n_bins = len(targets)
    chance = negatives * targets.sum() / negatives.sum()
    prior = np.full(n_bins, EVEN_ROWS / n_bins)
    for width in (3**power for power in range(1, int(np.log(n_bins) / np.log(3)) + 1)):
        seen, usual = ndimage.uniform_filter1d([targets, chance], width, mode="wrap") * width
        usual = np.maximum(usual, targets.sum() * width / n_bins)
        excess = np.maximum(seen - usual - MIN_SIGMAS * np.sqrt(usual) - MIN_ROWS, 0)
        prior += excess / width
        # Peaks that a narrow band explains must not widen it.
        targets = targets * (1 - excess / np.maximum(seen, 1))
    return prior / prior.sum()


class DopplerPriorClassifier(SeriesClassifier):
    """Learn at which Dopplers steady targets occur, and look there first.

    A search of every bin needs a higher threshold than a look at a few. Where targets keep to
    known speeds, this finds a tone up to 3 dB weaker than `DopplerDetector` does. Where they do
    not, it learns an even prior and does as well. It expects a white background: put
    `ClutterWhitener` before it, and set a Pfa with `FalseAlarmControl`.

    Parameters
    ----------
    n_channels : int, default=1
        Polarisations or receivers in each row. Columns are then pulse x channel, channel fastest.
    remove_offset : {"auto", "steady"}, bool, complex or array-like, default="auto"
        True takes off each row's own mean: the receiver's offset however it drifts, and with it a
        target that has no Doppler. "auto" also warns if labels show such targets. To keep them,
        pass "steady" for the negatives' offset, a known one by channel, or False for centred data.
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
    prior_ : ndarray of shape (4 * n_pulses,)
        The chance of each Doppler, in FFT order, with a sum of one.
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
    DopplerDetector : The search of every bin, which needs no labels.
    DopplerProfileClassifier : A line that wanders within a band.

    References
    ----------
    .. [1] S. M. Kay, "Fundamentals of Statistical Signal Processing, Volume II: Detection Theory",
       Prentice Hall, 1998.

    Examples
    --------
    >>> from skradar.datasets import make_labelled_series
    >>> X, y = make_labelled_series(40, 40, 512, target="fixed", snr_db=-10, random_state=0)
    >>> prior = DopplerPriorClassifier().fit(X, y).prior_
    >>> round(int(prior.argmax()) / len(prior), 2)
    0.15
    """

    def _describe(self, channels: Array) -> Examples:
        return {"peaks": _periodogram(channels).argmax(axis=1)}

    def _learn(self, targets: Examples, negatives: Examples) -> None:
        n_bins = OVERSAMPLING * self.n_features_in_ // self.n_channels
        counts = [np.bincount(part["peaks"], minlength=n_bins) for part in (targets, negatives)]
        self.prior_ = doppler_prior(*np.array(counts, dtype=float))

    def _log_odds(self, channels: Array) -> Array:
        snr = TONE_SNR / channels.shape[1]
        fits = _periodogram(channels) * (snr / (1 + snr)) + np.log(self.prior_, dtype=np.float32)
        return log_sum_exp(fits) - channels.shape[1] * np.log1p(snr)
