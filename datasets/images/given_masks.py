"""A user's mask: which of its values mean inside, and where it lies on the images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.geometry.grids import Grid, nearest
from pyrogrove.datasets.images import sentences
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay, check_training, warn
from pyrogrove.datasets.images.files import ImageFile, is_image, open_image
from pyrogrove.datasets.images.labels import whole_numbers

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
    values = np.where(np.isfinite(values), values, False)
    if not (inside := values != 0).any():
        raise ValueError(f"{name} is empty: none of its voxels is non-zero.")
    if values[inside].min() == values[inside].max():
        return Mask(inside, grid, name, file)
    labels = whole_numbers(values, file.step if file else 0)
    if labels is not None and not np.ptp(labels[labels != 0]):  # two values, but for rounding
        return Mask(labels != 0, grid, name, file)
    if (level := _half_height(values, whole=labels is not None)) is not None:
        kept = values >= level
        doubt = sentences.thresholded_mask(name, level, int(kept.sum()), int(inside.sum()))
        return Mask(kept, grid, name, file, doubts=(doubt,))
    if labels is None:
        return Mask(inside, grid, name, file, doubts=(sentences.graded_mask(name, int(inside.sum())),))
    return Mask(
        labels != 0, grid, name, file, notes=(sentences.graded_mask(name, int(np.count_nonzero(labels))),)
    )


def _half_height(values: np.ndarray, *, whole: bool) -> float | None:
    """Where to cut probabilities, or a plateau with a blurred edge. None for labels, statistics or anatomy."""
    top = float(values.max())
    if values.min() < -_RINGING * top or (whole and top < _LOWEST_PLATEAU):
        return None
    if top <= 1 + _RINGING:
        return 0.5 if top >= 0.5 else None
    core = values >= top / 2
    plateau = values[ndimage.binary_erosion(core)]
    if not plateau.size or np.quantile(plateau, 0.05) < (1 - _RINGING) * top:
        return None
    height = float(np.median(plateau))
    far = values[~ndimage.binary_dilation(core, np.ones((3,) * core.ndim, bool), iterations=2)]
    ripple = 0 if values.min() == 0 else 0.05 * height  # only a spline, which dips below zero, reaches so far
    steps = len(np.unique(values[~core]))
    return height / 2 if steps > 3 and np.abs(far).max(initial=0) <= ripple else None
