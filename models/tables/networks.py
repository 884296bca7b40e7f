"""Posterior draws of networks of one width or several. Every neural tree ends with these."""

from dataclasses import dataclass

import numpy as np

from pyrogrove.models.network import Network

_NUMBERS_AT_ONCE = 2**23


@dataclass(frozen=True)
class NetworkDraws:
    """Draws of one network's `weights`, (draws, size).

    If there is a `mode`, they are departures from it in the network that is linearised there.
    """

    network: Network
    weights: np.ndarray
    mode: np.ndarray | None = None

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Give each draw's outputs, (draws, rows, outputs)."""
        outputs, draws = self.network.likelihood.outputs, len(self.weights)
        width = max(draws * self.network.units, outputs * self.network.size)
        parts = []
        for block in np.array_split(x, min(len(x) * width // _NUMBERS_AT_ONCE + 1, len(x))):
            if self.mode is None:
                parts.append(self.network.forward(self.weights, block))
            else:
                change = self.weights @ self.network.jacobian(self.mode, block, np.eye(outputs)[None]).T
                parts.append(self.network.forward(self.mode, block) + change.reshape(draws, -1, outputs))
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Networks:
    """A mixture of networks, in which each member has as many draws as its posterior probability warrants.

    `unsettled` lists the widths that matter and whose optimisation was still improving at its last step.
    """

    members: tuple[NetworkDraws, ...]
    unsettled: tuple[int, ...] = ()

    @property
    def hidden_units(self) -> np.ndarray:
        """The width of each draw."""
        return np.concatenate([np.full(len(own.weights), own.network.units) for own in self.members])

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Give each draw's outputs, (draws, rows, outputs). Columns of grouping levels at the end are ignored."""
        return np.concatenate([own.outputs(x[:, : own.network.inputs]) for own in self.members])
