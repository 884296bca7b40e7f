"""The spatially varying neural network of Wu, Wu and Kang (2025), equations (1) and (3)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pyrogrove.models import _head
from pyrogrove.models._fused import look_up, project
from pyrogrove.models.likelihoods import (
    LOG_NOISE_CENTRE,
    Bernoulli,
    Categorical,
    Gaussian,
    Latent,
    Likelihood,
)
from pyrogrove.models.spatial_prior import SITES, SpatialPrior
from pyrogrove.models.tables import HoldsArrays, interpolate
from pyrogrove.models.whitened import Sites, WhitenedModel, site_sizes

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
    """

    prior: SpatialPrior
    likelihood: Likelihood
    image_scale: float | np.ndarray = 1.0
    activation: str | None = "relu"
    dense_layers: tuple[int, ...] = ()
    covariates: int = 0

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

    def _check_covariates(self, inputs: tuple[Any, ...]) -> None:
        if (given := inputs[1].shape[1] if len(inputs) > 1 else 0) != self.covariates:
            raise ValueError(
                f"The model has {self.covariates} covariates, and {given} came after the images."
            )

    @cached_property
    def _image_scales(self) -> np.ndarray:
        """A column with a row for each of the basis's length scales."""
        return np.full(len(self.prior.basis.length_scales), self.image_scale, dtype=float)[:, None]

    def head(self, latent: Latent, projected: Tensor, covariates: Tensor | None = None) -> Tensor:
        """The predictor (chains, rows, outputs) from `SpatialPrior.project`'s (chains, units, rows).

        Constants ride along in fused operations: on small data a step's cost is its number of operations.
        """
        intercept = latent["intercept_z"].unsqueeze(-1)
        typical = self.likelihood.typical_scale
        scale = interpolate(self.tensor(self._image_scales, projected), latent.get("length_scale_z"))[
            ..., None
        ]
        if self.activation is None:
            effect = torch.addcmul(intercept, projected, scale)
        else:
            activate = ACTIVATIONS[self.activation]
            gain = softplus(latent["input_scale_z"].view(-1, 1, 1), beta=_head.SOFTPLUS_BETA)
            bias = latent["bias_z"].unsqueeze(-1) * _head.BIAS_DEVIATION
            hidden = activate(torch.addcmul(bias, projected, gain * scale))
            for layer in range(1, len(self.dense_layers) + 1):
                bias = latent[f"dense_{layer}_bias_z"].unsqueeze(-1)
                hidden = activate(_dense(bias, latent[f"dense_{layer}_weight_z"], hidden))
            effect = _dense(intercept, latent["output_weight_z"], hidden)
        predictor = torch.addcmul(
            intercept,
            effect,
            softplus(latent["output_scale_z"].view(-1, 1, 1), beta=_head.SOFTPLUS_BETA),
            value=typical,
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
        scale, scale_slope = look_up(self._image_scales, latents[1], len(z), z.dtype)
        covariates = inputs[1].contiguous().numpy() if self.covariates else np.empty((len(y), 0), z.dtype)
        data = covariates, y.to(position.dtype).contiguous().numpy(), family, self.likelihood.outputs
        gradient, constants = np.empty_like(z), (self.likelihood.typical_scale, LOG_NOISE_CENTRE)
        value, by_scale = _head.log_likelihood(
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
    def _compiled(self) -> tuple[int, np.ndarray, list[Any]] | None:
        """For a head that is compiled: its family, where its sites start, and where the prior's lie."""
        families = {
            Gaussian(): _head.GAUSSIAN,
            Bernoulli(): _head.LOGIT,
            Categorical(self.likelihood.outputs): _head.SOFTMAX,
        }
        if self.activation not in ("relu", None) or self.dense_layers or self.likelihood not in families:
            return None
        ends = np.cumsum([0, *site_sizes(self.sites)])
        places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(self.sites)}
        starts = np.array([places[name].start if name in places else 0 for name in _head.SITES])
        return families[self.likelihood], starts, [places.get(name) for name in SITES]


def _dense(bias: Tensor, weight: Tensor, hidden: Tensor) -> Tensor:
    return torch.baddbmm(bias, weight, hidden, alpha=hidden.shape[1] ** -0.5)
