"""The posterior mode."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adam import ascend
from pyrogrove.inference.backend import Backend, Length, State, next_batch, require_positive
from pyrogrove.inference.targets import Target


@dataclass(frozen=True, kw_only=True)
class MAP(Backend):
    """A mode of the posterior over unconstrained sites, by `warmup` steps of Adam from each chain's start.

    Each chain's one draw is its mode, so there is no posterior uncertainty beyond that between the starts.
    """

    learning_rate: float = 0.03

    name: ClassVar[str] = "map"
    default_length: ClassVar[Length] = Length(warmup=1500, draws=1, thin=1)
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        lp = target.value_and_gradient(position, next_batch({}, target, 0, generator)[0])[0]
        return {"position": position, "lp": lp}

    def step(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        if t >= warmup:
            return state
        rows, order = next_batch(state, target, t, generator)
        lp, gradient = target.value_and_gradient(state["position"], rows)
        return (
            state | order | {"lp": lp} | ascend(state, {"position": gradient}, t, warmup, self.learning_rate)
        )
