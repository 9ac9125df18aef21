"""Tell echoes that have lost their phase, which are refused, from mixtures of positive sources."""

import numpy as np

from skradar._utils.sample_kind import as_real, check_amplitudes, lost_phase
from skradar._utils.validation import Array

_VALUES_READ, _ROWS_GLANCED = 2**14, 512
# A smaller mixture may look like pulses by the chance of its mixing.
_MIN_SIZE = 3500  # Rows times the square of the columns, of which it takes four.
# How far the 5th percentile of Rayleigh magnitudes lies under their median, and the 95th over it.
_FADE, _PEAK = np.log(np.log(0.5) / np.log(0.95)) / 2, np.log(np.log(0.05) / np.log(0.5)) / 2


def check_coherent(data: Array, adapting: bool, caller: str) -> None:
    """Refuse echoes or a stack of powers, magnitudes or decibels.

    Input for fitted filters is more likely a mixture, so it takes more signs to refuse that.
    """
    n_columns = data.shape[-1]
    is_telling = n_columns > 1 if adapting else n_columns > 3 and data.size * n_columns > _MIN_SIZE
    if not is_telling or (not adapting and _is_plainly_mixed(data)):
        return
    if (scale := lost_phase(data)) is None:
        return
    rows = data if data.ndim == 2 else np.concatenate(data[: 1 + 400 // data.shape[1]])
    rows = rows[:: -(-rows.size // _VALUES_READ)]
    rows = as_real(rows[rows.all(axis=1)]).astype(float)
    with np.errstate(all="ignore"):
        logs = np.log(10) / 20 * rows if scale == "db" else np.log(rows) / (1 + (scale == "power"))
        if len(logs) < 8 or not _has_one_law(logs, is_steady=not adapting):
            return
        if not _sign_of_fades(logs) > (-0.25 if adapting and n_columns > 3 else 0.15):
            return
        if not (adapting or _is_rayleigh_or_shared(logs, scale)):
            return
    remedy = " If X is a mixture, and no detector follows, set ghost_rate=None."
    check_amplitudes(data, caller, remedy=remedy)


def _is_plainly_mixed(data: Array) -> bool:
    """Say at a glance whether real columns differ as no pulses do. Most mixtures stop here."""
    if data.ndim > 2 or data.dtype.kind == "c":
        return False
    rows = data[:: -(-len(data) // _ROWS_GLANCED)].astype(float)
    weights, chance = np.full(len(rows), 1 / len(rows)), 8 / len(rows) ** 0.5

    def differ(values: Array) -> bool:
        spreads = np.sqrt(weights.dot(np.square(values - weights.dot(values)))).tolist()
        changes = weights.dot(np.abs(values[:, 1:] - values[:, :-1])).tolist()
        unlike = max(spreads) / (1.25 + chance) > min(spreads)
        return bool(unlike or max(changes) / (1.1 + chance) > min(changes))

    with np.errstate(all="ignore"):
        means = weights.dot(rows).tolist()
        variance = (float(np.vdot(rows, rows)) / len(rows) - sum(m * m for m in means)) / len(means)
        if max(means) - min(means) > (0.25 + chance) * abs(variance) ** 0.5:
            return True
        if rows.min() < 0:  # These could only be decibels, which spread by five or more.
            return variance < 4 or differ(rows)
        return differ(rows) and differ(np.log(rows))


def _has_one_law(logs: Array, *, is_steady: bool) -> bool:
    """Say whether the columns are as alike as pulses, which those of a mixture are not."""
    spreads, changes = logs.std(axis=0), np.abs(np.diff(logs))
    alike = np.corrcoef(changes[1:].ravel(), changes[:-1].ravel())[0, 1]
    error, changes = np.sqrt((1 + 4 * max(alike, 0)) / len(logs)), changes.mean(axis=0)
    unlike = max(np.ptp(logs.mean(axis=0)), np.ptp(spreads)) / spreads.min()
    is_uneven = is_steady and changes.max() > (1.1 + 6 * error) * changes.min()
    return bool(unlike < 0.25 + 4 * error and not is_uneven)


def _sign_of_fades(logs: Array) -> float:
    """Return a score, above zero if neighbouring columns now and then differ far more than usual.

    Those of a positive mixture keep within a fixed ratio. In Gaussian echoes of any level and
    correlation, ``sinh`` of the log ratio follows Student's law with two degrees of freedom.
    """
    sizes = np.sort(np.sinh(np.abs(np.diff(logs))), axis=None)
    n_rare = 1 + len(sizes) // 500
    # Fades come in pairs of changes, and chance may give fewer.
    chance = min((n_rare + 5 * n_rare**0.5) / len(sizes), 0.2)
    tail = sizes[-n_rare] / sizes[len(sizes) * 4 // 5] * np.sqrt(2 * chance) / 0.75
    # The odd one out in a row is a fade, or else a source.
    residuals = logs - np.median(logs, axis=1, keepdims=True)
    skew = np.sum(residuals**3) / np.sum(np.abs(residuals) ** 3)
    return float(np.log(tail) - 0.8 * skew)


def _is_rayleigh_or_shared(logs: Array, scale: str) -> bool:
    """Say whether the values fade as deeply as echoes do, and are no sources as yet unmixed."""
    low, median, high = np.quantile(logs, [0.05, 0.5, 0.95])
    error, centred = 1 / np.sqrt(logs.size), logs - logs.mean()
    if np.mean(centred[:, 1:] * centred[:, :-1]) > (0.02 + 3 * error) * centred.var():
        return bool(median - low > (0.85 - 3 * error) * _FADE)
    # White powers are exponential sources too. Separated, they are lopsided, which CFAR refuses.
    if scale == "power" and len(logs) > 200:
        return False
    return bool(max(abs(median - low - _FADE) / 3, abs(high - median - _PEAK)) < 0.01 + 2.5 * error)
