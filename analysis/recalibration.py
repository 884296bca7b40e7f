"""Calibration: the regression of a cohort's outcomes on their predictions, on the scale that suits the outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import optimize, special

from pyrogrove.analysis.jackknife import Range, jackknife

_ROWS_A_POINT, _MOST_POINTS = 10, 10
_LEAST_PROBABILITY = 1e-7  # single precision keeps nothing of a probability nearer to 1


@dataclass(frozen=True)
class Recalibration:
    """Linear regression of numbers on their predictions."""

    observed: np.ndarray
    predicted: np.ndarray

    #: The scale of the slope and the intercept, and what a point of the calibration curve is.
    scale: ClassVar[str] = "the outcome"
    quantity: ClassVar[str] = "mean outcome"
    point_range: ClassVar[Range] = "real"
    logarithmic: ClassVar[bool] = False

    def link(self, values: np.ndarray) -> np.ndarray:
        """Put predictions on the `scale`."""
        return values

    def unlink(self, values: np.ndarray) -> np.ndarray:
        """Undo `link`."""
        return values

    def regress(self, y: np.ndarray, design: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return the coefficients by maximum likelihood, or NaN if there is no maximum."""
        return np.linalg.lstsq(design, y - offset)[0]

    def point(self, rows: np.ndarray) -> dict[str, float]:
        """Return what was predicted and what was observed in a group of rows."""
        return {"predicted": self.predicted[rows].mean(), "observed": self.observed[rows].mean()}

    def coefficients(self, rows: np.ndarray) -> dict[str, float]:
        """Return the line's slope and intercept, and the intercept with the slope held at 1."""
        x, y, ones = self.link(self.predicted[rows]), self.observed[rows], np.ones((len(rows), 1))
        slope = intercept = np.nan
        if np.ptp(x) > 1e-6 * np.abs(x).max():
            height, rise = self.regress(y, np.column_stack([ones, (x - x.mean()) / x.std()]), 0 * x)
            slope = rise / x.std()
            intercept = height - slope * x.mean()
        return {"slope": slope, "intercept": intercept, "in_the_large": self.regress(y, ones, x)[0]}

    def curve(self, clusters: np.ndarray, level: float) -> pd.DataFrame:
        """Return a point for each quantile group of the predictions. Tied predictions stay in one group."""
        count = np.clip(len(self.predicted) // _ROWS_A_POINT, 1, _MOST_POINTS)
        order = np.argsort(self.predicted, kind="stable")
        ascending, starts = self.predicted[order], [0]
        for start in np.searchsorted(ascending, ascending[np.arange(1, count) * len(order) // count]):
            if start - starts[-1] >= _ROWS_A_POINT:
                starts.append(start)
        points = []
        for rows in np.split(order, starts[1:]):
            found = jackknife(self.point, rows, clusters, level, {"observed": self.point_range})
            points.append((len(rows), found.loc["predicted", "estimate"], *found.loc["observed"]))
        return pd.DataFrame(points, columns=["rows", "predicted", "observed", "low", "high"])


class Logistic(Recalibration):
    """Logistic regression of a class, as 0 or 1, on the log odds that were predicted for it (Cox 1958)."""

    scale, quantity, point_range = "the log odds", "probability", "proportion"

    def link(self, values: np.ndarray) -> np.ndarray:
        return special.logit(values.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))

    def unlink(self, values: np.ndarray) -> np.ndarray:
        return special.expit(values)

    def regress(self, y: np.ndarray, design: np.ndarray, offset: np.ndarray) -> np.ndarray:
        ones, zeros = design[y == 1, -1], design[y == 0, -1]
        if not np.ptp(y) or ones.min() > zeros.max() or ones.max() < zeros.min():  # complete separation
            return np.full(design.shape[1], np.nan)

        def score(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            p = special.expit(offset + design @ weights)
            return (y - p) @ design, -(design.T * p * (1 - p)) @ design

        return _maximum(score, np.linalg.lstsq(design, special.logit(y.mean()) - offset)[0])


class AcceleratedTime(Recalibration):
    """Log-normal regression of times, negative where censored, on the log of their predicted medians."""

    scale, quantity, point_range, logarithmic = "the log time", "median time", "positive", True

    def link(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)

    def unlink(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)

    def regress(self, y: np.ndarray, design: np.ndarray, offset: np.ndarray) -> np.ndarray:
        logs, events = np.log(np.abs(y)) - offset, y > 0
        if events.sum() <= design.shape[1] or not np.ptp(logs):
            return np.full(design.shape[1], np.nan)
        # The log-likelihood is concave in the coefficients over σ, and 1 / σ (Olsen 1978).
        terms = np.column_stack([-design, (logs - logs.mean()) / logs.std()])

        def score(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = terms @ theta
            hazard = np.sqrt(2 / np.pi) / special.erfcx(z / np.sqrt(2))
            slope = -np.where(events, z, hazard) @ terms
            curvature = -(terms.T * np.where(events, 1, hazard * (hazard - z))) @ terms
            slope[-1] += events.sum() / theta[-1]
            curvature[-1, -1] -= events.sum() / theta[-1] ** 2
            return slope, curvature

        theta = _maximum(score, np.append(np.zeros(design.shape[1]), 1.0))
        coefficients = theta[:-1] / theta[-1] * logs.std() if theta[-1] > 0 else np.nan * theta[:-1]
        coefficients[0] += logs.mean()
        return coefficients

    def point(self, rows: np.ndarray) -> dict[str, float]:
        logs = self.link(self.predicted[rows])
        ratio = self.regress(self.observed[rows], np.ones((len(rows), 1)), logs)[0]
        return {"predicted": np.exp(logs.mean()), "observed": np.exp(logs.mean() + ratio)}


def _maximum(score: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], start: np.ndarray) -> np.ndarray:
    """Find where a concave log-likelihood is flat, given its gradient and Hessian."""
    found = optimize.root(score, start, jac=True)
    return found.x if np.abs(found.fun).max() < 1e-4 else np.nan * start
