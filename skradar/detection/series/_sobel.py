"""Detection of a lasting edge in a spectrogram."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from skradar._utils.validation import Array, check_integer
from skradar.detection.series._base import Statistic
from skradar.detection.series._image import BACKGROUND_ROWS, IMAGE_SIDE, ImageDetector


def sobel_peak(images: Array, line_length: int) -> Array:
    """Return the strongest Sobel edge across Doppler that persists over ``line_length`` columns.

    Each edge is less the mean of those around it, which removes the slope of a clutter spectrum.
    """
    edges = ndimage.correlate1d(images, [-1, 0, 1], axis=1, mode="wrap")
    edges = ndimage.correlate1d(edges, [1, 2, 1], axis=2)
    edges -= ndimage.uniform_filter1d(edges, BACKGROUND_ROWS, axis=1, mode="wrap")
    running = np.cumsum(np.pad(edges, ((0, 0), (0, 0), (1, 0))), axis=2)
    runs = running[..., line_length:] - running[..., :-line_length]
    return np.abs(runs).max(axis=(1, 2)) / line_length


class SobelDetector(ImageDetector):
    """Detect a lasting edge across Doppler in each row's 200 x 200 dB spectrogram.

    Edges are averaged along time before the threshold, since a threshold on single pixels
    finds only strong targets.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    window_length : int, optional
        Pulses in each Fourier transform: by default 128, or a quarter of a shorter row.
    line_length : int, default=100
        The columns, out of 200, over which an edge must keep its Doppler.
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
    RadonDetector : A straight line in the same image.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] Feng, Hua and Zhu, Entropy 22(9), 914, 2020, doi:10.3390/e22090914, where it is a
       baseline.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = SobelDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="unknown", snr_db=10, random_state=1))
    array([1, 1, 1])
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int | None = None,
        line_length: int = 100,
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
        self.window_length = window_length
        self.line_length = line_length

    def _make_statistic(self, n_pulses: int) -> Statistic:
        line_length = check_integer("line_length", self.line_length, 1, IMAGE_SIDE)
        # In fewer windows, the nulls of the noise are lasting edges, and steeper than a target's.
        return self._on_images(
            n_pulses, partial(sobel_peak, line_length=line_length), min_windows=4
        )
