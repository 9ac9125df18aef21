"""Evidence of a Doppler line in each row of series: steady, swept or wandering."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from skradar._utils.arrays import frames_of
from skradar._utils.channels import check_length, decorrelate
from skradar._utils.parallel import BLOCK_VALUES, LARGE_BLOCK_VALUES, rows_per_block
from skradar._utils.validation import Array, check_integer, check_real
from skradar.detection.series._base import SeriesDetector, Statistic
from skradar.detection.series._sinusoids import best_sinusoid, sinusoid_bank
from skradar.detection.series._sweeps import MARGIN, SWEEPS, count_frames, mix_by_row, swept_powers

# The SNR in a frame that the likelihood is built for. Results barely depend on it.
TRACK_FRAME_SNR = 4.0
# A line may fade and come back anywhere; this also keeps float32 clear of underflow.
TRACK_JUMP_CHANCE = 1e-6
# In fewer frames every track is nearly a sinusoid, and in more their sums outgrow int16.
SINUSOID_FRAMES = range(16, 129)
MAX_FIT, SAFE_FIT = 63, 60
# A sinusoid is a smooth track too. So rows need no search if they show no more than noise does,
# or a line beyond all doubt.
GATE_SIGMAS = (0.5, 12.0)
# In cycles per pulse, and in bins of a frame: the search grows with the cube of the latter.
MAX_DEVIATION, MAX_DEVIATION_BINS = 0.05, 5.5


def _beliefs(shape: tuple[int, int, int]) -> tuple[Array, Array]:
    """Return ones (n_sweeps, n_rows, n_bins), and a view of them after half a hop's drift."""
    size, reach = shape[1] * shape[2], SWEEPS[-1]
    memory = np.ones(shape[0] * size + 2 * reach, np.float32)
    # Each sweep starts one half bin earlier than the one before it.
    drifted = frames_of(memory[2 * reach :], size, size - 1)[: len(SWEEPS)]
    return memory[reach:-reach].reshape(shape), drifted.reshape(-1, *shape[1:])


def _units(n_frames: int) -> float:
    """Small integers add up fastest. This many to one leave room for the longest sum."""
    return np.iinfo(np.int16).max / (MAX_FIT * n_frames)


def _follow_lines(channels: Array, window_length: int, keep: bool) -> tuple[Array, Array]:
    """Return each row's log likelihood of a wandering line and, to ``keep``, that of each state.

    The forward algorithm sums over every smooth track through half-overlapped frames. Within a
    frame the line is a chirp, integrated coherently; its phase between frames is unknown.
    """
    n_rows, n_channels, n_pulses = channels.shape
    n_frames = count_frames(n_pulses, window_length)
    n_bins, reach = 2 * window_length, 2 * SWEEPS[-1]
    shape = len(SWEEPS), n_rows, n_bins + 2 * MARGIN
    inner = np.s_[..., MARGIN:-MARGIN]
    n_kept = n_frames if keep and n_frames in SINUSOID_FRAMES else 0
    kept = np.empty((n_kept, *shape), np.int16)
    turns = np.exp(-0.5 * (SWEEPS[:, None] - SWEEPS) ** 2)
    # A last row adds up the sweeps.
    turns = np.vstack([turns / turns.sum(axis=0), np.ones(len(SWEEPS))]).astype(np.float32)
    belief, on_the_way = _beliefs(shape)
    turned, prior = _beliefs((len(turns), *shape[1:]))
    totals, spare_fits = np.empty((n_frames + 1, n_rows, 1), np.float32), np.zeros(n_rows)
    totals[0] = len(SWEEPS) * n_bins
    powers = swept_powers(decorrelate(channels), window_length, 4 * TRACK_FRAME_SNR)
    for k, fit in enumerate(powers):
        # sqrt(x**2 + 4) - 2 is close to log I0(x), the likelihood of a line of unknown phase.
        fit += 4 * n_channels**2
        np.sqrt(fit, out=fit)
        # Only a strong line takes the exponential out of float32's range.
        is_strong = fit.max() > SAFE_FIT
        if n_kept:
            clipped = np.minimum(fit, MAX_FIT) if is_strong else fit
            np.multiply(clipped, _units(n_frames), out=kept[k], casting="unsafe")
        if is_strong:
            spare = np.maximum(fit.max(axis=0)[inner].max(axis=1, keepdims=True) - SAFE_FIT, 0)
            fit -= spare
            np.clip(fit, -10, SAFE_FIT + 1, out=fit)
            spare_fits += spare[:, 0]
        np.multiply(prior, 1 / totals[k], out=belief)
        belief += TRACK_JUMP_CHANCE / (len(SWEEPS) * n_bins)
        belief *= np.exp(fit, out=fit)
        # Doppler wraps as far as a hop can drift. What lies beyond must not grow.
        belief[..., MARGIN - reach : MARGIN] = belief[..., -MARGIN - reach : -MARGIN]
        belief[..., -MARGIN : reach - MARGIN] = belief[..., MARGIN : MARGIN + reach]
        belief[..., : MARGIN - reach] = belief[..., reach - MARGIN :] = 0
        mix_by_row(turns, on_the_way, turned)
        turned[-1][inner].sum(axis=1, keepdims=True, out=totals[k + 1])
    evidence = np.log(totals[1:, :, 0].T, dtype=float, order="C").sum(axis=1) + spare_fits
    return evidence, kept[inner].transpose(2, 0, 1, 3)


def _periodic_evidence(kept: Array, max_cycles: float) -> Array:
    _, n_frames, _, n_bins = kept.shape
    deviation = min(MAX_DEVIATION * n_bins, 2 * MAX_DEVIATION_BINS)
    bank = sinusoid_bank(n_frames, max_cycles, deviation, int(SWEEPS[-1]))
    return best_sinusoid(kept, *bank) / _units(n_frames)


@lru_cache(maxsize=8)
def _in_noise(shape: tuple[int, int], window_length: int, max_cycles: float) -> tuple[Array, float]:
    """Return the evidence that earns a search of sinusoids, and how far theirs lies below it."""
    size = (
        int(np.clip(rows_per_block(shape[1], 2 * BLOCK_VALUES), 16, 64)),
        shape[0],
        2 * shape[1],
    )
    noise = np.random.default_rng(0).normal(size=size).view(complex)
    wandering, kept = _follow_lines(noise, window_length, keep=True)
    handicap = np.mean(wandering - _periodic_evidence(kept, max_cycles))
    return wandering.mean() + wandering.std() * np.array(GATE_SIGMAS), handicap


def track_evidence(channels: Array, window_length: int, max_cycles: float = 0.0) -> Array:
    """Return each row's log likelihood of a wandering line, up to a constant.

    Sinusoids are far fewer than all smooth tracks, so a search of them alone finds a weaker line.
    With ``max_cycles``, each of the two kinds gets about half of the false alarms.
    """
    evidence, kept = _follow_lines(channels, window_length, keep=max_cycles > 0)
    if kept.size:
        (low, high), handicap = _in_noise(channels.shape[1:], window_length, max_cycles)
        rows = (evidence > low) & (evidence < high)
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
        # Frames are taken one at a time, and each call must outlast a hand-over of the lock.
        return min(
            rows_per_block(18 * (self.window_length + MARGIN), 6 * BLOCK_VALUES),
            rows_per_block(16 * n_pulses, LARGE_BLOCK_VALUES),
        )
