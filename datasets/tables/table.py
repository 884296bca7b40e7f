"""A table's text as numbers, labels and missing values. An ambiguous column is an error, and never a guess."""

import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import messages
from pyrogrove.datasets.tables.cells import (
    MISSING,
    TRUTH,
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
from pyrogrove.datasets.tables.sheets import Sheet
from pyrogrove.utils.findings import shortened

Recode = Mapping[str, Mapping[str, Any]]

_LIKE_A_NUMBER = re.compile(r"[-+−<>≤≥~$€£(\s]*+[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?[-+%$€£*)\s]*")
_PLAIN = re.compile(r"[-+.\deE]*")


def _number_pattern(decimal: str) -> re.Pattern[str]:
    group = r"[,'\s]" if decimal == "." else r"[.'\s]"
    whole = rf"(\d++|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:true|false)")


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}
_LONGEST_MISSING = max(map(len, MISSING))


class Table:
    """A sheet whose columns are recoded at once, and converted from text only when they are asked for.

    `recode` maps a column's name to `{text: replacement}`. `earlier_decimal` is the decimal mark of the training table,
    which counts only as evidence about numbers such as 1,234. `lines` are the rows' line numbers in the file, and
    `mark_read` is the decimal mark that `numbers` has met.
    """

    def __init__(self, sheet: Sheet, recode: Recode, earlier_decimal: str | None = None) -> None:
        self.sheet, self.name = sheet, sheet.name
        self.columns = {name: at for at, name in enumerate(sheet.names)}
        self._cells, self.lines = sheet.cells, pd.Index(sheet.lines)
        self.notes, self.levels = sheet.notes, sheet.levels
        self.mark_read, self._earlier = sheet.decimal, earlier_decimal
        self._last_plain: dict[str, list[float] | None] = {}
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
            if found.any():
                self.notes.append(messages.recoded(name, old, new, int(found.sum())))
            else:
                self.notes.append(messages.nothing_to_recode(name, old))
        renamed = {as_label(old): new for old, new in changes.items()}
        scored = any(_is_number(cell_text(new)) and not _is_number(old) for old, new in renamed.items())
        if (levels := self.levels.pop(name, None)) and not scored:  # words that get scores are numbers
            self.levels[name] = levels._replace(values=[renamed.get(as_label(x), x) for x in levels.values])

    def keep(self, lines: Sequence[int] | pd.Index) -> None:
        """Keep only the rows of these lines, in this order."""
        rows = self.lines.get_indexer(pd.Index(lines))
        self._cells, self.lines, self._last_plain = self._cells[rows], self.lines[rows], {}

    def cells(self, name: str) -> list[str]:
        """A column as it is written, with "" where it is missing."""
        if name not in self.columns:
            lower = {column.lower(): column for column in self.columns}
            close = difflib.get_close_matches(name.lower(), lower, n=1)
            columns = shortened(self.sheet.names, 30)
            hint = f"Did you mean {lower[close[0]]!r}?" if close else f"Its columns are: {columns}."
            raise ValueError(f"There is no column {name!r} in {self.name}. {hint}{self.sheet.other_sheets}")
        return self._cells[:, self.columns[name]].tolist()

    def text(self, name: str) -> pd.Series:
        """A column as a series indexed by line, with NaN where it is missing."""
        return pd.Series([cell or np.nan for cell in self.cells(name)], self.lines, object, name)

    def labels(self, name: str) -> np.ndarray:
        """A column as text, with 1.0 written as 1, and NaN where missing."""
        return np.array([as_label(cell) or np.nan for cell in self.cells(name)], object)

    def filled(self, names: Sequence[str]) -> np.ndarray:
        """A mask (rows, names) of the cells of these columns that are not missing."""
        return self._cells[:, [self.columns[name] for name in names]] != ""

    def categories(self, name: str) -> pd.Categorical | None:
        """A column in the categories that it declares; None if it has none, or a recoding added other values."""
        if name not in self.levels:
            return None
        values, ordered = self.levels[name]
        known = {as_label(cell_text(value, self.sheet.decimal or ".")): value for value in values}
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
            self.notes.append(messages.leading_zeros(name))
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
        """Whether a column is meant as numbers, though some of its cells may not be."""
        if self._plain(name) is not None:
            return True
        cells = list(filter(None, self.cells(name)))
        number = np.array([bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells], bool)
        partly_labelled = name in self.sheet.codes and name not in self.levels and bool(number.any())
        return partly_labelled or meant_as_numbers(np.array(cells, object), number)

    def numbers(self, name: str) -> np.ndarray:
        """A column as numbers, NaN where missing. Any other text is an error."""
        cells, values = self.cells(name), self._plain(name)
        joined = "".join(cells)
        if values is not None and self.sheet.decimal != ",":
            marks = ["."] + (_fitting(cells, ",") if "." in joined and not self.sheet.decimal else [])
        elif not (marks := _fitting(cells, self.sheet.decimal or ".,")):
            self.refuse_dates(name)
            raise ValueError(self._stray_text_error(name))
        mark = marks[0] if len(marks) == 1 else self._decimal_mark(name)
        if "," in joined or "." in joined:
            self.mark_read = self.mark_read or mark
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

    def _plain(self, name: str) -> list[float] | None:
        """A column's numbers, if all are written as Python writes them. Most are, and that is quick to tell."""
        if name not in self._last_plain:
            cells, self._last_plain = self.cells(name), {name: None}
            with suppress(ValueError):
                self._last_plain[name] = _floats(cells) if _PLAIN.fullmatch("".join(cells)) else None
        return self._last_plain[name]

    def _stray_text_error(self, name: str) -> str:
        """Word the error for a column of numbers that also holds text, with the recoding that would mend it."""
        cells = list(filter(None, self.cells(name)))
        marks = self.sheet.decimal or ".,"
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
        if code := self.sheet.codes.get(name, {}).get(first):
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
        """The decimal mark of a column that reads both ways, such as one of 1.234 and 5.678."""
        value = next((cell for cell in self.cells(name) if "," in cell or "." in cell), None)
        if value is None:  # whole numbers read alike under either mark
            return "."
        if not self.sheet.delimiter and "." in value:  # a workbook's or data frame's own number
            return "."
        written, other = ",." if "," in value else ".,"
        shown = self._marks_shown | set(self._earlier or ())
        usual = "," if self.sheet.delimiter == ";" else "."
        if shown == {written} or (written == usual and shown != {other} and self._earlier != other):
            return written
        # One stray cell in any column is too little to multiply these by a thousand against the custom.
        if shown == {other} and other in (usual, self._earlier):
            self.notes.append(messages.thousands_separator(name, written, value))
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


def _fitting(cells: list[str], marks: str) -> list[str]:
    """The decimal marks under which every cell is a number."""
    return [mark for mark in marks if all(map(_NUMBER[mark].fullmatch, filter(None, cells)))]
