"""Guards for a forest that selects, where features are constant within the levels of a grouping.

Levels often follow trends of their own, which trees can fit by splitting on any such feature, however idle it is. Two
things take that use away: an intercept for each level in each half of the trend's feature, and leaves too large to
hold one level alone.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

_LEVEL = 0.05  # of the test that the levels' trends differ, for each feature
_MOST_TRENDS = 2  # of a grouping
_MOST_LEAF = 20  # rows; a larger least leaf would hide too many features that few rows have


class Guarded(NamedTuple):
    """Rows and their groupings' sizes, with a further grouping for each trend; and the fewest rows of a leaf."""

    x: np.ndarray
    levels: tuple[int, ...]
    least_leaf: int


def guarded(x: np.ndarray, y: np.ndarray, levels: tuple[int, ...]) -> Guarded:
    """`x` ends with each row's level in groupings of so many `levels`."""
    (features, groupings), leaf = np.hsplit(x, [x.shape[1] - len(levels)]), 1
    scores = stats.norm.ppf(stats.rankdata(y) / (len(y) + 1))
    for codes in groupings.T.astype(int):
        first = np.unique(codes, return_index=True)[1]
        constant = (features == features[first][codes]).all(0)
        if not (constant & (np.ptp(features, axis=0) > 0)).any():
            continue
        leaf = max(leaf, min(int(np.median(np.bincount(codes))) + 1, _MOST_LEAF, len(x) // 10))
        halves = [_upper_half(column) for column in features.T[~constant]]
        chances = np.array([_chance_of_one_trend(scores, codes, half) for half in halves])
        for at in np.argsort(chances)[: min(_MOST_TRENDS, np.sum(chances < _LEVEL))]:
            x, levels = np.column_stack([x, 2 * codes + halves[at]]), (*levels, 2 * len(first))
    return Guarded(x, levels, leaf)


def _upper_half(column: np.ndarray) -> np.ndarray:
    return stats.rankdata(column) > (len(column) + 1) / 2


def _chance_of_one_trend(y: np.ndarray, codes: np.ndarray, half: np.ndarray) -> float:
    """The p-value of the F test that all levels have the same step between the halves."""
    cells = 2 * codes + half
    counts, sums = (np.bincount(cells, weights, 2 * codes.max() + 2) for weights in (None, y))
    means, both = sums / counts.clip(1), (counts.reshape(-1, 2) > 0).all(1)
    if both.sum() < 2:
        return 1.0
    steps, precisions = (
        np.diff(means.reshape(-1, 2)[both])[:, 0],
        1 / (1 / counts.reshape(-1, 2)[both]).sum(1),
    )
    if not (freedom := len(y) - np.count_nonzero(counts)):
        return 1.0  # with a row a cell, such trends are the noise
    between = precisions @ (steps - np.average(steps, weights=precisions)) ** 2 / (len(steps) - 1)
    return float(
        stats.f.sf(between / max(np.sum((y - means[cells]) ** 2) / freedom, 1e-12), len(steps) - 1, freedom)
    )
