"""The names of an atlas's regions, from a lookup table in any of the layouts that atlases are handed out with."""

import csv
import itertools
import re
from pathlib import Path
from xml.etree import ElementTree

from pyrogrove.datasets.images.labels import CODE, LABEL, choose_columns, in_order, titled, whole
from pyrogrove.utils.text import read_text

_DELIMITERS = "\t,;|"
_Line = tuple[int, str]  # its number and its text
_Entry = tuple[int, int, str]  # a line's number, its label and its name


def read_names(path: Path, present: set[int]) -> dict[int, str]:
    """Return the labels' names. The labels `present` in the atlas tell a column of labels from one of codes."""
    if path.suffix.lower() == ".xml":
        return _from_xml(path)
    lines = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), start=1)
    filled = [(number, line) for number, line in lines if line.strip()]
    rows = list(itertools.dropwhile(lambda row: row[1].lstrip().startswith("#"), filled))
    entries = _by_header(path, rows, present) or _in_two_lines(rows) or _by_position(path, rows, present)
    if not entries and not any(re.match(rf'\s*"?{LABEL}\b', line) for _, line in rows):
        return in_order([line.strip() for _, line in rows], present) or {}
    names: dict[int, str] = {}
    for number, label, name in entries:
        if name not in ("", "n/a") and names.setdefault(label, name) != name:
            raise _mistake(path, number, f"gives the label {label} a second name. Keep one")
    return names


def _from_xml(path: Path) -> dict[int, str]:
    """Read FSL's or AAL's XML. FSL numbers a probabilistic atlas's maps from 0, and their labels are one higher."""
    try:
        root = ElementTree.parse(path).getroot()
        kind = root.findtext("header/type", "label").strip().lower()
        names = {}
        for label in root.iterfind("data/label"):
            if index := label.get("index"):
                names[int(index) + (kind != "label")] = (label.text or "").strip()
            else:
                names[int(label.findtext("index", ""))] = label.findtext("name", "").strip()
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"The atlas's table {path} cannot be read as FSL's XML ({error}).") from error
    return {label: name for label, name in names.items() if name}


def _mistake(path: Path, line: int, what: str) -> ValueError:
    return ValueError(f"Line {line} of the atlas's table {path} {what}.")


def _cells(path: Path, number: int, line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if delimiter != "\t":
            raise _mistake(path, number, f"cannot be read ({error}). Check its quotation marks") from error
        # BIDS quotes only a name with a tab in it, so other marks are part of the name.
        cells = line.split("\t")
    return [cell.strip() for cell in cells]


def _delimiter(line: str) -> str | None:
    return next((mark for mark in _DELIMITERS if mark in line), None)


def _by_header(path: Path, rows: list[_Line], present: set[int]) -> list[_Entry]:
    """Read a table whose first line holds the titles of its columns."""
    if not rows or (delimiter := _delimiter(rows[0][1])) is None:
        return []
    header = [cell.strip(' "') for cell in rows[0][1].split(delimiter)]
    if any(whole(cell) is not None for cell in header) or (header[0] and not titled(header)):
        return []
    table = {}
    for number, line in rows[1:]:
        if re.match(r"\s*#(?![0-9a-fA-F]{3})", line):  # a comment, and not a colour
            continue
        cells = _cells(path, number, line, delimiter)
        if any(cells[len(header) :]):
            raise _mistake(
                path, number, f"has more cells than the header. Quote a name that holds {delimiter!r}"
            )
        table[number] = cells + [""] * len(header)
    label, name = choose_columns(header, list(table.values()), present)
    if name is None:
        return []
    if label is None:
        listed = in_order([cells[name] for cells in table.values()], present) or {}
        return [(0, key, text) for key, text in listed.items()]
    found = []
    for number, cells in table.items():
        if (key := whole(cells[label])) is not None:
            found.append((number, key, cells[name]))
        elif any(cells) and cells[label] != "n/a":
            raise _mistake(path, number, f"has no whole number as its {header[label] or 'label'}. Correct it")
    return found


def _in_two_lines(rows: list[_Line]) -> list[_Entry]:
    """Read Workbench's list, which has a name on one line, and its label and colour on the next."""
    found = []
    for (_, name), (number, line) in zip(rows[::2], rows[1::2], strict=False):
        if not (label := re.fullmatch(rf"\s*{LABEL}(\s+[0-9.]+){{4}}\s*", line)):
            return []
        found.append((number, int(label[1]), name.strip()))
    return found if not all(all(map(CODE.fullmatch, name.split())) for *_, name in found) else []


def _by_position(path: Path, rows: list[_Line], present: set[int]) -> list[_Entry]:
    """Read a table without titles. The delimiter after the label also ends the name, which may hold the others."""
    table, spaced, widths = {}, {}, set()
    for number, line in rows:
        if snap := re.fullmatch(rf'\s*{LABEL}(?:\s+[0-9.]+){{6}}\s+"(.*)"\s*', line):  # ITK-SNAP's colours
            table[number] = [snap[1], snap[2]]
        elif found := re.match(rf'\s*"?{LABEL}"? *([{_DELIMITERS}])', line):
            cells = [cell for cell in _cells(path, number, line.strip(), found[2])[1:] if cell]
            if found[2] == ",":
                widths.add(line.count(",") - "".join(cells).count(","))
            if len(widths) > 1:
                raise _mistake(
                    path, number, "has other cells than the lines above. Quote a name that holds ','"
                )
            table[number] = [found[1], *(re.sub(r"( +[0-9]{1,3}){4}$", "", cell) for cell in cells)]
        elif found := re.match(rf'\s*{LABEL}\s+(?:"([^"]+)"|(\S[^\t]*))', line):
            spaced[number] = [found[1], *(found[2] or found[3]).partition(" # ")[0].split()]
    table |= dict(zip(spaced, _around_names(list(spaced.values())), strict=True))
    title = "" if table else "?"  # only a number that starts its line is sure to be meant as a label
    if not table and rows and (mark := _delimiter(rows[0][1])):  # the names come first, as in SPM's AAL
        table = {number: _cells(path, number, line, mark) for number, line in rows}
    titles = [title] * max(map(len, table.values()), default=0)
    label, name = choose_columns(titles, list(table.values()), present)
    if label is None or name is None:
        return []
    full = ((number, cells) for number, cells in sorted(table.items()) if len(cells) > max(label, name))
    return [(number, key, cells[name]) for number, cells in full if (key := whole(cells[label])) is not None]


def _around_names(lines: list[list[str]]) -> list[list[str]]:
    """Split lines of words into cells: a label, any codes, a name of several words, and any more codes.

    AAL ends every line with a code, and FreeSurfer with a colour. The 4 of "Area 4" is part of its name.
    """
    names = [words[1:] for words in lines]
    after = min(_codes([words[::-1] for words in names]), 4)  # at most red, green, blue and opacity
    before = _codes([words[: len(words) - after] for words in names])
    if before == 1 and len({words[0] for words in names}) < len(names):  # as in "7 Networks"
        before = 0
    return [
        [*words[: 1 + before], " ".join(words[1 + before : len(words) - after]), *words[len(words) - after :]]
        for words in lines
    ]


def _codes(lines: list[list[str]]) -> int:
    """Count the words at the start of every line that are no part of its name: a colour, or a code it can spare."""
    count = min((len(list(itertools.takewhile(CODE.fullmatch, words[:-1]))) for words in lines), default=0)
    if count >= 3:
        return count
    return int(count > 0 and len({tuple(words[1:]) for words in lines}) == len(lines))
