"""From a workbook of Excel or LibreOffice to its rows of text."""

import io
import posixpath
import re
import struct
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from pyrogrove.datasets.tables.cells import Rows, cell_text
from pyrogrove.datasets.tables.files import reading
from pyrogrove.datasets.tables.limits import check_room
from pyrogrove.utils.findings import Finding

#: How zipped workbooks and xls files start. Endings mislead: many programs call their text exports xls.
SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_XLSB_SHEET = re.compile(r"xl/worksheets/\w+\.bin")
_XLSB_EXTENT = re.compile(rb"(?s)\x94\x01\x10(.{16})")  # the record BrtWsDim
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(content: bytes, path: Path, decimal: str) -> tuple[Rows, list[Finding], str]:
    """Return the first visible sheet with data, the notes on it, and sentences that name the sheets after it."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with reading(path, "Excel or OpenDocument workbook"):
        archive = ZipFile(io.BytesIO(content)) if content.startswith(SIGNATURES[0]) else None
        if archive:
            _check_archive(archive, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        for at, name in enumerate(names):
            notes = []
            if len(book.sheet_names) > 1:
                text = f"Read only the sheet {name!r} of {path.name}."
                notes.append(Finding(text, "other_sheets", {"file": path.name, "sheet": name}))
            if archive and "xl/workbook.xml" in archive.namelist():
                notes += _check_xlsx_sheet(archive, book.sheet_names.index(name), path)
            sheet = book.get_sheet_by_name(name)
            last_row, last_column = sheet.end or (0, 0)
            check_room(path, cells=(last_row + 1) * (last_column + 1))
            values = sheet.to_python(skip_empty_area=False)
            cells = ([cell_text(cell, decimal) for cell in row] for row in values)
            if rows := {line: row for line, row in enumerate(cells, start=1) if any(row)}:
                others = " or ".join(map(repr, names[at + 1 :]))
                hint = f" Only the sheet {name!r} was read. If the table is in {others}, move that sheet to the front."
                return rows, notes, hint if others else ""
    return {}, [], ""


# calamine fills the whole rectangle around a sheet's cells before it tells their extent. One cell in a far corner
# can take gigabytes, so the extent is looked up first. An xls sheet is too small for that.


def _check_archive(archive: ZipFile, path: Path) -> None:
    check_room(path, characters=sum(part.file_size for part in archive.infolist()))
    if damaged := archive.testzip():
        raise ValueError(f"its part {damaged} is damaged")
    for name in archive.namelist():
        if name == "content.xml":
            check_room(path, cells=_ods_cells(archive.read(name)))
        elif _XLSB_SHEET.fullmatch(name) and (found := _XLSB_EXTENT.search(archive.read(name))):
            _, last_row, _, last_column = struct.unpack("<4I", found[1])
            check_room(path, cells=(last_row + 1) * (last_column + 1))


def _ods_cells(xml: bytes) -> int:
    """Count the cells of all sheets of an OpenDocument file, since calamine reads them together."""
    total = line = height = width = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == f"{_ODS}table-row":
            line, column = line + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
            for cell in element:
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                if any(key.endswith("value-type") for key in cell.attrib):
                    height, width = line, max(width, column)
            element.clear()
        elif element.tag == f"{_ODS}table":
            total, line, height, width = total + height * width, 0, 0, 0
    return total


def _check_xlsx_sheet(archive: ZipFile, position: int, path: Path) -> list[Finding]:
    """Refuse a sheet that is too large, and return a note on formula errors, which calamine reads as empty."""
    sheet = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall("{*}sheets/*")[position]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    part = next(posixpath.join("/xl", each.attrib["Target"])[1:] for each in links if each.get("Id") == link)
    height, last, errors = 0, b"", []
    for cell in _FILLED_CELL.finditer(archive.read(part)):
        height, last = max(height, int(cell[2])), max(last, cell[1].rjust(3, b"@"))
        if b' t="e"' in cell[0]:
            errors.append(int(cell[2]))
    width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(last[::-1]))
    check_room(path, cells=height * width)
    if not errors:
        return []
    text = (
        f"Read formula errors, such as #DIV/0! or #N/A, as missing: {len(errors):,} in {path.name}, the first in "
        f"line {errors[0]}."
    )
    return [Finding(text, "error_cells", {"file": path.name, "count": len(errors), "line": errors[0]})]
