"""The look at the training rows that every estimator takes before it samples."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.codes import coded_cells, gross_cells
from pyrogrove.datasets.rows.copies import copied_cases
from pyrogrove.datasets.rows.gaps import far_cells, far_values
from pyrogrove.datasets.rows.images import TELLING, ImageRange, Measures
from pyrogrove.datasets.rows.summaries import computed_summaries, labelled_summaries
from pyrogrove.utils.findings import Finding

#: Among classes, and in a family with heavy tails, only a code for a missing value is odd.
OutcomeKind = Literal["numbers", "heavy tails", "classes"]
#: Beside an image this many times their size, single precision keeps nothing of the others.
_DROWNING = 1e12
#: A gap of so many ranges of the other values is no chance, in an outcome and in one of a table's many columns.
_GROSS_OUTCOME, _GROSS_INPUT = 30, 100
_GROSS_DISTANCE = 10  # times the usual one from the mean image


class InputCheck(NamedTuple):
    """What is odd; for each row, the first that it is a copy of, or itself; and what images are ordinary.

    `refusals` are the findings, or their parts, that are certain to spoil a fit.
    """

    findings: tuple[Finding, ...]
    copies: np.ndarray
    image_range: ImageRange | tuple[ImageRange | None, ...] | None = None
    refusals: tuple[Finding, ...] = ()


def refuse(findings: Sequence[Finding]) -> None:
    """Raise an error with the findings as its text, if there are any."""
    if findings:
        raise ValueError(
            f"{' '.join(findings)} If the data are right as they are, go on with `allow_odd_rows=True`."
        )


def row_labels(rows: int, *parts: Any) -> pd.Index:
    """The index of the first pandas object among `parts`, or else positions."""
    indices = (
        part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series) and len(part) == rows
    )
    return next(indices, pd.RangeIndex(rows))


def row_names(labels: pd.Index) -> list[str]:
    return [f"row {label}" for label in labels]


def named_rows(rows: Any, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """The first two facts of a finding."""
    return [int(row) for row in rows], [names[row] for row in rows]


def one_cell_a_row(
    marks: np.ndarray, matrix: np.ndarray, columns: Sequence[str], names: Sequence[str]
) -> Any:
    """The facts of a finding on cells: for each row with a mark, its strongest."""
    rows = np.flatnonzero(marks.any(1))
    places = marks[rows].argmax(1)
    return *named_rows(rows, names), [str(columns[at]) for at in places], matrix[rows, places].tolist()


def check_table_rows(
    x: np.ndarray,
    columns: Sequence[str],
    y: np.ndarray,
    kind: OutcomeKind,
    labels: pd.Index,
    ids: Sequence[pd.Series] = (),
) -> InputCheck:
    """`x` holds the encoded features, and `y` a number for each row or class. `ids` are columns that name the rows."""
    names, whole = row_names(labels), np.column_stack([x, y]).astype(float)
    texts = [[str(label) for label in own] for own in (labels, *ids) if own.dtype.kind not in "iuf"]
    labelled = [row for own in texts for row in labelled_summaries(own)]
    measured = whole[:, : whole.shape[1] - (kind == "classes")]
    summaries = sorted({*labelled, *computed_summaries(measured[:, ~np.isin(measured, (0, 1)).all(0)])})
    found = [messages.summary_rows(*named_rows(summaries, names))] if summaries else []
    far, certain = check_numbers(x, columns, y, kind, names, summaries)
    copies = copied_cases(whole[:, :-1], whole[:, -1])
    return InputCheck((*found, *far, *_copies(copies, names)), copies, refusals=(*found, *certain))


def check_image_rows(
    voxels: np.ndarray,
    sparse: bool,
    blank: np.ndarray,
    mostly_missing: np.ndarray,
    names: Sequence[str],
    unit: float = 1,
) -> InputCheck:
    """`blank` marks the images that are empty also outside an automatic mask. The values were divided by `unit`."""
    found, refusals = [], []
    measures = Measures.of(voxels, voxels.mean(0, dtype=float))
    scaled, filled = measures.on_another_scale(sparse), measures.nonzero > 0
    if sparse and (marked := measures.with_another_mark(unit)).any():
        scaled = marked
    # A lesion may lie outside the mask, and many empty maps are a group, such as controls.
    empty = (
        blank & (blank.mean() <= 0.1) if sparse or np.median(measures.nonzero) < TELLING else blank | ~filled
    )
    far = (measures.inverted(voxels.shape[1]) if sparse else measures.far_from_the_mean()) & ~(scaled | empty)
    if (gappy := mostly_missing & ~empty).any():
        found.append(messages.mostly_missing_images(*named_rows(np.flatnonzero(gappy), names)))
    if scaled.any():
        factors = measures.size / np.median(measures.size[filled & ~scaled])
        refuse_drowning(voxels, factors, names)
        rows = np.flatnonzero(scaled)
        found.append(messages.images_on_another_scale(*named_rows(rows, names), factors[rows].tolist()))
        refusals.append(found[-1])
    if far.any():
        factors = measures.distance[far] / np.median(measures.distance[measures.distance > 0])
        found.append(messages.far_images(*named_rows(np.flatnonzero(far), names), factors.tolist()))
        refusals += found[-1:] * bool(sparse or factors.max() > _GROSS_DISTANCE)
    if empty.any():
        found.append(messages.empty_images(*named_rows(np.flatnonzero(empty), names), len(empty)))
    copies, odd = measures.copies(), scaled | far | empty
    usual = None if odd.all() else ImageRange.of(measures, ~odd, sparse, unit)
    certain = voxels.shape[1] >= TELLING  # in a few voxels, two groups may differ as two scales do
    return InputCheck((*found, *_copies(copies, names)), copies, usual, tuple(refusals) * certain)


def joined_checks(looks: Sequence[Any]) -> InputCheck:
    """Of the `InputCheck`s at each of a subject's images. Rows that share any of them count as copies."""
    if len(looks) == 1:
        return looks[0]
    rows = np.arange(len(looks[0].copies))
    ends = np.tile(rows, len(looks)), np.concatenate([look.copies for look in looks])
    sets = connected_components(coo_array((np.ones(len(ends[0])), ends), (len(rows),) * 2), directed=False)[1]
    findings = tuple(found for look in looks for found in look.findings)
    refusals = tuple(found for look in looks for found in look.refusals)
    copies = np.unique(sets, return_index=True)[1][sets]
    return InputCheck(findings, copies, tuple(look.image_range for look in looks), refusals)


def refuse_drowning(voxels: np.ndarray, factors: np.ndarray, names: Sequence[str]) -> None:
    """`factors` are the images' sizes over the usual one."""
    if factors[row := int(factors.argmax())] > _DROWNING:
        raise ValueError(
            f"There is a voxel of {voxels[row, np.abs(voxels[row]).argmax()]:.3g} in {names[row]}, too far above the "
            "other images' values to compute with. If it marks a missing value, set it to NaN; else correct the "
            "image or leave it out."
        )


def check_numbers(
    x: np.ndarray,
    columns: Sequence[str],
    y: np.ndarray,
    kind: OutcomeKind,
    names: Sequence[str],
    skip: Sequence[int] = (),
) -> tuple[list[Finding], list[Finding]]:
    """The far values of the outcome and of the features or covariates, and those of them that are certainly wrong.

    The rows `skip` are passed over.
    """
    if not len(cases := np.delete(np.arange(len(x)), list(skip))):
        return [], []
    y, outcome, inputs = y.astype(float), y[cases, None].astype(float), x[cases]
    far_y, far_x = far_values(outcome[:, 0])[:, None], far_cells(inputs)
    wrong_y = coded_cells(outcome, far_y)
    if kind == "numbers":
        wrong_y |= gross_cells(outcome, far_y, _GROSS_OUTCOME)
    wrong_x = coded_cells(inputs, far_x) | gross_cells(inputs, far_x, _GROSS_INPUT)

    def findings(outcomes: np.ndarray, cells: np.ndarray) -> list[Finding]:
        found, marks = [], np.zeros(x.shape, bool)
        if len(rows := cases[outcomes[:, 0]]):
            ends = np.sort(outcome[~outcomes])[[0, -1]]
            found.append(messages.far_outcomes(*named_rows(rows, names), y[rows].tolist(), *ends.tolist()))
        if cells.any():
            marks[cases] = cells
            found.append(messages.far_inputs(*one_cell_a_row(marks, x, columns, names)))
        return found

    return findings(wrong_y | (far_y & (kind == "numbers")), wrong_x | far_x), findings(wrong_y, wrong_x)


def _copies(copies: np.ndarray, names: Sequence[str]) -> list[Finding]:
    rows = np.flatnonzero(copies != np.arange(len(copies)))
    originals = [names[row] for row in copies[rows]]
    return [messages.copied_rows(*named_rows(rows, names), originals, len(copies))] if len(rows) else []
