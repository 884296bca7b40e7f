"""Algorithms 1 and 2 of Chakraborty, Kamat and Chakraborty: one tree's features and prediction feed a network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from pyrogrove.inference.stack.networks import Networks, likelihood_for
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.forests import (
    mean_in_blocks,
    run_chains,
    spread_over,
    standardised,
    tree_tasks,
)
from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.trees.forest import Forest
from pyrogrove.utils.workers import Workers

PLAIN_SCALE = 10.0  # a prior deviation so wide that it only keeps least-squares weights finite


@dataclass(frozen=True)
class SingleTree:
    """The tree stage: draws of one `tree`, whose mean passes under `scaling`, beside the chosen `columns`."""

    tree: Forest
    columns: np.ndarray
    scaling: Scaling

    def feed(self, scaled: np.ndarray) -> Feed:
        return Feed(
            np.hstack(
                [scaled[:, self.columns], self.scaling.apply(mean_in_blocks(self.tree.predict, scaled))]
            )
        )


def fit_published(
    x: np.ndarray,
    y: np.ndarray,
    grow: Callable[[np.ndarray, np.ndarray], tuple[Forest, np.ndarray]],
    width: Callable[[int, int], int],
    scale: float | None,
    rng: np.random.Generator,
) -> tuple[Pipeline, Feed, np.ndarray]:
    """The pipeline, what its network got at the training rows, and the columns among that.

    `grow` gives the tree and its columns from the scaled rows and outcome, and `width` the network's from the number
    of rows and inputs. A `scale` fixes the prior deviation of the weights.
    """
    features, outcome = Scaling.min_max(x), Scaling.min_max(y)
    scaled, target = features.apply(x), outcome.apply(y)
    tree, columns = grow(scaled, target)
    stage = SingleTree(tree, columns, Scaling.min_max(mean_in_blocks(tree.predict, scaled)))
    feed = stage.feed(scaled)
    widths = [width(*feed.inputs.shape)]
    networks = Networks.by_evidence(
        feed.inputs, target, likelihood_for(0), widths, rng, scales="shared", scale=scale
    )
    return Pipeline(features, outcome, stage, networks), feed, columns


def fit_cart(x: np.ndarray, y: np.ndarray, min_split: float, seed: int) -> DecisionTreeRegressor:
    """CART as R's rpart fits it by default, with `minsplit` set to the share `min_split` of the rows."""
    rows = min_split * len(x)
    return DecisionTreeRegressor(
        min_samples_split=max(2, int(rows)),
        min_samples_leaf=max(FEWEST_ROWS, round(rows / 3)),
        ccp_alpha=0.01 * y.var(),
        random_state=seed,
    ).fit(pooled(x), y)


def fit_bayesian_cart(
    x: np.ndarray, y: np.ndarray, chains: int, sweeps: int, rng: np.random.Generator, workers: Workers
) -> Forest:
    """Ten draws from each of `chains` searches for a single tree."""
    tasks = tree_tasks(x, standardised(y, 0)[1], 0, n_trees=1, min_samples_leaf=FEWEST_ROWS)
    (found,) = run_chains(tasks, x, chains, rng, workers, **spread_over(sweeps, 10))
    return Forest.join([chain.forest for chain in found])
