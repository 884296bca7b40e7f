"""Tables as numbers: text, categories, booleans and missing cells are encoded once, from training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyrogrove.datasets.features.columns import Cells, Column, learn_factor, learn_grouping
from pyrogrove.datasets.features.groupings import id_columns, id_level, named_positions, same_groups
from pyrogrove.datasets.features.identifiers import are_site_numbers, is_identifier, is_site_name
from pyrogrove.datasets.features.scenarios import NewRows, Scenarios, Unknown
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import named_cells, named_rows, row_names
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS, Ranges
from pyrogrove.datasets.tables.cells import as_text
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.limits import check_encoded
from pyrogrove.utils.findings import Finding, warn

_RARELY_MISSING = 0.1  # as a proportion of the training rows
#: The wording of each kind of note on an encoding. Its columns are listed as plain `names`, or `quoted`.
_NOTES = {
    "unused_columns": "Not used, because they hold identifiers, free text or too few values: {names}.",
    "imputed_cells": "Missing cells were filled from the training rows in: {names}.",
    "merged_spellings": "Labels that differ only in case, spaces or Unicode form are one level in: {names}.",
    "ids_as_random_effects": "The ids in {quoted} repeat, so each got a random intercept. "
    "`random_effects=[]` takes the rows as independent.",
    "numbered_sites": "The numbers in {quoted} were taken as the labels of sites. To use them as quantities, name "
    "them in `keep_columns`.",
}


@dataclass(frozen=True)
class Encoding:
    """How the columns of a table become a matrix of unscaled numbers.

    Numbers and booleans stay one column. Text and categories become one 0/1 column a level, or a single one
    for two levels. Labels that differ only in case, spaces or stored accents are one level. Identifiers, serial
    numbers and free text are left out with a warning. An imputed number is the training median, an imputed or unseen
    level is the training mix of levels, and a column with missing training cells gains an indicator.
    Groupings, whose levels get random intercepts, come last: each is one column of
    positions among its levels, in which the number of levels stands for a new or missing one. Ids that repeat are a
    grouping, and the numbers of sites a factor.

    Attributes
    ----------
    columns
        The input columns' names; "x0", "x1", ... for an array.
    names
        The encoded columns' names.
    source
        For each encoded column, the position in `columns` of the one it came from.
    named
        Whether the training table named its columns. If so, data frames are matched by name, in any order,
        and their other columns are ignored. Everything else is matched by position.
    ranges
        The ranges of the encoded training columns, by which new rows are checked. Files of format 1 lack them.
    indexed
        Whether the last of the `columns` holds the ids of the table's index.
    """

    columns: tuple[str, ...]
    names: tuple[str, ...]
    source: np.ndarray
    named: bool
    impute: bool
    noun: str
    used: tuple[Column, ...]
    ranges: Ranges | None = None
    indexed: bool = False

    @classmethod
    def learn(
        cls, table: Any, *, impute: bool, covariates: bool = False, groupings: Any = None, keep: Any = None
    ) -> "Encoding":
        """Learn the encoding of a data frame or a 2-D array. Without `impute`, a missing cell is an error.

        With `covariates`, every factor loses its first level, so that linear effects are identified. `groupings`
        are an estimator's `random_effects`, and `keep` its `keep_columns`. Unless `groupings` is empty, ids that repeat
        are added to them.
        """
        noun = "covariate" if covariates else "feature"
        frame, named = _as_frame(table, noun)
        given = tuple(frame.columns) if named else tuple(f"x{j}" for j in range(frame.shape[1]))
        kept = named_positions(keep, given, noun, "keep_columns")
        frame, grouped = _with_groupings(frame.set_axis(given, axis=1), groupings, kept, noun)
        columns, used, identifiers = tuple(frame.columns), [], []
        alone = not named and len(columns) == 1  # an array's only column is meant to be used
        for at, name in enumerate(columns):
            if at in grouped:
                continue
            cells, exact = Cells(frame.iloc[:, at], name, noun), at in kept
            labels = cells.holds_labels()
            if labels or (not exact and are_site_numbers(name, cells.observed)):
                column = learn_factor(cells, at, reference=covariates, exact=exact, inferred=not labels)
            elif impute and 0 < len(cells.observed) < MIN_POOLED_ROWS < len(frame) / 3:
                rows = len(cells.observed)
                text = f"Left out the {noun} {name!r}, since too few rows have a value to learn from: {rows}."
                warn(Finding(text, "nearly_empty_column", {"noun": noun, "column": name, "rows": rows}))
                continue
            elif not (exact or alone) and is_identifier(name, cells.observed, len(columns)):
                column = None
            else:
                median = float(np.median(cells.observed)) if len(cells.observed) else 0.0
                column = Column(at, fill=median, indicator=len(cells.observed) < len(frame))
            if column is None:
                identifiers.append(name)
                continue
            if column.indicator and not impute:
                cells.refuse_missing(cells.text.isna().to_numpy())
            used.append(column)
        for at, inferred in grouped.items():
            cells = Cells(frame.iloc[:, at], columns[at], noun)
            used.append(learn_grouping(cells, at, exact=at in kept, inferred=inferred))
        if identifiers:
            text = (
                f"Left out the {noun}s {', '.join(map(repr, identifiers))}: they look like identifiers, serial "
                "numbers or free text. To use one all the same, name it in `keep_columns`."
            )
            warn(Finding(text, "identifiers", {"noun": noun, "columns": identifiers}))
        encoded = [column.names(columns[column.position]) for column in used]
        names = tuple(name for own in encoded for name in own)
        source = np.array([c.position for c, own in zip(used, encoded, strict=True) for _ in own], np.int64)
        return cls(columns, names, source, named, impute, noun, tuple(used), indexed=columns != given)

    @property
    def given(self) -> tuple[str, ...]:
        """The `columns` that the table itself has, without the ids of its index."""
        return self.columns[:-1] if self.indexed else self.columns

    @property
    def optional(self) -> list[str]:
        """The id columns that became groupings automatically. New rows without them are taken as new people."""
        return self._columns_where(lambda column: column.grouping and column.inferred)

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """The levels of each grouping, by its name."""
        return {self.columns[column.position]: column.levels for column in self.used if column.grouping}

    @property
    def features(self) -> slice:
        """The encoded columns that come before the groupings."""
        return slice(0, len(self.names) - len(self.groupings))

    @property
    def unused(self) -> list[int]:
        """The positions of the columns that are not used: identifiers, free text and nearly empty columns."""
        return sorted({*range(len(self.columns))} - {column.position for column in self.used})

    @property
    def notes(self) -> tuple[Finding, ...]:
        """Notes on the columns that are not used, or have imputed cells, merged spellings or an inferred role."""
        found = {
            "unused_columns": [self.columns[at] for at in self.unused],
            "imputed_cells": self._columns_where(lambda column: column.indicator),
            "merged_spellings": self._columns_where(lambda column: column.merged),
            "ids_as_random_effects": self.optional,
            "numbered_sites": self._columns_where(lambda column: column.inferred and not column.grouping),
        }
        return tuple(_note(kind, columns) for kind, columns in found.items() if columns)

    def sites(self, matrix: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the rows' codes in each factor that is named like a site, and a mask of those factors' features."""
        factors = [column.position for column in self.used if column.levels and not column.grouping]
        sites = [at for at in factors if is_site_name(self.columns[at])]
        codes = [np.unique(matrix[:, self.source == at], axis=0, return_inverse=True)[1] for at in sites]
        return codes, np.isin(self.source[self.features], sites)

    def with_ranges(self, table: Any) -> tuple["Encoding", np.ndarray]:
        """Return this encoding with the ranges of its training table, and that table's matrix."""
        matrix = self.apply(table)
        return replace(self, ranges=Ranges.of(self._without_levels(matrix))), matrix

    def apply(self, table: Any) -> np.ndarray:
        """Return the float64 matrix (rows, `names`). A row's encoding does not depend on the rows beside it."""
        return self.read(table).matrix

    def scenarios(self, table: Any) -> Scenarios:
        """Encode rows as `apply` does, but repeat a row that has an unknown cell with each value that it may have."""
        return Scenarios(*map(np.concatenate, zip(*self.read(table).in_blocks(), strict=True)))

    def read(self, table: Any, *, rarely_missing: bool = False) -> NewRows:
        """Encode rows, and warn of those that are unlike the training rows.

        A missing number counts as unknown if no training row lacked it. With `rarely_missing` it does if few lacked
        it, since those are too few to learn how much less certain such a prediction is.
        """
        frame = self._named_as_in_training(table)
        if widest := max(self.used, key=lambda column: len(column.names("")), default=None):
            title = f"The {self.noun} {self.columns[widest.position]!r}"
            check_encoded(len(frame), len(self.names), title, len(widest.levels))
        matrix = np.empty((len(frame), len(self.names)))
        unknown, newly_missing, start = [], {}, 0
        for column in self.used:
            name = self.columns[column.position]
            cells = Cells(frame[name] if name in frame else _from_index(frame, name), name, self.noun)
            block, missing, unknown_rows = column.encode(cells)
            if not self.impute:
                cells.refuse_missing(missing)
            if missing.any() and not column.indicator:
                newly_missing[name] = missing
            if unknown_rows.any():
                unknown += self._possible_values(column, unknown_rows, start, rarely_missing)
            matrix[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        if newly_missing:
            rows = named_rows(np.any(list(newly_missing.values()), axis=0), row_names(frame.index))
            warn(messages.never_missing_before(*rows, list(newly_missing), self.ranges is not None))
        return NewRows(matrix, unknown, self._excess(matrix, frame.index))

    def _columns_where(self, condition: Callable[[Column], bool]) -> list[str]:
        return [self.columns[column.position] for column in self.used if condition(column)]

    def _named_as_in_training(self, table: Any) -> pd.DataFrame:
        """Return the table under the names of the training columns, and refuse it if it lacks any of them."""
        frame, named = _as_frame(table, self.noun)
        if not (named and self.named):
            if self.given and frame.shape[1] != len(self.given):
                raise ValueError(
                    f"X has {frame.shape[1]} {self.noun}s, but pyrogrove is expecting {len(self.given)} "
                    f"{self.noun}s as input, as many as at fit."
                )
            return frame.set_axis(self.given, axis=1) if self.given else frame
        needed = self._columns_where(lambda column: not (column.grouping and column.inferred))
        if absent := [name for name in needed if name not in frame]:
            raise ValueError(
                f"The model was fitted with the {self.noun}s {', '.join(map(repr, absent))}, which this "
                "table lacks. Add them, under the same names."
            )
        return frame

    def _possible_values(
        self, column: Column, rows: np.ndarray, start: int, rarely_missing: bool
    ) -> list[Unknown]:
        """Return what a column's unknown cells may hold, or nothing if predictions need not average over them."""
        if column.levels:
            one_hot = np.eye(len(column.levels), dtype=bool)[:, column.skip :]
            return [Unknown(rows, start, np.cumsum(column.shares), one_hot)]
        if self.ranges is None:
            return []
        values = self.ranges.values[:, start : start + 1 + column.indicator].copy()
        if column.indicator and not (rarely_missing and values[:, 1].mean() <= _RARELY_MISSING):
            return []
        values[:, 1:] = np.arange(len(values))[:, None] % 2  # being missing may be informative, or not
        return [Unknown(rows, start, np.linspace(0, 1, len(values) + 1)[1:], values)]

    def _excess(self, matrix: np.ndarray, labels: pd.Index) -> np.ndarray:
        """Warn of values far outside the training ranges, and return each row's distance in standard deviations."""
        if self.ranges is None or not (excess := self.ranges.excess(self._without_levels(matrix))).any():
            return np.zeros(len(matrix))
        warn(messages.outside_training_range(*named_cells(excess, matrix, self.names, row_names(labels))))
        return np.hypot.reduce(excess, axis=1)

    def _without_levels(self, matrix: np.ndarray) -> np.ndarray:
        """Set the groupings' columns to zero: a level's position is no quantity, so it has no range."""
        return matrix * (np.arange(len(self.names)) < self.features.stop) if self.groupings else matrix


def _note(kind: str, columns: list[str]) -> Finding:
    text = _NOTES[kind].format(names=", ".join(columns), quoted=", ".join(map(repr, columns)))
    return Finding(text, kind, {"columns": columns})


def _as_frame(table: Any, noun: str) -> tuple[pd.DataFrame, bool]:
    """Return the table as a data frame, and whether its columns have names."""
    if sparse.issparse(table):
        raise TypeError("A sparse matrix is not supported: convert it with `.toarray()`.")
    if not isinstance(table := as_pandas(table), pd.DataFrame) and hasattr(table, "to_pandas"):  # xarray
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        array = np.asarray(table)
        if array.dtype.kind in "US":  # keep the numbers of a list that also holds text
            array = np.asarray(table, dtype=object)
        if array.ndim != 2:
            raise ValueError(
                f"Expected a 2-D table of {noun}s, got the shape {array.shape}. Reshape your data: "
                f"`reshape(-1, 1)` for a single {noun}, `reshape(1, -1)` for a single row."
            )
        table = pd.DataFrame(array, copy=False)
    for count, what in zip(table.shape, ("sample", noun), strict=True):
        if count == 0 and not (what != "sample" and id_level(table.index)):  # a table may be its ids alone
            raise ValueError(f"Found 0 {what}(s) (shape={table.shape}) while a minimum of 1 is required.")
    if not any(isinstance(name, str) for name in table.columns):
        return table, False
    table = table.set_axis([str(name) for name in table.columns], axis=1)
    if table.columns.has_duplicates:
        raise ValueError(
            f"Two {noun}s are named {table.columns[table.columns.duplicated()][0]!r}: rename one."
        )
    return table, True


def _with_groupings(
    frame: pd.DataFrame, groupings: Any, kept: list[int], noun: str
) -> tuple[pd.DataFrame, dict[int, bool]]:
    """Find the named `groupings` and any other ids that repeat. Ids in the index become a last column.

    Returns the table, and for each grouping's position whether it was inferred.
    """
    grouped = dict.fromkeys(named_positions(groupings, tuple(frame.columns), noun), False)
    if groupings is not None and not grouped:
        return frame, {}
    candidates = [frame.iloc[:, at] for at in id_columns(frame) if at not in kept]
    if (level := id_level(frame.index)) and level not in frame:
        candidates.append(_from_index(frame, level))
    for ids in candidates:
        if not any(same_groups(as_text(ids), as_text(frame.iloc[:, at])) for at in grouped):
            frame = frame if ids.name in frame else frame.assign(**{ids.name: ids.to_numpy()})
            grouped[frame.columns.get_loc(ids.name)] = True
    return frame, grouped


def _from_index(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the index level of that name as a column, which is empty if the index has no such level."""
    ids = frame.index.get_level_values(name).to_numpy() if name in frame.index.names else None
    return pd.Series(ids, frame.index, object, name)
