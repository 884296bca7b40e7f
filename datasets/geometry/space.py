"""Where the columns of a matrix of voxels lie."""

from dataclasses import dataclass, field

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from numpy.typing import ArrayLike

from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.geometry.arrays import PlainArray
from pyrogrove.datasets.geometry.base import Geometry
from pyrogrove.datasets.geometry.frames import Frame
from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.points import Points
from pyrogrove.datasets.geometry.volume import Volume


@dataclass(frozen=True, eq=False)
class Space:
    """The geometry of the images that a model was fitted to, and how to read more of them.

    The attributes after `notes` are internal.

    Attributes
    ----------
    mask
        The voxels in use: boolean, in the image's shape; (p,) for free coordinates. Columns follow
        `np.flatnonzero(mask)`.
    affine
        From voxel indices to millimetres, or None for plain arrays.
    coordinates
        (p, d) positions of free points, or None on a grid.
    spacing
        The distance between neighbours along each axis of `mask`: millimetres, or 1.0 for arrays.
    notes
        Sentences on the voxels that were left out, resampled or imputed.
    means
        (p,) training means that stand in for missing voxels, or None where those are an error.
    resampled
        Whether images on another grid are averaged onto this one, rather than refused.
    mask_given
        Whether the mask came from the user, so that an array (n, p) can stand for its voxels.
    sparse
        Whether the training images were like lesion maps: never negative, and mostly zero.
    own_geometry
        A geometry that `affine` and `coordinates` do not describe.
    frame
        The space codes of the first training image, which maps are written with.
    """

    mask: np.ndarray
    affine: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    spacing: tuple[float, ...] = ()
    notes: tuple[Finding, ...] = ()
    means: np.ndarray | None = None
    resampled: bool = False
    mask_given: bool = False
    sparse: bool = False
    own_geometry: Geometry | None = field(default=None, kw_only=True, repr=False)
    frame: Frame = field(default=Frame(), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not self.spacing:
            sizes = np.ones(self.mask.ndim) if self.affine is None else voxel_sizes(self.affine)
            object.__setattr__(self, "spacing", tuple(sizes.tolist()))

    @property
    def geometry(self) -> Geometry:
        """Internal: answers all questions on where the voxels lie, so that nothing else asks which kind it is."""
        if self.own_geometry is not None:
            return self.own_geometry
        if self.coordinates is not None:
            return Points(self.coordinates)
        shape = self.mask.shape
        return (
            PlainArray(shape, self.spacing)
            if self.affine is None
            else Volume(shape, self.spacing, self.affine, self.frame)
        )

    @property
    def grid(self) -> Grid:
        """Internal: what new images must lie on."""
        return Grid(self.mask.shape, self.affine, self.frame)

    def unmask(self, values: ArrayLike) -> np.ndarray:
        """Put (..., p) values back in the image's shape, with zero outside the mask."""
        values = np.asarray(values)
        if values.shape[-1:] != (count := int(self.mask.sum()),):
            raise ValueError(f"Expected one value for each of {count} voxels; got the shape {values.shape}.")
        image = np.zeros((*values.shape[:-1], *self.mask.shape), values.dtype)
        image[..., self.mask] = values
        return image

    def to_nifti(self, array: ArrayLike) -> Nifti1Image:
        """An array in the image's shape as a 3-D float32 image. Plain arrays get the identity affine."""
        array = np.asarray(array, dtype=np.float32)
        if array.shape != self.mask.shape:
            raise ValueError(f"Expected an array of shape {self.mask.shape}; got {array.shape}.")
        return self.geometry.to_nifti(array)
