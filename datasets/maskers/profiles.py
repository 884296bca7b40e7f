"""The masker of several curves a subject, such as the profiles of measures along white matter tracts."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pyrogrove.datasets.maskers.arrays import ArrayMasker
from pyrogrove.datasets.maskers.base import View, pairs_within
from pyrogrove.datasets.maskers.sources import BLOCK, Source

#: Correlation falls at least so many times faster across curves than along them, and at most so many in a picture.
_CURVES, _PICTURE = 20, 4
_UNRELATED, _RELATED = 0.01, 0.2  # correlations of neighbours
_FEWEST_NODES, _MOST_CURVES = 8, 1000
_FEWEST_SUBJECTS, _ENOUGH_SUBJECTS = 5, 200
_MEASURES = 4  # so short an axis may list measures that are nearly the same, such as two diffusivities


@dataclass(frozen=True, eq=False)
class ProfileMasker(ArrayMasker):
    """The last axis of `shape` holds the nodes along a curve, and the other axes only number the curves.

    No node is near any node of another curve.
    """

    peak_unit: ClassVar[str] = "as positions in the array, of the curve and then of the node"

    def holds_curves(self, images: int) -> bool:
        return True

    def positions(self) -> np.ndarray:
        return super().positions()[:, -1:]

    def neighbours(self, mask: np.ndarray, *, corners: bool = False) -> np.ndarray:
        first = np.arange(mask.size).reshape(mask.shape)[..., :-1].ravel()
        return pairs_within(np.stack([first, first + 1]), mask)

    def distances(self, mask: np.ndarray, voxel: int) -> np.ndarray:
        curves = self.unit_groups(mask)
        return np.where(curves == curves[voxel], super().distances(mask, voxel), np.inf)

    def unit_groups(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask) // self.shape[-1]

    def prior_layout(self, mask: np.ndarray) -> dict[str, Any]:
        return {"curves": True}

    def view(self) -> View:
        return "profiles"

    @property
    def noun(self) -> tuple[str, str]:
        return "node", "nodes"

    def peaks(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        names = ["peak_measure", "peak_curve", "peak_node"][-mask.ndim :]
        return dict(zip(names, np.nonzero(mask), strict=True))


def shows_curves(source: Source) -> bool:
    """Return whether values are far more alike along the last axis than across it, or go missing by whole lines."""
    *leading, nodes = source.grid.shape
    if not (
        1 < math.prod(leading) <= _MOST_CURVES and nodes >= _FEWEST_NODES and len(source) >= _FEWEST_SUBJECTS
    ):
        return False
    scores = _z_scores(source)
    axes = [axis for axis, length in enumerate(leading, 1) if length > min(_MEASURES, max(leading) - 1)]
    along = _autocorrelation(scores, -1)
    across = max(_autocorrelation(scores, axis) for axis in axes)
    if along**_CURVES > max(across, _UNRELATED):
        return True
    return across < max(along**_PICTURE, _RELATED) and _lacks_whole_lines(source)


def _z_scores(source: Source) -> np.ndarray:
    """Return the first subjects' values, standardised at each place. They are NaN where missing or constant."""
    count = min(max(BLOCK // source.grid.size, _FEWEST_SUBJECTS), _ENOUGH_SUBJECTS)
    values = np.array(list(itertools.islice(itertools.chain.from_iterable(source.blocks()), count)), float)
    seen = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        values = np.where(seen, values - values.sum(0, where=seen) / seen.sum(0), np.nan)
        values /= np.sqrt(np.square(values).sum(0, where=seen) / seen.sum(0))
    return values.reshape(-1, *source.grid.shape)


def _autocorrelation(scores: np.ndarray, axis: int) -> float:
    """Return the mean correlation over subjects of neighbours along an axis, or zero if that is negative."""
    lined = np.moveaxis(scores, axis, 0)
    products = lined[1:] * lined[:-1]
    return float(np.clip(np.nansum(products) / max(np.isfinite(products).sum(), 1), 0, 1))


def _lacks_whole_lines(source: Source) -> bool:
    """Return whether a subject lacks a line along the last axis, and no line has a gap between two values."""
    lacking = np.zeros(source.grid.size // source.grid.shape[-1], int)
    held = lacking > 0
    for block in source.blocks():
        seen = np.isfinite(block).reshape(len(block), len(lacking), -1)
        if (np.count_nonzero(np.diff(seen, prepend=False, append=False), axis=-1) > 2).any():
            return False
        lines = seen.any(-1)
        lacking += (~lines[lines.any(1)]).sum(0)
        held |= lines.any(0)
    return bool(lacking[held].any())
