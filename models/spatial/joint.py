"""The prior for several images a subject: each has its own, and a unit adds up its products with all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.spatial.coarsening import Interpolation, concatenate, spans
from pyrogrove.models.spatial.fused import Weights
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.spatial.products import Chains
from pyrogrove.models.tensors import HoldsArrays


@dataclass(frozen=True)
class JointPrior(HoldsArrays):
    """A prior with the interface of a `SpatialPrior`, over the voxels of its `parts` laid end to end.

    Each part has its own length scale and sparsity. Its entry in `scales`, a table over its length scales, gives its
    products unit variance. The parts then split that variance as softmax(`share_spread` z), of standard normal z, so an
    image that tells nothing can be turned off as a whole.
    """

    parts: tuple[SpatialPrior, ...]
    scales: tuple[np.ndarray, ...]
    share_spread: float = 2.0

    #: The parts apply their own `scales`, so a model's table over the length scale has only one row.
    scale_rows = 1

    @classmethod
    def of(cls, parts: Sequence[SpatialPrior], images: Images) -> "JointPrior":
        """Join the parts, with the scales that suit these training images."""
        voxels = spans([part.voxels for part in parts])
        scales = (part.image_scale(images.part(span)) for part, span in zip(parts, voxels, strict=True))
        return cls(tuple(parts), tuple(scales))

    @property
    def units(self) -> int:
        return self.parts[0].units

    @property
    def threshold(self) -> float | None:
        return self.parts[0].threshold

    @property
    def functions(self) -> int:
        return sum(part.functions for part in self.parts)

    @cached_property
    def part_of_function(self) -> np.ndarray:
        own = [part.part_of_function for part in self.parts]
        starts = np.cumsum([0, *(numbers.max() + 1 for numbers in own[:-1])])
        return np.concatenate([numbers + start for numbers, start in zip(own, starts, strict=True)])

    @property
    def nodes(self) -> int:
        return sum(part.nodes for part in self.parts)

    @property
    def voxel_gains(self) -> np.ndarray:
        return np.concatenate([part.voxel_gains for part in self.parts])

    @property
    def fusable(self) -> bool:
        return type(self) is JointPrior and all(part.fusable for part in self.parts)

    @cached_property
    def interpolation(self) -> Interpolation | None:
        return concatenate([part.interpolation for part in self.parts], [part.voxels for part in self.parts])

    @property
    def sites(self) -> Sites:
        each = {"image": len(self.parts)}
        sites: Sites = dict.fromkeys((*self.parts[0].sites, "image_share_z"), each)
        return sites | {"coefficients": {"unit": self.units, "basis_function": self.functions}}

    def at_length_scale(self, table: Tensor, latent: Latent) -> Tensor:
        return table

    def image_scale(self, images: Images) -> np.ndarray:
        return np.ones(1)

    def _each(self, latent: Mapping[str, Any]) -> Iterator[tuple[SpatialPrior, dict[str, Any]]]:
        """Yield each part with its own sites."""
        functions = spans([part.functions for part in self.parts])
        for at, part in enumerate(self.parts):
            places = {name: functions[at] if name == "coefficients" else at for name in part.sites}
            yield part, {name: latent[name][..., place] for name, place in places.items()}

    def images_by_part(self, images: Images) -> list[Images]:
        images = self.pool(images)
        sizes = [len(part.basis.index) if images.pooled else part.voxels for part in self.parts]
        return [images.part(span) for span in spans(sizes)]

    def _gains(self, latent: Latent) -> Iterator[Tensor]:
        """Yield what multiplies each part's weights, (chains, 1, 1)."""
        roots = (self.share_spread * latent["image_share_z"]).log_softmax(-1).mul(0.5).exp()
        for (part, own), table, root in zip(self._each(latent), self.scales, roots.unbind(-1), strict=True):
            yield (part.at_length_scale(self.tensor(table, roots), own) * root).view(-1, 1, 1)

    def hyperparameters(self, latent: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each part's hyperparameters, along a last axis of images."""
        each = [part.hyperparameters(own) for part, own in self._each(latent)]
        return {name: np.stack([found[name] for found in each], axis=-1) for name in each[0]}

    def weights(self, latent: Latent) -> Tensor:
        pairs = zip(self._each(latent), self._gains(latent), strict=True)
        return torch.cat([part.weights(own) * gain for (part, own), gain in pairs], 1)

    def pool(self, images: Images) -> Images:
        return images.pool(self.interpolation) if self.fusable else images

    def products(self, latent: Latent, images: Images) -> Tensor:
        """Return what each image adds to `project`, (images, chains, units, rows)."""
        triples = zip(self._each(latent), self.images_by_part(images), self._gains(latent), strict=True)
        return torch.stack([part.project(own, some) * gain for (part, own), some, gain in triples])

    def project(self, latent: Latent, images: Images) -> Tensor:
        return self.products(latent, images).sum(0)

    def compiled_parts(
        self, chains: Chains, starts: dict[str, int], scale: np.ndarray
    ) -> list[tuple[Weights, Chains]]:
        found, functions = [], spans([part.functions for part in self.parts])
        for at, part in enumerate(self.parts):
            own = {
                name: starts[name] + (functions[at].start if name == "coefficients" else at)
                for name in part.sites
            }
            ((weights, places),) = part.compiled_parts(chains, own, scale * self.scales[at])
            shares: dict[str, Any] = {
                "shares": starts["image_share_z"],
                "images": len(self.parts),
                "image": at,
            }
            found.append(
                (
                    weights,
                    places._replace(stride=self.functions, share_spread=float(self.share_spread), **shares),
                )
            )
        return found

    def towards(self, images: Images, scores: Tensor) -> Tensor:
        pairs = zip(self.parts, self.images_by_part(images), strict=True)
        return torch.cat([part.towards(some, scores) for part, some in pairs], -1)
