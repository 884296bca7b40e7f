"""The form that the zoo's differentiable models share."""

import math
from abc import ABC, abstractmethod
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent, Likelihood

#: Site name -> its named axes and their lengths, in order. A scalar has none.
Sites = dict[str, dict[str, int]]


def site_sizes(sites: Sites) -> list[int]:
    """The number of values in each site."""
    return [math.prod(axes.values()) for axes in sites.values()]


def split_sites(position: Tensor, sites: Sites) -> dict[str, Tensor]:
    """Views of each site, (..., *site), in vectors (..., size) that hold them end to end."""
    lead, parts = position.shape[:-1], position.split(site_sizes(sites), dim=-1)
    return {
        name: x.view((*lead, *axes.values())) for (name, axes), x in zip(sites.items(), parts, strict=True)
    }


class WhitenedModel(ABC):
    """A Pyro program whose latent sites are all standard normal.

    A subclass lists its sites and writes its predictor. Calling the model runs the Pyro program;
    `log_likelihood` is the same mathematics for many chains at once, without tracing.
    """

    likelihood: Likelihood

    @abstractmethod
    def predictor_sites(self) -> Sites:
        """The sites that `predictor` reads."""

    @abstractmethod
    def predictor(self, latent: Latent, *inputs: Any) -> Tensor:
        """Map sites of shape (chains, *site) and the inputs to (chains, rows, outputs)."""

    @property
    def sites(self) -> Sites:
        """Every latent site, the likelihood's included."""
        return self.predictor_sites() | {name: {} for name in self.likelihood.sites}

    def log_likelihood(self, latent: Latent, *inputs: Any, y: Tensor) -> Tensor:
        """The log density of each row, (chains, rows)."""
        return self.likelihood.log_prob(self.predictor(latent, *inputs), latent, y)

    def likelihood_gradient(self, position: Tensor, *inputs: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each chain's log-likelihood and its gradient, at the sites laid end to end in (chains, size)."""
        latent = {
            name: site.requires_grad_() for name, site in split_sites(position.detach(), self.sites).items()
        }
        with torch.enable_grad():
            value = self.log_likelihood(latent, *inputs, y=y)
        grads = torch.autograd.grad(value, list(latent.values()), torch.ones_like(value))
        return value.detach().sum(-1), torch.cat([grad.reshape(len(position), -1) for grad in grads], dim=1)

    def __call__(self, *inputs: Any, y: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
        """Run the Pyro program. `rows` picks a minibatch, whose likelihood is scaled up to all the rows."""
        zero = torch.zeros((), dtype=inputs[0].dtype, device=inputs[0].device)
        shapes = {name: tuple(axes.values()) for name, axes in self.sites.items()}
        latent = {
            name: pyro.sample(name, dist.Normal(zero, 1.0).expand(shape).to_event(len(shape)))
            for name, shape in shapes.items()
        }
        # Vectorised particles and predictive draws arrive as leading axes; the predictor takes exactly one.
        lead = torch.broadcast_shapes(*(x.shape[: x.dim() - len(shapes[k])] for k, x in latent.items()))
        flat = {k: x.expand(lead + shapes[k]).reshape(-1, *shapes[k]) for k, x in latent.items()}
        size = len(inputs[0])
        if rows is not None:
            inputs, y = tuple(x[rows] for x in inputs), None if y is None else y[rows]
        predictor = self.predictor(flat, *inputs)
        if lead and lead[-1] == 1:  # that axis is the place kept free for the plate of rows
            lead = lead[:-1]
        outcome = self.likelihood.distribution(
            predictor.reshape(lead + predictor.shape[1:]),
            {name: flat[name].reshape(lead) for name in self.likelihood.sites},
        )
        with pyro.plate("rows", size, subsample=rows, dim=-1):
            return pyro.sample("y", outcome, obs=y)
