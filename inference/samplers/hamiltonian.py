"""Pyro's HMC and NUTS kernels on a target's potential.

Pyro makes each transition. The step size and the diagonal metric are adapted here, as part of the state, so that the
chains share what they learn and a checkpoint holds all of it. Pyro's kernels decide on the host how far to go, so these
transitions cannot be replayed as a CUDA graph.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro
import torch
from pyro.infer import mcmc
from torch import Generator, Tensor

from pyrogrove.inference.adaptation.rprop import rprop_step
from pyrogrove.inference.backend import Backend, Length, evaluated, seeded_by, unevaluated
from pyrogrove.inference.state import State, saved_as
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive

_NO_ADAPTATION = {"adapt_step_size": False, "adapt_mass_matrix": False}
_RPROP_STEPS = 100  # about the cost of one trajectory


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Moving averages over all chains, each (size,), from which the diagonal metric is made."""

    mean: Tensor
    variance: Tensor
    squared_gradient: Tensor = saved_as("square")


@dataclass(frozen=True, kw_only=True)
class TrajectoryInfo:
    """The diagnostics of the latest trajectory under ArviZ's names, and the divergences so far; each (chains,)."""

    acceptance_rate: Tensor
    n_steps: Tensor
    energy: Tensor
    divergences: Tensor


@dataclass(kw_only=True)
class HamiltonianState(State):
    """The state of HMC and NUTS. All chains have the same `step_size`, which is (chains,) so that it is recorded."""

    step_size: Tensor
    moments: Moments
    info: TrajectoryInfo


@dataclass(frozen=True, kw_only=True)
class _Hamiltonian(Backend):
    target_accept: float = 0.8

    default_length: ClassVar[Length] = Length(warmup=150, draws=200, thin=1)
    most_steps: ClassVar[int] = 5000
    state_type: ClassVar[type] = HamiltonianState
    statistics = ("lp", "divergences", "acceptance_rate", "n_steps", "step_size", "energy")

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1; got {self.target_accept!r}.")

    @abstractmethod
    def _kernel(self, potential: Callable[..., Tensor], step_size: float) -> Any:
        """Return Pyro's kernel for one transition."""

    def start(self, target: Target, position: Tensor, generator: Generator) -> HamiltonianState:
        if target.minibatched:
            raise ValueError(
                f"{self.name} needs every row in each gradient. Set batch_size=None, or use sghmc."
            )
        state, move = evaluated(State(**unevaluated(position)), target), torch.zeros_like(position)
        for _ in range(_RPROP_STEPS):
            state, move = rprop_step(state, move, target)
        square, zeros = state.gradient.square().mean(0).clamp(min=1.0), torch.zeros_like(state.lp)
        return HamiltonianState(
            **vars(state),
            step_size=zeros + 0.1,
            moments=Moments(mean=state.position.mean(0), variance=1 / square, squared_gradient=square),
            info=TrajectoryInfo(acceptance_rate=zeros, n_steps=zeros, energy=zeros, divergences=zeros),
        )

    def transition(self, state: HamiltonianState, target: Target, generator: Generator) -> Any:
        # The metric is the geometric mean of the marginal and the conditional standard deviation. A scale that is tied
        # to many coefficients would limit the step size under the first, and would hardly move under the second.
        scale = (state.moments.variance / state.moments.squared_gradient) ** 0.25
        with seeded_by(generator), pyro.validation_enabled(False), pyro.poutine.block(), torch.enable_grad():
            moves = [self._trajectory(target, x, scale, float(state.step_size[0])) for x in state.position]
        positions, statistics = zip(*moves, strict=True)
        new = evaluated(state, target, position=torch.stack(positions))
        accepted, diverged, steps, kinetic = state.position.new_tensor(statistics).T
        divergences = state.info.divergences + diverged
        info = TrajectoryInfo(
            acceptance_rate=accepted, n_steps=steps, energy=kinetic - new.lp, divergences=divergences
        )
        return replace(new, info=info)

    def adapt(
        self, state: HamiltonianState, target: Target, t: int, warmup: int, generator: Generator
    ) -> Any:
        state = self.transition(state, target, generator)
        rate = 1.5 * (1 - t / warmup) ** 2 + 0.1
        excess = state.info.acceptance_rate.mean() - self.target_accept
        step_size = state.step_size * torch.exp(rate * excess)
        moments = state.moments
        if t < 0.75 * warmup:
            weight = 1 / (2 + t / 4)
            mean = torch.lerp(moments.mean, state.position.mean(0), weight)
            variance = torch.lerp(moments.variance, (state.position - mean).square().mean(0), weight)
            square = torch.lerp(moments.squared_gradient, state.gradient.square().mean(0), weight)
            moments = Moments(mean=mean, variance=variance, squared_gradient=square)
        return replace(state, step_size=step_size, moments=moments)

    def _trajectory(
        self, target: Target, start: Tensor, scale: Tensor, step_size: float
    ) -> tuple[Tensor, Any]:
        """Return one chain's next position, and its acceptance rate, divergence, leapfrog steps and kinetic energy."""
        visited: list[Tensor] = []
        energies: list[tuple[Tensor, Tensor]] = []

        def potential(sites: dict[str, Tensor]) -> Tensor:
            visited.append(sites["offset"])
            return -target.differentiable(torch.addcmul(start, scale, sites["offset"])[None])[0]

        kernel = self._kernel(potential, step_size)
        kinetic_energy = kernel._kinetic_energy

        def recorded_energy(momentum: dict[Any, Tensor]) -> Tensor:
            """Pyro returns no momentum, but it takes the energy of each candidate just after its potential."""
            energies.append((visited[-1], kinetic_energy(momentum)))
            return energies[-1][1]

        kernel._kinetic_energy = recorded_energy
        kernel.initial_params = {"offset": torch.zeros_like(start)}
        kernel.setup(0)
        offset = kernel.sample(kernel.initial_params)["offset"].detach()
        del kernel._kinetic_energy  # or the reference cycle would keep the whole trajectory in memory
        accepted = float(kernel.logging()["acc. prob"])
        diverged = len(kernel.diagnostics()["divergences"]) > 0
        kinetic = next(float(energy) for place, energy in energies if torch.equal(place, offset))
        statistics = accepted if math.isfinite(accepted) else 0, diverged, len(visited) - 1, kinetic
        return torch.addcmul(start, scale, offset), statistics


@dataclass(frozen=True, kw_only=True)
class NUTS(_Hamiltonian):
    """The No-U-Turn sampler (Hoffman and Gelman 2014). It has no step-size bias, but it is slow on large models.

    Parameters
    ----------
    target_accept : float, default=0.8
        The acceptance rate to which warm-up tunes the step size. A higher one gives fewer divergences.
    max_tree_depth : int, default=8
        A trajectory has at most 2 to this power leapfrog steps.
    """

    max_tree_depth: int = 8

    name: ClassVar[str] = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "max_tree_depth")

    def _kernel(self, potential: Callable[..., Tensor], step_size: float) -> Any:
        depth = self.max_tree_depth
        return mcmc.NUTS(potential_fn=potential, step_size=step_size, max_tree_depth=depth, **_NO_ADAPTATION)


@dataclass(frozen=True, kw_only=True)
class HMC(_Hamiltonian):
    """Hamiltonian Monte Carlo with a Metropolis correction.

    The length and step size of each trajectory are jittered, so that it cannot keep returning to where it began.

    Parameters
    ----------
    target_accept : float, default=0.8
        The acceptance rate to which warm-up tunes the step size. A higher one gives fewer divergences.
    duration : float, default=2.0
        The mean length of a trajectory, in posterior standard deviations.
    max_steps : int, default=96
        The most leapfrog steps in a trajectory.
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
        length = (steps + 0.5) * step_size  # Pyro rounds the length over the step size down
        return mcmc.HMC(
            potential_fn=potential, step_size=step_size, trajectory_length=length, **_NO_ADAPTATION
        )
