"""Stochastic gradient Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adaptation.tuning import Limits
from pyrogrove.inference.backend import Length, State
from pyrogrove.inference.samplers.langevin import Langevin
from pyrogrove.inference.targets import Target

_AMPLE_ROWS, _AMPLE_SIZE = 100, 1000
_LOW_FRICTION = 0.02


@dataclass(frozen=True, kw_only=True)
class SGHMC(Langevin):
    """Langevin dynamics with momentum (Chen, Fox and Guestrin 2014), preconditioned.

    With the stride h = √(2ε) and a = 1 - `friction`, a step is

        p ← p + h ∇log p(θ);   p' ← a p + N(0, 1 - a²);   θ ← θ + h (p + p') / 2

    This is the BAOAB splitting (Leimkuhler and Matthews 2013), whose draws from a Gaussian are exact at any
    stable step. `friction` is the share of momentum lost in a step. Also takes `step_size`, `step_scale` and
    `schedule`.
    """

    friction: float = 0.02

    name: ClassVar[str] = "sghmc"
    default_length: ClassVar[Length] = Length(warmup=1200, draws=200, thin=34)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.friction <= 1:
            raise ValueError(f"friction must lie above 0 and at most at 1; got {self.friction!r}.")

    @property
    def _refreshed(self) -> float:
        return 1 - (1 - self.friction) ** 2

    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        return super().start(target, position, generator) | {
            "momentum": target.noise(position.shape, generator)
        }

    def _noise(self, target: Target, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Momentum that adds up many steps' noise is normal whatever that is, and random bytes cost a fifth."""
        if self.friction > _LOW_FRICTION or target.device.type != "cpu":
            return super()._noise(target, shape, generator)
        words = torch.empty(-(-shape.numel() // 8), dtype=torch.int64).random_(
            -(2**63), None, generator=generator
        )
        uniform = words.view(torch.int8)[: shape.numel()].view(shape).to(target.dtype)
        return uniform.add_(0.5).mul_(math.sqrt(12 / (256**2 - 1)))

    def _move(self, state: State, stride: Tensor, kick: Tensor, noise: Tensor) -> State:
        kicked = state["momentum"] + kick
        momentum = noise.mul(math.sqrt(self._refreshed)).add_(kicked, alpha=1 - self.friction)
        position = torch.addcmul(state["position"], stride, kicked.add_(momentum), value=0.5)
        return {"position": position, "momentum": momentum}

    def _limits(self, target: Target) -> Limits:
        # Few rows leave the noise and the scales wide open, so the curvature ranges far beyond what warm-up saw.
        # Without this margin, simulation-based calibration on 25 rows finds the noise too large.
        margin = min(1.0, target.rows / _AMPLE_ROWS) or 1.0
        # Heat from rough gradients leaves only by friction, and few coordinates have little room for it.
        roughness = 2.5 * math.sqrt(self._refreshed * min(margin**3, target.size / _AMPLE_SIZE))
        return Limits(curvature=margin, step=0.35 * math.sqrt(margin), roughness=roughness)  # stable up to 4

    def _noise_allowed(self) -> float:
        return 0.15 * self._refreshed

    def _noisy_curvature(self, batches: float) -> float:
        # The errors of a pass's batches sum to zero. An oscillation of curvature c that is slower than a pass
        # therefore feels only the share (c batches² / 12 + friction batches / 3) of their variance.
        independent = self._noise_allowed() / (batches - 1)
        a, b = batches**2 / 12, self.friction * batches / 3
        return max(independent, (math.sqrt(b**2 + 4 * a * independent) - b) / (2 * a))
