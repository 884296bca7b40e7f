"""Feature selection by a permutation test of how often a small forest splits on each column."""

from typing import Any

import numpy as np
from pandas.api import types

from pyrogrove.analysis.selection.features import FeatureSelection, Rule, check_rule, select_above_null
from pyrogrove.fitting.tables import table_problem
from pyrogrove.inference.tables.problem import TableProblem
from pyrogrove.inference.tables.usage import split_shares
from pyrogrove.inputs.tables import read_table
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.settings import check_counts
from pyrogrove.utils.workers import Workers, one_thread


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

    This is the procedure of Bleich, Kapelner, George and Jensen (2014). Columns compete for the splits, so where most
    of them matter, few are kept.

    Parameters
    ----------
    X : data frame or array of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The outcome. Numbers are taken as continuous, and text and booleans as classes.
    rule : {"local", "global_max", "global_se"}, default="local"
        "local" tests each feature at `level`. The other two hold that level for all features at once.
    level : float, default=0.95
        The quantile of the null distribution that a feature must pass.
    permutations : int, default=100
        How many permuted outcomes make up the null distribution.
    sweeps : int, default=600
        The length of each chain. There is one for each permutation, and ten for the outcome itself.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or a row of
        totals.
    random_state : int, default=None
        The seed.
    n_jobs : int, default=None
        The number of processes. None uses threads, on all the cores that are allowed. No result depends on it.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    FeatureSelection
        A boolean `mask` over the input columns, and a `table()`.
    """
    labels = types.infer_dtype(np.ravel(y)) in ("string", "boolean")
    read = Outcome.of_classes if labels else Outcome.of_numbers
    masker, x, outcome = read_table(X, y, read, (), keep_columns, allow_odd_rows)
    rng, workers = np.random.default_rng(random_state), Workers(n_jobs, progress)
    problem = table_problem(masker.encoding, x, outcome, rng, workers)
    with one_thread():
        return against_permutations(problem, masker.encoding.given, rule, level, permutations, sweeps)


def against_permutations(
    problem: TableProblem, names: tuple[str, ...], rule: Rule, level: float, permutations: int, sweeps: int
) -> FeatureSelection:
    """Run `select_by_permutation` on rows that are encoded already, whose input columns have these `names`."""
    check_counts(2, permutations=permutations, sweeps=sweeps)
    check_rule(rule, level)
    return select_above_null(names, *split_shares(problem, sweeps, permutations), rule, level)
