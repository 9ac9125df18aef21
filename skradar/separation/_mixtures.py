"""From whitened rows to filters, by a solver alone: all that a plain mixture needs."""

from typing import NamedTuple

import numpy as np

from skradar._utils.row_blocks import WhitenedRows
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening
from skradar.separation._contrasts import SKEWNESS, Field, RowField, TensorField, choose_contrast
from skradar.separation._guard import (
    Guard,
    complete_basis,
    highest_rows,
    make_guard,
    seeds_at_rows,
)
from skradar.separation._solvers import (
    ALGORITHMS,
    Method,
    Solution,
    random_starts,
    slice_starts,
    solve,
)
from skradar.separation._tensor import packed_moments, unpack

Results = dict[str, Array]

_MAX_TENSOR_RANK = 96
# Single precision halves the products' cost, which pays once they dominate.
_MIN_SINGLE_RANK, _MIN_SINGLE_VALUES, _MIN_SINGLE_TOL = 8, 2**14, 1e-5


class Plan(NamedTuple):
    """Everything that determines how a dwell is separated, and the names of the results wanted."""

    method: Method
    n_outputs: int
    max_rank: int
    ghost_rate: float | None
    adapting: bool
    wanted: tuple[str, ...] = ()


def fit_mixtures(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Keep every direction that the method finds."""
    n_rows, rank, method = batch.shape[1], whitening.matrix.shape[1], plan.method
    is_complex = whitening.matrix.dtype.kind == "c"
    reused = not _has_tensor(n_rows, rank, is_complex, method)
    rows, guard = whiten_rows(batch, whitening, method, n_jobs, reused=reused), None
    if plan.ghost_rate is not None and n_rows > rank + 1 and method.name not in ALGORITHMS:
        # Deflation may cycle for ever among Gaussian directions, unless told what chance gives.
        guard = make_guard(n_rows, rank, method.order, is_complex, plan.ghost_rate)
    solution, field = run_method(rows, method, guard)
    found = as_results(solution, np.ones_like(solution.exact))
    if method.name not in ALGORITHMS:  # Deflation saw only the contrast that was left.
        found = reorder(found, -np.abs(found["contrast"]), plan.n_outputs)
        found["contrast"] = field.values(found["directions"])[..., 0]
    found = reorder(found, -np.abs(found["contrast"]), plan.n_outputs)
    return as_filters(found, whitening, plan)


def whiten_rows(
    batch: Array, whitening: Whitening, method: Method, n_jobs: int | None, *, reused: bool
) -> WhitenedRows:
    n_rows, rank = batch.shape[1], whitening.matrix.shape[1]
    single = rank >= _MIN_SINGLE_RANK and n_rows * rank >= _MIN_SINGLE_VALUES
    single &= method.tol >= _MIN_SINGLE_TOL
    return WhitenedRows(batch, *whitening[:2], single=single, reused=reused, n_jobs=n_jobs)


def _has_tensor(n_rows: int, rank: int, is_complex: bool, method: Method) -> bool:
    """Say whether building the coskewness tensor costs less than passing over the rows."""
    return method.order == 3 and not is_complex and rank <= _MAX_TENSOR_RANK and n_rows >= rank**2


def run_method(
    rows: WhitenedRows, method: Method, guard: Guard | None, starts: Array | None = None
) -> tuple[Solution, Field]:
    """Run the method, by default from a full set of its own starts."""
    field: Field
    if _has_tensor(rows.n_rows, rows.rank, rows.is_complex, method) and starts is None:
        packed = rows.mean(packed_moments).astype(rows.dtype, copy=False)
        field = TensorField(unpack(packed, rows.rank), rows.n_jobs)
    else:
        field = RowField(rows, choose_contrast(method.order, rows.is_complex))
    shape = (rows.n_dwells, rows.rank)
    if starts is not None:
        pass
    elif method.name not in ALGORITHMS:
        starts = random_starts(shape, method).astype(np.result_type(rows.dtype, np.float64))
    elif rows.is_complex:
        starts = complete_basis(*seeds_at_rows(highest_rows(rows), np.full(rows.rank, 1e-3))[:2])
    else:
        starts = slice_starts(field, shape, method)
    return solve(field, starts, method, guard), field


def as_results(solution: Solution, significant: Array) -> Results:
    return {
        "directions": solution.directions,
        "contrast": solution.values[..., 0],
        "exact": solution.exact[..., 0],
        "significant": significant[..., 0],
        "n_iter": solution.n_iter,
        "converged": solution.converged,
    }


def reorder(found: Results, keys: Array, count: int | None = None) -> Results:
    """Return the first ``count`` outputs of each dwell, in ascending order of their keys."""
    order = (np.arange(len(keys))[:, None], keys.argsort(axis=1, kind="stable")[:, :count])
    return {name: values[order] if values.ndim > 1 else values for name, values in found.items()}


def as_filters(found: Results, whitening: Whitening, plan: Plan) -> Results:
    """Take directions back from whitened coordinates, and skew fitted outputs to the right."""
    directions = found.pop("directions")
    if choose_contrast(plan.method.order, directions.dtype.kind == "c") is SKEWNESS:
        signs = np.where(found["significant"] & (found["contrast"] < 0), -1, 1)
        directions *= signs[..., None]
        found["contrast"] *= signs
    found.update(mean=whitening.mean[..., 0], whitening=whitening.matrix)
    found["components"] = directions @ whitening.matrix
    if "mixing" in plan.wanted:
        # The least-squares inverse. The ridge serves directions that are repeated.
        gram = directions @ directions.conj().mT + 1e-14 * np.eye(plan.n_outputs)
        found["mixing"] = whitening.inverse @ np.linalg.solve(gram, directions).conj().mT
    return found
