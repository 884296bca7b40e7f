"""The file: netCDF groups that ArviZ opens, plain data beside them, and a checksum."""

import hashlib
import io
import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from pyrogrove import __version__
from pyrogrove.datasets.writing import atomic
from pyrogrove.storage import format1
from pyrogrove.storage.records import Node, from_node, rebuild
from pyrogrove.storage.schema import FORMAT
from pyrogrove.storage.values import Encoder, decode

#: For each earlier format, what makes a node of it one of the next.
_MIGRATIONS: dict[int, Callable[[Node], Any]] = {1: format1.upgrade}
_GROUP = "pyrogrove"


def write_state(
    value: Any, path: str | os.PathLike[str], groups: dict[str, xr.Dataset] | None = None
) -> Path:
    """Write plain data beside netCDF `groups`, whose arrays it refers to rather than repeats."""
    groups = groups or {}
    encoder = Encoder({f"/{g}/{name}": v.values for g in groups for name, v in groups[g].data_vars.items()})
    state = np.frombuffer(json.dumps(encoder.encode(value), allow_nan=False).encode(), np.uint8)
    content = io.BytesIO()  # built in memory, because HDF5 can crash the process when a write to disk fails
    with h5netcdf.File(content, "w") as file:
        file.attrs.update({"pyrogrove_format": FORMAT, "pyrogrove_version": __version__})
        for name, group in groups.items():
            _write_group(file.create_group(name), group)
        own = file.create_group(_GROUP)
        for name, array in {"state": state, **encoder.arrays}.items():
            _write_array(own, name, [f"{name}_axis_{axis}" for axis in range(array.ndim)], array)
    with atomic(path) as partial, partial.open("wb") as out:
        out.write(content.getbuffer())
        out.write(_seal(content.getbuffer()))
    return Path(path)


def read_state(path: str | os.PathLike[str]) -> Any:
    """The value that `write_state` wrote, in this release or an earlier one."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    damaged = f"{path} is damaged, or was changed after it was saved. Copy it again."
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise ValueError(f"{path} is damaged, or is not a pyrogrove model: it is no netCDF file.") from error
    with file:
        try:
            version = int(np.ravel(file.attrs.get("pyrogrove_format", 0))[0])
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(damaged) from error
        if version < 1:
            raise ValueError(f"{path} is damaged, or is not a pyrogrove model: it has no format version.")
        if version > FORMAT:
            raise ValueError(
                f"{path} has format {version}, from a newer pyrogrove; this one ({__version__}) reads up to "
                f"format {FORMAT}. Upgrade pyrogrove."
            )
        if not _is_sealed(path):
            raise ValueError(damaged)
        try:
            read = cache(lambda name: file[_GROUP][name][...])
            value = decode(json.loads(read("state").tobytes()), read)
            for earlier in range(version, FORMAT):
                value = rebuild(value, _MIGRATIONS[earlier])
            return rebuild(value, from_node)
        except (AttributeError, KeyError, OSError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{path} cannot be read by pyrogrove {__version__}: {error}.") from error


def _write_group(group: h5netcdf.Group, data: xr.Dataset) -> None:
    """As xarray would, whose own writer takes locks on whichever Dask cluster is connected."""
    group.attrs.update(
        {name: value for name, value in data.attrs.items() if type(value) in (int, float, str)}
    )
    for name, variable in data.variables.items():
        _write_array(group, str(name), list(map(str, variable.dims)), variable.values)


def _write_array(group: h5netcdf.Group, name: str, dimensions: list[str], array: np.ndarray) -> None:
    for dimension, length in zip(dimensions, array.shape, strict=True):
        if dimension not in group.dimensions:
            group.dimensions[dimension] = length
    if array.dtype.kind in "UO":
        group.create_variable(name, dimensions, h5py.string_dtype(), array.astype(str).astype(object))
        return
    values = array.astype(np.int8 if array.dtype == bool else array.dtype.newbyteorder("="), copy=False)
    squeeze = values.dtype.kind != "f" and values.nbytes > 4096  # draws hardly compress
    variable = group.create_variable(
        name, dimensions, data=values, **({"compression": "gzip"} if squeeze else {})
    )
    if array.dtype == bool:
        variable.attrs["dtype"] = "bool"  # xarray's mark for it


def _seal(content: memoryview) -> bytes:
    """The checksum that ends a file. netCDF readers ignore such a tail."""
    return b"\npyrogrove sha256 " + hashlib.sha256(content).hexdigest().encode()


def _is_sealed(path: Path) -> bool:
    content, length = memoryview(path.read_bytes()), len(_seal(memoryview(b"")))
    return content[-length:] == _seal(content[:-length])
