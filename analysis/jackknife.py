"""Confidence intervals for statistics of a cohort, by the jackknife over its independent clusters."""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

#: A function from the positions of some rows to their statistics by name.
Statistics = Callable[[np.ndarray], Mapping[str, float]]
#: The values that a statistic can take: any, above 0, at most 1, or from 0 to 1.
Range = Literal["real", "positive", "skill", "proportion"]
_MOST_BLOCKS = 200


def jackknife(
    statistics: Statistics,
    rows: np.ndarray,
    clusters: np.ndarray,
    level: float,
    ranges: Mapping[str, Range] | None = None,
) -> pd.DataFrame:
    """Return each statistic's `estimate` in these `rows`, and its interval from `low` to `high`.

    One cluster is left out at a time, or of many clusters a fixed random block. Each interval keeps within the
    statistic's entry in `ranges`, and is NaN if the statistic is undefined without some cluster.
    """
    codes = np.unique(clusters[rows], return_inverse=True)[1]
    blocks = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % _MOST_BLOCKS
    count, estimates = blocks.max() + 1, statistics(rows)
    without = pd.DataFrame([statistics(rows[blocks != block]) for block in range(count) if count > 1])
    error = without.reindex(columns=list(estimates)).std(skipna=False) * (count - 1) / np.sqrt(count)
    t = stats.t.ppf((1 + level) / 2, count - 1)
    table = {
        name: (x, *_limits(x, error[name], t, (ranges or {}).get(name, "real"), codes.max() + 1))
        for name, x in estimates.items()
    }
    return pd.DataFrame.from_dict(table, "index", float, ["estimate", "low", "high"])


def _limits(estimate: float, error: float, t: float, kind: Range, clusters: int) -> np.ndarray:
    """Use the log scale beside one bound, and Wilson's interval at the effective sample size between two."""
    sides = np.array([-t, t])
    if kind == "proportion":
        variance = estimate * (1 - estimate)
        size = clusters if error < 1e-12 or not variance else variance / error**2
        reach = np.sqrt(variance / size + t**2 / size**2 / 4)
        return ((estimate + t**2 / size / 2 + sides * reach) / (1 + t**2 / size)).clip(0, 1)
    if kind == "positive" and estimate > 0:
        return estimate * np.exp(sides * error / estimate)
    if kind == "skill" and estimate < 1:
        return 1 - (1 - estimate) * np.exp(-sides * error / (1 - estimate))
    return estimate + sides * error
