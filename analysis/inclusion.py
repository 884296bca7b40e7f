"""Inclusion probabilities at both stages of Wu, Wu and Kang (2025, section 4.4), and selections from them.

The first stage asks whether any unit gives a voxel a weight. A smooth field has to cross the threshold outside
a sharp region in order to be large inside it, so that stage takes in a halo. The second asks whether the voxel's
effect variation, equation (5), is of some size. A blurred edge passes through a fixed share of its region's
height wherever the true edge lies, so the size is judged against the peak of the voxel's own cluster, which
also lets a weak region be found beside a strong one.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from pyrogrove.analysis.effects import Slopes, voxel_effects
from pyrogrove.analysis.fdr import select_fdr
from pyrogrove.analysis.selection import Selection
from pyrogrove.datasets.space import Space
from pyrogrove.models.svnn import SVNN

#: In a draw, clusters are made of the voxels above `CLUSTER_FLOOR` times the largest effect, and a voxel counts
#: from `SMALLEST_EFFECT` times its cluster's peak.
CLUSTER_FLOOR, SMALLEST_EFFECT = 0.1, 1 / 3
CAVEATS = {
    "always": "A selected voxel helps to predict the outcome given all the others. That is no evidence of cause, "
    "and it takes the rows as independent subjects.",
    "lesions": "Lesions cover neighbouring voxels together, so the data can hardly tell those apart, and the false "
    "discovery rate may not hold. `pyrogrove.check_calibration` tries it on these very maps.",
    "approximate": "These draws come from an approximation, whose inclusion probabilities are not calibrated.",
    "dense": "This prior gives nearly every voxel a weight, so it can select voxels even from pure noise. Leave out "
    "`threshold` and `prior_inclusion` to select.",
    "overdispersed": "These counts vary over twice as much as Poisson noise does. Unless the images explain that, "
    "intervals are too narrow and the model selects voxels from noise. Check the intervals' coverage by "
    "cross-validation, and use family='gaussian' if it is low.",
}


class Maps(NamedTuple):
    """Summaries over all draws: probabilities (voxels,) and effects (outputs, voxels).

    `agreement` is the share of the uncertainty about the likely voxels that lies within chains rather than
    between them: 1 when the chains' inclusion maps are the same, 0 when each is sure of other voxels.
    """

    inclusion: np.ndarray
    weight: np.ndarray
    effect: np.ndarray
    effect_sd: np.ndarray
    agreement: float
    dead_chains: list[int]


def neighbour_pairs(space: Space) -> np.ndarray:
    """(2, pairs) of voxels that share a face, or of free points and their nearest others."""
    if space.coordinates is not None:
        count, dimensions = space.coordinates.shape
        nearest = KDTree(space.coordinates).query(space.coordinates, min(count, 2 * dimensions + 1))[1]
        return np.stack([np.arange(count).repeat(nearest.shape[1]), nearest.ravel()])
    number = space.unmask(np.arange(1, space.mask.sum() + 1)) - 1
    along = (np.moveaxis(number, axis, 0) for axis in range(number.ndim))
    pairs = np.concatenate([np.stack([x[:-1].ravel(), x[1:].ravel()]) for x in along], axis=1)
    return pairs[:, (pairs >= 0).all(0)]


def share_of_cluster_peak(variation: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each of (draws, voxels) over its cluster's peak; 0 outside clusters. A draw's largest value is 1."""
    above = variation > CLUSTER_FLOOR
    # All the draws make one graph, with no edge between them.
    number = (above.cumsum() - 1).reshape(above.shape)
    draw, pair = np.nonzero(above[:, pairs[0]] & above[:, pairs[1]])
    values, edges = variation[above], tuple(number[draw, ends[pair]] for ends in pairs)
    graph = sparse.coo_array((np.ones(len(draw), bool), edges), shape=(len(values), len(values)))
    count, cluster = sparse.csgraph.connected_components(graph, directed=False)
    peaks = np.zeros(count, values.dtype)
    np.maximum.at(peaks, cluster, values)
    share = np.zeros_like(variation)
    share[above] = values / peaks[cluster]
    return share


def summarise_maps(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, space: Space, varying: np.ndarray, smallest_effect: float
) -> Maps:
    """Reduce the draws to maps. Voxels that are not `varying` can have no effect, and get zeros."""
    chains, each = draws.sizes["chain"], draws.sizes["draw"]
    included, weighted, alive = np.zeros((chains, len(varying))), np.zeros(len(varying)), np.zeros(chains)
    total, squares = np.zeros((2, len(varying), model.likelihood.outputs))
    seen, pairs = 0, neighbour_pairs(space)
    for used, effect, variation in voxel_effects(model, draws, slopes, varying):
        chain, seen = seen // each, seen + len(used)
        included[chain] += (share_of_cluster_peak(variation.numpy(), pairs) >= smallest_effect).sum(0)
        weighted += used.numpy().sum(0)
        alive[chain] += used.any(1).sum().item()
        total += effect.double().sum(0).numpy()
        squares += effect.double().square().sum(0).numpy()
    by_chain, mean = included / each, total.T / seen
    pooled = by_chain.mean(0)
    within, overall = pooled @ (by_chain * (1 - by_chain)).mean(0), pooled @ (pooled * (1 - pooled))
    return Maps(
        inclusion=pooled,
        weight=weighted / seen,
        effect=mean,
        effect_sd=np.sqrt(np.maximum(squares.T / seen - mean**2, 0)),
        agreement=float(within / overall) if overall > 0 else 1.0,
        dead_chains=np.flatnonzero(alive < 0.1 * each).tolist(),
    )


def selection_from(
    probability: np.ndarray, effect: np.ndarray, space: Space, fdr: float, smallest_effect: float | None
) -> Selection:
    """The selection at the level `fdr`, with its meaning. Without `smallest_effect` it is the first stage's."""
    mask = select_fdr(probability, fdr)
    false = (
        "have no weight at all. This screen also takes in a halo around each true region"
        if smallest_effect is None
        else f"have less than {smallest_effect:.0%} of the peak effect of their cluster, "
        f"or less than {CLUSTER_FLOOR:.0%} of the largest effect"
    )
    return Selection(
        mask,
        probability,
        effect,
        space,
        f"Under the model, at most {100 * fdr:g}% of them are expected to {false}.",
    )
