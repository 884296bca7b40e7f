"""The marginal likelihood of a ridge regression on the images, by which empirical Bayes makes a few choices."""

import numpy as np
import torch
from scipy import special

from pyrogrove.models.spatial.images import Images

_SIGNAL_TO_NOISE = np.geomspace(0.01, 100, 17)
_MOST_ROWS = 400


class Ridge:
    """A ridge regression on some training `images`, with weights in proportion to `gains` and free `covariates`."""

    def __init__(self, images: Images, gains: np.ndarray, covariates: np.ndarray) -> None:
        self.rows = np.linspace(0, len(images) - 1, min(len(images), _MOST_ROWS)).astype(int)
        fixed = np.column_stack([np.ones(len(self.rows)), covariates[self.rows]])
        contrasts = np.linalg.svd(fixed)[0][:, np.linalg.matrix_rank(fixed) :]
        scaled = images[torch.tensor(self.rows)].in_use().numpy() * gains.astype(np.float32)[:, None]
        scaled /= np.abs(scaled).max() or 1
        eigenvalues, vectors = np.linalg.eigh(contrasts.T @ (scaled.T @ scaled) @ contrasts)
        shares = eigenvalues.clip(0) * len(eigenvalues) / (np.abs(eigenvalues).sum() or 1)
        self._axes, self._variances = contrasts @ vectors, 1 + np.outer(_SIGNAL_TO_NOISE, shares)

    def log_evidence(self, outcome: np.ndarray) -> float:
        """Return the log marginal likelihood of an outcome (all rows, outputs) at the `rows`, up to a constant.

        The noise and the penalty are integrated out.
        """
        y = self._axes.T @ outcome[self.rows].reshape(len(self.rows), -1)
        squares = (np.square(y).sum(1) / self._variances).sum(1).clip(1e-300)
        each = y.size * np.log(squares) + y.shape[1] * np.log(self._variances).sum(1)
        return float(special.logsumexp(-each / 2))
