"""Where the columns of a matrix of voxels lie."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from numpy.typing import ArrayLike

from pyrogrove.datasets.geometry import surface_maps
from pyrogrove.datasets.geometry.arrays import PlainArray
from pyrogrove.datasets.geometry.base import Geometry
from pyrogrove.datasets.geometry.frames import Frame
from pyrogrove.datasets.geometry.grids import Grid
from pyrogrove.datasets.geometry.points import Points
from pyrogrove.datasets.geometry.surface import Surface
from pyrogrove.datasets.geometry.volume import Volume
from pyrogrove.utils.findings import Finding


@dataclass(frozen=True, eq=False)
class Space:
    """The geometry of the images that a model was fitted to, and how to read more of them.

    The attributes after `notes` are internal.

    Attributes
    ----------
    mask
        The voxels in use: boolean, in the image's shape; (p,) for free coordinates and surfaces; with several images a
        subject, after an axis of those. Columns follow `np.flatnonzero(mask)`.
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
        surface = self.own_geometry if isinstance(self.own_geometry, Surface) else None
        return Grid(self.mask.shape, self.affine, self.frame, surface)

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
    def layers(self) -> dict[str, "Space"]:
        """Internal: the space of each of a subject's images, by name. A lone image has the empty name."""
        return {"": self}

    def by_layer(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Internal: a map, split as the `layers` are."""
        return {"": array}

    @property
    def spans(self) -> list[slice]:
        """Internal: the columns of each of the `layers`."""
        return [slice(0, int(self.mask.sum()))]

    @property
    def voxel_layers(self) -> np.ndarray:
        """Internal: each column's place among the `layers`."""
        return np.concatenate([np.full(span.stop - span.start, at) for at, span in enumerate(self.spans)])

    @property
    def voxel_units(self) -> np.ndarray | float:
        """Internal: what the images' values were divided by, in each column."""
        return 1.0

    def unmask(self, values: ArrayLike) -> np.ndarray:
        """Put (..., p) values back in the image's shape, with zero outside the mask."""
        values = np.asarray(values)
        if values.shape[-1:] != (count := int(self.mask.sum()),):
            raise ValueError(f"Expected one value for each of {count} voxels; got the shape {values.shape}.")
        image = np.zeros((*values.shape[:-1], *self.mask.shape), values.dtype)
        image[..., self.mask] = values
        return image

    def to_nifti(self, array: ArrayLike) -> Nifti1Image:
        """An array in the image's shape as a 3-D float32 image. Plain arrays get the identity affine.

        Several images a subject lie along a fourth axis.
        """
        return self.geometry.to_nifti(self._checked(array))

    def to_surface(self, array: ArrayLike) -> Any:
        """A map on a mesh as nilearn's `SurfaceImage`, with a column for each of several images and no voxels."""
        from nilearn.surface import SurfaceImage

        mesh, sides = self._surface.mesh.to_nilearn(), self._surface.on_vertices(self._checked(array))
        return SurfaceImage(mesh, {side: x.T for side, x in zip(mesh.parts, sides.values(), strict=True)})

    def to_gifti(self, array: ArrayLike, *, labels: bool = False) -> dict[str, Any]:
        """A map on a mesh as a GIFTI image for each hemisphere. `labels` are whole numbers that name regions."""
        sides = self._surface.on_vertices(self._checked(array))
        return {side: surface_maps.gifti_of(side, self.by_layer(x), labels) for side, x in sides.items()}

    def to_cifti(self, array: ArrayLike, *, labels: bool = False) -> Any:
        """A map as a CIFTI image with the brain models of the training images."""
        if (listed := self._surface.grayordinates) is None:
            raise ValueError(
                "The training images were not CIFTI files, so they have no brain models. Use `to_gifti`."
            )
        return surface_maps.cifti_of(listed, self.by_layer(self._checked(array)), labels)

    def write(self, array: ArrayLike, stem: str | os.PathLike[str], *, labels: bool = False) -> list[Path]:
        """Write a map in the format of the training images, and give the files.

        `stem` is a path without an ending. Each of several images a subject, and each hemisphere, has its own file.
        """
        stem, written, maps = Path(stem), [], self.by_layer(self._checked(array))
        for name, layer in self.layers.items():
            paths = [stem.with_name(file) for file in layer.file_names(map_name(stem.name, name), labels)]
            layer.geometry.write(maps[name], paths, map_name(stem.name, name), labels)
            written += paths
        return written

    def file_names(self, stem: str, labels: bool = False) -> list[str]:
        """Internal: those that `write` uses."""
        each = ((map_name(stem, name), layer.geometry) for name, layer in self.layers.items())
        return [file.format(own) for own, geometry in each for file in geometry.file_names(labels)]

    @property
    def _surface(self) -> Surface:
        if not isinstance(self.own_geometry, Surface):
            raise ValueError("These maps lie on no mesh. Use `to_nifti`, or fit with `mesh`.")
        return self.own_geometry

    def _checked(self, array: ArrayLike) -> np.ndarray:
        array = np.asarray(array, dtype=np.float32)
        if array.shape != self.mask.shape:
            raise ValueError(f"Expected an array of shape {self.mask.shape}; got {array.shape}.")
        return array


def map_name(stem: str, image: str) -> str:
    """Of one image's part of a map, as a file can be called."""
    return f"{stem}_{quote(image, safe='')}" if image else stem
