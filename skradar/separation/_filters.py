"""From dwells to filters: whiten, solve, guard against ghosts, and put the strongest first.

`_solvers` climbs the measures of `_contrasts`. That is all for a plain mixture (`_mixtures`).
`_echoes` measures a dwell's `_background`, keeps the `_sources` that pass the `_guard`, and leaves
the other outputs to `_pointing`.
"""

from functools import partial

import numpy as np

from skradar._utils.arrays import in_precision_of
from skradar._utils.parallel import (
    TASK_VALUES,
    block_slices,
    gather,
    map_rows,
    rows_per_block,
    run_tasks,
)
from skradar._utils.row_blocks import rows_in_block
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening, fit_whitening
from skradar.separation._echoes import fit_echoes
from skradar.separation._groups import blank_results, in_groups
from skradar.separation._guard import FEW_DIMENSIONS
from skradar.separation._mixtures import Plan, Results, fit_mixtures
from skradar.separation._plain import is_mixture
from skradar.separation._quiet import fit_quiet

_MIN_TELLING_ROWS = 100


def fit_filters(stack: Array, plan: Plan, n_jobs: int | None, progress: str | None) -> Results:
    """Separate each dwell of ``(n_dwells, n_rows, n_columns)`` by itself.

    The results are "outputs", "rank", "converged" and those that the estimators have as
    attributes, each with a leading dwell axis. A dwell whose rank is below ``plan.n_outputs`` has
    zeros in the remaining places.
    """
    n_dwells, n_rows, n_columns = stack.shape
    if n_dwells == 1 and not progress:
        return _fit_batch(stack, plan, n_jobs)
    is_one_block = n_rows <= rows_in_block(n_columns)
    size = rows_per_block(n_rows * n_columns, TASK_VALUES) if is_one_block else 1
    outer, inner = (n_jobs, 1) if n_dwells > size else (1, n_jobs)
    return map_rows(
        partial(_fit_batch, plan=plan, n_jobs=inner), stack, size, n_jobs=outer, progress=progress
    )


def apply_filters(X: Array, mean: Array, components: Array, n_jobs: int | None = None) -> Array:
    """Return ``(X - mean) @ components.T`` for a stack, in the precision of X.

    The filters have a leading axis that matches the stack's, or is one long. The products are in
    double precision, because they cancel clutter that is far stronger than what remains.
    """

    def project(rows: Array, mean: Array, components: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = rows @ components.mT
            outputs -= mean[:, None] @ components.mT
            return in_precision_of(outputs, X).reshape(-1, outputs.shape[2])

    n_dwells, n_rows, n_columns = X.shape
    size = rows_per_block(n_columns, TASK_VALUES)
    tasks = [
        (X[some, rows], *(part[some] if len(part) > 1 else part for part in (mean, components)))
        for some in block_slices(n_dwells, size // n_rows)
        for rows in block_slices(n_rows, size)
    ]
    outputs = gather(run_tasks(project, tasks, len(tasks), n_jobs=n_jobs), n_dwells * n_rows)
    return outputs.reshape(n_dwells, n_rows, -1)


def _fit_without_peaks(batch: Array, plan: Plan, n_jobs: int | None) -> Results:
    """Fit filters that favour no cell of a hump's peak. A detector then learns it as it is."""
    assert plan.peaks is not None
    wanted = tuple({*plan.wanted, "mean", "components"} - {"outputs"})
    results = _fit_batch(plan.peaks.apply(batch), plan._replace(peaks=None, wanted=wanted), n_jobs)
    outputs = apply_filters(batch, results["mean"], results["components"], n_jobs)
    spreads = outputs.std(axis=1, keepdims=True)
    spreads[spreads == 0] = 1
    results["outputs"], results["components"] = (
        outputs / spreads,
        results["components"] / spreads.mT,
    )
    if "mixing" in results:
        results["mixing"] = results["mixing"] * spreads
    return {name: results[name] for name in plan.wanted}


def _fit_batch(batch: Array, plan: Plan, n_jobs: int | None) -> Results:
    if plan.peaks is not None:
        return _fit_without_peaks(batch, plan, n_jobs)
    if not (quiet := fit_quiet(batch, plan)):
        return _fit_whitened(batch, plan, n_jobs)
    is_quiet, found = quiet
    if is_quiet.all():
        return found
    parts = _fit_whitened(batch[~is_quiet], plan, n_jobs), found
    return in_groups(is_quiet, lambda key, _: parts[key], {})


def _fit_whitened(batch: Array, plan: Plan, n_jobs: int | None) -> Results:
    n_dwells, n_rows, n_columns = batch.shape
    whitening = mean, matrix, inverse, ranks = fit_whitening(batch, plan.max_rank, n_jobs)
    if plan.adapting and n_rows <= ranks.max() + 1:
        raise ValueError(
            f"A dwell of {n_rows} cells spans {ranks.max()} dimensions, so after whitening every "
            "cell looks alike and nothing can be detected. Set whitening_rank well below the "
            "number of cells, cut shorter dwells with split_dwells, transpose X if its rows are "
            "not range cells, or apply fitted filters with adapt=False."
        )

    def of_rank(key: int, dwells: Array) -> Results:
        part = Whitening(
            mean[dwells], matrix[dwells, : key + 1], inverse[dwells, :, : key + 1], ranks[dwells]
        )
        return _fit_one_rank(batch if dwells.all() else batch[dwells], part, plan, n_jobs)

    if min(ranks.tolist()) == plan.max_rank >= plan.n_outputs:
        results = _fit_one_rank(batch, whitening, plan, n_jobs)
    else:
        filters = np.zeros((n_dwells, plan.n_outputs, n_columns), matrix.dtype)
        blank = {"components": filters, "mixing": filters.mT.copy(), "whitening": 0 * matrix}
        blank = blank_results(n_dwells, plan.n_outputs, mean=mean[..., 0].copy(), **blank)
        results = in_groups(ranks - 1, of_rank, blank)
    results["rank"] = ranks
    if "outputs" in plan.wanted:
        results["outputs"] = apply_filters(batch, results["mean"], results["components"], n_jobs)
    return {name: results[name] for name in plan.wanted}


def _fit_one_rank(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Return the results of dwells that share one rank: plain mixtures, or echoes to guard."""
    rank = whitening.matrix.shape[1]
    if rank < plan.n_outputs:
        plan = plan._replace(n_outputs=rank)
    # A few sources cannot be told from ghosts unless they are skewed and the rows are many. Filters
    # that are fitted once, for other rows, make no ghosts there.
    is_skewness = plan.method.order == 3 and whitening.matrix.dtype.kind != "c"
    is_telling = rank > FEW_DIMENSIONS or (is_skewness and batch.shape[1] >= _MIN_TELLING_ROWS)
    if plan.ghost_rate is None or not (plan.adapting or is_telling):
        return fit_mixtures(batch, whitening, plan, n_jobs)
    plain = is_mixture(batch, *whitening[:2], plan.method.order, plan.ghost_rate)
    fits = (fit_echoes, fit_mixtures)
    if len(batch) == 1 or plain.all() or not plain.any():
        return fits[int(plain[0])](batch, whitening, plan, n_jobs)

    def of_kind(key: int, dwells: Array) -> Results:
        return fits[key](
            batch[dwells], Whitening(*(part[dwells] for part in whitening)), plan, n_jobs
        )

    return in_groups(plain, of_kind, {})
