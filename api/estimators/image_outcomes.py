"""Image estimators by their outcome: a number or a class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.estimators.image_model import ImageModel
from pyrogrove.estimators.outcomes import Question, Regressor, accuracy, class_labels
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.outcome import Outcome, Summary


def _posterior_mean(summary: Summary, rows: np.ndarray) -> np.ndarray:
    return summary["fitted"].mean(0, dtype=float)


@dataclass(eq=False, repr=False, kw_only=True)
class ImageRegressor(Regressor, ImageModel):
    """Predictions and intervals for a numeric outcome."""

    family: str | Likelihood = "auto"

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        return Outcome.of_numbers(y, rows, self.family)

    def _answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        return self._predict_with(question, X, covariates, widen=True)

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The posterior mean of each image's outcome; for survival, the median time."""
        return self._point(lambda: self._predict_with(_posterior_mean, X, covariates), X, covariates)

    def predict_interval(self, X: Any, covariates: Any = None, *, level: float = 0.9) -> np.ndarray:
        """Central intervals (n, 2) for a new observation of each image's outcome."""
        return self._interval(X, covariates, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """R², as 1 - SSE / SST; for survival, the concordance."""
        return self._score(X, y, sample_weight, covariates=covariates)

    def explain(self, X: Any, covariates: Any = None, *, label: Any = None) -> Explanation:
        """For each image, a map of what its voxels add to its prediction, with the posterior deviation.

        The baseline is the prediction for the mean training image, or for lesion maps an empty one, at the mean
        covariates and at new levels of any random effects. Where the model is adjusted for lesion volume, a map holds
        that fixed, and what the volume adds is among the `covariates`.
        """
        return self._adding_up(
            super().explain(X, covariates, label=label), lambda: self.predict(X, covariates)
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(ClassifierMixin, ImageModel):
    """Probabilities and labels for two or more classes."""

    link: str = "logit"

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        return class_labels(y, rows, self.link)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        assert self._fit.outcome.classes is not None
        return self._fit.outcome.classes

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The posterior probability of each class, (n, classes)."""
        probability = self._predict_with(_posterior_mean, X, covariates)
        return probability / probability.sum(1, keepdims=True)  # the draws are in single precision

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """The most probable class of each image."""
        best = self.predict_proba(X, covariates).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """The share of images classed correctly."""
        return accuracy(self, X, y, sample_weight, covariates=covariates)
