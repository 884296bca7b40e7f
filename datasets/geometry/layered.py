"""Several images a subject on one geometry. Every map then has a leading axis of images."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.geometry.base import Geometry, View
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.utils.findings import Finding


@dataclass(frozen=True, eq=False)
class Copies(Geometry):
    """One copy of `base` for each of the `names`. No voxel is near any in another copy."""

    base: Geometry
    names: tuple[str, ...]

    @property
    def noun(self) -> tuple[str, str]:
        return self.base.noun

    @property
    def peak_unit(self) -> str:  # type: ignore[override]
        return self.base.peak_unit

    @property
    def millilitres(self) -> float | None:
        return self.base.millilitres

    @property
    def voxel_size(self) -> str:
        return self.base.voxel_size

    def describe_nodes(self, nodes: int, steps: tuple[int, ...]) -> Finding:
        return self.base.describe_nodes(nodes, steps)

    def positions(self) -> np.ndarray:
        return np.tile(self.base.positions(), (len(self.names), 1))

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        pairs = zip(mask, _spans(mask), strict=True)
        return np.hstack([self.base.neighbours(own, corners=corners) + span.start for own, span in pairs])

    def view(self) -> View:
        return self.base.view()

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        found = np.full(int(mask.sum()), np.inf)
        for own, span in zip(mask, _spans(mask), strict=True):
            if span.start <= voxel < span.stop:
                found[span] = self.base.distances(own, voxel - span.start)
        return found

    def unit_groups(self, mask: np.ndarray) -> np.ndarray:
        groups = [self.base.unit_groups(own) for own in mask]
        starts = np.cumsum([0, *(own.max(initial=-1) + 1 for own in groups)])
        return np.concatenate([own + start for own, start in zip(groups, starts, strict=False)])

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        each = [
            {"image": np.repeat(x, own.sum())} | self.base.peaks(own)
            for x, own in zip(self.names, mask, strict=True)
        ]
        return {name: np.concatenate([columns[name] for columns in each]) for name in each[0]}

    def sizes(self, mask: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
        each = [
            self.base.sizes(own, groups[span], count) for own, span in zip(mask, _spans(mask), strict=True)
        ]
        return {name: np.sum([columns[name] for columns in each], axis=0) for name in each[0]}

    def overfills(self, mask: np.ndarray) -> bool:
        return any(map(self.base.overfills, mask))

    def to_nifti(self, values: np.ndarray) -> Nifti1Image:
        volumes = list(map(self.base.to_nifti, values))
        return Nifti1Image(
            np.stack([x.dataobj for x in volumes], axis=-1), volumes[0].affine, volumes[0].header
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LayeredSpace(Space):
    """Its `mask` has an axis of images in front, and all else describes any one of them.

    The model reads each image in units of its entry in `scales`, so that none counts for more by its units alone.
    `lesions` says which are like lesion maps.
    """

    names: tuple[str, ...]
    scales: np.ndarray = field(repr=False)
    lesions: tuple[bool, ...] = field(repr=False)

    @classmethod
    def of(cls, spaces: dict[str, Space], scales: np.ndarray, **changes: Any) -> "LayeredSpace":
        first, *_ = each = list(spaces.values())
        own: dict[str, Any] = {
            "mask": np.stack([space.mask for space in each]),
            "means": None if first.means is None else np.hstack([np.asarray(space.means) for space in each]),
            "sparse": all(lesions := tuple(space.sparse for space in each)),
        }
        return cls(**vars(first) | own | changes, names=tuple(spaces), scales=scales, lesions=lesions)

    @property
    def geometry(self) -> Geometry:
        return Copies(next(iter(self.layers.values())).geometry, self.names)

    @property
    def layers(self) -> dict[str, Space]:
        return {
            name: Space(
                mask,
                self.affine,
                self.coordinates,
                self.spacing,
                means=None if self.means is None else self.means[span],
                resampled=self.resampled,
                mask_given=self.mask_given,
                sparse=sparse,
                own_geometry=self.own_geometry,
                frame=self.frame,
            )
            for name, mask, span, sparse in zip(self.names, self.mask, self.spans, self.lesions, strict=True)
        }

    @property
    def spans(self) -> list[slice]:
        return _spans(self.mask)

    @property
    def voxel_units(self) -> np.ndarray | float:
        return self.scales[self.voxel_layers]

    def by_layer(self, array: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, array, strict=True))


def _spans(mask: np.ndarray) -> list[slice]:
    ends = np.cumsum([0, *map(np.count_nonzero, mask)]).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
