"""Let the noise depend on features or covariates, where a fit's residuals show heteroscedasticity."""

import numpy as np
from scipy import optimize, stats

from pyrogrove.models.noise import NoiseByFeature
from pyrogrove.models.pooling import pooled

_LEVEL = 0.01  # over all the features, by Bonferroni's bound
_MOST_FEATURES, _FEWEST_ROWS = 4, 20  # the latter at a knot
_TESTED_KNOTS, _MOST_KNOTS, _ROWS_A_KNOT = 4, 20, 20
#: The log variance's steps from knot to knot are normal when small and Laplace when large, so that it can jump.
_STEP_RATE, _SMALL_STEP = 1.5, 0.1
_MOST_LEVERAGE = 0.9
_ERROR_ALLOWANCE = (
    8.0  # each fitted curve raises the log variance by this over the rows, to allow for its own error
)
_LARGEST_SQUARE = 25.0  # of the mean, so that no outlier passes for a noisy place


def fit_noise(x: np.ndarray, errors: np.ndarray) -> NoiseByFeature | None:
    """Add features for as long as Glejser's test finds one. `errors` are each draw's residuals over its noise."""
    leverage = errors.var(0).clip(max=_MOST_LEVERAGE)
    squares = errors.mean(0) ** 2 / (1 - leverage)
    squares = squares.clip(max=_LARGEST_SQUARE * squares.mean())
    found, x = None, np.asarray(x, float)
    tested = {at: _hat_functions(x[:, at], _knots(own, _TESTED_KNOTS)) for at, own in enumerate(pooled(x).T)}
    tested = {at: own for at, own in tested.items() if own.shape[1] > 1 and own.sum(0).min() >= _FEWEST_ROWS}
    level, chosen, sizes = _LEVEL / max(len(tested), 1), list[int](), np.sqrt(squares)
    while tested and squares.any() and len(chosen) < _MOST_FEATURES:
        p_value, best = min((_p_value(own, sizes), at) for at, own in tested.items())
        if not p_value < level:
            break
        chosen.append(best)
        del tested[best]
        count = np.clip(len(x) // _ROWS_A_KNOT, _TESTED_KNOTS, _MOST_KNOTS)
        knots = tuple(_knots(pooled(x[:, at]), count) for at in chosen)
        hats = [_hat_functions(x[:, at], own) for at, own in zip(chosen, knots, strict=True)]
        found = NoiseByFeature(tuple(chosen), knots, _heights(hats, squares, leverage))
        sizes = np.sqrt(squares / ((1 - leverage) * found.apply(x) ** 2 + leverage))
    return found


def _knots(values: np.ndarray, count: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.linspace(0.02, 0.98, count), method="nearest"))


def _hat_functions(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the basis of piecewise linear functions at those values, (rows, knots)."""
    return np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])


def _p_value(hats: np.ndarray, sizes: np.ndarray) -> float:
    """Test whether the residuals' sizes follow a piecewise linear function."""
    explained = hats @ np.linalg.lstsq(hats, sizes - sizes.mean())[0]
    return float(stats.chi2.sf(explained @ explained / max(sizes.var(), 1e-300), hats.shape[1] - 1))


def _heights(hats: list[np.ndarray], squares: np.ndarray, leverage: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit the log standard deviation at the knots, by penalised Gaussian likelihood.

    A share `leverage` of a studentised residual's variance is the error of the fit, which all rows' noise has made.
    """
    design, ends = np.hstack(hats), np.cumsum([own.shape[1] for own in hats])[:-1]
    steps = np.delete(np.diff(np.eye(design.shape[1]), axis=0), ends - 1, axis=0)

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        own = (1 - leverage) * np.exp(design @ theta)
        variance = own + leverage
        ratio, lengths = squares / variance, np.hypot(steps @ theta, _SMALL_STEP)
        value = np.sum(np.log(variance) + ratio) / 2 + _STEP_RATE * lengths.sum() + 1e-3 * theta @ theta / 2
        by_penalty = _STEP_RATE * (steps @ theta / lengths) @ steps + 1e-3 * theta
        return value, design.T @ ((1 - ratio) * own / variance) / 2 + by_penalty

    start, bounds = np.zeros(design.shape[1]), [(-10, 10)] * design.shape[1]
    theta = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return tuple(np.split((theta + _ERROR_ALLOWANCE / len(squares)) / 2, ends))
