"""What `pyrogrove predict` does."""

import re
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import prediction_table
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.cli.drafts import Draft, drafting
from pyrogrove.cli.inputs import atlas_files, image_files, spare_inputs
from pyrogrove.cli.locking import LOCKS
from pyrogrove.cli.options import read_patterns
from pyrogrove.cli.ownership import recorded_results
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.images.stacks import stack_new_images
from pyrogrove.datasets.rows.messages import KINDS as ABOUT_ROWS
from pyrogrove.datasets.tables.cells import spell
from pyrogrove.datasets.tables.covariates import image_column_names, split_frame
from pyrogrove.datasets.tables.study import Layout, read_new_cases
from pyrogrove.datasets.tables.table import Recode
from pyrogrove.estimators.loading import load
from pyrogrove.models.likelihoods.automatic import FEW_LEVELS
from pyrogrove.storage.estimators import private_names
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.writing import check_writable, write_csv
from pyrogrove.validation.cases import takes_images

_TABLE, _DEVIATIONS = "explanations.csv", "explanations_sd.csv"
_VOXELS_AT_ONCE = 2**25


def run_predict(
    model_path: Path,
    table: Path,
    out: Path,
    *,
    sources: Sequence[Path],
    images: list[str] | None,
    level: float,
    times: Sequence[float] = (),
    probabilities: bool = False,
    recode: Recode,
    decimal: str | None,
    explain: Path | None = None,
    atlas: Path | None = None,
    allow_odd_rows: bool = False,
) -> None:
    """Write one row of predictions for each row of the table that has its image.

    `sources` are any other files that the command has read.
    """
    out, inputs = (
        check_writable(out),
        [model_path, *private_names(model_path), table, *sources, *atlas_files(atlas)],
    )
    spare_inputs([out], inputs)
    if out.exists() and any(out.samefile(out.parent / name) for name in recorded_results(out.parent)):
        raise FileExistsError(f"--out would overwrite {out}, which is a result of a fit. Give another name.")
    model = load(model_path)
    model.allow_odd_rows |= allow_odd_rows
    if atlas is not None and not takes_images(model):
        raise ValueError(f"--atlas names the regions of images, and {model_path} is a model of a table.")
    if times and not hasattr(model, "predict_survival"):
        raise ValueError(f"--times is for a model of survival, which {model_path} is not.")
    if probabilities and not hasattr(model, "predict_proba"):
        raise ValueError(f"--probabilities is for a model of levels or classes, which {model_path} is not.")
    named = None if atlas is None else read_atlas(atlas)
    if named is not None:
        named.labels_in(model.space_)
    layout = _layout_of(model)
    columns = image_column_names(model.image_columns) if takes_images(model) else []
    layout = _with_patterns(layout, read_patterns(images, table.parent, columns), columns)
    if takes_images(model) != bool(layout.images):
        raise ValueError(f"{model_path} {'needs' if takes_images(model) else 'takes no'} --images.")
    optional = model._table_encoding.optional if model._table_encoding else ()
    frame, left_out, notes = read_new_cases(table, layout, recode=recode, decimal=decimal, optional=optional)
    tell_rows(left_out, len(frame), "", most=len(left_out))
    for note in notes:
        tell(note)
    inputs += image_files(frame[columns].to_numpy().ravel())
    spare_inputs([out], inputs)
    maps = (
        [f"{name}{end}" for name in _map_names(frame.index) for end in ("", "_sd")] if layout.images else []
    )
    names = [*(file for name in maps for file in model.space_.file_names(name)), _DEVIATIONS, _TABLE]
    with nullcontext() if explain is None else drafting(explain, "predict") as draft:
        if draft is not None:
            _check_unused(draft, names, out)
            draft.check(names, [], inputs)
            draft.begin()
        X, covariates = split_frame(frame, None, columns) if layout.images else (frame, None)
        if layout.images:  # read once, for all that follows
            whole = model._adjusts_for_volume or any(own.sparse for own in model.space_.layers.values())
            X = stack_new_images(X, model.space_, whole=whole)
        predictions = _flagged_predictions(model, X, covariates, level, times, probabilities)
        if draft is not None:
            with warnings.catch_warnings(action="ignore"):  # the predictions have given those about the rows
                _write_explanations(model, X, covariates, frame.index, named, draft.path)
        write_csv(predictions.set_axis(frame.index).reset_index(), out)
        ends = f", with {100 * level:g}% intervals," * ("lower" in predictions)
        print(f"Wrote {len(frame):,} predictions{ends} to {out}.")
        if draft is not None:
            draft.publish(names)
            print(f"Wrote their explanations to {explain}.")


def _with_patterns(layout: Layout, patterns: str | dict[str, str] | None, columns: list[str]) -> Layout:
    """The patterns of the fit, but for these, under the names of the model's image `columns`."""
    if not patterns:
        return layout
    patterns = layout.patterns | (
        patterns if isinstance(patterns, dict) else {(columns or ["image"])[0]: patterns}
    )
    if lacking := [name for name in columns if name not in patterns]:
        raise ValueError(f"The model also needs --images {lacking[0]}=PATTERN.")
    return replace(layout, images=patterns)


def _check_unused(draft: Draft, names: list[str], out: Path) -> None:
    """The explanations' folder holds nothing but what a stopped run left, and none of them is named as `out` is."""
    if {file.name for file in draft.folder.iterdir()} - {draft.path.name, *LOCKS}:
        raise FileExistsError(
            f"--explain needs a new or empty folder of its own, so that no file in {draft.folder} is lost."
        )
    among = out.parent.samefile(draft.folder) and out.name.casefold() in map(str.casefold, names)
    if among or out.is_dir():
        raise ValueError(f"--explain needs the name {out} too. Give --out another.")


def _flagged_predictions(model: Any, *asked: Any) -> pd.DataFrame:
    """If any row is unlike the training rows, a last column `warning` says which, and how."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = _predictions(model, *asked)
    flags: dict[int, dict[str, None]] = {}
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
        found = next(iter(getattr(warning.message, "args", ())), None)
        if isinstance(found, Finding) and found.kind in {*ABOUT_ROWS, "unseen_levels"}:
            for row in found.facts["rows"]:
                flags.setdefault(row, {})[found.kind.replace("_", " ")] = None
    return (
        table.assign(warning=["; ".join(flags.get(row, ())) for row in range(len(table))]) if flags else table
    )


def _predictions(
    model: Any, X: Any, covariates: Any, level: float, times: Sequence[float], probabilities: bool
) -> pd.DataFrame:
    """Unasked, only a few levels get their probabilities, and only where the user chose the ordinal family."""
    keywords = {} if covariates is None else {"covariates": covariates}
    if is_classifier(model):
        return prediction_table(model.predict_proba(X, **keywords), None, model.classes_)
    interval = (
        model.predict_interval(X, level=level, **keywords) if hasattr(model, "predict_interval") else None
    )
    table = prediction_table(model.predict(X, **keywords), interval, None)
    few = hasattr(model, "predict_proba") and model.family != "auto" and len(model.levels_) <= FEW_LEVELS
    if probabilities or few:
        names = [f"probability_{spell(level)}" for level in model.levels_]
        return table.join(pd.DataFrame(model.predict_proba(X, **keywords), columns=names))
    if times:
        names = [f"survival_{spell(time)}" for time in times]
        return table.join(pd.DataFrame(model.predict_survival(X, times, **keywords), columns=names))
    return table


def _map_names(ids: pd.Index) -> list[str]:
    """Ids are users' text, so a number keeps the files apart."""
    return [
        f"{row + 1:0{len(str(len(ids)))}d}_{re.sub(r'[^A-Za-z0-9-]+', '_', str(own))[:60]}"
        for row, own in enumerate(ids)
    ]


def _write_explanations(
    model: Any, X: Any, covariates: Any, ids: pd.Index, atlas: Atlas | None, folder: Path
) -> None:
    """A table of every row's parts, and for images each row's map and its deviation."""
    if not takes_images(model):
        why = model.explain(X)
        write_csv(
            pd.DataFrame(why.maps_sd, ids, why.names).reset_index(allow_duplicates=True),
            folder / _DEVIATIONS,
        )
        write_csv(why.table().set_axis(ids).reset_index(allow_duplicates=True), folder / _TABLE)
        return
    names, tables = _map_names(ids), []
    for rows in gen_batches(len(ids), max(1, _VOXELS_AT_ONCE // model.space_.mask.size)):
        why = model.explain(X[rows], None if covariates is None else covariates.iloc[rows])
        tables.append(why.table(atlas))
        for row, name in enumerate(names[rows]):
            why.write(row, folder / name)
            why.write(row, folder / f"{name}_sd", sd=True)
    table = pd.concat(tables).set_axis(ids)
    table.insert(0, "map", [" ".join(model.space_.file_names(name)) for name in names], allow_duplicates=True)
    write_csv(table.reset_index(allow_duplicates=True), folder / _TABLE)


def _layout_of(model: Any) -> Layout:
    """The columns that the model uses, as its table had them. One fitted in Python knows only their names."""
    layout = getattr(model, "_layout", None) or Layout("", None, None, {}, {})
    if (encoding := model._table_encoding) is None:
        return layout
    if encoding.given and not encoding.named:
        raise ValueError("This model was fitted to columns without names, so predict with it in Python.")
    used = {
        encoding.columns[c.position]: "text" if c.levels or c.grouping else "number" for c in encoding.used
    }
    return replace(layout, kinds={name: layout.kinds.get(name, kind) for name, kind in used.items()})
