"""A simulation on the user's own images, which measures the power and the false discoveries of a selection."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import is_classifier
from sklearn.feature_selection import f_regression
from threadpoolctl import threadpool_limits

from pyrogrove.analysis.selection.clusters import label_clusters
from pyrogrove.analysis.selection.fdr import fdp_and_power, score_regions
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.maskers.reading import TrainingImages, learn_images, read_training_images
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.rows.check import row_labels
from pyrogrove.datasets.simulation import plant_outcome
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.inputs.checks import check_study, warn_or_refuse
from pyrogrove.inputs.images import reading_settings, stacked
from pyrogrove.models.likelihoods import Bernoulli, Gaussian
from pyrogrove.models.likelihoods.outcome import Outcome, resolve_family
from pyrogrove.validation import planting
from pyrogrove.validation.cases import Cases, takes_images
from pyrogrove.validation.jobs import Fitter, Folder, run_jobs


def check_calibration(
    estimator: Any,
    X: Any,
    *,
    sizes: Sequence[int] | str | None = None,
    region: Any = 0.02,
    atlas: Any = None,
    r2: float = 0.4,
    fdr: float | Sequence[float] = 0.05,
    repeats: int = 10,
    random_state: int = 0,
    n_jobs: int | None = None,
    resume: Folder = None,
) -> pd.DataFrame:
    """Plant a region in your images, simulate outcomes from it, fit the model, and count its false discoveries.

    The simulated outcome is the sum of the region's voxels plus normal noise. A classifier gets that outcome split
    at its median, and an ordinal family gets it split at its quintiles. A survival family takes it as the log time
    and censors about 30% of the rows. Any other family that cannot take it as it is, such as one of counts, draws
    outcomes with it as the linear predictor. Covariates and random effects play no part.

    With `sizes`, each repeat plants its effect in all the images, and then fits nested random subsamples. The
    place, the strength and each participant's outcome are therefore the same at every size.

    Parameters
    ----------
    estimator : estimator
        An unfitted image estimator, such as `SVNNRegressor`. It is not changed.
    X : array-like, DataFrame or list of images
        The images, in any form that the estimator's `fit` takes.
    sizes : sequence of int or "auto", default=None
        The numbers of participants to fit, each from 10 to as many as there are. If the ids of a data frame repeat,
        a subsample takes one random row of each participant. It never takes a duplicate image. "auto" takes a
        quarter, a half and all of the participants. None fits all the rows.
    region : float, ndarray of bool, image, path, str or list of str, default=0.02
        The true region, as an array in the shape of the fitted maps, as a mask's image or file, or as names in the
        `atlas`. Only the part inside the mask of all the images counts. A number is a proportion of the voxels, and
        each repeat then plants a ball of that size at a random place.
    atlas : path, image, array, tuple or nilearn atlas, default=None
        The atlas in which `region` names one or more regions, in any of the forms that `Selection.table` takes.
    r2 : float, default=0.4
        The proportion of the outcome's variance that the region explains, over all the images.
        With 0, the outcome is pure noise.
    fdr : float or sequence of float, default=0.05
        The false discovery rates at which to select. Several rates share the same fits.
    repeats : int, default=10
        The number of simulated outcomes, each of which costs one fit at each size.
    random_state : int, default=0
        The seed of the regions, the outcomes and the fits.
    n_jobs : int, default=None
        How many fits run at once, as for `cross_validate`.
    resume : str or path, default=None
        A folder in which each finished fit's scores are saved. Repeating the same call then fits only the missing ones.

    Returns
    -------
    DataFrame
        One row for each `repeat`, `fdr` and `method`. The method "model" is the estimator, and "t-tests" is
        voxel-wise t-tests with the Benjamini–Hochberg correction. `attrs["problems"]` holds the fits' warnings.

        These columns judge the selection of voxels:

        - `selected` is the number of selected voxels.
        - `false_share` is their false discovery proportion. If its mean exceeds `fdr`, the selection does not
          control the false discovery rate on these images.
        - `power` is the proportion of the true region that was selected.

        These judge the regions of `find_regions`, or the clusters of the t-tests:

        - `regions` is their number, and `false_regions` the number that do not overlap the true region.
        - `found` is the proportion of the true region's clusters that some region overlaps.
        - `size_ratio` is the median ratio of a region's size to that of the true cluster that it overlaps.

        With `sizes` there is such a row for each `size`, and `PowerCurve` summarises the table. It then also has:

        - `region_voxels`, the median size of the regions that overlap the true one, and `planted_voxels`, the size
          of the true one. `region_ml` and `planted_ml` give the same in millilitres, if voxels have a volume.
        - `r2`, and the number of `participants` from whom the subsamples were drawn.
    """
    if not takes_images(estimator):
        raise ValueError("The calibration check needs an image estimator.")
    levels = [float(level) for level in np.atleast_1d(fdr)]
    proportions = [*levels, float(region)] if isinstance(region, Real) else levels
    if not (all(0 < value < 1 for value in proportions) and 0 <= r2 <= 1 and repeats > 0):
        raise ValueError("fdr, r2 and a region's size must lie between 0 and 1, and repeats be positive.")
    X = as_pandas(X)
    if sizes is not None and isinstance(X, pd.DataFrame):  # reading the images can take minutes
        planting.checked_sizes(sizes, len(np.unique(planting.people_of(X, len(X)))), "participants")
    stack = stacked(estimator, given := split_frame(X, None, estimator.image_columns)[0])
    with warnings.catch_warnings(action="ignore"):  # the fits give the reader's warnings
        images = read_training_images(stack, **reading_settings(estimator))
    voxels, space, count = images.voxels, images.space, len(stack)
    counts = None
    if sizes is not None:
        people = _participants(estimator, X, given, images)
        counts = planting.checked_sizes(sizes, people.nunique(), "participants who have distinct images")
    fixed = planting.given_region(region, atlas, space)
    variance = np.concatenate([block.var(0, dtype=float) for block in planting.blocks(voxels)])
    named = getattr(estimator, "family", "auto")
    family = None if is_classifier(estimator) else resolve_family("gaussian" if named == "auto" else named)

    tasks, keys = list[tuple](), []
    for repeat, seed in enumerate(np.random.default_rng(random_state).integers(2**31, size=repeats).tolist()):
        rng = np.random.default_rng(seed)
        planted = planting.random_ball(region, variance, space, rng) if fixed is None else fixed
        with threadpool_limits(
            1
        ):  # the outcome names the resumed files, so no bit of it may depend on the cores
            y = (family or Bernoulli()).plant(plant_outcome(voxels, planted.astype(float), r2, rng), rng)
        truth = np.flatnonzero(space.unmask(planted) & (r2 > 0))
        if counts is None:
            tasks.append((seed, y, truth, levels, None))
            keys.append({"repeat": repeat})
            continue
        order = planting.one_row_each(people, rng)
        tasks += [(seed, y, truth, levels, np.sort(order[:size])) for size in counts]
        keys += [{"size": size, "repeat": repeat} for size in counts]
    del images, voxels  # the fits need the memory

    cases = Cases(stack, True, np.zeros(count), np.arange(count), family=family, checked=sizes is not None)
    label = "repeat" if sizes is None else "subsample"
    results, problems = run_jobs(_fit_and_score, estimator, cases, tasks, label, n_jobs, resume)
    table = pd.DataFrame([key | row for key, result in zip(keys, results, strict=True) for row in result])
    if sizes is not None:
        table = table.assign(r2=float(r2), participants=people.nunique())
        table.attrs |= {"rows": count, "noun": space.geometry.noun[1], "model": type(estimator).__name__}
        table.attrs["region"] = planting.described(region, atlas, space)
    table.attrs["problems"] = problems
    return table


def _participants(estimator: Any, X: Any, given: Any, images: TrainingImages) -> pd.Series:
    """Run the input checks on all the images, and return the participant of each row that is not a duplicate."""
    count = len(images.voxels)
    outcome = Outcome.of_numbers(np.linspace(0, 1, count), count, Gaussian())  # no check objects to it
    check = check_study(images, given, (None, None, np.zeros((count, 0))), outcome, row_labels(count, X))
    warn_or_refuse(check, estimator.allow_odd_rows)
    return pd.Series(planting.people_of(X, count))[check.copies == np.arange(count)]


def _fit_and_score(
    fit: Fitter,
    cases: Cases,
    seed: int,
    y: np.ndarray,
    planted: np.ndarray,
    levels: list[float],
    subsample: np.ndarray | None,
) -> list[dict]:
    """Return the table's rows for each method and false discovery rate. `planted` holds flat indices of a map."""
    cases = replace(cases, y=y) if subsample is None else replace(cases, y=y).take(subsample)
    voxels, space = learn_images(cases.X, **reading_settings(fit.estimator))
    observed = (cases.family or Bernoulli()).observed_columns(cases.y)["y"]
    q_values = stats.false_discovery_control(_p_values(voxels, observed))
    del voxels  # the fit needs the memory
    model = fit(cases, random_state=seed, random_effects=(), moderators=None)
    truth, rows = np.zeros(space.mask.shape, bool), []
    truth.flat[planted] = True
    for level in levels:
        significant = space.unmask(q_values <= level)
        for method, mask, labels in (
            ("model", model.select(level).mask, model.posterior_.regions(level).labels),
            ("t-tests", significant, label_clusters(significant, space)),
        ):
            row = {"method": method, "fdr": level, "selected": int(mask.sum())} | fdp_and_power(mask, truth)
            row |= score_regions(labels, label_clusters(truth, space))
            rows.append(row if subsample is None else row | _extents(labels, truth, space))
    return rows


def _extents(labels: np.ndarray, truth: np.ndarray, space: Space) -> dict[str, float]:
    """Return the median size of the regions that overlap the true one, and the size of that."""
    sizes = np.bincount(labels.ravel())[np.setdiff1d(labels[truth], 0)]
    voxels = {"region": float(np.median(sizes)) if len(sizes) else np.nan, "planted": int(truth.sum())}
    units = {"voxels": 1, "ml": space.geometry.millilitres}
    return {f"{name}_{unit}": x * each for unit, each in units.items() if each for name, x in voxels.items()}


def _p_values(voxels: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the p-value of each voxel's correlation with the outcome, which is 1 for a constant voxel."""
    return np.concatenate([f_regression(block.astype(float), y)[1] for block in planting.blocks(voxels)])
