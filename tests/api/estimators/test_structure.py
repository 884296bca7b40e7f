"""An estimator holds a masker, a model and a posterior, and leaves the user's own attributes alone."""

import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pyrogrove

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "fixtures" / "write_models.py"))
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["SVNNRegressor", "BNTRegressor"])
def test_a_fit_adds_one_attribute_to_an_estimator_of_four_classes(name):
    model = SCRIPT["fit"](name)
    assert vars(model).keys() - model.get_params().keys() == {"_posterior"}
    assert model.masker_ is model.posterior_.masker and model.model_ is model.posterior_.model
    assert sum(cls.__module__.startswith("pyrogrove") for cls in type(model).__mro__) <= 4


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("BayesianTreeClassifier", {"link": "our protocol", "noise": "low"}),
        ("BNT1Regressor", {"family": "neural trees", "random_effects": "none"}),
        ("STGPRegressor", {"activation": "task fMRI"}),
    ],
)
def test_an_added_attribute_is_no_setting(name, added):
    model = SCRIPT["fit"](name)
    labelled = clone(model)
    vars(labelled).update(added)
    labelled.fit(*SCRIPT["example"](name))
    assert_array_equal(SCRIPT["predictions"](labelled, name), SCRIPT["predictions"](model, name))


def test_a_fitted_attribute_can_be_assigned_until_the_next_fit(tmp_path):
    model, (X, y) = SCRIPT["fit"]("BNNClassifier"), SCRIPT["example"]("BNNClassifier")
    model.classes_ = model.classes_.astype(object) + "er"
    assert set(pyrogrove.load(model.save(tmp_path / "model.nc")).predict(X)) == {"higher", "lower"}
    assert set(model.fit(X, y).predict(X)) == {"high", "low"}


def test_a_table_refit_that_fails_leaves_no_fit():
    model, (X, y) = SCRIPT["fit"]("BayesianTreeRegressor"), SCRIPT["example"]("BayesianTreeRegressor")
    with pytest.raises(ValueError, match="split_probability"):
        model.set_params(split_probability=2).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
