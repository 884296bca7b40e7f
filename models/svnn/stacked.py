"""Several SV-NNs of one form, each with its own basis, scale and images, as the chains of one model.

Smaller bases are padded with zeros, so their spare coefficients touch nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.spatial.basis import Basis
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.spatial.tables import interpolate
from pyrogrove.models.svnn.model import SVNN


@dataclass(frozen=True)
class _Bases(Basis):
    """Its tables have an axis of fits after that of length scales. `owners` is the fit of each chain."""

    owners: np.ndarray = field(kw_only=True)

    def at_length_scale(self, table: Tensor, length_scale_z: Tensor | None) -> Tensor:
        return interpolate(table, length_scale_z, self.reach, self.tensor(self.owners, table))


class _Priors(SpatialPrior):
    def project(self, latent: Latent, images: Any) -> Tensor:
        """`images` are centred, and lie on the box: (fits, nodes, rows)."""
        weights = self.weights(latent).mT
        return (weights.reshape(len(images), -1, weights.shape[2]) @ images).view(*weights.shape[:2], -1)


class _Networks(SVNN):
    @cached_property
    def _image_scales(self) -> np.ndarray:
        return np.asarray(self.image_scale)[..., None]


def form_of(model: SVNN) -> Any:
    """What models must share to be stacked; for one that cannot be, something that equals nothing else."""
    prior = model.prior
    if (
        type(model) is not SVNN
        or not prior.fusable
        or model.intercepts
        or model.diffuse
        or not isinstance(prior, SpatialPrior)
    ):
        return object()
    if not isinstance(prior.basis, Basis) or prior.basis.kept is not None or prior.gains is not None:
        return object()
    basis = len(prior.basis.factors), len(prior.basis.length_scales), prior.basis.reach
    return _settings(model, "prior", "image_scale"), _settings(prior, "basis", "interpolation"), basis


def box_of(model: SVNN) -> Basis:
    """The basis of a model that can be stacked."""
    assert isinstance(model.prior, SpatialPrior) and isinstance(model.prior.basis, Basis)
    return model.prior.basis


def stack_models(models: Sequence[SVNN], chains: int) -> SVNN:
    """One model whose chains are `chains` of each in turn. Its images come from `on_box`."""
    bases = list(map(box_of, models))
    factors = tuple(np.stack(_padded(axis), axis=1) for axis in zip(*(x.factors for x in bases), strict=True))
    nodes = int(np.prod([factor.shape[2] for factor in factors]))
    basis = _Bases(
        factors,
        bases[0].length_scales,
        np.arange(nodes),
        np.ones(nodes, np.float32),
        reach=bases[0].reach,
        owners=np.arange(len(models)).repeat(chains),
    )
    prior = _Priors(basis, **_settings(models[0].prior, "basis", "interpolation"))
    scales = np.stack([model._image_scales[:, 0] for model in models], axis=1)
    return _Networks(prior, image_scale=scales, **_settings(models[0], "prior", "image_scale"))


def on_box(images: Images, own: Basis, stacked: Basis) -> Tensor:
    """One fit's images, which are pooled if its prior interpolates, on the nodes of the stack: (nodes, rows)."""
    nodes = np.ravel_multi_index(np.unravel_index(own.index, own.nodes_an_axis), stacked.nodes_an_axis)
    values = images.in_use()
    return values.new_zeros(stacked.nodes, len(images)).index_add_(
        0, torch.tensor(nodes).to(values.device), values
    )


def own_functions(own: Basis, stacked: Basis) -> np.ndarray:
    """Where one fit's basis functions lie among the stack's."""
    return np.ravel_multi_index(tuple(np.indices(own.functions_an_axis)), stacked.functions_an_axis).ravel()


def _settings(instance: Any, *without: str) -> dict[str, Any]:
    return {x.name: getattr(instance, x.name) for x in fields(instance) if x.name not in without}


def _padded(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    shape = np.max([x.shape for x in arrays], axis=0)
    return [np.pad(x, [(0, more) for more in shape - x.shape]) for x in arrays]
