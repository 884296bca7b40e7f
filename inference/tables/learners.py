"""Fit the default neural tree's four learners: in folds, for out-of-fold scores, and then to all rows.

Under a family that is not conjugate, or with random intercepts, both BARTs sample the family's own likelihood. The
other two learners then take its working response, as a generalised linear model does in one of its iterations.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.model_selection import GroupKFold, KFold
from sklearn.tree import ExtraTreeRegressor

from pyrogrove.inference.tables.gaussian_process import condition, fit_hyperparameters, inducing_points
from pyrogrove.inference.trees.tasks import Task, forests_of, run_chains, spread_over, tree_tasks
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.regression import as_latent
from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.tables.stack import Learners, TreeLearners
from pyrogrove.models.tables.terms import TermDraws
from pyrogrove.models.trees.forest import Forest
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.workers import Workers

_DEPTH_PENALTY = 0.8
_DRAWS = 25  # kept from a chain
_EXTRA_TREES = 20  # beside each pair of chains
_EXTRA_NODES = 2000  # roughly bounds the size of such a tree
_BOOSTED_LEAF, _LEARNING_RATE = 5, 0.3
_TUNING_ROWS, _PROCESS_ROWS = 400, 3000
_LONGEST_STEP = 3.0  # of a working response, in the predictor's spreads; a rare event's would be far longer


class _Trees(NamedTuple):
    """Tree `learners`, any `terms` of their chains, and the `targets` of the other learners, (rows, outputs)."""

    learners: TreeLearners
    terms: list[TermDraws]
    targets: np.ndarray


@dataclass(frozen=True)
class CrossFitting:
    """The settings with which `Learners` are fitted to scaled rows.

    `source` is as in `BayesianTrees`. A problem that is not conjugate has a `model`, with its family and intercepts.
    A conjugate one has its number of `classes`, which is 0 for a numeric outcome.
    """

    source: tuple[int, ...]
    n_trees: int
    sweeps: int
    folds: int
    classes: int = 0
    model: BayesianTrees | None = None

    def fit(
        self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> tuple[Learners, list[TermDraws], np.ndarray]:
        """Return the learners and terms of all rows, and each row's scores from learners that never saw it."""
        held_out = self._held_out(x, y, rng)
        folds = len(held_out)
        jobs: list[partial] = [
            partial(self._fit_fold, x, y, rows, seed)
            for rows, seed in zip(held_out, rng.spawn(folds), strict=True)
        ]
        jobs += [partial(self._fit_trees, x, y, seed) for seed in rng.spawn(folds)]
        done = workers.run("Forests", jobs)
        scores, hyperparameters = zip(*done[:folds], strict=True)
        learners = self._with_process(done[folds:], np.mean(hyperparameters, axis=0), x, rng)
        terms = [own for trees in done[folds:] for own in trees.terms]
        return learners, terms, np.concatenate(scores)[np.argsort(np.concatenate(held_out))]

    def _held_out(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Folds are stratified by class, or keep together the coarsest grouping that has two levels a fold."""
        folds = min(self.folds, len(x))
        if self.model is None:
            order = rng.permutation(len(x))
            if self.classes:
                order = order[np.argsort(y[order], kind="stable")]
            return [order[fold::folds] for fold in range(folds)]
        groupings = [own for own in x[:, len(self.source) :].T if len(np.unique(own)) >= 2 * folds]
        groups = min(groupings, key=lambda own: len(np.unique(own)), default=None)
        splitter = GroupKFold if groupings else KFold
        splits = splitter(folds, shuffle=True, random_state=int(rng.integers(2**31))).split(x, groups=groups)
        return [test for _, test in splits]

    def _features(self, x: np.ndarray) -> np.ndarray:
        return x[:, : len(self.source)]

    def _tasks(self, x: np.ndarray, y: np.ndarray, sparse: bool) -> list[Task]:
        n_trees = math.ceil(self.n_trees * max(2 / max(self.classes, 2), 0.2))  # classes share the trees
        prior: dict[str, Any] = {
            "n_trees": math.ceil(n_trees / 2) if sparse else n_trees,
            "sparse": sparse,
            "depth_penalty": _DEPTH_PENALTY,
            "min_samples_leaf": FEWEST_ROWS,
            "source": self.source,
        }
        if self.model is None:
            return tree_tasks(x, y, self.classes, **prior)
        return [(replace(self.model, **prior), y)]

    def _fit_trees(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> _Trees:
        forests, chains = [], []
        for sparse in (False, True):
            tasks = self._tasks(x, y, sparse)
            sampled = run_chains(tasks, x, 1, rng, Workers(1), **spread_over(self.sweeps, _DRAWS))
            forests.append(forests_of(tasks, sampled))
            chains.append(sampled[0][0])
        terms = [chain.terms for chain in chains if chain.terms]
        if self.model is not None and self.model.likelihood is not None:
            fitted = np.mean([chain.fitted for chain in chains], axis=(0, 1), dtype=float)
            response = working_response(self.model.likelihood, y, fitted, TermDraws.join(terms), x)
            y = response - self.model.offset
        targets = np.eye(self.classes)[y] if self.classes else y[:, None]
        extra = self._extra_trees(self._features(x), targets, rng)
        return _Trees(TreeLearners(forests[0], forests[1], extra), terms, targets)

    def _extra_trees(self, x: np.ndarray, residual: np.ndarray, rng: np.random.Generator) -> Forest:
        """Class shares are averaged. Numbers are boosted, which regains the detail that leaves of several rows lose."""
        x, trees = np.asfortranarray(pooled(x), np.float32), []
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

    def _fit_fold(
        self, x: np.ndarray, y: np.ndarray, held_out: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores of the rows `held_out`, and the Gaussian process's hyperparameters, from the other rows."""
        seen = np.delete(x, held_out, axis=0)
        trees = self._fit_trees(seen, np.delete(y, held_out), rng)
        # The features that the sparse BART uses start as the more relevant ones.
        forests = trees.learners.sparse.forests
        used = np.sum([own.split_counts(len(self.source)).sum(0) for own in forests], axis=0)
        relevance = (used / max(used.sum(), 1) + 1 / len(used)) / 2
        some, centred = rng.permutation(len(seen))[:_TUNING_ROWS], trees.targets - trees.targets.mean(0)
        hyperparameters = fit_hyperparameters(self._features(seen)[some], centred[some], relevance)
        learners = self._with_process([trees], hyperparameters, seen, rng)
        return learners.scores(self._features(x[held_out])), hyperparameters

    def _with_process(
        self, trees: list[_Trees], hyperparameters: np.ndarray, x: np.ndarray, rng: np.random.Generator
    ) -> Learners:
        targets = np.mean([own.targets for own in trees], axis=0)
        some = rng.permutation(len(x))[:_PROCESS_ROWS]
        x = self._features(x)[some]
        centres = inducing_points(hyperparameters, x, rng)
        process = condition(hyperparameters, x, (targets - targets.mean(0))[some], centres)
        return Learners(tuple(own.learners for own in trees), process, targets.mean(0))


def working_response(
    likelihood: Likelihood, y: np.ndarray, predictor: np.ndarray, terms: TermDraws, x: np.ndarray
) -> np.ndarray:
    """Take a Fisher scoring step from each row's `predictor`. No row moves further than an average one would."""
    whole = torch.tensor(predictor + terms.mean_added(x), dtype=torch.float64)[None, :, None]
    latent = as_latent(likelihood, terms.sites.mean(0, keepdims=True))
    slope, curvature = likelihood.row_slopes(whole, latent, y)
    information = likelihood.row_information(whole, latent, curvature)[0]
    reach = _LONGEST_STEP * max(likelihood.signal_spread(y), 1)
    return predictor + (slope[0] / information.clip(max(information.mean(), 1e-12))).clip(-reach, reach)
