"""Adam (Kingma and Ba 2015) as a pure function, so that a checkpoint holds all of it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyrogrove.inference.state import State


@dataclass(frozen=True)
class Adam:
    """The parameters that are being optimised, and the moving averages of their gradient and its square."""

    parameters: Tensor
    first_moment: Tensor
    second_moment: Tensor

    @classmethod
    def at(cls, parameters: Tensor) -> "Adam":
        return cls(parameters, torch.zeros_like(parameters), torch.zeros_like(parameters))

    def ascend(self, gradient: Tensor, t: int, steps: int, rate: float) -> "Adam":
        """Make step `t` of `steps` up the gradient. The learning rate falls from `rate` along half a cosine."""
        rate *= 0.01 + 0.99 * (1 + math.cos(math.pi * t / steps)) / 2
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
        # These weights include Adam's correction for starting the averages at zero.
        first = torch.lerp(self.first_moment, gradient, 0.1 / (1 - 0.9 ** (t + 1)))
        second = torch.lerp(self.second_moment, gradient.square(), 0.01 / (1 - 0.99 ** (t + 1)))
        return Adam(torch.addcdiv(self.parameters, first, second.sqrt() + 1e-8, value=rate), first, second)


@dataclass(kw_only=True)
class OptimiserState(State):
    """The state of MAP and SVI."""

    adam: Adam
