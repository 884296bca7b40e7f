"""The compiled twin of `Marginal.log_likelihood`, for one ReLU layer or none. Tests hold the two equal.

The gradient of a marginal likelihood is the mean of the full one's under β's conditional, N(m, A⁻¹). With the
residual r = y - Fᵀm, that is (m rᵀ - A⁻¹F) / σ² in F.
"""

import math

import numpy as np

from pyrogrove.models.likelihoods.compiled import GAUSSIAN
from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.svnn.compiled_decoupled import decouple
from pyrogrove.models.svnn.compiled_head import softplus


@compiled
def _invert(matrix: np.ndarray) -> float:
    """Invert a positive definite matrix in place, by the sweep operator, and give its log determinant."""
    log_determinant = 0.0
    for k in range(len(matrix)):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        log_determinant += math.log(pivot)
        for i in range(len(matrix)):
            matrix[k, i] /= pivot
        for j in range(len(matrix)):
            if j != k:
                factor, matrix[j, k] = matrix[j, k], 0.0
                for i in range(len(matrix)):
                    matrix[j, i] -= factor * matrix[k, i]
    return log_determinant


@compiled
def _integrate(
    features: np.ndarray, y: np.ndarray, log_noise: float, slope: np.ndarray
) -> tuple[float, float]:
    """The log marginal likelihood and its slope in `log_noise`. Fills the `slope` in the first `features`.

    `y` becomes the residual over σ², which is the slope in an offset.
    """
    (width, rows), precision = features.shape, math.exp(-2 * log_noise)
    covariance, pull, mean = np.empty((width, width)), np.empty(width), np.empty(width)
    for j in range(width):
        for k in range(j + 1):
            total = 0.0
            for i in range(rows):
                total += features[j, i] * features[k, i]
            covariance[j, k] = covariance[k, j] = (j == k) + precision * total
        total = 0.0
        for i in range(rows):
            total += features[j, i] * y[i]
        pull[j] = precision * total
    log_determinant = _invert(covariance)
    squares = penalty = learnt = 0.0
    for j in range(width):
        part = 0.0
        for k in range(width):
            part += covariance[j, k] * pull[k]
        mean[j], penalty, learnt = part, penalty + part * part, learnt + 1 - covariance[j, j]
        for i in range(rows):
            y[i] -= part * features[j, i]
    for i in range(rows):
        squares += precision * y[i] * y[i]
        y[i] *= precision
    for j in range(len(slope)):
        part = mean[j]
        for i in range(rows):
            slope[j, i] = part * y[i]
        for k in range(width):
            part = precision * covariance[j, k]
            for i in range(rows):
                slope[j, i] -= part * features[k, i]
    value = -0.5 * (squares + penalty + log_determinant + rows * math.log(2 * math.pi))
    return value - rows * log_noise, squares + learnt - rows


@compiled
def log_likelihood(
    position: np.ndarray,
    starts: np.ndarray,
    projected: np.ndarray,
    image_scale: np.ndarray,
    covariates: np.ndarray,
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
    stand_in: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `compiled_head.log_likelihood`, with the output layer integrated out, or else decoupled.

    `stand_in` is (lines of y, 2, rows).
    """
    chains, units, rows = projected.shape
    at_gain, at_bias, _, at_scale, _, _, at_output, first_site, end = starts
    hidden = 0 if linear else units
    values, by_image_scale = np.empty(chains, projected.dtype), np.empty(chains)
    features, slope = np.empty((hidden + 1 + covariates.shape[1], rows)), np.empty((hidden + 1, rows))
    residual, by_sites = np.empty(rows), np.empty(end - first_site)
    for j in range(covariates.shape[1]):
        for i in range(rows):
            features[hidden + 1 + j, i] = covariates[i, j]
    for c in range(chains):
        z, grad = position[c], gradient[c]
        input_scale, input_slope = (1.0, 0.0) if linear else softplus(z[at_gain], beta)
        scale, scale_slope = softplus(z[at_scale], beta)
        gain, scale = input_scale * image_scale[c], scale * typical_scale
        weight = scale / math.sqrt(units)
        direct, line = scale * gain * linear, c % len(y)  # the linear model's products are an offset
        for i in range(rows):
            features[hidden, i], residual[i] = 1 + scale, direct * projected[c, 0, i]
        if len(offset):
            residual += offset[c, 0]
        for k in range(hidden):
            bias = z[at_bias + k] * bias_deviation
            for i in range(rows):
                features[k, i] = weight * max(bias + gain * projected[c, k, i], 0.0)

        if family == GAUSSIAN:
            for i in range(rows):
                residual[i] = y[line, i] - residual[i]
            values[c], grad[first_site] = _integrate(features, residual, z[first_site] + constants[0], slope)
        else:
            sites = z[first_site:end].astype(np.float64)
            whitened = z[at_output : at_output + len(features)].astype(np.float64)
            values[c] = decouple(
                features,
                residual,
                y[line],
                stand_in[line],
                whitened,
                family,
                constants,
                table,
                sites,
                slope,
                by_sites,
            )
            grad[first_site:end], grad[at_output : at_output + len(features)] = by_sites, whitened
        if len(offset):
            offset[c, 0] = residual
        by_scale = by_gain = 0.0
        for i in range(rows):
            by_scale += slope[hidden, i]
            if linear:
                by_scale += residual[i] * projected[c, 0, i] * gain
                by_gain += residual[i] * projected[c, 0, i] * scale
                projected[c, 0, i] = residual[i] * direct
        for k in range(hidden):
            by_bias = by_input = 0.0
            for i in range(rows):
                passed = slope[k, i] * weight if features[k, i] > 0 else 0.0
                by_bias += passed
                by_input += passed * projected[c, k, i]
                projected[c, k, i] = passed * gain
            grad[at_bias + k] = by_bias * bias_deviation
            by_gain += by_input
            by_scale += (by_bias * z[at_bias + k] * bias_deviation + by_input * gain) / scale
        if not linear:
            grad[at_gain] = by_gain * image_scale[c] * input_slope
        grad[at_scale], by_image_scale[c] = by_scale * typical_scale * scale_slope, by_gain * input_scale
    return values, by_image_scale
