"""New images whose voxels or covariates are partly missing, and intervals that allow for what those might have been."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import stats

from pyrogrove.datasets.tables.scenarios import NewRows
from pyrogrove.models.likelihoods.outcome import Summary

_STRATA = 32
_MATTERS = 0.01  # of the model's effects


@dataclass(frozen=True)
class VoxelGaps:
    """The `rows` that lack voxels which matter, those voxels (`missing`), and their `shares` of the model's effects.

    `swing` is how far each voxel moves in an image that is one deviation on the side of higher outcomes.
    """

    rows: np.ndarray
    missing: np.ndarray
    shares: np.ndarray
    swing: np.ndarray
    damping: np.ndarray

    @classmethod
    def of(
        cls, gaps: dict[int, np.ndarray], effect: np.ndarray, deviation: np.ndarray, scale: float
    ) -> "VoxelGaps":
        """Missing voxels move together, but by no more than their share of the outcome's variance, `scale`²."""
        weight = np.abs(effect * deviation, dtype=float)
        reach = {row: weight[missing].sum() for row, missing in gaps.items()}
        rows = [row for row in gaps if reach[row] > _MATTERS * weight.sum()]
        reaches = np.array([reach[row] for row in rows])
        missing, shares = np.array([gaps[row] for row in rows]), reaches / weight.sum()
        damping = np.minimum(1, scale * np.sqrt(shares) / reaches)
        return cls(np.array(rows, int), missing, shares, np.sign(effect) * deviation, damping)

    def fill(self, voxels: np.ndarray, rows: np.ndarray, chance: float) -> np.ndarray:
        """`voxels[rows]` in one scenario."""
        block, step = voxels[rows], normal_score(chance, 13)
        for at, own in zip(*np.intersect1d(rows, self.rows, return_indices=True)[1:], strict=True):
            block[at] += step * self.damping[own] * self.swing * self.missing[own]
        return block


@dataclass(frozen=True)
class NewCases:
    """Images and covariates, read as those of the fit were."""

    voxels: np.ndarray
    gaps: dict[int, np.ndarray]  # for each image with any, which of its voxels got their training means
    sums: np.ndarray  # as `NewImages` has them
    table: NewRows | None
    volumes: np.ndarray | None
    names: list[list[str]]  # of each of a subject's images


def normal_score(chance: float, stride: int) -> float:
    """That of a scenario. Each unknown takes the scenarios in the order of an odd `stride` of its own."""
    return float(stats.norm.ppf((int(chance * _STRATA) * stride % _STRATA + 0.5) / _STRATA))


def over_scenarios(draws: xr.Dataset, summary: Callable[[xr.Dataset, float], Summary]) -> Summary:
    """Deal the draws out among scenarios, each a chance from 0 to 1, so that together they cost one prediction."""
    count = draws.sizes["chain"] * draws.sizes["draw"]
    flat = {
        name: (x.dims, x.to_numpy().reshape(1, count, *x.shape[2:])) for name, x in draws.data_vars.items()
    }
    strata, one_chain = min(_STRATA, count), xr.Dataset(flat)
    parts = [summary(one_chain.isel(draw=slice(k, None, strata)), (k + 0.5) / strata) for k in range(strata)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
