"""Two classes."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood
from pyrogrove.models.likelihoods.categorical import LEAST_PROBABILITY, log_share_among_others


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
        return dist.Bernoulli(logits=x if self.link == "logit" else self._log_cdf(x) - self._log_cdf(-x))

    def mean(self, predictor: Tensor) -> Tensor:
        return self._log_cdf(torch.cat([-predictor, predictor], -1)).exp()

    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (signal > np.median(signal)).astype(int)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        # From the rarer class, whose probability has not been rounded to one.
        rarer, which = expected.clamp(min=LEAST_PROBABILITY).min(-1, keepdim=True)
        inverse = torch.logit if self.link == "logit" else torch.special.ndtri
        return inverse(rarer) * (2 * which - 1), {}

    def effect_scale(self, classes: np.ndarray | None) -> str:
        label = 1 if classes is None else classes[1]
        return f"the {'probit' if self.link == 'probit' else 'log odds'} of “{label}”"

    def events(self, y: np.ndarray) -> float:
        return np.unique(y, return_counts=True)[1].min()

    def signal_spread(self, y: np.ndarray) -> float:
        return 1.5 * math.sqrt(self.residual_variance({}))

    def residual_variance(self, latent: Latent) -> float:
        return 1.0 if self.link == "probit" else math.pi**2 / 3

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        return log_share_among_others(y)

    def gauss_newton(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.link != "logit":
            return Likelihood.gauss_newton(self, predictor, latent, y)
        p = self.mean(predictor).numpy()[:, 1].clip(1e-12, 1 - 1e-12)
        root = np.sqrt(p * (1 - p))
        return root[:, None, None], (p - y) / root
