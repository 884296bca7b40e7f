"""Standard normal latent sites: in a Pyro program, and laid end to end in one vector."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import AffineTransform, biject_to, constraints, transform_to

#: Site name -> its named axes and their lengths, in order. A scalar has none.
Sites = dict[str, dict[str, int]]
Start = Callable[[], Tensor]


def site_sizes(sites: Sites) -> list[int]:
    """Return the number of values in each site."""
    return [math.prod(axes.values()) for axes in sites.values()]


def split_sites(position: Tensor, sites: Sites) -> dict[str, Tensor]:
    """Return views of each site, (..., *site), in vectors (..., size) that hold them end to end."""
    lead, parts = position.shape[:-1], position.split(site_sizes(sites), dim=-1)
    return {
        name: x.view((*lead, *axes.values())) for (name, axes), x in zip(sites.items(), parts, strict=True)
    }


def gradient_in_sites(
    function: Callable[[dict[str, Tensor]], Tensor], position: Tensor, sites: Sites
) -> tuple[Tensor, Tensor]:
    """Return a function of the sites that gives one number a chain, and its gradient in `position` (chains, size)."""
    latent = {name: site.requires_grad_() for name, site in split_sites(position.detach(), sites).items()}
    with torch.enable_grad():
        value = function(latent)
    grads = torch.autograd.grad(value, list(latent.values()), torch.ones_like(value), materialize_grads=True)
    return value.detach(), torch.cat([grad.reshape(len(position), -1) for grad in grads], dim=1)


def sample_site(name: str, shape: Sequence[int], zero: Tensor, start: Start | None = None) -> Tensor:
    """Sample a standard normal site, on the device and in the precision of the scalar `zero`.

    Pyro's autoguides begin at `start()`, which nothing else calls; without it, at or near zero.
    """
    normal = dist.Normal(zero, 1.0).expand(shape).to_event(len(shape))
    return pyro.sample(name, normal if start is None else StandardNormal(normal, start))


def typical_draw(shape: Sequence[int]) -> Tensor:
    """Return one standard normal draw, the same at every call."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")


class StandardNormal(dist.TransformedDistribution):
    """A standard normal that gives Pyro another starting point than zero. Values and density are unchanged.

    `init_to_feasible` starts at the image of zero under `transform_to(support)`, and `init_to_median` defers to it
    for a distribution that is not a plain product, as this one is not by its type. `pyro.render_model` shows the name.
    """

    def __init__(self, normal: dist.TorchDistribution, start: Start) -> None:
        self._support = _RealWithStart(normal.event_dim, start)
        super().__init__(normal, [])

    def expand(self, batch_shape: Any, _instance: Any = None) -> "StandardNormal":
        return StandardNormal(self.base_dist.expand(batch_shape), self._support.start)

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance


class _RealWithStart(constraints.independent):
    """All real arrays."""

    def __init__(self, event_dim: int, start: Start) -> None:
        super().__init__(constraints.real, event_dim)
        self.start = start

    def __reduce__(self) -> tuple[Any, ...]:
        """A guide that is pickled has started already, and must not take the data along."""
        return constraints.independent, (constraints.real, self.event_dim)


transform_to.register(
    _RealWithStart, lambda support: AffineTransform(support.start(), 1.0, event_dim=support.event_dim)
)
biject_to.register(
    _RealWithStart, lambda support: biject_to(constraints.independent(constraints.real, support.event_dim))
)
