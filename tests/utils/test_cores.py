"""A fit uses the cores that it is allowed, no more inside workers, and gives the same results on any number."""

import threading
import time
from contextlib import nullcontext

import joblib
import nibabel
import numpy as np
import pyro
import pytest

from pyrogrove import BayesianTreeRegressor, SVNNRegressor
from pyrogrove.utils import cores
from pyrogrove.utils.cores import allowed_cores, cores_for, in_threads, share_out, using_cores
from pyrogrove.utils.torch_defaults import unvalidated


@pytest.fixture
def eight(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(cores.multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(threading, "main_thread", lambda main=threading.current_thread(): main)  # noqa: B008
    for name in cores._LIMITS:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 8),
        ({"SLURM_CPUS_PER_TASK": "3", "SLURM_CPUS_ON_NODE": "6"}, 3),
        ({"OMP_NUM_THREADS": "4,2", "SLURM_CPUS_ON_NODE": "6"}, 4),
        ({"OMP_NUM_THREADS": "64"}, 8),
        ({"OMP_NUM_THREADS": "", "SLURM_CPUS_PER_TASK": "0"}, 8),
    ],
)
def test_the_tightest_limit_holds(environment, expected, eight, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert [cores_for(n_jobs) for n_jobs in (None, -1, -2, 5)] == [expected, expected, expected - 1, 5]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_what_is_no_number_of_cores_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        cores_for(n_jobs)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_worker_gets_one_core(backend, eight, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")  # which joblib then passes on to its processes
    assert joblib.Parallel(2, backend)(joblib.delayed(allowed_cores)() for _ in range(2)) == [1, 1]
    assert allowed_cores() == 8


def test_results_come_in_order_and_no_work_outlives_an_error():
    running = set()

    def work(item):
        running.add(item)
        time.sleep(0.002 * (item % 3))
        running.remove(item)
        return 1 / (20 - item)

    with using_cores(3):
        assert list(in_threads(work, range(20))) == [1 / (20 - item) for item in range(20)]
        with pytest.raises(ZeroDivisionError):
            list(in_threads(work, range(40)))
        assert not running


@pytest.mark.parametrize("fails", ["MainThread", "pyrogrove_0", None])
def test_shared_work_is_done_once_and_an_error_in_either_thread_is_raised(fails):
    done, both = [], threading.Barrier(2, timeout=60)

    def work(item):
        if item < 2:
            both.wait()
            assert threading.current_thread().name != fails
        done.append(item)

    with using_cores(2), pytest.raises(AssertionError) if fails else nullcontext():
        share_out(work, range(9))
    assert len(done) == len(set(done)) == 9 - bool(fails)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_default_fit_uses_threads_and_no_result_depends_on_them(eight, monkeypatch):
    rng, started, start = np.random.default_rng(0), [], threading.Thread.start
    X = rng.standard_normal((40, 14, 14, 14)).astype(np.float32)
    files, y = [nibabel.Nifti1Image(x, np.eye(4)) for x in X], X[:, 3, 3, 3] + rng.standard_normal(40)
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(self.name) or start(self))
    settings = {"progress": False, "random_state": 0, "warmup": 40, "draws": 8}
    for model, data in (
        (SVNNRegressor(thin=7, **settings), files),
        (BayesianTreeRegressor(**settings), X[:, 3, 3]),
    ):
        started.clear()
        alone = model.set_params(n_jobs=1).fit(data, y).predict_draws(data), model.inclusion_probability_
        assert "pyrogrove_0" not in started
        model.set_params(n_jobs=None).fit(data, y)
        assert "pyrogrove_1" in started
        np.testing.assert_array_equal(model.predict_draws(data), alone[0])
        np.testing.assert_array_equal(model.inclusion_probability_, alone[1])


def test_threads_that_overlap_leave_pyros_validation_as_it_was():
    def work(item):
        with unvalidated:
            time.sleep(0.002 * (1 + item))
            return pyro.distributions.is_validation_enabled()

    with pyro.distributions.validation_enabled(True), using_cores(3):
        assert not any(in_threads(work, range(6))) and pyro.distributions.is_validation_enabled()
