"""The compiled transitions, held equal to the samplers' own code when both get the same noise."""

import numpy as np
import pytest
import torch
from scipy import stats

from pyrogrove.inference import PSGLD, SGHMC, SGLD, sample
from pyrogrove.inference.samplers import compiled, sghmc
from pyrogrove.inference.state import flatten, unflatten
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior
from pyrogrove.utils.cores import using_cores

CHAINS = 6


def target():
    rng = np.random.default_rng(0)
    images, prior = Images.of(rng.normal(size=(40, 30))), SpatialPrior.on(np.ones((5, 6), bool), units=3)
    y = images.values[7] + 0.3 * torch.tensor(rng.normal(size=40))
    return ModelTarget(SVNN(prior, Gaussian(), prior.image_scale(images)), [images], y)


def warmed_up(backend, problem):
    run = sample(problem, backend, chains=CHAINS, warmup=100, draws=1, thin=1, random_state=0)
    return {name: torch.tensor(x) for name, x in run._final_state.state.items()}


def noise_of(seed, size, normal):
    noise = np.empty(size)
    quantiles = compiled._quantiles()[: None if normal else 0]
    compiled.draw_noise(np.uint64(seed), np.empty(size // 4 + 1, np.uint64), quantiles, noise)
    return noise


@pytest.mark.parametrize("backend", [SGHMC(), SGHMC(friction=0.3), SGLD(), PSGLD()], ids=str)
def test_a_compiled_transition_is_the_samplers_own_also_where_steps_are_too_long(backend, monkeypatch):
    problem, generator, backoffs = target(), torch.Generator().manual_seed(0), []
    flat = warmed_up(backend, problem)
    stretch = torch.tensor([1, 1, 2, 8, 60, 500.0], dtype=torch.float64)[:, None]
    state = unflatten(backend.state_type, flat | {"stride": flat["stride"] * stretch})
    for _ in range(25):
        seeds = torch.empty(CHAINS, dtype=torch.int64).random_(generator=generator.clone_state()).tolist()
        noise = np.array([noise_of(seed, problem.size, backend._kernel().normal) for seed in seeds])
        uniform = [((compiled._random_word(np.uint64(seed), 0) >> 11) + 0.5) / 2**53 for seed in seeds]
        monkeypatch.setattr(type(backend), "_noise", lambda *_, x=noise: torch.tensor(x))
        monkeypatch.setattr(sghmc, "_log_uniform", lambda *_, x=uniform: torch.tensor(np.log(x)))
        expected, state = (
            backend._transition(state, problem, None),
            backend.transition(state, problem, generator),
        )
        torch.testing.assert_close(flatten(state), flatten(expected), rtol=1e-6, atol=1e-6, equal_nan=True)
        backoffs.append(state.info.backoff)
    assert torch.stack(backoffs).min() < 0.2 and backoffs[-1].max() == 1


@pytest.mark.parametrize("backend", [SGHMC(), SGLD()], ids=str)
def test_neither_threads_nor_the_steps_in_one_call_change_a_chain(backend, monkeypatch):
    monkeypatch.setattr("pyrogrove.models.svnn.compiled._SHARED_NUMBERS", 1)
    problem = target()
    first = one_by_one = unflatten(backend.state_type, warmed_up(backend, problem))
    generator = torch.Generator().manual_seed(0)
    for _ in range(7):
        one_by_one = backend.transition(one_by_one, problem, generator)
    with using_cores(3):
        at_once = backend.transitions(first, problem, 7, generator.manual_seed(0))
    torch.testing.assert_close(flatten(at_once), flatten(one_by_one), rtol=0, atol=0)


@pytest.mark.parametrize("normal", [False, True])
def test_the_noise_is_standardised_and_independent_within_and_between_steps(normal):
    noise = np.array([noise_of(seed, 100_003, normal) for seed in (5, 6)])
    assert np.abs(noise.mean(1)).max() < 0.01 and np.abs(noise.var(1) - 1).max() < 0.015
    assert max(abs(noise[0] @ np.roll(x, lag)) for x in noise for lag in range(1, 17)) < 0.013 * 100_003
    assert abs(noise[0] @ noise[1]) < 0.013 * 100_003
    assert stats.kurtosis(noise[0]) == pytest.approx(0 if normal else -1.2, abs=0.05)
