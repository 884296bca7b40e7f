"""Which columns of a table group its rows: those that the user names, and ids that repeat unnamed."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.rows import sentences
from pyrogrove.datasets.rows.check import named_rows, row_names
from pyrogrove.datasets.tables.identifiers import names_people


def named_positions(
    names: Any, columns: Sequence[str], noun: str, argument: str = "random_effects"
) -> list[int]:
    """Where the columns stand that an estimator's `argument` gives, by name or by position."""
    positions = []
    for name in [] if names is None else [names] if np.ndim(names) == 0 else names:
        if name not in columns and not (isinstance(name, Integral) and 0 <= int(name) < len(columns)):
            raise ValueError(
                f"`{argument}` names {name!r}, which is not among the {noun}s: "
                f"{', '.join(columns[:20]) or 'there are none'}{', …' * (len(columns) > 20)}."
            )
        positions.append(columns.index(name) if isinstance(name, str) else int(name))
    if len(set(positions)) < len(positions):
        raise ValueError(f"`{argument}` names a column twice.")
    return positions


def repeated_ids(table: Any, labels: pd.Index, groupings: dict[str, tuple[str, ...]]) -> tuple[Finding, ...]:
    """A finding if the rows' named `labels` repeat, or a column of `table` that is named as ids are.

    An index without a name may repeat only because frames were joined. Ids are taken as modelled if one of the
    `groupings` has as many levels.
    """
    columns = table.items() if isinstance(table, pd.DataFrame) else ()
    candidates = [(name, cells) for name, cells in columns if names_people(str(name), len(cells))]
    candidates += [
        (name, labels.get_level_values(0).to_series()) for name in labels.names[:1] if name is not None
    ]
    for name, cells in candidates:
        repeats = (cells.duplicated(keep=False) & cells.notna() & (cells != "")).to_numpy(bool)
        # Up to four values are a flag or a factor, such as "patient".
        if repeats.any() and cells.nunique() > max([4, *map(len, groupings.values())]):
            rows = named_rows(np.flatnonzero(repeats), row_names(labels))
            return (sentences.repeated_ids(*rows, str(name), int(cells.nunique()), len(labels)),)
    return ()
