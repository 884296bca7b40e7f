"""What `pyrogrove fit` does."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.base import clone

import pyrogrove
from pyrogrove.analysis import sentences
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.images.stacks import whole_space
from pyrogrove.datasets.tables.study import Study
from pyrogrove.datasets.writing import check_writable, write_csv, write_figure, write_image
from pyrogrove.estimators.loading import load
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.cross_validation import cross_validate
from pyrogrove.validation.jobs import run_name
from pyrogrove.validation.permutation import permutation_test
from pyrogrove.validation.splits import TrainOnOneGroup, make_folds
from pyrogrove.validation.stability import stability_selection

_MODELS = {"svnn": "SVNN", "stgp": "STGP", "bnt": "BNT", "trees": "BayesianTree", "bnn": "BNN"}
_RESULTS = (
    *(f"{name}.nii.gz" for name in ("inclusion", "selected", "effect", "effect_sd", "stability", "stable")),
    *(
        f"{name}.csv"
        for name in ("regions", "clusters", "stable_regions", "features", "scores", "held_out", "left_out")
    ),
    *("region_table.csv", "region_effects.csv", "region_labels.nii.gz", "region_stability.nii.gz"),
    *("region_figure.pdf", "region_figure.svg", "report.html"),
)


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


def make_estimator(model: str, study: Study, arguments: dict[str, Any]) -> Any:
    """A classifier for an outcome of text or of two values, else a regressor."""
    labels = not pd.api.types.is_numeric_dtype(study.y)
    if labels and study.y.nunique() > max(20, len(study.y) / 2):
        raise ValueError(
            f"The outcome {study.y.name!r} is text that differs in most rows, such as {study.y.iloc[0]!r}."
        )
    classes = labels or (study.y.nunique() == 2 and "family" not in arguments and (study.y % 1 == 0).all())
    estimator = getattr(pyrogrove, _MODELS[model] + ("Classifier" if classes else "Regressor"))()
    known = estimator.get_params(deep=False)
    if unknown := sorted(arguments.keys() - known.keys()):
        raise ValueError(
            f"{type(estimator).__name__} has no setting {unknown[0]!r}. Choose another --model, or --set any "
            f"of: {', '.join(known)}."
        )
    return estimator.set_params(**arguments)


def run_fit(estimator: Any, study: Study, plan: Plan) -> None:
    """Check all that can fail early; fit; validate; write each result as soon as it is known."""
    check_writable(plan.out / "model.nc")
    atlas = None if plan.atlas is None else read_atlas(plan.atlas)
    tell_rows(study.left_out, len(study.y), "; left_out.csv lists them all")
    for note in study.notes:
        tell(note)
    for caveat in study.caveats:
        warnings.warn(caveat, stacklevel=1)
    cases = Cases.prepare(estimator, study.X, study.y, None, study.groups)
    cv = TrainOnOneGroup(plan.train_on_one) if plan.train_on_one else plan.cv
    if cv:
        make_folds(cv, cases, plan.seed)
    if atlas:
        atlas.labels_in(whole_space(cases.X))
    if plan.background != "auto":
        from pyrogrove.analysis.plots.brains import anatomy

        anatomy(whole_space(cases.X), plan.background)
    results = _Results(plan.out)
    with _cluster(plan.scheduler) as backend:
        model = _fit_or_resume(estimator, cases, study, plan)
        results.table("left_out.csv", study.left_out)
        _write_selection(model, plan.fdr, atlas, results)
        regions = _write_regions(model, plan, atlas, str(study.y.name), results) if cases.images else None
        data = (estimator, cases.X, study.y)
        shared: dict[str, Any] = {
            "groups": study.groups,
            "random_state": plan.seed,
            "resume": plan.out / "resume",
        }
        shared |= cases.keywords
        validation = stability = permutation = None
        with joblib.parallel_config(**backend or {"n_jobs": plan.jobs}):
            if cv:
                tell("Cross-validating.")
                validation = cross_validate(*data, cv=cv, **shared)
                results.table("scores.csv", validation.scores().join(validation.compare()).reset_index())
                results.table("held_out.csv", validation.table())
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
    report = results.path("report.html")
    details = plan.fdr, atlas, plan.background, study, validation, stability, permutation
    for verdict in model._write_report(report, *details):
        print(verdict.question, verdict.answer, *verdict.details[:1])
    print(f"The report is {report}.")
    if stale := [name for name in _RESULTS if name not in results.names and (plan.out / name).exists()]:
        warnings.warn(sentences.stale_files(str(plan.out), stale), stacklevel=1)


class _Results:
    """The output folder, and the files that this run wrote there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, set[str]()

    def path(self, name: str) -> Path:
        self.names.add(name)
        return self.folder / name

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(table, self.path(name))

    def maps(self, space: Space, **maps: Any) -> None:
        for name, values in maps.items():
            write_image(space.to_nifti(values), self.path(f"{name}.nii.gz"))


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


def _fit_or_resume(estimator: Any, cases: Cases, study: Study, plan: Plan) -> Any:
    out = plan.out
    run, path = run_name(estimator, replace(cases, groups=None), study.layout), out / "model.nc"
    model = None
    with suppress(FileNotFoundError, ValueError):  # none yet, or not readable
        model = load(path)
    if model is not None and getattr(model, "_run", None) == run:
        if plan.extend:
            return _extend(
                model.set_params(progress=estimator.progress, n_jobs=plan.jobs), cases, study, path
            )
        tell(f"{path} holds this fit already.")
        for problem in model.diagnostics().attrs["problems"]:
            warnings.warn(problem, stacklevel=1)
        return model
    if plan.extend:
        raise ValueError(
            f"{path} holds no fit with these data and settings, so there is nothing to extend. Repeat the command "
            "that made it, or leave out --extend."
        )
    tell(f"Fitting {type(estimator).__name__}.")
    model, checkpoint = clone(estimator), out / "resume" / f"fit-{run}.checkpoint"
    resumable = "checkpoint" in model.get_params(deep=False) and model.checkpoint is None
    if resumable:
        model.checkpoint = checkpoint
    model.fit(cases.X, study.y, **cases.keywords)
    if resumable:
        model.checkpoint = None
    model._layout, model._run = study.layout, run
    model.save(path)
    checkpoint.unlink(missing_ok=True)
    return model


def _extend(model: Any, cases: Cases, study: Study, path: Path) -> Any:
    draws = model.draws_.sizes["draw"]
    tell(f"Extending its chains from {draws} to {2 * draws} draws.")
    checkpoint = path.parent / "resume" / f"extend-{model._run}-{draws}.checkpoint"
    model.extend(cases.X, study.y, **cases.keywords, checkpoint=checkpoint).save(path)
    checkpoint.unlink()
    return model


def _write_regions(model: Any, plan: Plan, atlas: Atlas | None, outcome: str, results: _Results) -> Regions:
    regions: Regions = model._regions(plan.fdr)  # the selection has given the warnings
    results.table("region_table.csv", regions.table(atlas))
    regions.to_nifti(results.path("region_labels.nii.gz"))
    if atlas is not None:
        results.table("region_effects.csv", model.region_effects(atlas))
    figure = regions.plot(atlas, background=plan.background, outcome=outcome)
    for ending in ("pdf", "svg"):
        write_figure(figure, results.path(f"region_figure.{ending}"))
    return regions


def _write_selection(model: Any, fdr: float, atlas: Atlas | None, results: _Results) -> None:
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
