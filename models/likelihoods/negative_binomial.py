"""Counts that vary more than a Poisson's."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.poisson import Counts


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """The variance is μ + μ² / shape, with log shape ~ N(`log_shape_centre`, `log_shape_deviation`²)."""

    log_shape_centre: float = field(default=1.0, kw_only=True, repr=False)
    log_shape_deviation: float = field(default=1.5, kw_only=True, repr=False)

    sites: ClassVar[tuple[str, ...]] = ("shape_z",)
    known_as: ClassVar[str] = "negative binomial"
    judges_sites: ClassVar[bool] = False
    compared_by: ClassVar[str] = "log_score"

    def log_shape(self, latent: Latent) -> Tensor:
        return self.log_shape_centre + self.log_shape_deviation * latent["shape_z"]

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        log_shape = self.log_shape(latent).unsqueeze(-1)
        log_mean = predictor.squeeze(-1) + math.log(self.baseline)
        return dist.NegativeBinomial(log_shape.exp(), logits=log_mean - log_shape)

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return {"shape": self.log_shape(latent).double().exp()}

    def residual_variance(self, latent: Latent) -> Tensor:
        return torch.log1p(1 / self.baseline + (-self.log_shape(latent)).exp())

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        return 1 / (1 / self.mean(predictor) + (-self.log_shape(latent)).exp()).numpy()

    def stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half of the counts' excess variance is put down to the shape."""
        working, mean = super().stand_in(y)
        excess = max(y.var() / self.baseline - 1, 0) / self.baseline / 2
        return working, mean / (1 + mean * excess)
