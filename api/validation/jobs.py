"""Run many fits through joblib: on one core, on several or on a Dask cluster, resuming where a run stopped."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from pyrogrove import __version__
from pyrogrove.datasets.images.meshes import read_mesh
from pyrogrove.datasets.layers import named_images
from pyrogrove.datasets.maskers.stacks import mask_contents
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.fitting.images import Goal
from pyrogrove.inference.devices import as_task
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.storage.container import read_state, write_state
from pyrogrove.utils.cores import cores_for
from pyrogrove.utils.findings import Finding, finding_of, warn
from pyrogrove.utils.memory import available_memory
from pyrogrove.utils.progress import Progress
from pyrogrove.utils.workers import is_configured, run_parallel
from pyrogrove.utils.writing import check_writable
from pyrogrove.validation.cases import Cases

Folder = str | os.PathLike[str] | None
_ATTEMPTS = 3
#: A process takes several seconds to start, so tasks go to processes only if they would take this many seconds here.
_WORTH_PROCESSES = 60.0
#: A process holds about this much beside its data, of which a fit makes about so many copies.
_PROCESS_BYTES, _COPIES = 2**30, 4
_SETTINGS_WITHOUT_EFFECT = ("n_jobs", "progress", "checkpoint")


@dataclass
class Fitter:
    """The `fit` that a job calls: `fit(cases)` returns a fitted copy of the estimator."""

    estimator: Any
    checkpoint: Path | None
    alone: bool

    def __call__(self, cases: Cases, goal: Goal | None = None, **settings: Any) -> Any:
        """An image model's chains stop when their `goal` has settled."""
        # A fit that runs beside others gets one core. So does another library's, whose results may depend on it.
        n_jobs = _own_jobs(self.estimator, 1) if self.alone else 1
        settings |= {"progress": False, "n_jobs": n_jobs, "checkpoint": self.checkpoint}
        self.checkpoint = None  # a task has one checkpoint file, which belongs to its first fit
        if cases.checked:
            settings["allow_odd_rows"] = True
        known = settings.keys() & self.estimator.get_params(deep=False)
        model = clone(self.estimator).set_params(**{name: settings[name] for name in known})
        if cases.images:
            model._goal = goal
        return model.fit(cases.X, cases.target, **cases.keywords)


def _own_jobs(estimator: Any, for_others: int | None) -> int | None:
    return getattr(estimator, "n_jobs", None) if isinstance(estimator, BayesianEstimator) else for_others


def run_name(estimator: Any, cases: Cases, *more: Any, shares_stack: bool = False) -> str:
    """Return a hash of everything that decides a result. Files and classes count by content, as they may be edited.

    If the cases are some rows of a stack that other outcomes share, the rest of that stack does not count.
    """
    settings = estimator.get_params(deep=False)
    settings = {name: value for name, value in settings.items() if name not in _SETTINGS_WITHOUT_EFFECT}
    if cases.images and estimator.mask is not None:
        settings["mask"] = mask_contents(cases.X, estimator.mask)
    if cases.images and estimator.mesh is not None:
        settings["mesh"] = read_mesh(estimator.mesh)
    if isinstance(family := settings.get("family"), Likelihood):
        settings["family"] = repr(family), family.probe()
    if shares_stack:
        stacks = named_images(cases.X).items()
        cases = replace(cases, X={name: [x.grid, *map(joblib.hash, x.blocks())] for name, x in stacks})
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
    *,
    fits_each: int = 1,
    still_needed: Callable[[list[Any]], int] | None = None,
) -> tuple[list[Any], tuple[Finding, ...]]:
    """Return `job(fit, cases, *task)` for each task, and a summary of their warnings, which is also issued.

    With `resume`, this process writes each result to that folder as it arrives, so workers need no shared
    disk. A result's file is named after the settings, the data and its task, so only the same run uses it.

    `still_needed` is given the first few results, and says how many more will surely be needed. The results end where
    it first says none, however many workers have run ahead.
    """
    files: dict[int, Path] = {}
    done: dict[int, Any] = {}
    if resume is not None:
        run = run_name(estimator, cases)
        for index, task in enumerate(tasks):
            files[index] = check_writable(Path(resume) / f"{label}-{joblib.hash((run, task))}.nc")
            with suppress(FileNotFoundError, ValueError):  # the task has not run yet, or its file is damaged
                done[index] = read_state(files[index])
    crew, results, attempts = _Crew(n_jobs, estimator, cases), list[Any](), 0
    shown = getattr(estimator, "progress", False)
    with Progress(f"{label}s", len(tasks), label, shown, done=len(done), fits=fits_each) as progress:
        while needed := min(len(tasks) - len(results), still_needed(results) if still_needed else len(tasks)):
            if len(results) in done:
                results.append(done[len(results)][0])
                continue
            missing = [index for index in range(len(results), len(tasks)) if index not in done]
            calls = [(job, estimator, cases, tasks[index], index, files.get(index)) for index in missing]
            try:
                for index, result in crew.run(calls, needed):
                    if index in files:
                        _save_result(result, files[index])
                    done[index] = result
                    progress.update()
            except CancelledError:  # a Dask worker died with the only copy of the data, so send them again
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise
    return results, _summarise_warnings([done[index][1] for index in range(len(results))], label)


class _Crew:
    """Decides who runs the tasks. Unless the user has said, that is this process, until the rest would take long."""

    def __init__(self, n_jobs: int | None, estimator: Any, cases: Cases) -> None:
        self.n_jobs, self.chosen = n_jobs, n_jobs is not None or is_configured()
        room = available_memory() // (_PROCESS_BYTES + _COPIES * sys.getsizeof(cases))
        cores = min(cores_for(n_jobs), cores_for(_own_jobs(estimator, None)))
        on_gpu = cases.images and estimator.device != "cpu" and torch.cuda.is_available()
        self.processes = int(min(cores, room, torch.cuda.device_count() if on_gpu else cores))

    def run(self, calls: list[Any], needed: int) -> Iterator[tuple]:
        """Yield the results of some of the first `calls`: at most the `needed` ones, or one for each worker."""
        if self.chosen:
            workers = cores_for(self.n_jobs) if self.n_jobs and not is_configured() else self.n_jobs
            some = calls[: max(needed, joblib.effective_n_jobs(workers))]
            yield from run_parallel(
                [joblib.delayed(_run_task)(False, *x) for x in some], workers, **_parallel_options()
            )
            return
        began = time.monotonic()
        yield _run_task(True, *calls[0])
        if (time.monotonic() - began) * (len(calls) - 1) > _WORTH_PROCESSES and self.processes > 1:
            self.n_jobs, self.chosen = min(self.processes, len(calls) - 1), True


def _run_task(
    alone: bool, job: Any, estimator: Any, cases: Cases, task: tuple, index: int, file: Path | None
) -> tuple:
    """Run one task, `alone` or beside others, and return its `index` with its result and its warnings.

    Each warning is a pair: whether it is about convergence, and its finding. Warnings about single rows are
    dropped, because `Cases.prepare` has issued them for the whole data set.
    """
    checkpoint = file and file.with_suffix(".checkpoint")
    with (
        threadpool_limits(1),
        as_task(index),
        warnings.catch_warnings(record=True, action="ignore") as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        result = job(Fitter(estimator, checkpoint, alone), cases, *task)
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
