"""Fixed-point solvers on a contrast's field, for a batch of dwells at once.

Directions are unit rows ``(n_dwells, n_directions, rank)``, and numbers that belong to a
direction are ``(n_dwells, n_directions, 1)``. Whatever has converged is frozen, so a dwell's
result does not depend on the others in its batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skradar._utils.factorisations import (
    MIN_GRAM_ROWS,
    add_to_diagonal,
    eigh,
    polar_factor,
    rough_polar_factor,
    solve_linear,
)
from skradar._utils.validation import Array, Seed, make_generator
from skradar.separation._contrasts import MAGNITUDE, Field, inner
from skradar.separation._guard import Guard

ALGORITHMS = ("anchored", "orthogonal", "paper")
MOMENTUM = 0.5
_TINY = 1e-150
# Above the root of one half, so that two orthogonal anchors cannot release to one vector.
_MIN_ANCHOR_COSINE = 0.8
_UNDAMPED_STEPS = 12
# Steps that a direction is given to rise above chance, before it stops holding up the rest.
_ANCHOR_PATIENCE = 10
_DEFLATION_PATIENCE = 40
_FIRST_STRIDE, _MAX_STRIDE = 0.9, 20.0
_MAX_TURN = 0.25  # radians in one step
_WIDE = 20  # Directions enough for arithmetic to outweigh the cost of a call.
_SETTLED_TURN = 0.04  # radians
_ALIGNED_COSINE = 0.85  # An anchor so near to its image is plainly at a source.

# From anchors, their contrasts and the squares of their angles to their images, to the square of
# the angle at which each climb may stop, and which are worth making.
Tolerances = Callable[[Array, Array, Array], tuple[Array, Array]]


class Method(NamedTuple):
    """A solver and its settings."""

    name: str  # "anchored", "orthogonal", "paper", "psa" or "npsa"
    tol: float
    max_iter: int
    order: int = 3
    momentum: float = 0.0
    seed: int = 0
    is_tol_a_floor: bool = False  # Whether a mixture's sampling error may raise it.


class Solution(NamedTuple):
    """What a solver found."""

    directions: Array
    values: Array  # Under deflation, the contrast that was left for the direction to find.
    exact: Array
    n_iter: Array  # (n_dwells,)
    converged: Array  # (n_dwells,)


class Anchors(NamedTuple):
    """Orthonormal directions, and the points close to them at which the field was last taken."""

    directions: Array
    points: Array
    images: Array
    n_iter: Array
    converged: Array


def solve(
    field: Field,
    starts: Array,
    method: Method,
    guard: Guard | None = None,
    tolerances: Tolerances | None = None,
) -> Solution:
    """Run a method from orthonormal starts. It does not wait for what the guard would reject."""
    if method.name not in ALGORITHMS:
        return _deflate(field, starts, method, guard)
    if method.name == "paper":
        return _iterate_freely(field, starts, method)
    anchors = find_anchors(field, starts, method, guard, _SETTLED_TURN if tolerances else None)
    if method.name == "anchored":
        return _release(field, anchors, method, guard, tolerances)
    values, exact = _examine(field, anchors.directions, method.tol)
    return Solution(anchors.directions, values, exact, anchors.n_iter, anchors.converged)


def slice_starts(field: Field, shape: tuple[int, int], method: Method) -> Array:
    """Return the eigenvectors of a matrix made from the tensor, for ``shape = (n_dwells, rank)``.

    The paper takes the first slice. The field's own matrix has each independent source as an
    eigenvector with its squared skewness, whatever the coordinates.
    """
    if method.name != "paper":
        return eigh(field.source_matrix())[1].mT
    first = np.broadcast_to(np.eye(1, shape[1]), (shape[0], 1, shape[1]))
    return eigh(field.slice_along(first))[1].mT


def draw_seed(random_state: Seed) -> int:
    """Return one seed to serve every dwell and every later transform, which therefore repeat."""
    return int(make_generator(random_state).integers(2**63))


def random_starts(shape: tuple[int, int], method: Method) -> Array:
    """Return random orthonormal starts, the same for each dwell."""
    n_dwells, rank = shape
    draws = np.random.default_rng(method.seed).standard_normal((rank, rank))
    return np.tile(np.linalg.qr(draws)[0], (n_dwells, 1, 1))


def _normalise(vectors: Array) -> Array:
    return vectors / np.sqrt(inner(vectors, vectors) + _TINY)


def _uphill(directions: Array, images: Array) -> tuple[Array, Array]:
    """Return the contrasts, and the steps whose length is the tangent from direction to image."""
    values = inner(directions, images)
    return values, (images - values * directions) / (values + 1e-100)


def _examine(field: Field, directions: Array, tol: float) -> tuple[Array, Array]:
    """Return the contrasts, and which directions are eigenvectors to within ``tol``."""
    values, tangents = _uphill(directions, field(directions))
    return values, inner(tangents, tangents) <= tol**2


def find_anchors(
    field: Field, anchors: Array, method: Method, guard: Guard | None, settled_turn: float | None
) -> Anchors:
    """Maximise the sum of squared contrasts over orthonormal directions.

    An anchor that is plainly at a source has settled once it turns by less than ``settled_turn``.
    Of many directions, those that have hardly turned keep their images, which near a source
    change far less than they do.
    """
    n_dwells, count, _ = anchors.shape
    least = 2 * method.tol if method.name == "anchored" else method.tol**2
    n_iter, most_kept, last_gain = np.zeros((3, n_dwells), int)
    running = n_iter[:, None, None] == 0
    is_rough = bool(settled_turn) and count >= MIN_GRAM_ROWS
    polar = rough_polar_factor if is_rough else polar_factor
    points, images = anchors, field(anchors)
    for step in range(1, method.max_iter + 1):
        values = inner(anchors, images)
        # The undamped step is Newton's on independent sources, but may cycle on others.
        damping = 1e-12 if step <= max(_UNDAMPED_STEPS, count // 3) else 0.5 * values**2 + 1e-12
        pulls = images * values + damping * anchors
        is_in_pairs = count >= _WIDE and step > 1  # A user's starts need not be orthonormal.
        if is_in_pairs:
            is_aligned = _are_aligned(values, images)
            turned = _turn_in_pairs(anchors, pulls, values**2 + damping, is_aligned, polar)
        else:
            turned = polar(pulls)
        anchors = turned if n_dwells == 1 else np.where(running, turned, anchors)
        change = anchors - points
        turns = inner(change, change)
        moving = turns > (settled_turn**2 if settled_turn else least)
        if settled_turn and (n_dwells > 1 or count >= _WIDE or not np.count_nonzero(moving)):
            is_aligned = is_aligned if is_in_pairs else _are_aligned(values, images)
            # Steps are short at a saddle too, but there the image points elsewhere.
            moving |= (turns > least) & ~is_aligned
        if guard is not None and step >= _ANCHOR_PATIENCE // 2:
            kept = guard.keeps(values)
            n_kept = kept.sum(axis=(1, 2))
            last_gain[n_kept > most_kept] = step
            most_kept = np.maximum(most_kept, n_kept)
            moving &= kept | (step < last_gain + _ANCHOR_PATIENCE)[:, None, None]
        if n_dwells > 1:
            n_iter[running[:, 0, 0]] = step
            moving &= running
            running = moving.any(axis=(1, 2), keepdims=True)
        if not np.count_nonzero(moving):
            break
        wanted = running if count < _WIDE else moving
        points = anchors if wanted.size == 1 else np.where(wanted, anchors, points)
        images = _refresh(field, points, images, wanted)
    n_iter[running[:, 0, 0]] = step
    converged = ~np.logical_or.reduce(moving, axis=(1, 2))
    return Anchors(_normalise(anchors) if is_rough else anchors, points, images, n_iter, converged)


def _are_aligned(values: Array, images: Array) -> Array:
    return inner(images, images) * _ALIGNED_COSINE**2 < values * values


def _turn_in_pairs(
    anchors: Array, pulls: Array, weights: Array, is_aligned: Array, polar: Callable[[Array], Array]
) -> Array:
    """Stand in for the polar factor of many pulls, whose SVD would dominate the step.

    The rotation that each pair would take by itself has the same fixed points, and needs one
    linear solve. It is slow to untangle anchors far from their pulls, so these get the SVD.
    ``weights`` are the parts of the pulls along their own anchors.
    """
    _, count, rank = anchors.shape
    n_tangled = is_aligned.size - np.count_nonzero(is_aligned)
    if count < rank or n_tangled == is_aligned.size:
        return polar(pulls)
    overlaps = pulls @ anchors.conj().mT
    weights = 4.0 * weights
    half = (overlaps.conj().mT - overlaps) / (weights + weights.mT)
    if n_tangled > 1:
        half *= is_aligned | is_aligned.mT
    turned = solve_linear(add_to_diagonal(half, 0.5), anchors) - anchors  # Cayley's transform
    for dwell in range(len(anchors) if n_tangled > 1 else 0):
        if len(tangled := (~is_aligned[dwell, :, 0]).nonzero()[0]) > 1:
            span, pull = turned[dwell].take(tangled, 0), pulls[dwell].take(tangled, 0)
            turned[dwell, tangled] = polar(pull.dot(span.conj().T)[None])[0].dot(span)
    return turned


def _release(
    field: Field,
    anchors: Anchors,
    method: Method,
    guard: Guard | None,
    tolerances: Tolerances | None,
) -> Solution:
    """Let each anchor climb to its own eigenvector.

    A direction that strays from its anchor is on its way to another source's maximum, so the
    anchor is returned in its place.
    """
    homes, directions, images, n_iter, converged = anchors
    values, tangents = _uphill(directions, images)
    slopes = inner(tangents, tangents)
    limits: float | Array = method.tol**2
    if tolerances is not None:
        limits, is_near = tolerances(directions, values, slopes)
    else:
        is_near = slopes >= 0 if guard is None else guard.keeps(values)
    # Those that do not climb go home at once, and the first pass takes their images there.
    directions, is_stale = np.where(is_near, directions, homes), ~is_near
    n_near = np.count_nonzero(is_near)
    # The plain step is Newton's on the many independent sources that make passes costly.
    stiffness: float | Array = 1.0 if tolerances and homes.shape[1] >= _WIDE else 1 / _FIRST_STRIDE
    steps, previous = np.zeros(values.shape, int), None
    least_left = method.max_iter - max(n_iter.tolist())
    for step in range(method.max_iter):
        climbing = is_near & (slopes > limits)
        if step >= least_left:
            converged &= ~climbing.any(axis=(1, 2)) | (n_iter + step < method.max_iter)
            climbing &= converged[:, None, None]
        if not np.count_nonzero(climbing):
            break
        if previous is not None:
            # The secant (Barzilai-Borwein) stride damps a cycle and hurries a crawl.
            shrunk = inner(previous[1], tangents) / previous[0]
            stiffness = np.maximum(stiffness - stiffness * shrunk, 1 / _MAX_STRIDE)
        stiffness = np.maximum(stiffness, np.sqrt(slopes) / _MAX_TURN)
        steps[climbing] = step + 1
        directions = directions + climbing / stiffness * tangents
        directions /= np.sqrt(inner(directions, directions))
        if step > 1:  # Two turns cannot take it that far.
            is_near &= inner(directions, homes) > _MIN_ANCHOR_COSINE
        images = _refresh(field, directions, images, climbing if step else climbing | is_stale)
        previous = slopes + _TINY, tangents
        values, tangents = _uphill(directions, images)
        slopes = inner(tangents, tangents)
    exact = is_near & (slopes <= limits)
    if np.count_nonzero(exact) < (exact.size if previous is None else n_near):
        directions = np.where(exact, directions, homes)
        is_stale = ~exact if previous is None else ~(exact | is_stale)
        if 2 * np.count_nonzero(is_stale) > is_stale.size:
            values = field.values(directions)
        else:
            values = inner(directions, _refresh(field, directions, images, is_stale))
    return Solution(directions, values, exact, n_iter + np.maximum.reduce(steps, (1, 2)), converged)


def _refresh(field: Field, directions: Array, images: Array, wanted: Array) -> Array:
    """Return the images, skipping the directions that no dwell wants when there are many."""
    if directions.shape[1] < field.many_directions:
        return field(directions)
    busy = np.logical_or.reduce(wanted, axis=(0, 2)).nonzero()[0]
    if len(busy) == directions.shape[1]:
        return field(directions)
    if len(busy):
        images[:, busy] = field(directions.take(busy, axis=1))
    return images


def _iterate_freely(field: Field, directions: Array, method: Method) -> Solution:
    """Run the paper's Algorithm 1: ``u <- S(u, u) / norm`` from each start, unconstrained."""
    n_iter = np.zeros(len(directions), int)
    moving: Array = np.ones((*directions.shape[:2], 1), bool)
    for _ in range(method.max_iter):
        n_iter += moving.any(axis=(1, 2))
        _, tangents = _uphill(directions, images := field(directions))
        moving &= inner(tangents, tangents) > method.tol**2
        if not moving.any():
            break
        directions = np.where(moving, _normalise(images), directions)
    converged = moving.sum(axis=(1, 2)) == 0
    return Solution(directions, field.values(directions), ~moving, n_iter, converged)


def _deflate(field: Field, starts: Array, method: Method, guard: Guard | None) -> Solution:
    """Find directions one after another, removing each from the field before the next."""
    n_dwells, n_directions, _ = starts.shape
    found = np.zeros_like(starts)
    values = np.zeros((n_dwells, n_directions, 1))
    n_iter = np.zeros(n_dwells, int)
    converged = np.ones(n_dwells, bool)
    for index in range(n_directions):
        earlier, earlier_values = found[:, :index], values[:, :index]
        direction = starts[:, index : index + 1]
        if method.name == "psa":
            direction = _orthogonal_start(direction, earlier)
        velocity = np.zeros_like(direction)
        moving = np.ones((n_dwells, 1, 1), bool)
        promising = ~moving
        for step in range(1, method.max_iter + 1):
            n_iter[moving[:, 0, 0] & (n_iter < step)] = step
            image = _deflated_image(field, direction, earlier, earlier_values, method)
            value, tangent = _uphill(direction, image)
            values[:, index : index + 1] = value
            moving &= (inner(tangent, tangent) > method.tol**2) & (inner(image, image) > 1e-24)
            if guard is not None and step >= _DEFLATION_PATIENCE // 2:
                # NPSA searches every dimension each time, so its chance level does not fall.
                promising |= guard.exceeds_chance(value, index if method.name == "psa" else 0)
                moving &= promising | (step < _DEFLATION_PATIENCE)
            if not moving.any():
                break
            if field.contrast is MAGNITUDE and method.name == "npsa":
                # Unlike a cumulant, this contrast repels from a sparse source, which would cycle.
                image = image + np.copysign(0.5, value) * direction
            # PKA's plain step is fast on independent sources, but may cycle on others.
            cycling = method.order == 4 and step > _UNDAMPED_STEPS
            momentum = MOMENTUM if cycling else method.momentum
            velocity = momentum * velocity + np.copysign(1, value) * _normalise(image)
            direction = np.where(moving, _normalise(velocity), direction)
        converged &= ~moving[:, 0, 0]
        found[:, index : index + 1] = direction
    return Solution(found, values, _examine(field, found, method.tol)[1], n_iter, converged)


def _project_out(vectors: Array, basis: Array) -> Array:
    return vectors - (vectors @ basis.conj().mT) @ basis


def _orthogonal_start(start: Array, earlier: Array) -> Array:
    """Return the start's part outside the earlier directions, or any such vector if it has none."""
    rest = _project_out(start, earlier)
    vanished = inner(rest, rest) < 1e-12
    if vanished.any():
        spare = np.linalg.qr(earlier.mT, mode="complete")[0].mT[:, -1:]
        rest = np.where(vanished, spare, rest)
    return _normalise(rest)


def _deflated_image(
    field: Field, direction: Array, earlier: Array, earlier_values: Array, method: Method
) -> Array:
    """Return the image under PSA's projected tensor, or NPSA's ``S - sum(value * u o u o u)``."""
    image = field(direction)
    if method.name == "psa":
        return _project_out(image, earlier)
    overlaps = direction @ earlier.conj().mT
    squares = overlaps * (np.abs(overlaps) if field.contrast is MAGNITUDE else overlaps)
    return image - (squares * (earlier_values.mT - field.contrast.gaussian_mean)) @ earlier
