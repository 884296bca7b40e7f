"""What a table's model has beside its predictor: the family's sites, and random intercepts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Likelihood


@dataclass(frozen=True)
class TermDraws:
    """Draws of the family's `sites`, laid end to end, and of any random `intercepts`.

    `values` (draws, outputs, slots) are the intercepts, and `group_sds` (draws, groupings) their standard deviations.
    """

    sites: np.ndarray
    intercepts: Intercepts | None
    values: np.ndarray
    group_sds: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["TermDraws"]) -> "TermDraws":
        """Return the draws of all `parts`, in order."""
        each = ((part.sites, part.values, part.group_sds) for part in parts)
        sites, values, group_sds = map(np.concatenate, zip(*each, strict=True))
        return cls(sites, parts[0].intercepts, values, group_sds)

    @classmethod
    def prior(
        cls, likelihood: Likelihood, intercepts: Intercepts | None, draws: int, rng: np.random.Generator
    ) -> "TermDraws":
        """Draw from the prior."""
        sites = rng.standard_normal((draws, likelihood.site_count))
        if intercepts is None:
            return cls(sites, None, np.zeros((draws, 1, 0)), np.zeros((draws, 0)))
        group_sds = intercepts.median * np.exp(rng.standard_normal((draws, len(intercepts.levels))))
        values = rng.standard_normal((draws, likelihood.outputs, intercepts.slots))
        return cls(sites, intercepts, values * group_sds[:, None, intercepts.owners], group_sds)

    def with_even_new_levels(self) -> "TermDraws":
        """Give the slots of new levels evenly spaced quantiles in the place of their random draws."""
        if self.intercepts is None:
            return self
        values, quantiles = self.values.copy(), self.intercepts.new_level_quantiles(*self.values.shape[:2])
        values[..., self.intercepts.new] = self.group_sds[:, None] * quantiles
        return replace(self, values=values)

    def mean_added(self, x: np.ndarray) -> np.ndarray | float:
        """Return the first output's mean of `added`, (rows,)."""
        return 0.0 if self.intercepts is None else self.values[:, 0].mean(0)[self.intercepts.places(x)].sum(0)

    def added(self, x: np.ndarray) -> np.ndarray | float:
        """Return what the intercepts add to encoded rows, (draws, rows, outputs)."""
        if self.intercepts is None:
            return 0.0
        return self.values[..., self.intercepts.places(x)].sum(2).swapaxes(1, 2)
