"""Explanations and partial dependence, as users get them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.writing import write_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The result of `explain`: what each voxel or feature adds to each row's prediction.

    For each row, the `baseline`, the sum of its map, and `covariates` add up to its prediction. Images are explained by
    integrated gradients, and tables by Shapley values.

    Attributes
    ----------
    baseline : ndarray of shape (n_rows,)
        The prediction at the reference image, or at the typical row of a table.
    maps : ndarray of shape (n_rows, *image_shape) or (n_rows, n_features)
        The posterior mean of what each voxel or feature adds.
    maps_sd : ndarray, in the shape of `maps`
        The posterior standard deviation of what each voxel or feature adds.
    covariates : ndarray of shape (n_rows,)
        What an image model's covariates add together, including lesion volume. For a table it is zero.
    classes : ndarray of shape (n_rows,) or None
        The class whose probability is explained, or None for a numeric outcome.
    names : tuple of str or None
        The names of a table's features, or None for images.
    space : Space or None
        The geometry of the images, or None for a table.
    """

    baseline: np.ndarray
    maps: np.ndarray
    maps_sd: np.ndarray
    covariates: np.ndarray
    classes: np.ndarray | None
    names: tuple[str, ...] | None = None
    space: Space | None = None

    def __repr__(self) -> str:
        return f"<Explanation of {len(self.maps):,} predictions, in maps of shape {self.maps.shape[1:]}>"

    def table(self, atlas: Any = None) -> pd.DataFrame:
        """Break each prediction down into parts that add up to it.

        Parameters
        ----------
        atlas : path, image, array, tuple or nilearn atlas, default=None
            For images, an atlas within whose regions the voxels are summed, in any form that `Selection.table` takes.
            By default, each whole image is summed.

        Returns
        -------
        DataFrame
            One row for each prediction, with the explained `class` if there is one, the `baseline`, an image model's
            `covariates`, and a column for each feature, atlas region or image.
        """
        if self.space is None:
            if atlas is not None:
                raise ValueError("An atlas names the regions of images, and this explanation is of a table.")
            parts = pd.DataFrame(self.maps, columns=self.names)
        else:
            voxels, named = self.maps[:, self.space.mask], None if atlas is None else read_atlas(atlas)
            layers = zip(self.space.layers.items(), self.space.spans, strict=True)
            sums = [_sums(voxels[:, span], name, own, named) for (name, own), span in layers]
            parts = pd.concat(sums, axis=1)
            parts.insert(0, "covariates", self.covariates, allow_duplicates=True)
        first = {} if self.classes is None else {"class": self.classes}
        return pd.concat([pd.DataFrame(first | {"baseline": self.baseline}), parts], axis=1)

    def to_nifti(
        self, row: int, path: str | os.PathLike[str] | None = None, *, sd: bool = False
    ) -> Nifti1Image:
        """Convert one row's map to a NIfTI image.

        Parameters
        ----------
        row : int
            The position of the row among those that were explained.
        path : str or path-like, default=None
            If it is given, the image is also written to this file.
        sd : bool, default=False
            Whether to give the map's posterior standard deviation instead of its posterior mean.

        Returns
        -------
        nibabel.Nifti1Image
            The map, on the grid of the model's voxels.
        """
        image = self._images.to_nifti((self.maps_sd if sd else self.maps)[row])
        if path is not None:
            write_image(image, path)
        return image

    def to_surface(self, row: int, *, sd: bool = False) -> Any:
        """Convert one row's map on a mesh to nilearn's surface image.

        Parameters
        ----------
        row : int
            The position of the row among those that were explained.
        sd : bool, default=False
            Whether to give the map's posterior standard deviation instead of its posterior mean.

        Returns
        -------
        nilearn.surface.SurfaceImage
            The map on the mesh of the training images.
        """
        return self._images.to_surface((self.maps_sd if sd else self.maps)[row])

    def to_gifti(self, row: int, *, sd: bool = False) -> dict[str, Any]:
        """Convert one row's map on a mesh to GIFTI images.

        Parameters
        ----------
        row : int
            The position of the row among those that were explained.
        sd : bool, default=False
            Whether to give the map's posterior standard deviation instead of its posterior mean.

        Returns
        -------
        dict of str to nibabel.GiftiImage
            An image for each hemisphere, under the keys "left" and "right".
        """
        return self._images.to_gifti((self.maps_sd if sd else self.maps)[row])

    def write(self, row: int, stem: str | os.PathLike[str], *, sd: bool = False) -> list[Path]:
        """Write one row's map in the format of the training images.

        Parameters
        ----------
        row : int
            The position of the row among those that were explained.
        stem : str or path-like
            A path without its extension, as for `Space.write`.
        sd : bool, default=False
            Whether to give the map's posterior standard deviation instead of its posterior mean.

        Returns
        -------
        list of Path
            The files that were written.
        """
        return self._images.write((self.maps_sd if sd else self.maps)[row], stem)

    @property
    def _images(self) -> Space:
        if self.space is None:
            raise ValueError("This explanation is of a table, so it has no image. Use `table()`.")
        return self.space

    def plot(self, row: int = 0, *, background: Any = "auto", outcome: str = "the prediction") -> "Figure":
        """Plot one row's map, or the features that add most to its prediction.

        Parameters
        ----------
        row : int, default=0
            The position of the row among those that were explained.
        background : image, path, "auto" or None, default="auto"
            The anatomical image on which a brain is drawn, as for `Regions.plot`.
        outcome : str, default="the prediction"
            The outcome's name, for the colour bar or axis. A classifier names the explained class instead.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, whose `savefig` writes PDF, SVG or PNG.
        """
        from pyrogrove.analysis.plots.brains import plot_effects
        from pyrogrove.analysis.plots.features import plot_contributions

        if self.classes is not None:
            outcome = f"the probability of “{self.classes[row]}”"
        if self.space is None:
            return plot_contributions(self.names or (), self.maps[row], self.maps_sd[row], outcome)
        unit = f"Added to {outcome}"
        return plot_effects(self.maps[row], self.space, unit, background=background, by_volume=True)


def _sums(voxels: np.ndarray, image: str, space: Space, atlas: Atlas | None) -> pd.DataFrame:
    """Sum the maps of one of a subject's images within each atlas region, or over the whole image."""
    if atlas is None:
        return pd.DataFrame({image or "image": voxels.sum(1, float)})
    sums = pd.DataFrame(voxels.T).groupby(atlas.labels_in(space)[space.mask]).sum().T
    return sums.rename(columns=lambda label: f"{image}: {atlas.name(label)}" if image else atlas.name(label))


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The result of `partial_dependence`: the mean prediction over some rows, as one feature is varied.

    Attributes
    ----------
    feature : str
        The name of the feature.
    grid : ndarray of shape (n_values,)
        The values, or the levels of a factor, to which the feature was set.
    mean : ndarray of shape (n_values,) or (n_values, n_classes)
        The posterior mean of the mean prediction at each value. It has a second axis with more than two classes.
    lower, upper : ndarray, in the shape of `mean`
        The bounds of the central credible interval.
    level : float
        The level of that interval.
    classes : ndarray or None
        The classes whose probability is given, or None for a numeric outcome.
    """

    feature: str
    grid: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    classes: np.ndarray | None

    def table(self) -> pd.DataFrame:
        """List the partial dependence.

        Returns
        -------
        DataFrame
            One row for each value of the `grid` and each `class`, with the columns `mean`, `lower` and `upper`.
        """
        each = 1 if self.classes is None else len(self.classes)
        columns = {"grid": self.grid.repeat(each)}
        if self.classes is not None:
            columns["class"] = np.tile(self.classes, len(self.grid))
        columns |= {"mean": self.mean.ravel(), "lower": self.lower.ravel(), "upper": self.upper.ravel()}
        return pd.DataFrame(columns)

    def plot(self) -> "Figure":
        """Plot the curve with its credible band, or a point with its interval for each level of a factor.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, whose `savefig` writes PDF, SVG or PNG.
        """
        from pyrogrove.analysis.plots.features import plot_dependence

        return plot_dependence(self.table(), self.feature, self.level)


def explained_classes(
    outcome: Outcome, label: Any, rows: int, predict: Callable[[], np.ndarray]
) -> np.ndarray | None:
    """Return the position of the class to explain for each row, or None for a numeric outcome."""
    if outcome.classes is None:
        if label is not None:
            raise ValueError("`label` picks a class, and this model predicts a number.")
        return None
    if label is None:
        return np.ones(rows, int) if len(outcome.classes) == 2 else predict().argmax(1)
    if label not in (known := outcome.classes.tolist()):
        raise ValueError(f"label must be one of {known}; got {label!r}.")
    return np.full(rows, known.index(label))
