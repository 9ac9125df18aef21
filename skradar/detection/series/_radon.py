"""Detection of a straight line in a spectrogram."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import fft

from skradar._utils.validation import Array, check_real
from skradar.detection.series._base import Statistic
from skradar.detection.series._image import BACKGROUND_ROWS, ImageDetector


@lru_cache(maxsize=4)
def _shears(height: int, width: int, max_sweep: float) -> Array:
    """Return, for each harmonic along Doppler, the weights (width, n_slopes) that sum lines."""
    reach = round(max_sweep * height)
    shifts = np.outer(np.linspace(-0.5, 0.5, width), np.arange(-reach, reach + 1))
    harmonics = fft.rfftfreq(height)[:, None, None]
    running_mean = np.sinc(harmonics * BACKGROUND_ROWS) / np.sinc(harmonics)
    shears = (1 - running_mean) * np.exp(2j * np.pi * harmonics * shifts) / width
    return shears.astype(np.complex64)


def radon_peak(images: Array, max_sweep: float) -> Array:
    """Return the highest mean along a straight line, less that of its parallel neighbours.

    A shift along Doppler is a phase ramp on that axis' Fourier transform, so all slopes take one
    matrix product per harmonic, and lines wrap as Doppler does.
    """
    _, height, width = images.shape
    harmonics = fft.rfft(images - images.mean(axis=(1, 2), keepdims=True), axis=1)
    sums = harmonics.swapaxes(0, 1) @ _shears(height, width, max_sweep)
    return fft.irfft(sums, height, axis=0).max(axis=(0, 2))


class RadonDetector(ImageDetector):
    """Detect a straight line in each row's 200 x 200 dB spectrogram, by the Radon transform.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    window_length : int, optional
        Pulses in each Fourier transform: by default 128, or a quarter of a shorter row.
    max_sweep : float, default=0.12
        The greatest change of Doppler along the line, either way, in cycles per pulse.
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
    ChirpDetector : The coherent search for the same lines.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] Feng, Hua and Zhu, Entropy 22(9), 914, 2020, doi:10.3390/e22090914, where it is a
       baseline.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = RadonDetector(pfa=0.02).fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="chirp", snr_db=0, random_state=1))
    array([1, 1, 1])
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int | None = None,
        max_sweep: float = 0.12,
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
        self.max_sweep = max_sweep

    def _make_statistic(self, n_pulses: int) -> Statistic:
        max_sweep = check_real("max_sweep", self.max_sweep, 0.0, 1.0)
        return self._on_images(n_pulses, partial(radon_peak, max_sweep=max_sweep), min_windows=1)
