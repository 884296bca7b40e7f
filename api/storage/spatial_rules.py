"""Whether a loaded basis, mesh or space is sound, given its parts and the lengths that the rest has set."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyrogrove.datasets.geometry.grayordinates import CORTICES
from pyrogrove.datasets.images.surface_maps import FORMATS
from pyrogrove.datasets.maskers.profiles import ProfileMasker
from pyrogrove.storage.predicates import is_array, within

#: A basis's box has at most so many nodes a voxel, or so many in all; its products, so many a coefficient.
_NODES_A_VOXEL, _NODES, _PRODUCTS_A_COEFFICIENT = 8, 2**18, 8


def _basis(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    factors, kept = parts["factors"], parts["kept"]
    if not factors or not all(
        is_array(x, "f", 3) and x.size and len(x) == lengths["SCALES"] for x in factors
    ):
        return False
    nodes, products = (math.prod(x.shape[axis] for x in factors) for axis in (1, 2))
    return (
        nodes <= max(_NODES_A_VOXEL * lengths["BOX"], _NODES)
        and within(parts["index"], nodes)
        and (kept is None or (within(kept, products) and products <= _PRODUCTS_A_COEFFICIENT * len(kept)))
        and 0 < parts["reach"] < math.inf
    )


def _spectral_basis(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    blocks, nodes = parts["blocks"], parts["node_scales"].shape[1]
    return (
        all(is_array(x, "f", 2) and x.size for x in blocks)
        and [sum(x.shape[axis] for x in blocks) for axis in (0, 1)] == [nodes, parts["deviations"].shape[1]]
        and within(parts["index"], nodes)
        and 0 < parts["reach"] < math.inf
    )


def _mesh(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    sizes, faces = parts["sizes"], parts["faces"]
    owners = np.searchsorted(np.cumsum(sizes), faces, side="right")
    return (
        tuple(parts["sides"]) in (("left", "right"), ("left",), ("right",), ("mesh",))
        and len(sizes) == len(parts["sides"])
        and min(sizes) > 0
        and within(faces, sum(sizes))
        and sum(sizes) == len(parts["cortex"])
        and bool((owners == owners[:, :1]).all())
    )


def _surface(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    mesh, listed = parts["mesh"], parts["grayordinates"]
    if listed is None:
        return parts["format"] in set(FORMATS) - {"cifti"} and len(mesh.cortex) == lengths["PLACES"]
    sizes = {CORTICES[name]: size for name, size in listed.sizes.items()}
    return (
        parts["format"] == "cifti"
        and sizes == dict(zip(mesh.sides, mesh.sizes, strict=True))
        and within(listed.structure, len(listed.names))
        and all(within(listed.vertex[listed.within(name)], size) for name, size in listed.sizes.items())
        and sum(listed.within(name).sum() for name in listed.sizes) + len(listed.flat_voxels())
        == lengths["PLACES"]
    )


def _space(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    own, shape = parts["own_geometry"], parts["mask"].shape["names" in parts :]
    if isinstance(own, ProfileMasker) and not (tuple(own.shape) == shape and 1 <= len(shape) <= 3):
        return False
    return parts["affine"] is None or np.allclose(parts["affine"][3], [0, 0, 0, 1])


SPATIAL_RULES: dict[str, Callable[[dict[str, Any], dict[str, int]], Any]] = {
    "basis": _basis,
    "interpolation": lambda parts, lengths: within(parts["corners"], lengths["NODES"]) and parts["steps"],
    "space": _space,
    "layered_space": lambda parts, lengths: _space(parts, lengths) and (parts["scales"] > 0).all(),
    "spectral_basis": _spectral_basis,
    "mesh": _mesh,
    "surface": _surface,
}
