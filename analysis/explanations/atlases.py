"""The effect of each named region."""

from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from pyrogrove.analysis.effects import Slopes, in_chunks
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
    centre: np.ndarray,
    varying: np.ndarray,
    atlas: Any,
    level: float,
    device: torch.device,
) -> pd.DataFrame:
    """Of one unit more throughout each region: in an empty lesion map, or else by the mean slopes."""
    ends, atlas = central(level), read_atlas(atlas)
    own, count = atlas.labels_in(space)[space.mask] * varying, len(space.layers)
    groups, place, sizes = np.unique(own.astype(np.int64) * count + space.voxel_layers, False, True, True)
    labels, units = (groups // count).astype(own.dtype), np.reshape(space.voxel_units, (-1, 1))
    index, prior, found, seen = torch.tensor(place, device=device), model.prior, [], 0
    for latent in in_chunks(draws, prior.units * max(prior.nodes, len(place)), device):
        weights = model.weights(latent)
        sums = weights.new_zeros(len(weights), len(labels), weights.shape[2]).index_add_(
            1, index, weights / torch.tensor(units).to(weights)
        )
        if space.sparse:
            empty = -(torch.tensor(centre).to(weights) @ weights).unsqueeze(-1)
            after, before = (
                outcome.response(model.head(latent, x), latent) for x in (empty + sums.mT, empty)
            )
            found.append((after - before).cpu().numpy())
        else:
            found.append(sums.cpu().numpy() @ slopes.mean[seen : seen + len(sums)])
        seen += len(sums)
    named = labels != 0
    effects = outcome.scale * np.concatenate(found, dtype=float)[:, named]
    each = effects.shape[2]
    table = pd.DataFrame({"label": labels[named].repeat(each)})
    table["name"] = table["label"].map(atlas.name)
    if count > 1:
        table["image"] = np.array(list(space.layers))[groups[named] % count].repeat(each)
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
