"""The input checks on a study's rows, from what an estimator is given."""

from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import unmodelled_ids
from pyrogrove.datasets.maskers.reading import TrainingImages
from pyrogrove.datasets.maskers.stacks import names_by_image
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
from pyrogrove.inference.tables.repeated_measures import rows_to_fit
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.utils.findings import Finding, warn

_MOST_COLUMNS = 2000  # evenly spread, that the choice of rows takes into account


def warn_or_refuse(check: InputCheck, allow_odd_rows: bool) -> None:
    """Refuse what is certain to spoil a fit, unless it is allowed, and warn of all else."""
    refuse(() if allow_odd_rows else check.refusals)
    for found in check.findings:
        warn(found)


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
    check = joined_checks(
        [
            check_image_rows(images.voxels[:, span], layer.sparse, blank, gappy, own, units[span.start])
            for span, layer, (blank, gappy, own) in parts
        ]
    )
    return check._replace(findings=(*far, *check.findings, *ids), refusals=(*certain, *check.refusals))


def check_features(
    table: Any, encoding: Encoding, x: np.ndarray, outcome: Outcome, labels: pd.Index
) -> InputCheck:
    """`x` is the table's matrix."""
    ids = [table.iloc[:, at] for at in encoding.unused] if isinstance(table, pd.DataFrame) else []
    check = check_table_rows(x, encoding.names, *_numbers(outcome), labels, ids)
    return check._replace(
        findings=(*check.findings, *unmodelled_ids(table, labels, x[:, encoding.features.stop :]))
    )


def with_repeats_left_out(
    check: InputCheck,
    x: np.ndarray,
    encoding: Encoding | None,
    encoded: np.ndarray,
    outcome: Outcome,
    labels: pd.Index,
) -> InputCheck:
    """Add a finding for each grouping whose intercepts would hide the effects of the features or voxels `x`."""
    if encoding is None:
        return check
    for at, name in enumerate(encoding.groupings, encoding.features.stop):
        rows = np.arange(len(x))[fitted_rows(check.findings, len(x))]
        known = (
            x[:, :: -(-x.shape[1] // _MOST_COLUMNS)][rows],
            outcome.warped.numbers[rows],
            encoded[rows, at],
        )
        if len(left := np.delete(rows, rows_to_fit(*known, declared=name not in encoding.optional))):
            found = messages.repeats_left_out(
                *named_rows(left, row_names(labels)), name, len(rows) - len(left)
            )
            check = check._replace(findings=(*check.findings, found))
    return check


def fitted_rows(findings: tuple[Finding, ...], count: int) -> np.ndarray | slice:
    """Give the rows that no finding leaves out. If that is all of them it is a slice, which copies nothing."""
    left = [row for found in findings if found.kind == "repeats_left_out" for row in found.facts["rows"]]
    return np.setdiff1d(np.arange(count), left) if left else slice(None)


def _numbers(outcome: Outcome) -> tuple[np.ndarray, OutcomeKind]:
    """Classes count as their labels where those are numbers, and else as their positions."""
    if (classes := outcome.classes) is None:
        return outcome.numbers, "heavy tails" if outcome.likelihood.heavy_tailed else "numbers"
    return classes[outcome.observed] if classes.dtype.kind in "iuf" else outcome.observed, "classes"
