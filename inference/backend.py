"""The step contract: a state of fixed keys and shapes, a transition that moves it, and a layer around that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from pyrogrove.inference.targets import Target

#: All that a run needs to go on, as tensors whose keys and shapes stay fixed from the first step on. A step returns
#: a new one and changes none in place. "position" (chains, size) is the current draw; the entries named in
#: `Backend.statistics` are (chains,); and on minibatches, "rows" are those that this step's gradients read,
#: each counted "weights" times if the state has that entry.
State = dict[str, Tensor]


class Length(NamedTuple):
    """A run makes `warmup + draws * thin` steps."""

    warmup: int
    draws: int
    thin: int

    @property
    def steps(self) -> int:
        return self.warmup + self.draws * self.thin


class Backend(ABC):
    """A sampler or optimiser. Instances hold settings only, so one can serve many runs.

    A subclass writes `start` and `transition`, and `adapt` if it tunes anything.
    """

    name: ClassVar[str]
    default_length: ClassVar[Length]
    #: The entries of the state that are recorded with each draw. "divergences" is a running count.
    statistics: ClassVar[tuple[str, ...]] = ("lp",)
    markov: ClassVar[bool] = True

    @property
    def replayable(self) -> bool:
        """Internal: whether a step after warm-up is one `transition` that never reads the device."""
        return False

    @abstractmethod
    def start(self, target: Target, position: Tensor, generator: torch.Generator) -> State:
        """The state before the first step."""

    def transition(self, state: State, target: Target, generator: torch.Generator) -> State:
        """Internal: one move. It knows no step number, so it is the same function at every step."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `transition`.")

    def adapt(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        """Internal: step `t` of the warm-up, which may tune the entries that `transition` reads."""
        return self.transition(state, target, generator)

    def jump(self, state: State, target: Target, generator: torch.Generator) -> State:
        """Internal: a move between modes, which the loop offers now and then."""
        return state

    def step(self, state: State, target: Target, t: int, warmup: int, generator: torch.Generator) -> State:
        """Step `t`, counted from 0. The first `warmup` steps tune, and their divergences do not count."""
        state = with_batch(state, target, t, generator)
        if t >= warmup:
            return self.transition(state, target, generator)
        new = self.adapt(state, target, t, warmup, generator)
        return new | {"divergences": state["divergences"]} if "divergences" in state else new


def with_batch(state: State, target: Target, t: int, generator: torch.Generator) -> State:
    """The state with the "rows" of step `t`, if there are minibatches. Each pass splits the rows anew."""
    if not target.minibatched:
        return state
    part = t % (target.rows // target.batch_size)
    order = state["order"] if part else torch.randperm(target.rows, generator=generator, device=target.device)
    batch = {"order": order, "rows": order[part * target.batch_size : (part + 1) * target.batch_size]}
    if "chance" in state:
        # Systematic sampling: a comb with teeth one apart, over the rows' chances laid end to end.
        offset = torch.rand((), generator=generator, dtype=torch.float64, device=target.device)
        teeth = torch.arange(target.batch_size, device=target.device) + offset
        places = torch.searchsorted(state["chance"][order].cumsum(0), teeth).clamp(max=target.rows - 1)
        rows = torch.where(state["uneven"], order[places].sort().values, batch["rows"])
        weights = torch.where(state["uneven"], 1 / state["chance"][rows], target.rows / target.batch_size)
        batch |= {"rows": rows, "weights": weights.to(target.dtype)}
    return state | batch


def gradient_at(position: Tensor, state: State, target: Target) -> tuple[Tensor, Tensor]:
    """The log density and its gradient at any position, on the state's rows."""
    weights = [state["weights"]] if "weights" in state else []
    return target.value_and_gradient(position, state.get("rows"), *weights)


def evaluated(state: State, target: Target) -> State:
    """The state with the "lp" and "gradient" of its position and rows."""
    lp, gradient = gradient_at(state["position"], state, target)
    return state | {"lp": lp, "gradient": gradient}


@contextmanager
def seeded_by(generator: torch.Generator) -> Iterator[None]:
    """Lend `generator`'s randomness to Pyro, which draws from the global one, and put that back after."""
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    on_gpu = generator.device.type == "cuda"
    elsewhere = torch.get_default_device().type not in (
        "cpu",
        generator.device.type,
    )  # Pyro makes tensors there
    with (
        torch.random.fork_rng(devices=[generator.device] if on_gpu else []),
        generator.device if elsewhere else nullcontext(),
    ):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(generator.device):
                torch.cuda.manual_seed(seed)
        yield
