"""A rising transformation that makes a skewed or bounded outcome about normal (Snelson et al. 2004)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from pyrogrove.models.pooling import pooled

_MOST_SEGMENTS = 10
_STRENGTHS = np.linspace(0, 1, 5)


@dataclass(frozen=True, eq=False)
class Warp:
    """A piecewise linear map from the outcome's `values` to their `warped` ones, continued straight beyond both ends.

    Whatever it would take past the `floor` or the `ceiling` lies at that bound.
    """

    values: np.ndarray
    warped: np.ndarray
    floor: float = -math.inf
    ceiling: float = math.inf

    def __post_init__(self) -> None:
        rising = all(len(x) > 1 and (np.diff(x) > 0).all() for x in (self.values, self.warped))
        if not (rising and self.floor <= self.values[0] and self.values[-1] <= self.ceiling):
            raise ValueError("A warp needs rising values that lie within its bounds.")

    @classmethod
    def to_normal_scores(cls, y: np.ndarray, floor: float, ceiling: float) -> "Warp":
        """Make the warp that takes some quantiles of the pooled y to their normal scores."""
        reach, segments = stats.norm.isf(0.5 / len(y)), min(round(1.2 * len(y) ** (1 / 3)), _MOST_SEGMENTS)
        places = (special.ndtr(np.linspace(-reach, reach, segments + 1)) * len(y)).astype(int)
        ordered = np.sort(pooled(y))
        values = np.unique(ordered[places])
        below, up_to = np.searchsorted(ordered, values), np.searchsorted(ordered, values, side="right")
        # The rows at a bound lie anywhere beyond it, so its own score is that of their inner edge.
        ranks = np.select(
            [values <= floor, values >= ceiling], [up_to - 0.25, below + 0.25], (below + up_to) / 2
        )
        scores = special.ndtri(ranks / len(y))
        return cls(values, scores, floor, ceiling).at_strength(1.0, y)

    def at_strength(self, strength: float, y: np.ndarray) -> "Warp":
        """Raise the slopes to the power `strength`, so that 0 is a straight line. y keeps its mean and spread."""
        widths = np.diff(self.values)
        heights = np.append(0, np.cumsum(widths * (np.diff(self.warped) / widths) ** strength))
        each = _along(y, self.values, heights)
        return replace(self, warped=y.mean() + y.std() * (heights - each.mean()) / each.std())

    def tuned(self, y: np.ndarray, rows: np.ndarray, log_evidence: Callable[[np.ndarray], float]) -> "Warp":
        """Set the strength to its posterior mean, given a quick model's `log_evidence` of those rows of a warped y.

        An outcome may be skewed because its inputs are, and then needs less of a warp than it shows by itself.
        """
        options = [self.at_strength(strength, y) for strength in _STRENGTHS]
        scores = [
            log_evidence((x.apply(y) - y.mean()) / y.std()) + x.log_slope(y[rows]).sum() for x in options
        ]
        return self.at_strength(float(special.softmax(scores) @ _STRENGTHS), y)

    def apply(self, y: np.ndarray) -> np.ndarray:
        return _along(y, self.values, self.warped)

    def to_fit(self, y: np.ndarray) -> np.ndarray:
        """Warp y, and put the few rows at a bound at their expected value: the mean of the normal tail beyond it."""
        warped, side = self.apply(y), self.side(y)
        z = side * (warped - y.mean()) / y.std()
        return warped + side * y.std() * (np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z)) - z)

    def undo(self, warped: np.ndarray) -> np.ndarray:
        return _along(warped, self.warped, self.values).clip(self.floor, self.ceiling)

    def log_density(self, y: np.ndarray, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the log density of y, if its warped value is normal. At a bound, it is the probability mass there."""
        z = (self.apply(y.clip(self.floor, self.ceiling)) - mean) / noise
        density, bound = self.log_slope(y) - z**2 / 2 - np.log(noise * math.sqrt(2 * math.pi)), self.side(y)
        density[..., bound != 0] = special.log_ndtr((z * -bound)[..., bound != 0])
        return density

    def side(self, y: np.ndarray) -> np.ndarray:
        """Return -1 at the floor, 1 at the ceiling, and 0 between them."""
        return (y >= self.ceiling).astype(int) - (y <= self.floor)

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """Return the log Jacobian of `apply`."""
        return np.log(np.diff(self.warped) / np.diff(self.values))[_segment(y, self.values)]

    def mean(self, warped: Tensor, noise: Tensor) -> Tensor:
        """Return the expected outcome, given the mean and standard deviation of its warped value.

        `undo` is a straight line plus hinges, and a hinge of a normal has a known mean.
        """
        values = np.unique([self.floor, *self.values, self.ceiling])
        values = values[np.isfinite(values)]
        knots = self.apply(values)
        slopes = np.diff(values) / np.diff(knots)
        beyond = np.where(np.isfinite([self.floor, self.ceiling]), 0, slopes[[0, -1]])
        slopes = np.concatenate([beyond[:1], slopes, beyond[1:]])
        warped, noise = warped.double(), noise.double()
        total = values[0] + slopes[0] * (warped - knots[0])
        for knot, bend in zip(knots.tolist(), np.diff(slopes).tolist(), strict=True):
            z = (warped - knot) / noise
            hinge = z * torch.special.ndtr(z) + (-z * z / 2).exp() / math.sqrt(2 * math.pi)
            total = total + bend * noise * hinge
        return total.clamp(self.floor, self.ceiling)


def _segment(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.searchsorted(knots[1:-1], x)


def _along(x: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    at = _segment(x, knots)
    return heights[at] + (x - knots[at]) * (np.diff(heights) / np.diff(knots))[at]
