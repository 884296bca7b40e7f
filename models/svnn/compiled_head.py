"""The usual heads, with one ReLU layer or none, compiled with their derivatives written out.

`SVNN.head` and the likelihoods state the mathematics, and tests hold this code equal to them. On small data,
autograd's bookkeeping for their thirty operations costs as much as the whole spatial layer. `benchmarks/speed.py`
measures what compiling saves.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled, in_place
from pyrogrove.models.likelihoods.compiled import log_density


class Head(NamedTuple):
    """The constants of a head, and where the family's sites and each of its own start in a position."""

    linear: bool
    outputs: int
    typical_scale: float
    softplus_beta: float
    bias_sd: float
    log_noise_centre: float  # NaN for a family without noise
    first_family_site: int
    end_of_family_sites: int
    volume_terms: int
    volume_sharpness: float
    volume_scale_z: int = 0
    input_scale_z: int = 0
    bias_z: int = 0
    output_weight_z: int = 0
    output_scale_z: int = 0
    intercept_z: int = 0
    covariate_z: int = 0
    output_z: int = 0


class Batch(NamedTuple):
    """What a head reads and writes for all chains. It replaces three of its inputs with the slopes in them."""

    position: ndarray  # (chains, size)
    covariates: ndarray  # (columns, rows)
    y: ndarray  # (1 or chains, rows)
    projected: ndarray  # (chains, units, rows), times the image scale: replaced with its slope
    offset: ndarray  # (chains, outputs, rows): replaced with its slope
    signal: ndarray  # (chains, axes): an integrated diffuse effect's sds, replaced with their logs' slopes
    values: ndarray  # (chains,): filled with the log-likelihood
    gradient: ndarray  # (chains, size): the head's and the family's sites are filled


@in_place
def softplus(z: float, beta: float) -> tuple[float, float]:
    """Return a scale, and its slope in its latent variable."""
    x = beta * z
    return (max(x, 0) + math.log1p(math.exp(-abs(x)))) / beta, 1 / (1 + math.exp(-x))


@in_place
def covariate_sd(head: Head, batch: Batch, c: int, column: int) -> tuple[float, float]:
    """Return the standard deviation of a covariate's prior, and its slope in the latent of the `VolumeScale`."""
    if column < len(batch.covariates) - head.volume_terms:
        return 1.0, 0.0
    return softplus(batch.position[c, head.volume_scale_z], head.volume_sharpness)


@in_place
def _input_scale(head: Head, z: ndarray) -> tuple[float, float]:
    return (1.0, 0.0) if head.linear else softplus(z[head.input_scale_z], head.softplus_beta)


@in_place
def output_scale(head: Head, z: ndarray) -> tuple[float, float]:
    """Return σ_ζ, and its slope in its latent variable."""
    scale, slope = softplus(z[head.output_scale_z], head.softplus_beta)
    return scale * head.typical_scale, slope * head.typical_scale


@in_place
def activate(head: Head, batch: Batch, c: int, factor: float, hidden: ndarray) -> None:
    """Fill `hidden` (units, rows) with `factor` times the units of chain c, in the precision of `hidden`."""
    z, projected, real = batch.position[c], batch.projected[c], hidden.dtype.type
    gain = real(_input_scale(head, z)[0])
    floor = real(-np.inf if head.linear else 0)
    for k in range(len(projected)):
        bias = real(0 if head.linear else z[head.bias_z + k] * head.bias_sd)
        for i in range(projected.shape[1]):
            hidden[k, i] = real(factor) * max(bias + gain * projected[k, i], floor)


@in_place
def pull_back_units(
    head: Head, batch: Batch, c: int, factor: float, hidden: ndarray, slope: ndarray
) -> float:
    """Carry the `slope` in `hidden` back through `activate`. Return the slope in the log of `factor`."""
    z, projected, real = batch.position[c], batch.projected[c], hidden.dtype.type
    input_scale, input_slope = _input_scale(head, z)
    gain = real(input_scale)
    floor = real(-np.inf if head.linear else 0)
    by_gain = by_log_factor = 0.0
    for k in range(len(projected)):
        by_bias = by_input = real(0)
        for i in range(projected.shape[1]):
            passed = slope[k, i] * real(factor) if hidden[k, i] > floor else real(0)
            by_bias += passed
            by_input += passed * projected[k, i]
            projected[k, i] = passed * gain
        by_gain += by_input
        if not head.linear:
            batch.gradient[c, head.bias_z + k] = by_bias * head.bias_sd
            by_log_factor += by_bias * z[head.bias_z + k] * head.bias_sd
    if not head.linear:
        batch.gradient[c, head.input_scale_z] = by_gain * input_slope
    return by_log_factor + by_gain * gain


@compiled
def apply_family(
    kernel: Any, head: Head, batch: Batch, c: int, predictor: ndarray, counts: ndarray
) -> tuple[float, ndarray]:
    """Return chain c's log-likelihood and its gradient in the family's sites. `predictor` becomes its slope."""
    first, y = head.first_family_site, batch.y[c % len(batch.y)]
    sites = batch.position[c, first : head.end_of_family_sites].astype(np.float64)
    values, slopes, by_sites = log_density(kernel, sites, predictor, y, counts)
    for j in range(len(sites)):
        batch.gradient[c, first + j] = by_sites[j]
    for start in range(0, len(predictor), len(y)):
        for i in range(len(y)):
            predictor[start + i] = counts[i] * slopes[start + i]
    total = 0.0
    for i in range(len(y)):
        total += counts[i] * values[i]
    return total, by_sites


@in_place
def _output_weight(head: Head, z: ndarray, output: int, unit: int, units: int) -> float:
    if head.linear:
        return 1.0 if output == unit else 0.0
    return z[head.output_weight_z + output * units + unit] * (1 / math.sqrt(units))


@in_place
def _predict(head: Head, batch: Batch, c: int, hidden: ndarray, predictor: ndarray) -> None:
    """Fill chain c's `hidden` units and its `predictor` (outputs, rows)."""
    z, covariates, real = batch.position[c], batch.covariates, hidden.dtype.type
    columns, rows = covariates.shape
    scale = output_scale(head, z)[0]
    activate(head, batch, c, 1.0, hidden)
    for o in range(head.outputs):
        intercept = real(z[head.intercept_z + o] * (1 + scale))
        for i in range(rows):
            predictor[o, i] = intercept + batch.offset[c, o, i]
        for k in range(len(hidden)):
            weight = real(_output_weight(head, z, o, k, len(hidden)) * scale)
            for i in range(rows):
                predictor[o, i] += weight * hidden[k, i]
        for j in range(columns):
            weight = real(z[head.covariate_z + o * columns + j] * covariate_sd(head, batch, c, j)[0])
            for i in range(rows):
                predictor[o, i] += weight * covariates[j, i]


@compiled
def _pull_back(head: Head, batch: Batch, c: int, hidden: ndarray, slope: ndarray) -> None:
    """Carry the `slope` in chain c's predictor back through `_predict`."""
    z, gradient, real = batch.position[c], batch.gradient[c], hidden.dtype.type
    columns, rows = batch.covariates.shape
    scale, scale_slope = output_scale(head, z)
    by_scale, by_hidden = 0.0, np.zeros_like(hidden)
    for o in range(head.outputs):
        total = real(0)
        for i in range(rows):
            total += slope[o, i]
        gradient[head.intercept_z + o] = total * (1 + scale)
        by_scale += total * z[head.intercept_z + o]
        for i in range(rows):
            batch.offset[c, o, i] = slope[o, i]
    if head.volume_terms:
        gradient[head.volume_scale_z] = 0
    for j in range(columns):
        sd, sd_slope = covariate_sd(head, batch, c, j)
        for o in range(head.outputs):
            at, total = head.covariate_z + o * columns + j, real(0)
            for i in range(rows):
                total += slope[o, i] * batch.covariates[j, i]
            gradient[at] = total * sd
            if sd_slope:
                gradient[head.volume_scale_z] += total * z[at] * sd_slope
    for k in range(len(hidden)):
        for o in range(head.outputs):
            unscaled = _output_weight(head, z, o, k, len(hidden))
            weight, total = real(unscaled * scale), real(0)
            for i in range(rows):
                total += slope[o, i] * hidden[k, i]
                by_hidden[k, i] += weight * slope[o, i]
            by_scale += total * unscaled
            if not head.linear:
                gradient[head.output_weight_z + o * len(hidden) + k] = total * scale / math.sqrt(len(hidden))
    pull_back_units(head, batch, c, 1.0, hidden, by_hidden)
    gradient[head.output_scale_z] = by_scale * scale_slope


@compiled
def log_likelihood(kernel: Any, head: Head, batch: Batch, counts: ndarray) -> None:
    """Fill the `batch` with the results of the whole model, in which a row stands `counts` times."""
    hidden = np.empty_like(batch.projected[0])
    predictor = np.empty((head.outputs, len(counts)), hidden.dtype)
    for c in range(len(batch.position)):
        _predict(head, batch, c, hidden, predictor)
        batch.values[c] = apply_family(kernel, head, batch, c, predictor.ravel(), counts)[0]
        _pull_back(head, batch, c, hidden, predictor)
