"""An atlas's labels: which are no region, and which name goes with each in a dictionary, a list or a table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

LABEL = r"(-?[0-9]{1,18})(?:\.0*)?"
#: A number or a colour, which a table may put before or after a name.
CODE = re.compile(r"-?[0-9]*\.?[0-9]+\.?|#[0-9a-fA-F]{3,8}")
_SIDE = "[lr]h?|left|right"
_NO_REGION = re.compile(
    rf"(ctx.)?(({_SIDE})[ _.-])?(\?+|unknown|background|unlabell?ed|unassigned|unclassified)([ _.-]({_SIDE}))?"
    r"|.*medial[ _.-]?wall.*",
    re.IGNORECASE,
)
_OF = "(roi|region|label|parcel|structure)"
#: What the columns of labels and of names are called, the likeliest first, without case, spaces or marks.
_LABEL_TITLES = ("index", "id", "label", f"{_OF}?(id|index|label|number|value|key)")
_NAME_TITLES = ("name", f"{_OF}names?", "region", "label")
_ROUNDING = 0.01
_SHORT = 2**16 - 1  # the steps of a 16-bit integer, which an image in memory may have been read from


def is_no_region(name: str, label: int) -> bool:
    """Return whether a label's name, such as "Unknown" or "Medial wall", marks it as no region."""
    return bool(_NO_REGION.fullmatch(name)) or (label == 0 and name.lower() in ("", "none", "clear label"))


def only_regions(
    labels: np.ndarray, names: dict[int, str], *, zero: bool
) -> tuple[np.ndarray, dict[int, str]]:
    """Return the labels with 0 for no region, and their names.

    If `zero` may be a region, and is named as one, it gets the next free number.
    """
    empty = [label for label, name in names.items() if is_no_region(name, label)]
    if -1 not in names:
        empty.append(-1)
    kept = np.where(np.isin(labels, empty), 0, labels)
    if zero and 0 in names and 0 not in empty:
        free = max(*names, int(labels.max())) + 1
        kept[labels == 0], names = free, names | {free: names[0]}
    return kept, {label: name for label, name in names.items() if name}


def whole(cell: str) -> int | None:
    """Return the whole number that a table's cell holds, or None."""
    return int(found[1]) if (found := re.fullmatch(LABEL, cell)) else None


def titled(titles: Sequence[str], patterns: Sequence[str] = (*_LABEL_TITLES, *_NAME_TITLES)) -> list[int]:
    """Return the columns whose titles match, in the order of the `patterns`."""
    plain = [re.sub("[^a-z]", "", title.lower()) for title in titles]
    return [at for pattern in patterns for at, title in enumerate(plain) if re.fullmatch(pattern, title)]


def choose_columns(
    titles: Sequence[str], rows: Sequence[Sequence[str]], present: set[int]
) -> tuple[int | None, int | None]:
    """Return the column of the labels and that of the names, by their titles or else by what they hold.

    A table may also hold row numbers, codes and colours. Of several columns of whole numbers, the labels are the
    first that has all those `present` in the atlas.
    """
    columns = [[row[at] for row in rows if at < len(row) and row[at]] for at in range(len(titles))]
    numbers = [[label for cell in column if (label := whole(cell)) is not None] for column in columns]
    numeric = [at for at, own in enumerate(numbers) if 2 * len(own) >= max(len(rows), 1)]
    if any(titles):  # a column under another title may hold sizes or coordinates
        numeric = [at for at in numeric if 2 * len(present.intersection(numbers[at])) > len(present)]
    candidates = [at for at in titled(titles, _LABEL_TITLES) if numbers[at]]
    candidates = candidates or sorted(numeric, key=lambda at: not titles[at])  # row numbers have no title
    distinct = candidates[:1] + [at for at in candidates[1:] if len(set(numbers[at])) == len(numbers[at])]
    label = next((at for at in distinct if present <= set(numbers[at])), next(iter(candidates), None))
    worded = [at for at, own in enumerate(columns) if at != label and not all(map(CODE.fullmatch, own))]
    sides = [all(re.fullmatch(_SIDE, cell, re.IGNORECASE) for cell in column) for column in columns]
    worded.sort(key=lambda at: (sides[at], abs(at - (label or 0))))  # a column of sides comes last
    named = titled(titles, _NAME_TITLES[:2]) + [at for at in titled(titles, _NAME_TITLES) if at in worded]
    return label, next(iter(named + worded), None)


def in_order(names: Sequence[str], present: set[int]) -> dict[int, str] | None:
    """Assign a list of names to the labels in ascending order, after any name for the background.

    Return None if the list's length leaves it unclear which name belongs to which label.
    """
    background = len(names) > 0 and is_no_region(names[0], 0)
    own, top = names[background:], max(present, default=0)
    if len(own) == len(present):
        return dict(zip(sorted(present), own, strict=True))
    return dict(enumerate(own, start=1)) if top == len(own) or (background and top < len(own)) else None


def given_names(names: Any, present: set[int]) -> dict[int, str]:
    """Return the labels' names from a dictionary, a list, a series or a data frame."""
    if isinstance(names, Mapping):
        pairs = [(_text(label), _text(name)) for label, name in names.items()]
        if all(whole(label) is None for label, _ in pairs):
            pairs = [(label, name) for name, label in pairs]
    else:
        frame = pd.DataFrame(names)
        if frame.index.name or not frame.index.equals(pd.RangeIndex(len(frame))):
            frame.insert(0, frame.index.name or "", frame.index, allow_duplicates=True)
        rows = [list(map(_text, row)) for row in frame.itertuples(index=False)]
        titles = list(map(str, frame.columns))
        label, name = (None, 0) if len(titles) == 1 else choose_columns(titles, rows, present)
        if name is None:
            raise ValueError(f"The atlas's table has no column of names, among {titles}. Call one 'name'.")
        if label is None:
            if (listed := in_order([row[name] for row in rows], present)) is None:
                raise ValueError(
                    f"The atlas has {len(present):,} labels, up to {max(present, default=0):,}, and a list of "
                    f"{len(rows):,} names, so it is unclear which is whose. Give {{label: name}}, such as "
                    "dict(enumerate(names, start=1))."
                )
            return listed
        pairs = [(row[label], row[name]) for row in rows if row[label]]
    found: dict[int, str] = {}
    for cell, text in pairs:
        if (key := whole(cell)) is None or found.setdefault(key, text) != text:
            raise ValueError(
                f"Each of the atlas's names needs a whole number of its own, but {text!r} has {cell!r}."
            )
    return found


def _text(value: Any) -> str:
    if isinstance(value, bytes):  # as nibabel gives names
        return value.decode(errors="replace")
    return "" if pd.isna(value) is True else str(value)


def whole_numbers(values: np.ndarray, step: float = 0.0) -> np.ndarray | None:
    """Return the whole numbers that finite `values` were before they were stored in units of `step`, or None."""
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    if step < 1:  # a coarser one has merged neighbouring numbers
        step = max(step, min((float(values.max()) - float(values.min())) / _SHORT, 0.25))
    slack = _ROUNDING + (step / 2 if step < 1 else 0)
    return rounded if rounded.any() and np.abs(values - rounded).max() <= slack else None
