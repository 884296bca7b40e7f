"""`OutputLayer.features` and `Marginal.log_likelihood`, compiled for one ReLU layer or none. Tests hold them equal.

The gradient of a marginal likelihood is the mean of the full one's under β's conditional, N(m, A⁻¹). With the
residual r = y - Fᵀm, that is (m rᵀ - A⁻¹F) C⁻¹ in F, where C is the covariance of the noise and any diffuse effect.
"""

import math

import numpy as np
from numpy import ndarray

from pyrogrove.models.compiling import compiled, in_place
from pyrogrove.models.spatial.small_products import SPARE, multiply
from pyrogrove.models.svnn.compiled_head import (
    Batch,
    Head,
    activate,
    covariate_sd,
    output_scale,
    pull_back_units,
)

#: So many principal axes are used twice while they are in the cache.
_AXES_AT_ONCE = 48


@compiled
def empty_terms(head: Head, batch: Batch) -> tuple[ndarray, ndarray]:
    """Allocate the terms, which are the rows of F and then the offset, and the slopes in the rows of F that vary."""
    units = 0 if head.linear else batch.projected.shape[1]
    columns, rows = batch.covariates.shape
    learnt = columns if head.volume_terms else 0
    return np.empty((units + 2 + columns, rows)), np.empty((units + 1 + learnt, rows))


@in_place
def fill_terms(head: Head, batch: Batch, c: int, terms: ndarray) -> None:
    """Fill the `terms` of chain c. The linear model's products with the images are part of its offset."""
    scale = output_scale(head, batch.position[c])[0]
    columns, rows = batch.covariates.shape
    intercept = len(terms) - columns - 2
    for i in range(rows):
        terms[intercept, i] = 1 + scale
        terms[-1, i] = 0
    hidden = terms[-1:] if head.linear else terms[:intercept]
    activate(head, batch, c, scale / math.sqrt(len(hidden)), hidden)
    for j in range(columns):
        sd = covariate_sd(head, batch, c, j)[0]
        for i in range(rows):
            terms[intercept + 1 + j, i] = batch.covariates[j, i] * sd
    for i in range(rows):
        terms[-1, i] += batch.offset[c, 0, i]


@in_place
def pull_back_terms(head: Head, batch: Batch, c: int, terms: ndarray, slope: ndarray) -> None:
    """Carry the `slope` in F back through `fill_terms`. The last of the `terms` must hold the slope in the offset."""
    scale, scale_slope = output_scale(head, batch.position[c])
    columns, rows = batch.covariates.shape
    intercept = len(terms) - columns - 2
    for i in range(rows):
        batch.offset[c, 0, i] = terms[-1, i]
    if head.volume_terms:
        by_sd = 0.0
        for j in range(columns - head.volume_terms, columns):
            for i in range(rows):
                by_sd += slope[intercept + 1 + j, i] * batch.covariates[j, i]
        batch.gradient[c, head.volume_scale_z] = by_sd * covariate_sd(head, batch, c, columns - 1)[1]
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
def _distinct(terms: ndarray, dtype_of: ndarray) -> tuple[ndarray, ndarray]:
    """Factor the `terms` as `mix @ distinct`, where the constant ones share a first row of ones.

    A unit without any weight is constant, and in a sparse model most units are.
    """
    mix, distinct, count = (
        np.zeros((len(terms), len(terms) + 1)),
        np.empty((len(terms) + 1, terms.shape[1]), dtype_of.dtype),
        1,
    )
    distinct[0].fill(1)
    for j in range(len(terms)):
        varies = False
        for i in range(terms.shape[1]):
            distinct[count, i] = terms[j, i]
            varies |= terms[j, i] != terms[j, 0]
        mix[j, count if varies else 0] = 1 if varies else terms[j, 0]
        count += varies
    return mix[:, :count].copy(), distinct[:count]


@compiled
def _weighted(terms: ndarray, axes: ndarray, share: ndarray) -> tuple[ndarray, ndarray]:
    """Return the `terms` less the `share` of them that lies along each of the `axes`, and their coordinates there.

    With so few terms, BLAS would spend most of its time on copying the `axes`, which must be `padded`.
    """
    count, rows = terms.shape
    weighted, along, removed = terms.astype(np.float64), np.empty((count, len(axes))), np.empty_like(terms)
    by_row, parts = (
        np.zeros((rows + SPARE, count), terms.dtype),
        np.empty((_AXES_AT_ONCE, count), terms.dtype),
    )
    for i in range(rows if len(axes) else 0):
        for j in range(count):
            by_row[i, j] = terms[j, i]
    for start in range(0, len(axes), _AXES_AT_ONCE):
        some = axes[start : start + _AXES_AT_ONCE]
        part = parts[: len(some)]
        multiply(part, some, by_row[:rows])
        for axis in range(len(some)):
            for j in range(count):
                along[j, start + axis] = part[axis, j]
                part[axis, j] *= share[start + axis]
        multiply(removed, part.T, some)
        for j in range(count):
            for i in range(rows):
                weighted[j, i] -= removed[j, i]
    return weighted, along


@compiled
def _integrate(terms: ndarray, log_noise: float, axes: ndarray, signal: ndarray, slope: ndarray) -> tuple:
    """Return the log marginal likelihood and its slope in `log_noise`. Replace `signal` with its log's slope.

    `terms` are the features and then y, which becomes the slope in an offset. The `slope` in the features is filled.
    `axes` are any principal axes (axes, rows), and `signal` the diffuse effect's standard deviation along each.
    """
    width, rows, precision = len(terms) - 1, terms.shape[1], math.exp(-2 * log_noise)
    value, share = -rows * (log_noise + math.log(2 * math.pi) / 2), np.empty(len(signal))
    for axis in range(len(signal)):
        ratio = precision * signal[axis] ** 2
        value -= math.log1p(ratio) / 2
        share[axis] = ratio / (1 + ratio)  # the diffuse effect's share of the variance along the axis
    mix, distinct = _distinct(terms, axes)
    weighted, along = _weighted(distinct, axes, share)
    products = precision * (mix @ (weighted @ distinct.astype(np.float64).T) @ mix.T)
    inverse = inverse_root(products[:width, :width] + np.eye(width))
    covariance, pull = inverse.T @ inverse, products[width, :width]
    mean = covariance @ pull
    squares = products[width, width] - mean @ pull
    by_both = squares - mean @ mean + width - rows
    for j in range(width):
        value += math.log(inverse[j, j])
        by_both -= covariance[j, j]
    # The residual, and the covariance times the features, are both sums of the distinct terms.
    residual, spread = mix[width] - mean @ mix[:width], covariance @ mix[:width]
    np.dot(precision * residual, weighted, terms[width])
    np.dot(precision * (np.outer(mean[: len(slope)], residual) - spread[: len(slope)]), weighted, slope)
    if len(signal):
        second_moment = (np.outer(residual, residual) + mix[:width].T @ spread) @ along
        for axis in range(len(signal)):
            total = 0.0
            for j in range(len(along)):
                total += along[j, axis] * second_moment[j, axis]
            signal[axis] = share[axis] * (precision * (1 - share[axis]) * total - 1)
            by_both -= signal[axis]
    return value - squares / 2, by_both


@compiled
def log_likelihood(head: Head, batch: Batch, axes: ndarray) -> None:
    """Fill the `batch` with the results of the marginal model. The `axes` are as for `_integrate`."""
    terms, slope = empty_terms(head, batch)
    site = head.first_family_site
    for c in range(len(batch.position)):
        fill_terms(head, batch, c, terms)
        y = batch.y[c % len(batch.y)]
        for i in range(len(y)):
            terms[-1, i] = y[i] - terms[-1, i]
        log_noise = batch.position[c, site] + head.log_noise_centre
        batch.values[c], batch.gradient[c, site] = _integrate(terms, log_noise, axes, batch.signal[c], slope)
        pull_back_terms(head, batch, c, terms, slope)
