"""Draws of Bayesian CART or BART, in the outcome's units."""

from dataclasses import dataclass

import numpy as np

from pyrogrove.inference.trees.chains import TreeChain, sample_trees
from pyrogrove.inference.trees.forests import Forests, Task, class_probabilities
from pyrogrove.models.scaling import Scaling


@dataclass(frozen=True)
class TreeDraws:
    """The `forests`, each draw's shared `noise` (draws, 1), and the scaling of a numeric `outcome`."""

    forests: Forests
    noise: np.ndarray
    outcome: Scaling | None

    @classmethod
    def of(cls, tasks: list[Task], chains: list[list[TreeChain]], outcome: Scaling | None) -> "TreeDraws":
        """From each task's chains."""
        return cls(
            Forests.of(tasks, chains), np.concatenate([chain.noise for chain in chains[0]])[:, None], outcome
        )

    def draws(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Each draw's `fitted` values and any `noise`, (draws, 1 or rows)."""
        return self._in_units(self.forests.draws(x))

    def training_draws(self, chains: list[list[TreeChain]], x: np.ndarray) -> dict[str, np.ndarray]:
        """`draws` from the sums of trees that the chains already hold, and the mean number of `leaves` in a tree."""
        model = self.forests.models[0]
        splits = [forest.split_counts(x.shape[1]).sum(1) for forest in self.forests.forests]
        leaves = {"leaves": 1 + np.mean(splits, axis=0) / model.n_trees}
        if model.noise == "leaf":
            return self.draws(x) | leaves
        sums = np.stack([np.concatenate([chain.fitted for chain in own]) for own in chains], axis=-1)
        return self._in_units(class_probabilities(sums) if self.outcome is None else sums) | leaves

    def _in_units(self, values: np.ndarray) -> dict[str, np.ndarray]:
        if self.outcome is None:
            return {"fitted": values}
        noise = values[..., 1] if values.shape[-1] == 2 else self.noise
        return {"fitted": self.outcome.undo(values[..., 0]), "noise": self.outcome.spread * noise}


def prior_chains(
    tasks: list[Task], x: np.ndarray, draws: int, rng: np.random.Generator
) -> list[list[TreeChain]]:
    """For each task, one chain that sees no outcome."""
    return [[sample_trees(model, x, None, warmup=50, draws=draws, thin=2, seed=rng)] for model, _ in tasks]
