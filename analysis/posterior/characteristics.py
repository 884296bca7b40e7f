"""Summaries of one variable over a study's rows, for a table of characteristics. None describes a single row."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pyrogrove.datasets.features.disclosure import PRIVATE_LEVEL
from pyrogrove.datasets.rows.ranges import MIN_POOLED_ROWS
from pyrogrove.models.likelihoods.outcome import Outcome

#: The attribute of a shared fit's posterior that keeps the outcome's lines, since that fit has no rows.
OUTCOME_LINES = "outcome_characteristics"
WITHHELD = "withheld"
_FEWEST_ROWS = 10  # With fewer, a quartile lies next to an extreme.


class Line(NamedTuple):
    """A variable, or one `level` of it, in so many `cases`: its "mean (SD)" or "count (%)", and its `median`."""

    level: str
    cases: int
    summary: str
    median: str = ""


def rounded(number: float) -> str:
    """Write a number with three significant digits."""
    number = float(f"{number:.3g}") + 0
    return (f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:g}").replace("-", "−")


def of_moments(cases: int, mean: float, sd: float, quartiles: Iterable[float] = ()) -> Line:
    """Describe a number by its moments, and by its median or all three of its `quartiles`."""
    if cases < _FEWEST_ROWS:
        return Line("", cases, WITHHELD)
    texts = list(map(rounded, quartiles))
    median = f"{texts[1]} ({texts[0]} to {texts[2]})" if len(texts) == 3 else "".join(texts)
    return Line("", cases, f"{rounded(mean)} ({rounded(sd)})", median)


def of_numbers(values: np.ndarray) -> list[Line]:
    """Describe a number, which is NaN where it is missing. If it has only two values, they are counted."""
    values = values[~np.isnan(values)]
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= 2:
        return of_levels({f"{level:zg}": count for level, count in zip(levels, counts.tolist(), strict=True)})
    # Where nearly all rows share a value, the mean gives away the others.
    if len(values) < _FEWEST_ROWS or 0 < (values != np.median(values)).sum() < MIN_POOLED_ROWS:
        return [Line("", len(values), WITHHELD)]
    return [
        of_moments(len(values), values.mean(), values.std(ddof=1), np.quantile(values, [0.25, 0.5, 0.75]))
    ]


def of_levels(counts: Mapping[str, int]) -> list[Line]:
    """Count each level. Rare and private ones are pooled, with enough others that no subtraction reveals them."""
    cases = sum(counts.values())
    shown = {name: n for name, n in counts.items() if n >= MIN_POOLED_ROWS and PRIVATE_LEVEL not in name}
    if shown and 0 < cases - sum(shown.values()) < MIN_POOLED_ROWS:
        del shown[min(shown, key=shown.__getitem__)]
    if not shown:
        return [Line("", cases, WITHHELD)]
    pooled = [("all other levels", rest)] if (rest := cases - sum(shown.values())) else []
    return [Line(name, cases, f"{n:,} ({n / cases:.1%})") for name, n in (*shown.items(), *pooled)]


def of_outcome(outcome: Outcome) -> list[Line]:
    """Describe classes and named levels by their counts, and any other outcome as a number, with any events."""
    family, y = outcome.likelihood, outcome.observed
    if outcome.classes is not None:
        counts = np.bincount(y, minlength=outcome.class_count).tolist()
        return of_levels(dict(zip(map(str, outcome.classes), counts, strict=True)))
    if family.named(y).dtype == object:
        return of_levels({name: int((y == value).sum()) for value, name in family.level_names.items()})
    columns = family.observed_columns(y)
    lines = of_numbers(np.asarray(columns["y"], float))
    if "event" not in columns:
        return lines
    events = int(columns["event"].sum())
    followed = lines[0]._replace(level="time followed")
    return [followed, *of_levels({"event": events, "censored": len(y) - events})]
