"""The permutation test of a cross-validated score."""

from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.validation import PermutationTest, skill
from pyrogrove.models.likelihoods import Survival
from pyrogrove.models.likelihoods.survival_scores import concordance
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import for_splits
from pyrogrove.validation.jobs import Folder, run_jobs
from pyrogrove.validation.splits import Split, for_folds, make_folds
from pyrogrove.validation.working import Steps


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    covariates: Any = None,
    groups: Any = None,
    cv: Any = 5,
    permutations: int = 99,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> PermutationTest:
    """Whether X predicts better than it does when shuffled against the outcome.

    Every permutation is cross-validated anew, with the arguments of `cross_validate`. Covariates stay with
    the outcome, so they cannot earn the images a small p-value by themselves; but images that are related to
    the covariates can, where those act on the outcome in more than a linear way. Rows are shuffled within
    their `groups`, or whole groups are if each has one outcome. Without `groups`, they are shuffled within the
    first random effect's levels, and levels of one size swap places. What is constant within levels that all differ
    in size cannot be tested.
    """
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1; got {permutations}.")
    cases = Cases.prepare(estimator, X, y, covariates, groups)
    rng, levels = np.random.default_rng(random_state), cases.grouped(2).groups if groups is None else None
    cases = for_folds(cv, cases)
    estimator, _ = for_splits(estimator, cases, random_state)
    cv = list(cv) if hasattr(cv, "__next__") else cv
    if levels is None:
        shuffled, how = _permutations(cases, permutations, rng)
    else:
        shuffled, how = (
            [_by_level(levels, rng) for _ in range(permutations)],
            "within levels, and between levels of one size",
        )
    orders = [np.arange(len(cases)), *shuffled]
    tasks = [(order, make_folds(cv, cases.with_outcomes_of(order), random_state)[0]) for order in orders]
    scores, _ = run_jobs(_score, estimator, cases, tasks, label="permutation", n_jobs=n_jobs, resume=resume)
    what = "images" if cases.images else "features"
    return PermutationTest(scores[0], np.array(scores[1:]), f"the {what} shuffled {how}")


def _permutations(cases: Cases, count: int, rng: np.random.Generator) -> tuple[list[np.ndarray], str]:
    """For each permutation, the row whose outcome and covariates each row receives."""
    if cases.groups is None and cases.copies is not None:  # copies with one outcome go on sharing one
        alike = np.column_stack([cases.copies, cases.y])
        _, first, case = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        return [rng.permutation(first)[case] for _ in range(count)], "among all distinct rows"
    if cases.groups is None:
        return [rng.permutation(len(cases)) for _ in range(count)], "among all rows"
    groups = cases.groups
    if pd.Series(cases.y).groupby(groups).nunique().max() > 1:
        places = np.argsort(np.argsort(groups, kind="stable"))
        return [np.lexsort((rng.random(len(cases)), groups))[places] for _ in range(count)], "within groups"
    if cases.covariates is not None and cases.covariates.groupby(groups).nunique().max(axis=None) > 1:
        raise ValueError(
            "Each group has one outcome, so whole groups are shuffled, but the covariates vary within "
            "groups. Leave those covariates out, or give one row a group."
        )
    first = np.unique(groups, return_index=True)[1]
    return [rng.permutation(first)[groups] for _ in range(count)], "among groups"


def _by_level(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Levels of one size swap their rows, in a random order. So what is constant within a level moves too."""
    sizes = np.bincount(levels)

    def lined_up(turns: np.ndarray) -> np.ndarray:
        return np.lexsort((rng.random(len(levels)), turns[levels], sizes[levels]))

    return lined_up(rng.permutation(len(sizes)))[np.argsort(lined_up(np.arange(len(sizes))))]


def _score(estimator: Any, cases: Cases, task: tuple[np.ndarray, list[Split]]) -> Steps:
    cases, folds, predicted = cases.with_outcomes_of(task[0]), task[1], []
    for train, test in folds:
        predicted.append(cases.take(test).predict((yield estimator, cases.take(train))))
    measure = concordance if isinstance(cases.family, Survival) else skill
    return measure(np.concatenate([cases.y[test] for _, test in folds]), np.concatenate(predicted))
