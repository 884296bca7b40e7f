"""The masker contract: everything that depends on where the elements of an image lie.

To add a geometry, subclass the base class here in a module of its own, and list it in `choice.MASKERS`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.images.files import is_image, open_image
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.given_masks import Mask, binarise, on_grid
from pyrogrove.datasets.maskers.sources import Arrays, Source, holds_files
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.writing import write_image

#: The kinds of picture. A "section" is one slice of a brain, and "slices" are those of a plain array.
View = Literal["curve", "profiles", "points", "image", "section", "slices", "brain", "surface"]
_NO_MESH = "These maps lie on no mesh. Use `to_nifti`, or fit with `mesh`."


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The arguments of an estimator that decide how its images are read."""

    mask: Any = None
    coordinates: Any = None
    voxel_mm: float | None = None
    mesh: Any = None
    impute: bool = False
    profiles: bool | str = "auto"

    def __post_init__(self) -> None:
        profiles, size = self.profiles, self.voxel_mm
        if not (profiles == "auto" if isinstance(profiles, str) else isinstance(profiles, bool | np.bool_)):
            raise ValueError(f"profiles must be 'auto', True or False; got {profiles!r}.")
        if size is not None and not (isinstance(size, Real) and 0 < size < math.inf):
            raise ValueError(f"voxel_mm must be a positive number of millimetres; got {size!r}.")
        if self.mask is not None and self.coordinates is not None:
            raise ValueError("Give either `mask` or `coordinates`, not both.")


class Masker(ABC):
    """Reads the images of one geometry, and answers every question about where their elements lie.

    A subclass needs `positions`, `neighbours` and `view`, and an instance of it can then be given as `coordinates`.
    To be chosen from the data, it also needs `recognises` and `open`. The other methods have defaults for arrays.

    A `mask` is boolean, in the maps' shape. Its true elements are the voxels, numbered as `np.flatnonzero` lists them.
    """

    #: The words for how a table gives peaks, for what the sum of a lesion map measures, and for the unit of a length.
    peak_unit: ClassVar[str] = "as positions in the array"
    total_name: ClassVar[str] = "total intensity"
    length_unit: ClassVar[str] = ""
    #: The share of non-zero values below which images count as lesion maps. Drawings are mostly zero too.
    sparse_share: ClassVar[float] = 0.1
    #: Whether arrays that are read once for many fits must carry this masker, because their shape does not show it.
    stacks_arrays: ClassVar[bool] = False

    # Reading and masking

    @classmethod
    def recognises(cls, X: Any, settings: Settings) -> bool:
        """Return whether training images, in the form that `as_items` gives them, have this geometry."""
        return False

    @classmethod
    def open(cls, X: Any, settings: Settings) -> tuple["Masker", Source]:
        """Return the masker of training images that this class recognises, and the images, not yet read."""
        raise NotImplementedError

    def open_beside(self, X: Any, first: Source, settings: Settings) -> Source:
        """Open a further image of each training subject, which must lie where the `first` does."""
        return self.open_new(X, first.grid, resample=False)

    def open_new(self, X: Any, grid: Grid, *, resample: bool) -> Source:
        """Open images for a model that was fitted on `grid`."""
        if holds_files(X):
            raise ValueError(
                f"The model is fitted on arrays, so give it an array (n, {grid}), not image files."
            )
        return Arrays(X)

    def open_mask(self, mask: Any) -> Mask:
        """Read the user's mask as it is stored."""
        file = open_image(mask, "the mask") if is_image(mask) else None
        values = file.only_volume() if file else np.asarray(mask)
        if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 3:
            raise ValueError("mask must be an image, its path, or a boolean array of one to three axes.")
        return binarise(values, file.name if file else "the mask", on_grid, file)

    def place_mask(self, mask: Mask, source: Source) -> tuple[np.ndarray, tuple[Finding, ...]]:
        """Return the user's mask in the maps' shape, and the notes on it. An array may hold its voxels alone."""
        inside = mask.inside
        if source.grid.shape not in (inside.shape, (inside.sum(),)):
            raise ValueError(
                f"X has the shape {(len(source), *source.grid.shape)}, but with this mask it must hold n images "
                f"of shape {inside.shape}, or n rows of the mask's {inside.sum()} voxels."
            )
        return inside, mask.report()

    @property
    def has_background(self) -> bool:
        """Whether an automatic mask leaves out the voxels that are constant, or zero in nearly every image."""
        return True

    def excluded(self) -> dict[Callable[[int], Finding], np.ndarray]:
        """Return the elements that no automatic mask takes, each kind under the message that counts it."""
        return {}

    def holds_curves(self, images: int) -> bool:
        """Return whether so many `images` a subject make several curves, of which some may be missing."""
        return False

    def atlas_labels(self, atlas: Atlas, mask: np.ndarray) -> np.ndarray:
        """Return the labels of an atlas in the maps' shape."""
        if atlas.files:
            raise ValueError(
                f"{atlas.source} labels a surface, but the images are not of that kind. Give an atlas of a volume."
            )
        if atlas.labels.shape != mask.shape:
            raise ValueError(
                f"The atlas has the shape {atlas.labels.shape}, but the images have {mask.shape}."
            )
        return atlas.labels

    # Where the elements lie

    @abstractmethod
    def positions(self) -> np.ndarray:
        """Return the positions (elements, dimensions), in the units of a length scale."""

    @abstractmethod
    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        """Return the pairs (2, pairs) of voxels that share a face, or with `corners` that touch at all."""

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        """Return the distance from one voxel to each voxel."""
        points = self.positions()[mask.ravel()]
        return np.linalg.norm(points - points[voxel], axis=1)

    def unit_groups(self, mask: np.ndarray) -> np.ndarray:
        """Return a number for each voxel. Voxels with the same number are measured in the same units."""
        return np.zeros(np.count_nonzero(mask), int)

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        """Return the keywords that tell `SpatialPrior.on` where a mask's voxels lie."""
        return {"coordinates": self.positions()}

    # Tables, reports and plots

    @abstractmethod
    def view(self) -> View:
        """Return the kind of picture that suits a map."""

    @property
    def noun(self) -> tuple[str, str]:
        """What an element is called, in the singular and the plural."""
        return "voxel", "voxels"

    @property
    def voxel_size(self) -> str:
        """A voxel's size in words, such as "2 × 2 × 3 mm". It is empty if elements have no one size."""
        return ""

    @property
    def millilitres(self) -> float | None:
        """The volume of one voxel, or None if it has none."""
        return None

    def describe_nodes(self, nodes: int, steps: tuple[int, ...]) -> Finding:
        """Return the note that the weights are sampled at so many `nodes`, which lie `steps` voxels apart."""
        return messages.coarse_grid(nodes, steps)

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns that place each voxel in a table. The names of its coordinates begin with "peak_"."""
        return {f"peak_{axis}": x for axis, x in enumerate(self.positions()[mask.ravel()].T)}

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        """Return the columns that give the physical size of each of `count` groups, given each voxel's group."""
        return {}

    def overfills(self, mask: np.ndarray) -> bool:
        """Return whether the mask is too large to lie within the organ."""
        return False

    # Export. `labels` says that the values are whole numbers that name regions.

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        """Return a map as a 3-D image."""
        raise ValueError("Points at free coordinates lie on no grid, so they have no NIfTI image.")

    def to_surface(self, values: np.ndarray) -> Any:
        """Return a map, or several along a first axis, as nilearn's `SurfaceImage`."""
        raise ValueError(_NO_MESH)

    def to_gifti(self, maps: Mapping[str, np.ndarray], labels: bool) -> dict[str, Any]:
        """Return named maps as a GIFTI image for each hemisphere."""
        raise ValueError(_NO_MESH)

    def to_cifti(self, maps: Mapping[str, np.ndarray], labels: bool) -> Any:
        """Return named maps as a CIFTI image."""
        raise ValueError(_NO_MESH)

    def file_names(self, name: str, labels: bool) -> list[str]:
        """Return the names of the files that hold the map called `name`."""
        return [f"{name}.nii.gz"]

    def write(self, values: np.ndarray, paths: list[Path], name: str, labels: bool) -> None:
        """Write one map to `paths`, which end in its `file_names`."""
        image = self.to_nifti(values)
        write_image(as_labels(image) if labels else image, paths[0])


def as_labels(image: Nifti1Image) -> Nifti1Image:
    """Return the image with whole numbers, and with a header that marks them as labels."""
    image = Nifti1Image(np.asarray(image.dataobj, np.int16), image.affine, image.header, dtype=np.int16)
    image.header.set_intent("label")
    return image


def pairs_within(pairs: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return those (2, pairs) of elements that are both in the mask, numbered as its voxels."""
    inside = mask.ravel()
    return (inside.cumsum() - 1)[pairs[:, inside[pairs].all(0)]]
