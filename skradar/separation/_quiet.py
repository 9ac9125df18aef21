"""A short cut for the commonest dwell: white, even noise in which no cell stands out.

There is nothing to whiten, level or point at, so its outputs are a fixed blend of the pulses.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gammainccinv, gammaincinv

from skradar._utils.arrays import in_precision_of
from skradar._utils.validation import Array
from skradar._utils.whitening import fit_whitening
from skradar.separation._contrasts import MAGNITUDE, RowField
from skradar.separation._groups import Results, blank_results
from skradar.separation._mixtures import Plan, as_filters, whiten_rows
from skradar.separation._pointing import MAX_CHANCE, hartley
from skradar.separation._sources import is_short

# A cell that is weak beyond this chance is blanked, or lies where the level is lower.
_MIN_CHANCE = 2e-5


@lru_cache(maxsize=64)
def _constants(size: int, ghost_rate: float) -> tuple[float, float, Array]:
    """Return the least and the greatest power of a cell over the mean, and the blend."""
    least, most = gammaincinv(size, _MIN_CHANCE), gammainccinv(size, max(MAX_CHANCE, ghost_rate))
    return least / size, most / size, hartley(np.arange(size), size)[:, ::-1].astype(complex)


def fit_quiet(batch: Array, plan: Plan) -> tuple[Array, Results] | None:
    """Return which dwells are quiet and the results of those, or None if there is none."""
    _, n_rows, size = batch.shape
    # Real rows, and kurtosis, may show a mixture that is white. Long dwells may hide a source.
    if batch.dtype.kind != "c" or plan.method.order != 3 or plan.ghost_rate is None:
        return None
    if plan.max_rank < size or n_rows < 2 * size or not is_short(n_rows, size, True):
        return None
    least, most, blend = _constants(size, plan.ghost_rate)
    with np.errstate(all="ignore"):
        mean = np.full((1, n_rows), 1 / n_rows, complex) @ batch
        centred = np.subtract(batch, mean, order="C")
        power = np.vecdot(centred.view(float), centred.view(float))
        usual = power.sum(axis=1) / n_rows
        is_quiet = (power.max(axis=1) < most * usual) & (power.min(axis=1) > least * usual)
        is_quiet &= usual > 1e-20 * np.vecdot(mean[:, 0], mean[:, 0]).real + 1e-140
    if not is_quiet.any():
        return None
    outputs = _chosen(centred, is_quiet) @ blend.T
    gram = outputs.mT @ outputs.conj()
    shares = gram.reshape(len(gram), -1).view(float) / (n_rows * usual[is_quiet, None])
    # Chance adds size / n_rows to this measure of colour, give or take 1.4 / n_rows.
    is_white = size * np.vecdot(shares, shares) < 1 + (size + 4) / n_rows
    if not is_white.any():
        return None
    is_quiet[is_quiet] = is_white
    gains = (_chosen(gram, is_white).diagonal(0, 1, 2).real[:, : plan.n_outputs] / n_rows) ** -0.5
    found = blank_results(len(gains), plan.n_outputs, rank=np.full(len(gains), size))
    if "outputs" in plan.wanted:
        outputs = _chosen(outputs, is_white)[..., : plan.n_outputs]
        found["outputs"] = in_precision_of(outputs * gains[:, None], batch)
    if "components" in plan.wanted:
        quiet = _chosen(batch, is_quiet)
        whitening = fit_whitening(quiet, size, None)
        found["directions"] = gains[..., None] * blend[: plan.n_outputs] @ whitening.inverse
        field = RowField(whiten_rows(quiet, whitening, plan.method, None, reused=False), MAGNITUDE)
        found["contrast"] = field.values(found["directions"])[..., 0]
        found = as_filters(found, whitening, plan)
    return is_quiet, {name: found[name] for name in plan.wanted}


def _chosen(values: Array, dwells: Array) -> Array:
    return values if dwells.all() else values[dwells]
