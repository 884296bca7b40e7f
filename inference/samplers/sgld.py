"""Stochastic gradient Langevin dynamics."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adaptation.tuning import Limits
from pyrogrove.inference.backend import Length
from pyrogrove.inference.samplers.compiled import SGLD_KERNEL, Kernel
from pyrogrove.inference.samplers.langevin import Langevin
from pyrogrove.inference.state import State
from pyrogrove.inference.targets import Target


@dataclass(frozen=True, kw_only=True)
class SGLD(Langevin):
    """Stochastic gradient Langevin dynamics: θ ← θ + ε ∇log p(θ) + N(0, 2ε), with one ε for all coordinates.

    This is the sampler of Welling and Teh (2011), and Algorithm 1 of Wu, Wu and Kang (2025). The tuned ε inflates the
    variance of the stiffest direction by about 5%, and that of other directions by less.

    Parameters
    ----------
    step_size : float, default=None
        A fixed ε. With None, warm-up tunes it.
    step_scale : float, default=1.0
        A factor on ε after warm-up. Below 1, the bias is smaller and the mixing slower.
    schedule : PolynomialDecay or Cyclical, default=None
        How ε changes after warm-up. With None, it is constant.
    """

    name: ClassVar[str] = "sgld"
    default_length: ClassVar[Length] = Length(warmup=6000, draws=200, thin=50)
    most_steps: ClassVar[int] = 6_000_000
    precondition: ClassVar[bool] = False

    def _kernel(self) -> Kernel:
        return SGLD_KERNEL

    def _move(
        self, state: State, step_size: Tensor, scaled_gradient: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        return {"position": torch.addcmul(state.position, step_size, noise.add(scaled_gradient, alpha=0.5))}

    def _limits(self, target: Target) -> Limits:
        # Far from the posterior the gradients are large, and a low limit on the scale would hold the chain there.
        return Limits(curvature=0.25, scale=10.0, error=0.5)

    def _noisy_curvature(self, batches: float) -> float:
        return 0.4 / (batches - 1)


@dataclass(frozen=True, kw_only=True)
class PSGLD(SGLD):
    """Preconditioned SGLD, with an ε for each coordinate from its mean squared gradient, after Li et al. (2016).

    The preconditioner is frozen when warm-up ends, so the correction term that their algorithm omits is exactly zero.

    Parameters
    ----------
    step_size : float, default=None
        A fixed ε for every coordinate, which makes this plain SGLD. With None, warm-up tunes one for each coordinate.
    step_scale : float, default=1.0
        A factor on ε after warm-up. Below 1, the bias is smaller and the mixing slower.
    schedule : PolynomialDecay or Cyclical, default=None
        How ε changes after warm-up. With None, it is constant.
    """

    name: ClassVar[str] = "psgld"
    default_length: ClassVar[Length] = Length(warmup=2000, draws=200, thin=50)
    most_steps: ClassVar[int] = 1_500_000
    precondition: ClassVar[bool] = True
    _kernel = SGLD._kernel
