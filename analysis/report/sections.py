"""What goes into an estimator's report, section by section."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.posterior.diagnostics import MAX_R_HAT, MIN_AGREEMENT, MIN_ESS, diagnose
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report import figures, outcomes, verdict
from pyrogrove.analysis.report.effects import covariate_effects, selection_sections
from pyrogrove.analysis.report.images import image_sections
from pyrogrove.analysis.report.methods import methods
from pyrogrove.analysis.report.page import Block, Caveat, Listing, Picture, write_report
from pyrogrove.analysis.report.regions import region_sections
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.tables import counted, listing
from pyrogrove.analysis.validation import CrossValidation
from pyrogrove.datasets.tables.study import Study
from pyrogrove.utils.findings import Finding

_LIBRARIES = ("pyro-ppl", "torch", "numpy", "scipy", "scikit-learn", "numba", "arviz", "nibabel", "nilearn")


def write_model_report(subject: Subject, path: Path, request: Request) -> list[verdict.Verdict]:
    """Write the report, and return its verdicts."""
    fit, study, validation, permutation = subject.fit, request.study, request.validation, request.permutation
    rows, checks = fit.rows, diagnose(fit)
    if validation is not None and not (
        len(validation.ids) == rows
        and (fit.digest or np.allclose(fit.observed[validation.rows], validation.observed))
    ):
        raise ValueError("`validation` is of other outcomes than this model was fitted to.")
    covariates = covariate_effects(subject, request.level)

    verdicts = [
        *verdict.odd_rows(subject.odd_rows, rows),
        verdict.convergence(fit, checks),
        *outcomes.family_verdict(fit, request.level),
    ]
    if validation is None:
        verdicts += verdict.estimated_skill(
            fit, converged=not checks.attrs["problems"], covariates=bool(covariates)
        )
    else:
        verdicts += verdict.held_out_skill(validation)
    if permutation is not None:
        verdicts.append(verdict.permuted_skill(permutation))
    about_regions, lead, regions = region_sections(subject, request, verdicts)
    selected, chosen = selection_sections(subject, request, verdicts)
    about_images, images = image_sections(subject, request)
    verdicts = [
        *about_regions,
        *verdicts,
        *about_images,
        *selected,
        *outcomes.group_verdict(fit, request.level),
    ]

    sections: dict[str, list[Block]] = {
        **regions,
        "Prediction": _prediction(validation),
        **images,
        **chosen,
        "Covariates": covariates,
        "Groups": outcomes.groups(fit, request.level),
        "Convergence": _convergence(fit, checks),
        "Model check": [
            _NO_CHECK
            if fit.digest
            else Picture(figures.predictive_check(fit, request.level), _CHECK_CAPTION),
            *outcomes.family_parameters(fit, request.level),
        ],
        "Data": _data(subject, study, validation),
        "Settings": _settings(subject),
        "Methods": methods(subject, request, checks),
    }
    title = f"Predicting {request.outcome}" if study else f"{subject.name} report"
    chains, draws = fit.posterior.sizes["chain"], fit.posterior.sizes["draw"]
    summary = (
        f"{subject.name} on {rows:,} rows and {subject.inputs}; {chains} × {draws} draws by {fit.backend}. "
        f"All intervals are {percent(request.level)} intervals."
    )
    write_report(path, title, summary, verdicts, lead, sections)
    return verdicts


_NO_CHECK = "The posterior predictive check needs the model's private part, which was not loaded."
_CHECK_CAPTION = (
    "Left: where the observed outcomes leave the band, the model describes their distribution poorly. Right: "
    "the model has seen these rows, so this says nothing of how well it predicts."
)


def _prediction(validation: CrossValidation | None) -> list[Block]:
    if validation is None:
        return []
    measure = {
        "r2": "R² is 1 − SSE/SST",
        "brier_skill": "Brier skill is 1 − SSE/SST of the probabilities",
        "log_score": "Gains are in the log score, which is the mean log predictive density",
    }[validation.measure]
    caption = (
        f"Pooled over the held-out rows of {validation.design}. {measure}. Baselines are linear, and "
        "tuned within each split's training rows. The interval of the model's gain is approximate."
    )
    by_split = validation.scores(by_split=True).rename(lambda s: s + 1, level=0).reset_index()
    # The scores of a very small split would give away its rows' outcomes.
    shown = bool(np.unique(validation.splits, return_counts=True)[1].min() >= figures.ROWS_A_POINT)
    return [
        listing(validation.scores().join(validation.compare()).reset_index(), caption, validation.level),
        *map(Caveat, validation.problems),
        Picture(
            figures.held_out(validation),
            "Each row is predicted by a fit that never saw it. Dashes show the ideal.",
        ),
        *[listing(by_split, "Scores by split", folded=True)] * shown,
    ]


def _convergence(fit: Fit, checks: pd.DataFrame) -> list[Block]:
    if not fit.markov:
        return []
    caption = (
        f"Sound chains have R-hat at most {MAX_R_HAT} and at least {MIN_ESS} effective draws on every quantity; "
        f"maps should agree between chains by {MIN_AGREEMENT}. "
        "Units and trees can swap places, so they are not judged."
    )
    table = checks.dropna(axis=1, how="all").rename(lambda name: name.replace("_", " "))
    return [
        listing(table.rename_axis("quantity").reset_index(), caption),
        Picture(
            figures.chains(fit),
            "One colour a chain. Traces should overlap, ranks lie flat, and ESS grow steadily.",
        ),
    ]


def _data(subject: Subject, study: Study | None, validation: CrossValidation | None) -> list[Block]:
    blocks: list[Block] = []
    if study is not None:
        reasons = study.left_out["reason"].value_counts()
        why = "; ".join(f"{count:,} with {reason}" for reason, count in reasons.items())
        blocks.append(
            f"Used {len(study.y):,} of {len(study.y) + len(study.left_out):,} rows."
            + f" Left out: {why}." * bool(why)
        )
        blocks += [_without_cells(note, study.layout.common_recode or {}) for note in study.notes]
    return [*blocks, *subject.notes, *(validation.notes if validation else ())]


def _without_cells(note: Finding, common: dict[str, dict[str, str]]) -> str:
    """A recoding's values may be one person's, unless it is among the `common` ones."""
    if "old" not in note.facts or str(note.facts["old"]) in common.get(column := note.facts["column"], {}):
        return note
    return f"A rule to recode {column!r} changed {counted(note.facts.get('rows', 0), 'row')}."


def _settings(subject: Subject) -> list[Block]:
    settings = {name: _describe(value) for name, value in subject.settings.items()}
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return [
        f"{subject.maker} on Python {platform.python_version()}, with {libraries}.",
        Listing(
            pd.DataFrame(settings.items(), columns=["argument", "value"]),
            f"The arguments of {subject.name}",
            True,
        ),
    ]


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray | pd.DataFrame | SpatialImage):
        return f"{type(value).__name__} of shape {value.shape}"
    if isinstance(value, tuple | list) and any(isinstance(item, np.ndarray) for item in value):
        return ", ".join(map(_describe, value))
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return text if len(text) <= 200 else text[:199] + "…"
