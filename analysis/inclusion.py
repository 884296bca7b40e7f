"""Inclusion probabilities at both stages of Wu, Wu and Kang (2025, section 4.4), and selections from them."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pyrogrove.analysis.effects import Slopes, voxel_effects
from pyrogrove.analysis.fdr import select_fdr
from pyrogrove.analysis.selection import Selection
from pyrogrove.datasets.space import Space
from pyrogrove.models.svnn import SVNN

SMALLEST_EFFECT = 0.3
CAVEATS = {
    "always": "A selected voxel helps to predict the outcome given all the others. That is no evidence of cause.",
    "lesions": "Lesions cover neighbouring voxels together, so the data can hardly tell those apart.",
    "approximate": "These draws come from an approximation, whose inclusion probabilities are not calibrated.",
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


def summarise_maps(
    model: SVNN, draws: xr.Dataset, slopes: Slopes, varying: np.ndarray, smallest_effect: float
) -> Maps:
    """Reduce the draws to maps. Voxels that are not `varying` can have no effect, and get zeros."""
    chains, each = draws.sizes["chain"], draws.sizes["draw"]
    included, weighted, alive = np.zeros((chains, len(varying))), np.zeros(len(varying)), np.zeros(chains)
    total, squares = np.zeros((2, len(varying), model.likelihood.outputs))
    seen = 0
    for used, effect, variation in voxel_effects(model, draws, slopes):
        chain, seen = seen // each, seen + len(used)
        included[chain] += (variation.numpy() * varying >= smallest_effect).sum(0)
        weighted += used.numpy().sum(0)
        alive[chain] += used.any(1).sum().item()
        total += effect.double().sum(0).numpy()
        squares += effect.double().square().sum(0).numpy()
    by_chain, mean = included / each, total.T / seen
    pooled = by_chain.mean(0)
    within, overall = pooled @ (by_chain * (1 - by_chain)).mean(0), pooled @ (pooled * (1 - pooled))
    return Maps(
        inclusion=pooled,
        weight=weighted / seen * varying,
        effect=mean * varying,
        effect_sd=np.sqrt(np.maximum(squares.T / seen - mean**2, 0)) * varying,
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
        else f"have less than {smallest_effect:.0%} of the effect of the strongest voxel near them"
    )
    return Selection(
        mask,
        probability,
        effect,
        space,
        f"Under the model, at most {100 * fdr:g}% of them are expected to {false}.",
    )
