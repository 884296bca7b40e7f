"""The input check of the training rows, which every estimator runs before it samples."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.duplicates import duplicate_cases, first_occurrence
from pyrogrove.datasets.rows.images import MIN_NONZERO_VOXELS, ImageRange, Measures
from pyrogrove.datasets.rows.outliers import coded_cells, far_cells, far_values, gross_cells
from pyrogrove.datasets.rows.summaries import computed_summaries, labelled_summaries
from pyrogrove.utils.findings import Finding

#: Among classes, and in a family with heavy tails, only a code for a missing value counts as an outlier.
OutcomeKind = Literal["numbers", "heavy tails", "classes"]
#: Beside an image this many times their size, single precision keeps nothing of the others.
_PRECISION_LIMIT = 1e12
#: A gap of so many ranges of the other values marks a gross error: in an outcome, and in one of many input columns.
_GROSS_OUTCOME, _GROSS_INPUT = 30, 100
_GROSS_DISTANCE = 10  # times the median distance from the mean image


class InputCheck(NamedTuple):
    """The result of an input check.

    `findings` describe the unusual rows, and `refusals` are those findings, or parts of them, that are certain to spoil
    a fit. `copies` gives for each row the first row that it duplicates, or itself. `image_range` describes the ordinary
    training images, against which new ones are checked.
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
    """Return the index of the first pandas object among `parts` with so many rows, or else positions."""
    indices = (part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series))
    return next((index for index in indices if len(index) == rows), pd.RangeIndex(rows))


def row_names(labels: pd.Index) -> list[str]:
    return [f"row {label}" for label in labels]


def named_rows(rows: Any, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Return the facts `rows` and `names` of a finding, from the rows' positions or a mask."""
    positions = np.arange(len(names))[rows].tolist()
    return positions, [names[row] for row in positions]


def named_cells(marks: np.ndarray, matrix: np.ndarray, columns: Sequence[str], names: Sequence[str]) -> Any:
    """Return the facts of a finding about cells: the most strongly marked cell of each row that has a mark."""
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
    """Check a table for summary rows, outliers and duplicates.

    `x` holds the encoded features, and `y` a number for each row's outcome or class. `ids` are columns that name the
    rows.
    """
    names, whole = row_names(labels), np.column_stack([x, y]).astype(float)
    texts = [[str(label) for label in own] for own in (labels, *ids) if own.dtype.kind not in "iuf"]
    labelled = [row for own in texts for row in labelled_summaries(own)]
    measured = whole[:, :-1] if kind == "classes" else whole
    summaries = sorted({*labelled, *computed_summaries(measured[:, ~np.isin(measured, (0, 1)).all(0)])})
    found = [messages.summary_rows(*named_rows(summaries, names))] if summaries else []
    far, certain = check_numbers(x, columns, y, kind, names, summaries)
    copies = duplicate_cases(whole[:, :-1], whole[:, -1])
    findings = (*found, *far, *_duplicate_findings(copies, names))
    return InputCheck(findings, copies, refusals=(*found, *certain))


def check_image_rows(
    voxels: np.ndarray,
    sparse: bool,
    blank: np.ndarray,
    mostly_missing: np.ndarray,
    names: Sequence[str],
    unit: float = 1,
) -> InputCheck:
    """Check for images that are empty, mostly missing, on another scale, far from the mean, or duplicates.

    `blank` marks the images that are empty also outside an automatic mask. The values were divided by `unit`.
    """
    found, refusals = [], []
    measures = Measures.of(voxels, voxels.mean(0, dtype=float))
    scaled, filled = measures.on_another_scale(sparse), measures.nonzero > 0
    if sparse and (marked := measures.with_another_mark(unit)).any():
        scaled = marked
    # A lesion may lie outside the mask, and many empty maps are a group, such as controls.
    may_be_empty = sparse or np.median(measures.nonzero) < MIN_NONZERO_VOXELS
    empty = blank & (blank.mean() <= 0.1) if may_be_empty else blank | ~filled
    far = (measures.inverted(voxels.shape[1]) if sparse else measures.far_from_the_mean()) & ~(scaled | empty)
    if (incomplete := mostly_missing & ~empty).any():
        found.append(messages.mostly_missing_images(*named_rows(incomplete, names)))
    if scaled.any():
        factors = measures.size / np.median(measures.size[filled & ~scaled])
        refuse_huge_voxel(voxels, factors, names)
        found.append(messages.images_on_another_scale(*named_rows(scaled, names), factors[scaled].tolist()))
        refusals.append(found[-1])
    if far.any():
        factors = measures.distance[far] / np.median(measures.distance[measures.distance > 0])
        found.append(messages.far_images(*named_rows(far, names), factors.tolist()))
        if sparse or factors.max() > _GROSS_DISTANCE:
            refusals.append(found[-1])
    if empty.any():
        found.append(messages.empty_images(*named_rows(empty, names), len(empty)))
    copies, odd = measures.copies(), scaled | far | empty
    usual = None if odd.all() else ImageRange.of(measures, ~odd, sparse, unit)
    certain = voxels.shape[1] >= MIN_NONZERO_VOXELS  # in a few voxels, two groups may differ as two scales do
    found += _duplicate_findings(copies, names)
    return InputCheck(tuple(found), copies, usual, tuple(refusals) if certain else ())


def joined_checks(checks: Sequence[Any]) -> InputCheck:
    """Combine the checks of each of a subject's images. Rows that share any image count as duplicates."""
    if len(checks) == 1:
        return checks[0]
    rows = np.arange(len(checks[0].copies))
    ends = np.tile(rows, len(checks)), np.concatenate([check.copies for check in checks])
    sets = connected_components(coo_array((np.ones(len(ends[0])), ends), (len(rows),) * 2), directed=False)[1]
    findings = tuple(found for check in checks for found in check.findings)
    refusals = tuple(found for check in checks for found in check.refusals)
    return InputCheck(
        findings, first_occurrence(sets), tuple(check.image_range for check in checks), refusals
    )


def refuse_huge_voxel(voxels: np.ndarray, factors: np.ndarray, names: Sequence[str]) -> None:
    """Refuse an image so large that the others would be lost in rounding. `factors` are sizes over the usual one."""
    row = int(factors.argmax())
    if factors[row] > _PRECISION_LIMIT:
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
    """Return findings on the outliers of the outcome and the inputs, and on those that are certainly errors.

    The rows in `skip` are ignored.
    """
    if not len(cases := np.delete(np.arange(len(x)), list(skip))):
        return [], []
    y = y.astype(float)
    outcome, inputs = y[cases, None], x[cases]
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
            found.append(messages.far_inputs(*named_cells(marks, x, columns, names)))
        return found

    return findings(wrong_y | (far_y & (kind == "numbers")), wrong_x | far_x), findings(wrong_y, wrong_x)


def _duplicate_findings(copies: np.ndarray, names: Sequence[str]) -> list[Finding]:
    rows = np.flatnonzero(copies != np.arange(len(copies)))
    originals = [names[row] for row in copies[rows]]
    return [messages.copied_rows(*named_rows(rows, names), originals, len(copies))] if len(rows) else []
