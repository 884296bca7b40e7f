"""The masker that joins a subject's several images of one geometry. Every map then has a first axis of images."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.base import Masker
from pyrogrove.datasets.maskers.sources import in_blocks
from pyrogrove.datasets.maskers.space import Space, with_columns
from pyrogrove.utils.memory import allocate


@dataclass(frozen=True, eq=False)
class LayeredMasker:
    """One copy of the `base` masker for each of the `names`. No voxel is near any voxel of another copy.

    It joins the copies' answers about a mask, and leaves all else, such as `noun` or `view`, to the `base`. Each image
    has a prior of its own, so `prior_layout` and `unit_groups` are asked of the `Space.layers`.
    """

    base: Masker
    names: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "base"), name)

    def atlas_labels(self, atlas: Atlas, mask: np.ndarray) -> np.ndarray:
        if atlas.labels.shape == mask.shape:  # such as the regions that a fit found in each image
            return atlas.labels
        return np.stack([self.base.atlas_labels(atlas, own) for own in mask])

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        pairs = [self.base.neighbours(own, corners=corners) + span.start for own, span in with_columns(mask)]
        return np.hstack(pairs)

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        found = np.full(int(mask.sum()), np.inf)
        for own, span in with_columns(mask):
            if span.start <= voxel < span.stop:
                found[span] = self.base.distances(own, voxel - span.start)
        return found

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        each = [self.base.peaks(own) for own in mask]
        images = np.repeat(self.names, [own.sum() for own in mask])
        return {"image": images} | {name: np.concatenate([own[name] for own in each]) for name in each[0]}

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        each = [self.base.sizes(own, groups[span], count) for own, span in with_columns(mask)]
        return {name: np.sum([own[name] for own in each], axis=0) for name in each[0]}

    def overfills(self, mask: np.ndarray) -> bool:
        return any(map(self.base.overfills, mask))

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        volumes = list(map(self.base.to_nifti, values))
        series = np.stack([volume.dataobj for volume in volumes], axis=-1)
        return Nifti1Image(series, volumes[0].affine, volumes[0].header)


@dataclass(frozen=True, eq=False, kw_only=True)
class LayeredSpace(Space):
    """The space of several images a subject. Its `mask` has a first axis of images, which are called `names`.

    The model reads each image in units of its entry in `scales`, so that none counts for more by its units alone.
    `lesions` says which images are like lesion maps.
    """

    names: tuple[str, ...]
    scales: np.ndarray = field(repr=False)
    lesions: tuple[bool, ...] = field(repr=False)

    @classmethod
    def of(cls, spaces: dict[str, Space], matrices: list[np.ndarray]) -> "LayeredSpace":
        """Join the spaces of a subject's images, and learn their scales from the training `matrices`."""
        each = list(spaces.values())
        joined = replace(
            each[0],
            mask=np.stack([space.mask for space in each]),
            notes=tuple(messages.of_image(name, note) for name in spaces for note in spaces[name].notes),
            means=None if each[0].means is None else np.hstack([np.asarray(space.means) for space in each]),
            sparse=all(space.sparse for space in each),
        )
        scales = np.array(list(map(_typical_sd, spaces, matrices)))
        return cls(**vars(joined), names=tuple(spaces), scales=scales, lesions=tuple(x.sparse for x in each))

    @property
    def geometry(self) -> Any:
        return LayeredMasker(self.first_layer.geometry, self.names)

    @property
    def layers(self) -> dict[str, Space]:
        joined = Space(**{x.name: getattr(self, x.name) for x in fields(Space)})
        layers = {}
        for name, (mask, span), sparse in zip(self.names, with_columns(self.mask), self.lesions, strict=True):
            means = None if self.means is None else self.means[span]
            layers[name] = replace(joined, mask=mask, notes=(), means=means, sparse=sparse)
        return layers

    @property
    def voxel_units(self) -> np.ndarray | float:
        return self.scales[self.voxel_layers]

    def join(self, matrices: list[np.ndarray], by_voxel: bool = True) -> np.ndarray:
        voxels = allocate(len(matrices[0]), int(self.mask.sum()), by_voxel=by_voxel)
        for span, scale in zip(self.spans, self.scales, strict=True):
            np.divide(matrices.pop(0), scale, out=voxels[:, span], casting="same_kind")
        return voxels


def _typical_sd(name: str, voxels: np.ndarray) -> float:
    """Return the square root of the voxels' mean variance over the subjects."""
    rows, columns = voxels.shape
    variance = sum(voxels[:, some].var(0, dtype=float).sum() for some in in_blocks(columns, rows))
    if not variance > 0:
        raise ValueError(f"The images in {name!r} are all the same inside the mask. Leave that column out.")
    return float(np.sqrt(variance / columns))
