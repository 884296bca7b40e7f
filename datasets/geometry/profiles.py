"""Several curves a subject, such as the profiles of measures along white matter tracts."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.geometry.base import Geometry, View, pairs_within


@dataclass(frozen=True, eq=False)
class Profiles(Geometry):
    """The last axis of `shape` holds the nodes along a curve, and the others only number the curves.

    No node is near any on another curve.
    """

    shape: tuple[int, ...]

    peak_unit: ClassVar[str] = "as positions in the array, of the curve and then of the node"

    @property
    def noun(self) -> tuple[str, str]:
        return "node", "nodes"

    def positions(self) -> np.ndarray:
        return np.argwhere(np.ones(self.shape, bool))[:, -1:].astype(float)

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        first = np.arange(mask.size).reshape(mask.shape)[..., :-1].ravel()
        return pairs_within(np.stack([first, first + 1]), mask)

    def view(self) -> View:
        return View("profiles")

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        curves = self.unit_groups(mask)
        return np.where(curves == curves[voxel], super().distances(mask, voxel), np.inf)

    def unit_groups(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask) // self.shape[-1]

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        return {"curves": True}

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        names = ["peak_measure", "peak_curve", "peak_node"][-mask.ndim :]
        return dict(zip(names, np.nonzero(mask), strict=True))

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        return Nifti1Image(values.reshape((*self.shape, 1)[:3]), np.eye(4))
