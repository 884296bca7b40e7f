"""What the Langevin samplers share: gradients, tuning, schedules and the guard against divergence."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adaptation.approach import approach, approach_steps
from pyrogrove.inference.adaptation.influence import measure_influence, start_influence
from pyrogrove.inference.adaptation.schedules import Cyclical, PolynomialDecay
from pyrogrove.inference.adaptation.tuning import (
    MEASURE_EVERY,
    Limits,
    roughness,
    start_tuning,
    trapezoid_error,
    tune,
)
from pyrogrove.inference.backend import Backend, State, evaluated, with_batch
from pyrogrove.inference.targets import ModelTarget, Target
from pyrogrove.utils.settings import require_positive

#: stride × gradient has a deviation below 1 in a sound chain. Beyond this it is cut, and counted as diverging.
_LARGEST_KICK = 12.0
#: A network's curvature varies with where the chain is. A step this many times rougher than tolerated, or a
#: kick this hard, is the start of a blow-up, so that chain brakes: its stride shrinks at once, and grows back
#: by the last factor a step. Braking lingers in stiff places; the statistic "brake" shows how rare it is.
_TOO_ROUGH, _TOO_HARD, RELEASE = 5.0, 2.5, 1.02
HARDEST_BRAKE = 0.05
#: On minibatches, the steps shrink between these parts of warm-up.
_COOLING = 0.3, 0.8
#: Rows' influence is measured once a pass, or after this many steps if that is more.
_INFLUENCE_EVERY = 12


@dataclass(frozen=True, kw_only=True)
class Langevin(Backend):
    """A sampler that follows the gradient, with noise and without a Metropolis correction.

    Attributes
    ----------
    step_size
        A fixed ε for every coordinate. Left out, steps tune themselves in warm-up.
    step_scale
        A factor on ε after warm-up. Below 1, the bias is smaller and the mixing slower.
    schedule
        `PolynomialDecay` or `Cyclical`; left out, ε is constant after warm-up.
    """

    step_size: float | None = None
    step_scale: float = 1.0
    schedule: PolynomialDecay | Cyclical | None = None

    precondition: ClassVar[bool] = True
    statistics: ClassVar[tuple[str, ...]] = ("lp", "divergences", "brake")

    def __post_init__(self) -> None:
        require_positive(self, "step_size", "step_scale")

    @abstractmethod
    def _move(self, state: State, stride: Tensor, kick: Tensor, noise: Tensor) -> State:
        """The new position, and whatever moves with it. `kick` is stride × gradient, with stride √(2ε).

        `noise` has mean 0 and variance 1, and is part of the state: leave it unchanged.
        """

    @abstractmethod
    def _limits(self, target: Target) -> Limits:
        """What it tolerates on exact gradients."""

    @abstractmethod
    def _noisy_curvature(self, batches: float) -> float:
        """The curvature at which the noise of one in `batches` of the rows starts to widen the draws.

        Where the model is right, that noise has (`batches` - 1) times the curvature as its variance.
        """

    def _noise_allowed(self) -> float:
        """The curvature times the variance, in curvatures, that it tolerates of independent errors."""
        return self._noisy_curvature(2.0)

    def _noise(self, target: Target, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return target.noise(shape, generator)

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        state = {"position": position}
        if self.step_size is None and isinstance(target, ModelTarget) and target.weighs_rows:
            state |= start_influence(target)
        state = evaluated(with_batch(state, target, 0, generator), target)
        zero, one = torch.zeros_like(state["lp"]), position.new_ones(())
        state |= {"brake": zero + 1, "divergences": zero, "roughness": zero, "pace": one}
        state |= dict.fromkeys(("noise", "approach"), torch.zeros_like(position))
        state["tolerance"] = one * self._limits(target).roughness
        if self.step_size is not None:
            return state | {"stride": torch.full_like(position[:1], math.sqrt(2 * self.step_size))}
        return state | start_tuning(target, state["gradient"], self.precondition, generator)

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        stride = self._stride(state)
        kick = state["gradient"] * stride
        brake, peak = state["brake"], kick.abs().amax(1)
        if self.step_size is None:
            alarm = torch.maximum(state["roughness"] / _TOO_ROUGH, peak * brake / _TOO_HARD).nan_to_num_(2.0)
            brake = (brake * RELEASE).clamp_(max=1.0).div_(alarm.clamp_(1.0, 2.0)).clamp_(min=HARDEST_BRAKE)
        kick = kick.mul_(brake.unsqueeze(1)).nan_to_num_().clamp_(-_LARGEST_KICK, _LARGEST_KICK)
        new = evaluated(state | self._move(state, brake.unsqueeze(1) * stride, kick, state["noise"]), target)
        if not target.minibatched:  # minibatches hide the error, and their steps are far shorter anyway
            new["roughness"] = roughness(state, new, trapezoid_error(state, new))
        divergences = state["divergences"] + ~(peak * brake <= _LARGEST_KICK)
        return new | {
            "brake": brake,
            "divergences": divergences,
            "noise": self._noise(target, kick.shape, generator),
        }

    def adapt(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        t, left = t - self._approach_steps(warmup), warmup - self._approach_steps(warmup)
        if t < 0:
            state = approach(state, target)
            if t == -1:
                state |= start_tuning(target, state["gradient"], self.precondition, generator)
            return state
        before, state = state, self.transition(state, target, generator)
        if self.step_size is not None:
            return state
        if "chance" in state and t % max(_INFLUENCE_EVERY, target.rows // target.batch_size) == 0:
            assert isinstance(target, ModelTarget)
            state = measure_influence(state, target)
            state["uneven"] = self._uneven_curvature(state) > self._even_curvature(target)
        if t % MEASURE_EVERY:
            return state
        limits = self._limits(target)
        if not target.minibatched:
            return tune(state, target, t, left, limits, self.precondition)
        limits, measured = self._annealed(limits, state, target, t / left), state
        if "chance" in state:  # its steps can be long enough to be rough, which shows on one batch
            before = evaluated(before, target)
            rough = roughness(before, state, trapezoid_error(before, state))
            measured = state | {"roughness": rough * state["uneven"]}
        return tune(measured, target, t, left, limits, self.precondition) | {"roughness": state["roughness"]}

    def step(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        if t == self._approach_steps(warmup):  # from here on, each transition draws the next one's noise
            state = state | {"noise": self._noise(target, state["position"].shape, generator)}
        if t >= warmup and self._paced:
            factor = self.step_scale * (self.schedule(t - warmup) if self.schedule else 1)
            state = state | {"pace": torch.full_like(state["pace"], math.sqrt(factor))}
        return super().step(state, target, t, warmup, generator)

    @property
    def replayable(self) -> bool:
        return self.schedule is None and type(self).step is Langevin.step

    @property
    def _paced(self) -> bool:
        """Whether strides are scaled after warm-up, by the state's "pace"."""
        return self.schedule is not None or self.step_scale != 1

    def _stride(self, state: State) -> Tensor:
        return state["stride"] * state["pace"] if self._paced else state["stride"]

    def _approach_steps(self, warmup: int) -> int:
        return approach_steps(warmup) if self.step_size is None else 0

    def _even_curvature(self, target: Target) -> float:
        return self._noisy_curvature(target.rows / target.batch_size)

    def _uneven_curvature(self, state: State) -> Tensor:
        return self._noise_allowed() / state["batch_noise"]

    def _annealed(self, limits: Limits, state: State, target: Target, progress: float) -> Limits:
        """Steps that minibatches leave unbiased are too short to reach the posterior, so warm-up starts hot."""
        noisy: float | Tensor = self._even_curvature(target)
        if "chance" in state:
            noisy = self._uneven_curvature(state).clamp(min=noisy).to(target.dtype)
        cold = 1 / (1 / limits.curvature + 1 / noisy)
        cooled = min(max((progress - _COOLING[0]) / (_COOLING[1] - _COOLING[0]), 0.0), 1.0)
        return limits._replace(curvature=limits.curvature ** (1 - cooled) * cold**cooled)
