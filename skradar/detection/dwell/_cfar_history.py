"""What a clutter map adds to ``method="auto"``: a target that lingers does not become clutter.

Along range, a wide patch of power is clutter. Along time, a slow or large target fills a cell for
many dwells, with its reflections behind it. So a rise counts as clutter only as far as the scene
shares it. Otherwise the cell is judged by the quietest of its nearby dwells.

Arrays hold a row of dwells for each cell: ``(n_cells, n_dwells, n_channels)``.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.special import gammaincinv

from skradar._utils.arrays import frames_of, spread_evenly
from skradar._utils.level_targets import mean_of_known
from skradar._utils.offset import without_offsets
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.scales import to_power
from skradar._utils.validation import Array
from skradar.detection.dwell._cfar_auto import CONTEXT_STEPS

# A level is a mean over this many steps.
_RUN_STEPS = 6
# A rise that two cells in three show is the scene's.
_SCENE_QUANTILE = 0.33
_MAX_CELLS, _BAND_CELLS = 128, 16


def _log_runs(power: Array, step: int) -> Array:
    """Return the log mean of the run of dwells around each one, or NaN if it has a blanked one."""
    length = min(_RUN_STEPS * step, power.shape[2])
    runs = frames_of(power, length, 1)
    logs = np.log(sum(runs[..., k] for k in range(length)) / length)
    is_live = frames_of(power.max(axis=1, keepdims=True) > 0, length, 1).all(axis=3)
    margins = (0, 0), (0, 0), (length // 2, (length - 1) // 2)
    return np.pad(np.where(is_live, logs, np.nan), margins, mode="edge")


def _levels_and_floors(logs: Array, step: int) -> tuple[Array, Array]:
    """Return the level (n_cells, n_dwells) of all channels together, and its nearby least."""
    levels = np.nan_to_num(mean_of_known(logs, 1)[:, 0], nan=np.inf)
    return levels, minimum_filter1d(levels, 2 * CONTEXT_STEPS * step + 1, mode="nearest")


def scene_rise(lines: Array, scale: str, step: int, whole: Array) -> Array:
    """Return for each dwell how far the scene's log level is above its quietest nearby dwells."""
    cells = spread_evenly(len(lines), _MAX_CELLS)
    rises = np.empty((len(cells), lines.shape[1]), np.float32)
    for block in block_slices(len(cells), rows_per_block(lines[0].size)):
        power = to_power(lines[cells[block]], scale, whole)[0]
        levels, floors = _levels_and_floors(_log_runs(power.swapaxes(1, 2), step), step)
        rises[block] = levels - floors
    # Where the level is unknown, nothing is overruled. Cells that are always blanked have no vote.
    rises = np.where(np.isfinite(rises), rises, 1e3)[np.isfinite(rises).any(axis=1)]
    if not len(rises):
        return np.zeros(lines.shape[1])
    return maximum_filter1d(np.quantile(rises, _SCENE_QUANTILE, axis=0), 2 * _RUN_STEPS * step + 1)


def quiet_noise(power: Array, noise: Array, rise: Array, step: int, looks: float) -> Array:
    """Return the noise of the quiet dwells where ``noise`` is far from it, and elsewhere NaN.

    ``power`` and ``noise`` are (n_cells, n_channels, n_dwells), and ``looks`` are those of all
    channels together. A steady background never comes near the margin. Too low an estimate comes
    from a mover's departure that passed for a slope.
    """
    shape = _RUN_STEPS * looks
    margin = 0.3 - np.log(gammaincinv(shape, 1e-7) / shape)
    logs = _log_runs(power, step)
    levels, floors = (part[:, None] for part in _levels_and_floors(logs, step))
    height = mean_of_known(np.log(noise), 1) - floors
    is_risen, is_sunk = height - rise > margin, height < -2 / shape**0.5
    # Each channel's share is taken where the cell is quiet. A floor is the least of many levels,
    # so chance has lowered it.
    shares = mean_of_known(np.where(levels < floors + margin, logs - levels, np.nan), 2)
    quiet = np.exp(
        floors + shares + np.maximum(rise * is_risen, 1.5 / shape**0.5) + 0.5 / shape**0.5
    )
    return np.where((is_risen | is_sunk) & np.isfinite(quiet), quiet, np.nan).astype(noise.dtype)


@np.errstate(all="ignore")
def quiet_cells(
    lines: Array, scale: str, step: int, looks: float, whole: Array, has_offset: Array | None = None
) -> Array | None:
    """Return a mask (n_cells, n_dwells) of the spells without movers, or None if there are none.

    In such a spell, a whole band of cells is at its floor. Each cell of a sea has its own lulls.
    """
    n_cells, n_dwells, _ = lines.shape
    length, error = max(n_dwells // 6, 3), 1 / np.sqrt(_RUN_STEPS * looks)
    is_quiet, heights = np.empty((n_cells, n_dwells), bool), []
    for band in block_slices(n_cells, _BAND_CELLS):
        values = lines[band] if has_offset is None else without_offsets(lines[band], has_offset)
        power = to_power(values, scale, whole)[0].swapaxes(1, 2)
        levels = _levels_and_floors(_log_runs(power, step), step)[0]
        above = levels - levels.min(axis=1, keepdims=True)
        profile = np.nan_to_num(mean_of_known(above, 0)[0], nan=1e3)
        start = np.convolve(profile, np.ones(length), "valid").argmin()
        heights.append(mean_of_known(above[:, start : start + length], 1)[:, 0])
        is_quiet[band] = profile < profile[start : start + length].mean() + 0.25 + error
    is_floor = np.nanquantile(np.concatenate(heights), 0.8) < 0.25 + 3.5 * error
    return is_quiet if is_floor and n_cells >= _BAND_CELLS else None
