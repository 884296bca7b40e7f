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
from pyrogrove.analysis import sentences
from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.images.masking import read_mask
from pyrogrove.datasets.writing import check_writable
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.validation.cases import Cases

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
    if isinstance(family := settings.get("family"), Likelihood):  # and so may a class
        settings["family"] = repr(family), family.probe()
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
) -> tuple[list[Any], tuple[Finding, ...]]:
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
        growing.data_futures = backend.data_futures  # what the user's `scatter=` has sent already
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
    return index, (result, [_recorded(item) for item in caught])


def _recorded(warning: warnings.WarningMessage) -> tuple[bool, Finding]:
    """Whether a warning is about convergence, and its finding. Another library's has its class as its kind."""
    said = next(iter(getattr(warning.message, "args", ())), None)
    found = said if isinstance(said, Finding) else Finding(str(warning.message), warning.category.__name__)
    return issubclass(warning.category, ConvergenceWarning), found


def _summarise(caught: Sequence[list[tuple[bool, Finding]]], label: str) -> tuple[Finding, ...]:
    """One finding for each that the fits gave. Those about convergence count as one, whatever their figures."""
    groups: dict[Finding | None, dict[int, Finding]] = {}
    for index, findings in enumerate(caught):
        for convergence, found in findings:
            groups.setdefault(None if convergence else found, {})[index] = found
    summary = []
    for key, group in groups.items():
        alike = len(set(group.values())) == 1
        summary.append(sentences.in_several_fits(group[min(group)], len(group), len(caught), label, alike))
        warnings.warn(summary[-1], ConvergenceWarning if key is None else UserWarning, stacklevel=4)
    return tuple(summary)
