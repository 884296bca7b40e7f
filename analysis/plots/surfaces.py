"""The painters of an inflated surface: each hemisphere from its side and from the middle, and any voxels from above.

The views are flat projections in one row of one axes, because those draw many times as fast as 3-D ones.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from nibabel.affines import voxel_sizes

from pyrogrove.analysis.plots.panels import HALO, TRUTH, Outline, Panel
from pyrogrove.datasets.geometry.mesh import Mesh
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker

_GREY = 0.62  # the shade of what the mask leaves out
_STRIDE = 1.06  # from one view to the next, each of which is one unit wide
_TITLES = {"left": ("left lateral", "left medial"), "right": ("right medial", "right lateral")}


class _Projection(NamedTuple):
    """One side's vertices at their `places` (vertices, 2), the `faces` that show, farthest first, and their `light`."""

    side: str
    title: str
    places: np.ndarray
    faces: np.ndarray
    light: np.ndarray


@lru_cache(maxsize=1)
def _projections(mesh: Mesh) -> list[_Projection]:
    """Return each hemisphere as it is seen from the left and from the right."""
    parts = [mesh.part(side) for side in mesh.sides]
    right = rightward(mesh)
    projections: list[_Projection] = []
    for side, part in zip(mesh.sides, parts, strict=True):
        points = part.unfolded().astype(float)
        normals = part.normals(points)
        points = points - (points.min(0) + points.max(0)) / 2
        flat = np.ptp(points[:, 0]) < 1e-3 * np.ptp(points)
        # The normals must point outward, whichever way the faces are wound.
        normals *= np.sign(np.vecdot(normals, points[part.faces[:, 0]]).sum()) or 1
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        if np.ptp(points[:, 2]) < 1e-3 * np.ptp(points):  # a flat map is turned to face the viewer
            points, flat = points[:, [2, 0, 1]], True
        brightness = relief(part)
        for towards, title in zip(
            (-1, 1), _TITLES.get(side, ("from the left", "from the right")), strict=True
        ):
            facing = np.ones(len(normals)) if flat else normals[:, 0] * towards * right
            depth = points[part.faces, 0].mean(1) * towards * right
            shown = np.flatnonzero(facing > 0)[np.argsort(depth[facing > 0])]
            places = points[:, 1:] * [towards, 1] / np.ptp(points[:, 1:], axis=0).max()
            places[:, 0] += len(projections) * _STRIDE
            light = (0.62 + 0.38 * facing[shown]) * brightness[part.faces[shown]].mean(1)
            projections.append(_Projection(side, title, places, part.faces[shown], light))
    return projections


def rightward(mesh: Mesh) -> int:
    """Return 1, or -1 if the mesh has its left hemisphere towards positive x."""
    spans = [span for _, span in mesh.spans()]
    return -1 if mesh.coordinates[spans[0], 0].mean() > mesh.coordinates[spans[-1], 0].mean() else 1


def relief(part: Mesh) -> np.ndarray:
    """Return each vertex's brightness, which is lower in the sulci, where the folded surface curves inward."""
    points, links, outward = part.coordinates, part.links(), np.zeros(part.coordinates.shape)
    np.add.at(outward, part.faces.ravel(), part.normals(points).repeat(3, axis=0))
    outward *= np.sign(np.vecdot(outward, points - points.mean(0)).sum())
    bend = np.vecdot(links @ points / links.sum(1).clip(1)[:, None] - points, outward)
    return np.where(links @ (links @ bend) > 0, 0.88, 1.0)


def paint_surface(axes: Axes, panel: Panel) -> None:
    paint_surface_effects([axes], panel, [Outline(panel.truth, TRUTH)], None)


def paint_surface_effects(rows: Sequence[Axes], panel: Panel, regions: Sequence[Outline], under: Any) -> None:
    """Draw a map and outline its regions, in one row. No image lies `under` it, since the mesh is its background."""
    axes, surface = rows[0], cast(SurfaceMasker, panel.space.geometry)
    coloured = panel.space.mask | (panel.numbers != 0)
    shades = np.where(coloured[:, None], panel.colours.to_rgba(panel.numbers)[:, :3], _GREY)
    by_side = surface.on_vertices(shades.T - _GREY)
    projections, spans = _projections(surface.mesh), dict(surface.mesh.spans())
    foot = min(view.places[:, 1].min() for view in projections) - 0.03
    for at, (side, title, places, faces, light) in enumerate(projections):
        painted = ((by_side[side].T + _GREY)[faces].mean(1) * light[:, None]).clip(0, 1)
        axes.add_collection(
            PolyCollection(places[faces], facecolors=painted, lw=0, antialiased=False, rasterized=True)
        )
        for region in regions:
            edges = _outline(surface.on_vertices(region.mask)[side], places, faces)
            axes.add_collection(LineCollection(edges, colors=region.colour, linewidths=1.0, capstyle="round"))
            vertex = surface.vertices[region.peak] - spans[side].start
            if region.number and vertex in faces:
                _number(axes, places[vertex], region.number)
        axes.text(at * _STRIDE, foot, title, ha="center", va="top", size=7)
    views = len(projections)
    if (surface.vertices < 0).any():
        _from_above(axes, panel, shades, regions, foot)
        views += 1
    axes.set(xlim=(-0.51, (views - 1) * _STRIDE + 0.51), ylim=(foot - 0.08, -foot), aspect="equal")
    axes.set_axis_off()


def _outline(inside: np.ndarray, places: np.ndarray, faces: np.ndarray) -> Any:
    """Return a line through each face whose corners differ, between the middles of two of its edges."""
    ahead = np.roll(faces, 1, axis=1)
    crossed = inside[faces] != inside[ahead]
    return ((places[faces[crossed]] + places[ahead[crossed]]) / 2).reshape(-1, 2, 2)


def _number(axes: Axes, place: Any, number: int) -> None:
    """Write a region's number beside its peak, since a region may be smaller than a digit."""
    axes.annotate(str(number), place, (3, 3), textcoords="offset points", size=6.5, path_effects=HALO)


def _from_above(
    axes: Axes, panel: Panel, shades: np.ndarray, regions: Sequence[Outline], foot: float
) -> None:
    """Draw the strongest voxel of each column, with the front at the top and the left on the left."""
    surface = cast(SurfaceMasker, panel.space.geometry)
    strength = np.abs(panel.numbers) + 1e-30 * panel.space.mask
    assert surface.grayordinates is not None
    own, width = np.flatnonzero(surface.vertices < 0), voxel_sizes(surface.grayordinates.affine).max()
    cells = np.floor(surface.positions()[:, :2] / width + 0.25).astype(int)
    cells -= cells[own].min(0)
    shape, order = cells[own].max(0) + 1, own[np.argsort(strength[own])]
    picture = np.ones((*shape, 3))
    picture[tuple(cells[order].T)] = shades[order]
    step = min(1 / shape[0], -2 * (foot + 0.03) / shape[1])
    corner = np.array([len(_projections(surface.mesh)) * _STRIDE, 0]) - step * shape / 2
    extent = corner[0], corner[0] + step * shape[0], corner[1], corner[1] + step * shape[1]
    axes.imshow(picture.swapaxes(0, 1), origin="lower", extent=extent, interpolation="nearest")
    x, y = (corner[axis] + step * (np.arange(shape[axis] + 2) - 0.5) for axis in (0, 1))
    for region in regions:
        if region.mask[own].any():
            covered = np.zeros(shape + 2)
            covered[tuple(cells[own[region.mask[own]]].T + 1)] = 1
            axes.contour(x, y, covered.T, [0.5], colors=region.colour, linewidths=1.0)
        if region.number and region.peak in own:
            _number(axes, corner + step * (cells[region.peak] + 0.5), region.number)
    axes.text(corner[0] + step * shape[0] / 2, foot, "subcortex, from above", ha="center", va="top", size=7)
