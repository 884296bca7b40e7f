"""Transitions replayed as a CUDA graph: one launch a step in place of hundreds, and no read by the host."""

import warnings
from collections.abc import Callable

import torch

from pyrogrove.inference.backend import Backend, State
from pyrogrove.inference.targets import Target

#: Takes a function and the generator that it draws from, and gives what repeats its work on the same memory.
Capture = Callable[[Callable[[], None], torch.Generator], Callable[[], None]]
_REHEARSALS = 3


def capture_on_gpu(work: Callable[[], None], generator: torch.Generator) -> Callable[[], None]:
    """A `Capture`. The rehearsals let the libraries take their workspaces, which they cannot do in a graph."""
    with torch.cuda.device(generator.device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_REHEARSALS):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            work()
    return graph.replay


class Replay:
    """`replay(state, count)` is the state after so many transitions."""

    def __init__(
        self, backend: Backend, target: Target, state: State, generator: torch.Generator, capture: Capture
    ) -> None:
        self._held = held = {name: x.clone() for name, x in state.items()}

        def work() -> None:
            new = backend.transition(held, target, generator)
            for name, x in new.items():
                if x is not held[name]:
                    held[name].copy_(x)

        before = generator.get_state()
        try:
            self._again = capture(work, generator)
        finally:
            generator.set_state(before)

    def __call__(self, state: State, count: int) -> State:
        for name, x in self._held.items():
            x.copy_(state[name])
        for _ in range(count):
            self._again()
        return {name: x.clone() for name, x in self._held.items()}


def replay_of(backend: Backend, target: Target, state: State, generator: torch.Generator) -> Replay | None:
    """None where steps have to be launched one by one."""
    if target.device.type != "cuda" or target.minibatched or not (backend.replayable and target.replayable):
        return None
    try:
        return Replay(backend, target, state, generator, capture_on_gpu)
    except RuntimeError as error:  # a user's model or likelihood may read the device
        warnings.warn(
            f"This model's steps cannot be replayed as a CUDA graph, so they are slower: {error}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
