"""Plain data to JSON and back. Numeric arrays are set aside under names; nothing is pickled."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from nibabel import Cifti2Image, GiftiImage, Nifti1Image
from nibabel.gifti import GiftiDataArray, GiftiMetaData
from nibabel.spatialimages import SpatialImage

from pyrogrove.datasets.geometry.grayordinates import Grayordinates
from pyrogrove.datasets.images.files import open_image
from pyrogrove.datasets.images.surface_files import is_nilearns
from pyrogrove.datasets.images.surface_maps import cifti_of
from pyrogrove.inference.targets import DRAW_STEP
from pyrogrove.storage.arrays import StoredArrays
from pyrogrove.storage.records import Node, to_node
from pyrogrove.utils.findings import Finding

_GENERATORS = {kind.__name__: kind for kind in (np.random.MT19937, np.random.PCG64, np.random.Philox)}


class Encoder:
    """Turns values into JSON nodes `{"kind": ..., ...}`, and collects their arrays in `arrays`.

    `placed` names arrays that the file holds already, so that they are not stored twice. Nor are those that the
    encoder of a `shared` file has taken.
    """

    def __init__(self, placed: dict[str, np.ndarray] | None = None, shared: "Encoder | None" = None) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # Each entry keeps its array alive, or another could get the same id.
        self._places: dict[int, tuple[np.ndarray, dict[str, Any]]] = {
            key: (array, place | {"shared": True})
            for key, (array, place) in (shared._places if shared else {}).items()
        }
        self._places |= {id(array): (array, {"at": name}) for name, array in (placed or {}).items()}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind not in "SV":
            return {"kind": "scalar", "dtype": value.dtype.str, "value": self.encode(value.item())}
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "value": str(value)}
        if value is None or (isinstance(value, bool | int | float | str) and not isinstance(value, Finding)):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray):
            return self._array(value)
        kind, parts = _take_apart(value)
        return {"kind": kind, "parts": {name: self.encode(part) for name, part in parts.items()}}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        node: dict[str, Any] = {"kind": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
        if array.dtype.kind not in "biufUO":
            raise TypeError(f"An array of {array.dtype} cannot be saved.")
        if array.dtype.kind in "UO" or array.size < 2:
            return node | {"items": self.encode(array.ravel().tolist())}
        if id(array) not in self._places:
            name, steps = f"array_{len(self.arrays)}", _in_steps(array)
            self.arrays[name] = array if steps is None else steps
            self._places[id(array)] = array, {"at": name} | ({} if steps is None else {"step": DRAW_STEP})
        return node | self._places[id(array)][1] | {"order": "F" if np.isfortran(array) else "C"}


def _in_steps(array: np.ndarray) -> np.ndarray | None:
    """A large array of rounded draws as whole numbers of their step, in one byte each if they fit."""
    if array.dtype != np.float32 or array.ndim < 3 or array.size < 2**16 or (array[0, 0] % DRAW_STEP).any():
        return None
    if not (largest := max(array.max(), -array.min()) / DRAW_STEP) < 2**15:
        return None
    steps = np.empty(array.shape, np.int8 if largest < 2**7 else np.int16)
    for own, part in zip(steps, array, strict=True):
        own[...] = scaled = part / DRAW_STEP
        if not np.array_equal(own, scaled):
            return None
    return steps


def _take_apart(value: Any) -> tuple[str, dict[str, Any]]:
    cls = type(value)
    if node := value if isinstance(value, Node) else to_node(value):
        return node.kind, node.parts
    if cls is tuple:
        return "tuple", {"items": list(value)}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return "dict", value
    if isinstance(value, os.PathLike):
        return "path", {"text": os.fspath(value)}
    if isinstance(value, xr.Dataset):
        variables = {str(name): (v.dims, v.values, v.attrs) for name, v in value.variables.items()}
        return "dataset", {"variables": variables, "coords": list(value.coords), "attrs": value.attrs}
    if isinstance(value, pd.Series | pd.Index | range):
        return "sequence", {"values": np.asarray(value)}
    if isinstance(value, pd.DataFrame):
        columns = [column.to_numpy() for _, column in value.items()]
        return "frame", {"names": list(value.columns), "columns": columns, "index": value.index.to_numpy()}
    if is_nilearns(value, "SurfaceMesh"):
        return "triangles", {"coordinates": np.asarray(value.coordinates), "faces": np.asarray(value.faces)}
    if is_nilearns(value, "PolyMesh"):
        return "hemispheres", dict(value.parts)
    if is_nilearns(value, "SurfaceImage"):
        return "surface_image", {"mesh": value.mesh, "data": dict(value.data.parts)}
    if isinstance(value, GiftiImage):  # as arrays, so that loading parses no file within the file
        arrays = [(int(array.intent), np.asarray(array.data)) for array in value.darrays]
        return "gifti", {"arrays": arrays, "meta": dict(value.meta)}
    if isinstance(value, Cifti2Image):
        listed = vars(Grayordinates.of(value.header.get_axis(1)))
        return "cifti", {"values": np.asarray(value.dataobj), "grayordinates": listed}
    if isinstance(value, SpatialImage):
        affine = value.affine
        with suppress(ValueError):  # the vertices of a surface lie on no grid
            affine = open_image(value, "the mask").grid.affine
        return "image", {"values": np.asarray(value.dataobj), "affine": affine}
    if isinstance(value, np.random.RandomState):
        return "random_state", {"state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator) and type(value.bit_generator).__name__ in _GENERATORS:
        return "generator", {"state": value.bit_generator.state}
    if isinstance(value, torch.Tensor):
        return "tensor", {"values": value.numpy(force=True)}
    if isinstance(value, torch.device):
        return "device", {"name": str(value)}
    raise TypeError(
        f"A {cls.__module__}.{cls.__qualname__} cannot be saved: a model file holds only plain data, "
        "pyrogrove's own classes, and likelihoods, kernels and back ends whose attributes are plain data."
    )


def decode(node: Any, arrays: StoredArrays) -> Any:
    """The inverse of `Encoder.encode`, but with objects left as nodes."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["kind"]
    if kind == "float":
        return float(node["value"])
    if kind == "scalar":
        if (dtype := np.dtype(node["dtype"])).kind in "SV":  # a number would be taken for its length
            raise ValueError(f"it holds a value of {dtype}")
        return dtype.type(decode(node["value"], arrays))
    if kind == "array":
        return _array(node, arrays)
    parts = {name: decode(part, arrays) for name, part in node["parts"].items()}
    if kind in _BUILDERS:
        return _BUILDERS[kind](parts)
    return Node(kind, parts)


def _array(node: dict[str, Any], arrays: StoredArrays) -> np.ndarray:
    dtype, shape = np.dtype(node["dtype"]), tuple(node["shape"])
    if dtype.kind not in "biufUO":
        raise ValueError(f"it holds an array of {dtype}")
    if "at" not in node:
        items = decode(node["items"], arrays)
        arrays.reserve(len(items) * dtype.itemsize)
        return np.fromiter(items, dtype, len(items)).reshape(shape)
    arrays = arrays.shared if node.get("shared") and arrays.shared else arrays
    stored = arrays.read(node["at"])
    if "step" in node and stored.dtype.kind == "i":
        arrays.reserve(4 * stored.size - stored.nbytes)
        stored = stored * np.float32(node["step"])
    as_written = np.dtype(np.int8) if dtype.kind == "b" else dtype.newbyteorder("=")
    if stored.shape != shape or stored.dtype.newbyteorder("=") != as_written:
        raise ValueError(f"its array {node['at']} is not of the stated shape and type")
    if stored.dtype != dtype or node["order"] != "C":
        arrays.reserve(stored.nbytes)
    return np.asarray(stored, dtype, order=node["order"])


def _dataset(parts: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset(parts["variables"], attrs=parts["attrs"]).set_coords(parts["coords"])


def _frame(parts: dict[str, Any]) -> pd.DataFrame:
    if any(len(column) != len(parts["index"]) for column in parts["columns"]):  # pandas would repeat it
        raise ValueError("it holds a table with columns of other lengths")
    return pd.DataFrame(dict(zip(parts["names"], parts["columns"], strict=True)), parts["index"])


def _image(parts: dict[str, Any]) -> Nifti1Image:
    values = parts["values"].view(np.uint8) if parts["values"].dtype == bool else parts["values"]
    return Nifti1Image(values, parts["affine"], dtype=values.dtype)


def _nilearn() -> Any:
    return import_module("nilearn.surface")  # it is slow to import


def _hemispheres(parts: dict[str, Any]) -> Any:
    if not all(is_nilearns(part, "InMemoryMesh") for part in parts.values()):  # nilearn would open a path
        raise ValueError("it holds a mesh of another type")
    return _nilearn().PolyMesh(**parts)


def _surface_image(parts: dict[str, Any]) -> Any:
    if not is_nilearns(parts["mesh"], "PolyMesh") or not all(
        isinstance(x, np.ndarray) for x in parts["data"].values()
    ):
        raise ValueError("it holds a surface image of another type")
    return _nilearn().SurfaceImage(parts["mesh"], parts["data"])


def _bits(parts: dict[str, Any]) -> np.random.BitGenerator:
    bits = _GENERATORS[parts["state"]["bit_generator"]]()
    bits.state = parts["state"]
    return bits


def _random_state(parts: dict[str, Any]) -> np.random.RandomState:
    state = np.random.RandomState(_bits(parts))
    state.set_state(parts["state"])  # also restores a normal variate that it holds in reserve
    return state


_BUILDERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "tuple": lambda parts: tuple(parts["items"]),
    "dict": dict,
    "sequence": lambda parts: parts["values"],
    "path": lambda parts: Path(parts["text"]),
    "dataset": _dataset,
    "frame": _frame,
    "image": _image,
    "triangles": lambda parts: _nilearn().InMemoryMesh(parts["coordinates"], parts["faces"]),
    "hemispheres": _hemispheres,
    "surface_image": _surface_image,
    "gifti": lambda parts: GiftiImage(
        meta=GiftiMetaData(parts["meta"]),
        darrays=[GiftiDataArray(x, intent) for intent, x in parts["arrays"]],
    ),
    "cifti": lambda parts: cifti_of(
        Grayordinates(**parts["grayordinates"]), {"mask": parts["values"][0]}, False
    ),
    "random_state": _random_state,
    "generator": lambda parts: np.random.Generator(_bits(parts)),
    "tensor": lambda parts: torch.from_numpy(parts["values"]),
    "device": lambda parts: torch.device(parts["name"]),
}
