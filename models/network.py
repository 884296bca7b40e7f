"""The one-hidden-layer Bayesian network: equations (4), (5) and (9) of Chakraborty, Kamat and Chakraborty.

Its units are tanh, a shifted and rescaled logistic function, so it spans the same functions as the paper's.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Gaussian, Latent, Likelihood
from pyrogrove.models.sites import Sites
from pyrogrove.models.whitened import WhitenedModel


@dataclass(frozen=True)
class Network(WhitenedModel):
    """f(x) = c + tanh(x W + b) V, with zero-mean Gaussian weights whose deviations are learnt.

    All weights form one vector: the rows of W, then b, the rows of V, and c. Each belongs to a group, whose
    deviation is log-normal around `base_scales`.

    Parameters
    ----------
    scales
        The groups. "shared": one for all weights, as in the paper. "layer": W, b and V with c. "input": as
        "layer", with one for each row of W, so that the network can ignore an input.
    """

    inputs: int
    units: int
    likelihood: Likelihood = Gaussian()
    scales: Literal["shared", "layer", "input"] = "input"

    def __post_init__(self) -> None:
        if self.units < 1 or self.scales not in ("shared", "layer", "input"):
            raise ValueError(
                f"A network needs units ≥ 1 and scales 'shared', 'layer' or 'input'; got {self}."
            )

    @property
    def size(self) -> int:
        """The number of weights."""
        return (self.inputs + 1) * self.units + (self.units + 1) * self.likelihood.outputs

    @property
    def groups(self) -> np.ndarray:
        """Internal: the group of each weight."""
        if self.scales == "shared":
            return np.zeros(self.size, dtype=np.int64)
        rows = np.arange(self.inputs + 1) if self.scales == "input" else np.append([0] * self.inputs, 1)
        first = np.repeat(rows, self.units)
        return np.append(first, np.full(self.size - len(first), rows[-1] + 1)).astype(np.int64)

    @property
    def base_scales(self) -> np.ndarray:
        """Each group's median deviation, which gives standardised inputs an output of about unit size."""
        if self.scales == "shared":
            return np.ones(1)
        first = np.full(self.inputs if self.scales == "input" else 1, 1 / math.sqrt(self.inputs))
        return np.append(first, [1.0, 1 / math.sqrt(self.units)])

    def predictor_sites(self) -> Sites:
        return {"weights_z": {"weight": self.size}, "scales_z": {"group": len(self.base_scales)}}

    def weights(self, latent: Latent) -> Tensor:
        """The weights of whitened sites, (..., size)."""
        scales = latent["scales_z"].exp() * latent["scales_z"].new_tensor(self.base_scales)
        return latent["weights_z"] * scales[..., torch.as_tensor(self.groups, device="cpu")]

    def predictor(self, latent: Latent, *inputs: Any) -> Tensor:
        return self.forward(self.weights(latent), inputs[0])

    def forward(self, weights: Any, x: Any) -> Any:
        """The output (..., rows, outputs) for weights (..., size); both numpy arrays or both tensors."""
        first, second = self._layers(weights)
        return self._hidden(first, x) @ second[..., :-1, :] + second[..., -1:, :]

    def jacobian(self, weights: np.ndarray, x: np.ndarray, mix: np.ndarray) -> np.ndarray:
        """Internal: the derivatives by the weights of linear mixtures of the outputs, (rows * mixtures, size).

        `mix` is (rows, mixtures, outputs), or broadcasts to that along its first axis.
        """
        first, second = self._layers(weights)
        hidden, rows, mixtures = self._hidden(first, x), len(x), mix.shape[1]
        slope = ((mix @ second[:-1].T) * (1 - hidden**2)[:, None]).transpose(2, 0, 1).reshape(self.units, -1)
        mix = np.broadcast_to(mix, (rows, *mix.shape[1:])).reshape(rows * mixtures, -1)
        # Built with the rows last, so that every product runs over long contiguous vectors.
        result = np.empty((self.size, rows * mixtures))
        parts = (result[: first.size], x, slope), (result[first.size :], hidden, mix.T)
        for part, incoming, outgoing in parts:
            block = part.reshape(-1, len(outgoing), rows * mixtures)
            block[-1] = outgoing
            np.multiply(np.repeat(incoming.T, mixtures, axis=1)[:, None], block[-1], out=block[:-1])
        return result.T

    def _layers(self, weights: Any) -> tuple[Any, Any]:
        """(W; b) and (V; c)."""
        split, lead = (self.inputs + 1) * self.units, weights.shape[:-1]
        first = weights[..., :split].reshape(*lead, self.inputs + 1, self.units)
        return first, weights[..., split:].reshape(*lead, self.units + 1, self.likelihood.outputs)

    def _hidden(self, first: Any, x: Any) -> Any:
        total = x @ first[..., :-1, :] + first[..., -1:, :]
        return total.tanh() if isinstance(total, Tensor) else np.tanh(total)


def log_width_prior(units: int, p: float) -> float:
    """log P(k) of the geometric prior P(k) = p (1 - p)^(k - 1) on the widths k = 1, 2, ..."""
    return math.log(p) + (units - 1) * math.log1p(-p)


def consistent_width(rows: int, inputs: int) -> int:
    """The width √(n / (d log n)) of the paper's Remark 1, rounded, and at least 1."""
    return max(1, round(math.sqrt(rows / (inputs * math.log(rows)))))
