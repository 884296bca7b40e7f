"""Feature selection with small forests, in which features must compete for the splits."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from pandas.api import types
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.selection.features import (
    FeatureEvidence,
    FeatureSelection,
    Rule,
    check_rule,
    select_above_null,
)
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.estimators.tabular import TabularEstimator, read_training_rows
from pyrogrove.inference.trees.forests import Task, standardised, tree_tasks
from pyrogrove.inference.trees.levels import Table, split_by_levels
from pyrogrove.inference.trees.mixed import mixed_tasks
from pyrogrove.inference.trees.usage import Usage, likeliest
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.settings import check_counts
from pyrogrove.utils.workers import Workers, one_thread


@dataclass(eq=False, repr=False, kw_only=True)
class SelectingEstimator(TabularEstimator):
    """Adds inclusion probabilities, from a forest of 20 trees under a sparse prior."""

    selection_sweeps: int = 3000

    def _tasks(self, x: np.ndarray, outcome: Outcome, **prior: Any) -> list[Task]:
        """The models that trees of this prior fit, and their outcomes."""
        if self._is_mixed(outcome):
            return mixed_tasks(outcome, self._levels, **prior)
        return tree_tasks(
            x, standardised(outcome.observed, outcome.class_count)[1], outcome.class_count, **prior
        )

    def _fit_inclusion(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> None:
        """Takes one child of `rng`, so that the rest of a fit does not depend on `selection_sweeps`."""
        check_counts(0, selection_sweeps=self.selection_sweeps)
        (rng,) = rng.spawn(1)
        if not self.selection_sweeps:
            return
        features, levels = np.hsplit(x, [len(self._source)])
        sites, naming = self._encoding.sites(x)
        scores = outcome.likelihood.first_slopes(torch.tensor(outcome.coded)).numpy()
        rows, of_levels = split_by_levels(features, scores, [*levels.T, *sites], naming)
        grouped = np.hstack([rows.x, levels])
        found = [self._inclusion_in(rows, grouped, partial(self._tasks, grouped, outcome), rng)]
        found += [
            self._inclusion_in(own, own.x, partial(tree_tasks, own.x, y, 0), rng) for own, y in of_levels
        ]
        self._inclusion = likeliest(np.array(found))
        self.inclusion_probability_ = self._inclusion.mean(0)

    def _inclusion_in(self, table: Table, x: np.ndarray, tasks: Any, rng: np.random.Generator) -> np.ndarray:
        """Of the input columns that the `table` judges. `x` are its rows, with the levels of any groupings."""
        count = self.n_features_in_
        usage = Usage(
            0, self._source[table.features] + count * ~table.judged, 2 * count, self.selection_sweeps
        )
        return usage.inclusion(x, tasks, rng, self._workers)[:, :count]

    def _evidence(self) -> FeatureEvidence | None:
        if not hasattr(self, "inclusion_probability_"):
            return None
        return FeatureEvidence(self._encoding.given, self._inclusion)

    def select(self, fdr: float = 0.05) -> FeatureSelection:
        """The most probable input columns whose expected share of false discoveries is at most `fdr`.

        The result has a boolean `.mask` over the input columns and a `.table()`. A selected column helps to
        predict the outcome given the others. Columns that carry the same information may all be left out.
        """
        check_is_fitted(self)
        if (evidence := self._evidence()) is None:
            raise ValueError(
                "This model was fitted with selection_sweeps=0. Refit it with the default to select."
            )
        selection, doubts = evidence.select(fdr)
        for doubt in doubts:
            warnings.warn(doubt, ConvergenceWarning, stacklevel=2)
        return selection


def select_by_permutation(
    X: Any,
    y: Any,
    *,
    rule: Rule = "local",
    level: float = 0.95,
    permutations: int = 100,
    sweeps: int = 600,
    keep_columns: Any = None,
    allow_odd_rows: bool = False,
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
    keep_columns, allow_odd_rows
        As for the estimators.
    """
    labels = types.infer_dtype(np.ravel(y)) in ("string", "boolean")
    read = Outcome.of_classes if labels else Outcome.of_numbers
    encoding, x, outcome, _ = read_training_rows(X, y, read, (), keep_columns, allow_odd_rows)
    rng, workers = np.random.default_rng(random_state), Workers(n_jobs, progress)
    with one_thread():
        return against_permutations(
            encoding,
            x,
            outcome.observed,
            outcome.class_count,
            rule,
            level,
            permutations,
            sweeps,
            rng,
            workers,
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
    check_rule(rule, level)
    usage = Usage(classes, encoding.source, len(encoding.columns), sweeps)
    return select_above_null(encoding.columns, *usage.shares(x, y, permutations, rng, workers), rule, level)
