"""Brains as plain data for a browser to draw: slices of a volume on their anatomy, and inflated surfaces.

A scene's `index` gives the position of each voxel or vertex in a map's values, counted from 1. Zero is none.
"""

import base64
import gzip
from typing import Any, cast

import numpy as np
from nibabel import Nifti1Image
from nilearn.image import crop_img, reorder_img

from pyrogrove.analysis.plots.brains import anatomy
from pyrogrove.analysis.plots.surfaces import relief, rightward
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker

_MOST_SLICES = 160  # of the anatomy, along any axis


def packed(array: np.ndarray, dtype: type[np.generic]) -> dict[str, str]:
    """Return an array's numbers as compressed text, with the name of their type."""
    content = gzip.compress(array.astype(np.dtype(dtype).newbyteorder("<")).tobytes(), 6, mtime=0)
    return {"type": np.dtype(dtype).name, "packed": base64.b64encode(content).decode()}


def scene_of(space: Space, used: np.ndarray, background: Any) -> dict[str, Any] | None:
    """Return the `volume` and the `surfaces` for maps of the `used` elements, or None if the images are no brain."""
    index = used.cumsum().reshape(used.shape) * used
    if space.geometry.view() == "brain":
        return {"volume": _volume(index, space, background), "surfaces": []}
    if space.geometry.view() != "surface":
        return None
    surface, volume = cast(SurfaceMasker, space.geometry), None
    voxels = (surface.vertices < 0) & used
    if (listed := surface.grayordinates) is not None and listed.shape and voxels.any():
        subcortex = np.zeros(listed.shape, int)
        subcortex[tuple(listed.voxel[voxels].T)] = index[voxels]
        volume = _volume(subcortex, Space(subcortex > 0, listed.affine), background)
    return {
        "volume": volume,
        "surfaces": [_surface(surface, *side) for side in surface.on_vertices(index).items()],
    }


def _volume(index: np.ndarray, space: Space, background: Any) -> dict[str, Any]:
    under = anatomy(space, background)
    step = -(-max(under.shape) // _MOST_SLICES)
    under = under.slicer[::step, ::step, ::step]
    values = np.asarray(under.dataobj, np.float32)
    low, high = np.quantile(values[values != 0], [0.02, 0.995])
    greys = (values - low) / (high - low) if high > low else np.full(values.shape, 0.8)
    greys = np.where(values != 0, 1 + 254 * greys.clip(0, 1), 0)
    return {
        "index": _upright(index, space.affine, np.int32),
        "anatomy": _upright(greys, under.affine, np.uint8),
    }


def _upright(values: np.ndarray, affine: Any, dtype: type[np.generic]) -> dict[str, Any]:
    """Crop a volume, and turn it so that its axes run to the right, the front and the top, in millimetres."""
    image = reorder_img(crop_img(Nifti1Image(values.astype(dtype), affine)), resample="nearest")
    grid = {
        "shape": image.shape,
        "start": image.affine[:3, 3].tolist(),
        "step": image.affine.diagonal()[:3].tolist(),
    }
    return grid | {"values": packed(np.asarray(image.dataobj), dtype)}


def _surface(surface: SurfaceMasker, side: str, index: np.ndarray) -> dict[str, Any]:
    """Return one side, centred and scaled to a radius of 1, with its right towards positive x."""
    part = surface.mesh.part(side)
    points = part.unfolded() * np.array([rightward(surface.mesh), 1, 1], float)
    points -= (points.min(0) + points.max(0)) / 2
    points /= np.abs(points).max()
    normals = np.zeros(points.shape)
    np.add.at(normals, part.faces.ravel(), part.normals(points).repeat(3, axis=0))
    normals *= np.sign(np.vecdot(normals, points).sum()) or 1
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    return {
        "side": side,
        "flat": bool(np.ptp(points[:, 2]) < 1e-3),
        "points": [packed(x, np.float32) for x in points.T],
        "normals": [packed(np.round(127 * x), np.int8) for x in normals.T],
        "faces": [packed(x, np.int32) for x in part.faces.T],
        "light": packed(255 * relief(part), np.uint8),
        "index": packed(index, np.int32),
    }
