"""The schema contract: classes can be renamed and priors retuned, and a file answers as it did."""

import inspect
import json
import runpy
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

import pyrogrove
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.models import SVNN, Bernoulli, Categorical, Gaussian, Poisson, SpatialPrior
from pyrogrove.models.spatial.basis import Basis
from pyrogrove.models.spatial.kernels import Kernel
from pyrogrove.models.tables.stack import Learners
from pyrogrove.posteriors.tables import TablePosterior
from pyrogrove.storage.schema import ESTIMATORS, FORMAT, RECORDS, Record, attributes

pytestmark = pytest.mark.filterwarnings("ignore")
FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPT = runpy.run_path(str(FIXTURES / "write_models.py"))


def document(path):
    with h5py.File(path) as file:
        return json.loads(file["pyrogrove/state"][...].tobytes())["parts"]


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_states_every_argument_of_its_class(kind):
    cls, fields = RECORDS[kind]
    assert set(attributes(fields).values()) == set(inspect.signature(cls).parameters)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_holds_nothing_that_its_schema_does_not_state(name, tmp_path):
    assert document(SCRIPT["fit"](name).save(tmp_path / "new.nc"))["extra"]["parts"] == {}
    migrated = pyrogrove.load(FIXTURES / "format1" / f"{name}.nc")
    assert document(migrated.save(tmp_path / "old.nc"))["extra"]["parts"] == {}


def test_every_estimator_has_a_schema_and_the_current_format_has_fixtures():
    assert set(ESTIMATORS) == {
        name for name in pyrogrove.__all__ if name.endswith(("Regressor", "Classifier"))
    }
    assert (FIXTURES / f"format{FORMAT}").is_dir()


def retune(monkeypatch):
    """Change every constant of the priors, the selection and the predictions."""
    for cls in (Gaussian, SVNN, SpatialPrior):
        for name, value in cls.__init__.__kwdefaults__.items():
            monkeypatch.setitem(cls.__init__.__kwdefaults__, name, value and type(value)(0.8 * value))
    for cls, defaults in ((Basis, (None, 3.0)), (EffectRule, (0.6, 0.3)), (Learners, (0.1, 2.0))):
        assert len(cls.__init__.__defaults__) == len(defaults)
        monkeypatch.setattr(cls.__init__, "__defaults__", defaults)
    for cls in (Gaussian, Poisson, Bernoulli, Categorical):
        monkeypatch.setattr(cls, "typical_scale", 3.0)
    monkeypatch.setitem(TablePosterior.__init__.__kwdefaults__, "mixture_size", 7)


def answers(model, name):
    found = [SCRIPT["predictions"](model, name), model.posterior_.fit.log_likelihood()]
    if hasattr(model, "space_"):
        return [*found, model.select(0.3, smallest_effect=0.2).probability, model.select(0.3).statement]
    unseen = SCRIPT["example"](name)[0][:2].assign(site="west")
    return [*found, getattr(model, "predict_interval", model.predict)(unseen)]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize(
    "name",
    ["SVNNRegressor", "SVNNClassifier", "STGPRegressor-strong-counts", "BNTClassifier", "BNNRegressor"],
)
def test_retuning_changes_new_fits_and_no_old_file(name, version, monkeypatch):
    path = FIXTURES / f"format{version}" / f"{name}.nc"
    before, fresh = answers(pyrogrove.load(path), name), answers(SCRIPT["fit"](name), name)
    retune(monkeypatch)
    np.testing.assert_equal(
        *([np.asarray(x) for x in found] for found in (answers(pyrogrove.load(path), name), before))
    )
    assert not all(map(np.array_equal, answers(SCRIPT["fit"](name), name), fresh))


def test_a_class_and_its_fields_can_be_renamed(monkeypatch):
    @dataclass(frozen=True)
    class Mixture:
        shares: np.ndarray
        shift: np.ndarray

        def apply(self, scores):
            return self.shift + self.shares @ scores

    paths = list(FIXTURES.glob("format*/BNTRegressor.nc"))
    before = [SCRIPT["predictions"](pyrogrove.load(path), path.stem) for path in paths]
    monkeypatch.setitem(RECORDS, "blend", Record(Mixture, "weights=shares intercept=shift"))
    for path, expected in zip(paths, before, strict=True):
        assert isinstance((model := pyrogrove.load(path)).model_.stages[0].trees.blend, Mixture)
        np.testing.assert_array_equal(SCRIPT["predictions"](model, path.stem), expected)


def test_a_new_kernel_and_a_users_own_attribute_are_saved_with_no_other_change(tmp_path):
    class RationalQuadratic(Kernel):
        def __init__(self, power):
            self.power = power

        def correlation(self, distance):
            return (1 + distance**2 / (2 * self.power)) ** -self.power

    X, y = SCRIPT["example"]("STGPRegressor")
    model = pyrogrove.STGPRegressor(kernel=RationalQuadratic(2.0), warmup=20, draws=4, thin=1).fit(X, y)
    model.cohort = {"sites": ["north", "south"]}
    again = pyrogrove.load(model.save(tmp_path / "model.nc"))
    assert (again.kernel.power, again.cohort) == (2.0, model.cohort)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
