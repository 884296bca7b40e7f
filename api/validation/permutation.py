"""The permutation test of a cross-validated score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.validation import PermutationTest, skill
from pyrogrove.utils.settings import check_counts
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import for_splits
from pyrogrove.validation.jobs import Fitter, Folder, run_jobs
from pyrogrove.validation.splits import Split, for_folds, make_folds


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    covariates: Any = None,
    groups: Any = None,
    cv: Any = 5,
    permutations: int = 99,
    stop_after: int | None = 10,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> PermutationTest:
    """Test whether X predicts the outcome better than it does after being shuffled against the outcome.

    Every permutation is cross-validated anew, so the test takes up to `(permutations + 1) * cv` fits. The covariates
    stay with the outcome, so they cannot earn the images a small p-value by themselves. Images that are related to the
    covariates can still earn one, if those covariates act on the outcome non-linearly.

    Parameters
    ----------
    estimator : estimator
        An unfitted pyrogrove estimator, or for a table any scikit-learn regressor or classifier. It is not changed.
    X : array-like, DataFrame or list of images
        The images or the table, in any form that the estimator's `fit` takes.
    y : array-like of shape (n_rows,)
        The outcome, in any form that the estimator's `fit` takes.
    covariates : DataFrame or array-like of shape (n_rows, n_covariates), default=None
        The covariates of an image estimator, unless they are columns of `X`.
    groups : array-like of shape (n_rows,), default=None
        Each row's site, family or subject. Rows are shuffled within their groups, or whole groups are shuffled if
        each group has one outcome. If None, rows are shuffled within the levels of the first random effect, and
        levels of equal size swap places. A predictor that is constant within levels therefore cannot be tested if
        all levels differ in size.
    cv : int, splitter or iterable of pairs, default=5
        The splits, as for `cross_validate`.
    permutations : int, default=99
        The most shuffles. The smallest possible p-value is `1 / (permutations + 1)`.
    stop_after : int or None, default=10
        The test stops when this many shuffles have scored at least as well as the real data (Besag and Clifford 1991).
        Its p-value stays exact, and below `stop_after / permutations` it is that of all the shuffles. None runs all.
    random_state : int, default=0
        The seed of the shuffles and the splits, and of the fits if the estimator has no seed of its own.
    n_jobs : int, default=None
        How many permutations run at once, as for `cross_validate`.
    resume : str or path, default=None
        A folder in which each finished permutation is saved. Repeating the same call then runs only the missing ones.

    Returns
    -------
    PermutationTest
        The held-out `score` of the real data, the `null_scores` of the shuffled data, and the `p_value`. The score
        is R² for numbers, the Brier skill score for classes, and the concordance for survival times.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from pyrogrove import permutation_test
    >>> X, y = load_diabetes(return_X_y=True)
    >>> permutation_test(Ridge(), X, y, cv=3, permutations=19).p_value
    0.05
    """
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1; got {permutations}.")
    if stop_after is not None:
        check_counts(1, stop_after=stop_after)
    cases = Cases.prepare(estimator, X, y, covariates, groups)
    shuffle, how = _shuffler(cases, np.random.default_rng(random_state))
    cases = for_folds(cv, cases)
    estimator, _ = for_splits(estimator, cases, random_state)
    cv = list(cv) if hasattr(cv, "__next__") else cv  # every permutation reads the splits again
    orders = [np.arange(len(cases)), *(shuffle() for _ in range(permutations))]
    tasks = [(order, make_folds(cv, cases.with_outcomes_of(order), random_state)[0]) for order in orders]

    def still_needed(scores: list[float]) -> int:
        return (stop_after or permutations) - sum(x >= scores[0] for x in scores[1:]) + (not scores)

    scores, _ = run_jobs(
        _score,
        estimator,
        cases,
        tasks,
        "permutation",
        n_jobs,
        resume,
        fits_each=len(tasks[0][1]),
        still_needed=still_needed,
    )
    stopped = stop_after is not None and not still_needed(scores)
    what = "images" if cases.images else "features"
    return PermutationTest(scores[0], np.array(scores[1:]), f"the {what} shuffled {how}", stopped)


def _shuffler(cases: Cases, rng: np.random.Generator) -> tuple[Callable[[], np.ndarray], str]:
    """Return a function that draws, for each row, the row whose outcome and covariates it receives; and its words."""
    groups, levels = cases.groups, cases.grouped(2).groups
    if groups is None:
        if levels is not None:
            return lambda: _by_level(levels, rng), "within levels, and between levels of one size"
        if cases.copies is None:
            return lambda: rng.permutation(len(cases)), "among all rows"
        # Duplicates that have the same outcome must go on sharing one.
        alike = np.column_stack([cases.copies, cases.y])
        _, first, case = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        return lambda: rng.permutation(first)[case], "among all distinct rows"
    if pd.Series(cases.y).groupby(groups).nunique().max() > 1:
        places = np.argsort(np.argsort(groups, kind="stable"))
        return lambda: np.lexsort((rng.random(len(cases)), groups))[places], "within groups"
    if cases.covariates is not None and cases.covariates.groupby(groups).nunique().max(axis=None) > 1:
        raise ValueError(
            "Each group has one outcome, so whole groups are shuffled, but the covariates vary within "
            "groups. Leave those covariates out, or give one row a group."
        )
    first = np.unique(groups, return_index=True)[1]
    return lambda: rng.permutation(first)[groups], "among groups"


def _by_level(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle rows within levels and swap levels of equal size, so that what is constant within a level moves too."""
    sizes = np.bincount(levels)

    def sorted_rows(ranks: np.ndarray) -> np.ndarray:
        return np.lexsort((rng.random(len(levels)), ranks[levels], sizes[levels]))

    return sorted_rows(rng.permutation(len(sizes)))[np.argsort(sorted_rows(np.arange(len(sizes))))]


def _score(fit: Fitter, cases: Cases, order: np.ndarray, folds: list[Split]) -> float:
    """Return the cross-validated score when the rows have the outcomes and covariates of the rows in `order`."""
    cases = cases.with_outcomes_of(order)
    observed = np.concatenate([cases.y[test] for _, test in folds])
    splits = ((cases.take(train), cases.take(test)) for train, test in folds)
    predicted = np.concatenate([test.predict(fit(train, test.goal)) for train, test in splits])
    if cases.family is None:
        return skill(observed, predicted)
    return cases.family.scores(observed, predicted)[cases.family.scored_by]
