"""Which surface some files lie on, and their values at its elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyrogrove.datasets.geometry.grayordinates import CORTICES
from pyrogrove.datasets.geometry.mesh import UNSIDED, Mesh
from pyrogrove.datasets.geometry.surface import Surface
from pyrogrove.datasets.images.meshes import with_template
from pyrogrove.datasets.images.surface_files import SurfaceFile, check_side
from pyrogrove.utils.paths import SIDES


def surface_under(files: Sequence[SurfaceFile], mesh: Mesh) -> Surface:
    """The hemispheres of `mesh` that the first training image has values on."""
    first, listed = files[0], files[0].grayordinates
    sides = [file.side for file in files] if listed is None else [CORTICES[name] for name in listed.sizes]
    own = [side for side in SIDES if side in sides]
    if (
        listed is None
        and len(files) == 1
        and len(mesh.sides) > 1
        and first.values.shape[1] == len(mesh.cortex)
    ):
        own = []  # both hemispheres in one file
    if mesh.sides == (UNSIDED,) and len(own) == 1:
        mesh = with_template(replace(mesh, sides=tuple(own)))
    if own and set(own) <= set(mesh.sides):
        mesh = Mesh.joined([mesh.part(side) for side in own])
    elif own:
        raise ValueError(
            f"{first.name} is of the {' and the '.join(own)} hemisphere, but the mesh has {mesh}. Give a mesh for "
            "each hemisphere, the left first."
        )
    _on_vertices(files, mesh, whole=True)  # which checks their numbers
    return Surface(mesh, first.format, listed)


def check_all_used(files: Sequence[SurfaceFile], surface: Surface) -> None:
    """Refuse a training image with a hemisphere that the first one lacks."""
    if len(files) > len(surface.mesh.sides) and UNSIDED not in surface.mesh.sides:
        raise ValueError(
            f"{files[0].name} comes with both hemispheres, but the first training image has only the "
            f"{surface.mesh.sides[0]}. Give every image the same."
        )


def values_on(files: Sequence[SurfaceFile], surface: Surface, *, whole: bool) -> np.ndarray:
    """(maps, elements). Images must be `whole`; a mask or an atlas gets zero where it has no value."""
    first, wanted = files[0], surface.grayordinates
    on_mesh, held = _on_vertices(files, surface.mesh, whole=whole)
    values, held = on_mesh[:, surface.vertices], held[surface.vertices]
    if wanted is not None and (voxels := surface.vertices < 0).any():
        values[:, voxels], held[voxels] = 0, False
        if (own := first.grayordinates) is not None and own.same_volume(wanted):
            flat, sought = own.flat_voxels(), wanted.flat_voxels()
            order = np.argsort(flat)
            places = order[np.searchsorted(flat, sought, sorter=order).clip(max=len(flat) - 1)]
            held[voxels] = flat[places] == sought
            values[:, voxels] = first.values[:, own.vertex < 0][:, places] * held[voxels]
        elif own is not None and own.affine is not None:
            raise ValueError(
                f"The voxels of {first.name} lie on another grid than the first training image's."
            )
    if whole and (lacking := ~held & surface.usable).any():
        raise ValueError(
            f"{first.name} lacks {lacking.sum():,} of the {len(held):,} {surface.noun[1]} of the first training image, "
            f"such as some of the structure {str(surface.structures()[lacking][0])!r}. Give every image the same "
            "hemispheres and brain models."
        )
    return values


def _on_vertices(files: Sequence[SurfaceFile], mesh: Mesh, *, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """The values at all vertices, and which of those the files hold. A sparse image is NaN where it lists none."""
    spans, count = dict(mesh.spans()), len(mesh.cortex)
    dtype = np.result_type(*(file.values.dtype for file in files)).newbyteorder("=")
    dtype = np.result_type(dtype, np.float32) if whole else dtype
    values, held = np.zeros((len(files[0].values), count), dtype), np.zeros(count, bool)

    def checked(file: SurfaceFile, span: slice, size: int) -> slice:
        if size != span.stop - span.start:
            pair = " Give both hemispheres, as a pair of files or with {hemi} in the name." * (
                size in mesh.sizes
            )
            raise ValueError(
                f"{file.name} has {size:,} vertices, but the mesh has {mesh}."
                f"{pair or ' Resample it to that template, or give its own mesh.'}"
            )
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
            if last >= size or (
                whole and 2 * last < size
            ):  # a template's vertices are the first of a finer one's
                raise ValueError(
                    f"{file.name} lists vertices up to {last:,}, but the mesh has {mesh}. Resample it to that "
                    "template, with a value for every vertex, or give its own mesh."
                )
            values[:, span] = np.nan if whole else 0
            values[:, span.start + file.vertices] = file.values
        held[span] = True
    return values, held
