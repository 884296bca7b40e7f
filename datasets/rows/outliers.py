"""Outliers, gross errors and codes for a missing value, such as 999. Each function returns a mask.

An outlier is a value that a gap sets apart from the rest. A long tail is ordinary, so the gap must also be wide
compared with the spread of the tail.
"""

from typing import NamedTuple

import numpy as np

TAIL = 5  # the distinct values next to a gap, whose spread shows how fast the rest thin out
_FEW = 0.1  # the proportion of rows that can be outliers
_CODED = 1 / 3  # the proportion that can be outliers if they all hold one value, such as 9999
_FEWEST_OTHERS, _ENOUGH_OTHERS, _MANY_OTHERS = 4, 7, 20  # ordinary rows that a comparison needs
_GROSS = 10  # the gap beside values with no long tail, in multiples of their range
_GROSS_FACTOR = 4  # the same on the scale of logarithms
_TAIL_REACH = 4.5  # how far a long tail reaches, in standard deviations of the logarithms
_FOR_FEW = 20  # widens that reach, since few rows estimate the standard deviation poorly
_FEWEST_DISTINCT = 8  # values that are needed to call another a gross error
_NORMAL_RANGE = 4  # the range of a normal sample, in interquartile ranges
#: 999, 9998, 999.9, 8888 and the like, of either sign. The short ones are often real, so they need more evidence.
_LONG = [10**digits - less for digits in range(4, 11) for less in (1, 2, 3, 0.1, 0.01)]
_LONG += [int(digit * digits) for digit in "678" for digits in range(4, 11)] + [999, 999.9, 999.99]
_SHORT = [77, 88, 98, 99, 99.9, 99.99, 666, 777, 888, 997, 998]
_CODES = np.array([-9, *_SHORT, *_LONG, *np.negative([*_SHORT, *_LONG])], np.float32)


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
        """Mark the gaps that separate a few rows from many."""
        return (self.above <= _FEW * rows) & (rows - self.above >= _MANY_OTHERS)

    def beyond(self, wide: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Mark the values above the lowest of the `wide` gaps."""
        return values > self.start[wide].min(initial=np.inf)


def far_values(values: np.ndarray, ranges: float = 1) -> np.ndarray:
    """Mark the values beyond a gap of so many `ranges` of the rest, and ten times as many spreads of their tail.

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
    """Mark the large values that are expected if the positive `rest` is log-normal, as costs are."""
    if not len(rest):
        return np.zeros(len(values), bool)
    middle = np.median(rest)
    logs = np.log(rest / middle)
    spread = np.sqrt(np.mean(logs[logs >= 0] ** 2))
    if len(np.unique(rest)) == len(rest) < min(_MANY_OTHERS, len(values) / 2):
        spread = max(spread, 1)  # a few amounts among zeros say little of how large the next may be
    reach = (_TAIL_REACH + _FOR_FEW / np.sqrt(len(rest))) * spread
    return (values > middle) & (np.log(np.maximum(values, middle) / middle) < reach)


def _low_end(values: np.ndarray) -> float:
    """Return the value at which the bulk starts, whatever outliers lie below it."""
    return float(np.quantile(values, _FEW, method="higher"))


def _beyond_a_short_tail(values: np.ndarray, gaps: _Gaps) -> np.ndarray:
    """Mark outliers beside a nearly symmetric bulk, whose range alone says how wide a gap must be."""
    low, middle = _low_end(values), np.median(values)
    short = (gaps.start - middle <= 3 * (middle - low)) & (middle > low)
    return gaps.beyond(short & gaps.few(len(values)) & (gaps.width > _GROSS * (gaps.start - low)), values)


def _in_smaller_units(values: np.ndarray) -> np.ndarray:
    """Mark values such as a height in metres among centimetres: at most a tenth of all others, which are alike."""
    logs = -np.log(values)
    gaps = _Gaps.of(logs)
    needed = np.maximum(np.log(10), _GROSS_FACTOR * (gaps.start - _low_end(logs)))
    return gaps.beyond(gaps.few(len(values)) & (gaps.width > needed), logs)


def far_larger(sizes: np.ndarray, factor: float) -> np.ndarray:
    """Mark a minority of positive sizes that are at least `factor` times all the others."""
    logs = np.log(sizes)
    gaps = _Gaps.of(logs)
    minority = (2 * gaps.above <= len(sizes)) & (len(sizes) - gaps.above >= 3)
    return gaps.beyond(minority & (gaps.width > np.maximum(np.log(factor), 3 * gaps.tail)), logs)


def far_cells(matrix: np.ndarray) -> np.ndarray:
    """Apply `far_values` to each column. More columns need a wider gap, since chance leaves one more often."""
    ranges, far = 3 * matrix.shape[1] ** 0.25, np.zeros(matrix.shape, bool)
    lowest, low, high, highest = np.quantile(matrix, [0, _CODED, 1 - _CODED, 1], axis=0)
    possible = np.maximum(highest - high, low - lowest) > min(2 * ranges, _GROSS) * (high - low)
    possible |= (lowest > 0) & (lowest < low / 10)
    for column in np.flatnonzero(possible & ((matrix > lowest) & (matrix < highest)).any(0)):
        far[:, column] = far_values(matrix[:, column], ranges)
    return far


def _is_code(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), _CODES)


def coded_cells(matrix: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Mark the codes that are `far`, lie beyond the rest of their column by its range, or are its only negatives."""
    coded = np.zeros(matrix.shape, bool)
    for at in np.flatnonzero(_is_code(matrix.min(0)) | _is_code(matrix.max(0)) | far.any(0)):
        values = matrix[:, at]
        codes = _is_code(values)
        if len(rest := values[~codes & ~far[:, at]]) < _FEWEST_OTHERS or not np.ptp(rest):
            continue
        for code, count in zip(*np.unique(values[codes], return_counts=True), strict=True):
            gap = max(code - rest.max(), rest.min() - code)
            apart = gap > np.ptp(rest) and (abs(code) >= 999 or count > 1)
            negative = code <= -99 and rest.min() >= 0
            coded[:, at] |= (values == code) & (far[:, at] | apart | negative)
    return coded


def gross_cells(matrix: np.ndarray, far: np.ndarray, ranges: float) -> np.ndarray:
    """Mark the `far` values that lie so many `ranges` beyond the rest of their column; more if it has a long tail."""
    gross = np.zeros(matrix.shape, bool)
    for at in np.flatnonzero(far.any(0)):
        values, rest = matrix[:, at], np.unique(matrix[~far[:, at], at])
        if len(rest) >= _FEWEST_DISTINCT:
            tail = max(1, np.ptp(rest) / (_NORMAL_RANGE * np.ptp(np.quantile(rest, [0.25, 0.75]))))
            gross[:, at] = np.abs(values - values.clip(rest[0], rest[-1])) > ranges * tail * np.ptp(rest)
    return gross
