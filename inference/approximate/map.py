"""The posterior mode."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.approximate.adam import ascend
from pyrogrove.inference.backend import Backend, Length, State, evaluated, with_batch
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive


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
        return evaluated(with_batch({"position": position}, target, 0, generator), target)

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        return state

    def adapt(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        state = evaluated(state, target)
        return state | ascend(state, {"position": state["gradient"]}, t, warmup, self.learning_rate)
