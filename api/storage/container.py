"""The file: netCDF groups that ArviZ opens, plain data beside them, and a checksum."""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from pyrogrove import __version__
from pyrogrove.storage import format1, format2, format3, format4
from pyrogrove.storage.arrays import SPARE_ARRAYS, SPARE_DOCUMENT, StoredArrays, document_size
from pyrogrove.storage.records import from_node, rebuild
from pyrogrove.storage.schema import FORMAT
from pyrogrove.storage.values import Encoder, decode
from pyrogrove.utils.memory import MEMORY_VARIABLE
from pyrogrove.utils.writing import atomic, atomic_pair

#: For each earlier format, the function that turns a document of it into one of the next.
_MIGRATIONS: dict[int, Callable[[Any], Any]] = {
    1: partial(rebuild, make=format1.upgrade),
    2: partial(rebuild, make=format2.upgrade),
    3: format3.upgrade,
    4: partial(rebuild, make=format4.upgrade),
}

_GROUP, _PART_OF = "pyrogrove", "private_part_of"
_FIRST_WITH_PARTS, _SEAL_LENGTH = 3, 82


class Contents(NamedTuple):
    """Plain data, and netCDF groups whose arrays it refers to rather than repeats."""

    value: Any
    groups: dict[str, xr.Dataset]


class _Opened(NamedTuple):
    """`part_of` is the seal of the shared file, if this is a private part."""

    arrays: StoredArrays
    version: int
    seal: bytes
    part_of: bytes | None


def write_state(value: Any, path: str | os.PathLike[str]) -> Path:
    """Write plain data to one file."""
    return write_parts(Contents(value, {}), Path(path))


def write_parts(shared: Contents, path: Path, private: tuple[Contents, Path] | None = None) -> Path:
    """Write a file and any private part: both or neither. The second holds no array that the first has."""
    content, encoder = _packed(shared)
    if private is None:
        with atomic(path) as draft:
            draft.write_bytes(content)
        return path
    hidden = _packed(private[0], encoder, bytes(content[-_SEAL_LENGTH:]))[0]
    with atomic_pair(path, private[1]) as drafts:
        for draft, own in zip(drafts, (content, hidden), strict=True):
            draft.write_bytes(own)
    return path


def _packed(
    contents: Contents, shared: Encoder | None = None, seal: bytes = b""
) -> tuple[memoryview, Encoder]:
    """Make a sealed file. It is built in memory, because HDF5 can crash the process when a write to disk fails."""
    value, groups = contents
    placed = {f"/{g}/{name}": v.values for g in groups for name, v in groups[g].data_vars.items()}
    encoder, content = Encoder(placed, shared), io.BytesIO()
    state = np.frombuffer(json.dumps(encoder.encode(value), allow_nan=False).encode(), np.uint8)
    arrays = {"state": state, **encoder.arrays} | ({_PART_OF: np.frombuffer(seal, np.uint8)} if seal else {})
    packed = {name for name, array in arrays.items() if _packs_well(array)}
    # What is not compressed cannot pass the limits on unpacking. An array may grow fourfold as it loads.
    unpacked = sum(max(4 * arrays[name].size, 2 * arrays[name].nbytes) for name in packed)
    if unpacked > SPARE_ARRAYS or document_size(state.tobytes()) > SPARE_DOCUMENT:
        packed = set()
    with h5netcdf.File(content, "w") as file:
        file.attrs.update({"pyrogrove_format": FORMAT, "pyrogrove_version": __version__})
        for name, group in groups.items():
            _write_group(file.create_group(name), group)
        own = file.create_group(_GROUP)
        for name, array in arrays.items():
            _write_array(
                own, name, [f"{name}_axis_{axis}" for axis in range(array.ndim)], array, name in packed
            )
    ending = _seal(hashlib.sha256(content.getbuffer()))
    content.seek(0, io.SEEK_END)
    content.write(ending)
    return content.getbuffer(), encoder


def _packs_well(array: np.ndarray) -> bool:
    """Masks, indices and maps that are mostly empty compress well, and draws hardly do."""
    if array.nbytes <= 4096 or array.dtype.kind != "f":
        return array.nbytes > 4096
    sample = array.flat[array.size // 2 : array.size // 2 + 2**14].tobytes()
    return 2 * len(zlib.compress(sample, 1)) < len(sample) or 2 * int(np.count_nonzero(array)) < array.size


def read_state(path: str | os.PathLike[str], private: Path | None = None) -> Any:
    """Read the value in a file of this release or an earlier one, or the value in its `private` part."""
    with ExitStack() as files:
        opened = files.enter_context(_opened(path := Path(path).expanduser()))
        if opened.part_of is not None:
            raise ValueError(
                f"{path} is the private part of a model. Load the model's own file, which finds it."
            )
        if private is not None and opened.version >= _FIRST_WITH_PARTS:
            seal, opened = opened.seal, files.enter_context(_opened(private, opened.arrays))
            if opened.part_of != seal:
                raise ValueError(
                    f"{private} is not the private part of {path}: it comes from another fit. Put the right one in "
                    "its place, or move it away to use the model alone."
                )
        with refusing(path):
            value = decode(json.loads(opened.arrays.document("state")), opened.arrays)
            for earlier in range(opened.version, FORMAT):
                value = _MIGRATIONS[earlier](value)
            return rebuild(value, from_node)


@contextmanager
def _opened(path: Path, shared: StoredArrays | None = None) -> Iterator[_Opened]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    # Given a name, HDF5 would refuse a file that ArviZ has open with other locks.
    with path.open("rb") as source:
        seal, size = _seal_of(source), os.fstat(source.fileno()).st_size
        try:
            file = h5py.File(source, "r")
        except Exception as error:  # h5py raises half a dozen kinds for a damaged file
            raise ValueError(
                f"{path} is damaged, or is not a pyrogrove model: it is no netCDF file."
            ) from error
        with file:
            version = _checked_format(file, path, bool(seal))
            with refusing(path):
                arrays = StoredArrays(file, size, _GROUP, shared)
                part_of = arrays.read(_PART_OF).tobytes() if _PART_OF in arrays else None
            yield _Opened(arrays, version, seal, part_of)


@contextmanager
def refusing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong with a file's contents becomes one error that names it."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(
            f"{path} does not fit in memory: {str(error) or 'none is left'}. Free some, raise {MEMORY_VARIABLE} "
            "if you have set it, or load it on a larger machine."
        ) from error
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(
            f"{path} cannot be read by pyrogrove {__version__}: {reason}. If the file was changed after `save`, use "
            "the original."
        ) from error


def _checked_format(file: h5py.File, path: Path, sealed: bool) -> int:
    """A newer format may be sealed in another way, so this one number is read whether or not the seal holds."""
    damaged, name = (
        f"{path} is damaged, or was changed after it was saved. Copy it again.",
        "pyrogrove_format",
    )
    try:
        stated = name in file.attrs and file.attrs.get_id(name).dtype.kind in "iu"
        version = int(np.ravel(file.attrs[name])[0]) if stated else 0
    except Exception as error:
        raise ValueError(damaged) from error
    if version < 1:
        raise ValueError(f"{path} is damaged, or is not a pyrogrove model: it has no format version.")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, from a newer pyrogrove; this one ({__version__}) reads up to "
            f"format {FORMAT}. Upgrade pyrogrove."
        )
    if not sealed:
        raise ValueError(damaged)
    return version


def _write_group(group: h5netcdf.Group, data: xr.Dataset) -> None:
    """Write a group as xarray would, whose own writer takes locks on whichever Dask cluster is connected."""
    group.attrs.update(
        {name: value for name, value in data.attrs.items() if type(value) in (int, float, str)}
    )
    for name, variable in data.variables.items():
        _write_array(group, str(name), list(map(str, variable.dims)), variable.values)


def _write_array(
    group: h5netcdf.Group, name: str, dimensions: list[str], array: np.ndarray, squeeze: bool = False
) -> None:
    for dimension, length in zip(dimensions, array.shape, strict=True):
        if dimension not in group.dimensions:
            group.dimensions[dimension] = length
    if array.dtype.kind in "UO":
        group.create_variable(name, dimensions, h5py.string_dtype(), array.astype(str).astype(object))
        return
    values = array.astype(np.int8 if array.dtype == bool else array.dtype.newbyteorder("="), copy=False)
    variable = group.create_variable(
        name, dimensions, data=values, **({"compression": "gzip"} if squeeze else {})
    )
    if array.dtype == bool:
        variable.attrs["dtype"] = "bool"  # xarray's mark for it


def _seal(digest: Any) -> bytes:
    """Give the checksum that ends a file. netCDF readers ignore such a tail."""
    return b"\npyrogrove sha256 " + digest.hexdigest().encode()


def _seal_of(source: BinaryIO) -> bytes:
    """Give the file's seal, or no bytes if it does not fit the file's content."""
    digest = hashlib.sha256()
    left = os.fstat(source.fileno()).st_size - _SEAL_LENGTH
    while left > 0 and (block := source.read(min(left, 2**22))):
        digest.update(block)
        left -= len(block)
    return seal if source.read() == (seal := _seal(digest)) else b""
