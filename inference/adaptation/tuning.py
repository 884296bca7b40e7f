"""Step sizes for the Langevin samplers, which have no acceptance rate to tune by.

A coordinate's step size is its site's *scale* divided by the root of its mean squared gradient, as in RMSProp. Two
measurements set the scales during warm-up:

- **Curvature.** A power iteration on differences of gradients follows each chain's stiffest direction. A site's scale
  shrinks with its share of that direction's curvature, and grows otherwise. A scalar such as the length scale therefore
  moves as fast as its own curvature allows, and not as slowly as thousands of coefficients do.
- **Integration error.** Over each step, the change in log density is compared with the trapezoid rule on the gradients.
  The two agree for any Gaussian, but not at the kinks of a threshold or a ReLU, where the error heats the chain. It
  grows as size × scale³, so it sets a ceiling on each site's scale that falls with the cube root of the site's size.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pyrogrove.inference.backend import evaluated
from pyrogrove.inference.state import State, saved_as
from pyrogrove.inference.targets import Target
from pyrogrove.models.sites import site_sizes

_FIRST_SCALE = 0.03


class Limits(NamedTuple):
    """Limits on the curvature times the squared step size, on a site's scale, and on the integration error.

    `energy` limits the standard deviation of a step's error in energy on a Gaussian, which is scale³ √size / 4.
    """

    curvature: float | Tensor
    scale: float
    error: float
    energy: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What warm-up has learnt about the step sizes. The chains that sample one data set learn together.

    Attributes
    ----------
    site, share
        The site of each coordinate (size,), and the share of the tolerated curvature that each site may use (sites,).
    scale, ceiling
        Each site's scale, and the limit that the integration error sets on it, both (data sets, sites).
    mean_square
        The moving average of the squared gradient, (data sets, size).
    direction
        The power iteration's estimate of each chain's stiffest direction, (chains, size).
    """

    site: Tensor
    share: Tensor
    scale: Tensor = saved_as("step")
    ceiling: Tensor
    mean_square: Tensor = saved_as("square")
    direction: Tensor = saved_as("probe")

    @classmethod
    def cautious(cls, target: Target, gradient: Tensor, precondition: bool, generator: Generator) -> "Tuning":
        """Start from the first gradients. Without `precondition`, all coordinates count as one site."""
        blocks = site_sizes(target.sites) if precondition else [target.size]
        sizes = torch.tensor(blocks, device=target.device)
        weight = sizes.to(target.dtype) ** (1 / 3)
        return cls(
            site=torch.repeat_interleave(sizes, output_size=target.size),
            share=weight / weight.sum(),
            scale=torch.full_like(weight, _FIRST_SCALE).repeat(target.data_sets, 1),
            ceiling=(_FIRST_SCALE * weight.max() / weight).repeat(target.data_sets, 1),
            mean_square=target.mean_by_data_set(gradient.square()).nan_to_num(1.0, 1.0).clamp(min=1.0),
            direction=torch.nn.functional.normalize(target.noise(gradient.shape, generator), dim=1),
        )

    def step_size(self, target: Target, precondition: bool) -> Tensor:
        """Return the step size of each coordinate, in a shape that broadcasts against (chains, size)."""
        square = self.mean_square if precondition else self.mean_square.amax(1, keepdim=True)
        by_data_set = self.scale.index_select(1, self.site) * (square + 1e-30).rsqrt()
        return target.for_chains(by_data_set, len(self.direction))

    def updated(
        self,
        state: State,
        step_size: Tensor,
        error: Tensor,
        target: Target,
        t: int,
        warmup: int,
        limits: Limits,
    ) -> "Tuning":
        """Learn from step `t`, whose squared integration `error` (chains,) is 1 where it is just tolerated."""
        rate = min(1.0, 0.15 + 2 * (1 - t / warmup) ** 2)  # late updates average rather than follow
        square = target.mean_by_data_set(state.gradient.square().nan_to_num(0.0, 0.0))
        square = torch.lerp(self.mean_square, square, max(0.03 * rate, 1 / (3 + t / 16)))

        moved = evaluated(state, target, position=torch.addcmul(state.position, step_size, self.direction))
        product = ((state.gradient - moved.gradient) * step_size).nan_to_num(1e3, 1e3, -1e3).clamp(-1e6, 1e6)
        curvature = product.norm(dim=1, keepdim=True)
        direction = torch.where(curvature > 0, product / curvature, self.direction)
        load = target.mean_by_data_set((direction * (curvature / limits.curvature)).square())
        # A scattered sum has no fixed order on a GPU, and the draws would not repeat. So each site is summed apart.
        sizes = site_sizes(target.sites) if len(self.share) > 1 else [target.size]
        load = torch.stack([x.sum(1) for x in load.split(sizes, 1)], 1) / self.share
        scale = self.scale * torch.exp(0.06 * rate * (1 - load.clamp(max=8.0)))

        load = target.mean_by_data_set(error.nan_to_num(10.0).clamp(max=20.0)).unsqueeze(1)
        ceiling = self.ceiling * torch.exp(0.03 * rate * (1 - load))
        ceiling = ceiling / (ceiling.amin(1, keepdim=True) / limits.scale).clamp(min=1.0)
        longest = [min(limits.scale, (4 * limits.energy / math.sqrt(size or 1)) ** (1 / 3)) for size in sizes]
        scale = torch.minimum(scale, ceiling).minimum(scale.new_tensor(longest))
        return replace(self, scale=scale, ceiling=ceiling, mean_square=square, direction=direction)


def integration_error(before: State, after: State, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain in log density over one step that the trapezoid rule on the gradients does not account for.

    The second result is the size of that error, as a multiple of the `tolerance` plus what rounding can explain.
    """
    integral = (before.gradient + after.gradient).mul_(after.position - before.position).sum(1)
    error = torch.sub(after.lp - before.lp, integral, alpha=0.5)
    rounding = after.lp.abs().mul_(2 * torch.finfo(error.dtype).eps)
    return error, error.abs().div_(rounding.add_(tolerance))
