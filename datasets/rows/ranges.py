"""What each column of a table was like in training, by which new rows are judged."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from pyrogrove.datasets.rows.gaps import TAIL

_STRATA, FEWEST_ROWS = 32, 3
_BY_CHANCE = 1e-4  # how often a row of normal values may pass a limit


@dataclass(frozen=True)
class Ranges:
    """Of each column. No number here is a single row's, but for the `exact` ones in files of format 2.

    Attributes
    ----------
    ends, limits
        (2, columns): the means of the three least and greatest values, and where a new one is far outside.
    deviation
        The standard deviation; infinite for a constant column, which no model uses.
    values
        (strata, columns): the means of equally likely strata, which stand in for a gap. Each column has its own order.
    """

    ends: np.ndarray
    limits: np.ndarray
    deviation: np.ndarray
    values: np.ndarray
    exact: bool = False

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Ranges":
        """A limit lies from half a range to two beyond its end: further where values are few or thin out slowly."""
        ordered = np.sort(matrix, axis=0)
        ends, width = ordered[[0, -1]], ordered[-1] - ordered[0]
        tails = np.array([_tail(ordered), _tail(-ordered[::-1])])
        strata = np.array_split(ordered, np.clip(len(ordered) // FEWEST_ROWS, 1, _STRATA))
        values = np.array([stratum.mean(0) for stratum in strata])
        deviation = width * (ordered / np.where(width > 0, width, 1)).std(0)  # no square overflows
        reach = deviation * stats.t.isf(_BY_CHANCE / 2 / max(len(width), 1), max(len(matrix) - 1, 1))
        normal = reach - np.abs(ends - np.median(ordered, axis=0))
        limits = ends + [[-1], [1]] * np.clip(np.maximum(4 * tails, normal), width / 2, 2 * width)
        ends = np.array([ordered[:FEWEST_ROWS].mean(0), ordered[-FEWEST_ROWS:].mean(0)])
        step = np.where(width > 0, deviation / 4, 1) * [[-1], [1]]
        limits = np.where(width > 0, ends + step * np.ceil((limits - ends) / step), limits)
        mixed = np.random.default_rng(0).permuted(values, axis=0)
        return cls(ends, limits, np.where(width > 0, deviation, np.inf), mixed)

    def excess(self, matrix: np.ndarray) -> np.ndarray:
        """For each cell past a limit, by how many deviations it passes the end; 0 for all others."""
        far = (matrix < self.limits[0]) | (matrix > self.limits[1])
        return far * np.abs(matrix - matrix.clip(*self.ends)) / self.deviation


def _tail(ascending: np.ndarray) -> np.ndarray:
    """The spread of each column's lowest distinct values."""
    rank = (np.diff(ascending, axis=0, prepend=ascending[:1]) > 0).cumsum(0)
    return np.take_along_axis(ascending, (rank <= TAIL).sum(0, keepdims=True) - 1, 0)[0] - ascending[0]
