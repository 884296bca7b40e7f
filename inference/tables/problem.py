"""What every way of fitting a table is given, and what it returns."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pyrogrove.inference.trees.tasks import Task, standardised, tree_tasks
from pyrogrove.models.intercepts import MEDIAN, Intercepts
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.model import PROBIT, TableModel
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.workers import Workers


def intercepts_for(levels: tuple[int, ...], likelihood: Likelihood, y: np.ndarray) -> Intercepts | None:
    """Give groupings of so many `levels` random intercepts, on the scale of this family and its coded outcome."""
    return Intercepts(levels, MEDIAN * likelihood.signal_spread(y)) if levels else None


@dataclass(frozen=True)
class TableProblem:
    """Encoded rows `x` with their `outcome`, and the generator and workers of one fit.

    `source` gives each encoded feature's place among so many input `columns`. After the features, `x` has a column
    for each grouping, whose numbers of levels are `levels`.
    """

    x: np.ndarray
    outcome: Outcome
    source: np.ndarray
    columns: int
    levels: tuple[int, ...]
    rng: np.random.Generator
    workers: Workers

    @property
    def conjugate(self) -> bool:
        """Whether the outcome is normal or a class and has no random effects, so that faster updates apply."""
        return not self.levels and (self.outcome.class_count > 0 or self.outcome.likelihood.is_normal)

    @property
    def y(self) -> np.ndarray:
        """The outcome on the scale on which it is fitted."""
        if self.conjugate:
            return standardised(self.outcome.observed, self.outcome.class_count)
        return self.outcome.coded

    @property
    def scaled_outcome(self) -> Outcome:
        """The outcome with the offset and scale that lead back from `y` to its own units."""
        if self.outcome.class_count or not self.conjugate:
            return self.outcome
        return under_scaling(self.outcome, Scaling.standard(self.outcome.observed))

    @property
    def feature_scaling(self) -> Scaling:
        """The standardisation of the features, which leaves the columns of grouping levels as they are."""
        return Scaling.standard(self.x).leaving(len(self.source))

    def tree_tasks(self, x: np.ndarray, **prior: Any) -> list[Task]:
        """Return the models that trees of this `prior` fit to the rows `x`, each with its outcome."""
        classes = self.outcome.class_count
        if self.conjugate:
            return tree_tasks(x, self.y, classes, **prior)
        if classes:
            probits = tree_tasks(x, self.outcome.observed, classes)
            return [self._task(PROBIT, y, offset=model.offset, **prior) for model, y in probits]
        return [self._task(self.outcome.likelihood, self.y, **prior)]

    def _task(self, likelihood: Likelihood, y: np.ndarray, **prior: Any) -> Task:
        intercepts = intercepts_for(self.levels, likelihood, y)
        scale = likelihood.signal_spread(y)
        return BayesianTrees(scale=scale, likelihood=likelihood, intercepts=intercepts, **prior), y


def under_scaling(outcome: Outcome, scaling: Scaling) -> Outcome:
    """Record that the outcome is fitted under this scaling."""
    return replace(outcome, offset=float(scaling.centre), scale=float(scaling.spread))


PRIOR_DRAWS = 50


class Draws(NamedTuple):
    """A `model`, and the `summary` of its draws at the training rows."""

    model: TableModel
    summary: dict[str, np.ndarray]


@dataclass(frozen=True)
class TableRun:
    """The draws of one fit, with the back end's record. `details` are what this kind of model reports besides."""

    posterior: Draws
    prior: Draws
    chains: int = 1
    stats: xr.Dataset = field(default_factory=xr.Dataset)
    backend: str = "evidence"
    markov: bool = False
    unsettled: tuple[int, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
