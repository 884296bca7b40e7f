"""The diffuse effect: a linear path from every voxel to the predictor, beside the network's sparse weight maps."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.spatial import fused
from pyrogrove.models.spatial.basis import IdentityBasis
from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.products import Chains, Stage
from pyrogrove.models.tensors import HoldsArrays

_NO_THRESHOLD = np.array([[0.0, 1.0]])


@dataclass(frozen=True)
class Diffuse(HoldsArrays):
    """Independent normal weights, as in ridge regression, at the nodes of the sampling grid.

    `gains` (nodes,) are their standard deviations at a scale of one, where the path has unit variance over the
    training images. The scale is `typical_scale` × softplus(`sharpness` z) / `sharpness` of a standard normal z, so
    that the path is nearly off in half of the prior, and can explain the whole outcome in the other half.

    For repeated scans, `column` is the covariates' column of people, counted from the end. There are then two
    `parts`, each with its own weights and scale: one for a person's mean image, and one for each scan's difference
    from it (Mundlak 1978). A new person's one scan is shared between them by its `reliability`.
    """

    gains: np.ndarray
    outputs: int = 1
    typical_scale: float = 1.0
    interpolation: Interpolation | None = field(default=None, repr=False)
    column: int | None = field(default=None, kw_only=True)
    reliability: float = field(default=1.0, kw_only=True)
    sharpness: float = field(default=3.0, kw_only=True, repr=False)

    @classmethod
    def of(cls, images: Images, gains: np.ndarray, *settings: Any) -> "Diffuse":
        """Make an effect whose weights are in proportion to `gains`, for training images that are pooled."""
        return cls(gains / np.linalg.norm(gains * images.spread()[0]), *settings)

    def split_by(self, column: int, people: np.ndarray, images: Images) -> "Diffuse":
        """Split the effect into two parts, for these training images of `people`, who are numbered from 0."""
        scaled = self.scaled(images)
        changes = scaled - person_means(scaled, torch.tensor(people))
        within = changes.square().sum() / (len(people) - people.max() - 1)
        return replace(self, column=column, reliability=max(0.0, 1 - float(within)))

    def scaled(self, images: Images) -> Tensor:
        """Internal: return the centred images on a CPU times the `gains`, (nodes, rows)."""
        return self.pool(images).in_use().double() * torch.tensor(self.gains).unsqueeze(1)

    @property
    def parts(self) -> int:
        return 1 if self.column is None else 2

    @property
    def sites(self) -> Sites:
        """The standard normal latents."""
        maps = {"diffuse_map": self.parts * self.outputs, "diffuse_node": len(self.gains)}
        return {"diffuse_scale_z": {"diffuse_part": self.parts}, "diffuse_z": maps}

    def scales(self, latent: Latent) -> Tensor:
        """Return each part's approximate standard deviation over the training images, (..., parts)."""
        return self.typical_scale * softplus(latent["diffuse_scale_z"], beta=self.sharpness)

    def _scaled_latents(self, latent: Latent) -> Tensor:
        return latent["diffuse_z"] * self.scales(latent).repeat_interleave(self.outputs, 1).unsqueeze(-1)

    def weights(self, latent: Latent) -> Tensor:
        """Return the weights (chains, voxels, maps). Each part has a map for each output."""
        at_nodes = (self._scaled_latents(latent) * self.tensor(self.gains, latent["diffuse_z"])).mT
        return at_nodes if self.interpolation is None else self.interpolation(at_nodes)

    def project(self, latent: Latent, images: Images) -> Tensor:
        """Return each map's product with each centred image, (chains, maps, rows)."""
        z = self._scaled_latents(latent)
        if fused.can_fuse(latent, images):
            return fused.FusedProjection.apply(self._weights, self.pool(images), z, None, None)
        at_nodes = z * self.tensor(self.gains, latent["diffuse_z"])
        return (at_nodes if images.pooled else self.weights(latent).mT) @ images.in_use()

    def added(self, latent: Latent, products: Tensor, covariates: Tensor | None) -> Tensor:
        """Return what the effect adds to the predictor, (chains, outputs, rows).

        Without `covariates`, all people are new. The training people's `person_effects` are read from
        `latent`; if it has none, these are the training rows.
        """
        if self.column is None:
            return products
        between, within = products.chunk(2, 1)
        new = torch.lerp(within, between, self.reliability)
        if covariates is None:
            return new
        people = covariates[:, self.column].long()
        if (known := latent.get("person_effects")) is None:
            return within + person_means(between - within, people)
        return torch.where(people < known.shape[-1], within + pad(known, (0, 1))[..., people], new)

    def person_effects(self, products: Tensor, covariates: Tensor) -> Tensor:
        """Return what each training person's mean image adds beyond the within effect, (chains, outputs, people)."""
        (between, within), people = products.chunk(2, 1), covariates[:, self.column].long()
        first = np.unique(people.numpy(), return_index=True)[1]
        return person_means(between - within, people)[..., first]

    @property
    def fusable(self) -> bool:
        """Internal: whether `compiled` gives all that the path adds."""
        return self.column is None

    @cached_property
    def part_of_term(self) -> np.ndarray:
        """Internal: the part to which each latent belongs, along the last axis of those that `compiled` takes."""
        return np.zeros(len(self.gains), int)

    def compiled(self, scaled: np.ndarray, by_scaled: np.ndarray, images: Images, out: np.ndarray) -> Stage:
        """Internal: add the `project` of `scaled` latents to `out`, which is zero. Going back, it holds the slope."""
        chains = Chains(scaled.reshape(len(scaled), -1), by_scaled.reshape(len(scaled), -1), len(self.gains))
        return fused.Projection(self._weights, chains, self.outputs).onto(self.pool(images), out)

    def pool(self, images: Images) -> Images:
        """Internal: return the images at the nodes."""
        return images.pool(self.interpolation)

    @cached_property
    def _weights(self) -> fused.Weights:
        return fused.Weights(IdentityBasis(len(self.gains)), _NO_THRESHOLD, self.gains)


def person_means(values: Tensor, people: Tensor) -> Tensor:
    """Replace each value (..., rows) with the mean over its person's rows. No person's number exceeds the rows."""
    sums = values.new_zeros(*values.shape[:-1], len(people) + 1).index_add(-1, people, values)
    counts = values.new_zeros(len(people) + 1).index_add(0, people, values.new_ones(len(people)))
    return sums[..., people] / counts[people]
