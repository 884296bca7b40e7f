"""Rows that summarise the others, told by their label or by their arithmetic."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

_QUALIFIED = r"([\s:.]*|\s*[(±/:].*|\s+(of|for|all|row|over|across)\b.*)"
_PLAINLY = re.compile(
    r"(?i)((grand|sub|overall|group|column)[ _-]?)?(totals?|totaal|totale|sums?|summe|somme|gesamt|means?|average|avg|"
    rf"mittelwert|moyenne|promedio|median|variance|std|st(d|andard)?[. _]*dev(iation)?){_QUALIFIED}"
)
#: These also name people, places and levels.
_PERHAPS = re.compile(
    rf"(?i)(s\.?d|se|sem|iqr|var|n|m|count|range|min(imum)?|max(imum)?|all|overall|(25|50|75)%){_QUALIFIED}"
)
_WORDED = re.compile(r"(?i)(\D*[ _-])?(mean|average|median|total|sd|std)([ _-]\D*)?")  # "Sample mean"
_FOOT = 8  # the last rows of a table, where summaries usually stand
_COLUMNS = 100
_FEWEST_CASES = 4
_CHANCE, _SUSPECTS_CHANCE = 1e-4, 0.05
_TELLING = 0.1  # a cell is no evidence if a larger proportion of the rows have nearly its value


def labelled_summaries(labels: Sequence[str]) -> list[int]:
    """Return the positions of labels such as "Mean": anywhere among numbered ids, or once at a table's foot.

    One such as "SD" or "Max" counts only among numbered ids, and there at the foot or beside another summary.
    """
    plain = {at for at, label in enumerate(labels) if _PLAINLY.fullmatch(label)}
    perhaps = {at for at, label in enumerate(labels) if _PERHAPS.fullmatch(label)}
    worded = {at for at, label in enumerate(labels) if _WORDED.fullmatch(label)} - perhaps
    if not (found := plain | worded | perhaps):
        return []
    counts = Counter(labels)
    others = counts.keys() - {labels[at] for at in found} - {""}
    once = {at for at in found if counts[labels[at]] == 1}
    if not (all(re.search(r"\d", label) for label in others) and len(others) > len(found)):
        return sorted(at for at in plain & once if at >= len(labels) - _FOOT)
    joined = {at for at in once if {at - 1, at + 1} & {*found, len(labels)}}
    return sorted(plain | (worded & once) | joined)


def computed_summaries(matrix: np.ndarray, suspects: Sequence[int] = ()) -> list[int]:
    """Find the rows whose every number is a sum, mean, median or standard deviation of other rows, beyond chance.

    Those at the foot may summarise the rows above them, and any one row may be the sum or mean of all the rest. A
    few `suspects` need less evidence, and are judged alone. NaN stands for an empty cell.
    """
    with warnings.catch_warnings(action="ignore"):  # a column may be empty
        matrix = matrix[:, np.flatnonzero(np.nanmax(matrix, 0) > np.nanmin(matrix, 0))[-_COLUMNS:]]
        rows = len(matrix)
        if rows <= _FEWEST_CASES or not matrix.shape[1]:
            return []
        if 0 < len(suspects) <= min(_FOOT, rows - _FEWEST_CASES):
            cases = np.delete(matrix, list(suspects), 0)
            return [row for row in suspects if _coincidence(matrix[row], cases) <= _SUSPECTS_CHANCE]
        for start in range(max(rows - _FOOT, _FEWEST_CASES), rows):
            if _coincidence(matrix[start], matrix[:start]) <= _CHANCE:
                return [row for row in range(start, rows) if _coincidence(matrix[row], matrix[:start]) < 1]
        for statistic in (np.nanmean(matrix, 0), np.nansum(matrix, 0) / 2):
            apart = np.abs(matrix - statistic) / np.nanstd(matrix, 0)
            row = int(np.nan_to_num(np.nanmax(apart, 1), nan=np.inf).argmin())
            if _coincidence(matrix[row], np.delete(matrix, row, 0)) <= _CHANCE * _FEWEST_CASES / rows:
                return [row]
    return []


def _coincidence(row: np.ndarray, cases: np.ndarray) -> float:
    """Return the chance that an ordinary row agrees as well with the statistics of `cases`, or 1 if `row` does not."""
    filled = ~np.isnan(row)
    row, cases = row[filled], cases[:, filled]
    if len(row) < 2:
        return 1.0
    digits = np.arange(13)[:, None]
    exact = np.isclose(row * 10.0**digits, np.round(row * 10.0**digits), rtol=1e-13, atol=0)
    rounding = np.where(exact, 0.5 / 10.0**digits, 0).max(0) + 1e-6 * np.abs(row)
    statistics = [np.nansum(cases, 0), np.nanmean(cases, 0), np.nanstd(cases, 0), np.nanstd(cases, 0, ddof=1)]
    statistics.append(np.nanmedian(cases, 0))
    if not (np.abs(statistics - row) <= rounding).any(0).all():
        return 1.0
    low, high = np.nanmin(cases, 0), np.nanmax(cases, 0)
    near = np.maximum((np.abs(cases - row) <= rounding).mean(0), 2 * rounding / (high - low))
    outside = (row > high + rounding) | (row < low - rounding)
    inside = np.where(near <= _TELLING, near, 1)
    return float(np.where(outside, np.minimum(near, 0.03 / len(cases)), inside).prod())
