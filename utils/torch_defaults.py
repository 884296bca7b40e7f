"""torch's own defaults for the length of a task, whatever the caller's program has made of them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from pyro.distributions import validation_enabled


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Make new tensors float32 and on the CPU, record gradients, and cast nothing to half precision."""
    with ExitStack() as stack:
        if torch.get_default_device().type != "cpu":  # a device's context slows every operation
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:  # threads share it
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))  # which also ends `no_grad`
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


class _Unvalidated:
    """A block in which distributions do not check their arguments.

    That switch is the whole process's, so it is restored by the last thread to leave, and not by each.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore.enter_context(validation_enabled(False))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


unvalidated = _Unvalidated()
