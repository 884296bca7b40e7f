"""The first steps of a warm-up, which bring a chain from its random start to where the posterior is.

Far out, gradients are huge, and strides tuned to them would crawl. Resilient propagation (Riedmiller and Braun
1993) reads only their signs: a coordinate's move grows while the sign holds, and shrinks when it turns.
Coordinates with gentle gradients stay where they started, so the chains keep their dispersion.
"""

import torch

from pyrogrove.inference.backend import State, gradient_at
from pyrogrove.inference.targets import Target

_STEEP, _FIRST_MOVE = 10.0, 0.02


def approach_steps(warmup: int) -> int:
    """How much of a warm-up the approach takes."""
    return min(100, warmup // 8)


def approach(state: State, target: Target) -> State:
    """One step, given "lp", "gradient" and the last move, "approach". A chain refuses to go where lp is not finite."""
    direction = state["gradient"].nan_to_num().sign() * (state["gradient"].abs() > _STEEP)
    last = state["approach"]
    held = direction * last > 0
    move = direction * torch.where(last == 0, _FIRST_MOVE, last.abs() * torch.where(held, 1.2, 0.5))
    lp, gradient = gradient_at(state["position"] + move, state, target)
    sound = (lp + gradient.sum(1)).isfinite().unsqueeze(1)
    return state | {
        "position": torch.where(sound, state["position"] + move, state["position"]),
        "lp": torch.where(sound[:, 0], lp, state["lp"]),
        "gradient": torch.where(sound, gradient, state["gradient"]),
        "approach": torch.where(sound, move, move / 4),
    }
