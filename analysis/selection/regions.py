"""Regions that hold an effect, as users get them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import counted, percent
from pyrogrove.analysis.selection.exports import Exports
from pyrogrove.analysis.selection.growth import Grown, grow_regions
from pyrogrove.analysis.selection.peaks import Peaks
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: An effect has a mixed sign if its mean over the images is below this proportion of its root mean square.
_ONE_SIGN = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Exports):
    """The result of `find_regions`: disjoint regions, strongest first.

    Each region claims that an effect peaks somewhere inside it. `len` gives the number of regions.

    Attributes
    ----------
    labels : ndarray of int, in the image's shape
        0 outside the regions, and 1, 2, ... inside them.
    probability : ndarray of shape (n_regions,)
        The posterior probability of each region's claim, which is at least 1 - `fdr`.
    sign : ndarray of shape (n_regions,)
        "positive", "negative", or "mixed" for an effect that goes both ways, such as a U-shape.
    classes : ndarray of shape (n_regions,) or None
        With more than two classes, the class that each region's sign refers to.
    effect : ndarray, in the image's shape
        The posterior mean of each voxel's signed effect. Inside a region, it is the effect on that region's class.
    fdr : float
        The Bayesian false discovery rate at which the regions were found.
    space : Space
        The geometry of the images.
    """

    labels: np.ndarray
    probability: np.ndarray
    sign: np.ndarray
    classes: np.ndarray | None
    effect: np.ndarray
    fdr: float
    space: Space
    #: The voxel at which each region peaks, and the outcome that the effects act on.
    _peaks: np.ndarray = field(kw_only=True)
    _outcome: Outcome = field(kw_only=True)
    _are_labels = True

    @property
    def _map(self) -> np.ndarray:
        return self.labels

    @classmethod
    def _from_peaks(
        cls, peaks: Peaks, fdr: float, effects: np.ndarray, space: Space, outcome: Outcome
    ) -> "Regions":
        """Grow the regions. `effects` are the posterior mean effects, (outputs, *shape)."""
        grown = grow_regions(peaks, space.geometry.neighbours(space.mask), fdr, space.sparse)
        grown.sort(key=lambda region: -peaks.mass[np.isin(peaks.voxel, region.voxels)].sum())
        effects, labels = effects[:, space.mask], np.zeros(len(peaks.voxel_sd), np.int32)
        shown, signs, outputs = np.abs(effects).argmax(0), [], []
        for number, region in enumerate(grown, start=1):
            output, sign = _direction(region, peaks)
            labels[region.voxels], shown[region.voxels] = number, output
            signs.append(sign)
            outputs.append(output)
        return cls(
            space.unmask(labels),
            np.array([region.probability for region in grown]),
            np.array(signs, str),
            outcome.classes[outputs] if outcome.classes is not None and len(effects) > 1 else None,
            space.unmask(effects[shown, np.arange(len(shown))]),
            fdr,
            space,
            _peaks=np.array([region.peak for region in grown], int),
            _outcome=outcome,
        )

    def __len__(self) -> int:
        return len(self.probability)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'region')} at a false discovery rate of {self.fdr:g}>"

    @property
    def statement(self) -> str:
        """What the regions claim.

        Returns
        -------
        str
            Two sentences that can be quoted beside the regions.
        """
        return (
            f"An effect peaks somewhere inside each region, but not all of its {self.space.geometry.noun[1]} need "
            f"matter. Under the model, at most {percent(self.fdr)} of the regions are expected to be false discoveries."
        )

    def table(self, atlas: Any = None) -> pd.DataFrame:
        """List the regions.

        Parameters
        ----------
        atlas : path, image, array, tuple or nilearn atlas, default=None
            An atlas that names the regions, in any of the forms that `Selection.table` takes.

        Returns
        -------
        DataFrame
            One row for each region, with its `label`, `probability`, `sign`, size, and the place where it most
            probably peaks. An atlas adds the `name` of the atlas region that holds most of it, and its `overlap` with
            each atlas region that it reaches.
        """
        geometry, mask = self.space.geometry, self.space.mask
        sizes = np.bincount(self.labels[mask], minlength=len(self) + 1)[1:]
        columns = {"label": np.arange(1, len(self) + 1), "probability": self.probability, "sign": self.sign}
        if self.classes is not None:
            columns["class"] = self.classes
        columns["voxels"] = sizes
        columns |= {name: x[1:] for name, x in geometry.sizes(mask, self.labels[mask], len(self) + 1).items()}
        table = pd.DataFrame(columns | {name: x[self._peaks] for name, x in geometry.peaks(mask).items()})
        if atlas is not None:
            atlas = read_atlas(atlas)
            named = atlas.labels_in(self.space)
            names = [_names(named[self.labels == label], atlas) for label in table["label"]]
            table.insert(1, "name", [name for name, _ in names])
            table["overlap"] = [overlap for _, overlap in names]
        return table

    def plot(self, atlas: Any = None, *, background: Any = "auto", outcome: str | None = None) -> "Figure":
        """Plot the regions' outlines on the posterior mean effect.

        Parameters
        ----------
        atlas : path, image, array, tuple or nilearn atlas, default=None
            An atlas that names the regions in the legend.
        background : image, path, "auto" or None, default="auto"
            The anatomical image on which a brain is drawn. None draws the silhouette of the mask. "auto" draws the
            MNI152 template if the voxels lie within it and their header names no other space, and otherwise the
            silhouette.
        outcome : str, default=None
            The outcome's name, for the colour bar.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, whose `savefig` writes PDF, SVG or PNG.
        """
        from pyrogrove.analysis.plots.brains import plot_effects

        legend = [
            f"{row['label']}. {row['name'] + ': ' if 'name' in row else ''}{row['sign']}"
            f"{' in ' + row['image'] if 'image' in row else ''}"
            f"{' for ' + str(row['class']) if 'class' in row else ''}, probability {row['probability']:.2f}"
            for row in self.table(atlas).to_dict("records")
        ]
        lesions, peaks = self.space.sparse, np.flatnonzero(self.space.mask)[self._peaks].tolist()
        unit = f"Change in {self._outcome.effect_scale(outcome)}{'' if lesions else ' per unit'}"
        return plot_effects(
            self.effect,
            self.space,
            unit,
            self.labels,
            peaks,
            legend,
            background=background,
            by_volume=lesions,
        )


def _direction(region: Grown, peaks: Peaks) -> tuple[int, str]:
    """Return the output that a region's sign refers to, and that sign."""
    held = np.isin(peaks.voxel, region.voxels)
    net = peaks.effect[held].sum(0) / peaks.mass[held].sum()
    if not region.sign:
        return int(np.abs(net).argmax()), "mixed"
    if np.linalg.norm(net) < _ONE_SIGN:
        return region.output, "mixed"
    return region.output, "positive" if region.sign > 0 else "negative"


def _names(labels: np.ndarray, atlas: Atlas) -> tuple[str, str]:
    """Return the commonest name among some voxels' atlas labels, and a list of all the names with their percentages."""
    shares = pd.Series(labels).value_counts(normalize=True)
    listed = ", ".join(f"{atlas.name(label)} {max(share, 0.01):.0%}" for label, share in shares.items())
    return atlas.name(next((label for label in shares.index if label), 0)), listed
