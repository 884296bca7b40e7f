"""The compiled Gibbs sampler that puts a family with a conjugate data augmentation around the tree sweep.

Given the latent variables that the family's kernel draws, the trees and any random intercepts see normal rows or
Poisson counts. The family's sites move by Langevin steps, with those latent variables integrated out. `auxiliary` is
the sampler for a family that has no augmentation.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pyrogrove.inference.trees import sweep
from pyrogrove.inference.trees.sweep import Data, Prior, State
from pyrogrove.models.likelihoods.compiled import augment, compiled, log_density

#: The acceptance rate at which tuning aims. It is a little above the best rate for Langevin steps, since the trees
#: keep moving their target.
TARGET_ACCEPTANCE = 0.7
_DIFFERENCE = 1e-4  # the step of a finite difference


class Terms(NamedTuple):
    """All of a chain beside its trees: the outcome and the groupings, and then what the chain changes in place."""

    y: ndarray
    places: ndarray  # (groupings, rows): each row's slots
    starts: ndarray  # (groupings + 1,): each grouping's first slot, then the number of slots
    median: float  # the prior median of a grouping's standard deviation
    counts: bool  # whether the family's augmentation gives Poisson counts
    leaf_sign: float
    base: ndarray  # (rows,): any offset, and the sum of trees
    sites: ndarray
    widths: ndarray  # about each site's standard deviation, given all else
    step_size: ndarray  # (1,): the sites' step size, in units of their widths
    intercepts: ndarray  # (slots,)
    group_sds: ndarray  # (groupings,)
    rounds: ndarray  # (1,): the number of rounds so far


@compiled
def whole_predictor(terms: Terms) -> ndarray:
    """Return each row's predictor, with its random intercepts."""
    predictor = terms.base.copy()
    for places in terms.places:
        for i in range(len(predictor)):
            predictor[i] += terms.intercepts[places[i]]
    return predictor


@compiled
def _log_posterior(kernel: Any, y: ndarray, sites: ndarray, predictor: ndarray) -> tuple[float, ndarray]:
    """Return the sites' log posterior density, and its gradient."""
    values, _, gradient = log_density(kernel, sites, predictor, y, np.ones(len(y)))
    value = values.sum()
    for j in range(len(sites)):
        value -= sites[j] ** 2 / 2
        gradient[j] -= sites[j]
    return value, gradient


@compiled
def move_sites(kernel: Any, terms: Terms, predictor: ndarray, turn: int, tune: bool, rng: Generator) -> None:
    """Make one Metropolis-adjusted Langevin step. While tuning, each site's width is measured in its turn."""
    sites, at = terms.sites, turn % len(terms.sites)
    value, slope = _log_posterior(kernel, terms.y, sites, predictor)
    if tune:
        beside = sites.copy()
        beside[at] += _DIFFERENCE
        curvature = (slope[at] - _log_posterior(kernel, terms.y, beside, predictor)[1][at]) / _DIFFERENCE
        terms.widths[at] = max(curvature, 1.0) ** -0.5
    noise, proposal = np.empty(len(sites)), sites.copy()
    for j in range(len(sites)):
        step = terms.step_size[0] * terms.widths[j]
        noise[j] = rng.standard_normal()
        proposal[j] += step * (noise[j] + step * slope[j] / 2)
    proposed, slope_there = _log_posterior(kernel, terms.y, proposal, predictor)
    log_ratio = proposed - value
    for j in range(len(sites)):
        back = noise[j] + terms.step_size[0] * terms.widths[j] * (slope[j] + slope_there[j]) / 2
        log_ratio += (noise[j] ** 2 - back**2) / 2
    accepted = math.log(rng.random()) < log_ratio
    for j in range(len(sites) if accepted else 0):
        sites[j] = proposal[j]
    if tune:
        terms.step_size[0] *= math.exp(0.2 * (accepted - TARGET_ACCEPTANCE))


@compiled
def site_interval(trees: int) -> int:
    """Return the number of sweeps between steps of the sites. Such a step costs about as much as a hundred trees."""
    return 1 + min(5, 500 // trees)


# A grouping's standard deviation moves once with its intercepts held, and once with them scaled along. One of the two
# moves always mixes (Yu and Meng 2011).


@compiled
def _log_prior_ratio(sd: float, median: float, step: float) -> float:
    z = math.log(sd / median)
    return (z * z - (z + step) ** 2) / 2


@compiled
def move_group_sd(intercepts: ndarray, sd: float, median: float, rng: Generator) -> float:
    """Make a random-walk step of the log standard deviation, with the intercepts held."""
    step = rng.standard_normal() * (1.7 / math.sqrt(len(intercepts)))
    factor, squares = math.exp(step), (intercepts * intercepts).sum() / sd**2
    log_ratio = _log_prior_ratio(sd, median, step) - len(intercepts) * step - squares * (factor**-2 - 1) / 2
    return sd * factor if math.log(rng.random()) < log_ratio else sd


@compiled
def propose_scaling(sd: float, median: float, rng: Generator) -> tuple[float, float]:
    """Draw a factor for the standard deviation and its intercepts. Return it with the log ratio of their priors."""
    step = rng.standard_normal() * 2.0 ** -rng.integers(0, 6)
    return math.exp(step), _log_prior_ratio(sd, median, step)


@compiled
def _level_log_prob(intercept: float, total: float, exposure: float, counts: bool) -> float:
    """Return the log-likelihood of one level's intercept, up to a constant.

    For counts, `total` is the level's count and `exposure` its rate at an intercept of zero. For normal rows, they are
    the sum of the residuals weighted by their precisions, and the sum of those precisions.
    """
    return total * intercept - exposure * (math.exp(intercept) if counts else intercept * intercept / 2)


@compiled
def _draw_intercepts(
    terms: Terms, residual: ndarray, weight: ndarray, variance: float, rng: Generator
) -> None:
    """Update each grouping in turn. The residuals, or for counts the rates, follow the new intercepts."""
    counts, sign = terms.counts, terms.leaf_sign
    for j, places in enumerate(terms.places):
        old = sign * terms.intercepts
        new, total, exposure = old.copy(), np.zeros(len(old)), np.zeros(len(old))
        for i, slot in enumerate(places):
            total[slot] += weight[i] if counts else weight[i] * (residual[i] + old[slot]) / variance
            exposure[slot] += residual[i] if counts else weight[i] / variance
        start, end, prior = terms.starts[j], terms.starts[j + 1], terms.group_sds[j] ** -2
        for slot in range(start, end):
            if counts:
                exposure[slot] /= math.exp(old[slot])
                trial = old[slot] + 2 * rng.standard_normal() / math.sqrt(total[slot] + prior)
                gain = _level_log_prob(trial, total[slot], exposure[slot], counts)
                gain -= _level_log_prob(old[slot], total[slot], exposure[slot], counts)
                if math.log(rng.random()) < gain - prior * (trial**2 - old[slot] ** 2) / 2:
                    new[slot] = trial
            else:
                precision = exposure[slot] + prior
                new[slot] = total[slot] / precision + rng.standard_normal() / math.sqrt(precision)
        terms.group_sds[j] = move_group_sd(new[start:end], terms.group_sds[j], terms.median, rng)
        factor, log_ratio = propose_scaling(terms.group_sds[j], terms.median, rng)
        for slot in range(start, end):
            log_ratio += _level_log_prob(factor * new[slot], total[slot], exposure[slot], counts)
            log_ratio -= _level_log_prob(new[slot], total[slot], exposure[slot], counts)
        if math.log(rng.random()) < log_ratio:
            terms.group_sds[j] *= factor
            new[start:end] *= factor
        for slot in range(start, end):
            terms.intercepts[slot] = sign * new[slot]
        change = np.exp(new - old) if counts else new - old
        for i, slot in enumerate(places):
            residual[i] = residual[i] * change[slot] if counts else residual[i] - change[slot]


@compiled
def _round(
    kernel: Any, terms: Terms, every: int, tune: bool, rng: Generator
) -> tuple[ndarray, ndarray, float]:
    """Update all but the trees, and the sites only once in `every` rounds. Return what the trees see of the rows."""
    predictor, done = whole_predictor(terms), terms.rounds[0]
    if len(terms.sites) and done % every == 0:
        move_sites(kernel, terms, predictor, done // every, tune, rng)
    residual, weight, variance = augment(kernel, terms.sites, predictor, terms.y, rng)
    _draw_intercepts(terms, residual, weight, variance, rng)
    terms.rounds[0] += 1
    return residual, weight, variance


@compiled
def advance_terms(kernel: Any, terms: Terms, rounds: int, tune: bool, rng: Generator) -> None:
    """Make so many rounds without trees, beside a fixed `base`."""
    for _ in range(rounds):
        _round(kernel, terms, np.int64(1), tune, rng)


@compiled
def advance(
    kernel: Any, terms: Terms, state: State, data: Data, prior: Prior, sweeps: int, tune: bool, rng: Generator
) -> tuple[ndarray, float]:
    """Make so many sweeps. Return the trees' nodes after the last, as `sweep.record` does, and the acceptance rate."""
    work, every, accepted = sweep.scratch(state, data), site_interval(len(state.rule)), 0
    for _ in range(sweeps):
        residual, weight, state.scalars[sweep.VARIANCE] = _round(kernel, terms, every, tune, rng)
        for i in range(len(residual)):
            state.residual[i], state.weight[i] = residual[i], weight[i]
            residual[i] = state.residual[i]
        accepted += sweep.sweep(state, data, prior, work, rng)
        for i in range(len(residual)):
            after = np.float64(state.residual[i])
            if terms.counts:
                terms.base[i] += terms.leaf_sign * math.log(after / residual[i])
            else:
                terms.base[i] += residual[i] - after
    return sweep.record(state, work), accepted / (sweeps * len(state.rule))
