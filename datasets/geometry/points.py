"""Points at free coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pyrogrove.datasets.geometry.base import Geometry, View, pairs_within

_CORNER = 1.8  # points touch within this many typical spacings, as a grid's diagonals do


@dataclass(frozen=True, eq=False)
class Points(Geometry):
    """`coordinates` (p, d). Each point's neighbours are as many of the nearest as it would have on a grid."""

    coordinates: np.ndarray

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
        return View("curve" if self.coordinates.shape[1] == 1 else "points", self.coordinates)
