"""Stochastic gradient Langevin dynamics."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adaptation.tuning import Limits
from pyrogrove.inference.backend import Length, State
from pyrogrove.inference.samplers.langevin import Langevin
from pyrogrove.inference.targets import Target


@dataclass(frozen=True, kw_only=True)
class SGLD(Langevin):
    """θ ← θ + ε ∇log p(θ) + N(0, 2ε), with one ε for all coordinates.

    Welling and Teh (2011); Algorithm 1 of Wu, Wu and Kang (2025). The tuned ε inflates the variance of the
    stiffest direction by about 5%, and of others by less. Takes `step_size`, `step_scale` and `schedule`.
    """

    name: ClassVar[str] = "sgld"
    default_length: ClassVar[Length] = Length(warmup=6000, draws=200, thin=50)
    precondition: ClassVar[bool] = False

    def _move(self, state: State, stride: Tensor, kick: Tensor, noise: Tensor) -> State:
        return {"position": torch.addcmul(state["position"], stride, noise.add(kick, alpha=0.5))}

    def _limits(self, target: Target) -> Limits:
        # Far from the posterior the gradients are large, and a low limit on the step would hold the chain there.
        return Limits(curvature=0.25, step=10.0, roughness=0.5)

    def _noisy_curvature(self, batches: float) -> float:
        return 0.4 / (batches - 1)


@dataclass(frozen=True, kw_only=True)
class PSGLD(SGLD):
    """SGLD with an ε for each coordinate, from its mean squared gradient, after Li et al. (2016).

    The preconditioner is frozen when warm-up ends, so the correction term that theirs omits is exactly zero.
    """

    name: ClassVar[str] = "psgld"
    default_length: ClassVar[Length] = Length(warmup=2000, draws=200, thin=50)
    precondition: ClassVar[bool] = True
