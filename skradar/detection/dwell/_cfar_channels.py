"""How many independent channels a set of correlated ones is worth, in false alarms."""

import numpy as np
from scipy.special import erf

from skradar._utils.arrays import spread_evenly
from skradar._utils.cfar_law import averaging_factor
from skradar._utils.validation import Array, as_numeric
from skradar.detection.dwell._cfar_plan import Plan

# Channels that correlate less than this alarm independently.
_LEAST_LINK = 0.35


def squared_links(stack: Array) -> Array:
    """Return the squared correlation of the channels' phases, where it is more than chance."""
    rows = stack.reshape(-1, stack.shape[2])
    phases = np.sign(as_numeric(rows[spread_evenly(len(rows), 1024)]))
    links = np.abs(phases.conj().T @ phases) / max(np.count_nonzero(phases.any(axis=1)), 1)
    return np.where(links > max(0.2, 3.5 / np.sqrt(len(phases))), links**2, 0)


def _mean_share(rows: Array, links: Array, chosen: Array, factor: float, n_reference: int) -> float:
    """Return the chance of any alarm among the columns, over the sum of each one's chance.

    ``rows`` are Gaussian amplitudes of unit power, and an alarm is a power over ``factor`` times a
    mean of ``n_reference``. Each row is moved to an alarm in one column, and the alarms that come
    with it are counted: the importance sampling of Owen, Maximov and Chertkov (2019).
    ``links`` are the correlations of the ``chosen`` columns with all.
    """
    n_rows, n_channels = rows.shape
    rng, trials = np.random.default_rng(0), np.arange(min(512, 2**15 // n_channels + 64))
    which, draws = trials % len(chosen), rows[rng.integers(n_rows, size=len(trials))]
    links, own = links[which], draws[trials, chosen[which]]
    n_parts = 2 if rows.dtype.kind == "c" else 1
    # An alarm comes as much from a low estimate of the noise as from a high cell. Another column
    # shares that estimate as far as its power is correlated.
    level = factor / (1 + factor / n_reference)
    apart = np.maximum(1 - np.abs(links) ** 2, 0)
    jitter = rng.standard_normal(links.shape) * np.sqrt(4 * apart / (n_parts * n_reference))
    levels = (level + apart * (factor - level)) * np.exp(jitter * np.sqrt(1 - apart / 2))
    raised = np.sqrt(level + rng.exponential(2 / n_parts, len(trials))) * np.sign(own)
    is_alarm = (np.abs(draws + links * (raised - own)[:, None]) ** 2 > levels) & (links != 0)
    return float(np.mean(1 / np.maximum(is_alarm.sum(axis=1), 1)))


def count_channels(stack: Array, ratio: Array, group: Array, plan: Plan, pfa: float) -> float:
    """Count the independent channels that would alarm as often as those of ``group`` do."""
    n_channels, peaks = int(group.sum()), ratio.max(axis=2, where=group, initial=0)
    is_usual = (peaks < 4) & (peaks > 0)
    if n_channels == 1 or is_usual.sum() < 16:
        return float(n_channels)
    # Clutter may fill only a part of the range, so each stretch is counted by itself.
    cells, dwells = np.nonzero(is_usual.T)
    kept = spread_evenly(len(cells), 2048)
    cells, dwells = cells[kept], dwells[kept]
    if plan.scale != "amplitude":
        return _effective_without_phases(ratio[dwells, cells][:, group], pfa)
    rows = (np.sqrt(ratio[dwells, cells]) * np.sign(as_numeric(stack[dwells, cells])))[:, group]
    n_stretches = min(max(len(rows) // (60 * plan.window.rows.step), 1), 6)
    length, chosen = len(rows) // n_stretches, spread_evenly(n_channels, 32)
    parts = rows[: n_stretches * length].reshape(n_stretches, length, n_channels)
    parts /= np.sqrt(np.maximum(np.mean(np.abs(parts) ** 2, axis=1, keepdims=True), 1e-20))
    links = parts[..., chosen].conj().mT @ parts / length
    links[np.abs(links) < max(_LEAST_LINK, 3.5 / np.sqrt(length))] = 0
    shares, n_cells = np.ones(n_stretches), plan.window.n_cells
    for k in np.flatnonzero(np.count_nonzero(links, axis=(1, 2)) > len(chosen)):
        factor = float(averaging_factor(n_cells, plan.looks, pfa / n_channels**0.8))
        shares[k] = _mean_share(parts[k], links[k], chosen, factor, n_cells)
    return max(n_channels * float(np.mean(shares)), 1.0)


def _effective_without_phases(rows: Array, pfa: float) -> float:
    """Count channels of powers: each adds the chance of an alarm without its likest forerunner."""
    n_channels = rows.shape[1]
    links = np.nan_to_num(np.corrcoef(rows.T))
    links = np.tril(links * (links > max(0.1, 4.5 / np.sqrt(len(rows)))), -1).max(axis=1)[1:]
    links = np.minimum(links, 1)
    level = -np.log(pfa / n_channels) * 0.75
    alone = erf(np.sqrt(level * (1 - np.sqrt(links)) / (1 + np.sqrt(links))))
    return 1 + float(np.sum(np.where(links > 0, alone, 1)))
