"""Cross-validation beside baselines."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pyrogrove.analysis import messages
from pyrogrove.analysis.validation import MODEL, CrossValidation, without
from pyrogrove.datasets.images.stacks import has_uneven_gaps, shows_profiles
from pyrogrove.datasets.layers import Layers
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.models.likelihoods import Ordinal
from pyrogrove.utils.findings import Finding
from pyrogrove.validation.baselines import predict_baselines
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.jobs import Folder, run_jobs, seeded
from pyrogrove.validation.splits import for_folds, make_folds
from pyrogrove.validation.working import Steps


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

    Images are read once. Masks, scaling and penalties are learnt from each split's training rows. With several
    images a subject, each also has a row "model without" it: the same fit, given that image's training mean.

    Parameters
    ----------
    estimator, X, y, covariates
        An unfitted estimator, and what its `fit` takes.
    groups
        Each row's site, family or subject. A group is never on both sides of a split, nor are copies of a row.
        Left out, a number of folds keeps together the levels of the first random effect that has so many.
    cv
        A number of folds, shuffled and stratified by any class or event; a scikit-learn splitter such as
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
    cases = for_folds(cv, Cases.prepare(estimator, X, y, covariates, groups))
    folds, design = make_folds(cv, cases, random_state)
    estimator, notes = for_splits(estimator, cases, random_state)
    if cases.levels is not None and cases.groups is None and isinstance(cv, Integral):
        warnings.warn(note := messages.too_few_levels(int(cv)), stacklevel=2)
        notes = (*notes, note)
    tasks = [(train, test, level) for train, test in folds]
    results, problems = run_jobs(_fold, estimator, cases, tasks, label="fold", n_jobs=n_jobs, resume=resume)
    predictions, intervals, rivals, log_scores = zip(*results, strict=True)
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
        clusters=np.arange(len(cases)) if cases.units is None else cases.units,
        design=design,
        notes=notes,
        problems=problems,
        rivals=rivals[0],
        log_scores={
            name: np.concatenate([fold[name] for fold in log_scores])
            for name in everywhere
            if all(name in fold for fold in log_scores)
        },
        _family=cases.family,
    )


def for_splits(estimator: Any, cases: Cases, seed: int) -> tuple[Any, tuple[Finding, ...]]:
    """The estimator to fit in each split. A mask learnt without a row may include that row's gaps."""
    estimator = seeded(estimator, seed)
    if (
        not cases.images
        or estimator.impute
        or estimator.mask is not None
        or estimator.coordinates is not None
    ):
        return estimator, ()
    if estimator.profiles == "auto" and shows_profiles(cases.X):  # a fold's rows alone may not show it
        return estimator.set_params(profiles=True), ()
    if not has_uneven_gaps(cases.X, estimator.profiles):
        return estimator, ()
    warnings.warn(note := messages.held_out_gaps(), stacklevel=3)
    return estimator.set_params(impute=True), (note,)


def _is_transformed(model: Any) -> bool:
    """Whether `family="auto"` has chosen more than a plain Gaussian."""
    return isinstance(model, BayesianEstimator) and model._fit.outcome.effects_on_outcome


def _fold(estimator: Any, cases: Cases, task: tuple[np.ndarray, np.ndarray, float]) -> Steps:
    train, test, interval = cases.take(task[0]), cases.take(task[1]), None
    model = yield estimator, train
    if cases.classes is None and hasattr(model, "predict_interval"):
        interval = model.predict_interval(test.X, level=task[2], **test.keywords)
        interval = cases.family.scored(interval) if isinstance(cases.family, Ordinal) else interval
    predictions, log_scores, rivals = predict_baselines(model, train, test)
    seen = {MODEL: test}
    for name in test.X.images if isinstance(test.X, Layers) else ():
        seen[without(name)] = replace(test, X=replace(test.X, withheld=name))
    if cases.family is not None or _is_transformed(model):
        log_scores = {
            name: model._log_scores(x.X, x.y, x.covariates) for name, x in seen.items()
        } | log_scores
    return {name: x.predict(model) for name, x in seen.items()} | predictions, interval, rivals, log_scores
