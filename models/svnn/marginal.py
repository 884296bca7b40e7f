"""The SV-NN for a Gaussian outcome, with its output layer, intercept and covariate effects integrated out.

The predictor is Fᵀβ, with β standard normal. With A = I + FFᵀ/σ² = LLᵀ and b = L⁻¹Fy/σ²,

    log p(y | the rest) = -n log(σ √2π) - Σ log Lᵢᵢ - (yᵀy/σ² - bᵀb) / 2,      β = L⁻ᵀ(b + ε)

for standard normal ε. β holds the posterior's stiffest directions, so the rest can take longer steps without it.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyrogrove.models.likelihoods import Gaussian, Latent
from pyrogrove.models.sites import Sites, gradient_in_sites, split_sites
from pyrogrove.models.svnn.model import SVNN

_INTEGRATED = ("output_weight_z", "intercept_z", "covariate_z")  # in the order of F's rows


def has_marginal(model: Any) -> bool:
    """A subclass of the model or of its likelihood may be no longer linear, or no longer Gaussian."""
    return type(model) is SVNN and type(model.likelihood) is Gaussian


class Marginal:
    """The `sites` that remain, their likelihood, and the way back to all of the model's."""

    def __init__(self, model: SVNN) -> None:
        self.model = model
        self.integrated: Sites = {name: model.sites[name] for name in _INTEGRATED if name in model.sites}
        self.sites: Sites = {name: axes for name, axes in model.sites.items() if name not in _INTEGRATED}
        self._twin = model.twin_over(self.sites)

    def _conditional(
        self, latent: Latent, inputs: tuple[Any, ...], y: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, ...]:
        """L, b, y/σ and log σ, in double precision: the fit is a small difference of large sums."""
        model = self.model
        assert isinstance(model.likelihood, Gaussian)
        hidden = model.hidden(latent, model.prior.project(latent, inputs[0])).double()
        scale, log_noise = model.output_scale(latent).double(), model.likelihood.log_noise(latent).double()
        rows = [(1 + scale).expand(-1, 1, hidden.shape[2])]
        rows += [x.mT.double().expand(len(hidden), -1, -1) for x in inputs[1:]]
        if model.activation is None:
            y = y - (hidden * scale)[:, 0]
        else:
            rows.insert(0, hidden * (scale / math.sqrt(hidden.shape[1])))
        inverse = (-log_noise).exp().unsqueeze(-1)
        inverse = inverse if weights is None else inverse * weights.sqrt()
        features, y = torch.cat(rows, 1) * inverse.unsqueeze(1), y * inverse
        identity = torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
        lower = torch.linalg.cholesky_ex(identity + features @ features.mT).L
        return lower, solve_triangular(lower, features @ y.unsqueeze(-1), upper=False), y, log_noise

    def log_likelihood(
        self, latent: Latent, *inputs: Any, y: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Of all the rows together, (chains,). A row counts `weights` times."""
        lower, b, y, log_noise = self._conditional(latent, inputs, y, weights)
        rows = y.shape[1] if weights is None else weights.sum(-1)
        squares = y.square().sum(1) - b.square().sum((1, 2))
        determinant = lower.diagonal(dim1=1, dim2=2).log().sum(1)
        value = -rows * (log_noise + math.log(2 * math.pi) / 2) - determinant - squares / 2
        return value.to(latent["noise_z"].dtype)

    def likelihood_gradient(
        self, position: Tensor, *inputs: Any, y: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`log_likelihood` and its gradient, at the remaining sites laid end to end."""
        if self._twin is not None and position.device.type == "cpu" and weights is None:
            return self._twin(position, inputs, y)
        return gradient_in_sites(
            lambda latent: self.log_likelihood(latent, *inputs, y=y, weights=weights), position, self.sites
        )

    def completed(
        self,
        position: Tensor,
        generator: torch.Generator,
        *inputs: Any,
        y: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        """All the model's sites end to end, with β drawn from its conditional."""
        latent = split_sites(position, self.sites)
        lower, b, *_ = self._conditional(latent, inputs, y, weights)
        b += torch.randn(b.shape, generator=generator, dtype=b.dtype, device=b.device)
        beta = solve_triangular(lower.mT, b, upper=True).squeeze(-1).to(position.dtype)
        latent |= split_sites(beta.contiguous(), self.integrated)
        return torch.cat([latent[name].reshape(len(position), -1) for name in self.model.sites], dim=1)
