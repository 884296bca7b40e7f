"""Who was analysed: how many rows were left out and why, and the characteristics of the others (Table 1)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import counted
from pyrogrove.analysis.posterior import characteristics
from pyrogrove.analysis.posterior.characteristics import WITHHELD, Line
from pyrogrove.analysis.report.blocks import Block, Listing, long_listing
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.datasets.features.columns import Cells, Column
from pyrogrove.datasets.features.disclosure import deidentify_levels
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS, Ranges
from pyrogrove.datasets.studies.study import Study

_HEADINGS = ["characteristic", "cases", "missing", "mean (SD) or count (%)", "median (quartiles)"]


def left_out(subject: Subject, study: Study | None) -> dict[str, int]:
    """Count the rows that were not analysed, by a reason that can follow the count in a sentence."""
    counts = {}
    if study is not None and len(study.y) >= subject.given_rows:
        counts = {f"with {why}": int(n) for why, n in study.left_out["reason"].value_counts().items()}
        counts["that the model was not given"] = len(study.y) - subject.given_rows
    counts["that repeat a participant whose outcome hardly changes"] = subject.given_rows - subject.fit.rows
    return {why: count for why, count in counts.items() if count}


def participants(subject: Subject, request: Request) -> list[Block]:
    """Return the table of characteristics, and the count of the rows that were left out."""
    return [*_characteristics(subject, request), _flow(subject, request.study)]


def _flow(subject: Subject, study: Study | None) -> Block:
    rows, counts = subject.fit.rows, left_out(subject, study)
    unknown = "" if study else " Rows that were left out before the fit are known only from its `study`."
    if not counts:
        return f"All {rows:,} rows were analysed.{unknown}"
    steps = {
        "in the study's table" if study else "given to the model": rows + sum(counts.values()),
        **{f"left out: those {why}": count for why, count in counts.items()},
        "analysed": rows,
    }
    table = pd.DataFrame(steps.items(), columns=["rows", "count"])
    return Listing(table, f"Who was left out, and why.{unknown.replace('`', '')}")


def _characteristics(subject: Subject, request: Request) -> list[Block]:
    fit, given, study = subject.fit, subject.given_rows, request.study
    caption = "Table 1. The participants' characteristics."
    if fit.digest is None:
        outcome = characteristics.of_outcome(fit.outcome)
    else:
        outcome = [Line(*line) for line in fit.posterior.attrs.get(characteristics.OUTCOME_LINES, ())]
    if not outcome:
        caption += " This model's file is too old to describe the outcome without its private part."
    variables = [(f"{request.outcome} (outcome)" if study else "outcome", fit.rows, outcome)]
    if subject.encoding is not None:
        X = study.X if study is not None and len(study.y) == given else pd.DataFrame()
        variables += [(name, given, lines) for name, lines in _predictors(subject, subject.encoding, X)]
    variables += [(name, given, lines) for name, lines in _volume(subject)]
    rows = [
        (f"{name}: {line.level}" if line.level else name, line.cases, total - line.cases, *line[2:])
        for name, total, lines in variables
        for line in lines
    ]
    table = pd.DataFrame(rows, columns=_HEADINGS)
    if given > fit.rows:
        caption += " The predictors are described before the fit left out the repeats."
    if (table[_HEADINGS[3]] == WITHHELD).any():
        caption += " A summary is withheld if it could reveal a single participant's value."
    return long_listing(table, caption)


def _predictors(subject: Subject, encoding: Encoding, X: pd.DataFrame) -> Iterator[tuple[str, list[Line]]]:
    """Describe each column that the model uses. Numbers come from the study's `X`, if they are there."""
    given = subject.given_rows
    starts = dict(zip(*np.unique(encoding.source, return_index=True), strict=True))
    for own, column in zip(encoding.used, deidentify_levels(encoding, given).used, strict=True):
        name = encoding.columns[column.position]
        if column.grouping:
            if subject.fit.digest is None:  # A shared model lacks some of the levels.
                yield name, [Line("", given, counted(len(own.levels), "group"))]
        elif column.levels:
            if column.rows or not column.indicator:  # Old files do not say how many rows had a level.
                counts = (round(share * (column.rows or given)) for share in column.shares)
                yield name, characteristics.of_levels(dict(zip(column.levels, counts, strict=True)))
        elif name in X:
            yield name, characteristics.of_numbers(Cells(X[name], name, encoding.noun).numbers)
        elif encoding.ranges is not None and _has_strata(encoding.ranges, given):
            yield name, _from_ranges(column, encoding.ranges, starts[column.position], given)


def _has_strata(ranges: Ranges, rows: int) -> bool:
    """Return whether the ranges hold the means of strata of so many rows, as those from format 2 do not."""
    return not ranges.exact and len(ranges.values) == len(Ranges.of(np.zeros((rows, 1))).values)


def _from_ranges(column: Column, ranges: Ranges, at: int, rows: int) -> list[Line]:
    """Recover a number's moments from those of the encoded column `at`, whose missing cells hold the median."""
    strata = np.sort(ranges.values[:, at : at + 1 + column.indicator], axis=0)
    sizes = [len(part) for part in np.array_split(range(rows), len(strata))]
    totals = sizes @ (strata - [column.fill, 0][: strata.shape[1]])
    cases = rows - (round(totals[1]) if column.indicator else 0)
    if cases < MIN_POOLED_ROWS:
        return [Line("", cases, WITHHELD)]
    # The sums are of distances from the median, to which the filled cells add nothing.
    squares = rows * np.nan_to_num(ranges.sd[at], posinf=0) ** 2 + totals[0] ** 2 / rows
    mean, spread = column.fill + totals[0] / cases, max(squares - totals[0] ** 2 / cases, 0)
    if strata[:, 0].min() >= 0 and strata[:, 0].max() <= 1 and np.isclose(spread / cases, mean * (1 - mean)):
        return characteristics.of_levels({"0": cases - round(mean * cases), "1": round(mean * cases)})
    if 0 < (~np.isclose(strata[:, 0], column.fill, atol=0)).sum() < MIN_POOLED_ROWS:
        return [Line("", cases, WITHHELD)]  # It may differ from its median in only one or two rows.
    return [characteristics.of_moments(cases, mean, np.sqrt(spread / (cases - 1)), [column.fill])]


def _volume(subject: Subject) -> Iterator[tuple[str, list[Line]]]:
    """Describe the lesion volume, if the model is adjusted for it. Its quartiles need the training rows."""
    covariates, rows = subject.covariates, subject.given_rows
    if subject.images is None or covariates is None or covariates.volume is None:
        return
    at, geometry = (
        covariates.names.tolist().index(covariates.volume_names[0]),
        subject.images.regions.space.geometry,
    )
    name = "lesion volume (ml)" if geometry.millilitres else f"lesion volume ({geometry.noun[1]})"
    mean, sd = covariates.mean[at], np.nan_to_num(covariates.scale[at], posinf=0)
    if subject.training is not None and len(subject.training.rows) == rows:
        volumes = mean + sd * subject.training.covariates[:, at].astype(float)
        yield name, characteristics.of_numbers(volumes * (volumes > 1e-5 * mean))  # Zero was rounded.
    else:
        yield name, [characteristics.of_moments(rows, mean, sd * np.sqrt(rows / (rows - 1)))]
