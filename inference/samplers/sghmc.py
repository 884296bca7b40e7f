"""Stochastic gradient Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pyrogrove.inference.adaptation.tuning import Limits, roughness, trapezoid_error
from pyrogrove.inference.backend import Length, State, evaluated
from pyrogrove.inference.samplers.langevin import HARDEST_BRAKE, RELEASE, Langevin
from pyrogrove.inference.targets import Target

_AMPLE_SIZE = 1000
_LOW_FRICTION = 0.1
#: A step must pass the Metropolis test if it is so many times rougher than tolerated, or gains this much energy.
_ROUGH, _UNSTABLE = 3.0, 3.0
#: Refusals are counted with this memory. One that takes the count past the second number brakes by the third.
_MEMORY, _STUCK, _BRAKING = 0.9, 2.5, 0.7
_EXCHANGES = 3  # offers in one `jump`, each at the cost of a step


@dataclass(frozen=True, kw_only=True)
class SGHMC(Langevin):
    """Langevin dynamics with momentum (Chen, Fox and Guestrin 2014), preconditioned.

    With the stride h = √(2ε) and a = 1 - `friction`, a step is

        p ← p + h ∇log p(θ);   p' ← a p + N(0, 1 - a²);   θ ← θ + h (p + p') / 2

    This is the BAOAB splitting (Leimkuhler and Matthews 2013), whose draws from a Gaussian are exact at any
    stable step. `friction` is the share of momentum lost in a step. Also takes `step_size`, `step_scale` and
    `schedule`.

    With tuned steps and exact gradients, a step with an unusual error in energy must pass a Metropolis test, or
    the chain turns back. Rare large errors are what would bias it.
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
        state = super().start(target, position, generator)
        return state | {"momentum": target.noise(position.shape, generator), "refusals": state["divergences"]}

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        if not self._guarded(target):
            return super().transition(state, target, generator)
        brake = state["brake"]
        stride = self._stride(state) * brake.unsqueeze(1)
        kick = state["gradient"] * stride
        new = evaluated(state | self._move(state, stride, kick, state["noise"]), target)
        error = trapezoid_error(state, new)
        rough = roughness(state, new, error)
        # The leapfrog's gain in energy. A step and its reverse are alike usual or not, which keeps the test fair.
        rise = stride.mul_(new["gradient"]).square_().sub_(kick.square_()).sum(1).div_(8).sub_(error)
        taken = ((rough <= _ROUGH) & (rise <= _UNSTABLE)) | (_log_chance(state, generator) < -rise)
        refused = ~taken
        if target.device.type != "cpu" or refused.any():  # a GPU must not be asked
            back = {name: state[name] for name in ("position", "gradient", "lp")} | {
                "momentum": -new["momentum"]
            }
            new |= {name: _either(refused, x, new[name]) for name, x in back.items()}
        refusals = torch.add(refused, state["refusals"], alpha=_MEMORY)
        brake = torch.where(refused & (refusals > _STUCK), brake * _BRAKING, brake * RELEASE)
        return new | {
            "roughness": rough,
            "refusals": refusals,
            "divergences": state["divergences"] + (brake < HARDEST_BRAKE),
            "brake": brake.clamp(HARDEST_BRAKE, 1.0),
            "noise": self._noise(target, kick.shape, generator),
        }

    def jump(self, state: State, target: Target, generator: torch.Generator) -> State:
        if not self._guarded(target) or (mirrored := target.mirrored(state["position"], generator)) is None:
            return state
        new = evaluated({"position": mirrored[0], "momentum": state["momentum"] * mirrored[1]}, target)
        state = _offered(state, new, 0.0, generator)
        for _ in range(_EXCHANGES):
            if (exchanged := target.exchanged(state["position"], generator)) is None:
                break
            new = evaluated({"position": exchanged[0]}, target)
            # What is independent of the position, and so may stay, is the momentum after half of the next kick.
            half = self._stride(state) * state["brake"].unsqueeze(1) / 2
            new["momentum"] = torch.addcmul(state["momentum"], half, state["gradient"] - new["gradient"])
            state = _offered(state, new, exchanged[1], generator)
        return state

    def _guarded(self, target: Target) -> bool:
        """Metropolis tests need exact densities, and a user's fixed step asks for the plain algorithm."""
        return self.step_size is None and not target.minibatched

    def _noise(self, target: Target, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Momentum that adds up many steps' noise is normal whatever that is, and random bytes cost a fifth."""
        if self.friction > _LOW_FRICTION or target.device.type != "cpu":
            return super()._noise(target, shape, generator)
        words = torch.empty(-(-shape.numel() // 8), dtype=torch.int64, device="cpu").random_(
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
        # Heat from rough gradients leaves only by friction, and few coordinates have little room for it.
        tolerated = 2.5 * math.sqrt(self._refreshed * min(1.0, target.size / _AMPLE_SIZE))
        step = (
            0.35 if target.minibatched else 0.5
        )  # only exact gradients have the Metropolis test behind them
        return Limits(curvature=1.0, step=step, roughness=tolerated)  # stable up to a curvature of 4

    def _noise_allowed(self) -> float:
        return 0.07 * self._refreshed  # the share by which the stiffest direction may widen

    def _noisy_curvature(self, batches: float) -> float:
        # The errors of a pass's batches sum to zero. An oscillation of curvature c that is slower than a pass
        # therefore feels only the share (c batches² / 12 + friction batches / 3) of their variance.
        independent = self._noise_allowed() / (batches - 1)
        a, b = batches**2 / 12, self.friction * batches / 3
        return max(independent, (math.sqrt(b**2 + 4 * a * independent) - b) / (2 * a))


def _offered(state: State, new: State, log_ratio: Tensor | float, generator: torch.Generator) -> State:
    """The state after a Metropolis–Hastings test of each chain's `new` entries."""
    taken = _log_chance(state, generator) < new["lp"] - state["lp"] + log_ratio
    return state | {name: _either(taken, x, state[name]) for name, x in new.items()}


def _log_chance(state: State, generator: torch.Generator) -> Tensor:
    lp = state["lp"]
    return torch.rand(lp.shape, generator=generator, dtype=lp.dtype, device=lp.device).log_()


def _either(first: Tensor, one: Tensor, other: Tensor) -> Tensor:
    """Each chain's part of `one` where `first` holds, and else of the `other`."""
    return torch.where(first.view(-1, *[1] * (one.dim() - 1)), one, other)
