"""Adam (Kingma and Ba 2015) as a pure function of the state, with a rate that falls along half a cosine."""

import math

import torch
from torch import Tensor

from pyrogrove.inference.backend import State


def ascend(state: State, gradients: dict[str, Tensor], t: int, steps: int, rate: float) -> State:
    """The named entries of `state` after one step up their gradients, and their moments."""
    rate *= 0.01 + 0.99 * (1 + math.cos(math.pi * t / steps)) / 2
    updated: State = {}
    for name, gradient in gradients.items():
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
        first, second = gradient, gradient.square()
        if t:  # these weights are Adam's correction for starting the averages at zero
            first = torch.lerp(state[f"{name}_first"], first, 0.1 / (1 - 0.9 ** (t + 1)))
            second = torch.lerp(state[f"{name}_second"], second, 0.01 / (1 - 0.99 ** (t + 1)))
        value = torch.addcdiv(state[name], first, second.sqrt() + 1e-8, value=rate)
        updated |= {name: value, f"{name}_first": first, f"{name}_second": second}
    return updated
