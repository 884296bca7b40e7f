"""A saved model can be shared: all that is about single participants is in its private part."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import arviz
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pyrogrove
from pyrogrove import load
from pyrogrove.models.pooling import pooled
from pyrogrove.models.tables.gaussian_process import GaussianProcess
from pyrogrove.models.trees.forest import Forest
from pyrogrove.storage.records import instances

pytestmark = pytest.mark.filterwarnings("ignore")

FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = 74  # no other axis of these models has this length
SHORT = {"chains": 2, "warmup": 30, "draws": 10, "thin": 1}
FOREST = {"n_trees": 10, "selection_sweeps": 20}
SETTINGS = {
    "SVNN": SHORT | {"hidden_units": 2},
    "STGP": SHORT | {"batch_size": 20},
    "BNT": FOREST | {"sweeps": 30, "folds": 2},
    "BNT1": {"selection_sweeps": 20},
    "BNT2": {"permutations": 3, "chains": 2, "sweeps": 30, "selection_sweeps": 20},
    "BayesianTree": FOREST | SHORT,
    "BNN": {"hidden_units": 2, "draws": 20},
}
ESTIMATORS = sorted(name for name in pyrogrove.__all__ if name.endswith(("Regressor", "Classifier")))


def study(name):
    """Two visits of each person at one of two sites. One row is entered twice, and one person has a rare diagnosis."""
    rng = np.random.default_rng(0)
    person, entered = np.arange(ROWS) // 2, np.append(0, np.delete(np.arange(ROWS), 1))
    X = pd.DataFrame(rng.normal([60, 27, 100], [9, 4, 15], (ROWS, 3)), columns=["age", "bmi", "score"])
    X = X.assign(person=[f"ZQ{at:03d}" for at in person], site=np.where(person % 2, "north", "south"))
    X["diagnosis"] = np.where(person == 5, "ZQ-disease", np.where(person % 3, "mild", "severe"))
    y = np.exp((X["age"] - 60) / 15 + 0.3 * rng.standard_normal(ROWS))
    if name.startswith(("SVNN", "STGP")):
        X["image"] = list(rng.standard_normal((ROWS, 4, 5)).astype(np.float32))
    X, y = X.iloc[entered], y.iloc[entered]
    X.index = y.index = [f"ZQ{at:03d}-visit{row % 2}" for row, at in enumerate(person)]
    return X, y > y.median() if name.endswith("Classifier") else y


@pytest.fixture(scope="module", params=ESTIMATORS)
def saved(request, tmp_path_factory):
    name = request.param
    model = getattr(pyrogrove, name)(random_state=0, progress=False)
    model.set_params(**SETTINGS[name.removesuffix("Regressor").removesuffix("Classifier")])
    if "random_effects" in model.get_params():  # the others take the ids for a factor
        model.set_params(random_effects=["person", "site"])
    with warnings.catch_warnings(action="ignore"):
        model.fit(*study(name))
    model.patients_ = list(study(name)[0].index)
    return model, model.save(tmp_path_factory.mktemp(name) / "model.nc"), *study(name)


def contents(path):
    """Every array of a file, unpacked, and the document."""
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, x: found.update({name: x[()]}) if isinstance(x, h5py.Dataset) else None)
    return found, found.pop("pyrogrove/state").tobytes().decode()


def in_document(node):
    """Each list and number of the JSON."""
    yield node
    for item in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from in_document(item)


def lengths(path):
    arrays, document = contents(path)
    listed = {len(node) for node in in_document(json.loads(document)) if isinstance(node, list)}
    return listed | {length for array in arrays.values() for length in array.shape}


def names_anybody(path):
    arrays, document = contents(path)
    return "ZQ" in document + str([x.tolist() for x in arrays.values() if x.dtype.kind == "O"])


def answers(model, X):
    found = [model.predict_draws(X), model.explain(X[:2]).maps]
    return [*found, model.predict_interval(X)] if hasattr(model, "predict_interval") else found


def test_the_shared_file_has_no_id_and_no_place_for_each_row(saved):
    _, path, *_ = saved
    private = path.with_name("model.private.nc")
    assert names_anybody(private) and ROWS in lengths(private)
    assert not names_anybody(path) and b"ZQ00" not in path.read_bytes() and ROWS not in lengths(path)


def test_the_shared_file_holds_no_training_value(saved):
    _, path, X, y = saved
    arrays, document = contents(path)
    numbers = [node for node in in_document(json.loads(document)) if isinstance(node, float)]
    numbers = np.concatenate([numbers, *(x.ravel() for x in arrays.values() if x.dtype == float)])
    values = np.append(X[["age", "bmi", "score"]], [] if y.dtype == bool else y)
    assert not np.isin(values, numbers).any()


def test_with_its_private_part_a_model_is_whole(saved):
    model, path, X, _ = saved
    again = load(path)
    for found, expected in zip(answers(again, X), answers(model, X), strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(again.posterior_.fit.log_likelihood(), model.posterior_.fit.log_likelihood())
    assert again.patients_ == model.patients_ and again.masker_.odd_rows == model.masker_.odd_rows


def test_alone_it_answers_the_same_and_takes_a_person_for_a_new_one(saved):
    model, path, X, _ = saved
    with pytest.warns(UserWarning, match="without its private part.*'person'"):
        alone = load(path, private=False)
    known = X[X["diagnosis"] != "ZQ-disease"][:8]
    for found, expected in zip(
        answers(alone, known), answers(model, known.assign(person="new")), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    pd.testing.assert_frame_equal(alone.diagnostics(), model.diagnostics())
    assert alone.diagnostics().attrs == model.diagnostics().attrs
    if hasattr(model, "inclusion_probability_"):
        assert_array_equal(alone.select(0.5).mask, model.select(0.5).mask)
    if hasattr(model, "format_tree"):
        assert alone.format_tree() == model.format_tree()
    if hasattr(model, "effect_"):
        assert_array_equal(alone.find_regions(0.5).labels, model.find_regions(0.5).labels)
        assert_array_equal(alone.effect_, model.effect_)


def test_no_report_names_anybody(saved, tmp_path):
    model, path, *_ = saved
    alone = [load(path, private=False)] * type(model).__name__.endswith("Regressor")
    for own in (model, *alone):
        page = own.report(tmp_path / "report.html").read_text(encoding="utf-8")
        assert not [line for line in page.splitlines() if "ZQ" in line and "base64" not in line]
        assert "Copied rows: 1 row." in page


@pytest.mark.arviz
def test_what_needs_the_private_part_says_so(saved, tmp_path):
    _, path, X, y = saved
    alone = load(path, private=False)
    assert "fitted" not in alone.to_arviz(prior=True)["posterior"]
    assert "fitted" not in arviz.from_netcdf(path)["posterior"]
    assert "fitted" in arviz.from_netcdf(path.with_name("model.private.nc"))["posterior"]
    with pytest.raises(ValueError, match="private part"):
        alone.to_arviz(log_likelihood=True)
    if hasattr(alone, "extend"):
        with pytest.raises(ValueError, match="private part"):
            alone.extend(X, y)
    again = load(alone.save(tmp_path / "again.nc"))
    assert [file.name for file in tmp_path.iterdir()] == ["again.nc"]
    assert_array_equal(again.predict_draws(X[:3]), alone.predict_draws(X[:3]))


def test_no_tree_has_a_leaf_for_one_row_and_no_kernel_lies_on_one(saved):
    model, path, X, _ = saved
    alone = load(path, private=False)
    stages = getattr(alone.model_, "stages", ())
    if not (forests := list(instances(stages, Forest))):
        pytest.skip("it has no trees")
    x, first = model.masker_.encoding.apply(X), stages[0]
    x = first.features.apply(x) if hasattr(first, "features") else x
    for forest in forests:
        numbered = np.arange(len(forest.value), dtype=float)[:, None]
        leaves = replace(forest, roots=forest.roots.reshape(-1, 1), value=numbered).predict
        # CART and the extra trees are fitted to pooled values.
        assert max(np.unique(leaves(own), return_counts=True)[1].min() for own in (x, pooled(x))) >= 3
    for process in instances(stages, GaussianProcess):
        assert np.abs(process.centres[:, None, :3] - x[:, :3]).max(2).min() > 1e-3


def small(seed=0):
    X, y = study("BNNRegressor")
    return pyrogrove.BNNRegressor(**SETTINGS["BNN"], random_state=seed).fit(X[["age", "bmi"]], y)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("other diagnosis", ["ZQ-rare", *["common"] * 9]),
        ("src_subject_id", [f"ZQ{'abcdef'[row % 6]}" for row in range(ROWS)]),
        ("who", [f"ZQ{row % 9}" for row in range(ROWS)]),
        ("laboratory value", [17.31337]),
    ],
)
def test_a_column_that_may_describe_one_person_is_withheld(name, cells, tmp_path):
    X, y = study("BNNRegressor")
    X = X[["age"]].assign(**{name: pd.Series(cells, X.index[: len(cells)])})
    path = pyrogrove.BNNRegressor(**SETTINGS["BNN"], random_state=0).fit(X, y).save(tmp_path / "model.nc")
    assert not names_anybody(path) and "17.31337" not in contents(path)[1]


def test_a_private_part_from_another_fit_is_refused(tmp_path):
    path, _ = small().save(tmp_path / "a.nc"), small(1).save(tmp_path / "b.nc")
    with pytest.raises(ValueError, match="is the private part of a model"):
        load(tmp_path / "a.private.nc")
    with pytest.raises(FileExistsError, match="without a private part"):
        load(path, private=False).save(tmp_path / "b.nc")
    shutil.copy(tmp_path / "b.private.nc", tmp_path / "a.private.nc")
    with pytest.raises(ValueError, match="another fit"):
        load(path)


@pytest.mark.parametrize("failing", ["model.nc", "model.private.nc"])
@pytest.mark.parametrize("earlier", [True, False])
def test_both_files_are_written_or_neither(tmp_path, monkeypatch, failing, earlier):
    if earlier:
        small().save(tmp_path / "model.nc")
    before, move = {file.name: file.read_bytes() for file in tmp_path.iterdir()}, Path.replace

    def full_disk(source, target):
        if target.name == failing and source.name.startswith(".partial"):
            raise OSError(28, "No space left on device")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        small(1).save(tmp_path / "model.nc")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_voxel_that_one_patient_alone_had_lesioned_leaves_no_trace(tmp_path):
    rng = np.random.default_rng(0)
    X, y = np.zeros((40, 12, 12), np.float32), rng.standard_normal(40)
    X[:, :3] = rng.random((40, 3, 12)) < 0.2
    with_it = X.copy()
    with_it[7, 8:11, 8:11] = 1
    model = pyrogrove.STGPRegressor(mask=np.ones((12, 12), bool), impute=True, random_state=0, **SHORT)
    model.set_params(lesion_volume=False)  # which counts the voxel, without its place
    without = contents(model.fit(X, y).save(tmp_path / "without.nc"))[0]
    found = contents(model.fit(with_it, y).save(tmp_path / "with.nc"))[0]
    assert found.keys() == without.keys() and with_it[7, 9, 9] == 1
    for name, array in found.items():
        assert_array_equal(array, without[name])
    assert model.extend(with_it, y).draws_.sizes["draw"] == 20


def test_large_draws_take_under_a_byte_a_number_and_come_back_the_same(tmp_path):
    X = np.random.default_rng(0).standard_normal((20, 14, 14, 14), np.float32)
    model = pyrogrove.SVNNRegressor(hidden_units=32, random_state=0, progress=False, **SHORT | {"draws": 40})
    path = model.fit(X, X[:, 0, 0, 0]).save(tmp_path / "model.nc")
    numbers = sum(x.size for x in model.draws_.values())
    assert numbers > 2 * 10**6 and path.stat().st_size < 1.2 * numbers
    assert load(path, private=False).draws_.equals(model.draws_)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format[12]/*.nc")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
def test_saving_a_released_model_again_separates_it(path, tmp_path):
    model = load(path)
    alone = load(model.save(tmp_path / "model.nc"), private=False)
    assert not len(alone.posterior_.fit.observed) and "observation" not in alone.posterior_.fit.posterior.dims
    if not hasattr(model, "space_"):  # these images have as many voxels as rows
        arrays, _ = contents(tmp_path / "model.nc")
        assert not [name for name, x in arrays.items() if x.ndim == 2 and len(x) == model.posterior_.fit.rows]
    if type(model).__name__ in ("BNTRegressor", "BNTClassifier"):
        with pytest.raises(ValueError, match="fit it again"):
            alone.predict(pd.DataFrame({"age": [0.0], "site": ["north"], "ward": [0]}))
