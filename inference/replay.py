"""Many transitions in one call: on a GPU as a CUDA graph, which takes one launch a step in place of hundreds."""

from collections.abc import Callable
from typing import Any

import torch

from pyrogrove.inference.backend import Backend
from pyrogrove.inference.state import flatten, unflatten
from pyrogrove.inference.targets import Target
from pyrogrove.utils.findings import warn

#: `replay(state, count)` is the state after so many transitions.
Replay = Callable[[Any, int], Any]
_WARM_UP_CALLS = 3


def replay_of(backend: Backend, target: Target, state: Any, generator: torch.Generator) -> Replay | None:
    """Record a transition, or return None where steps have to be launched one by one."""
    if target.minibatched or not (backend.replayable and target.replayable):
        return None
    if target.device.type != "cuda":
        return lambda state, count: backend.transitions(state, target, count, generator)
    try:
        return record(backend, target, state, generator)
    except RuntimeError as error:  # a user's model or likelihood may copy values to the host
        warn(
            f"This model's steps cannot be replayed as a CUDA graph, so they are slower: {error}",
            RuntimeWarning,
        )
        return None


def record(backend: Backend, target: Target, state: Any, generator: torch.Generator) -> Replay:
    """Record a transition that overwrites fixed buffers, because a graph always works on the same memory."""
    buffers = {name: x.clone() for name, x in flatten(state).items()}
    own = torch.Generator(target.device)  # a capture that fails can leave its generator unusable

    def transition() -> None:
        new = backend.transition(unflatten(backend.state_type, buffers), target, own)
        for name, x in flatten(new).items():
            if x is not buffers[name]:
                buffers[name].copy_(x)

    def replay(state: Any, count: int) -> Any:
        for name, x in flatten(state).items():
            buffers[name].copy_(x)
        own.set_state(generator.get_state())
        for _ in range(count):
            graph()
        generator.set_state(own.get_state())
        return unflatten(backend.state_type, {name: x.clone() for name, x in buffers.items()})

    graph = _capture(transition, own)
    return replay


def _capture(function: Callable[[], None], generator: torch.Generator) -> Callable[[], None]:
    """Make a CUDA graph. The first calls let libraries allocate their workspaces, which they cannot do in a graph."""
    with torch.cuda.device(generator.device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # later versions find the generator by themselves
            graph.register_generator_state(generator)
        # If the capture fails, only the outer context restores the stream.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            function()
    return graph.replay
