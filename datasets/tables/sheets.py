"""From a file or a data frame to a header and the cases below it, as text."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets import messages
from pyrogrove.datasets.tables import binary
from pyrogrove.datasets.tables.cells import MISSING, Levels, Rows, spell
from pyrogrove.datasets.tables.delimited import read_delimited
from pyrogrove.datasets.tables.files import read_content
from pyrogrove.datasets.tables.limits import check_room
from pyrogrove.datasets.tables.workbooks import SIGNATURES, read_workbook
from pyrogrove.utils.findings import Finding

_HEADER_WITHIN = 50  # rows
_NUMERAL = re.compile(r"[-+\d.,eE]*\d")


@dataclass(frozen=True)
class Sheet:
    """A table as it was read."""

    names: list[str]
    lines: list[int]  # of each case
    cells: np.ndarray  # (cases, names) of trimmed text
    delimiter: str = ""  # of a text file
    notes: list[Finding] = field(default_factory=list)  # what was passed over
    first_gap: int | None = None  # the first line among the cases that holds none
    levels: dict[str, Levels] = field(default_factory=dict)
    codes: dict[str, dict[str, str]] = field(default_factory=dict)  # of each column's value labels
    elsewhere: str = ""  # sentences that name a workbook's other sheets, to end an error with


def read_sheet(path: Path, expected: Collection[str] = (), decimal: str = ".") -> Sheet:
    """A name in `expected` tells the header from a title above it. Numbers that are not text get the mark `decimal`."""
    content, suffix = read_content(path)
    if suffix in binary.ARROW:
        return frame_sheet(binary.read_arrow(content, path, suffix), decimal, first_line=2)
    if suffix in binary.STATISTICAL:
        frame, levels, codes = binary.read_statistical(content, path, suffix)
        return replace(frame_sheet(frame, decimal, first_line=2), levels=levels, codes=codes)
    if not content.startswith(SIGNATURES):
        return _below_header(path, expected, *read_delimited(content, path), [])
    rows, notes, elsewhere = read_workbook(content, path, decimal)
    try:
        return _below_header(path, expected, rows, "", notes, elsewhere)
    except ValueError as error:
        raise ValueError(f"{error}{elsewhere}") from None


def frame_sheet(frame: Any, decimal: str, first_line: int = 0) -> Sheet:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"A table is a file's path or a data frame; got a {type(frame).__name__}.")
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise ValueError(f"Two columns of the table are named {names[names.duplicated()][0]!r}. Rename one.")
    cells = np.frompyfunc(lambda cell: spell(cell, decimal), 1, 1)(frame.astype(object).to_numpy())
    levels = {
        name: Levels(dtype.categories.tolist(), bool(dtype.ordered))
        for name, dtype in zip(names, frame.dtypes, strict=True)
        if isinstance(dtype, pd.CategoricalDtype)
    }
    return Sheet(list(names), list(range(first_line, first_line + len(frame))), cells, levels=levels)


def _below_header(
    path: Path,
    expected: Collection[str],
    rows: Rows,
    delimiter: str,
    notes: list[Finding],
    elsewhere: str = "",
) -> Sheet:
    if len(rows) < 2:
        raise ValueError(f"{path} needs a row of column names and at least one row of data.")
    start = _find_header(rows, set(expected), perhaps_notes=bool(elsewhere))
    header = rows[start]
    if expected and set(expected).isdisjoint(header) and _is_a_case(rows, start):
        raise ValueError(
            f"{path} seems to have no header: line {start} holds values like those below it "
            f"({', '.join(header[:5])}), and there is no column {min(expected)!r}. Add a first line that names "
            "the columns."
        )
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if start != min(rows):
        notes.append(messages.title_lines(path.name, start))
    _check_body(path, header, body, notes)
    if sum(map(len, body.values())) < (size := len(body) * len(header)):
        check_room(path, cells=size)
    cells = np.array(
        [(row + [""] * (len(header) - len(row)))[: len(header)] for row in body.values()], object
    )
    kept = [at for at, name in enumerate(header) if name or any(cells[:, at])]
    names = [header[at] or f"column {at + 1}" for at in kept]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Two columns of {path} (line {start}) are named {name!r}. Rename one.")
    # A quoted cell may span several lines.
    ends = (line + "".join(rows[line]).count("\n") * bool(delimiter) for line in (start, *body))
    gaps = (end + 1 for end, line in zip(ends, body, strict=False) if line > end + 1)
    return Sheet(names, list(body), cells[:, kept], delimiter, notes, next(gaps, None), elsewhere=elsewhere)


def _find_header(rows: Rows, expected: Collection[str], *, perhaps_notes: bool) -> int:
    """The first row that fills most columns, or a fuller row of words right below it."""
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
    """Each cell of a line that is not missing, with the first such cells below it."""
    below = list(islice((row for line, row in rows.items() if line > start), _HEADER_WITHIN))
    return [
        (cell, [row[at] for row in below if at < len(row) and row[at].lower() not in MISSING])
        for at, cell in enumerate(rows[start])
        if cell.lower() not in MISSING
    ]


def _names_numbers(rows: Rows, line: int) -> bool:
    """Whether a line has a word above a column of numbers."""
    return any(
        not re.search(r"^\W*\d", cell) and 2 * sum(map(bool, map(_NUMERAL.fullmatch, below))) > len(below)
        for cell, below in _columns_from(rows, line)
    )


def _is_a_case(rows: Rows, line: int) -> bool:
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
    if len(body[last]) == 1 and len(header) > 2 and " " in body[last][0] and len(body) > 1:
        notes.append(messages.footnote(path.name, last))
        del body[last]
    named = max(position for position, name in enumerate(header) if name) + 1
    if short := [line for line, row in body.items() if len(row) < named]:
        notes.append(messages.short_lines(path.name, len(short), short[0]))
