"""Stochastic gradient Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Generator, Tensor

from pyrogrove.inference.adaptation.tuning import Limits, integration_error
from pyrogrove.inference.backend import Length, evaluated
from pyrogrove.inference.samplers.compiled import (
    BACKOFF,
    LARGE_ENERGY_GAIN,
    LARGE_ERROR,
    MANY_REJECTIONS,
    MEMORY,
    RECOVERY,
    SMALLEST_BACKOFF,
    Kernel,
    sghmc_kernel,
)
from pyrogrove.inference.samplers.langevin import Langevin, LangevinState, StepInfo
from pyrogrove.inference.state import accept_where, saved_as
from pyrogrove.inference.targets import Target

_AMPLE_SIZE = 1000  # coordinates; a smaller model tolerates less integration error
_LOW_FRICTION = 0.1
_EXCHANGES = 3  # proposals in one `jump`, each of which costs as much as a step


@dataclass(kw_only=True)
class SGHMCState(LangevinState):
    """A Langevin state with a momentum, and with each chain's decaying count of recent rejections."""

    momentum: Tensor
    rejections: Tensor = saved_as("refusals")


@dataclass(frozen=True, kw_only=True)
class SGHMC(Langevin):
    """Preconditioned Langevin dynamics with momentum (Chen, Fox and Guestrin 2014). This is the default sampler.

    With h = √(2ε) and a = 1 - `friction`, a step is

        p ← p + h ∇log p(θ);   p' ← a p + N(0, 1 - a²);   θ ← θ + h (p + p') / 2

    This is the BAOAB splitting (Leimkuhler and Matthews 2013), whose draws from a Gaussian are exact at any stable step
    size. What would bias it is a rare large error in energy. So with tuned step sizes and exact gradients, a step with
    an unusual error must pass a Metropolis test, or else the chain turns back.

    Parameters
    ----------
    step_size : float, default=None
        A fixed ε for every coordinate. With None, warm-up tunes one for each coordinate.
    step_scale : float, default=1.0
        A factor on ε after warm-up. Below 1, the bias is smaller and the mixing slower.
    schedule : PolynomialDecay or Cyclical, default=None
        How ε changes after warm-up. With None, it is constant.
    friction : float, default=0.02
        The share of the momentum that is lost in a step, above 0 and at most 1.
    """

    # Frictions of 0.006 and 0.06 gave no clear gain over 0.02 on the Haxby study, and 0.06 also fitted worse.
    friction: float = 0.02

    name: ClassVar[str] = "sghmc"
    default_length: ClassVar[Length] = Length(warmup=1200, draws=200, thin=34)
    state_type: ClassVar[type] = SGHMCState

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.friction <= 1:
            raise ValueError(f"friction must lie above 0 and at most at 1; got {self.friction!r}.")

    @property
    def _refreshed(self) -> float:
        """The share of the momentum's variance that a step replaces with noise."""
        return 1 - (1 - self.friction) ** 2

    def start(self, target: Target, position: Tensor, generator: Generator) -> SGHMCState:
        state = super().start(target, position, generator)
        momentum = target.noise(position.shape, generator)
        return SGHMCState(**vars(state), momentum=momentum, rejections=torch.zeros_like(state.lp))

    def _kernel(self) -> Kernel:
        return sghmc_kernel(float(self.friction), normal=self.friction > _LOW_FRICTION)

    def _transition(self, state: SGHMCState, target: Target, generator: Generator) -> LangevinState:
        if not self._uses_metropolis(target):
            return super()._transition(state, target, generator)
        backoff = state.info.backoff
        step_size = self._scheduled_step_size(state) * backoff.unsqueeze(1)
        scaled = state.gradient * step_size
        new = evaluated(
            state,
            target,
            **self._move(state, step_size, scaled, self._noise(target, scaled.shape, generator)),
        )
        error, relative_error = integration_error(state, new, state.tolerance)
        # This is the leapfrog's gain in energy. A step is unusual just when its reverse is, which keeps the test fair.
        gain = step_size.mul_(new.gradient).square_().sub_(scaled.square_()).sum(1).div_(8).sub_(error)
        usual = (relative_error <= LARGE_ERROR) & (gain <= LARGE_ENERGY_GAIN)
        accepted = usual | (_log_uniform(state, generator) < -gain)
        rejected = ~accepted
        new = accept_where(accepted, new, replace(state, momentum=-new.momentum))
        rejections = torch.add(rejected, state.rejections, alpha=MEMORY)
        too_many = rejected & (rejections > MANY_REJECTIONS)
        backoff = torch.where(too_many, backoff * BACKOFF, backoff * RECOVERY)
        # `new` is this step's own, so filling it in changes no earlier state and is faster than a copy.
        new.info = StepInfo(
            backoff=backoff.clamp(SMALLEST_BACKOFF, 1.0),
            relative_error=relative_error,
            divergences=state.info.divergences + (backoff < SMALLEST_BACKOFF),
        )
        new.rejections = rejections
        return new

    def jump(self, state: SGHMCState, target: Target, generator: Generator) -> SGHMCState:
        mirrored = self._uses_metropolis(target) and target.mirrored(state.position, generator)
        if not mirrored:
            return state
        position, signs = mirrored
        new = evaluated(state, target, position=position, momentum=state.momentum * signs)
        state = accept_where(_log_uniform(state, generator) < new.lp - state.lp, new, state)
        for _ in range(_EXCHANGES):
            if (exchanged := target.exchanged(state.position, generator)) is None:
                break
            position, log_ratio = exchanged
            new = evaluated(state, target, position=position)
            # The momentum is independent of the position, and so may stay, only after half of the next gradient step.
            half = self._scheduled_step_size(state) * state.info.backoff.unsqueeze(1) / 2
            new = replace(new, momentum=torch.addcmul(state.momentum, half, state.gradient - new.gradient))
            state = accept_where(_log_uniform(state, generator) < new.lp - state.lp + log_ratio, new, state)
        return state

    def _uses_metropolis(self, target: Target) -> bool:
        """Metropolis tests need exact densities, and a user who fixes the step size asks for the plain algorithm."""
        return self.step_size is None and not target.minibatched

    def _noise(self, target: Target, shape: torch.Size, generator: Generator) -> Tensor:
        """At low friction the momentum sums many steps' noise, so uniform bytes serve, at a fifth of the cost."""
        if self.friction > _LOW_FRICTION or target.device.type != "cpu":
            return super()._noise(target, shape, generator)
        words = torch.empty(math.ceil(shape.numel() / 8), dtype=torch.int64, device="cpu")
        words.random_(-(2**63), None, generator=generator)
        uniform = words.view(torch.int8)[: shape.numel()].view(shape).to(target.dtype)
        return uniform.add_(0.5).mul_(math.sqrt(12 / (256**2 - 1)))

    def _move(
        self, state: SGHMCState, step_size: Tensor, scaled_gradient: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        pushed = state.momentum + scaled_gradient
        momentum = noise.mul(math.sqrt(self._refreshed)).add_(pushed, alpha=1 - self.friction)
        position = torch.addcmul(state.position, step_size, pushed.add_(momentum), value=0.5)
        return {"position": position, "momentum": momentum}

    def _limits(self, target: Target) -> Limits:
        # Only friction removes the heat of integration errors, and few coordinates have little room for it.
        error = 2.5 * math.sqrt(self._refreshed * min(1.0, target.size / _AMPLE_SIZE))
        # The dynamics are stable up to a curvature of 4. Only exact gradients have the Metropolis test behind them.
        if target.minibatched:
            return Limits(curvature=1.0, scale=0.35, error=error)
        # Tens of thousands of coefficients that the data hardly inform would fail that test at every tenth step.
        return Limits(curvature=1.0, scale=0.5, error=error, energy=LARGE_ENERGY_GAIN / 4)

    def _noise_allowed(self) -> float:
        return 0.07 * self._refreshed  # the share by which the stiffest direction may widen

    def _noisy_curvature(self, batches: float) -> float:
        # The errors of a pass's batches sum to zero. An oscillation of curvature c that is slower than a pass
        # therefore feels only the share (c batches² / 12 + friction batches / 3) of their variance.
        independent = self._noise_allowed() / (batches - 1)
        a, b = batches**2 / 12, self.friction * batches / 3
        return max(independent, (math.sqrt(b**2 + 4 * a * independent) - b) / (2 * a))


def _log_uniform(state: SGHMCState, generator: Generator) -> Tensor:
    """Draw the logarithm of a uniform number for each chain, for a Metropolis test."""
    return torch.rand_like(state.lp, generator=generator).log_()
