"""How `pyrogrove fit` gets its model: by fitting it, by resuming a stopped fit, or by extending a finished one."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pyrogrove.cli.console import tell
from pyrogrove.cli.results import MODEL, PRIVATE_PART, Results
from pyrogrove.datasets.studies.study import Study
from pyrogrove.estimators.loading import load
from pyrogrove.utils.findings import warn
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.comparison import mark_rows
from pyrogrove.validation.jobs import run_name


def fit_or_resume(
    estimator: Any, cases: Cases, study: Study, results: Results, extend: bool, compared: bool
) -> tuple[Any, bool]:
    """Return the fitted model, and whether the folder's finished results are of the same data and settings.

    A model that is to be `compared` with those of other outcomes notes its rows.
    """
    run = run_name(estimator, replace(cases, groups=None), study.layout, shares_stack=compared)
    finished_path, path = results.draft.folder / MODEL, results.path(MODEL)
    finished = _saved(finished_path, results.draft.folder / PRIVATE_PART, run)
    drafted = _saved(path, results.path(PRIVATE_PART), run)
    model = finished if drafted is None else drafted
    if model is None:
        _refuse_without_private_part(finished_path)
        if extend:
            raise ValueError(
                f"{finished_path} holds no fit with these data and settings, so there is nothing to extend. Repeat "
                "the command that made it, or leave out --extend."
            )
        return _fit(estimator, cases, study, results, run, compared), False
    # A draft beside a finished model of the same run is its extension, by a command that then stopped.
    if extend and (finished is None or drafted is None):
        model.set_params(progress=estimator.progress, n_jobs=estimator.n_jobs)
        _extend(model, cases, study, results)
    else:
        if drafted is None:
            for name in (MODEL, PRIVATE_PART):
                results.path(name).unlink(missing_ok=True)  # any draft is of another study
        tell(f"{finished_path if drafted is None else path} holds this fit already, so it is reused.")
        for problem in model.diagnostics().attrs["problems"]:
            warn(problem)
    return model, finished is not None


def row_keys(study: Study) -> np.ndarray:
    """Name each row alike for all outcomes: by its id and its images' paths, and a count if those repeat."""
    names = pd.Series([str(row) for row in study.X[list(study.layout.patterns)].itertuples(name=None)])
    return (names + names.groupby(names).cumcount().astype(str)).to_numpy(str)


def _refuse_without_private_part(path: Path) -> None:
    """Refuse to replace a model whose private part is absent, since only that part shows whether it is this fit."""
    try:
        with warnings.catch_warnings(action="ignore"):
            alone = load(path).posterior_.fit.digest is not None
    except (FileNotFoundError, ValueError):
        return
    if alone:
        raise FileNotFoundError(
            f"{path} lacks its private part, {PRIVATE_PART}. Put the folder back that holds it, or give another --out."
        )


def _saved(path: Path, private: Path, run: str) -> Any:
    """Return the model at `path` if it was fitted with the data and settings that `run` names, and else None."""
    with suppress(FileNotFoundError, ValueError):  # there is no model yet, or it cannot be read
        if getattr(model := load(path, private=private), "_run", None) == run:
            return model
    return None


def _fit(estimator: Any, cases: Cases, study: Study, results: Results, run: str, compared: bool) -> Any:
    tell(f"The model, {type(estimator).__name__}, is being fitted to all rows.")
    model, checkpoint = clone(estimator), results.resume / f"fit-{run}.checkpoint"
    resumable = "checkpoint" in model.get_params(deep=False) and model.checkpoint is None
    if resumable:
        model.checkpoint = checkpoint
    model.fit(cases.X, study.y, **cases.keywords)
    if resumable:
        model.checkpoint = None
    if compared:
        mark_rows(model, row_keys(study))
    model._layout, model._run = study.layout, run
    model.save(results.path(MODEL), private=results.path(PRIVATE_PART))
    checkpoint.unlink(missing_ok=True)
    return model


def _extend(model: Any, cases: Cases, study: Study, results: Results) -> None:
    draws = model.draws_.sizes["draw"]
    tell(f"The model's chains are being extended from {draws} to {2 * draws} draws.")
    checkpoint = results.resume / f"extend-{model._run}-{draws}.checkpoint"
    model.extend(cases.X, study.y, **cases.keywords, checkpoint=checkpoint)
    model.save(results.path(MODEL), private=results.path(PRIVATE_PART))
    checkpoint.unlink()
