"""The neural tree that we recommend, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.pipelines import PipelineEstimator
from pyrogrove.estimators.table_outcomes import FamilyRegressor, TabularClassifier
from pyrogrove.estimators.tabular import GroupedEstimator
from pyrogrove.estimators.tree_selection import SelectingEstimator
from pyrogrove.inference.stack.bands import centred_on, with_learners_errors
from pyrogrove.inference.stack.cross_fitted import WIDTH_P, fit_stack
from pyrogrove.inference.stack.learners import LEARNERS, Recipe
from pyrogrove.inference.stack.mixed import fit_mixed_stack
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.models.likelihoods import Gaussian
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.settings import check_counts


@dataclass(eq=False, repr=False)
class _NeuralTree(GroupedEstimator, SelectingEstimator, PipelineEstimator):
    n_trees: int = 100
    _: KW_ONLY
    sweeps: int = 900
    folds: int = 5

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        check_counts(1, n_trees=self.n_trees, sweeps=self.sweeps)
        check_counts(2, folds=self.folds)
        self._fit_inclusion(x, outcome, rng)
        source = tuple(self._source.tolist())
        recipe = Recipe(outcome.class_count, source, self.n_trees, self.sweeps, self.folds)
        if self._is_mixed(outcome):
            each = replace(recipe, classes=0)
            stacks = [fit_mixed_stack(x, task, each, rng, self._workers) for task in self._tasks(x, outcome)]
            pipelines, terms, feeds, blends = zip(*stacks, strict=True)
            weights = np.mean([blend.weights for blend in blends], axis=0)
            self.learner_weights_ = dict(zip(LEARNERS, weights.tolist(), strict=True))
            mixed = Mixed(outcome, pipelines, terms, bool(outcome.class_count))
            return self._finish_mixed(mixed, feeds, x, rng, WIDTH_P)
        pipeline, feed, blend = fit_stack(x, outcome.observed, recipe, rng, self._workers)
        self.learner_weights_ = dict(zip(LEARNERS, blend.weights.tolist(), strict=True))
        return self._finish(pipeline, feed, outcome, rng, WIDTH_P)

    def _expected(self, x: np.ndarray) -> np.ndarray:
        """With the learners' errors. Through a link those would move the mean, which has been calibrated."""
        outcome = self._fit.outcome
        draws = outcome.unwarped(with_learners_errors(self._fitted_pipeline).draws(x))["fitted"]
        linear = type(outcome.likelihood) is Gaussian and outcome.warp is None
        return draws if linear else centred_on(draws, super()._expected(x).mean(0))


@dataclass(eq=False, repr=False, kw_only=True)
class BNTRegressor(FamilyRegressor, _NeuralTree):
    """A Bayesian neural tree for a numeric outcome, meant to be used at its defaults.

    Two kinds of BART, extremely randomised trees and a Gaussian process each predict every training row
    without having seen it. Those predictions are blended, and Bayesian networks, averaged over their width,
    learn from them and from the features what the blend still gets wrong. Intervals rest on out-of-fold
    errors, and are wider where the learners disagree. Draws of the expected outcome, and so bands and the
    deviations of explanations, carry the uncertainty of the learners and of the networks.

    The `fitted` values in `to_arviz()` are out-of-fold for the learners and in-sample for the blend and the
    networks, which have few parameters.

    Parameters
    ----------
    n_trees
        The trees in the deep BART; the sparse one has half as many.
    sweeps
        The length of each BART chain. Time grows in proportion, and accuracy a little.
    folds
        The folds of the cross-fitting, and the number of chains then fitted to all rows.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    family
        "auto" chooses from the training outcome, and keeps results in its units. Or "gaussian", "student_t",
        "ordinal", "poisson", "negative_binomial" or "survival".
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    learner_weights_
        Each learner's weight in the blend, by name.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNTRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = 2 * X[:, 0] + 3 * X[:, 1] ** 2 + 0.2 * rng.standard_normal(150)
    >>> model = BNTRegressor(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_interval(X[100:], level=0.9).shape
    (50, 2)
    >>> model.select(fdr=0.05).mask.tolist()
    [True, True, False, False]
    """


class BNTClassifier(TabularClassifier, _NeuralTree):
    """A Bayesian neural tree for two or more classes, meant to be used at its defaults.

    It is built as `BNTRegressor` is. The learners are blended on the scale of log odds, which calibrates the
    probabilities out of fold.

    Parameters
    ----------
    n_trees
        The trees in the deep BART; the sparse one has half as many.
    sweeps
        The length of each BART chain. Time grows in proportion, and accuracy a little.
    folds
        The folds of the cross-fitting, and the number of chains then fitted to all rows.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    learner_weights_
        Each learner's weight in the blend, by name.
    classes_
        The labels, in the order of `predict_proba`'s columns.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNTClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = np.where(X[:, 0] + X[:, 1] > 0, "high", "low")
    >>> model = BNTClassifier(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_proba(X[100:]).shape
    (50, 2)
    >>> model.select(fdr=0.05).mask.tolist()
    [True, True, False, False]
    """
