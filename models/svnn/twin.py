"""The SV-NN's gradient on a CPU, from the compiled products and a compiled head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.sites import Sites, site_sizes
from pyrogrove.models.spatial import prior as spatial
from pyrogrove.models.spatial.fused import project
from pyrogrove.models.spatial.tables import look_up
from pyrogrove.models.svnn import compiled_head, compiled_marginal


class Twin:
    """Each chain's log-likelihood and its gradient in `sites`. Without an intercept among them, the marginal's."""

    def __init__(
        self, prior: spatial.SpatialPrior, image_scales: np.ndarray, form: compiled_head.Form, sites: Sites
    ) -> None:
        self.prior, self.image_scales, self.form = prior, image_scales, form
        ends = np.cumsum([0, *site_sizes(sites)])
        places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(sites)}
        self.starts = np.array([places[name].start if name in places else 0 for name in compiled_head.SITES])
        self.places: list[Any] = [places.get(name) for name in spatial.SITES]
        self.marginal, self.size = "intercept_z" not in sites, int(ends[-1])

    def __call__(
        self, position: Tensor, inputs: Sequence[Any], y: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        z, prior = position.contiguous().numpy(), self.prior
        if z.shape[1] != self.size or (weights is not None and weights.shape[-1] != y.shape[-1]):
            raise ValueError(
                f"Give positions of length {self.size}, and one weight a row."
            )  # nothing below checks
        latents: list[Any] = [z[:, self.places[0]].reshape(len(z), prior.units, -1)]
        latents += [at if at is None else z[:, at.start] for at in self.places[1:]]
        projected, pullback = project(latents, prior.basis, prior.threshold_table, prior.pool(inputs[0]))
        scale, scale_slope = look_up(self.image_scales, latents[1], prior.basis.reach, len(z), z.dtype)
        rows, gradient = y.shape[-1], np.empty_like(z)
        covariates = inputs[1].contiguous().numpy() if len(inputs) > 1 else np.empty((rows, 0), z.dtype)
        outcomes = y.to(position.dtype).contiguous().numpy().reshape(-1, rows)
        shared = z, self.starts, projected, scale[:, 0], covariates, outcomes, gradient, *self.form
        if self.marginal:
            value, by_scale = compiled_marginal.log_likelihood(*shared)
        else:
            counts = np.ones(rows, z.dtype) if weights is None else weights.numpy()
            value, by_scale = compiled_head.log_likelihood(*shared, counts)
        by_coefficients, by_length, by_inclusion = pullback(projected)
        if scale_slope is not None:
            by_length += by_scale * scale_slope[:, 0]
        for at, part in zip(self.places, (by_coefficients, by_length, by_inclusion), strict=True):
            if at is not None:
                gradient[:, at] = part.reshape(len(z), -1)
        return torch.from_numpy(value), torch.from_numpy(gradient)
