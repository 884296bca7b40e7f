"""Which columns of a table group its rows: those that the user names, and ids that repeat unnamed."""

import re
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.rows import sentences
from pyrogrove.datasets.rows.check import named_rows, row_names
from pyrogrove.datasets.sentences import respelt_levels
from pyrogrove.datasets.tables.cells import as_label

_NAMES_CASES = re.compile(r"(?i:(subject|subj|participant|patient|person|animal|family)[\W_]?(id)?|id|eid)")


def grouping_positions(groupings: Any, columns: Sequence[str], noun: str) -> list[int]:
    """Where the columns stand that `random_effects` gives, by name or by position."""
    positions = []
    for name in [] if groupings is None else [groupings] if np.ndim(groupings) == 0 else groupings:
        if name not in columns and not (isinstance(name, Integral) and 0 <= int(name) < len(columns)):
            raise ValueError(
                f"`random_effects` names {name!r}, which is not among the {noun}s: "
                f"{', '.join(columns[:20]) or 'there are none'}{', …' * (len(columns) > 20)}."
            )
        positions.append(columns.index(name) if isinstance(name, str) else int(name))
    if len(set(positions)) < len(positions):
        raise ValueError("`random_effects` names a column twice.")
    return positions


def level_positions(text: pd.Series, levels: tuple[str, ...], name: str) -> np.ndarray:
    """Each row's place among a grouping's `levels`, or their number for a new or missing one."""
    codes = pd.Index(levels, dtype=object).get_indexer(text)
    if (codes < 0).any():
        known = {_loosely(level): level for level in levels}
        if (alike := text.map(_loosely, na_action="ignore").isin(known).to_numpy() & (codes < 0)).any():
            first = text[alike].iloc[0]
            doubt = respelt_levels(name, first, known[_loosely(first)], np.flatnonzero(alike).tolist())
            warnings.warn(doubt, stacklevel=2)
    return np.where(codes < 0, len(levels), codes)


def _loosely(level: str) -> str:
    """Without what spreadsheets and typists change: case, leading zeros and a fraction of zero."""
    return as_label(level).casefold().lstrip("0")


def repeated_ids(table: Any, labels: pd.Index, groupings: dict[str, tuple[str, ...]]) -> tuple[Finding, ...]:
    """A finding if the rows' named `labels` repeat, or a column of `table` that is named as ids are.

    An index without a name may repeat only because frames were joined. Ids are taken as modelled if one of the
    `groupings` has as many levels.
    """
    columns = table.items() if isinstance(table, pd.DataFrame) else ()
    candidates = [(name, cells) for name, cells in columns if _NAMES_CASES.fullmatch(str(name))]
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
