"""Times to an event, some of which are censored on the right.

Inside the package such an outcome is one number a row: the time, negative where it is censored.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from numpy import ndarray
from numpy.random import Generator
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods import distributions, survival_scores
from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.checks import times_and_events
from pyrogrove.models.likelihoods.compiled import (
    FAR,
    LOG_ROOT_TWO_PI,
    Augmentation,
    Augmented,
    Density,
    compiled,
    empty_density,
    log_normal_mass,
    normal_above,
)
from pyrogrove.models.likelihoods.noisy import Noisy

_PLANTED_CENSORING = 0.8  # censoring comes this many standard deviations after events, and hits 30% of rows
_MOST_LOG_RATIO = 60.0  # single precision still holds its exponential; prior draws can pass it


class SurvivalKernel(NamedTuple):
    """The compiled form of `Survival`. The trees see a draw of each censored row's log time."""

    log_noise_centre: float
    log_median: float

    @compiled
    def log_density(self, sites: ndarray, predictor: ndarray, y: ndarray, counts: ndarray) -> Density:
        values, slopes, by_sites = empty_density(sites, predictor, y)
        log_noise = self.log_noise_centre + sites[0]
        inverse = math.exp(-log_noise)
        for i in range(len(y)):
            log_time = math.log(abs(y[i]))
            error = (log_time - self.log_median - predictor[i]) * inverse
            if y[i] < 0:
                values[i], _, slope = log_normal_mass(-FAR, -error)
                by_sites[0] += counts[i] * slope * error
            else:
                values[i], slope = -error * error / 2 - LOG_ROOT_TWO_PI - log_time - log_noise, error
                by_sites[0] += counts[i] * (error * error - 1)
            slopes[i] = slope * inverse
        return values, slopes, by_sites

    @compiled
    def augment(self, sites: ndarray, predictor: ndarray, y: ndarray, rng: Generator) -> Augmented:
        noise = math.exp(self.log_noise_centre + sites[0])
        residual = np.empty(len(y))
        for i in range(len(y)):
            residual[i] = math.log(abs(y[i])) - self.log_median - predictor[i]
            if y[i] < 0:
                residual[i] = noise * normal_above(residual[i] / noise, rng)
        return residual, np.ones(len(y)), noise * noise


@dataclass(frozen=True)
class Survival(Noisy):
    """A log-normal accelerated failure time model: log T is `log_median` plus the predictor plus normal noise.

    Parameters
    ----------
    log_median : float, default=0.0
        The log of the median time at a predictor of zero. ``family="survival"`` estimates it from the training rows.
    log_noise_centre : float, default=log(0.5)
        The prior mean of log σ, whose prior standard deviation is 1. This argument is internal.
    """

    log_median: float = 0.0

    known_as: ClassVar[str] = "log-normal survival"
    monitors_sites: ClassVar[bool] = False
    compared_by: ClassVar[str] = "log_score"
    effect_ratio: ClassVar[str] = "time ratio"
    scored_by: ClassVar[str] = "concordance"
    predicts_median: ClassVar[bool] = True
    predictor_name: ClassVar[str] = "the log time"
    augmentation: ClassVar[Augmentation] = Augmentation.NORMAL

    def distribution(self, predictor: Tensor, latent: Latent) -> distributions.CensoredLogNormal:
        noise = self.log_noise(latent).exp().unsqueeze(-1)
        return distributions.CensoredLogNormal(predictor.squeeze(-1) + self.log_median, noise)

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        # This is the median time, which unlike the mean does not rest on a tail that no one was followed into.
        return (predictor.squeeze(-1) + self.log_median).clamp(max=_MOST_LOG_RATIO).exp()

    def compiled_kernel(self) -> Any:
        return SurvivalKernel(float(self.log_noise_centre), float(self.log_median))

    def surviving(self, predictor: Tensor, latent: Latent, times: np.ndarray) -> np.ndarray:
        """Internal: return the probability of no event up to each time, averaged over the draws: (rows, times)."""
        normal = self.distribution(predictor, latent).log_time
        return torch.stack([1 - normal.cdf(t).mean(0) for t in torch.tensor(times).log()], dim=1).numpy()

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        normal = self.distribution(predictor, latent).log_time
        return np.exp(distributions.solved_quantiles(normal.cdf, normal.loc, dist.constraints.real, levels))

    def read(self, y: Any, rows: int) -> np.ndarray:
        # A time of zero lies somewhere before the first that is recorded, and is taken as half of that.
        times, events = times_and_events(y, rows)
        first = min(times[times > 0], default=1.0)
        return np.where(events, 1, -1) * np.where(times > 0, times, first / 2)

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        if not (y > 0).any():
            raise ValueError("No training row has an event, so there is nothing to learn.")
        if np.ptp(logs := np.log(np.abs(y))) == 0:
            raise ValueError("The time is constant over the training rows, so there is nothing to learn.")
        centre, width = logs.mean(), max(logs.std(), 1e-3)
        location, scale = stats.norm.fit(stats.CensoredData.right_censored((logs - centre) / width, y < 0))
        # Where nearly all rows are censored, the best fit can lie far beyond them.
        spread = width * np.clip(scale, 0.1, 10)
        log_median = centre + width * np.clip(location, -20, 20)
        return replace(self, log_median=float(log_median), log_noise_centre=math.log(spread / 2))

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        return 0.0, 1.0

    def as_given(self, y: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"time": np.abs(y), "event": y > 0})

    def observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"y": np.abs(y), "event": y > 0}

    def score(self, y: Any, predicted: np.ndarray, weights: Any = None) -> float:
        return survival_scores.concordance(self.read(y, len(predicted)), predicted, weights)

    def scores(self, y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        return {"concordance": survival_scores.concordance(y, predicted)}

    def pooled_scores(self, y: np.ndarray, predicted: np.ndarray, splits: np.ndarray) -> dict[str, float]:
        """Internal: average over the splits, since pairs from two splits would also compare the fits' intercepts."""
        each = pd.DataFrame(
            [self.scores(y[splits == at], predicted[splits == at]) for at in np.unique(splits)]
        )
        return each.mean().to_dict() if each.notna().any(axis=None) else self.scores(y, predicted)

    def covered(self, y: np.ndarray, interval: np.ndarray, log_scores: Any, level: float) -> np.ndarray:
        return survival_scores.covered(y, interval, log_scores, level)

    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ends = _PLANTED_CENSORING + rng.standard_normal(len(signal))
        return np.where(signal <= ends, np.exp(signal), -np.exp(ends))

    def residuals(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Internal: return residuals of the log times. A censored row gets its mean, given that it lasted so long."""
        errors, spread = np.log(np.abs(y) / fitted), self.signal_spread(y)
        z = errors / spread
        return np.where(y > 0, errors, spread * np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z)))

    def events(self, y: np.ndarray) -> float:
        return float(np.count_nonzero(y > 0))
