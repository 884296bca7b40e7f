"""From a spreadsheet or delimited file to named columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pyrogrove.datasets import sentences
from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.tables.cells import spell
from pyrogrove.datasets.text import read_text

_DELIMITERS = "\t;|,"  # in a tie the first wins, since commas also occur inside numbers and titles
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_END = "\uffff"  # a last line of ours, which an open quotation would swallow
_HEADER_WITHIN = 50  # rows
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

Rows = dict[int, list[str]]  # by line number


class Sheet(NamedTuple):
    """A table as it was read."""

    cells: pd.DataFrame  # trimmed text, indexed by line number
    delimiter: str  # "" for a workbook
    notes: list[Finding]  # what was passed over
    first_gap: int | None  # the first line among the cases that holds none


def read_cells(path: Path, expected: Collection[str] = (), decimal: str = ".") -> Sheet:
    """A name in `expected` tells the header from a title above it. A workbook's numbers get the mark `decimal`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no table file {path}.")
    with path.open("rb") as file:
        workbook = file.read(4) in _WORKBOOK_STARTS
    notes: list[Finding] = []
    rows, delimiter = (_read_workbook(path, notes, decimal), "") if workbook else _read_delimited(path)
    if len(rows) < 2:
        raise ValueError(f"{path} needs a row of column names and at least one row of data.")
    start = _find_header(rows, expected)
    header, body = rows[start], {}
    for line, row in rows.items():
        if line > start and row != header:
            body[line] = row
    if start != min(rows):
        notes.append(sentences.title_lines(path.name, start))
    _check_body(path, header, body, notes)
    padded = [(row + [""] * len(header))[: len(header)] for row in body.values()]
    cells = pd.DataFrame(padded, index=list(body), dtype=object)
    cells.columns = pd.Index([name or f"column {position + 1}" for position, name in enumerate(header)])
    cells = cells.loc[:, (cells != "").any().to_numpy() | [bool(name) for name in header]]
    if cells.columns.has_duplicates:
        name = cells.columns[cells.columns.duplicated()][0]
        raise ValueError(f"Two columns of {path} (line {start}) are named {name!r}. Rename one.")
    steps = zip([start, *body], body.items(), strict=False)  # a quoted cell may span several lines
    gaps = (above + 1 for above, (line, row) in steps if line - above > 1 + "".join(row).count("\n"))
    return Sheet(cells, delimiter, notes, next(gaps, None))


def _tidy(rows: Rows) -> Rows:
    trimmed = {line: [cell.strip() for cell in row] for line, row in rows.items()}
    return {line: row for line, row in trimmed.items() if any(row)}


def _read_workbook(path: Path, notes: list[Finding], decimal: str) -> Rows:
    try:
        with pd.ExcelFile(io.BytesIO(path.read_bytes())) as book:
            for name in book.sheet_names:
                sheet = pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False).fillna("")
                lines = enumerate(sheet.to_numpy(), start=1)
                if rows := _tidy({line: [spell(cell, decimal) for cell in row] for line, row in lines}):
                    if len(book.sheet_names) > 1:
                        notes.append(sentences.other_sheets(path.name, name))
                    return rows
    except Exception as error:  # each engine has its own family of errors
        raise ValueError(f"{path} is not a readable Excel workbook ({error}). Save it as CSV.") from error
    return {}


def _read_delimited(path: Path) -> tuple[Rows, str]:
    text = read_text(path).removesuffix("\x1a")
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
        if _regularity(text, " ") == 1 > 2 * _regularity(text, delimiter):
            delimiter = " "
    unclosed = f"{path} has a quotation mark that is never closed"
    try:
        rows = _split(f"{text}\n{_END}", delimiter)
    except csv.Error as error:  # the rest of the file became one cell, which is too long
        raise ValueError(f"{unclosed} ({error}).") from error
    if rows.pop(max(rows)) != [_END]:
        raise ValueError(f"{unclosed}.")
    return rows, delimiter


def _split(text: str, delimiter: str) -> Rows:
    lines = (line.strip() if delimiter == " " else line for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return _tidy({reader.line_num: row for row in reader})  # noqa: B035 (it advances with each row)


def _regularity(text: str, delimiter: str) -> float:
    """The share of rows that this delimiter cuts into the commonest number of cells, above one."""
    try:
        widths = Counter(map(len, _split(text, delimiter).values()))
    except csv.Error:
        return 0
    cut = [count for width, count in widths.items() if width > 1 and 2 * count >= widths[1]]
    return max(cut) / widths.total() if cut else 0


def _find_header(rows: Rows, expected: Collection[str]) -> int:
    """The first row that fills most columns, or a fuller row of words right below it."""
    filled = {line: sum(map(bool, row)) for line, row in list(rows.items())[:_HEADER_WITHIN]}
    widest = sorted(filled.values())[len(filled) * 3 // 4]
    wide = [line for line, count in filled.items() if 2 * count > widest]
    for line in wide:
        if any(cell in expected for cell in rows[line]):
            return line
    for line, below in zip(wide, wide[1:], strict=False):
        words = not any(re.fullmatch(r"[-+\d.,eE]*\d", cell) for cell in rows[below])
        if not (words and filled[below] > filled[line] and rows[line][0]):
            return line
    return wide[-1]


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
    if _SUMMARY.fullmatch(label := body[last][0]) and sum(row[0] == label for row in body.values()) == 1:
        raise ValueError(f"Line {last} of {path} looks like a summary ({label!r}), not a case. Remove it.")
    if len(body[last]) == 1 and len(header) > 2 and " " in label and len(body) > 1:
        notes.append(sentences.footnote(path.name, last))
        del body[last]
    named = max(position for position, name in enumerate(header) if name) + 1
    if short := [line for line, row in body.items() if len(row) < named]:
        notes.append(sentences.short_lines(path.name, len(short), short[0]))
