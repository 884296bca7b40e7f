"""A triangulated surface of one or two hemispheres."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull, QhullError

#: The one part of a mesh that does not say which hemisphere it is.
UNSIDED = "mesh"
_FOLDED = 1.3  # a surface with this many times the area of its hull has sulci
_VERTICES_A_STEP = 50


@dataclass(frozen=True, eq=False)
class Mesh:
    """Parts named by their `sides`, with so many vertices each (`sizes`), end to end in all the arrays.

    `cortex` is false on the medial wall. `inflated` holds other coordinates to draw on, if the mesh came with any.
    """

    sides: tuple[str, ...]
    sizes: tuple[int, ...]
    coordinates: np.ndarray
    faces: np.ndarray
    cortex: np.ndarray
    inflated: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Mesh"]) -> "Mesh":
        starts = np.cumsum([0, *(len(part.cortex) for part in parts)])
        inflated = [part.inflated for part in parts if part.inflated is not None]
        faces = [part.faces + start for part, start in zip(parts, starts, strict=False)]
        return cls(
            tuple(side for part in parts for side in part.sides),
            tuple(size for part in parts for size in part.sizes),
            np.concatenate([part.coordinates for part in parts]),
            np.concatenate(faces, dtype=np.int32),
            np.concatenate([part.cortex for part in parts]),
            np.concatenate(inflated) if len(inflated) == len(parts) else None,
        )

    def __str__(self) -> str:
        sides = ["" if side == UNSIDED else f" {side}" for side in self.sides]
        counts = (f"{size:,}{side}" for side, size in zip(sides, self.sizes, strict=True))
        return f"{' and '.join(counts)} vertices"

    def spans(self) -> Iterator[tuple[str, slice]]:
        for side, size, end in zip(self.sides, self.sizes, np.cumsum(self.sizes).tolist(), strict=True):
            yield side, slice(end - size, end)

    def part(self, side: str) -> "Mesh":
        span = dict(self.spans())[side]
        faces = self.faces[(self.faces[:, 0] >= span.start) & (self.faces[:, 0] < span.stop)] - span.start
        inflated = None if self.inflated is None else self.inflated[span]
        return Mesh(
            (side,), (span.stop - span.start,), self.coordinates[span], faces, self.cortex[span], inflated
        )

    def links(self) -> sparse.csr_array:
        """Return the adjacency matrix of the vertices."""
        ends, count = (self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()), len(self.cortex)
        edges = sparse.csr_array((np.ones(self.faces.size), ends), (count, count))
        return (edges + edges.T > 0).astype(np.float32)

    def normals(self, coordinates: np.ndarray) -> np.ndarray:
        """Return each face's normal, whose length is the face's area."""
        first, second, third = coordinates[self.faces.T].astype(float)
        return np.cross(second - first, third - first) / 2

    def areas(self) -> np.ndarray:
        """Return each vertex's area, which is a third of that of its faces."""
        sizes = np.linalg.norm(self.normals(self.coordinates), axis=1)
        return np.bincount(self.faces.ravel(), sizes.repeat(3) / 3, len(self.cortex))

    def is_folded(self) -> bool:
        """Return whether the surface has sulci."""
        try:
            return bool(self.areas().sum() > _FOLDED * ConvexHull(self.coordinates).area)
        except QhullError:  # it is flat
            return False

    def unfolded(self) -> np.ndarray:
        """Return coordinates in which no sulcus hides anything: the mesh's own inflated ones, or smoothed ones."""
        if self.inflated is not None:
            return self.inflated
        step, coordinates = self.links() + sparse.eye_array(len(self.cortex)), self.coordinates
        step = sparse.diags_array(1 / step.sum(1)) @ step
        for _ in range(len(self.cortex) // _VERTICES_A_STEP if self.is_folded() else 0):
            coordinates = step @ coordinates
        return coordinates

    def to_nilearn(self) -> Any:
        """Return nilearn's kind of mesh, in which a part of no side is called the left."""
        from nilearn.surface import InMemoryMesh, PolyMesh  # it is slow to import

        parts = {"right" if side == "right" else "left": self.part(side) for side in self.sides}
        return PolyMesh(**{side: InMemoryMesh(part.coordinates, part.faces) for side, part in parts.items()})
