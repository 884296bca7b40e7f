"""What a table's cell means. Files and data frames are read by these same rules."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

#: The spellings of a missing value, in lower case. Cells match them in any case.
MISSING = frozenset({"", "?", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"})
TRUTH = {"true": "1", "false": "0"}
_CODE = re.compile(r"0\d+")
_ZERO_FRACTION = re.compile(r"^(-?\d+)[.,]0{1,2}$")
_BOUND = re.compile(r"[<>≤≥~=\s]*(-?(?:\d+|\d*\.\d+))[\s+*]*")
_PERHAPS_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MANY_VALUES = 20

_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[89]|20)\d\d"
_MONTH_NAME = (  # in the languages of western Europe
    r"(jan|ene|gen|f[eé][bv]|m[aä]r|a[pvb]r|ma[yig]|mei|ju[nli]|giu|lug|aug|ao[uû]|ago|se[pt]|o[ckt]t|nov|d[eéi][cz])"
    r"[^\W\d]{0,7}"
)
_SHORT_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SPELLINGS = (
    rf"({_DAY}[-/.] ?{_MONTH}|{_MONTH}[-/.] ?{_DAY})[-/.] ?({_YEAR}|\d\d)\.?",  # 31.01.2024, 1/31/24
    rf"{_YEAR}[-/.年] ?{_MONTH}[-/.月] ?{_DAY}[.日]?",  # 2024-01-31
    rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])",  # 20240131
    rf"{_YEAR}[-/](0[1-9]|1[0-2])|{_MONTH}/{_YEAR}",  # 2024-01, 01/2024
    rf"{_DAY}(st|nd|rd|th)?[-/. ]*{_MONTH_NAME}[-/., ]*({_YEAR}|\d\d)",  # 31 January 2024, 31JAN24
    rf"{_MONTH_NAME}[-/. ]+({_DAY}(st|nd|rd|th)?[-/, ]+)?{_YEAR}",  # Jan 31, 2024
    rf"{_DAY}-{_SHORT_MONTH}|({_YEAR}-)?{_SHORT_MONTH}-\d\d",  # 31-Jan and Jan-24, as spreadsheets show them
)
_DATE = re.compile(rf"(?i)([a-z]{{2,9}}, )?({'|'.join(_SPELLINGS)})(,?[T ]\d\d?:\d\d.{{0,24}})?")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|dob)|datum)($|[\W_])|[a-z]Date")
_DAY_COUNT = re.compile(r"[1-5]\d{4}([.,]\d+)?")  # since 1900

Rows = dict[int, list[str]]  # trimmed cells, by the line that they start in; without blank rows


class Levels(NamedTuple):
    """The categories that a column declares. `ordered` is None where only their codes suggest an order."""

    values: list[Any]
    ordered: bool | None


def cell_text(value: Any, decimal: str = ".") -> str:
    """Write a value as text. 2.0 is written as 2, since pandas makes floats of whole numbers beside a missing one."""
    if isinstance(value, str):
        return value.strip()
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, int | np.integer):
        return str(int(float(value))) if float(value).is_integer() else str(value).replace(".", decimal)
    return str(value).strip()


def as_text(values: pd.Series) -> pd.Series:
    """Return the values as trimmed text, with NaN for every spelling of a missing value."""
    text = values.astype(object).map(cell_text, na_action="ignore").astype(object)
    return text.mask(text.map(str.lower, na_action="ignore").isin(MISSING))


def as_label(value: Any) -> str:
    """Write a cell as recodings and levels match it, so that 1.0 is 1. 1.000 stays, since it may be a thousand."""
    return _ZERO_FRACTION.sub(r"\1", cell_text(value))


def truth_as_digits(text: pd.Series) -> pd.Series:
    """Replace true and false, in any case, by 1 and 0."""
    return text.map(lambda cell: TRUTH.get(cell.lower(), cell), na_action="ignore")


def holds_codes(text: Iterable[str]) -> bool:
    """Return whether a column has leading zeros, as 007 has, which mark a label."""
    return any(map(_CODE.fullmatch, text))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def holds_dates(text: Iterable[str], name: str = "") -> bool:
    """Return whether most filled cells are dates. Under a date's `name`, a spreadsheet's counts of days are too."""
    cells = list(filter(None, text))
    if cells and _DATE_NAME.search(name) and all(map(_DAY_COUNT.fullmatch, cells)):
        return True
    sample = cells[:: 1 + len(cells) // 5]
    return any(map(is_date, sample)) and 2 * sum(map(is_date, cells)) > len(cells)


def meant_as_numbers(text: np.ndarray, number: np.ndarray) -> bool:
    """Return whether a column is numeric with some stray text, given the mask of the cells that read as a `number`."""
    varied = len(set(text[number])) > max(_MANY_VALUES, len(set(text[~number])))
    return bool(2 * number.sum() >= len(number) or varied)


def mostly_distinct(distinct: int, rows: int) -> bool:
    """Return whether a column with this many values is an identifier or free text, not a factor."""
    return distinct == rows > 3 or distinct > max(_MANY_VALUES, rows / 2)


def recoding_for(name: str, stray: str) -> str:
    """Suggest the `--recode` option for a stray text: the one number that it can mean, or NA if it has no number."""
    bound = _BOUND.fullmatch(stray)
    if bound and not _PERHAPS_THOUSANDS.fullmatch(bound[1]):
        return recoding(name, stray, re.sub(r"^(-?)\.", r"\g<1>0.", bound[1]))
    return recoding(name, stray, "NUMBER" if re.match(r"[^#]*\d", stray) else "NA")


def recoding(name: str, old: str, new: str) -> str:
    """Return the `--recode` option that replaces `old` by `new` in a column, quoted for a shell."""
    return "--recode '" + f"{name}:{old}={new}".replace("'", r"'\''") + "'"
