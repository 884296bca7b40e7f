"""From a delimited file to its rows of text."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pyrogrove.datasets.tables.cells import Rows
from pyrogrove.datasets.tables.limits import check_room
from pyrogrove.utils.text import decode

_DELIMITERS = "\t;|,"  # in a tie the first wins, since commas also occur inside numbers and titles
_SAMPLE_ROWS = 500  # enough to show the delimiter, and to outweigh a title
_OTHER_FORMATS = (
    " Workbooks are read too, and SPSS, Stata, SAS, Parquet and compressed files by their usual endings."
)


def read_delimited(content: bytes, path: Path) -> tuple[Rows, str]:
    """Return the rows of a text file and their delimiter. Stray quotation marks are refused by line."""
    text = decode(content, path, _OTHER_FORMATS).removesuffix("\x1a")
    if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text):
        text = text[declared.end() :]
    check_room(path, characters=len(text), lines=max(text.count("\n"), text.count("\r")))
    lines = io.StringIO(text, newline=None).readlines()
    delimiter = declared[1] if declared else _find_delimiter(lines)
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    widths = [len(line.split()) if delimiter == " " else line.count(delimiter) + 1 for line in lines]
    widest = max(widths, default=0)
    check_room(path, characters=len(text), cells=sum(widths), columns=widest, lines=len(lines))
    rows: Rows = {}
    reader, start = _reader(lines, delimiter), 1
    try:
        for row in reader:
            if reader.line_num > len(lines) >= start:
                raise ValueError(
                    f"A quotation mark in line {start} of {path} is never closed. Close or remove it."
                )
            if row and rows and lines[start - 1].count('"'):
                own, usual = slice(start - 1, reader.line_num), len(rows[next(reversed(rows))])
                if usual > 1 and _swallows_cells(row, lines[own], widths[own], usual, delimiter):
                    raise ValueError(
                        f"The quotation mark in line {start} of {path} makes one cell of all up to the next, in line "
                        f"{reader.line_num}, though what lies between looks like other cells. If it is a ditto mark, "
                        "write the value out; if that is one cell, save the table as xlsx."
                    )
            if any(row := [cell.strip() for cell in row]):
                rows[start] = row
            start = reader.line_num + 1
    except csv.Error as error:
        one_line = reader.line_num == start
        remedy = "Shorten it." if one_line else "Is a quotation mark in that line never closed?"
        raise ValueError(
            f"A cell in line {start} of {path} is longer than {csv.field_size_limit():,} characters. {remedy}"
        ) from error
    return rows, delimiter


def _reader(lines: list[str], delimiter: str) -> Any:
    """Return a CSV reader with a blank line appended. If that line ends up in a cell, a quotation was never closed."""
    return csv.reader(chain(lines, "\n"), delimiter=delimiter, skipinitialspace=True)


def _swallows_cells(row: list[str], lines: list[str], widths: list[int], usual: int, delimiter: str) -> bool:
    """Return whether stray quotation marks, such as ditto marks, joined several cells into one.

    A quoted cell may hold delimiters and span lines, but not where those lines would be whole rows without the marks.
    """
    if len(lines) == 1:
        return len(row) < usual == widths[0] and not all(re.search(r"\w|^$", cell) for cell in row)
    if min(widths[0], widths[-1]) < usual:
        return False
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # the closing mark is not at a cell's end
        return True
    return usual in widths[1:-1] or '"' in map(str.strip, lines[0].split(delimiter))


def _find_delimiter(lines: list[str]) -> str:
    sample = list(islice((line for line in lines if not line.isspace()), _SAMPLE_ROWS))
    regularity = {delimiter: _regularity(sample, delimiter) for delimiter in _DELIMITERS}
    best = max(regularity, key=regularity.__getitem__)
    if regularity[best] < 0.5 and _regularity([line.strip() + "\n" for line in sample], " ") == 1:
        return " "
    return best


def _regularity(lines: list[str], delimiter: str) -> float:
    """Return the proportion of rows that this delimiter cuts into the commonest number of cells, above one."""
    if not any(delimiter in line for line in lines):
        return 0
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # a cell that is too long, under this delimiter
        for row in _reader(lines, delimiter):
            widths[len(row)] += any(map(str.strip, row))
    cut = [count for width, count in widths.items() if count and width > 1 and 2 * count >= widths[1]]
    return max(cut) / widths.total() if cut else 0
