"""Scores of survival predictions. An outcome is a time, which is negative where it is censored."""

from typing import Any

import numpy as np
from sklearn.utils import gen_batches

_PAIRS_AT_ONCE = 2**22


def concordance(observed: np.ndarray, predicted: np.ndarray, weights: Any = None) -> float:
    """Compute Harrell's C: the share of the pairs with a known order that the predicted times put in that order.

    A tied prediction counts a half. A row that is censored at the time of an event has outlived it.
    """
    times, events = np.abs(observed), np.flatnonzero(observed > 0)
    weights = np.ones(len(times)) if weights is None else np.asarray(weights, dtype=float)
    right = pairs = 0.0
    for some in gen_batches(len(events), max(1, _PAIRS_AT_ONCE // len(times))) if len(events) else ():
        first = events[some, None]
        known = ((times > times[first]) | (observed == -times[first])) * weights * weights[first]
        right += (known * (1 + np.sign(predicted - predicted[first]))).sum() / 2
        pairs += known.sum()
    return float(right / pairs) if pairs else np.nan


def covered(observed: np.ndarray, interval: np.ndarray, log_scores: np.ndarray, level: float) -> np.ndarray:
    """Say whether each interval holds its time. A censored row gets the model's conditional probability of that."""
    times, tail = np.abs(observed), (1 - level) / 2
    surviving = np.exp(log_scores.clip(max=0)).clip(tail)
    chance = (surviving.clip(max=1 - tail) - tail) / surviving
    return np.where(observed > 0, (interval[:, 0] <= times) & (times <= interval[:, 1]), chance)
