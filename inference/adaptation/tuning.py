"""Step sizes for the Langevin samplers, which have no acceptance rate to tune by.

A coordinate's *stride* is its site's *step*, over the root of its mean squared gradient. Two measurements set
the steps during warm-up:

- **Stiffness.** A power iteration on differences of gradients follows each chain's stiffest direction. A site's
  step shrinks with its share of that direction's curvature, and grows otherwise. A scalar such as the length
  scale therefore moves as fast as its own curvature allows, not at the pace of thousands of coefficients.
- **Roughness.** Over each step, the change in log density is compared with the trapezoid rule on the gradients.
  They agree for any Gaussian; the kinks of a threshold or a ReLU part them and heat the chain. That error grows
  as size × step³, so it sets a ceiling on each site's step that falls with the cube root of its size.

Steps and mean squares have a leading axis of the target's fits.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyrogrove.inference.backend import State, gradient_at
from pyrogrove.inference.targets import Target
from pyrogrove.models.sites import site_sizes

MEASURE_EVERY = 3  # steps from one call of `tune` to the next
_FIRST_STEP = 0.03


class Limits(NamedTuple):
    """What a sampler tolerates: curvature and step in units of strides, and the trapezoid rule's error."""

    curvature: float | Tensor
    step: float
    roughness: float


def start_tuning(target: Target, gradient: Tensor, precondition: bool, generator: torch.Generator) -> State:
    """Cautious strides from the first gradients. Without `precondition`, all coordinates share one."""
    sizes = torch.tensor(_sizes(target, precondition), device=target.device)
    weight = sizes.to(target.dtype) ** (1 / 3)
    state = {
        "site": torch.repeat_interleave(sizes, output_size=target.size),
        "share": weight / weight.sum(),
        "step": torch.full_like(weight, _FIRST_STEP).repeat(target.fits, 1),
        "ceiling": (_FIRST_STEP * weight.max() / weight).repeat(target.fits, 1),
        "square": target.mean_by_fit(gradient.square()).nan_to_num(1.0, 1.0).clamp(min=1.0),
        "probe": torch.nn.functional.normalize(target.noise(gradient.shape, generator), dim=1),
    }
    return state | _strides(state, target, precondition)


def tune(state: State, target: Target, t: int, warmup: int, limits: Limits, precondition: bool) -> State:
    """The state with its strides updated. Its gradient was taken at its position, on its rows."""
    pace = min(1.0, 0.15 + 2 * (1 - t / warmup) ** 2)  # late updates average rather than follow
    square = target.mean_by_fit(state["gradient"].square().nan_to_num(0.0, 0.0))
    square = torch.lerp(state["square"], square, max(0.03 * pace, 1 / (3 + t / 16)))

    stride, probe = state["stride"], state["probe"]
    moved = gradient_at(torch.addcmul(state["position"], stride, probe), state, target)[1]
    pushed = ((state["gradient"] - moved) * stride).nan_to_num(1e3, 1e3, -1e3).clamp(-1e6, 1e6)
    curvature = pushed.norm(dim=1, keepdim=True)
    probe = torch.where(curvature > 0, pushed / curvature, probe)
    load = target.mean_by_fit((probe * (curvature / limits.curvature)).square())
    # Summed slice by slice: a scattered sum has no fixed order on a GPU, and the draws would not repeat.
    load = torch.stack([x.sum(1) for x in load.split(_sizes(target, precondition), 1)], 1) / state["share"]
    step = state["step"] * torch.exp(0.06 * pace * (1 - load.clamp(max=8.0)))

    # A chain that is braking would be rougher at full stride, by this power.
    load = (state["roughness"].square() / state["brake"] ** 3).nan_to_num(10.0).clamp(max=20.0)
    load = target.mean_by_fit(load).unsqueeze(1)
    ceiling = state["ceiling"] * torch.exp(0.03 * pace * (1 - load))
    ceiling = ceiling / (ceiling.amin(1, keepdim=True) / limits.step).clamp(min=1.0)
    step = torch.minimum(step, ceiling).clamp(max=limits.step)
    state = state | {"square": square, "probe": probe, "ceiling": ceiling, "step": step}
    return state | _strides(state, target, precondition)


def trapezoid_error(before: State, after: State) -> Tensor:
    """Over one step on exact gradients, the gain in log density that the gradients do not account for."""
    work = (before["gradient"] + after["gradient"]).mul_(after["position"] - before["position"]).sum(1)
    return torch.sub(after["lp"] - before["lp"], work, alpha=0.5)


def roughness(before: State, after: State, error: Tensor) -> Tensor:
    """The size of that `error`, as a multiple of what is tolerated."""
    rounding = after["lp"].abs().mul_(2 * torch.finfo(error.dtype).eps)
    return error.abs().div_(rounding.add_(before["tolerance"]))


def _sizes(target: Target, precondition: bool) -> list[int]:
    return site_sizes(target.sites) if precondition else [target.size]


def _strides(state: State, target: Target, precondition: bool) -> State:
    square = state["square"] if precondition else state["square"].amax(1, keepdim=True)
    strides = state["step"].index_select(1, state["site"]) * (square + 1e-30).rsqrt()
    return {"stride": target.for_chains(strides, len(state["probe"]))}
