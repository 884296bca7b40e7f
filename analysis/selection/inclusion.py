"""Inclusion probabilities at both stages of Wu, Wu and Kang (2025, section 4.4).

The first stage asks whether any unit gives a voxel a weight. A smooth field has to cross the threshold outside
a sharp region in order to be large inside it, so that stage takes in a halo. The second asks whether the voxel's
effect variation, equation (5), is of some size. A blurred edge passes through a fixed share of its region's
height wherever the true edge lies, so the size is judged against the peak of the voxel's own cluster, which
also lets a weak region be found beside a strong one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis.effects import Slopes, VoxelEffects, voxel_effects
from pyrogrove.analysis.selection.clusters import clusters_by_draw
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.svnn.model import SVNN


@dataclass(frozen=True)
class EffectRule:
    """When a voxel counts as having an effect in a draw.

    Clusters are made of the voxels above `cluster_floor` times the draw's largest effect. A voxel counts if it reaches
    `smallest_effect` times the peak of its cluster.
    """

    smallest_effect: float = 1 / 3
    cluster_floor: float = 0.1


class Maps(NamedTuple):
    """Summaries over all draws: probabilities (voxels,) and effects (outputs, voxels).

    `agreement` is the proportion of the variance of the likely voxels' inclusion that lies within chains rather than
    between them. It is 1 if the chains' inclusion maps are the same, and 0 if each is certain of different voxels.
    """

    inclusion: np.ndarray
    weight: np.ndarray
    effect: np.ndarray
    effect_sd: np.ndarray
    agreement: float
    dead_chains: list[int]


def share_of_cluster_peak(variation: np.ndarray, pairs: np.ndarray, floor: float) -> np.ndarray:
    """Divide each of (draws, voxels) by its cluster's peak, or give 0 outside clusters. A draw's maximum is 1."""
    above, share = variation > floor, np.zeros_like(variation)
    share[above] = variation[above] / clusters_by_draw(variation, above, pairs)[1]
    return share


def summarise_maps(
    model: SVNN,
    draws: xr.Dataset,
    slopes: Slopes,
    space: Space,
    varying: np.ndarray,
    rule: EffectRule,
    device: torch.device | str = "cpu",
) -> Maps:
    """Reduce the draws to maps. Voxels that are not `varying` can have no effect, and get zeros."""
    chains, each = draws.sizes["chain"], draws.sizes["draw"]
    included, weighted, alive = np.zeros((chains, len(varying))), np.zeros(len(varying)), np.zeros(chains)
    total, squares = np.zeros((2, len(varying), slopes.mean.shape[-1]))
    seen, pairs = 0, space.geometry.neighbours(space.mask)

    def sums(some: VoxelEffects) -> tuple[Any, ...]:
        share = share_of_cluster_peak(some.variation.cpu().numpy(), pairs, rule.cluster_floor)
        used, effect = some.used.cpu().numpy(), some.effect.cpu().numpy().astype(float)
        return (
            len(used),
            (share >= rule.smallest_effect).sum(0),
            used.sum(0),
            used.any(1).sum(),
            effect.sum(0),
            np.square(effect).sum(0),
        )

    for count, *found in voxel_effects(model, draws, slopes, varying, torch.device(device), sums):
        chain, seen = seen // each, seen + count
        for so_far, more in zip(
            (included[chain], weighted, alive[chain : chain + 1], total, squares), found, strict=True
        ):
            so_far += more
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
