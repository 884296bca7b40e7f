"""The effect of each named region."""

from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from pyrogrove.analysis.effects import Slopes, voxel_effects
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.models.likelihoods.outcome import Outcome, central
from pyrogrove.models.svnn.model import SVNN


def effects_by_region(
    model: SVNN,
    outcome: Outcome,
    draws: xr.Dataset,
    slopes: Slopes,
    space: Space,
    varying: np.ndarray,
    atlas: Any,
    level: float,
    device: torch.device,
) -> pd.DataFrame:
    """The sum of each draw's voxel effects over each region, summarised."""
    ends, atlas = central(level), read_atlas(atlas)
    labels, place, sizes = np.unique(atlas.labels_in(space)[space.mask] * varying, False, True, True)
    index, sums = torch.tensor(place, device=device), []
    for _, effect, *_ in voxel_effects(model, draws, slopes, varying, device):
        zero = effect.new_zeros(len(effect), len(labels), effect.shape[2])
        sums.append(zero.index_add_(1, index, effect).cpu().numpy())
    named = labels != 0
    effects = outcome.scale * np.concatenate(sums, dtype=float)[:, named]
    each = effects.shape[2]
    table = pd.DataFrame({"label": labels[named].repeat(each)})
    table["name"] = table["label"].map(atlas.name)
    if each > 1 and outcome.classes is not None:
        table["class"] = np.tile(outcome.classes, named.sum())
    lower, upper = np.quantile(effects, ends, axis=0)
    return table.assign(
        voxels=sizes[named].repeat(each),
        effect=effects.mean(0).ravel(),
        lower=lower.ravel(),
        upper=upper.ravel(),
        sign_probability=np.maximum((effects > 0).mean(0), (effects < 0).mean(0)).ravel(),
    )
