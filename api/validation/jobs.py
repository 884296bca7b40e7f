"""Many fits through joblib: on one core, on several or on a Dask cluster, resuming where a run stopped."""

import os
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from pyrogrove import __version__
from pyrogrove.analysis import messages
from pyrogrove.datasets.images.masking import read_mask
from pyrogrove.datasets.images.meshes import read_mesh
from pyrogrove.datasets.images.sources import ImageStack
from pyrogrove.datasets.layers import each_image
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.utils.findings import Finding, finding
from pyrogrove.utils.workers import as_they_finish
from pyrogrove.utils.writing import check_writable
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.working import Job, work_through

Folder = str | os.PathLike[str] | None
_ATTEMPTS = 3
_IDLE_SETTINGS = ("n_jobs", "progress", "checkpoint")


def run_name(estimator: Any, *data: Any) -> str:
    """A name for everything that decides a result."""
    settings = {
        name: value for name, value in estimator.get_params(deep=False).items() if name not in _IDLE_SETTINGS
    }
    if settings.get("mask") is not None:  # a file may change under its name
        settings["mask"] = read_mask(settings["mask"], settings.get("mesh") is not None or _on_mesh(data))
    if settings.get("mesh") is not None:
        settings["mesh"] = read_mesh(settings["mesh"])
    if isinstance(family := settings.get("family"), Likelihood):  # and so may a class
        settings["family"] = repr(family), family.probe()
    return str(joblib.hash((__version__, type(estimator).__name__, settings, data), coerce_mmap=True))


def _on_mesh(data: Sequence[Any]) -> bool:
    stacks = (stack for part in data if isinstance(part, Cases) for stack in each_image(part.X))
    return any(isinstance(stack, ImageStack) and stack.grid.surface is not None for stack in stacks)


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
            left = [(index, task, files[index]) for index, task in enumerate(tasks) if index not in done]
            calls = [joblib.delayed(work_through)(job, estimator, cases, [one]) for one in left]
            try:
                for index, result in chain.from_iterable(as_they_finish(calls, n_jobs, **_options())):
                    if saved := files[index]:
                        _keep(result, saved)
                    done[index] = result
                    bar.update()
                break
            except CancelledError:  # a Dask worker died with the only copy of the data: send it again
                if attempt == _ATTEMPTS:
                    raise
    results, caught = zip(*(done[index] for index in range(len(tasks))), strict=True)
    return list(results), _summarise(caught, label)


@finding
def unwritten_result(folder: str, cause: str) -> str:
    return (
        f"Could not write a result in {folder} ({cause}). The run goes on, but would repeat that fit if it were "
        "resumed. Make room there, or give `resume` another folder."
    )


def _keep(result: Any, file: Path) -> None:
    try:
        write_state(result, file)
    except OSError as error:
        cause = getattr(error.__cause__, "strerror", None) or str(error)
        warnings.warn(unwritten_result(str(file.parent), cause), stacklevel=2)


def _dask_backend() -> Any:
    backend = joblib.parallel.get_active_backend()[0]
    return backend if type(backend).__name__ == "DaskDistributedBackend" else None


def _options() -> dict[str, Any]:
    """A batch queue starts a cluster's workers one by one, and joblib counts them only once.

    Finding one, it would run everything in this process; finding a few, it would leave later ones idle.
    """
    options: dict[str, Any] = {"return_as": "generator_unordered", "batch_size": 1}
    if (backend := _dask_backend()) is not None:

        class Growing(type(backend)):  # type: ignore[misc]
            def effective_n_jobs(self, n_jobs: int) -> int:
                return max(2, super().effective_n_jobs(n_jobs))

        patience = backend.wait_for_workers_timeout
        growing = Growing(client=backend.client, wait_for_workers_timeout=patience, **backend.submit_kwargs)
        growing.data_futures = backend.data_futures  # what the user's `scatter=` has sent already
        options |= {"backend": growing, "pre_dispatch": "all"}
    return options


def _summarise(caught: Sequence[list[tuple[bool, Finding]]], label: str) -> tuple[Finding, ...]:
    """One finding for each that the fits gave. Those about convergence count as one, whatever their figures."""
    groups: dict[Finding | None, dict[int, Finding]] = {}
    for index, findings in enumerate(caught):
        for convergence, found in findings:
            groups.setdefault(None if convergence else found, {})[index] = found
    summary = []
    for key, group in groups.items():
        alike = len(set(group.values())) == 1
        summary.append(messages.in_several_fits(group[min(group)], len(group), len(caught), label, alike))
        warnings.warn(summary[-1], ConvergenceWarning if key is None else UserWarning, stacklevel=4)
    return tuple(summary)
