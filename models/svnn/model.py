"""The spatially varying neural network of Wu, Wu and Kang (2025), equations (1) and (3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Latent, Likelihood
from pyrogrove.models.sites import Sites, Start, typical_draw
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.svnn.moderation import Moderation
from pyrogrove.models.tensors import HoldsArrays
from pyrogrove.models.whitened import WhitenedModel

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
_DIFFUSE_START = 1.5  # so far below the prior's median, the diffuse effect is nearly off
_SPARSE_START = 2.5  # so far below it, about one voxel in forty has a weight


@dataclass(frozen=True)
class VolumeScale:
    """The prior standard deviation of the last `terms` covariates' effects, softplus(`sharpness` z) / `sharpness`.

    Those covariates describe a lesion's volume, which every region's lesions share in. So the data must say whether
    it matters: under this scale it has almost no effect in half of the prior, and can explain all in the other half.
    """

    terms: int
    sharpness: float = 6.0


@dataclass(frozen=True)
class SVNN(WhitenedModel, HoldsArrays):
    """`model(images, covariates, y=y)`: a network whose first layer's weights follow a `SpatialPrior`.

    With u the products of the centred image with the weight maps, times `image_scale`,

        predictor = σ_ζ ζ·h(σ_b u + bias) / √K + α·covariates + intercept

    where σ_b and σ_ζ / s are softplus(0.7 z) / 0.7 of a standard normal z (median 1, 90% between 0.4 and 2),
    bias ~ N(0, 0.5²), ζ and α are standard normal, and intercept ~ N(0, (1 + σ_ζ)²). s is 1 for a standardised
    outcome, 8 for classes and 0.5 for counts. Dense layers after the first have standard normal biases, and
    weights of variance one over their inputs.

    Without an `activation` this is the linear STGP of Kang, Reich and Staicu (2018): σ_ζ u takes the network's place,
    and the prior has one unit for each output. A subclass may add sites in `predictor_sites`, and override `predictor`
    or `head`.

    Parameters
    ----------
    prior : SpatialPrior or JointPrior
        The prior of the units' weight maps.
    likelihood : Likelihood
        The distribution of the outcome given the predictor.
    image_scale : float or ndarray, default=1.0
        The factor on the products u: a number, or the table that `SpatialPrior.image_scale` gives.
    activation : {"relu", "tanh", "sigmoid"} or None, default="relu"
        The function h. None gives the linear model.
    dense_layers : tuple of int, default=()
        The widths of any dense layers after the first.
    covariates : int, default=0
        The number of covariates. If there are none, call the model with the images alone.
    intercepts : Intercepts, default=None
        Random intercepts. The covariates are then followed by a column of levels for each grouping.
    diffuse : Diffuse, default=None
        A linear path from every voxel to the predictor.
    volume : VolumeScale, default=None
        A learnt scale for the prior of the last covariates, which describe a lesion's volume.
    moderation : Moderation, default=None
        Gains on the products u that depend on some of the covariates.
    softplus_beta : float, default=0.7
        The sharpness of the softplus in σ_b and σ_ζ. This argument is internal.
    bias_sd : float, default=0.5
        The prior standard deviation of the biases. This argument is internal.
    typical_scale : float, default=None
        The constant s, which by default is the likelihood's. This argument is internal.
    """

    prior: SpatialPrior | JointPrior
    likelihood: Likelihood
    image_scale: float | np.ndarray = 1.0
    activation: str | None = "relu"
    dense_layers: tuple[int, ...] = ()
    covariates: int = 0
    intercepts: Intercepts | None = field(default=None, kw_only=True)
    diffuse: Diffuse | None = field(default=None, kw_only=True)
    volume: VolumeScale | None = field(default=None, kw_only=True)
    moderation: Moderation | None = field(default=None, kw_only=True)
    # Scales of this form are about 1 at z = 0, free to vanish, and without the long upper tail in which a
    # log-normal scale makes the posterior many times stiffer.
    softplus_beta: float = field(default=0.7, kw_only=True, repr=False)
    bias_sd: float = field(default=0.5, kw_only=True, repr=False)
    typical_scale: float | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.activation is None and (self.units != self.likelihood.outputs or self.dense_layers):
            raise ValueError("The linear model has one unit an output, and no dense layers.")
        if self.volume and not 0 < self.volume.terms <= self.covariates:
            raise ValueError("The terms of lesion volume must be among the covariates.")

    @property
    def units(self) -> int:
        """Internal: the number of spatial units. A linear model with moderators has more weight maps than units."""
        return self.moderation.units if self.moderation else self.prior.units

    def predictor_sites(self) -> Sites:
        outputs = {"output": self.likelihood.outputs}
        sites = self.prior.sites | {"output_scale_z": {}, "intercept_z": outputs}
        if self.covariates:
            sites["covariate_z"] = outputs | {"covariate": self.covariates}
        if self.volume:
            sites["volume_scale_z"] = {}
        if self.intercepts:
            sites |= self.intercepts.sites(self.likelihood.outputs)
        if self.diffuse:
            sites |= self.diffuse.sites
        if self.moderation:
            sites |= self.moderation.sites(self.prior.units)
        if self.activation is None:
            return sites
        below = {"unit": self.prior.units}
        sites |= {"input_scale_z": {}, "bias_z": below}
        for layer, width in enumerate(self.dense_layers, start=1):
            above = {f"dense_{layer}": width}
            sites |= {f"dense_{layer}_weight_z": above | below, f"dense_{layer}_bias_z": above}
            below = above
        return sites | {"output_weight_z": outputs | below}

    def predictor(self, latent: Latent, *inputs: Any) -> Tensor:
        self.check_covariates(inputs)
        return self.head(latent, self.project(latent, inputs[0]), *inputs[1:])

    def weights(self, latent: Latent) -> Tensor:
        """Compute the weight maps.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The value of each site, with the shape (chains, *site).

        Returns
        -------
        Tensor of shape (chains, voxels, maps)
            The units' weight maps, followed by those of any diffuse effect.
        """
        weights = self.prior.weights(latent)
        return torch.cat([weights, self.diffuse.weights(latent)], 2) if self.diffuse else weights

    def project(self, latent: Latent, images: Any) -> Tensor:
        """Multiply each of the `weights` with each centred image.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The value of each site, with the shape (chains, *site).
        images : Images
            The images, one for each row.

        Returns
        -------
        Tensor of shape (chains, maps, rows)
            The products.
        """
        products = self.prior.project(latent, images)
        return torch.cat([products, self.diffuse.project(latent, images)], 1) if self.diffuse else products

    def _starts(self, inputs: tuple[Any, ...], y: Tensor | None) -> dict[str, Start]:
        return {"coefficients": lambda: self._first_coefficients(inputs[0], y)}

    def initialise(self, latent: Latent, inputs: tuple[Any, ...], y: Tensor) -> None:
        """Internal: move the starting sites, in place, to where the sparse weights have a gradient to follow."""
        for name, axes in self.prior.sites.items():
            if "image" in axes:  # as every other scale, these start near their medians
                latent[name].mul_(0.3)
        if self.diffuse:  # it would fit a focal effect at once, and leave the units no gradient to find it by
            latent["diffuse_scale_z"].mul_(0.3).sub_(_DIFFUSE_START)
        if "volume_scale_z" in latent:  # where it is nearly off, no gradient would turn it on
            latent["volume_scale_z"].mul_(0.3).add_(1)
        if (
            self.moderation
        ):  # the chains start from a common map, near enough for a gradient to part the levels
            latent["moderator_scale_z"].mul_(0.3).add_(0.5)
            latent["moderator_z"].mul_(0.3)
        refined = self.prior.interpolation is not None and len(self.prior.interpolation.fine)
        if refined and "inclusion_z" in latent:  # among many weights, a chain loses the few fine ones
            latent["inclusion_z"].mul_(0.3).sub_(_SPARSE_START)
        if self.activation is None or refined:
            led = slice(2 * self.likelihood.outputs)
            latent["coefficients"][:, led].mul_(0.7).add_(self._first_coefficients(inputs[0], y)[led])

    def _first_coefficients(self, images: Any, y: Tensor | None) -> Tensor:
        """Units take turns to follow each output's first gradient, and then its opposite.

        From zero no weight has a gradient, and from a random draw the output's scale can vanish before they learn.
        """
        if y is None:
            return typical_draw((self.prior.units, self.prior.functions)).to(images.values)
        scores = self.likelihood.first_slopes(y.cpu()).to(images.values)
        turns = torch.arange(self.prior.units, device="cpu") % (2 * self.likelihood.outputs)
        return self.prior.towards(images, torch.cat([scores, -scores], 1)[:, turns])

    def check_covariates(self, inputs: Sequence[Any]) -> None:
        """Internal: refuse inputs with another number of columns than the model reads."""
        columns = self.covariates + (len(self.intercepts.levels) if self.intercepts else 0)
        given = inputs[1].shape[-1] if len(inputs) > 1 else 0
        if given != columns:
            raise ValueError(f"The model has {columns} covariates, and {given} came after the images.")

    @property
    def output_unit(self) -> float:
        """Internal: the constant s."""
        return float(self.likelihood.typical_scale if self.typical_scale is None else self.typical_scale)

    @cached_property
    def image_scales(self) -> np.ndarray:
        """Internal: a column with a row for each of the basis's length scales."""
        return np.full(self.prior.scale_rows, self.image_scale, dtype=float)[:, None]

    def moderated(self, latent: Latent, projected: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Internal: return the products under any moderation. Without `covariates`, the rows are average ones."""
        if self.moderation is None or covariates is None:
            return projected
        return self.moderation.applied(latent, projected, covariates)

    def hidden(self, latent: Latent, projected: Tensor) -> Tensor:
        """Internal: return the output layer's inputs, (chains, width, rows), or the linear model's scaled products.

        Constants are folded into fused operations, because on small data a step's cost is its number of operations.
        """
        scales = self.tensor(self.image_scales, projected)
        scale = self.prior.at_length_scale(scales, latent).unsqueeze(-1)
        if self.activation is None:
            return projected * scale
        activate = ACTIVATIONS[self.activation]
        gain = softplus(latent["input_scale_z"].view(-1, 1, 1), beta=self.softplus_beta)
        bias = latent["bias_z"].unsqueeze(-1) * self.bias_sd
        hidden = activate(torch.addcmul(bias, projected, gain * scale))
        for layer in range(1, len(self.dense_layers) + 1):
            bias = latent[f"dense_{layer}_bias_z"].unsqueeze(-1)
            hidden = activate(_dense(bias, latent[f"dense_{layer}_weight_z"], hidden))
        return hidden

    def output_scale(self, latent: Latent) -> Tensor:
        """Internal: return σ_ζ, (chains, 1, 1)."""
        return softplus(latent["output_scale_z"].view(-1, 1, 1), beta=self.softplus_beta) * self.output_unit

    def covariate_sds(self, latent: Latent) -> Tensor:
        """Internal: return the standard deviation of each covariate's prior, (..., covariates)."""
        ones = torch.ones_like(latent["output_scale_z"]).unsqueeze(-1).repeat_interleave(self.covariates, -1)
        if self.volume is None:
            return ones
        scale = softplus(latent["volume_scale_z"], beta=self.volume.sharpness).unsqueeze(-1)
        return torch.cat([ones[..., self.volume.terms :], scale * ones[..., : self.volume.terms]], -1)

    def covariate_effects(self, latent: Latent) -> Tensor:
        """Internal: return α, (..., outputs, covariates)."""
        z = latent["covariate_z"]
        return z * self.covariate_sds(latent).unsqueeze(-2) if self.volume else z

    def head(self, latent: Latent, projected: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Compute the predictor from the images' products with the weight maps.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The value of each site, with the shape (chains, *site).
        projected : Tensor of shape (chains, maps, rows)
            The products that `project` gives.
        covariates : Tensor of shape (rows, columns), default=None
            The covariates, followed by any columns of levels.

        Returns
        -------
        Tensor of shape (chains, rows, outputs)
            The predictor.
        """
        hidden = self.hidden(latent, self.moderated(latent, projected, covariates)[:, : self.units])
        intercept = latent["intercept_z"].unsqueeze(-1)
        weight = latent.get("output_weight_z")
        effect = intercept + hidden if weight is None else _dense(intercept, weight, hidden)
        predictor = torch.addcmul(intercept, effect, self.output_scale(latent))
        if self.diffuse:
            predictor = predictor + self.diffuse.added(latent, projected[:, self.prior.units :], covariates)
        if covariates is not None and self.covariates:
            predictor = predictor + self.covariate_effects(latent) @ covariates[..., : self.covariates].mT
        if covariates is not None and self.intercepts:
            predictor = predictor + self.intercepts.added(latent, covariates)
        return predictor.mT

    @property
    def mirrors(self) -> int:
        return self.prior.units if self.activation == "relu" and not self.dense_layers else 0

    def mirror(self, latent: Latent, signs: Latent, which: Tensor) -> None:
        """Internal: a unit ζ h(b + u) becomes 2ζb - ζ h(b - u): the same line, bent the other way at its other end."""
        chosen = torch.arange(self.prior.units, device=which.device) == which.unsqueeze(1)
        turned = {"coefficients": chosen.unsqueeze(2)}
        if "output_weight_z" in latent:  # unless the output layer is integrated out
            turned["output_weight_z"], scale = chosen.unsqueeze(1), self.output_scale(latent)[:, 0]
            heights = (latent["output_weight_z"] * (latent["bias_z"] * chosen).unsqueeze(1)).sum(2)
            latent["intercept_z"].add_(
                heights * scale / (1 + scale), alpha=2 * self.bias_sd / self.prior.units**0.5
            )
        for name, where in turned.items():
            latent[name].mul_(signs[name].masked_fill_(where, -1))


def _dense(bias: Tensor, weight: Tensor, hidden: Tensor) -> Tensor:
    return torch.baddbmm(bias, weight, hidden, alpha=hidden.shape[1] ** -0.5)
