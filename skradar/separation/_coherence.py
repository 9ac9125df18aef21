"""Tell echoes that have lost their phase, which are refused, from mixtures of positive sources."""

import numpy as np

from skradar._utils.sample_kind import as_real, check_amplitudes, is_real_valued
from skradar._utils.validation import Array


def check_coherent(data: Array, adapting: bool, caller: str) -> None:
    """Refuse echoes or a stack of powers, magnitudes or decibels."""
    if adapting and _has_pulses_for_columns(data):
        check_amplitudes(data, caller)


def _has_pulses_for_columns(data: Array) -> bool:
    """Say whether real columns all have one law, which those of a skewed mixture have not."""
    if not is_real_valued(data):
        return False
    rows = as_real(data)[(0,) * (data.ndim - 2)][:1024].astype(float)
    with np.errstate(all="ignore"):
        spreads = rows.std(axis=0)
        return bool(max(np.ptp(rows.mean(axis=0)), np.ptp(spreads)) < 0.7 * spreads.min())
