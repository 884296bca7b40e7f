"""Noise that depends on a table's features, or on the covariates of an image model."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class NoiseByFeature:
    """A factor on the noise's standard deviation, whose log is a sum of piecewise linear functions of some `columns`.

    `knots` and `heights` have one array for each of those columns. A function is flat beyond its knots.
    """

    columns: tuple[int, ...]
    knots: tuple[np.ndarray, ...]
    heights: tuple[np.ndarray, ...]

    def apply(self, x: np.ndarray) -> np.ndarray:
        lines = zip(self.columns, self.knots, self.heights, strict=True)
        return np.exp(sum(np.interp(x[:, at], knots, heights) for at, knots, heights in lines))
