"""Pyro's HMC and NUTS kernels on a target's potential.

Pyro makes each transition. The step size and the diagonal metric are adapted here, as tensors of the state,
so that chains share what they learn and a checkpoint holds all of it. Pyro's kernels decide on the host how far
to go, so these transitions, unlike the Langevin samplers', read the device.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import pyro
import torch
from pyro.infer import mcmc
from torch import Tensor

from pyrogrove.inference.adaptation.approach import approach
from pyrogrove.inference.backend import Backend, Length, State, evaluated, seeded_by
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive

_FIXED = {"adapt_step_size": False, "adapt_mass_matrix": False}


@dataclass(frozen=True, kw_only=True)
class _Hamiltonian(Backend):
    target_accept: float = 0.8

    default_length: ClassVar[Length] = Length(warmup=150, draws=200, thin=1)
    statistics: ClassVar[tuple[str, ...]] = (
        "lp",
        "divergences",
        "acceptance_rate",
        "n_steps",
        "step_size",
        "energy",
    )

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1; got {self.target_accept!r}.")

    @abstractmethod
    def _kernel(self, potential: Callable[..., Tensor], step_size: float) -> Any:
        """Pyro's kernel for one transition."""

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        if target.minibatched:
            raise ValueError(
                f"{self.name} needs every row in each gradient. Leave out batch_size, or use sghmc."
            )
        near = evaluated({"position": position, "approach": torch.zeros_like(position)}, target)
        for _ in range(100):  # the cost of one trajectory
            near = approach(near, target)
        position, square = near["position"], near["gradient"].square().mean(0).clamp(min=1.0)
        return {
            **{name: near[name] for name in ("position", "lp", "gradient")},
            **dict.fromkeys(
                ("divergences", "acceptance_rate", "n_steps", "energy"), torch.zeros_like(near["lp"])
            ),
            "step_size": torch.full_like(near["lp"], 0.1),
            "mean": position.mean(0),
            "variance": 1 / square,
            "square": square,
        }

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        # The geometric mean of the marginal and the conditional deviation: a scale that is tied to many
        # coefficients would limit everyone's step under the first, and crawl under the second.
        scale = (state["variance"] / state["square"]) ** 0.25
        with seeded_by(generator), pyro.validation_enabled(False), pyro.poutine.block(), torch.enable_grad():
            moves = [
                self._trajectory(target, x, scale, float(state["step_size"][0])) for x in state["position"]
            ]
        position = torch.stack([move[0] for move in moves])
        accepted, diverged, steps, kinetic = position.new_tensor([move[1:] for move in moves]).T
        state = evaluated(
            state | {"position": position, "acceptance_rate": accepted, "n_steps": steps}, target
        )
        return state | {"divergences": state["divergences"] + diverged, "energy": kinetic - state["lp"]}

    def adapt(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        state = self.transition(state, target, generator)
        position, accepted = state["position"], state["acceptance_rate"]
        rate = 1.5 * (1 - t / warmup) ** 2 + 0.1
        state["step_size"] = state["step_size"] * torch.exp(rate * (accepted.mean() - self.target_accept))
        if t < 0.75 * warmup:
            weight = 1 / (2 + t / 4)
            state["mean"] = torch.lerp(state["mean"], position.mean(0), weight)
            state["variance"] = torch.lerp(
                state["variance"], (position - state["mean"]).square().mean(0), weight
            )
            state["square"] = torch.lerp(state["square"], state["gradient"].square().mean(0), weight)
        return state

    def _trajectory(self, target: Target, start: Tensor, scale: Tensor, step_size: float) -> tuple[Any, ...]:
        """One chain's next position, acceptance rate, divergences, number of leapfrog steps and kinetic energy."""
        visited: list[Tensor] = []
        energies: list[tuple[Tensor, Tensor]] = []

        def potential(sites: dict[str, Tensor]) -> Tensor:
            visited.append(sites["offset"])
            return -target.differentiable(torch.addcmul(start, scale, sites["offset"])[None])[0]

        kernel = self._kernel(potential, step_size)
        kinetic_energy = kernel._kinetic_energy

        def noted(momentum: dict[Any, Tensor]) -> Tensor:
            """Pyro returns no momentum, but takes the energy of each candidate just after its potential."""
            energies.append((visited[-1], kinetic_energy(momentum)))
            return energies[-1][1]

        kernel._kinetic_energy = noted
        kernel.initial_params = {"offset": torch.zeros_like(start)}
        kernel.setup(0)
        offset = kernel.sample(kernel.initial_params)["offset"].detach()
        del kernel._kinetic_energy  # or the cycle would keep the whole trajectory in memory
        accepted = float(kernel.logging()["acc. prob"])
        diverged = len(kernel.diagnostics()["divergences"]) > 0
        return (
            torch.addcmul(start, scale, offset),
            accepted if math.isfinite(accepted) else 0,
            diverged,
            len(visited) - 1,
            next(float(energy) for place, energy in energies if torch.equal(place, offset)),
        )


@dataclass(frozen=True, kw_only=True)
class NUTS(_Hamiltonian):
    """The No-U-Turn sampler (Hoffman and Gelman 2014): exact, and slow. Takes `target_accept`."""

    max_tree_depth: int = 8

    name: ClassVar[str] = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "max_tree_depth")

    def _kernel(self, potential: Callable[..., Tensor], step_size: float) -> Any:
        return mcmc.NUTS(
            potential_fn=potential, step_size=step_size, max_tree_depth=self.max_tree_depth, **_FIXED
        )


@dataclass(frozen=True, kw_only=True)
class HMC(_Hamiltonian):
    """Hamiltonian Monte Carlo with a Metropolis correction. Takes `target_accept`.

    A trajectory lasts `duration` on average, in units of the posterior's deviations, or at most `max_steps`
    steps. Its length and step are jittered, so that it cannot keep returning to where it began.
    """

    duration: float = 2.0
    max_steps: int = 96

    name: ClassVar[str] = "hmc"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "duration", "max_steps")

    def _kernel(self, potential: Callable[..., Tensor], step_size: float) -> Any:
        longest = min(1.5 * self.duration / step_size, self.max_steps)
        steps = math.ceil(longest * (1 + 2 * float(torch.rand((), device="cpu"))) / 3)
        step_size *= 0.7 + 0.6 * float(torch.rand((), device="cpu"))
        # Pyro rounds the length over the step size down.
        return mcmc.HMC(
            potential_fn=potential, step_size=step_size, trajectory_length=(steps + 0.5) * step_size, **_FIXED
        )
