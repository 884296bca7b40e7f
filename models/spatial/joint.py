"""The prior for several images a subject: each has its own, and a unit adds up its products with all of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.spatial.coarsening import Interpolation, side_by_side
from pyrogrove.models.spatial.fused import Pullback
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.prior import SITES, SpatialPrior
from pyrogrove.models.spatial.tables import look_up
from pyrogrove.models.tensors import HoldsArrays


@dataclass(frozen=True)
class JointPrior(HoldsArrays):
    """What a model asks of a `SpatialPrior`, over the voxels of its `parts` end to end.

    Each part has its own length scale and sparsity. Its entry in `scales`, a table over its length scales, gives its
    products unit variance. The parts then split that variance as softmax(`share_spread` z), of standard normal z, so an
    image that tells nothing can be turned off as a whole.
    """

    parts: tuple[SpatialPrior, ...]
    scales: tuple[np.ndarray, ...]
    share_spread: float = 2.0

    #: The sites that `fused` takes, in order.
    fused_sites = (*SITES, "image_share_z")

    @classmethod
    def of(cls, parts: Sequence[SpatialPrior], images: Images) -> "JointPrior":
        """With the scales that suit these training images."""
        spans = _spans([part.voxels for part in parts])
        scales = (part.image_scale(images.part(span)) for part, span in zip(parts, spans, strict=True))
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
    def scale_rows(self) -> int:
        return 1

    @property
    def fusable(self) -> bool:
        return type(self) is JointPrior and all(part.fusable for part in self.parts)

    @cached_property
    def interpolation(self) -> Interpolation | None:
        return side_by_side([part.interpolation for part in self.parts], [part.voxels for part in self.parts])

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
        """Each part with its own sites."""
        for at, (part, span) in enumerate(
            zip(self.parts, _spans([x.functions for x in self.parts]), strict=True)
        ):
            places = {name: span if name == "coefficients" else at for name in part.sites}
            yield part, {name: latent[name][..., place] for name, place in places.items()}

    def images_of(self, images: Images) -> list[Images]:
        """Each part's own."""
        sizes = [len(part.basis.index) if images.pooled else part.voxels for part in self.parts]
        return [images.part(span) for span in _spans(sizes)]

    def _gains(self, latent: Latent) -> list[Tensor]:
        """What multiplies each part's weights, (chains, 1, 1)."""
        roots = (self.share_spread * latent["image_share_z"]).log_softmax(-1).mul(0.5).exp()
        return [
            (part.at_length_scale(self.tensor(table, roots), own) * root).view(-1, 1, 1)
            for (part, own), table, root in zip(
                self._each(latent), self.scales, roots.unbind(-1), strict=True
            )
        ]

    def hyperparameters(self, latent: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """As a `SpatialPrior`'s, with a last axis of images."""
        each = [part.hyperparameters(own) for part, own in self._each(latent)]
        return {name: np.stack([found[name] for found in each], axis=-1) for name in each[0]}

    def weights(self, latent: Latent) -> Tensor:
        pairs = zip(self._each(latent), self._gains(latent), strict=True)
        return torch.cat([part.weights(own) * gain for (part, own), gain in pairs], 1)

    def pool(self, images: Images) -> Images:
        direct = self.interpolation is None or not self.fusable or images.device.type != "cpu"
        return images if direct else images.pool(self.interpolation)  # type: ignore[arg-type]

    def products(self, latent: Latent, images: Images) -> Tensor:
        """What each image adds to `project`, (images, chains, units, rows)."""
        triples = zip(self._each(latent), self.images_of(self.pool(images)), self._gains(latent), strict=True)
        return torch.stack([part.project(own, some) * gain for (part, own), some, gain in triples])

    def project(self, latent: Latent, images: Images) -> Tensor:
        return self.products(latent, images).sum(0)

    def fused(self, latents: Sequence[Any], images: Images) -> tuple[np.ndarray, Pullback]:
        """As `SpatialPrior.fused`."""
        latent, (chains, *_), dtype = (
            dict(zip(self.fused_sites, latents, strict=True)),
            latents[0].shape,
            latents[0].dtype,
        )
        shares = special.softmax(self.share_spread * latent["image_share_z"], axis=1)
        terms = []
        for (part, own), some, table, root in zip(
            self._each(latent), self.images_of(self.pool(images)), self.scales, np.sqrt(shares).T, strict=True
        ):
            out, back = part.fused([own.get(name) for name in SITES], some)
            scale, slope = look_up(table, own.get("length_scale_z"), part.basis.reach, chains, dtype)
            gain = (scale * root)[:, None, None]
            terms.append((out * gain, back, gain, 0 if slope is None else slope / scale))

        def pullback(upstream: np.ndarray) -> tuple[np.ndarray, ...]:
            by_log_gain = np.stack([(upstream * out).sum((1, 2)) for out, *_ in terms], axis=1)
            coefficients, lengths, inclusions = zip(
                *(back(upstream * gain) for _, back, gain, _ in terms), strict=True
            )
            lengths = tuple(
                x + by * term[3] for x, by, term in zip(lengths, by_log_gain.T, terms, strict=True)
            )
            by_shares = (by_log_gain - shares * by_log_gain.sum(1, keepdims=True)) * (self.share_spread / 2)
            return np.concatenate(coefficients, -1), np.stack(lengths, 1), np.stack(inclusions, 1), by_shares

        return np.sum([out for out, *_ in terms], axis=0), pullback

    def towards(self, images: Images, scores: Tensor) -> Tensor:
        pairs = zip(self.parts, self.images_of(self.pool(images)), strict=True)
        return torch.cat([part.towards(some, scores) for part, some in pairs], -1)


def _spans(sizes: Sequence[int]) -> list[slice]:
    ends = np.cumsum([0, *sizes]).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
