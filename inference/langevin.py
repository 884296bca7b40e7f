"""What the Langevin samplers share: gradients, tuning, schedules and the guard against divergence."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.backend import Backend, State, next_batch, require_positive
from pyrogrove.inference.schedules import Cyclical, PolynomialDecay
from pyrogrove.inference.targets import Target
from pyrogrove.inference.tuning import Limits, start_tuning, tune

#: stride × gradient has a deviation below 1 in a sound chain. Beyond this it is cut, and counted as diverging.
_LARGEST_KICK = 12.0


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
    statistics: ClassVar[tuple[str, ...]] = ("lp", "divergences")

    def __post_init__(self) -> None:
        require_positive(self, "step_size", "step_scale")

    @abstractmethod
    def _move(self, state: State, stride: Tensor, kick: Tensor, noise: Tensor) -> State:
        """The new position, and whatever moves with it. `kick` is stride × gradient, with stride √(2ε)."""

    @abstractmethod
    def _limits(self) -> tuple[Limits, float]:
        """What it tolerates on exact gradients, and the variance of a kick that minibatches may add."""

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        lp, gradient = target.value_and_gradient(position, next_batch({}, target, 0, generator)[0])
        state = {"position": position, "lp": lp, "gradient": gradient, "divergences": torch.zeros_like(lp)}
        if self.step_size is not None:
            return state | {"stride": torch.full_like(position[0], math.sqrt(2 * self.step_size))}
        return state | start_tuning(target, gradient, self.precondition, generator)

    def step(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        stride = state["stride"]
        if t >= warmup and (self.schedule or self.step_scale != 1):
            stride = stride * math.sqrt(self.step_scale * (self.schedule(t - warmup) if self.schedule else 1))
        wanted = state["gradient"] * stride
        kick = wanted.nan_to_num().clamp_(-_LARGEST_KICK, _LARGEST_KICK)
        state = state | self._move(state, stride, kick, target.noise(kick.shape, generator))
        rows, order = next_batch(state, target, t, generator)
        lp, gradient = target.value_and_gradient(state["position"], rows)
        state |= order | {"lp": lp, "gradient": gradient}
        if t >= warmup:
            state["divergences"] = state["divergences"] + wanted.sub_(kick).abs_().sum(1).ne(0)
        elif self.step_size is None:
            state = tune(
                state, target, rows, t, warmup, self._limits_on(target), self.precondition, generator
            )
        return state

    def _limits_on(self, target: Target) -> Limits:
        """A batch's gradient varies by (rows / batch - 1) times the curvature, where the model is right."""
        limits, room = self._limits()
        if not target.minibatched:
            return limits
        excess = target.rows / target.batch_size - 1
        return limits._replace(curvature=1 / (1 / limits.curvature + excess / room))
