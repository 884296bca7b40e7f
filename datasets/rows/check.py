"""The look at the training rows that every estimator takes before it samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.rows import sentences
from pyrogrove.datasets.rows.copies import copied_cases
from pyrogrove.datasets.rows.gaps import far_cells, far_values
from pyrogrove.datasets.rows.images import TELLING, ImageRange, Measures
from pyrogrove.datasets.rows.summaries import computed_summaries, labelled_summaries

#: Beside an image this many times their size, single precision keeps nothing of the others.
_DROWNING = 1e12


class Look(NamedTuple):
    """What is odd; for each row, the first that it is a copy of, or itself; and what images are ordinary."""

    findings: tuple[Finding, ...]
    copies: np.ndarray
    image_range: ImageRange | tuple[ImageRange | None, ...] | None = None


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


def look_at_table(
    x: np.ndarray, columns: Sequence[str], y: np.ndarray, numeric: bool, labels: pd.Index
) -> Look:
    """`x` holds the encoded features, and `y` numbers or else the positions of classes."""
    names, whole = row_names(labels), np.column_stack([x, y]).astype(float)
    labelled = [] if labels.dtype.kind in "iuf" else labelled_summaries([str(label) for label in labels])
    measured = whole[:, : whole.shape[1] - (not numeric)]
    summaries = sorted({*labelled, *computed_summaries(measured[:, ~np.isin(measured, (0, 1)).all(0)])})
    found = [sentences.summary_rows(*named_rows(summaries, names))] if summaries else []
    found += look_at_numbers(x, columns, y if numeric else None, names, summaries)
    copies = copied_cases(whole[:, :-1], whole[:, -1])
    return Look((*found, *_copies(copies, names)), copies)


def look_at_images(
    voxels: np.ndarray, sparse: bool, blank: np.ndarray, mostly_missing: np.ndarray, names: Sequence[str]
) -> Look:
    """`blank` marks the images that are empty also outside an automatic mask."""
    found = []
    measures = Measures.of(voxels, voxels.mean(0, dtype=float))
    scaled, filled = measures.on_another_scale(sparse), measures.nonzero > 0
    # A lesion may lie outside the mask, and many empty maps are a group, such as controls.
    empty = (
        blank & (blank.mean() <= 0.1) if sparse or np.median(measures.nonzero) < TELLING else blank | ~filled
    )
    far = (measures.inverted(voxels.shape[1]) if sparse else measures.far_from_the_mean()) & ~(scaled | empty)
    if (gappy := mostly_missing & ~empty).any():
        found.append(sentences.mostly_missing_images(*named_rows(np.flatnonzero(gappy), names)))
    if scaled.any():
        factors = measures.size / np.median(measures.size[filled & ~scaled])
        refuse_drowning(voxels, factors, names)
        rows = np.flatnonzero(scaled)
        found.append(sentences.images_on_another_scale(*named_rows(rows, names), factors[rows].tolist()))
    if far.any():
        factors = measures.distance[far] / np.median(measures.distance[measures.distance > 0])
        found.append(sentences.far_images(*named_rows(np.flatnonzero(far), names), factors.tolist()))
    if empty.any():
        found.append(sentences.empty_images(*named_rows(np.flatnonzero(empty), names), len(empty)))
    copies, odd = measures.copies(), scaled | far | empty
    usual = None if odd.all() else ImageRange.of(measures, ~odd, sparse)
    return Look((*found, *_copies(copies, names)), copies, usual)


def joined_looks(looks: Sequence[Any]) -> Look:
    """Of the `Look`s at each of a subject's images. Rows that share any of them count as copies."""
    if len(looks) == 1:
        return looks[0]
    rows = np.arange(len(looks[0].copies))
    ends = np.tile(rows, len(looks)), np.concatenate([look.copies for look in looks])
    sets = connected_components(coo_array((np.ones(len(ends[0])), ends), (len(rows),) * 2), directed=False)[1]
    findings = tuple(found for look in looks for found in look.findings)
    return Look(
        findings, np.unique(sets, return_index=True)[1][sets], tuple(look.image_range for look in looks)
    )


def refuse_drowning(voxels: np.ndarray, factors: np.ndarray, names: Sequence[str]) -> None:
    """`factors` are the images' sizes over the usual one."""
    if factors[row := int(factors.argmax())] > _DROWNING:
        raise ValueError(
            f"There is a voxel of {voxels[row, np.abs(voxels[row]).argmax()]:.3g} in {names[row]}, too far above the "
            "other images' values to compute with. If it marks a missing value, set it to NaN; else correct the "
            "image or leave it out."
        )


def look_at_numbers(
    x: np.ndarray,
    columns: Sequence[str],
    y: np.ndarray | None,
    names: Sequence[str],
    skip: Sequence[int] = (),
) -> list[Finding]:
    """Far values among features or covariates, and of an outcome that is a number; but not in the rows `skip`."""
    found, cases = [], np.delete(np.arange(len(x)), list(skip))
    if y is not None and len(cases) and (far := far_values(y[cases].astype(float))).any():
        rows, ends = cases[far], np.sort(y[cases[~far]])[[0, -1]]
        found.append(sentences.far_outcomes(*named_rows(rows, names), y[rows].tolist(), *ends.tolist()))
    if x.shape[1] and len(cases):
        marks = np.zeros(x.shape, bool)
        marks[cases] = far_cells(x[cases])
        if marks.any():
            found.append(sentences.far_inputs(*one_cell_a_row(marks, x, columns, names)))
    return found


def _copies(copies: np.ndarray, names: Sequence[str]) -> list[Finding]:
    rows = np.flatnonzero(copies != np.arange(len(copies)))
    originals = [names[row] for row in copies[rows]]
    return [sentences.copied_rows(*named_rows(rows, names), originals, len(copies))] if len(rows) else []
