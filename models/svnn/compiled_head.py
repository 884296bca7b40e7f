"""The usual heads, one ReLU layer or none, with their likelihoods: compiled, and with its derivatives written out.

`SVNN.head` and the likelihoods state the mathematics, and tests hold this twin equal to them. On small data,
autograd's bookkeeping for their thirty operations costs as much as the whole spatial layer: `benchmarks/speed.py
twins` measures what it saves.
"""

import math
from typing import NamedTuple

import numpy as np

from pyrogrove.models.likelihoods import Bernoulli, Categorical, Likelihood
from pyrogrove.models.likelihoods.compiled import Family, compiled_family, score
from pyrogrove.models.spatial.products import compiled

LOGIT, SOFTMAX = -1, -2  # beside the codes of `compiled_family`
#: The sites whose first places in a position `starts` gives. Where the likelihood's begin and end follows them.
SITES = (
    "input_scale_z",
    "bias_z",
    "output_weight_z",
    "output_scale_z",
    "intercept_z",
    "covariate_z",
    "output_z",
)


class Form(NamedTuple):
    """The constants of a head, in the order in which the compiled functions take them."""

    linear: bool
    outputs: int
    family: int
    constants: np.ndarray
    table: np.ndarray
    typical_scale: float
    beta: float
    bias_deviation: float


def family_of(likelihood: Likelihood) -> Family | None:
    """None for a likelihood that has no twin here. A subclass has none."""
    logit = type(likelihood) is Bernoulli and likelihood.link == "logit"
    if logit or type(likelihood) is Categorical:
        return Family(LOGIT if logit else SOFTMAX, np.zeros(1), np.zeros((0, 2)))
    return compiled_family(likelihood)


@compiled
def softplus(z: float, beta: float) -> tuple[float, float]:
    """A scale, and its slope in its latent."""
    x = beta * z
    return (max(x, 0) + math.log1p(math.exp(-abs(x)))) / beta, 1 / (1 + math.exp(-x))


@compiled
def _score_classes(family: int, predictor: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """The log-likelihood. `predictor` (outputs, rows) becomes the slope in it."""
    total = 0.0
    for i in range(len(y)):
        if family == LOGIT:
            sign = 2 * y[i] - 1
            margin = sign * predictor[0, i]
            odds = math.exp(-abs(margin))
            total += counts[i] * (min(margin, 0) - math.log1p(odds))
            predictor[0, i] = counts[i] * sign * (odds if margin > 0 else 1) / (1 + odds)
        else:
            column, label = predictor[:, i], int(y[i])
            top, mass = column.max(), 0.0
            total += counts[i] * (column[label] - top)
            for o in range(len(column)):
                column[o] = math.exp(column[o] - top)
                mass += column[o]
            total -= counts[i] * math.log(mass)
            for o in range(len(column)):
                column[o] = counts[i] * ((o == label) - column[o] / mass)
    return total


@compiled
def log_likelihood(
    position: np.ndarray,
    starts: np.ndarray,
    projected: np.ndarray,
    image_scale: np.ndarray,
    covariates: np.ndarray,
    deviations: np.ndarray,
    offset: np.ndarray,
    y: np.ndarray,
    gradient: np.ndarray,
    linear: bool,
    outputs: int,
    family: int,
    constants: np.ndarray,
    table: np.ndarray,
    typical_scale: float,
    beta: float,
    bias_deviation: float,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's log-likelihood, and its slope in that chain's `image_scale`.

    Fills the head's part of `gradient`; `projected` and any `offset` (chains, outputs, rows) become the slopes in
    them, and the covariates' prior `deviations` (chains, columns) the slopes in their logs. `y` has a line for all
    chains or one for each, and a row counts `counts` times.
    """
    chains, units, rows = projected.shape
    real, columns = projected.dtype.type, covariates.shape[1]
    at_gain, at_bias, at_weight, at_scale, at_intercept, at_covariate, _, first_site, end = starts
    by_sites = np.empty(end - first_site)
    values, by_image_scale = np.empty(chains, projected.dtype), np.empty(chains)
    hidden, slope = np.empty((units, rows), projected.dtype), np.empty((outputs, rows), projected.dtype)
    back, root = np.empty(rows, projected.dtype), 1 / math.sqrt(units)
    weights, by_weights = np.eye(outputs, units), np.empty((outputs, units))
    for c in range(chains):
        z, grad = position[c], gradient[c]
        input_scale, input_slope = (1.0, 0.0) if linear else softplus(z[at_gain], beta)
        scale, scale_slope = softplus(z[at_scale], beta)
        gain, scale = real(input_scale * image_scale[c]), scale * typical_scale
        floor = real(-np.inf if linear else 0)
        if not linear:
            weights[:] = z[at_weight : at_weight + outputs * units].reshape(outputs, units) * root
        for k in range(units):
            bias = real(0 if linear else z[at_bias + k] * bias_deviation)
            for i in range(rows):
                hidden[k, i] = max(bias + gain * projected[c, k, i], floor)
        for o in range(outputs):
            slope[o] = z[at_intercept + o] * (1 + scale)
            if len(offset):
                slope[o] += offset[c, o]
            for k in range(units):
                weight = real(weights[o, k] * scale)
                for i in range(rows):
                    slope[o, i] += weight * hidden[k, i]
            for j in range(columns):
                weight = real(z[at_covariate + o * columns + j] * deviations[c, j])
                for i in range(rows):
                    slope[o, i] += weight * covariates[i, j]

        if family < 0:
            values[c] = _score_classes(family, slope, y[c % len(y)], counts)
        else:
            sites = z[first_site:end].astype(np.float64)
            values[c] = score(family, constants, table, sites, slope[0], y[c % len(y)], counts, by_sites)
            grad[first_site:end] = by_sites
        if len(offset):
            offset[c] = slope
        by_scale = by_gain = 0.0
        for o in range(outputs):
            total = slope[o].sum()
            grad[at_intercept + o] = total * (1 + scale)
            by_scale += total * z[at_intercept + o]
        for j in range(columns):
            deviation, deviations[c, j] = deviations[c, j], 0
            for o in range(outputs):
                at = at_covariate + o * columns + j
                grad[at] = (slope[o] * covariates[:, j]).sum() * deviation
                deviations[c, j] += grad[at] * z[at]
        for k in range(units):
            back[:] = 0
            for o in range(outputs):
                weight, total = real(weights[o, k] * scale), real(0)
                for i in range(rows):
                    total += slope[o, i] * hidden[k, i]
                    back[i] += weight * slope[o, i]
                by_weights[o, k] = total * scale
                by_scale += total * weights[o, k]
            by_bias = by_input = real(0)
            for i in range(rows):
                passed = back[i] if hidden[k, i] > floor else real(0)
                by_bias += passed
                by_input += passed * projected[c, k, i]
                projected[c, k, i] = passed * gain
            if not linear:
                grad[at_bias + k] = by_bias * bias_deviation
            by_gain += by_input
        if not linear:
            grad[at_weight : at_weight + outputs * units] = by_weights.ravel() * root
            grad[at_gain] = by_gain * image_scale[c] * input_slope
        grad[at_scale], by_image_scale[c] = by_scale * typical_scale * scale_slope, by_gain * input_scale
    return values, by_image_scale
