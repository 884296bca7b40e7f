"""The default neural tree for any family, and with random intercepts.

Both BARTs sample the family's own likelihood. The other two learners and the networks take its working response, as a
generalised linear model does in one of its iterations. The blend, the family's sites and the groupings' deviations then
come from the likelihood of out-of-fold predictions.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import GroupKFold, KFold

from pyrogrove.inference.stack.blending import Blend
from pyrogrove.inference.stack.cross_fitted import correct, stack_of
from pyrogrove.inference.stack.learners import Learners, Recipe, TreeLearners
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.forests import Forests, Task
from pyrogrove.inference.trees.terms import TermDraws, sample_terms
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.regression import as_latent
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.workers import Workers

_ROUGH_DRAWS = 20
_LONGEST_STEP = 3.0  # of a working response, in the predictor's spreads; a rare event's would be far longer


class _Trees(NamedTuple):
    """One chain of each BART with some extra trees, the chains' other terms, and their working response."""

    learners: TreeLearners
    terms: TermDraws
    working: np.ndarray


class MixedStack(NamedTuple):
    """The `pipeline` and its `terms`; and a `feed` that, with those terms, fits the training rows out of fold."""

    pipeline: Pipeline
    terms: TermDraws
    feed: Feed
    blend: Blend


def working_response(
    likelihood: Likelihood, y: np.ndarray, predictor: np.ndarray, terms: TermDraws, x: np.ndarray
) -> np.ndarray:
    """Where each row would move its `predictor`, beside the mean `terms`. No row moves further than an average one."""
    whole = torch.tensor(predictor + terms.mean_added(x), dtype=torch.float64)[None, :, None]
    latent = as_latent(likelihood, terms.sites.mean(0, keepdims=True))
    slope, curvature = likelihood.row_slopes(whole, latent, y)
    information = likelihood.row_information(whole, latent, curvature)[0]
    reach = _LONGEST_STEP * max(likelihood.signal_spread(y), 1)
    return predictor + (slope[0] / information.clip(max(information.mean(), 1e-12))).clip(-reach, reach)


@dataclass(frozen=True)
class _Fitting:
    """`model` has the task's family, intercepts and scales. Rows `x` are scaled, and end with their levels."""

    recipe: Recipe
    model: BayesianTrees

    @property
    def likelihood(self) -> Likelihood:
        assert self.model.likelihood is not None
        return self.model.likelihood

    def features(self, x: np.ndarray) -> np.ndarray:
        return x[:, : len(self.recipe.source)]

    def trees(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> _Trees:
        tasks = [[(replace(self.model, **prior), y)] for prior in self.recipe.priors()]
        chains = [self.recipe.chains(own, x, rng) for own in tasks]
        deep, sparse = (Forests.of(*pair) for pair in zip(tasks, chains, strict=True))
        both = [own[0][0] for own in chains]
        terms = TermDraws.join([chain.terms for chain in both if chain.terms])
        fitted = np.mean([chain.fitted for chain in both], axis=(0, 1), dtype=float)
        working = working_response(self.likelihood, y, fitted, terms, x) - self.model.offset
        extra = self.recipe.extra_trees(self.features(x), working, rng)
        return _Trees(TreeLearners(deep, sparse, extra), terms, working)

    def fold(
        self, x: np.ndarray, y: np.ndarray, held_out: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        seen = np.delete(x, held_out, axis=0)
        trees = self.trees(seen, np.delete(y, held_out), rng)
        known = self.features(seen), trees.working
        hyperparameters = self.recipe.tune_process(trees.learners, *known, rng)
        learners = self.recipe.complete([trees.learners], hyperparameters, *known, rng)
        return learners.scores(self.features(x[held_out])), hyperparameters

    def folds(self, x: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """They keep together the levels of the coarsest grouping that has two levels a fold."""
        folds, options = (
            min(self.recipe.folds, len(x)),
            {"shuffle": True, "random_state": int(rng.integers(2**31))},
        )
        columns = [own for own in x[:, len(self.recipe.source) :].T if len(np.unique(own)) >= 2 * folds]
        if not columns:
            return [test for _, test in KFold(folds, **options).split(x)]
        groups = min(columns, key=lambda own: len(np.unique(own)))
        return [test for _, test in GroupKFold(folds, **options).split(x, groups=groups)]

    def cross_fit(
        self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator, workers: Workers
    ) -> tuple[Learners, TermDraws, np.ndarray]:
        """The learners and their terms, fitted to all rows, and each row's scores from learners that never saw it."""
        folds = len(held_out := self.folds(x, rng))
        jobs: list[partial] = [
            partial(self.fold, x, y, *pair) for pair in zip(held_out, rng.spawn(folds), strict=True)
        ]
        done = workers.run("Forests", jobs + [partial(self.trees, x, y, seed) for seed in rng.spawn(folds)])
        (scores, tuned), (trees, terms, working) = (
            zip(*part, strict=True) for part in (done[:folds], done[folds:])
        )
        known = np.mean(tuned, axis=0), self.features(x), np.mean(working, axis=0)
        learners = self.recipe.complete(list(trees), *known, rng)
        return learners, TermDraws.join(terms), np.concatenate(scores)[np.argsort(np.concatenate(held_out))]


def fit_mixed_stack(
    x: np.ndarray, task: Task, recipe: Recipe, rng: np.random.Generator, workers: Workers
) -> MixedStack:
    """`x` are encoded rows, and `recipe.source` is of their features."""
    (model, y), count = task, len(recipe.source)
    fitting, features = _Fitting(recipe, model), Scaling.standard(x).leaving(count)
    likelihood, x = fitting.likelihood, features.apply(x)
    learners, known, scores = fitting.cross_fit(x, y, rng, workers)

    def terms_beside(predictor: np.ndarray, draws: int) -> TermDraws:
        return sample_terms(likelihood, model.intercepts, x, y, predictor, draws, rng)

    rough = terms_beside(model.offset + scores[..., 0].mean(1), _ROUGH_DRAWS)
    blend = Blend.by_likelihood(scores, likelihood, y, model.offset, model.scale, rough.mean_added(x))
    stack = stack_of(learners, blend, scores, count)
    feed = stack.feed_scores(x, scores)
    blended = feed.offset[:, 0]
    aim = working_response(likelihood, y, blended, terms_beside(blended, _ROUGH_DRAWS), x)
    networks, _ = correct(feed, aim, rng, linked=True)
    if model.intercepts is None:  # else they would take up the errors that are made out of fold
        stack = stack.with_spread(networks, x, aim, blended + networks.outputs(feed.inputs).mean(0)[:, 0])
    pipeline = Pipeline(features, None, stack, networks)
    terms = terms_beside(pipeline.fed(feed).mean(0)[:, 0], len(networks.noise))
    pipeline = replace(
        pipeline, networks=networks.levelled(likelihood, feed.inputs, y, feed.offset + terms.added(x))
    )
    # A known level's intercept belongs with the learners that have seen its rows. Its uncertainty does not, and nor
    # does how far a new level may lie.
    seen = replace(terms, values=terms.values - terms.values.mean(0) + known.values.mean(0))
    feed = feed._replace(offset=feed.offset + np.reshape(terms.mean_added(x) - seen.mean_added(x), (-1, 1)))
    return MixedStack(pipeline, seen.with_even_new_levels(), feed, blend)
