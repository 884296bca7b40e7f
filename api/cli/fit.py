"""What `pyrogrove fit` does."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

import pyrogrove
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.inputs import atlas_files, image_files
from pyrogrove.cli.results import HELD_OUT, LEFT_OUT, ODD_ROWS, REPORT, Results, map_files
from pyrogrove.cli.resuming import fit_or_resume
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.images.stacks import whole_space
from pyrogrove.datasets.tables.study import Study
from pyrogrove.models.likelihoods.checks import ordered_categories
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.writing import write_figure
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import cross_validate
from pyrogrove.validation.permutation import permutation_test
from pyrogrove.validation.splits import TrainOnOneGroup, for_folds, make_folds
from pyrogrove.validation.stability import stability_selection

_MODELS = {"svnn": "SVNN", "stgp": "STGP", "bnt": "BNT", "trees": "BayesianTree", "bnn": "BNN"}


@dataclass(frozen=True)
class Plan:
    """What to do beside the fit, as the options of the same names say."""

    out: Path
    fdr: float
    atlas: Path | None
    cv: int | None
    train_on_one: int | None
    stability: int | None
    permutations: int | None
    seed: int
    jobs: int
    scheduler: str | None
    extend: bool = False
    background: Path | str = "auto"
    level: float = 0.9


def make_estimator(model: str, study: Study, arguments: dict[str, Any]) -> Any:
    """A classifier for an outcome of unordered text or of two values, else a regressor."""
    named = arguments.get("family", "auto") != "auto"
    levels, unstated = ordered_categories(study.y), any(note.kind == "order_of_codes" for note in study.notes)
    ordinal = levels is not None and (named or (len(levels) > 2 and not unstated))
    labels = study.y.ndim == 1 and not pd.api.types.is_numeric_dtype(study.y) and not ordinal
    if labels and named:
        name, first = study.layout.outcome, study.y.iloc[0]
        raise ValueError(
            f"--family needs numbers, and the outcome {name!r} holds labels such as {first!r}. Give ordered levels "
            f"their scores, by --recode '{name}:LABEL=SCORE' for each, or leave out --family to predict classes."
        )
    if labels and study.y.nunique() > max(20, len(study.y) / 2):
        raise ValueError(
            f"The outcome {study.y.name!r} is text that differs in most rows, such as {study.y.iloc[0]!r}."
        )
    classes = labels or (not (named or ordinal) and study.y.nunique() == 2 and (study.y % 1 == 0).all())
    estimator = getattr(pyrogrove, _MODELS[model] + ("Classifier" if classes else "Regressor"))()
    known = estimator.get_params(deep=False)
    arguments = {name: x for name, x in arguments.items() if named or name != "family"}
    if unknown := sorted(arguments.keys() - known.keys()):
        raise ValueError(
            f"{type(estimator).__name__} has no setting {unknown[0]!r}. Choose another --model, or --set any "
            f"of: {', '.join(known)}."
        )
    return estimator.set_params(**arguments)


def run_fit(estimator: Any, study: Study, plan: Plan, sources: Sequence[Path]) -> None:
    """Fit a study into its folder. `sources` are the files that the study and the estimator were made from."""
    settings, images = (
        estimator.get_params(deep=False),
        study.X[list(study.layout.patterns)].to_numpy().ravel(),
    )
    background = None if plan.background == "auto" else plan.background
    inputs = [
        *sources,
        *image_files([*images, settings.get("mask"), settings.get("mesh"), background]),
        *atlas_files(plan.atlas),
    ]
    with drafting(plan.out, "fit") as draft:
        results = Results(
            draft,
            inputs,
            map_files(images[0], settings["mesh"], list(study.layout.patterns)) if len(images) else None,
            images=study.layout.images,
            features=settings.get("selection_sweeps"),
            atlas=plan.atlas,
            cv=plan.cv or plan.train_on_one,
            stability=plan.stability,
        )
        _analyse(estimator, study, plan, results)
    print(f"The report is {draft.folder / REPORT}.")
    tell(f"Share only a copy without {draft.folder / PRIVATE_FOLDER}, which is about single participants.")


def _analyse(estimator: Any, study: Study, plan: Plan, results: Results) -> None:
    """Check all that can fail early; fit; validate; draft each result as soon as it is known."""
    atlas = None if plan.atlas is None else read_atlas(plan.atlas)
    tell_rows(study.left_out, len(study.y), f"; {LEFT_OUT} lists them all")
    for note in study.notes:
        tell(note)
    for caveat in study.caveats:
        warnings.warn(caveat, stacklevel=1)
    cases = Cases.prepare(estimator, study.X, study.y, None, study.groups)
    cv = TrainOnOneGroup(plan.train_on_one) if plan.train_on_one else plan.cv
    if cv:
        make_folds(cv, for_folds(cv, cases), plan.seed)
    if atlas:
        atlas.labels_in(whole_space(cases.X))
    if plan.background != "auto":
        from pyrogrove.analysis.plots.brains import anatomy

        anatomy(whole_space(cases.X), plan.background)
    with _cluster(plan.scheduler) as backend:
        model, same_fit = fit_or_resume(estimator, cases, study, results, plan.extend)
        results.table(LEFT_OUT, study.left_out)
        odd = [(name, found.kind) for found in model._odd_rows for name in found.facts["names"]]
        results.table(ODD_ROWS, pd.DataFrame(odd, columns=["case", "finding"]))
        _write_selection(model, plan.fdr, atlas, results)
        regions = _write_regions(model, plan, atlas, study.layout.outcome, results) if cases.images else None
        data = (estimator, cases.X, study.y)
        shared: dict[str, Any] = {
            "groups": study.groups,
            "random_state": plan.seed,
            "resume": results.resume,
        }
        shared |= cases.keywords
        validation = stability = permutation = None
        with joblib.parallel_config(**backend or {"n_jobs": plan.jobs}):
            if cv:
                tell("Cross-validating.")
                validation = cross_validate(*data, cv=cv, level=plan.level, **shared)
                scores = validation.scores().join(validation.compare()).reset_index()
                results.table("scores.csv", scores.assign(level=plan.level))
                held_out = validation.table()
                results.table(
                    HELD_OUT, held_out.assign(level=plan.level) if "lower" in held_out else held_out
                )
            if plan.stability:
                tell(f"Fitting {plan.stability} subsamples.")
                stability = stability_selection(*data, splits=plan.stability, fdr=plan.fdr, **shared)
                results.maps(stability.space, stability=stability.probability, stable=stability.mask)
                results.maps(stability.space, region_stability=stability.regions.probability)
                results.table("stable_regions.csv", stability.table(atlas))
                assert regions is not None
                results.table(
                    "region_table.csv", regions.table(atlas).assign(stability=stability.of(regions))
                )
            if plan.permutations:
                tell(f"Cross-validating {plan.permutations} permutations.")
                permutation = permutation_test(*data, cv=cv, permutations=plan.permutations, **shared)
    details = plan.fdr, plan.level, atlas, plan.background, study, validation, stability, permutation
    verdicts = model._write_report(results.path(REPORT), *details)
    results.publish(same_fit)
    for verdict in verdicts:
        print(verdict.question, verdict.answer, *verdict.details[:1])


@contextmanager
def _cluster(address: str | None) -> Iterator[dict[str, Any]]:
    """joblib's settings for the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError(
            "--scheduler needs Dask: install pyrogrove with its extra, pyrogrove[dask]."
        ) from error
    with Client(address) as client:
        # Workers may sit in a batch queue for hours, so wait for the first without a limit.
        if not client.ncores():
            tell(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        yield {"backend": "dask", "n_jobs": -1}


def _write_regions(model: Any, plan: Plan, atlas: Atlas | None, outcome: str, results: Results) -> Regions:
    regions: Regions = model._regions(plan.fdr)  # the selection has given the warnings
    results.table("region_table.csv", regions.table(atlas))
    results.maps(regions.space, region_labels=regions.labels)
    if atlas is not None:
        results.table("region_effects.csv", model.region_effects(atlas, plan.level))
    figure = regions.plot(atlas, background=plan.background, outcome=outcome)
    for ending in ("pdf", "svg"):
        write_figure(figure, results.path(f"region_figure.{ending}"))
    return regions


def _write_selection(model: Any, fdr: float, atlas: Atlas | None, results: Results) -> None:
    if not hasattr(model, "inclusion_probability_"):
        return
    selection = model.select(fdr=fdr)
    if isinstance(selection, Selection):
        results.maps(
            selection.space,
            inclusion=selection.probability,
            selected=selection.mask,
            effect=selection.effect,
            effect_sd=model.effect_sd_,
        )
        results.table("regions.csv", selection.table(atlas))
        results.table("clusters.csv", selection.table())
    else:
        results.table("features.csv", selection.table(selected_only=False))
