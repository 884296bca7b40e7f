"""Stability selection over subsamples."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.analysis.selection.voxels import Selection, Stability
from pyrogrove.fitting.goals import Selected
from pyrogrove.validation.cases import Cases, takes_images
from pyrogrove.validation.jobs import Fitter, Folder, run_jobs, seeded
from pyrogrove.validation.splits import make_subsamples

_FEWEST_LEVELS = 10  # a random effect with this many levels is subsampled by whole levels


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
    min_stability: float = 0.6,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> Stability:
    """Find the voxels and regions that an image model selects in most of its fits to random subsamples.

    This is the procedure of section 5 of Wu, Wu and Kang (2025). A voxel's stability is the proportion of fits
    that selected it. It shows how far a selection depends on the sample, and is not itself an error rate.

    Parameters
    ----------
    estimator : estimator
        An unfitted image estimator, such as `SVNNRegressor`. It is not changed.
    X : array-like, DataFrame or list of images
        The images, in any form that the estimator's `fit` takes.
    y : array-like of shape (n_rows,)
        The outcome, in any form that the estimator's `fit` takes.
    covariates : DataFrame or array-like of shape (n_rows, n_covariates), default=None
        The covariates, unless they are columns of `X`.
    groups : array-like of shape (n_rows,), default=None
        Each row's site, family or subject. A subsample then takes whole groups. If None, the groups are the levels
        of the first random effect that has at least ten levels.
    splits : int, default=50
        The number of subsamples, each of which costs one fit.
    train_size : float, default=0.8
        The proportion of the rows, or of the groups, in each subsample.
    fdr : float, default=0.05
        The false discovery rate at which each fit selects voxels and finds regions.
    min_stability : float, default=0.6
        A voxel is in the result's `mask` if its stability exceeds this.
    random_state : int, default=0
        The seed of the subsamples, and of the fits if the estimator has no seed of its own.
    n_jobs : int, default=None
        How many fits run at once, as for `cross_validate`.
    resume : str or path, default=None
        A folder in which each finished subsample is saved. Repeating the same call then fits only the missing ones.

    Returns
    -------
    Stability
        A selection whose `probability` is each voxel's stability, and whose `effect` is the mean over the fits. Its
        `regions` holds the same for the voxels that lie in a region of `find_regions`, and `of(regions)` gives how
        often each of a model's regions was found again.
    """
    if not takes_images(estimator):
        raise ValueError("Stability selection needs an image estimator.")
    if not (0 < fdr < 1 and 0 <= min_stability < 1):
        raise ValueError(f"fdr and min_stability must lie between 0 and 1; got {fdr} and {min_stability}.")
    cases = Cases.prepare(estimator, X, y, covariates, groups).grouped(_FEWEST_LEVELS)
    tasks = [(rows, fdr) for rows in make_subsamples(cases, splits, train_size, random_state)]
    estimator = seeded(estimator, random_state)
    results, problems = run_jobs(_select, estimator, cases, tasks, "subsample", n_jobs, resume)
    space = replace(results[0][0], mask=np.logical_or.reduce([x[0].mask for x in results]), notes=())
    stability, effect, in_region = np.zeros((3, *space.mask.shape))
    for learnt, selected, effects, places in results:  # each subsample has learnt its own mask
        stability[learnt.mask] += selected
        effect[learnt.mask] += effects
        in_region.flat[places] += 1
    stability, effect, in_region = stability / splits, effect / splits, in_region / splits
    these = f"These {space.geometry.noun[1]}"
    how_often = (
        f"at a false discovery rate of {fdr:g}, in more than {min_stability:.0%} of {splits} fits to a random "
        f"{train_size:.0%} of the data; stability is not itself an error rate."
    )
    statement = f"{these} lay in a region, {how_often}"
    regions = Selection(in_region > min_stability, in_region, effect, space, statement)
    statement = f"{these} were selected, {how_often}"
    found = tuple(places for *_, places in results)
    stable = stability > min_stability
    return Stability(stable, stability, effect, space, statement, problems, regions=regions, _found=found)


def _select(fit: Fitter, cases: Cases, rows: np.ndarray, fdr: float) -> tuple:
    """Return one subsample's space, the selection and effects inside its mask, and the flat indices of its regions."""
    model = fit(cases.take(rows), Selected())
    selection = model.select(fdr=fdr)
    space = replace(selection.space, means=None)
    places = np.flatnonzero(model.posterior_.regions(fdr).labels)
    return space, selection.mask[space.mask], selection.effect[space.mask], places
