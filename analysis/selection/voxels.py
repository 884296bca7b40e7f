"""Selected voxels, with the evidence for them."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.selection.clusters import atlas_table, cluster_table
from pyrogrove.analysis.selection.exports import Exports
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.writing import write_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Exports):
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
    problems: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        every = f"{self.space.mask.sum():,} {self.space.geometry.noun[1]}"
        return f"<Selection of {self.mask.sum():,} of {every}. {self.statement}>"

    @property
    def _map(self) -> np.ndarray:
        return self.mask

    def table(self, atlas: Any = None) -> pd.DataFrame:
        """The selected voxels by connected cluster or, with an atlas, by named region; largest first.

        Each row gives the number of `voxels`, the peak (in millimetres for images, as indices for arrays),
        the probability, the `mean_effect` and its `sign`, which is "mixed" unless nine tenths of the effect
        point one way.

        `atlas` is a path, image or array of integer labels, a pair of that and `{label: name}`, or an atlas
        fetched by nilearn. A path takes its names from a text file beside it. On a surface it is a dlabel file, a
        pair of .annot or .label.gii files, a `SurfaceImage` or an array.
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
        from pyrogrove.analysis.plots.maps import Share, plot_maps

        return plot_maps(
            {"Probability of selection": Share(self.probability), "Selected": self.mask}, self.space, truth
        )


@dataclass(frozen=True, eq=False)
class VoxelEvidence:
    """An image fit's maps, from which voxels are selected, and the `caveats` that go with any selection.

    `inclusion` follows `rule`, and `weight` is the first stage's probability.
    """

    space: Space
    inclusion: np.ndarray
    weight: np.ndarray
    effect: np.ndarray
    effect_sd: np.ndarray
    rule: EffectRule
    caveats: tuple[Finding, ...]

    def select(self, fdr: float) -> Selection:
        """The voxels with an effect of some size."""
        false = (
            f"have less than {self.rule.smallest_effect:.0%} of the peak effect of their cluster, "
            f"or less than {self.rule.cluster_floor:.0%} of the largest effect"
        )
        return self._selection(self.inclusion, fdr, false)

    def screen(self, fdr: float) -> Selection:
        """The voxels with any weight."""
        false = "have no weight at all. This screen also takes in a halo around each true region"
        return self._selection(self.weight, fdr, false)

    def _selection(self, probability: np.ndarray, fdr: float, false: str) -> Selection:
        mask = select_fdr(probability, fdr)
        statement = f"Under the model, at most {100 * fdr:g}% of them are expected to {false}."
        return Selection(mask, probability, self.effect, self.space, statement)
