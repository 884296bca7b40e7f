"""Smooth functions of one standard normal latent, tabulated so that a gradient step only looks them up."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.spatial.products import compiled


def table_nodes(count: int, reach: float) -> np.ndarray:
    """Return the latent values at which a table of `count` rows is filled. A table is constant beyond ±`reach`."""
    return np.linspace(-reach, reach, count)


def interpolate(table: Tensor, z: Tensor | None, reach: float) -> Tensor:
    """Interpolate a table's rows linearly at z (chains,). Without z, the table has one row and is returned as it is."""
    if z is None:
        return table
    position = (z.clamp(-reach, reach) + reach) * ((len(table) - 1) / (2 * reach))
    row = position.detach().nan_to_num().long().clamp(0, len(table) - 2)
    return torch.lerp(table[row], table[row + 1], (position - row).view(-1, *[1] * (table.dim() - 1)))


def look_up(table: np.ndarray, z: Any, reach: float, chains: int, dtype: np.dtype) -> tuple[np.ndarray, Any]:
    """Do what `interpolate` does, on arrays: return each chain's row, and its derivative in z if there is a z."""
    if z is None:
        return table.astype(dtype, copy=False).repeat(chains, axis=0), None
    if len(table) < 2:
        raise ValueError("A table of one row has no latent.")
    value, slope = _look_up(table.reshape(len(table), -1), z.copy(), reach)
    return value.reshape(chains, *table.shape[1:]), slope.reshape(chains, *table.shape[1:])


@compiled
def _look_up(table: np.ndarray, z: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate a table (rows, columns), and return the derivative in z too."""
    value, slope = np.empty((len(z), table.shape[1]), z.dtype), np.empty((len(z), table.shape[1]), z.dtype)
    density = (len(table) - 1) / (2 * reach)
    for c in range(len(z)):
        position = (min(max(z[c], -reach), reach) + reach) * density
        row = min(int(position), len(table) - 2) if position > 0 else 0
        part, rate = z.dtype.type(position - row), z.dtype.type(density * (abs(z[c]) <= reach))
        for i in range(table.shape[1]):
            rise = z.dtype.type(table[row + 1, i]) - z.dtype.type(table[row, i])
            value[c, i], slope[c, i] = table[row, i] + part * rise, rate * rise
    return value, slope
