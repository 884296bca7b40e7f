"""Moderation: covariates with which the images' effect varies."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.sites import Sites
from pyrogrove.models.tensors import HoldsArrays


@dataclass(frozen=True)
class Moderation(HoldsArrays):
    """A gain on each weight map's product with the image, which is linear in the moderators.

    The moderators' terms are c = covariates · `coding`, which have a mean of zero, and `owners` gives each term's
    moderator. The gain of map k is 1 + Σⱼ τⱼ γₖⱼ cⱼ, with γ standard normal. A moderator's terms share the scale
    τ = softplus(`sharpness` z) / `sharpness`, so in half of the prior all rows have nearly one common effect map.

    The first `units` maps each feed a unit. A linear model has further maps, since a gain alone could not move its one
    map elsewhere. Their gains lack the 1, and they are added to the units in turn.
    """

    coding: np.ndarray
    owners: np.ndarray
    units: int
    sharpness: float = field(default=4.0, repr=False)

    def sites(self, maps: int) -> Sites:
        """Return the standard normal latents, for a prior of so many weight maps."""
        return {
            "moderator_scale_z": {"moderator": int(self.owners.max()) + 1},
            "moderator_z": {"unit": maps, "moderator_term": len(self.owners)},
        }

    def terms(self, covariates: Tensor) -> Tensor:
        """Return c, (rows, terms)."""
        return covariates[:, : len(self.coding)] @ self.tensor(self.coding, covariates)

    def scales(self, latent: Latent) -> Tensor:
        """Return τ, (..., moderators)."""
        return softplus(latent["moderator_scale_z"], beta=self.sharpness)

    def applied(self, latent: Latent, projected: Tensor, covariates: Tensor) -> Tensor:
        """Return the products (chains, maps, rows) as the units get them. The further maps' become zero."""
        z = latent["moderator_z"]
        maps, scales = z.shape[1], self.scales(latent).index_select(1, self.tensor(self.owners, z))
        added = (z * scales.unsqueeze(1)) @ self.terms(covariates).T.to(z) * projected[:, :maps]
        inputs = projected[:, : self.units] + added.unflatten(1, (-1, self.units)).sum(1)
        return torch.cat([pad(inputs, (0, 0, 0, maps - self.units)), projected[:, maps:]], 1)
