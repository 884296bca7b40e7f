"""Posterior draws of Bayesian CART or BART."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyrogrove.models.tables.model import Prediction, class_probabilities
from pyrogrove.models.trees.forest import Forest
from pyrogrove.models.trees.model import BayesianTrees


@dataclass(frozen=True)
class Forests:
    """The prior and the drawn trees of a numeric outcome, or of each class against the rest."""

    models: tuple[BayesianTrees, ...]
    forests: tuple[Forest, ...]

    def predict(self, x: np.ndarray) -> Prediction:
        """Sum each forest's trees. A tree with a variance in each leaf gives that as the noise factor."""
        sums = [forest.predict(x) for forest in self.forests]
        predictors = [model.offset + own[..., :1] for model, own in zip(self.models, sums, strict=True)]
        by_leaf = self.models[0].noise == "leaf"
        return Prediction(np.concatenate(predictors, axis=-1), sums[0][..., 1] if by_leaf else None)

    def expected(self, x: np.ndarray) -> np.ndarray:
        """Give each draw's class probabilities, or its sum of trees without the offset: (draws, rows, outputs)."""
        if self.models[0].noise == "probit":
            return class_probabilities(self.predict(x).predictor)
        return self.forests[0].predict(x)


def mean_in_blocks(draws: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Average `draws(x)` over its first axis, a block of rows at a time so that little memory is needed."""
    return np.concatenate([draws(block).mean(0) for block in np.array_split(x, len(x) // 2000 + 1)])
