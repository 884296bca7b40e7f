"""Table estimators by their outcome: a number or a class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.outcomes import (
    Question,
    Regressor,
    accuracy,
    class_labels,
    noise_notes,
    with_varying_noise,
)
from pyrogrove.estimators.tabular import TabularEstimator
from pyrogrove.inference.stack.noise import NoiseByFeature
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.likelihoods.outcome import BY_ROW, Outcome, Summary
from pyrogrove.utils.findings import Finding

_MIXTURE_SIZE = 4000  # draws that stand for a row with an unknown cell


class TabularRegressor(Regressor, TabularEstimator):
    """Predictions and intervals for a numeric outcome."""

    _noise_by_feature: NoiseByFeature | None

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        self._mixture_size, self._noise_by_feature = _MIXTURE_SIZE, None
        return self._outcome_of(y, rows)

    def _outcome_of(self, y: Any, rows: int) -> Outcome:
        return Outcome.of_numbers(y, rows, Gaussian())

    def _answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        if covariates is not None:
            raise ValueError("Only image estimators take `covariates`; add them to X as columns.")
        parts, first, size = [], 0, self._mixture_size
        for starts, weights, draws in self._in_blocks(X, rare_gaps=True):
            count, rows = len(draws["fitted"]), first + np.arange(len(starts))
            if type(self._family) is Gaussian:
                draws = {
                    **draws,
                    "noise": np.broadcast_to(draws["noise"].reshape(count, -1), draws["fitted"].shape),
                }
            by_row = {*BY_ROW, *["noise"] * (type(self._family) is Gaussian)}
            found = question({name: x[:, starts] if name in by_row else x for name, x in draws.items()}, rows)
            counts = np.diff(starts, append=len(weights))
            for row in np.flatnonzero(counts > 1):  # an unknown cell: mix its scenarios, by their shares
                edges = weights[starts[row] :][: counts[row] - 1].cumsum()
                scenario = starts[row] + np.searchsorted(edges, (np.arange(size) + 0.5) / size)
                pick = np.arange(size) % count
                mixed = {
                    name: x[pick, scenario, None] if name in by_row else x[pick] for name, x in draws.items()
                }
                found[row] = question(mixed, rows[[row]])[0]
            parts.append(found)
            first += len(starts)
        return np.concatenate(parts)

    def _summary(self, x: np.ndarray, excess: np.ndarray) -> Summary:
        """Far outside its training range, each deviation of a feature may move a Gaussian by a deviation of its own."""
        draws = self._draws(x)
        if type(self._family) is not Gaussian:
            return draws
        noise = draws["noise"].reshape(len(draws["noise"]), -1)
        if self._noise_by_feature is not None:
            noise = noise * self._noise_by_feature.apply(x)
        return {
            **self._fit.outcome.unwarped({**draws, "noise": noise}),
            "noise": np.hypot(noise, self._fit.outcome.scale * excess) if excess.any() else noise,
        }

    def predict(self, X: Any) -> np.ndarray:
        """The posterior mean of each row's outcome; for survival, the median time.

        A data frame's columns may come in any order.
        """
        return self._point(lambda: self._posterior_mean(X), X, None)

    def predict_interval(self, X: Any, *, level: float = 0.9) -> np.ndarray:
        """Central intervals, (rows, 2), that hold a new observation with probability `level`."""
        return self._interval(X, None, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², as 1 - SSE / SST; for survival, the concordance."""
        return self._score(X, y, sample_weight)

    def explain(self, X: Any, *, label: Any = None) -> Explanation:
        """For each row, what each feature adds to its prediction (its Shapley value), with the posterior deviation.

        The baseline is the prediction for a row of training medians and commonest levels, and of new levels of any
        random effects.
        """
        return self._adding_up(super().explain(X, label=label), lambda: self.predict(X))


@dataclass(eq=False, repr=False, kw_only=True)
class FamilyRegressor(TabularRegressor):
    """One that takes any family, and lets a Gaussian's noise follow the features."""

    family: str | Likelihood = "auto"

    def _outcome_of(self, y: Any, rows: int) -> Outcome:
        return Outcome.of_numbers(y, rows, self.family)

    @property
    def _noise_may_vary(self) -> bool:
        return True

    def _refined(self, fit: Fit, x: np.ndarray) -> Fit:
        if self._noise_may_vary:
            fit, self._noise_by_feature = with_varying_noise(fit, x[:, self._encoding.features])
        return fit

    def _described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        inputs, notes = super()._described_inputs()
        return inputs, (*notes, *noise_notes(self._noise_by_feature, self._encoding.names))


class TabularClassifier(ClassifierMixin, TabularEstimator):
    """Probabilities and labels for two or more classes."""

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        outcome = class_labels(y, rows)
        assert outcome.classes is not None
        self.classes_ = outcome.classes
        return outcome

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each of `classes_`, (rows, classes)."""
        return self._posterior_mean(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows classed correctly."""
        return accuracy(self, X, y, sample_weight)
