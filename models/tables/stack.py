"""The default neural tree's tree stage: four learners and their blend, known as stacking (Breiman 1996).

The learners fail in different ways. Deep BART finds interactions, sparse BART a few features among many, extremely
randomised trees (Geurts, Ernst and Wehenkel 2006) local detail in long tables, and a Gaussian process what
is smooth. None of them keeps a training row, or has a leaf for one row alone. Their predictions are called scores,
and have the shape (rows, learners, outputs).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.forests import Forests, mean_in_blocks
from pyrogrove.models.tables.gaussian_process import GaussianProcess
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.pipeline import Feed
from pyrogrove.models.trees.forest import Forest

LEARNERS = ("deep BART", "sparse BART", "extra trees", "Gaussian process")


@dataclass(frozen=True)
class TreeLearners:
    """One chain of each BART, and some extremely randomised trees."""

    deep: Forests
    sparse: Forests
    extra: Forest

    def predict(self, x: np.ndarray) -> np.ndarray:
        means = [mean_in_blocks(forests.expected, x) for forests in (self.deep, self.sparse)]
        return np.stack([*means, self.extra.predict(x)[0]], axis=1)


@dataclass(frozen=True)
class Learners:
    """The four learners, fitted to scaled rows and a standardised outcome or class codes.

    For classes, a forest's vote can be zero, so `least_vote` is added before its logarithm is taken. The Gaussian
    process regresses on class indicators, which `process_gain` brings to about the size of log odds.
    """

    trees: tuple[TreeLearners, ...]
    process: GaussianProcess
    baseline: np.ndarray
    least_vote: float = 0.005
    process_gain: float = 4.0

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Give each learner's prediction; for classes the log odds, or centred log probabilities."""
        trees = np.mean([part.predict(x) for part in self.trees], axis=0)
        smooth = (self.baseline + self.process.predict(x))[:, None]
        if len(self.baseline) == 1:
            return np.concatenate([trees, smooth], axis=1)
        scores = np.concatenate([np.log(trees + self.least_vote), self.process_gain * smooth], axis=1)
        return self._contrasts(scores)

    def errors(self, x: np.ndarray) -> np.ndarray:
        """Give how far each draw of the sparse BART lies from its score, (draws, rows, outputs)."""
        draws = np.concatenate([part.sparse.expected(x) for part in self.trees])
        if len(self.baseline) > 1:
            draws = self._contrasts(np.log(draws + self.least_vote))
        return draws - draws.mean(0)

    def _contrasts(self, scores: np.ndarray) -> np.ndarray:
        return np.diff(scores) if len(self.baseline) == 2 else scores - scores.mean(2, keepdims=True)


@dataclass(frozen=True)
class Blend:
    """A non-negative weight for each learner, and an intercept for each output."""

    weights: np.ndarray
    intercept: np.ndarray

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return self.intercept + self.weights @ scores


@dataclass(frozen=True)
class NoiseShape:
    """A factor on the noise, whose log is linear in the prediction and in how far the learners disagree.

    Both enter by their rank among the training rows' `quantiles`, (2, knots), so that no row's factor is extreme.
    The `coefficients` are the intercept and the two slopes of the log variance.
    """

    quantiles: np.ndarray
    coefficients: np.ndarray

    def apply(self, scores: np.ndarray, blend: Blend) -> np.ndarray:
        return np.exp(self.design(scores, blend) @ self.coefficients / 2)

    def design(self, scores: np.ndarray, blend: Blend) -> np.ndarray:
        knots = np.linspace(-1, 1, self.quantiles.shape[1]) * np.sqrt(3)  # ranks of unit variance
        pairs = zip(noise_signals(scores, blend), self.quantiles, strict=True)
        return np.column_stack([np.ones(len(scores)), *(np.interp(x, own, knots) for x, own in pairs)])


def noise_signals(scores: np.ndarray, blend: Blend) -> np.ndarray:
    """Give each row's prediction and the standard deviation of its learners' scores, (2, rows)."""
    return np.stack([blend.apply(scores)[:, 0], scores[..., 0].std(1)])


def network_inputs(scores: np.ndarray, blend: Blend) -> np.ndarray:
    """Give each learner's score, or for three or more classes their blend, which keeps the networks small."""
    return scores[..., 0] if scores.shape[2] == 1 else blend.apply(scores)


@dataclass(frozen=True)
class Stack:
    """The tree stage. The networks see the learners' scores under `scaling`, and the features if `features_feed`.

    The learners' errors are taken to be the sparse BART's posterior errors, times `spread`.
    """

    learners: Learners
    blend: Blend
    scaling: Scaling
    features_feed: bool
    noise_shape: NoiseShape | None = None
    spread: float = 1.0

    def feed(self, scaled: np.ndarray) -> Feed:
        return self.feed_scores(scaled, self.learners.scores(self._features(scaled)))

    def feed_scores(self, scaled: np.ndarray, scores: np.ndarray) -> Feed:
        """Give the same as `feed`, when the learners' scores are known already."""
        inputs = self.scaling.apply(network_inputs(scores, self.blend))
        if self.features_feed:
            inputs = np.hstack([self._features(scaled), inputs])
        factor = None if self.noise_shape is None else self.noise_shape.apply(scores, self.blend)
        return Feed(inputs, self.blend.apply(scores), factor)

    def errors(self, scaled: np.ndarray) -> np.ndarray:
        return self.learners.errors(self._features(scaled))

    def _features(self, scaled: np.ndarray) -> np.ndarray:
        """Drop the columns of grouping levels."""
        return scaled[:, : len(self.learners.process.rates)]


@dataclass(frozen=True)
class _UncertainStack:
    """A tree stage whose offset has so many `draws`. They come in opposite pairs, so that the mean stays."""

    stack: Stack
    draws: int

    def feed(self, scaled: np.ndarray) -> Feed:
        feed, errors, pairs = self.stack.feed(scaled), self.stack.errors(scaled), self.draws // 2
        half = self.stack.spread * errors[np.arange(pairs) * len(errors) // pairs]
        return feed._replace(offset=feed.offset + np.stack([half, -half], 1).reshape(-1, *half.shape[1:]))


def with_learner_errors(model: TableModel) -> TableModel:
    """Widen a default neural tree's draws of the predictor by the uncertainty of its learners.

    Predictive intervals do not need this, because their noise is learnt from out-of-fold errors.
    """
    pipelines: tuple[Any, ...] = model.stages
    draws = len(model.terms[0].sites)
    stages = (replace(own, trees=_UncertainStack(own.trees, draws)) for own in pipelines)
    return replace(model, stages=tuple(stages))
