"""Gaussian process regression, the limit of a network as its width grows (Neal 1996).

The kernel is Matérn 3/2 with a length scale for each input, at the hyperparameters' posterior mode.
scikit-learn's version holds a (rows, rows, inputs) gradient, which wide tables cannot afford. The mean is projected
onto inducing points (Rasmussen and Williams 2006, section 8.3.1), so that a fitted model holds no training row.
"""

import numpy as np
from scipy import linalg, optimize

from pyrogrove.models.pooling import FEWEST_ROWS, pooled
from pyrogrove.models.tables.gaussian_process import GaussianProcess, matern

_MOST_POINTS, _MOST_NUMBERS = 768, 2**22


def condition(
    hyperparameters: np.ndarray, x: np.ndarray, y: np.ndarray, centres: np.ndarray
) -> GaussianProcess:
    """Find the posterior mean given `y`, (rows, outputs), and the result of `fit_hyperparameters`."""
    signal, noise, rates = np.split(np.exp(hyperparameters), [1, 2])
    centres = centres.astype(np.float32)
    points = centres * rates
    kernel = matern(points, points)[0]
    kernel.flat[:: len(points) + 1] += 1e-8
    root = linalg.cholesky(kernel, lower=True)
    design = linalg.solve_triangular(root, matern(points, x * rates)[0], lower=True)
    precision = design @ design.T
    precision.flat[:: len(points) + 1] += noise / signal
    whitened = linalg.cho_solve(linalg.cho_factor(precision), design @ y)
    return GaussianProcess(rates, centres, linalg.solve_triangular(root.T, whitened))


def inducing_points(hyperparameters: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw synthetic rows from a Gaussian copula, which knows only the pooled columns and their principal axes."""
    rows, inputs = x.shape
    count = min(_MOST_POINTS, 3 * rows, max(rows // 2, _MOST_NUMBERS // inputs))
    _, spreads, axes = linalg.svd((x - x.mean(0)) * np.exp(hyperparameters[2:]), full_matrices=False)
    leading, rest = np.split(spreads[:, None] * axes, [rows // FEWEST_ROWS])
    normal = rng.standard_normal((count, len(leading))) @ leading
    normal += rng.standard_normal((count, inputs)) * np.linalg.norm(rest, axis=0)
    places = (2 * normal.argsort(0).argsort(0) + 1) * rows // (2 * count)
    return np.unique(np.take_along_axis(np.sort(pooled(x), axis=0), places, 0), axis=0)


def fit_hyperparameters(x: np.ndarray, y: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """Find the logs of the signal variance, the noise variance and each inverse length scale.

    `x` and `y`, (rows, outputs), are of unit size. The priors are normal on that log scale; `relevance`,
    which sums to one, shares the prior's squared inverse length among the inputs.
    """
    centre = np.append([0.0, -2.0], np.log(0.5 * np.sqrt(relevance)))
    spread = np.append([2.0, 3.0], np.ones(len(relevance)))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = negative_log_evidence(theta, x, y)
        z = (theta - centre) / spread
        return value + z @ z / 2, gradient + z / spread

    bounds = [(-10, 6)] * len(centre)
    options = {"maxiter": 15}
    return optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def negative_log_evidence(theta: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Return -log p(y | x, theta) up to a constant, and its gradient (Rasmussen and Williams 2006, equation 5.9)."""
    (signal, noise), z = np.exp(theta[:2]), x * np.exp(theta[2:])
    (rows, outputs), (matrix, decay) = y.shape, matern(z, z)
    # One buffer goes from kernel to factor to inverse to slope: allocating would cost as much as LAPACK.
    matrix *= signal
    matrix.flat[:: rows + 1] += noise
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    solved = linalg.cho_solve((factor, True), y, check_finite=False)
    fit = np.vdot(solved, y)
    value = fit / 2 + outputs * np.log(factor.diagonal()).sum()
    inverse = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    # The lower triangle of twice the derivative by the covariance; the upper stays zero.
    slope = linalg.blas.dsyrk(-1.0, solved, beta=outputs, c=inverse, lower=True, overwrite_c=True)
    by_noise = noise * slope.trace() / 2
    slope *= decay.T
    by_rate = -3 * signal * ((slope.sum(0) + slope.sum(1)) @ z**2 - 2 * np.sum((slope @ z) * z, axis=0))
    return value, np.append([(rows * outputs - fit) / 2 - by_noise, by_noise], by_rate)
