"""What the power maps share: pooling, decibels and drawing."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone

from skradar._utils.parallel import map_rows, rows_per_block
from skradar._utils.scales import to_decibels
from skradar._utils.validation import (
    Array,
    as_numeric,
    check_integer,
)
from skradar.plotting._axes import (
    DETECTION_STYLE,
    Display,
    label_axis,
    set_title,
)
from skradar.processing import PulseCompressor, RangeFFT

# Columns beyond this would be thinner than a screen's pixels, and drawn or dropped by chance.
MAX_COLUMNS = 512
_MAX_DYNAMIC_RANGE_DB = 80.0

Axis = tuple[Array, str]


def _edges(centres: Array) -> Array:
    """Return the borders of cells, half-way between their centres."""
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def even_groups(n_items: int, max_groups: int = MAX_COLUMNS) -> tuple[Array, Array]:
    """Return the first item and the size of each of at most ``max_groups`` even groups."""
    borders = np.linspace(0, n_items, min(n_items, max_groups) + 1).round().astype(int)
    return borders[:-1], np.diff(borders)


def rows_in_db(echoes: Array, power_of: Callable[[Array], Array]) -> Array:
    """Apply a quadratic function to blocks of rows, scaled so that no square overflows."""

    def block_in_db(block: Array) -> Array:
        rows = as_numeric(block)
        peak = np.maximum(np.abs(rows.real), np.abs(rows.imag)).max(axis=1, keepdims=True)
        peak = np.where(peak > 0, peak, 1).astype(float)
        unit = rows.real / peak + 1j * (rows.imag / peak)
        return to_decibels(power_of(unit), "power") + to_decibels(peak, "amplitude")

    return map_rows(block_in_db, echoes, rows_per_block(echoes.shape[1]))


def along_range(estimator: Any, X: Array) -> Array:
    """Return X with the rows that a pipeline decides on: after its range FFT or compression."""
    for _, step in getattr(getattr(estimator, "best_estimator_", estimator), "steps", []):
        if isinstance(step, RangeFFT | PulseCompressor):
            X = np.asarray(clone(step).transform(X))
    return X


class MapDisplay(Display):
    """Power in dB over two axes, with a colour bar and, if any, rings at the detections."""

    def __init__(
        self,
        power_db: Array,
        x: Axis,
        y: Axis,
        *,
        detections: Array | None = None,
        name: str | None = None,
    ) -> None:
        self.power_db = power_db
        self.x = x
        self.y = y
        self.detections = detections
        self.name = name

    def plot(
        self,
        ax: Axes | None = None,
        *,
        colorbar: bool = True,
        max_rows: int = 300,
        **mesh_options: Any,
    ) -> Self:
        """Draw on ``ax``, or in a new figure.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        colorbar : bool, default=True
            Whether to show the scale of power.
        max_rows : int, default=300
            Beyond it, a row shows the strongest of its neighbours: a target in a row thinner than
            a pixel could vanish.
        **mesh_options
            Such as ``cmap``, ``vmin`` and ``vmax``, for ``pcolormesh``.

        Returns
        -------
        self
        """
        check_integer("max_rows", max_rows)
        ax = self._use_axes(ax)
        self.mesh_: Any = None
        self.colorbar_: Any = None
        self.detections_: Any = None
        self._draw_map(ax, colorbar, max_rows, **mesh_options)
        if self.detections is not None:
            self._draw_marks(ax, self.detections, colorbar)
        label_axis(ax.xaxis, self.x[1])
        label_axis(ax.yaxis, self.y[1])
        set_title(ax, self.name)
        return self

    def _draw_map(self, ax: Axes, colorbar: bool, max_rows: int, **mesh_options: Any) -> None:
        starts, _ = even_groups(len(self.power_db), max_rows)
        power_db = np.maximum.reduceat(self.power_db, starts)
        row_edges = _edges(self.y[0])[[*starts, -1]]
        finite = power_db[np.isfinite(power_db)]
        # The deepest fades would otherwise take half of the colours.
        low, high = np.percentile(finite, [20, 100]) if finite.size else (0.0, 0.0)
        low = max(low, high - _MAX_DYNAMIC_RANGE_DB)
        asked = {"vmin": low, "vmax": high} | mesh_options
        limits = {"vmin": min(low, asked["vmax"] - 1), "vmax": max(high, asked["vmin"] + 1)}
        options = {"rasterized": True, **({} if "norm" in mesh_options else limits), **mesh_options}
        shown = np.nan_to_num(power_db, neginf=finite.min(initial=low) - 1)
        self.mesh_ = ax.pcolormesh(_edges(self.x[0]), row_edges, shown, **options)
        if colorbar:
            self.colorbar_ = ax.figure.colorbar(self.mesh_, ax=ax, label="Power (dB)")

    def _draw_marks(self, ax: Axes, marks: Array, colorbar: bool) -> None:
        (self.detections_,) = ax.plot(
            *marks.T, markersize=7, markeredgewidth=1.2, **DETECTION_STYLE
        )
        ax.legend(loc="upper right", fontsize="small")
