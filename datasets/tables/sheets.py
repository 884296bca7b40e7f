"""From a file's rows of text to a header and the cases below it."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrogrove.datasets import sentences
from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.tables.files import Rows, read_rows
from pyrogrove.datasets.tables.limits import check_room

_HEADER_WITHIN = 50  # rows


class Sheet(NamedTuple):
    """A table as it was read."""

    names: list[str]
    lines: list[int]  # of each case
    cells: np.ndarray  # (cases, names) of trimmed text
    delimiter: str  # "" for a workbook
    notes: list[Finding]  # what was passed over
    first_gap: int | None  # the first line among the cases that holds none


def read_sheet(path: Path, expected: Collection[str] = (), decimal: str = ".") -> Sheet:
    """A name in `expected` tells the header from a title above it. A workbook's numbers get the mark `decimal`."""
    rows, delimiter, notes = read_rows(path, decimal)
    if len(rows) < 2:
        raise ValueError(f"{path} needs a row of column names and at least one row of data.")
    start = _find_header(rows, set(expected))
    header = rows[start]
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if start != min(rows):
        notes.append(sentences.title_lines(path.name, start))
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
    return Sheet(names, list(body), cells[:, kept], delimiter, notes, next(gaps, None))


def _find_header(rows: Rows, expected: Collection[str]) -> int:
    """The first row that fills most columns, or a fuller row of words right below it."""
    filled = {line: len(row) - row.count("") for line, row in islice(rows.items(), _HEADER_WITHIN)}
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
    if len(body[last]) == 1 and len(header) > 2 and " " in body[last][0] and len(body) > 1:
        notes.append(sentences.footnote(path.name, last))
        del body[last]
    named = max(position for position, name in enumerate(header) if name) + 1
    if short := [line for line, row in body.items() if len(row) < named]:
        notes.append(sentences.short_lines(path.name, len(short), short[0]))
