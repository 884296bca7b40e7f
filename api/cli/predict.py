"""`pyrogrove predict`: from a saved model and a table of new cases to predictions and their explanations."""

import re
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import prediction_table
from pyrogrove.cli.console import tell_rows
from pyrogrove.cli.drafts import LOCKS, Draft, drafting
from pyrogrove.cli.inputs import atlas_files, image_files, spare_inputs
from pyrogrove.cli.new_cases import image_columns, input_files, load_model, read_rows
from pyrogrove.cli.options.predict import PredictOptions
from pyrogrove.cli.results import recorded_results
from pyrogrove.datasets.features.covariates import split_frame
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.maskers.stacks import stack_new_images
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.datasets.tables.cells import cell_text
from pyrogrove.models.likelihoods.automatic import FEW_LEVELS
from pyrogrove.utils.findings import finding_of, warn
from pyrogrove.utils.writing import check_writable, write_csv
from pyrogrove.validation.cases import takes_images

_TABLE, _SD_TABLE = "explanations.csv", "explanations_sd.csv"
_VOXELS_AT_ONCE = 2**25


def run(options: PredictOptions) -> None:
    """Write one row of predictions for each row of the table that has its images."""
    out, inputs = check_writable(options.out), input_files(options) + atlas_files(options.atlas)
    spare_inputs([out], inputs)
    if out.exists() and any(out.samefile(out.parent / name) for name in recorded_results(out.parent)):
        raise FileExistsError(f"--out would overwrite {out}, which is a result of a fit. Give another name.")
    model = _load_model(options)
    atlas = None if options.atlas is None else read_atlas(options.atlas)
    if atlas is not None:
        atlas.labels_in(model.space_)
    columns = image_columns(model)
    frame, left_out, notes = read_rows(model, options)
    tell_rows(len(frame), left_out, notes)
    inputs += image_files(frame[columns].to_numpy().ravel())
    spare_inputs([out], inputs)
    maps = [name + end for name in _map_names(frame.index) for end in ("", "_sd")] if columns else []
    names = [*(file for name in maps for file in model.space_.file_names(name)), _SD_TABLE, _TABLE]
    with nullcontext() if options.explain is None else drafting(options.explain, "predict") as draft:
        if draft is not None:
            _check_unused(draft, names, out)
            draft.check(names, [], inputs)
            draft.begin()
        X, covariates = frame, None
        if columns:  # the images are read once, for all that follows
            X, covariates = split_frame(frame, None, columns)
            covariates = (
                frame[[]] if covariates is None and model.masker_.encoding else covariates
            )  # for its ids
            X = stack_new_images(
                X, model.space_, whole=model.masker_.adjusts_for_volume or model.space_.has_lesions
            )
        with warnings.catch_warnings(record=True, action="always") as caught:
            predictions = _predictions(model, X, covariates, options)
        predictions = _flagged(predictions, caught)
        if draft is not None:
            with warnings.catch_warnings(action="ignore"):  # the predictions have warned about these rows
                _write_explanations(model, X, covariates, frame.index, atlas, draft.path)
        write_csv(predictions.set_axis(frame.index).reset_index(), out)
        intervals = f", with their {100 * options.level:g}% intervals," if "lower" in predictions else ""
        print(f"The predictions of {len(frame):,} rows{intervals} are in {out}.")
        if draft is not None:
            draft.publish(names)
            print(f"Their explanations are in {options.explain}.")


def _load_model(options: PredictOptions) -> Any:
    """Load the model, and refuse any option that does not apply to it."""
    model, path = load_model(options), options.model
    if options.atlas and not takes_images(model):
        raise ValueError(f"--atlas names the regions of images, and {path} is a model of a table.")
    if options.times and not hasattr(model, "predict_survival"):
        raise ValueError(f"--times is for a model of survival, which {path} is not.")
    if options.probabilities and not hasattr(model, "predict_proba"):
        raise ValueError(f"--probabilities is for a model of levels or classes, which {path} is not.")
    return model


def _check_unused(draft: Draft, names: list[str], out: Path) -> None:
    """Refuse a folder that holds more than a stopped run left, or in which `out` would be in the way."""
    if {file.name for file in draft.folder.iterdir()} - {draft.path.name, *LOCKS}:
        raise FileExistsError(
            f"--explain needs a new or empty folder of its own, so that no file in {draft.folder} is lost."
        )
    among = out.parent.samefile(draft.folder) and out.name.casefold() in map(str.casefold, names)
    if among or out.is_dir():
        raise ValueError(f"--explain needs the name {out} too. Give --out another.")


def _flagged(table: pd.DataFrame, caught: list[warnings.WarningMessage]) -> pd.DataFrame:
    """Issue the caught warnings. If any row is unlike the training rows, add a column `warning` that says how."""
    flags: list[list[str]] = [[] for _ in range(len(table))]
    for warning in caught:
        warn(warning.message)
        found = finding_of(warning)
        for row in found.facts["rows"] if found.kind in {*ABOUT_ROWS, "unseen_levels"} else ():
            flags[row].append(found.kind.replace("_", " "))
    return table.assign(warning=["; ".join(dict.fromkeys(kinds)) for kinds in flags]) if any(flags) else table


def _predictions(model: Any, X: Any, covariates: Any, options: PredictOptions) -> pd.DataFrame:
    """Return the table of predictions.

    Without `--probabilities`, levels get their probabilities only if they are few and the user chose the family.
    """
    keywords = {} if covariates is None else {"covariates": covariates}
    if is_classifier(model):
        return prediction_table(model.predict_proba(X, **keywords), None, model.classes_)
    interval = None
    if hasattr(model, "predict_interval"):
        interval = model.predict_interval(X, level=options.level, **keywords)
    table = prediction_table(model.predict(X, **keywords), interval, None)
    few = hasattr(model, "predict_proba") and model.family != "auto" and len(model.levels_) <= FEW_LEVELS
    if options.probabilities or few:
        names = [f"probability_{cell_text(level)}" for level in model.levels_]
        return table.join(pd.DataFrame(model.predict_proba(X, **keywords), columns=names))
    if options.times:
        names = [f"survival_{cell_text(time)}" for time in options.times]
        return table.join(pd.DataFrame(model.predict_survival(X, options.times, **keywords), columns=names))
    return table


def _map_names(ids: pd.Index) -> list[str]:
    """Return a file name for each row's map. It starts with the row's number, since ids may repeat once made safe."""
    safe = [re.sub(r"[^A-Za-z0-9-]+", "_", str(name))[:60] for name in ids]
    return [f"{row:0{len(str(len(ids)))}d}_{name}" for row, name in enumerate(safe, 1)]


def _write_explanations(
    model: Any, X: Any, covariates: Any, ids: pd.Index, atlas: Atlas | None, folder: Path
) -> None:
    """Write the contributions to each prediction and their standard deviations, as tables and any maps."""
    if not takes_images(model):
        explanation = model.explain(X)
        sds = pd.DataFrame(explanation.maps_sd, columns=explanation.names)
        for name, table in ((_SD_TABLE, sds), (_TABLE, explanation.table())):
            write_csv(table.set_axis(ids).reset_index(allow_duplicates=True), folder / name)
        return
    names, tables = _map_names(ids), []
    for rows in gen_batches(len(ids), max(1, _VOXELS_AT_ONCE // model.space_.mask.size)):
        explanation = model.explain(X[rows], None if covariates is None else covariates.iloc[rows])
        tables.append(explanation.table(atlas))
        for row, name in enumerate(names[rows]):
            explanation.write(row, folder / name)
            explanation.write(row, folder / f"{name}_sd", sd=True)
    table = pd.concat(tables).set_axis(ids)
    table.insert(0, "map", [" ".join(model.space_.file_names(name)) for name in names], allow_duplicates=True)
    write_csv(table.reset_index(allow_duplicates=True), folder / _TABLE)
