"""A map on the inflated surface: each hemisphere from its side and from the middle, and any voxels from above.

The views are flat projections in one row of one axes, which draw many times as fast as 3-D ones.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from nibabel.affines import voxel_sizes

from pyrogrove.datasets.geometry.mesh import Mesh
from pyrogrove.datasets.geometry.surface import Surface

HALO = [patheffects.withStroke(linewidth=1.8, foreground="white")]
_LEFT_OUT = (0.62, 0.62, 0.62)
_GAP = 0.06  # between views, of their width


class _Sight(NamedTuple):
    """One side's vertices at their `places` (vertices, 2); the `faces` that show, farthest first; and their `light`."""

    side: str
    title: str
    places: np.ndarray
    faces: np.ndarray
    light: np.ndarray


@lru_cache(maxsize=1)
def _sights(mesh: Mesh) -> list[_Sight]:
    """Every view is one unit wide."""
    parts = [mesh.part(side) for side in mesh.sides]
    mirrored = parts[0].coordinates[:, 0].mean() > parts[-1].coordinates[:, 0].mean()  # x runs to the left
    sights: list[_Sight] = []
    for side, part in zip(mesh.sides, parts, strict=True):
        points = part.unfolded().astype(float)
        normals = part.normals(points)
        points = points - (points.min(0) + points.max(0)) / 2
        flat = np.ptp(points[:, 0]) < 1e-3 * np.ptp(points)
        normals *= (
            np.sign(np.vecdot(normals, points[part.faces[:, 0]]).sum()) or 1
        )  # outward, however it is wound
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        if np.ptp(points[:, 2]) < 1e-3 * np.ptp(points):  # a flat map is turned to face the viewer
            points, flat = points[:, [2, 0, 1]], True
        names = {"left": ("lateral", "medial"), "right": ("medial", "lateral")}.get(side)
        for towards, at in ((-1, 0), (1, 1)):
            facing = np.ones(len(normals)) if flat else normals[:, 0] * towards * (-1 if mirrored else 1)
            depth = points[part.faces, 0].mean(1) * towards * (-1 if mirrored else 1)
            shown = np.flatnonzero(facing > 0)[np.argsort(depth[facing > 0])]
            places = points[:, 1:] * [towards, 1] / np.ptp(points[:, 1:], axis=0).max() + [
                len(sights) * (1 + _GAP),
                0,
            ]
            title = f"{side} {names[at]}" if names else f"from the {('left', 'right')[at]}"
            light = (0.62 + 0.38 * facing[shown]) * _relief(part)[part.faces[shown]].mean(1)
            sights.append(_Sight(side, title, places, part.faces[shown], light))
    return sights


def _relief(part: Mesh) -> np.ndarray:
    """Darker in the sulci, where the folded surface curves inward."""
    points, links, outward = part.coordinates, part.links(), np.zeros(part.coordinates.shape)
    normals, degree = part.normals(points), links.sum(1).clip(1)
    np.add.at(outward, part.faces.ravel(), normals.repeat(3, axis=0))
    outward *= np.sign(np.vecdot(outward, points - points.mean(0)).sum())
    bend = np.vecdot(links @ points / degree[:, None] - points, outward)
    return np.where(links @ (links @ bend) > 0, 0.88, 1.0)


def paint_surface(
    axes: Axes,
    surface: Surface,
    values: np.ndarray,
    inside: np.ndarray,
    colours: Any,
    outlines: Sequence[tuple[np.ndarray, str]] = (),
    numbers: Mapping[int, int] | None = None,
) -> None:
    """`colours` is a `ScalarMappable`. Each outline is a mask and its colour, and `numbers` stand at their elements."""
    shades = np.where((inside | (values != 0))[:, None], colours.to_rgba(values)[:, :3], _LEFT_OUT)
    by_side = surface.on_vertices(shades.T - np.array(_LEFT_OUT)[:, None])
    sights, starts = _sights(surface.mesh), dict(surface.mesh.spans())
    foot = min(sight.places[:, 1].min() for sight in sights) - 0.03
    for at, (side, title, places, faces, light) in enumerate(sights):
        painted = ((by_side[side].T + _LEFT_OUT)[faces].mean(1) * light[:, None]).clip(0, 1)
        axes.add_collection(
            PolyCollection(places[faces], facecolors=painted, lw=0, antialiased=False, rasterized=True)
        )
        for mask, colour in outlines:
            edges = _outline(surface.on_vertices(mask)[side], places, faces)
            axes.add_collection(LineCollection(edges, colors=colour, linewidths=1.0, capstyle="round"))
        for element, number in (numbers or {}).items():
            if (vertex := surface.vertices[element] - starts[side].start) in faces:
                _number(axes, places[vertex], number)
        axes.text(at * (1 + _GAP), foot, title, ha="center", va="top", size=7)
    if voxels := (surface.vertices < 0).any():
        _from_above(axes, surface, shades, np.abs(values) + 1e-30 * inside, outlines, numbers or {}, foot)
    axes.set(
        xlim=(-0.51, (len(sights) + voxels - 1) * (1 + _GAP) + 0.51),
        ylim=(foot - 0.08, -foot),
        aspect="equal",
    )
    axes.set_axis_off()


def _outline(inside: np.ndarray, places: np.ndarray, faces: np.ndarray) -> Any:
    """A line through each face whose corners differ, between the middles of two of its edges."""
    ahead = np.roll(faces, 1, axis=1)
    crossed = inside[faces] != inside[ahead]
    return ((places[faces[crossed]] + places[ahead[crossed]]) / 2).reshape(-1, 2, 2)


def _number(axes: Axes, place: np.ndarray, number: int) -> None:
    """Beside its place, since a region may be smaller than a digit."""
    axes.annotate(
        str(number), (place[0], place[1]), (3, 3), textcoords="offset points", size=6.5, path_effects=HALO
    )


def _from_above(
    axes: Axes,
    surface: Surface,
    shades: np.ndarray,
    strength: np.ndarray,
    outlines: Sequence[tuple[np.ndarray, str]],
    numbers: Mapping[int, int],
    foot: float,
) -> None:
    """The strongest voxel of each column, with the front at the top and the left on the left."""
    assert surface.grayordinates is not None
    own, width = np.flatnonzero(surface.vertices < 0), voxel_sizes(surface.grayordinates.affine).max()
    cells = np.floor(surface.positions()[:, :2] / width + 0.25).astype(int)
    cells -= cells[own].min(0)
    shape, order = cells[own].max(0) + 1, own[np.argsort(strength[own])]
    picture = np.ones((*shape, 3))
    picture[tuple(cells[order].T)] = shades[order]
    step = min(1 / shape[0], -2 * (foot + 0.03) / shape[1])
    corner = np.array([len(_sights(surface.mesh)) * (1 + _GAP), 0]) - step * shape / 2
    extent = corner[0], corner[0] + step * shape[0], corner[1], corner[1] + step * shape[1]
    axes.imshow(picture.swapaxes(0, 1), origin="lower", extent=extent, interpolation="nearest")
    for mask, colour in outlines:
        if mask[own].any():
            covered = np.zeros(shape + 2)
            covered[tuple(cells[own[mask[own]]].T + 1)] = 1
            x, y = (
                start + step * (np.arange(length) - 0.5)
                for start, length in zip(corner, shape + 2, strict=True)
            )
            axes.contour(x, y, covered.T, [0.5], colors=colour, linewidths=1.0)
    for element in numbers.keys() & set(own.tolist()):
        _number(axes, corner + step * (cells[element] + 0.5), numbers[element])
    axes.text(corner[0] + step * shape[0] / 2, foot, "subcortex, from above", ha="center", va="top", size=7)
