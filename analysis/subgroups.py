"""A cohort's subgroups, none of which is small enough to describe a single participant."""

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.identifiers import is_participant_id, is_site_name, may_identify_people
from pyrogrove.datasets.features.labels import commonest_spellings
from pyrogrove.datasets.tables.cells import as_text

#: A cohort or a subgroup is scored only if it has so many people.
FEWEST_PEOPLE = 10
POOLED, MISSING = "(smaller groups)", "(missing)"
_MOST_VALUES = 12  # a number with more values is a quantity, and not a label


def subgroups(values: pd.Series, people: np.ndarray) -> dict[str, np.ndarray]:
    """Return the positions of each subgroup's rows. A quantity is cut into thirds.

    Groups of too few `people` are pooled, and are left out if the pool has too few as well.
    """
    labels = _labels(values.reset_index(drop=True))
    found = {str(label): np.flatnonzero(labels == label) for label in labels.cat.categories}
    found[MISSING] = np.flatnonzero(labels.isna())

    def enough(rows: np.ndarray) -> bool:
        return len(np.unique(people[rows])) >= FEWEST_PEOPLE

    small = [rows for rows in found.values() if not enough(rows)]
    found[POOLED] = np.concatenate([np.zeros(0, int), *small])
    return {label: rows for label, rows in found.items() if enough(rows)}


def _labels(values: pd.Series) -> pd.Series:
    name, text = str(values.name), as_text(values)
    numbers, distinct = pd.to_numeric(text, errors="coerce"), text.nunique()
    numeric = numbers.count() == text.count()
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    quantity = numeric and distinct > _MOST_VALUES and not (declared or is_site_name(name))
    if is_participant_id(name, distinct) or (
        not numeric and may_identify_people(name, text.dropna().unique())
    ):
        raise ValueError(
            f"{name!r} looks like participants' ids, which cannot be subgroups. If ids repeat, give them as `groups`."
        )
    if quantity:
        # Each edge is rounded, so that it is not one person's measurement.
        digits = 1 - int(np.floor(np.log10(numbers.std())))
        edges = np.unique(numbers.quantile([1 / 3, 2 / 3]).round(digits))
        names = [f"up to {edges[0]:g}", f"over {edges[0]:g}, up to {edges[-1]:g}", f"over {edges[-1]:g}"]
        return pd.cut(numbers, [-np.inf, *edges, np.inf], labels=names[:: 3 - len(edges)])
    spellings = commonest_spellings(text, repr(name))
    text = text.map(lambda label: spellings.get(label, label))
    order = values.cat.codes if declared else numbers if numeric else text
    return text.astype(pd.CategoricalDtype(text[order.sort_values().index].dropna().unique()))
