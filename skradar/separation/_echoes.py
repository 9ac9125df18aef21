"""Filters for echoes: keep the sources, point at cells that stand out, fit the rest to nothing."""

import numpy as np

from skradar._utils.arrays import power_of
from skradar._utils.validation import Array
from skradar._utils.whitening import Whitening
from skradar.separation._background import SOURCE, Background, holds_clutter
from skradar.separation._contrasts import RowField, choose_contrast
from skradar.separation._groups import Results
from skradar.separation._guard import complete_basis
from skradar.separation._mixtures import Plan, as_filters, reorder
from skradar.separation._pointing import point_at_cells
from skradar.separation._sources import find_sources, levelled_rows

_CONVOY_AXES = 3


def _unit(directions: Array) -> Array:
    return directions / np.sqrt(np.vecdot(directions, directions).real + 1e-300)[..., None]


def fit_echoes(batch: Array, whitening: Whitening, plan: Plan, n_jobs: int | None) -> Results:
    """Return the results of dwells that share one rank, guarded against ghosts."""
    assert plan.ghost_rate is not None
    dwells = Background(batch, whitening, n_jobs)
    kinds = dwells.kinds()
    found = find_sources(dwells, kinds, plan.method, plan.ghost_rate)
    is_source = found["significant"]
    has_sources = is_source.any(axis=1)
    if (is_spiky := dwells.is_spiky() & ~has_sources).any():
        dwells.discount_spikes(is_spiky)
        kinds = dwells.kinds()
    if dwells.discount_targets(~has_sources & ~is_spiky, kinds, plan.ghost_rate):
        kinds = dwells.kinds()
    basis = np.eye(dwells.rank, dtype=whitening.matrix.dtype)[None, ::-1].repeat(len(batch), 0)
    if has_sources.any():
        sources = _unit(
            found["directions"][has_sources] @ np.linalg.inv(dwells.shaper[has_sources])
        )
        basis[has_sources] = complete_basis(sources, is_source[has_sources].sum(axis=1))
    # Each direction is of the kind of the axis that it lies nearest.
    kinds = kinds[np.arange(len(batch))[:, None], power_of(basis).argmax(axis=2)]
    basis, significant, is_clutter = point_at_cells(
        dwells, basis, np.where(is_source, SOURCE, kinds), plan.n_outputs, plan.ghost_rate
    )
    found["directions"], found["significant"] = _unit(basis @ dwells.shaper), significant
    # Only significant outputs are ordered by their contrast, or it would bring the ghosts back.
    is_wanted = "contrast" in plan.wanted
    # A real output also needs it for its sign.
    if (some := is_wanted | (significant.sum(axis=1) > dwells.rows.is_complex)).any():
        rows, used = levelled_rows(dwells, some, plan.method), is_wanted | significant.any(axis=0)
        field = RowField(rows, choose_contrast(plan.method.order, rows.is_complex))
        found["contrast"][np.ix_(some, used)] = field.values(found["directions"][some][:, used])[
            ..., 0
        ]
    keys = np.where(significant, -1 - np.abs(found["contrast"]), 0)
    if plan.n_outputs == dwells.rank:
        # A detector learns a threshold for each output, so clutter must keep its place.
        is_clutter |= is_source & holds_clutter(kinds) & ~significant.all(axis=1, keepdims=True)
        keys[is_clutter] = 1
    else:
        # A few axes of clutter may be a convoy and its sidelobes, and go before spare outputs.
        is_plain = ~significant & ~is_clutter
        is_few = is_clutter.sum(axis=1, keepdims=True) <= _CONVOY_AXES
        keys[is_plain & is_few & (is_plain.cumsum(axis=1) > 1)] = 1
    whitening = whitening._replace(mean=dwells.mean)
    results = as_filters(reorder(found, keys, plan.n_outputs), whitening, plan)
    if (some := dwells.is_changed).any():
        spreads = (batch[some] @ results["components"][some].mT).std(axis=1, keepdims=True)
        spreads[spreads == 0] = 1
        results["components"][some] /= spreads.mT
        if "mixing" in results:
            results["mixing"][some] *= spreads
    return results
