"""Step sizes for the Langevin samplers, which have no acceptance rate to tune by.

A coordinate's *stride* is its site's *step*, over the root of its mean squared gradient. Two measurements, each
one extra gradient, take turns during warm-up:

- **Stiffness.** A power iteration on differences of gradients follows each chain's stiffest direction. A site's
  step shrinks with its share of that direction's curvature, and grows otherwise. A scalar such as the length
  scale therefore moves as fast as its own curvature allows, not at the pace of thousands of coefficients.
- **Roughness.** Over one move, the change in log density is compared with the trapezoid rule on the gradients.
  They agree for any Gaussian; the kinks of a threshold or a ReLU part them and heat the chain. That error grows
  as size × step³, so it sets a ceiling on each site's step that falls with the cube root of its size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyrogrove.inference.backend import State
from pyrogrove.inference.targets import Target

_MEASURE_EVERY = 3
_FIRST_STEP = 0.03


class Limits(NamedTuple):
    """What a sampler tolerates: curvature and step in units of strides, and the trapezoid rule's error."""

    curvature: float
    step: float
    roughness: float


def start_tuning(target: Target, gradient: Tensor, precondition: bool, generator: torch.Generator) -> State:
    """Cautious strides from the first gradients. Without `precondition`, all coordinates share one."""
    sizes = torch.tensor(target.site_sizes if precondition else [target.size], device=target.device)
    weight = sizes.to(target.dtype) ** (1 / 3)
    state = {
        "site": torch.repeat_interleave(sizes, output_size=target.size),
        "share": weight / weight.sum(),
        "step": torch.full_like(weight, _FIRST_STEP),
        "ceiling": _FIRST_STEP * weight.max() / weight,
        "square": gradient.square().mean(0).nan_to_num(1.0, 1.0).clamp(min=1.0),
        "probe": torch.nn.functional.normalize(target.noise(gradient.shape, generator), dim=1),
    }
    return state | _strides(state, precondition)


def tune(
    state: State,
    target: Target,
    rows: Tensor | None,
    t: int,
    warmup: int,
    limits: Limits,
    precondition: bool,
    generator: torch.Generator,
) -> State:
    """The state with its strides updated. Its "lp" and "gradient" were taken at its position, on `rows`."""
    if t % _MEASURE_EVERY:
        return state
    pace = min(1.0, 0.15 + 2 * (1 - t / warmup) ** 2)  # late updates average rather than follow
    square = state["gradient"].square().nan_to_num(0.0, 0.0).mean(0)
    state = state | {"square": torch.lerp(state["square"], square, max(0.03 * pace, 1 / (3 + t / 16)))}
    if t // _MEASURE_EVERY % 2:
        state |= _by_stiffness(state, target, rows, limits, pace)
    else:
        state |= _by_roughness(state, target, rows, limits, pace, generator)
    state["step"] = torch.minimum(state["step"], state["ceiling"]).clamp(max=limits.step)
    return state | _strides(state, precondition)


def _by_stiffness(state: State, target: Target, rows: Tensor | None, limits: Limits, pace: float) -> State:
    stride, probe = state["stride"], state["probe"]
    moved = target.value_and_gradient(torch.addcmul(state["position"], stride, probe), rows)[1]
    pushed = ((state["gradient"] - moved) * stride).nan_to_num(1e3, 1e3, -1e3).clamp(-1e6, 1e6)
    curvature = pushed.norm(dim=1, keepdim=True)
    probe = torch.where(curvature > 0, pushed / curvature, probe)
    load = (probe * (curvature / limits.curvature)).square().mean(0)
    load = torch.zeros_like(state["step"]).index_add_(0, state["site"], load) / state["share"]
    return {"probe": probe, "step": state["step"] * torch.exp(0.1 * pace * (1 - load.clamp(max=6.0)))}


def _by_roughness(
    state: State, target: Target, rows: Tensor | None, limits: Limits, pace: float, generator: torch.Generator
) -> State:
    move = state["stride"] * target.noise(state["position"].shape, generator)
    value, gradient = target.value_and_gradient(state["position"] + move, rows)
    error = value - state["lp"] - 0.5 * torch.linalg.vecdot(state["gradient"] + gradient, move)
    rounding = 2 * torch.finfo(target.dtype).eps * state["lp"].abs()
    load = (error / (limits.roughness + rounding)).square().nan_to_num(10.0).clamp(max=10.0).mean()
    ceiling = state["ceiling"] * torch.exp(0.06 * pace * (1 - load))
    return {"ceiling": ceiling / (ceiling.min() / limits.step).clamp(min=1.0)}


def _strides(state: State, precondition: bool) -> State:
    square = state["square"] if precondition else state["square"].max()
    return {"stride": state["step"][state["site"]] * (square + 1e-30).rsqrt()}
