"""Cut a recording into series or into a stack of dwells."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skradar._utils.arrays import frames_of
from skradar._utils.mapped import is_mapped, rows_of
from skradar._utils.validation import Array, check_data, check_integer


def _windows(echoes: ArrayLike, name: str, length: int, step: int | None, n_channels: int) -> Array:
    """Return a read-only view (n_windows, n_cells, length * n_channels) of the recording."""
    array = check_data(echoes, ("echoes",), name="echoes", finite=False, keep_integers=True)
    n_pulses, left_over = divmod(array.shape[1], check_integer("n_channels", n_channels))
    if left_over:
        raise ValueError(
            f"echoes has {array.shape[1]} columns, which is not a whole number of pulses on "
            f"n_channels={n_channels}. Columns are pulse x channel, channel fastest."
        )
    if check_integer(name, length) > n_pulses:
        raise ValueError(
            f"{name}={length} exceeds the {n_pulses} pulses of echoes, whose shape is "
            f"{array.shape}. Shorten it, or transpose echoes if its pulses run down the rows."
        )
    step = length if step is None else check_integer("step", step)
    return frames_of(array, length * n_channels, step * n_channels).swapaxes(0, 1)


def sliding_windows(
    echoes: ArrayLike,
    window_length: int,
    *,
    step: int | None = None,
    labels: ArrayLike | None = None,
    n_channels: int = 1,
) -> Bunch:
    """Cut each range cell's record into windows, as series.

    Windows come in order of time, and the cells of one span follow each other. So contiguous
    folds are spans of time that hold every cell. Pulses after the last whole window are left.

    Parameters
    ----------
    echoes : array-like of shape (n_cells, n_pulses * n_channels)
        The recording. If it is memory-mapped, so are the windows: those of one cell are a view of
        it. No view steps through several cells and then on to the next span, so their windows lie
        in a temporary file (in ``TMPDIR``) that lasts as long as they do.
    window_length : int
        Pulses per window.
    step : int, optional
        Pulses between the starts of windows. By default, windows do not overlap. Cross-validate
        overlapping windows with ``BlockedKFold(gap=window_length)`` and ``groups``.
    labels : array-like of shape (n_cells,), optional
        Each cell's label.
    n_channels : int, default=1
        Polarisations or receivers. Columns are pulse x channel, channel fastest.

    Returns
    -------
    windows : Bunch
        - ``data``: ndarray of shape (n_samples, window_length * n_channels).
        - ``target``: ndarray of shape (n_samples,), or None without ``labels``.
        - ``groups``: ndarray of shape (n_samples,), each window's first pulse.
        - ``cells``: ndarray of shape (n_samples,), each window's row in ``echoes``.

    See Also
    --------
    split_dwells : The same cut as a stack, which is always a view.

    Examples
    --------
    >>> import numpy as np
    >>> windows = sliding_windows(np.ones((2, 10)), 4, step=3, labels=[1, 0])
    >>> windows.groups, windows.target
    (array([0, 0, 3, 3, 6, 6]), array([1, 0, 1, 0, 1, 0]))
    """
    view = _windows(echoes, "window_length", window_length, step, n_channels)
    n_windows, n_cells, _ = view.shape
    cells = np.tile(np.arange(n_cells), n_windows)
    if labels is not None and np.shape(labels) != (n_cells,):
        raise ValueError(
            f"labels must hold one label for each of the {n_cells} cells, "
            f"but has shape {np.shape(labels)}."
        )
    return Bunch(
        data=rows_of(view)
        if is_mapped(view)
        else np.array(view, order="C").reshape(len(cells), -1),
        target=None if labels is None else np.asarray(labels)[cells],
        groups=np.repeat(np.arange(n_windows) * (step or window_length), n_cells),
        cells=cells,
    )


def split_dwells(
    echoes: ArrayLike, n_pulses: int, *, step: int | None = None, n_channels: int = 1
) -> Array:
    """Cut a recording into a stack of dwells. Pulses after the last whole dwell are left.

    Parameters
    ----------
    echoes : array-like of shape (n_cells, n_recorded_pulses * n_channels)
        The recording.
    n_pulses : int
        Pulses per dwell.
    step : int, optional
        Pulses between the starts of dwells. By default, dwells do not overlap.
    n_channels : int, default=1
        Array elements, receivers or polarisations. Columns are pulse x channel, channel fastest.

    Returns
    -------
    stack : ndarray of shape (n_dwells, n_cells, n_pulses * n_channels)
        A read-only view of ``echoes``, so that a memory-mapped recording stays on disk.

    See Also
    --------
    sliding_windows : The same cut as independent rows, with their labels and groups.

    Examples
    --------
    >>> import numpy as np
    >>> split_dwells(np.ones((100, 70)), 16).shape
    (4, 100, 16)
    """
    return _windows(echoes, "n_pulses", n_pulses, step, n_channels)
