"""CIFTI's brain models: which vertex or voxel each of a file's values belongs to."""

from dataclasses import dataclass

import numpy as np
from nibabel.cifti2 import BrainModelAxis

CORTICES = {"CIFTI_STRUCTURE_CORTEX_LEFT": "left", "CIFTI_STRUCTURE_CORTEX_RIGHT": "right"}


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """Each value has a `structure` among the `names`, and either a `vertex` in that or a `voxel`; the other is -1.

    `sizes` counts all the vertices of each structure that is a surface. `affine` and `shape` are the volume's.
    """

    names: tuple[str, ...]
    structure: np.ndarray
    vertex: np.ndarray
    voxel: np.ndarray
    sizes: dict[str, int]
    affine: np.ndarray | None
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, axis: BrainModelAxis) -> "Grayordinates":
        names, inverse = np.unique(axis.name, return_inverse=True)
        structure, vertex, voxel = (x.astype(np.int32) for x in (inverse, axis.vertex, axis.voxel))
        sizes = {str(name): int(size) for name, size in axis.nvertices.items()}
        shape = axis.volume_shape and tuple(map(int, axis.volume_shape))
        return cls(tuple(names.tolist()), structure, vertex, voxel, sizes, axis.affine, shape)

    def axis(self) -> BrainModelAxis:
        names = np.array(self.names)[self.structure]
        return BrainModelAxis(names, self.voxel, self.vertex, self.affine, self.shape, dict(self.sizes))

    def within(self, name: str) -> np.ndarray:
        """Return which values belong to one structure."""
        return self.structure == self.names.index(name)

    def described(self) -> np.ndarray:
        """Return each value's structure in words."""
        words = [
            CORTICES.get(x) or x.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").lower()
            for x in self.names
        ]
        return np.array(words)[self.structure]

    def same_volume(self, other: "Grayordinates") -> bool:
        if self.affine is None or other.affine is None:
            return False
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-3)

    def flat_voxels(self) -> np.ndarray:
        """Return the places of the voxels in the flattened volume."""
        return np.ravel_multi_index(tuple(self.voxel[self.vertex < 0].T), self.shape or (1, 1, 1))
