"""The contract that every sampler and optimiser keeps: a state, and a transition that moves it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Generator, Tensor

from pyrogrove.inference.state import entries
from pyrogrove.inference.targets import Target


class Length(NamedTuple):
    """The length of a run, which makes `warmup + draws * thin` steps."""

    warmup: int
    draws: int
    thin: int

    @property
    def steps(self) -> int:
        return self.warmup + self.draws * self.thin


class Backend(ABC):
    """A sampler or optimiser. An instance holds only settings, so it can serve many runs.

    A subclass writes `start` and `transition`, and also `adapt` if it tunes anything during warm-up.

    Attributes
    ----------
    name : str
        The name that progress bars and reports show.
    default_length : Length
        The warm-up, draws and thinning of a run for which the user gives none.
    most_steps : int
        The steps after which an image fit without given counts stops waiting for convergence.
    state_type : type
        The class of the state: a subclass of `State`, or `dict` for a dictionary of tensors with "position" among them.
    statistics : tuple of str
        The tensors of the state, each (chains,), that are recorded with every draw. One that is named "divergences" is
        a running count, which the loop sets to zero when warm-up ends.
    markov : bool
        False if the draws come from an approximation rather than from Markov chains.
    """

    name: ClassVar[str]
    default_length: ClassVar[Length]
    most_steps: ClassVar[int] = 120_000
    state_type: ClassVar[type] = dict
    statistics: ClassVar[tuple[str, ...]] = ("lp",)
    markov: ClassVar[bool] = True

    @property
    def replayable(self) -> bool:
        """Internal: whether a step after warm-up is one `transition` that copies nothing to the host."""
        return False

    @abstractmethod
    def start(self, target: Target, position: Tensor, generator: Generator) -> Any:
        """Internal: return the state before the first step."""

    def transition(self, state: Any, target: Target, generator: Generator) -> Any:
        """Internal: make one move. It gets no step number, so it is the same function at every step."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `transition`.")

    def transitions(self, state: Any, target: Target, count: int, generator: Generator) -> Any:
        """Internal: make `count` transitions. The loop calls this only if the back end is `replayable`."""
        for _ in range(count):
            state = self.transition(state, target, generator)
        return state

    def adapt(self, state: Any, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        """Internal: make step `t` of the warm-up, which may tune what `transition` reads."""
        return self.transition(state, target, generator)

    def jump(self, state: Any, target: Target, generator: Generator) -> Any:
        """Internal: try a move between modes. The loop offers one now and then."""
        return state

    def step(self, state: Any, target: Target, t: int, warmup: int, generator: Generator) -> Any:
        """Internal: make step `t`, counted from 0, on a new minibatch if there are minibatches."""
        state = self.next_batch(state, target, t, generator)
        if t < warmup:
            return self.adapt(state, target, t, warmup, generator)
        return self.transition(state, target, generator)

    def next_batch(self, state: Any, target: Target, t: int, generator: Generator) -> Any:
        """Internal: return the state with the `rows` of step `t`. Each pass through the data shuffles them anew."""
        if not target.minibatched:
            return state
        known, part = entries(state), t % (target.rows // target.batch_size)
        if part == 0:
            known = known | {"order": torch.randperm(target.rows, generator=generator, device=target.device)}
        rows = known["order"][part * target.batch_size : (part + 1) * target.batch_size]
        return type(state)(**known | {"rows": rows})


def evaluated(state: Any, target: Target, **changes: Tensor) -> Any:
    """Return the state with any `changes`, and with the log density and gradient at its position, on its rows."""
    new = entries(state) | changes
    weights = [] if new.get("weights") is None else [new["weights"]]  # a target of one's own may take none
    new["lp"], new["gradient"] = target.value_and_gradient(new["position"], new.get("rows"), *weights)
    return type(state)(**new)


def unevaluated(position: Tensor) -> dict[str, Any]:
    """Return the fields of a first `State`, with zeros for the log density and its gradient."""
    return {
        "position": position,
        "lp": position.new_zeros(len(position)),
        "gradient": torch.zeros_like(position),
    }


@contextmanager
def seeded_by(generator: Generator) -> Iterator[None]:
    """Seed torch's global generator, which Pyro draws from, with `generator`, and restore it afterwards."""
    device = generator.device
    seed = int(torch.randint(2**62, (), generator=generator, device=device))
    gpus = [device] if device.type == "cuda" else []
    # Pyro makes its tensors on the default device, which the user's program may have changed.
    elsewhere = torch.get_default_device().type not in ("cpu", device.type)
    with torch.random.fork_rng(devices=gpus), device if elsewhere else nullcontext():
        torch.default_generator.manual_seed(seed)
        if gpus:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
