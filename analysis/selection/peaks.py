"""Where each draw's effects peak.

A smooth weight map blurs an effect over its neighbours, so "some voxel here has a weight" holds around every true
region too. The effect's peak, in contrast, lies in one place.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis.effects import Slopes, VoxelEffects, voxel_effects
from pyrogrove.analysis.selection.clusters import clusters_by_draw, components
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.spatial.coarsening import NO_VOXELS
from pyrogrove.models.svnn.model import SVNN

#: A peak has at least this proportion of its draw's largest contribution. A cut at a tenth loses weak regions: it found
#: 27 of 30 planted regions in 944 lesion maps, where this cut found all 30.
FLOOR = 0.02
#: Peaks are on one hill if a path joins them above this proportion of the highest value in their cluster.
HILL = 0.5
_MOST_DRAWS = 1000


class Peaks(NamedTuple):
    """The local maxima of each draw's contribution: a voxel's effect variation times its standard deviation.

    Attributes
    ----------
    draw, voxel, hill
        Where each peak is, and a number that it shares with the other peaks on its hill in that draw.
    height
        Each peak's contribution, divided by the largest in its draw.
    mass, effect
        On that scale, two sums over the peak's watershed basin, which is the voxels that rise towards it. `mass` sums
        the contribution, and `effect`, (peaks, outputs), the signed mean effect times the standard deviation.
    draws
        The number of draws, including those without any peak.
    voxel_sd
        The standard deviation of each voxel over the training images.
    cell, fine
        How many voxels the sampling grid cannot tell apart, and the voxels at which the grid has been refined.
    """

    draw: np.ndarray
    voxel: np.ndarray
    hill: np.ndarray
    height: np.ndarray
    mass: np.ndarray
    effect: np.ndarray
    draws: int
    voxel_sd: np.ndarray
    cell: int = 1
    fine: np.ndarray = NO_VOXELS


def find_peaks(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, space: Space, voxel_sd: np.ndarray, device: torch.device
) -> Peaks:
    """Find the peaks of at most a thousand draws, evenly spaced in each chain. A constant voxel has no peak."""
    chains, each = draws.sizes["chain"], draws.sizes["draw"]
    every = -(-chains * each // _MOST_DRAWS)
    kept = np.arange(chains * each).reshape(chains, each)[:, ::every].ravel()
    draws = draws.isel(draw=slice(None, None, every))
    slopes = Slopes(*(x[kept] for x in vars(slopes).values()))
    pairs, spread = space.geometry.neighbours(space.mask), (voxel_sd / voxel_sd.max()).astype(np.float32)

    def maxima(some: VoxelEffects) -> tuple[Any, ...]:
        effect, variation, largest = (x.cpu().numpy() for x in some[1:])
        contribution = variation * spread * model.prior.voxel_gains
        scaled = effect * (spread / np.where(largest > 0, largest, 1)[:, None])[..., None]
        return len(effect), *local_maxima(contribution, scaled.astype(np.float32), pairs)

    parts, seen, hills = [], 0, 0
    for count, draw, voxel, hill, *sizes in voxel_effects(model, draws, slopes, voxel_sd > 0, device, maxima):
        parts.append((draw + seen, voxel, hill + hills, *sizes))
        seen, hills = seen + count, hills + hill.max(initial=0) + 1
    draw, voxel, hill, height, mass, signed = map(np.concatenate, zip(*parts, strict=True))
    peaks, grid = Peaks(draw, voxel, hill, height, mass, signed, seen, voxel_sd), model.prior.interpolation
    return peaks._replace(cell=int(np.prod(grid.steps)), fine=grid.fine) if grid else peaks


def local_maxima(maps: np.ndarray, effects: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the first six fields of `Peaks`, from `maps` (draws, voxels), signed `effects` and neighbour `pairs`."""
    largest = maps.max(1)
    above = maps > FLOOR * largest[:, None]
    draw, voxel = np.nonzero(above)
    edges, highest = clusters_by_draw(maps, above, pairs)
    height = maps[above] / largest[draw]
    high = height >= HILL * (highest / largest[draw])
    hill = components(edges[:, high[edges].all(0)], len(height))
    peak, basin = np.unique(summits(height, edges), return_inverse=True)
    sums = [np.bincount(basin, x, len(peak)) for x in (height, *(effects[above].T / largest[draw]))]
    hills = np.unique(hill[peak], return_inverse=True)[1]
    return draw[peak], voxel[peak], hills, height[peak], sums[0], np.column_stack(sums[1:])


def summits(height: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the local maximum that each node reaches by steepest ascent."""
    order = np.argsort(height)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    best = rank.copy()
    np.maximum.at(best, edges.ravel(), rank[edges[::-1]].ravel())
    onward = order[best]
    while not np.array_equal(further := onward[onward], onward):
        onward = further
    return onward
