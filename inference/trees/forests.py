"""Bayesian trees for an outcome of either kind: priors set from the data, and one forest a class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from pyrogrove.inference.trees.chains import BinnedRows, TreeChain, sample_trees
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.trees.forest import Forest
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.workers import Workers

# With three degrees of freedom, this share of a rough noise estimate puts 90% of the prior below that
# estimate; and a probit of deviation 1.5 spans probabilities from 0.001 to 0.999. Both follow Chipman, George
# and McCulloch (2010).
_NOISE_SHARE = 0.44
_PROBIT_SCALE = 1.5

Task = tuple[BayesianTrees, np.ndarray]


def standardised(y: np.ndarray, classes: int) -> tuple[Scaling | None, np.ndarray]:
    """A numeric outcome's scaling, and its values under that. The codes of `classes` stay as they are."""
    if classes:
        return None, y
    scaling = Scaling.standard(y)
    return scaling, scaling.apply(y)


def tree_tasks(x: np.ndarray, y: np.ndarray, classes: int, **prior: Any) -> list[Task]:
    """The models to fit and their outcomes: one for a standardised `y` or two classes, else one a class."""
    if not classes:
        return [(BayesianTrees(noise_scale=_NOISE_SHARE * _rough_noise(x, y), **prior), y)]
    model = BayesianTrees(noise="probit", scale=_PROBIT_SCALE, **prior)
    outcomes = [(y == label).astype(float) for label in ([1] if classes == 2 else range(classes))]
    return [
        (replace(model, offset=float(special.ndtri((z.sum() + 0.5) / (len(z) + 1)))), z) for z in outcomes
    ]


def _rough_noise(x: np.ndarray, y: np.ndarray) -> float:
    """A linear fit's residual deviation where rows are plenty, else that of `y`. Rounded, to ignore units."""
    if len(x) < 2 * x.shape[1] + 10:
        return 1.0
    design = np.column_stack([(x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1), np.ones(len(x))])
    residual = y - design @ linalg.lstsq(design, y, cond=1e-8)[0]
    return float(np.clip(np.sqrt(residual @ residual / (len(x) - design.shape[1])), 0.05, 1).round(3))


def class_probabilities(probits: np.ndarray) -> np.ndarray:
    """(..., classes) from the probits (..., 1) of the second of two classes, or of each against the rest."""
    if probits.shape[-1] == 1:
        probits = np.concatenate([-probits, probits], axis=-1)
    return special.softmax(special.log_ndtr(probits.astype(float)), axis=-1)


@dataclass(frozen=True)
class Forests:
    """Posterior draws for each of `tree_tasks`."""

    models: tuple[BayesianTrees, ...]
    forests: tuple[Forest, ...]

    @classmethod
    def of(cls, tasks: list[Task], chains: list[list[TreeChain]]) -> "Forests":
        """From each task's chains."""
        forests = tuple(Forest.join([chain.forest for chain in own]) for own in chains)
        return cls(tuple(model for model, _ in tasks), forests)

    def draws(self, x: np.ndarray) -> np.ndarray:
        """Class probabilities (draws, rows, classes), or the mean (draws, rows, 1) and any leaf deviation."""
        if self.models[0].noise != "probit":
            return self.forests[0].predict(x)
        pairs = zip(self.models, self.forests, strict=True)
        return class_probabilities(
            np.concatenate([m.offset + forest.predict(x) for m, forest in pairs], axis=-1)
        )

    def predictor(self, x: np.ndarray) -> np.ndarray:
        """(draws, rows, 1) of a lone task."""
        return self.models[0].offset + self.forests[0].predict(x)

    def mean(self, x: np.ndarray) -> np.ndarray:
        """`draws` averaged."""
        return mean_in_blocks(self.draws, x)


def mean_in_blocks(draws: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """The mean of `draws(x)` over its first axis, a block of rows at a time."""
    return np.concatenate([draws(block).mean(0) for block in np.array_split(x, len(x) // 2000 + 1)])


def run_chains(
    tasks: list[Task],
    x: np.ndarray,
    chains: int,
    rng: np.random.Generator,
    workers: Workers,
    **lengths: int,
) -> list[list[TreeChain]]:
    """`chains` chains for each task, of the `warmup`, `draws` and `thin` in `lengths`."""
    rows = BinnedRows.of(x, tasks[0][0].groupings, tasks[0][0].min_samples_leaf)
    jobs = [
        partial(sample_trees, model, rows, y, seed=seed, **lengths)
        for model, y in tasks
        for seed in rng.spawn(chains)
    ]
    done = workers.run("Tree chains", jobs)
    return [done[start : start + chains] for start in range(0, len(done), chains)]


def spread_over(sweeps: int, draws: int) -> dict[str, int]:
    """Chain lengths that spend a third of `sweeps` on warm-up and keep at most `draws` of the rest."""
    warmup = sweeps // 3
    draws = min(draws, sweeps - warmup)
    return {"warmup": warmup, "draws": draws, "thin": (sweeps - warmup) // draws}
