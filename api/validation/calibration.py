"""Whether selection keeps its promise on the user's own images, tried with regions that we plant."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.utils import gen_batches

from pyrogrove.analysis.selection.clusters import label_clusters
from pyrogrove.analysis.selection.fdr import fdp_and_power, score_regions
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.reading import learn_images
from pyrogrove.datasets.simulation import plant_outcome
from pyrogrove.datasets.tables.covariates import split_frame
from pyrogrove.models.likelihoods import Bernoulli
from pyrogrove.models.likelihoods.outcome import resolve_family
from pyrogrove.validation.cases import Cases, takes_images
from pyrogrove.validation.jobs import Folder, run_jobs
from pyrogrove.validation.working import Steps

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
    """Plant a region in the images `X`, simulate outcomes from it, fit, select, and count the mistakes.

    The outcome is the sum of the region's voxels plus noise, so that the region explains `r2` of its variance.
    A classifier gets that outcome split at its median, and an ordinal family at its fifths. Survival takes it as the
    log time and censors about 30%; a family of counts or the like draws from it as its predictor.
    `region` is a boolean array in the shape of the fitted maps, or a share of the voxels: each repeat
    then plants a ball of that size at another place. `n_jobs` and `resume` are those of `cross_validate`.

    Returns one row for each repeat, level of `fdr` and `method`: the estimator's `select`, and voxel-wise t-tests
    with Benjamini–Hochberg. The columns are the voxels `selected`, their `false_share`, and the `power`, which is
    the share of the region found. Where the mean false share exceeds `fdr`, the promise does not hold.

    The other columns judge `find_regions`, and the t-tests' clusters: the number of `regions`, the `false_regions`
    among them, which miss the planted one, the share of planted regions `found`, and the median `size_ratio` of a
    reported region to the planted one that it overlaps.

    Covariates and random effects play no part, and a region counts only where it lies inside the model's mask.
    """
    if not takes_images(estimator):
        raise ValueError("The calibration check needs an image estimator.")
    levels = [float(level) for level in np.atleast_1d(fdr)]
    shares = [*levels, float(region)] if np.ndim(region) == 0 else levels
    if not (all(0 < share < 1 for share in shares) and 0 <= r2 <= 1 and repeats > 0):
        raise ValueError(
            "fdr, r2 and a region's share must lie between 0 and 1, and repeats must be positive."
        )
    images = estimator._stacked(split_frame(X, None, estimator.image_columns)[0])
    rows = np.arange(len(images))
    cases = Cases(images, None, np.zeros(len(rows)), None, None, rows, images=True)
    seeds = np.random.default_rng(random_state).integers(2**31, size=repeats).tolist()
    tasks = [(seed, region, r2, levels) for seed in seeds]
    results, problems = run_jobs(_try, estimator, cases, tasks, label="repeat", n_jobs=n_jobs, resume=resume)
    table = pd.DataFrame([{"repeat": i} | row for i, result in enumerate(results) for row in result])
    table.attrs["problems"] = problems
    return table


def _try(estimator: Any, cases: Cases, task: Any) -> Steps:
    seed, region, r2, levels = task
    rng = np.random.default_rng(seed)
    voxels, space = learn_images(cases.X, **estimator._reading)
    planted = _planted(region, voxels, space, rng)
    named = getattr(estimator, "family", "auto")
    likelihood = (
        Bernoulli() if is_classifier(estimator) else resolve_family("gaussian" if named == "auto" else named)
    )
    y = likelihood.plant(plant_outcome(voxels, planted.astype(float), r2, rng), rng)
    family = None if is_classifier(estimator) else likelihood
    adjusted = space.unmask(
        1 - stats.false_discovery_control(_p_values(voxels, likelihood.observed_columns(y)["y"]))
    )
    del voxels
    model = yield (
        clone(estimator).set_params(random_state=seed, random_effects=()),
        replace(cases, y=y, family=family),
    )
    truth = space.unmask(planted) & (r2 > 0)
    rows = []
    for level in levels:
        significant = adjusted >= 1 - level
        for method, mask, labels in (
            ("model", model.select(level).mask, model._regions(level).labels),
            ("t-tests", significant, label_clusters(significant, space)),
        ):
            row = {"method": method, "fdr": level, "selected": int(mask.sum())} | fdp_and_power(mask, truth)
            rows.append(row | score_regions(labels, label_clusters(truth, space)))
    return rows


def _planted(region: Any, voxels: np.ndarray, space: Space, rng: np.random.Generator) -> np.ndarray:
    """Which of the voxels in use are in the region."""
    if np.ndim(region):
        if np.shape(region) != space.mask.shape:
            raise ValueError(f"region must have the maps' shape {space.mask.shape}; got {np.shape(region)}.")
        return np.asarray(region, dtype=bool)[space.mask]
    variance = np.concatenate([block.var(0, dtype=float) for block in _blocks(voxels)])
    # Where the images vary, a study could find something.
    distance = space.geometry.distances(
        space.mask, int(rng.choice(len(variance), p=variance / variance.sum()))
    )
    reached = np.isfinite(distance)  # not in another hemisphere, or another image
    return distance <= np.quantile(distance[reached], min(1.0, region / reached.mean()))


def _blocks(voxels: np.ndarray) -> list[np.ndarray]:
    return [voxels[:, span] for span in gen_batches(voxels.shape[1], _VOXELS_AT_ONCE)]


def _p_values(voxels: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each voxel's correlation with the outcome; 1 for a constant voxel."""
    with warnings.catch_warnings(action="ignore"):
        found = [stats.pearsonr(x.astype(float), y[:, None], axis=0).pvalue for x in _blocks(voxels)]
    return np.nan_to_num(np.concatenate(found), nan=1.0)
