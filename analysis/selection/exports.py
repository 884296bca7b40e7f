"""A map on a surface in other programs' formats."""

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pyrogrove.datasets.geometry.space import Space


class Exports:
    """For a result that has a `space`, and one map in it."""

    space: Space
    _are_labels: ClassVar[bool] = False

    @property
    def _map(self) -> np.ndarray:
        raise NotImplementedError

    def to_surface(self) -> Any:
        """On a mesh: as nilearn's `SurfaceImage`."""
        return self.space.to_surface(self._map)

    def to_gifti(self) -> dict[str, Any]:
        """On a mesh: as a GIFTI image for each hemisphere, under "left" and "right"."""
        return self.space.to_gifti(self._map, labels=self._are_labels)

    def to_cifti(self) -> Any:
        """As a CIFTI image, with the brain models of the training images."""
        return self.space.to_cifti(self._map, labels=self._are_labels)

    def write(self, stem: str | os.PathLike[str]) -> list[Path]:
        """Write it in the format of the training images, as `Space.write` does, and give the files."""
        return self.space.write(self._map, stem, labels=self._are_labels)
