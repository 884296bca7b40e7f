"""Regions that hold an effect, as users get them."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.selection.exports import Exports
from pyrogrove.analysis.selection.growth import Grown, grow_regions
from pyrogrove.analysis.selection.peaks import Peaks
from pyrogrove.datasets.geometry.base import as_labels
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.writing import write_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image

#: Below this share of its root mean square over the images, a mean effect has no one sign.
_ONE_SIGN = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Exports):
    """Disjoint regions, strongest first. Each claims that an effect peaks somewhere inside it.

    Attributes
    ----------
    labels
        In the image's shape: 0 outside the regions, and 1, 2, ... inside them.
    probability
        For each region, the posterior probability of its claim, which is at least 1 - `fdr`.
    sign
        For each, "positive", "negative", or "mixed" for an effect that goes both ways, such as a U-shape.
    classes
        With more than two classes, the one that each sign is about; else None.
    effect
        The signed mean effect of each voxel; inside a region, on its class.
    fdr, space
        The level, and the images' geometry.
    """

    labels: np.ndarray
    probability: np.ndarray
    sign: np.ndarray
    classes: np.ndarray | None
    effect: np.ndarray
    fdr: float
    space: Space
    #: Each region's peak among the voxels, and the outcome that effects act on.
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
        """`effects` are the mean effects, (outputs, *shape)."""
        grown = grow_regions(peaks, space.geometry.neighbours(space.mask), fdr, space.sparse)
        held = [np.isin(peaks.voxel, region.voxels) for region in grown]
        order = np.argsort([-peaks.mass[own].sum() for own in held], kind="stable")
        effects, labels = effects[:, space.mask], np.zeros(len(peaks.deviation), np.int32)
        shown, signs, outputs = np.abs(effects).argmax(0), [], []
        for number, at in enumerate(order, start=1):
            output, sign = _direction(grown[at], peaks, held[at])
            labels[grown[at].voxels], shown[grown[at].voxels] = number, output
            signs.append(sign)
            outputs.append(output)
        return cls(
            space.unmask(labels),
            np.array([grown[at].probability for at in order]),
            np.array(signs, str),
            outcome.classes[outputs] if outcome.classes is not None and len(effects) > 1 else None,
            space.unmask(effects[shown, np.arange(len(shown))]),
            fdr,
            space,
            _peaks=np.array([grown[at].peak for at in order], int),
            _outcome=outcome,
        )

    def __len__(self) -> int:
        return len(self.probability)

    def __repr__(self) -> str:
        return f"<{len(self)} region{'s' * (len(self) != 1)} at a false discovery rate of {self.fdr:g}>"

    @property
    def statement(self) -> str:
        """What the regions claim, in words."""
        return (
            f"An effect peaks somewhere inside each region; not all of its {self.space.geometry.noun[1]} need matter. "
            f"Under the model, at most {100 * self.fdr:g}% of the regions are expected to be false."
        )

    def table(self, atlas: Any = None) -> pd.DataFrame:
        """A row for each region: its `label`, `probability`, `sign`, size, and the place where it most likely peaks.

        An `atlas`, as for `Selection.table`, adds the `name` of the atlas region that holds most of it, and its
        `overlap` with each that it reaches.
        """
        geometry, mask = self.space.geometry, self.space.mask
        sizes = np.bincount(self.labels[mask], minlength=len(self) + 1)[1:]
        columns = {"label": np.arange(1, len(self) + 1), "probability": self.probability, "sign": self.sign}
        if self.classes is not None:
            columns["class"] = self.classes
        columns |= {"voxels": sizes} | {
            name: x[1:] for name, x in geometry.sizes(mask, self.labels[mask], len(self) + 1).items()
        }
        table = pd.DataFrame(columns | {name: x[self._peaks] for name, x in geometry.peaks(mask).items()})
        if atlas is not None:
            named = (atlas := read_atlas(atlas)).labels_in(self.space)
            names = [_names(named[self.labels == label], atlas) for label in table["label"]]
            table.insert(1, "name", [name for name, _ in names])
            table["overlap"] = [overlap for _, overlap in names]
        return table

    def to_nifti(self, path: str | os.PathLike[str] | None = None) -> "Nifti1Image":
        """`labels` as an image of whole numbers, also written to `path` if one is given."""
        image = as_labels(self.space.to_nifti(self.labels))
        if path is not None:
            write_image(image, path)
        return image

    def plot(self, atlas: Any = None, *, background: Any = "auto", outcome: str | None = None) -> "Figure":
        """The regions, outlined on the mean effect. Its `savefig` writes PDF, SVG or PNG.

        A brain is drawn on `background`: an image or its path; None for the mask's silhouette; or "auto" for the
        MNI152 template if the voxels lie within that and the header names no other space, and else the silhouette.
        `atlas` names the regions in the legend, and `outcome` the outcome on the colour bar.
        """
        from pyrogrove.analysis.plots.brains import plot_effects

        table = self.table(atlas)
        legend = [
            f"{row['label']}. {row['name'] + ': ' if 'name' in row else ''}{row['sign']}"
            f"{' in ' + row['image'] if 'image' in row else ''}"
            f"{' for ' + str(row['class']) if 'class' in row else ''}, probability {row['probability']:.2f}"
            for row in table.to_dict("records")
        ]
        unit, peaks = (
            f"Change in {self._outcome.effect_scale(outcome)}",
            np.flatnonzero(self.space.mask)[self._peaks].tolist(),
        )
        if not self.space.sparse:
            unit += " per unit"
        shown = self.effect, self.space, unit, self.labels, peaks, legend
        return plot_effects(*shown, background=background, by_volume=self.space.sparse)


def _direction(region: Grown, peaks: Peaks, held: np.ndarray) -> tuple[int, str]:
    """The output that a region's sign is about, and that sign."""
    net = peaks.effect[held].sum(0) / peaks.mass[held].sum()
    if not region.sign:
        return int(np.abs(net).argmax()), "mixed"
    if np.linalg.norm(net) < _ONE_SIGN:
        return region.output, "mixed"
    return region.output, "positive" if region.sign > 0 else "negative"


def _names(labels: np.ndarray, atlas: Atlas) -> tuple[str, str]:
    """The commonest name among some voxels' labels, and the shares of them all."""
    shares = pd.Series(labels).value_counts(normalize=True)
    listed = ", ".join(f"{atlas.name(label)} {max(share, 0.01):.0%}" for label, share in shares.items())
    return atlas.name(next((label for label in shares.index if label), 0)), listed
