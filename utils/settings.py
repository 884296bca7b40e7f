"""Checks of the numbers that configure a fit."""

import math
from numbers import Integral, Real
from typing import Any


def require_positive(settings: object, *names: str) -> None:
    """Refuse a setting that is given and not a positive number."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number; got {value!r}.")


def check_counts(least: int, **values: Any) -> None:
    """Refuse any setting that is not a whole number of at least `least`."""
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
