"""Detectors that threshold a fixed statistic of each slow-time row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skradar._parallel import map_light_rows
from skradar._validation import Array, check_integer, check_pulses, check_real
from skradar.detection._base import BaseDetector
from skradar.detection._image_statistics import radon_peak, sobel_peak
from skradar.detection._line_statistics import chirp_peak, doppler_peak, track_evidence
from skradar.processing._spectrogram import spectrogram_images

Statistic = Callable[[Array], Array]

BLOCK_PULSES = 2**15
IMAGE_SIDE = 200

_COMMON_DOC = """pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    cv : int or splitter, default=5
        Folds, which show whether alarms bunch in time and so widen ``pfa_interval_``.
    pos_label, ignore_label : optional
        The target's label (by default 1), and one for rows to leave out.
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error."""


class SeriesDetector(BaseDetector):
    """A detector whose statistic depends on one row alone, and on nothing learnt."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = (cls.__doc__ or "").replace("{common}", _COMMON_DOC)

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _make_statistic(self, X: Array) -> Statistic:
        """Check the parameters against X, and return the function of a block of its rows."""
        raise NotImplementedError

    def _block_rows(self, n_pulses: int) -> int:
        return BLOCK_PULSES // n_pulses

    def _statistic(self, X: Array) -> Array:
        block_rows = self._block_rows(X.shape[1])
        progress = type(self).__name__ if self.verbose else None
        statistic = self._make_statistic(X)
        return map_light_rows(statistic, X, block_rows, n_jobs=self.n_jobs, progress=progress)


def _mean_power_db(series: Array) -> Array:
    # In dB and about the peak, so that no unit overflows.
    magnitude = np.abs(series).astype(float, copy=False)
    peak = np.maximum(magnitude.max(axis=1), np.finfo(float).tiny)
    magnitude /= peak[:, None]
    mean_power = np.maximum(np.vecdot(magnitude, magnitude), 1) / series.shape[1]
    return 10 * np.log10(mean_power) + 20 * np.log10(peak)


class EnergyDetector(SeriesDetector):
    """Detect by a row's mean power, in dB. It needs no Doppler structure, and uses none.

    Parameters
    ----------
    {common}
    """

    def _make_statistic(self, X: Array) -> Statistic:
        return _mean_power_db


class DopplerDetector(SeriesDetector):
    """Detect a steady tone: the highest FFT bin, over the mean power of the bins around it.

    Parameters
    ----------
    {common}
    oversampling : int, default=4
        Zero padding. Without it, a tone between two bins loses up to 3.9 dB.
    n_guard, n_reference : int, default=2 and 64
        Bins on each side, of 1 / n_pulses each. The reference shrinks to at most an eighth of the
        band. ``n_reference=None`` takes the row's mean power, which is best in white clutter and
        after `ClutterWhitener`.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = DopplerDetector(pfa=0.01).fit(make_sea_clutter(500, 256, random_state=0))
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
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.oversampling = oversampling
        self.n_guard = n_guard
        self.n_reference = n_reference

    def _make_statistic(self, X: Array) -> Statistic:
        n_pulses, n_reference = X.shape[1], self.n_reference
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


class ChirpDetector(SeriesDetector):
    """Detect a target of constant acceleration, with a bank of matched filters.

    It expects a white background: in coloured or spiky clutter, put `ClutterWhitener` before it.

    Parameters
    ----------
    {common}
    max_sweep : float, default=0.125
        The greatest change of Doppler over a row, either way, in cycles per pulse. The search
        stops at 256 bins, or 256 / n_pulses; `TrackDetector` follows a line that moves farther.
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        max_sweep: float = 0.125,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.max_sweep = max_sweep

    def _make_statistic(self, X: Array) -> Statistic:
        return partial(chirp_peak, max_sweep=check_real("max_sweep", self.max_sweep, 0.0, 1.0))


class TrackDetector(SeriesDetector):
    """Detect a line whose Doppler wanders, by its likelihood summed over all smooth tracks.

    It expects a white background: in coloured or spiky clutter, put `ClutterWhitener` before it.

    Parameters
    ----------
    {common}
    window_length : int, default=128
        Pulses integrated coherently, at least 8. The line's Doppler may change by up to
        8 / window_length**2 cycles per pulse with each pulse: a longer window finds a weaker
        line, and a shorter one follows a livelier line.
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int = 128,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.window_length = window_length

    def _make_statistic(self, X: Array) -> Statistic:
        check_pulses(X, check_integer("window_length", self.window_length, 8))
        return partial(track_evidence, window_length=self.window_length)

    def _block_rows(self, n_pulses: int) -> int:
        # Frames are taken one at a time, so the window sets what must fit in the cache.
        return min(2048 // self.window_length, 32 * BLOCK_PULSES // n_pulses)


def _of_spectrograms(series: Array, statistic: Statistic, window_length: int) -> Array:
    return statistic(spectrogram_images(series, window_length, (IMAGE_SIDE, IMAGE_SIDE), "db"))


class _ImageDetector(SeriesDetector):
    """A statistic of each row's 200 x 200 dB spectrogram."""

    window_length: int | None

    def _on_images(self, X: Array, statistic: Statistic, min_windows: int) -> Statistic:
        length = min(128, max(1, X.shape[1] // 4))
        if self.window_length is not None:
            length = check_integer("window_length", self.window_length)
            check_pulses(X, length, min_windows)
        return partial(_of_spectrograms, statistic=statistic, window_length=length)

    def _block_rows(self, n_pulses: int) -> int:
        return min(8, super()._block_rows(n_pulses))


class RadonDetector(_ImageDetector):
    """Detect a straight line in each row's 200 x 200 dB spectrogram, by the Radon transform.

    Parameters
    ----------
    {common}
    window_length : int, optional
        Pulses in each Fourier transform: by default 128, or a quarter of a shorter row.
    max_sweep : float, default=0.12
        The greatest change of Doppler along the line, either way, in cycles per pulse.
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int | None = None,
        max_sweep: float = 0.12,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.window_length = window_length
        self.max_sweep = max_sweep

    def _make_statistic(self, X: Array) -> Statistic:
        max_sweep = check_real("max_sweep", self.max_sweep, 0.0, 1.0)
        return self._on_images(X, partial(radon_peak, max_sweep=max_sweep), min_windows=1)


class SobelDetector(_ImageDetector):
    """Detect a lasting edge across Doppler in each row's 200 x 200 dB spectrogram.

    Edges are averaged along time before the threshold, since a threshold on single pixels
    finds only strong targets.

    Parameters
    ----------
    {common}
    window_length : int, optional
        Pulses in each Fourier transform: by default 128, or a quarter of a shorter row.
    line_length : int, default=100
        The columns, out of 200, over which an edge must keep its Doppler.
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int | None = None,
        line_length: int = 100,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            pfa,
            cv=cv,
            pos_label=pos_label,
            ignore_label=ignore_label,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.window_length = window_length
        self.line_length = line_length

    def _make_statistic(self, X: Array) -> Statistic:
        line_length = check_integer("line_length", self.line_length, 1, IMAGE_SIDE)
        # In fewer windows, the nulls of the noise are lasting edges, and steeper than a target's.
        return self._on_images(X, partial(sobel_peak, line_length=line_length), min_windows=4)
