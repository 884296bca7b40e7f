"""Noise that depends on a table's features or an image's covariates, where a fit's residuals show it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from pyrogrove.models.pooling import pooled

_LEVEL = 0.01  # over all the features, by Bonferroni's bound
_MOST_FEATURES, _FEWEST_ROWS = 4, 20  # the latter at a knot
_TESTED_KNOTS, _MOST_KNOTS, _ROWS_A_KNOT = 4, 20, 20
#: The log variance's steps from knot to knot are normal when small and Laplace when large, so that it can jump.
_STEP_RATE, _SMALL_STEP = 1.5, 0.1
_MOST_LEVERAGE = 0.9
_FREEDOM = 8.0  # each line raises the log variance by this over the rows, to allow for its own error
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
    def fit(cls, x: np.ndarray, errors: np.ndarray) -> "NoiseByFeature | None":
        """Add features while Glejser's test finds one. `errors` are each draw's residuals over its noise."""
        leverage = errors.var(0).clip(max=_MOST_LEVERAGE)
        squares = errors.mean(0) ** 2 / (1 - leverage)
        squares, found, x = squares.clip(max=_LARGEST_SQUARE * squares.mean()), None, np.asarray(x, float)
        tested = {at: _tents(x[:, at], _knots(own, _TESTED_KNOTS)) for at, own in enumerate(pooled(x).T)}
        tested = {
            at: own for at, own in tested.items() if own.shape[1] > 1 and own.sum(0).min() >= _FEWEST_ROWS
        }
        level, chosen, sizes = _LEVEL / max(len(tested), 1), list[int](), np.sqrt(squares)
        while tested and squares.any() and len(chosen) < _MOST_FEATURES:
            chance, best = min((_chance(own, sizes), at) for at, own in tested.items())
            if not chance < level:
                break
            chosen.append(best)
            del tested[best]
            count = np.clip(len(x) // _ROWS_A_KNOT, _TESTED_KNOTS, _MOST_KNOTS)
            knots = tuple(_knots(pooled(x[:, at]), count) for at in chosen)
            tents = [_tents(x[:, at], own) for at, own in zip(chosen, knots, strict=True)]
            found = cls(tuple(chosen), knots, _heights(tents, squares, leverage))
            sizes = np.sqrt(squares / ((1 - leverage) * found.apply(x) ** 2 + leverage))
        return found

    def apply(self, x: np.ndarray) -> np.ndarray:
        """(rows,)."""
        lines = zip(self.columns, self.knots, self.heights, strict=True)
        return np.exp(sum(np.interp(x[:, at], knots, heights) for at, knots, heights in lines))


def _knots(values: np.ndarray, count: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.linspace(0.02, 0.98, count), method="nearest"))


def _tents(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(rows, knots): each knot's share in a broken line at those values."""
    return np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])


def _chance(tents: np.ndarray, sizes: np.ndarray) -> float:
    """The p-value of the residuals' sizes on a broken line."""
    explained = tents @ np.linalg.lstsq(tents, sizes - sizes.mean())[0]
    return float(stats.chi2.sf(explained @ explained / max(sizes.var(), 1e-300), tents.shape[1] - 1))


def _heights(tents: list[np.ndarray], squares: np.ndarray, leverage: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of the log deviation, by penalised Gaussian likelihood.

    A share `leverage` of a studentised residual's variance is the error of the fit, which all rows' noise has made.
    """
    design, ends = np.hstack(tents), np.cumsum([own.shape[1] for own in tents])[:-1]
    steps = np.delete(np.diff(np.eye(design.shape[1]), axis=0), ends - 1, axis=0)

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        variance = (own := (1 - leverage) * np.exp(design @ theta)) + leverage
        ratio, lengths = squares / variance, np.hypot(steps @ theta, _SMALL_STEP)
        value = np.sum(np.log(variance) + ratio) / 2 + _STEP_RATE * lengths.sum() + 1e-3 * theta @ theta / 2
        pull = _STEP_RATE * (steps @ theta / lengths) @ steps + 1e-3 * theta
        return value, design.T @ ((1 - ratio) * own / variance) / 2 + pull

    start, bounds = np.zeros(design.shape[1]), [(-10, 10)] * design.shape[1]
    theta = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return tuple(np.split((theta + _FREEDOM / len(squares)) / 2, ends))
