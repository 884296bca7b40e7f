"""FreeSurfer's own formats, gzipped or not: annotations, labels, morphometry and meshes."""

import io
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer

from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.files import contents, is_gzipped
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.datasets.images.labels import is_no_region
from pyrogrove.utils.findings import warn

_COLOUR_TABLE = 1  # the tag that comes before it


def read_morphometry(path: Path) -> np.ndarray:
    held = contents(path)
    if (count := int.from_bytes(held[3:7])) * 4 + 15 > len(held):
        raise Refusal(f"is truncated or damaged: its header claims {count:,} vertices. Copy it again.")
    return read_unpacked(freesurfer.read_morph_data, path)


def read_label(path: Path) -> np.ndarray:
    """Return the vertices that a .label file lists."""
    if not (count := int(contents(path).splitlines()[1])):
        raise Refusal("is empty: it lists no vertex.")
    if len(vertices := read_unpacked(freesurfer.read_label, path).reshape(-1)) < count:
        raise Refusal(f"is truncated or damaged: its header claims {count:,} vertices. Copy it again.")
    if vertices.min() < 0:
        raise Refusal(
            "lists points of a volume, and not vertices. Give a label that was drawn on the surface."
        )
    return np.unique(vertices)


def read_unpacked(read: Callable[[Path], Any], path: Path) -> Any:
    """Call one of nibabel's readers of these formats, which take only files that are not compressed."""
    if not is_gzipped(path):
        return read(path)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "unpacked")
        plain.write_bytes(contents(path))
        return read(plain)


def read_annot(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    """Return each vertex's number in the colour table, or -1 for none, and the names of those numbers.

    A vertex holds a colour, and belongs to the entry of that colour. nibabel's reader drops the numbers of the entries
    and of the vertices, and gives a colour that the table lacks to the next entry, so it cannot serve.
    """
    file = io.BytesIO(contents(path))
    (count,) = _integers(file, 1)
    vertices, colours = np.frombuffer(file.read(8 * count), ">i4").reshape(count, 2).T
    if not np.array_equal(np.sort(vertices), np.arange(count)):
        raise Refusal(f"does not list each of its {count:,} vertices once. Write it again with FreeSurfer.")
    if int.from_bytes(file.read(4)) != _COLOUR_TABLE:
        raise Refusal("has no colour table, so its regions have no names. Write it again with one.")
    owners: dict[int, dict[int, str]] = {}
    for number, name, colour in sorted(_entries(file)):
        owners.setdefault(colour, {})[number] = name
    labels, names, shared = np.full(count, -1), {}, []
    for colour, entries in owners.items():
        (number, name), own = next(iter(entries.items())), vertices[colours == colour]
        if len(own) and not is_no_region(name, number) and len(set(entries.values())) > 1:
            name = " or ".join(dict.fromkeys(entries.values()))
            shared.append(name)
        labels[own], names[number] = number, name
    if stray := np.count_nonzero(~np.isin(colours, [-1, 0, *owners])):
        warn(messages.stray_labels(str(path), int(stray)))
    if shared:
        warn(messages.shared_colour(str(path), shared[0], len(shared)))
    return labels, names


def _entries(file: io.BytesIO) -> list[tuple[int, str, int]]:
    """Return each entry's number, name and packed colour. Version 1 of the table numbers them in their order."""
    (count,) = _integers(file, 1)
    if numbered := count < 0:
        if count != -2:
            raise Refusal(f"has a colour table of version {-count}, and only versions 1 and 2 can be read.")
        _integers(file, 1)  # the highest number
    _text(file)  # the file that the table came from
    entries = []
    for at in range(_integers(file, 1)[0] if numbered else count):
        number, name = _integers(file, 1)[0] if numbered else at, _text(file)
        red, green, blue, _ = _integers(file, 4)
        entries.append((number, name, red + (green << 8) + (blue << 16)))
    return entries


def _integers(file: io.BytesIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f">{count}i", file.read(4 * count))


def _text(file: io.BytesIO) -> str:
    return file.read(*_integers(file, 1)).partition(b"\0")[0].decode(errors="replace")
