"""The compiled twin of `Marginal.log_likelihood`, for one ReLU layer or none. Tests hold the two equal.

The gradient of a marginal likelihood is the mean of the full one's under β's conditional, N(m, A⁻¹). With the
residual r = y - Fᵀm, that is (m rᵀ - A⁻¹F) C⁻¹ in F, where C is the covariance of the noise and any diffuse effect.
"""

import math

import numpy as np

from pyrogrove.models.likelihoods.compiled import GAUSSIAN
from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.svnn.compiled_head import softplus
from pyrogrove.models.svnn.compiled_noncentred import decouple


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
    terms: np.ndarray, log_noise: float, left: np.ndarray, signal: np.ndarray, slope: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The log marginal likelihood, and its slopes in `log_noise` and in the log of each `signal`.

    `terms` are the features and then y, which becomes the slope in an offset. Fills the `slope` in the first features.
    `left` are any principal axes (rows, axes), and `signal` the diffuse effect's standard deviation along each.
    """
    width, rows, precision = len(terms) - 1, terms.shape[1], math.exp(-2 * log_noise)
    weighted, along, share = terms, np.empty((width + 1, 0)), precision * signal**2
    value = -rows * (log_noise + math.log(2 * math.pi) / 2) - np.log1p(share).sum() / 2
    share /= 1 + share  # of the variance along each axis
    if len(signal):
        along = terms @ left
        weighted = terms - (along * share) @ left.T
    products = precision * (weighted @ terms.T)
    covariance, pull = products[:width, :width] + np.eye(width), products[width, :width].copy()
    value -= _invert(covariance) / 2
    mean = covariance @ pull
    squares = products[width, width] - mean @ pull
    terms[width] = precision * (weighted[width] - mean @ weighted[:width])
    slope[:] = (
        np.outer(mean[: len(slope)], terms[width]) - precision * covariance[: len(slope)] @ weighted[:width]
    )
    by_signal = np.zeros(len(signal))
    if len(signal):
        residual = along[width] - mean @ along[:width]
        spread = (along[:width] * (covariance @ along[:width])).sum(0)
        by_signal = share * (precision * (1 - share) * (residual**2 + spread) - 1)
    by_both = squares - mean @ mean + width - np.trace(covariance) - rows
    return value - squares / 2, by_both - by_signal.sum(), by_signal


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
    stand_in: np.ndarray,
    left: np.ndarray,
    signal: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `compiled_head.log_likelihood`, with the output layer integrated out, or else decoupled.

    `stand_in` is (lines of y, 2, rows). `left` and each chain's `signal` are as for `_integrate`, and the last
    result is the slope in the log of that signal.
    """
    chains, units, rows = projected.shape
    at_gain, at_bias, _, at_scale, _, _, at_output, first_site, end = starts
    hidden = 0 if linear else units
    values, by_image_scale = np.empty(chains, projected.dtype), np.empty(chains)
    columns, learnt = covariates.shape[1], (deviations != 1).any()
    terms, slope = np.empty((hidden + 2 + columns, rows)), np.empty((hidden + 1 + columns * learnt, rows))
    features, residual = terms[:-1], terms[-1]
    by_sites, by_signal = np.empty(end - first_site), np.zeros(signal.shape)
    for c in range(chains):
        for j in range(columns):
            for i in range(rows):
                features[hidden + 1 + j, i] = covariates[i, j] * deviations[c, j]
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
            log_noise = z[first_site] + constants[0]
            values[c], grad[first_site], by_signal[c] = _integrate(terms, log_noise, left, signal[c], slope)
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
        for j in range(hidden + 1, len(slope)):
            deviations[c, j - hidden - 1] = slope[j] @ features[j]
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
    return values, by_image_scale, by_signal
