"""Duplicate rows: cases that were entered more than once."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

_COLUMNS = 500  # further columns add no evidence that matters
_RAREST = 4  # values of a row that count in full. The others count half, since columns depend on each other.
_FALSE_DISCOVERY_RATE = 0.05  # among the sets of equal rows that are called duplicates
_TOO_EVEN = 20  # with so many distinct rows, their counts have no common factor by chance
_COMPARED, _NEAR = 500, 0.05  # the rows searched for neighbours, and the proportion that count as near


def first_occurrence(keys: np.ndarray) -> np.ndarray:
    """For each key, return the first row that has it."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def fingerprints(matrix: np.ndarray, first_column: int = 0) -> np.ndarray:
    """Hash each row. The hashes of blocks of columns add up to the hash of the whole row."""
    words = np.ascontiguousarray(matrix + 0).view(np.uint32)  # adding makes -0 equal 0
    places = np.arange(words.shape[1], dtype=np.uint64) + np.uint64(first_column + 1)
    return words @ (pd.util.hash_array(places) | np.uint64(1))


def duplicate_cases(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Find duplicates among features and outcome, which may have another serial number or a rounded outcome."""
    serial = (x == np.round(x)).all(0)
    serial[serial] = (np.diff(np.sort(x[:, serial], axis=0), axis=0) > 0).all(0)
    x = x[:, ~serial]
    original = y[duplicate_rows(x)] if x.shape[1] else y
    rounded = np.zeros(len(y), bool)
    for digits in range(9):
        rounded |= (np.round(y, digits) == original) | (np.round(original, digits) == y)
    rounded &= np.abs(y - original) < 0.05 * y.std()
    return duplicate_rows(np.column_stack([x, np.where(rounded, original, y)]))


def duplicate_rows(matrix: np.ndarray) -> np.ndarray:
    """For each row, return the first row that it duplicates, or itself.

    Rows of a few discrete columns are often equal by chance. Those are told from duplicates by the Benjamini-Hochberg
    rule, on the expected number of pairs that are so alike.
    """
    rows, first = np.arange(len(matrix)), first_occurrence(fingerprints(matrix))
    repeated = np.unique(first[first != rows])
    if not len(repeated):
        return rows
    distinct, counts = np.unique(first, return_counts=True)
    if len(distinct) >= _TOO_EVEN and np.gcd.reduce(counts) > 1:  # the whole table was entered again
        return first
    varying = np.flatnonzero(np.ptp(matrix, axis=0) > 0)[-_COLUMNS:]
    table, places = matrix[np.ix_(distinct, varying)], np.searchsorted(distinct, repeated)
    surprisal = _surprisal(table, places)
    evidence = (surprisal.sum(1) + np.sort(surprisal)[:, -_RAREST:].sum(1)) / 2
    evidence = np.minimum(evidence, _surprisal_among_neighbours(table, places, surprisal))
    expected = len(matrix) ** 2 / 2 * np.exp(-evidence)  # pairs this alike, among so many rows
    ordered = np.sort(expected)
    sure = ordered[ordered <= _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1)].max(initial=-1)
    return np.where(np.isin(first, repeated[expected <= sure]), first, rows)


def _surprisal(distinct: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each cell of `rows`, return minus the log of the probability that another row has its value."""
    count, surprisal = len(distinct), np.empty((len(rows), distinct.shape[1]))
    for at, column in enumerate(distinct.T):
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        ties = ((counts * (counts - 1)).sum() + 2) / (count * (count - 1) + 2)
        surprisal[:, at] = -np.log(np.maximum((counts[inverse[rows]] - 1) / count, ties))
    return surprisal


def _surprisal_among_neighbours(distinct: np.ndarray, rows: np.ndarray, surprisal: np.ndarray) -> np.ndarray:
    """Return the surprisal of whole `rows`, if cells are independent only among each row's nearest neighbours.

    Ratings rise and fall together, so people at the top of a scale can give all the same answers.
    """
    compared = np.arange(0, len(distinct), -(-len(distinct) // _COMPARED))
    near, total = min(max(5, int(_NEAR * len(compared))), len(compared) - 1), surprisal.sum(1)
    if near and distinct.shape[1]:
        for some in gen_batches(len(rows), _COMPARED):
            own = distinct[rows[some]]
            apart = np.where(rows[some, None] == compared, np.inf, cdist(own, distinct[compared], "hamming"))
            agree = (distinct[compared[np.argsort(apart)[:, :near]]] == own[:, None]).sum(1)
            chance = (agree + np.exp(-surprisal[some])) / (near + 1)
            total[some] = np.log(len(compared) / near) - np.log(chance).sum(1)
    return total
