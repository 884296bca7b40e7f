"""What a Pyro user expects of a Pyro program: subclasses, autoguides and its graph."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, autoguide
from pyro.infer.inspect import get_model_relations

from pyrogrove.datasets import simulate_planted
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior

EFFECT = np.pad(np.ones((3, 4)), ((2, 5), (4, 2)))
VOXELS, Y, _ = simulate_planted(EFFECT, 400, r2=0.85, random_state=7)
IMAGES = Images.of(VOXELS[:150].reshape(150, -1).astype(np.float32))
NEW = Images.of(VOXELS[150:].reshape(250, -1).astype(np.float32), IMAGES.centre.numpy())
OBSERVED = torch.tensor(Y[:150], dtype=torch.float32)


def build(cls=SVNN, prior=SpatialPrior, likelihood=Gaussian, activation="relu"):
    spatial = prior.on(np.ones(EFFECT.shape, bool), units=8 if activation else 1)
    return cls(spatial, likelihood(), spatial.image_scale(IMAGES), activation)


class AddsASite(SVNN):
    def predictor_sites(self):
        return super().predictor_sites() | {"gain_z": {}}

    def predictor(self, latent, *inputs):
        return super().predictor(latent, *inputs) * latent["gain_z"].exp().view(-1, 1, 1)


class Saturates(SVNN):
    def predictor(self, latent, *inputs):
        return super().predictor(latent, *inputs).tanh()


class OtherHead(SVNN):
    def head(self, latent, projected, covariates=None):
        return super().head(latent, projected.abs(), covariates)


class Positive(SpatialPrior):
    def weights(self, latent):
        return super().weights(latent).abs()


class Wider(Gaussian):
    def log_noise(self, latent):
        return 2 * super().log_noise(latent)


@pytest.mark.parametrize(
    "parts",
    [{"cls": AddsASite}, {"cls": Saturates}, {"cls": OtherHead}, {"prior": Positive}, {"likelihood": Wider}],
    ids=lambda parts: next(iter(parts.values())).__name__,
)
def test_a_subclass_gets_the_gradient_of_its_own_program(parts):
    model = build(**parts)
    target = ModelTarget(model, [IMAGES], OBSERVED)
    position = target.initial(1, torch.Generator().manual_seed(0))
    value, gradient = target.value_and_gradient(position)
    chain = position[0].clone().requires_grad_()
    trace = poutine.trace(poutine.condition(model, target.split(chain))).get_trace(IMAGES, y=OBSERVED)
    log_joint = trace.log_prob_sum()
    torch.testing.assert_close(value[0], log_joint.detach(), rtol=1e-4, atol=0)
    torch.testing.assert_close(gradient[0], torch.autograd.grad(log_joint, chain)[0], rtol=1e-3, atol=1e-2)
    plain = build()
    assert not torch.isclose(
        *(m.log_likelihood(target.split(position), IMAGES, y=OBSERVED).sum() for m in (model, plain))
    )


class SamplesInside(SVNN):
    def predictor(self, latent, *inputs):
        return super().predictor(latent, *inputs) + pyro.sample("shift", dist.Normal(0, 1))


class ScoresOutside(SVNN):
    def __call__(self, *inputs, **options):
        pyro.factor("shift", torch.tensor(0.0))
        return super().__call__(*inputs, **options)


@pytest.mark.parametrize("cls", [SamplesInside, ScoresOutside])
def test_a_site_that_the_fast_path_would_miss_is_refused(cls):
    with pytest.raises(ValueError, match="the site 'shift', which `predictor_sites` does not list"):
        ModelTarget(build(cls), [IMAGES], OBSERVED)


@pytest.mark.parametrize(
    ("guide", "activation"),
    [
        (autoguide.AutoNormal, "relu"),
        (autoguide.AutoNormal, None),
        (autoguide.AutoDelta, "relu"),
        (autoguide.AutoDiagonalNormal, "relu"),
    ],
)
def test_stock_autoguides_learn(guide, activation):
    model = build(activation=activation)
    with pyro.get_param_store().scope(), poutine.seed(rng_seed=0):
        fitted = guide(model)
        svi = SVI(model, fitted, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
        for _ in range(400):
            svi.step(IMAGES, y=OBSERVED)
        draws = [fitted(IMAGES) for _ in range(30)]
    latent = {name: torch.stack([draw[name] for draw in draws]).detach() for name in model.sites}
    error = model.predictor(latent, NEW).mean(0)[:, 0].numpy() - Y[150:]
    assert 1 - np.mean(error**2) / Y[150:].var() > 0.7


def test_the_start_that_autoguides_get_leaves_the_prior_standard_normal():
    site = poutine.trace(poutine.seed(build(), 0)).get_trace(IMAGES).nodes["coefficients"]
    torch.testing.assert_close(
        site["fn"].log_prob(site["value"]), dist.Normal(0, 1).log_prob(site["value"]).sum()
    )
    assert float(site["value"].std()) == pytest.approx(1, abs=0.1)


def test_the_graph_has_an_edge_from_every_site_to_y():
    model = build()
    relations = get_model_relations(model, (IMAGES,), {"y": OBSERVED})  # what `pyro.render_model` draws
    assert set(relations["sample_sample"]["y"]) == set(model.sites)
