"""Steered filters that learn the interference from a dwell's other cells."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from skradar._validation import (
    Array,
    as_numeric,
    check_finite,
    check_integer,
    check_option,
    check_real,
)
from skradar.processing._covariance import Covariance, check_size
from skradar.processing._dwell_step import Kernel, in_precision_of
from skradar.processing._leave_out import MAX_GUARD, guard_windows, leave_out_blocks, train
from skradar.processing._steering import SteeredStep, steering_vectors


def _filter_gains(covariance: Covariance, steering: Array, loading: float) -> tuple[Array, ...]:
    """Return the whitened steering vectors, s' R^-1 s, and the share of it that is output power.

    Loading makes s' R^-1 s overstate the output's power, by a factor that differs between
    filters. The share undoes that, so that one threshold serves them all.
    """
    added = covariance.added(loading)
    loaded = covariance.energies + added
    along_axes = steering @ covariance.axes
    power = along_axes.real**2 + along_axes.imag**2
    # With fewer cells than columns, the directions that no cell has hold only the loading.
    unseen = np.vecdot(steering, steering).real[:, None] - power.sum(axis=2, keepdims=True)
    unseen = np.maximum(unseen, 0.0) * (power.shape[2] < steering.shape[1]) / added
    gain = power @ (1 / loaded).mT + unseen
    noise = covariance.added(1.0)
    clutter = np.arange(power.shape[2]) < covariance.rank
    likely = np.where(clutter, covariance.energies, noise) if loading else loaded
    output_power = power @ (likely / loaded**2).mT + unseen * noise / added
    return along_axes / np.sqrt(loaded), gain.mT, (output_power / gain).mT


def adaptive_filters(
    stack: Array, steering: Array, *, loading: float, n_guard: int, protect_targets: bool
) -> Array:
    """Return s' R^-1 x, at unit interference power, for each cell x and row s of ``steering``.

    R is the loaded sample covariance of x's dwell, without x and ``n_guard`` cells on each side.
    The result has shape (n_dwells, n_cells, n_filters).
    """
    span = 2 * n_guard + 1
    covariance, kept = train(stack, protect_targets)
    white_steering, full_gain, share = _filter_gains(covariance, steering, loading)
    trains, counts = guard_windows(kept, n_guard)
    counts = np.maximum(counts, 1)[..., None]
    dtype = in_precision_of(white_steering[:0], stack).dtype
    output = np.empty((*stack.shape[:2], len(steering)), dtype)
    identity, axes = np.eye(span), covariance.axes
    whiten = covariance.whitener(stack, loading)
    for block, white, complement in leave_out_blocks(stack, whiten, n_guard, width=len(steering)):
        matched = sliding_window_view(white @ white_steering.conj().mT, span, axis=1).mT
        # Only rows that are in the covariance can be taken out of it.
        pairs = trains[:, block, :, None] & trains[:, block, None, :]
        solved = (np.linalg.inv(np.where(pairs, complement, identity)) * pairs) @ matched
        gain = full_gain + np.abs(np.vecdot(matched.mT, solved.mT))
        overlap = identity[n_guard] - complement[:, :, n_guard, None]
        filtered = matched[:, :, n_guard] + (overlap @ solved)[:, :, 0]
        if axes.shape[2] < axes.shape[1]:
            # A cell that does not train has a part off the axes, where only the loading is.
            unseen = (steering - steering @ axes @ axes.conj().mT) / covariance.added(loading)
            filtered += stack[:, block] / covariance.scale @ unseen.conj().mT
        output[:, block] = filtered * np.sqrt(counts[:, block] / (gain * share))
    return output


def _sum_over_runs(
    stack: Array, steering: Array, filters: Callable[..., Array], n_taps: int, n_elements: int
) -> Array:
    """Adapt within each run of ``n_taps`` pulses, and add the runs coherently."""
    width = n_taps * n_elements
    starts = range(0, stack.shape[2] - width + 1, n_elements)
    runs = (slice(start, start + width) for start in starts)
    outputs = (filters(stack[..., run], steering[:, run]) for run in runs)
    # Runs overlap, so a pulse's noise counts once for each run that holds it.
    coverage = np.convolve(np.ones(len(starts)), np.ones(n_taps))
    return reduce(np.add, outputs) / float(np.sqrt(coverage @ coverage / n_taps))


def _checked_filters(step: "SMI | ADPCA", X: Array, n_weights: int) -> Callable[..., Array]:
    """Return `adaptive_filters` with the step's options, if X has enough cells for them."""
    loading, n_guard = step.loading, step.n_guard
    check_size(X)
    check_option("protect_targets", step.protect_targets, (False, True))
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
    return partial(
        adaptive_filters, loading=loading, n_guard=n_guard, protect_targets=step.protect_targets
    )


class SMI(SteeredStep):
    """Sample matrix inversion: a bank of filters that null clutter and jamming.

    Each cell is filtered with the covariance of all the other cells of its dwell, less its
    guards. Interference has a power near 1 in every output.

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
    protect_targets : bool, default=True
        Also leave out the cells that are unlike all others, so that a strong target does not null
        a weak one with its signature. False is the textbook filter.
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
        protect_targets: bool = True,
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
        self.protect_targets = protect_targets
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        filters = _checked_filters(self, X, X.shape[-1])
        if self.steering is None:
            times, dopplers, spatial = self._grid(X)
            steering = steering_vectors(times, self.n_elements, dopplers, spatial)
        else:
            steering = self._given_steering(self.steering, X.shape[-1])
        return partial(filters, steering=steering)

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
    loading, n_guard, protect_targets, verbose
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
        protect_targets: bool = True,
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
        self.protect_targets = protect_targets
        self.verbose = verbose

    def _kernel(self, X: Array) -> Kernel:
        n_taps = check_integer("n_taps", self.n_taps)
        times, dopplers, spatial = self._grid(X, n_taps)
        return partial(
            _sum_over_runs,
            steering=steering_vectors(times, self.n_elements, dopplers, spatial),
            filters=_checked_filters(self, X, n_taps * self.n_elements),
            n_taps=n_taps,
            n_elements=self.n_elements,
        )
