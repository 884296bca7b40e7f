"""Combining learners from their out-of-fold scores, (rows, learners, outputs): stacking (Breiman 1996)."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.regression import most_probable
from pyrogrove.models.pooling import pooled

_PULL = 30.0  # towards equal weights, worth the errors of this many rows
_CLASS_PULL = 2.0  # the same for classes, as the weights' prior precision
_FAMILY_PULL = 10.0  # and for any other family
_NOISE_PULL = 25.0  # the prior precision of the noise model's slopes


@dataclass(frozen=True)
class Blend:
    """A non-negative weight for each learner, and an intercept for each output."""

    weights: np.ndarray
    intercept: np.ndarray

    @classmethod
    def of_predictions(cls, scores: np.ndarray, y: np.ndarray) -> "Blend":
        """Least squares with weights that sum to one."""
        errors, count = scores[..., 0] - y[:, None], scores.shape[1]
        errors /= max(np.sqrt(np.mean(errors**2, axis=0).min()), 1e-12)
        # The minimiser of |Aw|² on the simplex is that of |Aw|² + (Σw - 1)² over w ≥ 0, rescaled.
        design = np.vstack([errors, np.sqrt(_PULL) * np.eye(count)]) / np.sqrt(len(y))
        weights = optimize.nnls(np.vstack([design, np.ones(count)]), np.append(np.zeros(len(design)), 1.0))[0]
        return cls(weights / weights.sum(), np.zeros(1))

    @classmethod
    def of_logits(cls, scores: np.ndarray, y: np.ndarray) -> "Blend":
        """Penalised maximum likelihood for class codes. The weights' free sum calibrates the odds."""
        _, count, outputs = scores.shape
        chosen = np.eye(max(outputs, 2))[y]
        centre = np.append(np.full(count, 1 / count), np.zeros(outputs))
        precision = np.append(np.full(count, _CLASS_PULL), np.full(outputs, 0.1))

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            logits = cls(theta[:count], theta[count:]).apply(scores)
            log_p = special.log_softmax(np.pad(logits, ((0, 0), (outputs == 1, 0))), axis=1)
            error, away = (np.exp(log_p) - chosen)[:, -outputs:], theta - centre
            gradient = np.append(np.einsum("nlo,no->l", scores, error), error.sum(0))
            return precision @ away**2 / 2 - np.sum(log_p * chosen), gradient + precision * away

        bounds = [(0, None)] * count + [(None, None)] * outputs
        theta = optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(theta[:count], theta[count:])

    @classmethod
    def by_likelihood(
        cls,
        scores: np.ndarray,
        likelihood: Likelihood,
        y: np.ndarray,
        offset: float,
        spread: float,
        beside: np.ndarray | float,
    ) -> "Blend":
        """Penalised maximum likelihood under any family. The weights' free sum shrinks learners that overfit.

        The intercept is normal about `offset` with the deviation `spread`, and `beside` is added to each row.
        """
        count = scores.shape[1]
        theta = most_probable(
            likelihood,
            y,
            np.column_stack([scores[..., 0], np.ones(len(y))]),
            np.append(np.full(count, _FAMILY_PULL), spread**-2),
            centre=np.append(np.full(count, 1 / count), offset),
            least=np.append(np.zeros(count), -np.inf),
            offset=beside,
        ).weights
        return cls(theta[:count], theta[count:])

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """(rows, outputs)."""
        return self.intercept + self.weights @ scores


@dataclass(frozen=True)
class NoiseShape:
    """A factor on the noise deviation, log-linear in the prediction and in how far the learners disagree.

    Both enter by their rank among the training rows, so no row's factor is extreme.
    """

    quantiles: np.ndarray  # (2, knots)
    coefficients: np.ndarray  # the intercept and two slopes, of the log variance

    @classmethod
    def fit(cls, scores: np.ndarray, blend: Blend, residual: np.ndarray) -> "NoiseShape":
        """Penalised Gaussian likelihood of residuals, given in units of the deviation to be scaled."""
        quantiles = np.quantile(pooled(_signals(scores, blend).T), np.linspace(0, 1, 21), axis=0).T
        design = cls(quantiles, np.zeros(3))._design(scores, blend)
        squares = residual**2
        precision = np.array([0.0, _NOISE_PULL, _NOISE_PULL])

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            log_variance = design @ theta
            ratio = squares * np.exp(-log_variance)
            value = np.sum(log_variance + ratio) + precision @ theta**2
            return value / 2, design.T @ (1 - ratio) / 2 + precision * theta

        theta = optimize.minimize(objective, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * 3).x
        return cls(quantiles, theta)

    def apply(self, scores: np.ndarray, blend: Blend) -> np.ndarray:
        """(rows,)."""
        return np.exp(self._design(scores, blend) @ self.coefficients / 2)

    def _design(self, scores: np.ndarray, blend: Blend) -> np.ndarray:
        knots = np.linspace(-1, 1, self.quantiles.shape[1]) * np.sqrt(3)  # ranks, at unit variance
        ranks = [np.interp(s, q, knots) for s, q in zip(_signals(scores, blend), self.quantiles, strict=True)]
        return np.column_stack([np.ones(len(scores)), *ranks])


def _signals(scores: np.ndarray, blend: Blend) -> np.ndarray:
    return np.stack([blend.apply(scores)[:, 0], scores[..., 0].std(1)])
