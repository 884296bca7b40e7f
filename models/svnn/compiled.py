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
from pyrogrove.models.svnn import compiled_head, compiled_marginal


class Twin:
    """Each chain's log-likelihood and its gradient in `sites`.

    Without an intercept among them, that of the `Marginal` or the `NonCentred` model.
    """

    def __init__(self, model: Any, image_scales: np.ndarray, form: compiled_head.Form, sites: Sites) -> None:
        self.prior, self.intercepts, self.columns = model.prior, model.intercepts, model.covariates
        self.diffuse, self.volume = model.diffuse, model.volume
        self.image_scales, self.form = image_scales, form
        ends = np.cumsum([0, *site_sizes(sites)])
        places = {name: slice(*ends[i : i + 2]) for i, name in enumerate(sites)}
        starts = [places[name].start if name in places else 0 for name in compiled_head.SITES]
        own = [places[name] for name in model.likelihood.sites] or [slice(0, 0)]
        self.starts = np.array([*starts, own[0].start, own[-1].stop])
        self.group_places: list[Any] = [places.get("group_scale_z"), places.get("group_z")]
        self.diffuse_places: list[Any] = [places.get("diffuse_scale_z"), places.get("diffuse_z")]
        self.volume_place = places.get("volume_scale_z")
        self.places: list[Any] = [places.get(name) for name in self.prior.fused_sites]
        self.shapes = [tuple(sites.get(name, {}).values()) for name in self.prior.fused_sites]
        self.marginal, self.size = "intercept_z" not in sites, int(ends[-1])

    def __call__(
        self,
        position: Tensor,
        inputs: Sequence[Any],
        y: Tensor,
        weights: Tensor | None = None,
        stand_in: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        z, prior = position.contiguous().numpy(), self.prior
        if z.shape[1] != self.size or (weights is not None and weights.shape[-1] != y.shape[-1]):
            raise ValueError(
                f"Give positions of length {self.size}, and one weight a row."
            )  # nothing below checks
        latents = [
            at and z[:, at].reshape(len(z), *x) for at, x in zip(self.places, self.shapes, strict=True)
        ]
        projected, pullback = prior.fused(latents, inputs[0])
        length_z, reach = (latents[1], prior.basis.reach) if prior.scale_rows > 1 else (None, 0.0)
        scale, scale_slope = look_up(self.image_scales, length_z, reach, len(z), z.dtype)
        rows, gradient = y.shape[-1], np.empty_like(z)
        table = inputs[1].numpy() if len(inputs) > 1 else np.empty((rows, 0), z.dtype)
        covariates = np.ascontiguousarray(table[:, : self.columns])
        offset, pull_offset = self._offset(z, table)
        path, left, signal, pull_path = self._diffuse(z, inputs[0])
        if path is not None:
            offset = offset + path if len(offset) else path
        outcomes = y.to(position.dtype).contiguous().numpy().reshape(-1, rows)
        deviations, pull_deviations = self._deviations(z)
        rowwise = covariates, deviations, offset, outcomes
        shared = z, self.starts, projected, scale[:, 0], *rowwise, gradient, *self.form
        by_signal = signal
        if self.marginal:
            normal = np.empty((2, 0, 0)) if stand_in is None else stand_in.numpy().reshape(2, -1, rows)
            value, by_scale, by_signal = compiled_marginal.log_likelihood(
                *shared, np.ascontiguousarray(normal.swapaxes(0, 1)), left, signal
            )
        else:
            counts = np.ones(rows, z.dtype) if weights is None else weights.numpy()
            value, by_scale = compiled_head.log_likelihood(*shared, counts)
        pull_offset(offset, gradient)
        pull_deviations(deviations, gradient)
        pull_path(by_signal if path is None else offset, gradient)
        by_sites = list(pullback(projected))
        if scale_slope is not None:
            by_sites[1] += by_scale * scale_slope[:, 0]
        for at, part in zip(self.places, by_sites, strict=True):
            if at is not None:
                gradient[:, at] = part.reshape(len(z), -1)
        return torch.from_numpy(value), torch.from_numpy(gradient)

    def _deviations(self, z: np.ndarray) -> tuple[np.ndarray, Callable[..., None]]:
        """Of the covariates' priors, (chains, columns), and what fills a gradient from the slopes in their logs."""
        deviations = np.ones((len(z), self.columns))
        if (volume := self.volume) is None:
            return deviations, lambda slope, gradient: None
        raised = volume.sharpness * z[:, self.volume_place].astype(float)
        height = np.logaddexp(0, raised).clip(1e-300)
        deviations[:, -volume.terms :] = height / volume.sharpness

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            by_log_scale = slope[:, -volume.terms :].sum(1, keepdims=True)
            gradient[:, self.volume_place] = by_log_scale * volume.sharpness * special.expit(raised) / height

        return deviations, pull

    def _diffuse(self, z: np.ndarray, images: Any) -> tuple[Any, np.ndarray, np.ndarray, Callable[..., None]]:
        """What a diffuse effect adds to the offset; or if it is integrated out, its axes and its signal along each.

        With them comes what fills its part of a gradient, from the slope in the offset or in the log signal.
        """
        no_axes, (at_scales, at_path) = (
            (np.empty((len(images), 0)), np.empty((len(z), 0))),
            self.diffuse_places,
        )
        if (diffuse := self.diffuse) is None:
            return None, *no_axes, lambda slope, gradient: None
        raised, owners = diffuse.sharpness * z[:, at_scales].astype(float), diffuse.part_of_term
        height = np.logaddexp(0, raised).clip(1e-300)
        scale = (diffuse.typical_scale / diffuse.sharpness * height)[:, owners]

        def pull_scales(by_log_scale: np.ndarray, gradient: np.ndarray) -> None:
            by_part = by_log_scale @ (owners[:, None] == np.arange(diffuse.parts))
            gradient[:, at_scales] = by_part * diffuse.sharpness * special.expit(raised) / height

        if at_path is None:
            return None, diffuse.left, np.ascontiguousarray(scale * diffuse.singular), pull_scales
        scale = scale[:, None].astype(z.dtype)
        scaled = z[:, at_path].reshape(len(z), diffuse.outputs, -1) * scale
        path, back = diffuse.fused(scaled, images)

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            by_scaled = back(slope)[0].reshape(scaled.shape)
            gradient[:, at_path] = (by_scaled * scale).reshape(len(z), -1)
            pull_scales((by_scaled * scaled).sum(1), gradient)

        return path.copy(), *no_axes, pull

    def _offset(self, z: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, Callable[..., None]]:
        """What the random intercepts add, (chains, outputs, rows), and what fills their part of a gradient."""
        if (intercepts := self.intercepts) is None:
            return np.empty((0, 0, 0), z.dtype), lambda slope, gradient: None
        (at_scales, at_values), places = self.group_places, intercepts.places(table)
        deviations = (intercepts.median * np.exp(z[:, at_scales]))[:, None, intercepts.owners]
        values = z[:, at_values].reshape(len(z), -1, intercepts.slots) * deviations
        offset = np.ascontiguousarray(values[..., places].sum(2), z.dtype)

        def pull(slope: np.ndarray, gradient: np.ndarray) -> None:
            by_values = _gathered(slope, places, intercepts.slots)
            gradient[:, at_values] = (by_values * deviations).reshape(len(z), -1)
            gradient[:, at_scales] = np.add.reduceat((by_values * values).sum(1), intercepts.starts, axis=1)

        return offset, pull


@compiled
def _gathered(by_row: np.ndarray, places: np.ndarray, slots: int) -> np.ndarray:
    """(chains, outputs, slots): the sum over each slot's rows."""
    sums = np.zeros((*by_row.shape[:2], slots))
    for c, o, j in np.ndindex(by_row.shape[0], by_row.shape[1], len(places)):
        for i in range(places.shape[1]):
            sums[c, o, places[j, i]] += by_row[c, o, i]
    return sums
