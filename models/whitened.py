"""The form that the zoo's differentiable models share."""

from abc import ABC, abstractmethod
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent, Likelihood

#: Site name -> its named axes and their lengths, in order. A scalar has none.
Sites = dict[str, dict[str, int]]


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
