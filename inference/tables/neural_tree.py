"""Fit the default neural tree: cross-fitted learners are blended, and Bayesian networks correct the blend."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyrogrove.inference.tables.blending import (
    blend_by_likelihood,
    blend_logits,
    blend_predictions,
    fit_noise_shape,
)
from pyrogrove.inference.tables.learners import CrossFitting, working_response
from pyrogrove.inference.tables.networks import fit_by_evidence, recentred, run_of_pipelines
from pyrogrove.inference.tables.problem import TableProblem, TableRun
from pyrogrove.inference.trees.tasks import Task
from pyrogrove.inference.trees.terms import sample_terms
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.networks import Networks
from pyrogrove.models.tables.pipeline import Feed, Pipeline
from pyrogrove.models.tables.stack import LEARNERS, Blend, Learners, Stack, network_inputs
from pyrogrove.models.tables.terms import TermDraws

_WIDTH_P = 0.3  # of the geometric prior on the networks' width
_WIDTHS = range(1, 5)
# In a wider table the features reach the networks through the learners alone. Passing on the strongest would
# choose them by the very outcomes that the networks are fitted to.
_MAX_FEATURES, _ROWS_A_FEATURE = 30, 10
# The variance of the learners' errors, as shares of their optimism and of what the BARTs claim at their weight. A
# blend averages out much of what its learners each get wrong. The shares were set on simulated functions.
_OF_OPTIMISM, _OF_BART, _SPREAD_ROWS = 0.15, 0.55, 2000
_ROUGH_DRAWS = 20


class _Fitted(NamedTuple):
    """One stage of the model. With its `terms`, the `feed` fits the training rows out of fold."""

    stack: Stack
    networks: Networks
    terms: TermDraws
    feed: Feed


def fit_neural_tree(problem: TableProblem, n_trees: int, sweeps: int, folds: int) -> TableRun:
    """Fit with the settings that `BNTRegressor` describes."""
    features, classes = problem.feature_scaling, problem.outcome.class_count
    x = features.apply(problem.x)
    fitting = CrossFitting(tuple(problem.source.tolist()), n_trees, sweeps, folds)
    if problem.conjugate:
        fitted = [_fit_conjugate(problem, x, replace(fitting, classes=classes))]
    else:
        fitted = [_fit_task(problem, x, task, fitting) for task in problem.tree_tasks(problem.x)]
    stages = tuple(Pipeline(features, own.stack, own.networks) for own in fitted)
    against_rest = classes > 0 and not problem.conjugate
    model = TableModel(problem.scaled_outcome, stages, tuple(own.terms for own in fitted), against_rest)
    weights = np.mean([own.stack.blend.weights for own in fitted], axis=0).tolist()
    feeds = [own.feed for own in fitted]
    return run_of_pipelines(
        problem, model, feeds, _WIDTH_P, learner_weights=dict(zip(LEARNERS, weights, strict=True))
    )


def _fit_conjugate(problem: TableProblem, x: np.ndarray, fitting: CrossFitting) -> _Fitted:
    y, rng = problem.y, problem.rng
    learners, _, scores = fitting.fit(x, y, rng, problem.workers)
    blend = blend_logits(scores, y) if fitting.classes else blend_predictions(scores, y)
    stack = _stack_of(learners, blend, scores)
    feed = stack.feed_scores(x, scores)
    if fitting.classes:
        return _Fitted(stack, *_correct(feed, y, problem.outcome.likelihood, rng, widest=1.0), feed)
    target = _half_way(y, feed.offset[:, 0])
    networks, terms = _correct(feed, target, problem.outcome.likelihood, rng)
    fitted = (networks.outputs(feed.inputs) + feed.offset)[..., 0].mean(0)
    errors = (y - fitted) / max(np.sqrt(np.mean((target - fitted) ** 2)), 1e-12)
    stack = replace(stack, noise_shape=fit_noise_shape(scores, blend, errors))
    stack = _with_spread(stack, networks, x, y, fitted)
    return _Fitted(stack, networks, terms, stack.feed_scores(x, scores))


def _fit_task(problem: TableProblem, x: np.ndarray, task: Task, fitting: CrossFitting) -> _Fitted:
    """Fit the blend, the family's parameters and the intercepts by the likelihood of out-of-fold predictions."""
    (model, y), rng = task, problem.rng
    likelihood = model.likelihood
    assert likelihood is not None
    learners, of_chains, scores = replace(fitting, model=model).fit(x, y, rng, problem.workers)

    def terms_given(predictor: np.ndarray, draws: int) -> TermDraws:
        return sample_terms(likelihood, model.intercepts, x, y, predictor, draws, rng)

    rough = terms_given(model.offset + scores[..., 0].mean(1), _ROUGH_DRAWS)
    blend = blend_by_likelihood(scores, likelihood, y, model.offset, model.scale, rough.mean_added(x))
    stack = _stack_of(learners, blend, scores)
    feed = stack.feed_scores(x, scores)
    blended = feed.offset[:, 0]
    response = working_response(likelihood, y, blended, terms_given(blended, _ROUGH_DRAWS), x)
    networks, _ = _correct(feed, _half_way(response, blended), Gaussian(), rng, widest=1.0)
    predictor = (networks.outputs(feed.inputs) + feed.offset)[..., 0]
    if model.intercepts is None:  # they would take up the errors that are made out of fold
        stack = _with_spread(stack, networks, x, response, predictor.mean(0))
    terms = terms_given(predictor.mean(0), len(predictor))
    networks = recentred(networks, likelihood, feed.inputs, y, feed.offset + terms.added(x))
    # A known level's mean intercept must come from the chains that have seen its rows. Its uncertainty, and how far
    # a new level may lie, must come from out-of-fold errors.
    values = terms.values - terms.values.mean(0) + TermDraws.join(of_chains).values.mean(0)
    seen = replace(terms, values=values)
    feed = feed._replace(offset=feed.offset + np.reshape(terms.mean_added(x) - seen.mean_added(x), (-1, 1)))
    return _Fitted(stack, networks, seen.with_even_new_levels(), feed)


def _stack_of(learners: Learners, blend: Blend, scores: np.ndarray) -> Stack:
    narrow = len(learners.process.rates) <= min(_MAX_FEATURES, len(scores) / _ROWS_A_FEATURE)
    return Stack(learners, blend, Scaling.standard(network_inputs(scores, blend)), narrow)


def _correct(
    feed: Feed, y: np.ndarray, likelihood: Likelihood, rng: np.random.Generator, **options: Any
) -> tuple[Networks, TermDraws]:
    """Fit the networks that correct a blend. Where a link would magnify their spread, `widest` bounds their prior."""
    return fit_by_evidence(
        feed.inputs, y, likelihood, _WIDTHS, rng, p=_WIDTH_P, scales="layer", offset=feed.offset, **options
    )


def _half_way(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the networks' target: half way from the blend to `y`, with errors cut at 2.5 standard deviations.

    Uncut, a network spends its units on single outliers. Half a correction keeps three quarters of its gain
    in squared error where it is right, and a quarter of its harm where it is noise.
    """
    limit = 2.5 * np.sqrt(np.mean((y - predicted) ** 2))
    return predicted + np.clip(y - predicted, -limit, limit) / 2


def _with_spread(
    stack: Stack, networks: Networks, x: np.ndarray, y: np.ndarray, held_out: np.ndarray
) -> Stack:
    """Size the learners' errors by how much better the training rows are fitted than they were predicted.

    Half of that optimism is the variance that a Bayesian linear smoother would claim (Efron 2004).
    """
    rows = np.linspace(0, len(y) - 1, min(len(y), _SPREAD_ROWS)).astype(int)
    feed = stack.feed(x[rows])
    fitted = (networks.outputs(feed.inputs).mean(0) + feed.offset)[:, 0]
    optimism = max(np.mean((y[rows] - held_out[rows]) ** 2 - (y[rows] - fitted) ** 2), 0)
    variance = max(np.mean(stack.errors(x[rows]) ** 2), 1e-300)
    claimed = stack.blend.weights[:2].sum() ** 2
    return replace(stack, spread=math.sqrt(_OF_OPTIMISM * optimism / variance + _OF_BART * claimed))
