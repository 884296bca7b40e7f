"""A fitted masker: where the columns of a matrix of voxels lie, and how more images are read into it."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from numpy.typing import ArrayLike

from pyrogrove.datasets.geometry.grids import Frame, Grid
from pyrogrove.datasets.maskers.arrays import ArrayMasker
from pyrogrove.datasets.maskers.base import Masker
from pyrogrove.datasets.maskers.points import PointMasker
from pyrogrove.datasets.maskers.volumes import VolumeMasker
from pyrogrove.utils.findings import Finding


@dataclass(frozen=True, eq=False)
class Space:
    """Where the voxels of a model's training images lie, and how the model reads more images.

    A fitted image model keeps one as `space_`. Use it to turn a vector of voxels into an image or a file. Every
    argument after `affine` is given by keyword, and those after `notes` are internal.

    Attributes
    ----------
    mask : ndarray of bool
        The voxels in use, in the image's shape, which is (p,) for free coordinates and surfaces. Several images a
        subject lie along a first axis. The columns of a matrix of voxels follow `np.flatnonzero(mask)`.
    affine : ndarray of shape (4, 4) or None, default=None
        The map from voxel indices to millimetres. Plain arrays and surfaces have none.
    coordinates : ndarray of shape (p, d) or None, default=None
        The positions of free points.
    spacing : tuple of float
        The distance between neighbours along each axis of an image: millimetres, or 1.0 for arrays.
    notes : tuple of Finding, default=()
        Messages about the voxels that were left out, resampled or imputed.
    frame : Frame
        The space codes of the first training image, with which maps are written.
    own_geometry : object or None, default=None
        The masker of a geometry that `affine` and `coordinates` do not describe.
    means : ndarray of shape (p,) or None, default=None
        The training means that replace missing values. Without them, a missing value is an error.
    resampled : bool, default=False
        Whether images on another grid are averaged onto this one, and not refused.
    mask_given : bool, default=False
        Whether the mask came from the user, so that an array (n, p) may hold its voxels alone.
    sparse : bool, default=False
        Whether the training images were like lesion maps: never negative, and mostly zero.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove.datasets import Space
    >>> Space(np.array([[True, False], [False, True]])).unmask([3, 4])
    array([[3, 0],
           [0, 4]])
    """

    mask: np.ndarray
    affine: np.ndarray | None = None
    _: KW_ONLY
    coordinates: np.ndarray | None = None
    spacing: tuple[float, ...] = ()
    notes: tuple[Finding, ...] = ()
    frame: Frame = field(default=Frame(), repr=False)
    own_geometry: Masker | None = field(default=None, repr=False)
    means: np.ndarray | None = None
    resampled: bool = False
    mask_given: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        if not self.spacing:
            sizes = np.ones(self.mask.ndim) if self.affine is None else voxel_sizes(self.affine)
            object.__setattr__(self, "spacing", tuple(sizes.tolist()))

    @property
    def geometry(self) -> Masker:
        """Internal: the masker, which answers every question about where the voxels lie."""
        if self.own_geometry is not None:
            return self.own_geometry
        if self.coordinates is not None:
            return PointMasker(self.coordinates)
        if self.affine is not None:
            return VolumeMasker(self.mask.shape, self.affine, self.frame)
        return ArrayMasker(self.mask.shape)

    @property
    def grid(self) -> Grid:
        """Internal: the grid on which new images must lie."""
        return Grid(self.mask.shape, self.affine, self.frame)

    @property
    def layers(self) -> dict[str, "Space"]:
        """Internal: the space of each of a subject's images, by name. A lone image has the empty name."""
        return {"": self}

    @property
    def first_layer(self) -> "Space":
        """Internal: the space of a subject's first image, whose geometry all the others share."""
        return next(iter(self.layers.values()))

    @property
    def image_names(self) -> tuple[str, ...]:
        """Internal: the names of a subject's several images. It is empty if a subject has one image."""
        return tuple(filter(None, self.layers))

    @property
    def has_lesions(self) -> bool:
        """Internal: whether any of a subject's images is like a lesion map."""
        return any(layer.sparse for layer in self.layers.values())

    @property
    def description(self) -> str:
        """Internal: what the model reads, such as "1,200 voxels of 2 images (fa, md)"."""
        names = self.image_names
        images = f" of {len(names)} images ({', '.join(names)})" if names else ""
        return f"{self.mask.sum():,} {self.geometry.noun[1]}{images}"

    @property
    def spans(self) -> list[slice]:
        """Internal: the columns of each of the `layers`."""
        return [span for _, span in with_columns(self.mask.reshape(len(self.layers), -1))]

    @property
    def voxel_layers(self) -> np.ndarray:
        """Internal: the number of the layer to which each column belongs."""
        return np.concatenate([np.full(span.stop - span.start, at) for at, span in enumerate(self.spans)])

    @property
    def voxel_units(self) -> np.ndarray | float:
        """Internal: what the images' values were divided by, in each column."""
        return 1.0

    def by_layer(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Internal: split a map as the `layers` are split."""
        return dict(zip(self.layers, array if self.image_names else [array], strict=True))

    def join(self, matrices: list[np.ndarray], by_voxel: bool = True) -> np.ndarray:
        """Internal: set the layers' matrices side by side in `voxel_units`. It empties the list to free memory."""
        return matrices.pop()

    def unmask(self, values: ArrayLike) -> np.ndarray:
        """Put the values of the voxels back in the image's shape.

        Parameters
        ----------
        values : array-like of shape (..., p)
            One value for each voxel of the mask, along the last axis.

        Returns
        -------
        ndarray of shape (..., *mask.shape)
            The values, with zero outside the mask.
        """
        values, count = np.asarray(values), int(self.mask.sum())
        if values.shape[-1:] != (count,):
            raise ValueError(f"Expected one value for each of {count} voxels; got the shape {values.shape}.")
        image = np.zeros((*values.shape[:-1], *self.mask.shape), values.dtype)
        image[..., self.mask] = values
        return image

    def to_nifti(self, array: ArrayLike) -> Nifti1Image:
        """Turn a map on a grid into a NIfTI image.

        Parameters
        ----------
        array : array-like
            A map in the shape of `mask`.

        Returns
        -------
        nibabel.Nifti1Image
            A 3-D float32 image with the training images' affine, or with the identity for plain arrays. Several
            images a subject lie along a fourth axis.
        """
        return self.geometry.to_nifti(self._checked(array))

    def to_surface(self, array: ArrayLike) -> Any:
        """Turn a map on a mesh into nilearn's kind of surface image.

        Parameters
        ----------
        array : array-like
            A map in the shape of `mask`.

        Returns
        -------
        nilearn.surface.SurfaceImage
            The values at the vertices, with a column for each of a subject's several images. It cannot hold a CIFTI
            file's subcortical voxels.
        """
        return self.geometry.to_surface(self._checked(array))

    def to_gifti(self, array: ArrayLike, *, labels: bool = False) -> dict[str, Any]:
        """Turn a map on a mesh into a GIFTI image for each hemisphere.

        Parameters
        ----------
        array : array-like
            A map in the shape of `mask`.
        labels : bool, default=False
            Whether the values are whole numbers that name regions.

        Returns
        -------
        dict of nibabel.gifti.GiftiImage
            The images under "left" and "right", or under "mesh" if the mesh does not say which hemisphere it is.
        """
        return self.geometry.to_gifti(self.by_layer(self._checked(array)), labels)

    def to_cifti(self, array: ArrayLike, *, labels: bool = False) -> Any:
        """Turn a map into a CIFTI image, if the training images were CIFTI files.

        Parameters
        ----------
        array : array-like
            A map in the shape of `mask`.
        labels : bool, default=False
            Whether the values are whole numbers that name regions.

        Returns
        -------
        nibabel.Cifti2Image
            An image with the brain models of the training images.
        """
        return self.geometry.to_cifti(self.by_layer(self._checked(array)), labels)

    def write(self, array: ArrayLike, stem: str | os.PathLike[str], *, labels: bool = False) -> list[Path]:
        """Write a map in the format of the training images.

        Parameters
        ----------
        array : array-like
            A map in the shape of `mask`.
        stem : str or path-like
            A path without an ending.
        labels : bool, default=False
            Whether the values are whole numbers that name regions.

        Returns
        -------
        list of pathlib.Path
            The files written. Each of a subject's several images, and each hemisphere, has its own.
        """
        stem, masker = Path(stem), self.geometry
        written = []
        for image, values in self.by_layer(self._checked(array)).items():
            name = map_name(stem.name, image)
            paths = [stem.with_name(file) for file in masker.file_names(name, labels)]
            masker.write(values, paths, name, labels)
            written += paths
        return written

    def file_names(self, stem: str, labels: bool = False) -> list[str]:
        """Internal: the names of the files that `write` makes."""
        return [file for x in self.layers for file in self.geometry.file_names(map_name(stem, x), labels)]

    def _checked(self, array: ArrayLike) -> np.ndarray:
        array = np.asarray(array, dtype=np.float32)
        if array.shape != self.mask.shape:
            raise ValueError(f"Expected an array of shape {self.mask.shape}; got {array.shape}.")
        return array


def space_of(masker: Masker, mask: np.ndarray, **fields: Any) -> Space:
    """Return a space, with these further `fields`, whose `geometry` gives the masker back."""
    if isinstance(masker, VolumeMasker):
        fields |= {"affine": masker.affine, "frame": masker.frame}
    if isinstance(masker, PointMasker):
        fields["coordinates"] = masker.coordinates
    described = type(masker) in (ArrayMasker, PointMasker, VolumeMasker)
    return Space(mask, own_geometry=None if described else masker, **fields)


def with_columns(masks: np.ndarray) -> list[tuple[np.ndarray, slice]]:
    """Pair the mask of each of a subject's images with its columns in the joined matrix."""
    ends = np.cumsum([0, *map(np.count_nonzero, masks)]).tolist()
    return list(zip(masks, map(slice, ends[:-1], ends[1:]), strict=True))


def map_name(stem: str, image: str) -> str:
    """Return the name of one image's part of a map, in a form that is safe in a file's name."""
    return f"{stem}_{quote(image, safe='')}" if image else stem
