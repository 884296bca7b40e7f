"""Counts that vary more than a Poisson's."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from numpy import ndarray
from numpy.random import Generator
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
from pyrogrove.models.likelihoods.poisson import LEAST_RATE, Counts

_LARGE_COUNT = 15.0


class NegativeBinomialKernel(NamedTuple):
    """The compiled form of `NegativeBinomial`, which is a Poisson whose rate has a gamma factor in each row.

    The trees see small counts given those factors. Beside large counts the factors would pin the predictor, so each
    row's whole rate is held instead. Its gamma density is a Poisson likelihood in minus the predictor.
    """

    log_baseline: float
    log_shape_centre: float
    log_shape_sd: float
    leaf_sign: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        log_shape = self.log_shape_centre + self.log_shape_sd * sites[0]
        shape = math.exp(log_shape)
        log_gamma_of_shape, digamma_of_shape = math.lgamma(shape), digamma(shape)
        for i in range(len(y)):
            count, log_mean = np.float64(y[i]), predictor[i] + self.log_baseline
            mean = math.exp(log_mean)
            excess = math.log1p(mean / shape)
            values[i] = count * log_mean - (math.lgamma(count + 1) if count > 1 else 0.0)
            values[i] -= (shape + count) * excess + count * log_shape
            slopes[i] = (count - mean) / (1 + mean / shape)
            by_shape = -excess
            if count > 0:
                values[i] += math.lgamma(count + shape) - log_gamma_of_shape
                by_shape += digamma(count + shape) - digamma_of_shape
            by_sites[0] += counts[i] * self.log_shape_sd * (shape * by_shape - slopes[i])
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        shape = math.exp(self.log_shape_centre + self.log_shape_sd * sites[0])
        rates = np.empty(len(y))
        for i in range(len(y)):
            mean = math.exp(predictor[i] + self.log_baseline)
            factor = rng.standard_gamma(shape + y[i]) / (shape + mean)
            rates[i] = max(factor * (mean if self.leaf_sign > 0 else shape), LEAST_RATE)
        return rates, y if self.leaf_sign > 0 else np.full(len(y), shape), 1.0


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with a log link, whose variance is μ + μ² / shape.

    Parameters
    ----------
    baseline : float, default=1.0
        The mean at a predictor of zero. ``family="negative_binomial"`` sets it to the mean of the training counts.
    log_shape_centre : float, default=1.0
        The prior mean of the log of the shape. This argument is internal.
    log_shape_deviation : float, default=1.5
        The prior standard deviation of the log of the shape. This argument is internal.
    """

    log_shape_centre: float = field(default=1.0, kw_only=True, repr=False)
    log_shape_deviation: float = field(default=1.5, kw_only=True, repr=False)

    sites: ClassVar[tuple[str, ...]] = ("shape_z",)
    known_as: ClassVar[str] = "negative binomial"
    monitors_sites: ClassVar[bool] = False
    compared_by: ClassVar[str] = "log_score"
    augmentation: ClassVar[Augmentation] = Augmentation.COUNTS

    def log_shape(self, latent: Latent) -> Tensor:
        """Internal: return the log of the shape."""
        return self.log_shape_centre + self.log_shape_deviation * latent["shape_z"]

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        log_shape = self.log_shape(latent).unsqueeze(-1)
        log_mean = predictor.squeeze(-1) + math.log(self.baseline)
        return dist.NegativeBinomial(log_shape.exp(), logits=log_mean - log_shape)

    def compiled_kernel(self) -> Any:
        centre, sd = float(self.log_shape_centre), float(self.log_shape_deviation)
        return NegativeBinomialKernel(math.log(self.baseline), centre, sd, self.leaf_sign)

    @property
    def leaf_sign(self) -> float:  # type: ignore[override]
        """Internal: beside large counts, the trees are conjugate to minus the predictor."""
        return -1.0 if self.baseline > _LARGE_COUNT else 1.0

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return {"shape": self.log_shape(latent).double().exp()}

    def residual_variance(self, latent: Latent) -> Tensor:
        return torch.log1p(1 / self.baseline + (-self.log_shape(latent)).exp())

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        return 1 / (1 / self.mean(predictor) + (-self.log_shape(latent)).exp()).numpy()

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: half of the counts' excess variance is put down to the shape."""
        working, mean = super().initial_working_response(y)
        excess = max(y.var() / self.baseline - 1, 0) / self.baseline / 2
        return working, mean / (1 + mean * excess)
