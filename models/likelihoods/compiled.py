"""The families of one output, compiled with their derivatives, for the tree sweep and the SV-NN's twin.

The families' own classes state the mathematics, and tests hold these equal to them.
"""

import math
from typing import NamedTuple

import numpy as np

from pyrogrove.models.compiling import jit
from pyrogrove.models.likelihoods.base import Likelihood
from pyrogrove.models.likelihoods.bernoulli import Bernoulli
from pyrogrove.models.likelihoods.gaussian import Gaussian
from pyrogrove.models.likelihoods.negative_binomial import NegativeBinomial
from pyrogrove.models.likelihoods.ordinal import Ordinal
from pyrogrove.models.likelihoods.poisson import Poisson
from pyrogrove.models.likelihoods.student_t import StudentT
from pyrogrove.models.likelihoods.survival import Survival

#: Those before `PROBIT` have a noise, and those after it are counts.
GAUSSIAN, STUDENT_T, ORDINAL, SURVIVAL, PROBIT, POISSON, NEGATIVE_BINOMIAL = range(7)
_LOG_ROOT_TWO_PI, _ROOT_HALF = 0.5 * math.log(2 * math.pi), math.sqrt(0.5)
_DEEP_TAIL = -35.0  # below which the normal's probability underflows
_compiled = jit(error_model="numpy", nogil=True)


class Family(NamedTuple):
    """A family's `code`, its `constants`, and the `table` of an ordinal one.

    The constants are the centre of the first site's quantity, and then what that family needs.
    """

    code: int
    constants: np.ndarray
    table: np.ndarray


def compiled_family(likelihood: Likelihood) -> Family | None:
    """None for a family that has no twin here. A subclass has none."""

    def family(code: int, *constants: float, table: np.ndarray | None = None) -> Family:
        return Family(code, np.array(constants, float), np.zeros((0, 2)) if table is None else table.copy())

    if type(likelihood) is Gaussian:
        return family(GAUSSIAN, likelihood.log_noise_centre)
    if type(likelihood) is StudentT:
        return family(STUDENT_T, likelihood.log_noise_centre, likelihood.log_freedom_centre)
    if type(likelihood) is Ordinal:
        return family(ORDINAL, likelihood.log_noise_centre, table=likelihood.table)
    if type(likelihood) is Survival:
        return family(SURVIVAL, likelihood.log_noise_centre, likelihood.log_median)
    if type(likelihood) is Poisson:
        return family(POISSON, 0.0, math.log(likelihood.baseline))
    if type(likelihood) is NegativeBinomial:
        centre, deviation = likelihood.log_shape_centre, likelihood.log_shape_deviation
        return family(NEGATIVE_BINOMIAL, centre, math.log(likelihood.baseline), deviation)
    return family(PROBIT, 0.0) if type(likelihood) is Bernoulli and likelihood.link == "probit" else None


@_compiled
def _digamma(x: float) -> float:
    total = 0.0
    while x < 6:
        total, x = total - 1 / x, x + 1
    square = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@_compiled
def _deep_slope(z: float) -> float:
    """The normal's density over its probability, far in the lower tail, by Laplace's continued fraction."""
    return -z - 1 / (z + 2 / (z + 3 / (z + 4 / z)))


@_compiled
def _between(low: float, high: float) -> tuple[float, float, float]:
    """The log probability of a standard normal between two ends, and its slopes in them."""
    flip = low + high > 0  # the lower tail keeps its digits
    a, b = (-high, -low) if flip else (low, high)
    if b < _DEEP_TAIL:
        by_a, by_b = _deep_slope(a), _deep_slope(b)
        share = min(
            math.exp((b - a) * (b + a) / 2) * by_b / by_a, 1 - 1e-15
        )  # of the mass below b, that below a
        value = -b * b / 2 - _LOG_ROOT_TWO_PI + math.log((1 - share) / by_b)
        by_a, by_b = -by_a * share / (1 - share), by_b / (1 - share)
    else:
        mass, by_a = math.erfc(-b * _ROOT_HALF) / 2, 0.0
        if a > _DEEP_TAIL - 3:
            mass, by_a = mass - math.erfc(-a * _ROOT_HALF) / 2, -math.exp(-a * a / 2 - _LOG_ROOT_TWO_PI)
        mass = max(mass, 1e-300)
        value, by_a, by_b = math.log(mass), by_a / mass, math.exp(-b * b / 2 - _LOG_ROOT_TWO_PI) / mass
    return (value, -by_b, -by_a) if flip else (value, by_a, by_b)


@_compiled
def cutpoints(table: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An ordinal family's cutpoints, between two far ends, and the gap below each."""
    cuts, gaps, move, centre = np.empty(len(table) + 2), np.zeros(len(table)), 0.0, 0.0
    for k in range(len(table)):
        log_factor, usual = 0.0, table[k, 0] - table[max(k - 1, 0), 0]
        for j in range(table.shape[1] - 2):
            log_factor += table[k, 2 + j] * sites[1 + j]
        gaps[k] = usual * math.exp(log_factor)
        move += gaps[k] - usual
        cuts[k + 1], centre = table[k, 0] + move, centre + table[k, 1] * move
    for k in range(len(table)):
        cuts[k + 1] -= centre
    cuts[0], cuts[-1] = -1e30, 1e30
    return cuts, gaps


@_compiled
def _ordinal(
    table: np.ndarray,
    sites: np.ndarray,
    inverse: float,
    predictor: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    by_sites: np.ndarray,
) -> float:
    cuts, gaps = cutpoints(table, sites)
    by_cuts, total, by_all = np.zeros(len(cuts)), 0.0, 0.0
    for i in range(len(y)):
        level = min(max(int(y[i]), 0), len(table))
        low, high = (cuts[level] - predictor[i]) * inverse, (cuts[level + 1] - predictor[i]) * inverse
        value, by_low, by_high = _between(low, high)
        total += counts[i] * value
        by_sites[0] -= counts[i] * (by_low * low + by_high * high)
        by_cuts[level] += counts[i] * by_low * inverse
        by_cuts[level + 1] += counts[i] * by_high * inverse
        predictor[i] = -counts[i] * (by_low + by_high) * inverse
        by_all -= predictor[i]
    by_move = 0.0
    for k in range(len(table) - 1, 0, -1):
        by_move += by_cuts[k + 1] - by_all * table[k, 1]
        for j in range(table.shape[1] - 2):
            by_sites[1 + j] += by_move * gaps[k] * table[k, 2 + j]
    return total


@_compiled
def _counts(
    code: int,
    constants: np.ndarray,
    sites: np.ndarray,
    predictor: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    by_sites: np.ndarray,
) -> float:
    log_shape = 0.0 if code == POISSON else constants[0] + constants[2] * sites[0]
    shape, total = math.exp(log_shape), 0.0
    log_gamma, digamma = math.lgamma(shape), _digamma(shape)
    for i in range(len(y)):
        count, log_mean = np.float64(y[i]), predictor[i] + constants[1]
        mean, value = math.exp(log_mean), count * log_mean - (math.lgamma(count + 1) if count > 1 else 0.0)
        if code == POISSON:
            value, slope = value - mean, count - mean
        else:
            excess = math.log1p(mean / shape)
            value -= (shape + count) * excess + count * log_shape
            slope, by_shape = (count - mean) / (1 + mean / shape), -excess
            if count > 0:
                value += math.lgamma(count + shape) - log_gamma
                by_shape += _digamma(count + shape) - digamma
            by_sites[0] += counts[i] * constants[2] * (shape * by_shape - slope)
        total += counts[i] * value
        predictor[i] = counts[i] * slope
    return total


@_compiled
def score(
    code: int,
    constants: np.ndarray,
    table: np.ndarray,
    sites: np.ndarray,
    predictor: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    by_sites: np.ndarray,
) -> float:
    """The log-likelihood, in which a row stands `counts` times. Fills `by_sites`; `predictor` becomes its slope."""
    for j in range(len(by_sites)):
        by_sites[j] = 0.0
    if code > PROBIT:
        return _counts(code, constants, sites, predictor, y, counts, by_sites)
    log_noise = 0.0 if code == PROBIT else constants[0] + sites[0]
    inverse, total = math.exp(-log_noise), 0.0
    if code == ORDINAL:
        return _ordinal(table, sites, inverse, predictor, y, counts, by_sites)
    freedom = 1 + math.exp(constants[1] + sites[1]) if code == STUDENT_T else 1.0
    normaliser = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    by_normaliser = _digamma((freedom + 1) / 2) - _digamma(freedom / 2) - 1 / freedom
    for i in range(len(y)):
        if code == PROBIT:
            sign = 2 * y[i] - 1
            value, _, slope = _between(-1e30, sign * predictor[i])
            total, predictor[i] = total + counts[i] * value, counts[i] * sign * slope
            continue
        log_time = math.log(abs(y[i])) if code == SURVIVAL else 0.0
        error = ((log_time - constants[1] if code == SURVIVAL else y[i]) - predictor[i]) * inverse
        if code == SURVIVAL and y[i] < 0:
            value, _, slope = _between(-1e30, -error)
            by_sites[0] += counts[i] * slope * error
        else:
            value, slope = -error * error / 2 - _LOG_ROOT_TWO_PI - log_time, error
            if code == STUDENT_T:
                excess = math.log1p(error * error / freedom)
                value, slope = (
                    normaliser - (freedom + 1) / 2 * excess,
                    (freedom + 1) * error / (freedom + error**2),
                )
                by_sites[1] += (
                    counts[i] * (freedom - 1) / 2 * (by_normaliser - excess + slope * error / freedom)
                )
            value -= log_noise
            by_sites[0] += counts[i] * (slope * error - 1)
        total, predictor[i] = total + counts[i] * value, counts[i] * slope * inverse
    return total
