"""Many fits through joblib: on one core, on several or on a Dask cluster, resuming where a run stopped."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from pyrogrove import __version__
from pyrogrove._cases import Cases
from pyrogrove._storage import read_state, write_state
from pyrogrove.datasets.masking import read_mask
from pyrogrove.datasets.writing import check_writable

Folder = str | os.PathLike[str] | None
Job = Callable[[Any, Cases, Any, Path | None], Any]  # estimator, cases, task, checkpoint file
_ATTEMPTS = 3
_IDLE_SETTINGS = ("n_jobs", "progress", "checkpoint")


def run_name(estimator: Any, *data: Any) -> str:
    """A name for everything that decides a result."""
    settings = {
        name: value for name, value in estimator.get_params(deep=False).items() if name not in _IDLE_SETTINGS
    }
    if settings.get("mask") is not None:  # a file may change under its name
        settings["mask"] = read_mask(settings["mask"])
    return str(joblib.hash((__version__, type(estimator).__name__, settings, data), coerce_mmap=True))


def seeded(estimator: Any, seed: int) -> Any:
    """A copy with `seed` wherever it, or an estimator inside it, has none."""
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def run_jobs(
    job: Job,
    estimator: Any,
    cases: Cases,
    tasks: Sequence[Any],
    *,
    label: str,
    n_jobs: int | None,
    resume: Folder,
) -> tuple[list[Any], tuple[str, ...]]:
    """Each task's result, and a summary of the warnings, which are also given aloud.

    With `resume`, this process writes each result to that folder as it arrives, so workers need no shared
    disk. A result is named after the settings, the data and its task, and is used only by the same run.
    """
    files: list[Path | None] = [None] * len(tasks)
    done: dict[int, Any] = {}
    if resume is not None:
        run = run_name(estimator, cases)
        for index, task in enumerate(tasks):
            files[index] = file = check_writable(Path(resume) / f"{label}-{joblib.hash((run, task))}.nc")
            with suppress(FileNotFoundError, ValueError):  # not yet run, or damaged
                done[index] = read_state(file)
    hidden = None if getattr(estimator, "progress", False) else True  # None: shown on a terminal
    with tqdm(desc=f"{label}s", total=len(tasks), initial=len(done), disable=hidden, unit=label) as bar:
        for attempt in range(1, _ATTEMPTS + 1):
            calls = [
                joblib.delayed(_run)(index, job, estimator, cases, task, files[index])
                for index, task in enumerate(tasks)
                if index not in done
            ]
            try:
                for index, result in _parallel(n_jobs)(calls):
                    if saved := files[index]:
                        write_state(result, saved)
                    done[index] = result
                    bar.update()
                break
            except CancelledError:  # a Dask worker died with the only copy of the data: send it again
                if attempt == _ATTEMPTS:
                    raise
    results, caught = zip(*(done[index] for index in range(len(tasks))), strict=True)
    return list(results), _summarise(caught, label)


def _parallel(n_jobs: int | None) -> joblib.Parallel:
    """A batch queue starts a cluster's workers one by one, and joblib counts them only once.

    Finding one, it would run everything in this process; finding a few, it would leave later ones idle.
    """
    options: dict[str, Any] = {"return_as": "generator_unordered", "batch_size": 1}
    backend = joblib.parallel.get_active_backend()[0]
    if type(backend).__name__ == "DaskDistributedBackend":

        class Growing(type(backend)):  # type: ignore[misc]
            def effective_n_jobs(self, n_jobs: int) -> int:
                return max(2, super().effective_n_jobs(n_jobs))

        patience = backend.wait_for_workers_timeout
        growing = Growing(client=backend.client, wait_for_workers_timeout=patience, **backend.submit_kwargs)
        options |= {"backend": growing, "pre_dispatch": "all"}
    return joblib.Parallel(n_jobs, **options)


def _run(index: int, job: Job, estimator: Any, cases: Cases, task: Any, file: Path | None) -> tuple[int, Any]:
    checkpoint = file.with_suffix(".checkpoint") if file else None
    with warnings.catch_warnings(record=True) as caught, threadpool_limits(1):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        result = job(estimator, cases, task, checkpoint)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return index, (result, [(item.category.__name__, str(item.message)) for item in caught])


def _summarise(caught: Sequence[list[tuple[str, str]]], label: str) -> tuple[str, ...]:
    """One sentence for each kind of warning. Those about convergence differ only in their figures."""
    kinds: dict[str, dict[int, str]] = {}
    for index, messages in enumerate(caught):
        for category, message in messages:
            kinds.setdefault(category if category == "ConvergenceWarning" else message, {})[index] = message
    sentences = []
    for kind, found in kinds.items():
        example = " (figures from the first)" * (len(set(found.values())) > 1)
        sentences.append(f"In {len(found)} of {len(caught)} {label}s{example}: {found[min(found)]}")
        warnings.warn(
            sentences[-1], ConvergenceWarning if kind == "ConvergenceWarning" else UserWarning, stacklevel=4
        )
    return tuple(sentences)
