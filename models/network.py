"""The one-hidden-layer Bayesian network: equations (4), (5) and (9) of Chakraborty, Kamat and Chakraborty.

Its units are tanh, a shifted and rescaled logistic function, so it spans the same functions as the paper's.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Gaussian, Latent, Likelihood
from pyrogrove.models.sites import Sites
from pyrogrove.models.whitened import WhitenedModel


@dataclass(frozen=True)
class Network(WhitenedModel):
    """f(x) = c + tanh(x W + b) V, with zero-mean Gaussian weights whose standard deviations are learnt.

    All weights form one vector: the rows of W, then b, the rows of V, and c. Each belongs to a group, whose
    standard deviation is log-normal around `base_scales`.

    Parameters
    ----------
    inputs : int
        The number of input columns.
    units : int
        The number of hidden units.
    likelihood : Likelihood, default=Gaussian()
        The distribution of the outcome given f(x).
    scales : {"shared", "layer", "input"}, default="input"
        The groups. "shared": one for all weights, as in the paper. "layer": W, b and V with c. "input": as
        "layer", with one for each row of W, so that the network can ignore an input.
    intercepts : Intercepts, default=None
        Random intercepts. They are further weights, (slots, outputs), in a group for each grouping.
    """

    inputs: int
    units: int
    likelihood: Likelihood = Gaussian()
    scales: Literal["shared", "layer", "input"] = "input"
    intercepts: Intercepts | None = None

    def __post_init__(self) -> None:
        if self.units < 1 or self.scales not in ("shared", "layer", "input"):
            raise ValueError(
                f"A network needs units ≥ 1 and scales 'shared', 'layer' or 'input'; got {self}."
            )

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.layers_size + (self.intercepts.slots * self.likelihood.outputs if self.intercepts else 0)

    @property
    def layers_size(self) -> int:
        """Internal: the number of weights before the intercepts."""
        return (self.inputs + 1) * self.units + (self.units + 1) * self.likelihood.outputs

    @property
    def groups(self) -> np.ndarray:
        """Internal: the group of each weight."""
        rows = np.arange(self.inputs + 1) if self.scales == "input" else np.append([0] * self.inputs, 1)
        first = np.repeat(rows, self.units)
        groups = np.append(first, np.full(self.layers_size - len(first), rows[-1] + 1))
        if self.scales == "shared":
            groups[:] = 0
        if self.intercepts:
            owners = self.intercepts.owners.repeat(self.likelihood.outputs)
            groups = np.append(groups, groups[-1] + 1 + owners)
        return groups.astype(np.int64)

    @property
    def base_scales(self) -> np.ndarray:
        """The prior median of each group's scale, which gives standardised inputs an output of about unit size."""
        medians = [self.intercepts.median] * len(self.intercepts.levels) if self.intercepts else []
        if self.scales == "shared":
            return np.append(1.0, medians)
        first = np.full(self.inputs if self.scales == "input" else 1, 1 / math.sqrt(self.inputs))
        return np.append(first, [1.0, 1 / math.sqrt(self.units), *medians])

    def predictor_sites(self) -> Sites:
        return {"weights_z": {"weight": self.size}, "scales_z": {"group": len(self.base_scales)}}

    def weights(self, latent: Latent) -> Tensor:
        """Compute the weights from the standard normal sites.

        Parameters
        ----------
        latent : mapping of str to Tensor
            The values of "weights_z" and "scales_z", with any leading axes.

        Returns
        -------
        Tensor of shape (..., size)
            The weights.
        """
        scales = latent["scales_z"].exp() * latent["scales_z"].new_tensor(self.base_scales)
        return latent["weights_z"] * scales[..., torch.as_tensor(self.groups, device="cpu")]

    def predictor(self, latent: Latent, *inputs: Any) -> Tensor:
        return self.forward(self.weights(latent), inputs[0])

    def forward(self, weights: Any, x: Any) -> Any:
        """Compute the network's output.

        Parameters
        ----------
        weights : ndarray or Tensor of shape (..., size)
            The weights.
        x : ndarray or Tensor of shape (rows, columns)
            The inputs, followed by any columns of levels. It must be of the same type as `weights`.

        Returns
        -------
        ndarray or Tensor of shape (..., rows, outputs)
            The output.
        """
        first, second = self._layers(weights)
        output = self._hidden(first, x[:, : self.inputs]) @ second[..., :-1, :] + second[..., -1:, :]
        if self.intercepts is None:
            return output
        slots: Any = self.intercepts.rows_slots(x) if isinstance(x, Tensor) else self.intercepts.places(x).T
        return output + self.random_part(weights)[..., slots, :].sum(-2)

    def random_part(self, weights: Any) -> Any:
        """Internal: return the intercepts among the weights, (..., slots, outputs)."""
        slots = self.intercepts.slots if self.intercepts else 0
        return weights[..., self.layers_size :].reshape(*weights.shape[:-1], slots, self.likelihood.outputs)

    def jacobian(self, weights: np.ndarray, x: np.ndarray, mix: np.ndarray) -> np.ndarray:
        """Internal: return the derivatives by the weights of linear mixtures of the outputs, (rows * mixtures, size).

        `mix` is (rows, mixtures, outputs), or broadcasts to that along its first axis.
        """
        first, second = self._layers(weights)
        places, x = self.intercepts.places(x) if self.intercepts else (), x[:, : self.inputs]
        hidden, rows, mixtures = self._hidden(first, x), len(x), mix.shape[1]
        slope = ((mix @ second[:-1].T) * (1 - hidden**2)[:, None]).transpose(2, 0, 1).reshape(self.units, -1)
        mix = np.broadcast_to(mix, (rows, *mix.shape[1:])).reshape(rows * mixtures, -1)
        # Built with the rows last, so that every product runs over long contiguous vectors.
        result = np.empty((self.size, rows * mixtures))
        parts = (result[: first.size], x, slope), (result[first.size : self.layers_size], hidden, mix.T)
        for part, incoming, outgoing in parts:
            block = part.reshape(-1, len(outgoing), rows * mixtures)
            block[-1] = outgoing
            np.multiply(np.repeat(incoming.T, mixtures, axis=1)[:, None], block[-1], out=block[:-1])
        by_slot = self.random_part(result.T)
        by_slot[:] = 0
        for slots in places:
            by_slot[np.arange(len(mix)), slots.repeat(mixtures)] = mix
        return result.T

    def _layers(self, weights: Any) -> tuple[Any, Any]:
        """Split the weights into the matrices (W; b) and (V; c)."""
        split, lead = (self.inputs + 1) * self.units, weights.shape[:-1]
        first = weights[..., :split].reshape(*lead, self.inputs + 1, self.units)
        second = weights[..., split : self.layers_size]
        return first, second.reshape(*lead, self.units + 1, self.likelihood.outputs)

    def _hidden(self, first: Any, x: Any) -> Any:
        total = x @ first[..., :-1, :] + first[..., -1:, :]
        return total.tanh() if isinstance(total, Tensor) else np.tanh(total)


def log_width_prior(units: int, p: float) -> float:
    """Return log P(k) of the geometric prior P(k) = p (1 - p)^(k - 1) on the widths k = 1, 2, ..."""
    return math.log(p) + (units - 1) * math.log1p(-p)


def consistent_width(rows: int, inputs: int) -> int:
    """Return the width √(n / (d log n)) of the paper's Remark 1, rounded, and at least 1."""
    return max(1, round(math.sqrt(rows / (inputs * math.log(rows)))))
