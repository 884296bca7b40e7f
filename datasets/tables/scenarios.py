"""Encoded rows with cells that a model cannot know, and the values that those cells might have."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST = 200  # scenarios of one row
_AT_ONCE = 2000


class Unknown(NamedTuple):
    """A column whose value some `rows` (a mask) leave open: one of a factor's levels, or of a number's `values`.

    Those are (options, encoded columns).
    """

    rows: np.ndarray
    start: int  # its first encoded column
    ends: np.ndarray  # the cumulative shares of its options
    values: np.ndarray | None = None
    skip: int = 0

    def fill(self, block: np.ndarray, rows: np.ndarray, chance: np.ndarray) -> None:
        """Give each row of `block`, which stands for one of `rows`, the option at its `chance` from 0 to 1."""
        own = self.rows[rows]
        option = np.searchsorted(self.ends[:-1], chance[own])[:, None]
        cells = (
            option == np.arange(self.skip, len(self.ends))
            if self.values is None
            else self.values[option[:, 0]]
        )
        block[own, self.start : self.start + cells.shape[1]] = cells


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

    def at(self, rows: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """Those rows, filled in. All of a row's unknown cells follow its one `chance`: exact shares, and no grid."""
        block = self.matrix[rows]
        for column in self.unknown:
            column.fill(block, rows, chance)
        return block

    def scenarios(self) -> Scenarios:
        return Scenarios(*map(np.concatenate, zip(*self.in_blocks(), strict=True)))

    def in_blocks(self) -> Iterator[Scenarios]:
        """The scenarios of consecutive rows, so many at a time that memory is bounded."""
        edges = {row: self._edges(row) for row in np.flatnonzero(self.uncertain).tolist()}
        counts = np.ones(len(self.matrix), int)
        counts[list(edges)] = [len(own) - 1 for own in edges.values()]
        batch = (counts.cumsum() - counts) // _AT_ONCE
        for some in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(batch)) + 1):
            rows = np.repeat(some, counts[some])
            weights, chance = np.ones(len(rows)), np.zeros(len(rows))
            for row in some[counts[some] > 1]:
                own = slice(*np.searchsorted(rows, [row, row + 1]))
                weights[own], chance[own] = np.diff(edges[row]), (edges[row][1:] + edges[row][:-1]) / 2
            yield Scenarios(self.at(rows, chance), rows, weights)

    def _edges(self, row: int) -> np.ndarray:
        ends = [column.ends for column in self.unknown if column.rows[row]]
        edges = np.unique(np.concatenate([[0.0], *ends]).round(12))
        return edges if len(edges) <= _MOST else np.linspace(0, 1, _MOST + 1)
