"""Explanations and partial dependence, as users get them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.writing import write_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """For each row, `baseline`, the sum of its map and `covariates` add up to its prediction.

    Attributes
    ----------
    baseline
        (rows,), the prediction at the reference image or row.
    maps, maps_sd
        (rows, *shape), or for a table (rows, features): what each voxel or feature adds, as its posterior mean
        and deviation.
    covariates
        (rows,), what an image model's covariates add together, lesion volume included; else zeros.
    classes
        (rows,), the class whose probability is explained, or None for a numeric outcome.
    names, space
        A table's features, or the images' geometry; the other is None.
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
        """A row for each prediction, whose numbers add up to it: by feature, by `atlas` region, or by image."""
        if self.space is None:
            if atlas is not None:
                raise ValueError("An atlas names the regions of images, and this explanation is of a table.")
            parts = pd.DataFrame(self.maps, columns=self.names)
        else:
            voxels, named = self.maps[:, self.space.mask], None if atlas is None else read_atlas(atlas)
            layers = zip(self.space.layers.items(), self.space.spans, strict=True)
            parts = pd.concat(
                [_sums(voxels[:, span], name, own, named) for (name, own), span in layers], axis=1
            )
            parts.insert(0, "covariates", self.covariates, allow_duplicates=True)
        first = {} if self.classes is None else {"class": self.classes}
        return pd.concat([pd.DataFrame(first | {"baseline": self.baseline}), parts], axis=1)

    def to_nifti(
        self, row: int, path: str | os.PathLike[str] | None = None, *, sd: bool = False
    ) -> "Nifti1Image":
        """One row's map, or with `sd` its deviation, as an image; also written to `path` if one is given."""
        image = self._images.to_nifti((self.maps_sd if sd else self.maps)[row])
        if path is not None:
            write_image(image, path)
        return image

    def to_surface(self, row: int, *, sd: bool = False) -> Any:
        """On a mesh, the same as nilearn's `SurfaceImage`."""
        return self._images.to_surface((self.maps_sd if sd else self.maps)[row])

    def to_gifti(self, row: int, *, sd: bool = False) -> dict[str, Any]:
        """On a mesh, the same as a GIFTI image for each hemisphere."""
        return self._images.to_gifti((self.maps_sd if sd else self.maps)[row])

    def write(self, row: int, stem: str | os.PathLike[str], *, sd: bool = False) -> list[Path]:
        """Write the same in the format of the training images, as `Space.write` does, and give the files."""
        return self._images.write((self.maps_sd if sd else self.maps)[row], stem)

    @property
    def _images(self) -> Space:
        if self.space is None:
            raise ValueError("This explanation is of a table, so it has no image. Use `table()`.")
        return self.space

    def plot(self, row: int = 0, *, background: Any = "auto", outcome: str = "the prediction") -> "Figure":
        """One row's map, or its largest features. `background` and `outcome` are as for `Regions.plot`."""
        from pyrogrove.analysis.plots.brains import plot_effects
        from pyrogrove.analysis.plots.features import plot_contributions

        if self.classes is not None:
            outcome = f"the probability of “{self.classes[row]}”"
        if self.space is None:
            return plot_contributions(self.names or (), self.maps[row], self.maps_sd[row], outcome)
        return plot_effects(
            self.maps[row], self.space, f"Added to {outcome}", background=background, by_volume=True
        )


def _sums(voxels: np.ndarray, image: str, space: Space, atlas: Atlas | None) -> pd.DataFrame:
    """Of one of a subject's images."""
    if atlas is None:
        return pd.DataFrame({image or "image": voxels.sum(1, float)})
    sums = pd.DataFrame(voxels.T).groupby(atlas.labels_in(space)[space.mask]).sum().T
    return sums.rename(columns=lambda label: f"{image}: " * bool(image) + atlas.name(label))


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The mean prediction over some rows, with one `feature` set to each value of `grid`.

    Attributes
    ----------
    mean, lower, upper
        (grid,): its posterior mean, and the central interval at `level`. With more than two classes they are
        (grid, classes).
    classes
        Those whose probability is given, or None for a numeric outcome.
    """

    feature: str
    grid: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    classes: np.ndarray | None

    def table(self) -> pd.DataFrame:
        """A row for each value of the grid, and each class."""
        each = 1 if self.classes is None else len(self.classes)
        columns = {"grid": self.grid.repeat(each)}
        if self.classes is not None:
            columns["class"] = np.tile(self.classes, len(self.grid))
        return pd.DataFrame(
            columns | {name: getattr(self, name).ravel() for name in ("mean", "lower", "upper")}
        )

    def plot(self) -> "Figure":
        """The curve in its band, or a point with its interval for each level of a factor."""
        from pyrogrove.analysis.plots.features import plot_dependence

        return plot_dependence(self.table(), self.feature, self.level)


def explained_classes(
    outcome: Outcome, label: Any, rows: int, predict: Callable[[], np.ndarray]
) -> np.ndarray | None:
    """For each row, the position of the class to explain; None for a numeric outcome."""
    if outcome.classes is None:
        if label is not None:
            raise ValueError("`label` picks a class, and this model predicts a number.")
        return None
    if label is None:
        return np.ones(rows, int) if len(outcome.classes) == 2 else predict().argmax(1)
    if label not in (known := outcome.classes.tolist()):
        raise ValueError(f"label must be one of {known}; got {label!r}.")
    return np.full(rows, known.index(label))
