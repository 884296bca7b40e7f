"""Every back end, held to posteriors that are known exactly."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from pyrogrove.inference import HMC, MAP, NUTS, PSGLD, SGHMC, SGLD, SVI, Cyclical, PolynomialDecay, sample
from pyrogrove.inference.targets import ModelTarget, Target
from pyrogrove.models.likelihoods import Gaussian
from pyrogrove.models.whitened import WhitenedModel

# These long runs test a GPU's arithmetic and random numbers, of which an imitation has none of its own.
REAL_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=REAL_GPU)]


class CorrelatedGaussian(Target):
    def __init__(self, device):
        sd = np.array([0.5, 1.0, 2.0])
        self.mean = np.array([1.0, -2.0, 0.5])
        self.covariance = np.array([[1, 0.8, -0.3], [0.8, 1, 0], [-0.3, 0, 1]]) * np.outer(sd, sd)
        self.sites, self.rows, self.batch_size = {"w": {"feature": 3}}, 0, 0
        self.dtype, self.device = torch.float32, torch.device(device)
        self.centre, self.precision = (
            torch.tensor(x, dtype=self.dtype, device=device)
            for x in (self.mean, np.linalg.inv(self.covariance))
        )

    def value_and_gradient(self, position, rows=None):
        gradient = (self.centre - position) @ self.precision
        return 0.5 * (gradient * (position - self.centre)).sum(-1), gradient

    def initial(self, chains, generator):
        return self.noise((chains, 3), generator)

    def identity(self):
        return self.mean


class UnitNoise(Gaussian):
    sites = ()

    def log_noise(self, latent):
        return torch.zeros_like(latent["w"][:, 0])


@dataclass(frozen=True)
class Regression(WhitenedModel):
    likelihood = UnitNoise()

    def predictor_sites(self):
        return {"w": {"feature": 3}}

    def predictor(self, latent, x):
        return (latent["w"] @ x.T).unsqueeze(-1)


def regression(device, rows=60, batch_size=None):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)) @ np.array([[1, 0.7, 0], [0, 0.7, 0.2], [0, 0, 0.4]])
    y = x @ [1, -1, 0.5] + rng.normal(size=rows)
    target = ModelTarget(Regression(), [torch.tensor(x).float()], torch.tensor(y).float(), batch_size, device)
    target.covariance = np.linalg.inv(x.T @ x + np.eye(3))
    target.mean = target.covariance @ x.T @ y
    return target


PROBLEMS = {
    "gaussian": CorrelatedGaussian,
    "regression": regression,
    "minibatches": lambda device: regression(device, batch_size=15),
    "no data": lambda device: regression(device, rows=0),
}
MANY = {"chains": 200, "warmup": 900, "draws": 60, "thin": 15}
LONG = {"chains": 200, "warmup": 2400, "draws": 50, "thin": 40}
FEW = {"chains": 2, "warmup": 60, "draws": 250}
SAMPLERS = {
    "sghmc": (SGHMC(), MANY),
    "sgld": (SGLD(), LONG),
    "psgld": (PSGLD(), LONG),
    "decaying": (SGLD(schedule=PolynomialDecay(offset=2000)), LONG),
    "cyclical": (PSGLD(schedule=Cyclical(period=40)), LONG),
    "hmc": (HMC(), FEW | {"draws": 1000}),
    "nuts": (NUTS(), FEW),
}


def assert_gaussian(draws, mean, covariance, bias):
    """Whitened by the truth, first and second moments lie within four Monte Carlo errors, plus `bias`."""
    white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    products = (white[..., None] * white[..., None, :] - np.eye(3)).reshape(*white.shape[:2], -1)
    for moments, allowed in ((white, bias / 2), (products, bias)):
        # From the spread of whole chains, or of long stretches: an ESS is too hopeful for chains that oscillate.
        batches = moments.reshape(max(len(moments), 10), -1, moments.shape[-1]).mean(1)
        error = batches.std(0, ddof=1) / np.sqrt(len(batches))
        assert error.max() < 0.2, "the effective sample size is too small for the check to mean anything"
        assert np.all(np.abs(moments.mean((0, 1))) < 4 * error + allowed), moments.mean((0, 1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        pytest.param(n, p, marks=[pytest.mark.slow] * (p != "gaussian" and n not in ("sghmc", "sgld")))
        for n in SAMPLERS
        for p in PROBLEMS
        if p != "minibatches" or n not in ("hmc", "nuts")
    ],
)
def test_samplers_recover_the_posterior(name, problem, device):
    backend, length = SAMPLERS[name]
    target = PROBLEMS[problem](device)
    run = sample(target, backend, random_state=1, **length)
    assert run.draws["w"].dims == ("chain", "draw", "feature")
    assert not run.stats["diverging"].any()
    # SGLD's finite step and any sampler's noisy gradients inflate variances by a documented 5%.
    bias = 0.05 if isinstance(backend, SGLD) or target.minibatched else 0.0
    assert_gaussian(run.draws["w"].to_numpy(), target.mean, target.covariance, bias)


@pytest.mark.parametrize("batch_size", [100, 20])
def test_sghmc_may_rely_on_the_errors_of_a_pass_cancelling(batch_size):
    target = regression("cpu", rows=400, batch_size=batch_size)
    run = sample(target, random_state=1, **MANY | {"thin": 41})
    assert_gaussian(run.draws["w"].to_numpy(), target.mean, target.covariance, 0.05)


def test_minibatches_reach_a_narrow_posterior_within_warm_up():
    target = regression("cpu", rows=20_000, batch_size=100)
    draws = sample(target, chains=20, warmup=1200, draws=1, thin=1, random_state=1).draws["w"].to_numpy()
    assert np.abs((draws - target.mean) / np.sqrt(np.diag(target.covariance))).mean() < 2


def test_that_check_fails_on_a_sampler_with_the_wrong_noise(wrong_noise):
    target = regression("cpu")
    with pytest.raises(AssertionError):
        assert_gaussian(
            sample(target, wrong_noise(factor=1.1), random_state=1, **MANY).draws["w"].values,
            target.mean,
            target.covariance,
            0.05,
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "problem", ["gaussian", pytest.param("regression", marks=pytest.mark.slow), "minibatches"]
)
@pytest.mark.parametrize("guide", ["mean_field", "low_rank"])
def test_svi_finds_what_its_guide_can_represent(guide, problem, device):
    target = PROBLEMS[problem](device)
    run = sample(
        target, SVI(guide=guide, rank=3, learning_rate=0.06), chains=40, warmup=900, draws=60, random_state=1
    )
    best = (
        target.covariance if guide == "low_rank" else np.diag(1 / np.diag(np.linalg.inv(target.covariance)))
    )
    assert_gaussian(run.draws["w"].to_numpy(), target.mean, best, bias=0.1)
    assert not run.markov


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_map_finds_the_mode(problem, device):
    target = PROBLEMS[problem](device)
    modes = sample(target, MAP(), random_state=1).draws["w"].to_numpy()
    assert modes.shape == (4, 1, 3)
    assert np.abs((modes - target.mean) / np.sqrt(np.diag(target.covariance))).max() < 0.05


def test_sgld_with_a_given_step_is_algorithm_1():
    target, generator = CorrelatedGaussian("cpu"), torch.Generator().manual_seed(0)
    sampler, position = SGLD(step_size=0.01), torch.zeros(1, 3)
    state = sampler.start(target, position, generator)
    noise = torch.randn(1, 3, generator=torch.Generator().set_state(generator.get_state()))
    expected = position + 0.01 * target.value_and_gradient(position)[1] + 0.02**0.5 * noise
    torch.testing.assert_close(sampler.step(state, target, 0, 0, generator).position, expected)


def test_too_long_a_step_is_reported_as_diverging():
    with pytest.warns(RuntimeWarning, match="diverged in 40 draws"):
        run = sample(regression("cpu"), SGLD(step_size=0.5), warmup=20, draws=10, thin=2, random_state=0)
    assert run.stats["diverging"].all()


def test_a_wall_that_warm_up_seldom_meets_does_not_heat_the_chains():
    """A normal with one tail behind a steep wall: steps into it must pass the Metropolis test."""

    class Wall(CorrelatedGaussian):
        def value_and_gradient(self, position, rows=None):
            slope = torch.where(position < -2, -3000 * (position + 2), 0)
            return -0.5 * (position.square() + slope.square() / 3000).sum(1), slope - position

        def initial(self, chains, generator):
            return super().initial(chains, generator).abs()

    run = sample(Wall("cpu"), chains=200, warmup=24, draws=60, thin=30, random_state=0)
    grid = np.linspace(-3, 6, 9001)
    weights = np.exp(-(grid**2 + 3000 * np.minimum(grid + 2, 0) ** 2) / 2)
    assert float((run.draws["w"] ** 2).mean()) == pytest.approx(
        np.average(grid**2, weights=weights), rel=0.05
    )
    assert not run.stats["diverging"].any()


def test_schedules():
    assert [PolynomialDecay(10, 1)(t) for t in (0, 10, 30)] == [1, 0.5, 0.25]
    assert [Cyclical(4, 0.2)(t) for t in (0, 2, 4)] == pytest.approx([1, 0.6, 1])


def test_each_pass_reads_each_row_once():
    target, seen = regression("cpu", batch_size=16), []
    gradient = target.value_and_gradient
    target.value_and_gradient = lambda position, rows: seen.append(rows.tolist()) or gradient(position, rows)
    sample(target, SGLD(step_size=1e-3), warmup=0, draws=8, thin=1, random_state=0)
    first, second = sum(seen[1:5], []), sum(seen[5:], [])
    assert sorted(first) == sorted(second) == list(range(60)) and first != second


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(regression("cpu"), "gibbs"), "inference must be"),
        (lambda: sample(regression("cpu"), draws=0), "draws must be"),
        (lambda: sample(regression("cpu", batch_size=10), "nuts"), "needs every row"),
        (lambda: regression("tpu"), "device must be"),
        (lambda: regression("cpu", batch_size=0), "batch_size must be"),
        (lambda: SGLD(step_size=-1), "step_size must be"),
        (lambda: SVI(guide="flow"), "guide must be"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call()
