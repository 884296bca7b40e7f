"""Fits that share one gradient are the fits that they would be alone."""

import numpy as np
import pytest
import torch

from pyrogrove import (
    STGPRegressor,
    SVNNClassifier,
    SVNNRegressor,
    cross_validate,
    permutation_test,
    stability_selection,
)
from pyrogrove.estimators import image_batches
from pyrogrove.inference import SGHMC
from pyrogrove.inference.side_by_side import SideBySide, can_share
from pyrogrove.models.svnn.stacked import own_functions

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, AGE = RNG.standard_normal((90, 7, 6)), RNG.standard_normal((90, 1))
Y = X[:, 2:4, 2:4].sum((1, 2)) + AGE[:, 0] + 0.7 * RNG.standard_normal(90)
# With these given, short chains cannot stall in search of so small a region.
SHORT = {
    "length_scale": 1.0,
    "threshold": 0.8,
    "chains": 2,
    "warmup": 300,
    "draws": 40,
    "thin": 5,
    "progress": False,
    "random_state": 0,
} | (SPARSE := {"diffuse": False, "scaling_power": 0})  # no other fits share a run


def parts(model, y):
    """Two fits with other rows, masks and boxes."""
    model, smaller = model.set_params(**SPARSE), X[40:].copy()
    smaller[:, :2], smaller[:, 4, 4] = 0, 0
    return [
        model._prepare(*data).target for data in ((X[:30], y[:30], AGE[:30]), (3 + smaller, y[40:], AGE[40:]))
    ]


@pytest.fixture
def batches(monkeypatch):
    """Puts fits side by side on the CPU too, and lists the sizes of the batches."""
    sizes = []
    monkeypatch.setitem(image_batches.FITS_AT_ONCE, "cpu", 3)
    monkeypatch.setattr(image_batches, "SideBySide", lambda *a: sizes.append(len(a[0])) or SideBySide(*a))
    return sizes


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVNNRegressor(device="cpu"), Y),
        (STGPRegressor(length_scale=2.0, threshold=0.5, device="cpu"), Y),
        (SVNNClassifier(dense_layers=(3,), device="cpu"), np.digitize(Y, [-1, 1])),
    ],
    ids=["marginal", "linear", "classes"],
)
def test_each_chain_has_its_own_fits_density_and_gradient(model, y):
    alone = parts(model, y)
    together = SideBySide(alone, chains=2)
    assert can_share(*alone) and alone[0].size != alone[1].size
    position = together.initial(4, torch.Generator().manual_seed(0))
    value, gradient = together.value_and_gradient(position)
    for fit, part in enumerate(alone):

        def own(vectors, fit=fit, part=part):
            sites = together.split(vectors[2 * fit : 2 * fit + 2])
            functions = own_functions(part.model.prior.basis, together.model.prior.basis)
            sites["coefficients"] = sites["coefficients"][..., functions]
            return torch.cat([sites[name].reshape(2, -1) for name in part.sites], dim=1)

        expected, slope = part.value_and_gradient(own(position))
        priors = [torch.distributions.Normal(0, 1).log_prob(x).sum(1) for x in (position, own(position))]
        torch.testing.assert_close(
            (value - priors[0])[2 * fit : 2 * fit + 2], expected - priors[1], rtol=1e-4, atol=1e-2
        )
        assert (own(gradient) - slope).norm() < 1e-4 * slope.norm()


def test_a_lone_field_starts_towards_its_own_fits_outcome():
    alone = parts(STGPRegressor(length_scale=1.0, threshold=2.0, device="cpu"), Y)
    together = SideBySide(alone, chains=2)
    starts = together.split(together.initial(4, torch.Generator().manual_seed(0)))["coefficients"].split(2)
    for part, start in zip(alone, starts, strict=True):
        own = start[..., own_functions(part.model.prior.basis, together.model.prior.basis)]
        towards = part.model._first_coefficients(part.inputs[0], part.y)
        assert ((own * towards).sum((1, 2)) > 0.5 * towards.square().sum()).all()


def test_each_fit_is_tuned_apart():
    target, generator = parts(STGPRegressor(device="cpu"), Y)[0], torch.Generator().manual_seed(0)
    many = target.with_outcomes(torch.stack([target.y, 0.02 * target.y]))
    state = SGHMC().start(many, many.initial(4, generator), generator)
    for t in range(300):
        state = SGHMC().step(state, many, t, 300, generator)
    strides = state["stride"]
    assert torch.equal(strides[0], strides[1]) and torch.equal(strides[2], strides[3])
    assert (strides[0] / strides[2]).log().abs().max() > 0.7


def test_steps_side_by_side_never_read_the_device():
    together = SideBySide(
        [part.to(torch.device("meta")) for part in parts(SVNNRegressor(device="cpu"), Y)], 2
    )
    generator = torch.Generator()
    state = SGHMC().start(together, together.initial(4, generator), generator)
    for t in range(3):
        state = SGHMC().step(state, together, t, 2, generator)
    assert together.recorded(state["position"], generator).shape == (4, together.recorded_size)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_folds_side_by_side_predict_as_folds_alone(device, batches, monkeypatch):
    together = cross_validate(STGPRegressor(device=device, **SHORT), X, Y, covariates=AGE, cv=4)
    assert batches == ([3] if device == "cpu" else [4])
    monkeypatch.setitem(image_batches.FITS_AT_ONCE, "cpu", 1)
    alone = cross_validate(STGPRegressor(device="cpu", **SHORT), X, Y, covariates=AGE, cv=4)
    assert together.scores().loc["model", "r2"] > 0.8
    assert np.abs(together.predictions["model"] - alone.predictions["model"]).mean() < 0.05 * Y.std()
    assert np.diff(together.interval).mean() == pytest.approx(np.diff(alone.interval).mean(), rel=0.07)
    assert together.problems[0].facts["count"] == 4


def test_subsamples_and_permutations_share_runs_until_all_are_done(batches, monkeypatch):
    model = STGPRegressor(device="cpu", **SHORT | {"warmup": 200, "draws": 20})
    assert stability_selection(model, X, Y, splits=3).mask[2:4, 2:4].all()
    monkeypatch.setattr("pyrogrove.estimators.image_budget._FIRST_STEPS", 8)
    monkeypatch.setattr("pyrogrove.estimators.image_budget._FIRST_DRAWS", 8)
    monkeypatch.setattr("pyrogrove.estimators.image_model.MOST_STEPS", 12)
    test = permutation_test(model.set_params(draws=None, thin=None), X, Y, cv=2, permutations=2)
    assert batches == [3, 3, 3] and test.score > 0.4 > max(test.null_scores)


def test_fits_that_differ_in_form_run_one_by_one(batches):
    counts = np.random.default_rng(0).poisson(3, 90)  # each fold has its own baseline rate
    model = STGPRegressor(family="poisson", device="cpu", **SHORT | {"warmup": 10, "draws": 4, "thin": 1})
    assert len(cross_validate(model, X, counts, cv=2).rows) == 90 and not batches
