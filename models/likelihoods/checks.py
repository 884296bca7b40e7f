"""The checks that all numeric outcomes share, all labels, and all survival times."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils.validation import column_or_1d

_NOT_A_NUMBER = "Replace it, or use a classifier if the outcome is a label."
_NO_ENTRY = "Late entry (left truncation), intervals of time and weights are not modelled."


def ordered_categories(y: Any) -> pd.Index | None:
    """Return the categories of an ordered Categorical, or None for any other outcome."""
    dtype = getattr(y, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def holds_times(y: Any) -> bool:
    """Return whether an outcome has the form of survival times."""
    records = getattr(getattr(y, "dtype", None), "names", None) or ()
    return len(records) > 1 or {"time", "event"} <= set(getattr(y, "columns", ()))


def times_and_events(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Read the times and events from a frame with `time` and `event`, or from a structured array of the two."""
    time, event = _survival_fields(y)
    events = _one_per_row(y[event], n)
    if len(wrong := np.flatnonzero((events != 0) & (events != 1))):
        raise ValueError(
            f"An event is 1 or True, and a censored row 0 or False, but row {wrong[0]} holds "
            f"{str(events[wrong[0]])!r}. Recode the events."
        )
    censored = np.flatnonzero(events == 0)
    given = np.asarray(y[time])[censored]
    all_zero = len(given) > 2 and given.dtype.kind in "iuf" and not given.any()
    untimed = pd.isna(given) | pd.Series(given).isin([np.inf]).to_numpy() | all_zero
    if untimed.any():
        raise ValueError(
            f"{untimed.sum()} censored rows have no time, first row {censored[untimed.argmax()]}, which holds "
            f"{given[untimed.argmax()]}. Give each the time of its last follow-up: without the censored rows, "
            "every predicted time would be too short."
        )
    times = _finite_numbers(y[time], n, "Times must be numbers.")
    if times.min() < 0:
        raise ValueError(f"A time cannot be negative, but row {times.argmin()} holds {times.min():g}.")
    return times, events.astype(bool)


def _survival_fields(y: Any) -> tuple[str, str]:
    """Find the names of the times and the events. A further numeric column would be ignored, so it is refused."""
    if not holds_times(y):
        raise ValueError(
            "Survival needs y as a data frame with the columns 'time' and 'event', or as scikit-survival's "
            f"structured array. {_NO_ENTRY}"
        )
    names = list(y.dtype.names or ()) if isinstance(y, np.ndarray) else list(y.columns)
    fields = [
        name
        for name in names
        if name in ("time", "event") or len(names) == 2 or types.infer_dtype(np.asarray(y[name])) != "string"
    ]
    if len(fields) != 2:
        raise ValueError(
            f"y must hold only the time and the event, but has the fields {', '.join(map(repr, names))}. {_NO_ENTRY}"
        )

    def like_events(name: str) -> tuple[bool, ...]:
        values = pd.Series(np.asarray(y[name]))
        binary = values.dropna().isin([0, 1]).all()
        return name != "time", values.dtype == bool, binary, name in ("event", "status")

    event = max(fields, key=like_events)
    return fields[fields[0] == event], event


def regression_outcome(y: Any, n: int, remedy: str = _NOT_A_NUMBER) -> np.ndarray:
    """Read the outcome of `n` rows as finite floats that vary. If it holds text, the error ends with `remedy`."""
    values = _finite_numbers(y, n, remedy)
    _refuse_one_row(n)
    if np.ptp(values) == 0:
        raise ValueError(
            f"The outcome is constant ({values[0]:g} in every row), so there is nothing to learn."
        )
    return values


def _finite_numbers(y: Any, n: int, remedy: str) -> np.ndarray:
    cells = _one_per_row(y, n)
    if types.infer_dtype(cells).startswith(("date", "time")):
        raise ValueError("The outcome holds dates or durations. Convert them to numbers, such as days.")
    text = np.flatnonzero(pd.isna(pd.to_numeric(cells, errors="coerce")))
    if len(text):
        raise ValueError(
            f"The outcome must be numeric, but row {text[0]} holds {str(cells[text[0]])!r}. {remedy}"
        )
    values = cells.astype(float)
    _refuse_infinite(values)
    return values


def class_outcome(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and the position of each of the `n` rows' labels among them."""
    labels = _one_per_row(y, n)
    _refuse_one_row(n)
    if labels.dtype == object:
        kind = types.infer_dtype(labels)
        if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
            labels = np.array(labels.tolist())
        elif kind != "string":
            raise ValueError("Unknown label type: the labels must be all text, all numbers or all booleans.")
    if labels.dtype.kind == "f":
        _refuse_infinite(labels)
        if np.any(labels != labels.round()):
            raise ValueError("Unknown label type: continuous. Use a regressor for an outcome with fractions.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise ValueError(f"The outcome has one class only ({classes[0]}); a classifier needs two or more.")
    return classes, codes.astype(np.int64)


def _one_per_row(y: Any, n: int) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if holds_times(y):
        raise ValueError("The outcome holds times and events. Use a regressor with family='survival'.")
    cells = column_or_1d(np.asarray(y), warn=True)
    if len(cells) != n:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n} rows and y has {len(cells)}.")
    # Among text in a list, numpy turns a NaN into the word.
    missing = np.flatnonzero(pd.isna(np.asarray(y, dtype=object) if isinstance(y, list | tuple) else cells))
    if len(missing):
        raise ValueError(
            f"The outcome is missing (NaN) in {len(missing)} rows, first in row {missing[0]}. Leave them out."
        )
    return cells


def _refuse_one_row(n: int) -> None:
    if n < 2:
        raise ValueError(f"Cannot learn from {n} sample: a fit needs at least two rows.")


def _refuse_infinite(values: np.ndarray) -> None:
    if np.isinf(values).any():
        raise ValueError(f"The outcome contains infinity, first in row {np.isinf(values).argmax()}.")
