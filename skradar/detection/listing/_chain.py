"""A fitted detector or pipeline, read from outside: where it decides, and where pulses end."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skradar._utils.inspection import (
    final_step,
    fitted_target,
    is_row_wise,
    rows_are_cells,
    target_margins,
)
from skradar._utils.validation import Array, as_numeric
from skradar.processing import (
    DopplerFilterBank,
    PulseCanceller,
    PulseCompressor,
    RangeFFT,
    SubspaceClutterFilter,
)

_RANGE_STEPS = (RangeFFT, PulseCompressor)


def _flatten(estimator: Any) -> list[Any]:
    """Return an estimator's steps in order, from inside pipelines, searches and frozen wrappers."""
    if estimator is None or estimator == "passthrough":
        return []
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _flatten(step)]
    if estimator is final_step(estimator):
        return [estimator]
    is_search = "best_estimator_" in vars(estimator)
    return _flatten(estimator.best_estimator_ if is_search else estimator.estimator)


def _keeps_pulses(step: Any) -> bool:
    """Say whether a step's output columns are still pulses, at the times of its input."""
    if isinstance(step, PulseCanceller):
        return step.pulse_times is None
    return isinstance(step, (*_RANGE_STEPS, SubspaceClutterFilter))


def _acts_along_range(step: Any, get_input: Callable[[], Array]) -> bool:
    """Try whether a user's step, such as a range FFT or a gain, treats each pulse by itself."""
    if any(hasattr(step, name) for name in ("components_", "dopplers_", "transformer")):
        return False
    X = as_numeric(get_input())
    before = np.asarray(step.transform(X.copy()))
    if before.shape[-1] != X.shape[-1] or np.iscomplexobj(X) > np.iscomplexobj(before):
        return False
    nudged = X.copy()
    nudged[..., 0] += np.abs(X).max() or 1
    changed = np.abs(np.asarray(step.transform(nudged)) - before).max(axis=-2).reshape(-1)
    return bool(changed[1:].max(initial=0) <= 1e-4 * changed[0])


class Chain:
    """The steps of a fitted detector, and what they say about the columns of its input.

    Attributes
    ----------
    steps : list
        The transformers that come before ``last``, which decides.
    innermost : estimator
        ``last``, or what it wraps if it only sets the threshold of another detector.
    """

    def __init__(self, detector: Any) -> None:
        *self.steps, self.last = _flatten(detector) or [None]
        if not hasattr(self.last, "predict"):
            raise ValueError(
                f"detector must be a fitted detector, or a pipeline that ends in one, but it ends "
                f"in {type(self.last).__name__}: add a last step such as CFARDetector()."
            )
        check_is_fitted(self.last)
        self._all = [*self.steps, self.last]
        while hasattr(self._all[-1], "estimator_") and hasattr(self._all[-1], "pfa"):
            self._all += _flatten(self._all[-1].estimator_)
        self.innermost = self._all[-1]
        self.is_streaming = hasattr(self.last, "decision_blocks")
        self.takes_stacks = self.is_streaming or any(map(rows_are_cells, self._all))
        self._n_leading = [*map(_keeps_pulses, self.steps), False].index(False)

    def try_steps(self, dwell: Array) -> None:
        """Count a user's own steps among those that keep pulses, if they do so on this dwell."""
        while self.takes_stacks and self._n_leading < len(self.steps):
            step = self.steps[self._n_leading]
            is_known = _keeps_pulses(step)
            if not (is_known or _acts_along_range(step, lambda: self.run(dwell, decided=True)[0])):
                break
            self._n_leading += 1

    def setting(self, *names: str, default: Any = None) -> Any:
        """Return the first value that any step has under one of these names."""
        values = (getattr(step, name, None) for step in self._all for name in names)
        return next((value for value in values if value is not None), default)

    @property
    def n_channels(self) -> int:
        names = ("n_elements", "n_channels")
        return max(getattr(step, name, None) or 1 for step in self._all for name in names)

    @property
    def offset(self) -> Any:
        """The steady offset that a detector of series takes off, or None for each row's mean."""
        for step in self._all:
            if hasattr(step, "remove_offset"):
                return getattr(step, "offset_", None if step.remove_offset else 0)
        return None

    @property
    def n_columns(self) -> int | None:
        """The number of columns that the chain was fitted on."""
        return getattr(self._all[0], "n_features_in_", None)

    @property
    def bank(self) -> DopplerFilterBank | None:
        """The bank whose filters are the columns that ``last`` sees, if there is one."""
        across = [step for step in self.steps if not isinstance(step, _RANGE_STEPS)]
        return across[-1] if across and isinstance(across[-1], DopplerFilterBank) else None

    @property
    def is_tied_to_its_stack(self) -> bool:
        """Whether a step keeps the filters that it fitted on each dwell, and so needs them all."""
        fixed = (step for step in self._all if getattr(step, "adapt", None) is False)
        return any(np.ndim(step.components_) == 3 for step in fixed)

    @property
    def has_range_fft(self) -> bool:
        return any(isinstance(step, RangeFFT) for step in self._all)

    @property
    def transforms(self) -> bool:
        """Whether any step comes before ``innermost``."""
        return any(not hasattr(step, "predict") for step in self._all)

    def pulses_of(self, X: Array) -> Array:
        """Return X as the pulses of the cells that the chain decides on."""
        return self.inner_pulses(self.run(X, decided=self.is_tied_to_its_stack)[0])

    def run(self, X: Array, *, decided: bool = False) -> tuple[Array, Array]:
        """Return X where its columns are last pulses, and X as ``last`` takes it.

        Before a detector of series, or one that has ``decided``, only the steps that keep pulses
        are run.
        """
        pulses = X
        for number, step in enumerate(self.steps):
            if number >= self._n_leading and (decided or not self.takes_stacks):
                break
            X = step.transform(X)
            if number < self._n_leading:
                pulses = np.asarray(X)
            elif isinstance(step, _RANGE_STEPS):
                pulses = np.asarray(clone(step).fit_transform(pulses))
        return pulses, X

    def inner_pulses(self, pulses: Array) -> Array:
        """Pass pulses through the leading steps of the detector that ``last`` wraps."""
        if self._n_leading == len(self.steps):
            for step in self._all[len(self.steps) + 1 :]:
                if not _keeps_pulses(step):
                    break
                pulses = np.asarray(step.transform(pulses))
        return pulses

    def margins(self, X: Array) -> Array:
        """Return each cell's margin over the threshold, for the second output of `run`."""
        if self.takes_stacks:
            return target_margins(self.last, X, fitted_target(self.last))
        rest, X = self.steps[self._n_leading :], np.asarray(X)

        def of_rows(parts: Array) -> Iterator[Array]:
            for rows in parts:
                for step in rest:
                    rows = step.transform(rows)
                yield target_margins(self.last, rows, fitted_target(self.last))

        # A step that looks across rows must see one dwell at a time.
        n_rows = -1 if all(is_row_wise(step, 2) for step in rest) else X.shape[-2]
        parts = X.reshape(1 if n_rows < 0 else -1, n_rows, X.shape[-1])
        return np.concatenate(list(of_rows(parts))).reshape(X.shape[:-1])
