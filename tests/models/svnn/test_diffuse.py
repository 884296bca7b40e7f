"""The diffuse effect: its compiled gradients, and the coordinates in which the chains move it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from pyrogrove.inference.targets import MarginalTarget, ModelTarget, NonCentredTarget, log_prior
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Categorical, Ordinal
from pyrogrove.models.spatial.diffuse import Diffuse

ROWS = 18
TARGETS = {
    "marginal": (Gaussian(), MarginalTarget),
    "decoupled": (Ordinal(), NonCentredTarget),
    "classes": (Categorical(3), ModelTarget),
    "minibatches": (Gaussian(), lambda *given: ModelTarget(*given, 9)),
}


def target_of(kind, voxels, repeated):
    rng, (likelihood, make) = np.random.default_rng(0), TARGETS[kind]
    images, gains = Images.of(rng.standard_normal((ROWS, voxels))), rng.uniform(0.5, 2, voxels)
    prior, people = replace(SpatialPrior.on(np.ones(voxels, bool), units=2), gains=gains), np.arange(ROWS) % 7
    path = Diffuse.of(images, gains, likelihood.outputs)
    path = path.split_by(-1, people, images) if repeated else path
    model = SVNN(
        prior, likelihood, prior.image_scale(images), covariates=1, intercepts=Intercepts((7,)), diffuse=path
    )
    table = torch.tensor(np.column_stack([rng.normal(size=ROWS), people]))
    return make(model, [images, table], torch.tensor(rng.integers(0, 3, ROWS), dtype=torch.float64))


@pytest.mark.parametrize("voxels", [10, 30])
@pytest.mark.parametrize(
    ("kind", "repeated"),
    [(kind, x) for kind in TARGETS for x in (False, True)[: 1 + (kind != "minibatches")]],
)
def test_the_compiled_gradient_is_autograds(kind, repeated, voxels, monkeypatch):
    target = target_of(kind, voxels, repeated)
    position = target.noise((3, target.size), torch.Generator().manual_seed(0))
    compiled = target.value_and_gradient(position)
    assert target.compiled(3)
    monkeypatch.setattr(type(target), "_compiles", False)
    torch.testing.assert_close(compiled, target.value_and_gradient(position))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("voxels", [10, 30])
def test_a_rotated_draw_fits_as_the_program_says_and_keeps_its_prior(voxels, repeated):
    target, generator = target_of("classes", voxels, repeated), torch.Generator().manual_seed(0)
    position = target.noise((2000, target.size), generator)
    latent = target.constrain(target.recorded(position, generator))
    expected = target.model.log_likelihood(latent, *target.inputs, y=target.y).sum(1)
    torch.testing.assert_close(target.value_and_gradient(position)[0] - log_prior(position), expected)
    covariance = torch.cov(latent["diffuse_z"].flatten(1).T)
    assert (covariance - torch.eye(len(covariance))).abs().max() < 0.13


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("voxels", [10, 30])
def test_the_integral_and_the_conditional_draws_are_those_of_a_linear_model(voxels, repeated):
    target, generator = target_of("marginal", voxels, repeated), torch.Generator().manual_seed(0)
    position, y = target.noise((1, target.size), generator), target.y.numpy()
    latent = target.constrain(target.recorded(position.expand(4000, -1), generator))
    linear = [name for name in latent if name not in target.sites]
    drawn = torch.cat([latent[name].flatten(1) for name in linear], 1).numpy()
    # The predictor at zero, and then with each integrated latent at one, gives the design.
    size = drawn.shape[1]
    probes = torch.eye(size + 1, dtype=torch.float64)[:, 1:].split([latent[x][0].numel() for x in linear], 1)
    latent = {name: x[: size + 1] for name, x in latent.items()}
    latent |= {name: x.reshape(latent[name].shape) for name, x in zip(linear, probes, strict=True)}
    offset, *columns = target.model.predictor(latent, *target.inputs)[..., 0].numpy()
    design, noise = (np.array(columns) - offset).T, float(target.model.likelihood.log_noise(latent)[0].exp())
    exact = stats.multivariate_normal.logpdf(y, offset, design @ design.T + noise**2 * np.eye(ROWS))
    assert float(target.value_and_gradient(position)[0] - log_prior(position)) == pytest.approx(exact)
    covariance = np.linalg.inv(np.eye(size) + design.T @ design / noise**2)
    errors = drawn - covariance @ design.T @ (y - offset) / noise**2
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), errors.T)
    assert np.abs(whitened @ whitened.T / len(drawn) - np.eye(size)).max() < 0.09
