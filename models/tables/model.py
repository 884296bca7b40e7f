"""The one form in which every fitted model of a table predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import special

from pyrogrove.models.likelihoods import Bernoulli, Likelihood
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.likelihoods.regression import as_latent
from pyrogrove.models.tables.terms import TermDraws
from pyrogrove.utils.torch_defaults import torch_defaults

PROBIT = Bernoulli("probit")


class Prediction(NamedTuple):
    """Draws of the `predictor`, (draws, rows, outputs), and each row's `noise_factor` if the noise varies."""

    predictor: np.ndarray
    noise_factor: np.ndarray | None = None


class Stage(Protocol):
    """Fitted trees or networks."""

    def predict(self, x: np.ndarray) -> Prediction:
        """Predict at encoded rows, without any random intercepts."""
        ...


@dataclass(frozen=True)
class TableModel:
    """Posterior draws of a model of a table.

    Each of the `stages` gives a predictor, and its `terms` add the random intercepts and the family's parameters.
    There is one stage, unless trees fit several classes `against_rest`, each with a probit link.
    """

    outcome: Outcome
    stages: tuple[Stage, ...]
    terms: tuple[TermDraws, ...]
    against_rest: bool = False

    @property
    def stage_likelihood(self) -> Likelihood:
        """The likelihood under which each stage was fitted."""
        return PROBIT if self.against_rest else self.outcome.likelihood

    def draws(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Give the draws at encoded rows, as `Outcome.summarise` names them."""
        return self.summarise([stage.predict(x) for stage in self.stages], x)

    @torch_defaults()
    def summarise(self, predictions: Sequence[Prediction], x: np.ndarray) -> dict[str, np.ndarray]:
        """Give the same as `draws`, when each stage's prediction at these rows is known already."""
        pairs = zip(predictions, self.terms, strict=True)
        predictor = np.concatenate([own.predictor + terms.added(x) for own, terms in pairs], axis=-1)
        if self.against_rest:
            return {"fitted": class_probabilities(predictor)}
        latent = as_latent(self.outcome.likelihood, self.terms[0].sites)
        summary = self.outcome.summarise(torch.from_numpy(predictor.astype(float, copy=False)), latent)
        if predictions[0].noise_factor is not None:
            summary["noise"] = summary["noise"][:, None] * predictions[0].noise_factor
        return summary

    def groups(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """Give the groupings' standard deviations, their levels' intercepts and the residual variance.

        With several stages, a standard deviation is the root mean square over them.
        """
        likelihood = self.stage_likelihood
        return (
            np.sqrt(np.mean([terms.group_sds**2 for terms in self.terms], axis=0)),
            np.concatenate([terms.values for terms in self.terms], axis=1),
            likelihood.residual_variance(as_latent(likelihood, self.terms[0].sites)),
        )


def class_probabilities(probits: np.ndarray) -> np.ndarray:
    """Turn the probit of the second of two classes, or of each class against the rest, into probabilities."""
    if probits.shape[-1] == 1:
        probits = np.concatenate([-probits, probits], axis=-1)
    return special.softmax(special.log_ndtr(probits.astype(float, copy=False)), axis=-1)
