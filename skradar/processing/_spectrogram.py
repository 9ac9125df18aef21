"""Time-frequency images of slow-time series."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import fft
from sklearn.utils import Tags

from skradar._utils.arrays import frames_of, power_of, sine_taper, to_unit_peak
from skradar._utils.output import ArrayOutputMixin
from skradar._utils.parallel import TASK_VALUES, map_rows, rows_per_block
from skradar._utils.row_means import less_own_mean
from skradar._utils.steps import StatelessTransformer
from skradar._utils.validation import (
    Array,
    check_integer,
    check_option,
    check_pulses,
    validate_input,
)

# Power 100 dB below a row's strongest sample is floored, well above float32's rounding noise.
POWER_FLOOR = 1e-10
MAX_PIXELS = 2**24


def spectrogram_images(
    series: Array, window_length: int, shape: tuple[int, int], scale: str, remove_offset: bool
) -> Array:
    """Turn series (n_samples, n_pulses) into float32 images (n_samples, height, width)."""
    height, width = shape
    last_start = series.shape[1] - window_length
    # A pixel that spans several bins or half-overlapped frames averages them, so none is lost.
    bins_per_pixel = -(-window_length // height)
    frames_per_pixel = -(-(2 * last_start // window_length + 1) // width)
    n_bins = height * bins_per_pixel
    starts = np.linspace(0, last_start, width * frames_per_pixel).round().astype(np.intp)

    pulses = np.arange(window_length)
    taper = sine_taper(window_length) ** 2
    # The phase ramp moves zero Doppler to the middle of row height // 2.
    first_bin = -(height // 2) * bins_per_pixel - (bins_per_pixel - 1) / 2
    taper = taper / np.linalg.norm(taper) * np.exp(-2j * np.pi * first_bin * pulses / n_bins)

    unit, peak = to_unit_peak(less_own_mean(series) if remove_offset else series)
    frames = frames_of(unit, window_length, 1)[:, starts]
    frames *= taper.astype(np.complex64)
    power: Any = power_of(fft(frames, n_bins))
    if bins_per_pixel * frames_per_pixel > 1:
        power = power.reshape(-1, width, frames_per_pixel, n_bins).mean(axis=2)
        power = sum(power[..., k::bins_per_pixel] for k in range(bins_per_pixel)) / bins_per_pixel
    return _to_scale(np.ascontiguousarray(power.mT), peak[..., None], scale)


def _to_scale(power: Array, peak: Array, scale: str) -> Array:
    """Undo the division of amplitudes by ``peak``, in place, on the scale asked for."""
    if scale == "db":
        power += np.float32(POWER_FLOOR)
        np.log(power, out=power)
        power *= np.float32(10 / np.log(10))
        power += (20 * np.log10(peak)).astype(np.float32)
        return power
    exponent = 2 if scale == "power" else 1
    if np.any(np.abs(np.log10(peak)) * exponent > 30):
        raise ValueError(f"The {scale} of X does not fit float32: rescale X, or use scale='db'.")
    image = power if scale == "power" else np.sqrt(power, out=power)
    image *= (peak**exponent).astype(np.float32)
    return image


class Spectrogram(ArrayOutputMixin, StatelessTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn each series into a time-frequency image of a fixed size.

    The short-time Fourier transform, with a Hann window, is evaluated on the image's own grid.
    Row ``k`` is Doppler ``(k - height // 2) / height`` cycles per pulse, so both signs are kept.
    Columns run from the first window to the last. White noise of unit power has power one.

    Parameters
    ----------
    window_length : int, default=64
        Pulses in each Fourier transform.
    shape : (int, int), default=(200, 200)
        Height (Doppler) and width (time). A pixel that spans several bins or windows holds
        their mean power.
    scale : {"db", "magnitude", "power"}, default="db"
        Decibels are floored 100 dB below the row's strongest sample.
    remove_offset : bool, default=True
        Take off each row's own mean, which holds the receiver's offset. Set it to False only for
        centred data whose target has no Doppler at all.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Attributes
    ----------
    n_features_in_ : int
        The number of pulses seen in ``fit``.

    See Also
    --------
    skradar.DenseSIFTCovariance : Describe each image by a covariance matrix.
    skradar.plotting.SpectrogramDisplay : Show one image, with its axes.

    References
    ----------
    .. [1] J. B. Allen and L. R. Rabiner, "A unified approach to short-time Fourier analysis and
       synthesis", Proceedings of the IEEE 65(11), 1558-1564, 1977.

    Examples
    --------
    >>> import numpy as np
    >>> from skradar import Spectrogram
    >>> tone = np.exp(2j * np.pi * 0.25 * np.arange(1024))
    >>> images = Spectrogram().transform(tone[None])
    >>> images.shape, int(images[0, :, 0].argmax())
    ((1, 200, 200), 150)
    """

    _row_wise = True

    def __init__(
        self,
        *,
        window_length: int = 64,
        shape: tuple[int, int] = (200, 200),
        scale: str = "db",
        remove_offset: bool = True,
        verbose: bool = False,
    ) -> None:
        self.window_length = window_length
        self.shape = shape
        self.scale = scale
        self.remove_offset = remove_offset
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Check the parameters and the series. Nothing is learnt.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses)
            Real or complex series.
        y : None
            Ignored.

        Returns
        -------
        self
            The transformer.
        """
        self._validate(X, reset=True)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return an image of each series.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses)
            Real or complex series.

        Returns
        -------
        ndarray of shape (n_samples, height, width), float32
            The images, on the scale asked for.
        """
        series = self._validate(X, reset=False)
        height, width = self.shape
        make_images = partial(
            spectrogram_images,
            window_length=self.window_length,
            shape=(height, width),
            scale=self.scale,
            remove_offset=self.remove_offset,
        )
        bins_per_row = max(max(height, self.window_length) * width, 2 * series.shape[1])
        progress = "Spectrogram" if self.verbose else None
        return map_rows(
            make_images, series, rows_per_block(bins_per_row, TASK_VALUES), progress=progress
        )

    def _validate(self, X: ArrayLike, *, reset: bool) -> Array:
        check_integer("window_length", self.window_length)
        check_option("scale", self.scale, ("db", "magnitude", "power"))
        check_option("remove_offset", self.remove_offset, (True, False))
        if np.shape(self.shape) != (2,):
            raise ValueError(f"shape must be a pair (height, width), but is {self.shape!r}.")
        height, width = (check_integer("Each side of shape", side) for side in self.shape)
        if max(height, self.window_length) * width > MAX_PIXELS:
            raise ValueError(
                f"shape={self.shape} and window_length={self.window_length} need over "
                f"{MAX_PIXELS} bins for each image: make them smaller."
            )
        series = validate_input(self, X, ["series"], reset=reset, keep_integers=True)
        check_pulses(series, self.window_length)
        return series

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
