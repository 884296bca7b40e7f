"""`pyrogrove plan`: from a study's images to its power at several sample sizes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyrogrove
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import Draft, drafting
from pyrogrove.cli.inputs import atlas_files, image_files
from pyrogrove.cli.options.plan import PlanOptions
from pyrogrove.cli.parsing import read_patterns, read_settings
from pyrogrove.datasets.studies.study import Layout, read_new_cases
from pyrogrove.storage.estimators import PRIVATE_FOLDER
from pyrogrove.utils.writing import write_csv, write_figure
from pyrogrove.validation.calibration import check_calibration
from pyrogrove.validation.power import PowerCurve

_RESULTS = ("repeats.csv", "power.csv", "power.pdf", "power.svg", "report.html")


def run(options: PlanOptions) -> None:
    """Simulate studies from the table's images, and write their tables, figure and report."""
    layout = Layout("", options.id_column, read_patterns(options.images, options.table.parent), {}, {})
    X, left_out, notes = read_new_cases(options.table, layout)
    if options.id_column not in (None, *X.index.names):
        raise ValueError(f"There is no column {options.id_column!r} in {options.table.name} for --id.")
    estimator, region = _estimator(options, list(X)), _region(options)
    inputs = [options.table, *atlas_files(options.atlas)]
    inputs += image_files([*X.to_numpy().ravel(), estimator.mask, estimator.mesh, *(options.region or ())])
    with drafting(options.out, "plan") as draft:
        _begin(draft, inputs)
        tell_rows(len(X), left_out, notes)
        tell(
            f"The model, {type(estimator).__name__}, is being fitted to {options.repeats} studies of each size."
        )
        table = check_calibration(
            estimator,
            X,
            sizes=options.sizes or "auto",
            region=region,
            atlas=options.atlas,
            r2=options.r2,
            fdr=options.fdr,
            repeats=options.repeats,
            random_state=options.seed,
            n_jobs=options.jobs,
            resume=draft.folder / PRIVATE_FOLDER / "resume",
        )
        curve = PowerCurve(table, options.power)
        _write(curve, draft)
    for verdict in curve._plan().verdicts:
        print(verdict.question, verdict.answer, *verdict.details[:1])
    print(f"The report is {draft.folder / _RESULTS[-1]}.")


def _estimator(options: PlanOptions, columns: list[Any]) -> Any:
    named = {name: getattr(options, name) for name in ("voxel_mm", "chains", "warmup", "draws", "thin")}
    named |= {name: getattr(options, name) or None for name in ("impute", "allow_odd_rows")}
    named["mask"] = str(options.mask) if options.mask else None
    named["mesh"] = options.mesh[0] if options.mesh and len(options.mesh) == 1 else options.mesh or None
    named["image_columns"] = columns if len(columns) > 1 else None
    given = read_settings(options.settings, {name: x for name, x in named.items() if x is not None})
    kind = getattr(pyrogrove, options.model.upper() + ("Classifier" if options.binary else "Regressor"))
    if unknown := given.keys() - (known := kind().get_params(deep=False)).keys():
        raise ValueError(f"{kind.__name__} has no setting {min(unknown)!r}. It has: {', '.join(known)}.")
    return kind(**{"n_jobs": options.jobs} | given)


def _region(options: PlanOptions) -> Any:
    """Return `--region` as names in the atlas, a share of the voxels or a file."""
    if options.atlas or not options.region:
        return options.region or 0.02
    try:
        return float(options.region[0])
    except ValueError:
        return options.region[0]


def _begin(draft: Draft, inputs: Sequence[Path]) -> None:
    """Refuse a folder in which the results would replace any file but those of an earlier plan."""
    draft.check(_RESULTS, draft.recorded(_RESULTS), inputs)
    for taken in filter(Path.is_file, (private := draft.folder / PRIVATE_FOLDER, private / "resume")):
        raise FileExistsError(f"{taken} is a file, and a plan needs that name for a folder. Move it.")
    draft.begin()


def _write(curve: PowerCurve, draft: Draft) -> None:
    """Draft all the results, and then let them replace the earlier ones."""
    repeats, summary, *figures, report = map(draft.file, _RESULTS)
    write_csv(curve.table, repeats)
    write_csv(curve.summary(), summary)
    for path in figures:
        write_figure(curve.plot(), path)
    curve.report(report)
    draft.publish_recorded(_RESULTS)
