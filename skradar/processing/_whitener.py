"""The step that prepares series in sea clutter for a coherent search."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted

from skradar._utils.arrays import sample_rows
from skradar._utils.channels import check_length, join_channels, map_series, validate_series
from skradar._utils.labels import read_labels
from skradar._utils.parallel import TASK_VALUES, rows_per_block
from skradar._utils.row_means import centred_channels, learn_offset
from skradar._utils.validation import Array, check_integer
from skradar.processing._clutter_model import learn_clutter, separate_channels, whiten_clutter

# The spectrum is only where each row's own fit starts, so a sample of the rows is enough.
LEARNING_PULSES = 2**16


def _whiten_block(series: Array, knees: Array, spectra: Array, offset: Any) -> Array:
    channels = separate_channels(centred_channels(series, len(knees), offset))
    for k, (knee, spectrum) in enumerate(zip(knees, spectra, strict=True)):
        channels[:, k] = whiten_clutter(channels[:, k], knee, spectrum, own_mean=offset is None)
    return join_channels(channels if np.iscomplexobj(series) else channels.real)


class ClutterWhitener(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Suppress spiky or correlated clutter in series, and keep a target's phase.

    ``fit`` learns how hard to limit spikes, and the clutter's typical spectrum. ``transform``
    then fits each row's own texture and spectrum, and weights every
    time-frequency cell by the inverse of its clutter power, so that lulls count most. Narrow
    lines are kept out of that fit. The output has unit power and a flat spectrum.

    Parameters
    ----------
    window_length : int, default=64
        Pulses in each Fourier transform; even, and at least 8. A short window follows a quick
        texture, and a long one resolves a narrow spectrum.
    n_channels : int, default=1
        Polarisations or receivers in each row. Columns are then pulse x channel, channel fastest.
        They are mixed into uncorrelated channels, the most cluttered first, and each is whitened.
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
    knee_ : float, or ndarray of shape (n_channels,)
        Pulses above this many times their row's median power are limited. Infinite means none.
    spectrum_ : ndarray of shape (window_length,) or (n_channels, window_length)
        The clutter's power spectrum after the limiter, in FFT order, with a mean of one.
    offset_ : complex, ndarray of shape (n_channels,) or None
        The steady offset that is subtracted, or None if each row's own mean is.
    n_features_in_ : int
        The number of columns, ``n_pulses * n_channels``.

    See Also
    --------
    skradar.ChirpDetector : A coherent search that expects whitened rows.
    skradar.TrackDetector : Another, for a line that wanders.

    References
    ----------
    .. [1] S. A. Kassam, "Signal Detection in Non-Gaussian Noise", Springer, 1988.
    .. [2] C. Fevotte, N. Bertin and J.-L. Durrieu, "Nonnegative matrix factorization with the
       Itakura-Saito divergence", Neural Computation 21(3), 793-830, 2009.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> spiky = make_sea_clutter(50, 512, shape=0.5, random_state=0)
    >>> gaussian = make_sea_clutter(50, 512, shape=None, random_state=0)
    >>> ClutterWhitener().fit(spiky).knee_, ClutterWhitener().fit(gaussian).knee_
    (0.03, inf)
    """

    def __init__(
        self,
        *,
        window_length: int = 64,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.window_length = window_length
        self.n_channels = n_channels
        self.remove_offset = remove_offset
        self.pos_label = pos_label
        self.ignore_label = ignore_label
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the clutter from the target-free rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses * n_channels)
            Real or complex series.
        y : array-like of shape (n_samples,), optional
            Labels. Without them, every row counts as target-free.

        Returns
        -------
        self
            The fitted transformer.
        """
        if check_integer("window_length", self.window_length, 8) % 2:
            raise ValueError(f"window_length must be even, but is {self.window_length}.")
        series = self._validate(X, reset=True)
        labels, is_negative = None, np.ones(len(series), dtype=bool)
        if y is not None:
            options = {"pos_label": self.pos_label, "ignore_label": self.ignore_label}
            labels = read_labels(y, is_negative.shape, **options)
            is_negative = labels.is_background
            if not is_negative.any():
                raise ValueError("y holds one class, the target: add target-free rows.")
        self.offset_ = learn_offset(self.remove_offset, series, labels, self.n_channels)
        sample = series[
            sample_rows(is_negative, series.shape[1] // self.n_channels, LEARNING_PULSES)
        ]
        channels = separate_channels(centred_channels(sample, self.n_channels, self.offset_))
        is_live = channels.any(axis=(1, 2))
        self._is_complex = np.iscomplexobj(series)
        models = [
            learn_clutter(channel, self.window_length, is_real=not self._is_complex)
            for channel in channels[is_live | ~is_live.any()].swapaxes(0, 1)
        ]
        knees, spectra = zip(*models, strict=True)
        self.knee_ = knees[0] if self.n_channels == 1 else np.array(knees)
        self.spectrum_ = np.squeeze(spectra)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Whiten each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses * n_channels)
            Real or complex series.

        Returns
        -------
        ndarray of X's shape
            Whitened series, as complex64, or float32 where X is real.
        """
        check_is_fitted(self)
        series = self._validate(X, reset=False)
        if self._is_complex and not np.iscomplexobj(series):
            raise ValueError("X is real, but the fit was on I/Q: pass complex rows, or fit again.")
        whiten = partial(
            _whiten_block,
            knees=np.atleast_1d(self.knee_),
            spectra=np.atleast_2d(self.spectrum_),
            offset=self.offset_,
        )
        return map_series(self, whiten, series, rows_per_block(2 * series.shape[1], TASK_VALUES))

    def _validate(self, X: ArrayLike, *, reset: bool) -> Array:
        series = validate_series(self, X, reset=reset)
        check_length(series.shape[1] // self.n_channels, self.window_length)
        return series

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags
