"""The spatially varying neural network of Wu, Wu and Kang (2025), equations (1) and (3)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pyrogrove.models.likelihoods import Latent, Likelihood
from pyrogrove.models.sites import Sites, Start, site_sizes, typical_draw
from pyrogrove.models.spatial.fused import project
from pyrogrove.models.spatial.prior import SITES, SpatialPrior
from pyrogrove.models.spatial.tables import HoldsArrays, interpolate, look_up
from pyrogrove.models.svnn import compiled_head
from pyrogrove.models.whitened import WhitenedModel

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


@dataclass(frozen=True)
class SVNN(WhitenedModel, HoldsArrays):
    """`model(images, covariates, y=y)`: a network whose first layer's weights follow a `SpatialPrior`.

    With u the products of the centred image with the weight maps, times `image_scale`,

        predictor = σ_ζ ζ·h(σ_b u + bias) / √K + α·covariates + intercept

    where σ_b and σ_ζ / s are softplus(0.7 z) / 0.7 of a standard normal z (median 1, 90% between 0.4 and 2),
    bias ~ N(0, 0.5²), ζ and α are standard normal, and intercept ~ N(0, (1 + σ_ζ)²). s is 1 for a standardised
    outcome, 8 for classes and 0.5 for counts. Dense layers after the first have standard normal biases, and
    weights of variance one over their inputs.

    Without an `activation` this is the linear STGP of Kang, Reich and Staicu (2018): σ_ζ u takes the
    network's place, and the prior has one unit an output. `covariates` is their number; with none, leave that
    argument out of the call. `image_scale` is a number, or the table that `SpatialPrior.image_scale` gives.

    A subclass may add sites in `predictor_sites`, and override `predictor` or `head`. The constants above are
    the internal `softplus_beta`, `bias_deviation` and `typical_scale` (s; left out, the likelihood's).
    """

    prior: SpatialPrior
    likelihood: Likelihood
    image_scale: float | np.ndarray = 1.0
    activation: str | None = "relu"
    dense_layers: tuple[int, ...] = ()
    covariates: int = 0
    # Scales of this form are about 1 at z = 0, free to vanish, and without the long upper tail in which a
    # log-normal scale makes the posterior many times stiffer.
    softplus_beta: float = field(default=0.7, kw_only=True, repr=False)
    bias_deviation: float = field(default=0.5, kw_only=True, repr=False)
    typical_scale: float | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.activation is None and (self.prior.units != self.likelihood.outputs or self.dense_layers):
            raise ValueError("The linear model has one unit an output, and no dense layers.")

    def predictor_sites(self) -> Sites:
        outputs = {"output": self.likelihood.outputs}
        sites = self.prior.sites | {"output_scale_z": {}, "intercept_z": outputs}
        if self.covariates:
            sites["covariate_z"] = outputs | {"covariate": self.covariates}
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
        self._check_covariates(inputs)
        return self.head(latent, self.prior.project(latent, inputs[0]), *inputs[1:])

    def _starts(self, inputs: tuple[Any, ...], y: Tensor | None) -> dict[str, Start]:
        return {"coefficients": lambda: self._first_coefficients(inputs[0], y)}

    def _first_coefficients(self, images: Any, y: Tensor | None) -> Tensor:
        """Units take turns to follow each output's first gradient, and then its opposite.

        From zero no weight has a gradient, and from a random draw the output's scale can vanish before they learn.
        """
        if y is None:
            return typical_draw((self.prior.units, self.prior.basis.size)).to(images.values)
        predictor, sites = self.likelihood.at_zero(len(y))
        with torch.enable_grad():
            density = self.likelihood.log_prob(predictor.requires_grad_(), sites, y.cpu())
            scores = torch.autograd.grad(density.sum(), predictor)[0][0].to(images.values)
        turns = torch.arange(self.prior.units) % (2 * self.likelihood.outputs)
        return self.prior.towards(images, torch.cat([scores, -scores], 1)[:, turns])

    def _check_covariates(self, inputs: tuple[Any, ...]) -> None:
        if (given := inputs[1].shape[1] if len(inputs) > 1 else 0) != self.covariates:
            raise ValueError(
                f"The model has {self.covariates} covariates, and {given} came after the images."
            )

    @property
    def _typical_scale(self) -> float:
        return float(self.likelihood.typical_scale if self.typical_scale is None else self.typical_scale)

    @cached_property
    def _image_scales(self) -> np.ndarray:
        """A column with a row for each of the basis's length scales."""
        return np.full(len(self.prior.basis.length_scales), self.image_scale, dtype=float)[:, None]

    def head(self, latent: Latent, projected: Tensor, covariates: Tensor | None = None) -> Tensor:
        """The predictor (chains, rows, outputs) from `SpatialPrior.project`'s (chains, units, rows).

        Constants ride along in fused operations: on small data a step's cost is its number of operations.
        """
        intercept = latent["intercept_z"].unsqueeze(-1)
        scales = self.tensor(self._image_scales, projected)
        scale = interpolate(scales, latent.get("length_scale_z"), self.prior.basis.reach).unsqueeze(-1)
        if self.activation is None:
            effect = torch.addcmul(intercept, projected, scale)
        else:
            activate = ACTIVATIONS[self.activation]
            gain = softplus(latent["input_scale_z"].view(-1, 1, 1), beta=self.softplus_beta)
            bias = latent["bias_z"].unsqueeze(-1) * self.bias_deviation
            hidden = activate(torch.addcmul(bias, projected, gain * scale))
            for layer in range(1, len(self.dense_layers) + 1):
                bias = latent[f"dense_{layer}_bias_z"].unsqueeze(-1)
                hidden = activate(_dense(bias, latent[f"dense_{layer}_weight_z"], hidden))
            effect = _dense(intercept, latent["output_weight_z"], hidden)
        predictor = torch.addcmul(
            intercept,
            effect,
            softplus(latent["output_scale_z"].view(-1, 1, 1), beta=self.softplus_beta),
            value=self._typical_scale,
        )
        if covariates is not None and self.covariates:
            predictor = predictor + latent["covariate_z"] @ covariates.T
        return predictor.mT

    def likelihood_gradient(self, position: Tensor, *inputs: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        """Internal: the samplers' fast path."""
        if self._compiled is None or position.device.type != "cpu":
            return super().likelihood_gradient(position, *inputs, y=y)
        self._check_covariates(inputs)
        family, starts, (coefficients, *hyperparameters) = self._compiled
        z, prior = position.contiguous().numpy(), self.prior
        latents: list[Any] = [z[:, coefficients].reshape(len(z), prior.units, -1)]
        latents += [at if at is None else z[:, at.start] for at in hyperparameters]
        projected, pullback = project(latents, prior.basis, prior.threshold_table, inputs[0])
        scale, scale_slope = look_up(self._image_scales, latents[1], prior.basis.reach, len(z), z.dtype)
        covariates = inputs[1].contiguous().numpy() if self.covariates else np.empty((len(y), 0), z.dtype)
        data = covariates, y.to(position.dtype).contiguous().numpy(), self.likelihood.outputs, *family
        gradient, constants = np.empty_like(z), (self._typical_scale, self.softplus_beta, self.bias_deviation)
        value, by_scale = compiled_head.log_likelihood(
            z, starts, self.activation is None, projected, scale[:, 0], *data, *constants, gradient
        )
        by_coefficients, by_length, by_inclusion = pullback(projected)
        if scale_slope is not None:
            by_length += by_scale * scale_slope[:, 0]
        for at, part in zip(
            (coefficients, *hyperparameters), (by_coefficients, by_length, by_inclusion), strict=True
        ):
            if at is not None:
                gradient[:, at] = part.reshape(len(z), -1)
        return torch.from_numpy(value), torch.from_numpy(gradient)

    @cached_property
    def _compiled(self) -> tuple[tuple[int, float], np.ndarray, list[Any]] | None:
        """For a model that has a compiled twin: its family, where its sites start, and where the prior's lie."""
        family = compiled_head.family_of(self.likelihood)
        usual = self.activation in ("relu", None) and not self.dense_layers
        if family is None or not usual or type(self) is not SVNN or not self.prior.fusable:
            return None
        ends = np.cumsum([0, *site_sizes(self.sites)])
        places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(self.sites)}
        starts = np.array([places[name].start if name in places else 0 for name in compiled_head.SITES])
        return family, starts, [places.get(name) for name in SITES]


def _dense(bias: Tensor, weight: Tensor, hidden: Tensor) -> Tensor:
    return torch.baddbmm(bias, weight, hidden, alpha=hidden.shape[1] ** -0.5)
