"""Cross-validation of a model beside linear baselines."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pyrogrove.analysis.validation import MODEL, CrossValidation, without
from pyrogrove.datasets.maskers.stacks import has_uneven_gaps, shows_profiles
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.validation.baselines import ByName, predict_baselines
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.jobs import Fitter, Folder, run_jobs, seeded
from pyrogrove.validation.splits import for_folds, make_folds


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
    """Predict every row from a model that never saw it, beside linear baselines on the same splits.

    The images are read once. Masks, scaling and penalties are learnt from each split's training rows, so nothing
    leaks from the held-out rows. If a subject has several images, the scores also have a row "model without" each
    image, in which the same fit is given that image's training mean in its place.

    Unless an image estimator is given `draws` or `thin`, each split's chains run only until the Monte Carlo error of
    their held-out predictions is small beside the noise. That rule does not see the held-out outcomes.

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
        Each row's site, family or subject. No group is ever on both sides of a split, and neither are duplicate
        rows. If None and `cv` is a number, the groups are the levels of the first random effect that has at least
        `cv` levels.
    cv : int, splitter or iterable of pairs, default=5
        A number of folds, which are shuffled and stratified by any class or event; a scikit-learn splitter, such
        as `TrainOnOneGroup`; or pairs of arrays that hold the positions of the training and the held-out rows.
    level : float, default=0.9
        The level of the predictive intervals, and of the intervals that compare the model with the baselines.
    random_state : int, default=0
        The seed of the splits, and of the fits if the estimator has no seed of its own.
    n_jobs : int, default=None
        How many fits run at once, each on one core. None uses all the cores that are allowed, and no choice changes
        the result. Inside `joblib.parallel_config(backend="dask")`, the fits run on the cluster.
    resume : str or path, default=None
        A folder in which each finished split is saved. Repeating the same call then fits only the missing splits.

    Returns
    -------
    CrossValidation
        The held-out predictions. Its `scores()` has a row for the model and each baseline, `compare()` gives the
        model's gain over each baseline with an interval, and `table()` lists each row's prediction.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from pyrogrove import cross_validate
    >>> X, y = load_diabetes(return_X_y=True)
    >>> validation = cross_validate(Ridge(alpha=0.1), X, y, cv=3)
    >>> validation.compare().loc["no predictors", "verdict"]
    'better'
    """
    central(level)  # refuses a level outside (0, 1)
    cases = for_folds(cv, Cases.prepare(estimator, X, y, covariates, groups))
    folds, design = make_folds(cv, cases, random_state)
    estimator, notes = for_splits(estimator, cases, random_state)
    if cases.levels is not None and cases.groups is None and isinstance(cv, Integral):
        text = (
            f"No random effect has {cv} levels, so the folds share their levels, and the scores describe new rows of "
            "known levels. To score new levels, use fewer folds."
        )
        notes += (Finding(text, "too_few_levels", {"folds": int(cv)}),)
        warn(notes[-1])
    tasks = [(train, test, level) for train, test in folds]
    results, problems = run_jobs(_fold, estimator, cases, tasks, "fold", n_jobs, resume)
    predictions, intervals, rivals, log_scores = zip(*results, strict=True)
    rows = np.concatenate([test for _, test in folds])
    return CrossValidation(
        rows=rows,
        splits=np.repeat(np.arange(len(folds)), [len(test) for _, test in folds]),
        observed=cases.y[rows],
        predictions=_pooled(predictions),
        interval=None if intervals[0] is None else np.concatenate(intervals),
        level=level,
        classes=cases.classes,
        ids=cases.ids,
        clusters=np.arange(len(cases)) if cases.units is None else cases.units,
        design=design,
        notes=notes,
        problems=problems,
        rivals=rivals[0],
        log_scores=_pooled(log_scores),
        _family=cases.family,
    )


def for_splits(estimator: Any, cases: Cases, seed: int) -> tuple[Any, tuple[Finding, ...]]:
    """Return the estimator to fit in each split, and a note if it must impute.

    An automatic mask that is learnt without a row may include voxels that are missing from that row's image.
    """
    estimator = seeded(estimator, seed)
    learns_mask = cases.images and estimator.mask is None and estimator.coordinates is None
    if not learns_mask or estimator.impute:
        return estimator, ()
    if estimator.profiles == "auto" and shows_profiles(cases.X):  # one fold's rows may be too few to show it
        return estimator.set_params(profiles=True), ()
    if not has_uneven_gaps(cases.X, estimator.profiles):
        return estimator, ()
    text = "Voxels that a held-out image lacks, but all of its training images have, are imputed by the training mean."
    warn(note := Finding(text, "held_out_gaps"))
    return estimator.set_params(impute=True), (note,)


def _fold(fit: Fitter, cases: Cases, train_rows: np.ndarray, test_rows: np.ndarray, level: float) -> tuple:
    """Return one fold's predictions by method, the model's intervals, the rival methods, and log scores by method."""
    train, test = cases.take(train_rows), cases.take(test_rows)
    model, interval = fit(train, test.goal), None
    if cases.classes is None and hasattr(model, "predict_interval"):
        interval = model.predict_interval(test.X, level=level, **test.keywords)
        interval = interval if cases.family is None else cases.family.scored(interval)
    predictions, log_scores, rivals = predict_baselines(model, train, test)
    variants = {MODEL: test}
    for name in model.space_.image_names if cases.images else ():
        variants[without(name)] = replace(test, X=replace(test.X, withheld=name))
    transformed = isinstance(model, BayesianEstimator) and model.posterior_.fit.outcome.effects_on_outcome
    if cases.family is not None or transformed:  # family="auto" may have chosen more than a plain Gaussian
        scores = {name: model.posterior_.log_scores(x.X, x.y, x.covariates) for name, x in variants.items()}
        log_scores = scores | log_scores
    predictions = {name: x.predict(model) for name, x in variants.items()} | predictions
    return predictions, interval, rivals, log_scores


def _pooled(folds: tuple[ByName, ...]) -> ByName:
    """Join the folds' arrays, for each method that all folds have."""
    methods = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: np.concatenate([fold[name] for fold in folds]) for name in methods}
