"""Stochastic variational inference, by Pyro's evidence lower bound."""

import math
from dataclasses import dataclass
from typing import ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor

from pyrogrove.inference.approximate.adam import ascend
from pyrogrove.inference.backend import Backend, Length, State, seeded_by
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive

_PARAMETERS = ("loc", "log_scale", "factor")
_FIRST_SCALE = 0.1


@dataclass(frozen=True, kw_only=True)
class SVI(Backend):
    """A Gaussian fitted to the posterior by `warmup` steps of Adam, and then drawn from.

    `guide` is "mean_field", or "low_rank" for a diagonal plus `rank` shared directions. Each chain fits its own
    guide from its own start. The guides' parameters live in the run's state, not in Pyro's global store.
    """

    guide: str = "mean_field"
    rank: int = 8
    learning_rate: float = 0.03

    name: ClassVar[str] = "svi"
    default_length: ClassVar[Length] = Length(warmup=2000, draws=200, thin=1)
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.guide not in ("mean_field", "low_rank"):
            raise ValueError(f"guide must be 'mean_field' or 'low_rank'; got {self.guide!r}.")
        require_positive(self, "rank", "learning_rate")

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        state = {"loc": position, "log_scale": torch.full_like(position, math.log(_FIRST_SCALE))}
        if self.guide == "low_rank":
            state["factor"] = 0.1 * target.noise((*position.shape, self.rank), generator)
        return state | {"position": position, "lp": position.new_zeros(len(position))}

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        with seeded_by(generator), pyro.validation_enabled(False):
            position = _gaussian(state).sample()
        return state | {"position": position, "lp": target.value_and_gradient(position, state.get("rows"))[0]}

    def adapt(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        parameters = {name: state[name].detach().requires_grad_() for name in _PARAMETERS if name in state}
        with seeded_by(generator), pyro.validation_enabled(False), pyro.poutine.block(), torch.enable_grad():
            guide = _gaussian(parameters)

            def model() -> None:
                position = pyro.sample("position", guide.mask(False))
                pyro.factor("log_density", target.differentiable(position, state.get("rows")).sum())

            loss = Trace_ELBO().differentiable_loss(model, lambda: pyro.sample("position", guide))
            gradients = torch.autograd.grad(-loss, list(parameters.values()))
        ascent = ascend(state, dict(zip(parameters, gradients, strict=True)), t, warmup, self.learning_rate)
        return state | ascent


def _gaussian(parameters: State) -> dist.TorchDistribution:
    scale = parameters["log_scale"].exp()
    if "factor" not in parameters:
        return dist.Normal(parameters["loc"], scale).to_event(2)
    # Relative to the scale and to the size, so that one learning rate suits every model.
    factor = parameters["factor"] * (scale * min(1.0, 8 / math.sqrt(scale.shape[1]))).unsqueeze(-1)
    return dist.LowRankMultivariateNormal(parameters["loc"], factor, scale.square()).to_event(1)
