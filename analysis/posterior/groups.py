"""What a posterior says of the groupings that have random intercepts."""

import numpy as np
import torch
import xarray as xr

from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods.outcome import Outcome

#: Each grouping's name, and its levels.
Groupings = dict[str, tuple[str, ...]]
_LEAD = ("chain", "draw")


def with_groups(
    draws: xr.Dataset,
    outcome: Outcome,
    groupings: Groupings,
    deviations: np.ndarray,
    values: np.ndarray,
    residual: torch.Tensor | float,
) -> xr.Dataset:
    """Add `group_deviation`, `group_share` where it is known, and for one output each level's `group_intercept`.

    `deviations` are (draws, groupings) and `values` (draws, outputs, slots). They are in the predictor's units, as
    is the `residual` variance of each draw. A share is of the variance that the inputs leave.
    """
    layout = Intercepts(tuple(map(len, groupings.values())))
    variances = deviations.astype(float) ** 2
    shares = variances / (variances.sum(1) + np.asarray(residual))[:, None]
    found = {"group_deviation": ("grouping", outcome.scale * deviations.astype(float))}
    coords = {"grouping": np.array(list(groupings))}
    if not np.isnan(shares).all():
        found["group_share"] = "grouping", shares
    if values.shape[1] == 1:
        found["group_intercept"] = "level", outcome.scale * np.delete(values[:, 0], layout.new, axis=1)
        coords["level"] = np.array([f"{name}={level}" for name, own in groupings.items() for level in own])
    shape = draws.sizes["chain"], draws.sizes["draw"], -1
    variables = {name: ((*_LEAD, axis), x.reshape(shape)) for name, (axis, x) in found.items()}
    return draws.assign(variables).assign_coords(coords)
