"""The posterior mean of a Gaussian process with a Matérn 3/2 kernel."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GaussianProcess:
    """A weighted sum of kernels at inducing points. In files of formats 1 and 2, they are centred `on_rows`."""

    rates: np.ndarray  # (inputs,): inverse length scales
    centres: np.ndarray  # (points, inputs)
    weights: np.ndarray  # (points, outputs)
    on_rows: bool = False

    def predict(self, x: np.ndarray) -> np.ndarray:
        centres, blocks = self.centres * self.rates, np.array_split(x * self.rates, len(x) // 256 + 1)
        return np.concatenate([matern(block, centres)[0] @ self.weights for block in blocks])


def matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the kernel (1 + r) exp(-r), where r is √3 times the distance, and also exp(-r)."""
    r = a @ (-6 * b.T)
    r += 3 * np.sum(a**2, axis=1)[:, None]
    r += 3 * np.sum(b**2, axis=1)
    np.sqrt(r.clip(0, out=r), out=r)
    decay = -r
    np.exp(decay, out=decay)
    r += 1
    r *= decay
    return r, decay
