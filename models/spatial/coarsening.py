"""A grid no finer than the basis can use, and the interpolation that defines every voxel's weight from it.

With the weights P w, an image's product is (x P) w. So x P is computed once, and the coarse model is exact.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyrogrove.models.spatial.basis import Basis
from pyrogrove.models.spatial.lattice import Lattice
from pyrogrove.models.tensors import HoldsArrays

#: A box keeps at least this many nodes: on fewer, a step's cost no longer lies in the voxels.
FEWEST_NODES = 6000
NO_VOXELS = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Interpolation(HoldsArrays):
    """The matrix P. Each voxel is a mean of the nodes `corners`, weighted by `shares`; both are (voxels, corners).

    `steps` is the width of a cell along each axis, in voxels; on a mesh, it is the number of vertices for each
    node. The `fine` voxels are nodes themselves.
    """

    corners: np.ndarray
    shares: np.ndarray
    steps: tuple[int, ...]
    fine: np.ndarray = field(default_factory=lambda: NO_VOXELS)

    __eq__, __hash__ = object.__eq__, object.__hash__  # images cache their pooled values under this key

    @cached_property
    def pooling(self) -> sparse.csr_array:
        """The transpose of P, (nodes, voxels)."""
        voxels = np.repeat(np.arange(len(self.corners)), self.corners.shape[1])
        matrix = sparse.csr_array((self.shares.ravel(), (self.corners.ravel(), voxels)))
        matrix.eliminate_zeros()
        return matrix

    def __call__(self, at_nodes: Tensor) -> Tensor:
        """Interpolate from (chains, nodes, units) to (chains, voxels, units)."""
        chains, nodes, units = at_nodes.shape
        at_voxels = torch.nn.functional.embedding_bag(
            self.tensor(self.corners, at_nodes),
            at_nodes.transpose(0, 1).reshape(nodes, -1),
            per_sample_weights=self.tensor(self.shares, at_nodes),
            mode="sum",
        )
        return at_voxels.view(-1, chains, units).transpose(0, 1)


def concatenate(parts: Sequence[Interpolation | None], voxels: Sequence[int]) -> Interpolation | None:
    """Join the interpolations of several images, of so many `voxels` each. An image without one is its own nodes."""
    if not (coarse := [part for part in parts if part is not None]):
        return None
    width = max(part.corners.shape[1] for part in coarse)
    corners, shares = np.zeros((sum(voxels), width), np.int32), np.zeros((sum(voxels), width), np.float32)
    fine, first_node = [], 0
    for part, span, count in zip(parts, spans(voxels), voxels, strict=True):
        own = part or Interpolation(np.arange(count)[:, None], np.ones((count, 1)), (1,))
        corners[span, : own.corners.shape[1]] = first_node + own.corners
        shares[span, : own.corners.shape[1]] = own.shares
        fine.append(span.start + own.fine)
        first_node += int(own.corners.max()) + 1
    return Interpolation(corners, shares, coarse[0].steps, np.concatenate(fine))


def spans(sizes: Sequence[int]) -> list[slice]:
    """Return the slices of consecutive runs of these sizes."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def coarsen(
    basis: Basis, lattice: Lattice, fine: np.ndarray = NO_VOXELS
) -> tuple[Basis, Interpolation | None]:
    """Restrict a basis to fewer nodes, if that at least halves them.

    An axis keeps a node for each of its functions, and the `fine` voxels stay nodes.
    """
    shape = np.array([len(axis) for axis in lattice.axes])
    steps = np.maximum(shape // basis.functions_an_axis, 1)
    # Curves have so few functions that a step's cost lies in their nodes however many there are.
    while steps.max() > 1 and not lattice.curves and math.prod(-(-shape // steps)) < FEWEST_NODES:
        steps[steps.argmax()] -= 1
    if steps.max() == 1:
        return basis, None
    kept = [_every(axis[:, 0], step) for axis, step in zip(lattice.axes, steps, strict=True)]
    places = np.unravel_index(lattice.index, shape)
    sides = [_sides(axis[:, 0], *own) for axis, *own in zip(lattice.axes, kept, places, strict=True)]
    cells = list(itertools.product(*sides))
    corners = np.stack([np.ravel_multi_index([node for node, _ in cell], shape) for cell in cells], axis=1)
    shares = np.stack([math.prod(share for _, share in cell) for cell in cells], axis=1)
    used, corners, shares = with_own_nodes(corners, shares, fine, lattice.index[fine])
    if 2 * len(used) > len(lattice.index):
        return basis, None
    kept = [np.union1d(nodes, place[fine]) for nodes, place in zip(kept, places, strict=True)]
    in_box = list(map(np.searchsorted, kept, np.unravel_index(used, shape)))
    index = np.ravel_multi_index(in_box, [len(nodes) for nodes in kept])
    return basis.at(kept, index), Interpolation(corners, shares, tuple(steps.tolist()), fine)


def with_own_nodes(
    corners: np.ndarray, shares: np.ndarray, fine: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the `fine` voxels these `nodes`. Return the nodes in use, the corners among those, and the shares."""
    corners, shares = corners.copy(), shares.astype(np.float32)
    corners[fine, 0], shares[fine] = nodes, np.eye(shares.shape[1])[0]
    used = np.unique(corners[shares > 0])
    return used, np.where(shares > 0, np.searchsorted(used, corners), 0).astype(np.int32), shares


def _every(positions: np.ndarray, step: int) -> np.ndarray:
    """Pick nodes at most `step` usual spacings apart, with both ends of the axis and both sides of a wider gap."""
    width, kept = (step + 0.01) * np.median(np.diff(positions)), [0]
    while kept[-1] < len(positions) - 1:
        kept.append(max(kept[-1] + 1, int(np.searchsorted(positions, positions[kept[-1]] + width)) - 1))
    return np.array(kept)


def _sides(positions: np.ndarray, kept: np.ndarray, place: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis, return the kept node on either side of each voxel, with its share."""
    between = np.interp(positions, positions[kept], np.arange(len(kept)))[place]
    before = np.minimum(between.astype(int), len(kept) - 2)
    return [(kept[before], before + 1 - between), (kept[before + 1], between - before)]
