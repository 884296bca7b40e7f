"""What `pyrogrove predict` does."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import gen_batches

from pyrogrove.analysis.validation import prediction_table
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.datasets.images.stacks import stack_new_images
from pyrogrove.datasets.tables.covariates import split_frame
from pyrogrove.datasets.tables.study import Layout, read_new_cases
from pyrogrove.datasets.tables.table import Recode
from pyrogrove.datasets.writing import check_writable, write_csv
from pyrogrove.estimators.loading import load
from pyrogrove.validation.cases import takes_images

_TABLE = "explanations.csv"
_VOXELS_AT_ONCE = 2**25


def run_predict(
    model_path: Path,
    table: Path,
    out: Path,
    *,
    images: str | None,
    level: float,
    recode: Recode,
    decimal: str | None,
    explain: Path | None = None,
    atlas: Path | None = None,
) -> None:
    """Write one row of predictions for each row of the table that has its image."""
    if check_writable(out).resolve() in (table.resolve(), model_path.resolve()):
        raise ValueError(f"--out would overwrite {out}, which is an input. Give another name.")
    if explain is not None and (
        explain.exists()
        and any(explain.iterdir())
        or check_writable(explain / _TABLE).resolve() == out.resolve()
    ):
        raise ValueError(
            f"--explain needs a new or empty folder of its own, so that no file in {explain} is lost."
        )
    model = load(model_path)
    if atlas is not None and not takes_images(model):
        raise ValueError(f"--atlas names the regions of images, and {model_path} is a model of a table.")
    named = None if atlas is None else read_atlas(atlas)
    if named is not None:
        named.labels_in(model.space_)
    layout = _layout_of(model)
    layout = replace(layout, images=images or layout.images)
    if takes_images(model) != bool(layout.images):
        raise ValueError(f"{model_path} {'needs' if takes_images(model) else 'takes no'} --images.")
    frame, left_out, notes = read_new_cases(table, layout, recode=recode, decimal=decimal)
    tell_rows(left_out, len(frame), "", most=len(left_out))
    for note in notes:
        tell(note)
    X, covariates = split_frame(frame, None) if layout.images else (frame, None)
    if layout.images:
        X = stack_new_images(
            X, model.space_, whole=model._adjusts_for_volume
        )  # read once, for all that follows
    keywords = {} if covariates is None else {"covariates": covariates}
    if is_classifier(model):
        predictions = prediction_table(model.predict_proba(X, **keywords), None, model.classes_)
    else:
        interval = (
            model.predict_interval(X, level=level, **keywords) if hasattr(model, "predict_interval") else None
        )
        predictions = prediction_table(model.predict(X, **keywords), interval, None)
    write_csv(predictions.set_axis(frame.index).reset_index(), out)
    print(f"Wrote {len(frame):,} predictions to {out}.")
    if explain is not None:
        _write_explanations(model, X, covariates, frame.index, named, explain)
        print(f"Wrote their explanations to {explain}.")


def _write_explanations(
    model: Any, X: Any, covariates: Any, ids: pd.Index, atlas: Atlas | None, folder: Path
) -> None:
    """A table of every row's parts, and for images each row's map and its deviation."""
    if not takes_images(model):
        why = model.explain(X)
        write_csv(
            pd.DataFrame(why.maps_sd, ids, why.names).reset_index(allow_duplicates=True),
            folder / "explanations_sd.csv",
        )
        write_csv(why.table().set_axis(ids).reset_index(allow_duplicates=True), folder / _TABLE)
        return
    # Ids are users' text, so a number keeps the files apart.
    names = [
        f"{row + 1:0{len(str(len(ids)))}d}_{re.sub(r'[^A-Za-z0-9-]+', '_', str(own))[:60]}"
        for row, own in enumerate(ids)
    ]
    tables = []
    for rows in gen_batches(len(ids), max(1, _VOXELS_AT_ONCE // model.space_.mask.size)):
        why = model.explain(X[rows], None if covariates is None else covariates.iloc[rows])
        tables.append(why.table(atlas))
        for row, name in enumerate(names[rows]):
            why.to_nifti(row, folder / f"{name}.nii.gz")
            why.to_nifti(row, folder / f"{name}_sd.nii.gz", sd=True)
    table = pd.concat(tables).set_axis(ids)
    table.insert(0, "map", [f"{name}.nii.gz" for name in names], allow_duplicates=True)
    write_csv(table.reset_index(allow_duplicates=True), folder / _TABLE)


def _layout_of(model: Any) -> Layout:
    """The columns that the model uses, as its table had them. One fitted in Python knows only their names."""
    layout = getattr(model, "_layout", None) or Layout("", None, None, {}, {})
    if (encoding := model._table_encoding) is None:
        return layout
    if not encoding.named:
        raise ValueError("This model was fitted to columns without names, so predict with it in Python.")
    used = {encoding.columns[c.position]: "text" if c.levels else "number" for c in encoding.used}
    return replace(layout, kinds={name: layout.kinds.get(name, kind) for name, kind in used.items()})
