"""The range of each column in the training rows, against which new rows are checked."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from pyrogrove.datasets.rows.outliers import TAIL

#: A number that a model keeps must pool so many rows, so that it discloses no single participant's value.
MIN_POOLED_ROWS = 3
_STRATA = 32
_BY_CHANCE = 1e-4  # how often a row of normal values may pass a limit


@dataclass(frozen=True)
class Ranges:
    """The training range of each column. No number here is one row's value, except in `exact` files of format 2.

    Attributes
    ----------
    ends
        The means of the three least and of the three greatest values, of shape (2, columns).
    limits
        The values beyond which a new value is far outside the range, of shape (2, columns).
    sd
        The standard deviation. It is infinite for a constant column, which no model uses.
    values
        The means of equally likely strata, of shape (strata, columns), over which a prediction for a missing value is
        averaged. Each column is shuffled separately.
    """

    ends: np.ndarray
    limits: np.ndarray
    sd: np.ndarray
    values: np.ndarray
    exact: bool = False

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Ranges":
        """Learn the ranges from the training rows.

        A limit lies between half a range and two ranges beyond its end. Few rows or a long tail move it further out.
        """
        ordered = np.sort(matrix, axis=0)
        ends, width = ordered[[0, -1]], ordered[-1] - ordered[0]
        tails = np.array([_tail(ordered), _tail(-ordered[::-1])])
        strata = np.array_split(ordered, np.clip(len(ordered) // MIN_POOLED_ROWS, 1, _STRATA))
        values = np.array([stratum.mean(0) for stratum in strata])
        sd = width * (ordered / np.where(width > 0, width, 1)).std(0)  # no square overflows
        reach = sd * stats.t.isf(_BY_CHANCE / 2 / max(len(width), 1), max(len(matrix) - 1, 1))
        normal = reach - np.abs(ends - np.median(ordered, axis=0))
        limits = ends + [[-1], [1]] * np.clip(np.maximum(4 * tails, normal), width / 2, 2 * width)
        ends = np.array([ordered[:MIN_POOLED_ROWS].mean(0), ordered[-MIN_POOLED_ROWS:].mean(0)])
        step = np.where(width > 0, sd / 4, 1) * [[-1], [1]]
        limits = np.where(width > 0, ends + step * np.ceil((limits - ends) / step), limits)
        mixed = np.random.default_rng(0).permuted(values, axis=0)
        return cls(ends, limits, np.where(width > 0, sd, np.inf), mixed)

    def excess(self, matrix: np.ndarray) -> np.ndarray:
        """For each cell past a limit, return its distance from the end in standard deviations; 0 for all others."""
        far = (matrix < self.limits[0]) | (matrix > self.limits[1])
        return far * np.abs(matrix - matrix.clip(*self.ends)) / self.sd


def _tail(ascending: np.ndarray) -> np.ndarray:
    """Return the spread of each column's lowest distinct values."""
    rank = (np.diff(ascending, axis=0, prepend=ascending[:1]) > 0).cumsum(0)
    return np.take_along_axis(ascending, (rank <= TAIL).sum(0, keepdims=True) - 1, 0)[0] - ascending[0]
