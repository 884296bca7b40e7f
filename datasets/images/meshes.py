"""A user's mesh, in any of its forms, checked."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import gifti
from nilearn.surface import PolyMesh, SurfaceMesh
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.geometry.fsaverage5 import medial_wall
from pyrogrove.datasets.geometry.mesh import UNSIDED, Mesh
from pyrogrove.datasets.images import freesurfer_files
from pyrogrove.datasets.images.files import is_image, naming
from pyrogrove.datasets.images.formats import MESHES, contents, ending, load_image
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.datasets.images.surface_files import by_side, check_side, side_of
from pyrogrove.utils.paths import SIDES

TEMPLATE = "fsaverage5"
#: What GIFTI's GeometricType, and the names of files, call surfaces that have lost their shape.
_UNFOLDED = re.compile(r"(?<![a-z])((very)?infl(ated)?|(semi)?spher(e|ical)|ellipsoid|flat|hull)(?![a-z])")
_REGISTRATION_RADII = (1, 100)  # of the spheres on which FreeSurfer, Workbench and CAT12 align hemispheres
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
    return Mesh.joined([with_template(part) for side, item in parts.items() for part in _parts(item, side)])


def with_template(part: Mesh) -> Mesh:
    """One hemisphere, with what the template knows of it."""
    if part.sides[0] not in SIDES or not _is_template(part):
        return part
    known = _template().part(part.sides[0])
    return replace(part, cortex=known.cortex, inflated=known.inflated)


def _is_template(part: Mesh) -> bool:
    """By its edges, which are the same in both hemispheres and in any order of the faces."""
    return part.sizes == (10242,) and not (part.links() != _template().part("left").links()).nnz


def _are_arrays(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, np.ndarray) for x in pair)


def _parts(item: Any, side: str | None) -> list[Mesh]:
    """One hemisphere, or both from a file that merges them."""
    name, said, kind = f"the {side + ' ' if side else ''}mesh", None, ""
    if isinstance(item, SurfaceMesh):
        item, kind = (item.coordinates, item.faces), Path(getattr(item, "file_path", "")).name
    elif isinstance(item, str | os.PathLike):
        if not Path(name := str(Path(item).expanduser())).is_file():
            raise FileNotFoundError(
                f"There is no mesh file {name}. The one mesh known by name is {TEMPLATE!r}."
            )
    elif not (is_image(item) or _are_arrays(item)):
        raise ValueError(f"{_FORMS}; got a {type(item).__name__}.")
    with naming(name):
        if is_image(item):
            item, said, kind = _read(item, name)
        coordinates, faces = _checked(*item)
    side = check_side(name, said, side) or UNSIDED
    mesh = Mesh((side,), (len(coordinates),), coordinates, faces, np.ones(len(coordinates), bool))
    parts = _hemispheres(mesh) if side == UNSIDED else [mesh]
    if any(_has_lost_shape(part, kind) for part in parts):
        raise ValueError(
            f"{name} is a sphere, or an inflated or flattened surface, so its millimetres are not the cortex's. Give "
            f"`mesh` a folded surface, such as the midthickness, the white or the pial one, or {TEMPLATE!r}."
        )
    return parts


def _hemispheres(mesh: Mesh) -> list[Mesh]:
    """Its two pieces, if the first lies left of the midline and the second right of it, as in CAT12's meshes."""
    count, piece = connected_components(mesh.links())
    left, x = int(np.count_nonzero(piece == piece[0])), mesh.coordinates[:, 0]
    if count != 2 or (piece[:left] != piece[0]).any() or not x[:left].mean() < 0 < x[left:].mean():
        return [mesh]
    return list(map(replace(mesh, sides=SIDES, sizes=(left, len(x) - left)).part, SIDES))


def _has_lost_shape(part: Mesh, kind: str) -> bool:
    """A smooth surface may be a nucleus or a phantom, so something else must show that it was a cortex."""
    points = part.coordinates
    radii = np.linalg.norm(points - (points.min(0) + points.max(0)) / 2, axis=1)
    sphere = any(np.allclose(radii, radius, rtol=0.03) for radius in _REGISTRATION_RADII)
    return bool(sphere or _UNFOLDED.search(kind.lower()) or _is_template(part)) and not part.is_folded()


def _read(item: Any, name: str) -> tuple[Any, str | None, str]:
    """Its coordinates and faces, its side, and what its name and header say of its kind."""
    path = Path(name)
    if isinstance(item, str | os.PathLike):
        if contents(path, 3) in MESHES:
            return freesurfer_files.read_geometry(path), side_of(None, name), path.name
        item = load_image(path) if ending(path) == ".gii" else None
    arrays = item.agg_data(("pointset", "triangle")) if isinstance(item, gifti.GiftiImage) else ()
    if not _are_arrays(arrays):
        raise Refusal("holds no mesh that can be read. Give a surface such as lh.white, or a .surf.gii file.")
    kinds = (part.meta.get("GeometricType", "") for part in (item, *item.darrays))
    return arrays, side_of(item, name), " ".join([path.name, *kinds])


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
        white, pial, inflated = (surfaces[name].parts[side] for name in ("white_matter", "pial", "inflated"))
        middle, faces = _checked((white.coordinates + pial.coordinates) / 2, pial.faces)
        part = Mesh((side,), (len(middle),), middle, faces, np.ones(len(middle), bool))
        parts.append(
            replace(part, cortex=~medial_wall(part), inflated=inflated.coordinates.astype(np.float32))
        )
    return Mesh.joined(parts)
