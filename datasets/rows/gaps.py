"""Values that a gap sets apart from the rest. A long tail is ordinary, so a gap must be wide beside the tail too."""

from typing import NamedTuple

import numpy as np

TAIL = 5  # the distinct values next to a gap, whose spread shows how fast the rest thin out
_FEW, _CODED = 0.1, 1 / 3  # the share of rows that can be odd; and if they hold one value, such as 9999
_FEWEST_OTHERS, _ENOUGH_OTHERS, _MANY_OTHERS = 4, 7, 20
_GROSS, _GROSS_FACTOR = 10, 4  # ranges of a rest that has no long tail; and the same of logarithms
_LOG_DEVIATIONS, _FOR_FEW = 4.5, 20  # how far a long tail reaches; few rows show its spread less well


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

    def few(self, rows: int) -> np.ndarray:
        """The gaps that part a few rows from many."""
        return (self.above <= _FEW * rows) & (rows - self.above >= _MANY_OTHERS)

    def beyond(self, wide: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values > self.start[wide].min(initial=np.inf)


def far_values(values: np.ndarray, ranges: float = 1) -> np.ndarray:
    """The values beyond a gap of so many `ranges` of the rest, and ten times as many spreads of their tail.

    The gap must be wider the more rows lie beyond it, and the fewer do not.
    """
    far, rows = np.zeros(len(values), bool), len(values)
    for signed in (values, -values):
        gaps = _Gaps.of(signed)
        bulk, others = gaps.start - _low_end(signed), rows - gaps.above
        factor = np.maximum(1, gaps.above / max(1, _FEW * rows))
        factor[-1:][gaps.above[-1:] <= _CODED * rows] = 1
        factor[others < _ENOUGH_OTHERS] *= 10
        wide = gaps.width > factor * ranges * np.maximum(bulk, 10 * np.minimum(gaps.tail, bulk))
        far |= gaps.beyond(wide & (others > gaps.above) & (others >= _FEWEST_OTHERS) & (bulk > 0), signed)
        far |= _beyond_a_short_tail(signed, gaps)
    for signed in (values, -values):
        if far.any() and (signed[~far] >= 0).all():
            far &= ~_in_a_long_tail(signed, signed[~far & (signed > 0)])
    return far | _in_smaller_units(values) if values.min() > 0 else far


def _in_a_long_tail(values: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The large values that the logarithms of the positive `rest` lead one to expect, as those of costs do."""
    if not len(rest):
        return np.zeros(len(values), bool)
    logs = np.log(rest / (middle := np.median(rest)))
    spread = np.sqrt(np.mean(logs[logs >= 0] ** 2))
    if len(np.unique(rest)) == len(rest) < min(_MANY_OTHERS, len(values) / 2):
        spread = max(spread, 1)  # a few amounts among zeros say little of how large the next may be
    reach = (_LOG_DEVIATIONS + _FOR_FEW / np.sqrt(len(rest))) * spread
    return (values > middle) & (np.log(np.maximum(values, middle) / middle) < reach)


def _low_end(values: np.ndarray) -> float:
    """Where the bulk starts, whatever far values lie below it."""
    return float(np.quantile(values, _FEW, method="higher"))


def _beyond_a_short_tail(values: np.ndarray, gaps: _Gaps) -> np.ndarray:
    """Where the rest is about symmetric, its range alone says how wide a gap must be."""
    low, middle = _low_end(values), np.median(values)
    short = (gaps.start - middle <= 3 * (middle - low)) & (middle > low)
    return gaps.beyond(short & gaps.few(len(values)) & (gaps.width > _GROSS * (gaps.start - low)), values)


def _in_smaller_units(values: np.ndarray) -> np.ndarray:
    """Such as a height in metres among centimetres: at most a tenth of all others, which are much alike."""
    gaps = _Gaps.of(logs := -np.log(values))
    needed = np.maximum(np.log(10), _GROSS_FACTOR * (gaps.start - _low_end(logs)))
    return gaps.beyond(gaps.few(len(values)) & (gaps.width > needed), logs)


def far_larger(sizes: np.ndarray, factor: float) -> np.ndarray:
    """The minority of positive sizes that are at least `factor` times all the others."""
    gaps = _Gaps.of(logs := np.log(sizes))
    minority = (2 * gaps.above <= len(sizes)) & (len(sizes) - gaps.above >= 3)
    return gaps.beyond(minority & (gaps.width > np.maximum(np.log(factor), 3 * gaps.tail)), logs)


def far_cells(matrix: np.ndarray) -> np.ndarray:
    """`far_values` of each column. The more columns there are, the wider a gap chance leaves in one of them."""
    ranges, far = 3 * matrix.shape[1] ** 0.25, np.zeros(matrix.shape, bool)
    lowest, low, high, highest = np.quantile(matrix, [0, _CODED, 1 - _CODED, 1], axis=0)
    possible = np.maximum(highest - high, low - lowest) > min(2 * ranges, _GROSS) * (high - low)
    possible |= (lowest > 0) & (lowest < low / 10)
    for column in np.flatnonzero(possible & ((matrix > lowest) & (matrix < highest)).any(0)):
        far[:, column] = far_values(matrix[:, column], ranges)
    return far
