"""The SV-NN's gradient on a CPU, from the compiled products and a compiled head."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pyrogrove.models.sites import Sites, site_sizes
from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.spatial.tables import look_up
from pyrogrove.models.svnn import compiled_head, compiled_marginal, compiled_noncentred

#: Fills one part's places in a gradient, given the slope in what that part gave to the head.
PullBack = Callable[[np.ndarray, np.ndarray], None]


class CompiledGradient:
    """Each chain's log-likelihood and its gradient in `sites`.

    If the intercept is not among the `sites`, the likelihood is that of the `Marginal` or the `NonCentred` model.
    """

    def __init__(self, model: Any, image_scales: np.ndarray, typical_scale: float, sites: Sites) -> None:
        self.model, self.image_scales = model, image_scales
        likelihood = model.likelihood
        self.kernel = likelihood.compiled_kernel()
        ends = np.cumsum([0, *site_sizes(sites)]).tolist()
        self.size = ends[-1]
        self.places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(sites)}
        self.prior_places: list[Any] = [self.places.get(name) for name in model.prior.fused_sites]
        self.prior_shapes = [tuple(sites.get(name, {}).values()) for name in model.prior.fused_sites]
        family = [self.places[name] for name in likelihood.sites] or [slice(0, 0)]
        self.head = compiled_head.Head(
            model.activation is None,
            int(likelihood.outputs),
            typical_scale,
            float(model.softplus_beta),
            float(model.bias_sd),
            float(likelihood.log_noise_centre) if likelihood.has_noise else np.nan,
            family[0].start,
            family[-1].stop,
            *(self.places[name].start if name in sites else 0 for name in compiled_head.SITES),
        )

    def __call__(
        self,
        position: Tensor,
        inputs: Sequence[Any],
        y: Tensor,
        weights: Tensor | None = None,
        working: Tensor | None = None,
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
        offset, pull_intercepts = self._intercepts(z, table)
        path, left, signal, pull_diffuse = self._diffuse(z, inputs[0])
        if path is not None:
            offset = offset + path if len(offset) else path
        covariate_sds, pull_volume = self._covariate_sds(z)
        gradient = np.empty_like(z)
        batch = compiled_head.Batch(
            position=z,
            image_scale=scale[:, 0],
            covariates=np.ascontiguousarray(table[:, : self.model.covariates]),
            y=y.numpy().astype(z.dtype, order="C", copy=False).reshape(-1, rows),
            projected=projected,
            offset=offset,
            covariate_sds=covariate_sds,
            values=np.empty(len(z), z.dtype),
            gradient=gradient,
            by_image_scale=np.empty(len(z)),
        )
        by_diffuse = offset
        if "intercept_z" in self.places:
            counts = np.ones(rows, z.dtype) if weights is None else weights.numpy()
            compiled_head.log_likelihood(self.kernel, self.head, batch, counts)
        elif working is not None:
            by_line = np.ascontiguousarray(working.numpy().reshape(2, -1, rows).swapaxes(0, 1))
            compiled_noncentred.log_likelihood(self.kernel, self.head, batch, by_line)
        else:
            by_signal = compiled_marginal.log_likelihood(self.head, batch, left, signal)
            by_diffuse = by_signal if path is None else offset
        pull_intercepts(offset, gradient)
        pull_volume(covariate_sds, gradient)
        pull_diffuse(by_diffuse, gradient)
        by_sites = list(pull_prior(projected))
        if scale_slope is not None:
            by_sites[1] += batch.by_image_scale * scale_slope[:, 0]
        for at, part in zip(self.prior_places, by_sites, strict=True):
            if at is not None:
                gradient[:, at] = part.reshape(len(z), -1)
        return torch.from_numpy(batch.values), torch.from_numpy(gradient)

    def _covariate_sds(self, z: np.ndarray) -> tuple[np.ndarray, PullBack]:
        """The standard deviations of the covariates' priors, (chains, columns), and the pull-back from their logs."""
        sds, volume = np.ones((len(z), self.model.covariates)), self.model.volume
        if volume is None:
            return sds, _nothing
        at = self.places["volume_scale_z"]
        sds[:, -volume.terms :], log_slope = _softplus(z[:, at], volume.sharpness)

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            gradient[:, at] = slope[:, -volume.terms :].sum(1, keepdims=True) * volume.sharpness * log_slope

        return sds, pull

    def _diffuse(self, z: np.ndarray, images: Any) -> tuple[Any, np.ndarray, np.ndarray, PullBack]:
        """What a diffuse effect adds to the offset; or if it is integrated out, its axes and its signal along each.

        The pull-back takes the slope in that offset, or in the log of that signal.
        """
        diffuse, no_axes, no_signal = self.model.diffuse, np.empty((len(images), 0)), np.empty((len(z), 0))
        if diffuse is None:
            return None, no_axes, no_signal, _nothing
        at_scales, at_path = self.places["diffuse_scale_z"], self.places.get("diffuse_z")
        by_part, log_slope = _softplus(z[:, at_scales], diffuse.sharpness)
        scale = (diffuse.typical_scale * by_part)[:, diffuse.part_of_term]

        def pull_scales(by_log_scale: np.ndarray, gradient: np.ndarray) -> None:
            membership = diffuse.part_of_term[:, None] == np.arange(diffuse.parts)
            gradient[:, at_scales] = by_log_scale @ membership * diffuse.sharpness * log_slope

        if at_path is None:
            return None, diffuse.left, np.ascontiguousarray(scale * diffuse.singular), pull_scales
        scale = scale[:, None].astype(z.dtype)
        scaled = z[:, at_path].reshape(len(z), diffuse.outputs, -1) * scale
        path, back = diffuse.fused(scaled, images)

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            by_scaled = back(slope)[0].reshape(scaled.shape)
            gradient[:, at_path] = (by_scaled * scale).reshape(len(z), -1)
            pull_scales((by_scaled * scaled).sum(1), gradient)

        return path.copy(), no_axes, no_signal, pull

    def _intercepts(self, z: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, PullBack]:
        """What the random intercepts add, (chains, outputs, rows), and the pull-back from that."""
        intercepts = self.model.intercepts
        if intercepts is None:
            return np.empty((0, 0, 0), z.dtype), _nothing
        at_scales, at_values = self.places["group_scale_z"], self.places["group_z"]
        places = intercepts.places(table)
        sds = (intercepts.median * np.exp(z[:, at_scales]))[:, None, intercepts.owners]
        values = z[:, at_values].reshape(len(z), -1, intercepts.slots) * sds
        offset = np.ascontiguousarray(values[..., places].sum(2), z.dtype)

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            by_values = _gathered(slope, places, intercepts.slots)
            gradient[:, at_values] = (by_values * sds).reshape(len(z), -1)
            gradient[:, at_scales] = np.add.reduceat((by_values * values).sum(1), intercepts.starts, axis=1)

        return offset, pull


def _nothing(slope: np.ndarray, gradient: np.ndarray) -> None:
    """The pull-back of a part that the model does not have."""


def _softplus(z: np.ndarray, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
    """softplus(`sharpness` z) / `sharpness`, and the slope of its log in `sharpness` z."""
    raised = sharpness * z.astype(float)
    height = np.maximum(np.logaddexp(0, raised), 1e-300)
    return height / sharpness, special.expit(raised) / height


@compiled
def _gathered(by_row: np.ndarray, places: np.ndarray, slots: int) -> np.ndarray:
    """The sum over each slot's rows, (chains, outputs, slots)."""
    sums = np.zeros((*by_row.shape[:2], slots))
    for c, o, j in np.ndindex(by_row.shape[0], by_row.shape[1], len(places)):
        for i in range(places.shape[1]):
            sums[c, o, places[j, i]] += by_row[c, o, i]
    return sums
