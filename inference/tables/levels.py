"""Selection among features that mostly differ between the levels of a grouping, such as people or sites.

Levels follow trends of their own, and differ in their spread. Trees can fit those by splitting on any feature that
tells the levels apart, however irrelevant it is. So such a feature is judged in a table with one row for each level,
where rows are independent whatever happens within them (summary measures; Matthews, Altman, Campbell and Royston 1990).
Among the rows themselves, only its changes within a level count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

_BETWEEN = 0.5  # the share of a feature's variance from which it tells levels apart
_LEVEL = 0.05  # of the test that the levels' trends differ, over all features
_FEWEST_LEVELS = 4  # of a table in which anything can be selected


class Table(NamedTuple):
    """Rows `x`, the encoded `features` that its columns come from, and whether each column is `judged` in it."""

    x: np.ndarray
    features: np.ndarray
    judged: np.ndarray


def split_by_levels(
    x: np.ndarray, y: np.ndarray, groupings: list[np.ndarray], exempt: np.ndarray
) -> tuple[Table, list[tuple[Table, np.ndarray]]]:
    """Return the table of the rows, and tables of levels with their outcomes.

    `y` is (rows, outputs), on a scale on which it can be averaged. The features that are `exempt` name the levels.
    """
    within, centred, residual = np.array(x, float), np.array(x, float), np.array(y, float)
    parts, tables = [], []
    about_levels, every = np.zeros(x.shape[1], bool), np.arange(x.shape[1])
    for codes in sorted((np.unique(own, return_inverse=True)[1] for own in groupings), key=np.max):
        means, residual_df = level_means(centred, codes), len(codes) - codes.max() - 1
        inside = np.square(centred - means[codes]).sum(0) / max(residual_df, 1)
        between = (inside < (1 - _BETWEEN) * centred.var(0)) & _varies(centred, x) & ~exempt
        if between.any():
            features = np.flatnonzero(_varies(means, x) & ~exempt)
            for kept, outcome in _summaries(residual, x[:, ~between], codes):
                if kept.sum() >= _FEWEST_LEVELS and np.ptp(outcome):
                    table = Table(means[kept][:, features], features, between[features])
                    tables.append((table, _normal_scores(outcome)))
            parts.append(level_means(within, codes)[codes][:, between])
            within[:, between] -= parts[-1]
            every, about_levels = np.append(every, np.flatnonzero(between)), about_levels | between
        centred = centred - means[codes]
        residual = residual - level_means(residual, codes)[codes]
    rows, judged = np.hstack([within, *parts]), np.arange(len(every)) < x.shape[1]
    used = np.append(~about_levels | _varies(within, x), np.ones(len(every) - x.shape[1], bool))
    return Table(rows[:, used], every[used], judged[used]), tables


def level_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average the rows of each level: (levels, columns)."""
    return pd.DataFrame(values).groupby(codes).mean().to_numpy()


def _varies(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Tell which columns vary by more than rounding."""
    return np.ptp(part, axis=0) > 1e-9 * np.ptp(whole, axis=0) + 1e-14 * np.abs(whole).max(0)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Take normal scores, so that no single level decides."""
    return stats.zscore(stats.norm.ppf(stats.rankdata(values) / (len(values) + 1)))


def _summaries(
    y: np.ndarray, changing: np.ndarray, codes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield levels with their summaries: the means, and the steps along a `changing` feature if those differ."""
    for column in y.T:
        yield np.ones(codes.max() + 1, bool), level_means(column, codes)[:, 0]
        trends = [_trend(column, codes, stats.rankdata(own) > (len(own) + 1) / 2) for own in changing.T]
        if trends and (best := min(trends, key=lambda trend: trend[0]))[0] < _LEVEL / len(trends):
            yield best[1:]


def _trend(y: np.ndarray, codes: np.ndarray, half: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Test by an F-test whether y changes by the same step in every level, from one `half` of its rows to the other.

    Return the p-value, which levels have rows in both halves, and the steps of those levels.
    """
    cells = 2 * codes + half
    counts, sums = (np.bincount(cells, weights, 2 * codes.max() + 2) for weights in (None, y))
    means, both = sums / counts.clip(1), counts[::2] * counts[1::2] > 0
    steps, residual_df = np.diff(means.reshape(-1, 2)[both])[:, 0], len(y) - np.count_nonzero(counts)
    if both.sum() < 2 or not residual_df:  # with a row a cell, such trends are the noise
        return 1.0, both, steps
    precisions = 1 / (1 / counts.reshape(-1, 2)[both]).sum(1)
    between = precisions @ (steps - np.average(steps, weights=precisions)) ** 2 / (len(steps) - 1)
    noise = max(np.sum((y - means[cells]) ** 2) / residual_df, 1e-12)
    return float(stats.f.sf(between / noise, len(steps) - 1, residual_df)), both, steps
