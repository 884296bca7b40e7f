"""Smooth functions of one standard normal latent, tabulated so that a gradient step only looks them up."""

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.compiling import in_place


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


@in_place
def _locate(rows: int, z: np.ndarray, at: int, reach: float) -> tuple[int, int, float, float]:
    """Return the rows on either side of the latent `z[at]`, its share of the way between them, and its slope."""
    if at < 0 or rows < 2:
        return 0, 0, 0.0, 0.0
    density = (rows - 1) / (2 * reach)
    position = (min(max(z[at], -reach), reach) + reach) * density
    row = min(int(position), rows - 2) if position > 0 else 0
    return row, row + 1, position - row, density * (abs(z[at]) <= reach)


@in_place
def look_up(table: np.ndarray, z: np.ndarray, at: int, reach: float, out: np.ndarray) -> None:
    """Do what `interpolate` does at `z[at]`, or with no latent if `at` is negative. `out` gets a row and its slope."""
    below, above, part, rate = _locate(len(table), z, at, reach)
    real = out.dtype.type
    for i in range(table.shape[1]):
        rise = real(table[above, i]) - real(table[below, i])
        out[0, i], out[1, i] = table[below, i] + real(part) * rise, real(rate) * rise


@in_place
def look_up_number(table: np.ndarray, z: np.ndarray, at: int, reach: float) -> tuple[float, float]:
    """Return the value and the slope that `look_up` gives, for a table of one number a row."""
    below, above, part, rate = _locate(len(table), z, at, reach)
    rise = table[above] - table[below]
    return table[below] + part * rise, rate * rise
