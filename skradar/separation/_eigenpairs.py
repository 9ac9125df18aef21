"""Eigenpairs of a symmetric tensor of order three."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from skradar._utils.parallel import TASK_VALUES, block_slices, rows_per_block, run_tasks
from skradar._utils.validation import (
    Array,
    Seed,
    as_numeric,
    check_data,
    check_finite,
    check_integer,
    check_option,
    check_real,
)
from skradar.separation._contrasts import TensorField
from skradar.separation._homotopy import all_eigenpairs
from skradar.separation._solvers import (
    ALGORITHMS,
    MOMENTUM,
    Method,
    draw_seed,
    random_starts,
    slice_starts,
    solve,
)


def tensor_eigenpairs(
    S: ArrayLike,
    method: str = "ppsa",
    *,
    algorithm: str = "anchored",
    starts: ArrayLike | None = None,
    tol: float = 1e-8,
    max_iter: int = 1000,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Array, Array]:
    """Find unit vectors u with ``S(u, u) = value * u``, for a real symmetric tensor S.

    Parameters
    ----------
    S : array-like of shape (L, L, L)
        For example the output of `coskewness`.
    method : {"ppsa", "psa", "npsa", "mpsa", "all"}, default="ppsa"
        The first four return L vectors, as the estimators of those names do. Those are not all
        exact: deflation bends every vector after the first, and PPSA returns an orthogonal
        anchor where no eigenvector is near it. "all" returns every real eigenpair, saddles
        included, for L up to 12. It counts all ``2^L - 1`` complex ones to certify that none
        is missing, and refuses a degenerate tensor, for which it cannot.
    algorithm : {"anchored", "orthogonal", "paper"}, default="anchored"
        The form of "ppsa". "anchored" finds one orthogonal anchor per vector and releases each to
        its eigenvector, "orthogonal" stops at the anchors, and "paper" iterates freely.
    starts : array-like of shape (L, n_vectors), default=None
        Starting vectors in columns, at most L, in place of the method's own.
    tol : float, default=1e-8
        The angle in radians between a vector and its fixed-point image at which it stops.
    max_iter : int, default=1000
        The most steps that a vector takes.
    random_state : int, Generator or RandomState, default=None
        Seeds the starts of "psa", "npsa" and "mpsa".
    n_jobs : int, default=None
        Workers that share the searches of "ppsa" or the paths of "all". The other methods find
        one vector after another. The result does not depend on it.
    verbose : bool, default=False
        Count the paths that "all" has left to follow, on standard error.

    Returns
    -------
    values : ndarray of shape (n_vectors,)
        ``S(u, u, u)``, descending. Each vector's sign is chosen to make it non-negative.
    vectors : ndarray of shape (L, n_vectors)
        Unit vectors, in columns.

    See Also
    --------
    coskewness : The tensor of third moments of some rows.
    PPSA : Whiten rows, and find the eigenvectors of their coskewness.

    Examples
    --------
    >>> from skradar import tensor_eigenpairs
    >>> S = [[[2, -1], [-1, 0.8]], [[-1, 0.8], [0.8, 0.3]]]
    >>> values, vectors = tensor_eigenpairs(S)
    >>> vectors.T.round(4)
    array([[ 0.8812, -0.4727],
           [ 0.3757,  0.9268]])
    >>> tensor_eigenpairs(S, "all")[0].round(4)
    array([2.9108, 0.7268, 0.5995])
    """
    check_option("method", method, ("ppsa", "psa", "npsa", "mpsa", "all"))
    check_option("algorithm", algorithm, ALGORITHMS)
    solver = Method(
        {"ppsa": algorithm, "mpsa": "psa"}.get(method, method),
        check_real("tol", tol, 0.0, 1.0),
        check_integer("max_iter", max_iter),
        momentum=MOMENTUM if method == "mpsa" else 0.0,
        seed=draw_seed(random_state),
    )
    tensor, scale = _check_tensor(S, n_jobs)
    if method == "all":
        values, vectors = all_eigenpairs(tensor, n_jobs, "Paths" if verbose else None)
    else:
        values, vectors = _iterate(TensorField(tensor[None], n_jobs), len(tensor), solver, starts)
    order = np.argsort(-np.abs(values), kind="stable")
    return scale * np.abs(values[order]), vectors[order].T * np.copysign(1, values[order])


def _check_tensor(S: ArrayLike, n_jobs: int | None) -> tuple[Array, float]:
    """Return the tensor divided by its largest entry, and that entry's size."""
    tensor = as_numeric(S, name="S")
    if (
        tensor.ndim != 3
        or len(set(tensor.shape)) > 1
        or not tensor.size
        or tensor.dtype.kind == "c"
    ):
        raise ValueError(
            f"S must be a real tensor of shape (L, L, L), but is {tensor.dtype} of shape "
            f"{tensor.shape}: make one from whitened rows with coskewness."
        )
    size = rows_per_block(tensor[0].size, TASK_VALUES)
    slabs = [(tensor[some], tensor[:, some]) for some in block_slices(len(tensor), size)]
    scale, asymmetry = np.max(list(run_tasks(_measure, slabs, len(slabs), n_jobs=n_jobs)), axis=0)
    if not np.isfinite(scale):
        check_finite(tensor, name="S")
    if asymmetry > 1e-5 * scale:
        raise ValueError("S is not symmetric: average it over the six orders of its axes.")
    scale = float(scale) or 1.0
    return np.divide(tensor, scale, dtype=np.float64, order="C"), scale


def _measure(slab: Array, across: Array) -> tuple[float, float]:
    """Return the largest entry of ``S[some]``, and how far it is from its two transposes."""
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = (np.abs(slab - other).max() for other in (slab.mT, across.swapaxes(0, 1)))
        return np.abs(slab).max(), max(gaps)


def _iterate(
    field: TensorField, size: int, solver: Method, starts: ArrayLike | None
) -> tuple[Array, Array]:
    if starts is not None:
        directions = _check_starts(starts, size)
    elif solver.name in ALGORITHMS:
        directions = slice_starts(field, (1, size), solver)
    else:
        directions = random_starts((1, size), solver)
    solution = solve(field, directions, solver)
    if not solution.converged[0]:
        warnings.warn(
            f"tensor_eigenpairs did not converge within max_iter={solver.max_iter}: raise "
            "max_iter or tol, or use a damped method ('ppsa' or 'mpsa').",
            ConvergenceWarning,
            stacklevel=3,
        )
    return field.values(solution.directions)[0, :, 0], solution.directions[0]


def _check_starts(starts: ArrayLike, size: int) -> Array:
    columns = check_data(
        starts, ["samples"], name="starts", caller="tensor_eigenpairs", allow_complex=False
    ).astype(np.float64)
    lengths = np.hypot.reduce(np.abs(columns), axis=0)
    if len(columns) != size or columns.shape[1] > size or not lengths.all():
        raise ValueError(
            f"starts has shape {columns.shape}: pass at most {size} non-zero columns of "
            f"length {size}."
        )
    return (columns / lengths).T[None]
