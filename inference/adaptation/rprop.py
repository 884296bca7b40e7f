"""The first steps of a warm-up, which bring a chain from its random start to the typical set.

Far from the posterior the gradients are huge, and step sizes tuned to them would be tiny. Resilient propagation (Rprop;
Riedmiller and Braun 1993) reads only their signs: a coordinate's move grows while the sign holds, and shrinks when it
turns. Coordinates with small gradients stay where they started, so the chains remain dispersed.
"""

import torch
from torch import Tensor

from pyrogrove.inference.backend import evaluated
from pyrogrove.inference.state import AnyState, accept_where
from pyrogrove.inference.targets import Target

_STEEP_GRADIENT, _FIRST_MOVE = 10.0, 0.02


def rprop_step(state: AnyState, last_move: Tensor, target: Target) -> tuple[AnyState, Tensor]:
    """Return the next state and the move that led to it. No chain moves to where the density is not finite."""
    direction = state.gradient.nan_to_num().sign() * (state.gradient.abs() > _STEEP_GRADIENT)
    growth = torch.where(direction * last_move > 0, 1.2, 0.5)
    move = direction * torch.where(last_move == 0, _FIRST_MOVE, last_move.abs() * growth)
    proposal = evaluated(state, target, position=state.position + move)
    finite = (proposal.lp + proposal.gradient.sum(1)).isfinite()
    return accept_where(finite, proposal, state), torch.where(finite.unsqueeze(1), move, move / 4)
