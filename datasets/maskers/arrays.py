"""The masker of curves, pictures and volumes that come as plain arrays."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.maskers.base import Masker, Settings, View
from pyrogrove.datasets.maskers.sources import Arrays, Source


@dataclass(frozen=True, eq=False)
class ArrayMasker(Masker):
    """A grid of this `shape`, with no physical size."""

    shape: tuple[int, ...]

    #: The view for each number of axes that are longer than 1.
    _views: ClassVar[tuple[View, ...]] = ("curve", "curve", "image", "slices")

    @classmethod
    def open(cls, X: Any, settings: Settings) -> tuple[Masker, Source]:
        source = Arrays(X, settings.voxel_mm)
        return cls(source.grid.shape if settings.mask is None else np.shape(settings.mask)), source

    @property
    def has_background(self) -> bool:
        """A curve has none, and keeping its constant points lets the user's array be used without a copy."""
        return len(self.shape) > 1

    def holds_curves(self, images: int) -> bool:
        return images > 1 and len(self.shape) == 1

    @property
    def spacing(self) -> tuple[float, ...]:
        """The distance between neighbours along each axis."""
        return (1.0,) * len(self.shape)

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

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        return {"spacing": self.spacing}

    def view(self) -> View:
        return self._views[sum(length > 1 for length in self.shape)]

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        return {f"peak_{axis}": x for axis, x in zip("ijk", np.nonzero(mask), strict=False)}

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        return Nifti1Image(values.reshape((*self.shape, 1, 1)[:3]), np.eye(4))
