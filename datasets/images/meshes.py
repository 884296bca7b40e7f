"""A user's mesh, in any of its forms, checked."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import freesurfer, gifti
from nilearn.surface import PolyMesh, SurfaceMesh
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.geometry.mesh import UNSIDED, Mesh
from pyrogrove.datasets.images.files import is_image, naming
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.datasets.images.surface_files import by_side, check_side, side_of
from pyrogrove.datasets.paths import SIDES

TEMPLATE = "fsaverage5"
_TRIANGLES = b"\xff\xff\xfe"  # how FreeSurfer's meshes begin
_FORMS = (
    f"mesh must be {TEMPLATE!r}, a mesh of nilearn's, a mesh file, a pair of the left and the right one, or a pair of "
    "coordinates and faces"
)


def read_mesh(mesh: Any) -> Mesh:
    """Any mesh with the faces of fsaverage5 gets its medial wall and its inflated form."""
    if isinstance(mesh, str) and mesh == TEMPLATE:
        return _template()
    if isinstance(mesh, tuple | list) and len(mesh) == 2 and not _are_arrays(mesh):
        mesh = dict(zip(SIDES, mesh, strict=True))
    if isinstance(mesh, Mapping) and not (mesh and set(mesh) <= set(SIDES)):
        raise ValueError(
            f"{_FORMS}; got a dictionary of {list(mesh)[:5]}. Pick one surface, such as mesh['pial']."
        )
    parts = by_side(mesh.parts if isinstance(mesh, PolyMesh) else mesh)
    return Mesh.joined([with_template(_part(item, side)) for side, item in parts.items()])


def with_template(part: Mesh) -> Mesh:
    """One hemisphere, with what the template knows of it."""
    if part.sides[0] not in SIDES or part.sizes != (10242,):
        return part
    known = _template().part(part.sides[0])
    same = np.array_equal(known.faces, part.faces)
    return replace(part, cortex=known.cortex, inflated=known.inflated) if same else part


def _are_arrays(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, np.ndarray) for x in pair)


def _part(item: Any, side: str | None) -> Mesh:
    name, said = f"the {side + ' ' if side else ''}mesh", None
    if isinstance(item, SurfaceMesh):
        item = item.coordinates, item.faces
    elif isinstance(item, str | os.PathLike):
        if not Path(name := str(Path(item).expanduser())).is_file():
            raise FileNotFoundError(
                f"There is no mesh file {name}. The one mesh known by name is {TEMPLATE!r}."
            )
    elif not (is_image(item) or _are_arrays(item)):
        raise ValueError(f"{_FORMS}; got a {type(item).__name__}.")
    with naming(name):
        if is_image(item):
            item, said = _read(item, name)
        coordinates, faces = _checked(*item)
    side = check_side(name, said, side) or UNSIDED
    return Mesh((side,), (len(coordinates),), coordinates, faces, np.ones(len(coordinates), bool))


def _read(item: Any, name: str) -> tuple[Any, str | None]:
    if isinstance(item, str | os.PathLike):
        with Path(name).open("rb") as file:
            if file.read(3) == _TRIANGLES:
                return freesurfer.read_geometry(name), side_of(None, name)
        item = nibabel.load(name) if ".gii" in name else None
    arrays = item.agg_data(("pointset", "triangle")) if isinstance(item, gifti.GiftiImage) else ()
    if not _are_arrays(arrays):
        raise Refusal("holds no mesh. Give a surface such as lh.white, or a .surf.gii file.")
    return arrays, side_of(item, name)


def _checked(coordinates: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if (
        coordinates.shape[1:] != (3,)
        or faces.shape[1:] != (3,)
        or faces.dtype.kind not in "iu"
        or len(coordinates) < 3
    ):
        raise Refusal(
            f"must have coordinates (vertices, 3) and whole-number faces (triangles, 3); got {coordinates.shape} and "
            f"{faces.shape}."
        )
    if not len(faces) or faces.min() < 0 or faces.max() >= len(coordinates):
        raise Refusal(
            f"must have faces of the vertices 0 to {len(coordinates) - 1:,}. Do yours count from 1?"
        )
    if not np.isfinite(coordinates).all() or not np.ptp(coordinates, axis=0).any():
        raise Refusal("has coordinates that are not finite, or are all the same.")
    return coordinates.astype(np.float32), faces.astype(np.int32)


@cache
def _template() -> Mesh:
    """Half-way between the white and the pial surface."""
    from nilearn.datasets import load_fsaverage

    surfaces, parts = load_fsaverage(TEMPLATE), []
    for side in SIDES:
        white, pial, flat, inflated = (
            surfaces[name].parts[side] for name in ("white_matter", "pial", "flat", "inflated")
        )
        middle, faces = _checked((white.coordinates + pial.coordinates) / 2, pial.faces)
        part = Mesh((side,), (len(middle),), middle, faces, np.isin(np.arange(len(middle)), flat.faces))
        parts.append(replace(part, cortex=~_wall(part), inflated=inflated.coordinates.astype(np.float32)))
    return Mesh.joined(parts)


def _wall(part: Mesh) -> np.ndarray:
    """The flat map lacks the medial wall, and also the thin cuts that let it lie flat."""
    links = part.links()
    core = np.flatnonzero(~part.cortex & (links @ part.cortex == 0))
    piece = connected_components(links[core][:, core])[1]
    wall = np.isin(np.arange(len(part.cortex)), core[piece == np.bincount(piece).argmax()])
    return wall | (links @ wall > 0)
