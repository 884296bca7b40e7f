"""What every estimator offers once it is fitted, and what regressors and classifiers add to that."""

import os
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis import messages
from pyrogrove.analysis.evaluation import Evaluation
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.posterior.diagnostics import diagnose, sampling_problems
from pyrogrove.analysis.posterior.inference_data import to_inference_data
from pyrogrove.analysis.report.subject import Request
from pyrogrove.analysis.selection.fdr import check_fdr
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.features.labels import unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.studies.study import Study
from pyrogrove.models.likelihoods.checks import ordered_categories
from pyrogrove.models.likelihoods.outcome import FAMILIES, Outcome, central
from pyrogrove.posteriors.base import Options, Posterior
from pyrogrove.posteriors.evaluation import evaluate
from pyrogrove.storage.estimators import write_estimator
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from pyrogrove.analysis.report.verdict import Verdict


class FittedAttribute:
    """An attribute that is read from the posterior. Like scikit-learn's, it is absent where a fit has no value.

    Unlike a property it can be assigned, as scikit-learn's `validate_data` does, and that holds until the next fit.
    """

    def __init__(self, path: str, doc: str) -> None:
        self.path, self.__doc__ = path, doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        value = attrgetter(self.path)(estimator.posterior_)
        if value is None:
            raise AttributeError(f"This {owner.__name__} was fitted without `{self.name}`.")
        return value


class BayesianEstimator(BaseEstimator):
    """A scikit-learn estimator whose fit is a posterior, which holds its masker and its model."""

    random_state: Any
    _posterior: Posterior

    masker_ = FittedAttribute("masker", "What was learnt about the inputs, by which new rows are read.")
    model_ = FittedAttribute("model", "The fitted model.")
    n_features_in_ = FittedAttribute("masker.n_features", "The number of columns of the training X.")
    feature_names_in_ = FittedAttribute("masker.feature_names", "The names of the columns of the training X.")

    @property
    def posterior_(self) -> Any:
        """The posterior, which answers under the estimator's present `device`, `n_jobs` and input settings."""
        check_is_fitted(self)
        options = {name: self._setting(name, default) for name, default in Options._field_defaults.items()}
        return self._posterior.with_options(Options(**options))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def _setting(self, name: str, default: Any = None) -> Any:
        """Give a parameter that only some estimators take. An attribute that a user has added is not one."""
        return getattr(self, name) if self._takes(name) else default

    def _takes(self, name: str) -> bool:
        return name in getattr(self, "__dataclass_fields__", ())

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        """Check y, and choose its likelihood."""
        raise NotImplementedError

    def _draw_seed(self) -> int:
        """Give the seed of one fit. Without a `random_state` it is fresh entropy, never numpy's global state."""
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return int(np.random.default_rng(self.random_state).integers(2**31))

    def _keep(self, posterior: Posterior, caveats: tuple[Finding, ...], of_split: bool = False) -> None:
        """End a fit. Its result is this one attribute, so that no failure can leave a mixture of two fits.

        The fit `of_split` had a goal of its own, so it is not judged by the convergence of everything else.
        """
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), FittedAttribute):
                delattr(self, name)
        self._posterior = posterior
        for caveat in caveats:
            warn(caveat)
        if (
            problems := sampling_problems(posterior.fit)
            if of_split
            else diagnose(posterior.fit).attrs["problems"]
        ):
            warn(messages.fit_problems(problems), ConvergenceWarning)

    def predict_draws(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Give each posterior draw's expected outcomes or class probabilities, without the outcome's own noise.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_draws, n_rows) or (n_draws, n_rows, n_classes)
            The draws of one chain after another.
        """
        return self.posterior_.expected_draws(X, covariates)

    def explain(self, X: Any, covariates: Any = None, *, label: Any = None) -> Explanation:
        """Split each row's prediction into what each voxel or feature adds, with posterior standard deviations.

        For images, the baseline is the prediction for the mean training image, or for lesion maps an empty one, at the
        mean covariates. If the model adjusts for lesion volume, a map holds that fixed, and what the volume adds is
        among the explanation's `covariates`. For tables, the contributions are Shapley values, and the baseline is a
        row of training medians and commonest levels. Any random effects are at new levels.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.
        label : class label, default=None
            The class whose probability a classifier explains. None takes the second of two classes, or each row's
            most probable among more.

        Returns
        -------
        Explanation
            The contributions, which add up with the baseline to the prediction.
        """
        return self.posterior_.explain(X, covariates, label)

    def evaluate(
        self,
        X: Any,
        y: Any,
        covariates: Any = None,
        *,
        groups: Any = None,
        by: Any = None,
        level: float = 0.9,
    ) -> Evaluation:
        """Score the model on a second cohort, check its calibration, and compare that cohort with the training set.

        Nothing is refitted, the images are read once, and the model does not need its private part.

        Parameters
        ----------
        X : images or table
            The cohort, in any form that `fit` takes. A data frame may have further columns, for `groups` and `by`.
        y : array-like of shape (n_rows,)
            The outcomes, in the form that `fit` takes. Rows without one are left out, with a warning.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.
        groups : str or array-like of shape (n_rows,), default=None
            Each row's site, family or person, or the name of that column. The confidence intervals take the groups,
            and not the rows, as independent. None takes participants' ids, if they repeat.
        by : str, list of str, array-like or data frame, default=None
            The subgroups that the report scores: the names of columns, or each row's values. None takes the first six
            of the model's categorical covariates or features.
        level : float, default=0.9
            The level of the predictive intervals, and of all confidence intervals.

        Returns
        -------
        Evaluation
            The predictions, with their `scores`, `intervals`, `calibration`, `shift`, `plot` and `report`.
        """
        named = isinstance(self._setting("family", "gaussian"), str)
        return evaluate(self.posterior_, type(self).__name__, named, (X, y, covariates, groups), by, level)

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False, prior: bool = False
    ) -> Any:
        """Give the posterior, the sampler's statistics and the observed outcome `y` as ArviZ data.

        A model that was loaded without its private part has no variable with a value for each row.

        Parameters
        ----------
        log_likelihood : bool, default=False
            Whether to add the pointwise log-likelihood, which `arviz.loo` and `arviz.compare` need.
        posterior_predictive : bool, default=False
            Whether to add replicated outcomes. The same fit always gives the same ones.
        prior : bool, default=False
            Whether to add draws from the prior.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first under ArviZ 0.23, and the second under 1.x.
        """
        return to_inference_data(
            self.posterior_.fit,
            np.random.default_rng(0),
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
            prior=self.posterior_.prior if prior else None,
        )

    def diagnostics(self) -> pd.DataFrame:
        """Give the R-hat and the effective sample size of each quantity that the model identifies.

        Returns
        -------
        pandas.DataFrame
            One row for each quantity, whose column `ok` says whether it has converged. `.attrs["problems"]` says in
            words what to try. Each problem is a `pyrogrove.analysis.Finding`, with a `kind` and its `facts`.
        """
        return diagnose(self.posterior_.fit)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        fdr: float = 0.05,
        level: float | None = None,
        atlas: Any = None,
        study: Study | None = None,
        validation: CrossValidation | None = None,
        stability: Selection | None = None,
        permutation: PermutationTest | None = None,
        background: Any = "auto",
    ) -> Path:
        """Write one self-contained HTML file that opens with the verdict in plain words, and ends with the methods.

        The report names no participant and plots rows in groups, except that a survival curve steps at each event.

        Parameters
        ----------
        path : path
            The file to write.
        fdr : float, default=0.05
            The Bayesian false discovery rate: the largest expected proportion of false discoveries.
        level : float, default=None
            The level of all intervals. None takes that of `validation`, or else 0.9.
        atlas : image, path or nilearn atlas, default=None
            An atlas by which regions are named and their effects are given, as for `Selection.table`.
        study : Study, default=None
            The result of `read_study`, for the names of the columns and the rows that were left out.
        validation : CrossValidation, default=None
            The result of `cross_validate` on the same data. Without it, predictive skill is estimated by
            leave-one-out where that is reliable, and is otherwise left open.
        stability : Stability, default=None
            The result of `stability_selection` on the same data.
        permutation : PermutationTest, default=None
            The result of `permutation_test` on the same data.
        background : "auto", image, path or None, default="auto"
            The anatomy under the maps, as for `Selection.plot`.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        check_is_fitted(self)
        target = check_writable(path)
        if level is None:
            level = validation.level if validation else 0.9
        if validation and validation.level != level:
            raise ValueError(
                f"`validation` has intervals at the level {validation.level:g}, so the report must too."
            )
        self._write_report(target, fdr, level, atlas, background, study, validation, stability, permutation)
        return target

    def _write_report(
        self, path: Path, fdr: float, level: float, atlas: Any, *details: Any
    ) -> "list[Verdict]":
        check_fdr(fdr)
        central(level)
        request = Request(fdr, level, None if atlas is None else read_atlas(atlas), *details)
        return self.posterior_.write_report(path, type(self).__name__, self.get_params(deep=False), request)

    def save(self, path: str | os.PathLike[str], *, private: str | os.PathLike[str] | None = None) -> Path:
        """Write the fitted model, which can be shared, and its private part, which is about single participants.

        Both files are written or neither is. They are netCDF files, which `pyrogrove.load` and ArviZ open.

        Parameters
        ----------
        path : path
            The model's file, such as "model.nc".
        private : path, default=None
            The file of the private part. None takes "model.private.nc" beside the model.

        Returns
        -------
        pathlib.Path
            The model's file.
        """
        check_is_fitted(self)
        return write_estimator(self, Path(path), None if private is None else Path(private))


def _family_has(method: str) -> Callable[[Any], bool]:
    """Offer a method where the fitted family, or before the fit the named one, has what it needs."""

    def check(model: Any) -> bool:
        if model.__sklearn_is_fitted__():
            family = model.posterior_.outcome.likelihood
        else:
            family = FAMILIES.get(str(model._setting("family")))
        if not hasattr(family, method):
            names = " or ".join(repr(name) for name, own in FAMILIES.items() if hasattr(own, method))
            raise AttributeError(f"That is for a model with family={names}.")
        return True

    return check


class Regressor(RegressorMixin, BayesianEstimator):
    """An estimator of a numeric outcome, whose family decides what a prediction and a score are."""

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        return Outcome.of_numbers(y, rows, self._setting("family", "gaussian"))

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Predict each row's outcome.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_rows,)
            The posterior mean of the outcome, or for survival the median time.
        """
        return self.posterior_.predict(X, covariates)

    def predict_interval(self, X: Any, covariates: Any = None, *, level: float = 0.9) -> np.ndarray:
        """Give a central posterior predictive interval for a new observation of each row's outcome.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.
        level : float, default=0.9
            The probability that the interval holds the outcome.

        Returns
        -------
        array of shape (n_rows, 2)
            The lower and the upper end.
        """
        return self.posterior_.interval(X, covariates, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Score the predictions for X against the true outcomes.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        y : array-like of shape (n_rows,)
            The true outcomes, in the form that `fit` takes.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        float
            R², as 1 - SSE / SST, or for survival Harrell's concordance index.
        """
        y, sample_weight, covariates = match_rows(X, y=y, sample_weight=sample_weight, covariates=covariates)
        predicted, family = self.predict(X, covariates), self.posterior_.outcome.likelihood
        if family.level_names:
            y = unify_spellings(y, "the outcome", tuple(family.level_names.values()))
        return family.score(y, predicted, sample_weight)

    @property
    def levels_(self) -> np.ndarray:
        """An ordinal outcome's levels, in the order of `predict_proba`'s columns."""
        _family_has("probabilities")(self)
        family = self.posterior_.outcome.likelihood
        return family.named(np.array(list(family.level_names)))

    @available_if(_family_has("probabilities"))
    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Give the posterior probability of each level of an ordinal outcome.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_rows, n_levels)
            The probabilities, in the order of `levels_`.
        """
        return self.posterior_.ask_family(self.posterior_.outcome.likelihood.probabilities, X, covariates)

    @available_if(_family_has("surviving"))
    def predict_survival(self, X: Any, times: Any, covariates: Any = None) -> np.ndarray:
        """Give the posterior survival function of each row.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        times : array-like of shape (n_times,)
            Times in the unit of the training times.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_rows, n_times)
            The probability of no event up to each time.
        """
        if np.asarray(times).dtype.kind in "mM":
            raise ValueError(
                "`times` are dates or durations. Give numbers, in the unit of the training times."
            )
        family, times = self.posterior_.outcome.likelihood, np.atleast_1d(np.asarray(times, dtype=float))
        if times.ndim > 1 or not times.size or not (times >= 0).all():
            raise ValueError("`times` must be a list of times, none of them negative or missing.")
        return self.posterior_.ask_family(lambda *draws: family.surviving(*draws, times), X, covariates)


class Classifier(ClassifierMixin, BayesianEstimator):
    """An estimator of two or more unordered classes."""

    classes_ = FittedAttribute("outcome.classes", "The labels, in the order of `predict_proba`'s columns.")

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        outcome = Outcome.of_classes(y, rows, self._setting("link", "logit"))
        if outcome.class_count > 2 and (categories := ordered_categories(y)) is not None:
            warn(messages.ordered_classes(list(map(str, categories))))
        return outcome

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Give the posterior probability of each class.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self.posterior_.mean(X, covariates)

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        array of shape (n_rows,)
            The most probable label.
        """
        best = self.predict_proba(X, covariates).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, covariates: Any = None) -> float:
        """Score the predicted classes against the true ones.

        Parameters
        ----------
        X : images or table
            New rows, in any form that `fit` takes. A data frame's columns may come in any order.
        y : array-like of shape (n_rows,)
            The true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.
        covariates : data frame or array, default=None
            The covariates of an image estimator, if they are not columns of X.

        Returns
        -------
        float
            The accuracy, which is the proportion of rows that are classed correctly.
        """
        y, sample_weight, covariates = match_rows(X, y=y, sample_weight=sample_weight, covariates=covariates)
        predicted = self.predict(X, covariates)
        y = unify_spellings(y, "the outcome", self.classes_)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
