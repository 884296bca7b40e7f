"""The Karhunen–Loève basis of equation (7) as an operator, applied one axis at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from torch import Tensor

from pyrogrove.models.spatial.box_field import box_field
from pyrogrove.models.spatial.products import Chains, Field
from pyrogrove.models.spatial.tables import interpolate
from pyrogrove.models.tensors import HoldsArrays

#: The tables of a new prior span this many standard deviations of their latent on either side of zero.
REACH = 4.0


class FieldOperator(HoldsArrays):
    """What `Basis` and `SpectralBasis` share. Each maps standard normal coefficients to a field of unit variance."""

    length_scales: np.ndarray
    index: np.ndarray
    voxel_scale: np.ndarray
    reach: float
    #: What a report calls the functions, and the paper that it cites for them.
    description: ClassVar[str] = "basis functions"
    reference: ClassVar[str | None] = None

    @property
    def learns_length_scale(self) -> bool:
        """Whether `field` needs the length scale's latent."""
        return len(self.length_scales) > 1

    def _at_length_scale(self, table: np.ndarray, length_scale_z: Tensor | None, like: Tensor) -> Tensor:
        return interpolate(self.tensor(table, like), length_scale_z, self.reach)

    def _at_voxels(self, at_nodes: Tensor) -> Tensor:
        at_voxels = at_nodes.index_select(1, self.tensor(self.index, at_nodes))
        return at_voxels * self.tensor(self.voxel_scale, at_nodes).unsqueeze(-1)


@dataclass(frozen=True)
class Basis(FieldOperator):
    """The basis of a product kernel on a box of nodes. Only this class and `build_basis` know that it is a product.

    Attributes
    ----------
    factors
        For each axis, (length scales, nodes, functions): eigenfunctions times the roots of their eigenvalues.
        A fitted model keeps them, since another machine's decomposition may choose other signs.
    length_scales
        The one length scale, or a table over the latent of a learnt length scale.
    index
        Each voxel's position in the flattened box.
    voxel_scale
        The factor that gives the field unit variance at each voxel.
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
        return math.prod(self.functions_an_axis) if self.kept is None else len(self.kept)

    @cached_property
    def nodes(self) -> int:
        """The number of nodes in the box."""
        return math.prod(self.nodes_an_axis)

    @cached_property
    def part_of_function(self) -> np.ndarray:
        """The connected part on which each function lies. A box is one part."""
        return np.zeros(self.size, int)

    @property
    def functions_an_axis(self) -> list[int]:
        """The number of functions along each axis, which limits how finely the field can vary."""
        return [factor.shape[-1] for factor in self.factors]

    @property
    def nodes_an_axis(self) -> list[int]:
        """The shape of the box."""
        return [factor.shape[-2] for factor in self.factors]

    def at(self, nodes: Sequence[np.ndarray], index: np.ndarray) -> "Basis":
        """Restrict the field to the box of these `nodes` of each axis, and to the positions `index` in that box."""
        factors = tuple(factor.take(some, axis=1) for factor, some in zip(self.factors, nodes, strict=True))
        scale = np.ones(len(index), np.float32)
        if self.kept is not None:
            scale = unit_scale([factor[0] for factor in factors], self.kept, index)
        return replace(self, factors=factors, index=index, voxel_scale=scale)

    def field(self, coefficients: Tensor, length_scale_z: Tensor | None = None) -> Tensor:
        """Turn coefficients (chains, units, size) into the field (chains, voxels, units).

        Each product consumes the last axis and puts its nodes first, so that nothing is ever transposed:
        (units, l1, l2) -> (n2, units, l1) -> (n1, n2, units).
        """
        x, (chains, units) = coefficients, coefficients.shape[:2]
        if self.kept is not None:
            zeros = x.new_zeros(chains, units, math.prod(self.functions_an_axis))
            x = zeros.index_copy(2, self.tensor(self.kept, x), x)
        for table in reversed(self.factors):
            factor = self._at_length_scale(table, length_scale_z, x)
            x = factor @ x.reshape(chains, -1, table.shape[-1]).mT
        return self._at_voxels(x.reshape(chains, -1, units))

    def compiled(self, chains: Chains, units: int) -> Field:
        """Return `field` in compiled code, before `index` and `voxel_scale` apply."""
        return box_field(self.factors, self.kept, self.index, self.reach, chains, units)


class IdentityBasis:
    """The basis of independent weights, whose coefficients are a whole position, for the compiled products."""

    reach = 0.0

    def __init__(self, nodes: int) -> None:
        self.nodes, self.index, self.voxel_scale = nodes, np.arange(nodes), np.ones(nodes, np.float32)

    def compiled(self, chains: Chains, units: int) -> Field:
        field = Field.empty(chains, units, self.nodes, self.index)
        own, by_own = (x.reshape(field.values.shape) for x in (chains.position, chains.gradient))
        return field._replace(
            values=own, backward=[partial(np.copyto, by_own, field.slopes), partial(field.slopes.fill, 0)]
        )


def unit_scale(factors: Sequence[np.ndarray], kept: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return what gives unit variance, at `index`, to the field of the `kept` products of `factors`."""
    variance = np.zeros([factor.shape[1] for factor in factors])
    variance.flat[kept] = 1
    for factor in factors:
        variance = np.tensordot(variance, factor**2, axes=(0, 1))
    return (variance.ravel()[index] ** -0.5).astype(np.float32)
