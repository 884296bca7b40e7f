"""Where the columns of a matrix of voxels lie."""

from dataclasses import dataclass

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from numpy.typing import ArrayLike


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
    """

    mask: np.ndarray
    affine: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    spacing: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    means: np.ndarray | None = None
    resampled: bool = False
    mask_given: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        if not self.spacing:
            sizes = np.ones(self.mask.ndim) if self.affine is None else voxel_sizes(self.affine)
            object.__setattr__(self, "spacing", tuple(sizes.tolist()))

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
        if self.coordinates is not None:
            raise ValueError("Points at free coordinates lie on no grid, so they have no NIfTI image.")
        if array.shape != self.mask.shape:
            raise ValueError(f"Expected an array of shape {self.mask.shape}; got {array.shape}.")
        volume = array.reshape((*array.shape, 1, 1)[:3])
        image = Nifti1Image(volume, np.eye(4) if self.affine is None else self.affine)
        if self.affine is not None:
            image.header.set_xyzt_units("mm")
        return image
