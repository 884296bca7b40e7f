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
    for at, ((name, layer), span) in enumerate(zip(space.layers.items(), space.spans, strict=True)):
        title, of = "map of lesion frequency" if layer.sparse else "mean image", name and f" of {name}"
        sd = None if masker.sd is None else masker.sd[span]
        found.append(shift.of_images(title + of, masker.centre[span], sd, rows, new.voxels[:, span], people))
        total = _total(masker, new, at, rows, people)
        found.append(total._replace(variable=total.variable + of))
    return found


def _total(masker: ImageMasker, new: NewImages, layer: int, rows: int, people: np.ndarray) -> Shift:
    """Compare the volume or the mean value of a subject's image number `layer`."""
    space, covariates, span = masker.space, masker.covariates, masker.space.spans[layer]
    centre, sums = masker.centre[span].astype(float), new.voxels[:, span].sum(1, dtype=float)
    millilitres, mark = space.geometry.millilitres, masker.whole_lesion[span.start]
    scale, unit = np.ravel(space.voxel_units)[span.start], "ml" if millilitres else ""

    def compared(title: str, mean: float, sd: float, values: np.ndarray, factor: float) -> Shift:
        return shift.of_values(
            "images", title, Moments(mean * factor, sd * factor, rows), values * factor, people
        )

    if covariates and covariates.volume and covariates.volume.layer == layer and new.volumes is not None:
        sd = np.nan_to_num(
            covariates.scale[covariates.names.tolist().index(covariates.volume_names[0])], posinf=0
        )
        found = compared("lesion volume", covariates.mean_volume, sd, new.volumes, 1 / (mark * scale))
        return found._replace(unit=unit)
    if not list(space.layers.values())[layer].sparse:
        return compared("image value", centre.sum(), np.nan, sums, scale / len(centre))
    # A few large training lesions may have set both the mean and the mask. Their standard deviation is not recorded,
    # so the test takes its upper bound.
    most = np.sum(np.sqrt(mark * centre) if masker.sd is None else masker.sd[span], dtype=float)
    found, cautious = (
        compared("lesion volume inside the mask", centre.sum(), sd, sums, (millilitres or 1) / mark)
        for sd in (np.nan, most)
    )
    return found._replace(p_value=cautious.p_value, unit=unit)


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
