"""A simulation on the user's own images, which checks that selection controls the false discovery rate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import is_classifier
from sklearn.feature_selection import f_regression
from sklearn.utils import gen_batches

from pyrogrove.analysis.selection.clusters import label_clusters
from pyrogrove.analysis.selection.fdr import fdp_and_power, score_regions
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.maskers.reading import learn_images
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.simulation import plant_outcome
from pyrogrove.inputs.images import reading_settings, stacked
from pyrogrove.models.likelihoods import Bernoulli
from pyrogrove.models.likelihoods.outcome import resolve_family
from pyrogrove.validation.cases import Cases, takes_images
from pyrogrove.validation.jobs import Fitter, Folder, run_jobs

_VOXELS_AT_ONCE = 2048


def check_calibration(
    estimator: Any,
    X: Any,
    *,
    region: np.ndarray | float = 0.02,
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

    Parameters
    ----------
    estimator : estimator
        An unfitted image estimator, such as `SVNNRegressor`. It is not changed.
    X : array-like, DataFrame or list of images
        The images, in any form that the estimator's `fit` takes.
    region : float or ndarray of bool, default=0.02
        The true region, as an array in the shape of the fitted maps, of which only the part inside the model's mask
        counts. A number is a proportion of the voxels, and each repeat then plants a ball of that size at a random
        place.
    r2 : float, default=0.4
        The proportion of the outcome's variance that the region explains. With 0, the outcome is pure noise.
    fdr : float or sequence of float, default=0.05
        The false discovery rates at which to select. Several rates share the same fits.
    repeats : int, default=10
        The number of simulated outcomes, each of which costs one fit.
    random_state : int, default=0
        The seed of the regions, the outcomes and the fits.
    n_jobs : int, default=None
        How many fits run at once, as for `cross_validate`.
    resume : str or path, default=None
        A folder in which each finished repeat is saved. Repeating the same call then fits only the missing ones.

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
    """
    if not takes_images(estimator):
        raise ValueError("The calibration check needs an image estimator.")
    levels = [float(level) for level in np.atleast_1d(fdr)]
    proportions = [*levels, float(region)] if np.ndim(region) == 0 else levels
    if not (all(0 < value < 1 for value in proportions) and 0 <= r2 <= 1 and repeats > 0):
        raise ValueError("fdr, r2 and a region's size must lie between 0 and 1, and repeats be positive.")
    images = stacked(estimator, split_frame(X, None, estimator.image_columns)[0])
    cases = Cases(images, images=True, y=np.zeros(len(images)), ids=np.arange(len(images)))
    seeds = np.random.default_rng(random_state).integers(2**31, size=repeats).tolist()
    tasks = [(seed, region, r2, levels) for seed in seeds]
    results, problems = run_jobs(_repeat, estimator, cases, tasks, "repeat", n_jobs, resume)
    table = pd.DataFrame([{"repeat": i} | row for i, result in enumerate(results) for row in result])
    table.attrs["problems"] = problems
    return table


def _repeat(fit: Fitter, cases: Cases, seed: int, region: Any, r2: float, levels: list[float]) -> list[dict]:
    """Simulate one outcome, and return the table's rows for each method and false discovery rate."""
    rng = np.random.default_rng(seed)
    voxels, space = learn_images(cases.X, **reading_settings(fit.estimator))
    planted = _planted(region, voxels, space, rng)
    named = getattr(fit.estimator, "family", "auto")
    family = (
        None if is_classifier(fit.estimator) else resolve_family("gaussian" if named == "auto" else named)
    )
    likelihood = family or Bernoulli()
    y = likelihood.plant(plant_outcome(voxels, planted.astype(float), r2, rng), rng)
    q_values = stats.false_discovery_control(_p_values(voxels, likelihood.observed_columns(y)["y"]))
    del voxels  # the fit needs the memory
    model = fit(replace(cases, y=y, family=family), random_state=seed, random_effects=())
    truth = space.unmask(planted) & (r2 > 0)
    rows = []
    for level in levels:
        significant = space.unmask(q_values <= level)
        for method, mask, labels in (
            ("model", model.select(level).mask, model.posterior_.regions(level).labels),
            ("t-tests", significant, label_clusters(significant, space)),
        ):
            row = {"method": method, "fdr": level, "selected": int(mask.sum())} | fdp_and_power(mask, truth)
            rows.append(row | score_regions(labels, label_clusters(truth, space)))
    return rows


def _planted(region: Any, voxels: np.ndarray, space: Space, rng: np.random.Generator) -> np.ndarray:
    """Return whether each voxel inside the mask belongs to the true region."""
    if np.ndim(region):
        if np.shape(region) != space.mask.shape:
            raise ValueError(f"region must have the maps' shape {space.mask.shape}; got {np.shape(region)}.")
        return np.asarray(region, dtype=bool)[space.mask]
    variance = np.concatenate([block.var(0, dtype=float) for block in _blocks(voxels)])
    # The centre is drawn where the images vary, because only there could a study find anything.
    centre = int(rng.choice(len(variance), p=variance / variance.sum()))
    distance = space.geometry.distances(space.mask, centre)
    reached = np.isfinite(distance)  # another hemisphere, or another image, is infinitely far away
    return distance <= np.quantile(distance[reached], min(1.0, region / reached.mean()))


def _blocks(voxels: np.ndarray) -> list[np.ndarray]:
    return [voxels[:, span] for span in gen_batches(voxels.shape[1], _VOXELS_AT_ONCE)]


def _p_values(voxels: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the p-value of each voxel's correlation with the outcome, which is 1 for a constant voxel."""
    return np.concatenate([f_regression(block.astype(float), y)[1] for block in _blocks(voxels)])
