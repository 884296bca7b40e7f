"""Any number of classes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood

#: Fits keep probabilities in single precision, where one of zero stands for at most this.
LEAST_PROBABILITY = torch.finfo(torch.float32).tiny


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

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor.softmax(-1)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        return expected.clamp(min=LEAST_PROBABILITY).log(), {}

    def contrasts(self, predictor: Any) -> Any:
        """What all classes share changes no probability."""
        return predictor - predictor.mean(-1)[..., None]

    def working(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of each class against the rest, whose log odds move by `classes` / (`classes` - 1) times its contrast."""
        p, gain = self.mean(predictor).numpy()[0], self.classes / (self.classes - 1)
        information = (p * (1 - p)).clip(1e-8)
        residuals = (np.eye(self.classes)[y.astype(int)] - p) / (gain * information)
        return (self.contrasts(predictor.numpy()[0]) + residuals).T, gain**2 * information.T

    def effect_scale(self, classes: np.ndarray | None) -> str:
        return "a class's log odds"

    def events(self, y: np.ndarray) -> float:
        return np.unique(y, return_counts=True)[1].min()

    def signal_spread(self, y: np.ndarray) -> float:
        return 1.5 * math.sqrt(self.residual_variance({}))

    def residual_variance(self, latent: Latent) -> float:
        """That of the Gumbel noise on each class's score."""
        return math.pi**2 / 6

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        return log_share_among_others(y)

    def gauss_newton(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, identity = self.mean(predictor).numpy().clip(1e-12), np.eye(self.classes)
        mix = np.sqrt(p)[:, :, None] * (identity - p[:, None, :])
        return mix, ((p - identity[y.astype(int)]) / np.sqrt(p)).ravel()


def log_share_among_others(y: np.ndarray) -> np.ndarray:
    """Each row's log probability of its class given the other rows' classes, under Jeffreys's prior."""
    codes = y.astype(int)
    counts = np.bincount(codes)
    return np.log((counts[codes] - 0.5) / (len(y) - 1 + len(counts) / 2))
