"""A table's text as numbers, labels and missing values. An ambiguous column is an error, and never a guess."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.tables.cells import (
    MISSING,
    TRUTH,
    Levels,
    as_label,
    cell_text,
    holds_codes,
    holds_dates,
    is_date,
    meant_as_numbers,
    mostly_distinct,
    recoding,
    recoding_for,
)
from pyrogrove.utils.findings import Finding, shortened

Recode = Mapping[str, Mapping[str, Any]]

_LIKE_A_NUMBER = re.compile(r"[-+−<>≤≥~$€£(\s]*+[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?[-+%$€£*)\s]*")
_PLAIN = re.compile(r"[-+.\deE]*")


def _number_pattern(decimal: str) -> re.Pattern[str]:
    group = r"[,'\s]" if decimal == "." else r"[.'\s]"
    whole = rf"(\d++|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:true|false)")


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}
_LONGEST_MISSING = max(map(len, MISSING))


@dataclass(eq=False)
class Table:
    """A table whose cells are held as text, and converted only when their column is asked for."""

    names: list[str]
    lines: pd.Index  # each row's line number in the file
    _cells: np.ndarray  # trimmed text, of shape (lines, names)
    delimiter: str = ""  # empty unless the file is text
    notes: list[Finding] = field(default_factory=list)  # on what the reader skipped or changed
    first_blank: int | None = None  # the first line among the cases that holds no case
    levels: dict[str, Levels] = field(default_factory=dict)  # the categories that columns declare
    codes: dict[str, dict[str, str]] = field(default_factory=dict)  # the stored code of each value label
    other_sheets: str = ""  # sentences that name a workbook's other sheets, to end an error with
    name: str = "the table"
    folder: Path = Path()  # where relative image patterns start
    decimal: str | None = None  # the decimal mark, if the user named one
    training_decimal: str | None = None  # the training table's mark, as evidence about numbers such as 1,234
    decimal_read: str | None = None  # the first decimal mark that `numbers` has met

    @cached_property
    def columns(self) -> dict[str, int]:
        """The position of each column, by its name."""
        return {name: at for at, name in enumerate(self.names)}

    def note(self, kind: str, text: str, **facts: Any) -> None:
        """Add a note on how the table was read."""
        self.notes.append(Finding(text, kind, facts))

    def clean(self, recode: Recode) -> None:
        """Apply `recode`, which maps a column to `{text: replacement}`, and then empty the missing cells.

        This comes before any column is read. The order matters, because a rule may replace "NA", or write it.
        """
        for name, changes in recode.items():
            self._recode(name, changes)
        missing = [len(cell) <= _LONGEST_MISSING and cell.lower() in MISSING for cell in self._cells.flat]
        self._cells[np.reshape(missing, self._cells.shape).astype(bool)] = ""

    def _recode(self, name: str, changes: Mapping[str, Any]) -> None:
        """Apply a column's rules. All of them read its cells as they were, so that two values can swap."""
        written = np.array([as_label(cell) for cell in self.cells(name)], object)
        for old, new in changes.items():
            found = written == as_label(old)
            self._cells[found, self.columns[name]] = cell_text(new)
            if rows := int(found.sum()):
                text = f"Recoded {old!r} as {new!r} in {rows} rows of {name!r}."
                self.note("recoded", text, column=name, old=old, new=new, rows=rows)
            else:
                self.note(
                    "nothing_to_recode", f"No cell of {name!r} holds {old!r} to recode.", column=name, old=old
                )
        renamed = {as_label(old): new for old, new in changes.items()}
        scored = any(_is_number(cell_text(new)) and not _is_number(old) for old, new in renamed.items())
        if (levels := self.levels.pop(name, None)) and not scored:  # words that get scores are numbers
            self.levels[name] = levels._replace(values=[renamed.get(as_label(x), x) for x in levels.values])

    def keep(self, lines: Sequence[int] | pd.Index) -> None:
        """Keep only the rows of these lines, in this order."""
        rows = self.lines.get_indexer(pd.Index(lines))
        self._cells, self.lines = self._cells[rows], self.lines[rows]

    def cells(self, name: str) -> list[str]:
        """Return a column as it is written, with "" where it is missing."""
        if name not in self.columns:
            lower = {column.lower(): column for column in self.columns}
            close = difflib.get_close_matches(name.lower(), lower, n=1)
            columns = shortened(self.names, 30)
            hint = f"Did you mean {lower[close[0]]!r}?" if close else f"Its columns are: {columns}."
            raise ValueError(f"There is no column {name!r} in {self.name}. {hint}{self.other_sheets}")
        return self._cells[:, self.columns[name]].tolist()

    def text(self, name: str) -> pd.Series:
        """Return a column as a series indexed by line, with NaN where it is missing."""
        return pd.Series([cell or np.nan for cell in self.cells(name)], self.lines, object, name)

    def labels(self, name: str) -> np.ndarray:
        """Return a column as text, with 1.0 written as 1, and NaN where missing."""
        return np.array([as_label(cell) or np.nan for cell in self.cells(name)], object)

    def filled(self, names: Sequence[str]) -> np.ndarray:
        """Return a mask (rows, names) of the cells of these columns that are not missing."""
        return self._cells[:, [self.columns[name] for name in names]] != ""

    def categories(self, name: str) -> pd.Categorical | None:
        """Return a column in its declared categories, or None if it has none or a recoding added other values."""
        if name not in self.levels:
            return None
        values, ordered = self.levels[name]
        known = {as_label(cell_text(value, self.decimal or ".")): value for value in values}
        known = {label: value for label, value in known.items() if label.lower() not in MISSING}
        labels = self.labels(name)
        positions = pd.Index(list(known), dtype=object).get_indexer(pd.Index(labels, dtype=object))
        if ((positions < 0) & pd.notna(labels)).any():
            return None
        return pd.Categorical.from_codes(positions, pd.Index(list(known.values())), ordered is not False)

    def kind(self, name: str) -> str:
        """Decide whether a feature or covariate is read as a "number", a "category" or "text"."""
        self.refuse_dates(name)
        if self.categories(name) is None:
            if not self.holds_numbers(name):
                return "text"
            if not holds_codes(self.cells(name)):
                return "number"
            # As text, such codes would turn into numbers in a fold that has none with a leading zero.
            self.note("leading_zeros", f"Read {name!r} as labels, since it has leading zeros.", column=name)
        text = self.text(name)
        return "text" if mostly_distinct(text.nunique(), text.count()) else "category"

    def column(self, name: str, kind: str) -> np.ndarray | pd.Series:
        """Read a column as the `kind` that was decided for it in the training table."""
        if kind == "number":
            return self.numbers(name)
        if kind == "category" and (categories := self.categories(name)) is not None:
            return pd.Series(categories.rename_categories(as_label), self.lines)
        labels = pd.Series(self.labels(name), self.lines, object)
        return labels.astype("category") if kind == "category" else labels

    def holds_numbers(self, name: str) -> bool:
        """Return whether a column is meant as numbers, though some of its cells may not be."""
        cells = list(filter(None, self.cells(name)))
        if _plain_numbers(cells) is not None:
            return True
        number = np.array([bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells], bool)
        partly_labelled = name in self.codes and name not in self.levels and bool(number.any())
        return partly_labelled or meant_as_numbers(np.array(cells, object), number)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as numbers, with NaN where it is missing. Any other text is an error."""
        cells = self.cells(name)
        values, joined = _plain_numbers(cells), "".join(cells)
        if values is not None and self.decimal != ",":
            marks = ["."] + (_fitting(cells, ",") if "." in joined and not self.decimal else [])
        elif not (marks := _fitting(cells, self.decimal or ".,")):
            self.refuse_dates(name)
            raise ValueError(self._stray_text_error(name))
        mark = marks[0] if len(marks) == 1 else self._decimal_mark(name)
        if "," in joined or "." in joined:
            self.decimal_read = self.decimal_read or mark
        if values is None or mark == ",":
            thousands = "." if mark == "," else ","
            spelling = str.maketrans({"−": "-", mark: ".", thousands: None, "'": None})
            values = _floats([TRUTH.get(c.lower()) or "".join(c.translate(spelling).split()) for c in cells])
        whole = all(map(float.is_integer, values)) and max(map(abs, values)) < 2**53
        return np.array(values, np.int64 if whole else float)

    def refuse_dates(self, name: str) -> None:
        if holds_dates(cells := self.cells(name), name):
            date = max(filter(None, cells), key=is_date)
            raise ValueError(
                f"Column {name!r} of {self.name} holds dates, such as {date!r} in {self._where(name, date)}. Put "
                f"an age or the days since an event in their place, or read them as labels with --categorical {name}."
            )

    def _stray_text_error(self, name: str) -> str:
        """Word the error for a column of numbers that also holds text, with the recoding that would mend it."""
        cells = list(filter(None, self.cells(name)))
        marks = self.decimal or ".,"
        misfits = ([cell for cell in cells if not _NUMBER[mark].fullmatch(cell)] for mark in marks)
        stray = min(misfits, key=lambda cells: len(set(cells)))
        first, top = stray[0], self._cells[self.lines.argmin()]
        only_words = sum(map(bool, top)) > 1 and not any(map(_LIKE_A_NUMBER.fullmatch, top))
        if only_words and top[self.columns[name]] in stray:
            return (
                f"Row {self.lines.min()} of {self.name} has {top[self.columns[name]]!r} in {name!r}, and no number at "
                "all. If it is a row of units or a second header, remove it; else recode its text with --recode."
            )
        kind = "the date " if is_date(first) else ""
        remedy = recoding_for(name, first)
        if code := self.codes.get(name, {}).get(first):
            kind = f"the code {code} with the value label "
            remedy = f"{recoding(name, first, code)} if it is a number, or else {recoding(name, first, 'NA')}"
        return (
            f"Column {name!r} of {self.name} holds numbers, but also {kind}{first!r} in {self._where(name, first)} "
            f"(cells like it: {len(stray)}). Recode it with {remedy} (in Python, `recode`), "
            f"or read the column as labels with --categorical {name}."
        )

    def _where(self, name: str, value: str) -> str:
        return f"row {self.lines[self.text(name) == value].min()}"

    @cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks of the columns that can be read in one way only."""
        readable = (_fitting(self.cells(name), ".,") for name in self.columns)
        return {marks[0] for marks in readable if len(marks) == 1}

    def _decimal_mark(self, name: str) -> str:
        """Return the decimal mark of a column that reads both ways, such as one of 1.234 and 5.678."""
        value = next((cell for cell in self.cells(name) if "," in cell or "." in cell), None)
        if value is None:  # whole numbers read alike under either mark
            return "."
        if not self.delimiter and "." in value:  # a workbook's or data frame's own number
            return "."
        written, other = ",." if "," in value else ".,"
        shown = self._marks_shown | set(self.training_decimal or ())
        usual = "," if self.delimiter == ";" else "."
        if shown == {written} or (written == usual and shown != {other} and self.training_decimal != other):
            return written
        # One stray cell in any column is too little to multiply these by a thousand against the custom.
        if shown == {other} and other in (usual, self.training_decimal):
            text = f"Read the {written!r} in {name!r}, as in {value}, as a thousands separator."
            self.note("thousands_separator", text, column=name, mark=written, example=value)
            return other
        raise ValueError(
            f"In column {name!r} of {self.name}, {value!r} ({self._where(name, value)}) may hold a "
            "decimal mark or a thousands separator. Name the decimal mark with --decimal . or --decimal , "
            "(in Python, `decimal`)."
        )


def _is_number(text: str) -> bool:
    return bool(_NUMBER["."].fullmatch(text))


def _floats(cells: list[str]) -> list[float]:
    return [float(cell) if cell else np.nan for cell in cells]


def _plain_numbers(cells: list[str]) -> list[float] | None:
    """Return the cells as numbers, if all are written as Python writes them. Most are, and that is quick to tell."""
    try:
        return _floats(cells) if _PLAIN.fullmatch("".join(cells)) else None
    except ValueError:
        return None


def _fitting(cells: list[str], marks: str) -> list[str]:
    """Return the decimal marks under which every cell is a number."""
    return [mark for mark in marks if all(map(_NUMBER[mark].fullmatch, filter(None, cells)))]
