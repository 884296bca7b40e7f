"""The columns that group a table's rows: those that the user names, and ids that are found to repeat."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.identifiers import are_repeated_ids, is_id_name, is_site_name
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import named_rows, row_names
from pyrogrove.datasets.tables.cells import MISSING, as_text, cell_text
from pyrogrove.utils.findings import Finding, shortened


def named_positions(
    names: Any, columns: Sequence[str], noun: str, argument: str = "random_effects"
) -> list[int]:
    """Return the positions of the columns that an estimator's `argument` gives, by name or by position."""
    positions = []
    for name in [] if names is None else [names] if np.ndim(names) == 0 else names:
        if name not in columns and not (isinstance(name, Integral) and 0 <= int(name) < len(columns)):
            raise ValueError(
                f"`{argument}` names {name!r}, which is not among the {noun}s: "
                f"{shortened(columns, 20) or 'there are none'}."
            )
        positions.append(columns.index(name) if isinstance(name, str) else int(name))
    if len(set(positions)) < len(positions):
        raise ValueError(f"`{argument}` names a column twice.")
    return positions


def id_level(index: pd.Index) -> str | None:
    """Return the name of an index level whose ids repeat, if there is one.

    An unnamed level does not count, since it may repeat only because data frames were concatenated.
    """
    for at, name in enumerate(index.names):
        if isinstance(name, str) and index.names.count(name) == 1:
            labels = _labels(index.get_level_values(name))
            if are_repeated_ids("id" if not at and not is_site_name(name) else name, labels, False):
                return name
    return None


def with_ids(table: Any, *others: Any) -> Any:
    """Give the table the index of one of the `others`, if only that index has repeated ids. It may be None."""
    own = getattr(table, "index", None)
    if isinstance(own, pd.Index) and id_level(own):
        return table
    for index in (part.index for part in others if isinstance(part, pd.Series | pd.DataFrame)):
        if id_level(index) and (table is None or np.shape(table)[:1] == index.shape):
            return pd.DataFrame(index=index) if table is None else pd.DataFrame(table).set_axis(index)
    return table


def id_columns(table: pd.DataFrame) -> list[int]:
    """Return the positions of the columns whose ids repeat."""
    found = []
    for at, (name, cells) in enumerate(table.items()):
        text = cells.dtype.kind not in "biufcmM"
        if (text or is_id_name(str(name))) and are_repeated_ids(str(name), _labels(cells), text):
            found.append(at)
    return found


def participant_codes(table: Any) -> tuple[str, np.ndarray] | None:
    """Return the name and the integer codes of the first ids that repeat, in a table's index or its columns."""
    if not isinstance(table, pd.DataFrame):
        return None
    if name := id_level(table.index):
        cells = table.index.get_level_values(name).to_series()
    elif found := id_columns(table):
        name, cells = str(table.columns[found[0]]), table.iloc[:, found[0]]
    else:
        return None
    codes = pd.factorize(as_text(cells), sort=True)[0]
    return name, np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def unmodelled_ids(table: Any, labels: pd.Index, levels: np.ndarray) -> tuple[Finding, ...]:
    """Return a finding if ids repeat and no grouping models them. `levels` has the shape (rows, groupings)."""
    if (found := participant_codes(table)) is None or any(same_groups(found[1], codes) for codes in levels.T):
        return ()
    name, codes = found
    rows = named_rows(np.bincount(codes)[codes] > 1, row_names(labels))
    return (messages.repeated_ids(*rows, name, len(np.unique(codes)), len(labels)),)


def is_nested(inner: Any, outer: Any) -> bool:
    """Return whether the `inner` levels are nested in the `outer` ones."""
    return bool(pd.Series(np.asarray(outer)).groupby(np.asarray(inner)).nunique().max() <= 1)


def same_groups(one: Any, other: Any) -> bool:
    return is_nested(one, other) and is_nested(other, one)


def _labels(cells: Any) -> list[str]:
    return [label for label in map(cell_text, cells.dropna()) if label.lower() not in MISSING]
