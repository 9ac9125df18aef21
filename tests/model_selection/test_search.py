import pickle
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skradar import (
    PPSA,
    CFARDetector,
    DenseSIFTCovariance,
    FalseAlarmControl,
    LogEuclideanKNN,
    PerDwell,
    PipelineSearchCV,
    SPDGraphEmbeddingDR,
    Spectrogram,
    SubspaceClutterFilter,
    WorkCache,
)
from skradar.datasets import make_dwells, make_labelled_series
from skradar.metrics import make_auc_scorer, make_pd_scorer
from skradar.model_selection import share_work
from skradar.spd import _base, _reduction, _sift_covariance

GRID = {
    "dr__n_components": [3, 6],
    "dr__n_neighbors_within": [4, 8],
    "dr__n_neighbors_between": [2, 4],
    "knn__n_neighbors": [1, 4, 9],
}


def spd_pipeline():
    cov = DenseSIFTCovariance(spectrogram=Spectrogram(window_length=32, shape=(48, 48)))
    return Pipeline([("cov", cov), ("dr", SPDGraphEmbeddingDR()), ("knn", LogEuclideanKNN())])


@pytest.fixture(scope="module")
def series():
    return make_labelled_series(15, 15, 256, target="fixed", snr_db=-6.0, random_state=0)


@pytest.fixture(scope="module")
def matrices():
    y = np.arange(60) % 2
    samples = np.random.default_rng(0).normal(size=(60, 8, 30))
    samples[y == 1, 0] *= 1.4
    return samples @ samples.mT, y


@pytest.fixture(scope="module")
def table():
    return make_classification(90, 6, n_informative=4, flip_y=0.1, random_state=0)


def assert_same_search(estimator, grid, X, y, fit_params=None, **options):
    fast, plain = (
        search(estimator, grid, **{"cv": 3, **options}).fit(X, y, **(fit_params or {}))
        for search in (PipelineSearchCV, GridSearchCV)
    )
    assert set(fast.cv_results_) == set(plain.cv_results_)
    for key, expected in plain.cv_results_.items():
        if key.startswith("param"):
            assert list(map(str, fast.cv_results_[key])) == list(map(str, expected))
        elif key.startswith(("mean", "std")) and not key.endswith("_time"):
            assert_allclose(fast.cv_results_[key], expected, rtol=1e-14, atol=1e-15)
        elif not key.endswith("_time"):
            assert_array_equal(fast.cv_results_[key], expected)
    for name in "best_index_", "best_score_", "best_params_", "n_splits_", "multimetric_":
        assert getattr(fast, name, None) == getattr(plain, name, None)
    if options.get("refit", True):
        assert_array_equal(fast.decision_function(X), plain.decision_function(X))
        assert fast.score(X, y) == plain.score(X, y)
        assert repr(fast.best_estimator_) == repr(plain.best_estimator_)
    return fast


def margin(estimator, X, y):
    """A score that any change in any sample's decision value moves."""
    return estimator.decision_function(X) @ (2 * y - 1)


def test_raw_series_score_exactly_as_in_the_plain_search(series):
    grid = {"cov__step": [2, 4], "dr__n_components": [4], "knn__n_neighbors": [1, 5]}
    search = assert_same_search(spd_pipeline(), grid, *series, scoring=margin, cv=2)
    assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict(series[0]), search.predict(series[0])
    )


def test_the_whole_grid_scores_exactly_as_in_the_plain_search(matrices):
    assert_same_search(spd_pipeline()[1:], GRID, *matrices, scoring=margin)


def test_both_metrics_and_a_skipped_reduction_are_kept_apart(matrices):
    grid = [
        {"dr__metric": ["logeuclid", "riemann"], "knn__metric": ["logeuclid", "riemann"]},
        {"dr": ["passthrough"], "knn__metric": ["logeuclid", "riemann"]},
    ]
    pipeline = spd_pipeline()[1:].set_params(
        dr__n_components=2, dr__n_neighbors_within=3, dr__n_neighbors_between=2, dr__tol=1e-2
    )
    assert_same_search(pipeline, grid, *matrices, scoring=margin, cv=2)


@pytest.fixture
def counts(monkeypatch):
    """Count the rows whose features and logarithms are computed, and the reductions."""
    counts = Counter()

    def count(module, name, measure):
        function = getattr(module, name)

        def counted(*args, **kwargs):
            counts.update(measure(*args))
            return function(*args, **kwargs)

        monkeypatch.setattr(module, name, counted)

    count(_sift_covariance, "sift_covariances", lambda X: {"features": len(X)})
    count(_base, "log_vectors", lambda X, _: {f"logs {X.shape[-1]}": len(X)})
    count(_reduction, "eigenvector_steps", lambda *_: {"reductions": 1})
    return counts


def test_no_shared_work_is_done_twice(series, counts):
    n, n_folds, n_reductions = len(series[1]), 3, 8
    search = PipelineSearchCV(spd_pipeline(), GRID, cv=n_folds).fit(*series)
    assert counts["features"] == counts["logs 128"] == n
    assert counts["reductions"] == n_folds * n_reductions + 1
    assert counts["logs 3"] + counts["logs 6"] <= n * counts["reductions"]
    assert type(search.best_estimator_) is type(search.estimator) is Pipeline
    assert "Cache" not in repr([search.best_estimator_.get_params(), search.get_params()])


SMALL_GRID = {"dr__n_components": [2, 4], "knn__n_neighbors": [1, 3]}


def randomised(estimator, X, y):
    search = RandomizedSearchCV(
        estimator, SMALL_GRID, n_iter=3, scoring=margin, cv=2, random_state=0
    )
    return search.fit(X, y).cv_results_["mean_test_score"]


def halving(estimator, X, y):
    search = HalvingGridSearchCV(
        estimator, SMALL_GRID, scoring=margin, cv=2, factor=2, min_resources=15, random_state=0
    )
    return search.fit(X, y).cv_results_["mean_test_score"]


def nested(estimator, X, y):
    search = GridSearchCV(estimator, {"knn__n_neighbors": [1, 3]}, scoring=margin, cv=2)
    return cross_val_score(search, X, y, scoring=margin, cv=2)


def controlled(estimator, X, y):
    with warnings.catch_warnings(action="ignore"):
        return cross_val_score(
            FalseAlarmControl(estimator, pfa=0.3, cv=2), X, y, scoring=margin, cv=2
        )


@pytest.mark.parametrize("run", [randomised, halving, nested, controlled])
def test_any_search_computes_each_row_once_and_scores_the_same(series, counts, run):
    shared = run(share_work(spd_pipeline()), *series)
    assert counts["features"] == len(series[1]) >= counts["logs 128"]
    assert_array_equal(shared, run(spd_pipeline(), *series))


def test_work_is_shared_inside_other_estimators_and_for_tables(series, counts):
    search = GridSearchCV(spd_pipeline(), {"knn__n_neighbors": [1, 3]}, cv=2)
    cross_val_score(share_work(search), pd.DataFrame(series[0]), series[1], cv=2)
    assert counts["features"] == len(series[1])
    assert type(search.estimator) is Pipeline


def test_a_small_cache_keeps_its_limit_and_the_scores(series):
    cache = WorkCache(500_000)
    shared = randomised(share_work(spd_pipeline(), cache), *series)
    assert 0 < cache.nbytes <= 500_000
    assert_array_equal(shared, randomised(spd_pipeline(), *series))
    assert len(pickle.dumps(cache)) < 200


def test_worker_processes_give_the_same_scores(matrices):
    one, two = (
        cross_val_score(share_work(spd_pipeline()[1:]), *matrices, scoring=margin, cv=3, n_jobs=n)
        for n in (1, 2)
    )
    assert_allclose(one, two, rtol=1e-6)


def test_nothing_that_a_caller_changes_reaches_the_cache(matrices):
    X, y = matrices[0].copy(), matrices[1]
    shared = share_work(spd_pipeline()[1:].set_params(dr__n_components=2))
    expected = clone(shared).fit(X, y).decision_function(X)
    for _ in range(2):
        other = clone(shared).fit(X, y)
        other[:1].transform(X)[:] = 0
        other["dr"].projection_[:] = np.eye(8, 2, -3)
        assert not np.allclose(other.decision_function(X), expected)
    assert_array_equal(shared.fit(X, y).decision_function(X), expected)
    X[13] *= -1
    with pytest.raises(ValueError, match="Matrix 13 of"):
        shared.fit(X, y)


def test_joined_rows_are_read_only_and_give_way_in_a_full_cache():
    X = np.random.default_rng(0).normal(size=(10, 40))
    cache = WorkCache(int(2.5 * X.nbytes))
    whole = cache.rows("twice", lambda rows: 2 * rows, X, copy=False)
    assert not whole.flags.writeable
    assert cache.rows("twice", None, X.copy(), copy=False) is whole
    assert len(set(cache.row_keys(whole))) == len(X)
    for shift in range(1, 5):
        rolled = np.roll(X, shift, axis=0)
        assert_array_equal(joined := cache.rows("twice", None, rolled, copy=False), 2 * rolled)
        assert cache.row_keys(joined)[shift] == cache.row_keys(whole)[0]
    assert cache.rows("twice", None, rolled, copy=False) is not joined


def test_functions_of_one_name_and_frozen_steps_are_told_apart(table):
    frozen = [FrozenEstimator(PCA(n).fit(table[0][:30])) for n in (2, 4)]
    pipeline = Pipeline(
        [("pca", frozen[0]), ("f", FunctionTransformer()), ("lr", LogisticRegression())]
    )
    grid = [{"f__func": [lambda X: X, lambda X: X**2]}, {"pca": frozen}]
    search = assert_same_search(pipeline, grid, *table, scoring=margin, refit=False)
    assert len(set(search.cv_results_["mean_test_score"])) == 3


@pytest.mark.parametrize("step", [PerDwell(PCA(3)), SubspaceClutterFilter(2)], ids=repr)
def test_steps_that_read_rows_as_one_dwell_never_see_the_test_rows(step):
    X, y = make_classification(90, 40, n_informative=4, random_state=0)
    pipeline = make_pipeline(step, FunctionTransformer(np.real), LogisticRegression())
    assert_same_search(pipeline, {"logisticregression__C": [0.01, 1]}, X, y, scoring=margin)


def test_a_chain_on_a_stack_scores_as_in_the_plain_search():
    X, y = make_dwells(12, random_state=0)
    chain = make_pipeline(PPSA(), CFARDetector(0.01))
    grid = {"ppsa__n_components": [1, 4], "cfardetector__n_guard": [1, 2]}
    assert_same_search(chain, grid, X, y, scoring=make_pd_scorer(0.01), cv=2)


@pytest.mark.filterwarnings("ignore:One or more of the test scores", "ignore:Scoring failed")
def test_one_metric_may_fail_and_a_scorer_may_use_the_first_steps(series):
    def spread(estimator, X, y):
        return estimator[:-1].transform(X).std()

    scoring = {"spread": spread, "fails": lambda *_: 1 / 0}
    grid = {"dr__n_components": [2, 3]}
    search = assert_same_search(
        spd_pipeline(), grid, *series, scoring=scoring, refit="spread", cv=2
    )
    assert np.isnan(search.cv_results_["mean_test_fails"]).all()


def test_callbacks_and_progress_are_those_of_the_plain_search(table, capsys):
    logs, printed = [], []
    for kind in PipelineSearchCV, GridSearchCV:
        monitor = ScoringMonitor(scoring="accuracy")
        last = LogisticRegression().set_callbacks(monitor)
        search = kind(
            make_pipeline(StandardScaler(), last),
            {"logisticregression__C": [1, 2]},
            cv=2,
            verbose=1,
        )
        recorder = Recorder()
        search.set_callbacks(recorder).fit(*table)
        logs.append((recorder.tasks, len(monitor.get_logs(select="all"))))
        printed.append(capsys.readouterr().out)
    assert logs[0] == logs[1]
    assert "fit-transform-standardscaler" in logs[0][0]
    assert printed[0] == printed[1] != ""
    with pytest.raises(ValueError, match="'verbose' parameter"):
        PipelineSearchCV(search.estimator, {}, verbose="loud").fit(*table)


class Recorder:
    """A callback that scikit-learn hands down from a search to its pipelines."""

    max_propagation_depth = 1

    def __init__(self):
        self.tasks = []

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_end = setup

    def on_fit_task_begin(self, estimator, context):
        self.tasks.append(context.task_name)


@pytest.mark.parametrize("to_scaler", [False, True])
def test_routed_metadata_reaches_every_step_that_asks(table, to_scaler):
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=to_scaler)
        last = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(scaler, last.set_score_request(sample_weight=True))
        weights = {"sample_weight": np.arange(90.0)}
        assert_same_search(pipeline, {"logisticregression__C": [0.01, 1]}, *table, weights)


def test_data_changed_in_place_between_searches_is_seen(matrices):
    X, y = matrices[0].copy(), matrices[1]
    search = PipelineSearchCV(spd_pipeline()[1:], {"dr__n_components": [2]}, scoring=margin, cv=2)
    before = search.fit(X, y).best_score_
    assert X.flags.writeable
    X[y == 1] *= 50
    assert search.fit(X, y).best_score_ == clone(search).fit(X.copy(), y).best_score_ > before


def test_workers_change_no_score(matrices):
    one, two = (
        PipelineSearchCV(spd_pipeline()[1:], GRID, scoring=margin, cv=3, n_jobs=n_jobs)
        .fit(*matrices)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert_allclose(one, two, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": {"pd": make_pd_scorer(0.2), "auc": make_auc_scorer()}, "refit": "auc"},
        {"scoring": ["accuracy", "roc_auc"], "refit": False, "return_train_score": True},
        {"refit": lambda results: 1},
        {"scoring": lambda model, X, y: model["pca"].explained_variance_[0] + X.shape[1]},
    ],
)
def test_scoring_and_refit_options(table, options):
    pipeline = make_pipeline(StandardScaler(), PCA(), LogisticRegression())
    grid = {"pca__n_components": np.array([1, 3]), "logisticregression__C": [0.01, 1]}
    assert_same_search(pipeline, grid, *table, **options)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(matrices, routing):
    groups = {"groups": np.arange(60) // 10}
    with config_context(enable_metadata_routing=routing):
        grid = {"dr__n_components": [2, 3]}
        assert_same_search(spd_pipeline()[1:], grid, *matrices, groups, cv=GroupKFold(3))


def test_fit_parameters_and_bare_estimators_are_searched_too(table):
    weights = {"logisticregression__sample_weight": np.arange(90.0)}
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    assert_same_search(pipeline, {"logisticregression__C": [0.01, 1]}, *table, weights)
    assert_same_search(LogisticRegression(), {"C": [0.01, 1]}, *table)


def test_steps_that_write_to_their_input_or_mix_rows_see_only_their_own_fold(table):
    def shift(X, by):
        X += by * X.mean(axis=0)
        return X

    pipeline = make_pipeline(FunctionTransformer(shift), LogisticRegression())
    grid = {"functiontransformer__kw_args": [{"by": 1}, {"by": 5}]}
    assert_same_search(pipeline, grid, *table, scoring=margin, refit=False)


def test_tables_keep_their_column_names(table):
    X = pd.DataFrame(table[0], columns=list("abcdef"))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = assert_same_search(pipeline, {"standardscaler__with_std": [True, False]}, X, table[1])
    assert list(search.feature_names_in_) == list("abcdef")


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_failed_candidates_score_nan_and_rank_last(series):
    grid = {"cov__step": [0, 4], "dr__n_components": [2, 500]}
    with pytest.warns(FitFailedWarning, match="6 fits failed"):
        assert_same_search(spd_pipeline(), grid, *series, cv=2)
    with pytest.raises(ValueError, match="step must be"):
        PipelineSearchCV(spd_pipeline(), grid, error_score="raise").fit(*series)
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        PipelineSearchCV(spd_pipeline(), {"cov__step": [0]}, cv=2).fit(*series)


def test_several_metrics_need_a_refit_metric(table):
    search = PipelineSearchCV(make_pipeline(LogisticRegression()), {}, scoring=["accuracy", "f1"])
    with pytest.raises(ValueError, match="refit must be set"):
        search.fit(*table)


def test_threads_that_want_the_same_rows_take_turns():
    X, cache, seen = np.arange(80.0)[:, None], WorkCache(), []

    def double(rows):
        seen.extend(rows[:, 0])
        if len(seen) == 10:  # The second thread runs while the first is at its first rows.
            assert_array_equal(pool.submit(cache.rows, "double", double, X).result(), 2 * X)
        return 2 * rows

    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(pool.submit(cache.rows, "double", double, X).result(), 2 * X)
    assert seen == [*range(80), *range(10)]
