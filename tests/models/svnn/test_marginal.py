"""Integrating out the output layer changes how the chains move, and not where they go."""

import arviz
import numpy as np
import pytest
import torch
from pyro import poutine

from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.targets import MarginalTarget, ModelTarget
from pyrogrove.models import SVNN, Bernoulli, Gaussian, Images, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.svnn.marginal import Marginal, has_marginal
from pyrogrove.models.svnn.model import VolumeScale

NETWORKS = {
    "default": {},
    "covariates": {"covariates": 2},
    "lesion volume": {"covariates": 3, "volume": VolumeScale(2)},
    "linear": {"activation": None, "covariates": 1},
    "random intercepts": {"covariates": 1, "intercepts": Intercepts((4,))},
    "tanh, dense": {"activation": "tanh", "dense_layers": (4,), "covariates": 1},
}


def build(dtype=np.float64, **network):
    rng = np.random.default_rng(0)
    voxels = rng.normal(size=(20, 8)).astype(dtype)
    images, prior = (
        Images.of(voxels),
        SpatialPrior.on(np.ones(8, bool), units=3 if network.get("activation", 1) else 1),
    )
    model = SVNN(prior, Gaussian(), prior.image_scale(images), **network)
    covariates = [torch.tensor(rng.normal(size=(20, model.covariates)).astype(dtype))] * bool(
        model.covariates
    )
    if model.intercepts:
        covariates = [torch.cat([covariates[0], torch.arange(20)[:, None] % 4], dim=1)]
    return (
        model,
        [images, *covariates],
        torch.tensor(0.6 * voxels[:, 2] + 0.6 * rng.normal(size=20).astype(dtype)),
    )


@pytest.mark.parametrize("network", NETWORKS)
def test_the_marginal_and_its_conditional_make_up_pyros_joint(network):
    """p(rest, y) = p(rest, β, y) / p(β | rest, y), where the draws of β must be that conditional's."""
    model, inputs, y = build(**NETWORKS[network])
    target, names = MarginalTarget(model, inputs, y), list(Marginal(model).integrated)
    generator = torch.Generator().manual_seed(0)
    position = target.initial(1, generator)
    draws = target.constrain(target.recorded(position.expand(20_000, -1), generator))
    beta, rest = torch.cat([draws[name].flatten(1) for name in names], dim=1), target.split(position[0])

    def joint(values):
        parts = values.split([draws[name][0].numel() for name in names])
        given = rest | {name: x.view_as(draws[name][0]) for name, x in zip(names, parts, strict=True)}
        return poutine.trace(poutine.condition(model, given)).get_trace(*inputs, y=y).log_prob_sum()

    zero = torch.zeros_like(beta[0])
    precision = -torch.autograd.functional.hessian(joint, zero)
    mean = torch.linalg.solve(precision, torch.autograd.functional.jacobian(joint, zero))
    conditional = torch.distributions.MultivariateNormal(mean, precision_matrix=precision)
    torch.testing.assert_close(
        target.value_and_gradient(position)[0][0], joint(mean) - conditional.log_prob(mean)
    )
    white = (beta - mean) @ torch.linalg.cholesky(precision)
    assert white.mean(0).abs().max() < 0.03 and (white.T.cov() - torch.eye(len(mean))).abs().max() < 0.04
    assert all(torch.equal(draws[name][0], site) for name, site in rest.items())


@pytest.mark.parametrize("network", ["default", "covariates", "linear", "random intercepts"])
def test_the_compiled_marginal_equals_autograds(network, monkeypatch):
    model, inputs, y = build(**NETWORKS[network])
    target = MarginalTarget(model, inputs, y).with_outcomes(torch.stack([y, -y, y.flip(0)]))
    position = target.initial(3, torch.Generator().manual_seed(0))
    assert target.compiled(3)
    compiled = target.value_and_gradient(position)
    monkeypatch.setattr(MarginalTarget, "_compiles", False)
    torch.testing.assert_close(compiled, target.value_and_gradient(position))


def test_both_targets_have_one_posterior():
    model, inputs, y = build(np.float32, covariates=1)

    def moments(target):
        draws = sample(target, SGHMC(), chains=60, warmup=600, draws=40, thin=40, random_state=0).draws
        latent = {name: torch.tensor(x.values).flatten(0, 1) for name, x in draws.items()}
        found = [
            latent[f"{name}_z"].flatten() for name in ("noise", "output_scale", "inclusion", "covariate")
        ]
        values = torch.stack([*found, *model.predictor(latent, *inputs)[:, :2, 0].T]).view(6, 60, 40).numpy()
        return values.mean((1, 2)), values.std((1, 2)), np.array([float(arviz.ess(x)) for x in values])

    (mean, deviation, ess), (other, spread, fewer) = (
        moments(x(model, inputs, y)) for x in (MarginalTarget, ModelTarget)
    )
    assert min(*ess, *fewer) > 300
    assert np.all(np.abs(mean - other) < 4 * deviation * np.sqrt(1 / ess + 1 / fewer))
    np.testing.assert_allclose(deviation, spread, rtol=0.12)


def test_subclasses_and_other_families_keep_their_output_layer():
    model = build()[0]

    class Network(SVNN):
        pass

    class Noise(Gaussian):
        pass

    assert has_marginal(model)
    others = Network(model.prior, Gaussian()), SVNN(model.prior, Noise()), SVNN(model.prior, Bernoulli())
    assert not any(map(has_marginal, others))
