"""The back ends on Pyro models that are not the zoo's."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC
from scipy import stats

from pyrogrove.inference import LangevinKernel, TracedTarget, sample
from pyrogrove.models import SpatialPrior

COUNTS = torch.tensor(np.random.default_rng(0).poisson(4, 40), dtype=torch.float32)
RATE = stats.gamma(2 + COUNTS.sum().item(), scale=1 / (1 + len(COUNTS)))


def counts_model(counts, batch=None):
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    with pyro.plate("rows", len(counts), subsample_size=batch) as rows:
        pyro.sample("y", dist.Poisson(rate), obs=counts[rows])


@pytest.mark.parametrize(("sampler", "batch"), [("sghmc", None), ("sgld", 10)])
def test_a_kernel_of_pyros_mcmc_recovers_a_constrained_conjugate_posterior(sampler, batch):
    thin = (
        6 if batch is None else 12
    )  # for an effective sample size of 100, so that the limit is 3.5 standard errors
    with pyro.poutine.seed(rng_seed=0):
        mcmc = MCMC(LangevinKernel(counts_model, sampler, thin=thin), 400, 100, disable_progbar=True)
        mcmc.run(COUNTS, batch=batch)
    rate = mcmc.get_samples()["rate"]
    assert rate.shape == (400,)
    assert abs(rate.mean() - RATE.mean()) < 0.35 * RATE.std()
    assert rate.std().item() == pytest.approx(RATE.std(), rel=0.25)
    assert mcmc.diagnostics()["divergences"] == {"chain 0": []}


def test_the_log_density_has_the_jacobians_of_dependent_supports():
    def model():
        top = pyro.sample("top", dist.Exponential(1.0))
        pyro.sample("below", dist.Uniform(0.0, top))
        pyro.sample("shares", dist.Dirichlet(torch.ones(3)))

    target = TracedTarget(model)
    position = torch.tensor([[0.3, -0.4, 0.0, 0.0], [1.1, 0.8, 0.0, 0.0]])
    top, share = position[:, 0].exp(), position[:, 1].sigmoid()
    expected = -top + top.log() + (share * (1 - share)).log() + np.log(2 / 27)
    torch.testing.assert_close(target.value_and_gradient(position)[0], expected.float())
    draws = sample(target, chains=1, warmup=10, draws=5, thin=1, random_state=0).draws
    assert (draws["below"] < draws["top"]).all()
    np.testing.assert_allclose(draws["shares"].sum("shares_dim_0"), 1, rtol=1e-5)


def test_a_chain_finds_a_posterior_far_from_its_start():
    target = TracedTarget(
        lambda: pyro.sample(
            "x", dist.Normal(torch.tensor([900.0, -0.5]), torch.tensor([1, 0.001])).to_event(1)
        )
    )
    x = sample(target, chains=1, warmup=800, draws=100, thin=8, random_state=0).draws["x"][0]
    standardised = (x - [900, -0.5]) / [1, 0.001]
    assert abs(standardised.mean("draw")).max() < 0.5 and np.allclose(standardised.std("draw"), 1, atol=0.45)


def test_the_spatial_prior_in_a_model_of_ones_own():
    prior = SpatialPrior.on(np.ones(12, bool))
    draws = sample(
        TracedTarget(lambda: prior.sample("map")), chains=1, warmup=2, draws=3, thin=1, random_state=0
    ).draws
    assert set(draws) == {"map_coefficients", "map_length_scale_z", "map_inclusion_z"}


def test_a_checkpoint_knows_that_the_model_was_edited(tmp_path):
    def run(mean):
        target = TracedTarget(lambda: pyro.sample("x", dist.Normal(mean, 1.0)))
        return sample(target, chains=1, warmup=2, draws=2, thin=1, checkpoint=tmp_path / "run.pt").draws

    assert run(0.0).equals(run(0.0))
    with pytest.raises(ValueError, match="other data, settings or seed"):
        run(50.0)


def frozen_batch():
    x = pyro.sample("x", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", 40, subsample=torch.arange(5)):
        pyro.sample("y", dist.Normal(x, 1.0), obs=COUNTS[:5])


def local_latent():
    with pyro.plate("rows", 40, subsample_size=5):
        pyro.sample("x", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (frozen_batch, "picks its own batch"),
        (local_latent, "inside the subsampled plate"),
        (lambda: pyro.sample("k", dist.Poisson(1.0)), "is discrete"),
        (lambda: None, "no latent site"),
    ],
)
def test_models_that_cannot_be_sampled(model, message):
    with pytest.raises(ValueError, match=message):
        TracedTarget(model)
