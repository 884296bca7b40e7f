"""`pyrogrove fit`: from a study's files to a folder of results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import pandas as pd

import pyrogrove
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.inputs import atlas_files, image_files
from pyrogrove.cli.options.fit import FitOptions
from pyrogrove.cli.parsing import family_files, read_family, read_patterns, read_recodings, read_settings
from pyrogrove.cli.results import HELD_OUT, LEFT_OUT, ODD_ROWS, REPORT, Results
from pyrogrove.cli.resuming import fit_or_resume
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.maskers.stacks import map_file_names, whole_space
from pyrogrove.datasets.studies.study import Study, read_study
from pyrogrove.models.likelihoods.checks import ordered_categories
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import warn
from pyrogrove.utils.progress import followed_by
from pyrogrove.utils.writing import write_figure
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import cross_validate
from pyrogrove.validation.permutation import permutation_test
from pyrogrove.validation.splits import TrainOnOneGroup, for_folds, make_folds
from pyrogrove.validation.stability import stability_selection

_MODELS = {"svnn": "SVNN", "stgp": "STGP", "bnt": "BNT", "trees": "BayesianTree", "bnn": "BNN"}


def run(options: FitOptions) -> None:
    """Read the study, make the estimator that the options describe, and fit it."""
    study = read_study(
        options.table,
        outcome=options.outcome,
        images=read_patterns(options.images, options.table.parent),
        covariates=options.covariates or (),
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
        named["impute"] = options.impute or None
        named["image_columns"] = list(study.layout.patterns) if len(options.images) > 1 else None
    arguments = {"random_state": options.seed, "n_jobs": options.jobs, "progress": True}
    arguments |= read_settings(options.settings, {name: x for name, x in named.items() if x is not None})
    model = options.model or ("svnn" if options.images else "bnt")
    run_fit(make_estimator(model, study, arguments), study, options)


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


def run_fit(estimator: Any, study: Study, options: FitOptions) -> None:
    """Fit a study into its folder, once it is clear that no file of the user's would be lost."""
    settings, columns = estimator.get_params(deep=False), list(study.layout.patterns)
    images = study.X[columns].to_numpy().ravel()
    inputs = [options.table, *family_files(options.family), *atlas_files(options.atlas)]
    inputs += image_files([*images, settings.get("mask"), settings.get("mesh"), options.background])
    with drafting(options.out, "fit") as draft:
        results = Results(
            draft,
            inputs,
            map_file_names(images[0], settings["mesh"], columns) if options.images else None,
            images=options.images,
            features=settings.get("selection_sweeps"),
            atlas=options.atlas,
            cv=options.cv or options.train_on_one,
            stability=options.stability,
        )
        _analyse(estimator, study, options, results)
    print(f"The report is {draft.folder / REPORT}.")
    tell(
        f"Before you share a copy, remove {draft.folder / PRIVATE_FOLDER}: it describes single participants."
    )


def _analyse(estimator: Any, study: Study, options: FitOptions, results: Results) -> None:
    """Check all that can fail early, then fit and validate. Each result is drafted as soon as it is known."""
    atlas = None if options.atlas is None else read_atlas(options.atlas)
    tell_rows(len(study.y), study.left_out, study.notes, LEFT_OUT)
    for caveat in study.caveats:
        warn(caveat)
    cases = Cases.prepare(estimator, study.X, study.y, None, study.groups)
    cv = TrainOnOneGroup(options.train_on_one) if options.train_on_one else options.cv
    folds = len(make_folds(cv, for_folds(cv, cases), options.seed)[0]) if cv else 0
    subsamples, permuted = (
        options.stability or 0,
        folds * (options.permutations + 1) if options.permutations else 0,
    )
    if atlas:
        atlas.labels_in(whole_space(cases.X))
    if options.background:
        from pyrogrove.analysis.plots.brains import anatomy  # it imports matplotlib

        anatomy(whole_space(cases.X), options.background)
    with _parallel_settings(options) as parallel:
        with followed_by(folds + subsamples + permuted):
            model, same_fit = fit_or_resume(estimator, cases, study, results, options.extend)
        results.table(LEFT_OUT, study.left_out)
        odd = [(name, found.kind) for found in model.masker_.odd_rows for name in found.facts["names"]]
        results.table(ODD_ROWS, pd.DataFrame(odd, columns=["case", "finding"]))
        if images := model.posterior_.image_facts(options.fdr):
            _write_image_results(model, images, options, atlas, results)
        elif hasattr(model, "inclusion_probability_"):
            results.table("features.csv", model.select(fdr=options.fdr).table(selected_only=False))
        data = (estimator, cases.X, study.y)
        shared: dict[str, Any] = {"groups": study.groups, "random_state": options.seed, **cases.keywords}
        shared |= {"resume": results.resume, "n_jobs": None if options.scheduler else options.jobs}
        validation = stability = permutation = None
        with joblib.parallel_config(**parallel):
            if cv:
                tell("The model and its baselines are being cross-validated.")
                with followed_by(subsamples + permuted):
                    validation = cross_validate(*data, cv=cv, level=options.level, **shared)
                scores = validation.scores().join(validation.compare()).reset_index()
                results.table("scores.csv", scores.assign(level=options.level))
                table = validation.table()
                results.table(HELD_OUT, table.assign(level=options.level) if "lower" in table else table)
            if options.stability:
                tell(f"The model is being fitted to {options.stability} subsamples for stability selection.")
                with followed_by(permuted):
                    stability = stability_selection(
                        *data, splits=options.stability, fdr=options.fdr, **shared
                    )
                results.maps(stability.space, stability=stability.probability, stable=stability.mask)
                results.maps(stability.space, region_stability=stability.regions.probability)
                results.table("stable_regions.csv", stability.table(atlas))
                results.table(
                    "region_table.csv",
                    images.regions.table(atlas).assign(stability=stability.of(images.regions)),
                )
            if options.permutations:
                tell(
                    f"The cross-validation is being repeated with up to {options.permutations} permutations."
                )
                permutation = permutation_test(*data, cv=cv, permutations=options.permutations, **shared)
    path, background = results.path(REPORT), options.background or "auto"
    verdicts = model._write_report(
        path, options.fdr, options.level, atlas, background, study, validation, stability, permutation, images
    )
    results.publish(same_fit)
    for verdict in verdicts:
        print(verdict.question, verdict.answer, *verdict.details[:1])


@contextmanager
def _parallel_settings(options: FitOptions) -> Iterator[dict[str, Any]]:
    """Yield joblib's settings, and stay connected to the Dask scheduler meanwhile if the options name one."""
    if options.scheduler is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask, so install the extra pyrogrove[dask].") from error
    with Client(options.scheduler) as client:
        # Workers may sit in a batch queue for hours, so wait for the first without a limit.
        if not client.ncores():
            tell(f"The run is waiting for a worker to join {options.scheduler}.")
            client.wait_for_workers(1)
        yield {"backend": "dask", "n_jobs": -1}


def _write_image_results(
    model: Any, images: ImageFacts, options: FitOptions, atlas: Atlas | None, results: Results
) -> None:
    """Draft the maps, tables and figures of an image model."""
    selection, regions = model.select(fdr=options.fdr), images.regions
    results.maps(selection.space, inclusion=selection.probability, selected=selection.mask)
    results.maps(selection.space, effect=selection.effect, effect_sd=model.effect_sd_)
    results.table("clusters.csv", selection.table())
    results.table("region_table.csv", regions.table(atlas))
    results.maps(regions.space, region_labels=regions.labels)
    if atlas is not None:
        results.table("regions.csv", selection.table(atlas))
        results.table("region_effects.csv", images.region_effects(atlas, options.level))
    figure = regions.plot(atlas, background=options.background or "auto", outcome=options.outcome)
    for ending in ("pdf", "svg"):
        write_figure(figure, results.path(f"region_figure.{ending}"))
