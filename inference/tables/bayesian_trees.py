"""Fit Bayesian CART or BART to a table."""

from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.inference.tables.networks import noise_sites
from pyrogrove.inference.tables.problem import PRIOR_DRAWS, Draws, TableProblem, TableRun
from pyrogrove.inference.trees.chains import TreeChain, sample_trees
from pyrogrove.inference.trees.tasks import Task, forests_of, run_chains
from pyrogrove.models.tables.model import Prediction, TableModel
from pyrogrove.models.tables.terms import TermDraws


def fit_trees(problem: TableProblem, prior: dict[str, Any], chains: int, **lengths: int) -> TableRun:
    """Sample trees of this `prior`, in so many `chains` of the `warmup`, `draws` and `thin` in `lengths`."""
    x, rng = problem.x, problem.rng
    tasks = problem.tree_tasks(x, source=tuple(problem.source.tolist()), **prior)
    sampled = run_chains(tasks, x, chains, rng, problem.workers, **lengths)
    from_prior = [
        [sample_trees(model, x, None, warmup=50, draws=PRIOR_DRAWS, thin=2, seed=rng)] for model, _ in tasks
    ]
    acceptance = np.mean([[chain.acceptance for chain in own] for own in sampled], axis=0)
    stats = xr.Dataset({"acceptance_rate": (("chain", "draw"), acceptance)})
    posterior, prior_draws = _draws(problem, tasks, sampled), _draws(problem, tasks, from_prior, predict=True)
    return TableRun(posterior, prior_draws, chains, stats, "metropolis", markov=True)


def _draws(
    problem: TableProblem, tasks: list[Task], chains: list[list[TreeChain]], predict: bool = False
) -> Draws:
    """Join and summarise the chains. Posterior chains hold their fitted values, so they need not `predict`."""
    stages = tuple(forests_of([task], [own]) for task, own in zip(tasks, chains, strict=True))
    terms = tuple(TermDraws.join([_terms(problem, chain) for chain in own]) for own in chains)
    terms = tuple(own.with_even_new_levels() for own in terms)
    model = TableModel(problem.scaled_outcome, stages, terms, against_rest=problem.outcome.class_count > 0)
    prior = tasks[0][0]
    if predict or prior.noise == "leaf":
        summary = model.draws(problem.x)
    else:
        sums = [np.concatenate([chain.fitted for chain in own]) for own in chains]
        summary = model.summarise([Prediction(own[..., None]) for own in sums], problem.x)
    splits = [stage.forests[0].split_counts(problem.x.shape[1]).sum(1) for stage in stages]
    return Draws(model, summary | {"leaves": 1 + np.mean(splits, axis=0) / prior.n_trees})


def _terms(problem: TableProblem, chain: TreeChain) -> TermDraws:
    """Return a chain's terms. Those of a conjugate chain are at most its noise."""
    if chain.terms is not None:
        return chain.terms
    draws = len(chain.noise)
    sites = np.zeros((draws, 0))
    if problem.outcome.likelihood.is_normal:
        sites = noise_sites(problem.outcome.likelihood, chain.noise)
    return TermDraws(sites, None, np.zeros((draws, 1, 0)), np.zeros((draws, 0)))
