"""A continuous outcome with normal noise."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.noisy import Noisy


@dataclass(frozen=True)
class Gaussian(Noisy):
    """A standardised continuous outcome with unknown noise: log σ ~ N(log 0.5, 1).

    `log_noise_centre` is that prior's mean, and is internal.
    """

    sites: ClassVar[tuple[str, ...]] = ("noise_z",)
    is_normal: ClassVar[bool] = True

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        mean, noise = predictor.squeeze(-1), self.log_noise(latent).exp()
        # Trees can give each row a noise of its own.
        return dist.Normal(mean, noise if noise.dim() == mean.dim() else noise.unsqueeze(-1))

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor.squeeze(-1)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        noise = kept["noise"]
        if "noise_factor" in kept:
            noise = noise.reshape(len(noise), -1) * kept["noise_factor"]
        return expected.unsqueeze(-1), self.sites_for(noise / scale)

    def errors(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> np.ndarray:
        """Internal: each draw's residuals over its noise, (draws, rows)."""
        normal = self.distribution(predictor, latent)
        return (y - normal.mean.numpy()) / normal.stddev.numpy()

    def effect_scale(self, classes: np.ndarray | None) -> str:
        return "the outcome"

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Exactly, under the conjugate reference prior."""
        (mean, variance), others = moments_of_others(y), len(y) - 1
        return stats.t.logpdf(y, others - 1, mean, np.sqrt(variance * (1 + 1 / others)))

    def gauss_newton(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = math.exp(self.log_noise(latent))
        return np.full((1, 1, 1), 1 / noise), (predictor.numpy()[:, 0] - y) / noise


def moments_of_others(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the mean and variance of all the other rows."""
    others = len(y) - 1
    mean = (y.sum() - y) / others
    squares = ((y - y.mean()) ** 2).sum() - (y - mean) ** 2 * others / len(y)
    return mean, np.maximum(squares / (others - 1), 1e-6 * y.var())
