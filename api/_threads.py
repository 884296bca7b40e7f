"""A fixed thread count for the length of a task, so that results do not depend on the machine's load."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch and BLAS on one thread, whose sums have one order, and restore the counts afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
