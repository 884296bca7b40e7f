"""Values that a gap sets apart from the rest. A long tail is ordinary, so a gap must be wide beside the tail too."""

from typing import NamedTuple

import numpy as np

TAIL = 5  # the distinct values next to a gap, whose spread shows how fast the rest thin out
_FEW, _CODED = 0.1, 1 / 3  # the share of rows that can be odd; and if they hold one value, such as 9999
_FEWEST_OTHERS = 7


class _Gaps(NamedTuple):
    """For each gap between distinct values: the value below it, its width, the tail below it and the rows above."""

    start: np.ndarray
    width: np.ndarray
    tail: np.ndarray
    above: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Gaps":
        distinct, counts = np.unique(values, return_counts=True)
        start = distinct[:-1]
        tail = start - distinct[np.maximum(np.arange(len(start)) - TAIL, 0)]
        return cls(start, np.diff(distinct), tail, len(values) - counts.cumsum()[:-1])

    def beyond(self, wide: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values > self.start[wide].min(initial=np.inf)


def far_values(values: np.ndarray, ranges: float = 1) -> np.ndarray:
    """The few values beyond a gap of so many `ranges` of the rest, and ten times as many spreads of their tail."""
    far, rows = np.zeros(len(values), bool), len(values)
    for signed in (values, -values):
        gaps = _Gaps.of(signed)
        bulk = gaps.start - np.quantile(
            signed, _FEW, method="higher"
        )  # which ignores far values at the other end
        few = gaps.above <= max(1, _FEW * rows)
        few[-1:] |= gaps.above[-1:] <= _CODED * rows
        needed = ranges * np.maximum(bulk, 10 * np.minimum(gaps.tail, bulk))
        far |= gaps.beyond(
            few & (rows - gaps.above >= _FEWEST_OTHERS) & (bulk > 0) & (gaps.width > needed), signed
        )
    return far


def far_larger(sizes: np.ndarray, factor: float) -> np.ndarray:
    """The minority of positive sizes that are at least `factor` times all the others."""
    gaps = _Gaps.of(logs := np.log(sizes))
    minority = (2 * gaps.above <= len(sizes)) & (len(sizes) - gaps.above >= 3)
    return gaps.beyond(minority & (gaps.width > np.maximum(np.log(factor), 3 * gaps.tail)), logs)


def far_cells(matrix: np.ndarray) -> np.ndarray:
    """`far_values` of each column. The more columns there are, the wider a gap chance leaves in one of them."""
    ranges, far = 3 * matrix.shape[1] ** 0.25, np.zeros(matrix.shape, bool)
    lowest, low, high, highest = np.quantile(matrix, [0, _CODED, 1 - _CODED, 1], axis=0)
    possible = np.maximum(highest - high, low - lowest) > 10 * ranges * (high - low) / TAIL
    for column in np.flatnonzero(possible & ((matrix > lowest) & (matrix < highest)).any(0)):
        far[:, column] = far_values(matrix[:, column], ranges)
    return far
