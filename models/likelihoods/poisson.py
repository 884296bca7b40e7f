"""Counts."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
from numpy import ndarray
from numpy.random import Generator
from scipy import special, stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent, Likelihood
from pyrogrove.models.likelihoods.compiled import Augmentation, Augmented, Density, compiled, empty_density
from pyrogrove.models.likelihoods.gaussian import moments_of_others
from pyrogrove.utils.findings import Finding

#: The tree sweep holds rates in single precision, and divides by them.
LEAST_RATE = 1e-20


class PoissonKernel(NamedTuple):
    """The compiled form of `Poisson`, which is conjugate to log-gamma leaves (Murray 2021)."""

    log_baseline: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        for i in range(len(y)):
            count, log_mean = np.float64(y[i]), predictor[i] + self.log_baseline
            mean = math.exp(log_mean)
            values[i] = count * log_mean - (math.lgamma(count + 1) if count > 1 else 0.0) - mean
            slopes[i] = count - mean
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        return np.maximum(np.exp(predictor + self.log_baseline), LEAST_RATE), y, 1.0


@dataclass(frozen=True)
class Counts(Likelihood):
    """The base of the families with a log link, in which a predictor of zero gives the rate `baseline`."""

    baseline: float = 1.0
    typical_scale: ClassVar[float] = 0.5
    effect_ratio: ClassVar[str] = "rate ratio"
    predictor_name: ClassVar[str] = "the log rate"

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return (predictor.squeeze(-1) + math.log(self.baseline)).exp()

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        return replace(self, baseline=float(y.mean()))

    def scores(self, y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        return super().scores(y, predicted) | {"deviance": float(2 * special.kl_div(y, predicted).mean())}

    def signal_spread(self, y: np.ndarray) -> float:
        """Internal: return the standard deviation of normal log rates that would give the counts their variance."""
        excess = max(y.var() / self.baseline - 1, 0) / self.baseline
        return float(np.clip(math.sqrt(math.log1p(excess)), 0.25, 2))

    def events(self, y: np.ndarray) -> float:
        return float(np.count_nonzero(y))

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: take a step of reweighted least squares, from rates half way between y and the baseline."""
        mean = (y + self.baseline) / 2
        return np.log(mean / self.baseline) + y / mean - 1, mean


@dataclass(frozen=True)
class Poisson(Counts):
    """Counts with a log link, whose variance equals their mean.

    Parameters
    ----------
    baseline : float, default=1.0
        The rate at a predictor of zero. ``family="poisson"`` sets it to the mean of the training counts.
    """

    known_as: ClassVar[str] = "Poisson"
    augmentation: ClassVar[Augmentation] = Augmentation.COUNTS

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Poisson(self.mean(predictor))

    def compiled_kernel(self) -> Any:
        return PoissonKernel(math.log(self.baseline))

    def caveats(self, y: np.ndarray) -> tuple[Finding, ...]:
        if (ratio := float(y.var() / y.mean())) <= 2:
            return ()
        text = (
            "These counts vary over twice as much as Poisson noise does. Unless the inputs explain that, "
            "intervals are too narrow and the model selects from noise. Check the intervals' coverage by "
            "cross-validation, and use family='negative_binomial' if it is low."
        )
        return (Finding(text, "overdispersed", {"variance_over_mean": ratio}),)

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        return (expected / self.baseline).log().unsqueeze(-1), {}

    def residual_variance(self, latent: Latent) -> float:
        return math.log1p(1 / self.baseline)

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        return curvature

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Internal: counts may vary more than a Poisson's without any predictor, which must not pass for skill."""
        (mean, variance), others = moments_of_others(y), len(y) - 1
        mean = mean + 0.5 / others
        share = mean / np.maximum(variance, mean * (1 + 1 / others))
        return stats.nbinom.logpmf(y, mean * share / (1 - share), share)
