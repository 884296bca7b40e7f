"""Noise that depends on a table's features, where a fit's residuals show it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from pyrogrove.models.pooling import pooled

_LEVEL = 0.01  # over all the features, by Bonferroni's bound
_MOST_FEATURES, _FEWEST_ROWS = 4, 20  # the latter at a knot
_KNOTS = (0.02, 0.34, 0.66, 0.98)
_ROUGHNESS = 2.0  # the prior precision of the log variance's step from knot to knot
_LARGEST_SQUARE = 25.0  # of the mean, so that no outlier passes for a noisy place


@dataclass(frozen=True)
class NoiseByFeature:
    """A factor on the noise deviation. Its log is a sum over some `columns` of broken lines, flat beyond their knots.

    `knots` and `heights` have one array for each of those columns.
    """

    columns: tuple[int, ...]
    knots: tuple[np.ndarray, ...]
    heights: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, x: np.ndarray, squares: np.ndarray) -> "NoiseByFeature | None":
        """Add features while Glejser's test finds one. `squares` are of residuals over the fit's noise."""
        limit, found = _LARGEST_SQUARE * squares.mean(), None
        knots = [np.unique(np.quantile(column, _KNOTS, method="nearest")) for column in pooled(x).T]
        left = [
            at
            for at, own in enumerate(knots)
            if len(own) > 1 and _tents(x[:, at], own).sum(0).min() >= _FEWEST_ROWS
        ]
        level, chosen = _LEVEL / max(len(left), 1), list[int]()
        while left and limit > 0 and len(chosen) < _MOST_FEATURES:
            sizes = np.sqrt(squares.clip(max=limit)) / (1 if found is None else found.apply(x))
            chances = [_chance(_tents(x[:, at], knots[at]), sizes) for at in left]
            if not min(chances) < level:
                break
            chosen.append(left.pop(int(np.argmin(chances))))
            heights = _heights([_tents(x[:, at], knots[at]) for at in chosen], squares.clip(max=limit))
            found = cls(tuple(chosen), tuple(knots[at] for at in chosen), heights)
        return found

    def apply(self, x: np.ndarray) -> np.ndarray:
        """(rows,)."""
        lines = zip(self.columns, self.knots, self.heights, strict=True)
        return np.exp(sum(np.interp(x[:, at], knots, heights) for at, knots, heights in lines))


def _tents(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(rows, knots): each knot's share in a broken line at those values."""
    return np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])


def _chance(tents: np.ndarray, sizes: np.ndarray) -> float:
    """The p-value of the residuals' sizes on a broken line."""
    explained = tents @ np.linalg.lstsq(tents, sizes - sizes.mean())[0]
    return float(stats.chi2.sf(explained @ explained / max(sizes.var(), 1e-300), tents.shape[1] - 1))


def _heights(tents: list[np.ndarray], squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of the log deviation, by penalised Gaussian likelihood."""
    design, ends = np.hstack(tents), np.cumsum([own.shape[1] for own in tents])[:-1]
    steps = np.delete(np.diff(np.eye(design.shape[1]), axis=0), ends - 1, axis=0)
    precision = _ROUGHNESS * steps.T @ steps + 1e-3 * np.eye(design.shape[1])

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_variance = design @ theta
        ratio = squares * np.exp(-log_variance)
        pull = precision @ theta
        return (np.sum(log_variance + ratio) + theta @ pull) / 2, design.T @ (1 - ratio) / 2 + pull

    start, bounds = np.zeros(design.shape[1]), [(-10, 10)] * design.shape[1]
    theta = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return tuple(np.split(theta / 2, ends))
