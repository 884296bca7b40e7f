"""Where each draw's effects peak.

A smooth weight map blurs an effect over its neighbours, so "some voxel here has a weight" holds around every true
region too. Its peak is in one place.
"""

from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis.effects import Slopes, voxel_effects
from pyrogrove.analysis.selection.clusters import components
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.models.spatial.coarsening import NO_VOXELS
from pyrogrove.models.svnn.model import SVNN

#: A peak has at least this share of its draw's largest contribution.
FLOOR = 0.02
#: Peaks are on one hill if a path joins them above this share of the highest in their cluster.
HILL = 0.5
_MOST_DRAWS = 1000


class Peaks(NamedTuple):
    """The local maxima of the contribution, which is a voxel's effect variation times its deviation over the images.

    Attributes
    ----------
    draw, voxel, hill
        Where each peak is, and a number that it shares with the other peaks on its hill in that draw.
    height
        Its contribution over the draw's largest.
    mass, effect
        On that scale, the sums over the voxels that rise towards it: of the contribution, and of the signed mean
        effect times the deviation, (peaks, outputs).
    draws
        How many draws there are, also of those without any peak.
    deviation
        Of each voxel over the images.
    cell, fine
        How many voxels the sampling grid cannot tell apart, and those at which it has been refined.
    """

    draw: np.ndarray
    voxel: np.ndarray
    hill: np.ndarray
    height: np.ndarray
    mass: np.ndarray
    effect: np.ndarray
    draws: int
    deviation: np.ndarray
    cell: int = 1
    fine: np.ndarray = NO_VOXELS


def find_peaks(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, space: Space, deviation: np.ndarray, device: torch.device
) -> Peaks:
    """Of a thousand draws at most, evenly spaced in each chain. A voxel without any `deviation` has no peak."""
    chains, each = draws.sizes["chain"], draws.sizes["draw"]
    every = -(-chains * each // _MOST_DRAWS)
    kept = np.arange(chains * each).reshape(chains, each)[:, ::every].ravel()
    draws, slopes = (
        draws.isel(draw=slice(None, None, every)),
        Slopes(slopes.mean[kept], slopes.products[kept]),
    )
    pairs, spread = space.geometry.neighbours(space.mask), (deviation / deviation.max()).astype(np.float32)
    parts, seen, hills = [], 0, 0
    for some in voxel_effects(model, draws, slopes, deviation > 0, device):
        effect, variation, largest = (x.cpu().numpy() for x in some[1:])
        scaled = effect * (spread / np.where(largest > 0, largest, 1)[:, None])[..., None]
        draw, voxel, hill, *sizes = local_maxima(
            variation * spread * model.prior.voxel_gains, scaled.astype(np.float32), pairs
        )
        parts.append((draw + seen, voxel, hill + hills, *sizes))
        seen, hills = seen + len(effect), hills + hill.max(initial=0) + 1
    draw, voxel, hill, height, mass, signed = map(np.concatenate, zip(*parts, strict=True))
    grid = model.prior.interpolation
    cells = (int(np.prod(grid.steps)), grid.fine) if grid else (1, NO_VOXELS)
    return Peaks(draw, voxel, hill, height, mass, signed, seen, deviation, *cells)


def local_maxima(maps: np.ndarray, effects: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """The first six fields of `Peaks`, from `maps` (draws, voxels), signed `effects` and the neighbouring `pairs`."""
    largest = maps.max(1)
    above = maps > FLOOR * largest[:, None]
    # All the draws make one graph, with no edge between them.
    number, (draw, voxel) = (above.cumsum() - 1).reshape(above.shape), np.nonzero(above)
    linked, pair = np.nonzero(above[:, pairs[0]] & above[:, pairs[1]])
    edges, height = number[linked, pairs[:, pair]], maps[above] / largest[draw]
    cluster, highest = components(edges, len(height)), np.zeros_like(height)
    np.maximum.at(highest, cluster, height)
    high = height >= HILL * highest[cluster]
    hill = components(edges[:, high[edges].all(0)], len(height))
    peak, basin = np.unique(summits(height, edges), return_inverse=True)
    sums = [np.bincount(basin, x, len(peak)) for x in (height, *(effects[above].T / largest[draw]))]
    hills = np.unique(hill[peak], return_inverse=True)[1]
    return draw[peak], voxel[peak], hills, height[peak], sums[0], np.column_stack(sums[1:])


def summits(height: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Where each node arrives, if it keeps going to its highest neighbour."""
    order = np.argsort(height)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    best = rank.copy()
    np.maximum.at(best, edges.ravel(), rank[edges[::-1]].ravel())
    onward = order[best]
    while not np.array_equal(further := onward[onward], onward):
        onward = further
    return onward
