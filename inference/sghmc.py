"""Stochastic gradient Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.backend import Length, State
from pyrogrove.inference.langevin import Langevin
from pyrogrove.inference.targets import Target
from pyrogrove.inference.tuning import Limits

_AMPLE_ROWS = 100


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

    def _move(self, state: State, stride: Tensor, kick: Tensor, noise: Tensor) -> State:
        kicked = state["momentum"] + kick
        momentum = noise.mul_(math.sqrt(self._refreshed)).add_(kicked, alpha=1 - self.friction)
        position = torch.addcmul(state["position"], stride, kicked.add_(momentum), value=0.5)
        return {"position": position, "momentum": momentum}

    def _limits(self) -> tuple[Limits, float]:
        # The step is stable up to a curvature of 4. Heat from rough or noisy gradients leaves only by
        # friction, so their allowance goes with it.
        limits = Limits(curvature=1.0, step=0.35, roughness=2.5 * math.sqrt(self._refreshed))
        return limits, 0.15 * self._refreshed

    def _limits_on(self, target: Target) -> Limits:
        # Few rows leave the noise and the scales wide open, so the curvature ranges far beyond what warm-up saw.
        # Without this margin, simulation-based calibration on 25 rows finds the noise too large.
        limits, margin = super()._limits_on(target), min(1.0, target.rows / _AMPLE_ROWS) or 1.0
        return Limits(
            limits.curvature * margin, limits.step * math.sqrt(margin), limits.roughness * margin**1.5
        )
