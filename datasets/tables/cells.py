"""What a table's cell means. Files and data frames are read by these same rules."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

#: In lower case; cells match in any.
MISSING = ("", "?", ".", "na", "n/a", "#n/a", "nan", "null", "<na>")
TRUTH = {"true": "1", "false": "0"}
_CODE = re.compile(r"0\d+")
_ZERO_FRACTION = re.compile(r"^(-?\d+)[.,]0{1,2}$")
_BOUND = re.compile(r"[<>≤≥~=\s]*(-?(?:\d+|\d*\.\d+))[\s+*]*")
_PERHAPS_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MANY_VALUES = 20


def spell(value: Any, decimal: str = ".") -> str:
    """A value as text, the same for 2 and 2.0, since pandas makes floats of whole numbers beside a gap."""
    if isinstance(value, str):
        return value.strip()
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, int | np.integer):
        return str(int(float(value))) if float(value).is_integer() else str(value).replace(".", decimal)
    return str(value).strip()


def as_label(value: Any) -> str:
    """A cell as recodings and levels match it, where 1.0 is 1. Three zeros may be a thousand, and stay."""
    return _ZERO_FRACTION.sub(r"\1", spell(value))


def truth_as_digits(text: pd.Series) -> pd.Series:
    """True and false as 1 and 0."""
    return text.map(lambda cell: TRUTH.get(cell.lower(), cell), na_action="ignore")


def holds_codes(text: Iterable[str]) -> bool:
    """Whether a column has leading zeros, as 007 has, which mark a label."""
    return any(map(_CODE.fullmatch, text))


def meant_as_numbers(text: np.ndarray, number: np.ndarray) -> bool:
    """Whether the cells that read as a `number` are the rule, and the others strays."""
    varied = len(set(text[number])) > max(_MANY_VALUES, len(set(text[~number])))
    return bool(2 * number.sum() >= len(number) or varied)


def mostly_distinct(distinct: int, rows: int) -> bool:
    """Whether a column with this many values is an identifier or free text, not a factor."""
    return distinct == rows > 3 or distinct > max(_MANY_VALUES, rows / 2)


def recoding_for(name: str, stray: str) -> str:
    """The option that would recode a stray text: as missing if it has no digit, or as the one number it can mean."""
    bound = _BOUND.fullmatch(stray)
    if bound and not _PERHAPS_THOUSANDS.fullmatch(bound[1]):
        new = re.sub(r"^(-?)\.", r"\g<1>0.", bound[1])
    else:
        new = "NUMBER" if re.search(r"\d", stray) else "NA"
    return "--recode '" + f"{name}:{stray}={new}".replace("'", r"'\''") + "'"
