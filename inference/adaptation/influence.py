"""Minibatches that favour the rows on which the gradient depends, each weighted by one over its chance.

A row's gradient is proportional to the slope of its log density in its predictor. In a classifier that has learnt,
the slope is all but zero for most rows, so a batch that holds the others gives nearly the exact gradient. Warm-up
learns each row's chance, and measures the noise that is left. The chances then stay fixed.
"""

import torch
from torch import Tensor

from pyrogrove.inference.backend import State
from pyrogrove.inference.targets import ModelTarget

#: The share of a batch that is spread evenly, so that a row which comes to matter is not missed for long.
_EVEN_SHARE = 0.2
_MEMORY = 0.9  # of one measurement at the next
_ROUNDS = 40


def start_influence(target: ModelTarget) -> State:
    """Even chances, which are not in use until "uneven" is set."""
    zeros = torch.zeros(target.rows, dtype=torch.float64, device=target.device)
    return {
        "chance": zeros + target.batch_size / target.rows,
        "influence": zeros,
        "batch_noise": zeros.new_full((), target.rows / target.batch_size - 1),
        "uneven": zeros.new_zeros((), dtype=torch.bool),
    }


def measure_influence(state: State, target: ModelTarget) -> State:
    """The state with new chances, and with the variance of a batch's gradient as a multiple of the curvature.

    That is judged on slopes which the chances have not seen.
    """
    fresh = target.influence(state["position"]).double().nan_to_num(0.0, 0.0) + 1e-300
    fresh = fresh / fresh.sum()
    noise = torch.lerp(fresh @ (1 / state["chance"] - 1), state["batch_noise"], _MEMORY)
    influence = torch.lerp(fresh, state["influence"], _MEMORY)
    chance = _chances(influence.sqrt(), target.batch_size)
    return state | {"chance": chance, "influence": influence, "batch_noise": noise}


def _chances(size: Tensor, batch: int) -> Tensor:
    """In proportion to `size` between a floor and 1, and adding up to `batch`."""
    floor = _EVEN_SHARE * batch / len(size)
    low, high = (floor / size.max()).log(), -size.min().log()
    for _ in range(_ROUNDS):
        middle = (low + high) / 2
        short = (size * middle.exp()).clamp(floor, 1).sum() < batch
        low, high = torch.where(short, middle, low), torch.where(short, high, middle)
    return (size * high.exp()).clamp(floor, 1)
