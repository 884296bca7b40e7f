"""Feature selection with small forests, in which features must compete for the splits."""

from functools import partial
from typing import Any

import numpy as np
from pandas.api import types
from sklearn.utils.validation import check_is_fitted

from pyrogrove._forests import Task, spread_over, tree_tasks
from pyrogrove._outcomes import class_outcome, regression_outcome
from pyrogrove._scaling import Scaling
from pyrogrove._tabular import TabularEstimator, learn_encoding
from pyrogrove._threads import Workers, one_thread
from pyrogrove.analysis.feature_selection import (
    RULES,
    FeatureSelection,
    Rule,
    select_above_null,
    select_included,
)
from pyrogrove.datasets.encoding import Encoding
from pyrogrove.inference.backend import check_counts
from pyrogrove.inference.trees import BinnedRows, sample_trees

_TREES = 20
_CHAINS = 8
_REPEATS = 10  # fits to the real outcome, whose shares are averaged


def _count_splits(
    task: Task, rows: BinnedRows, encoding: Encoding, sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Run one chain; how often each draw splits on each input column, (draws, columns)."""
    forest = sample_trees(task[0], rows, task[1], seed=rng, **spread_over(sweeps, 200)).forest
    counts = np.zeros((len(encoding.columns), len(forest.roots)))
    np.add.at(counts, encoding.source, forest.split_counts(len(encoding.names)).T)
    return counts.T


def _inclusion(*chain: Any) -> np.ndarray:
    return (_count_splits(*chain) > 0).mean(0)


def _split_shares(tasks: list[Task], *chain: Any) -> np.ndarray:
    counts = sum(_count_splits(task, *chain) for task in tasks)
    return np.mean(counts / np.sum(counts, axis=1, keepdims=True).clip(1), axis=0)


class SelectingEstimator(TabularEstimator):
    """Adds inclusion probabilities, from a forest of 20 trees under a sparse prior."""

    selection_sweeps: int

    def _fit_inclusion(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
        """Takes one child of `rng`, so that the rest of a fit does not depend on `selection_sweeps`."""
        check_counts(0, selection_sweeps=self.selection_sweeps)
        (rng,) = rng.spawn(1)
        if not self.selection_sweeps:
            return
        y = y if self._n_classes else Scaling.standard(y).apply(y)
        source = tuple(self._encoding.source.tolist())
        tasks = tree_tasks(x, y, self._n_classes, n_trees=_TREES, sparse=True, source=source)
        shared = BinnedRows.of(x), self._encoding, self.selection_sweeps
        jobs = [partial(_inclusion, task, *shared, seed) for task in tasks for seed in rng.spawn(_CHAINS)]
        found = np.reshape(self._workers.run("Selection", jobs), (len(tasks), _CHAINS, -1))
        # "Used for any class" is likely a priori when classes are many, so take the likeliest class alone.
        self._inclusion = np.take_along_axis(found, found.mean(1, keepdims=True).argmax(0)[None], axis=0)[0]
        self.inclusion_probability_ = self._inclusion.mean(0)

    def select(self, fdr: float = 0.05) -> FeatureSelection:
        """The most probable input columns whose expected share of false discoveries is at most `fdr`.

        The result has a boolean `.mask` over the input columns and a `.table()`. A selected column helps to
        predict the outcome given the others. Columns that carry the same information may all be left out.
        """
        check_is_fitted(self)
        if not hasattr(self, "inclusion_probability_"):
            raise ValueError(
                "This model was fitted with selection_sweeps=0. Refit it with the default to select."
            )
        return select_included(self._encoding.columns, self._inclusion, fdr)


def select_by_permutation(
    X: Any,
    y: Any,
    *,
    rule: Rule = "local",
    level: float = 0.95,
    permutations: int = 100,
    sweeps: int = 600,
    random_state: int | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> FeatureSelection:
    """Select the columns that take more of a 20-tree forest's splits than they do for permuted outcomes.

    This is the procedure of Bleich, Kapelner, George and Jensen (2014). Shares compete, so where most
    features matter, few are kept. Numbers in `y` are a continuous outcome; text and booleans are classes.

    Parameters
    ----------
    rule
        "local" tests each feature at `level`. "global_max" and "global_se" hold `level` for all at once.
    sweeps
        The length of each chain: one a permutation, and ten for the outcome itself.
    """
    encoding, x = learn_encoding(X)
    if types.infer_dtype(np.ravel(y)) in ("string", "boolean"):
        labels, outcome = class_outcome(y, len(x))
    else:
        labels, outcome = np.empty(0), regression_outcome(y, len(x))
    rng, workers = np.random.default_rng(random_state), Workers(n_jobs, progress)
    with one_thread():
        return against_permutations(
            encoding, x, outcome, len(labels), rule, level, permutations, sweeps, rng, workers
        )


def against_permutations(
    encoding: Encoding,
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    rule: Rule,
    level: float,
    permutations: int,
    sweeps: int,
    rng: np.random.Generator,
    workers: Workers,
) -> FeatureSelection:
    """`select_by_permutation` on encoded rows."""
    check_counts(2, permutations=permutations, sweeps=sweeps)
    if rule not in RULES or not 0 < level < 1:
        raise ValueError(
            f"Choose a rule from {RULES} and a level between 0 and 1; got {rule!r} and {level!r}."
        )
    tasks = tree_tasks(x, y if classes else Scaling.standard(y).apply(y), classes, n_trees=_TREES)
    orders = [np.arange(len(x))] * _REPEATS + [rng.permutation(len(x)) for _ in range(permutations)]
    rows = BinnedRows.of(x)
    jobs = [
        partial(_split_shares, [(model, z[order]) for model, z in tasks], rows, encoding, sweeps, seed)
        for order, seed in zip(orders, rng.spawn(len(orders)), strict=True)
    ]
    shares = np.array(workers.run("Permutations", jobs))
    return select_above_null(encoding.columns, shares[:_REPEATS].mean(0), shares[_REPEATS:], rule, level)
