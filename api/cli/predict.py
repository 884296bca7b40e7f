"""What `pyrogrove predict` does."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from pyrogrove.analysis.validation import prediction_table
from pyrogrove.cli.console import tell, tell_rows
from pyrogrove.datasets.images.stacks import stack_new_images
from pyrogrove.datasets.tables.covariates import split_frame
from pyrogrove.datasets.tables.study import Layout, read_new_cases
from pyrogrove.datasets.tables.table import Recode
from pyrogrove.datasets.writing import check_writable, write_csv
from pyrogrove.estimators.loading import load
from pyrogrove.validation.cases import takes_images


def run_predict(
    model_path: Path,
    table: Path,
    out: Path,
    *,
    images: str | None,
    level: float,
    recode: Recode,
    decimal: str | None,
) -> None:
    """Write one row of predictions for each row of the table that has its image."""
    if check_writable(out).resolve() in (table.resolve(), model_path.resolve()):
        raise ValueError(f"--out would overwrite {out}, which is an input. Give another name.")
    model = load(model_path)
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
        X = stack_new_images(X, model.space_)  # read once, for the predictions and their intervals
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


def _layout_of(model: Any) -> Layout:
    """The columns that the model uses, as its table had them. One fitted in Python knows only their names."""
    layout = getattr(model, "_layout", None) or Layout("", None, None, {}, {})
    if (encoding := model._table_encoding) is None:
        return layout
    if not encoding.named:
        raise ValueError("This model was fitted to columns without names, so predict with it in Python.")
    used = {encoding.columns[c.position]: "text" if c.levels else "number" for c in encoding.used}
    return replace(layout, kinds={name: layout.kinds.get(name, kind) for name, kind in used.items()})
