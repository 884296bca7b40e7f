"""The posterior mode."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Generator, Tensor

from pyrogrove.inference.approximate.adam import Adam, OptimiserState
from pyrogrove.inference.backend import Backend, Length, evaluated, unevaluated
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive


@dataclass(frozen=True, kw_only=True)
class MAP(Backend):
    """The maximum a posteriori estimate of the unconstrained sites, by `warmup` steps of Adam from each chain's start.

    Each chain's one draw is its mode, so the draws show no uncertainty beyond the differences between the starts.

    Parameters
    ----------
    learning_rate : float, default=0.03
        Adam's first learning rate, which falls along half a cosine to a hundredth of this.
    """

    learning_rate: float = 0.03

    name: ClassVar[str] = "map"
    default_length: ClassVar[Length] = Length(warmup=1500, draws=1, thin=1)
    state_type: ClassVar[type] = OptimiserState
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")

    def start(self, target: Target, position: Tensor, generator: Generator) -> OptimiserState:
        state = OptimiserState(**unevaluated(position), adam=Adam.at(position))
        return evaluated(self.next_batch(state, target, 0, generator), target)

    def transition(self, state: OptimiserState, target: Target, generator: Generator) -> OptimiserState:
        return state

    def adapt(self, state: OptimiserState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        state = evaluated(state, target)
        adam = state.adam.ascend(state.gradient, t, warmup, self.learning_rate)
        return replace(state, position=adam.parameters, adam=adam)
