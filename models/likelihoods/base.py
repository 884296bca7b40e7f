"""The likelihood contract: all that the package asks about an outcome, answered from its distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import optimize
from torch import Tensor

from pyrogrove.models.defaults import torch_defaults
from pyrogrove.models.likelihoods import distributions
from pyrogrove.models.likelihoods.checks import regression_outcome
from pyrogrove.models.sites import Sites

Latent = Mapping[str, Tensor]

#: These hold for one distribution only. A subclass may state another, so it inherits none of them.
_NOT_INHERITED = ("recover", "log_prob_without_predictors", "gauss_newton", "doubts")
_INTERCEPT_DEVIATION = 10.0


class Doubt(NamedTuple):
    """Something about an outcome that its family describes poorly."""

    kind: str
    text: str
    facts: dict[str, float]


class Likelihood(ABC):
    """The distribution of an outcome given its predictor. A subclass needs only `distribution`.

    Density, mean, intervals, simulation and leave-one-out follow from that. A predictor has the shape
    (..., rows, outputs), and each of the likelihood's own sites the shape (..., *site). An outcome that may be
    any real number is standardised before the likelihood sees it, and any other is left as it is.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> from pyrogrove.models import Likelihood
    >>> class Laplace(Likelihood):
    ...     sites = ("spread_z",)
    ...
    ...     def distribution(self, predictor, latent):
    ...         return dist.Laplace(predictor[..., 0], 0.5 * latent["spread_z"].exp()[..., None])
    """

    #: The standard normal latents that it adds to a model: the names of scalars, or {name: {axis: length}}.
    sites: ClassVar[tuple[str, ...] | Sites] = ()
    #: The size of a predictor that explains most of the outcome, which is where a model centres its scale.
    typical_scale: ClassVar[float] = 1.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _NOT_INHERITED:
            if name not in vars(cls):
                setattr(cls, name, vars(Likelihood)[name])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    @property
    def outputs(self) -> int:
        """The length of the predictor's last axis."""
        return 1

    @property
    def site_axes(self) -> Sites:
        """Internal: `sites`, each with its axes."""
        return dict(self.sites) if isinstance(self.sites, Mapping) else {name: {} for name in self.sites}

    # The distribution, and what follows from it.

    @abstractmethod
    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        """The outcome's distribution, with the batch shape (..., rows)."""

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """The log density of each row, (..., rows)."""
        with dist.validation_enabled(False):  # it would read the device, and raise where a chain diverges
            return self.distribution(predictor, latent).log_prob(y.to(predictor.dtype))

    def mean(self, predictor: Tensor) -> Tensor:
        """The expected outcome (..., rows), or the class probabilities, where the sites play no part."""
        raise NotImplementedError(f"The mean of {self} needs its sites: call `expected`.")

    def expected(self, predictor: Tensor, latent: Latent) -> Tensor:
        """`mean` where a subclass states that, and otherwise the distribution's."""
        if type(self).mean is Likelihood.mean:
            return self.distribution(predictor, latent).mean
        return self.mean(predictor)

    def cdf(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """The probability of at most y, (..., rows). Where it is not implemented, quantiles are simulated."""
        return distributions.cdf(self.distribution(predictor, latent), y)

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        """Of each row's mixture over the draws in `predictor` (draws, rows, outputs): (rows, levels)."""
        centre, support = self.expected(predictor, latent), self.distribution(predictor, latent).support
        try:
            return distributions.solved_quantiles(
                lambda y: self.cdf(predictor, latent, y), centre, support, levels
            )
        except NotImplementedError:
            rows = (self.distribution(row, latent) for row in predictor.split(1, dim=1))
            return np.array([distributions.simulated_quantiles(row, levels) for row in rows])

    def simulate(self, predictor: Tensor, latent: Latent, rng: np.random.Generator) -> np.ndarray:
        """One outcome for each row, (..., rows)."""
        return distributions.simulate(self.distribution(predictor, latent), rng)

    # The outcome as the user gives it.

    def read(self, y: Any, rows: int) -> np.ndarray:
        """The outcome of so many rows as floats, or an error that names the first that it cannot take."""
        values, support = regression_outcome(y, rows), self._support
        if len(wrong := np.flatnonzero(~support.check(torch.tensor(values)).numpy())):
            what = "counts" if support is dist.constraints.nonnegative_integer else f"outcomes in {support}"
            raise ValueError(
                f"The family {type(self).__name__} needs {what}, but row {wrong[0]} holds {values[wrong[0]]:g}."
            )
        return values

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        """The offset and scale that are taken out of the outcome before this likelihood sees it."""
        return (float(y.mean()), float(y.std())) if self._support is dist.constraints.real else (0.0, 1.0)

    def suited_to(self, y: np.ndarray) -> Self:
        """The member of its family to fit to y, when the family is asked for by name."""
        return self

    def doubts(self, y: np.ndarray) -> tuple[Doubt, ...]:
        """What to warn of, in a fit to y and beside its selection."""
        return ()

    @torch_defaults()
    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An outcome that this family can fit, from a noisy `signal` of unit variance."""
        if self._support is dist.constraints.real:
            return signal
        predictor, latent = self.at_zero(len(signal))
        predictor[0, :, 0] = self.typical_scale * torch.tensor(signal)
        return self.simulate(predictor, latent, rng)[0]

    def at_zero(self, rows: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Internal: one draw in which the predictor and all sites are zero."""
        shapes = {name: (1, *axes.values()) for name, axes in self.site_axes.items()}
        latent = {
            name: torch.zeros(shape, dtype=torch.float64, device="cpu") for name, shape in shapes.items()
        }
        return torch.zeros(1, rows, self.outputs, dtype=torch.float64, device="cpu"), latent

    @torch_defaults()
    def probe(self) -> np.ndarray:
        """Internal: outcomes simulated at fixed values, by which a stopped run notices that the code has changed."""
        predictor, latent = self.at_zero(64)
        predictor += torch.linspace(-1, 1, predictor.numel()).view_as(predictor)
        return self.simulate(
            predictor, {name: x + 0.5 for name, x in latent.items()}, np.random.default_rng(0)
        )

    @property
    def _support(self) -> Any:
        return self.distribution(*self.at_zero(1)).support

    # What a fit keeps and says.

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        """Scalars to report for each draw, in the units of an outcome that was divided by `scale`."""
        return {}

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        """The predictor and sites, from `expected` and what else a fit has kept.

        A family that finds them from `expected` and its `parameters` spares its fits from keeping them.
        """
        return kept["predictor"], {name: kept[name] for name in self.sites}

    def contrasts(self, predictor: Any) -> Any:
        """The part of an array or tensor (..., outputs) on which effects are stated: its first output."""
        return predictor[..., :1]

    def effect_scale(self, classes: np.ndarray | None) -> str:
        """What effects act on, in words."""
        return "the predictor"

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Each outcome's log density given the other outcomes alone, which leave-one-out has to beat.

        This is the family's best fit of an intercept, so a well-chosen family does not pass for skill. It has
        seen each row, which errs against the model.
        """
        zero, sites = self.at_zero(1)
        sizes = [zero.numel(), *(site.numel() for site in sites.values())]

        def log_prob(theta: Tensor) -> Tensor:
            intercept, *parts = theta.split(sizes)
            latent = {name: x.view_as(sites[name]) for name, x in zip(sites, parts, strict=True)}
            predictor = _INTERCEPT_DEVIATION * intercept.expand(1, len(y), -1)
            return self.log_prob(predictor, latent, torch.tensor(y))[0]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            theta = torch.tensor(values, requires_grad=True)
            with torch.enable_grad():
                loss = theta @ theta / 2 - log_prob(theta).sum()
            return loss.item(), torch.autograd.grad(loss, theta)[0].numpy()

        best = optimize.minimize(objective, np.zeros(sum(sizes)), jac=True, method="BFGS").x
        return log_prob(torch.tensor(best)).numpy()

    def gauss_newton(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: M (rows or 1, outputs, outputs) and r, where MᵀM and Mᵀr are a row's curvature and slope.

        Both are of the negative log density, in the predictor (rows, outputs).
        """
        raise ValueError(f"The evidence method takes a Gaussian, logit or softmax likelihood; got {self}.")
