"""The change from threads to processes. A sleeping task leaves cores idle, as the lock does."""

import os
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context, get_config

from skradar._utils import parallel
from skradar._utils.parallel import map_rows, run_tasks

N_TASKS = 30


@pytest.fixture(autouse=True)
def free_start(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PROCESS_SECONDS", 0)


def spread(function, items=range(N_TASKS), is_portable=True):
    """Return the results, and whether the last came from another process."""

    def slow(item):
        time.sleep(0.03)
        return function(item), os.getpid()

    done = run_tasks(slow, zip(items), len(items), n_jobs=2, is_portable=is_portable)
    results, places = zip(*done, strict=True)
    return list(results), places[-1] != os.getpid()


def test_waiting_threads_give_way_to_processes_with_the_same_results():
    with config_context(assume_finite=True):
        results = spread(lambda k: (k, get_config()["assume_finite"]))
    assert results == ([(k, True) for k in range(N_TASKS)], True)
    with pytest.raises(ZeroDivisionError):
        spread(lambda k: 1 / (k - 25))


def test_views_of_a_mapped_file_arrive_as_the_caller_sees_them(tmp_path):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).normal(size=(3, 30, 40)))
    # A change to a copy-on-write map is not in its file.
    mapped = np.load(tmp_path / "X.npy", mmap_mode="c")
    mapped += 1
    views = [mapped[0], mapped[1].T, mapped[2, ::-1, ::2]] * 10
    results, has_moved = spread(np.array, views)
    assert has_moved
    for result, view in zip(results, views, strict=True):
        assert_array_equal(result, view)


def test_what_stays_on_threads(monkeypatch):
    assert not spread(int, is_portable=False)[1]
    assert not spread(len, [np.broadcast_to(0.0, 2**27)] * N_TASKS)[1]
    for setting in {"backend": "threading"}, {"prefer": "threads"}, {"require": "sharedmem"}:
        with joblib.parallel_config(**setting):
            assert not spread(int)[1]
    monkeypatch.setattr(parallel, "MIN_PROCESS_SECONDS", np.inf)
    assert not spread(int)[1]


def test_brief_work_that_holds_the_lock_stays_with_the_caller(monkeypatch):
    monkeypatch.setattr(parallel, "MIN_PROCESS_SECONDS", np.inf)
    monkeypatch.setattr(parallel, "RUN_SECONDS", 300)
    tasks = [()] * 10
    _, *places = run_tasks(
        lambda: time.sleep(0.01) or threading.get_ident(), tasks, 10, n_jobs=2, holds_lock=True
    )
    assert places == [threading.get_ident()] * 9


def test_a_call_inside_a_process_or_between_results_works():
    def double(k):
        return map_rows(lambda rows: 2 * rows, np.full(4, k), 1, n_jobs=2).sum()

    numbers = list(range(N_TASKS))
    assert spread(double)[0] == [8 * k for k in numbers]
    outer = run_tasks(
        lambda k: time.sleep(0.03) or k, zip(numbers), N_TASKS, n_jobs=2, is_portable=True
    )
    for k, result in enumerate(outer):
        assert result == k
        if k == N_TASKS // 2:
            assert spread(int)[0] == numbers


SCRIPT = """
import os, time
from skradar._utils.parallel import run_tasks

class Place:
    def __call__(self):
        time.sleep(0.1)
        return os.getpid()

print("started")
print(len(set(run_tasks(Place(), [()] * 50, 50, n_jobs=2, is_portable=True))) > 1)
"""


def test_a_script_needs_no_main_guard_and_ends_quietly(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (ended.stdout.split(), ended.stderr) == (["started", "True"], "")
