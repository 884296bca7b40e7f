"""The compiled Gibbs sampler that puts any built-in family, and random intercepts, around the tree sweep.

Given latent variables, the trees see normal rows: below or between cutpoints (Albert and Chib 1993), beyond a
censoring time, or with a Student-t's gamma precisions. Counts need none but the negative binomial's gamma factors,
since log-gamma leaves are conjugate to them (Murray 2021). Beside large counts those factors would pin the predictor,
so there each row's rate is held instead, whose gamma density is a Poisson likelihood in minus the predictor. The
family's sites move by Langevin steps with those latents integrated out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pyrogrove.inference.trees import sweep
from pyrogrove.models.compiling import jit
from pyrogrove.models.likelihoods import compiled
from pyrogrove.models.likelihoods.compiled import GAUSSIAN, NEGATIVE_BINOMIAL, ORDINAL, PROBIT, STUDENT_T

_compiled = jit(error_model="numpy", nogil=True)
_ACCEPTED = 0.7  # a little above the best share for Langevin steps, since the trees keep moving their target
_NUDGE = 1e-4


class Rows(NamedTuple):
    """The outcome, its `Family`, and the groupings."""

    y: ndarray
    code: int
    constants: ndarray
    table: ndarray
    places: ndarray  # (groupings, rows): each row's slots
    starts: ndarray  # (groupings + 1,): each grouping's first slot, then the number of slots
    median: float
    sign: float  # the family's `leaf_sign`


class Terms(NamedTuple):
    """All of a chain beside its trees, changed in place."""

    base: ndarray  # (rows,): any offset, and the sum of trees
    sites: ndarray
    widths: ndarray  # about each site's deviation, given all else
    stride: ndarray  # (1,): a step of the sites, in their widths
    intercepts: ndarray  # (slots,)
    deviations: ndarray  # (groupings,)
    done: ndarray  # (1,): rounds so far


@_compiled
def _predictor(rows: Rows, terms: Terms) -> ndarray:
    predictor = terms.base.copy()
    for places in rows.places:
        for i in range(len(predictor)):
            predictor[i] += terms.intercepts[places[i]]
    return predictor


@_compiled
def _log_posterior(rows: Rows, sites: ndarray, predictor: ndarray) -> tuple[float, ndarray]:
    """With its slope in the sites."""
    once, slope = np.ones(len(predictor)), np.empty(len(sites))
    value = compiled.score(
        rows.code, rows.constants, rows.table, sites, predictor.copy(), rows.y, once, slope
    )
    return value - (sites * sites).sum() / 2, slope - sites


@_compiled
def _move_sites(rows: Rows, terms: Terms, predictor: ndarray, turn: int, tune: bool, rng: Generator) -> None:
    """One Metropolis-adjusted Langevin step. While tuning, each site's width is measured in turn."""
    sites, at = terms.sites, turn % len(terms.sites)
    value, slope = _log_posterior(rows, sites, predictor)
    if tune:
        beside = sites.copy()
        beside[at] += _NUDGE
        terms.widths[at] = (
            max((slope[at] - _log_posterior(rows, beside, predictor)[1][at]) / _NUDGE, 1.0) ** -0.5
        )
    step, push = terms.stride[0] * terms.widths, rng.standard_normal(len(sites))
    proposal = sites + step * (push + step * slope / 2)
    proposed, slope_there = _log_posterior(rows, proposal, predictor)
    back = push + step * (slope + slope_there) / 2
    accepted = math.log(rng.random()) < proposed - value + (push * push - back * back).sum() / 2
    if accepted:
        sites[:] = proposal
    if tune:
        terms.stride[0] *= math.exp(0.2 * (accepted - _ACCEPTED))


@_compiled
def _normal_between(low: float, high: float, rng: Generator) -> float:
    """A standard normal draw between two ends, by rejection from a uniform or a one-sided draw (Robert 1995)."""
    sign = 1.0 if low + high > 0 else -1.0
    low, high = min(sign * low, sign * high), max(sign * low, sign * high)
    nearest = max(low, 0.0)
    z, rejected = 0.0, True
    while rejected:
        if high * high - nearest * nearest < 2:
            z = low + (high - low) * rng.random()
            rejected = 2 * rng.standard_exponential() < z * z - nearest * nearest
        else:
            z = sweep.normal_above(low, rng)
            rejected = z > high
    return sign * z


@_compiled
def _draw_latents(
    rows: Rows, sites: ndarray, predictor: ndarray, rng: Generator
) -> tuple[ndarray, ndarray, float]:
    """Each row's normal residual and weight, and the variance at a weight of 1. For counts, its rate and its count."""
    y, code, constants = rows.y, rows.code, rows.constants
    residual, weight = np.empty(len(y)), np.ones(len(y))
    if code > PROBIT:
        shape = math.exp(constants[0] + constants[2] * sites[0]) if code == NEGATIVE_BINOMIAL else 0.0
        for i in range(len(y)):
            rate = math.exp(predictor[i] + constants[1])
            factor = rng.standard_gamma(shape + y[i]) / (shape + rate) if shape else 1.0
            residual[i] = max(factor * (rate if rows.sign > 0 else shape), 1e-20)
            weight[i] = y[i] if rows.sign > 0 else shape
        return residual, weight, 1.0
    noise = 1.0 if code == PROBIT else math.exp(constants[0] + sites[0])
    freedom = 1 + math.exp(constants[1] + sites[1]) if code == STUDENT_T else 0.0
    cuts = compiled.cutpoints(rows.table, sites)[0]
    for i in range(len(y)):
        if code in (GAUSSIAN, STUDENT_T):
            residual[i] = y[i] - predictor[i]
            if freedom:
                weight[i] = 2 * rng.standard_gamma((freedom + 1) / 2) / (freedom + (residual[i] / noise) ** 2)
        elif code == ORDINAL:
            low, high = cuts[int(y[i])] - predictor[i], cuts[int(y[i]) + 1] - predictor[i]
            residual[i] = noise * _normal_between(low / noise, high / noise, rng)
        elif code == PROBIT:
            sign = 2 * y[i] - 1
            residual[i] = sign * sweep.normal_above(-sign * predictor[i], rng)
        else:
            residual[i] = math.log(abs(y[i])) - constants[1] - predictor[i]
            if y[i] < 0:
                residual[i] = noise * sweep.normal_above(residual[i] / noise, rng)
    return residual, weight, noise * noise


@_compiled
def _fit_of(intercepts: ndarray, pull: ndarray, mass: ndarray, counts: bool) -> float:
    """The log-likelihood of a grouping's intercepts, but for a constant."""
    return (pull * intercepts - mass * (np.exp(intercepts) if counts else intercepts * intercepts / 2)).sum()


@_compiled
def _draw_deviation(
    own: ndarray, pull: ndarray, mass: ndarray, counts: bool, deviation: float, median: float, rng: Generator
) -> float:
    """Once with the intercepts held, and once with them scaled along: one of the two always mixes (Yu and Meng)."""
    for scaled in (False, True):
        step = rng.standard_normal() * (2.0 ** -rng.integers(0, 6) if scaled else 1.7 / math.sqrt(len(own)))
        factor, z = math.exp(step), math.log(deviation / median)
        log_ratio = (z * z - (z + step) ** 2) / 2
        if scaled:
            log_ratio += _fit_of(own * factor, pull, mass, counts) - _fit_of(own, pull, mass, counts)
        else:
            log_ratio -= len(own) * step + (own * own).sum() / deviation**2 * (factor**-2 - 1) / 2
        if math.log(rng.random()) < log_ratio:
            deviation *= factor
            own *= factor if scaled else 1.0
    return deviation


@_compiled
def _draw_intercepts(
    rows: Rows, terms: Terms, residual: ndarray, weight: ndarray, variance: float, rng: Generator
) -> None:
    """Each grouping in turn. The residuals, or for counts the rates, follow."""
    counts, intercepts = rows.code > PROBIT, terms.intercepts
    for j, places in enumerate(rows.places):
        old, pull, mass = intercepts.copy(), np.zeros(len(intercepts)), np.zeros(len(intercepts))
        for i, slot in enumerate(places):
            pull[slot] += weight[i] if counts else weight[i] * (residual[i] + old[slot]) / variance
            mass[slot] += residual[i] if counts else weight[i] / variance
        start, end, prior = rows.starts[j], rows.starts[j + 1], terms.deviations[j] ** -2
        for slot in range(start, end):
            if counts:
                mass[slot] /= math.exp(old[slot])
                new = old[slot] + 2 * rng.standard_normal() / math.sqrt(pull[slot] + prior)
                log_ratio = pull[slot] * (new - old[slot]) - mass[slot] * (
                    math.exp(new) - math.exp(old[slot])
                )
                if math.log(rng.random()) < log_ratio - prior * (new * new - old[slot] ** 2) / 2:
                    intercepts[slot] = new
            else:
                precision = mass[slot] + prior
                intercepts[slot] = pull[slot] / precision + rng.standard_normal() / math.sqrt(precision)
        own = intercepts[start:end], pull[start:end], mass[start:end]
        terms.deviations[j] = _draw_deviation(*own, counts, terms.deviations[j], rows.median, rng)
        change = np.exp(intercepts - old) if counts else intercepts - old
        for i, slot in enumerate(places):
            residual[i] = residual[i] * change[slot] if counts else residual[i] - change[slot]


@_compiled
def _round(
    rows: Rows, terms: Terms, every: int, tune: bool, rng: Generator
) -> tuple[ndarray, ndarray, float]:
    """Update all but the trees, and the sites only in `every` so many rounds. Gives what `_draw_latents` gives."""
    predictor, done = _predictor(rows, terms), terms.done[0]
    if len(terms.sites) and done % every == 0:
        _move_sites(rows, terms, predictor, done // every, tune, rng)
    residual, weight, variance = _draw_latents(rows, terms.sites, predictor, rng)
    terms.intercepts[:] *= rows.sign
    _draw_intercepts(rows, terms, residual, weight, variance, rng)
    terms.intercepts[:] *= rows.sign
    terms.done[0] += 1
    return residual, weight, variance


@_compiled
def advance_terms(rows: Rows, terms: Terms, rounds: int, tune: bool, rng: Generator) -> None:
    """So many rounds without trees, beside a fixed `base`."""
    for _ in range(rounds):
        _round(rows, terms, 1, tune, rng)


@_compiled
def advance(
    state: sweep.State,
    data: sweep.Data,
    prior: sweep.Prior,
    rows: Rows,
    terms: Terms,
    sweeps: int,
    tune: bool,
    rng: Generator,
) -> tuple[ndarray, float]:
    """So many sweeps. Gives the trees' nodes after the last, as `sweep.advance` does, and the acceptance rate."""
    work, leaves_at, accepted = sweep.scratch(state), np.zeros(len(data.decay), np.int64), 0
    every = 1 + min(5, 500 // len(state.rule))  # a step of the sites costs about as much as a hundred trees
    for _ in range(sweeps):
        residual, weight, state.scalars[sweep.VARIANCE] = _round(rows, terms, every, tune, rng)
        for i in range(len(residual)):
            state.residual[i], state.weight[i] = residual[i], weight[i]
            residual[i] = state.residual[i]
        accepted += sweep.sweep(state, data, prior, work, leaves_at, rng)
        for i in range(len(residual)):
            after = np.float64(state.residual[i])
            terms.base[i] += (
                rows.sign * math.log(after / residual[i]) if rows.code > PROBIT else residual[i] - after
            )
    return sweep.record(state, work).reshape(-1, 4), accepted / (sweeps * len(state.rule))
