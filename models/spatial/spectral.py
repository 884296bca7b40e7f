"""A Gaussian field on a surface, as a sum of Laplace–Beltrami eigenfunctions (Borovitskiy et al. 2020).

A Matérn field gives the function of eigenvalue λ the variance (2ν/ℓ² + λ)^-(ν + d/2), so another length scale ℓ only
rescales the coefficients.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse, stats
from torch import Tensor

from pyrogrove.models.compiling import in_place
from pyrogrove.models.spatial.basis import REACH, FieldOperator
from pyrogrove.models.spatial.coarsening import Interpolation, spans, with_own_nodes
from pyrogrove.models.spatial.decomposition import SHORTEST, check_length_scale, scales_about
from pyrogrove.models.spatial.kernels import Exponential, Kernel, Matern, SquaredExponential
from pyrogrove.models.spatial.products import Chains, Field
from pyrogrove.models.spatial.tables import look_up

#: At the shortest length scale the functions hold this share of the variance, as 90% of each of two axes does.
KEPT_SHORTEST = 0.8
#: The longest length scale, as a multiple of the prior's centre. Longer fields on a closed surface are a few global
#: waves, each of which can hold one patch, so chains stay with whichever units they first gave the patches to. Without
#: this bound, fits to simulated cortical patches took from 18,000 steps to over 80,000; with it, one that had taken
#: 83,000 converged after 11,200.
LONGEST = 2.0
_SMALL_BLOCK = 200  # nodes. Smaller parts share a product.
_DENSE = 0.2  # a gradient with this share of non-zero values is multiplied faster as a whole


@dataclass(frozen=True)
class SpectralBasis(FieldOperator):
    """The basis on a mesh, whose connected parts share no function.

    Attributes
    ----------
    blocks
        The eigenfunctions of one or a few parts each, (nodes, functions). Nodes and functions follow their order.
    coefficient_sds, node_scales
        At each of the `length_scales`: the standard deviation of each function's coefficient, and the factor that gives
        the field unit variance at each node.
    index, voxel_scale, reach
        The same as in a `Basis`.
    """

    blocks: tuple[np.ndarray, ...]
    coefficient_sds: np.ndarray
    node_scales: np.ndarray
    length_scales: np.ndarray
    index: np.ndarray
    voxel_scale: np.ndarray
    reach: float = REACH

    description = "Laplace–Beltrami eigenfunctions of the mesh"
    reference = "Borovitskiy et al. 2020"

    @property
    def size(self) -> int:
        return self.coefficient_sds.shape[1]

    @property
    def nodes(self) -> int:
        return self.node_scales.shape[1]

    @cached_property
    def part_of_function(self) -> np.ndarray:
        """The block on which each function lies."""
        return np.arange(len(self.blocks)).repeat([block.shape[1] for block in self.blocks])

    @cached_property
    def _layout(self) -> list[tuple[np.ndarray, slice, slice]]:
        """Each block with the slices of its nodes and its functions."""
        nodes = spans([len(block) for block in self.blocks])
        return list(zip(self.blocks, nodes, spans([block.shape[1] for block in self.blocks]), strict=True))

    def field(self, coefficients: Tensor, length_scale_z: Tensor | None = None) -> Tensor:
        """Turn coefficients (chains, units, size) into the field (chains, voxels, units)."""
        chains, units = coefficients.shape[:2]
        sd = self._at_length_scale(self.coefficient_sds, length_scale_z, coefficients)
        scale = self._at_length_scale(self.node_scales, length_scale_z, coefficients)
        x = (coefficients * sd.unsqueeze(1)).reshape(chains * units, -1)
        x = torch.cat([self.tensor(block, x) @ x[:, functions].mT for block, _, functions in self._layout])
        return self._at_voxels(x.view(-1, chains, units).transpose(0, 1) * scale.unsqueeze(-1))

    def compiled(self, chains: Chains, units: int) -> Field:
        """Do what `Basis.compiled` does. All chains and units go through a block together, so it is read once."""
        field, count, dtype = (
            Field.empty(chains, units, self.nodes, self.index),
            len(chains.position),
            chains.position.dtype,
        )
        sds, scales = (np.empty((count, 2, size), dtype) for size in (self.size, self.nodes))
        (x, by_x), (raw, by_raw) = (
            np.empty((2, count * units, self.size), dtype),
            np.empty((2, self.nodes, count * units), dtype),
        )
        forward = [partial(_scale_coefficients, chains, self.coefficient_sds, self.reach, sds, x)]
        forward += [
            partial(np.matmul, block, x[:, functions].T, out=raw[nodes])
            for block, nodes, functions in self._layout
        ]
        forward.append(partial(_scale_nodes, chains, self.node_scales, self.reach, scales, raw, field.values))

        def backward() -> None:
            nonzero = _pull_back_nodes(chains, scales, raw, field.slopes, by_raw)
            by_x.fill(0)
            for block, nodes, functions in self._layout:
                if nonzero > _DENSE * raw.size:
                    np.matmul(by_raw[nodes].T, block, out=by_x[:, functions])
                else:
                    _add_sparse_product(by_raw[nodes], block, by_x, functions.start)
            _pull_back_coefficients(chains, sds, by_x)

        return field._replace(forward=forward, backward=[backward])


@in_place
def _scale_coefficients(
    chains: Chains, table: np.ndarray, reach: float, sds: np.ndarray, x: np.ndarray
) -> None:
    """Fill each chain's `sds` with their slopes, and `x` (maps, functions) with the coefficients times those."""
    units = len(x) // len(sds)
    for c in range(len(chains.position)):
        z = chains.position[c]
        look_up(table, z, chains.length_scale, reach, sds[c])
        for k in range(units):
            own = z[chains.coefficients + k * chains.stride :]
            for i in range(x.shape[1]):
                x[c * units + k, i] = own[i] * sds[c, 0, i]


@in_place
def _scale_nodes(
    chains: Chains, table: np.ndarray, reach: float, scales: np.ndarray, raw: np.ndarray, field: np.ndarray
) -> None:
    units = field.shape[1]
    for c in range(len(chains.position)):
        z = chains.position[c]
        look_up(table, z, chains.length_scale, reach, scales[c])
        for j in range(len(raw)):
            for k in range(units):
                field[c, k, j] = raw[j, c * units + k] * scales[c, 0, j]


@in_place
def _pull_back_nodes(
    chains: Chains, scales: np.ndarray, raw: np.ndarray, slopes: np.ndarray, by_raw: np.ndarray
) -> int:
    """Carry the field's `slopes` back through `_scale_nodes`, and count those that are not zero."""
    units, count = slopes.shape[1], 0
    for c in range(len(slopes)):
        by_length = 0.0
        for j in range(len(raw)):
            for k in range(units):
                slope, slopes[c, k, j] = slopes[c, k, j], 0
                by_raw[j, c * units + k] = slope * scales[c, 0, j]
                by_length += slope * raw[j, c * units + k] * scales[c, 1, j]
                count += slope != 0
        if chains.length_scale >= 0:
            chains.gradient[c, chains.length_scale] += by_length
    return count


@in_place
def _pull_back_coefficients(chains: Chains, sds: np.ndarray, by_x: np.ndarray) -> None:
    units = len(by_x) // len(sds)
    for c in range(len(chains.position)):
        z = chains.position[c]
        for k in range(units):
            start, by_length = chains.coefficients + k * chains.stride, z.dtype.type(0)
            own, by_own = z[start:], chains.gradient[c, start:]
            for i in range(by_x.shape[1]):
                by_own[i] = by_x[c * units + k, i] * sds[c, 0, i]
                by_length += by_x[c * units + k, i] * own[i] * sds[c, 1, i]
            if chains.length_scale >= 0:
                chains.gradient[c, chains.length_scale] += by_length


@in_place
def _add_sparse_product(flat: np.ndarray, block: np.ndarray, out: np.ndarray, start: int) -> None:
    """Add flatᵀ block to the columns of `out` from `start`. A weight below the threshold has no gradient."""
    for j in range(len(block)):
        functions = block[j]
        for k in range(flat.shape[1]):
            share = flat[j, k]
            if share != 0:
                line = out[k][start:]
                for i in range(len(functions)):
                    line[i] += share * functions[i]


def spectral_basis(
    kernel: Kernel,
    spectra: Sequence[Any],
    mask: np.ndarray,
    length_scale: float | None,
    coarse: bool,
    fine: np.ndarray,
) -> tuple[SpectralBasis, Interpolation | None]:
    """Build the basis on the `mask`'s elements, from the `Spectrum` of each connected part.

    If `coarse`, and if that at least halves them, it is built only on the parts' nodes and the `fine` voxels.
    """
    smoothness, number = _smoothness(kernel), mask.cumsum() - 1
    parts = sorted((part for part in spectra if mask[part.elements].any()), key=lambda part: -len(part.nodes))
    scales = _length_scales(smoothness, max(parts, key=lambda part: len(part.eigenvalues)), length_scale)
    coarse = coarse and 2 * sum(len(x.nodes) for x in parts) <= sum(len(x.elements) for x in parts)
    width = max(part.corners.shape[1] for part in parts) if coarse else 1
    corners, shares = np.zeros((mask.sum(), width), np.int32), np.zeros((mask.sum(), width), np.float32)
    blocks, sds, node_scales, start = [], [], [], 0
    for part in parts:
        inside = np.flatnonzero(mask[part.elements])
        voxels, places = number[part.elements[inside]], inside
        if coarse:
            added = np.flatnonzero(np.isin(voxels, fine))
            nodes = np.append(part.nodes, inside[added])
            new = np.arange(len(part.nodes), len(nodes))
            used, own, share = with_own_nodes(part.corners[inside], part.shares[inside], added, new)
            corners[voxels, : own.shape[1]] = start + own
            shares[voxels, : own.shape[1]] = share
            places = nodes[used]
        else:
            corners[voxels, 0] = start + np.arange(len(inside))
        block = _functions_at(part, places)
        variances = _variances(smoothness, part.dimensions, part.eigenvalues * scales[:, None] ** 2)
        variances /= (variances @ np.square(block).mean(0))[:, None]
        blocks.append(block)
        sds.append(np.sqrt(variances))
        node_scales.append((variances @ np.square(block).T) ** -0.5)
        start += len(block)
    index = np.arange(start) if coarse else corners[:, 0].astype(int)
    sd, node_scale = np.hstack(sds, dtype=np.float32), np.hstack(node_scales, dtype=np.float32)
    basis = SpectralBasis(_merged(blocks), sd, node_scale, scales, index, np.ones(len(index), np.float32))
    steps = (max(1, round(len(corners) / start)),)
    return basis, Interpolation(corners, shares, steps, fine) if coarse else None


def _smoothness(kernel: Kernel) -> float:
    if type(kernel) is Matern:
        return kernel.smoothness
    if type(kernel) not in (Exponential, SquaredExponential):
        raise ValueError(
            f"On a mesh the kernel is 'matern', 'exponential' or 'squared_exponential'; got {kernel}."
        )
    return 0.5 if type(kernel) is Exponential else math.inf


def _variances(smoothness: float, dimensions: int, scaled: np.ndarray) -> np.ndarray:
    """Return the prior variances of the functions whose eigenvalues, times ℓ², are `scaled`."""
    if smoothness == math.inf:
        return np.exp(-0.5 * scaled.clip(max=60))  # smaller ones would be subnormal, and slow
    return (1 + scaled / (2 * smoothness)) ** -(smoothness + dimensions / 2)


def _length_scales(smoothness: float, part: Any, given: float | None) -> np.ndarray:
    """Return the table of length scales, of which none is shorter than the largest `part` can represent.

    The field's variance is spread over λℓ²/d as an F distribution, whose quantile gives that limit.
    """
    if len(part.eigenvalues) < 2:
        raise ValueError("No two vertices of the mask are joined by the mesh.")
    spread = stats.f(part.dimensions, min(2 * smoothness, 1e6)).ppf(KEPT_SHORTEST)
    shortest = math.sqrt(part.dimensions * spread / part.eigenvalues[-1])
    if given is None:
        return scales_about(shortest / SHORTEST, LONGEST)
    check_length_scale(given)
    if given < float(f"{shortest:.2g}"):
        raise ValueError(
            f"The basis of this mesh holds length scales from {shortest:.2g} mm; got {given:.3g}. Give a longer one, "
            "None to learn it, or a `mask` of a smaller region, which gets a finer basis."
        )
    return np.array([float(given)])


def _functions_at(part: Any, places: np.ndarray) -> np.ndarray:
    corners, shares = part.corners[places], part.shares[places]
    rows = np.arange(len(places)).repeat(corners.shape[1])
    bumps = sparse.csr_array((shares.ravel(), (rows, corners.ravel())), (len(places), len(part.nodes)))
    return bumps @ part.coefficients


def _merged(blocks: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    groups: list[list[np.ndarray]] = []
    for block in blocks:
        if groups and sum(map(len, groups[-1])) + len(block) <= _SMALL_BLOCK:
            groups[-1].append(block)
        else:
            groups.append([block])
    return tuple(linalg.block_diag(*group) for group in groups)
