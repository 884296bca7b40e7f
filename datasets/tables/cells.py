"""What a table's cell means. Files and data frames are read by these same rules."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

#: In lower case; cells match in any.
MISSING = ("", "?", ".", "na", "n/a", "#n/a", "nan", "null", "<na>")
_TRUTH = {"true": "1", "false": "0"}
_MANY_VALUES = 20


def spell(value: Any, decimal: str = ".") -> str:
    """A value as text, the same for 2 and 2.0, since pandas makes floats of whole numbers beside a gap."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Real) and not isinstance(value, int | np.integer):
        return str(int(float(value))) if float(value).is_integer() else str(value).replace(".", decimal)
    return str(value).strip()


def truth_as_digits(text: pd.Series) -> pd.Series:
    """True and false as 1 and 0."""
    return text.map(lambda cell: _TRUTH.get(cell.lower(), cell), na_action="ignore")


def holds_codes(text: pd.Series) -> bool:
    """Whether a column has leading zeros, as 007 has, which mark a label."""
    return any(re.fullmatch(r"0\d+", cell) for cell in text.dropna())


def meant_as_numbers(text: pd.Series, number: np.ndarray) -> bool:
    """Whether the cells that read as a `number` are the rule, and the others strays."""
    varied = text[number].nunique() > max(_MANY_VALUES, text[~number].nunique())
    return bool(2 * number.sum() >= len(number) or varied)


def mostly_distinct(distinct: int, rows: int) -> bool:
    """Whether a column with this many values is an identifier or free text, not a factor."""
    return distinct == rows > 3 or distinct > max(_MANY_VALUES, rows / 2)


def recoding_for(name: str, stray: str) -> str:
    """The option that would turn a stray text into the number that it seems to mean."""
    guess = re.search(r"-?\d+(\.\d+)?", stray.replace(",", "."))
    return f"--recode '{name}:{stray}={guess[0] if guess else 'NA'}'"
