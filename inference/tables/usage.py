"""How much small forests, in which features must compete for the splits, use each column of a table."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from pyrogrove.inference.tables.levels import Table, split_by_levels
from pyrogrove.inference.tables.problem import TableProblem
from pyrogrove.inference.trees.chains import BinnedRows, sample_trees
from pyrogrove.inference.trees.tasks import Task, spread_over, standardised, tree_tasks

_TREES = 20
_CHAINS = 8
_REPEATS = 10  # fits to the real outcome, whose shares are averaged


def inclusion_by_chain(
    problem: TableProblem, sweeps: int, sites: list[np.ndarray], naming: np.ndarray
) -> np.ndarray:
    """Return the share of draws that use each input column under a sparse prior, (chains, columns).

    `sites` are the levels of any factors that act as groupings, and `naming` marks the features that encode those.
    """
    columns = problem.columns
    features, levels = np.hsplit(problem.x, [len(problem.source)])
    scores = problem.outcome.likelihood.first_slopes(torch.tensor(problem.outcome.coded)).numpy()
    rows, of_levels = split_by_levels(features, scores, [*levels.T, *sites], naming)

    def inclusion(table: Table, x: np.ndarray, make_tasks: partial) -> np.ndarray:
        # A feature that this table does not judge counts towards a spare column, which is dropped.
        usage = _Usage(problem.source[table.features] + columns * ~table.judged, 2 * columns, sweeps)
        tasks = make_tasks(n_trees=_TREES, sparse=True, source=tuple(usage.source.tolist()))
        binned = BinnedRows.of(x, tasks[0][0].groupings)
        jobs = [
            partial(usage.used, task, binned, seed) for task in tasks for seed in problem.rng.spawn(_CHAINS)
        ]
        used = np.reshape(problem.workers.run("Selection", jobs), (len(tasks), _CHAINS, -1))
        return _likeliest(used)[:, :columns]

    grouped = np.hstack([rows.x, levels])
    found = [inclusion(rows, grouped, partial(problem.tree_tasks, grouped))]
    found += [inclusion(own, own.x, partial(tree_tasks, own.x, y, 0)) for own, y in of_levels]
    return _likeliest(np.array(found))


def split_shares(problem: TableProblem, sweeps: int, permutations: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each input column's share of all splits, and the same for permuted outcomes, (permutations, columns)."""
    x, rng, classes = problem.x, problem.rng, problem.outcome.class_count
    tasks = tree_tasks(x, standardised(problem.outcome.observed, classes), classes, n_trees=_TREES)
    usage, rows = _Usage(problem.source, problem.columns, sweeps), BinnedRows.of(x)
    orders = [np.arange(len(x))] * _REPEATS + [rng.permutation(len(x)) for _ in range(permutations)]
    jobs = [
        partial(usage.shares, [(model, y[order]) for model, y in tasks], rows, seed)
        for order, seed in zip(orders, rng.spawn(len(orders)), strict=True)
    ]
    shares = np.array(problem.workers.run("Permutations", jobs))
    return shares[:_REPEATS].mean(0), shares[_REPEATS:]


def _likeliest(found: np.ndarray) -> np.ndarray:
    """For each column of (forests, chains, columns), take the forest that uses it most.

    Counting a use in any of many forests would make every column likely under the prior alone.
    """
    return np.take_along_axis(found, found.mean(1, keepdims=True).argmax(0)[None], axis=0)[0]


@dataclass(frozen=True)
class _Usage:
    """Chains of so many `sweeps`. `source` gives each encoded feature's place among the table's `columns`."""

    source: np.ndarray
    columns: int
    sweeps: int

    def used(self, task: Task, rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        return (self._count_splits(task, rows, rng) > 0).mean(0)

    def shares(self, tasks: list[Task], rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        counts = sum(self._count_splits(task, rows, rng) for task in tasks)
        return np.mean(counts / np.sum(counts, axis=1, keepdims=True).clip(1), axis=0)

    def _count_splits(self, task: Task, rows: BinnedRows, rng: np.random.Generator) -> np.ndarray:
        """Run one chain, and count how often each draw splits on each column: (draws, columns)."""
        forest = sample_trees(task[0], rows, task[1], seed=rng, **spread_over(self.sweeps, 200)).forest
        counts = np.zeros((self.columns, len(forest.roots)))
        np.add.at(counts, self.source, forest.split_counts(len(self.source)).T)
        return counts.T
