"""A saved model and a table of new cases, as `predict` and `evaluate` read them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pyrogrove.cli.options.evaluate import EvaluateOptions
from pyrogrove.cli.options.predict import PredictOptions
from pyrogrove.cli.parsing import family_files, read_family, read_patterns, read_recodings
from pyrogrove.datasets.features.covariates import image_column_names
from pyrogrove.datasets.studies.study import Layout, read_new_cases
from pyrogrove.estimators.loading import load
from pyrogrove.storage.estimators import private_names
from pyrogrove.utils.findings import Finding
from pyrogrove.validation.cases import takes_images

Options = PredictOptions | EvaluateOptions


def input_files(options: Options) -> list[Path]:
    """Return the files of the model and the table, which no result may replace."""
    return [options.model, *private_names(options.model), options.table, *family_files(options.family)]


def load_model(options: Options) -> Any:
    if options.family:
        read_family(options.family)  # `load` finds the class once its file is imported
    model = load(options.model)
    model.allow_odd_rows |= options.allow_odd_rows
    return model


def image_columns(model: Any) -> list[str]:
    return image_column_names(model.image_columns) if takes_images(model) else []


def read_rows(
    model: Any, options: Options, further: Mapping[str, str] | None = None
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """Return the model's inputs beside any `further` columns of these kinds, the rows left out, and the notes."""
    layout = _layout(model, options, image_columns(model))
    optional = model.masker_.encoding.optional if model.masker_.encoding else ()
    return read_new_cases(
        options.table,
        replace(layout, kinds={**(further or {}), **layout.kinds}),
        recode=read_recodings(options.recode),
        decimal=options.decimal,
        optional=[name for name in optional if name not in (further or {})],
    )


def _layout(model: Any, options: Options, image_columns: list[str]) -> Layout:
    """Return how to read the new table: as the fit read its own, but for the columns in use and any new `--images`.

    A model that was fitted in Python knows only the names of its columns.
    """
    layout = getattr(model, "_layout", None) or Layout("", None, None, {}, {})
    if (encoding := model.masker_.encoding) is not None:
        if encoding.given and not encoding.named:
            raise ValueError("This model was fitted to columns without names, so use it in Python.")
        used = {
            encoding.columns[c.position]: "text" if c.levels or c.grouping else "number"
            for c in encoding.used
        }
        layout = replace(layout, kinds={name: layout.kinds.get(name, kind) for name, kind in used.items()})
    given = read_patterns(options.images, options.table.parent, image_columns)
    if bool(image_columns) != bool(given or layout.images):
        raise ValueError(f"{options.model} {'needs' if image_columns else 'takes no'} --images.")
    if not given:
        return layout
    patterns = layout.patterns | (given if isinstance(given, dict) else {image_columns[0]: given})
    if lacking := [name for name in image_columns if name not in patterns]:
        raise ValueError(f"The model also needs --images {lacking[0]}=PATTERN.")
    return replace(layout, images=patterns)
