"""The encoding of one column of a table, as a number, a factor or the levels of a random effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.labels import commonest_spellings, known_spellings, respelt
from pyrogrove.datasets.tables.cells import (
    as_text,
    holds_codes,
    meant_as_numbers,
    mostly_distinct,
    recoding_for,
    truth_as_digits,
)
from pyrogrove.datasets.tables.limits import check_levels
from pyrogrove.utils.findings import Finding, warn


@dataclass(frozen=True)
class Cells:
    """The values of one column of a data frame. Errors call it by its `name` and `noun`, "feature" or "covariate"."""

    values: pd.Series
    name: str
    noun: str

    @property
    def title(self) -> str:
        return f"The {self.noun} {self.name!r}"

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.values.dtype, pd.CategoricalDtype)

    @cached_property
    def text(self) -> pd.Series:
        return as_text(self.values)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The values as floats, with NaN where one is missing. Any value that is no finite number is an error."""
        kind = self.values.dtype.kind
        if kind == "c":
            raise ValueError(f"Complex data not supported. {self.title} holds complex numbers.")
        if kind in "mM":
            raise ValueError(
                f"{self.title} holds dates or durations. Convert it to a number, such as days since a date."
            )
        values = self.values if kind in "biuf" else self._numerals()
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise ValueError(
                f"{self.title} is infinite in row {values.index[np.isinf(numbers)][0]}. Replace it by a number "
                "or mark it as missing."
            )
        return numbers

    def _numerals(self) -> pd.Series:
        text = truth_as_digits(self.text)
        stray = text[pd.to_numeric(text, errors="coerce").isna()].dropna()
        if len(stray):
            raise ValueError(
                f"{self.title} holds numbers, but also the text {stray.iloc[0]!r} in row {stray.index[0]} "
                f"({len(stray)} such cells). Replace the text (on the command line: "
                f"{recoding_for(self.name, stray.iloc[0])}), or make the column a category."
            )
        return text

    @cached_property
    def observed(self) -> np.ndarray:
        """The numbers that are not missing."""
        return self.numbers[~np.isnan(self.numbers)]

    def holds_labels(self) -> bool:
        """Return whether the column is meant as labels and not as numbers. Leading zeros, as in 007, mark labels."""
        if self.is_categorical:
            return True
        if self.values.dtype.kind in "biufcmM" or pd.api.types.infer_dtype(self.values) == "boolean":
            return False
        text = self.text.dropna()
        if text.empty:
            return False
        numeric = pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").notna()
        return holds_codes(text) or not meant_as_numbers(text.to_numpy(), numeric.to_numpy())

    def warn_unseen(self, unseen: np.ndarray) -> None:
        levels, rows = self.text[unseen].unique().tolist(), np.flatnonzero(unseen).tolist()
        shown = ", ".join(map(repr, levels[:5]))
        text = (
            f"{self.title} has levels that the training rows lacked ({shown}). They get its average effect."
        )
        facts = {"noun": self.noun, "column": self.name, "levels": levels, "rows": rows}
        warn(Finding(text, "unseen_levels", facts))

    def refuse_missing(self, missing: np.ndarray) -> None:
        if missing.any():
            raise ValueError(
                f"{self.title} is missing (NaN) in {missing.sum()} rows, first in row "
                f"{self.values.index[missing][0]}. Fill in or leave out those rows, or pass `impute=True`."
            )


@dataclass(frozen=True)
class Column:
    """How one input column is encoded: as a number if it has no `levels`, and otherwise as a factor or a `grouping`."""

    position: int  # among the table's columns
    levels: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()  # the proportion of the training rows in each level
    skip: int = 0  # 1 if the first level is the reference and has no column
    fill: float = 0.0  # replaces a missing number
    indicator: bool = False  # whether a further 0/1 column marks missing values
    grouping: bool = False  # whether the levels get random intercepts
    merged: bool = False  # whether the training rows spelt a level in several ways
    exact: bool = False  # whether every spelling is a level of its own
    rows: int = 0  # how many rows a factor's `shares` were counted in; 0 in files of formats 1 and 2
    inferred: bool = False  # whether it became a grouping for repeated ids, or a factor for site numbers

    def names(self, name: str) -> list[str]:
        """Return the names of the encoded columns, given the name of the input column."""
        if self.grouping:
            return [name]
        names = [f"{name}={level}" for level in self.levels[self.skip :]] if self.levels else [name]
        return [*names, f"{name} (missing)"] if self.indicator else names

    def encode(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the encoded columns, a mask of the missing values, and a mask of the values that are unknown.

        A number is unknown if it is missing. A factor's value is unknown if no training row had that level, or if it
        is missing and no training row was. A grouping has neither, since such a row belongs to a new level.
        """
        if self.grouping:
            codes = self._codes(cells)
            none = np.zeros(len(codes), bool)
            return np.where(codes < 0, len(self.levels), codes)[:, None], none, none
        if self.levels:
            codes = self._codes(cells)
            missing = cells.text.isna().to_numpy()
            unseen = (codes < 0) & ~missing
            if unseen.any():
                cells.warn_unseen(unseen)
            one_hot = codes[:, None] == np.arange(len(self.levels))
            block = np.where(codes[:, None] < 0, self.shares, one_hot)[:, self.skip :]
            unknown = unseen if self.indicator else codes < 0
        else:
            missing = unknown = np.isnan(cells.numbers)
            block = np.where(missing, self.fill, cells.numbers)[:, None]
        return np.column_stack([block, missing]) if self.indicator else block, missing, unknown

    def _codes(self, cells: Cells) -> np.ndarray:
        """Return each row's position among the levels, or -1 for a new or missing label."""
        spellings = {} if self.exact else known_spellings(cells.text, self.levels)
        text = respelt(cells.text, spellings, repr(cells.name))
        return pd.Index(self.levels, dtype=object).get_indexer(text)


def learn_factor(
    cells: Cells, position: int, *, reference: bool, exact: bool, inferred: bool
) -> Column | None:
    """Learn a factor's levels, or return None if the column is an identifier or free text."""
    if not (cells.is_categorical or exact) and mostly_distinct(cells.text.nunique(), int(cells.text.count())):
        return None
    counts, spellings = _count_levels(cells, exact)
    if cells.is_categorical:  # keep the order of the categories, whose first is the reference
        order = as_text(pd.Series(cells.values.cat.categories)).replace(spellings).drop_duplicates()
        counts = counts.loc[order[order.isin(counts.index)]]
    check_levels(len(counts), cells.title)
    return Column(
        position,
        tuple(counts.index),
        tuple((counts / counts.sum()).tolist()),
        skip=int(reference or len(counts) == 2),
        indicator=bool(cells.text.hasnans),
        merged=bool(spellings),
        exact=exact,
        rows=int(counts.sum()),
        inferred=inferred,
    )


def learn_grouping(cells: Cells, position: int, *, exact: bool, inferred: bool) -> Column:
    """Learn the levels of a random effect, which every row must have."""
    if (missing := cells.text.isna()).any():
        raise ValueError(
            f"The random effect {cells.name!r} is missing in {missing.sum()} rows, first in row "
            f"{missing.idxmax()}. Give each such row a level of its own, or leave it out."
        )
    counts, spellings = _count_levels(cells, exact)
    if counts.max() == 1:
        raise ValueError(
            f"No level of {cells.name!r} has two rows, so its random intercepts are only more noise."
        )
    levels, shares = tuple(counts.index), tuple((counts / counts.sum()).tolist())
    return Column(
        position, levels, shares, grouping=True, merged=bool(spellings), exact=exact, inferred=inferred
    )


def _count_levels(cells: Cells, exact: bool) -> tuple[pd.Series, dict[str, str]]:
    """Count the rows of each level, and give the level of each label that is spelt in another way."""
    spellings = {} if exact else commonest_spellings(cells.text, repr(cells.name))
    return cells.text.map(lambda label: spellings.get(label, label)).value_counts().sort_index(), spellings
