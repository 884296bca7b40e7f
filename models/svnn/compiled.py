"""The SV-NN's gradient on a CPU, from the compiled products and a compiled head."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pyrogrove.models.sites import Sites, site_sizes
from pyrogrove.models.spatial.coarsening import spans
from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.spatial.tables import look_up
from pyrogrove.models.svnn import compiled_head, compiled_marginal, compiled_noncentred
from pyrogrove.models.svnn.compiled_head import Batch, Head

#: Fills one part's places in a batch's gradient, once the head has run.
Pullback = Callable[[], None]


class CompiledGradient:
    """Each chain's log-likelihood and its gradient in `sites`.

    If the intercept is not among the `sites`, the likelihood is that of the `Marginal` or the `NonCentred` model.
    """

    def __init__(self, model: Any, image_scales: np.ndarray, typical_scale: float, sites: Sites) -> None:
        self.model, self.image_scales = model, image_scales
        likelihood = model.likelihood
        self.kernel = likelihood.compiled_kernel()
        self.size = sum(site_sizes(sites))
        self.places = dict(zip(sites, spans(site_sizes(sites)), strict=True))
        self.prior_places: list[Any] = [self.places.get(name) for name in model.prior.fused_sites]
        self.prior_shapes = [tuple(sites.get(name, {}).values()) for name in model.prior.fused_sites]
        family = [self.places[name] for name in likelihood.sites] or [slice(0, 0)]
        self.head = Head(
            model.activation is None,
            int(likelihood.outputs),
            typical_scale,
            float(model.softplus_beta),
            float(model.bias_sd),
            float(likelihood.log_noise_centre) if likelihood.has_noise else np.nan,
            family[0].start,
            family[-1].stop,
            **{name: at.start for name, at in self.places.items() if name in Head._fields},
        )
        #: The principal axes (rows, axes) of a diffuse effect that is integrated out.
        self.left = model.diffuse.left if model.diffuse and "diffuse_z" not in sites else np.empty((0, 0))

    def __call__(
        self,
        position: Tensor,
        inputs: Sequence[Any],
        y: Tensor,
        weights: Tensor | None = None,
        working_response: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        z, prior, rows = position.contiguous().numpy(), self.model.prior, y.shape[-1]
        # Compiled code checks no index.
        if z.shape[1] != self.size or (weights is not None and weights.shape[-1] != rows):
            raise ValueError(f"Give positions of length {self.size}, and one weight a row.")
        blocks = zip(self.prior_places, self.prior_shapes, strict=True)
        latents = [at and z[:, at].reshape(len(z), *shape) for at, shape in blocks]
        projected, pull_prior = prior.fused(latents, inputs[0])
        length_z, reach = (latents[1], prior.basis.reach) if prior.scale_rows > 1 else (None, 0.0)
        scale, scale_slope = look_up(self.image_scales, length_z, reach, len(z), z.dtype)
        table = inputs[1].numpy() if len(inputs) > 1 else np.empty((rows, 0), z.dtype)
        batch = Batch(
            position=z,
            image_scale=scale[:, 0],
            covariates=np.ascontiguousarray(table[:, : self.model.covariates]),
            y=y.numpy().astype(z.dtype, order="C", copy=False).reshape(-1, rows),
            projected=projected,
            offset=np.zeros((len(z), self.head.outputs, rows), z.dtype),
            covariate_sds=np.ones((len(z), self.model.covariates)),
            signal=np.empty((len(z), self.left.shape[1])),
            values=np.empty(len(z), z.dtype),
            gradient=np.empty_like(z),
            by_image_scale=np.empty(len(z)),
        )
        pullbacks = []
        if self.model.intercepts:
            pullbacks.append(self._add_intercepts(batch, table))
        if self.model.diffuse:
            pullbacks.append(self._add_diffuse(batch, inputs[0]))
        if self.model.volume:
            pullbacks.append(self._scale_volume(batch))
        if "intercept_z" in self.places:
            counts = np.ones(rows, z.dtype) if weights is None else weights.numpy()
            compiled_head.log_likelihood(self.kernel, self.head, batch, counts)
        elif working_response is not None:
            by_line = np.ascontiguousarray(working_response.numpy().reshape(2, -1, rows).swapaxes(0, 1))
            compiled_noncentred.log_likelihood(self.kernel, self.head, batch, by_line)
        else:
            compiled_marginal.log_likelihood(self.head, batch, self.left)
        for pullback in pullbacks:
            pullback()
        by_sites = list(pull_prior(projected))
        if scale_slope is not None:
            by_sites[1] += batch.by_image_scale * scale_slope[:, 0]
        for at, part in zip(self.prior_places, by_sites, strict=True):
            if at is not None:
                batch.gradient[:, at] = part.reshape(len(z), -1)
        return torch.from_numpy(batch.values), torch.from_numpy(batch.gradient)

    def _scale_volume(self, batch: Batch) -> Pullback:
        """Set the prior standard deviation of the effects of lesion volume."""
        volume, at = self.model.volume, self.places["volume_scale_z"]
        sds = batch.covariate_sds[:, -volume.terms :]
        sds[:], log_slope = _softplus(batch.position[:, at], volume.sharpness)

        def pullback() -> None:
            batch.gradient[:, at] = sds.sum(1, keepdims=True) * volume.sharpness * log_slope

        return pullback

    def _add_diffuse(self, batch: Batch, images: Any) -> Pullback:
        """Add the diffuse effect to the offset or, if it is integrated out, set its signal along each axis."""
        diffuse, z = self.model.diffuse, batch.position
        at_scales, at_path = self.places["diffuse_scale_z"], self.places.get("diffuse_z")
        by_part, log_slope = _softplus(z[:, at_scales], diffuse.sharpness)
        scale = (diffuse.typical_scale * by_part)[:, diffuse.part_of_term]

        def pull_back_scales(by_log_scale: np.ndarray) -> None:
            membership = diffuse.part_of_term[:, None] == np.arange(diffuse.parts)
            batch.gradient[:, at_scales] = by_log_scale @ membership * diffuse.sharpness * log_slope

        if at_path is None:
            batch.signal[:] = scale * diffuse.singular
            return lambda: pull_back_scales(batch.signal)
        scale = scale[:, None].astype(z.dtype)
        scaled = z[:, at_path].reshape(len(z), diffuse.outputs, -1) * scale
        path, back = diffuse.fused(scaled, images)
        batch.offset[:] += path

        def pullback() -> None:
            by_scaled = back(batch.offset)[0].reshape(scaled.shape)
            batch.gradient[:, at_path] = (by_scaled * scale).reshape(len(z), -1)
            pull_back_scales((by_scaled * scaled).sum(1))

        return pullback

    def _add_intercepts(self, batch: Batch, table: np.ndarray) -> Pullback:
        """Add the random intercepts to the offset."""
        intercepts, z, gradient = self.model.intercepts, batch.position, batch.gradient
        at_scales, at_values = self.places["group_scale_z"], self.places["group_z"]
        places = intercepts.places(table)
        sds = (intercepts.median * np.exp(z[:, at_scales]))[:, None, intercepts.owners]
        values = z[:, at_values].reshape(len(z), -1, intercepts.slots) * sds
        batch.offset[:] += values[..., places].sum(2)

        def pullback() -> None:
            by_values = _gathered(batch.offset, places, intercepts.slots)
            gradient[:, at_values] = (by_values * sds).reshape(len(z), -1)
            gradient[:, at_scales] = np.add.reduceat((by_values * values).sum(1), intercepts.starts, axis=1)

        return pullback


def _softplus(z: np.ndarray, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return softplus(`sharpness` z) / `sharpness`, and the derivative of its log in `sharpness` z."""
    raised = sharpness * z.astype(float)
    height = np.maximum(np.logaddexp(0, raised), 1e-300)
    return height / sharpness, special.expit(raised) / height


@compiled
def _gathered(by_row: np.ndarray, places: np.ndarray, slots: int) -> np.ndarray:
    """Return the sum over each slot's rows, (chains, outputs, slots)."""
    sums = np.zeros((*by_row.shape[:2], slots))
    for c, o, j in np.ndindex(by_row.shape[0], by_row.shape[1], len(places)):
        for i in range(places.shape[1]):
            sums[c, o, places[j, i]] += by_row[c, o, i]
    return sums
