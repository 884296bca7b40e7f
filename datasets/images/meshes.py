"""The user's mesh in any of its forms, and where the values of surface files lie on it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer, gifti
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.geometry.fsaverage5 import medial_wall
from pyrogrove.datasets.geometry.grayordinates import CORTICES
from pyrogrove.datasets.geometry.mesh import UNSIDED, Mesh
from pyrogrove.datasets.images.files import MESHES, contents, ending, is_image, load_image, naming
from pyrogrove.datasets.images.freesurfer_files import read_unpacked
from pyrogrove.datasets.images.headers import Refusal
from pyrogrove.datasets.images.surface_files import SurfaceFile, by_side, check_side, is_nilearns, side_of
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
    """Read and check the user's mesh. One with the faces of fsaverage5 gets its medial wall and inflated form."""
    if isinstance(mesh, str) and mesh == TEMPLATE:
        return _template()
    if isinstance(mesh, tuple | list) and len(mesh) == 2 and not _are_arrays(mesh):
        mesh = dict(zip(SIDES, mesh, strict=True))
    if isinstance(mesh, Mapping) and not (mesh and set(mesh) <= set(SIDES)):
        raise ValueError(
            f"{_FORMS}; got a dictionary of {list(mesh)[:5]}. Pick one surface, such as mesh['pial']."
        )
    parts = by_side(mesh.parts if is_nilearns(mesh, "PolyMesh") else mesh)
    return Mesh.joined([_with_template(part) for side, item in parts.items() for part in _parts(item, side)])


def _with_template(part: Mesh) -> Mesh:
    """Give one hemisphere the template's medial wall and inflated form, if it has the template's faces."""
    if part.sides[0] not in SIDES or not _is_template(part):
        return part
    known = _template().part(part.sides[0])
    return replace(part, cortex=known.cortex, inflated=known.inflated)


def _is_template(part: Mesh) -> bool:
    """Compare the edges, which are the same in both hemispheres and in any order of the faces."""
    return part.sizes == (10242,) and not (part.links() != _template().part("left").links()).nnz


def _are_arrays(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, np.ndarray) for x in pair)


def _parts(item: Any, side: str | None) -> list[Mesh]:
    """Read one hemisphere, or both from a file that merges them."""
    name, stated, kind = f"the {side + ' ' if side else ''}mesh", None, ""
    if is_nilearns(item, "SurfaceMesh"):
        item, kind = (item.coordinates, item.faces), Path(getattr(item, "file_path", "")).name
    elif isinstance(item, str | os.PathLike):
        name = str(Path(item).expanduser())
        if not Path(name).is_file():
            raise FileNotFoundError(
                f"There is no mesh file {name}. The one mesh known by name is {TEMPLATE!r}."
            )
    elif not (is_image(item) or _are_arrays(item)):
        raise ValueError(f"{_FORMS}; got a {type(item).__name__}.")
    with naming(name):
        if is_image(item):
            item, stated, kind = _read(item, name)
        mesh = _checked(*item)
    side = check_side(name, stated, side)
    parts = [replace(mesh, sides=(side,))] if side else _hemispheres(mesh)
    if any(_has_lost_shape(part, kind) for part in parts):
        raise ValueError(
            f"{name} is a sphere, or an inflated or flattened surface, so its millimetres are not the cortex's. Give "
            f"`mesh` a folded surface, such as the midthickness, the white or the pial one, or {TEMPLATE!r}."
        )
    return parts


def _hemispheres(mesh: Mesh) -> list[Mesh]:
    """Split a mesh of two pieces, if the first lies left of the midline and the second right, as CAT12's do."""
    count, piece = connected_components(mesh.links())
    left, x = int(np.count_nonzero(piece == piece[0])), mesh.coordinates[:, 0]
    if count != 2 or (piece[:left] != piece[0]).any() or not x[:left].mean() < 0 < x[left:].mean():
        return [mesh]
    return list(map(replace(mesh, sides=SIDES, sizes=(left, len(x) - left)).part, SIDES))


def _has_lost_shape(part: Mesh, kind: str) -> bool:
    """Return whether this is an unfolded cortex. Smoothness alone may also mean a nucleus or a phantom."""
    points = part.coordinates
    radii = np.linalg.norm(points - (points.min(0) + points.max(0)) / 2, axis=1)
    sphere = any(np.allclose(radii, radius, rtol=0.03) for radius in _REGISTRATION_RADII)
    return bool(sphere or _UNFOLDED.search(kind.lower()) or _is_template(part)) and not part.is_folded()


def _read(item: Any, name: str) -> tuple[Any, str | None, str]:
    """Return a file's coordinates and faces, its side, and what its name and header say of its kind."""
    path = Path(name)
    if isinstance(item, str | os.PathLike):
        if contents(path, 3) in MESHES:
            return read_unpacked(freesurfer.read_geometry, path), side_of(None, name), path.name
        item = load_image(path) if ending(path) == ".gii" else None
    arrays = item.agg_data(("pointset", "triangle")) if isinstance(item, gifti.GiftiImage) else ()
    if not _are_arrays(arrays):
        raise Refusal("holds no mesh that can be read. Give a surface such as lh.white, or a .surf.gii file.")
    kinds = (part.meta.get("GeometricType", "") for part in (item, *item.darrays))
    return arrays, side_of(item, name), " ".join([path.name, *kinds])


def _checked(coordinates: np.ndarray, faces: np.ndarray, side: str = UNSIDED) -> Mesh:
    in_threes = coordinates.shape[1:] == faces.shape[1:] == (3,)
    if not in_threes or faces.dtype.kind not in "iu" or len(coordinates) < 3:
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
    cortex = np.ones(len(coordinates), bool)
    return Mesh((side,), (len(cortex),), coordinates.astype(np.float32), faces.astype(np.int32), cortex)


@cache
def _template() -> Mesh:
    """Return fsaverage5, half-way between the white and the pial surface."""
    from nilearn.datasets import load_fsaverage

    surfaces, parts = load_fsaverage(TEMPLATE), []
    for side in SIDES:
        white, pial, inflated = (surfaces[name].parts[side] for name in ("white_matter", "pial", "inflated"))
        part = _checked((white.coordinates + pial.coordinates) / 2, pial.faces, side)
        unfolded = inflated.coordinates.astype(np.float32)
        parts.append(replace(part, cortex=~medial_wall(part), inflated=unfolded))
    return Mesh.joined(parts)


def hemispheres_under(files: Sequence[SurfaceFile], mesh: Mesh) -> Mesh:
    """Return the hemispheres of `mesh` on which the first training image has values."""
    first, listed = files[0], files[0].grayordinates
    sides = [file.side for file in files] if listed is None else [CORTICES[name] for name in listed.sizes]
    alone = listed is None and len(files) == 1
    both_in_one = alone and len(mesh.sides) > 1 and first.values.shape[1] == len(mesh.cortex)
    own = [] if both_in_one else [side for side in SIDES if side in sides]
    if mesh.sides == (UNSIDED,) and len(own) == 1:
        mesh = _with_template(replace(mesh, sides=tuple(own)))
    if own and set(own) <= set(mesh.sides):
        mesh = Mesh.joined([mesh.part(side) for side in own])
    elif own:
        raise ValueError(
            f"{first.name} is of the {' and the '.join(own)} hemisphere, but the mesh has {mesh}. Give a mesh for "
            "each hemisphere, the left first."
        )
    place_on_mesh(files, mesh, whole=True)  # which checks the numbers of vertices
    return mesh


def place_on_mesh(files: Sequence[SurfaceFile], mesh: Mesh, *, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the values (maps, vertices), and which vertices the files hold.

    Where a sparse file lists no value, an image that must be `whole` gets NaN, and a mask or an atlas gets zero.
    """
    spans, count = dict(mesh.spans()), len(mesh.cortex)
    dtype = np.result_type(*(file.values.dtype for file in files)).newbyteorder("=")
    dtype = np.result_type(dtype, np.float32) if whole else dtype
    values, held = np.zeros((len(files[0].values), count), dtype), np.zeros(count, bool)

    def checked(file: SurfaceFile, span: slice, size: int) -> slice:
        if size != span.stop - span.start:
            remedy = "Resample it to that template, or give its own mesh."
            if size in mesh.sizes:
                remedy = "Give both hemispheres, as a pair of files or with {hemi} in the name."
            raise ValueError(f"{file.name} has {size:,} vertices, but the mesh has {mesh}. {remedy}")
        return span

    for file in files:
        if (listed := file.grayordinates) is not None:
            for name, size in listed.sizes.items():
                if (side := CORTICES[name]) in spans:
                    places = checked(file, spans[side], size).start + listed.vertex[listed.within(name)]
                    values[:, places], held[places] = file.values[:, listed.within(name)], True
            continue
        if file.vertices is not None and not file.side and len(spans) > 1:
            raise ValueError(
                f"{file.name} does not say which hemisphere it is of. Begin its name with lh. or rh."
            )
        if len(files) == 1 and len(spans) == 1 and UNSIDED not in spans:
            check_side(file.name, file.side, mesh.sides[0])
        if len(files) == 1 and (len(spans) == 1 or not file.side or file.values.shape[1] == count):
            span = slice(0, count)
        elif file.side in spans:
            span = spans[file.side]
        elif UNSIDED in spans:
            raise ValueError(
                f"{file.name} is one of two hemispheres, but the mesh is one part, of {mesh}. Give one file or "
                "vector in the mesh's order of vertices, or fit with a mesh for each hemisphere."
            )
        else:
            continue
        if file.vertices is None:
            values[:, checked(file, span, file.values.shape[1])] = file.values
        else:
            last, size = int(file.vertices.max()), span.stop - span.start
            # A template's vertices are the first ones of a finer template, so too few of them show another mesh.
            if last >= size or (whole and 2 * last < size):
                raise ValueError(
                    f"{file.name} lists vertices up to {last:,}, but the mesh has {mesh}. Resample it to that "
                    "template, with a value for every vertex, or give its own mesh."
                )
            values[:, span] = np.nan if whole else 0
            values[:, span.start + file.vertices] = file.values
        held[span] = True
    return values, held
