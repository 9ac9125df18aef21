"""Steered filters that learn the interference from a dwell's other cells."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from skradar._validation import Array, as_numeric, check_finite, check_integer, check_real
from skradar.processing._dwell_step import Kernel, in_precision_of
from skradar.processing._leave_out import (
    MAX_GUARD,
    check_size,
    leave_out_blocks,
    loaded_energies,
    principal_axes,
    training_counts,
)
from skradar.processing._steering import SteeredStep, steering_vectors


def adaptive_matched_filter(stack: Array, steering: Array, loading: float, n_guard: int) -> Array:
    """Return s' R^-1 x / sqrt(s' R^-1 s) for each cell x and each row s of ``steering``.

    R is the loaded sample covariance of x's dwell, without x and ``n_guard`` cells on each side.
    The result has shape (n_dwells, n_cells, n_filters).
    """
    energies, axes, scale = principal_axes(stack)
    energies, added = loaded_energies(energies, stack.shape, loading)
    along_axes = steering @ axes
    white_steering = along_axes / np.sqrt(energies[:, None, :])
    full_gain = np.vecdot(white_steering, white_steering).real
    if axes.shape[2] < axes.shape[1]:
        # With fewer cells than columns, the directions that no cell has hold only the loading.
        unseen = np.vecdot(steering, steering).real - np.vecdot(along_axes, along_axes).real
        full_gain += np.maximum(unseen, 0.0) / added
    whitener = axes / np.sqrt(energies[:, None, :]) / scale
    counts = training_counts(stack.shape[1], n_guard)
    dtype = in_precision_of(white_steering[:0], stack).dtype
    output = np.empty((*stack.shape[:2], len(steering)), dtype)
    for block, white, complement in leave_out_blocks(stack, whitener, n_guard, width=len(steering)):
        matched = sliding_window_view(white @ white_steering.conj().mT, 2 * n_guard + 1, axis=1).mT
        solved = np.linalg.inv(complement) @ matched
        gain = full_gain[:, None, :] + np.abs(np.vecdot(matched, solved, axis=-2))
        output[:, block] = solved[:, :, n_guard] * np.sqrt(counts[block, None] / gain)
    return output


def _sum_over_pulse_groups(
    stack: Array, steering: Array, loading: float, n_guard: int, n_taps: int, n_elements: int
) -> Array:
    """Adapt within each run of ``n_taps`` pulses, and add the runs coherently."""
    width = n_taps * n_elements
    groups = [
        slice(start, start + width) for start in range(0, stack.shape[2] - width + 1, n_elements)
    ]
    outputs = (
        adaptive_matched_filter(stack[..., group], steering[:, group], loading, n_guard)
        for group in groups
    )
    return sum(outputs, start=next(outputs)) / len(groups) ** 0.5


def _check_training(X: Array, n_weights: int, loading: float, n_guard: int) -> None:
    check_size(X)
    check_real("loading", loading, 0.0, 1e30)
    n_cells = X.shape[-2]
    n_training = n_cells - 2 * check_integer("n_guard", n_guard, 0, MAX_GUARD) - 1
    if n_training < 2:
        raise ValueError(
            f"X has {n_cells} cells (n_samples = {n_cells}), which leaves under 2 to train on "
            f"beside a cell and its guards: lower n_guard={n_guard}, or use a longer range."
        )
    if loading == 0 and n_training < n_weights:
        raise ValueError(
            f"{n_training} training cells cannot fix {n_weights} weights: set loading above 0."
        )


class SMI(SteeredStep):
    """Sample matrix inversion: a bank of filters that null clutter and jamming.

    Each cell is filtered with the covariance of all the other cells of its dwell, less its
    guards. Outputs are those of the adaptive matched filter, so interference has a power near 1.

    Parameters
    ----------
    dopplers, pulse_times, n_elements, spatial_frequencies, oversample
        The filters, as in `DopplerFilterBank`.
    steering : array-like of shape (n_filters, n_columns), optional
        The targets' signatures, in place of those filters: for a measured or non-uniform array.
    loading : float, default=4.0
        Added to the covariance's diagonal, as a multiple of the noise power, which is estimated
        in each dwell. It cuts the loss from few training cells, even fewer than the columns.
    n_guard : int, default=2
        Cells on each side that are left out, so that a spread target does not null itself.
    verbose : bool, default=False
        Count blocks of dwells on standard error.

    Attributes
    ----------
    dopplers_, spatial_frequencies_ : ndarray
        Those of each output column, unless ``steering`` is given.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, y = make_dwells(scene="airborne", random_state=0)
    >>> power = np.abs(SMI(n_elements=6, spatial_frequencies=0).transform(X)).max(axis=1)
    >>> sorted(np.argsort(power)[-2:].tolist()) == np.flatnonzero(y).tolist()
    True
    """

    def __init__(
        self,
        dopplers: ArrayLike | None = None,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        spatial_frequencies: ArrayLike | None = None,
        oversample: int = 2,
        steering: ArrayLike | None = None,
        loading: float = 4.0,
        n_guard: int = 2,
        verbose: bool = False,
    ):
        self.dopplers = dopplers
        self.pulse_times = pulse_times
        self.n_elements = n_elements
        self.spatial_frequencies = spatial_frequencies
        self.oversample = oversample
        self.steering = steering
        self.loading = loading
        self.n_guard = n_guard
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        _check_training(X, X.shape[-1], self.loading, self.n_guard)
        if self.steering is None:
            times, dopplers, spatial = self._grid(X)
            steering = steering_vectors(times, self.n_elements, dopplers, spatial)
        else:
            steering = self._given_steering(self.steering, X.shape[-1])
        return partial(
            adaptive_matched_filter, steering=steering, loading=self.loading, n_guard=self.n_guard
        )

    def _given_steering(self, given: ArrayLike, n_columns: int) -> Array:
        if self.dopplers is not None or self.spatial_frequencies is not None:
            raise ValueError("steering takes the place of dopplers and spatial_frequencies.")
        steering = np.atleast_2d(as_numeric(given, name="steering"))
        check_finite(steering, name="steering")
        if steering.shape[1:] != (n_columns,) or not (steering.size and steering.any(axis=1).all()):
            raise ValueError(
                f"steering must have shape (n_filters, {n_columns}) to match X, and no row of "
                f"zeros, but has shape {steering.shape}."
            )
        return steering / np.abs(steering).max(axis=1, keepdims=True)

    def _describe_output(self, X: Array) -> None:
        if self.steering is None:
            super()._describe_output(X)


class ADPCA(SteeredStep):
    """Adaptive displaced phase centre antenna: adapt over a few pulses, then filter in Doppler.

    Each run of ``n_taps`` successive pulses is filtered as `SMI` would, steered to each Doppler
    and beam, and the runs are added coherently. It fits only ``n_taps * n_elements`` weights at
    a time, so it needs fewer training cells than `SMI`, but its clutter notch is wider.

    Parameters
    ----------
    dopplers, pulse_times, n_elements, spatial_frequencies, oversample
        The filters, as in `DopplerFilterBank`.
    n_taps : int, default=3
        Pulses in a run. 2 is the classic form, which has few weights to spare for a jammer.
    loading, n_guard, verbose
        As in `SMI`.

    Attributes
    ----------
    dopplers_, spatial_frequencies_ : ndarray
        Those of each output column.

    Examples
    --------
    >>> from skradar.datasets import make_dwells
    >>> X, _ = make_dwells(scene="airborne", random_state=0)
    >>> ADPCA(n_elements=6, spatial_frequencies=0).transform(X).shape
    (200, 20)
    """

    def __init__(
        self,
        dopplers: ArrayLike | None = None,
        *,
        pulse_times: ArrayLike | None = None,
        n_elements: int = 1,
        spatial_frequencies: ArrayLike | None = None,
        oversample: int = 2,
        n_taps: int = 3,
        loading: float = 4.0,
        n_guard: int = 2,
        verbose: bool = False,
    ):
        self.dopplers = dopplers
        self.pulse_times = pulse_times
        self.n_elements = n_elements
        self.spatial_frequencies = spatial_frequencies
        self.oversample = oversample
        self.n_taps = n_taps
        self.loading = loading
        self.n_guard = n_guard
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        n_taps = check_integer("n_taps", self.n_taps)
        times, dopplers, spatial = self._grid(X, n_taps)
        _check_training(X, n_taps * self.n_elements, self.loading, self.n_guard)
        return partial(
            _sum_over_pulse_groups,
            steering=steering_vectors(times, self.n_elements, dopplers, spatial),
            loading=self.loading,
            n_guard=self.n_guard,
            n_taps=n_taps,
            n_elements=self.n_elements,
        )
