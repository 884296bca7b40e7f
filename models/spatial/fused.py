"""The compiled kernel of the spatial layer on a CPU, which fuses the basis, the threshold and the image products.

This is `SpatialPrior.project_densely` with its derivative written out, and tests hold the two equal. It never
forms the weights, skips those that are zero, and spares a small model the cost of forty autograd nodes.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyrogrove.models.spatial import products
from pyrogrove.models.spatial.basis import Basis, IdentityBasis
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.spectral import SpectralBasis
from pyrogrove.models.spatial.tables import look_up

#: Chains go through together until their fields hold this many numbers, which bounds the working memory.
_GROUP_SIZE = 2**19
#: A batch of up to this many numbers is kept from the forward pass for the backward one.
_LARGEST_BATCH = 2**25
_ALL_ROWS, _NO_STARTS, _NO_OWNERS = np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint32)

#: A vector-Jacobian product: it turns the gradient in a result into the gradients in the arguments.
Pullback = Callable[[np.ndarray], tuple[np.ndarray, ...]]
FusedBasis = Basis | SpectralBasis | IdentityBasis


def can_fuse(latent: Mapping[str, Tensor], images: Images) -> bool:
    """Say whether the kernel applies. Pyro finds a model's graph by a tensor subclass, which the kernel would lose."""
    plain = all(type(x) in (Tensor, torch.nn.Parameter) for x in latent.values())
    return plain and images.device.type == "cpu"


def project(
    latents: Sequence[Any],
    basis: FusedBasis,
    table: np.ndarray,
    gains: np.ndarray | None,
    images: Images,
    differentiate: bool = True,
) -> tuple[np.ndarray, Pullback]:
    """Return the products (chains, units, rows), and their pullback to the `latents`.

    `latents` are the coefficients, the latent of the length scale and that of the threshold's `table`. The last two are
    None where they are not learnt.
    """
    chains, units = latents[0].shape[:2]
    together = max(1, _GROUP_SIZE // (units * basis.nodes))
    voxels = _voxels(basis, gains, images)
    if chains <= together:
        return _project(latents, basis, table, voxels, images)
    groups = [slice(c, c + together) for c in range(0, chains, together)]

    def forward(group: slice) -> tuple[np.ndarray, Pullback | None]:
        out, back = _project([x if x is None else x[group] for x in latents], basis, table, voxels, images)
        return out, back if differentiate else None

    outs, backs = zip(*_each(forward, groups, images.threads), strict=True)

    def pullback(upstream: np.ndarray) -> tuple[np.ndarray, ...]:
        grads = _each(lambda g: backs[g](upstream[groups[g]]), range(len(groups)), images.threads)
        return tuple(map(np.concatenate, zip(*grads, strict=True)))

    return np.concatenate(outs), pullback


class FusedProjection(torch.autograd.Function):
    """The function `project` as a node of autograd."""

    @staticmethod
    def forward(
        ctx: Any, basis: FusedBasis, table: np.ndarray, gains: Any, images: Images, *latents: Tensor | None
    ) -> Tensor:
        arrays = [x if x is None else x.detach().numpy() for x in latents]
        out, ctx.pullback = project(arrays, basis, table, gains, images, any(ctx.needs_input_grad))
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = zip(ctx.pullback(grad.numpy()), ctx.needs_input_grad[4:], strict=True)
        return None, None, None, None, *(torch.from_numpy(x) if needed else None for x, needed in grads)


def _project(
    latents: Sequence[Any], basis: FusedBasis, table: np.ndarray, voxels: products.Voxels, images: Images
) -> tuple[np.ndarray, Pullback]:
    coefficients, length_z, inclusion_z = latents
    (chains, units), dtype = coefficients.shape[:2], coefficients.dtype
    field, to_latents = basis.at_nodes(coefficients, length_z, images.workspace)
    shape = field.shape
    cut, cut_slope = look_up(table, inclusion_z, basis.reach, chains, dtype)
    gain = cut[:, 1, None, None]
    out = np.zeros((chains, units, len(images)), dtype)
    keep = images.rows is not None and len(basis.index) * len(images) <= _LARGEST_BATCH
    lines = images.workspace.take((len(basis.index) if keep else 1, len(images)), dtype)
    runs, listed = products.forward(field, cut[:, 0].copy(), voxels, lines, out)
    images.workspace.give(field)

    def pullback(upstream: np.ndarray) -> tuple[np.ndarray, ...]:
        grad, grad_cut = images.workspace.take(shape, dtype), np.zeros(chains, dtype)
        grad.fill(0)
        products.backward(np.multiply(upstream, gain, order="C"), runs, listed, voxels, lines, grad, grad_cut)
        if cut_slope is not None:
            grad_cut = grad_cut * cut_slope[:, 0] + (upstream * out).sum((1, 2)) * cut_slope[:, 1]
        grads = to_latents(grad)
        images.workspace.give(grad)
        return *grads, grad_cut

    if keep:
        weakref.finalize(pullback, images.workspace.give, lines)
    return out * gain, pullback


def _voxels(basis: FusedBasis, gains: np.ndarray | None, images: Images) -> products.Voxels:
    values, sparse = images.values.numpy(), images.sparse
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


def _each(work: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    if threads == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
