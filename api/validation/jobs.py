"""Run many fits through joblib: on one core, on several or on a Dask cluster, resuming where a run stopped."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from pyrogrove import __version__
from pyrogrove.datasets.images.meshes import read_mesh
from pyrogrove.datasets.maskers.stacks import mask_contents
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.utils.findings import Finding, finding_of, warn
from pyrogrove.utils.workers import run_parallel
from pyrogrove.utils.writing import check_writable
from pyrogrove.validation.cases import Cases

Folder = str | os.PathLike[str] | None
_ATTEMPTS = 3
_SETTINGS_WITHOUT_EFFECT = ("n_jobs", "progress", "checkpoint")


@dataclass
class Fitter:
    """The `fit` that a job calls: `fit(cases)` returns a fitted copy of the estimator."""

    estimator: Any
    checkpoint: Path | None

    def __call__(self, cases: Cases, **settings: Any) -> Any:
        # Many copies may run at once, so each shows no progress bar and uses one core.
        settings |= {"progress": False, "n_jobs": 1, "checkpoint": self.checkpoint}
        self.checkpoint = None  # a task has one checkpoint file, which belongs to its first fit
        if cases.checked:
            settings["allow_odd_rows"] = True
        known = settings.keys() & self.estimator.get_params(deep=False)
        model = clone(self.estimator).set_params(**{name: settings[name] for name in known})
        return model.fit(cases.X, cases.target, **cases.keywords)


def run_name(estimator: Any, cases: Cases, *more: Any) -> str:
    """Return a hash of everything that decides a result. Files and classes count by content, as they may be edited."""
    settings = estimator.get_params(deep=False)
    settings = {name: value for name, value in settings.items() if name not in _SETTINGS_WITHOUT_EFFECT}
    if cases.images and estimator.mask is not None:
        settings["mask"] = mask_contents(cases.X, estimator.mask)
    if cases.images and estimator.mesh is not None:
        settings["mesh"] = read_mesh(estimator.mesh)
    if isinstance(family := settings.get("family"), Likelihood):
        settings["family"] = repr(family), family.probe()
    return str(joblib.hash((__version__, type(estimator).__name__, settings, cases, more), coerce_mmap=True))


def seeded(estimator: Any, seed: int) -> Any:
    """Return a copy that has `seed` wherever the estimator, or one inside it, has no seed of its own."""
    settings = estimator.get_params()
    unseeded = [name for name in settings if name.endswith("random_state") and settings[name] is None]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def run_jobs(
    job: Callable[..., Any],
    estimator: Any,
    cases: Cases,
    tasks: Sequence[tuple],
    label: str,
    n_jobs: int | None,
    resume: Folder,
) -> tuple[list[Any], tuple[Finding, ...]]:
    """Return `job(fit, cases, *task)` for each task, and a summary of their warnings, which is also issued.

    With `resume`, this process writes each result to that folder as it arrives, so workers need no shared
    disk. A result's file is named after the settings, the data and its task, so only the same run uses it.
    """
    files: dict[int, Path] = {}
    done: dict[int, Any] = {}
    if resume is not None:
        run = run_name(estimator, cases)
        for index, task in enumerate(tasks):
            files[index] = check_writable(Path(resume) / f"{label}-{joblib.hash((run, task))}.nc")
            with suppress(FileNotFoundError, ValueError):  # the task has not run yet, or its file is damaged
                done[index] = read_state(files[index])
    hidden = None if getattr(estimator, "progress", False) else True  # None shows the bar on a terminal only
    with tqdm(desc=f"{label}s", total=len(tasks), initial=len(done), disable=hidden, unit=label) as bar:
        for attempt in range(1, _ATTEMPTS + 1):
            calls = [
                joblib.delayed(_run_task)(job, estimator, cases, task, index, files.get(index))
                for index, task in enumerate(tasks)
                if index not in done
            ]
            try:
                for index, result in run_parallel(calls, n_jobs, **_parallel_options()):
                    if index in files:
                        _save_result(result, files[index])
                    done[index] = result
                    bar.update()
                break
            except CancelledError:  # a Dask worker died with the only copy of the data, so send them again
                if attempt == _ATTEMPTS:
                    raise
    results, caught = zip(*(done[index] for index in range(len(tasks))), strict=True)
    return list(results), _summarise_warnings(caught, label)


def _run_task(job: Any, estimator: Any, cases: Cases, task: tuple, index: int, file: Path | None) -> tuple:
    """Run one task in a worker, and return its `index` with its result and its warnings.

    Each warning is a pair: whether it is about convergence, and its finding. Warnings about single rows are
    dropped, because `Cases.prepare` has issued them for the whole data set.
    """
    checkpoint = file and file.with_suffix(".checkpoint")
    with threadpool_limits(1), warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)
        result = job(Fitter(estimator, checkpoint), cases, *task)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    found = [(issubclass(warning.category, ConvergenceWarning), finding_of(warning)) for warning in caught]
    return index, (result, [pair for pair in found if pair[1].kind not in ABOUT_ROWS])


def _save_result(result: Any, file: Path) -> None:
    try:
        write_state(result, file)
    except OSError as error:
        cause = getattr(error.__cause__, "strerror", None) or str(error)
        text = (
            f"Could not write a result in {file.parent} ({cause}). The run goes on, but would repeat that fit if it "
            "were resumed. Make room there, or give `resume` another folder."
        )
        warn(Finding(text, "unwritten_result", {"folder": str(file.parent), "cause": cause}))


def _parallel_options() -> dict[str, Any]:
    """Return the arguments of `joblib.Parallel`, which on Dask allow for workers that join later.

    A batch queue starts a cluster's workers one by one, and joblib counts them only once. If it found one worker,
    it would run everything in this process, and if it found a few, it would leave the later ones idle.
    """
    options: dict[str, Any] = {"return_as": "generator_unordered", "batch_size": 1}
    backend = joblib.parallel.get_active_backend()[0]
    if type(backend).__name__ != "DaskDistributedBackend":
        return options

    class Growing(type(backend)):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            return max(2, super().effective_n_jobs(n_jobs))

    timeout = backend.wait_for_workers_timeout
    growing = Growing(client=backend.client, wait_for_workers_timeout=timeout, **backend.submit_kwargs)
    growing.data_futures = backend.data_futures  # the data that the user's `scatter=` has sent already
    return options | {"backend": growing, "pre_dispatch": "all"}


def _summarise_warnings(caught: Sequence[list[tuple[bool, Finding]]], label: str) -> tuple[Finding, ...]:
    """Issue each distinct warning once, with the number of tasks that gave it. All convergence warnings are one."""
    groups: dict[Finding | None, dict[int, Finding]] = {}
    for index, findings in enumerate(caught):
        for convergence, found in findings:
            groups.setdefault(None if convergence else found, {})[index] = found
    summary = []
    for key, group in groups.items():
        first, alike = group[min(group)], len(set(group.values())) == 1
        note = "" if alike else " (the numbers are from the first)"
        text = f"In {len(group)} of {len(caught)} {label}s{note}: {first}"
        facts = {"first": first, "count": len(group), "fits": len(caught), "label": label, "alike": alike}
        summary.append(Finding(text, "in_several_fits", facts))
        warn(summary[-1], ConvergenceWarning if key is None else UserWarning)
    return tuple(summary)
