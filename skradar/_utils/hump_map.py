"""A map of a stack's humps of clutter, and the filter that takes them out of other dwells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import fft
from scipy.ndimage import label, maximum_filter1d, uniform_filter1d

from skradar._utils.arrays import in_precision_of, power_of, spread_evenly
from skradar._utils.correlation import measure_correlation
from skradar._utils.level import median_of
from skradar._utils.level_humps import MIN_DWELLS, find_humps, hump_width, opened
from skradar._utils.movers import without_tones
from skradar._utils.offset import without_offsets
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import Array, as_numeric

_VALUES_AT_ONCE = 400_000
# No usual taper correlates cells farther. The sidelobes of a target that fill the range do.
_WIDEST_STEP = 13
# Alarms at this rate are many enough to count, and rare enough to show a hump.
TRIAL_PFA = 2e-3


@dataclass(frozen=True, eq=False)
class Humps:
    """Log heights (n_channels, n_cells), 0 outside the humps, and how many dwells measured them."""

    heights: Array
    n_dwells: int

    def within(self, cells: slice, n_cells: int) -> "Humps | None":
        """Return those in some ``cells`` of a line, if it is as long as the mapped ones."""
        heights = self.heights[:, cells]
        is_mapped = self.heights.shape[1] == n_cells and heights.any()
        return Humps(heights, self.n_dwells) if is_mapped else None


@np.errstate(all="ignore")
def map_humps(
    stack: Array,
    to_powers: Callable[[Array], Array],
    step: int,
    looks: float,
    is_background: Array | None = None,
    are_useful: Callable[[Array, Array], bool] | None = None,
) -> Humps | None:
    """Return the humps of a stack, if it has enough dwells to show any.

    ``to_powers`` reads a piece of the stack, and ``is_background`` (n_dwells, n_cells) is from its
    labels. ``are_useful`` may turn down a piece's heights, which it gets after its powers.
    """
    n_dwells, n_cells, n_channels = stack.shape
    reach = 4 * hump_width(step)
    if n_dwells < MIN_DWELLS or 2 * n_cells < reach or step > _WIDEST_STEP:
        return None
    # A labelled target that keeps its place may spill into cells that are labelled background.
    # Labels without any target may only stand in for none.
    has_targets = is_background is None or not 0.75 <= is_background.mean(axis=0).min() < 1
    dwells = spread_evenly(n_dwells, max(rows_per_block(stack[0].size, _VALUES_AT_ONCE), 48))
    length = max(rows_per_block(len(dwells) * n_channels, _VALUES_AT_ONCE), 6 * reach)
    heights = np.zeros((n_channels, n_cells), np.float32)
    for cells in block_slices(n_cells, length):
        first = max(cells.start - reach, 0)
        index = dwells, slice(first, cells.stop + reach)
        power = to_powers(stack[index]).mT.copy()
        if is_background is not None:
            power *= is_background[index][:, None]
        found = find_humps(power, step, looks, has_targets)
        if found.any() and (are_useful is None or are_useful(power, found)):
            heights[:, cells] = found[:, cells.start - first : cells.stop - first]
    return Humps(heights, len(dwells)) if heights.any() else None


def save_alarms(before: Array, after: Array, heights: Array, step: int) -> bool:
    """Say whether humps take more than chance would off (n_dwells, n_cells) alarms at `TRIAL_PFA`.

    A detector uses them only then, as a level that is measured in each dwell may change freely.
    """
    # Cells that go on alarming hold a target, whose alarms are no saving.
    counted = heights.any(axis=0) & ~maximum_filter1d(after.mean(axis=0) > 0.15, 2 * step + 1)
    before, after = before[:, counted], after[:, counted]
    expected = TRIAL_PFA * before.size
    return bool(np.sum(before & ~after) > 0.6 * expected + 1.3 * np.sqrt(step * expected))


class HumpFilter(NamedTuple):
    """Scales each cell's amplitudes along some axes, so that its hump sinks to the level around."""

    axes: Array  # (n_columns, n_columns), orthonormal
    heights: Array  # (n_columns, n_cells)
    step: int

    @np.errstate(all="ignore")
    def apply(self, stack: Array) -> Array:
        """Return a stack without those of the humps that each dwell shows. Offsets stay."""
        if stack.shape[1] != self.heights.shape[1]:
            return stack
        stack = as_numeric(stack)
        centred = without_offsets(stack)
        axes = in_precision_of(self.axes, stack)
        parts = centred @ axes
        gains = np.exp(-self.heights.T / 2, dtype=parts.real.dtype)
        parts *= np.where(self._are_shown(parts)[..., None], gains, 1)
        return parts @ axes.conj().T + (stack - centred)

    def _are_shown(self, parts: Array) -> Array:
        """Say in which cells (n_dwells, n_cells) the power has most of the bends of its hump."""
        width = 2 * hump_width(self.step) + 1
        bends = self.heights - uniform_filter1d(self.heights, width)
        is_live = (parts != 0).mT
        rest = 2 * np.log(np.abs(parts).mT) - 0.7 * self.heights
        votes = np.sum((rest - median_of(rest, is_live, axis=2)) * bends, axis=1, where=is_live)
        humps = label(maximum_filter1d(self.heights.any(axis=0), width))[0]
        return np.array([np.bincount(humps, dwell) > 0 for dwell in votes])[:, humps]


def _map_along(
    stack: Array, axes: Array | None, step: int, is_background: Array | None
) -> Humps | None:
    """Return the humps of amplitudes along some axes, or else of their own columns."""

    def mapped(turn: Callable[[Array], Array], looks: float) -> Humps | None:
        def to_powers(piece: Array) -> Array:
            parts = turn(without_offsets(piece))
            return power_of(parts / max(np.abs(parts[:, :, 0]).max(), 1e-300))

        return map_humps(stack, to_powers, step, looks, is_background)

    looks = 0.5 if axes is not None and np.isrealobj(axes) else 1.0
    humps = mapped(lambda piece: piece if axes is None else piece @ axes, looks)
    # Only Doppler bins part the vehicles of a convoy, which fill other axes as clutter does.
    # Slow ones fill even those, so their tones are taken off.
    if humps is None or (in_bins := mapped(lambda piece: fft(without_tones(piece)), 1.0)) is None:
        return None
    heights = humps.heights * maximum_filter1d(in_bins.heights.max(axis=0) > 0, 2 * step + 1)
    return Humps(heights, humps.n_dwells) if heights.any() else None


@np.errstate(all="ignore")
def fit_hump_filter(stack: Array, is_background: Array | None) -> HumpFilter | None:
    """Return the filter for a stack of amplitudes. It spares the Dopplers that are clear."""
    if len(stack) < MIN_DWELLS:
        return None
    some = as_numeric(stack[spread_evenly(len(stack), MIN_DWELLS), :4096])
    rows = without_offsets(some).reshape(-1, stack.shape[2])
    rows = rows / np.float64(max(np.abs(rows).max(), 1e-300))
    axes, step = np.linalg.eigh(rows.conj().T @ rows)[1], measure_correlation(stack).step
    if (humps := _map_along(stack, axes, step, is_background)) is None:
        return None
    # A mean of few dwells is too low as often as too high, which costs more.
    heights = np.where(humps.heights > 0, humps.heights + 2 / humps.n_dwells, 0)
    return HumpFilter(axes, heights, step)


def fit_peak_filter(stack: Array) -> HumpFilter | None:
    """Return a filter for I/Q that scales whole cells, and cuts off only the humps' narrow peaks.

    Those are what a single dwell cannot tell from targets, where its cells are correlated.
    """
    if len(stack) < MIN_DWELLS or (step := measure_correlation(stack).step) == 1:
        return None
    if (humps := _map_along(stack, None, step, None)) is None:
        return None
    heights = np.maximum(humps.heights.mean(axis=0), 0)
    peaks = heights - opened(heights, min(9 * step - 6, len(heights)))
    # The tail and the sidelobes of a peak of 15 dB are steep too.
    is_steep = maximum_filter1d(peaks, 8 * hump_width(step), mode="wrap") > 3.5
    return HumpFilter(np.eye(stack.shape[2]), np.where(is_steep, heights, peaks)[None], step)
