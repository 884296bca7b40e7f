"""How much small forests, in which features must compete for the splits, use each column of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pyrogrove.inference.trees.chains import BinnedRows, sample_trees
from pyrogrove.inference.trees.forests import Task, spread_over, standardised, tree_tasks
from pyrogrove.utils.workers import Workers

_TREES = 20
_CHAINS = 8
_REPEATS = 10  # fits to the real outcome, whose shares are averaged


def likeliest(found: np.ndarray) -> np.ndarray:
    """From (forests, chains, columns), each column's likeliest forest. "Used in any" is likely a priori among many."""
    return np.take_along_axis(found, found.mean(1, keepdims=True).argmax(0)[None], axis=0)[0]


@dataclass(frozen=True)
class Usage:
    """Chains of `sweeps` on an outcome of so many `classes`, or of none.

    `source` gives each encoded feature's place among the table's `columns`.
    """

    classes: int
    source: np.ndarray
    columns: int
    sweeps: int

    def inclusion(
        self, x: np.ndarray, make_tasks: Callable[..., list[Task]], rng: np.random.Generator, workers: Workers
    ) -> np.ndarray:
        """(chains, columns): the share of draws that use a column, under a sparse prior that `make_tasks` is given."""
        tasks = make_tasks(n_trees=_TREES, sparse=True, source=tuple(self.source.tolist()))
        rows = BinnedRows.of(x, tasks[0][0].groupings)
        jobs = [partial(self._used, task, rows, seed) for task in tasks for seed in rng.spawn(_CHAINS)]
        return likeliest(np.reshape(workers.run("Selection", jobs), (len(tasks), _CHAINS, -1)))

    def shares(
        self, x: np.ndarray, y: np.ndarray, permutations: int, rng: np.random.Generator, workers: Workers
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each column's share of all splits, and the same (permutations, columns) for permuted outcomes."""
        tasks = tree_tasks(x, standardised(y, self.classes)[1], self.classes, n_trees=_TREES)
        rows = BinnedRows.of(x)
        orders = [np.arange(len(x))] * _REPEATS + [rng.permutation(len(x)) for _ in range(permutations)]
        jobs = [
            partial(self._share, [(model, z[order]) for model, z in tasks], rows, seed)
            for order, seed in zip(orders, rng.spawn(len(orders)), strict=True)
        ]
        shares = np.array(workers.run("Permutations", jobs))
        return shares[:_REPEATS].mean(0), shares[_REPEATS:]

    def _count_splits(self, task: Task, rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        """Run one chain; how often each draw splits on each column, (draws, columns)."""
        forest = sample_trees(task[0], rows, task[1], seed=rng, **spread_over(self.sweeps, 200)).forest
        counts = np.zeros((self.columns, len(forest.roots)))
        np.add.at(counts, self.source, forest.split_counts(len(self.source)).T)
        return counts.T

    def _used(self, task: Task, rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        return (self._count_splits(task, rows, rng) > 0).mean(0)

    def _share(self, tasks: list[Task], rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        counts = sum(self._count_splits(task, rows, rng) for task in tasks)
        return np.mean(counts / np.sum(counts, axis=1, keepdims=True).clip(1), axis=0)
