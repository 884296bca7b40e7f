"""A user's mask: which of its values mean inside, and where it lies on the images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from pyrogrove.datasets.geometry.grids import Grid, nearest
from pyrogrove.datasets.geometry.surface import Surface
from pyrogrove.datasets.images import messages
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay, check_training, warn
from pyrogrove.datasets.images.files import ImageFile, is_image, open_image
from pyrogrove.datasets.images.label_names import only_regions
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.images.surface_files import SurfaceFile, is_surface, open_surface
from pyrogrove.datasets.images.surface_placing import values_on
from pyrogrove.utils.findings import Finding

_RINGING = 0.35  # a spline overshoots an edge by less than this share of its height
_LOWEST_PLATEAU = 100  # masks of 0 and 100, or 255, have room for a slope in whole numbers


@dataclass(frozen=True, eq=False)
class Mask:
    """`doubts` are to be said aloud, and `notes` only kept."""

    inside: np.ndarray
    grid: Grid
    name: str
    file: ImageFile | None
    doubts: tuple[Finding, ...] = ()
    notes: tuple[Finding, ...] = ()

    def alone(self) -> tuple[Finding, ...]:
        """The notes on it where it places plain arrays."""
        return warn(self.doubts) + self.notes + (check_training([self.file]) if self.file else ())

    def on(self, grid: Grid, native: Grid) -> tuple[np.ndarray, tuple[Finding, ...]]:
        """On the images' `grid`, with the notes on it. A plain array may also have their shape before resampling."""
        own = self.grid
        notes = check_overlay(self.name, own, native) + check_handedness([self.file] if self.file else [])
        notes += warn(self.doubts) + self.notes
        if own.matches(grid):
            return self.inside, notes
        if own.affine is None and own.matches(native):
            own = native
        if own.affine is None or grid.affine is None:
            raise ValueError(f"The mask has the shape {own.shape}, but the images have {native.shape}.")
        inside = nearest(self.inside.astype(np.uint8), own, grid).astype(bool)
        if not inside.any():
            raise ValueError(
                f"{self.name} ({own}) is empty on the images' grid ({grid}). Are they in one space?"
            )
        return inside, notes


def open_mask(mask: Any) -> Mask:
    """An array, image or path. What is finite and not zero is inside, unless interpolation blurred its edge."""
    file = open_image(mask, "the mask") if is_image(mask) else None
    values = np.asarray(mask) if file is None else file.only_volume()
    if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 3:
        raise ValueError("mask must be an image, its path, or a boolean array of one to three axes.")
    grid, name = (file.grid, file.name) if file else (Grid(values.shape), "the mask")
    return _from_values(values, grid, name, file)


def surface_mask(mask: Any, surface: Surface) -> Mask:
    """The same over a surface's elements. Of a file of labels, the regions are inside."""
    if is_image(mask) or is_surface(mask):
        files = open_surface(mask, "the mask")
        if len(files[0].values) > 1:
            raise ValueError(f"{files[0].name} holds {len(files[0].values)} maps. Choose one, as in FILE#1.")
        name, values = files[0].name, values_on(list(map(_regions, files)), surface, whole=False)[0]
    elif (values := np.asarray(mask)).shape == surface.vertices.shape and values.dtype.kind in "biuf":
        name = "the mask"
    else:
        raise ValueError(
            f"The mask has the shape {values.shape}, but the surface has {len(surface.vertices):,} {surface.noun[1]}."
        )
    if values.dtype.kind == "i" and values.min() == -1 and values.max() > 1:  # labels, with -1 for none
        values = values.clip(0)
    return _from_values(values, Grid(values.shape, surface=surface), name, None)


def _regions(file: SurfaceFile) -> SurfaceFile:
    """Without labels such as the medial wall's. Only in an .annot file may the number 0 be inside."""
    if not file.labels or file.format == "label":
        return file
    return replace(file, values=only_regions(file.values, file.labels[0], zero=file.format == "annot")[0])


def _from_values(values: np.ndarray, grid: Grid, name: str, file: ImageFile | None) -> Mask:
    values = np.where(np.isfinite(values), values, False)
    if not (inside := values != 0).any():
        raise ValueError(f"{name} is empty: none of its voxels is non-zero.")
    if values[inside].min() == values[inside].max():
        return Mask(inside, grid, name, file)
    labels = whole_numbers(values, file.step if file else 0)
    if labels is not None and not np.ptp(labels[labels != 0]):  # two values, but for rounding
        return Mask(labels != 0, grid, name, file)
    if (level := _half_height(values, grid.surface, whole=labels is not None)) is not None:
        kept = values >= level
        doubt = messages.thresholded_mask(name, level, int(kept.sum()), int(inside.sum()))
        return Mask(kept, grid, name, file, doubts=(doubt,))
    if labels is None:
        return Mask(inside, grid, name, file, doubts=(messages.graded_mask(name, int(inside.sum())),))
    return Mask(
        labels != 0, grid, name, file, notes=(messages.graded_mask(name, int(np.count_nonzero(labels))),)
    )


def _half_height(values: np.ndarray, surface: Surface | None, *, whole: bool) -> float | None:
    """Where to cut probabilities, or a plateau with a blurred edge. None for labels, statistics or anatomy."""
    top = float(values.max())
    if values.min() < -_RINGING * top or (whole and top < _LOWEST_PLATEAU):
        return None
    if top <= 1 + _RINGING:
        return 0.5 if top >= 0.5 else None
    core = values >= top / 2
    if surface is None:
        inner = ndimage.binary_erosion(core)
        near = ndimage.binary_dilation(core, np.ones((3,) * core.ndim, bool), iterations=2)
    else:
        inner, near = core & (surface.links @ ~core == 0), core | (surface.links @ (surface.links @ core) > 0)
    plateau, far = values[inner], values[~near]
    if not plateau.size or np.quantile(plateau, 0.05) < (1 - _RINGING) * top:
        return None
    height = float(np.median(plateau))
    ripple = 0 if values.min() == 0 else 0.05 * height  # only a spline, which dips below zero, reaches so far
    steps = len(np.unique(values[~core]))
    return height / 2 if steps > 3 and np.abs(far).max(initial=0) <= ripple else None
