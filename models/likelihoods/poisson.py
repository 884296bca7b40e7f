"""Counts."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pyro.distributions as dist
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Doubt, Latent, Likelihood
from pyrogrove.models.likelihoods.gaussian import moments_of_others


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts with a log link; a predictor of zero gives the rate `baseline`."""

    baseline: float = 1.0
    typical_scale: ClassVar[float] = 0.5

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Poisson(self.mean(predictor))

    def mean(self, predictor: Tensor) -> Tensor:
        return (predictor.squeeze(-1) + math.log(self.baseline)).exp()

    def suited_to(self, y: np.ndarray) -> Self:
        return replace(self, baseline=float(y.mean()))

    def doubts(self, y: np.ndarray) -> tuple[Doubt, ...]:
        if (ratio := float(y.var() / y.mean())) <= 2:
            return ()
        text = (
            "These counts vary over twice as much as Poisson noise does. Unless the images explain that, "
            "intervals are too narrow and the model selects voxels from noise. Check the intervals' coverage by "
            "cross-validation, and use family='gaussian' if it is low."
        )
        return (Doubt("overdispersed", text, {"variance_over_mean": ratio}),)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        return (expected / self.baseline).log().unsqueeze(-1), {}

    def effect_scale(self, classes: np.ndarray | None) -> str:
        return "the log rate"

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Counts may vary more than a Poisson's without any predictor, which must not pass for skill."""
        (mean, variance), others = moments_of_others(y), len(y) - 1
        mean = mean + 0.5 / others
        share = mean / np.maximum(variance, mean * (1 + 1 / others))
        return stats.nbinom.logpmf(y, mean * share / (1 - share), share)
