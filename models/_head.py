"""The default head, one ReLU layer, with its likelihood: compiled, and with its derivatives written out.

`SVNN.head` and the likelihoods state the mathematics, and tests hold this equal to them. On small data,
autograd's bookkeeping for their thirty operations costs as much as the whole spatial layer.
"""

import math

import numpy as np

from pyrogrove.models._products import compiled

#: Scales are softplus(β z) / β: about 1 at z = 0, free to vanish, and without the long upper tail in which a
#: log-normal scale makes the posterior many times stiffer.
SOFTPLUS_BETA = 0.7
BIAS_DEVIATION = 0.5
GAUSSIAN, LOGIT, SOFTMAX = range(3)
#: The sites whose first places in a position `starts` gives.
SITES = (
    "input_scale_z",
    "bias_z",
    "output_weight_z",
    "output_scale_z",
    "intercept_z",
    "covariate_z",
    "noise_z",
)


@compiled
def _softplus(z: float) -> tuple[float, float]:
    x = SOFTPLUS_BETA * z
    return (max(x, 0) + math.log1p(math.exp(-abs(x)))) / SOFTPLUS_BETA, 1 / (1 + math.exp(-x))


@compiled
def _score(family: int, predictor: np.ndarray, y: np.ndarray, log_noise: float) -> tuple[float, float]:
    """The log-likelihood and its slope in `log_noise`. `predictor` (outputs, rows) becomes the slope in it."""
    total = noise_slope = 0.0
    precision = math.exp(-2 * log_noise)
    for i in range(len(y)):
        if family == GAUSSIAN:
            error = y[i] - predictor[0, i]
            total -= 0.5 * (error * error * precision + math.log(2 * math.pi)) + log_noise
            noise_slope += error * error * precision - 1
            predictor[0, i] = error * precision
        elif family == LOGIT:
            sign = 2 * y[i] - 1
            margin = sign * predictor[0, i]
            odds = math.exp(-abs(margin))
            total += min(margin, 0) - math.log1p(odds)
            predictor[0, i] = sign * (odds if margin > 0 else 1) / (1 + odds)
        else:
            column, label = predictor[:, i], int(y[i])
            top, mass = column.max(), 0.0
            total += column[label] - top
            for o in range(len(column)):
                column[o] = math.exp(column[o] - top)
                mass += column[o]
            total -= math.log(mass)
            for o in range(len(column)):
                column[o] = (o == label) - column[o] / mass
    return total, noise_slope


@compiled
def log_likelihood(
    position: np.ndarray,
    starts: np.ndarray,
    projected: np.ndarray,
    covariates: np.ndarray,
    y: np.ndarray,
    family: int,
    outputs: int,
    image_scale: float,
    typical_scale: float,
    log_noise_centre: float,
    gradient: np.ndarray,
) -> np.ndarray:
    """Each chain's log-likelihood. Fills the head's part of `gradient`; `projected` becomes the slope in it."""
    chains, units, rows = projected.shape
    real, columns = projected.dtype.type, covariates.shape[1]
    at_gain, at_bias, at_weight, at_scale, at_intercept, at_covariate, at_noise = starts
    values, root = np.empty(chains, projected.dtype), 1 / math.sqrt(units)
    hidden, slope = np.empty((units, rows), projected.dtype), np.empty((outputs, rows), projected.dtype)
    back = np.empty(rows, projected.dtype)
    for c in range(chains):
        z, grad = position[c], gradient[c]
        gain, gain_slope = _softplus(z[at_gain])
        scale, scale_slope = _softplus(z[at_scale])
        gain, scale = real(gain * image_scale), scale * typical_scale
        for k in range(units):
            bias = real(z[at_bias + k] * BIAS_DEVIATION)
            for i in range(rows):
                hidden[k, i] = max(bias + gain * projected[c, k, i], real(0))
        for o in range(outputs):
            slope[o] = z[at_intercept + o] * (1 + scale)
            for k in range(units):
                weight = real(z[at_weight + o * units + k] * scale * root)
                for i in range(rows):
                    slope[o, i] += weight * hidden[k, i]
            for j in range(columns):
                for i in range(rows):
                    slope[o, i] += z[at_covariate + o * columns + j] * covariates[i, j]

        values[c], noise_slope = _score(family, slope, y, z[at_noise] + log_noise_centre)
        if family == GAUSSIAN:
            grad[at_noise] = noise_slope
        by_scale = by_gain = 0.0
        for o in range(outputs):
            total = slope[o].sum()
            grad[at_intercept + o] = total * (1 + scale)
            by_scale += total * z[at_intercept + o]
            for j in range(columns):
                grad[at_covariate + o * columns + j] = (slope[o] * covariates[:, j]).sum()
        for k in range(units):
            back[:] = 0
            for o in range(outputs):
                weight, total = real(z[at_weight + o * units + k] * scale * root), real(0)
                for i in range(rows):
                    total += slope[o, i] * hidden[k, i]
                    back[i] += weight * slope[o, i]
                grad[at_weight + o * units + k] = total * scale * root
                by_scale += total * root * z[at_weight + o * units + k]
            by_bias = by_input = real(0)
            for i in range(rows):
                passed = back[i] if hidden[k, i] > 0 else real(0)
                by_bias += passed
                by_input += passed * projected[c, k, i]
                projected[c, k, i] = passed * gain
            grad[at_bias + k] = by_bias * BIAS_DEVIATION
            by_gain += by_input
        grad[at_gain], grad[at_scale] = (
            by_gain * image_scale * gain_slope,
            by_scale * typical_scale * scale_slope,
        )
    return values
