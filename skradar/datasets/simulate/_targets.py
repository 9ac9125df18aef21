"""Simulated targets for slow-time series."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import as_double, power_of, to_unit_power
from skradar._utils.channels import join_channels, real_if_so, split_channels
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.row_means import less_own_mean
from skradar._utils.validation import (
    Array,
    Seed,
    check_data,
    check_finite,
    check_integer,
    check_option,
    check_real,
    make_generator,
)

TARGETS = ("fixed", "unknown", "chirp", "micro")
FIXED_DOPPLER = 0.1537


def _draw_motion(kinds: Array, doppler: float | None, rng: np.random.Generator) -> Array:
    """Draw each row's phase, Doppler, sweep, FM deviation, FM cycles and FM phase: (6, n, 1)."""
    low = np.array([0.0, -0.4, -0.1, 0.01, 1.0, 0.0])
    high = np.array([1.0, 0.4, 0.1, 0.04, 4.0, 1.0])
    motion = rng.uniform(low, high, (len(kinds), 6)).T
    motion[1] = np.where(kinds == "fixed", FIXED_DOPPLER, motion[1]) if doppler is None else doppler
    motion[2] *= kinds == "chirp"
    motion[3] *= kinds == "micro"
    return motion[..., None]


def _phase(motion: Array, n_pulses: int) -> Array:
    """Integrate the Doppler of each row into its phase in radians, (n, n_pulses)."""
    start, doppler, sweep, deviation, n_cycles, fm_phase = motion
    pulse = np.arange(n_pulses)
    cycles = start + pulse * (doppler + sweep * pulse / (2 * n_pulses))
    if deviation.any():
        rate = 2 * np.pi * n_cycles / n_pulses
        cycles += deviation / rate * np.sin(rate * pulse + 2 * np.pi * fm_phase)
    return 2 * np.pi * cycles


def _background_power(channels: Array) -> float:
    """Return the mean power about the receiver's offset, which may drift from row to row."""
    if channels.shape[2] == 1:
        channels = channels.T
    n_pulses = channels.shape[2]
    power = np.mean(power_of(less_own_mean(as_double(channels))))
    return float(power * n_pulses / max(n_pulses - 1, 1))


def _draw_signatures(n_rows: int, n_channels: int, rng: np.random.Generator) -> Array:
    """Draw complex gains (n_rows, n_channels), of unit mean power, in no preferred direction."""
    if n_channels == 1:
        return np.ones((n_rows, 1))
    return to_unit_power(rng.normal(size=(n_rows, 2 * n_channels)).view(complex))


def inject_target(
    X: ArrayLike,
    snr_db: ArrayLike,
    *,
    target: str | Sequence[str] = "unknown",
    doppler: float | None = None,
    background_power: float | None = None,
    n_channels: int = 1,
    random_state: Seed = None,
) -> Array:
    """Add a target of constant amplitude and random phase to every row.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_pulses)
        The background. Real rows get a real target of the same power.
    snr_db : float or array-like of shape (n_samples,)
        The target's power per pulse over ``background_power``, in dB.
    target : {"fixed", "unknown", "chirp", "micro"} or a list of them, default="unknown"
        The motion, with Doppler in cycles per pulse. Rows take a list's kinds in turn.

        - "fixed": a tone at 0.1537.
        - "unknown": a tone, uniform in -0.4 to 0.4.
        - "chirp": as "unknown", with a linear sweep of up to 0.1 either way over the row.
        - "micro": as "unknown", with sinusoidal FM of deviation 0.01 to 0.04, and 1 to 4
          cycles per row.
    doppler : float, optional
        Replaces the Doppler above, in cycles per pulse.
    background_power : float, optional
        The power that ``snr_db`` refers to. By default, the mean power of all of X, less the
        receiver's offset, so that a row in a lull and a row in a spike get the same target.
    n_channels : int, default=1
        Polarisations or receivers in each row; columns are then pulse x channel, channel
        fastest. Each row's target gets a random signature across them, and ``snr_db`` is the
        mean over the channels.
    random_state : int, Generator or RandomState, optional
        The seed of the targets' motion and signature.

    Returns
    -------
    ndarray of shape (n_samples, n_pulses)
        A new array.

    Examples
    --------
    >>> import numpy as np
    >>> X = inject_target(np.zeros((1, 8), complex), 0.0, doppler=0.25, background_power=1.0)
    >>> int(np.abs(np.fft.fft(X[0])).argmax())
    2
    """
    series = check_data(X, ("series",), caller="inject_target").copy()
    n_samples, n_pulses = len(series), series.shape[1] // check_integer("n_channels", n_channels)
    if series.shape[1] % n_channels:
        raise ValueError(
            f"X has {series.shape[1]} columns, no multiple of n_channels={n_channels}."
        )
    kinds = np.atleast_1d(np.asarray(target))
    for kind in kinds.tolist() or [None]:
        check_option("target", kind, TARGETS)
    if doppler is not None:
        check_real("doppler, in cycles per pulse (Hz over the PRF),", doppler, -0.5, 0.5)
    snr = np.atleast_1d(np.asarray(snr_db, dtype=float))
    if snr.shape not in [(1,), (n_samples,)]:
        raise ValueError(
            f"snr_db must be one number or {n_samples}, one per row, but has shape {snr.shape}."
        )
    check_finite(snr, name="snr_db")
    if background_power is None:
        background_power = _background_power(split_channels(series, n_channels))
        if background_power == 0:
            raise ValueError(
                "X is all zeros or constant, so an SNR means nothing: pass background_power."
            )
    check_real("background_power", background_power, 0.0, strict=True)

    amplitude = np.broadcast_to(np.sqrt(background_power) * 10 ** (snr / 20), n_samples)
    rng = make_generator(random_state)
    motion = _draw_motion(np.resize(kinds, n_samples), doppler, rng)
    gains = amplitude[:, None] * _draw_signatures(n_samples, n_channels, rng)
    is_complex = np.iscomplexobj(real_if_so(series))
    for rows in block_slices(n_samples, rows_per_block(series.shape[1])):
        wave = gains[rows, :, None] * np.exp(1j * _phase(motion[:, rows], n_pulses))[:, None]
        series[rows] += join_channels(wave if is_complex else np.sqrt(2) * wave.real)
    return series
