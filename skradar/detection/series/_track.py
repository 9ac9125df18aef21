"""Evidence of a Doppler line in each row of series: steady, swept or wandering."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import fft

from skradar._utils.arrays import frames_of, sine_taper
from skradar._utils.channels import check_length, decorrelate, summed_power
from skradar._utils.parallel import BLOCK_VALUES, LARGE_BLOCK_VALUES, rows_per_block
from skradar._utils.validation import Array, check_integer, check_real
from skradar.detection.series._base import SeriesDetector, Statistic
from skradar.detection.series._chirp import dechirps
from skradar.detection.series._sinusoids import best_sinusoid, sinusoid_bank

# A track's state is its Doppler, in half bins, and its sweep over a frame, in steps of two bins.
TRACK_SWEEPS = np.arange(-4, 5)
# The SNR in a frame that the likelihood is built for. Results barely depend on it.
TRACK_FRAME_SNR = 4.0
# A line may fade and come back anywhere; this also keeps float32 clear of underflow.
TRACK_JUMP_CHANCE = 1e-6
# In fewer frames every track is nearly a sinusoid, and in more their sums outgrow int16.
SINUSOID_FRAMES = range(16, 129)
MAX_FIT = 63
# A sinusoid is a smooth track too, so rows that show no more than noise does need no search.
GATE_SIGMAS = 0.5
# In cycles per pulse, and in bins of a frame: the search grows with the cube of the latter.
MAX_DEVIATION, MAX_DEVIATION_BINS = 0.05, 5.5


@lru_cache(maxsize=8)
def _track_model(window_length: int) -> tuple[Array, Array, Array]:
    """Return the frames' filters, the chances of a change of sweep, and half a hop's drift."""
    taper = sine_taper(window_length)
    taper *= np.sqrt(4 * TRACK_FRAME_SNR) / np.linalg.norm(taper)
    filters = dechirps(window_length, 2 * TRACK_SWEEPS) * taper
    turns = np.exp(-0.5 * (TRACK_SWEEPS[:, None] - TRACK_SWEEPS) ** 2)
    n_bins = 2 * window_length
    source_bins = (np.arange(n_bins) - TRACK_SWEEPS[:, None]) % n_bins
    drift = source_bins + n_bins * np.arange(len(TRACK_SWEEPS))[:, None]
    return filters, (turns / turns.sum(axis=0)).astype(np.float32), drift


def _predict(belief: Array, turns: Array, drift: Array) -> Array:
    """Carry the chances of each state (n, n_sweeps, n_bins) on to the next frame."""
    belief = turns @ belief.reshape(len(belief), -1).take(drift, axis=1, mode="clip")
    return belief.reshape(len(belief), -1).take(drift, axis=1, mode="clip")


def _units(n_frames: int) -> float:
    """Small integers add up fastest. This many to one leave room for the longest sum."""
    return np.iinfo(np.int16).max / (MAX_FIT * n_frames)


def _follow_lines(channels: Array, window_length: int, keep: bool) -> tuple[Array, Array]:
    """Return each row's log likelihood of a wandering line and, to ``keep``, that of each state.

    The forward algorithm sums over every smooth track through half-overlapped frames. Within a
    frame the line is a chirp, integrated coherently; its phase between frames is unknown.
    """
    filters, turns, drift = _track_model(window_length)
    hop = window_length // 2
    spare = hop + -channels.shape[2] % hop
    padded = np.pad(decorrelate(channels), ((0, 0), (0, 0), (spare // 2, spare - spare // 2)))
    frames = np.moveaxis(frames_of(padded, window_length, hop), 2, 0)
    n_kept = len(frames) if keep and len(frames) in SINUSOID_FRAMES else 0
    kept = np.empty((len(channels), n_kept, *drift.shape), np.int16)
    units = _units(len(frames))
    belief = np.full((len(channels), *drift.shape), 1 / drift.size, np.float32)
    evidence = np.zeros(len(channels))
    for k, frame in enumerate(frames):
        # sqrt(x**2 + 4) - 2 is close to log I0(x), the likelihood of a line of unknown phase.
        fit = summed_power(fft.fft(frame[:, :, None] * filters, 2 * window_length))
        fit += 4 * channels.shape[1] ** 2
        np.sqrt(fit, out=fit)
        if n_kept:
            kept[:, k] = np.minimum(fit, MAX_FIT) * units
        # Only a strong line takes the exponential out of float32's range.
        spare_fit = np.maximum(fit.max(axis=(1, 2), keepdims=True) - 30, 0)
        if spare_fit.any():
            fit = np.maximum(fit - spare_fit, -10)
        belief *= np.exp(fit, out=fit)
        total = belief.sum(axis=(1, 2), keepdims=True)
        evidence += (spare_fit + np.log(total)).ravel()
        belief *= 1 / total
        belief += TRACK_JUMP_CHANCE / drift.size
        belief = _predict(belief, turns, drift)
    return evidence, kept


def _periodic_evidence(kept: Array, max_cycles: float) -> Array:
    _, n_frames, _, n_bins = kept.shape
    deviation = min(MAX_DEVIATION * n_bins, 2 * MAX_DEVIATION_BINS)
    bank = sinusoid_bank(n_frames, max_cycles, deviation, int(TRACK_SWEEPS[-1]))
    return best_sinusoid(kept, *bank) / _units(n_frames)


@lru_cache(maxsize=8)
def _in_noise(shape: tuple[int, int], window_length: int, max_cycles: float) -> tuple[float, float]:
    """Return the evidence that earns a search of sinusoids, and how far theirs lies below it."""
    size = (
        int(np.clip(rows_per_block(shape[1], 2 * BLOCK_VALUES), 16, 64)),
        shape[0],
        2 * shape[1],
    )
    noise = np.random.default_rng(0).normal(size=size).view(complex)
    wandering, kept = _follow_lines(noise, window_length, keep=True)
    handicap = np.mean(wandering - _periodic_evidence(kept, max_cycles))
    return wandering.mean() + GATE_SIGMAS * wandering.std(), handicap


def track_evidence(channels: Array, window_length: int, max_cycles: float = 0.0) -> Array:
    """Return each row's log likelihood of a wandering line, up to a constant.

    Sinusoids are far fewer than all smooth tracks, so a search of them alone finds a weaker line.
    With ``max_cycles``, each of the two kinds gets about half of the false alarms.
    """
    evidence, kept = _follow_lines(channels, window_length, keep=max_cycles > 0)
    if kept.size:
        gate, handicap = _in_noise(channels.shape[1:], window_length, max_cycles)
        rows = evidence > gate
        periodic = _periodic_evidence(kept[rows], max_cycles) + handicap
        evidence[rows] = np.logaddexp(evidence[rows], periodic)
    return evidence


class TrackDetector(SeriesDetector):
    """Detect a line whose Doppler wanders, by its likelihood summed over all smooth tracks.

    It expects a white background: in coloured or spiky clutter, put `ClutterWhitener` before it.

    Parameters
    ----------
    pfa : float, default=1e-3
        False alarm probability per row. ``fit`` sets the threshold on the negatives, or on every
        row when there are no labels.
    window_length : int, default=128
        Pulses integrated coherently, at least 8. The line's Doppler may change by up to
        8 / window_length**2 cycles per pulse with each pulse: a longer window finds a weaker
        line, and a shorter one follows a livelier line.
    max_cycles : float, default=0.0
        Also search Doppler that swings as a sinusoid, as rotation and vibration make it, with up
        to this many cycles in a row and a deviation of up to 0.05 cycles per pulse, or
        5.5 / window_length if that is less. That finds such a line about 1 dB weaker, in half
        as much time again. It applies to rows of 8 to 64 windows.
    n_channels : int, default=1
        Polarisations or receivers in each row. Columns are then pulse x channel, channel fastest.
    remove_offset : "auto", bool, complex or array-like of shape (n_channels,), default="auto"
        True takes off each row's own mean: the receiver's offset however it drifts, and with it a
        target that has no Doppler. A number is a known offset to subtract instead, and False is
        for centred data. "auto" is True, unless labels show such targets and a steady offset.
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
    ChirpDetector : A line that sweeps at a steady rate.
    FusionDetector : Several statistics at once, for a target of unknown kind.

    References
    ----------
    .. [1] R. L. Streit and R. F. Barrett, "Frequency line tracking using hidden Markov models",
       IEEE Transactions on Acoustics, Speech, and Signal Processing 38(4), 586-598, 1990.
    .. [2] L. Stankovic, M. Dakovic, T. Thayaparan and V. Popovic-Bugarin, "Inverse Radon
       transform-based micro-Doppler analysis from a reduced set of observations", IEEE
       Transactions on Aerospace and Electronic Systems, 2015.

    Examples
    --------
    >>> from skradar.datasets import make_sea_clutter
    >>> detector = TrackDetector(pfa=0.02, window_length=32)
    >>> detector = detector.fit(make_sea_clutter(100, 256, random_state=0))
    >>> detector.predict(make_sea_clutter(3, 256, target="micro", snr_db=0, random_state=1))
    array([1, 1, 1])
    """

    def __init__(
        self,
        pfa: float = 1e-3,
        *,
        window_length: int = 128,
        max_cycles: float = 0.0,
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
        self.max_cycles = max_cycles

    def _make_statistic(self, n_pulses: int) -> Statistic:
        check_length(n_pulses, check_integer("window_length", self.window_length, 8))
        max_cycles = check_real("max_cycles", self.max_cycles, 0.0, 16.0)
        return partial(track_evidence, window_length=self.window_length, max_cycles=max_cycles)

    def _block_rows(self, n_pulses: int) -> int:
        # Frames are taken one at a time, so the window sets what must fit in the cache.
        return min(
            rows_per_block(16 * self.window_length),
            rows_per_block(64 * n_pulses, LARGE_BLOCK_VALUES),
        )
