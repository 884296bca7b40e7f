"""The neural tree that we recommend, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from pyrogrove.estimators.base import Classifier, FittedAttribute, Regressor
from pyrogrove.estimators.tables import TableEstimator
from pyrogrove.fitting.tables import Sampler
from pyrogrove.inference.tables.neural_tree import fit_neural_tree
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.utils.settings import check_counts

_LEARNER_WEIGHTS = FittedAttribute("learner_weights", "Each learner's weight in the blend, by its name.")


def _neural_tree_sampler(self: Any) -> Sampler:
    check_counts(1, n_trees=self.n_trees, sweeps=self.sweeps)
    check_counts(2, folds=self.folds)
    return partial(fit_neural_tree, n_trees=self.n_trees, sweeps=self.sweeps, folds=self.folds)


@dataclass(eq=False, repr=False)
class BNTRegressor(Regressor, TableEstimator):
    """A Bayesian neural tree for a numeric outcome, meant to be used at its defaults.

    Two kinds of BART, extremely randomised trees and a Gaussian process each predict every training row
    without having seen it. Those predictions are blended, and Bayesian networks, averaged over their width,
    learn from them and from the features what the blend still gets wrong. Intervals rest on out-of-fold
    errors, and are wider where the learners disagree. Draws of the expected outcome, and so bands and the
    standard deviations of explanations, carry the uncertainty of the learners and of the networks.

    The `fitted` values in `to_arviz()` are out-of-fold for the learners and in-sample for the blend and the
    networks, which have few parameters.

    Parameters
    ----------
    n_trees : int, default=100
        The number of trees in the deep BART. The sparse one has half as many.
    sweeps : int, default=900
        The length of each BART chain. Time grows in proportion, and accuracy a little.
    folds : int, default=5
        The folds of the cross-fitting, and the number of chains that are then fitted to all rows.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
    family : str, default="auto"
        The distribution of the outcome. "auto" chooses it from the training outcome, and keeps results in the
        outcome's units. Otherwise give the name of a family, such as "gaussian", "student_t", "ordinal", "poisson",
        "negative_binomial" or "survival".
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or a row of
        totals.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of processes. None uses threads, on all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    learner_weights_ : dict
        Each learner's weight in the blend, by its name.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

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

    n_trees: int = 100
    _: KW_ONLY
    sweeps: int = 900
    folds: int = 5
    selection_sweeps: int = 3000
    random_effects: Any = None
    family: str | Likelihood = "auto"

    learner_weights_ = _LEARNER_WEIGHTS
    _sampler = _neural_tree_sampler


@dataclass(eq=False, repr=False)
class BNTClassifier(Classifier, TableEstimator):
    """A Bayesian neural tree for two or more classes, meant to be used at its defaults.

    It is built as `BNTRegressor` is. The learners are blended on the scale of log odds, which calibrates the
    probabilities out of fold.

    Parameters
    ----------
    n_trees : int, default=100
        The number of trees in the deep BART. The sparse one has half as many.
    sweeps : int, default=900
        The length of each BART chain. Time grows in proportion, and accuracy a little.
    folds : int, default=5
        The folds of the cross-fitting, and the number of chains that are then fitted to all rows.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or a row of
        totals.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of processes. None uses threads, on all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    learner_weights_ : dict
        Each learner's weight in the blend, by its name.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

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

    n_trees: int = 100
    _: KW_ONLY
    sweeps: int = 900
    folds: int = 5
    selection_sweeps: int = 3000
    random_effects: Any = None

    learner_weights_ = _LEARNER_WEIGHTS
    _sampler = _neural_tree_sampler
