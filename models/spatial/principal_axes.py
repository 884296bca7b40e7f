"""A diffuse effect in the coordinates that suit a sampler."""

from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.spatial.diffuse import Diffuse, person_means
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.products import Stage
from pyrogrove.models.spatial.small_products import padded_copy

_NEGLIGIBLE = 1e-9  # a singular value, where their squares add up to the number of rows
_LARGE = 2**19


@dataclass(frozen=True, kw_only=True)
class PrincipalAxes(Diffuse):
    """A diffuse effect at the training rows alone, with its latents rotated onto the principal axes of those images.

    A rotation leaves the prior unchanged. After it, a sampler has at most one coordinate for each row, each with its
    own step size, and with a Gaussian outcome they can be integrated out. The images that a part reads have the
    singular value decomposition `left` diag(`singular`) `right`, over the axes that `owners` assigns to that part.
    People's means are orthogonal to the differences from them, so all the columns of `left` are orthogonal.
    """

    left: np.ndarray
    singular: np.ndarray
    right: np.ndarray
    owners: np.ndarray

    @classmethod
    def of_effect(cls, path: Diffuse, inputs: Any) -> "PrincipalAxes":
        """Rotate a diffuse effect, given a model's training inputs on a CPU."""
        scaled = path.scaled(inputs[0])
        parts = [scaled]
        if path.column is not None:
            means = person_means(scaled, inputs[1][:, path.column].long())
            parts = [means, scaled - means]
        found = []
        for owner, part in enumerate(parts):
            right, singular, left = (x.numpy() for x in torch.linalg.svd(part, full_matrices=False))
            kept = singular > _NEGLIGIBLE
            found.append((left[kept], singular[kept], right.T[kept], np.full(kept.sum(), owner)))
        left, singular, right, owners = map(np.concatenate, zip(*found, strict=True))
        own = {x.name: getattr(path, x.name) for x in fields(Diffuse)}
        right = right.astype(inputs[0].centre.numpy().dtype)
        return cls(**own, left=left.T.copy(), singular=singular, right=right, owners=owners)

    @property
    def sites(self) -> Sites:
        return super().sites | {"diffuse_z": {"output": self.outputs, "axis": len(self.singular)}}

    @property
    def fusable(self) -> bool:
        return True

    @property
    def part_of_term(self) -> np.ndarray:
        return self.owners

    def scale_by_axis(self, latent: Latent) -> Tensor:
        """Return the scale of the part that owns each axis, (chains, 1, axes)."""
        scales = self.scales(latent)
        return scales.index_select(1, self.tensor(self.owners, scales)).unsqueeze(1)

    @cached_property
    def by_axis(self) -> np.ndarray:
        """The transpose of `left`. Where products with it are most of a step, it has the images' own precision."""
        return padded_copy(self.left.T, self.right.dtype if self.left.size > _LARGE else float)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes `by_axis` again, since it would lose the padding that compiled code reads."""
        return {name: value for name, value in super().__getstate__().items() if name != "by_axis"}

    @cached_property
    def _scores(self) -> np.ndarray:
        """The principal component scores, (axes, rows)."""
        return np.ascontiguousarray((self.left * self.singular).T, self.right.dtype)

    def project(self, latent: Latent, images: Images) -> Tensor:
        z = latent["diffuse_z"]
        return z * self.scale_by_axis(latent) @ self.tensor(self._scores, z)

    def added(self, latent: Latent, products: Tensor, covariates: Tensor | None) -> Tensor:
        return products

    @cached_property
    def _scores_by_row(self) -> np.ndarray:
        """A product with few rows is three times as fast with this copy as with a transposed view."""
        return np.ascontiguousarray(self._scores.T)

    def compiled(self, scaled: np.ndarray, by_scaled: np.ndarray, images: Images, out: np.ndarray) -> Stage:
        scaled, by_scaled, out = (x.reshape(-1, x.shape[2]) for x in (scaled, by_scaled, out))
        return Stage(
            [partial(np.dot, scaled, self._scores, out)],
            [partial(np.dot, out, self._scores_by_row, by_scaled)],
        )

    def at_nodes(self, z: Tensor, generator: torch.Generator) -> Tensor:
        """Draw the unrotated latents given `z` along the axes. The data say nothing about the other directions."""
        right, owners, parts = self.tensor(self.right, z), self.tensor(self.owners, z), []
        for part in range(self.parts):
            free = z.new_empty(*z.shape[:2], len(self.gains)).normal_(generator=generator)
            parts.append(free + (z - free @ right.T) * (owners == part) @ right)
        return torch.cat(parts, 1)
