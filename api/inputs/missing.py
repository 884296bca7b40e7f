"""New images whose voxels or covariates are partly missing, and intervals that allow for what those might have been."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import stats

from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import named_rows
from pyrogrove.inputs.images import NewImages
from pyrogrove.models.likelihoods.outcome import Summary
from pyrogrove.utils.findings import warn

_STRATA = 32
_MATTERS = 0.01  # of the model's effects


@dataclass(frozen=True)
class VoxelGaps:
    """The `rows` that lack voxels which matter, those voxels (`missing`), and their `shares` of the model's effects.

    `swing` is how far each voxel moves in an image that is one standard deviation on the side of higher outcomes.
    """

    rows: np.ndarray
    missing: np.ndarray
    shares: np.ndarray
    swing: np.ndarray
    damping: np.ndarray

    @classmethod
    def of(cls, new: NewImages, effect: np.ndarray, sd: np.ndarray, scale: float) -> "VoxelGaps":
        """Find the gaps, and warn of them.

        Missing voxels move together, but by no more than their share of the outcome's variance, `scale`².
        """
        gaps = new.gaps
        weight = np.abs(effect * sd, dtype=float)
        reach = {row: weight[missing].sum() for row, missing in gaps.items()}
        rows = [row for row in gaps if reach[row] > _MATTERS * weight.sum()]
        reaches = np.array([reach[row] for row in rows])
        missing, shares = np.array([gaps[row] for row in rows]), reaches / weight.sum()
        damping = np.minimum(1, scale * np.sqrt(shares) / reaches)
        found = cls(np.array(rows, int), missing, shares, np.sign(effect) * sd, damping)
        if rows:
            warn(messages.missing_where_it_matters(*named_rows(found.rows, new.names[0]), shares.tolist()))
        return found

    def fill(self, voxels: np.ndarray, rows: np.ndarray, quantile: float) -> np.ndarray:
        """Give `voxels[rows]` with their gaps filled as in one scenario."""
        block, step = voxels[rows], normal_score(quantile, 13)
        for at, own in zip(*np.intersect1d(rows, self.rows, return_indices=True)[1:], strict=True):
            block[at] += step * self.damping[own] * self.swing * self.missing[own]
        return block


def normal_score(quantile: float, multiplier: int) -> float:
    """Give a scenario's normal score. Each unknown permutes the scenarios by an odd `multiplier` of its own."""
    return float(stats.norm.ppf((int(quantile * _STRATA) * multiplier % _STRATA + 0.5) / _STRATA))


def over_scenarios(draws: xr.Dataset, summary: Callable[[xr.Dataset, float], Summary]) -> Summary:
    """Deal the draws out among scenarios, each a quantile from 0 to 1, so that together they cost one prediction."""
    count = draws.sizes["chain"] * draws.sizes["draw"]
    flat = {
        name: (x.dims, x.to_numpy().reshape(1, count, *x.shape[2:])) for name, x in draws.data_vars.items()
    }
    strata, one_chain = min(_STRATA, count), xr.Dataset(flat)
    parts = [summary(one_chain.isel(draw=slice(k, None, strata)), (k + 0.5) / strata) for k in range(strata)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
