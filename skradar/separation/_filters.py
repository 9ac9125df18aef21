"""From dwells to filters: whiten, solve, guard against ghosts, and put the strongest first.

`_solvers` climbs the measures of `_contrasts`. That is all for a plain mixture. Echoes are first
brought to one level (`_levelling`), `_guard` says which solutions are sources, and `_pointing`
makes the other outputs.
"""

from collections.abc import Callable

import numpy as np

from skradar._utils.arrays import in_precision_of
from skradar._utils.parallel import (
    BLOCK_VALUES,
    block_slices,
    gather,
    map_rows,
    rows_per_block,
    run_tasks,
)
from skradar._utils.row_blocks import rows_in_block
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening, fit_whitening
from skradar.separation._contrasts import RowField, choose_contrast
from skradar.separation._guard import (
    FEW_DIMENSIONS,
    Guard,
    complete_basis,
    is_lone,
    is_mixture,
    is_texture,
    make_guard,
    seeds_at_rows,
)
from skradar.separation._levelling import LevelledDwells, groups
from skradar.separation._mixtures import (
    Plan,
    Results,
    as_filters,
    as_results,
    fit_mixtures,
    reorder,
    run_method,
    whiten_rows,
)
from skradar.separation._pointing import point_at_cells
from skradar.separation._solvers import (
    Method,
)

# With so few rows per real dimension, only a sparse source can stand out from the ghosts.
_SHORT_ROWS_PER_DIMENSION = 8
_MIN_TELLING_ROWS = 100


def fit_filters(stack: Array, plan: Plan, n_jobs: int | None, progress: str | None) -> Results:
    """Separate each dwell of ``(n_dwells, n_rows, n_columns)`` by itself.

    The results are "outputs", "rank", "converged" and those that the estimators have as
    attributes, each with a leading dwell axis. A dwell whose rank is below ``plan.n_outputs`` has
    zeros in the remaining places.
    """
    n_dwells, n_rows, n_columns = stack.shape
    is_one_block = n_rows <= rows_in_block(n_columns)
    size = rows_per_block(n_rows * n_columns, 4 * BLOCK_VALUES) if is_one_block else 1
    if n_dwells <= size and not progress:
        return _fit_batch(stack, plan, n_jobs)
    outer, inner = (n_jobs, 1) if n_dwells > size else (1, n_jobs)
    return map_rows(
        lambda batch: _fit_batch(batch, plan, inner), stack, size, n_jobs=outer, progress=progress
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
    size = rows_per_block(n_columns, 4 * BLOCK_VALUES)
    tasks = [
        (X[some, rows], *(part[some] if len(part) > 1 else part for part in (mean, components)))
        for some in block_slices(n_dwells, size // n_rows)
        for rows in block_slices(n_rows, size)
    ]
    outputs = gather(run_tasks(project, tasks, len(tasks), n_jobs=n_jobs), n_dwells * n_rows)
    return outputs.reshape(n_dwells, n_rows, -1)


def _in_groups(keys: Array, function: Callable[[int, Array], Results], blank: Results) -> Results:
    """Fill ``blank`` with ``function(key, dwells)`` for each group, which may be narrower."""
    for key, dwells in groups(keys):
        for name, values in (function(key, dwells) if key >= 0 else {}).items():
            if name not in blank:
                blank[name] = np.zeros((len(keys), *values.shape[1:]), values.dtype)
            blank[name][(slice(None), *map(slice, values.shape[1:]))][dwells] = values
    return blank


def _blank(n_dwells: int, n_outputs: int, **others: Array) -> Results:
    """Return the results of dwells in which nothing is found."""
    shape = (n_dwells, n_outputs)
    flags = {name: np.zeros(shape, bool) for name in ("exact", "significant")}
    counts = {"n_iter": np.ones(n_dwells, int), "converged": np.ones(n_dwells, bool)}
    return {"contrast": np.zeros(shape), **flags, **counts, **others}


def _fit_batch(batch: Array, plan: Plan, n_jobs: int | None) -> Results:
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

    if ranks.min() == plan.max_rank >= plan.n_outputs:
        results = _fit_one_rank(batch, whitening, plan, n_jobs)
    else:
        filters = np.zeros((n_dwells, plan.n_outputs, n_columns), matrix.dtype)
        blank = {"components": filters, "mixing": filters.mT.copy(), "whitening": 0 * matrix}
        blank = _blank(n_dwells, plan.n_outputs, mean=mean[..., 0].copy(), **blank)
        results = _in_groups(ranks - 1, of_rank, blank)
    results["rank"] = ranks
    if "outputs" in plan.wanted:
        results["outputs"] = apply_filters(batch, results["mean"], results["components"], n_jobs)
    return {name: results[name] for name in plan.wanted}


def _fit_one_rank(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Return the results of dwells that share one rank: plain mixtures, or echoes to guard."""
    rank = whitening.matrix.shape[1]
    plan = plan._replace(n_outputs=min(plan.n_outputs, rank))
    # A few sources cannot be told from ghosts unless they are skewed and the rows are many. Filters
    # that are fitted once, for other rows, make no ghosts there.
    is_skewness = plan.method.order == 3 and whitening.matrix.dtype.kind != "c"
    is_telling = rank > FEW_DIMENSIONS or (is_skewness and batch.shape[1] >= _MIN_TELLING_ROWS)
    if plan.ghost_rate is None or not (plan.adapting or is_telling):
        return fit_mixtures(batch, whitening, plan, n_jobs)
    plain = is_mixture(batch, *whitening[:2], plan.method.order, plan.ghost_rate)
    fits = (_fit_echoes, fit_mixtures)
    if len(batch) == 1 or plain.all() or not plain.any():
        return fits[int(plain[0])](batch, whitening, plan, n_jobs)

    def of_kind(key: int, dwells: Array) -> Results:
        return fits[key](
            batch[dwells], Whitening(*(part[dwells] for part in whitening)), plan, n_jobs
        )

    return _in_groups(plain, of_kind, {})


def _fit_echoes(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Keep the sources, point at the cells that stand out, and fit the other outputs to nothing."""
    assert plan.ghost_rate is not None
    rows = whiten_rows(batch, whitening, plan.method, n_jobs, reused=True)
    dwells = LevelledDwells(batch, whitening, rows)
    found = _find_sources(dwells, plan.method, plan.ghost_rate)
    n_sources = found["significant"].sum(axis=1)
    basis = np.tile(np.eye(rows.rank, dtype=whitening.matrix.dtype)[::-1], (len(batch), 1, 1))
    if (some := n_sources > 0).any():
        basis[some] = complete_basis(found["directions"][some], n_sources[some])
    found["directions"], significant, is_clutter = point_at_cells(
        dwells, basis, n_sources, plan.n_outputs, plan.ghost_rate
    )
    found["significant"] = significant
    # The contrast of the others is not needed to order them: that would bring the ghosts back.
    count = int(np.flatnonzero(np.append(True, significant.any(axis=0)))[-1])
    count = rows.rank if "contrast" in plan.wanted else count
    field = RowField(dwells.rows, choose_contrast(plan.method.order, rows.is_complex))
    found["directions"] /= np.linalg.norm(found["directions"], axis=2, keepdims=True)
    if count:
        found["contrast"][:, :count] = field.values(found["directions"][:, :count])[..., 0]
    keys = np.where(significant, -np.abs(found["contrast"]), 0)
    if plan.n_outputs == rows.rank:
        # A detector learns a threshold for each output, so clutter must keep its place.
        keys[is_clutter & ~significant.all(axis=1, keepdims=True)] = 1
    results = as_filters(reorder(found, keys, plan.n_outputs), whitening, plan)
    if (some := dwells.is_changed).any():
        outputs = apply_filters(batch[some], results["mean"][some], results["components"][some])
        spreads = outputs.std(axis=1, keepdims=True)
        spreads[spreads == 0] = 1
        results["components"][some] /= spreads.mT
        if "mixing" in results:
            results["mixing"][some] *= spreads
    return results


def _find_sources(dwells: LevelledDwells, method: Method, ghost_rate: float) -> Results:
    """Return the solutions that the guard keeps, in the first places, and zeros after them."""
    rows = dwells.rows
    is_short = rows.n_rows <= _SHORT_ROWS_PER_DIMENSION * rows.rank * (1 + rows.is_complex)

    def blank(n_dwells: int) -> Results:
        directions = np.zeros((n_dwells, rows.rank, rows.rank), dwells.whitening.matrix.dtype)
        return _blank(n_dwells, rows.rank, directions=directions)

    def search(chosen: Array, guard: Guard, starts: Array | None) -> Results:
        solution, _ = run_method(rows.subset(chosen), method, guard, starts)
        found = as_results(solution, guard.keeps(solution.values))
        kept = found["significant"]
        if kept.any():
            directions, values = found["directions"], found["contrast"]
            is_ghost = is_lone(dwells, chosen, directions, values, method.order)
            is_ghost |= is_texture(dwells, chosen, directions)
            kept &= ~is_ghost | ((method.order == 4) & (values < 0))
        found["directions"] *= kept[..., None]
        found["exact"] &= kept
        found["converged"] |= ~kept.any(axis=1)
        return reorder(found, ~kept)

    def of_size(key: int, chosen: Array) -> Results:
        n_independent, step = divmod(key, 64)
        guard = make_guard(n_independent, rows.rank, method.order, rows.is_complex, ghost_rate)
        if not is_short:
            return search(chosen, guard, None)
        # Start only from rows that could lead to a source, so that ghosts are never optimised.
        Z = rows.subset(chosen).along(lambda block: block)
        seeds, n_seeds, has_company = seeds_at_rows(Z, guard.leverage_limits, step)
        if has_company.any():
            within = chosen.copy()
            within[chosen] = has_company
            some = seeds[has_company, : n_seeds.max()]
            is_hopeful = some.any(axis=2) & ~is_texture(dwells, within, some)
            has_company[has_company] = is_hopeful.any(axis=1)

        def of_count(count: int, some: Array) -> Results:
            within = chosen.copy()
            within[chosen] = some
            return search(within, guard, seeds[some, :count].astype(dwells.whitening.matrix.dtype))

        return _in_groups(np.where(has_company, n_seeds, -1), of_count, blank(len(Z)))

    # Dwells whose counts of independent cells round alike share a guard.
    grades = np.round(np.log(rows.n_rows / dwells.n_independent[:, 0]) / np.log(1.2))
    counts = np.round(rows.n_rows / 1.2**grades)
    keys = np.where(counts > rows.rank + 1, counts.astype(int) * 64 + dwells.step, -1)
    return _in_groups(keys, of_size, blank(rows.n_dwells))
