"""Table models with any family or with random intercepts: their tasks for the trees, and their draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from pyrogrove.inference.trees.forests import Task, class_probabilities, tree_tasks
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models.intercepts import MEDIAN, Intercepts
from pyrogrove.models.likelihoods import Bernoulli, Likelihood
from pyrogrove.models.likelihoods.compiled import compiled_family
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.likelihoods.regression import as_latent
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.torch_defaults import torch_defaults

_PROBIT = Bernoulli("probit")


def mixed_tasks(outcome: Outcome, levels: tuple[int, ...], **prior: Any) -> list[Task]:
    """As `tree_tasks`, under the outcome's own family, and with intercepts for groupings of so many `levels`."""

    def task(likelihood: Likelihood, y: np.ndarray, offset: float = 0.0) -> Task:
        spread = likelihood.signal_spread(y)
        intercepts = Intercepts(levels, MEDIAN * spread) if levels else None
        return BayesianTrees(
            scale=spread, offset=offset, likelihood=likelihood, intercepts=intercepts, **prior
        ), y

    if outcome.class_count:
        plain = tree_tasks(np.zeros((0, 0)), outcome.observed, outcome.class_count)
        return [task(_PROBIT, y, model.offset) for model, y in plain]
    if compiled_family(outcome.likelihood) is None:
        raise ValueError(
            "Trees take a family by its name. For a `Likelihood` of your own, use `BNNRegressor`."
        )
    return [task(outcome.likelihood, outcome.coded)]


class Stage(Protocol):
    """Fitted trees or networks."""

    def predictor(self, x: np.ndarray) -> np.ndarray:
        """(draws, rows, outputs) at encoded rows, without the intercepts of its `TermDraws`."""
        ...


@dataclass(frozen=True)
class Mixed:
    """From encoded rows to draws, by one `Stage` and its `terms` a task.

    With `against_rest`, each task is the probit of a class.
    """

    outcome: Outcome
    stages: tuple[Stage, ...]
    terms: tuple[TermDraws, ...]
    against_rest: bool = False

    @property
    def task_likelihood(self) -> Likelihood:
        return _PROBIT if self.against_rest else self.outcome.likelihood

    def draws(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """A `Summary` at new rows."""
        return self.summarise([stage.predictor(x) for stage in self.stages], x)

    @torch_defaults()
    def summarise(self, predictors: Sequence[np.ndarray], x: np.ndarray) -> dict[str, np.ndarray]:
        """`draws`, given each stage's predictor."""
        parts = [own + terms.added(x) for own, terms in zip(predictors, self.terms, strict=True)]
        predictor = np.concatenate(parts, axis=-1, dtype=float)
        if self.against_rest:
            return {"fitted": class_probabilities(predictor)}
        latent = as_latent(self.outcome.likelihood, self.terms[0].sites)
        return self.outcome.summarise(torch.from_numpy(predictor), latent)

    def groups(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """The groupings' deviations, as a root mean square over the tasks; the intercepts; the residual variance."""
        likelihood = self.task_likelihood
        return (
            np.sqrt(np.mean([terms.deviations**2 for terms in self.terms], axis=0)),
            np.concatenate([terms.values for terms in self.terms], axis=1),
            likelihood.residual_variance(as_latent(likelihood, self.terms[0].sites)),
        )
