"""A neural tree as one pipeline: scaled rows go through a tree stage, which feeds the networks."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from pyrogrove.inference.stack.networks import Networks
from pyrogrove.models.scaling import Scaling


class Feed(NamedTuple):
    """The networks' `inputs` at some rows, the `offset` of their output, and the `factor` on their noise."""

    inputs: np.ndarray
    offset: Any = 0.0
    factor: Any = 1.0


class TreeStage(Protocol):
    """Fitted trees, with the rule for which features pass beside their predictions."""

    def feed(self, scaled: np.ndarray) -> Feed: ...


@dataclass(frozen=True)
class Pipeline:
    """From encoded rows to draws. Without `trees` it is a plain network; without `outcome`, of classes.

    As a stage of a `Mixed` model, it only gives its `predictor`.
    """

    features: Scaling
    outcome: Scaling | None
    trees: TreeStage | None
    networks: Networks

    def draws(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """`summarise` at new rows."""
        return self.summarise(self._feed(x))

    def _feed(self, x: np.ndarray) -> Feed:
        scaled = self.features.apply(x)
        return Feed(scaled) if self.trees is None else self.trees.feed(scaled)

    def predictor(self, x: np.ndarray) -> np.ndarray:
        """`fed` at new rows."""
        return self.fed(self._feed(x))

    def fed(self, feed: Feed) -> np.ndarray:
        """Each draw's predictor, (draws, rows, outputs)."""
        return self.networks.outputs(feed.inputs[:, : self.networks.members[0].network.inputs]) + feed.offset

    def summarise(self, feed: Feed) -> dict[str, np.ndarray]:
        """Each draw's `fitted` values and any `noise`, (draws, 1 or rows), in the outcome's units."""
        expected = self.networks.expected(feed.inputs, feed.offset)
        if self.outcome is None:
            return {"fitted": expected}
        noise = self.outcome.spread * self.networks.noise * feed.factor
        return {"fitted": self.outcome.undo(expected), "noise": noise}

    def prior(self, draws: int, rng: np.random.Generator, p: float | None) -> "Pipeline":
        """The same trees before networks from the prior, whose width is geometric if `p` is given."""
        return replace(self, networks=self.networks.prior(draws, rng, p))
