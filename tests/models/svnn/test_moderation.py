"""The gains by which the images' effect varies with covariates."""

import numpy as np
import pytest
import torch

from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget
from pyrogrove.models import SVNN, Categorical, Gaussian, Images, Poisson, SpatialPrior
from pyrogrove.models.svnn.moderation import Moderation


def build(family, linear):
    rng = np.random.default_rng(0)
    units = family.outputs if linear else 3
    prior = SpatialPrior.on(np.ones(8, bool), units=4 * units if linear else units, prior_inclusion=0.9)
    images, moderation = (
        Images.of(rng.normal(size=(20, 8))),
        Moderation(rng.normal(size=(4, 3)), np.array([0, 0, 1]), units),
    )
    model = SVNN(
        prior,
        family,
        prior.image_scale(images),
        None if linear else "relu",
        covariates=4,
        moderation=moderation,
    )
    y = rng.normal(size=20) if isinstance(family, Gaussian) else np.arange(20.0) % max(2, family.outputs)
    return model, [images, torch.tensor(rng.normal(size=(20, 4)))], torch.tensor(y)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(
    ("kind", "family"),
    [(ModelTarget, Categorical(3)), (MarginalTarget, Gaussian()), (NonCentredTarget, Poisson())],
)
def test_the_compiled_gradient_equals_autograds(kind, family, linear, monkeypatch):
    target = kind(*build(family, linear))
    position = torch.randn((3, target.size), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert target.compiled(3)
    target.value_and_gradient(-position)  # nothing may be left over from an earlier call
    compiled = target.value_and_gradient(position)
    assert target.split(compiled[1] + position)["moderator_z"].abs().max() > 1e-3
    monkeypatch.setattr(kind, "_compiles", False)
    torch.testing.assert_close(compiled, target.value_and_gradient(position))


def test_a_linear_model_adds_each_further_map_in_proportion_to_the_terms():
    model, (images, covariates), y = build(Gaussian(), linear=True)
    target = ModelTarget(model, [images, covariates], y)
    latent = target.split(
        torch.randn((1, target.size), generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    )
    products, terms = model.project(latent, images)[0].numpy(), covariates.numpy() @ model.moderation.coding
    scales = np.logaddexp(0, 4 * latent["moderator_scale_z"][0].numpy())[[0, 0, 1]] / 4
    expected = products[0] + ((latent["moderator_z"][0].numpy() * scales) @ terms.T * products).sum(0)
    found = model.moderated(latent, model.project(latent, images), covariates)[0].numpy()
    np.testing.assert_allclose(found, [expected, *np.zeros((3, 20))])
