"""A table file's bytes, unpacked if it is compressed."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow

from pyrogrove.datasets.tables.limits import check_room

_CHUNK = 2**20


def read_content(path: Path) -> tuple[bytes, str]:
    """Return the bytes, and the lower-case suffix that names their format: ".csv" for `table.csv.gz`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no table file {path}.")
    check_room(path, characters=path.stat().st_size)
    if (unpack := _UNPACKERS.get(path.suffix.lower())) is None:
        return path.read_bytes(), path.suffix.lower()
    with reading(path, f"{path.suffix} file"):
        with unpack(path) as file:  # only measured at first, since a small file can unpack to any size
            size = 0
            while chunk := file.read(_CHUNK):
                size += len(chunk)
                check_room(path, characters=size)
        with unpack(path) as file:
            name = file.name if isinstance(file, zipfile.ZipExtFile) else path.stem
            return file.read(), Path(name).suffix.lower()


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Give any error of a format's library the file's name and a remedy."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each library has its own family of errors
        raise ValueError(f"{path} is not a readable {kind} ({error}). Save it again, or as CSV.") from error


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files, and must hold the table alone")
        return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pyarrow.input_stream(path, "zstd"),
    ".zip": _only_member,
}
