"""The same calls on a real Dask cluster of two worker processes, on the loopback interface."""

import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

from pyrogrove import BNNRegressor, STGPRegressor, cross_validate, permutation_test, stability_selection
from pyrogrove.cli.app import main
from pyrogrove.validation.cases import Cases

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 40, "draws": 20, "thin": 1, "progress": False}


@pytest.fixture(scope="module")
def client():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, processes=True, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(40, 6, 6))
    return X, X[:, :2, :2].sum((1, 2))


def test_the_data_travel_once_and_results_equal_the_serial_ones(client, data, monkeypatch):
    X, y, sent, scatter = data[0].reshape(40, -1), data[1], [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda item, **options: sent.append(item) or scatter(item, **options)
    )
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        test = permutation_test(Ridge(), X, y, permutations=9)
    assert sum(isinstance(item, Cases) for item in sent) == 1
    assert_array_equal(test.null_scores, permutation_test(Ridge(), X, y, permutations=9).null_scores)


def test_a_cluster_with_one_worker_so_far_gets_the_work(client, data, monkeypatch):
    class Remote(Ridge):
        def fit(self, X, y):
            distributed.get_worker()  # fails in any other process
            return super().fit(X, y)

    monkeypatch.setattr(client, "ncores", lambda: {"the first": 1})
    with joblib.parallel_config(backend="dask", n_jobs=-1):
        assert len(cross_validate(Remote(), data[0][:, 0], data[1]).rows) == 40


@pytest.mark.parametrize("victims", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_killed_workers_change_nothing(client, data, tmp_path, victims):
    """Two victims take every copy of the data with them."""
    client.wait_for_workers(2)
    X, y, workers = data[0].reshape(40, -1), data[1], list(client.run(os.getpid).values())

    class Fatal(Ridge):
        def fit(self, X, y):
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return super().fit(X, y)
            for pid in sorted(workers, key=lambda pid: pid == os.getpid())[-victims:]:
                os.kill(pid, signal.SIGKILL)

    with joblib.parallel_config(backend="dask", n_jobs=-1):
        result = cross_validate(Fatal(), X, y)
    assert len(set(workers) - set(client.run(os.getpid).values())) == victims
    pd.testing.assert_frame_equal(result.table(), cross_validate(Ridge(), X, y).table(), check_exact=True)


@pytest.mark.slow
def test_image_fits_equal_the_serial_ones(client, data):
    def run():
        model = STGPRegressor(**SHORT)
        return cross_validate(model, *data, cv=2).interval, stability_selection(model, *data, splits=2).effect

    with joblib.parallel_config(backend="dask", n_jobs=-1):
        remote = run()
    for found, expected in zip(remote, run(), strict=True):
        assert_array_equal(found, expected)


def test_the_command_line_uses_the_scheduler(client, data, tmp_path, monkeypatch):
    pd.DataFrame({"x": data[0][:, 0, 0], "y": data[1]}).to_csv(tmp_path / "t.csv", index=False)
    command = f"fit {tmp_path}/t.csv --outcome y --model bnn --set hidden_units=1 --cv 2 --out {tmp_path}/"
    here, fit = [], BNNRegressor.fit
    monkeypatch.setattr(BNNRegressor, "fit", lambda *given: here.append(1) or fit(*given))
    monkeypatch.setattr("pyrogrove.analysis.report.sections.write_model_report", lambda *_: [])
    assert main(f"{command}there --scheduler {client.scheduler.address}".split()) == 0
    assert len(here) == 1, "the folds were fitted in this process"
    assert main(f"{command}here".split()) == 0
    assert (tmp_path / "there/private/held_out.csv").read_text() == (
        tmp_path / "here/private/held_out.csv"
    ).read_text()
