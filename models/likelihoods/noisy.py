"""The base of the families that add noise to the predictor, on the outcome's scale or on a latent one."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood


@dataclass(frozen=True)
class Noisy(Likelihood):
    """A family whose noise has log σ ~ N(`log_noise_centre`, 1), through its first site "noise_z".

    The prior median of σ is half the outcome's standard deviation on the predictor's scale.
    """

    log_noise_centre: float = field(default=math.log(0.5), kw_only=True, repr=False)

    sites: ClassVar[tuple[str, ...]] = ("noise_z",)
    has_noise: ClassVar[bool] = True

    def log_noise(self, latent: Latent) -> Tensor:
        """Internal: return log σ, in the predictor's units."""
        return latent["noise_z"] + self.log_noise_centre

    def sites_for(self, noise: Tensor) -> Latent:
        """Internal: return the sites at which σ is `noise`."""
        return {"noise_z": noise.log() - self.log_noise_centre}

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return {"noise": scale * self.log_noise(latent).double().exp()}

    def signal_spread(self, y: np.ndarray) -> float:
        return 2 * math.exp(self.log_noise_centre)

    def residual_variance(self, latent: Latent) -> Tensor | float:
        return torch.exp(2 * self.log_noise(latent))

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: take one Newton step from the fit without predictors, which suits a log-concave family."""
        spread = self.signal_spread(y)
        predictor, latent = self.at_zero(len(y))
        latent.update(self.sites_for(predictor.new_tensor([spread])))
        slope, curvature = self.row_slopes(predictor, latent, y)
        weight = (curvature[0] * spread**2).clip(1e-3, 1)
        return slope[0] * spread**2 / weight, weight
