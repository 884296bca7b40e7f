"""What the families share that add noise to the predictor, on the outcome's scale or a latent one."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood


@dataclass(frozen=True)
class Noisy(Likelihood):
    """log σ ~ N(`log_noise_centre`, 1), whose median is half the deviation of the outcome on that scale."""

    log_noise_centre: float = field(default=math.log(0.5), kw_only=True, repr=False)

    def log_noise(self, latent: Latent) -> Tensor:
        """log σ, in the predictor's units."""
        return latent["noise_z"] + self.log_noise_centre

    def sites_for(self, noise: Tensor) -> Latent:
        """Internal: the sites at which σ is `noise`."""
        return {"noise_z": noise.log() - self.log_noise_centre}

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return {"noise": scale * self.log_noise(latent).double().exp()}

    def signal_spread(self, y: np.ndarray) -> float:
        return 2 * math.exp(self.log_noise_centre)

    def residual_variance(self, latent: Latent) -> Tensor | float:
        return torch.exp(2 * self.log_noise(latent))

    def _newton_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `stand_in` of a log-concave family: that of its fit without predictors."""
        spread = self.signal_spread(y)
        predictor, latent = self.at_zero(len(y))
        slope, curvature = self.row_slopes(
            predictor, latent | dict(self.sites_for(predictor.new_tensor([spread]))), y
        )
        weight = (curvature[0] * spread**2).clip(1e-3, 1)
        return slope[0] * spread**2 / weight, weight
