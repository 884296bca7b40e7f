"""A result's map in the file formats of other programs."""

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.maskers.base import as_labels
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.utils.writing import write_image


class Exports:
    """The export methods of a result that has a `space` and one map in it: a selection's mask, or regions' labels."""

    space: Space
    _are_labels: ClassVar[bool] = False

    @property
    def _map(self) -> np.ndarray:
        raise NotImplementedError

    def to_nifti(self, path: str | os.PathLike[str] | None = None) -> Nifti1Image:
        """Convert the map to a NIfTI image.

        Parameters
        ----------
        path : str or path-like, default=None
            If it is given, the image is also written to this file.

        Returns
        -------
        nibabel.Nifti1Image
            Ones and zeros for a selection, or each region's label for regions.
        """
        image = self.space.to_nifti(self._map)
        if self._are_labels:
            image = as_labels(image)
        if path is not None:
            write_image(image, path)
        return image

    def to_surface(self) -> Any:
        """Convert a map on a mesh to nilearn's surface image.

        Returns
        -------
        nilearn.surface.SurfaceImage
            The map on the mesh of the training images.
        """
        return self.space.to_surface(self._map)

    def to_gifti(self) -> dict[str, Any]:
        """Convert a map on a mesh to GIFTI images.

        Returns
        -------
        dict of str to nibabel.GiftiImage
            An image for each hemisphere, under the keys "left" and "right".
        """
        return self.space.to_gifti(self._map, labels=self._are_labels)

    def to_cifti(self) -> Any:
        """Convert the map to a CIFTI image, if the training images were CIFTI files.

        Returns
        -------
        nibabel.Cifti2Image
            The map, with the brain models of the training images.
        """
        return self.space.to_cifti(self._map, labels=self._are_labels)

    def write(self, stem: str | os.PathLike[str]) -> list[Path]:
        """Write the map in the format of the training images.

        Parameters
        ----------
        stem : str or path-like
            A path without its extension. Each hemisphere, and each of a subject's several images, has its own file.

        Returns
        -------
        list of Path
            The files that were written.
        """
        return self.space.write(self._map, stem, labels=self._are_labels)
