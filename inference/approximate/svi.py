"""Stochastic variational inference, by Pyro's evidence lower bound."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Generator, Tensor

from pyrogrove.inference.approximate.adam import Adam, OptimiserState
from pyrogrove.inference.backend import Backend, Length, evaluated, seeded_by, unevaluated
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive

_FIRST_SCALE = 0.1


@dataclass(frozen=True, kw_only=True)
class SVI(Backend):
    """Stochastic variational inference: a Gaussian is fitted by `warmup` steps of Adam, and then drawn from.

    Each chain fits its own guide from its own start. The guides' parameters are part of the run's state, so Pyro's
    global parameter store is not touched.

    Parameters
    ----------
    guide : {"mean_field", "low_rank"}, default="mean_field"
        The Gaussian's covariance: diagonal, or diagonal plus a matrix of low rank.
    rank : int, default=8
        The rank of that matrix.
    learning_rate : float, default=0.03
        Adam's first learning rate, which falls along half a cosine to a hundredth of this.
    """

    guide: str = "mean_field"
    rank: int = 8
    learning_rate: float = 0.03

    name: ClassVar[str] = "svi"
    default_length: ClassVar[Length] = Length(warmup=2000, draws=200, thin=1)
    state_type: ClassVar[type] = OptimiserState
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.guide not in ("mean_field", "low_rank"):
            raise ValueError(f"guide must be 'mean_field' or 'low_rank'; got {self.guide!r}.")
        require_positive(self, "rank", "learning_rate")

    def start(self, target: Target, position: Tensor, generator: Generator) -> OptimiserState:
        parameters = [position, torch.full_like(position, math.log(_FIRST_SCALE))]
        if self.guide == "low_rank":
            parameters += (0.1 * target.noise((*position.shape, self.rank), generator)).unbind(-1)
        return OptimiserState(**unevaluated(position), adam=Adam.at(torch.stack(parameters)))

    def transition(self, state: OptimiserState, target: Target, generator: Generator) -> OptimiserState:
        with seeded_by(generator), pyro.validation_enabled(False):
            position = _gaussian(state.adam.parameters).sample()
        return evaluated(state, target, position=position)

    def adapt(self, state: OptimiserState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        parameters = state.adam.parameters.detach().requires_grad_()
        with seeded_by(generator), pyro.validation_enabled(False), pyro.poutine.block(), torch.enable_grad():
            guide = _gaussian(parameters)

            def model() -> None:
                position = pyro.sample("position", guide.mask(False))
                pyro.factor("log_density", target.differentiable(position, state.rows).sum())

            loss = Trace_ELBO().differentiable_loss(model, lambda: pyro.sample("position", guide))
            (gradient,) = torch.autograd.grad(-loss, parameters)
        return replace(state, adam=state.adam.ascend(gradient, t, warmup, self.learning_rate))


def _gaussian(parameters: Tensor) -> dist.TorchDistribution:
    """Make the guide from its mean, its log standard deviation and any columns of its factor, each (chains, size)."""
    mean, log_scale, *columns = parameters
    scale = log_scale.exp()
    if not columns:
        return dist.Normal(mean, scale).to_event(2)
    # The factor is relative to the scale and to the size, so that one learning rate suits every model.
    factor = torch.stack(columns, -1) * (scale * min(1.0, 8 / math.sqrt(scale.shape[1]))).unsqueeze(-1)
    return dist.LowRankMultivariateNormal(mean, factor, scale.square()).to_event(1)
