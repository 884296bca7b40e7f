"""The masker of points at free coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pyrogrove.datasets.maskers.base import Masker, Settings, View, pairs_within
from pyrogrove.datasets.maskers.sources import Arrays, Source, holds_files

_CORNER = 1.8  # points touch within this many typical spacings, as a grid's diagonals do


@dataclass(frozen=True, eq=False)
class PointMasker(Masker):
    """Points at `coordinates` (p, d). Each has as many nearest neighbours as it would have on a grid."""

    coordinates: np.ndarray

    @classmethod
    def recognises(cls, X: Any, settings: Settings) -> bool:
        return settings.coordinates is not None

    @classmethod
    def open(cls, X: Any, settings: Settings) -> tuple[Masker, Source]:
        """`coordinates` may also be a masker of the user's own, which is then used as it is."""
        masker = settings.coordinates
        if not isinstance(masker, Masker):
            points = np.array(masker, dtype=float)
            masker = cls(points[:, None] if points.ndim == 1 else points)
        points = masker.positions()
        expected = f"With `coordinates` (p, d), X must be an array (n, p); got {points.shape} and"
        if holds_files(X):
            raise ValueError(f"{expected} image files.")
        source = Arrays(X, settings.voxel_mm)
        if points.ndim != 2 or not points.size or source.grid.shape != points.shape[:1]:
            raise ValueError(f"{expected} {(len(source), *source.grid.shape)}.")
        if not np.isfinite(points).all():
            raise ValueError(f"Row {np.argwhere(~np.isfinite(points))[0, 0]} of `coordinates` is not finite.")
        return masker, source

    def positions(self) -> np.ndarray:
        return self.coordinates

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        count, dimensions = self.coordinates.shape
        distance, nearest = KDTree(self.coordinates).query(self.coordinates, min(count, 2 * dimensions + 1))
        if corners:
            reach = _CORNER * np.median(distance[:, -1])
            return KDTree(self.coordinates[mask]).query_pairs(reach, output_type="ndarray").T
        return pairs_within(np.stack([np.arange(count).repeat(nearest.shape[1]), nearest.ravel()]), mask)

    def view(self) -> View:
        return "curve" if self.coordinates.shape[1] == 1 else "points"
