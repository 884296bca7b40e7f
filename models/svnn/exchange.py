"""A move between one hidden unit that carries the signals of two parts, and two units that carry one each.

Parts, such as hemispheres or images, share no coefficient. Two units swap those of some parts, and their biases
become (b₁ ± b₂) / √2: a unit that is linear over both signals needs √2 times the bias of one that holds either.
The move undoes itself, and keeps volumes and the prior's density. The output layer must follow by itself.
"""

import math

import torch
from torch import Tensor

from pyrogrove.models.likelihoods import Latent
from pyrogrove.models.svnn.model import SVNN

#: Units are picked with odds of exp(this × bias), since those that carry a signal have large biases.
_PREFERENCE = 2.0


def can_exchange(model: SVNN) -> bool:
    return model.mirrors > 1 and bool(model.prior.part_of_function.any())


def exchange(model: SVNN, latent: Latent, generator: torch.Generator) -> Tensor:
    """Move each chain's sites in place. Return the log of the Hastings ratio, (chains,)."""
    bias, coefficients, parts = latent["bias_z"], latent["coefficients"], model.prior.part_of_function

    def uniform(columns: int) -> Tensor:
        return torch.rand((len(bias), columns), generator=generator, dtype=bias.dtype, device=bias.device)

    pair = (_PREFERENCE * bias - uniform(bias.shape[1]).log().neg().log()).topk(2, dim=1).indices
    forth, count = _log_chance(bias, pair), int(parts.max()) + 1
    moves = (uniform(count).argsort(1) < count // 2).index_select(1, model.tensor(parts, bias))
    places = pair.unsqueeze(2).expand(-1, -1, coefficients.shape[2])
    own = coefficients.gather(1, places)
    other = torch.where(uniform(1).unsqueeze(2) < 0.5, own, -own).flip(1)
    coefficients.scatter_(1, places, torch.where(moves.unsqueeze(1), other, own))
    first, second = bias.gather(1, pair).unbind(1)
    bias.scatter_(1, pair, torch.stack([first + second, first - second], 1) / math.sqrt(2))
    return _log_chance(bias, pair) - forth


def _log_chance(bias: Tensor, pair: Tensor) -> Tensor:
    """Return the log probability of picking these two units, in this order."""
    odds, (first, second) = _PREFERENCE * bias, pair.split(1, dim=1)
    rest = odds.scatter(1, first, -math.inf)
    return (odds.log_softmax(1).gather(1, first) + rest.log_softmax(1).gather(1, second)).squeeze(1)
