"""What the regressors for images and for tables answer alike, by their family."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis import messages
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.labels import one_spelling
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.inference.stack.noise import NoiseByFeature
from pyrogrove.models.intercepts import MEDIAN, Intercepts
from pyrogrove.models.likelihoods import Gaussian, Likelihood, Ordinal, Survival
from pyrogrove.models.likelihoods.checks import ordered_categories
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.likelihoods.survival_scores import concordance
from pyrogrove.utils.findings import Finding

#: From the draws at some rows, and those rows' positions, to an answer for each row.
Question = Callable[[Summary, np.ndarray], np.ndarray]


def intercepts_for(encoding: Encoding | None, likelihood: Likelihood, y: np.ndarray) -> Intercepts | None:
    """Those of a table's groupings, if it has any, on the scale of this family and its coded outcome."""
    if encoding is None or not encoding.groupings:
        return None
    return Intercepts(tuple(map(len, encoding.groupings.values())), MEDIAN * likelihood.signal_spread(y))


def with_varying_noise(fit: Fit, x: np.ndarray) -> tuple[Fit, NoiseByFeature | None]:
    """Let a Gaussian's noise follow the training rows' features `x`, where its residuals show that it does."""
    if type(family := fit.outcome.likelihood) is not Gaussian or not x.shape[1]:
        return fit, None
    outcome, fitted = fit.outcome, fit.posterior["fitted"]
    errors = outcome.ask(partial(family.errors, y=outcome.coded), fit.summary)
    if (found := NoiseByFeature.fit(x, errors)) is None:
        return fit, None
    factor = fitted.copy(data=np.broadcast_to(found.apply(x).astype(np.float32), fitted.shape).copy())
    return replace(fit, posterior=fit.posterior.assign(noise_factor=factor)), found


def noise_notes(noise: NoiseByFeature | None, names: Any) -> list[Finding]:
    """What the report says of it, given the features' `names`."""
    if noise is None:
        return []
    factors = np.exp(list(map(np.ptp, noise.heights))).tolist()
    return [messages.varying_noise([str(names[at]) for at in noise.columns], factors)]


def class_labels(y: Any, rows: int, link: str = "logit") -> Outcome:
    """A classifier's outcome. It knows no order, and says so if the labels have one."""
    outcome = Outcome.of_classes(y, rows, link)
    if outcome.class_count > 2 and (categories := ordered_categories(y)) is not None:
        warnings.warn(messages.ordered_classes(list(map(str, categories))), stacklevel=4)
    return outcome


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any, **given: Any) -> float:
    """The share of rows that a classifier gets right. `given` are any covariates, which are matched as y is."""
    y, sample_weight, *matched = match_rows(X, y=y, sample_weight=sample_weight, **given)
    predicted = model.predict(X, *matched)
    y = one_spelling(y, "the outcome", model.classes_)
    return float(accuracy_score(y, predicted, sample_weight=sample_weight))


def _of_family(name: str, kind: type) -> Callable[[Any], bool]:
    def check(model: Any) -> bool:
        fitted, asked = model.__sklearn_is_fitted__(), getattr(model, "family", "") == name
        if not (isinstance(model._fit.outcome.likelihood, kind) if fitted else asked):
            raise AttributeError(f"That is for a model with family={name!r}.")
        return True

    return check


class Regressor(RegressorMixin):
    """A subclass says how it reaches the draws at new rows."""

    _fit: Fit
    predict: Callable[..., np.ndarray]

    def _answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        """The answer for each row, from draws in which whatever the row lacks is drawn too."""
        raise NotImplementedError

    @property
    def _family(self) -> Any:
        check_is_fitted(self)
        return self._fit.outcome.likelihood

    def _point(self, mean: Callable[[], np.ndarray], X: Any, covariates: Any) -> np.ndarray:
        if not isinstance(self._family, Survival):
            return mean()
        return self._answer(
            lambda summary, _: self._fit.outcome.quantiles(summary, (0.5,))[:, 0], X, covariates
        )

    def _interval(self, X: Any, covariates: Any, level: float) -> np.ndarray:
        ends = self._answer(lambda summary, _: self._fit.outcome.interval(summary, level), X, covariates)
        return self._family.named(ends) if isinstance(self._family, Ordinal) else ends

    def _score(self, X: Any, y: Any, sample_weight: Any, **given: Any) -> float:
        y, sample_weight, *matched = match_rows(X, y=y, sample_weight=sample_weight, **given)
        predicted = self.predict(X, *matched)
        if isinstance(family := self._family, Survival):
            return concordance(family.read(y, len(predicted)), predicted, sample_weight)
        y = (
            family.scored(one_spelling(y, "the outcome", family.labels or ()))
            if isinstance(family, Ordinal)
            else y
        )
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def _log_scores(self, X: Any, observed: np.ndarray, covariates: Any = None) -> np.ndarray:
        """The log predictive density of each row's outcome, given as the family's `read` gives it."""

        def of_mixture(summary: Summary, rows: np.ndarray) -> np.ndarray:
            each = replace(self._fit.outcome, observed=observed[rows]).log_density(summary)
            return special.logsumexp(each, axis=0, b=1 / len(each))

        return self._answer(of_mixture, X, covariates)

    def _adding_up(self, why: Explanation, predict: Callable[[], np.ndarray]) -> Explanation:
        """The parts of the draws' mean median time, scaled so that they add up to the predicted median."""
        if not isinstance(self._family, Survival):
            return why
        factor = predict() / (why.baseline + why.maps.reshape(len(why.maps), -1).sum(1) + why.covariates)
        parts = {name: getattr(why, name) for name in ("baseline", "maps", "maps_sd", "covariates")}
        return replace(why, **{name: (x.T * factor.astype(x.dtype)).T for name, x in parts.items()})

    @property
    def levels_(self) -> np.ndarray:
        """An ordinal outcome's levels, in their order, which is that of `predict_proba`'s columns."""
        _of_family("ordinal", Ordinal)(self)
        return self._family.named(np.array(self._family.levels))

    @available_if(_of_family("ordinal", Ordinal))
    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """For an ordinal outcome, the posterior probability of each of `levels_`, (rows, levels)."""
        probabilities = self._family.probabilities
        return self._answer(lambda summary, _: self._fit.outcome.ask(probabilities, summary), X, covariates)

    @available_if(_of_family("survival", Survival))
    def predict_survival(self, X: Any, times: Any, covariates: Any = None) -> np.ndarray:
        """For survival, the posterior probability of no event up to each of the `times`, (rows, times)."""
        if np.asarray(times).dtype.kind in "mM":
            raise ValueError(
                "`times` are dates or durations. Give numbers, in the unit of the training times."
            )
        family, times = self._family, np.atleast_1d(np.asarray(times, dtype=float))
        if times.ndim > 1 or not times.size or not (times >= 0).all():
            raise ValueError("`times` must be a list of times, none of them negative or missing.")

        def curves(summary: Summary, _: np.ndarray) -> np.ndarray:
            return self._fit.outcome.ask(lambda *draws: family.surviving(*draws, times), summary)

        return self._answer(curves, X, covariates)
