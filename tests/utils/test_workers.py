"""The change from threads to processes. A sleeping task leaves cores idle, as the lock does."""

import os
import subprocess
import sys
import threading
import time
import warnings

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context, get_config

from skradar._utils import processes, workers
from skradar._utils.parallel import map_rows, run_tasks

N_TASKS = 40


@pytest.fixture(autouse=True)
def free_start(monkeypatch):
    monkeypatch.setattr(workers, "START_SECONDS", 0)


def spread(function, items=range(N_TASKS)):
    """Return the results, and how many came from other processes."""

    def slow(item):
        time.sleep(0.03)
        return function(item), os.getpid()

    results, places = zip(*run_tasks(slow, zip(items), len(items), n_jobs=2), strict=True)
    return list(results), len(places) - places.count(os.getpid())


def test_waiting_threads_give_way_to_processes_with_the_same_results():
    with config_context(assume_finite=True):
        results, n_moved = spread(lambda k: (k, get_config()["assume_finite"]))
    assert results == [(k, True) for k in range(N_TASKS)]
    assert n_moved > N_TASKS / 2


def test_arrays_keep_their_values_type_and_order_of_axes(tmp_path):
    X = np.random.default_rng(0).normal(size=(N_TASKS, 30, 40))
    np.save(tmp_path / "X.npy", X)
    # A change to a copy-on-write map is not in its file.
    mapped = np.load(tmp_path / "X.npy", mmap_mode="c")
    mapped += 1
    views = [mapped[0], mapped[1].T, X[2, ::-1, ::2], X.transpose(1, 2, 0)[::3], X[3].astype(">f4")]
    views = [*views, X[4] > 0, X[5] * 1j, X[6].astype(object), X[7, 0, :3], X[:0]] * 4
    results, n_moved = spread(lambda view: view, views)
    assert n_moved > N_TASKS / 2
    for result, view in zip(results, views, strict=True):
        assert_array_equal(result, view, strict=True)
        assert np.empty_like(result).strides == np.empty_like(view).strides


def test_warnings_and_errors_in_a_process_reach_the_caller():
    def complain(k):
        if k == N_TASKS - 1:
            warnings.warn("the last", RuntimeWarning, stacklevel=1)

    with pytest.warns(RuntimeWarning, match="the last") as caught:
        assert spread(complain)[1] > N_TASKS / 2
    assert len(caught) == 1
    with warnings.catch_warnings(record=True, action="default") as caught:
        spread(lambda k: np.log(np.zeros(1)))
    # Python forgets what it has shown whenever a library touches the filters.
    assert 0 < len(caught) < N_TASKS / 4
    with pytest.raises(ZeroDivisionError):
        spread(lambda k: 1 / (k - 30))


def test_work_that_processes_cannot_do_is_done_here():
    lock, here, expected = threading.Lock(), os.getpid(), list(range(N_TASKS))
    assert spread(lambda k: k + lock.locked()) == (expected, 0)
    assert spread(lambda k: k if os.getpid() == here else os._exit(1)) == (expected, 0)
    too_large = np.broadcast_to(0.0, processes.SLOT_BYTES)
    assert spread(lambda k: k + int(too_large[k])) == (expected, 0)
    results, _ = spread(lambda k: np.broadcast_to(k, processes.SLOT_BYTES if k == 30 else 1))
    assert [result[-1] for result in results] == expected


def test_joblibs_settings_and_a_costly_start_keep_work_on_threads(monkeypatch):
    for setting in {"backend": "threading"}, {"prefer": "threads"}, {"require": "sharedmem"}:
        with joblib.parallel_config(**setting):
            assert spread(int)[1] == 0
    monkeypatch.setattr(workers, "START_SECONDS", np.inf)
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0)
    assert spread(int)[1] == 0


@pytest.mark.parametrize("start", [0, np.inf])
def test_tasks_that_hold_the_lock_stay_with_the_caller_until_processes_pay(monkeypatch, start):
    monkeypatch.setattr(workers, "START_SECONDS", start)
    monkeypatch.setattr(workers, "WATCH_SECONDS", 0.1)
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0 if start else 300)

    def place(k):
        time.sleep(0.002)
        return k, (os.getpid(), threading.get_ident())

    results = run_tasks(place, zip(range(1000)), 1000, n_jobs=2, holds_lock=True)
    numbers, (first, *_, last) = zip(*results, strict=True)
    assert numbers == tuple(range(1000))
    assert first == (os.getpid(), threading.get_ident())
    assert last == first if start else last[0] != first[0]


def test_a_call_inside_a_process_or_between_results_works():
    def double(k):
        return map_rows(lambda rows: 2 * rows, np.full(4, k), 1, n_jobs=2).sum()

    assert spread(double)[0] == [8 * k for k in range(N_TASKS)]
    outer = run_tasks(lambda k: time.sleep(0.03) or k, zip(range(N_TASKS)), N_TASKS, n_jobs=2)
    for k, result in enumerate(outer):
        assert result == k
        if k == N_TASKS // 2:
            assert spread(int)[0] == list(range(N_TASKS))


SCRIPT = """
import os, time
from skradar._utils.parallel import run_tasks

class Place:
    def __call__(self):
        time.sleep(0.1)
        return os.getpid()

print("started")
print(len(set(run_tasks(Place(), [()] * 40, 40, n_jobs=2))) > 1)
"""


def test_a_script_needs_no_main_guard_and_ends_quietly(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (ended.stdout.split(), ended.stderr) == (["started", "True"], "")
