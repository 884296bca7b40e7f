"""Smooth functions of one standard normal latent, tabulated so that a gradient step only looks them up."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.spatial import products


def table_nodes(count: int, reach: float) -> np.ndarray:
    """The latent values at which a table of `count` rows is filled. It is constant beyond ±`reach`."""
    return np.linspace(-reach, reach, count)


def interpolate(table: Tensor, z: Tensor | None, reach: float, *index: Tensor) -> Tensor:
    """A table's rows interpolated linearly at z (chains,). Without z, the table is its one row.

    `index` picks each chain's own part of a row.
    """
    if z is None:
        return table[0][index] if index else table
    position = (z.clamp(-reach, reach) + reach) * ((len(table) - 1) / (2 * reach))
    row = position.detach().nan_to_num().long().clamp(0, len(table) - 2)
    low, high = table[row, *index], table[row + 1, *index]
    return torch.lerp(low, high, (position - row).view(-1, *[1] * (low.dim() - 1)))


def look_up(table: np.ndarray, z: Any, reach: float, chains: int, dtype: np.dtype) -> tuple[np.ndarray, Any]:
    """`interpolate` on arrays: the table's row for each chain, and its derivative in z where there is one."""
    if z is None:
        return table.astype(dtype, copy=False).repeat(chains, axis=0), None
    if len(table) < 2:
        raise ValueError("A table of one row has no latent.")
    value, slope = products.look_up(table.reshape(len(table), -1), z.copy(), reach)
    return value.reshape(chains, *table.shape[1:]), slope.reshape(chains, *table.shape[1:])
