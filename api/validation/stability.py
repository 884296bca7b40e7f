"""Stability selection over subsamples."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.analysis.selection.stability import Stability
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.validation.cases import Cases, takes_images
from pyrogrove.validation.jobs import Folder, run_jobs, seeded
from pyrogrove.validation.splits import make_subsamples
from pyrogrove.validation.working import Steps

_FEWEST_LEVELS = 10  # of a random effect, for subsamples to be of whole levels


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
    """The voxels that an image model selects in more than `min_stability` of its fits to random subsamples.

    This is section 5 of Wu, Wu and Kang (2025). Each of the `splits` fits sees `train_size` of the rows, or
    of the `groups` (left out, the levels of the first random effect that has ten), and selects at `fdr`.
    The result's `probability` is each voxel's stability, the share of
    fits that selected it, and its `effect` is their mean. Its `regions` are the same for the voxels of
    `find_regions`, and `of(regions)` says how often each region is found again. Other arguments are those of
    `cross_validate`.
    """
    if not takes_images(estimator):
        raise ValueError("Stability selection needs an image estimator.")
    if not (0 < fdr < 1 and 0 <= min_stability < 1):
        raise ValueError(
            f"fdr and min_stability must lie between 0 and 1; got {fdr!r} and {min_stability!r}."
        )
    cases = Cases.prepare(estimator, X, y, covariates, groups).grouped(_FEWEST_LEVELS)
    tasks = [(rows, fdr) for rows in make_subsamples(cases, splits, train_size, random_state)]
    estimator = seeded(estimator, random_state)
    results, problems = run_jobs(
        _select, estimator, cases, tasks, label="subsample", n_jobs=n_jobs, resume=resume
    )
    first = results[0][0]
    inside, (stability, effect, covered) = first.mask.copy(), np.zeros((3, *first.mask.shape))
    for own, selected, effects, places in results:  # each subsample has learnt its own mask
        inside |= own.mask
        stability[own.mask] += selected
        effect[own.mask] += effects
        covered.flat[places] += 1
    stability, effect, covered = stability / splits, effect / splits, covered / splits
    statement = (
        f"These {first.geometry.noun[1]} {{}}, at a false discovery rate of {fdr:g}, in more than "
        f"{min_stability:.0%} of {splits} fits to a random {train_size:.0%} of the data; "
        "stability is not itself an error rate."
    )
    space = replace(first, mask=inside, notes=())
    regions = Selection(covered > min_stability, covered, effect, space, statement.format("lay in a region"))
    voxels = stability > min_stability, stability, effect, space, statement.format("were selected"), problems
    return Stability(*voxels, regions=regions, _found=tuple(result[3] for result in results))


def _select(estimator: Any, cases: Cases, task: tuple[np.ndarray, float]) -> Steps:
    model = yield estimator, cases.take(task[0])
    selection = model.select(fdr=task[1])
    space = replace(selection.space, means=None)
    places = np.flatnonzero(model._regions(task[1]).labels)
    return space, selection.mask[space.mask], selection.effect[space.mask], places
