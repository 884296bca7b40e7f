"""The default neural tree's four learners, cross-fitted and then fitted to all rows.

They fail in different ways. Deep BART finds interactions, sparse BART a few features among many, extremely
randomised trees (Geurts, Ernst and Wehenkel 2006) local detail in long tables, and a Gaussian process what
is smooth. None of them keeps a training row, or has a leaf for one row alone.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from pyrogrove.inference.stack.gaussian_process import GaussianProcess, fit_hyperparameters, inducing_points
from pyrogrove.inference.trees.chains import TreeChain
from pyrogrove.inference.trees.forests import Forests, Task, run_chains, spread_over, tree_tasks
from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.trees.forest import Forest
from pyrogrove.utils.workers import Workers

LEARNERS = ("deep BART", "sparse BART", "extra trees", "Gaussian process")
_DEPTH_PENALTY = 0.8
_DRAWS = 25  # kept from a chain
_EXTRA_TREES = 20  # beside each pair of chains
_EXTRA_NODES = 2000  # roughly bounds the size of such a tree
_BOOSTED_LEAF, _LEARNING_RATE = 5, 0.3
_TUNING_ROWS, _PROCESS_ROWS = 400, 3000


@dataclass(frozen=True)
class TreeLearners:
    """One chain of each BART, and some extra trees."""

    deep: Forests
    sparse: Forests
    extra: Forest

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.stack([self.deep.mean(x), self.sparse.mean(x), self.extra.predict(x)[0]], axis=1)


@dataclass(frozen=True)
class Learners:
    """The four learners, fitted to scaled rows and a standardised outcome or class codes.

    For classes, a forest's vote can be zero, and gets `least_vote` added; the process regresses on indicators, which
    `process_gain` brings to about the size of log odds. The blend calibrates both.
    """

    trees: tuple[TreeLearners, ...]
    process: GaussianProcess
    baseline: np.ndarray
    least_vote: float = 0.005
    process_gain: float = 4.0

    def scores(self, x: np.ndarray) -> np.ndarray:
        """(rows, learners, outputs): predictions; for classes log odds, or centred log probabilities."""
        trees = np.mean([part.predict(x) for part in self.trees], axis=0)
        smooth = (self.baseline + self.process.predict(x))[:, None]
        if len(self.baseline) == 1:
            return np.concatenate([trees, smooth], axis=1)
        scores = np.concatenate([np.log(trees + self.least_vote), self.process_gain * smooth], axis=1)
        return self._contrasts(scores)

    def _contrasts(self, scores: np.ndarray) -> np.ndarray:
        return np.diff(scores) if len(self.baseline) == 2 else scores - scores.mean(2, keepdims=True)

    def deviations(self, x: np.ndarray) -> np.ndarray:
        """How far each draw of the sparse BART lies from its score, (draws, rows, outputs)."""
        draws = np.concatenate([part.sparse.draws(x) for part in self.trees])
        draws = draws if len(self.baseline) == 1 else self._contrasts(np.log(draws + self.least_vote))
        return draws - draws.mean(0)


@dataclass(frozen=True)
class Recipe:
    """How to fit `Learners`. `classes` is 0 for a continuous outcome; `source` is as in `BayesianTrees`."""

    classes: int
    source: tuple[int, ...]
    n_trees: int
    sweeps: int
    folds: int

    def cross_fit(
        self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> tuple[Learners, np.ndarray]:
        """The learners fitted to all rows, and each row's scores from learners that never saw it."""
        folds, order = min(self.folds, len(x)), rng.permutation(len(x))
        if self.classes:
            order = order[np.argsort(y[order], kind="stable")]
        held_out = [order[fold::folds] for fold in range(folds)]
        jobs: list[partial] = [
            partial(self._fit_fold, x, y, rows, seed)
            for rows, seed in zip(held_out, rng.spawn(folds), strict=True)
        ]
        jobs += [partial(self._fit_trees, x, y, seed) for seed in rng.spawn(folds)]
        done = workers.run("Forests", jobs)
        scores, hyperparameters = zip(*done[:folds], strict=True)
        learners = self.complete(done[folds:], np.mean(hyperparameters, axis=0), x, y, rng)
        return learners, np.concatenate(scores)[np.argsort(np.concatenate(held_out))]

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return np.eye(self.classes)[y] if self.classes else y[:, None]

    def priors(self) -> list[dict[str, Any]]:
        """The settings of the deep BART and of the sparse one."""
        n_trees = math.ceil(self.n_trees * max(2 / max(self.classes, 2), 0.2))  # classes share the trees
        both = {"depth_penalty": _DEPTH_PENALTY, "min_samples_leaf": FEWEST_ROWS, "source": self.source}
        return [
            {"n_trees": count, "sparse": sparse, **both}
            for count, sparse in ((n_trees, False), (math.ceil(n_trees / 2), True))
        ]

    def chains(self, tasks: list[Task], x: np.ndarray, rng: np.random.Generator) -> list[list[TreeChain]]:
        """One for each task."""
        return run_chains(tasks, x, 1, rng, Workers(1), **spread_over(self.sweeps, _DRAWS))

    def extra_trees(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Forest:
        """Class shares are averaged. Numbers are boosted, which regains the detail that leaves of several rows lose."""
        x, residual, trees = np.asfortranarray(pooled(x), np.float32), self._targets(y), []
        rate = 1 / _EXTRA_TREES if self.classes else _LEARNING_RATE
        for _ in range(_EXTRA_TREES):
            tree = ExtraTreeRegressor(
                max_features=max(1, min(int(0.6 * x.shape[1]), int(4 * math.sqrt(x.shape[1])))),
                min_samples_split=max(2, math.ceil(len(x) / _EXTRA_NODES)),
                min_samples_leaf=FEWEST_ROWS if self.classes else _BOOSTED_LEAF,
                random_state=int(rng.integers(2**31)),
            ).fit(x, residual)
            trees.append(tree)
            residual = residual if self.classes else residual - rate * tree.predict(x)[:, None]
        return Forest.from_sklearn(trees, rate)

    def _fit_trees(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> TreeLearners:
        tasks = (tree_tasks(x, y, self.classes, **prior) for prior in self.priors())
        deep, sparse = (Forests.of(own, self.chains(own, x, rng)) for own in tasks)
        return TreeLearners(deep, sparse, self.extra_trees(x, y, rng))

    def tune_process(
        self, trees: TreeLearners, x: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Its hyperparameters. The features that the sparse BART uses start as the more relevant."""
        used = np.sum([forest.split_counts(x.shape[1]).sum(0) for forest in trees.sparse.forests], axis=0)
        relevance = (used / max(used.sum(), 1) + 1 / len(used)) / 2
        some, targets = rng.permutation(len(x))[:_TUNING_ROWS], self._targets(y)
        return fit_hyperparameters(x[some], (targets - targets.mean(0))[some], relevance)

    def _fit_fold(
        self, x: np.ndarray, y: np.ndarray, held_out: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the rows `held_out`, and the process's hyperparameters, from the other rows."""
        seen = np.delete(x, held_out, axis=0), np.delete(y, held_out)
        trees = self._fit_trees(*seen, rng)
        hyperparameters = self.tune_process(trees, *seen, rng)
        return self.complete([trees], hyperparameters, *seen, rng).scores(x[held_out]), hyperparameters

    def complete(
        self,
        trees: list[TreeLearners],
        hyperparameters: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        rng: np.random.Generator,
    ) -> Learners:
        some, targets = rng.permutation(len(x))[:_PROCESS_ROWS], self._targets(y)
        centres = inducing_points(hyperparameters, x[some], rng)
        process = GaussianProcess.condition(
            hyperparameters, x[some], (targets - targets.mean(0))[some], centres
        )
        return Learners(tuple(trees), process, targets.mean(0))
