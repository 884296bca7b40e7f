"""Tasks on one thread each, so that results do not depend on the machine's load or on `n_jobs`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from pyrogrove.utils.cores import in_threads, using_cores
from pyrogrove.utils.progress import Progress
from pyrogrove.utils.torch_defaults import torch_defaults

_pools = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch and BLAS on one thread, whose sums have one order, and under torch's defaults. All is restored."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools().limit(limits=1, user_api="blas"), torch_defaults():
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def on_cores(n_jobs: int | None) -> Iterator[None]:
    """Let `in_threads` use the cores that `n_jobs` asks for, with the libraries on one thread in each."""
    with one_thread(), using_cores(n_jobs):
        yield


def is_configured() -> bool:
    """Say whether the user's `joblib.parallel_config` asks for several workers."""
    backend, n_jobs = get_active_backend()
    cluster = type(backend).__name__ == "DaskDistributedBackend"  # which may have one worker so far
    return not backend.nesting_level and (cluster or effective_n_jobs(n_jobs) > 1)


@dataclass(frozen=True)
class Workers:
    """A runner of independent tasks, whose results come in order.

    By default they run in threads, which start at once and suit compiled code. `n_jobs` asks for joblib's processes.
    """

    n_jobs: int | None = None
    progress: bool = False

    def run(self, title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        found = []
        with (
            on_cores(self.n_jobs),
            Progress(title, len(tasks), "task", self.progress, lasting=False) as progress,
        ):
            if self.n_jobs is None and not is_configured():
                results = in_threads(operator.call, tasks)
            else:
                results = run_parallel([delayed(_on_one_thread)(task) for task in tasks], self.n_jobs)
            for result in results:
                found.append(result)
                progress.update()
        return found


def run_parallel(
    calls: Sequence[Any], n_jobs: int | None, return_as: str = "generator", **options: Any
) -> Iterator[Any]:
    """Yield the results of joblib's delayed `calls`. A back end that returns only lists runs them in batches."""
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs, return_as=return_as, **options)(calls)
        return
    with Parallel(n_jobs, **options) as parallel:
        size = effective_n_jobs(parallel.n_jobs)
        for start in range(0, len(calls), size):
            yield from parallel(calls[start : start + size])


def _on_one_thread(task: Callable[[], Any]) -> Any:
    with one_thread():
        return task()
