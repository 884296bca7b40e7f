"""The Karhunen–Loève basis of equation (7) as an operator, applied one axis at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from pyrogrove.models.spatial.tables import interpolate, look_up
from pyrogrove.models.spatial.workspace import Workspace
from pyrogrove.models.tensors import HoldsArrays

#: The tables of a new prior span this many deviations of their latent, either side of zero.
REACH = 4.0


@dataclass(frozen=True)
class Basis(HoldsArrays):
    """Standard normal coefficients to a Gaussian field of unit variance at every voxel.

    Only this class and `build_basis` know that it is a product of axes.

    Attributes
    ----------
    factors
        For each axis, (length scales, nodes, functions): eigenfunctions times the roots of their eigenvalues.
        A fitted model keeps them, since another machine's decomposition may choose other signs.
    length_scales
        One value, or a table over the latent of a learnt length scale.
    index
        Each voxel's position in the flattened box.
    voxel_scale
        What standardises the field at each voxel.
    kept
        Under a truncation by total degree, each coefficient's position among all products of functions.
    reach
        The span of every table over a latent, here and in the prior and model that hold this basis.
    """

    factors: tuple[np.ndarray, ...]
    length_scales: np.ndarray
    index: np.ndarray
    voxel_scale: np.ndarray
    kept: np.ndarray | None = None
    reach: float = REACH

    @property
    def size(self) -> int:
        """The number of coefficients of one field (L)."""
        return self._products if self.kept is None else len(self.kept)

    @property
    def nodes(self) -> int:
        """The number of nodes in the box."""
        return math.prod(self.nodes_an_axis)

    @property
    def learns_length_scale(self) -> bool:
        """Whether `field` needs the length scale's latent."""
        return len(self.length_scales) > 1

    @property
    def _products(self) -> int:
        """The number of products of one function from each axis."""
        return math.prod(self.functions_an_axis)

    @property
    def functions_an_axis(self) -> list[int]:
        """How finely the field can vary along each axis of the box."""
        return [factor.shape[-1] for factor in self.factors]

    @property
    def nodes_an_axis(self) -> list[int]:
        """The shape of the box."""
        return [factor.shape[-2] for factor in self.factors]

    def at_length_scale(self, table: Tensor, length_scale_z: Tensor | None) -> Tensor:
        """Each chain's row of a table that has one for each of the `length_scales`."""
        return interpolate(table, length_scale_z, self.reach)

    def at(self, nodes: Sequence[np.ndarray], index: np.ndarray) -> "Basis":
        """The same field on the box of these `nodes` of each axis, at the positions `index` in that."""
        factors = tuple(factor[:, some] for factor, some in zip(self.factors, nodes, strict=True))
        factors = tuple(map(np.ascontiguousarray, factors))
        scale = np.ones(len(index), np.float32)
        if self.kept is not None:
            scale = unit_scale([factor[0] for factor in factors], self.kept, index)
        return replace(self, factors=factors, index=index, voxel_scale=scale)

    def field(self, coefficients: Tensor, length_scale_z: Tensor | None = None) -> Tensor:
        """Coefficients (chains, units, size) to the field, (chains, voxels, units).

        Each product consumes the last axis and puts its nodes first, so that nothing is ever transposed:
        (units, l1, l2) -> (n2, units, l1) -> (n1, n2, units).
        """
        x, (chains, units) = coefficients, coefficients.shape[:2]
        if self.kept is not None:
            x = x.new_zeros(chains, units, self._products).index_copy(2, self.tensor(self.kept, x), x)
        for table in reversed(self.factors):
            factor = self.at_length_scale(self.tensor(table, x), length_scale_z)
            x = factor @ x.reshape(chains, -1, table.shape[-1]).mT
        at_voxels = x.reshape(chains, -1, units).index_select(1, self.tensor(self.index, x))
        return at_voxels * self.tensor(self.voxel_scale, x).unsqueeze(-1)

    def at_nodes(
        self, coefficients: np.ndarray, length_scale_z: Any, workspace: Workspace
    ) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]:
        """`field` on arrays, before `index` and `voxel_scale`: (chains, nodes, units), taken from `workspace`.

        With it comes the function from a gradient in that to those in the coefficients and the length scale.
        """
        x, (chains, units), dtype = coefficients, coefficients.shape[:2], coefficients.dtype
        if self.kept is not None:
            x = np.zeros((chains, units, self._products), dtype)
            x[:, :, self.kept] = coefficients
        stages = []
        for table in reversed(self.factors):
            factor, slope = look_up(table, length_scale_z, self.reach, chains, dtype)
            x = x.reshape(chains, -1, factor.shape[2])
            stages.append((factor, slope, None if slope is None else x))
            last = len(stages) == len(self.factors)
            x = np.matmul(
                factor,
                x.mT,
                out=workspace.take((chains, factor.shape[1], x.shape[1]), dtype) if last else None,
            )

        def pullback(grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad_length = np.zeros(chains, dtype)
            for factor, slope, before in reversed(stages):
                grad = grad.reshape(chains, factor.shape[1], -1)
                if slope is not None:
                    grad_length += ((grad @ before) * slope).sum((1, 2))
                grad = grad.mT @ factor
            grad = grad.reshape(chains, units, -1)
            return grad if self.kept is None else grad[:, :, self.kept], grad_length

        return x.reshape(chains, -1, units), pullback


def unit_scale(factors: Sequence[np.ndarray], kept: np.ndarray, index: np.ndarray) -> np.ndarray:
    """What standardises, at `index`, the field of the `kept` products of `factors` (nodes, functions)."""
    variance = np.zeros([factor.shape[1] for factor in factors])
    variance.flat[kept] = 1
    for factor in factors:
        variance = np.tensordot(variance, factor**2, axes=(0, 1))
    return (variance.ravel()[index] ** -0.5).astype(np.float32)
