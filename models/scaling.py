"""Columns of a table, or an outcome, brought to one size."""

from dataclasses import dataclass

import numpy as np

from pyrogrove.models.pooling import pooled


@dataclass(frozen=True)
class Scaling:
    """A shift and a scale for each column, learnt from training rows."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def standard(cls, x: np.ndarray) -> "Scaling":
        """Scale to a mean of 0 and a standard deviation of 1."""
        return cls(np.asarray(x.mean(0)), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0))

    @classmethod
    def min_max(cls, x: np.ndarray) -> "Scaling":
        """Scale to the range from -1 to 1. The ends are those of the pooled values, so they reveal no single row."""
        x = pooled(x)
        half = np.ptp(x, axis=0) / 2
        return cls(np.asarray(x.min(0) + half), np.where(half > 0, half, 1.0))

    def leaving(self, first: int) -> "Scaling":
        """Return this scaling, changed so that it leaves the columns from `first` on as they are."""
        scaled = np.arange(len(self.centre)) < first
        return Scaling(np.where(scaled, self.centre, 0.0), np.where(scaled, self.spread, 1.0))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return scaled values, rounded to float32 so that not even their last bits depend on the units."""
        return np.clip((x - self.centre) / self.spread, -1e30, 1e30).astype(np.float32).astype(float)

    def undo(self, z: np.ndarray) -> np.ndarray:
        """Return values in their own units."""
        return self.centre + self.spread * z
