"""A continuous outcome with outliers."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pyro.distributions as dist
from scipy import stats
from torch import Tensor

from pyrogrove.models.likelihoods.base import Latent
from pyrogrove.models.likelihoods.noisy import Noisy

_FAR = 3.0  # robust deviations, beyond which a row soon counts for nothing in the stand-in
_MOST_TIED = 0.4  # of the rows on one value, or half as many again on two


@dataclass(frozen=True)
class StudentT(Noisy):
    """Noise with heavy tails. Its degrees of freedom are 1 + exp(`log_freedom_centre` + z), so a mean exists."""

    log_freedom_centre: float = field(default=math.log(4.0), kw_only=True, repr=False)

    sites: ClassVar[tuple[str, ...]] = ("noise_z", "freedom_z")
    known_as: ClassVar[str] = "Student-t"
    judges_sites: ClassVar[bool] = False
    compared_by: ClassVar[str] = "log_score"
    heavy_tailed: ClassVar[bool] = True

    def freedom(self, latent: Latent) -> Tensor:
        """ν."""
        return 1 + (latent["freedom_z"] + self.log_freedom_centre).exp()

    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        noise = self.log_noise(latent).exp().unsqueeze(-1)
        return dist.StudentT(self.freedom(latent).unsqueeze(-1), predictor.squeeze(-1), noise)

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor.squeeze(-1)

    def suited_to(self, y: np.ndarray) -> Self:
        """Refuses many ties: the likelihood then grows without bound as the noise shrinks onto them."""
        values, counts = np.unique(y, return_counts=True)
        tied = np.sort(counts[counts > 2])[::-1] / len(y)
        if tied[:1].sum() > _MOST_TIED or tied[:2].sum() > 1.5 * _MOST_TIED:
            raise ValueError(
                f"The outcome has too many ties for family='student_t': {tied[0]:.0%} of the rows hold "
                f"{values[counts.argmax()]:g}, and the fit would take the others for outliers. Use family='auto'."
            )
        return self

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        """By the median and the quartiles, so that outliers set no prior."""
        return float(np.median(y)), float(stats.iqr(y, scale="normal") or y.std())

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        return super().parameters(latent, scale) | {"degrees_of_freedom": self.freedom(latent)}

    def effect_scale(self, classes: np.ndarray | None) -> str:
        return "the outcome"

    def residual_variance(self, latent: Latent) -> Tensor:
        """That of a normal noise which tells as much: its own may be infinite."""
        freedom = self.freedom(latent)
        return super().residual_variance(latent) * (freedom + 3) / (freedom + 1)

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        return np.full(curvature.shape, 1 / float(self.residual_variance(latent)))

    def stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, (_FAR / np.maximum(np.abs(y), _FAR)) ** 4
