"""Selected voxels, with the evidence for them."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.regions import atlas_table, cluster_table
from pyrogrove.datasets.space import Space
from pyrogrove.datasets.writing import write_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """A set of voxels. The three arrays have the image's shape.

    Attributes
    ----------
    mask
        Whether each voxel is selected.
    probability
        What the selection was made from: inclusion probabilities, or stability over splits.
    effect
        The signed mean effect of each voxel on the prediction.
    space
        The images' geometry.
    statement
        One sentence on what the selection means.
    problems
        The warnings of the fits behind a stability selection.
    """

    mask: np.ndarray
    probability: np.ndarray
    effect: np.ndarray
    space: Space
    statement: str
    problems: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Selection of {self.mask.sum():,} of {self.space.mask.sum():,} voxels. {self.statement}>"

    def table(self, atlas: Any = None) -> pd.DataFrame:
        """The selected voxels by connected cluster or, with an atlas, by named region; largest first.

        Each row gives the number of `voxels`, the peak (in millimetres for images, as indices for arrays),
        the probability, the `mean_effect` and its `sign`, which is "mixed" unless nine tenths of the effect
        point one way.

        `atlas` is a path, image or array of integer labels, a pair of that and `{label: name}`, or an atlas
        fetched by nilearn. A path takes its names from a text file beside it.
        """
        maps = (self.mask, self.probability, self.effect, self.space)
        return cluster_table(*maps) if atlas is None else atlas_table(*maps, atlas)

    def to_nifti(self, path: str | os.PathLike[str] | None = None) -> "Nifti1Image":
        """The selection as an image of ones and zeros, also written to `path` if one is given."""
        image = self.space.to_nifti(self.mask)
        if path is not None:
            write_image(image, path)
        return image

    def plot(self, truth: np.ndarray | None = None) -> "Figure":
        """The probability and the selection side by side, with the outline of `truth` if it is known."""
        from pyrogrove.analysis.map_plots import plot_maps

        return plot_maps(
            {"Probability of selection": self.probability, "Selected": self.mask}, self.space, truth
        )
