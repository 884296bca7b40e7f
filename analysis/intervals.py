"""Predictive intervals: exact quantiles of the mixture over draws, so a row's interval is its own."""

from collections.abc import Callable

import numpy as np
from scipy import special

_HALVINGS = 32


def gaussian_interval(mean: np.ndarray, noise: np.ndarray, level: float) -> np.ndarray:
    """Central (rows, 2) intervals from `mean` (draws, rows) and `noise` (draws, 1) or (draws, rows)."""
    ends = []
    for tail in _tails(level):
        each = mean + noise * special.ndtri(tail)
        ends.append(_solve(lambda x: special.ndtr((x - mean) / noise), tail, each.min(0), each.max(0)))
    return np.stack(ends, axis=1)


def poisson_interval(rate: np.ndarray, level: float) -> np.ndarray:
    """Central (rows, 2) intervals of counts from `rate` (draws, rows); they cover at least `level`."""
    top = rate.max(0).astype(float)
    low, high = np.zeros_like(top), top + 10 * np.sqrt(top) + 20
    ends = [_solve(lambda x: special.pdtr(np.floor(x), rate), tail, low, high) for tail in _tails(level)]
    return np.floor(np.stack(ends, axis=1))


def _tails(level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def _solve(
    cdf: Callable[[np.ndarray], np.ndarray], probability: float, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Bisect every row at once for the least x at which the draws' mean `cdf` reaches `probability`."""
    low, high = low.astype(float), high.astype(float)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = cdf(middle).mean(0) < probability
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return high
