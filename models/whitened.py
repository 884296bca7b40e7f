"""The form that the zoo's differentiable models share."""

from abc import ABC, abstractmethod
from typing import Any

import pyro
import torch
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from pyrogrove.models.likelihoods import Latent, Likelihood
from pyrogrove.models.sites import Sites, Start, gradient_in_sites, sample_site


class WhitenedModel(ABC):
    """A Pyro program whose latent sites are all standard normal.

    A subclass lists its sites and writes its predictor. Calling the model runs the Pyro program;
    `log_likelihood` is the same mathematics for many chains at once, without tracing.
    """

    likelihood: Likelihood

    @abstractmethod
    def predictor_sites(self) -> Sites:
        """List the sites that `predictor` reads.

        Returns
        -------
        dict of str to dict
            Each site's named axes, as ``{name: {axis: length}}``. A scalar has no axes.
        """

    @abstractmethod
    def predictor(self, latent: Latent, *inputs: Any) -> Tensor:
        """Compute the predictor for all chains at once.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The value of each site, with the shape (chains, *site).
        *inputs : Tensor or Images
            The model's inputs, each with one entry for each row.

        Returns
        -------
        Tensor of shape (chains, rows, outputs)
            The predictor, which the likelihood turns into the outcome's distribution.
        """

    @property
    def sites(self) -> Sites:
        """Every latent site, the likelihood's included."""
        return self.predictor_sites() | self.likelihood.site_axes

    def log_likelihood(self, latent: Latent, *inputs: Any, y: Tensor) -> Tensor:
        """Compute the log density of each row.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The value of each site, with the shape (chains, *site).
        *inputs : Tensor or Images
            The model's inputs, each with one entry for each row.
        y : Tensor of shape (rows,)
            The outcomes.

        Returns
        -------
        Tensor of shape (chains, rows)
            The log densities.
        """
        return self.likelihood.log_prob(self.predictor(latent, *inputs), latent, y)

    def likelihood_gradient(
        self, position: Tensor, *inputs: Any, y: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Compute each chain's log-likelihood and its gradient.

        Parameters
        ----------
        position : Tensor of shape (chains, size)
            The sites, laid end to end.
        *inputs : Tensor or Images
            The model's inputs, each with one entry for each row.
        y : Tensor of shape (rows,)
            The outcomes.
        weights : Tensor of shape (rows,), default=None
            How many times each row counts. By default each counts once.

        Returns
        -------
        value, gradient : Tensor
            The shapes are (chains,) and (chains, size).
        """

        def total(latent: Latent) -> Tensor:
            by_row = self.log_likelihood(latent, *inputs, y=y)
            return (by_row if weights is None else by_row * weights).sum(-1)

        return gradient_in_sites(total, position, self.sites)

    def check_sites(self, latent: Latent, *inputs: Any, y: Tensor) -> None:
        """Internal: refuse a model that samples, scores or observes anything that the fast path would pass over."""
        if shared := self.predictor_sites().keys() & self.likelihood.site_axes.keys():
            raise ValueError(f"The model and its likelihood both have the site {min(shared)!r}. Rename one.")
        with torch.random.fork_rng([y.device] if y.is_cuda else []), pyro.poutine.block(), torch.no_grad():
            if type(self).__call__ is WhitenedModel.__call__:
                trace = pyro.poutine.trace(self.log_likelihood).get_trace(latent, *inputs, y=y)
            else:
                trace = pyro.poutine.trace(self).get_trace(*inputs, y=y)
        random = {
            name
            for name, site in prune_subsample_sites(trace).nodes.items()
            if site["type"] == "sample" and not (site["infer"] or {}).get("_deterministic")
        }
        if unlisted := random - {*self.sites, "y"}:
            raise ValueError(
                f"{type(self).__name__} has the site {min(unlisted)!r}, which `predictor_sites` does not list. "
                "List it there as a standard normal and read it from `latent`, or sample with `TracedTarget`."
            )

    @property
    def mirrors(self) -> int:
        """Internal: in how many ways `mirror` can turn the sites."""
        return 0

    def mirror(self, latent: Latent, signs: Latent, which: Tensor) -> None:
        """Internal: move each chain's sites, in place, to where they may fit as well, though no path leads there.

        The move `which` (chains,) must undo itself and keep volumes. It sets `signs` to -1 where it negates a site.
        """
        raise NotImplementedError

    def initialise(self, latent: Latent, inputs: tuple[Any, ...], y: Tensor) -> None:
        """Internal: move random starting sites, in place, where chains could not find their way from those."""
        return

    def _starts(self, inputs: tuple[Any, ...], y: Tensor | None) -> dict[str, Start]:
        """Return where Pyro's autoguides begin, for sites near whose zero the predictor has no gradient."""
        return {}

    def __call__(self, *inputs: Any, y: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
        """Run the Pyro program.

        Parameters
        ----------
        *inputs : Tensor or Images
            The model's inputs, each with one entry for each row.
        y : Tensor of shape (rows,), default=None
            The observed outcomes. Without them, the program samples outcomes.
        rows : Tensor of int, default=None
            A minibatch, whose likelihood is scaled up to all the rows.

        Returns
        -------
        Tensor
            The outcomes.
        """
        zero = torch.zeros((), dtype=inputs[0].dtype, device=inputs[0].device)
        shapes = {name: tuple(axes.values()) for name, axes in self.sites.items()}
        starts = self._starts(inputs, y)
        latent = {name: sample_site(name, shape, zero, starts.get(name)) for name, shape in shapes.items()}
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
            {name: flat[name].reshape(lead + shapes[name]) for name in self.likelihood.sites},
        )
        with pyro.plate("rows", size, subsample=rows, dim=-1):
            return pyro.sample("y", outcome, obs=y)
