"""Voxels that one fit selects, or that fits to most subsamples select, with the evidence for them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.selection.clusters import label_clusters
from pyrogrove.analysis.selection.exports import Exports
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.utils.findings import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ONE_SIGN = 0.9  # A cluster has a sign if this proportion of its absolute effect points one way.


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
            pair of .annot or .label.gii files, a `SurfaceImage` or an array. By default, the rows are clusters
            of voxels that touch, if only at a corner.

        Returns
        -------
        DataFrame
            One row for each cluster or atlas region, largest first. It gives the number of `voxels`, the peak (in
            millimetres for images, and as indices for arrays), the `peak_probability` and `mean_probability`, the
            `mean_effect`, and its `sign`. The sign is "mixed" unless nine tenths of the effect point one way.
        """
        space = self.space
        if atlas is None:
            table = self._by_label(label_clusters(self.mask, space)).drop(columns="label")
            table.insert(0, "cluster", np.arange(1, len(table) + 1))
            return table
        atlas = read_atlas(atlas)  # The result follows Table 6 of Wu, Wu and Kang (2025).
        labels = atlas.labels_in(space)
        count = len(space.layers)  # A region has a row for each of a subject's images.
        table = self._by_label(labels.astype(np.int64) * count + space.unmask(space.voxel_layers))
        table["label"] = (table["label"] // count).astype(labels.dtype)
        sizes = [(labels == label).sum() / count if label else np.nan for label in table["label"]]
        table.insert(2, "share_of_region", table["voxels"] / np.array(sizes, float))
        table.insert(0, "region", [atlas.name(label) for label in table["label"]])
        return table

    def _by_label(self, labels: np.ndarray) -> pd.DataFrame:
        """Summarise the selected voxels by label. A label's peak is its most probable, then strongest, voxel."""
        mask, geometry = self.mask, self.space.geometry
        found, group, counts = np.unique(labels[mask], return_inverse=True, return_counts=True)
        probability, effect = self.probability[mask].astype(float), self.effect[mask].astype(float)
        order = np.lexsort((-np.abs(effect), -probability))
        peak = order[np.unique(group[order], return_index=True)[1]]
        total = np.bincount(group, effect)
        balance = total / np.maximum(np.bincount(group, np.abs(effect)), np.finfo(float).tiny)
        sign = np.where(balance > 0, "positive", "negative")
        columns = {"label": found, "voxels": counts} | geometry.sizes(mask, group, len(found))
        columns |= {name: places[peak] for name, places in geometry.peaks(mask).items()}
        columns |= {
            "peak_probability": probability[peak],
            "mean_probability": np.bincount(group, probability) / counts,
            "mean_effect": total / counts,
            "sign": np.where(np.abs(balance) < 2 * _ONE_SIGN - 1, "mixed", sign),
        }
        return pd.DataFrame(columns).sort_values("voxels", ascending=False, kind="stable", ignore_index=True)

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(Selection):
    """The result of `stability_selection`: the voxels that fits to most subsamples select.

    It has all the methods of a `Selection`.

    Attributes
    ----------
    mask : ndarray of bool, in the image's shape
        Whether each voxel is stable.
    probability : ndarray, in the image's shape
        The proportion of subsamples in which each voxel was selected.
    effect : ndarray, in the image's shape
        Each voxel's signed effect on the prediction, averaged over the fits.
    space : Space
        The geometry of the images.
    statement : str
        What the selection claims, in words.
    problems : tuple of Finding
        The warnings that the fits gave.
    regions : Selection
        The voxels that lie in some region of `find_regions` in most subsamples.
    """

    regions: Selection
    #: For each subsample, the flat indices of the voxels in its regions.
    _found: tuple[np.ndarray, ...] = field(repr=False)

    def of(self, regions: Regions) -> np.ndarray:
        """Measure the stability of regions that were found in the whole sample.

        Parameters
        ----------
        regions : Regions
            The result of `find_regions`, for images of the same shape.

        Returns
        -------
        ndarray of shape (n_regions,)
            For each region, the proportion of subsamples that have a region which overlaps it.
        """
        if regions.labels.shape != self.mask.shape:
            raise ValueError(f"The regions have the shape {regions.labels.shape}, not {self.mask.shape}.")
        numbers = np.arange(1, len(regions) + 1)
        return np.mean([np.isin(numbers, regions.labels.flat[places]) for places in self._found], axis=0)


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
        false = (
            f"if its effect is less than {self.rule.smallest_effect:.0%} of the peak effect of its cluster, or less "
            f"than {self.rule.cluster_floor:.0%} of the largest effect."
        )
        return self._selection(self.inclusion, fdr, false)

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
