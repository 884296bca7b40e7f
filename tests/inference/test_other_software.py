"""What a user's program or machine may have made of torch, joblib, numba and ArviZ."""

import os
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone

import pyrogrove
from pyrogrove.inference import HMC, NUTS, sample
from pyrogrove.inference.targets import Target

pytestmark = pytest.mark.filterwarnings("ignore")
ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "tests/fixtures/write_models.py"))
CHECKPOINTS = runpy.run_path(str(ROOT / "tests/inference/test_checkpoints.py"))


@contextmanager
def in_double():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "device": partial(torch.device, "meta"),  # it stands for a GPU
    "dtype": in_double,
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": partial(torch.autocast, "cpu"),
}


def work(name, folder):
    X, y = SCRIPT["example"](name)
    model = pyrogrove.load(SCRIPT["fit"](name).save(folder / "model.nc"))
    data = model.to_arviz(log_likelihood=True, posterior_predictive=True)
    found = [SCRIPT["predictions"](model, name), data.log_likelihood["y"], data.posterior_predictive["y"]]
    found += [
        model.posterior_.fit.outcome.log_density_without_predictors(),
        model.posterior_.fit.outcome.likelihood.probe(),
    ]
    if hasattr(model, "extend"):
        found += [model.explain(X[:2]).maps, model.extend(X, y).effect_]
    return found


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return cache(partial(work, folder=tmp_path_factory.mktemp("usual")))


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", ["SVNNClassifier-strong-three", "STGPRegressor", "BNNRegressor"])
def test_torchs_settings_change_no_answer(name, setting, usual, tmp_path):
    with SETTINGS[setting]():
        found = work(name, tmp_path)
    for ours, expected in zip(found, usual(name), strict=True):
        assert_array_equal(ours, expected)


@pytest.mark.parametrize("inference", ["sghmc", HMC(max_steps=2), NUTS(max_tree_depth=1), "svi"], ids=str)
def test_a_target_is_sampled_where_it_lives(inference):
    target, length = CHECKPOINTS["target"](), CHECKPOINTS["LENGTH"] | {"warmup": 6, "draws": 2}
    with torch.device("meta"):
        run = sample(target, inference, **length)
    assert run.draws.equals(sample(target, inference, **length).draws)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_joblib_back_end_without_generators(n_jobs, tmp_path):
    X, y = SCRIPT["example"]("BayesianTreeRegressor")
    model = SCRIPT["fit"]("BayesianTreeRegressor")
    validate = partial(pyrogrove.cross_validate, model, X, y, cv=3, random_state=0)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=n_jobs):
        again, validation = clone(model).fit(X, y), validate(resume=tmp_path)
    assert_array_equal(again.predict(X), model.predict(X))
    np.testing.assert_equal(validation.predictions, validate().predictions)


class Normal(Target):
    sites, rows, batch_size, dtype, device = {"x": {"i": 6}}, 1, 1, torch.float32, torch.device("cpu")

    def value_and_gradient(self, position, rows=None):
        return -position.square().sum(1) / 2, -position

    def initial(self, chains, generator):
        return self.noise((chains, 6), generator)

    def identity(self):
        return ()


@pytest.mark.arviz
@pytest.mark.parametrize("inference", ["nuts", "hmc"])
def test_energy_is_the_hamiltonian_of_each_draw(inference):
    import arviz

    stats = sample(Normal(), inference, chains=1, warmup=20, draws=150, random_state=0).stats
    kinetic = stats["energy"] + stats["lp"]  # half a chi-square of 6 degrees, whatever the position
    assert kinetic.min() > 0 and kinetic.mean() == pytest.approx(3, abs=0.5)
    assert abs(np.corrcoef(kinetic[0], stats["lp"][0])[0, 1]) < 0.3
    assert 0.6 < np.ravel(arviz.bfmi(stats["energy"].to_numpy()))[0] < 1.6


def test_energy_is_saved_and_extended_and_older_chains_go_on_without_it(tmp_path):
    name = "STGPRegressor-strong-array-nuts"
    model = pyrogrove.load(SCRIPT["fit"](name).save(tmp_path / "model.nc"))
    before = model.to_arviz().sample_stats["energy"].to_numpy()
    stats = model.extend(*SCRIPT["example"](name), draws=1).to_arviz().sample_stats
    assert_array_equal(stats["energy"][:, :-1], before)
    assert (stats["energy"] + stats["lp"] > 0).all()
    del model.posterior_.fit.sample_stats["energy"], model.posterior_.final_state.state["energy"]
    assert "energy" not in model.extend(*SCRIPT["example"](name), draws=1).to_arviz().sample_stats


def run_without_a_home(code, folder):
    """A file stands where the home should be, since root may write anywhere; and numba may use no other folder."""
    (folder / "home").touch()
    own = ("XDG_", "NUMBA_", "MPL", "PYROGROVE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    env |= {"HOME": str(folder / "home"), "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    done = subprocess.run([sys.executable, "-c", code], env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.arviz
@pytest.mark.skipif(sys.platform == "win32", reason="its caches do not follow HOME")
def test_arviz_and_compiled_code_need_no_home(tmp_path):
    code = """
import numpy as np, platformdirs
usual = platformdirs.user_cache_dir
import pyrogrove.inference.trees.sweep, pyrogrove.models.trees.forest
from pyrogrove.analysis.posterior.diagnostics import _mixing
from pyrogrove.models.spatial.tables import look_up_number
assert look_up_number(np.arange(2.0), np.zeros(1), 0, 1.0) == (0.5, 0.5)
assert _mixing(np.random.default_rng(0).random((2, 50, 1)))[0] < 1.1
assert platformdirs.user_cache_dir is usual
"""
    run_without_a_home(code, tmp_path)


@pytest.mark.slow
def test_fits_and_their_reports_need_no_home(tmp_path):
    code = f"""
import runpy
script = runpy.run_path({str(ROOT / "tests/fixtures/write_models.py")!r})
for name in ("SVNNRegressor-strong", "BayesianTreeRegressor"):
    script["answers"](script["fit"](name), name)
"""
    run_without_a_home(code, tmp_path)


def test_a_full_disk_does_not_stop_compiling(tmp_path, monkeypatch):
    from pyrogrove.models.compiling import jit

    resource = pytest.importorskip("resource")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    limits, double = resource.getrlimit(resource.RLIMIT_FSIZE), jit()(lambda x: 2 * x)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        found = double(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == 4 and not list(tmp_path.rglob("*.nbc"))
    assert double(2.5) == 5 and list(tmp_path.rglob("*.nbc"))


def test_the_workflows_actions_run_on_node_24():
    used = re.findall(r"uses: actions/(\S+)@v(\d+)", (ROOT / ".github/workflows/ci.yml").read_text())
    assert used and all(int(version) >= {"checkout": 5, "setup-python": 6}[name] for name, version in used)


def test_a_command_starts_without_the_libraries_that_only_some_studies_need():
    code = "import sys, pyrogrove.cli.fit, pyrogrove._public; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded and not {"nilearn", "arviz", "matplotlib", "lapy", "distributed"} & set(loaded)
