"""The compiled kernel of the spatial layer on a CPU, which fuses the basis, the threshold and the image products.

This is `SpatialPrior.project_densely` with its derivative written out, and tests hold the two equal. It never
forms the weights, skips those that are zero, and spares a small model the cost of forty autograd nodes.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyrogrove.models.spatial import products
from pyrogrove.models.spatial.basis import Basis, IdentityBasis
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.products import Chains, Stage
from pyrogrove.models.spatial.spectral import SpectralBasis

#: Chains go through together until their fields hold this many numbers, which bounds the working memory.
_GROUP_SIZE = 2**19
#: A batch of up to this many numbers is kept from the forward pass for the backward one.
_LARGEST_BATCH = 2**25
_ALL_ROWS, _NO_STARTS, _NO_OWNERS = np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint32)
_MOST_MAPS = 2**16  # chains, or units, that one list of weights can number


class Weights(NamedTuple):
    """How coefficients become weights: a `SpatialPrior`'s basis, `threshold_table` and `gains`, and an image scale."""

    basis: Basis | SpectralBasis | IdentityBasis
    table: np.ndarray
    gains: np.ndarray | None
    scale: np.ndarray = np.ones(1)


def can_fuse(latent: Mapping[str, Tensor], images: Images) -> bool:
    """Say whether the kernel applies. Pyro finds a model's graph by a tensor subclass, which the kernel would lose."""
    plain = all(type(x) in (Tensor, torch.nn.Parameter) for x in latent.values())
    return plain and images.device.type == "cpu"


class Projection:
    """The products of some chains' weight maps with images, and the scratch arrays that they need."""

    def __init__(self, weights: Weights, chains: Chains, units: int) -> None:
        if max(units, len(chains.position)) > _MOST_MAPS:
            raise ValueError(f"The spatial layer can have at most {_MOST_MAPS:,} units; got {units:,}.")
        self.weights, self.chains, self.field = weights, chains, weights.basis.compiled(chains, units)
        threshold, gain, scale = (np.array(x, float) for x in (*weights.table.T, weights.scale))
        self.tables = products.Tables(threshold, gain, scale, float(weights.basis.reach))
        voxels, dtype = len(weights.basis.index), chains.position.dtype
        room = voxels * len(chains.position) * units  # only the pages that are written take memory
        lists = np.zeros(voxels + 1, np.uint64), np.empty(room, np.uint32), np.empty(room, dtype)
        self.listed = products.Listed(*lists, np.empty((0, 0), dtype))

    def onto(self, images: Images, out: np.ndarray) -> Stage:
        """Add the products to `out`. Going back, `out` holds its slope, and the scalars' gradients are added to."""
        field, voxels = self.field, _voxels(self.weights, images)
        keep = images.rows is not None and len(voxels.node) * len(images) <= _LARGEST_BATCH
        if self.listed.lines.shape != (shape := (len(voxels.node) if keep else 1, len(images))):
            self.listed = self.listed._replace(lines=np.empty(shape, out.dtype))
        shared = self.tables, voxels, self.listed, out
        forward = partial(products.forward, self.chains, field.values, *shared)
        backward = partial(products.backward, self.chains, (field.slopes, field.touched, field.line), *shared)
        return Stage([*field.forward, forward], [backward, *field.backward])


class FusedProjection(torch.autograd.Function):
    """A `Projection` as a node of autograd. The latents of the length scale and the inclusion may be None."""

    @staticmethod
    def forward(
        ctx: Any, weights: Weights, images: Images, coefficients: Tensor, *scalars: Tensor | None
    ) -> Tensor:
        (count, units, size), given = coefficients.shape, [x[:, None] for x in scalars if x is not None]
        position = torch.cat([coefficients.flatten(1), *given], 1).to(coefficients.dtype).numpy()
        ends = iter(range(units * size, position.shape[1]))
        ctx.places, ctx.shape = [-1 if x is None else next(ends) for x in scalars], coefficients.shape
        out = np.zeros((count, units, len(images)), position.dtype)
        together, ctx.groups = min(max(1, _GROUP_SIZE // (units * weights.basis.nodes)), _MOST_MAPS), []
        for start in range(0, count, together):
            some = position[start : start + together]
            if (
                not start or len(some) < together or any(ctx.needs_input_grad)
            ):  # otherwise the arrays serve again
                chains = Chains.empty(len(some), some.shape[1], some.dtype).with_sites(size, 0, *ctx.places)
                own = np.empty_like(out[: len(some)])
                stage = Projection(weights, chains, units).onto(images, own)
                ctx.groups.append((slice(start, start + together), chains.gradient, own, stage.backward))
            chains.position[:], own[:] = some, 0
            for call in stage.forward:
                call()
            out[start : start + together] = own
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        size = ctx.shape[1:].numel()
        for group, gradient, own, calls in ctx.groups:
            gradient[:, size:], own[:] = 0, grad[group].numpy()
            for call in calls:
                call()
        whole = torch.from_numpy(np.concatenate([gradient for _, gradient, _, _ in ctx.groups]))
        return (
            None,
            None,
            whole[:, :size].reshape(ctx.shape),
            *(None if at < 0 else whole[:, at] for at in ctx.places),
        )


def _voxels(weights: Weights, images: Images) -> products.Voxels:
    basis, gains, values, sparse = weights.basis, weights.gains, images.values.numpy(), images.sparse
    if len(values) != len(basis.index):
        raise ValueError(f"The prior has {len(basis.index)} voxels, and the images have {len(values)}.")
    rows = _ALL_ROWS if images.rows is None else np.ascontiguousarray(images.rows.numpy())
    if len(rows) and rows.astype(np.uint64).max() >= values.shape[1]:  # compiled code checks no index
        raise IndexError(
            f"Rows must lie between 0 and {values.shape[1] - 1}; got {rows.min()} to {rows.max()}."
        )
    if sparse is None or images.rows is not None:
        sparse = _NO_STARTS, _NO_OWNERS, np.empty(0, values.dtype)
    scale = basis.voxel_scale.astype(values.dtype, copy=False)
    gains = np.ones(len(scale), values.dtype) if gains is None else gains.astype(values.dtype, copy=False)
    return products.Voxels(basis.index, scale, gains, values, images.centre.numpy(), rows, *sparse)
