"""`OutputLayer.features` and `Marginal.log_likelihood`, compiled for one ReLU layer or none. Tests hold them equal.

The gradient of a marginal likelihood is the mean of the full one's under β's conditional, N(m, A⁻¹). With the
residual r = y - Fᵀm, that is (m rᵀ - A⁻¹F) C⁻¹ in F, where C is the covariance of the noise and any diffuse effect.
"""

import math

import numpy as np
from numpy import ndarray

from pyrogrove.models.spatial.products import compiled
from pyrogrove.models.svnn.compiled_head import Batch, Head, activate, output_scale, pull_back_units


@compiled
def empty_terms(head: Head, batch: Batch) -> tuple[ndarray, ndarray]:
    """Allocate the terms, which are the rows of F and then the offset, and the slopes in the rows of F that vary."""
    units = 0 if head.linear else batch.projected.shape[1]
    rows, columns = batch.covariates.shape
    learnt = columns if (batch.covariate_sds != 1).any() else 0
    return np.empty((units + 2 + columns, rows)), np.empty((units + 1 + learnt, rows))


@compiled
def fill_terms(head: Head, batch: Batch, c: int, terms: ndarray) -> None:
    """Fill the `terms` of chain c. The linear model's products with the images are part of its offset."""
    scale = output_scale(head, batch.position[c])[0]
    rows, columns = batch.covariates.shape
    intercept = len(terms) - columns - 2
    for i in range(rows):
        terms[intercept, i] = 1 + scale
        terms[-1, i] = 0
    hidden = terms[-1:] if head.linear else terms[:intercept]
    activate(head, batch, c, scale / math.sqrt(len(hidden)), hidden)
    for j in range(columns):
        for i in range(rows):
            terms[intercept + 1 + j, i] = batch.covariates[i, j] * batch.covariate_sds[c, j]
    for i in range(rows):
        terms[-1, i] += batch.offset[c, 0, i]


@compiled
def pull_back_terms(head: Head, batch: Batch, c: int, terms: ndarray, slope: ndarray) -> None:
    """Carry the `slope` in F back through `fill_terms`. The last of the `terms` must hold the slope in the offset."""
    scale, scale_slope = output_scale(head, batch.position[c])
    rows, columns = batch.covariates.shape
    intercept = len(terms) - columns - 2
    for i in range(rows):
        batch.offset[c, 0, i] = terms[-1, i]
    for j in range(intercept + 1, len(slope)):
        batch.covariate_sds[c, j - intercept - 1] = slope[j] @ terms[j]
    hidden, by_hidden = (terms[-1:], terms[-1:]) if head.linear else (terms[:intercept], slope[:intercept])
    by_log_scale = pull_back_units(head, batch, c, scale / math.sqrt(len(hidden)), hidden, by_hidden)
    by_scale = by_log_scale / scale
    for i in range(rows):
        by_scale += slope[intercept, i]
    batch.gradient[c, head.output_scale_z] = by_scale * scale_slope


@compiled
def inverse_root(matrix: ndarray) -> ndarray:
    """Return L⁻¹, given LLᵀ, which becomes L. numpy's Cholesky factorisation would raise where a chain diverges."""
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
def _integrate(terms: ndarray, log_noise: float, left: ndarray, signal: ndarray, slope: ndarray) -> tuple:
    """Return the log marginal likelihood and its slope in `log_noise`. Replace `signal` with its log's slope.

    `terms` are the features and then y, which becomes the slope in an offset. The `slope` in the features is filled.
    `left` are any principal axes (rows, axes), and `signal` the diffuse effect's standard deviation along each.
    """
    width, rows, precision = len(terms) - 1, terms.shape[1], math.exp(-2 * log_noise)
    weighted, along, share = terms, np.empty((width + 1, 0)), precision * signal**2
    value = -rows * (log_noise + math.log(2 * math.pi) / 2) - np.log1p(share).sum() / 2
    share /= 1 + share  # the diffuse effect's share of the variance along each axis
    if len(signal):
        along = terms @ left
        weighted = terms - (along * share) @ left.T
    products = precision * (weighted @ terms.T)
    inverse = inverse_root(products[:width, :width] + np.eye(width))
    covariance, pull = inverse.T @ inverse, products[width, :width]
    value += np.log(np.diag(inverse)).sum()
    mean = covariance @ pull
    squares = products[width, width] - mean @ pull
    terms[width] = precision * (weighted[width] - mean @ weighted[:width])
    slope[:] = (
        np.outer(mean[: len(slope)], terms[width]) - precision * covariance[: len(slope)] @ weighted[:width]
    )
    if len(signal):
        residual = along[width] - mean @ along[:width]
        spread = (along[:width] * (covariance @ along[:width])).sum(0)
        signal[:] = share * (precision * (1 - share) * (residual**2 + spread) - 1)
    by_both = squares - mean @ mean + width - np.trace(covariance) - rows
    return value - squares / 2, by_both - signal.sum()


@compiled
def log_likelihood(head: Head, batch: Batch, left: ndarray) -> None:
    """Fill the `batch` with the results of the marginal model. `left` is as for `_integrate`."""
    terms, slope = empty_terms(head, batch)
    site = head.first_family_site
    for c in range(len(batch.position)):
        fill_terms(head, batch, c, terms)
        y = batch.y[c % len(batch.y)]
        for i in range(len(y)):
            terms[-1, i] = y[i] - terms[-1, i]
        log_noise = batch.position[c, site] + head.log_noise_centre
        batch.values[c], batch.gradient[c, site] = _integrate(terms, log_noise, left, batch.signal[c], slope)
        pull_back_terms(head, batch, c, terms, slope)
