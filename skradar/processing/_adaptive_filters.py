"""Filters that adapt to the covariance of the other cells of a dwell."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skradar._utils.arrays import energy_of, frames_of, in_precision_of, power_of, spread_evenly
from skradar._utils.covariance import (
    Covariance,
    check_size,
    decompose,
    power_off_axes,
    scaled,
)
from skradar._utils.leave_out import MAX_GUARD, Forms, count_training, leave_out
from skradar._utils.level import median_of
from skradar._utils.movers import find_movers
from skradar._utils.parallel import TASK_VALUES, block_slices, rows_per_block
from skradar._utils.steering import Bank
from skradar._utils.training import Training, train
from skradar._utils.validation import Array, check_integer, check_option, check_real
from skradar.processing._leakage import divide_leaks


def _probes(
    covariance: Covariance, along_axes: Array, off_axes: Array, loading: float
) -> tuple[Array, Array, Array]:
    """Return the whitened steering vectors, their s' R^-1 s off the axes, and a factor for each.

    ``off_axes`` is the energy that they have in the directions that no cell has, where only the
    loading is. Loading makes s' R^-1 s overstate the output's power, by a share that differs
    between filters. The factor undoes that, so that one threshold serves them all.
    """
    added, noise = covariance.added(loading), covariance.added(1.0)
    loaded = covariance.energies + added
    power, unseen = power_of(along_axes), off_axes / added
    clutter = np.arange(power.shape[2]) < covariance.rank
    likely = np.where(clutter, covariance.energies, noise) if loading else loaded
    share = (power @ (likely / loaded**2).mT + unseen * noise / added) / (
        power @ (1 / loaded).mT + unseen
    )
    return along_axes / np.sqrt(loaded), unseen.mT, share.mT**-0.5


def _counts(kept: Array, n_guard: int, is_shared: bool) -> Array:
    """Return the cells in each cell's scatter, or in the whole dwell's, (n_dwells, n_cells, 1)."""
    counts = kept.sum(axis=1, keepdims=True) if is_shared else count_training(kept, n_guard)
    return np.broadcast_to(np.maximum(counts, 1), kept.shape)[..., None]


def _protect(
    output: Array,
    errors: Array,
    stack: Array,
    training: Training,
    n_guard: int,
    match: Callable[[Array], Array],
    energies: Array,
) -> Array:
    """Divide out the clutter's leaks, and give back the targets nulled as clutter, in place."""
    movers = list(find_movers(stack, training))
    output = divide_leaks(output, errors, training, n_guard, [mover.dwell for mover in movers])
    for dwell, cells, echoes, _ in movers:
        plain = match(echoes[None] / training.noise[dwell])[0] / np.sqrt(energies)
        adapted = output[dwell, cells]
        output[dwell, cells] = np.where(np.abs(plain) > 2 * np.abs(adapted), plain, adapted)
    return output


def smi(
    stack: Array,
    match: Callable[[Array], Array],
    energies: Array,
    *,
    loading: float,
    n_guard: int,
    protect_targets: bool,
) -> Array:
    """Return s' R^-1 x for each cell x and steering vector s, as (n_dwells, n_cells, n_filters).

    R is the loaded sample covariance of x's dwell, without x and ``n_guard`` cells on each side.
    ``match`` multiplies rows by the steering vectors, whose squared norms are ``energies``.
    """
    training = train(stack, protect_targets)
    levelled, gain, kept, covariance, *_ = training
    axes = covariance.axes
    is_wide = axes.shape[2] < axes.shape[1]
    along_axes = match(axes.conj().mT).conj().mT
    off_axes = np.maximum(energies - np.vecdot(along_axes, along_axes).real, 0)[..., None] * is_wide
    probes, unseen, factor = _probes(covariance, along_axes, off_axes, loading)
    counts = _counts(kept, n_guard, protect_targets) / gain**2
    whole = np.vecdot(probes, probes).real[:, None] + unseen
    output = np.empty((*kept.shape, len(energies)), in_precision_of(probes[:0], stack).dtype)
    errors = np.ones(output.shape, output.real.dtype)
    # Off the clutter's axes, loading shrinks the weights' error twice, and the distance only once.
    noise = power_off_axes(levelled, covariance, covariance.rank)[0][..., None]
    noise /= covariance.added(1 + loading)
    for block, forms in leave_out(levelled, covariance.whitening(loading), kept, n_guard, probes):
        filtered = forms.filtered
        if is_wide:
            # A cell that does not train has a part off the axes.
            rows = levelled[:, block] / covariance.scale
            filtered += match(rows - rows @ axes @ axes.conj().mT) / covariance.added(loading)
        own = forms.gain + unseen
        if protect_targets:
            # The error of a cell's weights leaks what it has outside the filter's direction.
            matched = power_of(filtered) / own
            spared = np.maximum(noise[:, block] - matched, 0) * (loading / (1 + loading))
            outside = np.maximum(forms.distance[..., None] - matched - spared, 0)
            errors[:, block] += outside * kept[:, block, None]
            # A cell's own gain falls where its neighbours are strong, and would lower their CFAR
            # threshold. So the filter is distortionless, with one scale for the whole dwell.
            own *= own / whole
        output[:, block] = filtered * (factor * np.sqrt(counts[:, block] / own))
    if not protect_targets:
        return output
    return _protect(output, errors, stack, training, n_guard, match, energies)


def _with_all_axes(covariance: Covariance) -> Covariance:
    """Add the directions that no cell has as axes, which hold only the loading."""
    _, n_columns, n_axes = covariance.axes.shape
    if n_axes == n_columns:
        return covariance
    unseen = np.linalg.svd(covariance.axes)[0][..., n_axes:]
    energies = np.pad(covariance.energies, ((0, 0), (0, 0), (0, n_columns - n_axes)))
    return covariance._replace(axes=np.concatenate([covariance.axes, unseen], 2), energies=energies)


def _sum_runs(
    stack: Array,
    bank: Bank,
    training: Training,
    width: int,
    loading: float,
    n_guard: int,
    pooled: bool,
) -> Forms:
    """Add up the runs' forms. Each has a gain of 1 with the whole dwell's scatter, on average.

    Unless they are ``pooled``, each run is first divided by the root of each cell's own gain.
    """
    (n_dwells, n_cells, _), n_elements = stack.shape, bank.n_elements
    _, gain, kept, _, noise, redundancy = training
    runs = frames_of(stack, width, n_elements).swapaxes(1, 2)
    shape, dtype = (*kept.shape, bank.n_filters), np.result_type(bank.vectors(slice(1)), stack)
    sums = Forms(np.zeros(kept.shape), np.zeros(shape, dtype), np.zeros(shape))
    whole = np.zeros((n_dwells, 1, bank.n_filters))
    for group in block_slices(runs.shape[1], rows_per_block(width * max(n_cells, bank.n_filters))):
        vectors = bank.vectors(slice(group.start, group.stop + width // n_elements - 1))
        vectors = frames_of(vectors, width, n_elements).swapaxes(0, 1)
        n_runs, size = len(vectors), len(vectors) * width * max(n_cells, bank.n_filters)
        for some in block_slices(n_dwells, rows_per_block(size, TASK_VALUES)):
            # Each run of each dwell has a covariance of its own.
            rows = scaled(runs[some, group], gain[some, None]).reshape(-1, n_cells, width)
            trains, *floor = (one[some].repeat(n_runs, axis=0) for one in (kept, noise, redundancy))
            covariance = _with_all_axes(decompose(rows, trains, floor[0], floor[1][..., None]))
            along_axes = vectors @ covariance.axes.reshape(-1, n_runs, width, width)
            along_axes = along_axes.reshape(len(rows), -1, width)
            probes, _, factor = _probes(covariance, along_axes, np.zeros(1), loading)
            probes = scaled(probes, factor.mT / np.sqrt(energy_of(probes))[..., None])
            whole[some] += (factor**2).reshape(-1, n_runs, 1, bank.n_filters).sum(axis=1)
            whitening = covariance.whitening(loading)
            for dwell, own in enumerate(block_slices(len(rows), n_runs), some.start):
                inputs = rows[own], whitening[own], trains[own], n_guard, probes[own]
                for block, forms in leave_out(*inputs, pooled=pooled):
                    if pooled:
                        for total, form in zip(sums, forms, strict=True):
                            total[dwell, block] += form[0]
                    else:
                        filtered = forms.filtered * (factor[own] / np.sqrt(forms.gain))
                        sums.filtered[dwell, block] += filtered.sum(axis=0)
    return Forms(sums.distance / runs.shape[1], sums.filtered, sums.gain / whole)


def adpca(
    stack: Array, bank: Bank, n_taps: int, *, loading: float, n_guard: int, protect_targets: bool
) -> Array:
    """Filter each run of ``n_taps`` pulses as `smi` would, and add the runs coherently."""
    (_, n_cells, n_columns), width = stack.shape, n_taps * bank.n_elements
    # The runs share their level, noise and targets, found on as many columns as the cells allow.
    n_used = min(n_columns, max(width, min(2 * width, n_cells // 8), n_cells // 12))
    training = train(stack[..., (n_columns - n_used) // 2 :][..., :n_used], protect_targets)
    kept = training.kept
    distance, output, own = _sum_runs(
        stack, bank, training, width, loading, n_guard, protect_targets
    )
    # Runs overlap, so a pulse's noise counts once for each run that holds it.
    coverage = np.convolve(np.ones(len(bank.times) - n_taps + 1), np.ones(n_taps))
    output *= np.sqrt(_counts(kept, n_guard, protect_targets) * n_taps / (coverage @ coverage))
    if protect_targets:
        # The weights' errors add up over the runs, even in filters where the noise cancels.
        cells = spread_evenly(n_cells, 64)
        usual = median_of(power_of(output[:, cells]) / own[:, cells] ** 2, kept[:, cells, None])
        outside = (kept * distance * (1 - 1 / width))[..., None]
        output *= 1 / (own * training.gain)
        errors = 1 + outside / np.clip(usual / np.log(2), 1e-3, 1)
        output = _protect(output, errors, stack, training, n_guard, bank.matcher(), bank.energies)
    return in_precision_of(output, stack)


def checked_options(step: Any, X: Array, n_weights: int) -> dict[str, Any]:
    """Return the step's options for `smi` or `adpca`, if X has enough cells for them."""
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
    return {"loading": loading, "n_guard": n_guard, "protect_targets": step.protect_targets}
