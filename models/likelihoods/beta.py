"""Proportions that lie strictly between 0 and 1: beta regression (Ferrari and Cribari-Neto 2004)."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
import torch
from numpy import ndarray
from scipy import special, stats
from torch import Tensor

from pyrogrove.models.likelihoods import distributions
from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.checks import regression_outcome
from pyrogrove.models.likelihoods.compiled import Density, compiled, digamma, empty_density
from pyrogrove.models.likelihoods.noisy import Noisy

#: The ends of the open interval (0, 1) in single precision, in which the image models hold an outcome.
_LEAST, _GREATEST = 2.0**-126, 1 - 2.0**-24


class BetaKernel(NamedTuple):
    """The compiled form of `Beta`. It has no conjugate augmentation, so the trees use its density alone."""

    log_odds_baseline: float
    log_precision_centre: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        precision = math.exp(self.log_precision_centre - 2 * sites[0])
        normaliser, by_normaliser = math.lgamma(precision), precision * digamma(precision)
        for i in range(len(y)):
            odds = math.exp(predictor[i] + self.log_odds_baseline)
            a, b = precision / (1 + 1 / odds), precision / (1 + odds)
            log_y, log_rest = math.log(np.float64(y[i])), math.log1p(-np.float64(y[i]))
            by_a, by_b = log_y - digamma(a), log_rest - digamma(b)
            values[i] = normaliser - math.lgamma(a) - math.lgamma(b) + (a - 1) * log_y + (b - 1) * log_rest
            slopes[i] = a * b / precision * (by_a - by_b)
            by_sites[0] -= 2 * counts[i] * (by_normaliser + a * by_a + b * by_b)
        return values, slopes, by_sites


@distributions.cdf.register
def _(distribution: torch.distributions.Beta, y: Tensor) -> Tensor:
    a, b = distribution.concentration1.numpy(), distribution.concentration0.numpy()
    return torch.from_numpy(special.betainc(a, b, y.numpy()))


@dataclass(frozen=True)
class Beta(Noisy):
    """A proportion with a logit link for its mean μ, and the variance μ (1 - μ) / (1 + φ).

    The precision is φ = 1 / (σ² m (1 - m)), where m is the `baseline`. So σ is about the standard deviation of the
    noise in log odds, and has the prior of every other family's noise. ``family="beta"`` sets both arguments from the
    mean and variance of the training outcome.

    Parameters
    ----------
    baseline : float, default=0.5
        The mean at a predictor of zero.
    log_noise_centre : float, default=log(0.5)
        The prior mean of log σ, whose prior standard deviation is 1. This argument is internal.
    """

    baseline: float = 0.5

    known_as: ClassVar[str] = "beta"
    effect_ratio: ClassVar[str] = "odds ratio"
    monitors_sites: ClassVar[bool] = False
    predictor_name: ClassVar[str] = "the log odds of the outcome"

    def __post_init__(self) -> None:
        if not 0 < self.baseline < 1:
            raise ValueError(f"baseline must lie strictly between 0 and 1; got {self.baseline!r}.")

    @property
    def typical_scale(self) -> float:  # type: ignore[override]
        """Internal: proportions are not standardised, so the predictor's scale follows their spread in log odds."""
        return 2 * math.exp(self.log_noise_centre)

    @property
    def _unit_variance(self) -> float:
        return self.baseline * (1 - self.baseline)

    def _log_odds(self, predictor: Tensor) -> Tensor:
        return predictor.squeeze(-1) + float(special.logit(self.baseline))

    def _precision(self, latent: Latent) -> Tensor:
        return (-2 * self.log_noise(latent)).exp() / self._unit_variance

    def _shapes(self, predictor: Tensor, latent: Latent) -> tuple[Tensor, Tensor]:
        log_odds, precision = self._log_odds(predictor), self._precision(latent).unsqueeze(-1)
        return precision * log_odds.sigmoid(), precision * (-log_odds).sigmoid()

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        return dist.Beta(*self._shapes(predictor, latent))

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        return self._log_odds(predictor).sigmoid()

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        return super().quantiles(predictor, latent, levels).clip(_LEAST, _GREATEST)

    def compiled_kernel(self) -> Any:
        log_precision_centre = -2 * self.log_noise_centre - math.log(self._unit_variance)
        return BetaKernel(float(special.logit(self.baseline)), float(log_precision_centre))

    def read(self, y: Any, rows: int) -> np.ndarray:
        values = regression_outcome(y, rows)
        if len(outside := np.flatnonzero((values < 0) | (values > 1))):
            remedy = "Use family='auto' for an outcome that is not a proportion."
            if values.min() >= 0 and values.max() <= 100:
                remedy = f"If these are percentages, divide them by 100. {remedy}"
            raise ValueError(
                f"family='beta' needs proportions between 0 and 1, but row {outside[0]} holds "
                f"{values[outside[0]]:g}. {remedy}"
            )
        if len(ends := np.flatnonzero((values < _LEAST) | (values > _GREATEST))):
            raise ValueError(
                f"family='beta' gives no probability to exactly 0 or 1, but {len(ends)} of the {rows} rows hold such a "
                f"value, first row {ends[0]}. Use family='auto' or 'ordinal', which allow a floor and a ceiling. If "
                "those values come only from rounding, replace y with (y * (n - 1) + 0.5) / n for n rows."
            )
        return values

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        """Internal: centre σ on half of what it would be without predictors, by the method of moments."""
        mean = float(y.mean())
        unit_variance = mean * (1 - mean)
        precision = max(unit_variance / y.var() - 1, 0.1)
        return replace(self, baseline=mean, log_noise_centre=-math.log(4 * precision * unit_variance) / 2)

    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Internal: the signal already holds its noise, so its normal quantiles become those of a beta."""
        precision = 1 / (self.typical_scale**2 * self._unit_variance)
        marginal = stats.beta(precision * self.baseline, precision * (1 - self.baseline))
        return marginal.ppf(special.ndtr(signal)).clip(_LEAST, _GREATEST)

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return {"precision": self._precision(latent).double()}

    def residual_variance(self, latent: Latent) -> Tensor:
        """Internal: return the variance of a row's log odds at the baseline."""
        precision = self._precision(latent)
        return (precision * self.baseline).polygamma(1) + (precision * (1 - self.baseline)).polygamma(1)

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        a, b = self._shapes(predictor, latent)
        return ((a * b / (a + b)) ** 2 * (a.polygamma(1) + b.polygamma(1))).numpy()

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: take a step of reweighted least squares, from means half way between y and the baseline."""
        mean = (y + self.baseline) / 2
        variance = mean * (1 - mean)
        working = special.logit(mean) - special.logit(self.baseline) + (y - mean) / variance
        return working, variance / self._unit_variance
