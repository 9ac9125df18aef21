"""From whitened rows to filters, by a solver alone: all that a plain mixture needs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from skradar._utils.factorisations import add_to_diagonal, solve_linear
from skradar._utils.hump_map import HumpFilter
from skradar._utils.parallel import LARGE_BLOCK_VALUES
from skradar._utils.row_blocks import WhitenedRows
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening
from skradar.separation._contrasts import (
    SKEWNESS,
    CentredField,
    Field,
    RowField,
    TensorField,
    choose_contrast,
)
from skradar.separation._guard import (
    Guard,
    complete_basis,
    highest_rows,
    make_guard,
    seeds_at_rows,
)
from skradar.separation._sampling_error import sampling_tolerances
from skradar.separation._solvers import (
    ALGORITHMS,
    Method,
    Solution,
    find_anchors,
    random_starts,
    slice_starts,
    solve,
)
from skradar.separation._tensor import all_moments, packed_moments, unpack

Results = dict[str, Array]

_MAX_TENSOR_RANK = 96
_MAX_PLAIN_PRODUCTS = 5e4  # So few take less time than to pick out the distinct ones.
# From this rank, the tensor costs more than the four or so passes that follow a good start.
_MIN_PILOT_RANK = 44
_PILOT_ROWS_PER_DIMENSION, _MIN_PILOT_STRIDE = 80, 4
_PILOT = Method("anchored", tol=1e-3, max_iter=20)
_PILOT_TURN = 0.15  # Radians: about the error of so few rows.
# Single precision halves the products' cost, which pays once they dominate.
_MIN_SINGLE_RANK, _MIN_SINGLE_VALUES, _MIN_SINGLE_TOL = 8, 2**14, 1e-5
# The most that whitening in single precision may magnify a column, and its rounding error.
_MAX_SINGLE_GAIN = 100


class Plan(NamedTuple):
    """Everything that determines how a dwell is separated, and the names of the results wanted."""

    method: Method
    n_outputs: int
    max_rank: int
    ghost_rate: float | None
    adapting: bool
    wanted: tuple[str, ...] = ()
    peaks: HumpFilter | None = None  # takes out the clutter that would pass for a target


def fit_mixtures(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Keep every direction that the method finds."""
    n_rows, rank, method = batch.shape[1], whitening.matrix.shape[1], plan.method
    is_complex = whitening.matrix.dtype.kind == "c"
    if method.name == "anchored" and not is_complex:
        solution = _find_eigenvectors(batch, whitening, method, n_jobs)
    else:
        reused = not _has_tensor(n_rows, rank, is_complex, method)
        rows, guard = whiten_rows(batch, whitening, method, n_jobs, reused=reused), None
        if plan.ghost_rate is not None and n_rows > rank + 1 and method.name not in ALGORITHMS:
            # Deflation may cycle for ever among Gaussian directions, unless told what chance gives.
            guard = make_guard(n_rows, rank, method.order, is_complex, plan.ghost_rate)
        solution, field = run_method(rows, method, guard)
    found = as_results(solution, solution.exact | True)
    if method.name not in ALGORITHMS:  # Deflation saw only the contrast that was left.
        found = reorder(found, -np.abs(found["contrast"]), plan.n_outputs)
        found["contrast"] = field.values(found["directions"])[..., 0]
    found = reorder(found, -np.abs(found["contrast"]), plan.n_outputs)
    return as_filters(found, whitening, plan)


def _find_eigenvectors(
    batch: Array, whitening: Whitening, method: Method, n_jobs: int | None
) -> Solution:
    """Run the anchored method on real mixtures, by whichever of the rows and the tensor is quicker.

    A tall, wide dwell starts from the anchors of every few rows. If those are slow to settle, the
    whole will take many steps too, and repay the tensor.
    """
    n_dwells, rank, n_rows = *whitening.matrix.shape[:2], batch.shape[1]
    has_tensor = _has_tensor(n_rows, rank, False, method)
    rounded = _rounded(whitening, n_rows) if method.is_tol_a_floor else whitening
    stride = n_rows // (_PILOT_ROWS_PER_DIMENSION * rank)
    # The first field is that of the subsample, if there is one.
    has_pilot = rank >= _MIN_PILOT_RANK and stride >= _MIN_PILOT_STRIDE
    first, on_tensor = (batch[:, ::stride], False) if has_pilot else (batch, has_tensor)
    rows = whiten_rows(first, rounded, method, n_jobs, reused=not on_tensor)
    field = _make_field(rows, method, has_tensor=on_tensor)
    starts = slice_starts(field, (n_dwells, rank), method)
    tolerances = None
    if method.is_tol_a_floor:
        tolerances = partial(sampling_tolerances, rows, n_rows, method.tol)
    if has_pilot:
        pilot = find_anchors(field, starts, _PILOT, None, _PILOT_TURN)
        starts, has_tensor = pilot.directions, has_tensor and not pilot.converged.all()
        if has_tensor or rounded is whitening or rank < batch.shape[2]:
            rows = whiten_rows(batch, rounded, method, n_jobs, reused=not has_tensor)
            field = _make_field(rows, method, has_tensor=has_tensor)
        else:
            held = batch.size <= 2 * LARGE_BLOCK_VALUES  # To centre more again costs little.
            rows = WhitenedRows(
                batch, whitening.mean, None, single=True, reused=held, n_jobs=n_jobs
            )
            field = CentredField(rows, whitening.matrix)
    return solve(field, starts, method, tolerances=tolerances)


def _rounded(whitening: Whitening, n_rows: int) -> Whitening:
    """Return the whitening in single precision, if that pays and the columns hardly cancel."""
    rank = whitening.matrix.shape[1]
    if rank < 2 * _MIN_SINGLE_RANK or n_rows * rank < _MIN_SINGLE_VALUES:
        return whitening
    spreads = np.abs(whitening.inverse).max(axis=2)[:, None]
    is_in_range = 1e-20 < spreads.min() <= spreads.max() < 1e20
    if is_in_range and np.abs(whitening.matrix * spreads).max() < _MAX_SINGLE_GAIN:
        return whitening._replace(matrix=whitening.matrix.astype(np.float32))
    return whitening


def whiten_rows(
    batch: Array, whitening: Whitening, method: Method, n_jobs: int | None, *, reused: bool
) -> WhitenedRows:
    n_rows, rank = batch.shape[1], whitening.matrix.shape[1]
    single = rank >= _MIN_SINGLE_RANK and n_rows * rank >= _MIN_SINGLE_VALUES
    single &= method.tol >= _MIN_SINGLE_TOL
    return WhitenedRows(batch, *whitening[:2], single=single, reused=reused, n_jobs=n_jobs)


def _has_tensor(n_rows: int, rank: int, is_complex: bool, method: Method) -> bool:
    """Say whether building the coskewness tensor costs less than passing over the rows."""
    is_tall = n_rows >= rank**2 * max(1, rank / 50)
    return method.order == 3 and not is_complex and rank <= _MAX_TENSOR_RANK and is_tall


def _make_field(rows: WhitenedRows, method: Method, *, has_tensor: bool) -> Field:
    if not has_tensor:
        return RowField(rows, choose_contrast(method.order, rows.is_complex))
    if rows.rank**3 * rows.n_rows <= _MAX_PLAIN_PRODUCTS:
        return TensorField(rows.mean(all_moments).reshape(-1, *(rows.rank,) * 3))
    packed = rows.mean(packed_moments, rows.rank**2 // 8 + 1)
    if rows.rank >= 2 * _MIN_SINGLE_RANK:
        packed = packed.astype(rows.dtype, copy=False)
    return TensorField(unpack(packed, rows.rank), rows.n_jobs)


def run_method(
    rows: WhitenedRows, method: Method, guard: Guard | None, starts: Array | None = None
) -> tuple[Solution, Field]:
    """Run the method, by default from a full set of its own starts."""
    has_tensor = starts is None and _has_tensor(rows.n_rows, rows.rank, rows.is_complex, method)
    field = _make_field(rows, method, has_tensor=has_tensor)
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
    order = keys.argsort(axis=1, kind="stable")[:, :count]

    def pick(values: Array) -> Array:
        if len(order) == 1:
            return values.take(order[0], axis=1)
        return values[np.arange(len(order))[:, None], order]

    return {name: pick(values) if values.ndim > 1 else values for name, values in found.items()}


def as_filters(found: Results, whitening: Whitening, plan: Plan) -> Results:
    """Take directions back from whitened coordinates, and skew fitted outputs to the right."""
    directions = found.pop("directions")
    if choose_contrast(plan.method.order, directions.dtype.kind == "c") is SKEWNESS:
        signs = np.where(found["significant"] & (found["contrast"] < 0.0), -1.0, 1.0)
        directions *= signs[..., None]
        found["contrast"] *= signs
    found.update(mean=whitening.mean[..., 0], whitening=whitening.matrix)
    found["components"] = directions @ whitening.matrix
    if "mixing" in plan.wanted:
        # The least-squares inverse. The ridge serves directions that are repeated.
        gram = add_to_diagonal(directions @ directions.conj().mT, 1e-14)
        found["mixing"] = whitening.inverse @ solve_linear(gram, directions).conj().mT
    return found
