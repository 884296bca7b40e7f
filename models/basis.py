"""The Karhunen–Loève basis of equation (7) as an operator, applied one axis at a time."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pyrogrove.models.tables import HoldsArrays, interpolate


@dataclass(frozen=True)
class Basis(HoldsArrays):
    """Standard normal coefficients to a Gaussian field of unit variance at every voxel.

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
    """

    factors: tuple[np.ndarray, ...]
    length_scales: np.ndarray
    index: np.ndarray
    voxel_scale: np.ndarray
    kept: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of coefficients of one field (L)."""
        return self.products if self.kept is None else len(self.kept)

    @property
    def box(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(factor.shape[1] for factor in self.factors)

    @property
    def nodes(self) -> int:
        """The number of nodes in the box."""
        return math.prod(self.box)

    @property
    def learns_length_scale(self) -> bool:
        """Whether `field` needs the length scale's latent."""
        return len(self.length_scales) > 1

    @property
    def products(self) -> int:
        """The number of products of one function from each axis."""
        return math.prod(factor.shape[2] for factor in self.factors)

    def field(self, coefficients: Tensor, length_scale_z: Tensor | None = None) -> Tensor:
        """Coefficients (chains, units, size) to the field, (chains, voxels, units).

        Each product consumes the last axis and puts its nodes first, so that nothing is ever transposed:
        (units, l1, l2) -> (n2, units, l1) -> (n1, n2, units).
        """
        x, (chains, units) = coefficients, coefficients.shape[:2]
        if self.kept is not None:
            x = x.new_zeros(chains, units, self.products).index_copy(2, self.tensor(self.kept, x), x)
        for table in reversed(self.factors):
            factor = interpolate(self.tensor(table, x), length_scale_z)
            x = factor @ x.reshape(chains, -1, table.shape[2]).mT
        at_voxels = x.reshape(chains, -1, units).index_select(1, self.tensor(self.index, x))
        return at_voxels * self.tensor(self.voxel_scale, x).unsqueeze(-1)
