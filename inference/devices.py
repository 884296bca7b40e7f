"""Where a fit runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

from pyrogrove.utils.findings import finding, warn

Result = TypeVar("Result")
CPU = torch.device("cpu")
_task: ContextVar[int | None] = ContextVar("task", default=None)


@finding
def gpu_not_used(reason: str) -> str:
    return f"The GPU cannot be used, so this runs on the CPU: {reason} Give device='cpu' to skip the attempt."


@contextmanager
def as_task(number: int) -> Iterator[None]:
    """Meanwhile, use the card whose turn it is for this one of many tasks, so that workers spread over the cards."""
    token = _task.set(number)
    try:
        yield
    finally:
        _task.reset(token)


def check_device(device: str) -> None:
    """Refuse a name that is no device, or a GPU where there is none."""
    if device != "auto" and str(device).split(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda'; got {device!r}.")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("device='cuda' needs a GPU and a CUDA build of torch. Use device='auto' or 'cpu'.")


def resolve_device(device: str, needed: int = 0) -> torch.device:
    """Return the device of a name. "auto" is a GPU that runs a kernel and has `needed` bytes free, or else the CPU."""
    check_device(device)
    if str(device).startswith("cpu") or not torch.cuda.is_available():
        return CPU
    card, task = torch.device("cuda" if device == "auto" else device), _task.get()
    if card.index is None and task is not None and (cards := torch.cuda.device_count()) > 1:
        card = torch.device("cuda", task % cards)
    try:
        _try_out(card, needed)
    except (RuntimeError, MemoryError) as error:
        if device != "auto":
            raise
        warn(gpu_not_used(_first_line(error)))
        return CPU
    return card


def on_device(device: str, needed: int, work: Callable[[torch.device], Result]) -> Result:
    """Return `work` on the device of a name. With "auto", work that fails on a GPU is done again on the CPU.

    No estimate of memory is exact, and another program can fill the card at any time.
    """
    where = resolve_device(device, needed)
    try:
        return work(where)
    except RuntimeError as error:
        if device != "auto" or where.type == "cpu":
            raise
        warn(gpu_not_used(_first_line(error)))
    return work(CPU)


def _try_out(card: torch.device, needed: int) -> None:
    """torch also counts a card that its build has no kernels for, and one with no room for a context."""
    ones = torch.ones(2, 2, device=card)
    (ones @ ones).sum().item()
    if needed > (free := torch.cuda.mem_get_info(card)[0]):
        raise MemoryError(
            f"This needs about {needed / 1e9:.3g} GB on the GPU, and {free / 1e9:.3g} GB are free. Fewer `chains` or "
            "a larger `voxel_mm` need less."
        )


def _first_line(error: Exception) -> str:
    return f"{str(error).partition(chr(10))[0].rstrip('.')}."
