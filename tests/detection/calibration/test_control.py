import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn import clone, config_context
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skradar import (
    PPSA,
    CFARDetector,
    DenseSIFTCovariance,
    EnergyDetector,
    FalseAlarmControl,
    LogEuclideanKNN,
    PerDwell,
    PulseCompressor,
    SPDGraphEmbeddingDR,
    Spectrogram,
)
from skradar._utils.steps import StatelessTransformer
from skradar.datasets import make_background, make_dwells, make_labelled_series, make_sea_clutter
from skradar.detection import ExtrapolationWarning
from skradar.metrics import make_pd_scorer
from skradar.model_selection import BlockedKFold


def blobs(n_negatives, n_targets, shift=1.0, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat([0, 1], [n_negatives, n_targets]))
    return rng.normal(size=(len(y), n_features)) + shift * y[:, None], y


def test_boosted_trees_that_overfit_hold_the_pfa():
    X, y = blobs(4000, 2000, 0.4, 8)
    fresh, _ = blobs(20_000, 0, n_features=8, seed=1)
    trees = HistGradientBoostingClassifier(
        max_iter=40, learning_rate=0.3, min_samples_leaf=3, max_bins=32, early_stopping=False
    )
    detector = FalseAlarmControl(trees, pfa=0.01).fit(X, y)
    scores = detector.score_samples(fresh)
    assert np.mean(scores > np.quantile(detector.score_samples(X[y == 0]), 0.99)) > 0.04
    assert 0.005 < detector.predict(fresh).mean() < 0.015


def test_the_spd_pipeline_holds_the_pfa():
    X, y = make_labelled_series(400, 120, 256, target="unknown", snr_db=(-5, 0), random_state=0)
    spd = make_pipeline(
        DenseSIFTCovariance(spectrogram=Spectrogram(shape=(32, 32))),
        SPDGraphEmbeddingDR(6),
        LogEuclideanKNN(5),
    )
    detector = FalseAlarmControl(spd, pfa=0.12, cv=3).fit(X, y)
    assert 0.5 < detector.predict(make_sea_clutter(500, 256, random_state=1)).mean() / 0.12 < 1.5


def test_knn_reaches_a_small_pfa_with_a_small_k():
    def matrices(X):
        return np.exp(X)[:, :, None] * np.eye(3)

    X, y = blobs(7000, 3000, 1.2)
    fresh, truth = blobs(12_000, 500, 1.2, seed=1)
    detector = FalseAlarmControl(LogEuclideanKNN(3), pfa=5e-3, cv=4).fit(matrices(X), y)
    alarms = detector.predict(matrices(fresh))
    unanimous = detector.estimator_.predict_proba(matrices(fresh))[truth == 0, 1] == 1
    assert unanimous.mean() > 0.01
    assert 0.5 < alarms[truth == 0].mean() / 5e-3 < 1.5
    assert alarms[truth == 1].mean() > 0.05


def test_the_threshold_is_an_order_statistic_of_out_of_fold_negatives():
    X, y = blobs(999, 300)
    model, cv = LogisticRegression(), StratifiedKFold(4)
    scores = cross_val_predict(model, X, y, cv=cv, method="decision_function")
    detector = FalseAlarmControl(model, pfa=0.02, cv=cv).fit(X, y)
    assert detector.threshold_ == pytest.approx(np.sort(scores[y == 0])[-20])
    assert_allclose(detector.score_samples(X), model.fit(X, y).decision_function(X))
    assert_array_equal(detector.predict(X), detector.decision_function(X) > 0)
    assert detector.pfa_interval_[0] < 0.02 < detector.pfa_interval_[1]
    parallel = FalseAlarmControl(model, pfa=0.02, cv=cv, n_jobs=2).fit(X, y)
    assert pickle.loads(pickle.dumps(parallel)).threshold_ == detector.threshold_


def test_tied_scores_stay_under_the_pfa_and_saturated_ones_warn():
    X, y = blobs(3000, 1500)
    fresh, _ = blobs(20_000, 0, seed=1)
    detector = FalseAlarmControl(KNeighborsClassifier(5), pfa=0.05).fit(X, y)
    assert 0 < detector.predict(fresh).mean() < 0.05
    with pytest.warns(UserWarning, match="saturate"):
        detector = FalseAlarmControl(DecisionTreeClassifier(random_state=0), pfa=0.01).fit(X, y)
    assert not detector.predict(fresh).any()


@pytest.mark.parametrize(
    "cv",
    [GroupKFold(3), TimeSeriesSplit(3), ShuffleSplit(4, random_state=0), BlockedKFold(gap=5), 3],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_any_splitter_serves(cv):
    X, y = blobs(6000, 1000)
    detector = FalseAlarmControl(GaussianNB(), pfa=0.05, cv=cv).fit(X, y, np.arange(7000) // 10)
    assert 0.035 < detector.predict(blobs(20_000, 0, seed=1)[0]).mean() < 0.065


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_folds_and_a_search_inside(routing):
    X, y = blobs(600, 200)
    groups, cv = np.arange(800), BlockedKFold(3, gap=10)
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=cv)
    model = make_pipeline(StandardScaler(), FalseAlarmControl(search, pfa=0.05, cv=cv))
    with config_context(enable_metadata_routing=routing):
        if routing:
            options = {"params": {"groups": groups}}
        else:
            options = {"groups": groups, "params": {"falsealarmcontrol__groups": groups}}
        result = cross_validate(
            model, X, y, cv=cv, scoring=make_pd_scorer(0.05), error_score="raise", **options
        )
    assert result["test_score"].mean() > 0.4


@pytest.mark.parametrize("names", [(0, 1), (3, 7), ("sea", "boat")])
def test_a_frozen_estimator_needs_only_negatives(names):
    X, y = blobs(300, 300)
    model = FrozenEstimator(LogisticRegression().fit(X, np.array(names)[y]))
    options = {"pos_label": "boat"} if "boat" in names else {}
    negatives, fresh = blobs(50_000, 0, seed=1)[0], blobs(20_000, 0, seed=2)[0]
    for labels in (None, np.full(50_000, names[0])):
        detector = FalseAlarmControl(model, pfa=0.02, **options).fit(negatives, labels)
        assert detector.classes_.tolist() == sorted(names)
        assert 0.015 < np.mean(detector.predict(fresh) == names[1]) < 0.025
        assert detector.predict([[4, 4, 4]])[0] == names[1]


@pytest.mark.parametrize("has_labels", [False, True])
def test_an_outlier_detector_learns_from_negatives_alone(has_labels):
    X, y = blobs(2000, 2000 * has_labels, shift=9)
    forest = IsolationForest(n_estimators=20, random_state=0)
    detector = FalseAlarmControl(forest, 0.05).fit(X, y if has_labels else None)
    assert 0.025 < detector.predict(blobs(5000, 0, seed=1)[0]).mean() < 0.075
    assert detector.predict([[9, 9, 9]])[0] == 1


def test_a_frozen_detector_inside_a_pipeline_is_left_as_it_is():
    X, y = blobs(400, 100)
    inner = EnergyDetector(0.2).fit(X)
    before = inner.get_params(), inner.threshold_
    detector = FalseAlarmControl(make_pipeline(FrozenEstimator(inner)), pfa=0.05).fit(X, y)
    assert (inner.get_params(), inner.threshold_) == before
    assert detector.threshold_ == EnergyDetector(0.05).fit(X, y).threshold_


def test_row_wise_steps_run_once_and_change_nothing():
    seen = []

    class Squash(StatelessTransformer):
        _row_wise = True

        def fit(self, X, y=None):
            return self

        def transform(self, X):
            seen.append(len(X))
            return np.tanh(X)

    X, y = blobs(400, 100)
    steps = Squash(), "passthrough", PCA(2), LogisticRegression()
    detector = FalseAlarmControl(make_pipeline(*steps), pfa=0.05).fit(X, y)
    assert seen == [500]
    plain = FalseAlarmControl(make_pipeline(*steps[2:]), pfa=0.05).fit(np.tanh(X), y)
    assert_allclose(detector.decision_function(X), plain.decision_function(np.tanh(X)))
    assert not hasattr(steps[2], "components_")


@pytest.mark.parametrize("step", [PerDwell(PCA(2)), FunctionTransformer(zscore)])
def test_steps_that_mix_rows_see_only_their_fold(step):
    X, y = blobs(999, 300)
    model, cv = make_pipeline(step, LogisticRegression()), StratifiedKFold(4)
    scores = cross_val_predict(model, X, y, cv=cv, method="decision_function")
    detector = FalseAlarmControl(model, pfa=0.02, cv=cv).fit(X, y)
    assert detector.threshold_ == pytest.approx(np.sort(scores[y == 0])[-20])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_estimator_and_zero_drops_a_negative(routing):
    X, y = blobs(1199, 300)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y)) * (1 + 3 * y)
    weights[np.flatnonzero(y == 0)[:200]] = 0
    model, cv = LogisticRegression(), StratifiedKFold(4)
    params = {"sample_weight": weights}
    scores = cross_val_predict(model, X, y, cv=cv, method="decision_function", params=params)
    with config_context(enable_metadata_routing=routing):
        inner = clone(model).set_fit_request(sample_weight=True) if routing else model
        detector = FalseAlarmControl(make_pipeline(inner), 0.02, cv=cv).fit(X, y, **params)
    assert detector.threshold_ == pytest.approx(np.sort(scores[(y == 0) & (weights > 0)])[-20])
    assert_allclose(detector.estimator_[-1].coef_, model.fit(X, y, **params).coef_)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        FalseAlarmControl(KNeighborsClassifier(), 0.1).fit(X, y, **params)


def test_ignored_rows_play_no_part_and_tables_keep_their_names():
    X, y = blobs(400, 100)
    table = pd.DataFrame(X, columns=list("abc"))
    y[::7] = 2
    detector = FalseAlarmControl(LogisticRegression(), pfa=0.05, ignore_label=2).fit(table, y)
    assert detector.n_negatives_ == np.sum(y == 0)
    assert_allclose(detector.estimator_.coef_, LogisticRegression().fit(X[y < 2], y[y < 2]).coef_)
    assert detector.feature_names_in_.tolist() == list("abc")


def test_a_chain_on_a_stack():
    scene = {"scene": "noise", "n_cells": 100, "n_pulses": 4, "clutter_shape": 1.0}
    X, y = make_dwells(90, n_targets=1, snr_db=20, random_state=0, **scene)
    y[:, 0] = -1
    chain = make_pipeline(PPSA(), CFARDetector())
    detector = FalseAlarmControl(chain, pfa=0.02, cv=3, ignore_label=-1).fit(X, y)
    alarms = detector.predict(make_dwells(150, n_targets=0, random_state=1, **scene)[0])
    assert alarms.shape == (150, 100)
    assert 0.01 < alarms.mean() < 0.03
    with pytest.raises(ValueError, match="split_dwells"):
        detector.fit(X[0], y[0])


def test_few_negatives_get_a_fitted_tail_and_fewer_a_refusal():
    X, y = blobs(300, 100)
    with pytest.warns(ExtrapolationWarning):
        assert FalseAlarmControl(LogisticRegression()).fit(X, y).calibration_ == "tail"
    with pytest.raises(ValueError, match="at least 10000 negatives"):
        FalseAlarmControl(LogisticRegression(), pfa=1e-5).fit(X, y)


def test_bad_input_is_refused():
    X, y = blobs(300, 100)
    for detector, arguments, message in [
        (FalseAlarmControl(LinearRegression(), 0.1), (X, y), "gives no scores"),
        (FalseAlarmControl(GaussianNB(), 0.1), (X, 0 * y), "both classes"),
        (FalseAlarmControl(GaussianNB(), 0.1), (X, y[:-1]), "shape"),
        (FalseAlarmControl(GaussianNB(), 0.1), (X, y, np.zeros(400)), "nothing to train on"),
        (FalseAlarmControl(GaussianNB(), 0.1), (X, y, np.zeros(3)), "groups has shape"),
        (FalseAlarmControl(GaussianNB(), 0.1, cv=1), (X, y), "cv"),
        (FalseAlarmControl(GaussianNB(), 0), (X, y), "pfa"),
    ]:
        with pytest.raises(ValueError, match=message):
            detector.fit(*arguments)


def test_a_leading_filter_is_told_of_the_labels_that_let_it_take_magnitudes():
    X, y = make_background(20, n_cells=64, n_targets=1, snr_db=20, random_state=0)
    chain = make_pipeline(PulseCompressor([1]), CFARDetector(scale="magnitude"))
    detector = FalseAlarmControl(chain, pfa=0.01).fit(np.abs(X), y)
    assert detector.predict(np.abs(X))[y == 1].all()
