"""`pyrogrove fit`: from a study's files to its estimators, which are then analysed."""

from typing import Any

import pandas as pd

import pyrogrove
from pyrogrove.cli.analysing import run_fit
from pyrogrove.cli.options.fit import FitOptions
from pyrogrove.cli.outcomes import run_outcomes
from pyrogrove.cli.parsing import read_family, read_patterns, read_recodings, read_settings
from pyrogrove.datasets.studies.study import Study, read_study
from pyrogrove.models.likelihoods.checks import ordered_categories

_MODELS = {"svnn": "SVNN", "stgp": "STGP", "bnt": "BNT", "trees": "BayesianTree", "bnn": "BNN"}


def run(options: FitOptions) -> None:
    """Read the study, make the estimator that the options describe, and fit it, for each outcome."""
    analyses = [_prepare(options, outcome) for outcome in options.outcome]
    if len(analyses) == 1:
        run_fit(*analyses[0], options)
    else:
        run_outcomes(analyses, options)


def _prepare(options: FitOptions, outcome: str) -> tuple[Any, Study]:
    study = read_study(
        options.table,
        outcome=outcome,
        images=read_patterns(options.images, options.table.parent),
        covariates=list(dict.fromkeys([*(options.covariates or ()), *(options.moderators or ())])),
        groups=options.groups,
        id_column=options.id_column,
        exclude=options.exclude or (),
        categorical=options.categorical or (),
        recode=read_recodings(options.recode),
        decimal=options.decimal,
        event=options.event,
        random_effects=options.random or (),
    )
    named = {name: getattr(options, name) for name in ("inference", "chains", "warmup", "draws", "thin")}
    named["family"] = "survival" if options.event else options.family and read_family(options.family)
    named["random_effects"] = options.random or None
    named["keep_columns"] = options.keep_columns or None
    named["allow_odd_rows"] = options.allow_odd_rows or None
    if options.images:
        named |= {name: getattr(options, name) for name in ("voxel_mm", "grid", "lesion_volume")}
        named["mask"] = options.mask and str(options.mask)
        named["mesh"] = options.mesh and (options.mesh if len(options.mesh) > 1 else options.mesh[0])
        named["moderators"] = options.moderators or None
        named["impute"] = options.impute or None
        named["image_columns"] = list(study.layout.patterns) if len(options.images) > 1 else None
    arguments = {"random_state": options.seed, "n_jobs": options.jobs, "progress": True}
    arguments |= read_settings(options.settings, {name: x for name, x in named.items() if x is not None})
    model = options.model or ("svnn" if options.images else "bnt")
    return make_estimator(model, study, arguments), study


def make_estimator(model: str, study: Study, arguments: dict[str, Any]) -> Any:
    """Return a classifier for an outcome of unordered text or of two whole numbers, and otherwise a regressor."""
    y, name = study.y, study.layout.outcome
    has_family = arguments.get("family", "auto") != "auto"
    levels = ordered_categories(y)
    order_is_guessed = any(note.kind == "order_of_codes" for note in study.notes)
    ordinal = levels is not None and (has_family or (len(levels) > 2 and not order_is_guessed))
    labels = y.ndim == 1 and not pd.api.types.is_numeric_dtype(y) and not ordinal
    if labels and has_family:
        raise ValueError(
            f"--family needs numbers, and the outcome {name!r} holds labels such as {y.iloc[0]!r}. Give ordered levels "
            f"their scores, by --recode '{name}:LABEL=SCORE' for each, or leave out --family to predict classes."
        )
    if labels and y.nunique() > max(20, len(y) / 2):
        raise ValueError(f"The outcome {name!r} is text that differs in most rows, such as {y.iloc[0]!r}.")
    classes = labels or (not (has_family or ordinal) and y.nunique() == 2 and (y % 1 == 0).all())
    estimator = getattr(pyrogrove, _MODELS[model] + ("Classifier" if classes else "Regressor"))()
    known = estimator.get_params(deep=False)
    arguments = {key: value for key, value in arguments.items() if has_family or key != "family"}
    if unknown := arguments.keys() - known.keys():
        raise ValueError(
            f"{type(estimator).__name__} has no setting {min(unknown)!r}. Choose another --model, or --set any "
            f"of: {', '.join(known)}."
        )
    return estimator.set_params(**arguments)
