"""Strong targets that have earned clutter axes of their own.

A convoy's echoes in tapered or oversampled range, or the sidelobes of one target between two cells,
fill as many cells as clutter does. But they are few resolution cells, raise a single direction, and
move.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import maximum_filter1d

from skradar._utils.arrays import energy_of, power_of
from skradar._utils.covariance import power_off_axes
from skradar._utils.training import Training
from skradar._utils.validation import Array

# Below this redundancy, only the sidelobes of a peak with this leverage get into the covariance.
_MIN_REDUNDANCY, _MIN_LEVERAGE = 1.3, 0.3
# The strongest third of the cells over the others, in mean power. Gaussian cells give 5.
_MIN_CONTRAST = 20.0
# A peak over the mean of those others, which Gaussian cells reach once in 1e8.
_PEAK = 40.0
_MAX_RESOLUTION_CELLS = 20
# In so many pulses, one tone explains this share of a strong, steady target, and seldom of clutter.
_TONE_PULSES, _PURE, _NEARLY_PURE = 8, 0.97, 0.87
_MOST_TONES = 6


class Mover(NamedTuple):
    """The peaks of one dwell's convoy."""

    dwell: int
    cells: Array
    echoes: Array  # (len(cells), n_columns): its part of those cells
    excess: Array  # each cell's power over the least that makes a peak


def _lone_direction(weights: Array, redundancy: float) -> tuple[Array, float] | None:
    """Return the cells' amplitudes in a direction that a third of them raise, and the rest's power.

    Clutter that is spiky, or in a patch, raises a second direction too, and gives None.
    """
    n_cells, n_axes = weights.shape
    n_hot = n_cells // 3
    power = power_of(weights[:, :-1])
    # An axis that targets hold stands out from its own median, however weak it is in the whole.
    power = (power / (np.median(power, axis=0) + 1e-30)).max(axis=1)
    for _ in range(3):
        hot, quiet = np.split(weights[np.argsort(-power)], [n_hot])
        above, below = (part.conj().T @ part / len(part) for part in (hot, quiet))
        contrasts, filters = eigh(above, below + 1e-12 * np.trace(above).real * np.eye(n_axes))
        amplitudes = weights @ filters[:, -1]
        power = power_of(amplitudes)
    fill = np.sqrt((n_axes - 1) * redundancy / n_hot)
    chance = 1.5 * ((1 + fill) / max(1 - fill / np.sqrt(2), 0.5)) ** 2
    if contrasts[-1] < _MIN_CONTRAST * max(contrasts[-2], 1) or contrasts[-2] > chance:
        return None
    return amplitudes, float(np.sort(power)[:-n_hot].mean())


def _is_static(rows: Array) -> Array:
    return np.abs(rows.sum(axis=-1)) ** 2 > 0.5 * rows.shape[-1] * np.vecdot(rows, rows).real


def _tones(rows: Array) -> tuple[Array, Array]:
    """Return the share of each row's power that one tone explains, and its turn for each pulse."""
    spectra = power_of(np.fft.fft(rows, 32 * rows.shape[1]))
    turns = np.exp(2j * np.pi * spectra.argmax(axis=1) / spectra.shape[1])
    return 32 * spectra.max(axis=1) / spectra.sum(axis=1), turns


def _signature(amplitudes: Array, rows: Array, redundancy: float) -> Array:
    """Return the row that cells hold in these amplitudes, less what clutter lends it by chance."""
    energy = power_of(amplitudes).sum()
    signature = amplitudes.conj() @ rows / energy
    _, sizes, axes = np.linalg.svd(rows - np.outer(amplitudes, signature), full_matrices=False)
    weights = axes.conj() @ signature
    is_chance = power_of(weights) * energy * len(rows) < 8 * redundancy * sizes**2
    is_clutter = sizes > 3 * np.median(sizes)
    return signature - (weights * is_chance * is_clutter) @ axes


def _convoy(
    weights: Array, rows: Array, gain: Array, redundancy: float
) -> Iterator[tuple[Array, float]]:
    """Yield what `_lone_direction` finds, if that is a few moving targets.

    ``gain`` has levelled the cells.
    """
    if found := _lone_direction(weights, redundancy):
        power = power_of(found[0])
        is_wide = power.sum() ** 2 > _MAX_RESOLUTION_CELLS * redundancy * (power @ power)
        signature = _signature(found[0], rows, redundancy)
        # Near-range clutter may be little more than one cell, which wraps round to the last.
        is_first = min(top := np.argmax(power / gain**2), len(rows) - top) <= redundancy
        is_near = is_first and _tones(signature[None])[0][0] < _NEARLY_PURE
        if not (is_wide or is_near or _is_static(signature)):
            yield found


def without_tones(stack: Array) -> Array:
    """Project each dwell off its strongest cell, as long as that is a pure, moving tone."""
    if stack.shape[2] < _TONE_PULSES or stack.dtype.kind != "c":
        return stack
    stack = stack / max(np.abs(stack).max(), 1e-300)
    for _ in range(_MOST_TONES):
        tops = stack[np.arange(len(stack)), energy_of(stack).argmax(axis=1)]
        if not (is_tone := (_tones(tops)[0] > _PURE) & ~_is_static(tops)).any():
            break
        units = (tops[is_tone] / np.linalg.norm(tops[is_tone], axis=1, keepdims=True))[:, None]
        stack[is_tone] -= stack[is_tone] @ units.conj().mT * units
    return stack


def _crowd(
    weights: Array, rows: Array, gain: Array, redundancy: float
) -> Iterator[tuple[Array, float]]:
    """Yield the same for each of several steady tones."""
    if rows.shape[1] < _TONE_PULSES:
        return
    leverage, reach = np.vecdot(weights, weights).real, 2 * int(redundancy) + 1
    has_axis = (leverage == maximum_filter1d(leverage, reach)) & (leverage * redundancy > 0.3)
    # Levelling raises a target's sidelobes where the background is lower, which hides its leverage.
    power = energy_of(rows) / gain**2
    is_top = power == maximum_filter1d(power, 4 * reach + 1)
    cells = np.flatnonzero((has_axis | is_top) & ~_is_static(rows))
    purity, turns = _tones(rows[cells])
    # Spikes of narrow clutter are nearly tones too, but all at one Doppler: the purer, the more so.
    is_tone = has_axis[cells] & (purity > _NEARLY_PURE)
    if np.count_nonzero(is_tone) < 3 or abs(turns[is_tone].mean()) > 0.95:
        is_tone[:] = False
    for least, apart in [(_PURE, 0.75), (0.995, 2 / rows.shape[1])]:
        if len(pure := turns[purity > least]) and np.abs(pure - pure[:, None]).max() > apart:
            is_tone |= purity > _PURE
    for cell in cells[is_tone]:
        amplitudes = weights @ weights[cell].conj()
        power = power_of(amplitudes)
        plain = power * (gain[cell] / gain) ** 2
        quiet = np.sort([power, plain])[:, : -len(rows) // 3].mean(axis=1).min()
        # The other tones have a part in this direction too.
        is_own = (np.abs(np.arange(len(rows)) - cell) <= 2 * reach) & (plain > 0.1 * plain[cell])
        yield amplitudes * is_own, float(quiet)


def find_movers(stack: Array, training: Training) -> Iterator[Mover]:
    """Yield the targets that each dwell's clutter axes hold. ``training`` may lack some columns."""
    levelled, gain, _, covariance, noise, repeats = training
    ranks = covariance.rank[:, 0, 0] * (noise[:, 0, 0] > 0)
    is_likely = repeats[:, 0] > _MIN_REDUNDANCY
    if np.any(ranks * ~is_likely):
        leverage = power_off_axes(levelled, covariance, covariance.rank)[1]
        is_likely |= leverage.max(axis=1) > _MIN_LEVERAGE
        is_likely |= leverage.max(axis=1) > _PEAK * np.median(leverage, axis=1)
    for dwell in np.flatnonzero((ranks > 0) & is_likely):
        live, redundancy = np.flatnonzero(levelled[dwell].any(axis=1)), repeats[dwell, 0]
        n_axes = ranks[dwell] + 1
        if len(live) < 1.5 * n_axes * redundancy + 12:
            continue
        weights = levelled[dwell, live] @ covariance.whitening(1.0)[dwell, :, :n_axes]
        to_noise = gain[dwell, live] / noise[dwell]
        rows = stack[dwell, live] * to_noise
        inputs = weights, rows, gain[dwell, live, 0], redundancy
        for amplitudes, quiet in chain(_convoy(*inputs), _crowd(*inputs)):
            power = power_of(amplitudes)
            signature = _signature(amplitudes, rows, redundancy)
            excess = power / (_PEAK * max(quiet, 0.5 / power_of(signature).sum()))
            power /= gain[dwell, live, 0] ** 2
            # Without a taper, sidelobes fall smoothly, so they are compared with farther cells.
            reach = int(redundancy) if redundancy > _MIN_REDUNDANCY else 16
            height = power / (maximum_filter1d(power, 2 * reach + 1, mode="wrap") + 1e-300)
            # Sidelobes stay suppressed.
            cells = np.flatnonzero((excess > 1) & (height > 0.1))
            if not len(cells):
                continue
            echoes = np.outer(amplitudes[cells], signature)
            yield Mover(int(dwell), live[cells], echoes / to_noise[cells], excess[cells])
