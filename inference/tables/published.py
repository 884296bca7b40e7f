"""Algorithms 1 and 2 of Chakraborty, Kamat and Chakraborty: one tree's features and prediction feed a network."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from pyrogrove.inference.tables.networks import fit_by_evidence, run_of_pipelines
from pyrogrove.inference.tables.problem import TableProblem, TableRun, under_scaling
from pyrogrove.inference.trees.tasks import run_chains, spread_over
from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.forests import mean_in_blocks
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.pipeline import Pipeline, SingleTree
from pyrogrove.models.trees.forest import Forest

PLAIN_SCALE = 10.0  # a prior standard deviation so wide that it only keeps least-squares weights finite


def fit_published(
    problem: TableProblem,
    grow: Callable[[TableProblem], tuple[Forest, np.ndarray]],
    width: Callable[[int, int], int],
    scale: float | None = None,
) -> TableRun:
    """Fit a tree and then a network, after min–max scaling.

    `grow` gives the tree and its selected features from the scaled problem, and `width` gives the network's width
    from the numbers of rows and inputs. A `scale` fixes the prior standard deviation of the weights.
    """
    features, scaling = Scaling.min_max(problem.x), Scaling.min_max(problem.outcome.observed)
    x, y = features.apply(problem.x), scaling.apply(problem.outcome.observed)
    tree, selected = grow(replace(problem, x=x, outcome=replace(problem.outcome, observed=y)))
    stage = SingleTree(tree, selected, Scaling.min_max(mean_in_blocks(tree.predict, x)))
    feed = stage.feed(x)
    units = width(*feed.inputs.shape)
    networks, terms = fit_by_evidence(
        feed.inputs, y, problem.outcome.likelihood, [units], problem.rng, scales="shared", scale=scale
    )
    model = TableModel(
        under_scaling(problem.outcome, scaling), (Pipeline(features, stage, networks),), (terms,)
    )
    support = np.isin(np.arange(problem.columns), problem.source[selected])
    return run_of_pipelines(problem, model, [feed], None, support=support, width=units)


def fit_cart(x: np.ndarray, y: np.ndarray, min_split: float, seed: int) -> DecisionTreeRegressor:
    """Fit CART as R's rpart does by default, with `minsplit` set to the share `min_split` of the rows."""
    rows = min_split * len(x)
    return DecisionTreeRegressor(
        min_samples_split=max(2, int(rows)),
        min_samples_leaf=max(FEWEST_ROWS, round(rows / 3)),
        ccp_alpha=0.01 * y.var(),
        random_state=seed,
    ).fit(pooled(x), y)


def fit_bayesian_cart(problem: TableProblem, chains: int, sweeps: int) -> Forest:
    """Keep ten draws from each of so many `chains` that search for a single tree."""
    tasks = problem.tree_tasks(problem.x, n_trees=1, min_samples_leaf=FEWEST_ROWS)
    (found,) = run_chains(tasks, problem.x, chains, problem.rng, problem.workers, **spread_over(sweeps, 10))
    return Forest.join([chain.forest for chain in found])
