"""Tables with a row for each visit, in which the predictors and the outcome stand in different rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyrogrove.datasets.tables.table import Table

_LOST = 0.4  # of the rows with an outcome; one later visit makes a half, less those who dropped out
_STRAYS = 0.1
_FEWEST_PEOPLE = 8


def refuse_split_rows(source: Table, outcome: str, names: Sequence[str], id_column: str | None) -> None:
    """Without an id, the first column may name the people, as it does in the exports of clinical databases."""
    used, filled = source.filled([outcome])[:, 0], source.filled(names)
    if not used.any():
        return
    people = source.text(id_column or next(iter(source.columns)))
    sparse = np.flatnonzero(1 - filled[used].mean(0) >= _LOST).tolist()
    if lost := [at for at in sparse if _stands_elsewhere(filled[:, at], used, people)]:
        first, listed = filled[:, lost[0]], ", ".join(repr(names[at]) for at in lost[:5])
        raise ValueError(
            f"In {source.name}, rows that have the outcome {outcome!r}, such as row "
            f"{source.lines[used & ~first].min()}, lack {listed}{', ...' * (len(lost) > 5)}, which other rows hold, "
            f"such as row {source.lines[first].min()}. That is usual in a longitudinal export, or long format, with "
            "a row for each visit or event. Copy each participant's baseline values into the rows with the outcome, "
            "or leave those columns out with --exclude."
        )


def _stands_elsewhere(filled: np.ndarray, used: np.ndarray, people: pd.Series) -> bool:
    """Whether many rows have a column but hardly any with an outcome, or people have it in just one of their rows."""
    if filled[used].mean() < _STRAYS and 2 * filled[~used].sum() >= used.sum():
        return True
    holders = people[filled].value_counts()
    once = len(holders) >= _FEWEST_PEOPLE and (holders > 1).mean() < _STRAYS
    return bool(once and (people.isin(holders.index) & ~filled)[used].mean() >= _LOST)
