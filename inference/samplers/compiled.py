"""The Langevin samplers' transitions in compiled code, for tuned step sizes and a compiled density on all rows.

The samplers' own `_transition` states each algorithm, and tests hold these equal to it. Here a thread takes one group
of chains through several steps, in arrays that stay in its cache, and a step passes over them twice, not twenty times.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy import special
from torch import Generator, Tensor

from pyrogrove.inference.groups import Group, slowest_first
from pyrogrove.models.compiling import in_place
from pyrogrove.utils.cores import share_out

#: In a sound chain the scaled gradient has a standard deviation below 1. Beyond this it is clipped, as a divergence.
GRADIENT_CLIP = 12.0
#: A network's curvature depends on where the chain is. A relative integration error or a scaled gradient beyond these
#: is the start of a blow-up, so that chain backs off: its step size shrinks at once.
BLOW_UP_ERROR, BLOW_UP_GRADIENT = 5.0, 2.5
#: It then grows back by the first factor a step, and never falls below the second. A chain that backs off lingers in
#: stiff places, which biases it; the factor is recorded with each draw, as the statistic "brake".
RECOVERY, SMALLEST_BACKOFF = 1.02, 0.05
#: A step of SGHMC must pass a Metropolis test if its relative integration error or its gain in energy exceeds these.
LARGE_ERROR, LARGE_ENERGY_GAIN = 3.0, 3.0
#: Its count of rejections decays by the first factor a step. One that takes it past the second number cuts the step
#: size by the third.
MEMORY, MANY_REJECTIONS, BACKOFF = 0.9, 2.5, 0.7
_BYTE_SD = math.sqrt((256**2 - 1) / 12)


class Walk(NamedTuple):
    """A group of chains, in arrays that the steps change. The first six are (chains, size), the next six (chains,)."""

    position: ndarray
    gradient: ndarray
    earlier_position: ndarray
    earlier_gradient: ndarray
    momentum: ndarray
    step_size: ndarray  # may have one row for all chains
    lp: ndarray
    earlier_lp: ndarray
    backoff: ndarray
    relative_error: ndarray
    divergences: ndarray
    rejections: ndarray
    tolerance: float
    seeds: ndarray  # (steps, chains)
    words: ndarray  # room for a step's random bits
    noise: ndarray  # (size,)
    quantiles: ndarray  # of the normal distribution, or empty for uniform noise


class Kernel(NamedTuple):
    """A transition, as what comes `before` and `after` the gradient. Each takes a `Walk` and a step's number."""

    before: Callable[[Walk, int], None]
    after: Callable[[Walk, int], None]
    normal: bool


def run_compiled(
    kernel: Kernel, state: Any, step_size: Tensor, groups: list[Group], count: int, generator: Generator
) -> Any:
    """Return the state after `count` transitions.

    Each chain gets a seed for each step, so the draws depend neither on the threads nor on `count`.
    """
    seeds = (
        torch.empty((count, len(state.position)), dtype=torch.int64, device="cpu")
        .random_(generator=generator)
        .numpy()
    )
    old = {name: x.numpy() for name, x in (vars(state) | vars(state.info)).items() if name in _CHANGED}
    new, step_sizes, tolerance = (
        {name: np.empty_like(x) for name, x in old.items()},
        step_size.numpy(),
        float(state.tolerance),
    )

    def advance(group: Group) -> None:
        some, density = group
        if not density.scratch:
            size, like = density.position.shape[1], density.position
            density.scratch |= {
                name: np.zeros_like(like) for name in ("earlier_position", "earlier_gradient", "momentum")
            }
            density.scratch |= {name: np.zeros_like(density.values) for name in ("earlier_lp", *_CHANGED[4:])}
            density.scratch |= {"words": np.zeros(size // 4 + 1, np.uint64), "noise": np.zeros_like(like[0])}
        own = density.scratch | {
            "position": density.position,
            "gradient": density.gradient,
            "lp": density.values,
        }
        for name, x in old.items():
            own[name][:] = x[some]
        walk = Walk(
            **own,
            step_size=step_sizes[some if len(step_sizes) > 1 else ...],
            tolerance=tolerance,
            seeds=seeds[:, some].astype(np.uint64, order="C"),
            quantiles=_quantiles()[: None if kernel.normal else 0],
        )
        for t in range(count):
            kernel.before(walk, t)
            density()
            kernel.after(walk, t)
        for name, x in new.items():
            x[some] = own[name]

    share_out(advance, slowest_first(groups))
    found = {name: torch.from_numpy(x) for name, x in new.items()}
    info = type(state.info)(**{name: found.pop(name) for name in vars(state.info)})
    return replace(state, info=info, **found)


_CHANGED = (
    "position",
    "gradient",
    "momentum",
    "lp",
    "backoff",
    "relative_error",
    "divergences",
    "rejections",
)


@cache
def _quantiles() -> ndarray:
    """Return 65,536 equally likely values of a standard normal, scaled so that their variance is exactly 1."""
    values = special.ndtri((np.arange(2**16) + 0.5) / 2**16)
    return (values / values.std()).astype(np.float32)


@in_place
def _random_word(seed: np.uint64, number: int) -> np.uint64:
    """Return a word of the SplitMix64 generator (Steele, Lea and Flood 2014), which needs none of the earlier ones."""
    x = seed + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@in_place
def draw_noise(seed: np.uint64, words: ndarray, quantiles: ndarray, noise: ndarray) -> None:
    """Fill `noise` with numbers of mean 0 and variance 1, from sixteen bits each, or without `quantiles` from eight."""
    for i in range(len(noise) // (4 if len(quantiles) else 8) + 1):
        words[i] = _random_word(seed, i + 1)
    pairs, singles, real = words.view(np.uint16), words.view(np.int8), noise.dtype.type
    if len(quantiles):
        for i in range(len(noise)):
            noise[i] = quantiles[pairs[i]]
    else:
        for i in range(len(noise)):
            noise[i] = (real(singles[i]) + real(0.5)) * real(1 / _BYTE_SD)


@in_place
def _errors(walk: Walk, c: int) -> tuple[float, float]:
    """Set the `relative_error` of the step that chain c has made. Return that, and the leapfrog's gain in energy."""
    position, gradient, earlier, earlier_gradient = (
        walk.position[c],
        walk.gradient[c],
        walk.earlier_position[c],
        walk.earlier_gradient[c],
    )
    step_size, real = walk.step_size[c % len(walk.step_size)], position.dtype.type
    integral = squares = real(0)
    for i in range(len(position)):
        both = gradient[i] + earlier_gradient[i]
        integral += both * (position[i] - earlier[i])
        squares += both * step_size[i] * (step_size[i] * (gradient[i] - earlier_gradient[i]))
    error = walk.lp[c] - walk.earlier_lp[c] - integral / 2
    walk.relative_error[c] = abs(error) / (
        walk.tolerance + 2 * np.finfo(position.dtype).eps * abs(walk.lp[c])
    )
    return walk.relative_error[c], squares * walk.backoff[c] ** 2 / 8 - error


@in_place
def _sghmc_move(friction: float, walk: Walk, t: int) -> None:
    real, noise = walk.noise.dtype.type, walk.noise
    kept, fresh = real(1 - friction), real(math.sqrt(1 - (1 - friction) ** 2))
    for c in range(len(walk.position)):
        position = walk.position[c]
        draw_noise(walk.seeds[t, c], walk.words, walk.quantiles, noise)
        gradient, momentum, step_size = (
            walk.gradient[c],
            walk.momentum[c],
            walk.step_size[c % len(walk.step_size)],
        )
        earlier, earlier_gradient, backoff = (
            walk.earlier_position[c],
            walk.earlier_gradient[c],
            walk.backoff[c],
        )
        for i in range(len(position)):
            here, slope, step = position[i], gradient[i], step_size[i] * backoff
            pushed = momentum[i] + step * slope
            moving = kept * pushed + fresh * noise[i]
            earlier[i], earlier_gradient[i], momentum[i] = here, slope, moving
            position[i] = here + step * (pushed + moving) * real(0.5)
        walk.earlier_lp[c] = walk.lp[c]


@in_place
def _sghmc_test(walk: Walk, t: int) -> None:
    for c in range(len(walk.position)):
        position = walk.position[c]
        relative_error, gain = _errors(walk, c)
        uniform = (np.float64(_random_word(walk.seeds[t, c], 0) >> np.uint64(11)) + 0.5) / 2.0**53
        rejected = not (
            (relative_error <= LARGE_ERROR and gain <= LARGE_ENERGY_GAIN) or math.log(uniform) < -gain
        )
        if rejected:
            for i in range(len(position)):
                position[i], walk.gradient[c, i] = walk.earlier_position[c, i], walk.earlier_gradient[c, i]
                walk.momentum[c, i] = -walk.momentum[c, i]
            walk.lp[c] = walk.earlier_lp[c]
        walk.rejections[c] = MEMORY * walk.rejections[c] + rejected
        backoff = walk.backoff[c] * (
            BACKOFF if rejected and walk.rejections[c] > MANY_REJECTIONS else RECOVERY
        )
        walk.divergences[c] += backoff < SMALLEST_BACKOFF
        walk.backoff[c] = min(max(backoff, SMALLEST_BACKOFF), 1.0)


def sghmc_kernel(friction: float, normal: bool) -> Kernel:
    return Kernel(partial(_sghmc_move, friction), _sghmc_test, normal)


@in_place
def _sgld_move(walk: Walk, t: int) -> None:
    real, noise, clip = walk.noise.dtype.type, walk.noise, walk.noise.dtype.type(GRADIENT_CLIP)
    for c in range(len(walk.position)):
        position = walk.position[c]
        gradient, step_size = walk.gradient[c], walk.step_size[c % len(walk.step_size)]
        peak, steep, backoff = 0.0, False, walk.backoff[c]
        for i in range(len(position)):  # numba vectorises no maximum, so that is found only where it matters
            steep |= not abs(gradient[i] * step_size[i]) <= real(BLOW_UP_GRADIENT)
        for i in range(len(position) if steep else 0):
            scaled = abs(gradient[i] * step_size[i])
            peak = max(peak, np.inf if math.isnan(scaled) else scaled)
        alarm = max(walk.relative_error[c] / BLOW_UP_ERROR, peak * backoff / BLOW_UP_GRADIENT)
        alarm = 2.0 if math.isnan(walk.relative_error[c]) else min(max(alarm, 1.0), 2.0)
        backoff = walk.backoff[c] = real(max(min(backoff * RECOVERY, 1.0) / alarm, SMALLEST_BACKOFF))
        walk.divergences[c] += peak * backoff > GRADIENT_CLIP
        draw_noise(walk.seeds[t, c], walk.words, walk.quantiles, noise)
        earlier, earlier_gradient = walk.earlier_position[c], walk.earlier_gradient[c]
        for i in range(len(position)):
            here, slope, step = position[i], gradient[i], step_size[i] * backoff
            push = real(0) if math.isnan(slope) else min(max(step * slope, -clip), clip)
            earlier[i], earlier_gradient[i], position[i] = (
                here,
                slope,
                here + step * (noise[i] + push * real(0.5)),
            )
        walk.earlier_lp[c] = walk.lp[c]


@in_place
def _sgld_measure(walk: Walk, t: int) -> None:
    for c in range(len(walk.position)):
        _errors(walk, c)


SGLD_KERNEL = Kernel(_sgld_move, _sgld_measure, normal=True)
