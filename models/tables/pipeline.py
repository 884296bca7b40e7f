"""A neural tree as one pipeline: scaled rows go through a tree stage, which feeds the networks."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.forests import mean_in_blocks
from pyrogrove.models.tables.model import Prediction
from pyrogrove.models.tables.networks import Networks
from pyrogrove.models.trees.forest import Forest


class Feed(NamedTuple):
    """What a tree stage passes on: the networks' `inputs`, an `offset` for their output, and any `noise_factor`."""

    inputs: np.ndarray
    offset: Any = 0.0
    noise_factor: np.ndarray | None = None


class TreeStage(Protocol):
    """Fitted trees, with the rule for which features pass beside their predictions."""

    def feed(self, scaled: np.ndarray) -> Feed: ...


@dataclass(frozen=True)
class SingleTree:
    """The published tree stage: the scaled posterior mean of one `tree` passes beside the selected `columns`."""

    tree: Forest
    columns: np.ndarray
    scaling: Scaling

    def feed(self, scaled: np.ndarray) -> Feed:
        predicted = self.scaling.apply(mean_in_blocks(self.tree.predict, scaled))
        return Feed(np.hstack([scaled[:, self.columns], predicted]))


@dataclass(frozen=True)
class Pipeline:
    """The scaling of the `features`, a tree stage and the networks. Without `trees` it is a plain network."""

    features: Scaling
    trees: TreeStage | None
    networks: Networks

    def predict(self, x: np.ndarray) -> Prediction:
        scaled = self.features.apply(x)
        return self.predict_from(Feed(scaled) if self.trees is None else self.trees.feed(scaled))

    def predict_from(self, feed: Feed) -> Prediction:
        """Predict from what the tree stage has passed on, which at the training rows may be out of fold."""
        return Prediction(self.networks.outputs(feed.inputs) + feed.offset, feed.noise_factor)
