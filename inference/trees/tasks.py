"""The tasks that trees are given: a prior that is set from the data, and one outcome, or one for each class."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from pyrogrove.inference.trees.chains import BinnedRows, TreeChain, sample_trees
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.forests import Forests
from pyrogrove.models.trees.forest import Forest
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.workers import Workers

# With three degrees of freedom, this share of a rough noise estimate puts 90% of the prior below that
# estimate; and a probit of standard deviation 1.5 spans probabilities from 0.001 to 0.999. Both follow Chipman, George
# and McCulloch (2010).
_NOISE_SHARE = 0.44
_PROBIT_SCALE = 1.5

Task = tuple[BayesianTrees, np.ndarray]


def standardised(y: np.ndarray, classes: int) -> np.ndarray:
    """Standardise a numeric outcome. The codes of `classes` stay as they are."""
    return y if classes else Scaling.standard(y).apply(y)


def tree_tasks(x: np.ndarray, y: np.ndarray, classes: int, **prior: Any) -> list[Task]:
    """Return one task for a standardised `y` or for two classes, and otherwise one for each class."""
    if not classes:
        return [(BayesianTrees(noise_scale=_NOISE_SHARE * _rough_noise(x, y), **prior), y)]
    model = BayesianTrees(noise="probit", scale=_PROBIT_SCALE, **prior)
    outcomes = [(y == label).astype(float) for label in ([1] if classes == 2 else range(classes))]
    return [
        (replace(model, offset=float(special.ndtri((z.sum() + 0.5) / (len(z) + 1)))), z) for z in outcomes
    ]


def _rough_noise(x: np.ndarray, y: np.ndarray) -> float:
    """Estimate the noise by a linear fit if rows are plentiful. It is rounded, so that units play no part."""
    if len(x) < 2 * x.shape[1] + 10:
        return 1.0
    design = np.column_stack([(x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1), np.ones(len(x))])
    residual = y - design @ linalg.lstsq(design, y, cond=1e-8)[0]
    return float(np.clip(np.sqrt(residual @ residual / (len(x) - design.shape[1])), 0.05, 1).round(3))


def forests_of(tasks: list[Task], chains: list[list[TreeChain]]) -> Forests:
    """Join each task's chains."""
    forests = tuple(Forest.join([chain.forest for chain in own]) for own in chains)
    return Forests(tuple(model for model, _ in tasks), forests)


def run_chains(
    tasks: list[Task],
    x: np.ndarray,
    chains: int,
    rng: np.random.Generator,
    workers: Workers,
    **lengths: int,
) -> list[list[TreeChain]]:
    """Run so many `chains` for each task, of the `warmup`, `draws` and `thin` in `lengths`."""
    rows = BinnedRows.of(x, tasks[0][0].groupings, tasks[0][0].min_samples_leaf)
    jobs = [
        partial(sample_trees, model, rows, y, seed=seed, **lengths)
        for model, y in tasks
        for seed in rng.spawn(chains)
    ]
    done = workers.run("Tree chains", jobs)
    return [done[start : start + chains] for start in range(0, len(done), chains)]


def spread_over(sweeps: int, draws: int) -> dict[str, int]:
    """Return chain lengths that spend a third of `sweeps` on warm-up and keep at most `draws` of the rest."""
    warmup = sweeps // 3
    draws = min(draws, sweeps - warmup)
    return {"warmup": warmup, "draws": draws, "thin": (sweeps - warmup) // draws}
