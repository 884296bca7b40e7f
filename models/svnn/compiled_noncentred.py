"""`NonCentred.log_likelihood`, compiled for one ReLU layer or none. Tests hold the two equal.

With g the likelihood's slope in the predictor, G = Fg - β, v = L⁻¹G, u = A⁻¹G and m the mean of β, the slope in A is
M / 2, where M = -L⁻ᵀ(I + P)L⁻¹ - umᵀ - muᵀ, and P is symmetric with the lower triangle of εvᵀ. A factor
on W then has the slope -(tr(I + P) + tr M) / 2 in its log.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled
from pyrogrove.models.svnn.compiled_head import Batch, Head, apply_family
from pyrogrove.models.svnn.compiled_marginal import empty_terms, fill_terms, inverse_root, pull_back_terms


@compiled
def _predict(
    head: Head, z: ndarray, working: ndarray, terms: ndarray, weighted: ndarray
) -> tuple[ndarray, ...]:
    """Add Fᵀβ to the offset in the last of the `terms`. Return the intermediate results that `_pull_back` needs.

    `weighted` is filled with FW, then with W(ỹ - o), and has room for one row more.
    """
    features, offset, width = terms[:-1], terms[-1], len(terms) - 1
    precision = 1.0
    if not math.isnan(head.log_noise_centre):
        precision = math.exp(-2 * (head.log_noise_centre + z[head.first_family_site]))
    for j in range(width):  # numba's broadcasting is slower
        for i in range(len(offset)):
            weighted[j, i] = features[j, i] * working[1, i] * precision
    for i in range(len(offset)):
        weighted[width, i] = (working[0, i] - offset[i]) * working[1, i] * precision
    products = weighted[: width + 1] @ features.T
    inverse = inverse_root(products[:width] + np.eye(width))
    mean = inverse @ products[width] @ inverse
    whitened = z[head.output_z : head.output_z + width].astype(np.float64)
    beta = mean + whitened @ inverse
    offset += beta @ features
    return weighted, inverse, mean, whitened, beta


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
    weighted, inverse, mean, whitened, beta = saved
    features, g, width = terms[:-1], terms[-1], len(terms) - 1
    v = inverse @ (features @ g - beta)
    u = v @ inverse
    value, middle = 0.0, np.eye(width)
    for j in range(width):
        value += math.log(inverse[j, j]) + (whitened[j] ** 2 - beta[j] ** 2) / 2
        gradient[head.output_z + j] = whitened[j] + v[j]
        for k in range(width):
            middle[j, k] += whitened[max(j, k)] * v[min(j, k)]
    # The slope in F is M FW + u (W(ỹ - o))ᵀ + β gᵀ, which is one product with the rows of `weighted`.
    spread, mix, by_weight = inverse.T @ middle @ inverse, np.empty((width, width + 2)), 0.0
    for j in range(width):
        for k in range(width):
            mix[j, k] = -spread[j, k] - u[j] * mean[k] - mean[j] * u[k]
        mix[j, width], mix[j, width + 1] = u[j], beta[j]
        by_weight += middle[j, j] + mix[j, j]
    for i in range(len(g)):
        weighted[width + 1, i] = g[i]
    np.dot(mix[: len(slope)], weighted, slope)
    g -= u @ weighted[:width]
    if not math.isnan(head.log_noise_centre):
        gradient[head.first_family_site] = by_sites[0] + by_weight
    return value


@compiled
def log_likelihood(kernel: Any, head: Head, batch: Batch, working: ndarray) -> None:
    """Fill the `batch` with the results of the non-centred model. `working` has ỹ and W for each line of y."""
    terms, slope = empty_terms(head, batch)
    once, weighted = np.ones(terms.shape[1]), np.empty((len(terms) + 1, terms.shape[1]))
    for c in range(len(batch.position)):
        fill_terms(head, batch, c, terms)
        saved = _predict(head, batch.position[c], working[c % len(working)], terms, weighted)
        value, by_sites = apply_family(kernel, head, batch, c, terms[-1], once)
        batch.values[c] = value + _pull_back(head, batch.gradient[c], by_sites, saved, terms, slope)
        pull_back_terms(head, batch, c, terms, slope)
