"""Encoded rows with cells that a model cannot know, and the values that those cells might have."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_SCENARIOS = 200  # for one row
_BLOCK_ROWS = 2000


class Unknown(NamedTuple):
    """A column whose value is unknown in some `rows` (a mask), and the options that it may take there."""

    rows: np.ndarray
    start: int  # its first encoded column
    ends: np.ndarray  # the cumulative probabilities of its options
    values: np.ndarray  # the encoded options, of shape (options, encoded columns)


class Scenarios(NamedTuple):
    """Encoded rows, the table row that each stands for (ascending), and weights that sum to one within a table row.

    A nonlinear model gets the average effect of an unknown cell by averaging over these.
    """

    matrix: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class NewRows:
    """A table as a fitted model reads it. `excess` is how far each row lies outside the training ranges, or 0."""

    matrix: np.ndarray
    unknown: list[Unknown]
    excess: np.ndarray

    @property
    def uncertain(self) -> np.ndarray:
        """Whether each row has an unknown cell."""
        return np.any([np.zeros(len(self.matrix), bool), *(column.rows for column in self.unknown)], axis=0)

    def at(self, rows: np.ndarray, quantile: np.ndarray) -> np.ndarray:
        """Return these rows with their unknown cells filled in.

        All the unknown cells of a row follow its one `quantile`. That gives each option its exact probability, without
        a grid of all combinations.
        """
        block = self.matrix[rows]
        for column in self.unknown:
            own, span = column.rows[rows], slice(column.start, column.start + column.values.shape[1])
            block[own, span] = column.values[np.searchsorted(column.ends[:-1], quantile[own])]
        return block

    def in_blocks(self) -> Iterator[Scenarios]:
        """Yield the scenarios of consecutive rows, in blocks that bound the memory."""
        edges = {row: self._edges(row) for row in np.flatnonzero(self.uncertain).tolist()}
        counts = np.ones(len(self.matrix), int)
        counts[list(edges)] = [len(own) - 1 for own in edges.values()]
        batch = (counts.cumsum() - counts) // _BLOCK_ROWS
        for some in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(batch)) + 1):
            rows = np.repeat(some, counts[some])
            weights, quantile = np.ones(len(rows)), np.zeros(len(rows))
            for row in some[counts[some] > 1]:
                own = slice(*np.searchsorted(rows, [row, row + 1]))
                weights[own], quantile[own] = np.diff(edges[row]), (edges[row][1:] + edges[row][:-1]) / 2
            yield Scenarios(self.at(rows, quantile), rows, weights)

    def _edges(self, row: int) -> np.ndarray:
        """Return the quantiles at which any unknown cell of a row changes to its next option."""
        ends = [column.ends for column in self.unknown if column.rows[row]]
        edges = np.unique(np.concatenate([[0.0], *ends]).round(12))
        return edges if len(edges) <= _MOST_SCENARIOS else np.linspace(0, 1, _MOST_SCENARIOS + 1)
