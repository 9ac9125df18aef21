"""Every real eigenpair of a small symmetric tensor, by homotopy continuation.

``S(x, x) = value * x`` has at most ``2^L - 1`` isolated complex solutions up to scale. Those of
a diagonal tensor are known, and are followed while it turns into S. Arriving at that many
distinct, regular solutions proves that there is no other.

A point is ``(x, value)``, with ``chart @ x = 1`` to fix the scale. A path is a point, its t, and
the length of its next step.
"""

from collections.abc import Callable
from math import ceil

import numpy as np

from skradar._utils.parallel import TASK_VALUES, map_rows, rows_per_block
from skradar._utils.validation import Array

MAX_SIZE = 12
_ATTEMPTS = 3
# Paths differ tenfold in their steps, so those that are left are regrouped after each round.
_MAX_ROUNDS, _ROUND_STEPS = 125, 16
_MIN_GROUP = 64  # Fewer paths would only take turns at Python's lock.
_MIN_STEP = 1e-12
_MAX_CONDITION = 1e7


def all_eigenpairs(tensor: Array, n_jobs: int | None, progress: str | None) -> tuple[Array, Array]:
    """Return the values and unit vectors (in rows) of a tensor whose entries are about 1."""
    size = len(tensor)
    if size > MAX_SIZE:
        raise ValueError(
            f"method='all' follows 2^L - 1 paths and is limited to L = {MAX_SIZE}, but L is "
            f"{size}: use method='ppsa', or reduce the dimension."
        )
    rng = np.random.default_rng(0)  # Any generic constants lead to the same answer.
    for attempt in range(_ATTEMPTS):
        homotopy = _Homotopy(tensor, rng, max_step=0.1 / 3**attempt)
        paths = homotopy.starts()
        for _ in range(_MAX_ROUNDS):
            live = np.flatnonzero(paths[:, -2].real < 1)
            if len(live) == 0 or paths[:, -1].real.min() < _MIN_STEP:
                break
            paths[live] = _in_groups(homotopy.advance, paths[live], n_jobs, progress)
        x = _in_groups(homotopy.finish, paths[:, :-2], n_jobs, None)
        if np.isfinite(x).all() and _are_distinct(x, n_jobs):
            return _real_pairs(tensor, x)
    raise ValueError(
        f"The tensor does not have {2**size - 1} distinct, regular eigenpairs, so the list cannot "
        "be certified: it is degenerate, and may have infinitely many. Drop its null dimensions, "
        "perturb it slightly, or use method='ppsa'."
    )


def _in_groups(
    function: Callable[[Array], Array], paths: Array, n_jobs: int | None, progress: str | None
) -> Array:
    """Apply a function to an even number of equal groups of paths, whatever ``n_jobs`` is."""
    n_pairs = ceil(len(paths) / rows_per_block(paths.shape[1] ** 2, TASK_VALUES))
    size = max(ceil(len(paths) / (2 * n_pairs)), _MIN_GROUP)
    label = progress and f"{progress}, {len(paths)} left"
    return map_rows(function, paths, size, n_jobs=n_jobs, progress=label)


class _Homotopy:
    """The eigenproblem of ``(1 - t) * twist * identity + t * tensor``."""

    def __init__(self, tensor: Array, rng: np.random.Generator, max_step: float) -> None:
        size, self.max_step = len(tensor), max_step
        self.unfolded = tensor.reshape(size, -1).astype(complex)
        # A complex twist keeps the paths apart for every t below 1.
        self.twist = np.exp(1j * rng.uniform(0.5, np.pi - 0.5))
        self.chart = rng.standard_normal(size) + 1j * rng.standard_normal(size)

    def linearise(self, points: Array, t: Array) -> tuple[Array, Array, Array]:
        """Return the residual, and its derivatives by the point and by t."""
        x, value = points[:, :-1], points[:, -1:]
        n_points, size = x.shape
        slices = (x @ self.unfolded).reshape(n_points, size, size)
        target, start = (slices @ x[..., None])[..., 0], self.twist * x
        residual, drift = np.zeros((2, *points.shape), complex)
        residual[:, :-1] = t * target + ((1 - t) * start - value) * x
        residual[:, -1] = x @ self.chart - 1
        drift[:, :-1] = target - start * x
        jacobian = np.empty((n_points, size + 1, size + 1), complex)
        np.multiply(slices, 2 * t[..., None] + 0j, out=jacobian[:, :-1, :-1])
        jacobian.reshape(n_points, -1)[:, : -1 : size + 2] += 2 * (1 - t) * start - value
        jacobian[:, :-1, -1] = -x
        jacobian[:, -1] = np.append(self.chart, 0)
        return residual, jacobian, drift

    def velocity(self, points: Array, t: Array) -> Array:
        _, jacobian, drift = self.linearise(points, t)
        return -_solve(jacobian, drift)

    def correct(self, points: Array, t: Array) -> tuple[Array, Array]:
        """Take one Newton step, and return its relative length too."""
        residual, jacobian, _ = self.linearise(points, t)
        step = _solve(jacobian, residual)
        return points - step, np.linalg.norm(step, axis=1) / np.linalg.norm(points, axis=1)

    def starts(self) -> Array:
        """Return the paths at t = 0."""
        size = len(self.chart)
        corners = (np.arange(1, 2**size)[:, None] >> np.arange(size)) & 1
        points = np.c_[corners, np.full(len(corners), self.twist)] / (corners @ self.chart)[:, None]
        return np.c_[points, np.tile([0, self.max_step / 4], (len(points), 1))]

    def advance(self, paths: Array) -> Array:
        """Follow paths towards t = 1 for one round, each at its own step length."""
        paths, max_step = paths.copy(), self.max_step
        points, t, steps = paths[:, :-2], paths[:, -2:-1].real, paths[:, -1:].real
        for _ in range(_ROUND_STEPS):
            live = np.flatnonzero(t < 1)
            if len(live) == 0:
                break
            here, now, later = points[live], t[live], np.minimum(t[live] + steps[live], 1)
            midway = here + (later - now) / 2 * self.velocity(here, now)
            guess = here + (later - now) * self.velocity(midway, (now + later) / 2)
            guess, first = self.correct(guess, later)
            guess, second = self.correct(guess, later)
            # Newton's steps shrink this fast only near the path that was being followed.
            good = (first < max_step / 10) & (second < np.maximum(first / 30, 1e-10))
            points[live[good]], t[live[good]] = guess[good], later[good]
            steps[live] = np.minimum(steps[live] * np.where(good, 1.5, 0.4)[:, None], max_step)
        return paths

    def finish(self, points: Array) -> Array:
        """Return the unit x of points near t = 1, or NaN unless all are regular solutions."""
        for _ in range(3):
            points, _ = self.correct(points, np.ones((len(points), 1)))
        points /= np.linalg.norm(points[:, :-1], axis=1, keepdims=True)
        return points[:, :-1] * (1 if self._are_regular(points) else np.nan)

    def _are_regular(self, points: Array) -> bool:
        residual, jacobian, _ = self.linearise(points, np.ones((len(points), 1)))
        if not np.abs(residual[:, :-1]).max() < 1e-12:
            return False
        jacobian[:, -1, :-1] = points[:, :-1].conj()  # The best-conditioned chart for each point.
        return bool(np.linalg.cond(jacobian, "fro").max() < _MAX_CONDITION)


def _are_distinct(x: Array, n_jobs: int | None) -> bool:
    """Say whether each unit vector is parallel to itself alone."""
    adjoint = x.conj().T

    def count_parallels(some: Array) -> Array:
        return np.sum(np.abs(some @ adjoint) >= 1 - 1e-12, axis=1)

    size = rows_per_block(len(x), TASK_VALUES)
    return bool(map_rows(count_parallels, x, size, n_jobs=n_jobs).max() == 1)


def _solve(matrices: Array, vectors: Array) -> Array:
    # The ridge lets a degenerate tensor fail the count, instead of raising halfway.
    matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1] += 1e-14j
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _real_pairs(tensor: Array, x: Array) -> tuple[Array, Array]:
    x = x / np.take_along_axis(x, np.abs(x).argmax(axis=1)[:, None], axis=1)
    vectors = x[np.abs(x.imag).max(axis=1) < 1e-8].real
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.einsum("ijk,ni,nj,nk->n", tensor, vectors, vectors, vectors), vectors
