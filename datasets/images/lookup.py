"""The names of an atlas's regions, from the lookup table that goes with its file."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyrogrove.datasets.text import read_text

_DELIMITERS = "\t,;|"
_LABEL_COLUMNS, _NAME_COLUMNS = ("index", "id", "label"), ("name", "region", "label")
_LABEL = r"(-?[0-9]{1,18})(?:\.0*)?"
_BIDS_FOLDER = re.compile("(sub|ses|tpl|cohort)-")
#: What the labels of a BIDS segmentation mean where no table says otherwise.
_TISSUES = {
    1: "Gray Matter",
    2: "White Matter",
    3: "Cerebrospinal Fluid",
    4: "Bone",
    5: "Soft Tissue",
    6: "Non-brain",
    7: "Lesion",
    8: "Cortical Gray Matter",
    9: "Subcortical Gray Matter",
    10: "Brainstem",
    11: "Cerebellum",
}


def find_table(image: Path) -> Path | None:
    """The table under the image's own name; else, for a BIDS segmentation, the one that it inherits."""
    stem = image.name.removesuffix(".gz")
    bids = _entities(image) is not None
    beside = [f"{stem}.txt", *(Path(stem).stem + ending for ending in (".txt", ".tsv", ".csv"))]
    for name in sorted(beside, key=lambda name: not (bids and name.endswith(".tsv"))):
        if (path := image.with_name(name)).is_file():
            return path
    return _inherited(image) if bids else None


def standard_names(image: Path, labels: Iterable[int]) -> dict[int, str]:
    """BIDS's tissues, for a segmentation that holds no other labels and is not named as an atlas."""
    entities = _entities(image)
    if entities is None or any(entity.startswith(("atlas-", "seg-", "desc-")) for entity in entities):
        return {}
    return dict(_TISSUES) if set(labels) <= _TISSUES.keys() else {}


def _entities(path: Path) -> set[str] | None:
    """The key-value pairs in the name of a discrete segmentation; None for any other file."""
    *entities, suffix = path.name.partition(".")[0].split("_")
    return set(entities) if suffix == "dseg" else None


def _inherited(image: Path) -> Path | None:
    """The nearest table that has no entity that the image lacks, up to the top of its data set."""
    own = _entities(image) or set()
    for folder in image.absolute().parents:
        found = {path: _entities(path) for path in sorted(folder.glob("*dseg.tsv"))}
        fitting = {path: len(named) for path, named in found.items() if named is not None and named <= own}
        best = [path for path, count in fitting.items() if count == max(fitting.values())]
        if len(best) > 1:
            raise ValueError(f"Both {best[0]} and {best[1]} could name the regions of {image}. Keep one.")
        if best or not (_BIDS_FOLDER.match(folder.name) or _BIDS_FOLDER.match(folder.parent.name)):
            return best[0] if best else None
    return None


def read_names(path: Path) -> dict[int, str]:
    """By the columns `index` and `name` where a header has them; else from lines that start with a label."""
    lines = enumerate(re.split(r"\r\n|\r|\n", read_text(path)), start=1)
    filled = [(number, line) for number, line in lines if line.strip()]
    rows = list(itertools.dropwhile(lambda row: row[1].lstrip().startswith("#"), filled))
    names: dict[int, str] = {}
    for number, label, name in _by_header(path, rows) or _by_position(path, rows):
        if name not in ("", "n/a") and names.setdefault(label, name) != name:
            raise _mistake(path, number, f"gives the label {label} a second name. Keep one")
    return names


def _mistake(path: Path, line: int, what: str) -> ValueError:
    return ValueError(f"Line {line} of the atlas's table {path} {what}.")


def _cells(path: Path, number: int, line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if delimiter != "\t":
            raise _mistake(path, number, f"cannot be read ({error}). Check its quotation marks") from error
        cells = line.split(
            "\t"
        )  # BIDS quotes only a name with a tab in it, so other marks are part of the name
    return [cell.strip() for cell in cells]


def _by_header(path: Path, rows: list[tuple[int, str]]) -> list[tuple[int, int, str]]:
    if not rows or (delimiter := next((mark for mark in _DELIMITERS if mark in rows[0][1]), None)) is None:
        return []
    header = [cell.strip(' "').lower() for cell in rows[0][1].split(delimiter)]
    label = next((header.index(column) for column in _LABEL_COLUMNS if column in header), None)
    name = next((header.index(column) for column in _NAME_COLUMNS if column in header), None)
    if label is None or name is None or label == name:
        return []
    found = []
    for number, line in rows[1:]:
        cells = _cells(path, number, line, delimiter)
        if any(cells[len(header) :]):
            raise _mistake(
                path, number, f"has more cells than the header. Quote a name that holds {delimiter!r}"
            )
        cells += [""] * len(header)
        if whole := re.fullmatch(_LABEL, cells[label]):
            found.append((number, int(whole[1]), cells[name]))
        elif any(cells) and cells[label] != "n/a" and not re.match(r"\s*#(?![0-9a-fA-F]{3})", line):
            # The line is no comment, though one that starts with a colour looks like one.
            raise _mistake(path, number, f"has no whole number as its {header[label]}. Correct it")
    return found


def _by_position(path: Path, rows: list[tuple[int, str]]) -> Iterator[tuple[int, int, str]]:
    """Whatever follows the label also ends the name, so that a name may hold the other delimiters."""
    spaced, widths = [], set()
    for number, line in rows:
        if snap := re.fullmatch(rf'\s*{_LABEL}(?:\s+[0-9.]+){{6}}\s+"(.*)"\s*', line):  # ITK-SNAP's colours
            yield number, int(snap[1]), snap[2]
        elif found := re.match(rf'\s*"?{_LABEL}"? *([{_DELIMITERS}])', line):
            cells = [cell for cell in _cells(path, number, line.strip(), found[2])[1:] if cell]
            widths |= {line.count(",") - "".join(cells).count(",")} if found[2] == "," else set()
            if len(widths) > 1:
                raise _mistake(
                    path, number, "has other cells than the lines above. Quote a name that holds ','"
                )
            yield number, int(found[1]), cells[0] if cells else ""
        elif found := re.match(rf'\s*{_LABEL}\s+(?:"([^"]+)"|(\S[^\t]*))', line):
            spaced.append((number, int(found[1]), (found[2] or found[3]).strip()))
    yield from _without_codes(spaced)


def _without_codes(rows: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """AAL ends every line with a code, and FreeSurfer with a colour. The 4 of "Area 4" is part of its name."""
    words = [name.split() for _, _, name in rows]
    codes = min((_numbers_at_end(name) for name in words), default=0)
    if not codes:
        return rows
    codes = min(codes, 4) if codes >= 3 else 1  # red, green, blue and perhaps opacity
    short = [" ".join(name[:-codes]) for name in words]
    if codes == 1 and len(set(short)) < len(short):
        return rows
    return [(number, label, name) for (number, label, _), name in zip(rows, short, strict=True)]


def _numbers_at_end(words: list[str]) -> int:
    return next((at for at, word in enumerate(words[:0:-1]) if word.strip("-.0123456789")), len(words) - 1)
