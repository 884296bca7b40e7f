"""From the draws' peaks to disjoint regions, smallest first.

A region grows from a place where peaks are dense, into the densest neighbour next, until enough draws agree with its
claim. The prior alone puts peaks everywhere, so "it holds a peak" is nearly sure of any large region. Each claim is
therefore one that the prior makes at most half of the time: that the region's peaks add up to a given sign, or that
a region too small for chance holds a strong one.
"""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pyrogrove.analysis.selection.peaks import Peaks, summits

#: A region has at most this proportion of the voxels, but the second number of voxels is always allowed.
_LARGEST_SHARE, _ALWAYS_ALLOWED = 0.1, 4
#: Regions of up to this many voxels are tried first, and the limit then grows by the second number as a factor.
_FIRST_SIZE, _GROWTH = 16, 3
#: The peaks' density is smoothed over this proportion of that limit, so that no outline can follow single draws.
_BLUR, _MOST_BLUR_STEPS = 0.25, 256
_SEEDS = 8
#: A region on the hills of an earlier one is at most this many times its size.
_BESIDE = 6
#: A draw's noise floor is at most this proportion of the mass of its largest peak.
_HIGHEST_FLOOR = 1 / 3
#: A claim without a sign needs a peak this high, in a region that would hold one by chance at most this often.
#: That is well below a half, because peaks are several times as dense at the edges of a mask.
_STRONG, _CHANCE = 1 / 3, 0.2


class Grown(NamedTuple):
    """A region: its `voxels`, its `peak` among them, and the proportion of draws that agree with its claim.

    The claim is that its peaks' effects on `output` add up to more than the noise floor, with this `sign`. A sign of 0
    claims only that the region holds a strong peak. `density` is the smoothed density of peaks along which it grew.
    """

    voxels: np.ndarray
    peak: int
    probability: float
    output: int
    sign: int
    density: np.ndarray


class _Graph:
    """The voxels, and which are neighbours."""

    def __init__(self, pairs: np.ndarray, voxels: int) -> None:
        links = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (voxels, voxels))
        links = ((links + links.T) > 0).astype(np.float32)
        self.pairs, self.starts, self.others = pairs, links.indptr.tolist(), links.indices.tolist()
        degree = links.sum(1)
        self._step = (sparse.diags_array(degree.max() + 2 - degree) + links) / np.float32(degree.max() + 2)
        self._spot, self._supports = np.zeros(voxels, np.float32), [1.0]
        self._spot[np.flatnonzero(degree == degree.max())[(degree == degree.max()).sum() // 2]] = 1

    def blurred(self, maps: np.ndarray, voxels: float) -> np.ndarray:
        """Smooth `maps` (voxels, maps) by as many steps of diffusion as spread one voxel over so many `voxels`."""
        while self._supports[-1] < voxels and len(self._supports) <= _MOST_BLUR_STEPS:
            self._spot = self._step @ self._spot
            self._supports.append(1 / float(self._spot @ self._spot))
        maps = maps.astype(np.float32)
        for _ in range(max(int(np.searchsorted(self._supports, voxels)), 1)):
            maps = self._step @ maps
        return maps

    def seeds(self, density: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the highest local maxima among the `allowed` voxels."""
        top = allowed & (density > 0)
        for one, other in (self.pairs, self.pairs[::-1]):
            top[one[density[one] < density[other]]] = False
        return np.flatnonzero(top)[np.argsort(-density[top], kind="stable")[:_SEEDS]]

    def flood(self, density: list[float], seed: int) -> Iterator[int]:
        """Yield voxels in the order in which a region takes them in. It never enters those of negative density."""
        waiting, met = [(0.0, seed)], {seed}
        while waiting:
            yield (voxel := heapq.heappop(waiting)[1])
            for other in self.others[self.starts[voxel] : self.starts[voxel + 1]]:
                if other not in met and density[other] >= 0:
                    met.add(other)
                    heapq.heappush(waiting, (-density[other], other))


def grow_regions(peaks: Peaks, pairs: np.ndarray, fdr: float, lesions: bool = False) -> list[Grown]:
    """Grow regions whose claims each have a probability of at least 1 - `fdr`. The (2, pairs) are neighbours.

    The level applies to each region by itself. Applied only to the regions' mean, it found 35 of 40 planted regions in
    lesion maps instead of 31, but 3 of 33 regions were then false there, and 7 of 24 in smooth images.

    A region uses up the peaks of its sign on the slopes of its density. Those are mostly its own peak in other draws,
    so one true effect would otherwise yield several false regions. Further peaks on its hills can make a sharp region
    of their own, but not a wide one around it. Maps of `lesions` need no noise floor: neighbours are lesioned together,
    so no small peak there keeps its sign by chance.
    """
    graph, taken, found = _Graph(pairs, len(peaks.voxel_sd)), np.zeros(len(peaks.voxel_sd), bool), []
    reach = np.full(len(peaks.voxel), np.inf)  # A peak counts in regions of up to this size.
    signed = [(output, sign) for output in range(peaks.effect.shape[1]) for sign in (1, -1)]
    for claims in (signed, [(0, 0)]):
        while (region := _smallest(peaks, reach, graph, taken, claims, fdr, lesions)) is not None:
            found.append(region)
            taken[region.voxels] = True
            held = np.isin(peaks.voxel, region.voxels)
            hill = np.isin(peaks.hill, peaks.hill[held])
            reach[hill] = reach[hill].clip(max=_BESIDE * len(region.voxels))
            slopes = np.isin(summits(region.density, pairs), region.voxels)[peaks.voxel]
            reach[held | (slopes & (_votes(peaks, region.output, region.sign) > 0))] = 0
        reach[np.isfinite(reach)] = 0
    return found


def _votes(peaks: Peaks, output: int, sign: int) -> np.ndarray:
    """Return how strongly each peak supports a claim. A negative value counts against it."""
    return peaks.effect[:, output] * sign if sign else 1.0 * (peaks.height >= _STRONG)


def _noise_floor(peaks: Peaks, unused: np.ndarray) -> np.ndarray:
    """Return the median mass of each draw's `unused` peaks, capped in case that is near the largest mass.

    A dense map has many small peaks, and one of them often keeps its sign by chance, so a region must exceed them.
    Without this floor, 7 of 130 regions in simulated smooth images were false.
    """
    mass = pd.Series(peaks.mass[unused]).groupby(peaks.draw[unused])
    floor = mass.median().clip(upper=_HIGHEST_FLOOR * mass.max())
    return floor.reindex(range(peaks.draws), fill_value=0).to_numpy()


def _smallest(
    peaks: Peaks,
    reach: np.ndarray,
    graph: _Graph,
    taken: np.ndarray,
    claims: list[tuple[int, int]],
    fdr: float,
    lesions: bool,
) -> Grown | None:
    """Find the smallest region, among the voxels not yet `taken`, in which one of the `claims` reaches the level."""
    every = [_votes(peaks, *claim) for claim in claims]
    largest = max(_LARGEST_SHARE * np.count_nonzero(peaks.voxel_sd), _ALWAYS_ALLOWED, peaks.cell)
    size, best = _FIRST_SIZE * peaks.cell, None
    while True:
        most, unused = int(min(size, largest)), reach >= size
        # A peak that is used up still counts against a claim, or one sign's leftovers would pass for an effect.
        votes = [np.where(unused, own, own.clip(max=0)) for own in every]
        floor = np.zeros(peaks.draws) if lesions else _noise_floor(peaks, unused)
        density = np.column_stack([np.bincount(peaks.voxel, own.clip(0), len(taken)) for own in votes])
        density = graph.blurred(density, _BLUR * most)
        leading = density.argmax(1)  # A place is claimed for the class that it affects most.
        for at, ((output, sign), own, column) in enumerate(zip(claims, votes, density.T, strict=True)):
            free = np.where(taken, -1, column)
            as_list = free.tolist()
            for seed in graph.seeds(free, leading == at):
                order = np.fromiter(islice(graph.flood(as_list, int(seed)), most), int)
                probability = _agreement(peaks, own, order, floor * abs(sign))
                enough = probability >= 1 - fdr - 1e-12
                if seed not in peaks.fine:  # A region cannot be sharper than the sampling grid.
                    enough[: peaks.cell - 1] = False
                if not sign:
                    enough &= _chance(peaks, own, order) <= _CHANCE
                if enough.any():
                    most = int(enough.argmax())  # Any later candidate must be smaller.
                    voxels = order[: most + 1]
                    peak = int(voxels[free[voxels].argmax()])
                    best = Grown(voxels, peak, float(probability[most]), output, sign, column)
        if best is not None or size >= largest:
            return best
        size *= _GROWTH


def _agreement(peaks: Peaks, votes: np.ndarray, order: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Return, for each prefix of `order`, the proportion of draws whose `votes` there add up to over `least`."""
    place = np.full(len(peaks.voxel_sd), -1)
    place[order] = np.arange(len(order))
    inside = np.flatnonzero((place[peaks.voxel] >= 0) & (votes != 0))
    inside = inside[np.lexsort((place[peaks.voxel[inside]], peaks.draw[inside]))]
    first = np.diff(peaks.draw[inside], prepend=-1) > 0
    running = votes[inside].cumsum(dtype=float)
    agrees = running - (running - votes[inside])[first][first.cumsum() - 1] > least[peaks.draw[inside]]
    change = agrees - np.where(first, 0, np.roll(agrees, 1))
    return np.bincount(place[peaks.voxel[inside]], change, len(order)).cumsum() / peaks.draws


def _chance(peaks: Peaks, votes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each prefix's chance of holding a voting peak, if peaks fell in proportion to the voxels' variance."""
    variance = np.square(peaks.voxel_sd / peaks.voxel_sd.max())
    share = (variance[order].cumsum() / variance.sum()).clip(max=1)
    return 1 - (1 - share) ** max(np.count_nonzero(votes) / peaks.draws, 1)
