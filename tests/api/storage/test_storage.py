import os
import pickle
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pyrogrove
from pyrogrove import load
from pyrogrove.inference import SGLD, Cyclical
from pyrogrove.models.spatial.kernels import Matern
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.storage.records import Node
from pyrogrove.storage.schema import FORMAT

FIXTURES = Path(__file__).parents[2] / "fixtures"
SCRIPT = runpy.run_path(str(FIXTURES / "write_models.py"))
ESTIMATORS = [name for name in pyrogrove.__all__ if name.endswith(("Regressor", "Classifier"))]
fitted = cache(SCRIPT["fit"])


def answers(model):
    return SCRIPT["predictions"](model, type(model).__name__)


@pytest.fixture
def file(tmp_path):
    return fitted("BNNRegressor").save(tmp_path / "model.nc")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_reloaded_model_is_the_same(tmp_path, name):
    model = fitted(name)
    again = load(model.save(tmp_path / "model.nc"))
    assert type(again) is type(model) and clone(again).get_params() == model.get_params()
    assert_array_equal(answers(again), answers(model))
    xr.testing.assert_identical(again.posterior_.fit.posterior, model.posterior_.fit.posterior)
    for attribute in ("classes_", "feature_names_in_", "inclusion_probability_"):
        assert_array_equal(getattr(again, attribute, None), getattr(model, attribute, None), strict=True)


def test_a_new_process_predicts_the_same(tmp_path):
    paths = [fitted(name).save(tmp_path / f"{name}.nc") for name in ("SVNNRegressor", "BNNClassifier")]
    code = (
        "import runpy, sys, numpy, pyrogrove; answers = runpy.run_path(sys.argv[1])['predictions']\n"
        "for path in sys.argv[2:]: numpy.save(path, answers(m := pyrogrove.load(path), type(m).__name__))"
    )
    subprocess.run([sys.executable, "-c", code, FIXTURES / "write_models.py", *paths], check=True)
    for path in paths:
        assert_array_equal(np.load(f"{path}.npy"), answers(fitted(path.stem)))


@pytest.mark.arviz
@pytest.mark.parametrize("name", ["BNNRegressor", "SVNNClassifier"])
def test_arviz_opens_the_file(tmp_path, name):
    import arviz

    model = fitted(name)
    data = arviz.from_netcdf(model.save(tmp_path / "model.nc").with_suffix(".private.nc"))
    xr.testing.assert_equal(xr.Dataset(dict(data.posterior.data_vars)), model.posterior_.fit.posterior)
    assert_array_equal(data.log_likelihood["y"], model.posterior_.fit.log_likelihood())
    assert np.isfinite(arviz.ess(data, var_names=["fitted"])["fitted"]).all()


def test_the_file_holds_draws_once_and_no_subjects_image(tmp_path):
    model = fitted("SVNNRegressor")
    raw = model.save(tmp_path / "model.nc").read_bytes() + (tmp_path / "model.private.nc").read_bytes()
    for draws in (model.posterior_.fit.posterior["fitted"], model.draws_["coefficients"]):
        assert raw.count(draws.to_numpy().tobytes()) == 1
    held = []
    with h5py.File(tmp_path / "model.nc") as saved:
        saved.visititems(lambda _, item: held.append(item[...]) if isinstance(item, h5py.Dataset) else None)
    numbers = np.concatenate([array.ravel().astype(np.float32) for array in held if array.dtype.kind == "f"])
    voxels = np.array([image.get_fdata() for image in SCRIPT["example"]("SVNN")[0]["image"]], np.float32)
    assert np.isin(voxels, numbers).mean() < 0.02


def test_plain_data_comes_back_as_it_was(tmp_path):
    arrays = [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array([True, False]),
        np.array(["é", "007"]),
        np.array(["a", 1, None, True], object),
        np.empty((0, 3), np.float32),
        np.array(np.nan),
    ]
    plain = [
        None,
        True,
        2**70,
        -np.inf,
        "é",
        (1, [2.5]),
        {"kind": "x"},
        Path("a/b"),
        np.float32(0.1),
        np.str_("a"),
    ]
    plain += [SGLD(schedule=Cyclical()), Matern()]
    others = [
        np.random.RandomState(1),
        np.random.default_rng(1),
        nib.Nifti1Image(np.eye(2)[..., None], np.eye(4)),
    ]
    write_state((arrays, plain, others, pd.DataFrame({"x": [1, 2]})), tmp_path / "a.nc")
    found = read_state(tmp_path / "a.nc")
    for again, array in zip(found[0], arrays, strict=True):
        assert_array_equal(again, array, strict=True)
    assert [(type(item), item) for item in found[1]] == [(type(item), item) for item in plain]
    assert [generator.random() for generator in found[2][:2]] == [
        generator.random() for generator in others[:2]
    ]
    assert_array_equal(found[2][2].get_fdata(), others[2].get_fdata())
    assert found[3].to_dict("list") == {"x": [1, 2]}


@pytest.mark.parametrize("place", [0.001, 0.1, 0.5, 0.9, 0.9999])
def test_damage_anywhere_is_noticed(file, place):
    raw = bytearray(file.read_bytes())
    at = int(place * len(raw))
    for content in (raw[:at], raw[:at] + bytes([raw[at] ^ 4]) + raw[at + 1 :]):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="model.nc is damaged"):
            load(file)


def test_a_newer_file_asks_for_an_upgrade(file):
    with h5py.File(file, "r+") as saved:
        saved.attrs["pyrogrove_format"] = FORMAT + 1
    with pytest.raises(ValueError, match="newer pyrogrove.*Upgrade"):
        load(file)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "a").write_bytes(pickle.dumps(fitted("BNNRegressor")))
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "b", engine="h5netcdf")
    for name in "ab":
        with pytest.raises(ValueError, match="not a pyrogrove model"):
            load(tmp_path / name)
    with pytest.raises(ValueError, match="not one of pyrogrove's saved classes"):
        load(write_state(Node("collections.Counter", {}), tmp_path / "c"))
    with pytest.raises(ValueError, match="holds no model"):
        load(write_state({"estimator": "load"}, tmp_path / "d"))


def test_a_failed_save_leaves_the_earlier_file_whole(file):
    resource = pytest.importorskip("resource")
    before, model = file.read_bytes(), load(file)
    with pytest.raises(NotFittedError):
        clone(model).save(file)
    with pytest.raises(TypeError, match="builtins.function cannot be saved"):
        load(file).set_params(inference=lambda: None).save(file)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="Could not write .*model.nc"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))  # as on a full disk
            model.save(file)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_bytes() == before and sorted(file.parent.iterdir()) == [
        file,
        file.with_suffix(".private.nc"),
    ]


@pytest.mark.arviz
def test_a_file_that_another_reader_has_open_loads(file):
    import arviz

    data = arviz.from_netcdf(file)
    with h5py.File(file):
        assert_array_equal(answers(load(file)), answers(fitted("BNNRegressor")))
    assert data.posterior["noise"].to_numpy().size


@pytest.mark.filterwarnings("error::UserWarning")
def test_requests_for_metadata_are_saved(tmp_path):
    model = load(fitted("STGPRegressor").save(tmp_path / "model.nc"))
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(covariates="age").set_predict_request(covariates=True)
    routing = load(model.save(tmp_path / "model.nc")).get_metadata_routing()
    assert (routing.fit.requests, routing.predict.requests) == ({"covariates": "age"}, {"covariates": True})


def test_an_added_attribute_that_is_not_plain_data_does_not_cost_the_model(file):
    model = load(file)
    model.cohort, model.helper, model._sklearn_output_config = "north", object(), {"transform": "pandas"}
    with pytest.warns(UserWarning) as said:
        again = load(model.save(file))
    assert (said[0].message.args[0].facts, said[0].filename) == ({"names": ["helper"]}, __file__)
    assert (again.cohort, again._sklearn_output_config) == ("north", {"transform": "pandas"})


def test_a_result_that_cannot_be_kept_does_not_cost_the_run(tmp_path):
    resource = pytest.importorskip("resource")
    model, (X, y) = fitted("BNNRegressor"), SCRIPT["example"]("BNNRegressor")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning) as said:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            validation = pyrogrove.cross_validate(model, X, y, cv=2, resume=tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "unwritten_result" in [getattr(warning.message.args[0], "kind", None) for warning in said]
    assert all(np.isfinite(values).all() for values in validation.predictions.values())


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_kill_while_saving_leaves_the_earlier_file_whole(file):
    before, model = file.read_bytes(), load(file).set_params(random_state=1)
    if not (child := os.fork()):
        try:
            os.fsync = lambda _: os._exit(9)
            model.save(file)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9 and file.read_bytes() == before
