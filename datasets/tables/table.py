"""A table's text as numbers, labels and missing values, with nothing guessed in silence."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.tables.cells import MISSING, meant_as_numbers, recoding_for, spell, truth_as_digits
from pyrogrove.datasets.tables.files import Sheet, read_cells

Recode = Mapping[str, Mapping[str, Any]]

_LIKE_A_NUMBER = re.compile(r"[-+<>≤≥~$€£(\s]*\.?\d[\d.,'\s]*([eE][-+]?\d+)?[-+%$€£*)\s]*")


def _number_pattern(decimal: str) -> re.Pattern[str]:
    group = r"[,'\s]" if decimal == "." else r"[.'\s]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


class Table:
    """A CSV, TSV or Excel file, or a data frame, whose columns are converted only when asked for.

    `recode` maps a column's name to `{text: replacement}`. `decimal` settles numbers such as 1,234;
    `earlier_decimal`, the mark of a table read before, is only evidence. `cells` holds the text, NaN where
    missing, indexed by the file's line numbers. `mark_read` is the decimal mark that `numbers` has met.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | pd.DataFrame,
        *,
        recode: Recode | None = None,
        decimal: str | None = None,
        earlier_decimal: str | None = None,
        expected: Collection[str] = (),
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
        if isinstance(source, pd.DataFrame):
            self.name, self.folder = "the table", Path()
            cells = source.astype(object).map(spell, decimal=decimal or ".")
            sheet = Sheet(cells.rename(columns=str).reset_index(drop=True), "", [], None)
        else:
            path = Path(source).expanduser()
            self.name, self.folder = path.name, path.parent
            sheet = read_cells(path, expected, decimal or ".")
        self.cells, self.notes, self.first_gap = sheet.cells.astype(object), sheet.notes, sheet.first_gap
        self._delimiter, self._decimal, self._earlier = sheet.delimiter, decimal, earlier_decimal
        self.mark_read = decimal
        self.idle_recodings: list[tuple[str, str]] = []
        for name, changes in (recode or {}).items():
            self._recode(name, changes)
        self.cells = self.cells.mask(self.cells.map(str.lower).isin(MISSING))

    def _recode(self, name: str, changes: Mapping[str, Any]) -> None:
        """All of a column's rules read its cells as they were, so that two values can swap."""
        written = self.labels(name)
        for old, new in changes.items():
            found = written == _without_zero_fraction(spell(old))
            self.cells.loc[found, name] = spell(new)
            if found.any():
                self.notes.append(sentences.recoded(name, old, new, int(found.sum())))
            else:
                self.idle_recodings.append((name, old))

    def text(self, name: str) -> pd.Series:
        """A column as it is written."""
        if name not in self.cells:
            close = difflib.get_close_matches(name.lower(), lower := {c.lower(): c for c in self.cells}, n=1)
            columns = ", ".join(self.cells.columns[:30]) + (", ..." if self.cells.shape[1] > 30 else "")
            hint = f"Did you mean {lower[close[0]]!r}?" if close else f"Its columns are: {columns}."
            raise ValueError(f"There is no column {name!r} in {self.name}. {hint}")
        return self.cells[name]

    def labels(self, name: str) -> pd.Series:
        """A column as text, with 1.0 written as 1."""
        return self.text(name).map(_without_zero_fraction, na_action="ignore").astype(object)

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is meant as numbers, though some of its cells may not be."""
        cells = self.text(name).dropna()
        return meant_as_numbers(
            cells, np.array([bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in cells], bool)
        )

    def numbers(self, name: str) -> pd.Series:
        """A column as numbers, NaN where missing. Any other text is an error."""
        cells = truth_as_digits(self.text(name))
        misfits = self._misfits(name)
        marks = [mark for mark in self._decimal or ".," if not misfits[mark]]
        if not marks:
            stray = min((misfits[mark] for mark in self._decimal or ".,"), key=len)
            value = stray[0]
            raise ValueError(
                f"Column {name!r} of {self.name} holds numbers, but also {value!r} in "
                f"{self._where(name, value)} (cells like it: {cells.isin(stray).sum()}). Recode it with "
                f"{recoding_for(name, value)} (in Python, `recode`), or read "
                f"the column as labels with --categorical {name}."
            )
        mark = marks[0] if len(marks) == 1 else self._settle(name)
        if any("," in cell or "." in cell for cell in cells.dropna()):
            self.mark_read = self.mark_read or mark
        spelling = str.maketrans({"−": "-", mark: ".", ",."[mark == ","]: None, "'": None})
        plain = cells.map(lambda cell: "".join(cell.translate(spelling).split()), na_action="ignore")
        values = plain.astype(float)
        whole = values.notna().all() and (values == values.round()).all() and values.abs().max() < 2**53
        return values.astype(np.int64) if whole else values

    def _where(self, name: str, value: str) -> str:
        return f"row {(self.cells[name] == value).idxmax()}"

    def _misfits(self, name: str) -> dict[str, list[str]]:
        """For each decimal mark, the column's values that are not numbers with it."""
        values = truth_as_digits(self.cells[name]).dropna().unique()
        return {mark: [v for v in values if not pattern.fullmatch(v)] for mark, pattern in _NUMBER.items()}

    @cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks of the columns that can be read in one way only."""
        readable = ([mark for mark, bad in self._misfits(name).items() if not bad] for name in self.cells)
        return {marks[0] for marks in readable if len(marks) == 1}

    def _settle(self, name: str) -> str:
        """The decimal mark of a column that reads both ways, such as one of 1.234 and 5.678."""
        value = next((cell for cell in self.cells[name].dropna() if "," in cell or "." in cell), None)
        if value is None:  # whole numbers read alike under either mark
            return "."
        if not self._delimiter and "." in value:  # workbooks and data frames hold numbers, which we spelt so
            return "."
        written, other = ",." if "," in value else ".,"
        shown = self._marks_shown | set(self._earlier or ())
        usual = "," if self._delimiter == ";" else "."
        if shown == {written} or (written == usual and shown != {other} and self._earlier != other):
            return written
        # One stray cell in any column is too little to multiply these by a thousand against the custom.
        if shown == {other} and other in (usual, self._earlier):
            self.notes.append(sentences.thousands_separator(name, written, value))
            return other
        raise ValueError(
            f"In column {name!r} of {self.name}, {value!r} ({self._where(name, value)}) may hold a "
            "decimal mark or a thousands separator. Name the decimal mark with --decimal . or --decimal , "
            "(in Python, `decimal`)."
        )


def _without_zero_fraction(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)  # three zeros may be a thousand
