"""A back end is a step: state in, state out, with an explicit generator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pyrogrove.inference.targets import Target

#: All that a run needs to go on, as tensors. A step returns a new one and changes none in place.
#: "position" (chains, size) is the current draw; entries named in `Backend.statistics` are (chains,).
State = dict[str, Tensor]


class Length(NamedTuple):
    """A run makes `warmup + draws * thin` steps."""

    warmup: int
    draws: int
    thin: int


class Backend(ABC):
    """A sampler or optimiser. Instances hold settings only, so one can serve many runs."""

    name: ClassVar[str]
    default_length: ClassVar[Length]
    #: The entries of the state that are recorded with each draw. "divergences" is a running count.
    statistics: ClassVar[tuple[str, ...]] = ("lp",)
    markov: ClassVar[bool] = True

    @abstractmethod
    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        """The state before the first step."""

    @abstractmethod
    def step(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        """Step `t`, counted from 0. The first `warmup` steps tune."""


def next_batch(
    state: State, target: Target, t: int, generator: torch.Generator
) -> tuple[Tensor | None, State]:
    """The rows of step `t`, and the state's entry for their order. Each pass splits the rows anew."""
    if not target.minibatched:
        return None, {}
    part = t % (target.rows // target.batch_size)
    order = state["order"] if part else torch.randperm(target.rows, generator=generator, device=target.device)
    return order[part * target.batch_size : (part + 1) * target.batch_size], {"order": order}


@contextmanager
def seeded_by(generator: torch.Generator) -> Iterator[None]:
    """Lend `generator`'s randomness to Pyro, which draws from the global one, and put that back after."""
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    on_gpu = generator.device.type == "cuda"
    with torch.random.fork_rng(devices=[generator.device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(generator.device):
                torch.cuda.manual_seed(seed)
        yield


def require_positive(settings: object, *names: str) -> None:
    """Refuse a setting that is given and not a positive number."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number; got {value!r}.")


def check_counts(least: int, **values: Any) -> None:
    """Refuse any setting that is not a whole number of at least `least`."""
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
