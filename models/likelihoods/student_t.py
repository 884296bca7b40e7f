"""A continuous outcome with outliers."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
from numpy import ndarray
from numpy.random import Generator
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.compiled import (
    Augmentation,
    Augmented,
    Density,
    compiled,
    digamma,
    empty_density,
)
from pyrogrove.models.likelihoods.distributions import DeviceStudentT
from pyrogrove.models.likelihoods.noisy import Noisy

#: Beyond so many robust standard deviations, a row soon loses its weight in the working response.
_OUTLYING = 3.0
_MOST_TIED = 0.4  # the largest share of rows on one value; two values may hold half as many again


class StudentTKernel(NamedTuple):
    """The compiled form of `StudentT`. Given a gamma precision for each row, the noise is normal."""

    log_noise_centre: float
    log_freedom_centre: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        log_noise = self.log_noise_centre + sites[0]
        inverse = math.exp(-log_noise)
        freedom = 1 + math.exp(self.log_freedom_centre + sites[1])
        normaliser = (
            math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
        )
        by_normaliser = digamma((freedom + 1) / 2) - digamma(freedom / 2) - 1 / freedom
        for i in range(len(y)):
            error = (np.float64(y[i]) - predictor[i]) * inverse
            excess = math.log1p(error * error / freedom)
            slope = (freedom + 1) * error / (freedom + error**2)
            values[i] = normaliser - (freedom + 1) / 2 * excess - log_noise
            slopes[i] = slope * inverse
            by_sites[0] += counts[i] * (slope * error - 1)
            by_sites[1] += counts[i] * (freedom - 1) / 2 * (by_normaliser - excess + slope * error / freedom)
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        noise = math.exp(self.log_noise_centre + sites[0])
        freedom = 1 + math.exp(self.log_freedom_centre + sites[1])
        residual, weight = y - predictor, np.empty(len(y))
        for i in range(len(y)):
            weight[i] = 2 * rng.standard_gamma((freedom + 1) / 2) / (freedom + (residual[i] / noise) ** 2)
        return residual, weight, noise * noise


@dataclass(frozen=True)
class StudentT(Noisy):
    """A continuous outcome whose noise has heavy tails, with unknown scale σ and degrees of freedom ν.

    Parameters
    ----------
    log_noise_centre : float, default=log(0.5)
        The prior mean of log σ, whose prior standard deviation is 1. This argument is internal.
    log_freedom_centre : float, default=log(4)
        The prior mean of log(ν - 1), which keeps ν above 1 so that a mean exists. This argument is internal.
    """

    log_freedom_centre: float = field(default=math.log(4.0), kw_only=True, repr=False)

    sites: ClassVar[tuple[str, ...]] = ("noise_z", "freedom_z")
    known_as: ClassVar[str] = "Student-t"
    monitors_sites: ClassVar[bool] = False
    compared_by: ClassVar[str] = "log_score"
    heavy_tailed: ClassVar[bool] = True
    predictor_name: ClassVar[str] = "the outcome"
    augmentation: ClassVar[Augmentation] = Augmentation.WEIGHTED

    def freedom(self, latent: Latent) -> Tensor:
        """Internal: return the degrees of freedom ν."""
        return 1 + (latent["freedom_z"] + self.log_freedom_centre).exp()

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        noise = self.log_noise(latent).exp().unsqueeze(-1)
        return DeviceStudentT(self.freedom(latent).unsqueeze(-1), predictor.squeeze(-1), noise)

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return predictor.squeeze(-1)

    def compiled_kernel(self) -> Any:
        return StudentTKernel(float(self.log_noise_centre), float(self.log_freedom_centre))

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        """Internal: refuse many ties, since the likelihood grows without bound as the noise shrinks onto them."""
        values, counts = np.unique(y, return_counts=True)
        tied = np.sort(counts[counts > 2])[::-1] / len(y)
        if tied[:1].sum() > _MOST_TIED or tied[:2].sum() > 1.5 * _MOST_TIED:
            raise ValueError(
                f"The outcome has too many ties for family='student_t': {tied[0]:.0%} of the rows hold "
                f"{values[counts.argmax()]:g}, and the fit would take the others for outliers. Use family='auto'."
            )
        return self

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        # The median and the quartiles keep outliers from setting the prior.
        return float(np.median(y)), float(stats.iqr(y, scale="normal") or y.std())

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return super().parameters(latent, scale) | {"degrees_of_freedom": self.freedom(latent)}

    def residual_variance(self, latent: Latent) -> Tensor:
        """Internal: return the variance of an equally informative normal noise, since its own may be infinite."""
        freedom = self.freedom(latent)
        return super().residual_variance(latent) * (freedom + 3) / (freedom + 1)

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        return np.full(curvature.shape, 1 / float(self.residual_variance(latent)))

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, (_OUTLYING / np.maximum(np.abs(y), _OUTLYING)) ** 4
