"""Turn sea clutter into white noise, so that a coherent search can follow.

Clutter in a time-frequency cell is modelled as ``texture(t) * spectrum(f) + noise``. Dividing
each cell by that power is the optimal filter for a weak target, which favours the lulls.
"""

from functools import lru_cache, reduce

import numpy as np
from scipy import fft

from skradar._utils.arrays import (
    POWER_FLOOR,
    frames_of,
    power_of,
    sine_taper,
    to_unit_power,
    wrap_ends,
    wrapped_mean,
)
from skradar._utils.channels import decorrelate
from skradar._utils.validation import Array

# Limiter knees, over a row's median power. The last leaves the row as it is.
KNEES = (0.03, 0.1, 0.3, 1.0, 3.0, np.inf)
# A limiter also clips a target that is not very weak, so the gentlest within 0.2 dB is taken.
KNEE_TOLERANCE = 0.046
# A line fills up to four bins, so a median over these many ignores it and keeps the clutter.
MEDIAN_BINS = 11
SMOOTHING_BINS = 5
NOISE_QUANTILE = 0.1


def limiter_gain(series: Array, knee: float) -> Array:
    """Return each pulse's weight, which falls once its power passes ``knee`` medians."""
    if np.isinf(knee):
        return np.ones(series.shape, np.float32)
    power = power_of(series)
    level = np.float32(knee) * (np.median(power, axis=1, keepdims=True) + POWER_FLOOR)
    return level / (power + level)


def _stft(series: Array, window_length: int) -> Array:
    """Return spectra (n, n_frames, window_length) of half-overlapped frames, ends included."""
    hop = window_length // 2
    padded = np.pad(series, ((0, 0), (hop, hop + -series.shape[1] % hop)))
    frames = frames_of(padded, window_length, hop) * sine_taper(window_length).astype(np.complex64)
    return fft.fft(frames, overwrite_x=True)


@lru_cache(maxsize=4)
def _constant(n_pulses: int, window_length: int) -> Array:
    return _stft(np.ones((1, n_pulses), np.float32), window_length)


def _relative_power(spectra: Array, n_pulses: int) -> Array:
    """Return the power of `_stft`'s cells, with a mean of one in each row."""
    # Frames at the ends are partly empty, and must not pass for lulls.
    power = power_of(spectra)
    power /= power_of(_constant(n_pulses, spectra.shape[2])).mean(axis=2, keepdims=True)
    mean = power.mean(axis=(1, 2), keepdims=True)
    power /= np.where(mean > 0, mean, 1)
    power += POWER_FLOOR
    return power


def _synthesise(spectra: Array, n_pulses: int) -> Array:
    hop = spectra.shape[2] // 2
    frames = fft.ifft(spectra, overwrite_x=True)
    frames *= sine_taper(2 * hop).astype(np.complex64)
    return (frames[:, 1:, :hop] + frames[:, :-1, hop:]).reshape(len(frames), -1)[:, :n_pulses]


def _median_over_doppler(values: Array) -> Array:
    """A running median along the last axis, which wraps."""
    reach = min(MEDIAN_BINS, values.shape[-1]) // 2
    padded = wrap_ends(values, reach)
    # Comparisons of whole shifted arrays are many times faster than scipy's filter.
    flat, size = np.append(padded, padded.flat[: 3 * reach]), padded.size
    ordered: list[Array] = []
    for shift in range(reach):
        highest = flat[shift : shift + size + reach + 1]
        for k, other in enumerate(ordered):
            ordered[k], highest = np.minimum(other, highest), np.maximum(other, highest)
        ordered.append(highest)
    # The sorted bins before the centre, against the reversed ones after it, split into halves.
    pairs = [(low[:size], high[-size:]) for low, high in zip(ordered, ordered[::-1], strict=True)]
    lower = reduce(np.maximum, (np.minimum(*pair) for pair in pairs))
    upper = reduce(np.minimum, (np.maximum(*pair) for pair in pairs))
    median = np.minimum(np.maximum(flat[reach : reach + size], lower), upper)
    return median.reshape(padded.shape)[..., : values.shape[-1]]


def _smooth_without_lines(ratio: Array) -> Array:
    return wrapped_mean(_median_over_doppler(ratio), SMOOTHING_BINS)


def learn_clutter(series: Array, window_length: int, *, is_real: bool) -> tuple[float, Array]:
    """Return the best limiter knee for target-free rows, and their spectrum after it.

    The best knee gives a weak tone the highest SNR in dB, averaged over Doppler. So it limits
    hard in white spiky clutter, and not at all where distortion would fill the quiet bands.
    """
    candidates = []
    for knee in KNEES:
        gain = limiter_gain(series, knee)
        # The limiter's mean slope is the amplitude that a weak target keeps.
        slope = np.mean(gain * (2 * gain - 1) if is_real else gain * gain, axis=1)
        limited = series * gain
        spectra = _relative_power(_stft(limited, window_length), series.shape[1]).mean(axis=1)
        noise = spectra * (power_of(limited).mean(axis=1, keepdims=True) + POWER_FLOOR**2)
        log_snr = np.log(slope**2 + POWER_FLOOR**2).mean() - np.log(noise).mean()
        candidates.append((log_snr, knee, spectra.mean(axis=0)))
    best = max(log_snr for log_snr, *_ in candidates)
    return [
        (knee, spectrum)
        for log_snr, knee, spectrum in candidates
        if log_snr >= best - KNEE_TOLERANCE
    ][-1]


def _inverse_clutter_power(power: Array, spectrum: Array) -> Array:
    """Fit each row's model by maximum likelihood, from ``spectrum``, and return 1 / power."""
    typical_noise = np.quantile(spectrum, NOISE_QUANTILE).astype(np.float32)
    quiet = spectrum <= typical_noise
    ratio = power[..., quiet].mean(axis=1) / spectrum[quiet]
    noise = typical_noise * np.median(ratio, axis=1)[:, None, None] + POWER_FLOOR
    shape = np.maximum(spectrum - typical_noise, typical_noise / 10)
    shape, floor = np.broadcast_arrays(shape, noise)
    texture = np.ones((*power.shape[:2], 1), np.float32)

    def inverse_power() -> Array:
        # A product of matrices is quicker than two broadcasts.
        return 1 / (np.dstack([texture, np.ones_like(texture)]) @ np.hstack([shape, floor]))

    # Multiplicative updates, as in Itakura-Saito NMF. More of them would fit the target too.
    for unknown in ("shape", "texture", "texture") * 2:
        inverse = inverse_power()
        excess = power * inverse
        excess *= inverse
        if unknown == "shape":
            shape = shape * _smooth_without_lines((texture.mT @ excess) / (texture.mT @ inverse))
        else:
            texture = texture * (excess @ shape.mT) / (inverse @ shape.mT) + POWER_FLOOR
    inverse = inverse_power()
    # A real sea's spectrum also changes within a row. The local level is noisy, so it counts half.
    residual = power * inverse
    residual = np.concatenate([residual[:, :1], residual, residual[:, -1:]], axis=1)
    local = _median_over_doppler(residual[:, :-2] + residual[:, 1:-1] + residual[:, 2:])
    return 3 * inverse / (3 + local)


def whiten_clutter(unit: Array, knee: float, spectrum: Array, *, own_mean: bool) -> Array:
    """Turn complex64 rows of unit power into ones whose clutter is flat in Doppler.

    With ``own_mean``, each row's mean was taken for an offset, and is estimated anew.
    """
    gain = None if np.isinf(knee) else limiter_gain(unit, knee)
    spectra = _stft(unit if gain is None else unit * gain, len(spectrum))
    power = _relative_power(spectra, unit.shape[1])
    weight = _inverse_clutter_power(power, spectrum)
    if own_mean:
        # Spikes rule a plain mean, whose error would be a tone in the lulls: weigh it likewise.
        constant = (
            _constant(unit.shape[1], len(spectrum))
            if gain is None
            else _stft(gain * gain, len(spectrum))
        )
        weighted = (constant * weight).reshape(len(unit), -1)
        fits = [np.vecdot(weighted, z.reshape(len(z), -1)) for z in (spectra, constant)]
        spectra -= (fits[0] / fits[1])[:, None, None] * constant
    # Level the bands by what the model predicts, since their own power holds the target.
    level = weight.mean(axis=1, keepdims=True)
    level *= _smooth_without_lines(np.mean(power * weight * weight, axis=1, keepdims=True) / level)
    spectra *= weight / np.sqrt(level)
    whitened = _synthesise(spectra, unit.shape[1])
    return to_unit_power(whitened - whitened.mean(axis=1, keepdims=True) if own_mean else whitened)


def separate_channels(channels: Array) -> Array:
    """Decorrelate each row's channels, and gather correlated clutter in the first of them.

    The others are then left with little but noise, in which a target stands out at any Doppler.
    """
    unit = decorrelate(channels)
    if unit.shape[1] == 1:
        return unit
    lagged = np.vecdot(unit[:, None, :, :-1], unit[:, :, None, 1:])
    return np.linalg.svd(lagged if np.iscomplexobj(channels) else lagged.real)[0].conj().mT @ unit
