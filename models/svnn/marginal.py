"""The SV-NN for a Gaussian outcome, with its output layer, intercept and covariate effects integrated out.

The predictor is Fᵀβ, with β standard normal. With A = I + FFᵀ/σ² = LLᵀ and b = L⁻¹Fy/σ²,

    log p(y | the rest) = -n log(σ √2π) - Σ log Lᵢᵢ - (yᵀy/σ² - bᵀb) / 2,      β = L⁻ᵀ(b + ε)

for standard normal ε. β holds the posterior's stiffest directions, so the rest can take longer steps without it.

A diffuse effect U S a on the images' principal axes is integrated out too. It adds τ²US²Uᵀ to the noise's covariance,
and so keeps the posterior gentle where the noise itself nearly vanishes.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyrogrove.models.likelihoods import Gaussian, Latent
from pyrogrove.models.sites import Sites, gradient_in_sites, split_sites
from pyrogrove.models.spatial.principal_axes import PrincipalAxes
from pyrogrove.models.svnn.model import SVNN

_INTEGRATED = ("output_weight_z", "intercept_z", "covariate_z")  # in the order of F's rows


def has_marginal(model: Any) -> bool:
    """Return whether the output layer can be integrated out. A subclass of the model may not be linear in that layer.

    A classifier keeps its output layer. Integrating it out given a latent normal for each row mixes far worse: on the
    paper's simulation with the probit link, the scales had an effective sample size of 11 to 13 in 4,000 steps,
    against 95 to 245 without.
    """
    return type(model) is SVNN and model.likelihood.is_normal


class OutputLayer:
    """The sites of a model with one output in which its predictor is linear, `integrated`, and the other `sites`."""

    log_likelihood: Callable[..., Tensor]

    def __init__(self, model: SVNN) -> None:
        self.model = model
        self.integrated: Sites = {name: model.sites[name] for name in _INTEGRATED if name in model.sites}
        self.sites: Sites = {name: axes for name, axes in model.sites.items() if name not in _INTEGRATED}

    def likelihood_gradient(self, position: Tensor, *inputs: Any, **observed: Any) -> tuple[Tensor, Tensor]:
        """Return a subclass's `log_likelihood` and its gradient, at the `sites` laid end to end."""
        return gradient_in_sites(lambda x: self.log_likelihood(x, *inputs, **observed), position, self.sites)

    def features(self, latent: Latent, inputs: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        """Return F (chains, terms, rows) and the rest of the predictor (chains, rows), in double precision."""
        model = self.model
        projected = model.moderated(latent, model.prior.project(latent, inputs[0]), *inputs[1:])
        hidden = model.hidden(latent, projected[:, : model.units]).double()
        scale = model.output_scale(latent).double()
        rows = [(1 + scale).expand(-1, 1, hidden.shape[2])]
        sds = model.covariate_sds(latent).double().unsqueeze(-1)
        rows += [x[..., : model.covariates].mT.double() * sds for x in inputs[1:]]
        if model.activation is None:
            offset = (hidden * scale)[:, 0]
        else:
            offset = torch.zeros_like(hidden[:, 0])
            rows.insert(0, hidden * (scale / math.sqrt(hidden.shape[1])))
        if model.intercepts:
            offset = offset + model.intercepts.added(latent, inputs[1])[:, 0]
        if model.diffuse and "diffuse_z" in self.sites:
            products = model.diffuse.project(latent, inputs[0])
            covariates = inputs[1] if len(inputs) > 1 else None
            offset = offset + model.diffuse.added(latent, products, covariates)[:, 0]
        return torch.cat(rows, 1), offset

    def joined(self, latent: dict[str, Tensor], beta: Tensor) -> Tensor:
        """Return all the model's sites end to end."""
        latent = latent | split_sites(beta.to(latent["coefficients"].dtype).contiguous(), self.integrated)
        return torch.cat([latent[name].reshape(len(beta), -1) for name in self.model.sites], dim=1)


class Marginal(OutputLayer):
    """The likelihood of the `sites` that remain, and the way back to all of the model's."""

    def __init__(self, model: SVNN) -> None:
        super().__init__(model)
        self._axes = model.diffuse if isinstance(model.diffuse, PrincipalAxes) else None
        if self._axes:
            del self.sites["diffuse_z"]

    def _conditional(self, latent: Latent, inputs: tuple[Any, ...], y: Tensor) -> tuple[Tensor, ...]:
        """Return L, b, the whitened y, log σ, the log determinant of the whitening, and F/σ beside y/σ.

        All are in double precision, since the fit is a small difference of large sums.
        """
        features, offset = self.features(latent, inputs)
        log_noise = cast(Gaussian, self.model.likelihood).log_noise(latent).double()
        scaled = torch.cat([features, (y - offset).unsqueeze(1)], 1) * (-log_noise).exp().view(-1, 1, 1)
        whitened, stretch = scaled, torch.zeros_like(log_noise)
        if self._axes:
            left = self._axes.tensor(self._axes.left, scaled)
            kept = (1 + self._signal(latent, log_noise).square()).rsqrt()
            whitened, stretch = scaled - (scaled @ left * (1 - kept)) @ left.T, kept.log().sum((1, 2))
        features, y = whitened[:, :-1], whitened[:, -1]
        identity = torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
        lower = torch.linalg.cholesky_ex(identity + features @ features.mT).L
        b = solve_triangular(lower, features @ y.unsqueeze(-1), upper=False)
        return lower, b, y, log_noise, stretch, scaled

    def _signal(self, latent: Latent, log_noise: Tensor) -> Tensor:
        """τS/σ, (chains, 1, axes)."""
        assert self._axes is not None
        ratio = self._axes.scale_by_axis(latent) * (-log_noise).exp().view(-1, 1, 1)
        return ratio * self._axes.tensor(self._axes.singular, log_noise)

    def log_likelihood(self, latent: Latent, *inputs: Any, y: Tensor) -> Tensor:
        """Return the marginal log-likelihood of all the rows together, (chains,)."""
        lower, b, y, log_noise, stretch, _ = self._conditional(latent, inputs, y)
        squares = y.square().sum(1) - b.square().sum((1, 2))
        determinant = lower.diagonal(dim1=1, dim2=2).log().sum(1)
        value = stretch - y.shape[1] * (log_noise + math.log(2 * math.pi) / 2) - determinant - squares / 2
        return value.to(latent["noise_z"].dtype)

    def completed(self, position: Tensor, generator: torch.Generator, *inputs: Any, y: Tensor) -> Tensor:
        """Return all the model's sites end to end, drawing those that were integrated out from their conditional."""
        latent = split_sites(position, self.sites)
        lower, b, _, log_noise, _, scaled = self._conditional(latent, inputs, y)
        b += torch.randn(b.shape, generator=generator, dtype=b.dtype, device=b.device)
        beta = solve_triangular(lower.mT, b, upper=True)
        if self._axes:
            left, signal = self._axes.tensor(self._axes.left, scaled), self._signal(latent, log_noise)
            residual = (scaled[:, -1:] - beta.mT @ scaled[:, :-1]) @ left
            precision = 1 + signal.square()
            noise = torch.randn(signal.shape, generator=generator, dtype=b.dtype, device=b.device)
            drawn = signal * residual / precision + noise * precision.rsqrt()
            latent["diffuse_z"] = drawn.to(position.dtype)
        return self.joined(latent, beta.squeeze(-1))
