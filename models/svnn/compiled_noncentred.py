"""The compiled twin of `NonCentred.log_likelihood`'s last step. Tests hold the two equal.

With g the likelihood's slope in the predictor, G = Fg - β, v = L⁻¹G, u = A⁻¹G and m the mean of β, the slope in A is
M / 2, where M = -L⁻ᵀ(I + P)L⁻¹ - umᵀ - muᵀ, and P is symmetric with the lower triangle of εvᵀ.
"""

import math

import numpy as np

from pyrogrove.models.likelihoods.compiled import PROBIT, score
from pyrogrove.models.spatial.products import compiled


@compiled
def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """L⁻¹, given the lower triangle of LLᵀ, which becomes L."""
    inverse = np.zeros(matrix.shape)
    for j in range(len(matrix)):
        for k in range(j + 1):
            total = matrix[j, k]
            for i in range(k):
                total -= matrix[j, i] * matrix[k, i]
            matrix[j, k] = math.sqrt(total) if j == k else total / matrix[k, k]
        for k in range(j + 1):
            total = 1.0 if j == k else 0.0
            for i in range(k, j):
                total -= matrix[j, i] * inverse[i, k]
            inverse[j, k] = total / matrix[j, j]
    return inverse


@compiled
def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    product = np.empty(len(matrix))
    for j in range(len(matrix)):
        total = 0.0
        for i in range(len(vector)):
            total += matrix[j, i] * vector[i]
        product[j] = total
    return product


@compiled
def _mixed(shares: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The sum of the rows of `matrix`, each times its share."""
    product = np.zeros(matrix.shape[1])
    for j in range(len(shares)):
        share = shares[j]
        for i in range(len(product)):
            product[i] += share * matrix[j, i]
    return product


@compiled
def decouple(
    features: np.ndarray,
    offset: np.ndarray,
    y: np.ndarray,
    stand_in: np.ndarray,
    whitened: np.ndarray,
    code: int,
    constants: np.ndarray,
    table: np.ndarray,
    sites: np.ndarray,
    slope: np.ndarray,
    by_sites: np.ndarray,
) -> float:
    """The log density. Fills the `slope` in the first `features`, and `by_sites`.

    `offset` and `whitened` become the slopes in them.
    """
    width, rows = features.shape
    weight = stand_in[1] * (math.exp(-2 * (constants[0] + sites[0])) if code < PROBIT else 1.0)
    pull, gram = weight * (stand_in[0] - offset), np.empty((width, width))
    for j in range(width):
        gram[j, : j + 1] = _times(features[: j + 1], features[j] * weight)
        gram[: j + 1, j] = gram[j, : j + 1]
    inverse, b = _inverse_root(gram + np.eye(width)), _times(features, pull)
    mean = _mixed(_times(inverse, b), inverse)
    beta = mean + _mixed(whitened, inverse)
    offset += _mixed(beta, features)
    value = score(code, constants, table, sites, offset, y, np.ones(rows, y.dtype), by_sites)
    v = _times(inverse, _times(features, offset) - beta)
    u, middle, by_a = _mixed(v, inverse), np.eye(width), np.empty((width, width))
    for j in range(width):
        value += math.log(inverse[j, j]) + (whitened[j] ** 2 - beta[j] ** 2) / 2
        for k in range(width):
            middle[j, k] += whitened[max(j, k)] * v[min(j, k)]
    for j in range(width):
        by_a[j] = -_mixed(_mixed(inverse[:, j].copy(), middle), inverse) - u[j] * mean - mean[j] * u
    if code < PROBIT:
        by_sites[0] -= (by_a * gram).sum() + 2 * (u * b).sum()
    for j in range(len(slope)):
        through = _mixed(by_a[j], features)
        for i in range(rows):
            slope[j, i] = beta[j] * offset[i] + u[j] * pull[i] + weight[i] * through[i]
    offset -= weight * _mixed(u, features)
    whitened += v
    return value
