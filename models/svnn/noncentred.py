"""The SV-NN for an outcome that is not Gaussian, with its output layer in coordinates that follow the rest.

The predictor is o + Fᵀβ. The family's working response is normal observations ỹ with precisions W that tell about as
much as y. With A = I + FWFᵀ = LLᵀ, the chains move ε in the place of

    β = L⁻ᵀ(L⁻¹FW(ỹ - o) + ε)

This is a change of variables, so the posterior is exact whatever ỹ is. The better ỹ is, the nearer ε is to a
standard normal that depends on nothing, as if β were integrated out.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.likelihoods.noisy import Noisy
from pyrogrove.models.sites import Sites, site_sizes, split_sites
from pyrogrove.models.svnn.marginal import OutputLayer
from pyrogrove.models.svnn.model import SVNN


def working_response_for(model: Any, y: Tensor) -> Tensor | None:
    """Return ỹ and W, (2, *y's shape), if the model has a non-centred form. A subclass may not be linear in β."""
    if type(model) is not SVNN or model.likelihood.compiled_kernel() is None:
        return None
    lines = [
        model.likelihood.initial_working_response(line) for line in np.atleast_2d(y.cpu().double().numpy())
    ]
    if lines[0] is None:
        return None
    return torch.tensor(np.array(lines), device=y.device).transpose(0, 1).reshape(2, *y.shape)


class NonCentred(OutputLayer):
    """The `sites` that the chains move, their density over the standard normal's, and the way back."""

    def __init__(self, model: SVNN) -> None:
        super().__init__(model)
        self.sites: Sites = self.sites | {"output_z": {"term": sum(site_sizes(self.integrated))}}

    def _output(
        self, latent: Latent, inputs: tuple[Any, ...], working_response: Tensor
    ) -> tuple[Tensor, ...]:
        """Return β, the predictor, and log det L, in double precision."""
        features, offset = self.features(latent, inputs)
        working, weight = working_response
        if self.model.likelihood.has_noise:
            log_noise = cast(Noisy, self.model.likelihood).log_noise(latent)
            weight = weight * (-2 * log_noise.double()).exp().unsqueeze(-1)
        weighted = features * weight.unsqueeze(-2)
        identity = torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
        lower = torch.linalg.cholesky_ex(identity + weighted @ features.mT).L
        b = solve_triangular(lower, weighted @ (working - offset).unsqueeze(-1), upper=False)
        beta = solve_triangular(lower.mT, b + latent["output_z"].unsqueeze(-1), upper=True)
        determinant = lower.diagonal(dim1=1, dim2=2).log().sum(1)
        return beta.squeeze(-1), features.mT @ beta + offset.unsqueeze(-1), determinant

    def log_likelihood(self, latent: Latent, *inputs: Any, y: Tensor, working_response: Tensor) -> Tensor:
        """Return the log-likelihood with β's prior and the Jacobian, less the normal density that a target gives ε."""
        beta, predictor, determinant = self._output(latent, inputs, working_response)
        likelihood, whitened = self.model.likelihood, latent["output_z"]
        sites = {name: latent[name].double() for name in likelihood.sites}
        density = likelihood.log_prob(predictor, sites, y)
        value = density.sum(1) - determinant + (whitened.square().sum(1) - beta.square().sum(1)) / 2
        return value.to(whitened.dtype)

    def completed(self, position: Tensor, *inputs: Any, working_response: Tensor) -> Tensor:
        """Return all the model's sites end to end."""
        latent = split_sites(position, self.sites)
        return self.joined(latent, self._output(latent, inputs, working_response)[0])
