"""The step contract: this one module adds a sampler, and every built-in one keeps the contract too."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import pyrogrove
from pyrogrove.inference import HMC, SGHMC, SGLD, Cyclical, sample
from pyrogrove.inference.backend import Backend, Length, evaluated
from pyrogrove.inference.sampling import BACKENDS
from pyrogrove.inference.state import flatten, unflatten
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import Gaussian
from pyrogrove.models.whitened import WhitenedModel


@dataclass(frozen=True)
class MALA(Backend):
    """The Metropolis-adjusted Langevin algorithm, whose step is tuned to accept this share of its moves.

    Its state is a plain dictionary, which is the shortest way to try an idea. The built-in back ends use dataclasses.
    """

    accept: float = 0.57

    name = "mala"
    default_length = Length(warmup=400, draws=200, thin=5)
    statistics = ("lp", "acceptance_rate")

    def start(self, target, position, generator):
        state = evaluated({"position": position}, target)
        return state | {"size": position.new_tensor(0.05), "acceptance_rate": torch.zeros_like(state["lp"])}

    def transition(self, state, target, generator):
        size, noise = state["size"], target.noise(state["position"].shape, generator)
        push = noise + size / 2 * state["gradient"]
        new = evaluated({"position": state["position"] + size * push}, target)
        back = push + size / 2 * new["gradient"]
        chance = (new["lp"] - state["lp"] + (noise.square() - back.square()).sum(1) / 2).exp().clamp(max=1)
        taken = torch.special.ndtr(target.noise(chance.shape, generator)) < chance
        moved = {k: torch.where(taken.view(-1, *[1] * (x.dim() - 1)), x, state[k]) for k, x in new.items()}
        return state | moved | {"acceptance_rate": chance.nan_to_num()}

    def adapt(self, state, target, t, warmup, generator):
        state = self.transition(state, target, generator)
        return state | {"size": state["size"] * ((state["acceptance_rate"].mean() - self.accept) / 8).exp()}


class Mean(WhitenedModel):
    """With sites alone and no effect of them on y, the posterior of `free` is its prior."""

    likelihood = Gaussian()

    def predictor_sites(self):
        return {"mean_z": {}, "free": {"axis": 2}}

    def predictor(self, latent, x):
        return (latent["mean_z"][:, None] * x).unsqueeze(-1)


Y = torch.tensor([0.9, 1.7, 0.2, 1.1, 1.4, 0.6, 1.0, 2.0])


def target(batch_size=None):
    return ModelTarget(Mean(), [torch.ones(8)], Y, batch_size)


def test_a_new_sampler_finds_a_posterior_known_by_quadrature():
    mean, noise = np.meshgrid(*[np.linspace(-4, 4, 400)] * 2)
    squares = sum((y - mean) ** 2 for y in Y.tolist()) / (0.5 * np.exp(noise)) ** 2
    weights = np.exp(-(mean**2 + noise**2 + squares) / 2 - 8 * noise)
    run = sample(target(), MALA(), chains=40, random_state=0)
    for name, grid in (("mean_z", mean), ("noise_z", noise)):
        centre = np.average(grid, weights=weights)
        assert float(run.draws[name].mean()) == pytest.approx(centre, abs=0.02)
        assert float(run.draws[name].var()) == pytest.approx(
            np.average((grid - centre) ** 2, weights=weights), 0.1
        )
    assert float(run.draws["free"].var()) == pytest.approx(1, abs=0.15)
    assert float(run.stats["acceptance_rate"].mean()) == pytest.approx(0.57, abs=0.08)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_fits_resumes_reports_and_is_saved(tmp_path):
    X = np.random.default_rng(0).standard_normal((60, 5))
    settings = {"inference": MALA(0.6), "draws": 30, "checkpoint": tmp_path / "run.pt", "random_state": 0}
    model, resumed = (
        pyrogrove.STGPRegressor(**settings).fit(X, X[:, 1] + 0.5 * X[::-1, 0]) for _ in range(2)
    )
    assert model.draws_.equals(resumed.draws_) and model.effect_.argmax() == 1
    again = pyrogrove.load(model.save(tmp_path / "model.nc"))
    assert again.inference == MALA(0.6)
    assert "sampled by mala" in again.report(tmp_path / "report.html").read_text(encoding="utf-8")


EACH = [(backend, None) for backend in (MALA(), *BACKENDS.values())]
EACH += [
    (backend, 4)
    for backend in (MALA(), *BACKENDS.values(), SGLD(schedule=Cyclical(3)))
    if "n_steps" not in backend.statistics
]


@pytest.mark.parametrize(("backend", "batch_size"), EACH, ids=lambda x: getattr(x, "name", x))
def test_the_state_keeps_its_keys_and_shapes_and_is_never_changed_in_place(backend, batch_size):
    problem, generator = target(batch_size), torch.Generator().manual_seed(0)
    state, layouts = backend.start(problem, problem.initial(2, generator), generator), []
    for t in range(20):
        copy = {name: x.clone() for name, x in flatten(state).items()}
        new = backend.step(state, problem, t, 16, generator)
        torch.testing.assert_close(flatten(state), copy, rtol=0, atol=0)
        state = new
        layouts.append({name: (x.shape, x.dtype) for name, x in flatten(state).items()})
    assert all(layout == layouts[0] for layout in layouts)


LANGEVIN_KEYS = "position lp gradient stride pace tolerance approach brake roughness divergences"
TUNING_KEYS = "site share step ceiling square probe"


@pytest.mark.parametrize(
    ("backend", "batch_size", "keys"),
    [
        (SGLD(step_size=0.01), 4, f"{LANGEVIN_KEYS} order rows"),
        (SGLD(), 4, f"{LANGEVIN_KEYS} {TUNING_KEYS} order rows weights chance influence batch_noise uneven"),
        (SGHMC(), None, f"{LANGEVIN_KEYS} {TUNING_KEYS} momentum refusals"),
        (
            HMC(),
            None,
            "position lp gradient step_size mean variance square acceptance_rate n_steps energy divergences",
        ),
    ],
)
def test_the_flat_state_has_the_keys_of_released_files_and_gives_the_state_back(backend, batch_size, keys):
    problem, generator = target(batch_size), torch.Generator().manual_seed(0)
    state = backend.start(problem, problem.initial(2, generator), generator)
    assert sorted(flatten(state)) == sorted(keys.split())
    assert unflatten(backend.state_type, flatten(state)) == state


def test_divergences_during_warm_up_do_not_count():
    class Clumsy(MALA):
        statistics = ("lp", "divergences")

        def start(self, target, position, generator):
            return super().start(target, position, generator) | {"divergences": torch.zeros(len(position))}

        def adapt(self, state, target, t, warmup, generator):
            return state | {"divergences": state["divergences"] + 1}

    assert not sample(target(), Clumsy(), warmup=3, draws=2, random_state=0).stats["diverging"].any()


@pytest.mark.parametrize("backend", [SGHMC(), SGLD(), HMC(), MALA()], ids=lambda x: x.name)
def test_after_warm_up_a_run_is_the_transition_alone(backend):
    problem, generator = target(), torch.Generator().manual_seed(0)
    state = backend.start(problem, problem.initial(2, generator), generator)
    for t in range(10):
        state = backend.step(state, problem, t, 10, generator)
    alone, own = state, torch.Generator().set_state(generator.get_state())
    for t in range(10, 15):
        state, alone = backend.step(state, problem, t, 10, generator), backend.transition(alone, problem, own)
    torch.testing.assert_close(flatten(alone), flatten(state), rtol=0, atol=0)


def test_a_back_end_that_writes_its_whole_step_still_runs():
    class Counter(Backend):
        name, default_length = "counter", Length(2, 3, 2)

        def start(self, target, position, generator):
            return {"position": position, "lp": position[:, 0]}

        def step(self, state, target, t, warmup, generator):
            return state | {"position": torch.full_like(state["position"], t)}

    assert sample(target(), Counter(), chains=1).draws["mean_z"].values.tolist() == [[3, 5, 7]]
