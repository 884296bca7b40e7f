"""Selected voxels, with the evidence for them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.selection.clusters import atlas_table, cluster_table
from pyrogrove.analysis.selection.exports import Exports
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.utils.findings import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Exports):
    """The result of an image model's `select`: a set of voxels, with the evidence for them.

    Attributes
    ----------
    mask : ndarray of bool, in the image's shape
        Whether each voxel is selected.
    probability : ndarray, in the image's shape
        What the selection was made from: each voxel's posterior inclusion probability, or its stability over
        subsamples.
    effect : ndarray, in the image's shape
        The posterior mean of each voxel's signed effect on the prediction.
    space : Space
        The geometry of the images.
    statement : str
        What the selection claims, in words.
    problems : tuple of Finding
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
        """Summarise the selected voxels by connected cluster, or by the regions of an atlas.

        Parameters
        ----------
        atlas : path, image, array, tuple or nilearn atlas, default=None
            A path, image or array of integer labels, a pair of that and `{label: name}`, or an atlas fetched by
            nilearn. A path takes its names from a text file beside it. On a surface, the atlas is a dlabel file, a
            pair of .annot or .label.gii files, a `SurfaceImage` or an array. By default, the rows are clusters.

        Returns
        -------
        DataFrame
            One row for each cluster or atlas region, largest first. It gives the number of `voxels`, the peak (in
            millimetres for images, and as indices for arrays), the `peak_probability` and `mean_probability`, the
            `mean_effect`, and its `sign`. The sign is "mixed" unless nine tenths of the effect point one way.
        """
        if atlas is None:
            return cluster_table(self.mask, self.probability, self.effect, self.space)
        return atlas_table(self.mask, self.probability, self.effect, self.space, atlas)

    def plot(self, truth: np.ndarray | None = None) -> "Figure":
        """Plot the probability and the selection side by side.

        Parameters
        ----------
        truth : ndarray of bool, default=None
            The voxels that truly have an effect, as in a simulation. They are outlined on both maps.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, whose `savefig` writes PDF, SVG or PNG.
        """
        from pyrogrove.analysis.plots.maps import Share, plot_maps

        maps: dict[str, Any] = {"Probability of selection": Share(self.probability), "Selected": self.mask}
        return plot_maps(maps, self.space, truth)


@dataclass(frozen=True, eq=False)
class VoxelEvidence:
    """An image fit's maps, from which voxels are selected, and the `caveats` that go with any selection.

    `inclusion` is the posterior probability of an effect that passes the `rule`. `weight` is that of a non-zero weight.
    """

    space: Space
    inclusion: np.ndarray
    weight: np.ndarray
    effect: np.ndarray
    effect_sd: np.ndarray
    rule: EffectRule
    caveats: tuple[Finding, ...]

    def select(self, fdr: float) -> Selection:
        """Select the voxels whose effect is large enough to pass the rule."""
        return self._selection(
            self.inclusion,
            fdr,
            f"if its effect is less than {self.rule.smallest_effect:.0%} of the peak effect of its cluster, or less "
            f"than {self.rule.cluster_floor:.0%} of the largest effect.",
        )

    def screen(self, fdr: float) -> Selection:
        """Select the voxels that have a non-zero weight."""
        false = "only if it has no weight at all, so this screen includes a halo around each true region."
        return self._selection(self.weight, fdr, false)

    def _selection(self, probability: np.ndarray, fdr: float, false: str) -> Selection:
        statement = (
            f"Under the model, the expected false discovery proportion is at most {percent(fdr)}. A selected "
            f"{self.space.geometry.noun[0]} counts as false {false}"
        )
        return Selection(select_fdr(probability, fdr), probability, self.effect, self.space, statement)
