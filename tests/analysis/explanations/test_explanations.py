import itertools
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrogrove
from pyrogrove.analysis.explanations.tables import explain_rows, partial_dependence
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.models.likelihoods.outcome import Outcome

FIXTURES = Path(__file__).parents[2] / "fixtures"
SCRIPT = runpy.run_path(str(FIXTURES / "write_models.py"))


def saved(name):
    """In the earliest format that has it."""
    return pyrogrove.load(min(FIXTURES.glob(f"format*/{name}.nc"))), SCRIPT["example"](name)[0]


def total(why):
    return why.baseline + why.maps.reshape(len(why.maps), -1).sum(1) + why.covariates


@pytest.mark.parametrize("name", SCRIPT["SETTINGS"])
def test_draws_average_and_explanations_add_up_to_the_prediction(name):
    model, X = saved(name)
    X, classes = X[:6], getattr(model, "classes_", None)
    expected = model.predict(X) if classes is None else model.predict_proba(X)
    draws, why = model.predict_draws(X), model.explain(X)
    assert draws.shape[1:] == expected.shape and draws.std(0).max() > 0
    if hasattr(model, "predict_survival"):  # the median of a mixture lies among its parts' medians
        assert ((draws.min(0) < expected) & (expected < draws.max(0))).all()
    else:
        assert_allclose(draws.mean(0), expected, 1e-4, 1e-5)
    if classes is not None:
        assert list(why.classes) == list(model.predict(X) if len(classes) > 2 else [classes[1]] * 6)
        assert_allclose(total(model.explain(X, label=classes[0])), expected[:, 0], atol=1e-4)
        expected = expected[np.arange(6), np.searchsorted(classes, why.classes)]
    assert_allclose(total(why), expected, 1e-4, 1e-4)
    assert_allclose(why.table().drop(columns="class", errors="ignore").sum(axis=1), expected, 1e-4, 1e-4)
    assert why.maps_sd.shape == why.maps.shape and why.maps_sd.any() == why.maps.any()
    assert_allclose(model.explain(X[2:3]).maps[0], why.maps[2], 1e-3, 1e-4 * np.abs(why.maps).max())


def test_a_linear_models_map_is_its_effect_times_the_distance_from_the_mean():
    model, X = saved("STGPRegressor-strong-array-sgld")
    why, distance = model.explain(X[:4]), X[:4] - X.mean(0)
    assert_allclose(why.maps, model.effect_ * distance, 1e-3, 1e-4)
    assert_allclose(why.maps_sd, model.effect_sd_ * np.abs(distance), 1e-2, 1e-3)


def test_a_networks_map_is_the_integral_of_its_numerical_slopes():
    model, X = saved("SVNNRegressor-strong-array-svi")
    centre, voxels = X.mean(0), X[0].size
    steps = np.diag((X[0] - centre).ravel() / 100).reshape(voxels, *centre.shape)
    points = centre + (np.arange(30) + 0.5).reshape(-1, *[1] * X.ndim) / 30 * (X[0] - centre)
    up, down = (model.predict((points + sign * steps).reshape(-1, *centre.shape)) for sign in (1, -1))
    expected = 50 * (up - down).reshape(30, -1).mean(0)
    assert_allclose(model.explain(X[:1]).maps.ravel(), expected, atol=0.02 * np.abs(expected).max())


def test_a_patient_is_explained_by_their_own_lesion(tmp_path):
    model, X = saved("STGPRegressor-strong-lesions")
    why = model.explain(X[:5])
    lesioned = model.space_.unmask(model.masker_.read(X[:5], None, None).voxels > 0)
    assert why.maps[lesioned].any() and not why.maps[~lesioned].any()
    halves = why.table((1 + np.indices(model.space_.mask.shape)[0] // 3, {1: "near"}))
    assert_allclose(halves["near"], why.maps[:, :3].reshape(5, -1).sum(1), 1e-4, 1e-6)
    assert_allclose(why.to_nifti(1, sd=True).get_fdata().squeeze(), why.maps_sd[1].squeeze())
    why.plot(1).savefig(tmp_path / "patient.png")


RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": RNG.normal(size=41), "b": RNG.normal(size=41), "site": ["n", "s", "s", "w"] * 10 + ["s"]}
)
ENCODING, OUTCOME = Encoding.learn(TABLE, impute=True), Outcome.of_numbers(TABLE["a"], 41)


def known(x):
    """Two draws, one twice the other."""
    return np.outer([1, 2], x[:, 0] * x[:, 1] + x[:, 0] ** 2 + 3 * x[:, 4] * x[:, 1] + x[:, 2])


def test_a_tables_parts_are_the_shapley_values():
    typical, expected = {"a": TABLE["a"].median(), "b": TABLE["b"].median(), "site": "s"}, np.zeros((41, 3))
    for order in itertools.permutations(range(3)):
        mixed = TABLE.assign(**typical)
        for column in order:
            before = known(ENCODING.apply(mixed))[0]
            mixed[TABLE.columns[column]] = TABLE.iloc[:, column]
            expected[:, column] += (known(ENCODING.apply(mixed))[0] - before) / 6
    why = explain_rows(known, ENCODING, OUTCOME, TABLE, None)
    assert_allclose(why.maps, 1.5 * expected, atol=1e-12)
    assert_allclose(why.maps_sd, 0.5 * np.abs(expected), atol=1e-12)


@pytest.mark.parametrize("feature", ["a", "site"])
def test_partial_dependence_is_the_mean_over_changed_rows(feature):
    curve = partial_dependence(known, ENCODING, OUTCOME, TABLE, feature, None, 0.5)
    draws = np.array([known(ENCODING.apply(TABLE.assign(**{feature: x}))).mean(1) for x in curve.grid])
    assert len(curve.grid) == (20 if feature == "a" else 3)
    assert_allclose(
        [curve.mean, curve.lower, curve.upper], [draws.mean(1), *np.quantile(draws, [0.25, 0.75], 1)]
    )


@pytest.mark.filterwarnings("ignore:.*west")
@pytest.mark.parametrize("name", ["BNTRegressor", "BNNClassifier", "BayesianTreeClassifier-three"])
def test_tables_with_an_unseen_level_and_their_plots(name, tmp_path):
    model, X = saved(name)
    X = X[:4].assign(site=["west", *X["site"][1:4]])
    why, curve = model.explain(X), model.partial_dependence(X, "age", grid=[30, 60])
    expected = np.array([model.predict_draws(X.assign(age=age)).mean((0, 1)) for age in (30, 60)])
    assert_allclose(curve.mean, expected[:, 1] if name == "BNNClassifier" else expected, 1e-5)
    means = model.predict_draws(X).mean(0)
    chosen = (
        means if why.classes is None else means[np.arange(4), np.searchsorted(model.classes_, why.classes)]
    )
    assert_allclose(total(why), chosen, 1e-5)
    for figure in (why.plot(), curve.plot(), model.partial_dependence(X, "site").plot()):
        figure.savefig(tmp_path / "figure.png")


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("BNNRegressor", lambda model, X: model.explain(X, label="a"), "predicts a number"),
        ("SVNNClassifier", lambda model, X: model.explain(X, label="?"), "label must be one of"),
        ("BNNRegressor", lambda model, X: model.partial_dependence(X, "height"), "no feature 'height'"),
        ("BNNRegressor", lambda model, X: model.partial_dependence(X, "site", grid=["?"]), "has the levels"),
        (
            "BNNRegressor",
            lambda model, X: model.partial_dependence(X, "age", grid=[np.nan]),
            "none of them missing",
        ),
        ("BNNRegressor", lambda model, X: model.partial_dependence(X, "age", level=90), "between 0 and 1"),
        ("BNNRegressor", lambda model, X: model.explain(X).to_nifti(0), "of a table"),
    ],
)
def test_bad_input(name, call, message):
    with pytest.raises(ValueError, match=message):
        call(*saved(name))


def test_maps_too_large_to_hold_are_refused(monkeypatch):
    model, X = saved("SVNNRegressor")
    monkeypatch.setattr("pyrogrove.analysis.explanations.images.available_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="Explain fewer"):
        model.explain(X)
