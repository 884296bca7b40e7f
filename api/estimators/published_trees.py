"""BNT-1 and BNT-2 of Chakraborty, Kamat and Chakraborty, as published, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.selection.features import Rule
from pyrogrove.estimators.pipelines import PipelineEstimator
from pyrogrove.estimators.table_outcomes import TabularRegressor
from pyrogrove.estimators.tree_selection import SelectingEstimator, against_permutations
from pyrogrove.inference.stack.networks import check_success_probability
from pyrogrove.inference.stack.published import PLAIN_SCALE, fit_bayesian_cart, fit_cart, fit_published
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.network import consistent_width
from pyrogrove.models.trees.forest import Forest
from pyrogrove.utils.settings import check_counts


class _PublishedTree(TabularRegressor, SelectingEstimator, PipelineEstimator):
    #: The prior deviation of the network's weights, if that is not to be learnt.
    _weight_scale: ClassVar[float | None] = None

    def _grow(self, rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        """Draws of the tree, and which encoded columns it selects."""
        raise NotImplementedError

    def _width(self, rng: np.random.Generator, rows: int, inputs: int) -> int:
        """The network's."""
        raise NotImplementedError

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        self._fit_inclusion(x, outcome, rng)
        grow, width = partial(self._grow, rng), partial(self._width, rng)
        pipeline, feed, columns = fit_published(x, outcome.observed, grow, width, self._weight_scale, rng)
        self.support_ = np.isin(np.arange(self.n_features_in_), self._encoding.source[columns])
        self.hidden_units_ = int(pipeline.networks.hidden_units[0])
        return self._finish(pipeline, feed, outcome, rng, None)


@dataclass(eq=False, repr=False)
class BNT1Regressor(_PublishedTree):
    """Algorithm 1: CART's features and prediction feed a Bayesian network whose width is drawn once.

    All is min–max scaled on the training rows. If CART makes no split, the prediction is a constant near the
    training mean. The tree's predictions, and the `fitted` values in `to_arviz()`, are in-sample, so
    intervals can be too narrow. Prefer `BNTRegressor` unless the aim is to reproduce the paper.

    Parameters
    ----------
    p
        The success probability of the geometric prior on the width k ≥ 1.
    min_split
        The share of the training rows that a node needs to be split.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    support_
        Which input columns CART splits on, and so passes to the network.
    hidden_units_
        The width that was drawn.
    inclusion_probability_
        For each input column, the probability that a separate, sparse forest uses it.
        It plays no part in the algorithm.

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

    def _grow(self, rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        if not 0 <= self.min_split <= 1:
            raise ValueError(f"min_split is a share of the rows, from 0 to 1; got {self.min_split!r}.")
        tree = Forest.from_sklearn([fit_cart(x, y, self.min_split, int(rng.integers(2**31)))])
        return tree, tree.split_counts(x.shape[1])[0] > 0

    def _width(self, rng: np.random.Generator, rows: int, inputs: int) -> int:
        check_success_probability(self.p)
        return int(rng.geometric(self.p))


@dataclass(eq=False, repr=False)
class BNT2Regressor(_PublishedTree):
    """Algorithm 2: Bayesian CART's prediction, and features chosen by permutation, feed a plain network.

    The network's width is √(n / (d log n)), and at least 1. All is min–max scaled on the training rows. If no
    feature is selected, the network gets the tree's prediction alone. That prediction, and the `fitted`
    values in `to_arviz()`, are in-sample, so intervals run narrow. Prefer `BNTRegressor` unless the
    aim is to reproduce the paper.

    Parameters
    ----------
    rule
        "local" tests each feature at the 5% level. "global_max" and "global_se" hold that for all at once.
    permutations
        How many permuted outcomes make up the null of `select_by_permutation`.
    chains
        How many searches for a single tree are averaged.
    sweeps
        The length of each search, and of each chain of the permutation test.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    support_
        Which input columns the permutation test passes to the network.
    hidden_units_
        The width.
    inclusion_probability_
        For each input column, the probability that a separate, sparse forest uses it.
        It plays no part in the algorithm.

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

    _weight_scale: ClassVar[float | None] = PLAIN_SCALE

    def _grow(self, rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> tuple[Forest, np.ndarray]:
        check_counts(1, chains=self.chains)
        selection = against_permutations(
            self._encoding, x, y, 0, self.rule, 0.95, self.permutations, self.sweeps, rng, self._workers
        )
        tree = fit_bayesian_cart(x, y, self.chains, self.sweeps, rng, self._workers)
        return tree, selection.mask[self._encoding.source]

    def _width(self, rng: np.random.Generator, rows: int, inputs: int) -> int:
        return consistent_width(rows, inputs)
