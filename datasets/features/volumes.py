"""Lesion volume as covariates that can follow any smooth, rising function of it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS

#: The first is the volume below which its logarithm is flattened, and the others end the pieces.
_QUANTILES = (0.02, 0.25, 0.5, 0.7, 0.87, 0.98)
#: The prior standard deviation of each piece's effect, relative to a covariate's. Together the pieces can
#: explain all of the outcome's variance.
_PIECE_SD = 0.4


@dataclass(frozen=True)
class VolumeTerms:
    """The volume, its square root, and the pieces of a linear spline in its logarithm.

    The volume is that of a subject's image number `layer`. Models of formats 1 and 2 have no `knots`.
    """

    knots: tuple[float, ...] = ()
    layer: int = 0

    @classmethod
    def of(cls, volumes: np.ndarray, layer: int) -> "VolumeTerms":
        """Place the knots. Each pools several lesions and has two digits, so that none is a patient's own volume."""
        if len(ordered := np.sort(volumes[volumes > 0])) < MIN_POOLED_ROWS:
            return cls((), layer)
        means = np.convolve(ordered, np.full(MIN_POOLED_ROWS, 1 / MIN_POOLED_ROWS), "valid")
        return cls(tuple(sorted({float(f"{x:.2g}") for x in np.quantile(means, _QUANTILES)})), layer)

    @property
    def names(self) -> list[str]:
        pieces = (f"log of lesion volume, piece {at}" for at in range(1, len(self.knots)))
        return ["lesion volume", "root of lesion volume", *pieces]

    @property
    def prior_sd(self) -> np.ndarray:
        """The prior standard deviation of each term's effect, relative to that of an ordinary covariate."""
        return np.where(np.arange(len(self.names)) < 2, 1, _PIECE_SD)

    def apply(self, volumes: np.ndarray) -> np.ndarray:
        """Return the terms for these volumes, of shape (rows, terms)."""
        pieces = (np.log(volumes.clip(*ends) + self.knots[0]) for ends in pairwise([0, *self.knots[1:]]))
        return np.column_stack([volumes, np.sqrt(volumes), *pieces])
