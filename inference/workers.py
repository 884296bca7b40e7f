"""Tasks on one thread each, so that results do not depend on the machine's load or on `n_jobs`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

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


@dataclass(frozen=True)
class Workers:
    """Runs independent tasks through joblib, each on one thread, and returns their results in order."""

    n_jobs: int | None = None
    progress: bool = False

    def run(self, title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        results = Parallel(self.n_jobs, return_as="generator")(
            delayed(_on_one_thread)(task) for task in tasks
        )
        return list(tqdm(results, title, len(tasks), leave=False, disable=None) if self.progress else results)


def _on_one_thread(task: Callable[[], Any]) -> Any:
    with one_thread():
        return task()
