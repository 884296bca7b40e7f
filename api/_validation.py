"""Cross-validation beside baselines, the permutation test, and stability selection."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pyrogrove._baselines import predict_baselines
from pyrogrove._cases import Cases, takes_images
from pyrogrove._jobs import run_jobs
from pyrogrove._splits import Split, make_folds, make_subsamples
from pyrogrove.analysis.selection import Selection
from pyrogrove.analysis.validation import MODEL, CrossValidation, PermutationTest, skill
from pyrogrove.datasets.sources import Arrays, ImageStack

Folder = str | os.PathLike[str] | None


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    covariates: Any = None,
    groups: Any = None,
    cv: Any = 5,
    level: float = 0.9,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> CrossValidation:
    """Predict every row from a model that never saw it, beside simple baselines on the same splits.

    Images are read once. Masks, scaling and penalties are learnt from each split's training rows.

    Parameters
    ----------
    estimator, X, y, covariates
        An unfitted estimator, and what its `fit` takes.
    groups
        Each row's site, family or subject. A group is never on both sides of a split.
    cv
        A number of folds, shuffled and (for classes) stratified; a scikit-learn splitter such as
        `TrainOnOneGroup`; or pairs of training and held-out rows.
    level
        The level of the predictive intervals.
    random_state
        Seeds the splits, and the fits of an estimator that has no seed of its own.
    n_jobs
        How many fits run at once. Inside `joblib.parallel_config(backend="dask")` they run on the cluster.
    resume
        A folder for finished splits. The same call then fits only those that are missing.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
    cases = Cases.prepare(estimator, X, y, covariates, groups)
    folds, design = make_folds(cv, cases, random_state)
    estimator, notes = _for_splits(estimator, cases, random_state)
    tasks = [(train, test, level) for train, test in folds]
    results, problems = run_jobs(_fold, estimator, cases, tasks, label="fold", n_jobs=n_jobs, resume=resume)
    predictions, intervals = zip(*results, strict=True)
    rows = np.concatenate([test for _, test in folds])
    everywhere = [name for name in predictions[0] if all(name in fold for fold in predictions)]
    return CrossValidation(
        rows=rows,
        splits=np.repeat(np.arange(len(folds)), [len(test) for _, test in folds]),
        observed=cases.y[rows],
        predictions={name: np.concatenate([fold[name] for fold in predictions]) for name in everywhere},
        interval=None if intervals[0] is None else np.concatenate(intervals),
        level=level,
        classes=cases.classes,
        ids=cases.ids,
        clusters=np.arange(len(cases)) if cases.groups is None else cases.groups,
        design=design,
        notes=notes,
        problems=problems,
    )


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
    their `groups`, or whole groups are if each has one outcome.
    """
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1; got {permutations}.")
    cases = Cases.prepare(estimator, X, y, covariates, groups)
    estimator, _ = _for_splits(estimator, cases, random_state)
    cv = list(cv) if hasattr(cv, "__next__") else cv
    shuffled, how = _permutations(cases, permutations, np.random.default_rng(random_state))
    orders = [np.arange(len(cases)), *shuffled]
    tasks = [(order, make_folds(cv, cases.with_outcomes_of(order), random_state)[0]) for order in orders]
    scores, _ = run_jobs(_score, estimator, cases, tasks, label="permutation", n_jobs=n_jobs, resume=resume)
    what = "images" if takes_images(estimator) else "features"
    return PermutationTest(scores[0], np.array(scores[1:]), f"the {what} shuffled {how}")


def stability_selection(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    covariates: Any = None,
    groups: Any = None,
    splits: int = 50,
    train_size: float = 0.8,
    fdr: float = 0.05,
    threshold: float = 0.6,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> Selection:
    """The voxels that an image model selects in more than `threshold` of its fits to random subsamples.

    This is section 5 of Wu, Wu and Kang (2025). Each of the `splits` fits sees `train_size` of the rows, or
    of the `groups`, and selects at `fdr`. The result's `probability` is each voxel's stability, the share of
    fits that selected it, and its `effect` is their mean. Other arguments are those of `cross_validate`.
    """
    if not takes_images(estimator):
        raise ValueError("Stability selection needs an image estimator.")
    if not (0 < fdr < 1 and 0 <= threshold < 1):
        raise ValueError(f"fdr and threshold must lie between 0 and 1; got {fdr!r} and {threshold!r}.")
    cases = Cases.prepare(estimator, X, y, covariates, groups)
    tasks = [(rows, fdr) for rows in make_subsamples(cases, splits, train_size, random_state)]
    estimator = _seeded(estimator, random_state)
    results, problems = run_jobs(
        _select, estimator, cases, tasks, label="subsample", n_jobs=n_jobs, resume=resume
    )
    first = results[0][0]
    inside, (stability, effect) = first.mask.copy(), np.zeros((2, *first.mask.shape))
    for own, selected, effects in results:  # each subsample has learnt its own mask
        inside |= own.mask
        stability[own.mask] += selected
        effect[own.mask] += effects
    stability, effect = stability / splits, effect / splits
    statement = (
        f"These voxels were selected, at a false discovery rate of {fdr:g}, in more than {threshold:.0%} of "
        f"{splits} fits to a random {train_size:.0%} of the data; stability is not itself an error rate."
    )
    space = replace(first, mask=inside, notes=problems)
    return Selection(stability > threshold, stability, effect, space, statement)


def _seeded(estimator: Any, seed: int) -> Any:
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def _for_splits(estimator: Any, cases: Cases, seed: int) -> tuple[Any, tuple[str, ...]]:
    """The estimator to fit in each split. A mask learnt without a row may include that row's gaps."""
    estimator = _seeded(estimator, seed)
    if (
        not takes_images(estimator)
        or estimator.impute
        or estimator.mask is not None
        or estimator.coordinates is not None
    ):
        return estimator, ()
    source = cases.X if isinstance(cases.X, ImageStack) else Arrays(cases.X)
    gaps = sum((~np.isfinite(block)).sum(0) for block in source.blocks())
    if np.isin(gaps, (0, len(cases))).all():
        return estimator, ()
    note = "Where a held-out image lacks voxels that all of its training images have, their means stand in."
    warnings.warn(note, UserWarning, stacklevel=3)
    return estimator.set_params(impute=True), (note,)


def _permutations(cases: Cases, count: int, rng: np.random.Generator) -> tuple[list[np.ndarray], str]:
    """For each permutation, the row whose outcome and covariates each row receives."""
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


def _fold(
    estimator: Any, cases: Cases, task: tuple[np.ndarray, np.ndarray, float], checkpoint: Path | None
) -> Any:
    train, test, interval = cases.take(task[0]), cases.take(task[1]), None
    model = train.fit(estimator, checkpoint)
    if cases.classes is None and hasattr(model, "predict_interval"):
        interval = model.predict_interval(test.X, level=task[2], **test.keywords)
    return {MODEL: test.predict(model), **predict_baselines(model, train, test)}, interval


def _score(
    estimator: Any, cases: Cases, task: tuple[np.ndarray, list[Split]], checkpoint: Path | None
) -> float:
    cases, folds = cases.with_outcomes_of(task[0]), task[1]
    predicted = [cases.take(test).predict(cases.take(train).fit(estimator)) for train, test in folds]
    return skill(np.concatenate([cases.y[test] for _, test in folds]), np.concatenate(predicted))


def _select(estimator: Any, cases: Cases, task: tuple[np.ndarray, float], checkpoint: Path | None) -> Any:
    selection = cases.take(task[0]).fit(estimator, checkpoint).select(fdr=task[1])
    space = replace(selection.space, means=None)
    return space, selection.mask[space.mask], selection.effect[space.mask]
