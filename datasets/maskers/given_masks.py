"""The user's mask: which of its values mean inside."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images.agreement import check_handedness, check_overlay, check_training, warned
from pyrogrove.datasets.images.files import ImageFile
from pyrogrove.datasets.images.labels import whole_numbers
from pyrogrove.datasets.maskers import messages
from pyrogrove.utils.findings import Finding

_RINGING = 0.35  # a spline overshoots an edge by less than this share of its height
_LOWEST_PLATEAU = 100  # masks of 0 and 100, or 255, have room for a slope in whole numbers

#: Returns a region eroded by one element, and the region dilated by two.
Morphology = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask as it is stored. Its `warnings` are issued when it is used, and its `notes` are only kept."""

    inside: np.ndarray
    name: str
    file: ImageFile | None
    warnings: tuple[Finding, ...] = ()
    notes: tuple[Finding, ...] = ()

    @property
    def grid(self) -> Grid:
        return self.file.grid if self.file else Grid(self.inside.shape)

    def report(self, over: Grid | None = None) -> tuple[Finding, ...]:
        """Issue the warnings, and return all notes. Unless the mask lies `over` files, its header places the images."""
        files = [self.file] if self.file else []
        if over is None:
            return warned(*self.warnings) + self.notes + check_training(files)
        on_header = check_overlay(self.name, self.grid, over) + check_handedness(files)
        return on_header + warned(*self.warnings) + self.notes


def on_grid(core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a region of a grid eroded by one voxel, and the region dilated by two."""
    cube = np.ones((3,) * core.ndim, bool)
    return ndimage.binary_erosion(core), ndimage.binary_dilation(core, cube, iterations=2)


def binarise(values: np.ndarray, name: str, morphology: Morphology, file: ImageFile | None = None) -> Mask:
    """Take what is finite and not zero as inside, unless interpolation has blurred the mask's edge."""
    values = np.where(np.isfinite(values), values, False)
    inside = values != 0
    if not inside.any():
        raise ValueError(f"{name} is empty: none of its voxels is non-zero.")
    if values[inside].min() == values[inside].max():
        return Mask(inside, name, file)
    labels = whole_numbers(values, file.step if file else 0)
    if labels is not None and not np.ptp(labels[labels != 0]):  # two values, but for rounding
        return Mask(labels != 0, name, file)
    if (level := _half_height(values, morphology, whole=labels is not None)) is not None:
        kept = values >= level
        warning = messages.thresholded_mask(name, level, int(kept.sum()), int(inside.sum()))
        return Mask(kept, name, file, warnings=(warning,))
    if labels is None:
        return Mask(inside, name, file, warnings=(messages.graded_mask(name, int(inside.sum())),))
    return Mask(labels != 0, name, file, notes=(messages.graded_mask(name, int(np.count_nonzero(labels))),))


def _half_height(values: np.ndarray, morphology: Morphology, *, whole: bool) -> float | None:
    """Return where to cut probabilities, or a plateau with a blurred edge. Labels, statistics and anatomy give None."""
    top = float(values.max())
    if values.min() < -_RINGING * top or (whole and top < _LOWEST_PLATEAU):
        return None
    if top <= 1 + _RINGING:
        return 0.5 if top >= 0.5 else None
    core = values >= top / 2
    inner, near = morphology(core)
    plateau, far = values[inner], values[~near]
    if not plateau.size or np.quantile(plateau, 0.05) < (1 - _RINGING) * top:
        return None
    height = float(np.median(plateau))
    # Only a spline, which also dips below zero, leaves small values far from the edge.
    noise_floor = 0 if values.min() == 0 else 0.05 * height
    steps = len(np.unique(values[~core]))
    return height / 2 if steps > 3 and np.abs(far).max(initial=0) <= noise_floor else None
