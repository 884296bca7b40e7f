"""The arrays of an HDF5 file that anyone may have written: each is checked, and counted, before it is read."""

import math
import zlib

import h5py
import numpy as np

from pyrogrove.utils.memory import available_memory

#: A file may unpack to this many times its own size, and beyond that to so many bytes of arrays and of JSON.
GROWTH, SPARE_ARRAYS, SPARE_DOCUMENT = 4, 512_000_000, 16_000_000
_BYTES_A_CHARACTER = 32  # of JSON, once it is Python's objects
_MOST_CHUNKS = 100_000
_SMALL_CHUNK = 2**20
#: For any other filter, HDF5 would look for a plug-in to run.
_FILTERS: tuple[list[int], ...] = (
    [],
    [h5py.h5z.FILTER_DEFLATE],
    [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE],
)


class StoredArrays:
    """Those of a `file` of `size` bytes. Names are paths, from the root or else from `group`.

    A private part also refers to the arrays of its `shared` file.
    """

    def __init__(self, file: h5py.File, size: int, group: str, shared: "StoredArrays | None" = None) -> None:
        self._file, self._size, self._group, self.shared = file, size, group, shared
        self._read: dict[str, np.ndarray] = {}
        self._taken, self._free = 0, available_memory()
        self._names: set[str] = set()
        if outward := file.id.links.visit(self._note, info=True):
            raise ValueError(f"{outward} is a link to another place")

    def _note(self, name: bytes, link: h5py.h5l.LinkInfo) -> str | None:
        """Keep a name. A link that leads elsewhere ends the visit, and is never followed."""
        path = "/" + name.decode(errors="replace")
        if link.type != h5py.h5l.TYPE_HARD:
            return path
        self._names.add(path)
        return None

    def __contains__(self, name: str) -> bool:
        return f"/{self._group}/{name}" in self._names

    def document(self, name: str) -> bytes:
        """An array of bytes that holds JSON."""
        most = GROWTH * self._size + SPARE_DOCUMENT
        _check_growth("description", self._dataset(name).nbytes, most)
        length = document_size(text := self.read(name).tobytes())
        _check_growth("description", length, most)
        self._take_memory(_BYTES_A_CHARACTER * length)
        return text

    def read(self, name: str) -> np.ndarray:
        """Each use counts, since each may be copied."""
        if name in self._read:
            self.reserve(self._read[name].nbytes)
        else:
            self.reserve((dataset := self._dataset(name)).nbytes)
            _check_stored(dataset, self._size)
            self._read[name] = dataset[...]
        return self._read[name]

    def reserve(self, length: int) -> None:
        """Count so many bytes, before they are taken."""
        self._taken += length
        _check_growth("arrays", self._taken, GROWTH * self._size + SPARE_ARRAYS)
        self._take_memory(length)

    def _take_memory(self, length: int) -> None:
        if length > self._free:
            raise MemoryError(
                f"it needs {length / 1e9:.3g} GB more, and {max(self._free, 0) / 1e9:.3g} GB is left"
            )
        self._free -= length

    def _dataset(self, name: str) -> h5py.Dataset:
        path = name if name.startswith("/") else f"/{self._group}/{name}"
        if path not in self._names or not isinstance(dataset := self._file[path], h5py.Dataset):
            raise ValueError(f"it lacks the array {path}")
        if dataset.is_virtual or dataset.external:  # before its shape, for which HDF5 may open the other file
            raise ValueError(f"{path} is stored in another file")
        if dataset.dtype.kind not in "biuf":
            raise ValueError(f"{path} holds no plain numbers")
        return dataset


def document_size(text: bytes) -> int:
    """The length of JSON, or more where it is little but empty lists, which cost far more than their bytes."""
    return max(len(text), 3 * GROWTH * (text.count(b"[") + text.count(b"{")))


def _check_growth(what: str, length: int, most: int) -> None:
    if length > most:
        raise ValueError(
            f"its {what} would unpack to {length / 1e6:,.0f} MB or more, and the limit for a file of its size is "
            f"{most / 1e6:,.0f} MB"
        )


def _check_stored(dataset: h5py.Dataset, file_size: int) -> None:
    """HDF5 makes up the values that a file lacks, and unpacks a chunk to any length."""
    wrong = ValueError(f"{dataset.name} does not hold what it declares")
    if dataset.id.get_storage_size() > file_size:
        raise wrong
    if dataset.chunks is None:
        if dataset.id.get_storage_size() != dataset.nbytes:
            raise wrong
        return
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    length = math.prod(dataset.chunks) * dataset.dtype.itemsize
    count = math.prod(-(-whole // part) for whole, part in zip(dataset.shape, dataset.chunks, strict=True))
    if filters not in _FILTERS:
        raise ValueError(f"{dataset.name} is packed by something other than gzip")
    padded = 2**dataset.ndim * max(dataset.nbytes, _SMALL_CHUNK)
    if length > max(dataset.nbytes, _SMALL_CHUNK) or count * length > padded or count > _MOST_CHUNKS:
        raise wrong
    if count != dataset.id.get_num_chunks():
        raise wrong
    for place in dataset.iter_chunks():
        skipped, stored = dataset.id.read_direct_chunk(tuple(axis.start for axis in place))
        if skipped or (_unpacked_length(stored, length) if filters else len(stored)) != length:
            raise wrong


def _unpacked_length(stored: bytes, most: int) -> int:
    """Counted in small pieces, and only until it passes `most`."""
    stream, length = zlib.decompressobj(), 0
    for start in range(0, len(stored), 2**14):
        length += len(stream.decompress(stored[start : start + 2**14]))
        if length > most or stream.eof:
            break
    return length
