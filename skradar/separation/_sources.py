"""The search for sources in echoes: directions that several cells share."""

import numpy as np

from skradar._utils.row_blocks import WhitenedRows
from skradar._utils.validation import Array
from skradar.separation._background import Background, holds_clutter
from skradar.separation._groups import Results, blank_results, in_groups
from skradar.separation._guard import (
    FEW_DIMENSIONS,
    Guard,
    dwell_risk,
    is_texture,
    lone_cells,
    make_guard,
    seeds_at_rows,
)
from skradar.separation._independence import are_heavy_sources
from skradar.separation._leverage import chance_of
from skradar.separation._mixtures import as_results, reorder, run_method, whiten_rows
from skradar.separation._pointing import MAX_CHANCE
from skradar.separation._solvers import ALGORITHMS, Method


def is_short(n_rows: int, rank: int, is_complex: bool) -> bool:
    """Say whether rows are so few that only a sparse source can stand out from the ghosts."""
    return n_rows <= 8 * rank * (1 + is_complex)


def levelled_rows(dwells: Background, chosen: Array, method: Method) -> WhitenedRows:
    """Return the levelled and whitened cells of the dwells that a mask selects."""
    rows = whiten_rows(*dwells.levelled(chosen), method, dwells.rows.n_jobs, reused=True)
    rows.n_live = dwells.n_live[chosen, None].astype(float)
    return rows


def find_sources(dwells: Background, kinds: Array, method: Method, ghost_rate: float) -> Results:
    """Return the solutions that the guard keeps, in the first places, and zeros after them."""
    n_dwells, n_rows, _ = dwells.batch.shape
    rank, dtype, is_complex = dwells.rank, dwells.whitening.matrix.dtype, dwells.rows.is_complex

    n_floor, is_spiky = dwells.is_floor.sum(axis=1), dwells.is_spiky()
    has_floor = n_floor > max(2, rank / 3)
    # Among spikes or clutter over a floor, every cell has company.
    is_rough = (is_spiky | holds_clutter(kinds).any(axis=1)) & has_floor
    # A mixture of as many sources as columns has no Gaussian floor.
    may_be_mixed = (is_spiky | (n_floor < rank) & ~has_floor) & (rank > 1)
    may_be_mixed &= dwells.n_independent[:, 0] > 8 * rank
    risk = dwell_risk(n_rows, rank * (1 + is_complex), ghost_rate)

    def blank(n_dwells: int) -> Results:
        return blank_results(n_dwells, rank, directions=np.zeros((n_dwells, rank, rank), dtype))

    def search(chosen: Array, rows: WhitenedRows, guard: Guard, starts: Array | None) -> Results:
        solution, _ = run_method(rows, method, guard, starts)
        found = as_results(solution, guard.keeps(solution.values))
        kept, directions, values = found["significant"], found["directions"], found["contrast"]
        if kept.any():
            is_lone, has_company = lone_cells(
                dwells, chosen, rows, directions, values, method.order
            )
            is_ghost = is_lone & (is_rough[chosen, None] | ~has_company)
            is_ghost |= is_texture(dwells, chosen, rows, directions)
            kept &= ~is_ghost | ((method.order == 4) & (values < 0))
        if starts is None and (some := may_be_mixed[chosen] & ~kept.all(axis=1)).any():
            outputs = directions[some].astype(rows.dtype) @ rows.subset(some).first_block()
            facts = dwells.is_live[chosen][some], dwells.n_independent[chosen][some]
            some[some] = are_heavy_sources(outputs, *facts, risk)
            if some.any():  # The search has not waited for the faint ones.
                patience = None if method.name in ALGORITHMS else guard
                solution, _ = run_method(rows.subset(some), method, patience)
                for name, part in as_results(solution, solution.exact | True).items():
                    found[name][some] = part
        found["directions"] *= kept[..., None]
        found["exact"] &= kept
        found["converged"] |= ~kept.any(axis=1)
        return reorder(found, ~kept)

    def of_size(key: int, chosen: Array) -> Results:
        n_independent, step, is_probed = map(int, np.unravel_index(key, sizes))
        guard = make_guard(n_independent, rank, method.order, is_complex, ghost_rate)
        rows = levelled_rows(dwells, chosen, method)
        if not is_probed:
            return search(chosen, rows, guard, None)

        def within(some: Array) -> tuple[Array, WhitenedRows]:
            mask = chosen.copy()
            mask[chosen] = some
            return mask, rows.subset(some)

        def of_count(count: int, some: Array) -> Results:
            return search(*within(some), guard, seeds[some, :count].astype(dtype))

        # Start only from rows that could lead to a source, so that ghosts are never optimised.
        Z = rows.along(lambda block: block)
        seeds, n_seeds, has_company = seeds_at_rows(Z, guard.leverage_limits, step)
        if not has_company.any():
            return {}
        some = seeds[has_company, : n_seeds.max()]
        is_hopeful = some.any(axis=2) & ~is_texture(dwells, *within(has_company), some)
        has_company[has_company] = is_hopeful.any(axis=1)
        return in_groups(np.where(has_company, n_seeds, -1), of_count, blank(len(Z)))

    # Dwells whose counts of independent cells round alike share a guard.
    grades = np.round(np.log(n_rows / dwells.n_independent[:, 0]) / np.log(1.2))
    counts = np.round(n_rows / 1.2**grades).astype(int)
    is_probed = is_short(n_rows, rank, is_complex) & ~(may_be_mixed & (rank <= FEW_DIMENSIONS))
    is_searched = (counts > rank + 1) & ~(is_rough & is_probed)
    if (is_plain := is_searched & is_probed & has_floor).any():
        # A probe starts from a cell that stands out.
        law = dwells.law_in(np.ones_like(dwells.is_floor))
        highest = (law.scale * law.leverage).max(axis=1)
        is_searched &= ~is_plain | (
            chance_of(highest, dwells.share * rank, law.certainty[:, 0]) < MAX_CHANCE
        )
    sizes = n_rows + 1, 64, 2
    keys = np.ravel_multi_index((counts, dwells.step, is_probed), sizes, mode="clip")
    return in_groups(np.where(is_searched, keys, -1), of_size, blank(n_dwells))
