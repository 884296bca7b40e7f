"""What torch's distributions lack: some distribution functions, explicit generators, and mixtures' quantiles."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, distributions

_HALVINGS, _DOUBLINGS = 34, 64
_SIMULATED = 40_000  # outcomes for a row, which put a normal's 5% point within about 0.01 deviations


@singledispatch
def cdf(distribution: distributions.Distribution, y: Tensor) -> Tensor:
    """The probability of at most y, or NotImplementedError."""
    return distribution.cdf(y)


@cdf.register
def _(distribution: distributions.Poisson, y: Tensor) -> Tensor:
    return torch.from_numpy(special.pdtr(y.numpy(), distribution.rate.numpy()))


@singledispatch
def simulate(distribution: distributions.Distribution, rng: np.random.Generator) -> np.ndarray:
    """One outcome for each member of the batch."""
    return _sample(distribution, (), int(rng.integers(2**62)))


@simulate.register
def _(distribution: distributions.Normal, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(distribution.loc.numpy(), distribution.scale.numpy())


@simulate.register
def _(distribution: distributions.Poisson, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(distribution.rate.clamp(max=1e15).numpy())  # a prior draw can exceed what numpy takes


@simulate.register
def _(distribution: distributions.Bernoulli, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(distribution.batch_shape) > 1 - distribution.probs.numpy()).astype(int)


@simulate.register
def _(distribution: distributions.Categorical, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((*distribution.batch_shape, 1)) > distribution.probs.numpy().cumsum(-1)[..., :-1]).sum(
        -1
    )


def _sample(distribution: distributions.Distribution, shape: tuple[int, ...], seed: int) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):  # torch's distributions draw from the global generator
        torch.default_generator.manual_seed(seed)
        return distribution.sample(torch.Size(shape)).numpy()


def solved_quantiles(
    each_cdf: Callable[[Tensor], Tensor], centre: Tensor, support: Any, levels: tuple[float, ...]
) -> np.ndarray:
    """For every row at once, the least y at which the draws' mean `each_cdf` reaches each level: (rows, levels).

    The search starts from the draws' `centre` (draws, rows), and a row's result does not depend on the others.
    """
    least, most = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    least, most = float(torch.as_tensor(least).min()), float(torch.as_tensor(most).max())
    whole: Callable[[Tensor], Tensor] = torch.floor if support.is_discrete else torch.clone

    def below(y: Tensor, level: float) -> Tensor:
        return each_cdf(whole(y)).mean(0) < level

    found = []
    for level in levels:
        low = high = centre.median(0).values.clamp(least, most)
        for doubling in range(_DOUBLINGS):
            raise_top, lower_bottom = below(high, level) & (high < most), ~below(low, level) & (low > least)
            if not (raise_top | lower_bottom).any():
                break
            high = (high + raise_top * 2.0**doubling).clamp(max=most)
            low = (low - lower_bottom * 2.0**doubling).clamp(min=least)
        for _ in range(_HALVINGS):
            short = below(middle := (low + high) / 2, level)
            low, high = torch.where(short, middle, low), torch.where(short, high, middle)
        found.append(whole(high).numpy())
    return np.stack(found, axis=1)


def simulated_quantiles(row: distributions.Distribution, levels: tuple[float, ...]) -> np.ndarray:
    """Of one row's mixture over the draws. Every row has the same seed, so its result is its own."""
    outcomes = _sample(row, (math.ceil(_SIMULATED / row.batch_shape.numel()),), seed=0)
    return np.quantile(outcomes, levels, method="inverted_cdf").astype(float)
