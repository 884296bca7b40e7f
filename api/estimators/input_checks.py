"""The look at the rows, from what an estimator is given."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.images.reading import TrainingImages
from pyrogrove.datasets.images.sources import ImageStack
from pyrogrove.datasets.images.surface_files import by_side
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import (
    InputCheck,
    OutcomeKind,
    check_image_rows,
    check_numbers,
    check_table_rows,
    joined_checks,
    named_rows,
    refuse,
    row_names,
)
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.groupings import unmodelled_ids
from pyrogrove.inference.thinning import rows_to_fit
from pyrogrove.models.likelihoods import StudentT
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.findings import Finding

_MOST_COLUMNS = 2000  # evenly spread, that the choice of rows looks at


def image_names(pictures: Any, labels: pd.Index) -> list[str]:
    """Files by their paths below the folder that they share, and any other images by their labels."""
    names = (
        [pictures.name(row) for row in range(len(pictures))] if isinstance(pictures, ImageStack) else pictures
    )
    listed = isinstance(names, list | tuple | np.ndarray | pd.Series) and len(names) == len(labels)
    names = [next(iter(by_side(name).values())) for name in names] if listed else [None]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return [f"image {label}" for label in labels]
    paths = [Path(name).absolute().parts for name in names]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))
    return [str(Path(*path[shared:])) for path in paths]


def names_by_image(pictures: Any, labels: pd.Index) -> list[list[str]]:
    """`image_names` of each of a subject's images."""
    if not isinstance(pictures, Layers):
        return [image_names(pictures, labels)]
    return [
        [f"{name} ({column})" for name in image_names(own, labels)] for column, own in pictures.images.items()
    ]


def warn_or_refuse(look: InputCheck, allow_odd_rows: bool, stacklevel: int) -> None:
    """Refuse what is certain to spoil a fit, unless it is allowed, and warn of all else."""
    refuse(() if allow_odd_rows else look.refusals)
    for found in look.findings:
        warnings.warn(found, stacklevel=stacklevel + 1)


def check_study(
    images: TrainingImages,
    given: Any,
    covariates: tuple[Any, Encoding | None, np.ndarray],
    outcome: Outcome,
    labels: pd.Index,
) -> InputCheck:
    """`given` are the images as the user gave them, and `covariates` their table, its encoding and its matrix."""
    (table, encoding, encoded), names = covariates, names_by_image(given, labels)
    features, columns = (encoded[:, encoding.features], encoding.names) if encoding else (encoded, ())
    far, certain = check_numbers(features, columns, *_numbers(outcome), row_names(labels))
    ids = unmodelled_ids(table, labels, encoded[:, features.shape[1] :])
    marks = zip(np.atleast_2d(images.blank), np.atleast_2d(images.mostly_missing), names, strict=True)
    parts = zip(images.space.spans, images.space.layers.values(), marks, strict=True)
    units = np.ravel(images.space.voxel_units)
    look = joined_checks(
        [
            check_image_rows(images.voxels[:, span], layer.sparse, blank, gappy, own, units[span.start])
            for span, layer, (blank, gappy, own) in parts
        ]
    )
    return look._replace(findings=(*far, *look.findings, *ids), refusals=(*certain, *look.refusals))


def check_features(
    table: Any, encoding: Encoding, x: np.ndarray, outcome: Outcome, labels: pd.Index
) -> InputCheck:
    """`x` is the table's matrix."""
    ids = [table.iloc[:, at] for at in encoding.left_out] if isinstance(table, pd.DataFrame) else []
    look = check_table_rows(x, encoding.names, *_numbers(outcome), labels, ids)
    return look._replace(
        findings=(*look.findings, *unmodelled_ids(table, labels, x[:, encoding.features.stop :]))
    )


def with_repeats_left_out(
    look: InputCheck,
    x: np.ndarray,
    encoding: Encoding | None,
    encoded: np.ndarray,
    outcome: Outcome,
    labels: pd.Index,
) -> InputCheck:
    """With a finding for each grouping whose intercepts would hide the effects of the features or voxels `x`."""
    if encoding is None:
        return look
    for at, name in enumerate(encoding.groupings, encoding.features.stop):
        rows = np.arange(len(x))[fitted_rows(look.findings, len(x))]
        known = (
            x[:, :: -(-x.shape[1] // _MOST_COLUMNS)][rows],
            outcome.warped.numbers[rows],
            encoded[rows, at],
        )
        if len(left := np.delete(rows, rows_to_fit(*known, declared=name not in encoding.optional))):
            found = messages.repeats_left_out(
                *named_rows(left, row_names(labels)), name, len(rows) - len(left)
            )
            look = look._replace(findings=(*look.findings, found))
    return look


def fitted_rows(findings: tuple[Finding, ...], count: int) -> np.ndarray | slice:
    """Those that no finding leaves out. All of them are a slice, so that taking them copies nothing."""
    left = [row for found in findings if found.kind == "repeats_left_out" for row in found.facts["rows"]]
    return np.setdiff1d(np.arange(count), left) if left else slice(None)


def _numbers(outcome: Outcome) -> tuple[np.ndarray, OutcomeKind]:
    """Classes count as their labels where those are numbers, and else as their positions."""
    if (classes := outcome.classes) is None:
        return outcome.numbers, "heavy tails" if isinstance(outcome.likelihood, StudentT) else "numbers"
    return classes[outcome.observed] if classes.dtype.kind in "iuf" else outcome.observed, "classes"
