"""Curves, pictures and volumes that come as plain arrays."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.geometry.base import Geometry, View


@dataclass(frozen=True, eq=False)
class PlainArray(Geometry):
    """A grid of this `shape`, with neighbours `spacing` apart along each axis."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self.shape) if length > 1]

    def positions(self) -> np.ndarray:
        return np.argwhere(np.ones(self.shape, bool)) * self.spacing

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        number = np.pad(np.where(mask, mask.cumsum().reshape(mask.shape), 0), 1) - 1
        places, pairs = np.argwhere(mask) + 1, []
        for step in itertools.product((-1, 0, 1), repeat=mask.ndim):
            if step > (0,) * mask.ndim and (corners or np.count_nonzero(step) == 1):
                other = number[tuple((places + step).T)]
                pairs.append(np.stack([np.flatnonzero(other >= 0), other[other >= 0]]))
        return np.concatenate(pairs, axis=1)

    def view(self) -> View:
        if len(axes := self._long_axes) == 2:
            return View("image", aspect=self.spacing[axes[0]] / self.spacing[axes[1]])
        return View("slices") if len(axes) == 3 else View("curve", np.arange(math.prod(self.shape))[:, None])

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        return {"spacing": self.spacing}

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        return {f"peak_{axis}": x for axis, x in zip("ijk", np.nonzero(mask), strict=False)}

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        return Nifti1Image(values.reshape((*self.shape, 1, 1)[:3]), np.eye(4))
