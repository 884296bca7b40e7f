"""The file: netCDF groups that ArviZ opens, plain data beside them, and a checksum."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from pyrogrove import __version__
from pyrogrove.datasets.memory import MEMORY_VARIABLE
from pyrogrove.datasets.writing import atomic
from pyrogrove.storage import format1, format2
from pyrogrove.storage.arrays import SPARE_ARRAYS, SPARE_DOCUMENT, StoredArrays, document_size
from pyrogrove.storage.records import Node, from_node, rebuild
from pyrogrove.storage.schema import FORMAT
from pyrogrove.storage.values import Encoder, decode

#: For each earlier format, what makes a node of it one of the next.
_MIGRATIONS: dict[int, Callable[[Node], Any]] = {1: format1.upgrade, 2: format2.upgrade}
_GROUP = "pyrogrove"


def write_state(
    value: Any, path: str | os.PathLike[str], groups: dict[str, xr.Dataset] | None = None
) -> Path:
    """Write plain data beside netCDF `groups`, whose arrays it refers to rather than repeats."""
    groups = groups or {}
    encoder = Encoder({f"/{g}/{name}": v.values for g in groups for name, v in groups[g].data_vars.items()})
    state = np.frombuffer(json.dumps(encoder.encode(value), allow_nan=False).encode(), np.uint8)
    # What is not compressed cannot pass the limits on unpacking. Floats are not, and a mask is copied as it loads.
    packed = 2 * sum(array.nbytes for array in encoder.arrays.values() if array.dtype.kind != "f")
    squeeze = packed <= SPARE_ARRAYS // 2 and document_size(state.tobytes()) <= SPARE_DOCUMENT
    content = io.BytesIO()  # built in memory, because HDF5 can crash the process when a write to disk fails
    with h5netcdf.File(content, "w") as file:
        file.attrs.update({"pyrogrove_format": FORMAT, "pyrogrove_version": __version__})
        for name, group in groups.items():
            _write_group(file.create_group(name), group)
        own = file.create_group(_GROUP)
        for name, array in {"state": state, **encoder.arrays}.items():
            _write_array(own, name, [f"{name}_axis_{axis}" for axis in range(array.ndim)], array, squeeze)
    with atomic(path) as partial, partial.open("wb") as out:
        out.write(content.getbuffer())
        out.write(_seal(hashlib.sha256(content.getbuffer())))
    return Path(path)


def read_state(path: str | os.PathLike[str]) -> Any:
    """The value that `write_state` wrote, in this release or an earlier one."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    # Given a name, HDF5 would refuse a file that ArviZ has open with other locks.
    with path.open("rb") as source:
        sealed, size = _is_sealed(source), os.fstat(source.fileno()).st_size
        try:
            file = h5py.File(source, "r")
        except Exception as error:  # h5py raises half a dozen kinds for a damaged file
            raise ValueError(
                f"{path} is damaged, or is not a pyrogrove model: it is no netCDF file."
            ) from error
        with file:
            version = _checked_format(file, path, sealed)
            with refusing(path):
                arrays = StoredArrays(file, size, _GROUP)
                value = decode(json.loads(arrays.document("state")), arrays)
                for earlier in range(version, FORMAT):
                    value = rebuild(value, _MIGRATIONS[earlier])
                return rebuild(value, from_node)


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
    """As xarray would, whose own writer takes locks on whichever Dask cluster is connected."""
    group.attrs.update(
        {name: value for name, value in data.attrs.items() if type(value) in (int, float, str)}
    )
    for name, variable in data.variables.items():
        _write_array(group, str(name), list(map(str, variable.dims)), variable.values)


def _write_array(
    group: h5netcdf.Group, name: str, dimensions: list[str], array: np.ndarray, squeeze: bool = True
) -> None:
    for dimension, length in zip(dimensions, array.shape, strict=True):
        if dimension not in group.dimensions:
            group.dimensions[dimension] = length
    if array.dtype.kind in "UO":
        group.create_variable(name, dimensions, h5py.string_dtype(), array.astype(str).astype(object))
        return
    values = array.astype(np.int8 if array.dtype == bool else array.dtype.newbyteorder("="), copy=False)
    squeeze = squeeze and values.dtype.kind != "f" and values.nbytes > 4096  # draws hardly compress
    variable = group.create_variable(
        name, dimensions, data=values, **({"compression": "gzip"} if squeeze else {})
    )
    if array.dtype == bool:
        variable.attrs["dtype"] = "bool"  # xarray's mark for it


def _seal(digest: Any) -> bytes:
    """The checksum that ends a file. netCDF readers ignore such a tail."""
    return b"\npyrogrove sha256 " + digest.hexdigest().encode()


def _is_sealed(source: BinaryIO) -> bool:
    digest = hashlib.sha256()
    left = os.fstat(source.fileno()).st_size - len(_seal(digest))
    while left > 0 and (block := source.read(min(left, 2**22))):
        digest.update(block)
        left -= len(block)
    return source.read() == _seal(digest)
