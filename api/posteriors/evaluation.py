"""A fitted model on a second cohort."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove import __version__
from pyrogrove.analysis.evaluation import Evaluation, subgroup_columns
from pyrogrove.analysis.messages import counted
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS, Fit
from pyrogrove.analysis.shift import Shift, judged
from pyrogrove.analysis.subgroups import subgroups
from pyrogrove.analysis.validation import MODEL, NO_PREDICTORS, without
from pyrogrove.datasets.features.columns import Cells
from pyrogrove.datasets.features.disclosure import PRIVATE_LEVEL, deidentify_levels
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.identifiers import is_site_name
from pyrogrove.inputs.cohort import Cohort, read_cohort
from pyrogrove.inputs.images import ImageMasker
from pyrogrove.models.likelihoods.categorical import LEAST_PROBABILITY
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.posteriors.base import Posterior
from pyrogrove.posteriors.training_inputs import column_shifts, image_shifts
from pyrogrove.posteriors.training_outcome import TrainingOutcome
from pyrogrove.utils.findings import Finding, finding_of, warn
from pyrogrove.utils.workers import on_cores

_MOST_SUBGROUP_COLUMNS = 6
_TIMES = 16  # at which survival curves are drawn
_SAME = 1e-5  # in standard deviations; single precision agrees more closely


def evaluate(
    posterior: Posterior, model_name: str, named_family: bool, data: tuple[Any, ...], by: Any, level: float
) -> Evaluation:
    """Evaluate on the `data`, which are X, y, the covariates and the groups. Each warning is given once."""
    central(level)
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = _evaluate(posterior, model_name, named_family, data, by, level)
    finally:
        distinct = {str(warning.message): warning for warning in caught}.values()
        for warning in distinct:
            warn(warning.message)
    return replace(result, problems=tuple(finding_of(x) for x in distinct if x.category is UserWarning))


def _evaluate(
    posterior: Posterior, model_name: str, named_family: bool, data: tuple[Any, ...], by: Any, level: float
) -> Evaluation:
    masker, fit, outcome = posterior.masker, posterior.fit, posterior.outcome
    training, family = TrainingOutcome(fit, named_family), outcome.likelihood
    with on_cores(posterior.options.n_jobs):
        cohort = read_cohort(masker, outcome, data, posterior.options)
    people, observed = cohort.people[cohort.rows], cohort.observed
    chosen = _categorical(cohort, masker.encoding, fit.rows) if by is None else by
    chosen = subgroup_columns(chosen, cohort.columns)
    for name in chosen:  # this refuses ids, before the work begins
        subgroups(chosen[name].iloc[cohort.rows], people)

    images = masker.space.image_names if isinstance(masker, ImageMasker) else ()
    variants = {MODEL: cohort.X} | {without(name): replace(cohort.X, withheld=name) for name in images}
    answers = {name: _predicted(posterior, X, cohort) for name, X in variants.items()}
    answers[NO_PREDICTORS] = training.baseline(observed)
    interval = surviving = None
    if outcome.classes is None:
        interval = family.scored(posterior.interval(cohort.X, cohort.covariates, level))
    if training.censored:
        times = np.linspace(0, float(f"{np.quantile(np.abs(observed), 0.9):.2g}"), _TIMES)
        curves = posterior.ask_family(
            lambda *x: training.family.surviving(*x, times), cohort.X, cohort.covariates
        )
        surviving = pd.DataFrame(curves, columns=times)

    name = getattr(data[1], "name", None)
    name = name if isinstance(name, str) else "survival time" if training.censored else "outcome"
    shifts, notes, same_images = _input_shifts(posterior, cohort)
    shifts += training.shifts(name, observed, people)
    # The levels of a measured ordinal outcome keep its training mean only roughly.
    if len(observed) == fit.rows and (same_images or _all_equal(shifts, not family.level_names)):
        text = (
            "This cohort is evidently the training set: it has as many rows, and the same means. Its scores show how "
            "the model fits, and overstate how it predicts. Evaluate it on other people, or cross-validate."
        )
        warn(Finding(text, "training_cohort"))
    else:
        _warn_of_overlap(fit, masker.encoding, cohort, answers[MODEL][0])
    table, findings = judged(shifts)

    units = len(np.unique(cohort.clusters[cohort.rows]))
    grouped = f" in {units:,} independent groups" * (units < len(observed))
    design = f"{model_name}, fitted to {fit.rows:,} rows, was evaluated on {len(observed):,} rows{grouped}"
    return Evaluation(
        rows=cohort.rows,
        splits=np.zeros(len(observed), int),
        observed=observed,
        predictions={method: own[0] for method, own in answers.items()},
        log_scores={method: own[1] for method, own in answers.items()},
        interval=interval,
        level=level,
        classes=outcome.classes,
        ids=cohort.columns.index.to_numpy(),
        clusters=cohort.clusters,
        design=design,
        notes=(*training.notes, *notes),
        shifts=findings,
        by=tuple(chosen),
        _family=family if outcome.classes is None else None,
        _shift=table,
        _columns=pd.concat([cohort.columns.drop(columns=list(chosen), errors="ignore"), chosen], axis=1),
        _people=cohort.people,
        _log_scored=outcome.classes is None and (outcome.effects_on_outcome or not family.is_normal),
        _maker=f"pyrogrove {__version__}",
        _surviving=surviving,
        _outcome_name="the outcome" if name == "outcome" else name,
    )


def _predicted(posterior: Posterior, X: Any, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions or class probabilities, and the log score of each outcome."""
    predicted, observed = posterior.predict(X, cohort.covariates), cohort.observed
    if posterior.outcome.classes is None:
        return predicted, posterior.log_scores(X, observed, cohort.covariates)
    return predicted, np.log(predicted[np.arange(len(observed)), observed].clip(LEAST_PROBABILITY))


def _categorical(cohort: Cohort, encoding: Encoding | None, rows: int) -> list[str]:
    """Return the model's first few factors, sites and columns of two values, apart from any that resemble ids."""
    names = []
    for column in deidentify_levels(encoding, rows).used if encoding else ():
        assert encoding is not None
        if (name := encoding.columns[column.position]) in cohort.columns:
            shown = any(not level.startswith(PRIVATE_LEVEL) for level in column.levels)
            if shown if column.levels or column.grouping else cohort.columns[name].nunique() == 2:
                names.append(name)
    return names[:_MOST_SUBGROUP_COLUMNS]


def _input_shifts(posterior: Posterior, cohort: Cohort) -> tuple[list[Shift], tuple[Finding, ...], bool]:
    """Return the shifts of the inputs, the notes on them, and whether the mean image is that of the training set."""
    masker, rows, people = posterior.masker, posterior.fit.rows, cohort.people[cohort.rows]
    shifts, notes = column_shifts(masker, cohort.columns.iloc[cohort.rows], rows, people)
    if not isinstance(masker, ImageMasker):
        return shifts, notes, False
    with on_cores(posterior.options.n_jobs):
        new = masker.read(cohort.X, cohort.covariates, posterior.options.image_columns)
        shifts = image_shifts(masker, new, rows, people) + shifts
    if masker.sd is None:
        text = (
            "Version 0.1.0 did not record the voxels' standard deviations, so the cohort's stand in for them."
        )
        notes += (Finding(text, "shift_not_recorded", {"columns": []}),)
    centre = masker.centre[masker.varying]
    apart = np.abs(new.voxels.mean(0, dtype=float)[masker.varying] - centre)
    return shifts, notes, bool((apart <= _SAME * np.abs(centre).max()).all())


def _all_equal(shifts: list[Shift], with_outcome: bool) -> bool:
    """Return whether all variables have their training means. Proportions alone may have them by design."""
    compared = [x for x in shifts if with_outcome or x.part != "outcome"]
    measured = any(x.statistic != "proportion" for x in compared)
    return measured and all(abs(x.difference) < _SAME for x in compared)


def _warn_of_overlap(fit: Fit, encoding: Encoding | None, cohort: Cohort, predicted: np.ndarray) -> None:
    """Warn of rows that the model was trained on, which only its private part can show."""
    table = cohort.columns.iloc[cohort.rows]
    for column in encoding.used if encoding else ():
        assert encoding is not None
        name = encoding.columns[column.position]
        if column.grouping and not is_site_name(name) and (name in table or name in table.index.names):
            ids = table[name] if name in table else table.index.get_level_values(name).to_series()
            if known := int((column._codes(Cells(ids, name, encoding.noun)) >= 0).sum()):
                text = (
                    f"The model knows the {name!r} of {counted(known, 'row')} from its training set, and predicts them "
                    "with their own intercepts. If they are other people, give them other ids."
                )
                warn(Finding(text, "known_people", {"column": name, "count": known}))
    if fit.digest is not None:
        return
    fitted = fit.posterior["fitted"].astype(float).mean(SAMPLE_DIMS).to_numpy()
    old, new = (x if x.ndim == 1 else np.log(x.min(1).clip(LEAST_PROBABILITY)) for x in (fitted, predicted))
    if len(np.unique(old)) < 0.95 * len(old) or not (step := _SAME * old.std()):
        return  # different rows share their predictions
    pairs = [
        pd.DataFrame({"at": x, "y": y}).sort_values("at")
        for x, y in ((new, cohort.observed), (old, fit.observed))
    ]
    matched = pd.merge_asof(
        pairs[0], pairs[1].assign(seen=1), "at", by="y", tolerance=step, direction="nearest"
    )
    if (seen := int(matched["seen"].count())) >= max(3, 0.1 * len(new)):
        text = (
            f"About {seen:,} of the cohort's {len(new):,} rows have the outcome and the fitted value of a training "
            "row, so the model has evidently seen them. Leave them out, or the scores overstate how it predicts."
        )
        warn(Finding(text, "training_rows", {"count": seen}))
