"""The geometry contract: all that selections, plots and reports ask about where voxels lie."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.utils.findings import Finding, finding
from pyrogrove.utils.writing import write_image


@finding
def coarse_grid(nodes: int, steps: tuple[int, ...]) -> str:
    return (
        f"The weights are sampled at {nodes:,} nodes, {' × '.join(map(str, steps))} voxels apart, which is as fine "
        "as their prior, and are interpolated between those."
    )


@dataclass(frozen=True, eq=False)
class View:
    """The kind of picture that suits a geometry, and what that needs.

    A "curve" and "points" have each element's `positions`; an "image" its pixels' height over their width as
    `aspect`; and a "section" of a brain that too, with the millimetres (3, 2) of a step along its axes as `steps`.
    "profiles", and "slices" of an array and of a "brain", need nothing, and a "surface" has its geometry.
    """

    kind: Literal["curve", "profiles", "points", "image", "section", "slices", "brain", "surface"]
    positions: Any = None
    aspect: float = 1.0
    steps: Any = None
    surface: Any = None


class Geometry(ABC):
    """Where the elements of a map lie. A subclass needs `positions`, `neighbours` and `view`.

    A `mask` is boolean, in the maps' shape. Its true elements are the voxels, numbered as `np.flatnonzero` lists them.
    """

    #: How the peaks in a table are given, what the sum of a lesion map measures, and what follows a length.
    peak_unit: ClassVar[str] = "as positions in the array"
    total_name: ClassVar[str] = "total intensity"
    length_unit: ClassVar[str] = ""

    @property
    def noun(self) -> tuple[str, str]:
        """What one element is called, and several."""
        return "voxel", "voxels"

    @property
    def voxel_size(self) -> str:
        """A voxel's size in words, such as "2 × 2 × 3 mm". It is empty if elements have no one size."""
        return ""

    def describe_nodes(self, nodes: int, steps: tuple[int, ...]) -> Finding:
        """Return the note that the weights are sampled at so many `nodes`, which lie `steps` voxels apart."""
        return coarse_grid(nodes, steps)

    @abstractmethod
    def positions(self) -> np.ndarray:
        """(elements, dimensions), in the units of a length scale."""

    @abstractmethod
    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        """(2, pairs) of voxels that share a face, or with `corners` that touch at all."""

    @abstractmethod
    def view(self) -> View:
        """How to draw a map."""

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        """From one voxel to all."""
        points = self.positions()[mask.ravel()]
        return np.linalg.norm(points - points[voxel], axis=1)

    def unit_groups(self, mask: np.ndarray) -> np.ndarray:
        """A number for each voxel. Those with the same number are measured in the same units."""
        return np.zeros(np.count_nonzero(mask), int)

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        """The keywords that tell `SpatialPrior.on` where a mask's voxels lie."""
        return {"coordinates": self.positions()}

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that place each voxel in a table. Those of its coordinates begin with "peak_"."""
        return {f"peak_{axis}": x for axis, x in enumerate(self.positions()[mask.ravel()].T)}

    def extent(self, voxels: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that give the size of so many voxels in physical units, if there are any."""
        return {}

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        """The `extent` of each of so many groups, given each voxel's."""
        return self.extent(np.bincount(groups, minlength=count))

    @property
    def millilitres(self) -> float | None:
        """Of one voxel, if it has a volume."""
        size = self.extent(np.ones(1)).get("volume_mm3")
        return None if size is None else float(size[0]) / 1000

    def labels(self, atlas: np.ndarray, grid: Grid, mask: np.ndarray) -> np.ndarray:
        """The labels of an atlas on `grid`, in the maps' shape."""
        if atlas.shape != mask.shape:
            raise ValueError(f"The atlas has the shape {atlas.shape}, but the images have {mask.shape}.")
        return atlas

    def overfills(self, mask: np.ndarray) -> bool:
        """Whether the mask is too large to lie within the organ."""
        return False

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        """A map as a 3-D image."""
        raise ValueError("Points at free coordinates lie on no grid, so they have no NIfTI image.")

    def file_names(self, labels: bool) -> list[str]:
        """Of the files that hold one map, with braces for its name."""
        return ["{}.nii.gz"]

    def write(self, values: np.ndarray, paths: list[Path], name: str, labels: bool) -> None:
        """One map into the `file_names`. `labels` are whole numbers that name regions."""
        image = self.to_nifti(values.astype(np.float32))
        write_image(as_labels(image) if labels else image, paths[0])


def as_labels(image: Nifti1Image) -> Nifti1Image:
    image = Nifti1Image(np.asarray(image.dataobj, np.int16), image.affine, image.header, dtype=np.int16)
    image.header.set_intent("label")
    return image


def pairs_within(pairs: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Those of the (2, pairs) of elements that are both in the mask, as voxels."""
    inside = mask.ravel()
    return (inside.cumsum() - 1)[pairs[:, inside[pairs].all(0)]]
