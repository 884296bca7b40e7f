"""Which levels of a table's factors and groupings may be named outside a model's private part."""

from dataclasses import replace
from itertools import compress

import numpy as np

from pyrogrove.datasets.features.columns import Column
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.identifiers import is_site_name, may_identify_people
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS

PRIVATE_LEVEL = "(private level "
_MANY_LEVELS, _MOST_VISITS = 16, 8


def deidentify_levels(encoding: Encoding, rows: int) -> Encoding:
    """Remove the levels that may identify a person from an encoding of so many training rows.

    A grouping loses them, so that their rows belong to a new level. A factor keeps their columns under other names.
    """
    used = tuple(_anonymous(column, encoding.columns[column.position], rows) for column in encoding.used)
    names = tuple(name for column in used for name in column.names(encoding.columns[column.position]))
    return replace(encoding, used=used, names=names)


def withheld_columns(encoding: Encoding, rows: int) -> tuple[str, ...]:
    """Return the names of the columns whose levels `deidentify_levels` changes."""
    pairs = zip(encoding.used, deidentify_levels(encoding, rows).used, strict=True)
    return tuple(encoding.columns[own.position] for own, shown in pairs if own.levels != shown.levels)


def _anonymous(column: Column, name: str, rows: int) -> Column:
    counts = np.round(np.array(column.shares) * (column.rows or rows))
    shown = counts >= MIN_POOLED_ROWS
    if column.grouping:  # counts cannot tell a site from a person with many visits
        shown &= is_site_name(name)
        levels, shares = tuple(compress(column.levels, shown)), tuple(compress(column.shares, shown))
        return replace(column, levels=levels, shares=shares)
    many_small = len(counts) > _MANY_LEVELS and np.median(counts) <= _MOST_VISITS
    if may_identify_people(name, column.levels) or (many_small and not is_site_name(name)):
        shown[:] = False
    labels = (level if shown[at] else f"{PRIVATE_LEVEL}{at + 1})" for at, level in enumerate(column.levels))
    return replace(column, levels=tuple(labels))
