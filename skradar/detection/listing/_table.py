"""A recording's detections as a table."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skradar._utils.arrays import frames_of
from skradar._utils.mapped import gather_on_disk
from skradar._utils.parallel import (
    BLOCK_VALUES,
    LARGE_BLOCK_VALUES,
    block_slices,
    rows_per_block,
    run_tasks,
)
from skradar._utils.sample_kind import is_real_valued
from skradar._utils.validation import (
    DWELLS,
    Array,
    as_numeric,
    check_data,
    check_finite,
    check_integer,
    check_option,
    check_real,
)
from skradar.detection.listing._chain import Chain
from skradar.detection.listing._targets import TargetFinder


def list_detections(
    detector: Any,
    X: ArrayLike,
    *,
    prf: float | ArrayLike | None = None,
    ranges: ArrayLike | None = None,
    wavelength: float | None = None,
    step: int | None = None,
    dwell_interval: float | None = None,
    n_channels: int | None = None,
    dopplers: ArrayLike | None = None,
    doppler_sign: int = 1,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> dict[str, Array]:
    """List the targets that a fitted detector finds, with their range, Doppler and SNR.

    The detector decides which cells hold targets. Cells that touch are then one target, placed
    between the samples; its sidelobes are dropped; and targets that share a cell but differ in
    Doppler get a row each. Unless the detector thresholds Doppler filters itself, the Doppler is
    measured on the pulses, against the clutter of the other cells, or of the other dwells for a
    clutter map. X is read a few dwells at a time, so a memory-mapped recording stays on disk.

    Parameters
    ----------
    detector : fitted estimator
        A detector of dwells or of series, a classifier, or a pipeline that ends in one.
    X : array-like of shape (n_cells, n_pulses) or (n_dwells, n_cells, n_pulses)
        Echoes or a stack. Echoes that are longer than the detector's dwell are cut into dwells.
    prf : float or sequence of float, optional
        The pulse repetition frequency in Hz, or those that a staggered radar takes in turn.
        Adds ``time``.
    ranges : array-like of shape (n_cells,), optional
        Each cell's range in metres; after `RangeFFT`, of each cell that it gives. Adds ``range``.
    wavelength : float, optional
        In metres. With ``prf``, adds ``velocity``.
    step : int, optional
        Pulses between the starts of dwells, as given to `skradar.datasets.split_dwells`.
        By default, one dwell follows another.
    dwell_interval : float, optional
        Seconds between the starts of dwells, for frames with pauses between them. Adds ``time``.
    n_channels : int, optional
        Array elements, receivers or polarisations. Columns are pulse x channel, channel fastest.
        By default, the ``n_elements`` or ``n_channels`` of the detector's steps, or else 1.
    dopplers : array-like of shape (n_columns,), optional
        Rising, in cycles per pulse, if a `CFARDetector` is given Doppler bins that you computed.
    doppler_sign : {1, -1}, default=1
        The sign of an approaching target's Doppler. It is -1 where the phase grows with range,
        as it does in the beat signal of an FMCW radar whose chirps rise, such as TI's.
    n_jobs : int, optional
        Workers that share the blocks of dwells. The table does not depend on it.
    verbose : bool, default=False
        Count finished blocks on standard error.

    Returns
    -------
    table : dict of ndarray of shape (n_targets,)
        Columns that ``pandas.DataFrame`` takes, in order of dwell, cell and Doppler. With no
        target, they are the same and empty.

        - ``dwell``: the index of the dwell.
        - ``cell``: the range cell, with a fraction.
        - ``doppler``: in cycles per pulse. It is NaN for input that has no phase. Real samples
          do not tell its sign, and give its magnitude.
        - ``snr_db``: the peak over its background, after integration of the dwell's pulses.
        - ``time``: the middle of the dwell, in seconds from the first pulse.
        - ``range``: in metres.
        - ``velocity``: in m/s, positive when approaching. Real samples give ``speed`` instead.

    See Also
    --------
    skradar.plotting.RangeTimeDisplay.from_detections : Draws the table over range and time.
    skradar.plotting.RangeDopplerDisplay.from_estimator : Marks one dwell's targets on its map.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from skradar import CFARDetector, DopplerFilterBank, list_detections
    >>> echoes = np.random.default_rng(0).normal(size=(200, 64)).view(complex)
    >>> echoes[60] += 10 * np.exp(2j * np.pi * np.outer([0.2, -0.3], np.arange(32))).sum(axis=0)
    >>> chain = make_pipeline(DopplerFilterBank(), CFARDetector(1e-6)).fit(echoes)
    >>> table = list_detections(chain, echoes, prf=1000, wavelength=0.03)
    >>> table["cell"].round().tolist(), table["velocity"].round(1).tolist()
    ([60.0, 60.0], [-4.5, 3.0])
    """
    chain = Chain(detector)
    data = check_data(X, DWELLS, caller="list_detections", finite=False, keep_integers=True)
    check_option("doppler_sign", doppler_sign, (1, -1))
    for name, value in {"wavelength": wavelength, "dwell_interval": dwell_interval}.items():
        if value is not None:
            check_real(name, value, 0.0, strict=True)
    n_channels = chain.n_channels if n_channels is None else check_integer("n_channels", n_channels)
    n_columns = min(chain.n_columns or np.inf, data.shape[-1]) if data.ndim == 2 else data.shape[2]
    n_pulses, left_over = divmod(int(n_columns), n_channels)
    if left_over:
        raise ValueError(
            f"A dwell has {n_columns} columns, which is not a whole number of pulses on "
            f"n_channels={n_channels}. Columns are pulse x channel, channel fastest."
        )
    step = n_pulses if step is None else check_integer("step", step)
    if data.shape[-1] > n_columns or (data.ndim == 2 and chain.is_streaming):
        data = frames_of(data, n_pulses * n_channels, step * n_channels).swapaxes(0, 1)
    rate, times, interval = _timing(prf, chain.setting("pulse_times"), n_pulses)
    if wavelength is not None and rate is None:
        raise ValueError("wavelength gives a velocity only with the pulse rate: pass prf too.")
    if dopplers is not None:
        dopplers = _vector("dopplers", dopplers, chain.last.n_features_in_, "Doppler bins")
        if not hasattr(chain.last, "detect") or np.any(np.diff(dopplers) <= 0):
            raise ValueError("dopplers must rise, and the detector must end in a CFARDetector.")
    # The first dwell shows the cells, so that wrong ranges are refused before the long work.
    first = data if data.ndim == 2 else data[:1]
    chain.try_steps(first)
    if ranges is not None:
        n_cells = data.shape[-2]
        if chain.has_range_fft or np.shape(ranges) != (n_cells,):
            n_cells = chain.pulses_of(first).shape[-2]
        ranges = _vector("ranges", ranges, n_cells, "range cells")

    finder = TargetFinder(chain, n_channels, times, interval, dopplers)
    progress = "list_detections" if verbose else None
    walk = _walk_stream if chain.is_streaming else _walk_blocks
    rows = np.concatenate(list(walk(finder, data, n_jobs, progress)))
    dwell, cell, doppler, snr_db = rows[np.lexsort((rows[:, 2], rows[:, 1].round(), rows[:, 0]))].T
    table = {"dwell": dwell.astype(np.intp), "cell": cell, "doppler": doppler, "snr_db": snr_db}
    if rate is not None:
        table["time"] = dwell * (dwell_interval or step / rate) + (n_pulses - 1) / 2 / rate
    elif dwell_interval is not None:
        table["time"] = dwell * dwell_interval
    if ranges is not None:
        table["range"] = np.interp(cell, np.arange(n_cells), ranges)
    if wavelength is not None and rate is not None:
        is_real = dopplers is None and is_real_valued(data)
        if is_real and is_real_valued(chain.pulses_of(first)):
            table["speed"] = np.abs(doppler) * rate * wavelength / 2
        else:
            table["velocity"] = doppler_sign * doppler * rate * wavelength / 2
    return {name: np.ascontiguousarray(column) for name, column in table.items()}


def _vector(name: str, value: ArrayLike, size: int, items: str) -> Array:
    vector = as_numeric(value, name=name)
    if vector.shape != (size,) or vector.dtype.kind == "c":
        raise ValueError(
            f"{name} must hold one real number for each of the {size} {items}, but has shape "
            f"{vector.shape} and type {vector.dtype}."
        )
    check_finite(vector, name=name)
    return vector.astype(float)


def _timing(prf: Any, pulse_times: Any, n_pulses: int) -> tuple[float | None, Array | None, float]:
    """Return the mean PRF, uneven times in mean intervals, and that of the chain's own times."""
    rate, times, interval = None, np.arange(n_pulses, dtype=float), 1.0
    if prf is not None:
        rates = [check_real("prf", value, 0.0, strict=True) for value in np.ravel(prf).tolist()]
        gaps = np.resize(np.reciprocal(rates), max(n_pulses - 1, 1))
        rate, times = 1 / gaps.mean(), np.r_[0, np.cumsum(gaps)][:n_pulses] / gaps.mean()
    if pulse_times is not None and len(pulse_times) > 1:
        interval = float(np.ptp(pulse_times) / (len(pulse_times) - 1))
        if len(pulse_times) == n_pulses:
            times = (np.asarray(pulse_times) - pulse_times[0]) / interval
    is_even = np.allclose(times, np.arange(n_pulses), rtol=0, atol=1e-6)
    return rate, None if is_even else times, interval


def _find(finder: TargetFinder, X: Array, own: slice, first: int, margins: Any = None) -> Array:
    targets = finder.find(X, own, margins)
    targets[:, 0] += first
    return targets


def _blocks(stack: Array, reach: int = 0) -> list[slice]:
    # Eight times the overlap keeps the work that is done twice to a quarter, if memory allows.
    beside_overlap = np.clip(
        rows_per_block(stack[0].size, LARGE_BLOCK_VALUES), 2 * reach, 8 * reach
    )
    size = max(rows_per_block(stack[0].size, 4 * BLOCK_VALUES), int(beside_overlap))
    # A clutter map gives the same result on pieces that start at multiples of its reach.
    return block_slices(len(stack), size - size % max(reach, 1))


def _walk_blocks(
    finder: TargetFinder, X: Array, n_jobs: int | None, progress: str | None
) -> Iterator[Array]:
    """Yield each block's targets. Blocks overlap by as many dwells as the detector looks across."""
    if X.ndim == 2 or finder.chain.is_tied_to_its_stack:
        return run_tasks(_find, [(finder, X, slice(0, len(X)), 0)], 1, progress=progress)
    reach = finder.chain.setting("dwell_reach_", default=0)
    blocks = _blocks(X, reach)

    def task(block: slice) -> tuple[Any, ...]:
        start = max(block.start - reach, 0)
        own = slice(block.start - start, block.stop - start)
        return X[start : block.stop + reach], own, block.start

    find = partial(_find, finder)
    return run_tasks(
        find, map(task, blocks), len(blocks), n_jobs=n_jobs, progress=progress, is_portable=True
    )


def _walk_stream(
    finder: TargetFinder, stack: Array, n_jobs: int | None, progress: str | None
) -> Iterator[Array]:
    """Yield each block's targets, for a detector that walks through the whole stack by itself."""
    chain, blocks = finder.chain, _blocks(stack)
    features = gather_on_disk(chain.run(stack[b])[1] for b in blocks) if chain.steps else stack

    detector = copy(chain.last).set_params(n_jobs=n_jobs) if n_jobs else chain.last

    def tasks() -> Iterator[tuple[Any, ...]]:
        decided = (margins for _, some in detector.decision_blocks(features) for margins in some)
        for block in blocks:
            margins = np.array([next(decided) for _ in range(block.start, block.stop)])
            yield finder, stack[block], slice(0, len(margins)), block.start, margins

    return run_tasks(_find, tasks(), len(blocks), progress=progress)
