"""A classifier that learns at which Doppler a target's lines stand out, and how they look."""

from typing import Any

import numpy as np
from scipy import fft
from sklearn.linear_model import LogisticRegression

from skradar._utils.arrays import (
    POWER_FLOOR,
    frames_of,
    log_sum_exp,
    sine_taper,
    spread_evenly,
    to_unit_power,
    wrapped_max,
    wrapped_mean,
)
from skradar._utils.channels import check_length, summed_power
from skradar._utils.series_classifier import Examples, SeriesClassifier
from skradar._utils.validation import Array, check_integer
from skradar.detection.series._image import BACKGROUND_ROWS
from skradar.detection.series._line_model import Candidates, find_candidates, fit_line_model

SEGMENTS_PER_CLASS = 1024
BLANK_LOG_ODDS = -30.0
LINE_SHARE = 0.5
LULL_PULSES = 64


def _centred_on_lulls(channels: Array) -> Array:
    """Take off a mean in which bursts count little: theirs would be a tone in a lull."""
    n_blocks = channels.shape[2] // LULL_PULSES
    if n_blocks < 2:
        return channels
    blocks = channels[..., : channels.shape[2] // n_blocks * n_blocks]
    blocks = blocks.reshape(*channels.shape[:2], n_blocks, -1)
    weights = 1 / (np.abs(blocks).mean(axis=3) + np.float32(0.1))
    weights /= weights.sum(axis=2, keepdims=True)
    return channels - np.sum(blocks.mean(axis=3) * weights, axis=2, keepdims=True)


def _segments(channels: Array, length: int) -> Array:
    """Return segments (n_rows, n_segments, n_channels, length) that overlap by up to half."""
    last = channels.shape[2] - length
    # A long row has segments enough without overlap.
    n_segments = min(round(2 * last / length), max(7, -(-last // length))) + 1
    starts = spread_evenly(last + 1, n_segments)
    return frames_of(channels, length, 1)[:, :, starts].swapaxes(1, 2)


def band_contrast(segments: Array) -> Array:
    """Return how far lines stand above their neighbours in each band of two bins, (n, n_bands).

    The spectrum is the mean of the logarithms of five frames, so that a spike counts little.
    """
    length = segments.shape[-1] // 2
    frames = frames_of(segments, length, length // 4) * sine_taper(length) ** 2
    level = np.log(summed_power(fft.fft(frames)) + POWER_FLOOR).mean(axis=1)
    contrast = level - wrapped_mean(level, BACKGROUND_ROWS)
    # The maximum over nearby bins lets a line wander without changing its band.
    return wrapped_max(contrast, 5)[:, ::2]


def _describe(segments: Array) -> Examples:
    """Describe segments (n_rows, n_segments, n_channels, length), on the same first two axes."""
    flat = segments.reshape(-1, segments[0, 0].size)
    unit = to_unit_power(flat).reshape(-1, *segments.shape[2:])
    parts = {"contrast": band_contrast(unit), **find_candidates(unit)._asdict()}
    return {
        name: part.reshape(*segments.shape[:2], *part.shape[1:]) for name, part in parts.items()
    }


def _by_segment(described: Examples, n_most: int | None = None) -> tuple[Array, Candidates]:
    parts = {name: part.reshape(-1, *part.shape[2:]) for name, part in described.items()}
    if n_most is not None:
        parts = {name: part[spread_evenly(len(part), n_most)] for name, part in parts.items()}
    return parts.pop("contrast").astype(float), Candidates(**parts)


class DopplerProfileClassifier(SeriesClassifier):
    """Learn in which Doppler bands a line means a target, and how it differs from the clutter's.

    In each segment of a row, a small network judges the bins that stand out most: by their
    contrast at three resolutions, their steadiness, the spectrum beside them, and their Doppler.
    A regression on the contrast of every band adds its vote. A row holds many segments, so a few
    rows are enough to learn from. The score ignores a row's scale. Set a Pfa with
    `FalseAlarmControl`.

    Parameters
    ----------
    window_length : int, default=128
        Pulses in each segment, at least 16.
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
    model_ : LogisticRegression
        The classifier of segments by the contrast of their bands.
    line_model_ : tuple of ndarray
        The network, and the bias of each Doppler band.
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
    DopplerPriorClassifier : A steady tone at the Dopplers of the training targets.
    FalseAlarmControl : A threshold for a false alarm rate.

    References
    ----------
    .. [1] T. G. Dietterich, R. H. Lathrop and T. Lozano-Perez, "Solving the multiple instance
       problem with axis-parallel rectangles", Artificial Intelligence 89, 31-71, 1997.

    Examples
    --------
    >>> from skradar.datasets import make_labelled_series
    >>> X, y = make_labelled_series(60, 60, 512, target="fixed", snr_db=-5, random_state=0)
    >>> DopplerProfileClassifier().fit(X[:100], y[:100]).score(X[100:], y[100:])
    1.0
    """

    def __init__(
        self,
        *,
        window_length: int = 128,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_channels=n_channels,
            remove_offset=remove_offset,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.window_length = window_length

    def _channels(self, series: Array) -> Array:
        channels = super()._channels(series)
        return _centred_on_lulls(channels) if self.offset_ is None else channels

    def _describe(self, channels: Array) -> Examples:
        check_length(channels.shape[2], check_integer("window_length", self.window_length, 16))
        return _describe(_segments(channels, self.window_length))

    def _learn(self, targets: Examples, negatives: Examples) -> None:
        self._length = self.window_length
        contrasts, candidates = zip(
            *(_by_segment(part, SEGMENTS_PER_CLASS) for part in (targets, negatives)), strict=True
        )
        self.line_model_ = fit_line_model(*candidates)
        sizes = np.array([len(part) for part in contrasts])
        is_target, balance = np.repeat([True, False], sizes), np.repeat(sizes.mean() / sizes, sizes)
        self.model_ = LogisticRegression(C=0.03, solver="newton-cholesky")
        self.model_.fit(np.concatenate(contrasts), is_target, balance)

    def _log_odds(self, channels: Array) -> Array:
        segments = _segments(channels, self._length)
        contrasts, candidates = _by_segment(_describe(segments))
        of_bands = self.model_.decision_function(contrasts)
        of_lines = self.line_model_.log_odds(candidates)
        is_live = segments.any(axis=(2, 3))
        of_bands, of_lines = (
            np.where(is_live, odds.reshape(is_live.shape), BLANK_LOG_ODDS)
            for odds in (of_bands, of_lines)
        )
        # Between the mean and the maximum: a floating target is hidden by waves part of the time.
        pooled = 2 * (log_sum_exp(of_lines / 2) - np.log(is_live.shape[1]))
        return LINE_SHARE * pooled + (1 - LINE_SHARE) * of_bands.mean(axis=1)
