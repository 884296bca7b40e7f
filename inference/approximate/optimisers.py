"""The back ends that optimise by Adam (Kingma and Ba 2015): the posterior mode, and variational inference."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Generator, Tensor

from pyrogrove.inference.backend import Backend, Length, evaluated, seeded_by, unevaluated
from pyrogrove.inference.state import State
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import require_positive

_FIRST_SCALE = 0.1


@dataclass(kw_only=True)
class AdamState(State):
    """The parameters that are being optimised, and the moving averages of their gradient and its square.

    torch's own Adam changes these in place, so an interrupt could leave half a step in the checkpoint.
    """

    parameters: Tensor
    first_moment: Tensor
    second_moment: Tensor

    @classmethod
    def at(cls, position: Tensor, parameters: Tensor) -> Self:
        zeros = torch.zeros_like(parameters)
        return cls(**unevaluated(position), parameters=parameters, first_moment=zeros, second_moment=zeros)

    def ascend(self, gradient: Tensor, t: int, steps: int, rate: float) -> Self:
        """Make step `t` of `steps` up the gradient. The learning rate falls from `rate` along half a cosine."""
        rate *= 0.01 + 0.99 * (1 + math.cos(math.pi * t / steps)) / 2
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
        # These weights include Adam's correction for starting the averages at zero.
        first = torch.lerp(self.first_moment, gradient, 0.1 / (1 - 0.9 ** (t + 1)))
        second = torch.lerp(self.second_moment, gradient.square(), 0.01 / (1 - 0.99 ** (t + 1)))
        parameters = torch.addcdiv(self.parameters, first, second.sqrt() + 1e-8, value=rate)
        return replace(self, parameters=parameters, first_moment=first, second_moment=second)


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
    state_type: ClassVar[type] = AdamState
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")

    def start(self, target: Target, position: Tensor, generator: Generator) -> AdamState:
        return evaluated(self.next_batch(AdamState.at(position, position), target, 0, generator), target)

    def transition(self, state: AdamState, target: Target, generator: Generator) -> AdamState:
        return state

    def adapt(self, state: AdamState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        state = evaluated(state, target)
        state = state.ascend(state.gradient, t, warmup, self.learning_rate)
        state.position = state.parameters  # this state is the step's own, so no earlier one changes
        return state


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
    state_type: ClassVar[type] = AdamState
    markov: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.guide not in ("mean_field", "low_rank"):
            raise ValueError(f"guide must be 'mean_field' or 'low_rank'; got {self.guide!r}.")
        require_positive(self, "rank", "learning_rate")

    def start(self, target: Target, position: Tensor, generator: Generator) -> AdamState:
        parameters = [position, torch.full_like(position, math.log(_FIRST_SCALE))]
        if self.guide == "low_rank":
            parameters += (0.1 * target.noise((*position.shape, self.rank), generator)).unbind(-1)
        return AdamState.at(position, torch.stack(parameters))

    def transition(self, state: AdamState, target: Target, generator: Generator) -> AdamState:
        with seeded_by(generator), pyro.validation_enabled(False):
            position = _gaussian(state.parameters).sample()
        return evaluated(state, target, position=position)

    def adapt(self, state: AdamState, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        parameters = state.parameters.detach().requires_grad_()
        with seeded_by(generator), pyro.validation_enabled(False), pyro.poutine.block(), torch.enable_grad():
            guide = _gaussian(parameters)

            def model() -> None:
                position = pyro.sample("position", guide.mask(False))
                pyro.factor("log_density", target.differentiable(position, state.rows).sum())

            loss = Trace_ELBO().differentiable_loss(model, lambda: pyro.sample("position", guide))
            (gradient,) = torch.autograd.grad(-loss, parameters)
        return state.ascend(gradient, t, warmup, self.learning_rate)


def _gaussian(parameters: Tensor) -> dist.TorchDistribution:
    """Make the guide from its mean, its log standard deviation and any columns of its factor, each (chains, size)."""
    mean, log_scale, *columns = parameters
    scale = log_scale.exp()
    if not columns:
        return dist.Normal(mean, scale).to_event(2)
    # The factor is relative to the scale and to the size, so that one learning rate suits every model.
    factor = torch.stack(columns, -1) * (scale * min(1.0, 8 / math.sqrt(scale.shape[1]))).unsqueeze(-1)
    return dist.LowRankMultivariateNormal(mean, factor, scale.square()).to_event(1)
