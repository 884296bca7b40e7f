"""Tables as numbers: text, categories, booleans and missing cells are encoded once, from training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from pyrogrove.datasets import messages
from pyrogrove.datasets.rows import messages as about_rows
from pyrogrove.datasets.rows.check import named_rows, one_cell_a_row, row_names
from pyrogrove.datasets.rows.ranges import FEWEST_ROWS, Ranges
from pyrogrove.datasets.tables.cells import (
    MISSING,
    holds_codes,
    meant_as_numbers,
    mostly_distinct,
    recoding_for,
    spell,
    truth_as_digits,
)
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import id_columns, id_level, named_positions, same_groups
from pyrogrove.datasets.tables.identifiers import is_identifier, names_places, numbers_places
from pyrogrove.datasets.tables.labels import commonest_spellings, known_spellings, respelt
from pyrogrove.datasets.tables.limits import check_encoded, check_levels
from pyrogrove.datasets.tables.scenarios import NewRows, Scenarios, Unknown
from pyrogrove.utils.findings import Finding, warn

_RARE = 0.1  # of the training rows


@dataclass(frozen=True)
class Column:
    """One input column that is used: a number if it has no `levels`, otherwise a factor or a `grouping`."""

    position: int
    levels: tuple[str, ...]
    shares: tuple[float, ...]  # of each level among the training rows
    skip: int  # 1 if the first level is the reference and has no column
    fill: float
    indicator: bool
    grouping: bool = False
    merged: bool = False  # whether the training rows spelt a level in several ways
    exact: bool = False  # whether every spelling is a level of its own
    rows: int = 0  # that a factor's `shares` are of; 0 in files of formats 1 and 2
    inferred: bool = (
        False  # whether it became a grouping for its repeated ids, or a factor for its sites' numbers
    )

    def names(self, name: str) -> list[str]:
        if self.grouping:
            return [name]
        own = [f"{name}={level}" for level in self.levels[self.skip :]] if self.levels else [name]
        return own + [f"{name} (missing)"] * self.indicator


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
        Of the encoded training columns, for a model's own encoding. Files of format 1 lack them.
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
        """Learn from a data frame or a 2-D array. Without `impute`, a missing cell is an error.

        With `covariates`, every factor loses its first level, so that linear effects are identified. `groupings`
        are an estimator's `random_effects`, and `keep` its `keep_columns`. Unless `groupings` is empty, ids that repeat
        are added to them.
        """
        noun = "covariate" if covariates else "feature"
        frame, named = _as_frame(table, noun)
        columns = tuple(frame.columns) if named else tuple(f"x{j}" for j in range(frame.shape[1]))
        frame, kept = frame.set_axis(columns, axis=1), named_positions(keep, columns, noun, "keep_columns")
        frame, grouped, inferred = _with_groupings(frame, groupings, kept, noun)
        used, left_out, indexed, columns = [], [], frame.shape[1] > len(columns), tuple(frame.columns)
        for position, name in enumerate(columns):
            if position in (*grouped, *inferred):
                continue
            cells, label, exact = frame.iloc[:, position], f"The {noun} {name!r}", position in kept
            if isinstance(cells.dtype, pd.CategoricalDtype) or not _holds_numbers(cells):
                column = _learn_factor(cells, position, name, label, covariates, exact)
            elif not exact and names_places(name) and numbers_places(name, _present(cells, name, label)):
                column = _learn_factor(cells, position, name, label, covariates, exact)
                column = column and replace(column, inferred=True)
            else:
                present = _present(cells, name, label)
                if impute and 0 < len(present) < FEWEST_ROWS < len(cells) / 3:
                    warn(messages.nearly_empty_column(noun, name, len(present)))
                    continue
                fill = float(np.median(present)) if len(present) else 0.0
                alone = not named and len(columns) == 1  # an array's only column is meant to be used
                unused = not (exact or alone) and is_identifier(name, present, len(columns))
                column = None if unused else Column(position, (), (), 0, fill, len(present) < len(cells))
            if column is None:
                left_out.append(name)
            else:
                used.append(column)
                if column.indicator and not impute:
                    _refuse_missing(_text(cells).isna().to_numpy(), cells, label)
        used += [_learn_grouping(frame.iloc[:, at], at, columns[at], at in kept) for at in grouped]
        used += [
            replace(_learn_grouping(frame.iloc[:, at], at, columns[at], False), inferred=True)
            for at in inferred
        ]
        if left_out:
            warn(messages.identifiers(noun, left_out))
        pairs = [
            (name, column.position) for column in used for name in column.names(columns[column.position])
        ]
        source = np.array([position for _, position in pairs], dtype=np.int64)
        return cls(
            columns, tuple(name for name, _ in pairs), source, named, impute, noun, tuple(used), None, indexed
        )

    @property
    def given(self) -> tuple[str, ...]:
        """The table's own `columns`."""
        return self.columns[: len(self.columns) - self.indexed]

    @property
    def optional(self) -> list[str]:
        """The ids that became groupings unasked. Without them, new rows are of new people."""
        return [self.columns[column.position] for column in self.used if column.grouping and column.inferred]

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """The levels of each grouping, by its name."""
        return {self.columns[column.position]: column.levels for column in self.used if column.grouping}

    @property
    def features(self) -> slice:
        """The encoded columns before the groupings."""
        return slice(0, len(self.names) - len(self.groupings))

    @property
    def left_out(self) -> list[int]:
        """The positions of the columns that were taken for identifiers or free text."""
        return sorted({*range(len(self.columns))} - {column.position for column in self.used})

    def sites(self, matrix: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The rows' codes in each factor that is named as sites are, and which encoded features are those factors'."""
        places = [
            c.position
            for c in self.used
            if c.levels and not c.grouping and names_places(self.columns[c.position])
        ]
        codes = [np.unique(matrix[:, self.source == at], axis=0, return_inverse=True)[1] for at in places]
        return codes, np.isin(self.source[self.features], places)

    def _without_levels(self, matrix: np.ndarray) -> np.ndarray:
        """A level's position is no quantity, so it has no range."""
        return matrix * (np.arange(len(self.names)) < self.features.stop) if self.groupings else matrix

    @property
    def notes(self) -> tuple[Finding, ...]:
        """On the columns that are not used, and those with filled cells, merged spellings or an inferred role."""
        unused = [self.columns[at] for at in self.left_out]
        sites = [self.columns[c.position] for c in self.used if c.inferred and not c.grouping]
        imputed = [self.columns[column.position] for column in self.used if column.indicator]
        merged = [self.columns[column.position] for column in self.used if column.merged]
        found = (
            (messages.unused_columns, unused),
            (messages.imputed_cells, imputed),
            (messages.merged_spellings, merged),
            (messages.ids_as_random_effects, self.optional),
            (messages.numbered_sites, sites),
        )
        return tuple(note(columns) for note, columns in found if columns)

    def with_ranges(self, table: Any) -> tuple["Encoding", np.ndarray]:
        """This encoding with the ranges of its training table, and that table's matrix."""
        matrix = self.apply(table)
        return replace(self, ranges=Ranges.of(self._without_levels(matrix))), matrix

    def apply(self, table: Any) -> np.ndarray:
        """The float64 matrix (rows, `names`). A row's encoding does not depend on the rows beside it."""
        return self.read(table).matrix

    def scenarios(self, table: Any) -> Scenarios:
        """Like `apply`, but a row with a cell that the model cannot know is repeated with each value it may have."""
        return self.read(table).scenarios()

    def read(self, table: Any, *, rare_gaps: bool = False) -> NewRows:
        """Encode rows, and warn of those that are unlike the training rows.

        With `rare_gaps`, a number is unknown also where few training rows lacked it: too few to learn its cost from.
        """
        frame, named = _as_frame(table, self.noun)
        by_name = named and self.named
        if by_name:
            needed = [self.columns[column.position] for column in self.used]
            if absent := [name for name in needed if name not in frame and name not in self.optional]:
                raise ValueError(
                    f"The model was fitted with the {self.noun}s {', '.join(map(repr, absent))}, which this "
                    "table lacks. Add them, under the same names."
                )
        elif self.given and frame.shape[1] != len(self.given):
            raise ValueError(
                f"X has {frame.shape[1]} {self.noun}s, but pyrogrove is expecting {len(self.given)} "
                f"{self.noun}s as input, as many as at fit."
            )
        if widest := max(self.used, key=lambda column: len(column.names("")), default=None):
            label = f"The {self.noun} {self.columns[widest.position]!r}"
            check_encoded(len(frame), len(self.names), label, len(widest.levels))
        matrix, unknown, gaps, start = np.empty((len(frame), len(self.names))), [], {}, 0
        for column in self.used:
            name = self.columns[column.position]
            if by_name or column.position >= len(self.given):
                cells = frame[name] if name in frame else _from_index(frame, name)
            else:
                cells = frame.iloc[:, column.position]
            label = f"The {self.noun} {name!r}"
            if column.grouping:
                codes = _levels(column, cells, name)[1]
                matrix[:, start], start = np.where(codes < 0, len(column.levels), codes), start + 1
                continue
            if column.levels:
                block, missing, new = _one_hot(column, cells, self.noun, name)
                unknown += (
                    [Unknown(new, start, np.cumsum(column.shares), skip=column.skip)] if new.any() else []
                )
            else:
                values = _numbers(cells, name, label)
                missing = np.isnan(values)
                block = np.where(missing, column.fill, values)[:, None]
            if not self.impute:
                _refuse_missing(missing, cells, label)
            if missing.any() and not column.indicator:
                gaps[name] = missing
            if missing.any() and self.ranges is not None and not column.levels:
                values = self.ranges.values[:, start : start + 1 + column.indicator].copy()
                if not column.indicator or (rare_gaps and values[:, 1].mean() <= _RARE):
                    values[:, 1:] = np.arange(len(values))[:, None] % 2  # the gap may say something, or not
                    unknown.append(Unknown(missing, start, np.linspace(0, 1, len(values) + 1)[1:], values))
            block = np.column_stack([block, missing]) if column.indicator else block
            matrix[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return NewRows(matrix, unknown, self._judge(matrix, gaps, frame.index))

    def _judge(self, matrix: np.ndarray, gaps: dict[str, np.ndarray], labels: pd.Index) -> np.ndarray:
        """Warn of new gaps and of values far outside their ranges, and give each row's excess over those."""
        if gaps:
            rows = named_rows(np.flatnonzero(np.any(list(gaps.values()), axis=0)), row_names(labels))
            warn(about_rows.never_missing_before(*rows, list(gaps), self.ranges is not None))
        if self.ranges is None or not (excess := self.ranges.excess(self._without_levels(matrix))).any():
            return np.zeros(len(matrix))
        cells = one_cell_a_row(excess, matrix, self.names, row_names(labels))
        warn(about_rows.outside_training_range(*cells))
        return np.hypot.reduce(excess, axis=1)


def _as_frame(table: Any, noun: str) -> tuple[pd.DataFrame, bool]:
    """The table as a data frame, and whether its columns have names."""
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
) -> tuple[pd.DataFrame, list[int], list[int]]:
    """The table, with its index's ids as a last column; the positions of the `groupings`; and those of other ids."""
    grouped = named_positions(groupings, tuple(frame.columns), noun)
    if groupings is not None and not grouped:
        return frame, [], []
    level, inferred = id_level(frame.index), list[int]()
    candidates = [frame.iloc[:, at] for at in id_columns(frame) if at not in kept]
    candidates += [_from_index(frame, level)] if level and level not in frame else []
    for cells in candidates:
        if not any(same_groups(_text(cells), _text(frame.iloc[:, at])) for at in (*grouped, *inferred)):
            frame = frame if cells.name in frame else frame.assign(**{cells.name: cells.to_numpy()})
            inferred.append(frame.columns.get_loc(cells.name))
    return frame, grouped, inferred


def _from_index(frame: pd.DataFrame, name: str) -> pd.Series:
    """Its level of that name as a column, which is empty if it has none."""
    ids = frame.index.get_level_values(name).to_numpy() if name in frame.index.names else None
    return pd.Series(ids, frame.index, object, name)


def _learn_factor(
    cells: pd.Series, position: int, name: str, label: str, reference: bool, exact: bool
) -> Column | None:
    """The column's encoding, or None for an identifier or free text."""
    text, declared = _text(cells), isinstance(cells.dtype, pd.CategoricalDtype)
    if not (declared or exact) and mostly_distinct(text.nunique(), int(text.count())):
        return None
    counts, spellings = _count_levels(text, name, exact)
    if declared:  # keep the order of the categories, whose first is the reference
        order = _text(pd.Series(cells.cat.categories)).replace(spellings).drop_duplicates()
        counts = counts.loc[order[order.isin(counts.index)]]
    check_levels(len(counts), label)
    levels, shares = tuple(counts.index), tuple(float(share) for share in counts / counts.sum())
    skip, gaps = int(reference or len(counts) == 2), bool(text.hasnans)
    return Column(
        position, levels, shares, skip, 0.0, gaps, merged=bool(spellings), exact=exact, rows=int(counts.sum())
    )


def _learn_grouping(cells: pd.Series, position: int, name: str, exact: bool) -> Column:
    text = _text(cells)
    if (missing := text.isna().to_numpy()).any():
        raise ValueError(
            f"The random effect {name!r} is missing in {missing.sum()} rows, first in row "
            f"{cells.index[missing.argmax()]}. Give each such row a level of its own, or leave it out."
        )
    counts, spellings = _count_levels(text, name, exact)
    if counts.max() == 1:
        raise ValueError(f"No level of {name!r} has two rows, so its random intercepts are only more noise.")
    levels, shares = tuple(counts.index), tuple((counts / len(text)).tolist())
    return Column(position, levels, shares, 0, 0.0, False, True, bool(spellings), exact)


def _count_levels(text: pd.Series, name: str, exact: bool) -> tuple[pd.Series, dict[str, str]]:
    """The rows of each level, and the level of each label that is spelt otherwise."""
    spellings = {} if exact else commonest_spellings(text, repr(name))
    return text.map(lambda label: spellings.get(label, label)).value_counts().sort_index(), spellings


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype(object).map(spell, na_action="ignore").astype(object)
    return text.mask(text.map(str.lower, na_action="ignore").isin(MISSING))


def _holds_numbers(cells: pd.Series) -> bool:
    """Whether the column is meant as numbers. Leading zeros, as in 007, mark codes."""
    if cells.dtype.kind in "biufcmM" or types.infer_dtype(cells) == "boolean":
        return True
    text = _text(cells).dropna()
    if text.empty:
        return True
    if holds_codes(text):
        return False
    number = pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").notna()
    return meant_as_numbers(text.to_numpy(), number.to_numpy())


def _present(cells: pd.Series, name: str, label: str) -> np.ndarray:
    return (values := _numbers(cells, name, label))[~np.isnan(values)]


def _numbers(cells: pd.Series, name: str, label: str) -> np.ndarray:
    """The cells as floats, NaN where missing."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported. {label} holds complex numbers.")
    if cells.dtype.kind in "mM":
        raise ValueError(
            f"{label} holds dates or durations. Convert it to a number, such as days since a date."
        )
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        text = truth_as_digits(_text(cells))
        stray = np.flatnonzero(pd.to_numeric(text, errors="coerce").isna() & text.notna())
        if len(stray):
            value = text.iloc[stray[0]]
            raise ValueError(
                f"{label} holds numbers, but also the text {value!r} in row {cells.index[stray[0]]} "
                f"({len(stray)} such cells). Replace the text (on the command line: "
                f"{recoding_for(name, value)}), or make the column a category."
            )
        values = text.to_numpy(dtype=object, na_value=np.nan).astype(float)
    if np.isinf(values).any():
        row = cells.index[np.isinf(values).argmax()]
        raise ValueError(f"{label} is infinite in row {row}. Replace it by a number or mark it as missing.")
    return values


def _levels(column: Column, cells: pd.Series, name: str) -> tuple[pd.Series, np.ndarray]:
    """The labels as the training rows spelt them, and their places among the levels; -1 for a new or missing one."""
    text = _text(cells)
    if not column.exact:
        text = respelt(text, known_spellings(text, column.levels), repr(name))
    return text, pd.Index(column.levels, dtype=object).get_indexer(text)


def _one_hot(
    column: Column, cells: pd.Series, noun: str, name: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A factor's columns, its missing rows, and the rows whose level or absence the training rows lacked."""
    text, codes = _levels(column, cells, name)
    missing = text.isna().to_numpy()
    unseen = (codes < 0) & ~missing
    if unseen.any():
        warn(
            messages.unseen_levels(
                noun, name, text[unseen].unique().tolist(), np.flatnonzero(unseen).tolist()
            ),
        )
    block = np.where(codes[:, None] < 0, column.shares, codes[:, None] == np.arange(len(column.levels)))
    return block[:, column.skip :], missing, unseen if column.indicator else codes < 0


def _refuse_missing(missing: np.ndarray, cells: pd.Series, label: str) -> None:
    if missing.any():
        raise ValueError(
            f"{label} is missing (NaN) in {missing.sum()} rows, first in row "
            f"{cells.index[missing.argmax()]}. Fill in or leave out those rows, or pass `impute=True`."
        )
