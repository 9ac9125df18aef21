"""One detector for targets of unknown kind."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Bunch

from skradar._utils.channels import check_channels, is_blank, map_series, real_if_so
from skradar._utils.folds import Folds
from skradar._utils.inspection import final_step, is_detector, label_parameters, rows_are_cells
from skradar._utils.labels import Labels, check_not_swapped, read_labels
from skradar._utils.row_means import learn_offset
from skradar._utils.thresholds import check_reach, negatives_needed
from skradar._utils.validation import Array, check_finite, validate_input
from skradar.detection.calibration import BaseDetector
from skradar.detection.fusion._combination import Combination, fit_combination
from skradar.detection.fusion._members import (
    IGNORED,
    block_rows,
    centre_once,
    fit_members,
    label_codes,
    score_members,
    set_thresholds,
)
from skradar.detection.fusion._named_members import DROP, NamedMembers
from skradar.detection.fusion._suspects import find_suspects


class FusionDetector(NamedMembers, BaseDetector):
    """Detect whichever kind of target is there, by a learnt combination of detectors.

    Each member's out-of-fold scores are put on one scale, by how rare they are among the
    negatives. A row then scores as its most surprised member does, less a penalty for members
    that seldom found the training targets. A weighted sum of all members competes with them, for
    targets that several see faintly. With negatives alone, all members count equally.

    The default members ignore each row's gain, and take raw counts. With them and no labels, up to
    3% of the rows may hold targets: those far beyond the tail of the rest are kept out of the
    threshold.

    Members are tuned, replaced or dropped by name, the default ones too:
    ``set_params(fft__n_guard=3, chirp="drop")``.

    Parameters
    ----------
    estimators : list of estimators or of (name, estimator), optional
        Any detectors, scoring classifiers or pipelines, on series or on stacks. The default
        members take series: "steadiness" and "fft"; "tone", "chirp", "quick_track", "slow_track"
        and "known_tone", each a pipeline of a "whitener" and a "detector"; and "profile". They are
        left out where rows are too short or labelled examples too few.
    pfa : float, default=1e-3
        False alarm probability per row or range cell.
    n_channels : int, default=1
        Polarisations or receivers in each row. Columns are then pulse x channel, channel fastest.
        Any number above one goes to every member that has this parameter.
    remove_offset : {"auto", "steady"}, bool, complex or array-like, default="auto"
        True takes off each row's own mean: the receiver's offset however it drifts, and with it a
        target that has no Doppler. "auto" also warns if labels show such targets. To keep them,
        pass "steady" for the negatives' offset, a known one by channel, or False for centred data.
        The choice goes to the members that have this parameter.
    member_params : dict, optional
        Changes to the members, by the keys that `set_params` takes. That method keeps changes to
        the default members here, since they are built only when the rows' length is known.
    cv : int, splitter or iterable of splits, default=5
        A number gives contiguous, unshuffled folds. For overlapping windows, pass ``groups``.
    pos_label : int, bool or str, optional
        The target's label, by default 1.
    ignore_label : int or str, optional
        A label whose rows or cells are left out.
    n_jobs : int, optional
        Workers, as in joblib. The result does not depend on it.
    verbose : bool, default=False
        Count folds and blocks on standard error.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted members in use. Series detectors and their front ends see labels 0 and 1.
    named_estimators_ : Bunch
        The same by name, with "drop" for a member that was dropped.
    weights_ : dict of str to float
        Each member's weight: about its share in finding the training targets. They sum to one.
    suspects_ : ndarray of bool, of shape (n_samples,) or (n_dwells, n_cells)
        The training rows or cells that were taken for targets. With labels, or members of your
        own, there are none.
    threshold_ : float
        The value of ``score_samples`` that a target must exceed.
    calibration_ : {"empirical", "tail"}
        Whether the threshold is a quantile of the negatives, or comes from a fit to their tail.
    pfa_interval_ : tuple of two floats
        A 95% interval for the Pfa achieved.
    n_negatives_ : int
        The number of target-free rows or cells behind the threshold.
    classes_ : ndarray of shape (2,)
        The two labels, sorted.
    pos_label_ : int, bool or str
        The one of them that means target.
    offset_ : complex, ndarray of shape (n_channels,) or None
        The steady offset that is subtracted, or None if each row's own mean is.
    n_features_in_ : int
        The number of columns, ``n_pulses * n_channels``.

    See Also
    --------
    FalseAlarmControl : A false alarm rate for one classifier.
    sklearn.ensemble.VotingClassifier : Named members whose votes count, at no set false alarm rate.

    References
    ----------
    .. [1] D. J. Wilson, "The harmonic mean p-value for combining dependent tests", Proceedings of
       the National Academy of Sciences 116(4), 1195-1200, 2019.

    Examples
    --------
    >>> from skradar.datasets import make_labelled_series
    >>> X, y = make_labelled_series(200, 60, 100, target="chirp", snr_db=-3, random_state=0)
    >>> detector = FusionDetector(pfa=0.02).set_params(fft__n_guard=3).fit(X, y)
    >>> targets, _ = make_labelled_series(0, 5, 100, target="chirp", snr_db=0, random_state=1)
    >>> detector.predict(targets).tolist(), detector.named_estimators_.fft.n_guard
    ([1, 1, 1, 1, 1], 3)
    """

    _layouts: ClassVar = ("series", "stack")
    _learns = True

    def __init__(
        self,
        estimators: Any = None,
        *,
        pfa: float = 1e-3,
        n_channels: int = 1,
        remove_offset: Any = "auto",
        member_params: dict[str, Any] | None = None,
        cv: Any = 5,
        pos_label: Any = None,
        ignore_label: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(pfa, cv=cv, pos_label=pos_label, ignore_label=ignore_label)
        self.estimators = estimators
        self.n_channels = n_channels
        self.remove_offset = remove_offset
        self.member_params = member_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _validate(self, X: ArrayLike, reset: bool) -> Array:
        check_channels(self)
        options: dict[str, Any] = {"reset": reset, "finite": reset, "keep_integers": True}
        return real_if_so(validate_input(self, X, self._layouts, **options))

    def _prepare(self, X: Array, labels: Labels | None) -> None:
        are_series = X.ndim == 2 and X.shape[1] % self.n_channels == 0
        # Other input has no rows to survey.
        rule = (
            True if isinstance(self.remove_offset, str) and not are_series else self.remove_offset
        )
        self.offset_ = learn_offset(rule, X, labels, self.n_channels)

    def _calibration_scores(
        self, X: Array, labels: Labels | None, folds: Folds, groups: ArrayLike | None
    ) -> Array:
        given = read_labels(np.zeros(X.shape[:-1], dtype=int)) if labels is None else labels
        check_reach(int(given.is_background.sum()), self.pfa)
        if not folds or not all(given.is_background[train].any() for train, _ in folds):
            raise ValueError(
                f"A fold of these {len(X)} sample(s) has no negatives to train on: give more "
                "target-free samples, or a smaller gap."
            )
        named = self._choose_members(X, given, folds)
        members = {name: member for name, member in named.items() if member != DROP}
        if not members:
            raise ValueError("Every member is dropped: keep at least one.")
        self._scores_cells = X.ndim == 3 or any(map(rows_are_cells, members.values()))
        options = {"pfa": self.pfa, "n_jobs": self.n_jobs, "verbose": self.verbose}
        fitted, self._targets, scores = fit_members(members, X, given, folds, groups, **options)
        self.estimators_, self.named_estimators_ = list(fitted.values()), Bunch(**named | fitted)

        codes = label_codes(given)
        codes[np.isnan(scores).any(axis=-1)] = IGNORED
        if self.estimators is None:
            codes[is_blank(X, self.n_channels)] = IGNORED
        self.suspects_ = np.zeros(codes.shape, dtype=bool)
        # Of other members' tails nothing is known.
        if labels is None and self.estimators is None:
            n_spare = np.sum(codes == 0) - negatives_needed(self.pfa)
            self.suspects_[codes == 0] = find_suspects(scores[codes == 0], n_spare)
            codes[self.suspects_] = IGNORED
        negatives, targets = scores[codes == 0], scores[codes == 1]
        check_reach(len(negatives), self.pfa)
        if len(targets):
            self._check_not_swapped(given, fitted, negatives, targets)
        set_thresholds(fitted, negatives)
        self._combination = self._combine(scores, codes)
        self.weights_ = dict(zip(members, self._combination.shares(targets).tolist(), strict=True))
        # The combination is learnt too, so each fold is scored by one learnt without it.
        fused = np.full(codes.shape, np.nan)
        for train, test in folds:
            rows = train if (codes[train] == 0).any() else slice(None)
            fused[test] = self._combine(scores[rows], codes[rows])(scores[test])
        return np.where(codes == IGNORED, np.nan, fused)

    def _choose_members(self, X: Array, labels: Labels, folds: Folds) -> dict[str, Any]:
        if self.estimators is None and X.ndim == 3:
            raise ValueError(
                f"The default members take series (n_samples, n_pulses), but X is a stack of shape "
                f"{X.shape}. Pass its rows, X.reshape(-1, X.shape[-1]), or estimators for stacks."
            )
        classes = (labels.is_target, labels.is_background)
        n_examples = min(int(rows[train].sum()) for rows in classes for train, _ in folds)
        sizes = {"n_pulses": X.shape[-1] // self.n_channels, "n_examples": n_examples}
        members = clone(self._named_members(**sizes), safe=False)
        shared: dict[str, Any] = {"n_channels": self.n_channels} if self.n_channels > 1 else {}
        if isinstance(self.remove_offset, bool | np.bool_):
            shared["remove_offset"] = self.remove_offset
        for member in members.values():
            centre_once(member, self.offset_)
            for name, value in shared.items():
                for key in label_parameters(member, name):
                    member.set_params(**{key: value})
        return members

    @staticmethod
    def _check_not_swapped(
        labels: Labels, members: dict[str, Any], negatives: Array, targets: Array
    ) -> None:
        """Learnt members take either class for the target, so ask the clearest fixed one."""
        fixed = [k for k, member in enumerate(members.values()) if is_detector(final_step(member))]
        if fixed:
            above = np.mean(targets[:, fixed] > np.median(negatives[:, fixed], axis=0), axis=0)
            clearest = fixed[np.abs(above - 0.5).argmax()]
            check_not_swapped(labels, negatives[:, clearest], targets[:, clearest])

    def _combine(self, scores: Array, codes: Array) -> Combination:
        return fit_combination(scores[codes == 0], scores[codes == 1], self.pfa)

    def _member_scores(self, X: Array) -> Array:
        if X.ndim == 3 and not self._scores_cells:
            raise ValueError(f"The fit was on series, but X is a stack of shape {X.shape}.")
        score = partial(score_members, members=self.estimators_, targets=self._targets)
        # The rows of one dwell belong together.
        if X.ndim == 2 and self._scores_cells:
            check_finite(X)
            return score(X)
        return map_series(self, score, X, block_rows(X))

    def _statistic(self, X: Array) -> Array:
        return self._combination(self._member_scores(X))

    def member_surprises(self, X: ArrayLike) -> dict[str, Array]:
        """Show which member saw what: minus the log of the chance that a negative scores as high.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_pulses) or (n_dwells, n_cells, n_pulses)
            Series, echoes or a stack, as the members take them.

        Returns
        -------
        dict of str to ndarray of shape (n_samples,) or (n_dwells, n_cells)
            The surprises of each member in ``weights_``.
        """
        scores = self._member_scores(self._as_fitted()._validate_new(X))
        surprises = np.moveaxis(self._combination.surprises(scores)[..., :-1], -1, 0)
        return dict(zip(self.weights_, surprises, strict=True))
