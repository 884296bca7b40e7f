"""Numbers that are certainly no measurements: codes for a missing value, and gross errors."""

import numpy as np

#: 999, 9998, 999.9, 8888 and the like, of either sign. The short ones are often real, so they need more evidence.
_LONG = [10**digits - less for digits in range(4, 11) for less in (1, 2, 3, 0.1, 0.01)]
_LONG += [int(digit * digits) for digit in "678" for digits in range(4, 11)] + [999, 999.9, 999.99]
_SHORT = [77, 88, 98, 99, 99.9, 99.99, 666, 777, 888, 997, 998]
_CODES = np.array([-9, *_SHORT, *_LONG, *np.negative([*_SHORT, *_LONG])], np.float32)
_FEWEST_OTHERS, _FEWEST_DISTINCT = 4, 8
_NORMAL_RANGE = 4  # interquartile ranges


def _is_code(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), _CODES)


def coded_cells(matrix: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The codes that are `far`, lie beyond the rest of their column by its range, or are its only negatives."""
    coded = np.zeros(matrix.shape, bool)
    for at in np.flatnonzero(_is_code(matrix.min(0)) | _is_code(matrix.max(0)) | far.any(0)):
        values = matrix[:, at]
        codes = _is_code(values)
        if len(rest := values[~codes & ~far[:, at]]) < _FEWEST_OTHERS or not np.ptp(rest):
            continue
        for code, count in zip(*np.unique(values[codes], return_counts=True), strict=True):
            apart = max(code - rest.max(), rest.min() - code) > np.ptp(rest) and (
                abs(code) >= 999 or count > 1
            )
            negative = code <= -99 and rest.min() >= 0
            coded[:, at] |= (values == code) & (far[:, at] | apart | negative)
    return coded


def gross_cells(matrix: np.ndarray, far: np.ndarray, ranges: float) -> np.ndarray:
    """The `far` values that lie so many `ranges` beyond the rest of their column, or more if that has a long tail."""
    gross = np.zeros(matrix.shape, bool)
    for at in np.flatnonzero(far.any(0)):
        values, rest = matrix[:, at], np.unique(matrix[~far[:, at], at])
        if len(rest) >= _FEWEST_DISTINCT:
            tail = max(1, np.ptp(rest) / (_NORMAL_RANGE * np.ptp(np.quantile(rest, [0.25, 0.75]))))
            gross[:, at] = np.abs(values - values.clip(rest[0], rest[-1])) > ranges * tail * np.ptp(rest)
    return gross
