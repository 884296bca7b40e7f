"""The column of a survival study that tells events from censored rows."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from pyrogrove.datasets.tables.cells import recoding, truth_as_digits
from pyrogrove.datasets.tables.table import Table

_NO_EVENT = re.compile(r"(?i)censor|alive|living|surviv|free|\bno")
_SIGNIFICANCE_LEVEL = 0.01


def read_events(source: Table, name: str) -> np.ndarray:
    """Return a mask of the rows whose time is that of an event. The other rows are censored."""
    digits = _digits(source, name)
    if (wrong := ~np.isin(digits, (0, 1))).any():
        raise ValueError(
            f"The events in {name!r} must be 1 or true, and censored rows 0 or false, but line "
            f"{source.lines[wrong.argmax()]} holds {source.cells(name)[wrong.argmax()]!r}. Say which is which, by "
            f"--recode '{name}:EVENT=1' '{name}:CENSORED=0' with the column's own values for the capitals."
        )
    return digits == 1


def check_follow_up(source: Table, time: str, event: str) -> None:
    """Refuse missing values that depend on censoring, since leaving out those rows would bias every prediction."""
    digits = _digits(source, event)
    timed, marked = source.filled([time, event]).T
    censored, events = digits == 0, digits == 1
    if (blank := timed & ~marked).any() and events.any() and not censored.any():
        raise ValueError(
            f"No row of {source.name} is censored, but {blank.sum():,} have a time and no {event!r}, first row "
            f"{source.lines[blank].min()}. If they are censored, use {recoding(event, '', '0')}; else remove them."
        )
    for own, other, rows, remedy in (
        (censored, events, "censored rows", "the time of its last follow-up"),
        (events, censored, "rows with an event", "the time of its event"),
    ):
        counts = [[(each & ~timed).sum(), (each & timed).sum()] for each in (own, other)]
        lacking, having = counts[0]
        significant = lacking and stats.fisher_exact(counts, "greater").pvalue < _SIGNIFICANCE_LEVEL
        if lacking > having or significant:
            raise ValueError(
                f"{lacking:,} of the {own.sum():,} {rows} in {source.name} have no time in {time!r}, first row "
                f"{source.lines[own & ~timed].min()}. Leaving them out would bias every prediction. Give each "
                f"{remedy}, in that same column."
            )
    if count := int((censored & ~timed).sum()):
        text = f"Censored rows that are left out for lack of {time!r}: {count:,}. Their last follow-up is their time."
        source.note("censored_without_time", text, column=time, rows=count)


def _digits(source: Table, name: str) -> np.ndarray:
    """Read the event column as numbers.

    Value labels give way to their codes 0 and 1, unless the label of 1 says that there was no event, or some labels
    were recoded.
    """
    text, codes = pd.Series(source.labels(name), dtype=object), source.codes.get(name, {})
    usual = all(code == "0" or (code == "1" and not _NO_EVENT.search(label)) for label, code in codes.items())
    if usual and text.dropna().isin(list(codes)).all():
        text = text.map(codes)
    return pd.to_numeric(truth_as_digits(text), errors="coerce").to_numpy(float)
