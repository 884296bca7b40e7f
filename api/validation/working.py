"""One worker's part of a run of many fits: its tasks, the fits that they ask for, and their warnings."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.utils.findings import Finding
from pyrogrove.validation.cases import Cases

#: `model = yield estimator, cases` asks for a fitted copy, so that the fits of several tasks can share a run.
Steps = Generator[tuple[Any, Cases], Any, Any]
Job = Callable[[Any, Cases, Any], Steps]  # estimator, cases, task


class _Task:
    """A job under way. `wanted` is the fit that it waits for, or None once it has its `result`."""

    def __init__(self, steps: Steps, file: Path | None) -> None:
        self.steps, self.checkpoint = steps, file.with_suffix(".checkpoint") if file else None
        self.said: list[tuple[bool, Finding]] = []
        self.wanted: tuple[Any, Cases] | None = None
        self.result: Any = None
        self.give(None)

    def give(self, model: Any) -> None:
        with self.listening():
            try:
                self.wanted = self.steps.send(model)
            except StopIteration as end:
                self.wanted, self.result = None, end.value

    def unfitted(self, checkpoint: Path | None = None) -> tuple[Any, Cases]:
        """Copies run side by side, so each is quiet and uses one core."""
        assert self.wanted is not None
        model, settings = clone(self.wanted[0]), {"progress": False, "n_jobs": 1, "checkpoint": checkpoint}
        settings |= {"allow_odd_rows": True} if self.wanted[1].checked else {}
        model.set_params(**{name: settings[name] for name in settings.keys() & model.get_params(deep=False)})
        return model, self.wanted[1]

    @contextmanager
    def listening(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            yield
        self.said += [said for said in map(_recorded, caught) if said[1].kind not in ABOUT_ROWS]


def work_through(
    job: Job, estimator: Any, cases: Cases, given: Sequence[tuple[int, Any, Path | None]]
) -> list[tuple[int, Any]]:
    """For each (index, task, file of its result), the index with the result and its warnings."""
    with threadpool_limits(1):
        tasks, first = [_Task(job(estimator, cases, task), file) for _, task, file in given], True
        while waiting := [task for task in tasks if task.wanted is not None]:
            _fit_alone(waiting[0], waiting[0].checkpoint if first else None)
            first = False
    for task in tasks:
        if task.checkpoint:
            task.checkpoint.unlink(missing_ok=True)
    return [(index, (task.result, task.said)) for (index, *_), task in zip(given, tasks, strict=True)]


def _fit_alone(task: _Task, checkpoint: Path | None) -> None:
    model, cases = task.unfitted(checkpoint)
    with task.listening():
        model = model.fit(cases.X, cases.target, **cases.keywords)
    task.give(model)


def _recorded(warning: warnings.WarningMessage) -> tuple[bool, Finding]:
    """Whether a warning is about convergence, and its finding. Another library's has its class as its kind."""
    said = next(iter(getattr(warning.message, "args", ())), None)
    found = said if isinstance(said, Finding) else Finding(str(warning.message), warning.category.__name__)
    return issubclass(warning.category, ConvergenceWarning), found
