"""Outcome distributions, equation (1) of Wu, Wu and Kang (2025).

A predictor has the shape (..., rows, outputs). Each likelihood states its distribution for Pyro and the same
log density as a few tensor operations, which is what the fast path evaluates.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

Latent = Mapping[str, Tensor]
LOG_NOISE_CENTRE = math.log(0.5)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Likelihood(ABC):
    """The distribution of an outcome given its predictor."""

    #: Scalar, standard normal latent sites that this likelihood adds to a model.
    sites: ClassVar[tuple[str, ...]] = ()
    #: The size of a predictor that explains most of the outcome, which is where a model centres its scale.
    typical_scale: ClassVar[float] = 1.0

    @property
    def outputs(self) -> int:
        """The length of the predictor's last axis."""
        return 1

    @abstractmethod
    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        """The outcome's distribution, with the batch shape (..., rows)."""

    @abstractmethod
    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """The log density of each row, (..., rows)."""

    @abstractmethod
    def mean(self, predictor: Tensor) -> Tensor:
        """The expected outcome (..., rows), or the class probabilities (..., rows, classes)."""


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """A standardised continuous outcome with unknown noise: log σ ~ N(log 0.5, 1)."""

    sites: ClassVar[tuple[str, ...]] = ("noise_z",)

    def log_noise(self, latent: Latent) -> Tensor:
        """log σ, in deviations of the outcome."""
        return latent["noise_z"] + LOG_NOISE_CENTRE

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Normal(predictor.squeeze(-1), self.log_noise(latent).exp().unsqueeze(-1))

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        log_noise = self.log_noise(latent).unsqueeze(-1)
        error = (predictor.squeeze(-1) - y) / log_noise.exp()
        return torch.addcmul(-LOG_ROOT_TWO_PI - log_noise, error, error, value=-0.5)

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor.squeeze(-1)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Two classes, coded 0.0 and 1.0, with a "logit" or "probit" link."""

    link: str = "logit"
    typical_scale: ClassVar[float] = 8.0

    def __post_init__(self) -> None:
        if self.link not in ("logit", "probit"):
            raise ValueError(f"link must be 'logit' or 'probit'; got {self.link!r}.")

    def _log_cdf(self, x: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(x) if self.link == "logit" else torch.special.log_ndtr(x)

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        x = predictor.squeeze(-1)
        return dist.Bernoulli(logits=self._log_cdf(x) - self._log_cdf(-x))

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        return self._log_cdf(predictor.squeeze(-1) * (2 * y - 1))

    def mean(self, predictor: Tensor) -> Tensor:
        return self._log_cdf(torch.cat([-predictor, predictor], -1)).exp()


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Classes coded 0 to `classes` - 1, with a softmax link."""

    classes: int
    typical_scale: ClassVar[float] = 8.0

    @property
    def outputs(self) -> int:
        return self.classes

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Categorical(logits=predictor)

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        chosen = y.long().expand(predictor.shape[:-1]).unsqueeze(-1)
        return predictor.log_softmax(-1).gather(-1, chosen).squeeze(-1)

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor.softmax(-1)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts with a log link; a predictor of zero gives the rate `baseline`."""

    baseline: float = 1.0
    typical_scale: ClassVar[float] = 0.5

    def _log_rate(self, predictor: Tensor) -> Tensor:
        return predictor.squeeze(-1) + math.log(self.baseline)

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Poisson(self.mean(predictor))

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        log_rate = self._log_rate(predictor)
        return y * log_rate - log_rate.exp() - torch.lgamma(y + 1)

    def mean(self, predictor: Tensor) -> Tensor:
        return self._log_rate(predictor).exp()
