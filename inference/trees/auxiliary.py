"""An exact sampler of the trees and random intercepts for a family that has only a compiled log density.

Before each sweep, every row gets an auxiliary working response near its predictor f (Titsias and Papaspiliopoulos
2018), drawn as

    z ~ N(f + s(f) / w, (1 - ρ) / w),    w = h / ρ,

where s is the slope of the row's log density, h approximates minus its curvature, and 0 < ρ < 1. The sweep then moves
a block of trees reversibly, as if z were a normal observation of f with precision w. The block is accepted with the
ratio of the true density p(y | f) q(z | f) to that normal one (a surrogate transition; Liu 2001). So the posterior is
exact whatever h is. If the log density is quadratic with curvature h, every block is accepted.

Warm-up tunes one number towards the target acceptance rate. As it falls, the blocks shrink to single trees, and then ρ
falls, which shortens the steps. Since z is drawn afresh about the current predictor, short steps are always accepted,
and a poor h slows the chain without stopping it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pyrogrove.inference.trees import augmented, sweep
from pyrogrove.inference.trees.augmented import Terms
from pyrogrove.inference.trees.sweep import Data, Prior, State
from pyrogrove.models.likelihoods.compiled import compiled, log_density

_LARGEST_RHO = 0.5  # nearer to 1, the errors of h weigh ever more in the acceptance ratio
_DIFFERENCE = 0.05  # half the width of the central difference that gives h
_LEAST_CURVATURE = 0.05  # as a share of the rows' mean, for rows whose log density is not concave


class Tuning(NamedTuple):
    """What shapes the proposals, changed in place. After warm-up it depends on nothing but the family's sites."""

    reference: ndarray  # (rows,): the running mean of the predictor in warm-up
    curvature: ndarray  # (rows,): h at that reference
    log_block: ndarray  # (1,): the log of the block size, or if it is negative, the log of a factor on ρ


@compiled
def _by_row(kernel: Any, terms: Terms, predictor: ndarray) -> tuple[ndarray, ndarray]:
    """Return each row's log density, and its slope."""
    return log_density(kernel, terms.sites, predictor, terms.y, np.ones(len(predictor)))[:2]


@compiled
def _measure_curvature(kernel: Any, terms: Terms, tuning: Tuning) -> None:
    below = _by_row(kernel, terms, tuning.reference - _DIFFERENCE)[1]
    above = _by_row(kernel, terms, tuning.reference + _DIFFERENCE)[1]
    curvature = (below - above) / (2 * _DIFFERENCE)
    least = _LEAST_CURVATURE * np.abs(curvature).mean() + 1e-6
    for i in range(len(curvature)):
        tuning.curvature[i] = max(curvature[i], least)


@compiled
def _move_intercepts(kernel: Any, terms: Terms, curvature: ndarray, j: int, rng: Generator) -> None:
    """Make a random-walk step of each intercept of grouping j, and then of its standard deviation."""
    places, start, end = terms.places[j], terms.starts[j], terms.starts[j + 1]
    intercepts, prior = terms.intercepts, terms.group_sds[j] ** -2
    predictor = augmented.whole_predictor(terms)
    precision, step, gain = np.full(end, prior), np.zeros(end), np.zeros(end)
    for i, slot in enumerate(places):
        precision[slot] += curvature[i]
    for slot in range(start, end):
        step[slot] = 2 * rng.standard_normal() / math.sqrt(precision[slot])
    values = _by_row(kernel, terms, predictor)[0]
    proposed = _by_row(kernel, terms, predictor + step[places])[0]
    for i, slot in enumerate(places):
        gain[slot] += proposed[i] - values[i]
    total = values.sum()
    for slot in range(start, end):
        if math.log(rng.random()) < gain[slot] - prior * step[slot] * (intercepts[slot] + step[slot] / 2):
            intercepts[slot] += step[slot]
            total += gain[slot]

    terms.group_sds[j] = augmented.move_group_sd(intercepts[start:end], terms.group_sds[j], terms.median, rng)
    factor, log_ratio = augmented.propose_scaling(terms.group_sds[j], terms.median, rng)
    scaled = augmented.whole_predictor(terms) + (factor - 1) * intercepts[places]
    if math.log(rng.random()) < log_ratio + _by_row(kernel, terms, scaled)[0].sum() - total:
        terms.group_sds[j] *= factor
        intercepts[start:end] *= factor


@compiled
def _round(kernel: Any, terms: Terms, tuning: Tuning, every: int, tune: bool, rng: Generator) -> None:
    """Update all but the trees, and the sites only once in `every` rounds."""
    predictor, done = augmented.whole_predictor(terms), terms.rounds[0]
    for i in range(len(predictor) if tune else 0):
        tuning.reference[i] += 0.1 * (predictor[i] - tuning.reference[i])
    if done % every == 0:
        if len(terms.sites):
            augmented.move_sites(kernel, terms, predictor, done // every, tune, rng)
        _measure_curvature(kernel, terms, tuning)
    for j in range(len(terms.places)):
        _move_intercepts(kernel, terms, tuning.curvature, j, rng)
    terms.rounds[0] += 1


@compiled
def advance_terms(kernel: Any, terms: Terms, tuning: Tuning, rounds: int, tune: bool, rng: Generator) -> None:
    """Make so many rounds without trees, beside a fixed `base`."""
    for _ in range(rounds):
        _round(kernel, terms, tuning, np.int64(1), tune, rng)


@compiled
def _log_correction(values: ndarray, slopes: ndarray, state: State, rho: float) -> float:
    """Return the log ratio of p(y | f) q(z | f) to the normal density that the trees see. The residuals are z - f."""
    total = 0.0
    for i in range(len(values)):
        residual, weight = np.float64(state.residual[i]), np.float64(state.weight[i])
        total += values[i] + weight * (residual**2 - (residual - slopes[i] / weight) ** 2 / (1 - rho)) / 2
    return total


@compiled
def advance(
    kernel: Any,
    terms: Terms,
    tuning: Tuning,
    state: State,
    accepted_state: State,
    data: Data,
    prior: Prior,
    sweeps: int,
    tune: bool,
    rng: Generator,
) -> tuple[ndarray, float]:
    """Do what `augmented.advance` does. A rejected block is restored from `accepted_state`, a copy of the trees."""
    trees, work, moves = len(state.rule), sweep.scratch(state, data), 0
    for _ in range(sweeps):
        _round(kernel, terms, tuning, augmented.site_interval(trees), tune, rng)
        # Some sweeps are far more cautious than the tuned one, which frees a chain wherever that one is too bold.
        log_block = tuning.log_block[0] - rng.standard_exponential()
        block, rho = math.ceil(math.exp(log_block)), _LARGEST_RHO * math.exp(min(log_block, 0.0))

        predictor = augmented.whole_predictor(terms)
        values, slopes = _by_row(kernel, terms, predictor)
        for i in range(len(predictor)):
            state.weight[i] = tuning.curvature[i] / rho
            noise = math.sqrt((1 - rho) / state.weight[i]) * rng.standard_normal()
            state.residual[i] = accepted_state.residual[i] = slopes[i] / state.weight[i] + noise
        working, current = predictor + state.residual, _log_correction(values, slopes, state, rho)

        accepted = 0
        for first in range(0, trees, block):
            end = min(first + block, trees)
            moved = sweep.update_block(first, end, state, data, prior, work, rng)
            values, slopes = _by_row(kernel, terms, working - state.residual)
            proposed = _log_correction(values, slopes, state, rho)
            if math.log(rng.random()) < proposed - current:
                sweep.copy_block(first, end, state, accepted_state, work)
                current = proposed
                accepted += end - first
                moves += moved
            else:
                sweep.copy_block(first, end, accepted_state, state, work)
        for i in range(len(predictor)):
            terms.base[i] += working[i] - state.residual[i] - predictor[i]
        if prior.sparse:
            sweep.draw_alpha(state, data, prior, work, rng)
        if tune:
            tuned = tuning.log_block[0] + 0.5 * (accepted / trees - augmented.TARGET_ACCEPTANCE)
            tuning.log_block[0] = min(max(tuned, -20.0), math.log(trees) + 2)
    return sweep.record(state, work), moves / (sweeps * trees)
