"""Importance sampling of minibatches: they favour the rows on which the gradient depends most.

A row's gradient is proportional to the derivative of its log density with respect to its predictor. In a classifier
that has learnt, this is nearly zero for most rows, so a batch that holds the others gives nearly the exact gradient.
Each row is weighted by the inverse of its inclusion probability, which keeps the gradient unbiased. Warm-up learns
those probabilities and measures the noise that is left. After warm-up they stay fixed.
"""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from pyrogrove.inference.state import AnyState, saved_as
from pyrogrove.inference.targets import ModelTarget, Target

#: This share of a batch is spread uniformly, so that a row which comes to matter is not missed for long.
_UNIFORM_SHARE = 0.2
_MEMORY = 0.9  # the weight of earlier measurements in the moving averages
_BISECTIONS = 40


@dataclass(frozen=True, kw_only=True)
class RowSampling:
    """How the rows of a minibatch are drawn.

    Attributes
    ----------
    probability, influence
        Each row's probability of being in a batch, and its share of the squared derivatives, both (rows,).
    batch_noise
        The variance of a batch's gradient under those probabilities, as a multiple of the curvature.
    in_use
        Whether the probabilities are used. Until they pay, batches are drawn uniformly.
    """

    probability: Tensor = saved_as("chance")
    influence: Tensor
    batch_noise: Tensor
    in_use: Tensor = saved_as("uneven")

    @classmethod
    def uniform(cls, target: Target) -> "RowSampling":
        zeros = torch.zeros(target.rows, dtype=torch.float64, device=target.device)
        return cls(
            probability=zeros + target.batch_size / target.rows,
            influence=zeros,
            batch_noise=zeros.new_full((), target.rows / target.batch_size - 1),
            in_use=zeros.new_zeros((), dtype=torch.bool),
        )

    def measured(self, position: Tensor, target: ModelTarget) -> "RowSampling":
        """Update the probabilities. The noise is judged first, on derivatives that they have not yet seen."""
        fresh = target.influence(position).double().nan_to_num(0.0, 0.0) + 1e-300
        fresh = fresh / fresh.sum()
        noise = torch.lerp(fresh @ (1 / self.probability - 1), self.batch_noise, _MEMORY)
        influence = torch.lerp(fresh, self.influence, _MEMORY)
        probability = _inclusion_probabilities(influence.sqrt(), target.batch_size)
        return replace(self, probability=probability, influence=influence, batch_noise=noise)

    def resample(self, state: AnyState, target: Target, generator: Generator) -> AnyState:
        """Replace the state's uniform batch with a weighted one, by systematic sampling along its `order`."""
        assert state.order is not None and state.rows is not None
        offset = torch.rand((), generator=generator, dtype=torch.float64, device=target.device)
        points = torch.arange(target.batch_size, device=target.device) + offset
        cumulative = self.probability[state.order].cumsum(0)
        places = torch.searchsorted(cumulative, points).clamp(max=target.rows - 1)
        rows = torch.where(self.in_use, state.order[places].sort().values, state.rows)
        weights = torch.where(self.in_use, 1 / self.probability[rows], target.rows / target.batch_size)
        return replace(state, rows=rows, weights=weights.to(target.dtype))


def _inclusion_probabilities(size: Tensor, batch_size: int) -> Tensor:
    """Find probabilities in proportion to `size`, between a floor and 1, that add up to `batch_size`."""
    floor = _UNIFORM_SHARE * batch_size / len(size)
    low, high = (floor / size.max()).log(), -size.min().log()
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        short = (size * middle.exp()).clamp(floor, 1).sum() < batch_size
        low, high = torch.where(short, middle, low), torch.where(short, high, middle)
    return (size * high.exp()).clamp(floor, 1)
