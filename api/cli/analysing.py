"""The analysis of one outcome by `pyrogrove fit`: the fit, its validation, and the folder of results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from pyrogrove.analysis.explanations.contrasts import level_column
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.analysis.validation import CrossValidation
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.inputs import atlas_files, image_files
from pyrogrove.cli.options.fit import FitOptions
from pyrogrove.cli.parsing import family_files
from pyrogrove.cli.results import HELD_OUT, LEFT_OUT, ODD_ROWS, REPORT, VIEWER, Results
from pyrogrove.cli.resuming import fit_or_resume
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.maskers.stacks import Stack, map_file_names, whole_space
from pyrogrove.datasets.studies.study import Study
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.findings import warn
from pyrogrove.utils.progress import followed_by
from pyrogrove.utils.writing import write_figure
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import cross_validate
from pyrogrove.validation.permutation import permutation_test
from pyrogrove.validation.splits import TrainOnOneGroup, for_folds, make_folds
from pyrogrove.validation.stability import stability_selection


def input_files(estimator: Any, study: Study, options: FitOptions) -> list[Path]:
    """List the files that an analysis reads."""
    settings, images = (
        estimator.get_params(deep=False),
        study.X[list(study.layout.patterns)].to_numpy().ravel(),
    )
    inputs = [options.table, *family_files(options.family), *atlas_files(options.atlas)]
    return inputs + image_files([*images, settings.get("mask"), settings.get("mesh"), options.background])


def run_fit(
    estimator: Any, study: Study, options: FitOptions, stack: Stack | None = None
) -> tuple[Any, CrossValidation | None]:
    """Fit a study into its folder, once it is clear that no file of the user's would be lost.

    The `stack` of its images is given if this outcome is one of several.
    """
    settings, columns = estimator.get_params(deep=False), list(study.layout.patterns)
    with drafting(options.out, "fit") as draft:
        results = Results(
            draft,
            input_files(estimator, study, options),
            map_file_names(study.X[columns[0]].iloc[0], settings["mesh"], columns)
            if options.images
            else None,
            images=options.images,
            moderators=options.atlas and settings.get("moderators"),
            features=settings.get("selection_sweeps"),
            atlas=options.atlas,
            cv=options.cv or options.train_on_one,
            stability=options.stability,
        )
        found = _analyse(estimator, study, options, results, stack)
    print(f"The report is {draft.folder / REPORT}.")
    tell(
        f"Before you share a copy, remove {draft.folder / PRIVATE_FOLDER}: it describes single participants."
    )
    return found


def _analyse(
    estimator: Any, study: Study, options: FitOptions, results: Results, stack: Stack | None
) -> tuple[Any, CrossValidation | None]:
    """Check all that can fail early, then fit and validate. Each result is drafted as soon as it is known."""
    atlas = None if options.atlas is None else read_atlas(options.atlas)
    tell_rows(len(study.y), study.left_out, study.notes, LEFT_OUT)
    for caveat in study.caveats:
        warn(caveat)
    X, covariates = study.X, None
    if stack is not None:
        X, covariates = stack, split_frame(study.X, None, estimator.image_columns)[1]
    cases = Cases.prepare(estimator, X, study.y, covariates, study.groups)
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
            model, same_fit = fit_or_resume(
                estimator, cases, study, results, options.extend, stack is not None
            )
        results.table(LEFT_OUT, study.left_out)
        odd = [(name, found.kind) for found in model.masker_.odd_rows for name in found.facts["names"]]
        results.table(ODD_ROWS, pd.DataFrame(odd, columns=["case", "finding"]))
        if images := model.posterior_.image_facts(options.fdr):
            _write_image_results(model, images, study, options, atlas, results)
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
    if images:
        shown = options.fdr, atlas, background, study.layout.outcome, images, verdicts
        model.posterior_.write_viewer(results.path(VIEWER), *shown)
    results.publish(same_fit)
    for verdict in verdicts:
        print(verdict.question, verdict.answer, *verdict.details[:1])
    return model, validation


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
    model: Any, images: ImageFacts, study: Study, options: FitOptions, atlas: Atlas | None, results: Results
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
        if moderators := model.masker_.moderators:
            results.table("moderator_effects.csv", _by_moderator(images, moderators, atlas, options.level))
    figure = regions.plot(atlas, background=options.background or "auto", outcome=study.layout.outcome)
    for ending in ("pdf", "svg"):
        write_figure(figure, results.path(f"region_figure.{ending}"))


def _by_moderator(images: ImageFacts, names: list[str], atlas: Atlas, level: float) -> pd.DataFrame:
    """Stack the moderators' tables, with each one's name in the column `moderator` and its levels in `value`."""
    tables = {}
    for name in names:
        table = images.region_effects(atlas, level, name)
        tables[name] = table.rename(columns={level_column(table): "value"})
    return pd.concat(tables, names=["moderator"]).reset_index(level=0)
