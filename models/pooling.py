"""Training values in groups, so that what a model keeps of them is no single participant's (microaggregation)."""

import numpy as np

from pyrogrove.models.compiling import jit

#: Every threshold, leaf and knot of a model rests on at least this many rows.
FEWEST_ROWS = 3


def pooled(x: np.ndarray, fewest: int = FEWEST_ROWS) -> np.ndarray:
    """Return each value of a vector, or of each column, as the mean of a group of at least `fewest` neighbours in rank.

    A value that so many rows share stays as it is, and any others of its group take it too.
    """
    columns = np.array(x, float).reshape(len(x), -1).T
    order = columns.argsort(1, kind="stable")
    ordered = np.ascontiguousarray(np.take_along_axis(columns, order, 1))
    _pool(ordered, fewest)
    np.put_along_axis(columns, order, ordered, 1)
    return columns.T.reshape(x.shape)


@jit()
def _pool(ordered: np.ndarray, fewest: int) -> None:
    for values in ordered:
        start = 0
        while start < len(values):
            end = np.searchsorted(values, values[min(start + fewest, len(values)) - 1], side="right")
            end = len(values) if len(values) - end < fewest else end
            value = (values[start:end] / (end - start)).sum()
            for at in range(start, end - fewest + 1):
                if values[at] == values[at + fewest - 1]:
                    value = values[at]
                    break
            # Rounding must not take a mean outside its group, or the values would be out of order.
            values[start:end] = min(max(value, values[start]), values[end - 1])
            start = end
