"""Where the voxels lie, as nodes of a box whose axes a product kernel treats one at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

#: The most nodes that one axis may have, by the number of axes. Finer positions move to the nearest node.
_MOST_NODES = {1: 512, 2: 256, 3: 64}
#: Up to so many free points are decomposed together, exactly where they lie.
_FEW_POINTS = 1024
#: A basis holds a table whose size is the square of the number of curves.
_MOST_CURVES = 1000


@dataclass(frozen=True)
class Lattice:
    """A box of nodes, and the node of each voxel.

    Attributes
    ----------
    axes
        Node positions of each axis, (nodes, coordinates), about the image's centre. An axis of a grid has
        one coordinate; a few free points form a single axis that has them all.
    index
        Each voxel's position in the flattened box.
    spacing
        The typical distance between neighbouring voxels.
    radius
        Half the length of the image's longest side.
    resolution
        The distance between nodes where voxels were moved to them, else 0.
    curves
        Whether the first axis only numbers curves, on which a field is independent.
    """

    axes: tuple[np.ndarray, ...]
    index: np.ndarray
    spacing: float
    radius: float
    resolution: float = 0.0
    curves: bool = False

    @classmethod
    def of(cls, mask: Any, spacing: tuple[float, ...] | None, coordinates: Any, curves: bool) -> "Lattice":
        """Make the lattice of the layout that `SpatialPrior.on` was given."""
        if coordinates is not None:
            return cls.from_coordinates(np.asarray(coordinates, dtype=float))
        if not 1 <= np.ndim(mask) <= 3:
            raise ValueError("Give a boolean array of one to three axes as `mask`, or else `coordinates`.")
        mask = np.asarray(mask, dtype=bool)
        return cls.from_curves(mask) if curves else cls.from_mask(mask, spacing)

    @classmethod
    def from_mask(cls, mask: np.ndarray, spacing: tuple[float, ...] | None = None) -> "Lattice":
        """Make the bounding box of a mask's true voxels, which are `spacing` apart along each axis."""
        step = np.ones(mask.ndim) if spacing is None else np.asarray(spacing, dtype=float)
        half = (np.array(mask.shape) - 1) / 2
        points = (np.argwhere(mask) - half) * step
        typical = float(np.exp(np.log(step[half > 0] if half.any() else step).mean()))
        return cls._snapped(points, typical, float((half * step).max()), _MOST_NODES[1])

    @classmethod
    def from_curves(cls, mask: np.ndarray) -> "Lattice":
        """Make the lattice of curves that run along a mask's last axis, with their nodes one unit apart."""
        line = cls.from_mask(np.ones(mask.shape[-1], bool))
        rows, nodes = np.nonzero(mask.reshape(-1, mask.shape[-1]))
        used, curve = np.unique(rows, return_inverse=True)
        if len(used) > _MOST_CURVES:
            raise ValueError(
                f"There are {len(used):,} curves a subject, and at most {_MOST_CURVES:,} can be fitted. The nodes "
                "of a curve must lie along the last axis. If these are pictures, fit with `profiles=False`."
            )
        index = curve * len(line.axes[0]) + line.index[nodes]
        if len(used) == 1:
            return replace(line, index=index)
        return replace(line, axes=(np.arange(len(used))[:, None], *line.axes), index=index, curves=True)

    @property
    def smooth_axes(self) -> tuple[np.ndarray, ...]:
        """The axes along which a kernel acts."""
        return self.axes[self.curves :]

    @property
    def separate(self) -> int:
        """The number of independent copies of those axes."""
        return len(self.axes[0]) if self.curves else 1

    @classmethod
    def from_coordinates(cls, coordinates: np.ndarray) -> "Lattice":
        """Make the lattice of free points (p, d) in one to three dimensions."""
        if coordinates.ndim != 2 or coordinates.shape[1] not in _MOST_NODES:
            raise ValueError(
                f"coordinates must be (p, d) with d from 1 to 3; got the shape {coordinates.shape}."
            )
        points = coordinates - (coordinates.min(0) + coordinates.max(0)) / 2
        distinct = np.unique(points, axis=0)
        if len(distinct) < 2:
            raise ValueError("The coordinates must hold at least two different points.")
        spacing = float(np.median(KDTree(distinct).query(distinct, 2)[0][:, 1]))
        radius = float(points.max())
        box = np.prod([float(len(np.unique(column))) for column in points.T])
        if box <= 8 * len(points):  # the points fill a grid
            return cls._snapped(points, spacing, radius, _MOST_NODES[1])
        if len(points) <= _FEW_POINTS:
            return cls((points,), np.arange(len(points)), spacing, radius)
        return cls._snapped(points, spacing, radius, _MOST_NODES[points.shape[1]])

    @classmethod
    def _snapped(cls, points: np.ndarray, spacing: float, radius: float, most: int) -> "Lattice":
        axes: list[np.ndarray] = []
        nodes, resolution = [], 0.0
        for column in points.T:
            if len(np.unique(column)) > most:
                resolution = 2 * radius / (most - 1)
                column = np.round((column + radius) / resolution) * resolution - radius
            positions, node = np.unique(column, return_inverse=True)
            if len(positions) > 1 or (len(points) == 1 and not axes):  # a single slice has no third axis
                axes.append(positions[:, None])
                nodes.append(node)
        index = np.ravel_multi_index(nodes, [len(axis) for axis in axes])
        return cls(tuple(axes), index, spacing, radius or spacing, resolution)
