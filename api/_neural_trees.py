"""The neural tree that we recommend: cross-fitted forests, blended, and corrected by Bayesian networks."""

from typing import Any

import numpy as np

from pyrogrove._cross_fitting import LEARNERS, Recipe
from pyrogrove._network_stage import Networks
from pyrogrove._networks import NetworkEstimator
from pyrogrove._scaling import Scaling
from pyrogrove._tabular import LAPLACE_DRAWS, TabularClassifier, TabularRegressor
from pyrogrove._tree_selection import SelectingEstimator
from pyrogrove.analysis.fit import Fit
from pyrogrove.inference.backend import check_counts
from pyrogrove.inference.stacking import Blend, NoiseShape

_WIDTHS = range(1, 5)
_WIDTH_P = 0.3
# In a wider table the features reach the networks through the learners alone. Passing on the strongest would
# choose them by the very outcomes that the networks are fitted to.
_MAX_FEATURES, _ROWS_A_FEATURE = 30, 10


def _cautious(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """What the networks aim for: half way from the blend to `y`, with errors cut at 2.5 deviations.

    Uncut, a network spends its units on single outliers. Half a correction keeps three quarters of its gain
    in squared error where it is right, and a quarter of its harm where it is noise.
    """
    limit = 2.5 * np.sqrt(np.mean((y - predicted) ** 2))
    return predicted + np.clip(y - predicted, -limit, limit) / 2


class _NeuralTree(SelectingEstimator, NetworkEstimator):
    def __init__(
        self,
        n_trees: int = 100,
        *,
        sweeps: int = 900,
        folds: int = 5,
        selection_sweeps: int = 3000,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.n_trees = n_trees
        self.sweeps = sweeps
        self.folds = folds
        self.selection_sweeps = selection_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        check_counts(1, n_trees=self.n_trees, sweeps=self.sweeps)
        check_counts(2, folds=self.folds)
        self._fit_inclusion(x, y, rng)
        self._scaling, self._outcome = Scaling.standard(x), Scaling.standard(y)
        classes, scaled = self._n_classes, self._scaling.apply(x)
        target = y if classes else self._outcome.apply(y)

        recipe = Recipe(classes, tuple(self._encoding.source.tolist()), self.n_trees, self.sweeps, self.folds)
        self._learners, scores = recipe.cross_fit(scaled, target, rng, self._workers)
        self._blend = (Blend.of_logits if classes else Blend.of_predictions)(scores, target)
        self.learner_weights_ = dict(zip(LEARNERS, self._blend.weights.tolist(), strict=True))

        self._features_feed = x.shape[1] <= min(_MAX_FEATURES, len(x) / _ROWS_A_FEATURE)
        self._summary_scaling = Scaling.standard(self._summaries(scores))
        self._noise_shape: NoiseShape | None = None
        z, offset, _ = self._stack(scaled, scores)
        aim = target if classes else _cautious(target, offset[:, 0])
        self._networks = Networks.by_evidence(
            z, aim, classes, _WIDTHS, rng, draws=LAPLACE_DRAWS, p=_WIDTH_P, scales="layer", offset=offset
        )
        if not classes:
            fitted = self._networks.expected(z, offset).mean(0)
            errors = (target - fitted) / max(np.sqrt(np.mean((aim - fitted) ** 2)), 1e-12)
            self._noise_shape = NoiseShape.fit(scores, self._blend, errors)
        return self._finish(y, rng, _WIDTH_P, *self._stack(scaled, scores))

    def _summaries(self, scores: np.ndarray) -> np.ndarray:
        """Each learner's score, or for three or more classes their blend, which keeps the networks small."""
        return scores[..., 0] if scores.shape[2] == 1 else self._blend.apply(scores)

    def _stack(self, scaled: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        z = self._summary_scaling.apply(self._summaries(scores))
        factor = 1.0 if self._noise_shape is None else self._noise_shape.apply(scores, self._blend)
        return np.hstack([scaled, z]) if self._features_feed else z, self._blend.apply(scores), factor

    def _inputs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        scaled = self._scaling.apply(x)
        return self._stack(scaled, self._learners.scores(scaled))


class BNTRegressor(TabularRegressor, _NeuralTree):
    """A Bayesian neural tree for a continuous outcome, meant to be used at its defaults.

    Two kinds of BART, extremely randomised trees and a Gaussian process each predict every training row
    without having seen it. Those predictions are blended, and Bayesian networks, averaged over their width,
    learn from them and from the features what the blend still gets wrong. Intervals rest on out-of-fold
    errors, and are wider where the learners disagree.

    The `fitted` values in `to_arviz()` are out-of-fold for the learners and in-sample for the blend and the
    networks, which have few parameters. The model keeps up to 1,500 standardised training rows, without
    their outcomes, as the Gaussian process's centres.

    Parameters
    ----------
    n_trees
        The trees in the deep BART; the sparse one has half as many.
    sweeps
        The length of each BART chain. Time grows in proportion, and accuracy a little.
    folds
        The folds of the cross-fitting, and the number of chains then fitted to all rows.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    learner_weights_
        Each learner's weight in the blend, by name.
    """


class BNTClassifier(TabularClassifier, _NeuralTree):
    """The neural tree of `BNTRegressor`, with its parameters and attributes, for two or more classes.

    The learners are blended on the scale of log odds, which calibrates the probabilities out of fold.
    """
