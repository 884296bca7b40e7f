"""From a file or a data frame to a header and the cases below it, as text."""

import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.tables import binary
from pyrogrove.datasets.tables.cells import MISSING, Levels, Rows, cell_text
from pyrogrove.datasets.tables.delimited import read_delimited
from pyrogrove.datasets.tables.files import read_content
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.limits import check_room
from pyrogrove.datasets.tables.table import Table
from pyrogrove.datasets.tables.workbooks import SIGNATURES, read_workbook
from pyrogrove.utils.findings import Finding

_HEADER_WITHIN = 50  # rows
_FOOTNOTE = re.compile(r" |^\W{3,}$")  # several words, or a closing line such as ----- or ```
_NUMERAL = re.compile(r"[-+\d.,eE]*\d")


def read_sheet(source: Any, expected: Collection[str], decimal: str | None) -> Table:
    """Read a file or a data frame as text, which `Table.clean` must then prepare.

    A column name in `expected` tells the header from a title above it. `decimal` settles numbers such as 1,234, so
    numbers that are not stored as text are written with that mark too.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
    if not isinstance(source, str | os.PathLike):
        return replace(_from_frame(as_pandas(source), decimal or ".", first_line=0), decimal=decimal)
    path = Path(source).expanduser()
    table = _from_file(path, expected, decimal or ".")
    return replace(table, name=path.name, folder=path.parent, decimal=decimal)


def _from_file(path: Path, expected: Collection[str], decimal: str) -> Table:
    content, suffix = read_content(path)
    if suffix in binary.ARROW:
        return _from_frame(binary.read_arrow(content, path, suffix), decimal)
    if suffix in binary.STATISTICAL:
        frame, levels, codes = binary.read_statistical(content, path, suffix)
        return replace(_from_frame(frame, decimal), levels=levels, codes=codes)
    if not content.startswith(SIGNATURES):
        return _below_header(path, expected, *read_delimited(content, path), [])
    rows, notes, hint = read_workbook(content, path, decimal)
    try:
        return _below_header(path, expected, rows, "", notes, hint)
    except ValueError as error:
        raise ValueError(f"{error}{hint}") from None


def _from_frame(frame: Any, decimal: str, first_line: int = 2) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"A table is a file's path or a data frame; got a {type(frame).__name__}.")
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise ValueError(f"Two columns of the table are named {names[names.duplicated()][0]!r}. Rename one.")
    cells = np.frompyfunc(lambda cell: cell_text(cell, decimal), 1, 1)(frame.astype(object).to_numpy())
    levels = {
        name: Levels(dtype.categories.tolist(), bool(dtype.ordered))
        for name, dtype in zip(names, frame.dtypes, strict=True)
        if isinstance(dtype, pd.CategoricalDtype)
    }
    return Table(list(names), pd.Index(first_line + np.arange(len(frame))), cells, levels=levels)


def _below_header(
    path: Path, expected: Collection[str], rows: Rows, delimiter: str, notes: list[Finding], hint: str = ""
) -> Table:
    """Find the header among a file's rows, and take the rows below it as cases. `hint` names any other sheets."""
    if len(rows) < 2:
        raise ValueError(f"{path} needs a row of column names and at least one row of data.")
    start = _find_header(rows, set(expected), perhaps_notes=bool(hint))
    header = rows[start]
    if expected and set(expected).isdisjoint(header) and _is_a_case(rows, start):
        raise ValueError(
            f"{path} seems to have no header: line {start} holds values like those below it "
            f"({', '.join(header[:5])}), and there is no column {min(expected)!r}. Add a first line that names "
            "the columns."
        )
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if start != min(rows):
        text = f"Took line {start} of {path.name} as the header, and skipped the lines above it."
        notes.append(Finding(text, "title_lines", {"file": path.name, "header_line": start}))
    _check_body(path, header, body, notes)
    if sum(map(len, body.values())) < (size := len(body) * len(header)):
        check_room(path, cells=size)
    padded = (row + [""] * (len(header) - len(row)) for row in body.values())
    cells = np.array([row[: len(header)] for row in padded], object)
    kept = [at for at, name in enumerate(header) if name or any(cells[:, at])]
    names = [header[at] or f"column {at + 1}" for at in kept]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Two columns of {path} (line {start}) are named {name!r}. Rename one.")
    # A quoted cell may span several lines.
    ends = (line + "".join(rows[line]).count("\n") if delimiter else line for line in (start, *body))
    blank = next((end + 1 for end, line in zip(ends, body, strict=False) if line > end + 1), None)
    return Table(names, pd.Index(list(body)), cells[:, kept], delimiter, notes, blank, other_sheets=hint)


def _find_header(rows: Rows, expected: Collection[str], *, perhaps_notes: bool) -> int:
    """Find the header, which is the first row that fills most columns, or a fuller row of words right below it."""
    filled = {line: len(row) - row.count("") for line, row in islice(rows.items(), _HEADER_WITHIN)}
    widest = sorted(filled.values())[len(filled) * 3 // 4]
    wide = [line for line, count in filled.items() if 2 * count > widest]
    for line in wide:
        # A sheet that describes the variables has the name too, in one of many rows that are alike.
        if any(cell in expected for cell in rows[line]) and (
            not perhaps_notes or filled.get(line - 1, 0) < filled[line] or _names_numbers(rows, line)
        ):
            return line
    for line, below in zip(wide, wide[1:], strict=False):
        words = not any(map(_NUMERAL.fullmatch, rows[below]))
        if not (words and filled[below] > filled[line] and rows[line][0]):
            return line
    return wide[-1]


def _columns_from(rows: Rows, start: int) -> list[tuple[str, list[str]]]:
    """Pair each filled cell of a line with the first filled cells below it."""
    below = list(islice((row for line, row in rows.items() if line > start), _HEADER_WITHIN))
    return [
        (cell, [row[at] for row in below if at < len(row) and row[at].lower() not in MISSING])
        for at, cell in enumerate(rows[start])
        if cell.lower() not in MISSING
    ]


def _names_numbers(rows: Rows, line: int) -> bool:
    """Return whether a line has a word above a column of numbers."""
    return any(
        not re.search(r"^\W*\d", cell) and 2 * sum(map(bool, map(_NUMERAL.fullmatch, below))) > len(below)
        for cell, below in _columns_from(rows, line)
    )


def _is_a_case(rows: Rows, line: int) -> bool:
    """Return whether a line holds values like those below it, so that it cannot be a header."""
    alike = (_NUMERAL.fullmatch(cell) or cell in below for cell, below in _columns_from(rows, line))
    return any(alike) and not _names_numbers(rows, line)


def _check_body(path: Path, header: list[str], body: Rows, notes: list[Finding]) -> None:
    if not body:
        raise ValueError(f"{path} has no rows of data below its header.")
    for line, row in body.items():
        if any(row[len(header) :]):
            raise ValueError(
                f"Line {line} of {path} has {len(row)} cells, but the header has {len(header)}. Put "
                "quotation marks around a cell that holds the delimiter, or name every column."
            )
    last = max(body)
    if len(body[last]) == 1 and len(header) > 2 and _FOOTNOTE.search(body[last][0]) and len(body) > 1:
        text = f"Skipped the footnote in line {last} of {path.name}."
        notes.append(Finding(text, "footnote", {"file": path.name, "line": last}))
        del body[last]
    named = max(position for position, name in enumerate(header) if name) + 1
    if short := [line for line, row in body.items() if len(row) < named]:
        text = (
            f"{len(short)} lines of {path.name} are shorter than the header, first line {short[0]}; their last cells "
            "count as missing."
        )
        notes.append(
            Finding(text, "short_lines", {"file": path.name, "lines": len(short), "first": short[0]})
        )
