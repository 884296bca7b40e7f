"""Two classes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.categorical import LEAST_PROBABILITY, Classes, log_share_among_others
from pyrogrove.models.likelihoods.compiled import (
    FAR,
    Augmentation,
    Augmented,
    Density,
    compiled,
    empty_density,
    log_normal_mass,
    normal_above,
)


class LogitKernel(NamedTuple):
    """The compiled form of `Bernoulli` with the logit link."""

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        for i in range(len(y)):
            sign = 2 * y[i] - 1
            margin = sign * predictor[i]
            odds = math.exp(-abs(margin))
            values[i] = min(margin, 0) - math.log1p(odds)
            slopes[i] = sign * (odds if margin > 0 else 1) / (1 + odds)
        return values, slopes, by_sites


class ProbitKernel(NamedTuple):
    """The compiled form of `Bernoulli` with the probit link, and its latent normals (Albert and Chib 1993)."""

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        for i in range(len(y)):
            sign = 2 * y[i] - 1
            values[i], _, slope = log_normal_mass(-FAR, sign * predictor[i])
            slopes[i] = sign * slope
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        residual = np.empty(len(y))
        for i in range(len(y)):
            sign = 2 * y[i] - 1
            residual[i] = sign * normal_above(-sign * predictor[i], rng)
        return residual, np.ones(len(y)), 1.0


@dataclass(frozen=True)
class Bernoulli(Classes):
    """Two classes, coded 0.0 and 1.0.

    Parameters
    ----------
    link : {"logit", "probit"}, default="logit"
        The function that takes the probability of class 1 to the predictor.
    """

    link: str = "logit"

    def __post_init__(self) -> None:
        if self.link not in ("logit", "probit"):
            raise ValueError(f"link must be 'logit' or 'probit'; got {self.link!r}.")

    def _log_cdf(self, x: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(x) if self.link == "logit" else torch.special.log_ndtr(x)

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        x = predictor.squeeze(-1)
        return dist.Bernoulli(logits=x if self.link == "logit" else self._log_cdf(x) - self._log_cdf(-x))

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return self._log_cdf(torch.cat([-predictor, predictor], -1)).exp()

    def compiled_kernel(self) -> Any:
        return LogitKernel() if self.link == "logit" else ProbitKernel()

    @property
    def augmentation(self) -> Augmentation | None:  # type: ignore[override]
        """Internal: only the probit link has latent normals."""
        return Augmentation.NORMAL if self.link == "probit" else None

    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (signal > np.median(signal)).astype(int)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        # The rarer class is used, because its probability has not been rounded to one.
        rarer, which = expected.clamp(min=LEAST_PROBABILITY).min(-1, keepdim=True)
        inverse = torch.logit if self.link == "logit" else torch.special.ndtri
        return inverse(rarer) * (2 * which - 1), {}

    def effect_scale(self, classes: np.ndarray | None) -> str:
        label = 1 if classes is None else classes[1]
        return f"the {'probit' if self.link == 'probit' else 'log odds'} of “{label}”"

    def residual_variance(self, latent: Latent) -> float:
        return 1.0 if self.link == "probit" else math.pi**2 / 3

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        return log_share_among_others(y)

    def gauss_newton(self, predictor: Tensor, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.link != "logit":
            return None
        p = self.mean(predictor).numpy()[:, 1].clip(1e-12, 1 - 1e-12)
        root = np.sqrt(p * (1 - p))
        return root[:, None, None], (p - y) / root
