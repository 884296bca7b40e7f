"""Draws of a neural tree's expected outcome that carry the uncertainty of its learners too.

The noise of a new observation is learnt from out-of-fold errors, so it holds that uncertainty already.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyrogrove.inference.stack.cross_fitted import Stack
from pyrogrove.inference.stack.pipeline import Feed
from pyrogrove.inference.trees.mixed import Mixed

_RESCALINGS = 30


@dataclass(frozen=True)
class _Erring:
    """A tree stage whose offset has so many `draws`, in opposite pairs."""

    stack: Stack
    draws: int

    def feed(self, scaled: np.ndarray) -> Feed:
        feed, deviations = self.stack.feed(scaled), self.stack.deviations(scaled)
        half = (
            self.stack.spread * deviations[np.arange(self.draws // 2) * len(deviations) // (self.draws // 2)]
        )
        return feed._replace(offset=feed.offset + np.stack([half, -half], 1).reshape(-1, *half.shape[1:]))


def with_learners_errors(model: Any) -> Any:
    """A default neural tree's `Pipeline` or `Mixed` model, whose predictor has the same mean and a wider spread."""
    if isinstance(model, Mixed):
        return replace(model, stages=tuple(map(with_learners_errors, model.stages)))
    return replace(model, trees=_Erring(model.trees, len(model.networks.noise)))


def centred_on(draws: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Draws of numbers or of class probabilities, moved to that `mean` without leaving their scale."""
    if draws.ndim == 3:
        for _ in range(_RESCALINGS):
            draws = draws * (mean / draws.mean(0).clip(1e-300))
            draws /= draws.sum(2, keepdims=True)
        return draws
    own = draws.mean(0)
    end = np.where(own > mean, np.minimum(draws.min(0), mean), np.maximum(draws.max(0), mean))
    return end + (draws - end) * np.divide(mean - end, own - end, out=np.zeros(len(own)), where=own != end)
