"""Any number of classes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from numpy import ndarray
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood
from pyrogrove.models.likelihoods.compiled import Density, compiled

#: Fits keep probabilities in single precision, where a probability of zero stands for at most this.
LEAST_PROBABILITY = torch.finfo(torch.float32).tiny


class CategoricalKernel(NamedTuple):
    """The compiled form of `Categorical`."""

    classes: int

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes = np.empty(len(y)), predictor.copy()
        for i in range(len(y)):
            column, label = slopes[i :: len(y)], int(y[i])
            top, mass = column.max(), 0.0
            values[i] = column[label] - top
            for k in range(self.classes):
                column[k] = math.exp(column[k] - top)
                mass += column[k]
            values[i] -= math.log(mass)
            for k in range(self.classes):
                column[k] = (k == label) - column[k] / mass
        return values, slopes, np.zeros(0)


class Classes(Likelihood):
    """The base of the families whose outcome is a label."""

    typical_scale: ClassVar[float] = 8.0

    def events(self, y: np.ndarray) -> float:
        return np.unique(y, return_counts=True)[1].min()

    def signal_spread(self, y: np.ndarray) -> float:
        return 1.5 * math.sqrt(self.residual_variance({}))


@dataclass(frozen=True)
class Categorical(Classes):
    """Classes coded 0 to `classes` - 1, with a softmax link.

    Parameters
    ----------
    classes : int
        The number of classes, which is also the number of the predictor's outputs.
    """

    classes: int
    predictor_name: ClassVar[str] = "a class's log odds"

    @property
    def outputs(self) -> int:
        return self.classes

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Categorical(logits=predictor)

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return predictor.softmax(-1)

    def compiled_kernel(self) -> Any:
        return CategoricalKernel(int(self.classes))

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        return expected.clamp(min=LEAST_PROBABILITY).log(), {}

    def contrasts(self, predictor: Any) -> Any:
        """Internal: return the predictor less its mean over the classes, which changes no probability."""
        return predictor - predictor.mean(-1)[..., None]

    def working_response(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Internal: each class is set against the rest. Its log odds move by `gain` times its contrast."""
        p, gain = self.mean(predictor).numpy()[0], self.classes / (self.classes - 1)
        information = (p * (1 - p)).clip(1e-8)
        residuals = (np.eye(self.classes)[y.astype(int)] - p) / (gain * information)
        return (self.contrasts(predictor.numpy()[0]) + residuals).T, gain**2 * information.T

    def residual_variance(self, latent: Latent) -> float:
        """Internal: return the variance of the Gumbel noise on each class's score."""
        return math.pi**2 / 6

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        return log_share_among_others(y)

    def gauss_newton(self, predictor: Tensor, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, identity = self.mean(predictor).numpy().clip(1e-12), np.eye(self.classes)
        mix = np.sqrt(p)[:, :, None] * (identity - p[:, None, :])
        return mix, ((p - identity[y.astype(int)]) / np.sqrt(p)).ravel()


def log_share_among_others(y: np.ndarray) -> np.ndarray:
    """Return each row's log probability of its class given the other rows' classes, under Jeffreys's prior."""
    codes = y.astype(int)
    counts = np.bincount(codes)
    return np.log((counts[codes] - 0.5) / (len(y) - 1 + len(counts) / 2))
