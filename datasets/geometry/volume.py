"""Images whose voxels have positions in millimetres."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine

from pyrogrove.datasets.geometry.arrays import PlainArray
from pyrogrove.datasets.geometry.base import View
from pyrogrove.datasets.geometry.frames import Frame
from pyrogrove.datasets.geometry.grids import Grid, nearest

_FULL_BOX = 0.7  # a brain takes up about half of its bounding box


@dataclass(frozen=True, eq=False)
class Volume(PlainArray):
    """A grid with an `affine` from its indices to millimetres."""

    affine: np.ndarray
    frame: Frame = Frame()

    peak_unit: ClassVar[str] = "in millimetres"
    total_name: ClassVar[str] = "lesion volume"
    length_unit: ClassVar[str] = " mm"

    @property
    def voxel_size(self) -> str:
        return f"{' × '.join(f'{size:.3g}' for size in self.spacing)} mm"

    def view(self) -> View:
        plain, axes = super().view(), self._long_axes
        if len(axes) == 2:
            return View("section", aspect=plain.aspect, steps=self.affine[:3, axes])
        return View("brain") if len(axes) == 3 else plain

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        places = apply_affine(self.affine, np.argwhere(mask))
        return {f"peak_{axis}": x for axis, x in zip("xyz", places.T, strict=True)}

    def extent(self, voxels: np.ndarray) -> dict[str, np.ndarray]:
        return {"volume_mm3": voxels * abs(np.linalg.det(self.affine[:3, :3]))}

    def labels(self, atlas: np.ndarray, grid: Grid, mask: np.ndarray) -> np.ndarray:
        own = Grid(self.shape, self.affine, self.frame)
        if grid.affine is None or grid.matches(own):
            return super().labels(atlas, grid, mask)
        labels = nearest(atlas, grid, own)
        if not labels[mask].any():
            raise ValueError(f"The atlas ({grid}) misses the images ({own}). Are they in one space?")
        return labels

    def overfills(self, mask: np.ndarray) -> bool:
        return min(self.shape) > 1 and bool(mask.mean() > _FULL_BOX)

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        return self.frame.image(values.reshape((*self.shape, 1, 1)[:3]), self.affine)
