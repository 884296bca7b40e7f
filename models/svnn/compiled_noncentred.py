"""`NonCentred.log_likelihood`, compiled for one ReLU layer or none. Tests hold the two equal.

With g the likelihood's slope in the predictor, G = Fg - β, v = L⁻¹G, u = A⁻¹G and m the mean of β, the slope in A is
M / 2, where M = -L⁻ᵀ(I + P)L⁻¹ - umᵀ - muᵀ, and P is symmetric with the lower triangle of εvᵀ.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.svnn.compiled_head import Batch, Head, apply_family
from pyrogrove.models.svnn.compiled_marginal import empty_terms, fill_terms, pull_back_terms


@compiled
def _inverse_root(matrix: ndarray) -> ndarray:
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
def _times(matrix: ndarray, vector: ndarray) -> ndarray:
    product = np.empty(len(matrix))
    for j in range(len(matrix)):
        total = 0.0
        for i in range(len(vector)):
            total += matrix[j, i] * vector[i]
        product[j] = total
    return product


@compiled
def _mixed(shares: ndarray, matrix: ndarray) -> ndarray:
    """The sum of the rows of `matrix`, each times its share."""
    product = np.zeros(matrix.shape[1])
    for j in range(len(shares)):
        share = shares[j]
        for i in range(len(product)):
            product[i] += share * matrix[j, i]
    return product


@compiled
def _predict(head: Head, z: ndarray, working: ndarray, terms: ndarray) -> tuple[ndarray, ...]:
    """Add Fᵀβ to the offset in the last of the `terms`. Return the intermediate results that `_pull_back` needs."""
    features, offset, width = terms[:-1], terms[-1], len(terms) - 1
    weight = working[1].copy()
    if not math.isnan(head.log_noise_centre):
        weight *= math.exp(-2 * (head.log_noise_centre + z[head.first_family_site]))
    pull, gram = weight * (working[0] - offset), np.empty((width, width))
    for j in range(width):
        products = _times(features[: j + 1], features[j] * weight)
        for k in range(j + 1):
            gram[j, k] = gram[k, j] = products[k]
    inverse, b = _inverse_root(gram + np.eye(width)), _times(features, pull)
    mean = _mixed(_times(inverse, b), inverse)
    whitened = z[head.output : head.output + width].astype(np.float64)
    beta = mean + _mixed(whitened, inverse)
    offset += _mixed(beta, features)
    return weight, pull, gram, inverse, b, mean, whitened, beta


@compiled
def _pull_back(
    head: Head,
    gradient: ndarray,
    by_sites: ndarray,
    saved: tuple[ndarray, ...],
    terms: ndarray,
    slope: ndarray,
) -> float:
    """Carry g, which is the last of the `terms`, back through `_predict`. Return the log density that β adds."""
    weight, pull, gram, inverse, b, mean, whitened, beta = saved
    features, g, width = terms[:-1], terms[-1], len(terms) - 1
    v = _times(inverse, _times(features, g) - beta)
    u = _mixed(v, inverse)
    value, middle = 0.0, np.eye(width)
    for j in range(width):
        value += math.log(inverse[j, j]) + (whitened[j] ** 2 - beta[j] ** 2) / 2
        gradient[head.output + j] = whitened[j] + v[j]
        for k in range(width):
            middle[j, k] += whitened[max(j, k)] * v[min(j, k)]
    by_log_weight = 0.0
    for j in range(width):
        by_a = -_mixed(_mixed(inverse[:, j].copy(), middle), inverse) - u[j] * mean - mean[j] * u
        by_log_weight += (by_a * gram[j]).sum() / 2 + u[j] * b[j]
        if j < len(slope):
            through = _mixed(by_a, features)
            for i in range(len(g)):
                slope[j, i] = beta[j] * g[i] + u[j] * pull[i] + weight[i] * through[i]
    g -= weight * _mixed(u, features)
    if not math.isnan(head.log_noise_centre):
        gradient[head.first_family_site] = by_sites[0] - 2 * by_log_weight
    return value


@compiled
def log_likelihood(kernel: Any, head: Head, batch: Batch, working: ndarray) -> None:
    """Fill the `batch` with the results of the non-centred model. `working` has ỹ and W for each line of y."""
    terms, slope = empty_terms(head, batch)
    once = np.ones(terms.shape[1])
    for c in range(len(batch.position)):
        fill_terms(head, batch, c, terms)
        saved = _predict(head, batch.position[c], working[c % len(working)], terms)
        value, by_sites = apply_family(kernel, head, batch, c, terms[-1], once)
        batch.values[c] = value + _pull_back(head, batch.gradient[c], by_sites, saved, terms, slope)
        pull_back_terms(head, batch, c, terms, slope)
