"""A cohort's images, covariates and features beside the summaries that a model keeps of its training inputs."""

import numpy as np
import pandas as pd

from pyrogrove.analysis import shift
from pyrogrove.analysis.shift import Moments, Shift
from pyrogrove.datasets.features.columns import Cells, Column
from pyrogrove.datasets.features.disclosure import PRIVATE_LEVEL, deidentify_levels
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS, Ranges
from pyrogrove.inputs.images import ImageMasker, NewImages
from pyrogrove.inputs.tables import TableMasker
from pyrogrove.utils.findings import Finding, shortened

_ROWS_OF_QUANTILES = 200  # a mean from 32 quantiles is taken to be no more precise than that of so many rows


def image_shifts(masker: ImageMasker, new: NewImages, rows: int, people: np.ndarray) -> list[Shift]:
    """Compare each of a subject's images by its mean map, and by its lesion volume or its mean value."""
    space, found = masker.space, []
    terms = masker.covariates and masker.covariates.volume
    for at, ((name, layer), span) in enumerate(zip(space.layers.items(), space.spans, strict=True)):
        voxels, centre, of = new.voxels[:, span], masker.centre[span], name and f" of {name}"
        sd = None if masker.sd is None else masker.sd[span]
        title = f"{'map of lesion frequency' if layer.sparse else 'mean image'}{of}"
        found.append(shift.of_images(title, centre, sd, rows, voxels, people))
        millilitres, mark = space.geometry.millilitres, masker.whole_lesion[span.start]
        unit = np.ravel(space.voxel_units)[span.start]
        if masker.covariates and terms and terms.layer == at and new.volumes is not None:
            place = len(masker.covariates.mean) - len(terms.names)
            spread = np.nan_to_num(masker.covariates.scale[place], posinf=0)
            title, values, moments = "lesion volume", new.volumes, [masker.covariates.mean[place], spread]
            factor = 1 / (mark * unit)
        else:
            title = "lesion volume inside the mask" if layer.sparse else "image value"
            values, moments = voxels.sum(1, dtype=float), [centre.sum(dtype=float), np.nan]
            factor = (millilitres or 1) / mark if layer.sparse else unit / len(centre)
        training = Moments(moments[0] * factor, moments[1] * factor, rows)
        total = shift.of_values("images", title + of, training, values * factor, people)
        found.append(total._replace(unit="ml" if millilitres and title != "image value" else ""))
    return found


def column_shifts(
    masker: ImageMasker | TableMasker, table: pd.DataFrame, rows: int, people: np.ndarray
) -> tuple[list[Shift], tuple[Finding, ...]]:
    """Compare each covariate or feature of the `table`, and note any whose training values are not recorded."""
    if (encoding := masker.encoding) is None:
        return [], ()
    encoding, (moments, exact) = deidentify_levels(encoding, rows), _encoded_moments(masker, encoding, rows)
    known_rows = rows if exact else min(rows, _ROWS_OF_QUANTILES)
    found, lacking, part = [], [], f"{encoding.noun}s"
    for column in encoding.used:
        name, start = encoding.columns[column.position], np.argmax(encoding.source == column.position)
        if column.grouping:
            continue
        cells = Cells(table[name], name, encoding.noun)
        missing = cells.text.isna().to_numpy() if column.levels else np.isnan(cells.numbers)
        last, share = start + len(column.names(name)) - 1, 0.0
        if column.indicator:
            share = np.nan if moments is None else moments[0, last]
        if (share or missing.any()) and not np.isnan(share):
            found.append(shift.of_proportion(part, f"{name} missing", share, rows, missing, people))
        if (~missing).sum() < MIN_POOLED_ROWS:
            continue
        if column.levels:
            found += _level_shifts(part, column, cells, column.rows or rows, people)
            continue
        if not exact:
            lacking.append(name)
        if moments is not None:
            # The training moments are of the column with its missing cells filled, which are taken out again.
            mean = column.fill + (moments[0, start] - column.fill) / (1 - share)
            squares = (moments[1, start] ** 2 + (moments[0, start] - column.fill) ** 2) / (1 - share)
            sd = np.sqrt(max(squares - (mean - column.fill) ** 2, 0))
            training, values = Moments(mean, sd, known_rows * (1 - share)), cells.observed
            if np.isin(values, (0, 1)).all() and np.isclose(sd**2, mean * (1 - mean), atol=1e-6):
                marked = values == 1
                found.append(
                    shift.of_proportion(part, f"{name}=1", mean, training.rows, marked, people[~missing])
                )
            else:
                found.append(shift.of_values(part, name, training, values, people[~missing]))
    text = (
        f"This model comes from a version that did not record the training means of {shortened(lacking)}, so their "
        f"shift is {'not tested' if moments is None else 'approximate'}. Fit it again to measure that."
    )
    return found, (Finding(text, "shift_not_recorded", {"columns": lacking}),) if lacking else ()


def _encoded_moments(
    masker: ImageMasker | TableMasker, encoding: Encoding, rows: int
) -> tuple[np.ndarray | None, bool]:
    """Return the encoded training columns' means and standard deviations, (2, columns), and whether they are exact.

    A model of a table has the means of strata. One of format 2 has quantiles instead, and one of format 1 nothing.
    """
    exact = True
    if isinstance(masker, ImageMasker) and masker.covariates:
        mean, sd = masker.covariates.mean, masker.covariates.scale
    elif encoding.ranges is not None:
        strata = np.sort(encoding.ranges.values, axis=0)
        exact = not encoding.ranges.exact and len(strata) >= len(Ranges.of(np.zeros((rows, 1))).values)
        sizes = list(map(len, np.array_split(np.arange(rows), len(strata)))) if exact else None
        mean, sd = np.average(strata, axis=0, weights=sizes), encoding.ranges.sd
    else:
        return None, False
    return np.array([mean, np.nan_to_num(sd, posinf=0)], float), exact


def _level_shifts(part: str, column: Column, cells: Cells, rows: int, people: np.ndarray) -> list[Shift]:
    """Compare a factor's levels. Those that are new, withheld, or of very few people in the cohort are pooled."""
    present = cells.text.notna().to_numpy()
    codes, people = column._codes(cells)[present], people[present]
    counts = [len(np.unique(people[codes == at])) for at in range(len(column.levels))]
    named = [
        at
        for at, (level, count) in enumerate(zip(column.levels, counts, strict=True))
        if not (level.startswith(PRIVATE_LEVEL) or 0 < count < MIN_POOLED_ROWS)
    ]
    levels = {f"{cells.name}={column.levels[at]}": (column.shares[at], codes == at) for at in named}
    if (others := ~np.isin(codes, named)).any() or len(named) < len(column.levels):
        rest = max(1 - sum(column.shares[at] for at in named), 0)
        levels[f"{cells.name} at a new or rare level"] = rest, others
    shown = list(levels)[len(levels) == 2 and len(named) == 2 :]  # one of two levels says all
    return [shift.of_proportion(part, name, levels[name][0], rows, levels[name][1], people) for name in shown]
