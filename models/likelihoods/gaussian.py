"""A continuous outcome with normal noise."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyro.distributions as dist
from numpy import ndarray
from numpy.random import Generator
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.compiled import (
    LOG_ROOT_TWO_PI,
    Augmentation,
    Augmented,
    Density,
    compiled,
    empty_density,
)
from pyrogrove.models.likelihoods.noisy import Noisy


class GaussianKernel(NamedTuple):
    """The compiled form of `Gaussian`, which is conjugate to the trees without any latent variables."""

    log_noise_centre: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        log_noise = self.log_noise_centre + sites[0]
        inverse = math.exp(-log_noise)
        for i in range(len(y)):
            error = (np.float64(y[i]) - predictor[i]) * inverse
            values[i] = -error * error / 2 - LOG_ROOT_TWO_PI - log_noise
            slopes[i] = error * inverse
            by_sites[0] += counts[i] * (error * error - 1)
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        noise = math.exp(self.log_noise_centre + sites[0])
        return y - predictor, np.ones(len(y)), noise * noise


@dataclass(frozen=True)
class Gaussian(Noisy):
    """A standardised continuous outcome with normal noise of unknown standard deviation σ.

    Parameters
    ----------
    log_noise_centre : float, default=log(0.5)
        The prior mean of log σ, whose prior standard deviation is 1. This argument is internal.
    """

    is_normal: ClassVar[bool] = True
    predictor_name: ClassVar[str] = "the outcome"
    augmentation: ClassVar[Augmentation] = Augmentation.NORMAL

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        mean, noise = predictor.squeeze(-1), self.log_noise(latent).exp()
        # Trees can give each row a noise of its own.
        return dist.Normal(mean, noise if noise.dim() == mean.dim() else noise.unsqueeze(-1))

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return predictor.squeeze(-1)

    def compiled_kernel(self) -> Any:
        return GaussianKernel(float(self.log_noise_centre))

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        noise = kept["noise"]
        if "noise_factor" in kept:
            noise = noise.reshape(len(noise), -1) * kept["noise_factor"]
        return expected.unsqueeze(-1), self.sites_for(noise / scale)

    def errors(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> np.ndarray:
        """Internal: return each draw's residuals over its noise, (draws, rows)."""
        normal = self.distribution(predictor, latent)
        return (y - normal.mean.numpy()) / normal.stddev.numpy()

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Internal: return the exact predictive density under the conjugate reference prior."""
        (mean, variance), others = moments_of_others(y), len(y) - 1
        return stats.t.logpdf(y, others - 1, mean, np.sqrt(variance * (1 + 1 / others)))


def moments_of_others(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the mean and variance of all the other rows."""
    others = len(y) - 1
    mean = (y.sum() - y) / others
    squares = ((y - y.mean()) ** 2).sum() - (y - mean) ** 2 * others / len(y)
    return mean, np.maximum(squares / (others - 1), 1e-6 * y.var())
