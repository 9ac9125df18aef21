"""Which scores are probably targets, and must stay out of a reference.

A high score is no reason by itself: to drop the clutter's own peaks would raise the false alarm
rate. A target stays in its cell, moves steadily, or stands with others far clear of the clutter.
"""

import numpy as np
from scipy import ndimage
from scipy.special import bdtrc, pdtrc

from skradar._utils.arrays import frames_of
from skradar._utils.validation import Array
from skradar.detection.scene._level import centred_ranks

# A hit is a score this many spreads above the median: about one in 100 of an exponential tail.
HIT = 4.0
# Dwells over which hits are counted, the share of them that marks a target, and the fewest.
WATCH_DWELLS = 32
STAY_SHARE = 0.12
MIN_STAY_HITS = 3.5
# A target's cell also needs this many times the hits of the others, which rise in a spiky sea.
STAY_CONTRAST = 4
# Cells with a greater share of hits than this do not count among those others.
QUIET_SHARE = 0.4
# A burst of spikes comes once and a target comes back, so hits deep in a run count half.
RUN_DWELLS = 4
# Fewer hits will do in a cell whose mean rank, from -0.5 to 0.5, is this high.
STEADY_RANK = 0.33
MIN_STEADY_HITS = 2
# Hits over more than half of this many cells are a patch of rougher sea.
PATCH_CELLS = 17
# For fast and for slow tracks: their dwells, the hits needed, and the cells that they may cross.
TRACKS = ((8, 6, np.r_[-21:-3, 4:22]), (WATCH_DWELLS, 22, np.r_[-18:19]))
TRACK_CHANCE = 1e-5
MIN_RECURRENCES = 5
MAX_OUTLIER_SHARE = 0.1
MIN_OUTLIERS = 3


def with_guard(is_target: Array, n_guard: int) -> Array:
    """Widen a mask (..., n_cells) over the cells that a target spills into."""
    return ndimage.maximum_filter1d(is_target, 2 * n_guard + 1)


def staying_cells(scores: Array) -> Array:
    """Mark the cells whose standardised scores (n_dwells, n_cells) are high again and again."""
    # A score earns part of a hit from half way up. fmax reads a blank as no hit.
    hits = np.minimum(np.fmax(2 * scores / HIT - 1, 0), 1)
    counts = hits.sum(axis=0)
    least = max(MIN_STAY_HITS, STAY_SHARE * len(hits))
    is_live = ~np.isnan(scores).all(axis=0)
    is_quiet = (counts < max(MIN_STAY_HITS, QUIET_SHARE * len(hits))) & is_live
    if len(hits) < RUN_DWELLS or counts.max() < MIN_STEADY_HITS or not is_quiet.any():
        return np.zeros(len(counts), dtype=bool)
    others = (counts[is_quiet].sum() - counts * is_quiet) / np.maximum(is_quiet.sum() - is_quiet, 1)
    others = np.maximum(others, np.sort(counts[is_live])[(is_live.sum() - 1) // 2])
    if not (counts >= MIN_STEADY_HITS + 2 * others).any():  # Both tests below ask at least this.
        return np.zeros(len(counts), dtype=bool)
    usual = np.maximum(others, ndimage.median_filter(counts, PATCH_CELLS, mode="constant"))
    in_runs = frames_of(hits.T, RUN_DWELLS, 1).min(axis=2).sum(axis=1)
    is_steady = centred_ranks(scores).sum(axis=0) > STEADY_RANK * max(len(hits), 2 * RUN_DWELLS)
    is_steady &= counts >= MIN_STEADY_HITS + 2 * usual
    return is_steady | (counts - in_runs / 2 >= least + STAY_CONTRAST * usual)


def moving_hits(hits: Array) -> Array:
    """Mark the hits (n_dwells, n_cells) on a straight track, two cells wide, to the last dwell."""
    on_track = np.zeros(hits.shape, dtype=bool)
    latest = np.flatnonzero(hits[-1])
    for length, least, travels in TRACKS:
        if not len(latest) or hits[-length:].any(axis=1).sum() < least:
            continue
        ages = np.arange(min(length, len(hits)))
        shifts = np.rint(np.outer(travels, ages / (length - 1))).astype(int)
        # Axes: the track's two cells, its end, its slope, and time backwards.
        lines = np.concatenate([latest - 1, latest])[:, None, None] + shifts
        cells = np.clip(np.stack([lines, lines + 1]), -1, hits.shape[1])
        is_hit = np.pad(hits, ((0, 0), (0, 1)))[-1 - ages, cells]
        counts = is_hit.any(axis=0).sum(axis=-1, keepdims=True)
        if counts.max() < least:
            continue
        # In a spiky sea, hits fall in line by chance.
        rate = np.minimum(2 * (hits[-length:].sum() - counts + 1) / hits[-length:].size, 1)
        is_hit &= (counts >= least) & (bdtrc(counts - 2, len(ages) - 1, rate) < TRACK_CHANCE)
        on_track[-1 - np.nonzero(is_hit)[-1], cells[is_hit]] = True
    return on_track


def recurring_cells(top_dwells: Array, top_cells: Array, sizes: Array) -> Array:
    """Mark the cells that hold far more than their share of a long reference's highest scores.

    That shows a target which is seldom seen. ``sizes`` is the number of scores that each cell
    has. A run of dwells counts once.
    """
    counts = np.bincount(top_cells[run_starts(top_dwells, top_cells)], minlength=len(sizes))
    is_many = counts >= MIN_RECURRENCES
    if not is_many.any():
        return is_many
    rates = counts / np.maximum(sizes, 1)
    is_usual = ~is_many | (rates <= np.quantile(rates[sizes > 0], 0.5, method="lower"))
    usual = (counts[is_usual].sum() + 1) / sizes[is_usual].sum()
    expected = sizes * np.maximum(usual, ndimage.median_filter(rates, PATCH_CELLS, mode="constant"))
    return is_many & (counts >= STAY_CONTRAST * expected) & (pdtrc(counts - 1, expected) < 1e-4)


def run_starts(dwells: Array, cells: Array) -> Array:
    """Return the indices of those places that do not follow another in the same cell."""
    places = cells * (dwells.max(initial=0) + 2) + dwells
    order = np.argsort(places)
    return order[np.diff(places[order], prepend=-2) > 1]


def count_outliers(top: Array, n_scores: int) -> int:
    """Return how many of the highest standardised scores stand clear of all the others.

    ``top`` descends. In a power-law tail, the k-th gap
    between logarithms, times k, is exponential with one mean for all k; in a lighter tail it
    shrinks towards the top. So gaps far wider than those both above and below them part two
    populations.
    """
    logs = np.log(top[top > 1])
    ranks = np.arange(1, min(int(MAX_OUTLIER_SHARE * n_scores), len(logs) - 12) + 1)
    if len(ranks) < MIN_OUTLIERS:
        return 0
    sums = np.concatenate([[0], np.cumsum(-np.diff(logs) * np.arange(1, len(logs)))])

    def mean_gap(first: Array, last: Array) -> Array:
        return (sums[last] - sums[first]) / np.maximum(last - first, 1)

    width = np.maximum(ranks // 6, 1)
    valley = mean_gap(ranks - width, ranks)
    above = mean_gap(0 * ranks, ranks - width)
    below = mean_gap(ranks, np.minimum(3 * ranks + 30, len(logs) - 1))
    # Gaps of one mean pass this about once in 2000 tries.
    needed = np.maximum(1 + 3.3 / np.sqrt(width) + 3.5 / width, 3)
    is_clear = (valley > needed * below) & (valley > 2 * above) & (below > 0)
    is_clear &= (top[ranks - width] > HIT) & (ranks >= MIN_OUTLIERS)
    if not is_clear.any():
        return 0
    best = np.argmax(np.where(is_clear, valley / (needed * below + 1e-300), 0))
    first = ranks[best] - width[best]
    return int(first + 1 + np.argmin(np.diff(logs[first : ranks[best] + 1])))
