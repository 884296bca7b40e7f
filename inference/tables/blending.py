"""Combining learners from their out-of-fold scores, (rows, learners, outputs): stacking (Breiman 1996)."""

import numpy as np
from scipy import optimize, special

from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.regression import most_probable
from pyrogrove.models.pooling import pooled
from pyrogrove.models.tables.stack import Blend, NoiseShape, noise_signals

_PENALTY = 30.0  # shrinks the weights towards equality, as strongly as the errors of this many rows
_CLASS_PENALTY = 2.0  # the same for classes, as the weights' prior precision
_FAMILY_PENALTY = 10.0  # and for any other family
_NOISE_PENALTY = 25.0  # the prior precision of the noise model's slopes


def blend_predictions(scores: np.ndarray, y: np.ndarray) -> Blend:
    """Blend a numeric outcome by least squares, with weights that sum to one."""
    errors, count = scores[..., 0] - y[:, None], scores.shape[1]
    errors /= max(np.sqrt(np.mean(errors**2, axis=0).min()), 1e-12)
    # The minimiser of |Aw|² on the simplex is that of |Aw|² + (Σw - 1)² over w ≥ 0, rescaled.
    design = np.vstack([errors, np.sqrt(_PENALTY) * np.eye(count)]) / np.sqrt(len(y))
    weights = optimize.nnls(np.vstack([design, np.ones(count)]), np.append(np.zeros(len(design)), 1.0))[0]
    return Blend(weights / weights.sum(), np.zeros(1))


def blend_logits(scores: np.ndarray, y: np.ndarray) -> Blend:
    """Blend classes by penalised maximum likelihood. The weights' free sum calibrates the odds."""
    _, count, outputs = scores.shape
    chosen = np.eye(max(outputs, 2))[y]
    centre = np.append(np.full(count, 1 / count), np.zeros(outputs))
    precision = np.append(np.full(count, _CLASS_PENALTY), np.full(outputs, 0.1))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        logits = Blend(theta[:count], theta[count:]).apply(scores)
        log_p = special.log_softmax(np.pad(logits, ((0, 0), (outputs == 1, 0))), axis=1)
        error, away = (np.exp(log_p) - chosen)[:, -outputs:], theta - centre
        gradient = np.append(np.einsum("nlo,no->l", scores, error), error.sum(0))
        return precision @ away**2 / 2 - np.sum(log_p * chosen), gradient + precision * away

    bounds = [(0, None)] * count + [(None, None)] * outputs
    theta = optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Blend(theta[:count], theta[count:])


def blend_by_likelihood(
    scores: np.ndarray,
    likelihood: Likelihood,
    y: np.ndarray,
    offset: float,
    spread: float,
    beside: np.ndarray | float,
) -> Blend:
    """Blend any family by penalised maximum likelihood. The weights' free sum shrinks learners that overfit.

    The intercept is normal about `offset` with the standard deviation `spread`, and `beside` is added to each row.
    """
    count = scores.shape[1]
    theta = most_probable(
        likelihood,
        y,
        np.column_stack([scores[..., 0], np.ones(len(y))]),
        np.append(np.full(count, _FAMILY_PENALTY), spread**-2),
        centre=np.append(np.full(count, 1 / count), offset),
        least=np.append(np.zeros(count), -np.inf),
        offset=beside,
    ).weights
    return Blend(theta[:count], theta[count:])


def fit_noise_shape(scores: np.ndarray, blend: Blend, residual: np.ndarray) -> NoiseShape:
    """Maximise the penalised Gaussian likelihood of residuals, which are in units of the noise."""
    quantiles = np.quantile(pooled(noise_signals(scores, blend).T), np.linspace(0, 1, 21), axis=0).T
    design = NoiseShape(quantiles, np.zeros(3)).design(scores, blend)
    squares = residual**2
    precision = np.array([0.0, _NOISE_PENALTY, _NOISE_PENALTY])

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_variance = design @ theta
        ratio = squares * np.exp(-log_variance)
        value = np.sum(log_variance + ratio) + precision @ theta**2
        return value / 2, design.T @ (1 - ratio) / 2 + precision * theta

    theta = optimize.minimize(objective, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * 3).x
    return NoiseShape(quantiles, theta)
