"""Uneven, correlated and spiky backgrounds, on which to measure a false alarm rate."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import fft

from skradar._utils.arrays import make_taper
from skradar._utils.parallel import block_slices, rows_per_block
from skradar._utils.validation import (
    Array,
    Seed,
    as_numeric,
    check_integer,
    check_option,
    check_real,
    make_generator,
)
from skradar.datasets.simulate._dwells import (
    check_total_size,
    complex_normal,
    correlation_modes,
    per_target,
    place_targets,
)
from skradar.datasets.simulate._scene import MAX_COLUMNS, MAX_DB

_DEFAULT_SHAPES = {"k": 1.0, "pareto": 3.0, "lognormal": 1.0}


def get_backgrounds() -> dict[str, dict[str, Any]]:
    """Return the backgrounds on which skradar's false alarm rates are tested.

    Returns
    -------
    backgrounds : dict of str to dict
        The arguments of `make_background` for each name. Those with a ``"texture"`` are spiky,
        and the others Gaussian. Join two with ``|``.

    See Also
    --------
    make_background : Simulate one of them.

    Examples
    --------
    >>> backgrounds = get_backgrounds()
    >>> backgrounds["edge"] | backgrounds["hann"]
    {'edge_db': 20, 'taper': 'hann'}
    """
    narrow = {"clutter_db": 25, "clutter_width": 0.03}
    uneven = {"slope_db": 20, "edge_db": 20, "blanked": 32}
    return {
        "even": {},
        "slope": {"slope_db": 10},
        "steep slope": {"slope_db": 30},
        "edge": {"edge_db": 20},
        "blanked": {"blanked": 64},
        "hann": {"taper": "hann"},
        "blackman-harris": {"taper": "blackmanharris"},
        "oversampled": {"oversample": 4},
        "hamming, oversampled": {"taper": "hamming", "oversample": 2},
        "combined": uneven | {"taper": "hann", "oversample": 2},
        "narrow": dict(narrow),
        "narrow, combined": narrow | uneven | {"taper": "hann"},
        "near range": {"fall_db": 60},
        "altitude return": {"fall_db": 50, "fall_cell": 40, "fall_exponent": 3},
        "ripple": {"ripple_db": 6},
        "patch": {"edge_db": [25, -25], "edge_cells": [20, 40]},
        "k 0.3": {"texture": "k", "texture_shape": 0.3},
        "k 1": {"texture": "k"},
        "pareto": {"texture": "pareto"},
        "lognormal": {"texture": "lognormal"},
        "narrow k 1": narrow | {"texture": "k"},
    }


def make_background(
    n_dwells: int | None = None,
    *,
    n_cells: int = 256,
    n_pulses: int = 16,
    slope_db: float = 0.0,
    edge_db: ArrayLike = 0.0,
    edge_cells: ArrayLike | None = None,
    fall_db: float | None = None,
    fall_cell: int = 0,
    fall_exponent: float = 4.0,
    ripple_db: float = 0.0,
    ripple_cells: float = 75.0,
    blanked: ArrayLike = 0,
    taper: Any = None,
    oversample: float = 1,
    texture: str | ArrayLike | None = None,
    texture_shape: float | None = None,
    clutter_db: float | None = None,
    clutter_width: float | None = None,
    clutter_doppler: float = 0.0,
    n_targets: int | None = None,
    cells: ArrayLike | None = None,
    snr_db: ArrayLike = 6.0,
    doppler: ArrayLike | None = None,
    target_length: int = 1,
    cell_offset: ArrayLike = 0.0,
    range_rate: ArrayLike = 0.0,
    spill_label: int = 0,
    dtype: DTypeLike = np.complex128,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Simulate dwells whose background is uneven, correlated along range or spiky.

    The defaults give even, independent Gaussian noise of unit power. Every option combines with
    every other. The slope, edges, fall, ripple and texture scale the clutter, which stands over
    even noise. Without ``clutter_db`` they scale the noise itself.

    Parameters
    ----------
    n_dwells : int, optional
        None gives one dwell as echoes, and a number gives a stack.
    n_cells, n_pulses : int, default=256 and 16
        Size of a dwell.
    slope_db : float, default=0.0
        The first cell is this much stronger than the last. The fall is straight in decibels.
    edge_db : float or array-like, default=0.0
        The abrupt rise in power at each of ``edge_cells``. A negative one is a fall.
    edge_cells : array-like of int, optional
        The first cell beyond each edge. The default is one edge, at the middle of the dwell.
    fall_db : float, optional
        Adds a return that starts at ``fall_cell``, this far over the level there, and falls as a
        power of range, as clutter does at near range or beyond an aircraft's altitude.
    fall_cell : int, default=0
        The first cell of that return, which counts as one cell from the radar.
    fall_exponent : float, default=4.0
        The power of range by which it falls.
    ripple_db : float, default=0.0
        The level swings this far up and down along range, as a sine.
    ripple_cells : float, default=75.0
        The period of that ripple.
    blanked : int or array-like of int, default=0
        The number of first cells that are zero, or a list of the cells that are.
    taper : str or tuple, optional
        The taper of the range FFT or pulse compressor, named as in `scipy.signal.get_window`.
        It correlates neighbouring cells.
    oversample : float, default=1
        Cells for each resolution cell of the untapered range response.
    texture : {"k", "pareto", "lognormal"} or array-like, optional
        A random power of unit mean, for each resolution cell of each dwell: gamma, inverse gamma
        or log-normal. An array holds powers, such as those of a measured sea's windows. They are
        drawn at random from a 1-D array, and used in place from one of shape (n_dwells, n_cells).
    texture_shape : float, optional
        The shape of the K (default 1) or Pareto (default 3, and over 1) law, where smaller is
        spikier, or the standard deviation of the log-normal texture's logarithm (default 1).
    clutter_db : float, optional
        Clutter-to-noise ratio of one sample, before the level's changes along range.
    clutter_width : float, optional
        Standard deviation of the clutter's Gaussian spectrum, in cycles per pulse. The default is
        white clutter.
    clutter_doppler : float, default=0.0
        Centre of that spectrum, in cycles per pulse.
    n_targets : int, optional
        This many steady targets in each dwell, at distinct random cells that are not blanked.
    cells : array-like of int, optional
        The targets' cells, in place of ``n_targets``.
    snr_db : float or array-like, default=6.0
        Power of each target in one sample of its cell, over the mean power of the background
        there. Clutter that has a ``clutter_width`` is not counted.
    doppler : float or array-like, optional
        Of each target, in cycles per pulse. The default is random in each dwell.
    target_length : int, default=1
        A target fills this many cells from its own on, each with a random phase.
    cell_offset : float or array-like, default=0.0
        Each target lies this far beyond the centre of its cell, from -0.5 to 0.5. Between two
        cells it has sidelobes even in untapered range, and less power in its own.
    range_rate : float or array-like, default=0.0
        Cells that each target moves from one dwell to the next. It wraps round at the ends of
        the range, and the label is in the nearest cell.
    spill_label : int, default=0
        The label of the other cells that the range response gives over a tenth of a background
        sample's energy. Pass the same value as a detector's ``ignore_label``.
    dtype : {numpy.complex128, numpy.complex64}, default=numpy.complex128
        Precision of the result.
    random_state : int, Generator or RandomState, optional
        A seed gives the same background whatever the targets are.

    Returns
    -------
    X : complex ndarray of shape ([n_dwells,] n_cells, n_pulses)
        The echoes.
    y : int ndarray of shape ([n_dwells,] n_cells)
        1 in the cells that hold a target.

    See Also
    --------
    get_backgrounds : Named sets of these options.
    make_dwells : Scenes in physical units, with arrays, staggered pulses and jamming.

    Examples
    --------
    >>> X, y = make_background(100, edge_db=20, taper="hann", n_targets=1, random_state=0)
    >>> X.shape, int(y.sum())
    ((100, 256, 16), 100)
    >>> round(float(np.var(X[:, 128:]) / np.var(X[:, :128])), -1)
    100.0
    """
    n_stacked = 1 if n_dwells is None else check_integer("n_dwells", n_dwells)
    check_integer("n_pulses", n_pulses, maximum=MAX_COLUMNS)
    check_total_size(n_stacked * check_integer("n_cells", n_cells) * n_pulses)
    check_option("dtype", np.dtype(dtype).name, ("complex128", "complex64"))
    check_real("oversample", oversample, 1.0, n_cells)
    if n_targets is not None and cells is not None:
        raise ValueError("Each of n_targets and cells places the targets: give only one.")
    if clutter_db is None and clutter_width is not None:
        raise ValueError("clutter_width shapes clutter that stands over noise: set clutter_db too.")
    level = _level(n_cells, slope_db, edge_db, edge_cells)
    level *= _curves(n_cells, fall_db, fall_cell, fall_exponent, ripple_db, ripple_cells)
    if clutter_db is not None:
        level *= 10 ** (check_real("clutter_db", clutter_db, -MAX_DB, MAX_DB) / 10)
    live = np.ones(n_cells, bool)
    if np.ndim(blanked) == 0:
        live[: check_integer("blanked", blanked, 0, n_cells)] = False
    else:
        live[place_targets(n_cells, 1, cells=blanked, name="blanked")[0]] = False
    response = _range_response(n_cells, taper, oversample)
    modes = _doppler_modes(n_pulses, clutter_width, clutter_doppler)

    seeds = make_generator(random_state).integers(2**63, size=2)
    rng, target_rng = (np.random.default_rng(seed) for seed in seeds)
    spikes = np.sqrt(_texture(texture, texture_shape, (n_stacked, n_cells), oversample, rng))
    X = np.empty((n_stacked, n_cells, n_pulses), dtype)
    for block in block_slices(n_stacked, rows_per_block(n_cells * n_pulses)):
        shape = X[block].shape
        part = complex_normal(rng, *shape[:2], n_pulses if modes is None else len(modes))
        part = _spread(part * spikes[block, :, None], response) * np.sqrt(level)[:, None]
        X[block] = part if modes is None else part @ modes
        if clutter_db is not None:
            X[block] += _spread(complex_normal(rng, *shape), response)

    y = np.zeros((n_stacked, n_cells), int)
    if n_targets or cells is not None:
        length = check_integer("target_length", target_length, 1, n_cells)
        n_starts = n_cells - length + 1
        if cells is None:
            starts = np.flatnonzero(live[:n_starts])
            where = starts[place_targets(len(starts), n_stacked, n_targets, rng=target_rng)]
        else:
            where = place_targets(n_starts, n_stacked, cells=cells)
        offsets = per_target("cell_offset", cell_offset, where.shape[1])
        if np.abs(offsets).max() > 0.5:
            raise ValueError(f"cell_offset must be from -0.5 to 0.5, but is {cell_offset!r}.")
        rates = per_target("range_rate", range_rate, where.shape[1])
        offsets = offsets + np.outer(np.arange(n_stacked), rates)
        where = (where + np.rint(offsets).astype(int)) % n_starts
        offsets -= np.rint(offsets)
        white = level if clutter_db is None else 1 + level * (modes is None)
        power = white[where] * 10 ** (per_target("snr_db", snr_db, where.shape[1]) / 10)
        cycles = target_rng.random(where.shape) - 0.5
        if doppler is not None:
            cycles[:] = per_target("doppler", doppler, where.shape[1])
        where = where[..., None] + np.arange(length)
        phase = target_rng.random((*where.shape, 1)) + cycles[..., None, None] * np.arange(n_pulses)
        tones = np.sqrt(power)[..., None, None] * np.exp(2j * np.pi * phase)
        y[_add_targets(X, where, offsets, tones, response) > 0.1 * white] = spill_label
        y[np.arange(n_stacked)[:, None, None], where] = 1
    X[:, ~live], y[:, ~live] = 0, 0
    return (X[0], y[0]) if n_dwells is None else (X, y)


def _level(n_cells: int, slope_db: float, edge_db: Any, edge_cells: ArrayLike | None) -> Array:
    """Return the mean power of each cell."""
    level_db = np.linspace(check_real("slope_db", slope_db, -MAX_DB, MAX_DB), 0, n_cells)
    edge_cells = n_cells // 2 if edge_cells is None else edge_cells
    edges = place_targets(n_cells, 1, cells=edge_cells, name="edge_cells")[0]
    rises = per_target("edge_db", edge_db, len(edges), "edge_cells")
    level_db += np.cumsum(np.bincount(edges, rises, n_cells))
    if np.abs(level_db).max() > MAX_DB:
        raise ValueError(f"slope_db and edge_db are in decibels, and add up to over {MAX_DB:g}.")
    return 10 ** (level_db / 10)


def _curves(
    n_cells: int,
    fall_db: float | None,
    first: int,
    exponent: float,
    ripple_db: float,
    period: float,
) -> Array:
    """Return the factor that a fall and a ripple put on each cell's power."""
    phases = 2 * np.pi * np.arange(n_cells) / check_real("ripple_cells", period, 0.0, strict=True)
    factor = 10 ** (check_real("ripple_db", ripple_db, -MAX_DB, MAX_DB) * np.sin(phases) / 10)
    if fall_db is not None:
        top = 10 ** (check_real("fall_db", fall_db, -MAX_DB, MAX_DB) / 10)
        ranges = 1.0 + np.arange(n_cells - check_integer("fall_cell", first, 0, n_cells - 1))
        factor[first:] *= 1 + top * ranges ** -check_real("fall_exponent", exponent, 0.0)
    return factor


def _range_response(n_cells: int, taper: Any, oversample: float) -> Array | None:
    """Return the spectrum of the range response, which keeps white noise's power, or None."""
    if taper is None and oversample == 1:
        return None
    width = round(n_cells / oversample)
    spectrum = np.roll(np.pad(make_taper(taper, width), (0, n_cells - width)), -(width // 2))
    return spectrum[:, None] / np.sqrt(np.mean(spectrum**2))


def _spread(stack: Array, response: Array | None) -> Array:
    return stack if response is None else fft.ifft(fft.fft(stack, axis=1) * response, axis=1)


def _doppler_modes(n_pulses: int, width: float | None, centre: float) -> Array | None:
    """Return the matrix that gives white rows a Gaussian spectrum, or None for white clutter."""
    if width is None:
        return None
    pulses = np.arange(n_pulses)
    lags = np.subtract.outer(pulses, pulses) * check_real("clutter_width", width, 0.0)
    shift = np.exp(2j * np.pi * check_real("clutter_doppler", centre) * pulses)
    return correlation_modes(np.exp(-2 * (np.pi * lags) ** 2)) * shift


def _texture(
    texture: Any, shape: Any, size: tuple[int, int], oversample: float, rng: np.random.Generator
) -> Array:
    """Return the powers (n_dwells, n_cells), of unit mean, that make the clutter spiky."""
    if not isinstance(texture, str) and shape is not None:
        raise ValueError("texture_shape needs texture='k', 'pareto' or 'lognormal'.")
    if texture is None:
        return np.ones(size)
    resolution_cell = (np.arange(size[1]) / oversample).astype(int)
    n_drawn = (size[0], resolution_cell[-1] + 1)
    if isinstance(texture, str):
        check_option("texture, if it is text,", texture, _DEFAULT_SHAPES)
        shape = _DEFAULT_SHAPES[texture] if shape is None else shape
        check_real("texture_shape", shape, float(texture == "pareto"), strict=True)
        if texture == "lognormal":
            return rng.lognormal(-(shape**2) / 2, shape, n_drawn)[:, resolution_cell]
        drawn = rng.standard_gamma(shape, n_drawn)[:, resolution_cell]
        return drawn / shape if texture == "k" else (shape - 1) / drawn
    powers = as_numeric(texture, name="texture")
    is_power = not np.iscomplexobj(powers) and np.all(powers >= 0) and 0 < powers.sum() < np.inf
    if not is_power or (powers.ndim != 1 and powers.shape != size):
        raise ValueError(
            f"texture must hold finite powers that are not negative, in one dimension or of shape "
            f"{size}, but is {powers.dtype} of shape {powers.shape}."
        )
    powers = powers / powers.mean()
    return powers if powers.ndim == 2 else rng.choice(powers, n_drawn)[:, resolution_cell]


def _add_targets(
    X: Array, where: Array, offsets: Array, tones: Array, response: Array | None
) -> Array:
    """Add tones at ``offsets`` from X's cells ``where``, and return the energy each cell gains."""
    energy = np.empty(X.shape[:2])
    for block in block_slices(len(X), rows_per_block(X[0].size)):
        echo = np.zeros(X[block].shape, complex)
        if offsets.any():
            places = (where[block] + offsets[block, :, None]).reshape(len(echo), 1, -1)
            delays = np.exp(-2j * np.pi * fft.fftfreq(X.shape[1])[:, None] * places)
            echo += fft.ifft(delays @ tones[block].reshape(len(echo), -1, X.shape[2]), axis=1)
        else:
            np.add.at(echo, (np.arange(len(echo))[:, None, None], where[block]), tones[block])
        echo = _spread(echo, None if response is None else response / response.mean())
        X[block] += echo
        energy[block] = np.vecdot(echo, echo).real
    return energy
