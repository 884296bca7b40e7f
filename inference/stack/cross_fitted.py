"""The default neural tree: cross-fitted learners, blended, and corrected by Bayesian networks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyrogrove.inference.stack.blending import Blend, NoiseShape
from pyrogrove.inference.stack.learners import Learners, Recipe
from pyrogrove.inference.stack.networks import Networks, likelihood_for
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.forests import standardised
from pyrogrove.models.scaling import Scaling
from pyrogrove.utils.workers import Workers

WIDTH_P = 0.3  # of the geometric prior on the networks' width
_WIDTHS = range(1, 5)
# In a wider table the features reach the networks through the learners alone. Passing on the strongest would
# choose them by the very outcomes that the networks are fitted to.
_MAX_FEATURES, _ROWS_A_FEATURE = 30, 10
# The variance of the learners' errors, as shares of their optimism and of what the BARTs claim at their weight. A
# blend averages out much of what its learners each get wrong. The shares were set on simulated functions.
_OF_OPTIMISM, _OF_BART, _SPREAD_ROWS = 0.15, 0.55, 2000


@dataclass(frozen=True)
class Stack:
    """The tree stage. The networks see the learners' scores under `scaling`, and the features if `features_feed`.

    The learners' errors are taken as the sparse BART's posterior deviations, times `spread`.
    """

    learners: Learners
    blend: Blend
    scaling: Scaling
    features_feed: bool
    noise_shape: NoiseShape | None = None
    spread: float = 1.0

    def feed(self, scaled: np.ndarray) -> Feed:
        return self.feed_scores(scaled, self.learners.scores(self._features(scaled)))

    def deviations(self, scaled: np.ndarray) -> np.ndarray:
        return self.learners.deviations(self._features(scaled))

    def with_spread(
        self, networks: Networks, scaled: np.ndarray, y: np.ndarray, held_out: np.ndarray
    ) -> "Stack":
        """From how much better the training rows are fitted than they were predicted, as `held_out`.

        Half of that optimism is the variance that a Bayesian linear smoother would claim (Efron 2004).
        """
        rows = np.linspace(0, len(y) - 1, min(len(y), _SPREAD_ROWS)).astype(int)
        feed = self.feed(scaled[rows])
        fitted = (networks.outputs(feed.inputs).mean(0) + feed.offset)[:, 0]
        optimism = max(np.mean((y[rows] - held_out[rows]) ** 2 - (y[rows] - fitted) ** 2), 0)
        own = max(np.mean(self.deviations(scaled[rows]) ** 2), 1e-300)
        claimed = self.blend.weights[:2].sum() ** 2
        return replace(self, spread=math.sqrt(_OF_OPTIMISM * optimism / own + _OF_BART * claimed))

    def _features(self, scaled: np.ndarray) -> np.ndarray:
        """Without the levels of any groupings."""
        return scaled[:, : len(self.learners.process.rates)]

    def feed_scores(self, scaled: np.ndarray, scores: np.ndarray) -> Feed:
        """`feed`, given the learners' scores."""
        z = self.scaling.apply(_summaries(scores, self.blend))
        factor = 1.0 if self.noise_shape is None else self.noise_shape.apply(scores, self.blend)
        return Feed(
            np.hstack([self._features(scaled), z]) if self.features_feed else z,
            self.blend.apply(scores),
            factor,
        )


def fit_stack(
    x: np.ndarray, y: np.ndarray, recipe: Recipe, rng: np.random.Generator, workers: Workers
) -> tuple[Pipeline, Feed, Blend]:
    """The pipeline, what its networks got at the training rows, which is out of fold, and its blend."""
    features, classes = Scaling.standard(x), recipe.classes
    scaled, (outcome, target) = features.apply(x), standardised(y, classes)
    learners, scores = recipe.cross_fit(scaled, target, rng, workers)
    blend = (Blend.of_logits if classes else Blend.of_predictions)(scores, target)
    stack = stack_of(learners, blend, scores, x.shape[1])
    networks, aim = correct(feed := stack.feed_scores(scaled, scores), target, rng, classes)
    if not classes:
        fitted = networks.expected(feed.inputs, feed.offset).mean(0)
        errors = (target - fitted) / max(np.sqrt(np.mean((aim - fitted) ** 2)), 1e-12)
        stack = replace(stack, noise_shape=NoiseShape.fit(scores, blend, errors))
        stack = stack.with_spread(networks, scaled, target, fitted)
    return Pipeline(features, outcome, stack, networks), stack.feed_scores(scaled, scores), blend


def stack_of(learners: Learners, blend: Blend, scores: np.ndarray, features: int) -> Stack:
    """From the training rows' `scores`."""
    narrow = features <= min(_MAX_FEATURES, len(scores) / _ROWS_A_FEATURE)
    return Stack(learners, blend, Scaling.standard(_summaries(scores, blend)), narrow)


def correct(
    feed: Feed, y: np.ndarray, rng: np.random.Generator, classes: int = 0, *, linked: bool = False
) -> tuple[Networks, np.ndarray]:
    """The networks that correct a blend, and what they aimed for.

    A link magnifies their spread, so for classes, or a `linked` predictor, their priors cannot widen.
    """
    aim = y if classes else _cautious(y, feed.offset[:, 0])
    options: dict[str, Any] = {"p": WIDTH_P, "scales": "layer", "offset": feed.offset}
    options |= {"widest": 1.0} if classes or linked else {}
    return Networks.by_evidence(feed.inputs, aim, likelihood_for(classes), _WIDTHS, rng, **options), aim


def _summaries(scores: np.ndarray, blend: Blend) -> np.ndarray:
    """Each learner's score, or for three or more classes their blend, which keeps the networks small."""
    return scores[..., 0] if scores.shape[2] == 1 else blend.apply(scores)


def _cautious(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """What the networks aim for: half way from the blend to `y`, with errors cut at 2.5 deviations.

    Uncut, a network spends its units on single outliers. Half a correction keeps three quarters of its gain
    in squared error where it is right, and a quarter of its harm where it is noise.
    """
    limit = 2.5 * np.sqrt(np.mean((y - predicted) ** 2))
    return predicted + np.clip(y - predicted, -limit, limit) / 2
