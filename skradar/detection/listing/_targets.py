"""The targets in one block of dwells."""

from dataclasses import dataclass

import numpy as np

from skradar._utils.arrays import as_double, without_offset
from skradar._utils.inspection import rows_are_cells
from skradar._utils.parallel import BLOCK_VALUES, block_slices, rows_per_block
from skradar._utils.peaks import find_peaks, interpolate_peaks
from skradar._utils.sample_kind import is_real_valued
from skradar._utils.scales import to_decibels
from skradar._utils.validation import Array, as_numeric
from skradar.detection.dwell import CFARDetector
from skradar.detection.listing._chain import Chain
from skradar.detection.listing._maps import DopplerMap, adaptive_map, spectral_map

# A second line in a detected cell must be at least this unlikely, whatever the detector's Pfa.
_SECOND_LINE_PFA = 1e-5
_MAX_ADAPTIVE_COLUMNS = 128
_N_OTHER_DWELLS = 4


def _magnitudes(values: Array, scale: str) -> Array:
    if scale in ("amplitude", "magnitude"):
        return np.abs(as_numeric(values))
    return 10 ** (as_double(to_decibels(values, scale)) / 20)


@dataclass(frozen=True)
class TargetFinder:
    """Turns a chain's decisions into rows of (dwell, cell, doppler, snr_db).

    ``times`` are the pulses' times in mean intervals if they are uneven, and ``interval`` is that
    mean in the unit in which the chain has them. ``dopplers`` labels input that is a map already.
    """

    chain: Chain
    n_channels: int
    times: Array | None
    interval: float
    dopplers: Array | None

    @property
    def _scale(self) -> str:
        """The scale of the input, which has no phase unless it is amplitude."""
        detector = self.chain.innermost
        is_direct = isinstance(detector, CFARDetector) and not self.chain.transforms
        return detector.scale_ if is_direct else "amplitude"

    def find(self, X: Array, own: slice, margins: Array | None = None) -> Array:
        """Return the targets of the dwells ``own``, counted from their first, in echoes or a stack.

        ``margins`` are the chain's for those dwells, if it has already decided.
        """
        is_circular = self.chain.has_range_fft and not is_real_valued(X)
        pulses, features = self.chain.run(X, decided=margins is not None)
        pulses = pulses.reshape(-1, *pulses.shape[-2:])
        if margins is None:
            dopplers = self._filter_dopplers(pulses)
            if dopplers is not None:
                return _locate(self._detectors_map(features, own, dopplers), is_circular)
            margins = self.chain.margins(features).reshape(len(pulses), -1)[own]
        detected = np.flatnonzero((margins > 0).any(axis=1))
        found = [np.empty((0, 4))]
        for block in block_slices(len(detected), rows_per_block(pulses[0].size, 2 * BLOCK_VALUES)):
            dwells = detected[block]
            doppler_map = self._map(pulses, own.start + dwells, margins[dwells])
            targets = _locate(doppler_map, is_circular, margins[dwells] > 0)
            targets[:, 0] = dwells[targets[:, 0].astype(int)]
            found.append(targets)
        return np.concatenate(found)

    def _filter_dopplers(self, pulses: Array) -> Array | None:
        """Return the Dopplers of the detector's own columns, if its hits alone can be read."""
        bank = self.chain.bank
        if not isinstance(self.chain.last, CFARDetector):
            return None
        if self.dopplers is not None:
            return self.dopplers
        if self._scale != "amplitude" or pulses.shape[2] == 1:
            return np.full(1, np.nan)
        if bank is None or self.times is not None or self.n_channels > 1:
            return None
        dopplers = bank.dopplers_ * (1 if bank.pulse_times is None else self.interval)
        spacing = np.diff(dopplers) * bank.n_features_in_
        # Filters further apart than a resolution cell do not sample a peak.
        return dopplers if len(spacing) > 1 and 0 < spacing.min() <= spacing.max() < 1.01 else None

    def _detectors_map(self, features: Array, own: slice, dopplers: Array) -> DopplerMap:
        result, scale = self.chain.last.detect(features), self.chain.last.scale_
        hits, *levels = (
            np.reshape(np.asarray(values), (-1, *features.shape[-2:]))[own]
            for values in (result.detections, features, result.threshold, result.noise)
        )
        amplitude, threshold, noise = (_magnitudes(values, scale) for values in levels)
        # What passes its threshold and is no hit is a constant, which the detector took off.
        amplitude = np.where((amplitude > threshold) & ~hits, noise, amplitude)
        if len(dopplers) == 1:
            best = np.where(hits.any(axis=2, keepdims=True) & ~hits, 0, amplitude).argmax(axis=2)
            hits, amplitude, threshold, noise = (
                np.take_along_axis(values, best[..., None], axis=2)
                for values in (hits, amplitude, threshold, noise)
            )
        # Where a target leaks into its own reference cells, its sidelobes have the margin of its
        # main lobe, and may be hits by chance when that is not.
        some = hits.any(axis=2)
        weakest = amplitude[some].min(axis=1, where=hits[some], initial=np.inf, keepdims=True)
        hits = hits.copy()
        hits[some] |= amplitude[some] > np.maximum(2 * weakest, 0.7 * threshold[some])
        wraps = len(dopplers) > 2 and abs(np.ptp(dopplers) + dopplers[1] - dopplers[0] - 1) < 1e-6
        return DopplerMap(amplitude, hits, threshold, noise, dopplers, wraps, amplitude)

    def _map(self, stack: Array, dwells: Array, margins: Array) -> DopplerMap:
        pulses = self._prepare(stack[dwells])
        _, n_cells, n_columns = pulses.shape
        n_pulses = n_columns // self.n_channels or 1
        times = np.arange(n_pulses, dtype=float) if self.times is None else self.times[:n_pulses]
        pfa = min(self.chain.setting("pfa", default=1.0), _SECOND_LINE_PFA)
        # Each dwell is scaled by itself, so that no power overflows, and blocks do not matter.
        scale = np.abs(pulses).max(axis=(1, 2), keepdims=True)
        scale[scale == 0] = 1
        reach = self.chain.setting("dwell_reach_", default=0)
        if reach and len(stack) > 1:
            lags = np.linspace(reach, 1, _N_OTHER_DWELLS, endpoint=False).astype(int)
            lags = np.r_[lags, -lags]
            others = dwells[:, None] + lags
            others = np.where((others < 0) | (others >= len(stack)), others - 2 * lags, others)
            history = self._prepare(stack[others.clip(0, len(stack) - 1).ravel()])
            history = history.reshape(len(dwells), -1, n_cells, n_columns) / scale[..., None]
            return spectral_map(pulses / scale, margins, times, pfa, history)
        is_plain = self.times is None and self.n_channels == 1
        has_cells = n_cells >= (2 * n_columns if is_plain else n_columns) + 5
        is_short = n_pulses > 1 and n_columns <= _MAX_ADAPTIVE_COLUMNS
        if has_cells and is_short and not is_real_valued(pulses):
            return adaptive_map(as_double(pulses) / scale, margins, times, pfa)
        return spectral_map(pulses / scale, margins, times, pfa, None)

    def _prepare(self, stack: Array) -> Array:
        """Return dwells as the innermost detector's pulses."""
        if self._scale != "amplitude":
            return _magnitudes(stack, self._scale).max(axis=2, keepdims=True)
        pulses = as_numeric(self.chain.inner_pulses(stack))
        if rows_are_cells(self.chain.innermost):
            return pulses
        by_channel = pulses.reshape(*pulses.shape[:2], -1, self.n_channels).mT
        if self.chain.offset is None:
            return without_offset(by_channel).mT.reshape(pulses.shape)
        if not np.any(self.chain.offset):
            return pulses
        centred: Array = by_channel - np.reshape(self.chain.offset, (-1, 1))
        return centred.mT.reshape(pulses.shape)


def _up_the_range(amplitude: Array, index: Array, detected: Array) -> Array:
    """Move peaks through detected cells to their strongest, which an uneven background can hide."""
    dwells, cells, bins = index.T[..., None]
    while True:
        around = np.clip(cells + np.array([0, -1, 1]), 0, amplitude.shape[1] - 1)
        best = (amplitude[dwells, around, bins] * detected[dwells, around]).argmax(axis=1)
        if not best.any():
            return np.c_[dwells, cells, bins]
        cells = np.take_along_axis(around, best[:, None], axis=1)


def _locate(found: DopplerMap, is_circular: bool, detected: Array | None = None) -> Array:
    """Return a row of (dwell, cell, doppler, snr_db) for each peak of a map."""
    amplitude, dopplers = found.amplitude, found.dopplers
    wraps = is_circular, found.wraps
    index, _ = find_peaks(amplitude, found.hits, found.threshold, wraps, found.noise)
    where = tuple(index.T)
    noise = np.broadcast_to(found.noise, amplitude.shape)[where]
    snr_db = to_decibels(amplitude[where], "magnitude") - to_decibels(noise, "magnitude")
    if (size := -(-len(dopplers) // amplitude.shape[2])) > 1:
        pooled = np.minimum(index[:, 2:] * size + np.arange(size), len(dopplers) - 1)
        index[:, 2] = pooled[:, 0] + found.fine[index[:, :1], index[:, 1:2], pooled].argmax(axis=1)
    if detected is not None:
        index, first = np.unique(
            _up_the_range(found.fine, index, detected), axis=0, return_index=True
        )
        snr_db = snr_db[first]
    cells = index[:, 1] + interpolate_peaks(found.fine, index, 1, is_circular)
    bins = index[:, 2] + interpolate_peaks(found.fine, index, 2, found.wraps)
    if found.wraps:
        bins, dopplers = bins % len(dopplers), np.r_[dopplers, 2 * dopplers[-1] - dopplers[-2]]
    doppler = np.interp(bins, np.arange(len(dopplers)), dopplers if len(dopplers) > 1 else [np.nan])
    return np.c_[index[:, 0], cells.clip(0, amplitude.shape[1] - 1), doppler, snr_db]
