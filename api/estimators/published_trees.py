"""BNT-1 and BNT-2 of Chakraborty, Kamat and Chakraborty, as published, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from pyrogrove.analysis.selection.features import Rule
from pyrogrove.estimators.base import FittedAttribute, Regressor
from pyrogrove.estimators.permutation_selection import against_permutations
from pyrogrove.estimators.tables import TableEstimator
from pyrogrove.fitting.tables import Sampler
from pyrogrove.inference.tables.networks import check_success_probability
from pyrogrove.inference.tables.problem import TableProblem
from pyrogrove.inference.tables.published import PLAIN_SCALE, fit_bayesian_cart, fit_cart, fit_published
from pyrogrove.models.network import consistent_width
from pyrogrove.models.trees.forest import Forest
from pyrogrove.utils.settings import check_counts

_SUPPORT = FittedAttribute("support", "Which input columns the tree stage passes to the network.")
_HIDDEN_UNITS = FittedAttribute("width", "The width of the network.")


@dataclass(eq=False, repr=False)
class BNT1Regressor(Regressor, TableEstimator):
    """Algorithm 1: CART's features and prediction feed a Bayesian network whose width is drawn once.

    All is min–max scaled on the training rows. If CART makes no split, the prediction is a constant near the
    training mean. The tree's predictions, and the `fitted` values in `to_arviz()`, are in-sample, so
    intervals can be too narrow. Prefer `BNTRegressor` unless the aim is to reproduce the paper.

    Parameters
    ----------
    p : float, default=0.3
        The success probability of the geometric prior on the width k ≥ 1.
    min_split : float, default=0.1
        The proportion of the training rows that a node needs to be split.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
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
    support_ : boolean array of shape (n_features,)
        Which input columns CART splits on, and so passes to the network.
    hidden_units_ : int
        The width that was drawn.
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
        It plays no part in the algorithm.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNT1Regressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = 2 * X[:, 0] + 3 * X[:, 1] ** 2 + 0.2 * rng.standard_normal(150)
    >>> model = BNT1Regressor(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_interval(X[100:], level=0.9).shape
    (50, 2)
    >>> model.support_.tolist()
    [True, True, False, False]
    """

    p: float = 0.3
    _: KW_ONLY
    min_split: float = 0.1
    selection_sweeps: int = 3000

    support_ = _SUPPORT
    hidden_units_ = _HIDDEN_UNITS

    def _sampler(self) -> Sampler:
        if not 0 <= self.min_split <= 1:
            raise ValueError(f"min_split is a share of the rows, from 0 to 1; got {self.min_split!r}.")
        check_success_probability(self.p)
        return lambda problem: fit_published(
            problem, self._grow, lambda *_: int(problem.rng.geometric(self.p))
        )

    def _grow(self, problem: TableProblem) -> tuple[Forest, np.ndarray]:
        seed = int(problem.rng.integers(2**31))
        tree = Forest.from_sklearn([fit_cart(problem.x, problem.outcome.observed, self.min_split, seed)])
        return tree, tree.split_counts(problem.x.shape[1])[0] > 0


@dataclass(eq=False, repr=False)
class BNT2Regressor(Regressor, TableEstimator):
    """Algorithm 2: Bayesian CART's prediction, and features chosen by permutation, feed a plain network.

    The network's width is √(n / (d log n)), and at least 1. All is min–max scaled on the training rows. If no
    feature is selected, the network gets the tree's prediction alone. That prediction, and the `fitted`
    values in `to_arviz()`, are in-sample, so intervals run narrow. Prefer `BNTRegressor` unless the
    aim is to reproduce the paper.

    Parameters
    ----------
    rule : {"local", "global_max", "global_se"}, default="local"
        "local" tests each feature at the 5% level. The other two hold that level for all features at once.
    permutations : int, default=100
        How many permuted outcomes make up the null distribution of `select_by_permutation`.
    chains : int, default=20
        How many searches for a single tree are averaged.
    sweeps : int, default=600
        The length of each search, and of each chain of the permutation test.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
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
    support_ : boolean array of shape (n_features,)
        Which input columns the permutation test passes to the network.
    hidden_units_ : int
        The width of the network.
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
        It plays no part in the algorithm.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNT2Regressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = 2 * X[:, 0] + 3 * X[:, 1] ** 2 + 0.2 * rng.standard_normal(150)
    >>> model = BNT2Regressor(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_interval(X[100:], level=0.9).shape
    (50, 2)
    >>> model.support_.tolist()
    [True, True, False, False]
    """

    rule: Rule = "local"
    _: KW_ONLY
    permutations: int = 100
    chains: int = 20
    sweeps: int = 600
    selection_sweeps: int = 3000

    support_ = _SUPPORT
    hidden_units_ = _HIDDEN_UNITS

    def _sampler(self) -> Sampler:
        check_counts(1, chains=self.chains)
        return partial(fit_published, grow=self._grow, width=consistent_width, scale=PLAIN_SCALE)

    def _grow(self, problem: TableProblem) -> tuple[Forest, np.ndarray]:
        names = tuple(map(str, range(problem.columns)))
        selection = against_permutations(problem, names, self.rule, 0.95, self.permutations, self.sweeps)
        return fit_bayesian_cart(problem, self.chains, self.sweeps), selection.mask[problem.source]
