"""BNT-1 and BNT-2: Algorithms 1 and 2 of Chakraborty, Kamat and Chakraborty, as published."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from pyrogrove._forests import run_chains, spread_over, tree_tasks
from pyrogrove._network_stage import Networks, check_success_probability
from pyrogrove._networks import NetworkEstimator
from pyrogrove._scaling import Scaling
from pyrogrove._tabular import LAPLACE_DRAWS, TabularRegressor
from pyrogrove._tree_selection import SelectingEstimator, against_permutations
from pyrogrove.analysis.feature_selection import Rule
from pyrogrove.analysis.fit import Fit
from pyrogrove.inference.backend import check_counts
from pyrogrove.models.network import consistent_width
from pyrogrove.models.tree_arrays import Forest

PLAIN_SCALE = 10.0  # a prior deviation so wide that it only keeps least-squares weights finite


def fit_cart(x: np.ndarray, y: np.ndarray, min_split: float, seed: int) -> DecisionTreeRegressor:
    """CART as R's rpart fits it by default, with `minsplit` set to the share `min_split` of the rows."""
    rows = min_split * len(x)
    return DecisionTreeRegressor(
        min_samples_split=max(2, int(rows)),
        min_samples_leaf=max(1, round(rows / 3)),
        ccp_alpha=0.01 * y.var(),
        random_state=seed,
    ).fit(x, y)


class _PublishedTree(TabularRegressor, SelectingEstimator, NetworkEstimator):
    """A tree stage, whose features and in-sample prediction feed a network."""

    def _fit_tree(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[Forest, np.ndarray]:
        """Draws of the tree, and which encoded columns it selects."""
        raise NotImplementedError

    def _network_settings(self, rows: int, inputs: int, rng: np.random.Generator) -> tuple[int, float | None]:
        """The width, and the prior deviation of the weights if that is not to be learnt."""
        raise NotImplementedError

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        self._fit_inclusion(x, y, rng)
        self._scaling, self._outcome = Scaling.min_max(x), Scaling.min_max(y)
        scaled, target = self._scaling.apply(x), self._outcome.apply(y)
        self._tree, self._columns = self._fit_tree(scaled, target, rng)
        self.support_ = np.isin(np.arange(self.n_features_in_), self._encoding.source[self._columns])
        self._tree_scaling = Scaling.min_max(self._tree_prediction(scaled))
        z = self._inputs(x)[0]
        self.hidden_units_, scale = self._network_settings(len(z), z.shape[1], rng)
        widths = range(self.hidden_units_, self.hidden_units_ + 1)
        self._networks = Networks.by_evidence(
            z, target, 0, widths, rng, draws=LAPLACE_DRAWS, scales="shared", scale=scale
        )
        return self._finish(y, rng, None, z)

    def _tree_prediction(self, scaled: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [self._tree.predict(block).mean(0) for block in np.array_split(scaled, len(scaled) // 2000 + 1)]
        )

    def _inputs(self, x: np.ndarray) -> tuple[np.ndarray, float, float]:
        scaled = self._scaling.apply(x)
        return (
            np.hstack([scaled[:, self._columns], self._tree_scaling.apply(self._tree_prediction(scaled))]),
            0.0,
            1.0,
        )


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
    selection_sweeps, random_state, n_jobs, progress
        As in `BNTRegressor`.

    Attributes
    ----------
    support_
        Which input columns CART splits on, and so passes to the network.
    hidden_units_
        The width that was drawn.
    inclusion_probability_
        As in `BNTRegressor`. It plays no part in the algorithm.
    """

    def __init__(
        self,
        p: float = 0.3,
        *,
        min_split: float = 0.1,
        selection_sweeps: int = 3000,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.p = p
        self.min_split = min_split
        self.selection_sweeps = selection_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit_tree(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[Forest, np.ndarray]:
        if not 0 <= self.min_split <= 1:
            raise ValueError(f"min_split is a share of the rows, from 0 to 1; got {self.min_split!r}.")
        tree = Forest.from_sklearn([fit_cart(x, y, self.min_split, int(rng.integers(2**31)))])
        return tree, tree.split_counts(x.shape[1])[0] > 0

    def _network_settings(self, rows: int, inputs: int, rng: np.random.Generator) -> tuple[int, None]:
        check_success_probability(self.p)
        return int(rng.geometric(self.p)), None


class BNT2Regressor(_PublishedTree):
    """Algorithm 2: Bayesian CART's prediction, and features chosen by permutation, feed a plain network.

    The network's width is √(n / (d log n)), and at least 1. All is min–max scaled on the training rows. If no
    feature is selected, the network gets the tree's prediction alone. That prediction, and the `fitted`
    values in `to_arviz()`, are in-sample, so intervals run narrow. Prefer `BNTRegressor` unless the
    aim is to reproduce the paper.

    Parameters
    ----------
    rule, permutations
        As in `select_by_permutation`.
    chains
        How many searches for a single tree are averaged.
    sweeps
        The length of each search, and of each chain of the permutation test.
    selection_sweeps, random_state, n_jobs, progress
        As in `BNTRegressor`.

    Attributes
    ----------
    support_
        Which input columns the permutation test passes to the network.
    hidden_units_
        The width.
    inclusion_probability_
        As in `BNTRegressor`. It plays no part in the algorithm.
    """

    def __init__(
        self,
        rule: Rule = "local",
        *,
        permutations: int = 100,
        chains: int = 20,
        sweeps: int = 600,
        selection_sweeps: int = 3000,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.rule = rule
        self.permutations = permutations
        self.chains = chains
        self.sweeps = sweeps
        self.selection_sweeps = selection_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit_tree(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[Forest, np.ndarray]:
        check_counts(1, chains=self.chains)
        selection = against_permutations(
            self._encoding, x, y, 0, self.rule, 0.95, self.permutations, self.sweeps, rng, self._workers
        )
        tasks = tree_tasks(x, Scaling.standard(y).apply(y), 0, n_trees=1)
        (chains,) = run_chains(tasks, x, self.chains, rng, self._workers, **spread_over(self.sweeps, 10))
        return Forest.join([chain.forest for chain in chains]), selection.mask[self._encoding.source]

    def _network_settings(self, rows: int, inputs: int, rng: np.random.Generator) -> tuple[int, float]:
        return consistent_width(rows, inputs), PLAIN_SCALE
