"""Minibatches that favour influential rows are unbiased, far less noisy, and give the right posterior."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from pyrogrove.inference import SGHMC, sample
from pyrogrove.inference.adaptation.influence import RowSampling
from pyrogrove.inference.backend import evaluated
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import Bernoulli
from pyrogrove.models.whitened import WhitenedModel


@dataclass(frozen=True)
class Logistic(WhitenedModel):
    likelihood = Bernoulli()

    def predictor_sites(self):
        return {"w": {"feature": 2}}

    def predictor(self, latent, x):
        return (latent["w"] @ x.T).unsqueeze(-1)


RNG = np.random.default_rng(0)
TRUTH, X = torch.tensor([1.0, -0.5]), torch.tensor(30 * RNG.standard_normal((2000, 2)), dtype=torch.float32)
Y = (torch.tensor(RNG.logistic(size=2000)) < X @ TRUTH).float()


def test_weighted_batches_are_unbiased_and_their_noise_is_as_measured():
    target, generator = ModelTarget(Logistic(), [X], Y, batch_size=200), torch.Generator().manual_seed(0)
    sampling = RowSampling.uniform(target)
    for _ in range(80):
        sampling = sampling.measured(TRUTH[None], target)
    assert float(sampling.probability.sum()) == pytest.approx(200) and sampling.probability.max() <= 1
    start = SGHMC().start(target, TRUTH[None], torch.Generator())

    def errors(in_use):
        state = replace(start, row_sampling=replace(sampling, in_use=torch.tensor(in_use)))
        batches = (SGHMC().next_batch(state, target, 0, generator) for _ in range(1500))
        exact = target.value_and_gradient(TRUTH[None])[1]
        return torch.cat([evaluated(batch, target).gradient - exact for batch in batches])

    even, uneven = errors(False), errors(True)
    assert torch.all(uneven.mean(0).abs() < 4 * uneven.std(0) / 1500**0.5)
    share = float(uneven.var(0).sum() / even.var(0).sum())
    assert share < 0.05 and share == pytest.approx(float(sampling.batch_noise) / 9, rel=0.5)


def test_minibatch_chains_mix_and_find_a_posterior_known_by_quadrature():
    grid = torch.cartesian_prod(torch.linspace(0.5, 2, 150), torch.linspace(-1, -0.2, 150))
    weights = ModelTarget(Logistic(), [X], Y).value_and_gradient(grid)[0].softmax(0).numpy()
    mean, covariance = weights @ grid.numpy(), np.cov(grid.T, aweights=weights)
    target = ModelTarget(Logistic(), [X], Y, batch_size=200)
    run = sample(target, SGHMC(), chains=40, warmup=1500, draws=60, thin=20, random_state=0)
    white = (run.draws["w"].to_numpy() - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert run._final_state.state["uneven"] and np.abs(white.mean((0, 1))).max() < 0.15
    np.testing.assert_allclose(
        white.var(1).mean(0), 1, atol=0.2
    )  # within each chain, so each has been everywhere
