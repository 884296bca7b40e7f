"""What goes into an estimator's report, section by section."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from pyrogrove.analysis.messages import counted, percent
from pyrogrove.analysis.posterior.diagnostics import MAX_R_HAT, MIN_AGREEMENT, MIN_ESS, diagnose
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report import figures, outcomes, verdict
from pyrogrove.analysis.report.blocks import Block, Caveat, Fold, Listing, Picture, heading
from pyrogrove.analysis.report.effects import covariate_effects, image_sections, selection_sections
from pyrogrove.analysis.report.methods import methods
from pyrogrove.analysis.report.moderators import moderator_sections
from pyrogrove.analysis.report.opening import opening
from pyrogrove.analysis.report.page import write_report
from pyrogrove.analysis.report.participants import left_out, participants
from pyrogrove.analysis.report.regions import region_sections
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.validation import CrossValidation
from pyrogrove.datasets.studies.study import Study
from pyrogrove.utils.findings import Finding

_LIBRARIES = ("pyro-ppl", "torch", "numpy", "scipy", "scikit-learn", "numba", "arviz", "nibabel", "nilearn")
_DEFINITIONS = {
    "r2": "1 − SSE/SST",
    "brier_skill": "1 − SSE/SST of the class probabilities",
    "log_score": "the mean log predictive density",
}


def write_model_report(subject: Subject, path: Path, request: Request) -> list[verdict.Verdict]:
    """Write the report, and return its verdicts."""
    fit, validation, level = subject.fit, request.validation, request.level
    if validation is not None and not (
        len(validation.ids) == subject.given_rows and (fit.digest or _same_outcomes(subject, validation))
    ):
        raise ValueError("`validation` was run on other outcomes than this model was fitted to.")
    checks, covariates = diagnose(fit), covariate_effects(subject, level)

    verdicts = verdict.odd_rows(subject.odd_rows, fit.rows)
    verdicts += [verdict.convergence(fit, checks), *outcomes.family_verdict(fit, level)]
    if validation is None:
        converged = not checks.attrs["problems"]
        verdicts += verdict.estimated_skill(fit, converged=converged, covariates=bool(covariates))
    else:
        verdicts += verdict.held_out_skill(validation)
    if request.permutation is not None:
        verdicts.append(verdict.permuted_skill(request.permutation))
    on_regions, regions = region_sections(subject, request, verdicts)
    on_selection, selection = selection_sections(subject, request, verdicts)
    on_images, images = image_sections(fit, request)
    on_moderators, moderators = moderator_sections(subject, request, verdicts)
    verdicts = [
        *on_regions,
        *verdicts,
        *on_moderators,
        *on_images,
        *on_selection,
        *outcomes.group_verdict(fit, level),
    ]

    draws = (
        f"{subject.name} was fitted to {fit.rows:,} rows and {subject.inputs}, with {fit.posterior.sizes['chain']} × "
        f"{fit.posterior.sizes['draw']} posterior draws ({fit.backend}). All intervals are {percent(level)} intervals."
    )
    sections: dict[str, Sequence[Block | verdict.Verdict]] = {
        "Participants": participants(subject, request),
        "Verdicts": [*verdicts, draws],
        **regions,
        **moderators,
        "Prediction": _prediction(validation) if validation else [],
        **images,
        **selection,
        "Covariates": covariates,
        "Groups": outcomes.groups(fit, level),
        "Convergence": _convergence(fit, checks) if fit.markov else [],
        "Model check": [_predictive_check(fit, level), *outcomes.family_parameters(fit, level)],
        "Data": [*_study_notes(request.study), *subject.notes, *(validation.notes if validation else ())],
        "Settings": _settings(subject),
        "Methods": methods(subject, request, checks),
    }
    source = subject.inputs
    if subject.images is not None:
        source = "lesion maps" if subject.images.regions.space.sparse else "images"
    title = f"Predicting {request.outcome or 'the outcome'} from {source}"
    summary = f"{counted(fit.rows, 'case')} analysed"
    if dropped := sum(left_out(subject, request.study).values()):
        summary += f", {dropped:,} left out"
    write_report(path, title, summary, [], sections, opening(subject, request, verdicts))
    return verdicts


def _same_outcomes(subject: Subject, validation: CrossValidation) -> bool:
    """Compare the outcomes of the rows that were both fitted and held out."""
    repeats = [row for x in subject.odd_rows if x.kind == "repeats_left_out" for row in x.facts["rows"]]
    places = pd.Index(np.delete(np.arange(subject.given_rows), repeats)).get_indexer(validation.rows)
    return np.allclose(subject.fit.observed[places[places >= 0]], validation.observed[places >= 0])


def _prediction(validation: CrossValidation) -> list[Block]:
    caption = (
        f"The scores are pooled over the held-out rows of {validation.design}. The model's gain is in "
        f"{heading(validation.measure)}, which is {_DEFINITIONS[validation.measure]}, and its confidence "
        "interval is approximate. The baselines are linear, and are tuned within each split's training rows."
    )
    about_figure = "Each row is predicted by a fit that never saw it. Dashed lines mark perfect calibration."
    blocks: list[Block] = [
        Listing(validation.scores().join(validation.compare()).reset_index(), caption, validation.level),
        *map(Caveat, validation.problems),
        Picture(figures.held_out(validation), about_figure),
    ]
    # The scores of a very small split would give away its rows' outcomes.
    if np.unique(validation.splits, return_counts=True)[1].min() >= figures.ROWS_A_POINT:
        by_split = validation.scores(by_split=True).rename(lambda split: split + 1, level=0)
        blocks.append(Listing(by_split.reset_index(), "Scores by split", folded=True))
    return blocks


def _convergence(fit: Fit, checks: pd.DataFrame) -> list[Block]:
    table = checks.dropna(axis=1, how="all").rename(lambda name: name.replace("_", " "))
    table = table.reset_index(names="quantity")
    about_table = (
        f"Every quantity should have an R-hat of at most {MAX_R_HAT} and an effective sample size of at least "
        f"{MIN_ESS}, and the chains' inclusion maps should have an agreement of at least {MIN_AGREEMENT}. Hidden units "
        "and trees can swap places without changing the model, so their own parameters are not checked."
    )
    about_figure = (
        "Each chain has its own colour. The traces should overlap, the rank histograms should be flat, and the "
        "effective sample size should grow steadily with the number of draws."
    )
    blocks: list[Block] = [Listing(table, about_table), Picture(figures.chains(fit), about_figure)]
    return blocks if checks.attrs["problems"] else [Fold("The chains passed every check", blocks)]


def _predictive_check(fit: Fit, level: float) -> Block:
    if fit.digest:
        return "The posterior predictive check needs the model's private part, which was not loaded."
    caption = (
        "Left: where the observed outcomes leave the band of simulated ones, the model describes their distribution "
        "poorly. Right: the model was fitted to these rows, so this panel says nothing about how well it predicts."
    )
    return Picture(figures.predictive_check(fit, level), caption)


def _study_notes(study: Study | None) -> list[str]:
    """Give the notes on reading the study's table."""
    return [_without_cells(note, study.layout.common_recode or {}) for note in study.notes] if study else []


def _without_cells(note: Finding, common: dict[str, dict[str, str]]) -> str:
    """Remove a recoding's values from a note, since they may be one person's unless they are `common`."""
    if "old" not in note.facts or str(note.facts["old"]) in common.get(note.facts["column"], {}):
        return note
    return f"A rule to recode {note.facts['column']!r} changed {counted(note.facts.get('rows', 0), 'row')}."


def _settings(subject: Subject) -> list[Block]:
    settings = [(name, _describe(value)) for name, value in subject.settings.items()]
    table = pd.DataFrame(settings, columns=["argument", "value"])
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return [
        f"{subject.maker} on Python {platform.python_version()}, with {libraries}.",
        Listing(table, f"The arguments of {subject.name}", folded=True),
    ]


def _describe(value: Any) -> str:
    """Describe a setting in one short line, which never shows an array's contents."""
    if isinstance(value, np.ndarray | pd.DataFrame | SpatialImage):
        return f"{type(value).__name__} of shape {value.shape}"
    if isinstance(value, tuple | list) and any(isinstance(item, np.ndarray) for item in value):
        return ", ".join(map(_describe, value))
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return text if len(text) <= 200 else text[:199] + "…"
