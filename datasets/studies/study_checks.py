"""Refusals of study tables whose rows are not the cases that they seem to be."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.groupings import id_level
from pyrogrove.datasets.rows.summaries import computed_summaries
from pyrogrove.datasets.studies.participants import Participants
from pyrogrove.datasets.tables.table import Table
from pyrogrove.utils.findings import shortened

_FEWEST_REPEATED = 3  # repeated ids that indicate visits; fewer may be rows that were entered twice
_COMPARED_COLUMNS = 100  # enough to show whether a row is a summary
_OFTEN_MISSING = 0.4  # of the rows with an outcome; one later visit gives a half, less those who dropped out
_EXCEPTIONS = 0.1  # the proportion of rows or people that may break a pattern
_FEWEST_PEOPLE = 8


def refuse_repeats(rows: Participants, random_effects: Sequence[str]) -> None:
    """Refuse an id that repeats, unless it is a random effect or indicates visits, and any image that repeats."""
    ids, name = rows.ids, rows.id_column
    visits = id_level(pd.Index(ids)) and (
        rows.are_visits or ids[ids.duplicated()].nunique() >= _FEWEST_REPEATED
    )
    if name not in random_effects and not visits:
        remedy = f"Remove one, keep them together with --groups {name}, or model them with --random {name}."
        _refuse_repeated(ids, f"the id in {name!r}", remedy)
    for column, files in rows.files.items():
        _refuse_repeated(files.map(str), "the image", rows.patterns[column].remedy)


def _refuse_repeated(values: pd.Series, what: str, remedy: str) -> None:
    repeated = values[values.duplicated(keep=False) & (values != "")]
    if len(repeated):
        first, second = sorted(repeated.index[repeated == repeated.iloc[0]])[:2]
        raise ValueError(f"Rows {first} and {second} repeat {what}, {repeated.iloc[0]!r}. {remedy}")


def refuse_computed_summaries(source: Table, X: pd.DataFrame, y: pd.Series, id_column: str | None) -> None:
    """Refuse a row that holds the sums or means of others. A row with an id like the others' is always a case."""
    order = source.lines.argsort()
    ids = y.index.get_level_values(0)[order]
    numbered = ids.str.contains(r"\d")
    nameless = ~numbered if numbered.mean() > 0.5 else ids == ""
    suspects = np.flatnonzero(nameless).tolist() if id_column else range(len(y))
    if not suspects:
        return
    parts = X.iloc[:, -_COMPARED_COLUMNS:], y.to_frame()
    numbers = np.hstack([part.select_dtypes("number").to_numpy(float) for part in parts])[order]
    if rows := [row for row in computed_summaries(numbers, suspects) if row in suspects]:
        raise ValueError(
            f"Line {source.lines[order[rows[0]]]} of {source.name} holds the sums or means of other lines, so it "
            "looks like a summary, not a case. Remove it; if it is a case, give it an id like the others."
        )


def refuse_long_format(source: Table, outcome: str, names: Sequence[str], id_column: str | None) -> None:
    """Refuse a table with a row for each visit, in which the predictors and the outcome are in different rows.

    Without an id, the first column may name the people, as it does in the exports of clinical databases.
    """
    used, filled = source.filled([outcome])[:, 0], source.filled(names)
    if not used.any():
        return
    people = source.text(id_column or next(iter(source.columns)))
    sparse = np.flatnonzero(1 - filled[used].mean(0) >= _OFTEN_MISSING).tolist()
    if lost := [at for at in sparse if _stands_elsewhere(filled[:, at], used, people)]:
        first, listed = filled[:, lost[0]], shortened([repr(names[at]) for at in lost], 5)
        raise ValueError(
            f"In {source.name}, rows that have the outcome {outcome!r}, such as row "
            f"{source.lines[used & ~first].min()}, lack {listed}, which other rows hold, "
            f"such as row {source.lines[first].min()}. That is usual in a longitudinal export, or long format, with "
            "a row for each visit or event. Copy each participant's baseline values into the rows with the outcome, "
            "or leave those columns out with --exclude."
        )


def _stands_elsewhere(filled: np.ndarray, used: np.ndarray, people: pd.Series) -> bool:
    """Return whether a column is filled almost only in rows without an outcome, or only once for each person."""
    if filled[used].mean() < _EXCEPTIONS and 2 * filled[~used].sum() >= used.sum():
        return True
    holders = people[filled].value_counts()
    once = len(holders) >= _FEWEST_PEOPLE and (holders > 1).mean() < _EXCEPTIONS
    return bool(once and (people.isin(holders.index) & ~filled)[used].mean() >= _OFTEN_MISSING)
