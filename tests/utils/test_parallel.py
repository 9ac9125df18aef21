import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, get_config
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

from skradar import PipelineSearchCV
from skradar._utils import parallel
from skradar._utils.parallel import gather, map_rows, run_step, run_tasks


def blas_threads():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_every_back_end_runs_a_closure_in_order(backend, monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", 0)
    X, factor = np.arange(300.0).reshape(100, 3), 3
    with joblib.parallel_config(backend=backend):
        result = map_rows(lambda rows: factor * rows, X, 3, n_jobs=2)
    np.testing.assert_array_equal(result, 3 * X)


def test_light_work_starts_no_worker_and_heavy_work_does(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SECONDS", np.inf)
    here = threading.get_ident()
    monkeypatch.setattr(parallel, "_TRIAL_SECONDS", 60)
    _, *after_the_trial = run_tasks(threading.get_ident, [()] * 4, 4, n_jobs=2)
    assert set(after_the_trial) == {here}
    assert here not in set(run_tasks(threading.get_ident, [()] * 4, 4, n_jobs=2, is_heavy=True))


def test_overlapping_calls_restore_the_blas_threads():
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        first, second = (run_tasks(int, [()] * 2, 2, n_jobs=2, is_heavy=True) for _ in range(2))
        next(first), next(second)
        list(first), list(second)
        assert blas_threads() == before


def test_gather_joins_dicts_by_name():
    parts = [{"a": np.arange(n), "b": np.ones((n, 2))} for n in (3, 2)]
    whole = gather(iter(parts), 5)
    assert whole["a"].tolist() == [0, 1, 2, 0, 1]
    np.testing.assert_array_equal(whole["b"], np.ones((5, 2)))


def test_nested_calls_keep_their_order_and_scikit_learns_settings():
    def inner(row):
        tasks = [(row, column) for column in range(40)]
        pairs = list(run_tasks(lambda *pair: pair, tasks, 40, n_jobs=2, is_heavy=True))
        return pairs == tasks and get_config()["assume_finite"]

    with config_context(assume_finite=True):
        assert all(run_tasks(inner, zip(range(9)), 9, n_jobs=2, is_heavy=True))


def test_an_error_reaches_the_caller_and_stops_the_rest():
    started = []

    def divide(number):
        started.append(number)
        return 1 / (number - 1)

    with pytest.raises(ZeroDivisionError):
        list(run_tasks(divide, zip(range(500)), 500, n_jobs=2, is_heavy=True))
    assert len(started) < 20


@pytest.mark.parametrize("n_jobs", [None, 2, 3, 9])
@pytest.mark.parametrize("n_tasks", [0, 1, 4, 5])
def test_a_step_keeps_its_order_and_the_caller_takes_the_first_share(n_jobs, n_tasks):
    results = run_step(lambda k: (k, threading.get_ident()), [*zip(range(n_tasks))], n_jobs)
    assert [k for k, _ in results] == list(range(n_tasks))
    is_here = [place == threading.get_ident() for _, place in results]
    assert is_here == sorted(is_here, reverse=True)
    assert sum(is_here) == -(-n_tasks // (n_jobs or 1))


VIEWS = {
    "whole": lambda X: X,
    "transposed": lambda X: X.T,
    "reversed": lambda X: X[::-1],
    "strided": lambda X: X[:, ::2],
    "in a tuple": lambda X: (X.T,),
    "in a table": lambda X: pd.DataFrame(X, copy=False),
}


@pytest.mark.parametrize("mode", ["r", "c"])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("limit", [2**25, 100], ids=["small", "large"])
def test_a_process_sees_a_mapped_file_as_the_caller_does(tmp_path, monkeypatch, view, mode, limit):
    monkeypatch.setattr(parallel, "_PIPED_BYTES", limit)
    np.save(tmp_path / "X.npy", np.arange(600.0).reshape(20, 30))
    X = np.load(tmp_path / "X.npy", mmap_mode=mode)
    if mode == "c":
        X[3] = -1
    part = VIEWS[view](X)
    with joblib.parallel_config("loky"):
        for seen in run_tasks(np.array, [(part,)] * 3, 3, n_jobs=2, is_heavy=True):
            np.testing.assert_array_equal(seen, np.array(part))


def test_a_process_opens_a_large_plain_file_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_PIPED_BYTES", 100)
    np.save(tmp_path / "X.npy", np.zeros((20, 30)))
    tasks = [(np.asarray(np.load(tmp_path / "X.npy", mmap_mode="r"))[5:],)] * 2
    with joblib.parallel_config("loky"):
        names = list(run_tasks(lambda X: str(X.filename), tasks, 2, n_jobs=2, is_heavy=True))
    assert names == [str(tmp_path / "X.npy")] * 2


def test_a_search_in_processes_reads_a_transposed_file(tmp_path):
    y = np.arange(60) % 2
    np.save(tmp_path / "X.npy", np.random.default_rng(0).normal(10 * y, size=(4, 60)))
    search = PipelineSearchCV(make_pipeline(RidgeClassifier()), {}, cv=2, n_jobs=2)
    with joblib.parallel_config("loky"):
        assert search.fit(np.load(tmp_path / "X.npy", mmap_mode="r").T, y).best_score_ == 1
