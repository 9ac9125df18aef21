"""Finds the humps of clutter that `CFARDetector` would misjudge if it saw each dwell alone."""

from functools import partial

import numpy as np

from skradar._utils.hump_map import TRIAL_PFA, Humps, map_humps, save_alarms
from skradar._utils.offset import without_offsets
from skradar._utils.scales import to_power
from skradar._utils.validation import Array
from skradar.detection.dwell._cfar_plan import Plan, auto_thresholds, thresholds_on_humps


def _are_useful(plan: Plan, power: Array, heights: Array) -> bool:
    trial = plan._replace(pfa=TRIAL_PFA / len(heights))
    alone = auto_thresholds(power, trial)
    helped = thresholds_on_humps(power, trial, Humps(heights, len(power)), *alone)
    # Where independent cells are few, a hump may raise the threshold of all of them instead.
    if np.nanmedian(alone[0] / helped[0]) > 1.15:
        return True
    before, after = (np.any(power > threshold, axis=1) for threshold, _ in (alone, helped))
    return save_alarms(before, after, heights, plan.window.rows.step)


def measure_humps(
    stack: Array, is_background: Array | None, has_offset: Array, plan: Plan
) -> Humps | None:
    """Return the humps of a stack, if it has any that matter."""

    def to_powers(piece: Array) -> Array:
        return to_power(without_offsets(piece, has_offset), plan.scale, stack)[0]

    step, are_useful = plan.window.rows.step, partial(_are_useful, plan)
    return map_humps(stack, to_powers, step, plan.looks, is_background, are_useful)
