"""What a posterior says of the groupings that have random intercepts."""

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods.outcome import Outcome


def with_groups(
    draws: xr.Dataset,
    outcome: Outcome,
    groupings: dict[str, tuple[str, ...]],
    group_sds: np.ndarray,
    values: np.ndarray,
    residual: torch.Tensor | float,
) -> xr.Dataset:
    """Add `group_deviation`, `group_share` where it is known, and for one output each level's `group_intercept`.

    `groupings` gives the levels of each grouping. The intercepts' standard deviations, `group_sds`, have the shape
    (draws, groupings), and their `values` (draws, outputs, slots). Both are in the predictor's units, as is each
    draw's `residual` variance. A share is an intraclass correlation: a proportion of the unexplained variance.
    """
    layout = Intercepts(tuple(map(len, groupings.values())))
    variances = group_sds.astype(float) ** 2
    shares = variances / (variances.sum(1) + np.asarray(residual))[:, None]
    found = {"group_deviation": ("grouping", outcome.scale * group_sds.astype(float))}
    coords = {"grouping": np.array(list(groupings))}
    if not np.isnan(shares).all():
        found["group_share"] = "grouping", shares
    if values.shape[1] == 1:
        found["group_intercept"] = "level", outcome.scale * np.delete(values[:, 0], layout.new, axis=1)
        coords["level"] = np.array([f"{name}={level}" for name, own in groupings.items() for level in own])
    shape = draws.sizes["chain"], draws.sizes["draw"], -1
    variables = {name: ((*SAMPLE_DIMS, axis), x.reshape(shape)) for name, (axis, x) in found.items()}
    return draws.assign(variables).assign_coords(coords)
