"""How many cores a task may use, and the threads that use them. No result depends on either."""

import multiprocessing
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")
_LIMITS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "OMP_NUM_THREADS")
#: Each thread holds a block of images or of draws, and more than these would only wait for Python's global lock.
_MOST_THREADS = 8
_threads: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("threads", default=None)


def allowed_cores() -> int:
    """Return the cores that the affinity mask, cgroups, SLURM and OMP_NUM_THREADS all allow.

    A worker process or thread, as of joblib, Dask or a scikit-learn search, gets one: its siblings have the others.
    """
    if multiprocessing.parent_process() or threading.current_thread() is not threading.main_thread():
        return 1
    limits = [os.environ.get(name, "").split(",")[0].strip() for name in _LIMITS]
    return min(
        joblib.cpu_count(), *(int(x) if x.isdecimal() and int(x) else joblib.cpu_count() for x in limits)
    )


def cores_for(n_jobs: int | None) -> int:
    """Return the cores that `n_jobs` asks for. None and -1 are all that are allowed, and -2 is one fewer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs and n_jobs > 0 else max(1, allowed_cores() + 1 + (n_jobs or -1))


@contextmanager
def using_cores(n_jobs: int | None) -> Iterator[None]:
    """Give `in_threads` so many threads meanwhile. They start when they are needed, and end with the block."""
    count = min(cores_for(n_jobs), _MOST_THREADS)
    # Libraries change the warning filters for a moment, and threads that overlap would leave them changed.
    filters = warnings.catch_warnings() if count > 1 else nullcontext()
    with filters, ThreadPoolExecutor(count, "pyrogrove") as pool:
        token = _threads.set((pool, count) if count > 1 else None)
        try:
            yield
        finally:
            _threads.reset(token)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` in order, from the threads of `using_cores`, which stay only a few items ahead."""
    if (threads := _threads.get()) is None or (isinstance(items, Sized) and len(items) < 2):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads[0].submit(work, item))
            if len(pending) > threads[1] + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:  # after an error, no thread goes on writing to the caller's arrays
        wait([future for future in pending if not future.cancel()])


def share_out(work: Callable[[Item], None], items: Sequence[Item]) -> None:
    """Do short pieces of `work` side by side. The calling thread takes its share, since waking a core is slow."""
    pool, count = _threads.get() or (None, 1)
    left = iter(items)

    def take() -> None:
        for item in left:
            work(item)

    helpers = [pool.submit(take) for _ in range(min(count, len(items)) - 1)] if pool else []
    try:
        take()
    finally:
        wait(started := [future for future in helpers if not future.cancel()])
    for future in started:
        future.result()
